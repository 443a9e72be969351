//! Two spellings that Go's parser takes and libyaml refuses: the escape `\'`, and a plain scalar that
//! ends in `:` inside `[]` or `{}`. When libyaml stops at one, the offending characters are hidden
//! behind noncharacters, and come back once it is known which scalar each is in.

use super::Style;

const BACKSLASH: &str = "\u{fdd0}";
const COLON: &str = "\u{fdd1}";

/// `None` if there is nothing to hide, or no way to hide it.
pub fn hide(text: &[u8]) -> Option<String> {
    let text =
        std::str::from_utf8(text).ok().filter(|text| !text.contains(BACKSLASH) && !text.contains(COLON))?;
    let mut masked = String::with_capacity(text.len());
    let mut is_escaped = false;
    for (at, c) in text.char_indices() {
        let (before, after) = (&text[..at], &text[at + c.len_utf8()..]);
        match c {
            '\\' if !is_escaped && after.starts_with('\'') => masked.push_str(BACKSLASH),
            ':' if after.starts_with([',', ']', '}']) && !before.ends_with(['"', '\'', ' ', '\n']) => {
                masked.push_str(COLON)
            }
            _ => masked.push(c),
        }
        is_escaped = c == '\\' && !is_escaped;
    }
    (masked.len() > text.len()).then_some(masked)
}

pub fn reveal(text: &str, style: Style) -> String {
    text.replace(BACKSLASH, if style == Style::DoubleQuoted { "" } else { "\\" }).replace(COLON, ":")
}
