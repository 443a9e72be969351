//! Which quoting a string needs.

use super::{Style, resolve};

pub fn is_printable(c: char) -> bool {
    matches!(c, '\n' | ' '..='~' | '\u{a0}'..='\u{fffd}') && c != '\u{feff}'
}

pub fn is_break(c: char) -> bool {
    matches!(c, '\n' | '\u{2028}' | '\u{2029}')
}

/// What in a string rules out a style.
#[derive(Default)]
struct Hazards {
    unprintable: bool,
    newline: bool,
    any_break: bool,
    space_then_break: bool,
    break_then_space: bool,
    /// `: ` or ` #`.
    indicator: bool,
}

impl Hazards {
    fn of(text: &str) -> Self {
        let mut found = Self::default();
        let bytes = text.as_bytes();
        for (at, &byte) in bytes.iter().enumerate() {
            match byte {
                b':' => found.indicator |= matches!(bytes.get(at + 1), None | Some(b' ')),
                b'#' => found.indicator |= at > 0 && bytes[at - 1] == b' ',
                b' '..=b'~' | 0x80..0xc0 => {}
                _ => found.note_unusual(text, at),
            }
        }
        found
    }

    fn note_unusual(&mut self, text: &str, at: usize) {
        let mut rest = text[at..].chars();
        let Some(c) = rest.next() else { return };
        self.unprintable |= !is_printable(c);
        if is_break(c) {
            self.any_break = true;
            self.newline |= c == '\n';
            self.space_then_break |= text[..at].ends_with(' ');
            self.break_then_space |= rest.next() == Some(' ');
        }
    }
}

/// Whether the text is like most keys and names: a string in every dialect, that needs no quotes and
/// cannot be folded.
pub fn is_word(text: &str) -> bool {
    const IN_WORD: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0u8);
        while byte.is_ascii() {
            table[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.' | b'/');
            byte += 1;
        }
        table
    };
    text.as_bytes().first().is_some_and(u8::is_ascii_alphabetic)
        && text.bytes().all(|byte| IN_WORD[usize::from(byte)])
        && (text.len() > "false".len() || resolve::is_string_in_yaml_11(text))
}

/// The style in which kustomize prints a string.
pub fn of(text: &str) -> Style {
    match nearest_to_plain(text) {
        Style::Plain | Style::SingleQuoted if !resolve::is_string_in_yaml_11(text) || is_base_60(text) => {
            Style::DoubleQuoted
        }
        style => style,
    }
}

/// The plainest style that can hold the text, whatever type it would then be read as.
pub fn nearest_to_plain(text: &str) -> Style {
    let hazards = Hazards::of(text);
    if hazards.unprintable || hazards.space_then_break {
        Style::DoubleQuoted
    } else if hazards.newline {
        if text.ends_with(' ') { Style::DoubleQuoted } else { Style::Literal }
    } else if hazards.break_then_space {
        Style::DoubleQuoted
    } else if hazards.indicator || hazards.any_break || text.ends_with(' ') || starts_like_syntax(text) {
        Style::SingleQuoted
    } else {
        Style::Plain
    }
}

/// Whether the emitter that kustomize uses between steps, which allows tabs, would write a block.
pub fn fits_a_block(text: &str) -> bool {
    !text.is_empty()
        && !text.ends_with(' ')
        && !text.contains(" \n")
        && text.chars().all(|c| c == '\t' || is_printable(c))
}

fn starts_like_syntax(text: &str) -> bool {
    match text.as_bytes() {
        [b'-' | b'?'] | [b'-' | b'?', b' ', ..] | [b'-', b'-', b'-', ..] | [b'.', b'.', b'.', ..] => true,
        [first, ..] => !first.is_ascii_alphanumeric() && b" #,[]{}&*!|>'\"%@`".contains(first),
        [] => false,
    }
}

/// Like `1:30` or `-190:20:30.15`, which are numbers in YAML 1.1.
fn is_base_60(text: &str) -> bool {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    if !unsigned.starts_with(|c: char| c.is_ascii_digit()) {
        return false;
    }
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    whole.split_once(':').is_some_and(|(first, rest)| {
        is_digits(first)
            && is_digits(fraction)
            && rest
                .split(':')
                .all(|part| matches!(part.as_bytes(), [b'0'..=b'9'] | [b'0'..=b'5', b'0'..=b'9']))
    })
}
