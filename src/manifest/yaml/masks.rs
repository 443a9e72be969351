//! Spellings that Go's parser takes and libyaml refuses: the escape `\'`, a plain scalar that ends in
//! `:` inside `[]` or `{}`, a byte order mark after the start, and a tab that indents a comment or
//! blank line below a comment. When libyaml stops at one, the offending characters are hidden behind
//! noncharacters, and come back once it is known which scalar each is in.

use super::Style;

const BACKSLASH: &str = "\u{fdd0}";
const COLON: &str = "\u{fdd1}";
const BYTE_ORDER_MARK: &str = "\u{fdd2}";
/// Goes before the tab, and makes it part of a comment.
const COMMENT: &str = "#\u{fdd3}";
const FARTHEST_COMMENT: usize = 256;

/// `None` if there is nothing to hide, or no way to hide it.
pub fn hide(text: &[u8]) -> Option<String> {
    let text = std::str::from_utf8(text)
        .ok()
        .filter(|text| !text.contains(|c| ('\u{fdd0}'..='\u{fdd3}').contains(&c)))?;
    let masked = hide_tabs(&hide_characters(text));
    (masked != text).then_some(masked)
}

fn hide_tabs(text: &str) -> String {
    let mut masked = String::with_capacity(text.len());
    let mut is_below_comment = false;
    let mut lines = text.split_inclusive('\n');
    while let Some(line) = lines.next() {
        let content = line.trim_ascii_start();
        let indent = &line[..line.len() - content.len()];
        let is_comment = content.starts_with('#');
        // Go skips blank lines only on its way to another comment.
        let leads_to_comment = || {
            let ahead = lines.clone().take(FARTHEST_COMMENT).map(str::trim_ascii);
            is_comment
                || ahead.into_iter().find(|line| !line.is_empty()).is_some_and(|line| line.starts_with('#'))
        };
        match indent.find('\t') {
            Some(tab) if is_below_comment && (is_comment || content.is_empty()) && leads_to_comment() => {
                masked.extend([&line[..tab], COMMENT, &line[tab..]]);
            }
            _ => masked.push_str(line),
        }
        is_below_comment = is_comment || (is_below_comment && content.is_empty());
    }
    masked
}

fn hide_characters(text: &str) -> String {
    let mut masked = String::with_capacity(text.len());
    let mut is_escaped = false;
    for (at, c) in text.char_indices() {
        let (before, after) = (&text[..at], &text[at + c.len_utf8()..]);
        match c {
            '\\' if !is_escaped && after.starts_with('\'') => masked.push_str(BACKSLASH),
            ':' if after.starts_with([',', ']', '}']) && !before.ends_with(['"', '\'', ' ', '\n']) => {
                masked.push_str(COLON)
            }
            '\u{feff}' => masked.push_str(BYTE_ORDER_MARK),
            _ => masked.push(c),
        }
        is_escaped = c == '\\' && !is_escaped;
    }
    masked
}

pub fn reveal(text: &str, style: Style) -> String {
    text.replace(BACKSLASH, if style == Style::DoubleQuoted { "" } else { "\\" })
        .replace(COLON, ":")
        .replace(BYTE_ORDER_MARK, "\u{feff}")
        .replace(COMMENT, "")
}
