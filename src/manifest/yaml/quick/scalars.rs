//! The five ways to write a scalar.

use std::iter::repeat_n;

use super::Reader;
use crate::manifest::yaml::parse::untagged_scalar;
use crate::manifest::yaml::{Scalar, Style};

/// A lone line break inside a scalar is a space. Of several, the first is dropped.
fn fold(text: &mut String, breaks: usize) {
    match breaks {
        1 => text.push(' '),
        _ => text.extend(repeat_n('\n', breaks - 1)),
    }
}

impl<'a> Reader<'a> {
    fn can_start_plain(&self) -> bool {
        match self.peek(0) {
            b'-' if self.is_at_indicator(b'-') => false,
            // These may mark the start or end of a document.
            b'-' | b'.' => self.column() > 0,
            first => first.is_ascii_alphanumeric() || !b"\n?:,[]{}#&*!|>'\"%@`".contains(&first),
        }
    }

    /// Up to the colon of a key, a comment or the end of the line.
    fn plain_text(&mut self) -> &'a str {
        let (start, bytes) = (self.at, self.text.as_bytes());
        let ends = |&at: &usize| match bytes[at] {
            b':' => matches!(bytes.get(at + 1), None | Some(b' ' | b'\n')),
            b'#' => bytes[at - 1] == b' ',
            _ => true,
        };
        let mut stops = memchr::memchr3_iter(b':', b'#', b'\n', &bytes[start..]).map(|at| start + at);
        self.at = stops.find(ends).unwrap_or(bytes.len());
        self.text[start..self.at].trim_ascii_end()
    }

    pub(super) fn plain_line(&mut self) -> Option<Scalar> {
        self.can_start_plain().then(|| untagged_scalar(self.plain_text(), Style::Plain))
    }

    /// It goes on in the lines that are indented beyond `parent`.
    pub(super) fn plain(&mut self, parent: usize) -> Option<Scalar> {
        let first = self.can_start_plain().then(|| self.plain_text())?;
        let mut joined = String::new();
        loop {
            if self.peek(0) == b':' {
                return None;
            }
            let breaks = self.skip_blank_lines();
            if breaks == 0 || self.is_at_end() || self.column() <= parent || self.peek(0) == b'#' {
                return Some(untagged_scalar(if joined.is_empty() { first } else { &joined }, Style::Plain));
            }
            if joined.is_empty() {
                joined.push_str(first);
            }
            fold(&mut joined, breaks);
            joined.push_str(self.plain_text());
        }
    }

    /// Tells how many line breaks there were.
    fn skip_blank_lines(&mut self) -> usize {
        let mut breaks = 0;
        while self.take_break() {
            self.skip_spaces();
            breaks += 1;
        }
        breaks
    }

    /// Parsers disagree about `:` and `?` here, so it ends before them.
    pub(super) fn flow_scalar(&mut self) -> Option<Scalar> {
        if matches!(self.peek(0), b'"' | b'\'') {
            return self.quoted();
        }
        let rest = self.can_start_plain().then(|| &self.text[self.at..])?;
        let length = rest.find(['\n', ':', '?', '#', ',', '[', ']', '{', '}'])?;
        self.at += length;
        Some(untagged_scalar(rest[..length].trim_ascii_end(), Style::Plain))
    }

    pub(super) fn quoted(&mut self) -> Option<Scalar> {
        let quote = self.peek(0);
        let (style, escape) =
            if quote == b'"' { (Style::DoubleQuoted, b'\\') } else { (Style::SingleQuoted, quote) };
        let mut text = String::new();
        self.at += 1;
        loop {
            let rest = &self.text[self.at..];
            let run = &rest[..memchr::memchr3(quote, escape, b'\n', rest.as_bytes())?];
            self.at += run.len();
            text.push_str(if self.peek(0) == b'\n' { run.trim_ascii_end() } else { run });
            match (self.peek(0), self.peek(1)) {
                (b'\n', _) => fold(&mut text, self.continue_quoted()?),
                (b'\\', b'\n') => {
                    self.at += 1;
                    text.extend(repeat_n('\n', self.continue_quoted()?.checked_sub(1)?));
                }
                (b'\\', _) | (b'\'', b'\'') => text.push(self.escaped()?),
                _ => {
                    self.at += 1;
                    return Some(untagged_scalar(&text, style));
                }
            }
        }
    }

    /// In the first column there may be the mark of a document.
    fn continue_quoted(&mut self) -> Option<usize> {
        Some(self.skip_blank_lines()).filter(|_| self.column() > 0)
    }

    fn escaped(&mut self) -> Option<char> {
        let (character, length) = match (self.peek(0), self.peek(1)) {
            (b'\'', _) => ('\'', 2),
            (_, b'n') => ('\n', 2),
            (_, b'r') => ('\r', 2),
            (_, b't') => ('\t', 2),
            (_, same @ (b'"' | b'\\' | b' ')) => (same.into(), 2),
            (_, b'u') => {
                let digits =
                    self.text.get(self.at + 2..self.at + 6).filter(|digits| !digits.starts_with('+'))?;
                (char::from_u32(u32::from_str_radix(digits, 16).ok()?)?, 6)
            }
            _ => return None,
        };
        self.at += length;
        Some(character)
    }

    pub(super) fn block_scalar(&mut self, parent: usize) -> Option<Scalar> {
        let style = if self.peek(0) == b'|' { Style::Literal } else { Style::Folded };
        let chomping = self.peek(1);
        self.at += if matches!(chomping, b'-' | b'+') { 2 } else { 1 };
        (self.finish_line() && self.take_break()).then_some(())?;
        // A blank line above the first one can set the indentation too.
        self.skip_spaces();
        let indent = Some(self.column()).filter(|&indent| indent > parent && self.peek(0) != b'\n')?;
        let (mut text, mut breaks, mut was_flush) = (String::new(), 0, false);
        while self.column() == indent && !self.is_at_end() {
            let (start, is_flush) = (self.at, self.peek(0) != b' ');
            match style {
                Style::Folded if was_flush && is_flush => fold(&mut text, breaks),
                _ => text.extend(repeat_n('\n', breaks)),
            }
            self.skip_to_line_end();
            text.push_str(&self.text[start..self.at]);
            (breaks, was_flush) = (0, is_flush);
            while self.take_break() {
                self.skip_spaces();
                self.at = self.at.min(self.line_start + indent);
                breaks += 1;
            }
        }
        let kept = match chomping {
            b'-' => 0,
            b'+' => breaks,
            _ => breaks.min(1),
        };
        text.extend(repeat_n('\n', kept));
        Some(untagged_scalar(&text, style))
    }
}
