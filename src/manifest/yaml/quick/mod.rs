//! A quick reader for the YAML that most manifests are written in. libyaml takes several times as long.
//!
//! It gives libyaml's tree or nothing. Anchors, tags, tabs, CR, JSON comments, `[]` or `{}` over several
//! lines and every mistake are left to libyaml, which then reads the whole document.

mod scalars;
#[cfg(test)]
mod tests;

use super::json_comment::Finder;
use super::{Document, Limits, Map, Node, Scalar, Seq, Tag};

/// Keeps the recursion shallow.
const DEEPEST: usize = 64;
/// libyaml finds no key that is much longer.
const LONGEST_KEY: usize = 1000;

/// `line` is the number of the text's first line.
pub fn parse(text: &[u8], line: usize, limits: Limits) -> Option<Document> {
    let text = std::str::from_utf8(text)
        .ok()
        .filter(|text| is_ordinary(text) && Finder::new(text.as_bytes()).is_none())?;
    let at = if text.starts_with("---\n") { 4 } else { 0 };
    let levels_left = limits.nesting.min(DEEPEST);
    let mut reader = Reader { text, at, line_start: at, levels_left, entries: Vec::new(), items: Vec::new() };
    let column = reader.next_token()?;
    let line = line + memchr::memchr_iter(b'\n', &text.as_bytes()[..reader.at]).count();
    let root = reader.block(column, None)?;
    reader.next_token().is_none().then_some(Document { root, line })
}

/// Whether the only blanks and breaks are the space and LF, and libyaml takes every character.
fn is_ordinary(text: &str) -> bool {
    let is_plain_ascii = |byte: u8| matches!(byte, b'\n' | b' '..=b'~');
    let is_allowed = |c: char| match c {
        '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => false,
        _ => c >= '\u{a0}' || is_plain_ascii(c as u8),
    };
    // A fold has no early exit, so it takes many bytes at a time.
    text.bytes().fold(true, |all, byte| all & is_plain_ascii(byte)) || text.chars().all(is_allowed)
}

struct Reader<'a> {
    text: &'a str,
    at: usize,
    line_start: usize,
    levels_left: usize,
    /// The finished children of every open map and list.
    entries: Vec<(Scalar, Node)>,
    items: Vec<Node>,
}

impl Reader<'_> {
    /// The end of the text reads as the end of a line.
    fn peek(&self, ahead: usize) -> u8 {
        self.text.as_bytes().get(self.at + ahead).copied().unwrap_or(b'\n')
    }

    fn is_at_end(&self) -> bool {
        self.at == self.text.len()
    }

    fn column(&self) -> usize {
        self.at - self.line_start
    }

    fn skip_spaces(&mut self) {
        self.at += self.text.as_bytes()[self.at..].iter().take_while(|&&byte| byte == b' ').count();
    }

    fn skip_to_line_end(&mut self) {
        let rest = &self.text.as_bytes()[self.at..];
        self.at += memchr::memchr(b'\n', rest).unwrap_or(rest.len());
    }

    /// Steps over a line break, if one is next.
    fn take_break(&mut self) -> bool {
        let found = self.peek(0) == b'\n' && !self.is_at_end();
        if found {
            self.at += 1;
            self.line_start = self.at;
        }
        found
    }

    /// `-` and `:` mean something only before a blank.
    fn is_at_indicator(&self, indicator: u8) -> bool {
        self.peek(0) == indicator && matches!(self.peek(1), b' ' | b'\n')
    }

    /// Whether only spaces and a comment are left on the line. It skips them.
    fn finish_line(&mut self) -> bool {
        self.skip_spaces();
        if self.peek(0) == b'#' && (self.column() == 0 || self.text.as_bytes()[self.at - 1] == b' ') {
            self.skip_to_line_end();
        }
        self.peek(0) == b'\n'
    }

    /// Moves to the next token and gives its column, or `None` at the end of the text.
    fn next_token(&mut self) -> Option<usize> {
        while self.finish_line() {
            self.take_break().then_some(())?;
        }
        Some(self.column())
    }

    fn nested(&mut self, read: impl FnOnce(&mut Self) -> Option<Node>) -> Option<Node> {
        self.levels_left = self.levels_left.checked_sub(1)?;
        let node = read(self);
        self.levels_left += 1;
        node
    }

    /// What starts a line, or follows a dash. `parent` is the column of the keys or dashes around it.
    fn block(&mut self, column: usize, parent: Option<usize>) -> Option<Node> {
        if self.is_at_indicator(b'-') {
            return self.nested(|reader| reader.list(column));
        }
        let (start, line_start) = (self.at, self.line_start);
        if let Some(key) = self.key() {
            return self.nested(|reader| reader.map(column, key));
        }
        (self.at, self.line_start) = (start, line_start);
        self.inline(parent?)
    }

    fn list(&mut self, column: usize) -> Option<Node> {
        let first = self.items.len();
        loop {
            self.at += 1;
            let item = match self.next_token() {
                Some(next) if next > column => self.block(next, Some(column))?,
                _ => empty(),
            };
            self.items.push(item);
            match self.next_token() {
                Some(next) if next > column => return None,
                Some(next) if next == column && self.is_at_indicator(b'-') => {}
                _ => return Some(Node::Seq(Seq::new(self.items.drain(first..).collect(), false))),
            }
        }
    }

    fn map(&mut self, column: usize, mut key: Scalar) -> Option<Node> {
        let first = self.entries.len();
        loop {
            let value = self.value(column)?;
            self.entries.push((key, value));
            match self.next_token() {
                Some(next) if next > column => return None,
                Some(next) if next == column => key = self.key()?,
                _ => return Some(Node::Map(Map::new(self.entries.drain(first..).collect(), false))),
            }
        }
    }

    /// With its colon.
    fn key(&mut self) -> Option<Scalar> {
        let start = self.at;
        let key = match self.peek(0) {
            b'"' | b'\'' => self.quoted()?,
            _ => self.plain_line()?,
        };
        self.finish_key(key, start)
    }

    fn finish_key(&mut self, key: Scalar, start: usize) -> Option<Scalar> {
        let is_simple = self.line_start <= start && self.at - start <= LONGEST_KEY;
        let is_key = is_simple && self.is_at_indicator(b':') && key.tag != Tag::Merge;
        is_key.then(|| {
            self.at += 1;
            key
        })
    }

    /// What follows a key in `column`.
    fn value(&mut self, column: usize) -> Option<Node> {
        if !self.finish_line() {
            return self.inline(column);
        }
        match self.next_token() {
            Some(next) if next > column || (next == column && self.is_at_indicator(b'-')) => {
                self.block(next, Some(column))
            }
            _ => Some(empty()),
        }
    }

    /// A scalar, `[]` or `{}`.
    fn inline(&mut self, parent: usize) -> Option<Node> {
        let node = match self.peek(0) {
            b'|' | b'>' => return self.block_scalar(parent).map(Node::Scalar),
            b'"' | b'\'' | b'[' | b'{' => self.in_flow()?,
            _ => return self.plain(parent).map(Node::Scalar),
        };
        self.finish_line().then_some(node)
    }

    fn in_flow(&mut self) -> Option<Node> {
        match self.peek(0) {
            b'[' => self.nested(|reader| Some(Node::Seq(Seq::new(reader.flow(b']', Self::in_flow)?, true)))),
            b'{' => {
                self.nested(|reader| Some(Node::Map(Map::new(reader.flow(b'}', Self::flow_entry)?, true))))
            }
            _ => self.flow_scalar().map(Node::Scalar),
        }
    }

    fn flow_entry(&mut self) -> Option<(Scalar, Node)> {
        let start = self.at;
        let key = self.flow_scalar()?;
        let key = self.finish_key(key, start)?;
        self.skip_spaces();
        Some((key, self.in_flow()?))
    }

    /// The children between the bracket that is next and `close`.
    fn flow<T>(&mut self, close: u8, child: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut children = Vec::new();
        loop {
            self.at += 1;
            self.skip_spaces();
            if self.peek(0) != close {
                children.push(child(self)?);
                self.skip_spaces();
            }
            if self.peek(0) == close {
                self.at += 1;
                children.shrink_to_fit();
                return Some(children);
            }
            (self.peek(0) == b',').then_some(())?;
        }
    }
}

fn empty() -> Node {
    Node::Scalar(Scalar::plain(""))
}
