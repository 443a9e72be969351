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
    let mut rest = text;
    let mut next_content = rest.trim_ascii_start();
    for line in text.split_inclusive('\n') {
        if next_content.len() > rest.len() {
            next_content = rest.trim_ascii_start();
        }
        rest = &rest[line.len()..];
        let content = line.trim_ascii_start();
        let is_comment = content.starts_with('#');
        match line[..line.len() - content.len()].find('\t') {
            // Go skips blank lines only on its way to another comment.
            Some(tab) if is_below_comment && next_content.starts_with('#') => {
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
