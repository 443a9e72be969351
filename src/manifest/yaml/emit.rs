//! Trees to text, with kustomize's key order, quoting and line folding.

use std::borrow::Cow;
use std::fmt::Write;

use super::resolve::{self, Resolved};
use super::style::{self, is_break, is_printable};
use super::{Dialect, Error, Map, Node, Scalar, Seq, Style, json, key_order};

const FOLD_AFTER_COLUMN: usize = 80;
const LONGEST_SIMPLE_KEY: usize = 128;

impl Node {
    /// Appends one document, with a final newline and no `---`.
    pub fn write_yaml(&self, out: &mut String) -> Result<(), Error> {
        let mut emitter = Emitter { line_start: out.len(), out };
        emitter.node(self, Place::Root, 0, false)?;
        emitter.new_line(0);
        Ok(())
    }
}

/// Appends `text` in `style` without folding. `indent` is that of a literal's lines.
pub(super) fn write_unfolded(out: &mut String, text: &str, style: Style, indent: usize) {
    let mut emitter = Emitter { line_start: 0, out };
    emitter.styled(text, style, (style == Style::Literal).then_some(indent));
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Root,
    /// After `key:`, where a collection starts on the next line.
    AfterKey,
    /// After `-` or the `:` of a long key, where a collection starts on the same line.
    AfterIndicator,
}

struct Emitter<'a> {
    out: &'a mut String,
    line_start: usize,
}

impl Emitter<'_> {
    /// `indent` is that of the parent's keys or dashes.
    fn node(&mut self, node: &Node, place: Place, indent: usize, in_flow: bool) -> Result<(), Error> {
        let is_block = !node.entries().is_empty() || !node.items().is_empty();
        if place == Place::AfterIndicator || (place == Place::AfterKey && !is_block) {
            self.out.push(' ');
        }
        match node {
            Node::Scalar(scalar) => return self.scalar(scalar, indent + 2, in_flow),
            Node::Map(_) if !is_block => self.out.push_str("{}"),
            Node::Seq(_) if !is_block => self.out.push_str("[]"),
            Node::Map(map) => {
                let indent = if place == Place::Root { 0 } else { indent + 2 };
                self.map(map, place, indent, in_flow || map.flow)?;
            }
            Node::Seq(seq) => {
                let indent = if place == Place::AfterIndicator { indent + 2 } else { indent };
                self.seq(seq, place, indent, in_flow || seq.flow)?;
            }
        }
        Ok(())
    }

    fn seq(&mut self, seq: &Seq, place: Place, indent: usize, in_flow: bool) -> Result<(), Error> {
        for (index, item) in seq.items().iter().enumerate() {
            if index > 0 || place == Place::AfterKey {
                self.new_line(indent);
            }
            self.out.push('-');
            self.node(item, Place::AfterIndicator, indent, in_flow)
                .map_err(|error| error.below_index(index))?;
        }
        Ok(())
    }

    fn map(&mut self, map: &Map, place: Place, indent: usize, in_flow: bool) -> Result<(), Error> {
        for (index, (key, value)) in sorted_entries(map, in_flow, place == Place::Root)?.iter().enumerate() {
            if index > 0 || place == Place::AfterKey {
                self.new_line(indent);
            }
            let place = self.key(key, indent);
            self.node(value, place, indent, in_flow).map_err(|error| error.below_key(key))?;
        }
        Ok(())
    }

    fn key(&mut self, key: &str, indent: usize) -> Place {
        let is_simple = key.len() <= LONGEST_SIMPLE_KEY && !key.contains(is_break);
        if is_simple {
            self.string(key, None);
        } else {
            self.out.push_str("? ");
            self.string(key, Some(indent + 2));
            self.new_line(indent);
        }
        self.out.push(':');
        if is_simple { Place::AfterKey } else { Place::AfterIndicator }
    }

    fn scalar(&mut self, scalar: &Scalar, indent: usize, in_flow: bool) -> Result<(), Error> {
        match resolve::to_json(scalar, Dialect::Resource, in_flow)? {
            Resolved::Null => self.out.push_str("null"),
            Resolved::Bool(value) => self.out.push_str(if value { "true" } else { "false" }),
            Resolved::Int(value) => _ = write!(self.out, "{value}"),
            Resolved::Float(value) => self.out.push_str(&resolve::format_float(value)),
            Resolved::Timestamp(text) => self.string(&text, Some(indent)),
            Resolved::Str(text) => self.string(&resolve::reread_as_yaml(text)?, Some(indent)),
        }
        Ok(())
    }

    fn string(&mut self, text: &str, indent: Option<usize>) {
        self.styled(text, style::of(text), indent);
    }

    /// Text with no `indent` stays on one line.
    fn styled(&mut self, text: &str, style: Style, indent: Option<usize>) {
        match (style, indent) {
            (Style::Plain, _) => self.folded(text, indent),
            (Style::SingleQuoted, _) => {
                self.out.push('\'');
                self.folded(&text.replace('\'', "''"), indent);
                self.out.push('\'');
            }
            (Style::Literal, Some(indent)) => self.literal(text, indent),
            _ => self.double_quoted(text, indent),
        }
    }

    fn column(&self) -> usize {
        self.out[self.line_start..].chars().count()
    }

    fn new_line(&mut self, indent: usize) {
        if self.out.len() > self.line_start {
            self.out.push('\n');
            self.line_start = self.out.len();
        }
        const SPACES: &str = "                                ";
        for done in (0..indent).step_by(SPACES.len()) {
            self.out.push_str(&SPACES[..SPACES.len().min(indent - done)]);
        }
    }

    /// Plain or single-quoted text, which may break at a lone inner space.
    fn folded(&mut self, text: &str, indent: Option<usize>) {
        let Some(indent) = indent else { return self.out.push_str(text) };
        if text.is_ascii() && self.out.len() - self.line_start + text.len() <= FOLD_AFTER_COLUMN {
            return self.out.push_str(text);
        }
        let bytes = text.as_bytes();
        let mut column = self.column();
        let mut written = 0;
        for (at, c) in text.char_indices() {
            let folds = c == ' '
                && column > FOLD_AFTER_COLUMN
                && at > 0
                && bytes[at - 1] != b' '
                && bytes.get(at + 1).is_some_and(|&next| next != b' ');
            column += 1;
            if folds {
                self.out.push_str(&text[written..at]);
                self.new_line(indent);
                (written, column) = (at + 1, indent);
            } else if is_break(c) {
                let end = at + c.len_utf8();
                self.out.push_str(&text[written..end]);
                self.line_start = self.out.len();
                if text[end..].starts_with(|next| !is_break(next)) {
                    self.new_line(indent);
                }
                (written, column) = (end, indent);
            }
        }
        self.out.push_str(&text[written..]);
    }

    fn literal(&mut self, text: &str, indent: usize) {
        self.out.push('|');
        if text.starts_with(|c| c == ' ' || is_break(c)) {
            self.out.push('2');
        }
        match text.strip_suffix(is_break) {
            None => self.out.push('-'),
            Some(rest) if rest.is_empty() || rest.ends_with(is_break) => self.out.push('+'),
            Some(_) => {}
        }
        self.new_line(0);
        for line in text.split_inclusive(is_break) {
            if !line.starts_with(is_break) {
                self.new_line(indent);
            }
            self.out.push_str(line);
            if line.ends_with(is_break) {
                self.line_start = self.out.len();
            }
        }
    }

    fn double_quoted(&mut self, text: &str, indent: Option<usize>) {
        self.out.push('"');
        let bytes = text.as_bytes();
        let mut column = self.column();
        // Go's test for a byte order mark looks at the first character, whichever it is asked about.
        let escapes_all = text.starts_with('\u{feff}');
        for (at, c) in text.char_indices() {
            let folds =
                c == ' ' && !escapes_all && column > FOLD_AFTER_COLUMN && at > 0 && bytes[at - 1] != b' ';
            if let (true, Some(indent), Some(&next)) = (folds, indent, bytes.get(at + 1)) {
                self.new_line(indent);
                self.out.push_str(if next == b' ' { "\\" } else { "" });
                column = self.column();
            } else if !escapes_all && is_printable(c) && !is_break(c) && c != '"' && c != '\\' {
                self.out.push(c);
                column += 1;
            } else {
                let before = self.out.len();
                write_escape(self.out, c);
                column += self.out.len() - before;
            }
        }
        self.out.push('"');
    }
}

fn sorted_entries(map: &Map, in_flow: bool, top: bool) -> Result<Vec<(Cow<'_, str>, &Node)>, Error> {
    let mut entries = Vec::with_capacity(map.entries().len());
    for (key, value) in map.entries() {
        let key = resolve::key_to_json(key, Dialect::Resource, in_flow, top)?;
        entries.push((resolve::reread_as_yaml(key)?, value));
    }
    // Byte order finds every repeated key, and makes the result independent of the source's order.
    entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    if let Some(pair) = entries.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        return Err(json::repeated_key(&pair[0].0));
    }
    key_order::sort(&mut entries);
    Ok(entries)
}

fn write_escape(out: &mut String, c: char) {
    let letter = match c {
        '\0' => '0',
        '\x07' => 'a',
        '\x08' => 'b',
        '\t' => 't',
        '\n' => 'n',
        '\x0b' => 'v',
        '\x0c' => 'f',
        '\r' => 'r',
        '\x1b' => 'e',
        '\u{a0}' => '_',
        '\u{2028}' => 'L',
        '\u{2029}' => 'P',
        '"' | '\\' => c,
        ..='\u{ff}' => return out.push_str(&format!("\\x{:02X}", u32::from(c))),
        ..='\u{ffff}' => return out.push_str(&format!("\\u{:04X}", u32::from(c))),
        _ => return out.push_str(&format!("\\U{:08X}", u32::from(c))),
    };
    out.extend(['\\', letter]);
}
