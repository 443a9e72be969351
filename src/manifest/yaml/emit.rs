//! Trees to text, with kustomize's key order, quoting and line folding.

use std::borrow::Cow;
use std::fmt::Write;
use std::ops::Range;

use foldhash::HashMap;

use super::resolve::{self, Resolved};
use super::style::{self, is_break, is_printable};
use super::{Dialect, Error, Map, Node, Scalar, Seq, Style, Tag, json, key_order};

const FOLD_AFTER_COLUMN: usize = 80;
const LONGEST_SIMPLE_KEY: usize = 128;

impl Node {
    /// Appends one document, with a final newline and no `---`.
    pub fn write_yaml(&self, out: &mut String) -> Result<(), Error> {
        Emitter::new(out).document(self).map(drop)
    }
}

/// Prints documents that may share maps and lists. It borrows them, so that an address means one tree.
pub struct Printer<'a>(Emitter<'a>);

impl<'a> Printer<'a> {
    pub fn new(out: &'a mut String) -> Self {
        Self(Emitter::new(out))
    }

    /// Appends what [`Node::write_yaml`] would, and tells where.
    pub fn document(&mut self, root: &'a Node) -> Result<Range<usize>, Error> {
        self.0.document(root)
    }
}

/// Appends `text` in `style` without folding. `indent` is that of a literal's lines.
pub(super) fn write_unfolded(out: &mut String, text: &str, style: Style, indent: usize) {
    Emitter::new(out).styled(text, style, (style == Style::Literal).then_some(indent));
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Root,
    /// After `key:`, where a collection starts on the next line.
    AfterKey,
    /// After `-` or the `:` of a long key, where a collection starts on the same line.
    AfterIndicator,
}

/// All that the text of a shared map or list depends on.
#[derive(PartialEq, Eq, Hash)]
struct Shared {
    address: usize,
    place: Place,
    indent: usize,
    in_flow: bool,
}

struct Printed {
    text: Range<usize>,
    /// Where its last line starts, unless it stays on the line it began on.
    last_line: Option<usize>,
}

struct Emitter<'a> {
    out: &'a mut String,
    line_start: usize,
    /// Overlays share most of their base, which is printed once and then copied.
    printed: HashMap<Shared, Printed>,
}

impl<'a> Emitter<'a> {
    fn new(out: &'a mut String) -> Self {
        Self { out, line_start: 0, printed: HashMap::default() }
    }

    fn document(&mut self, root: &Node) -> Result<Range<usize>, Error> {
        let start = self.out.len();
        self.line_start = start;
        self.node(root, Place::Root, 0, false)?;
        self.new_line(0);
        Ok(start..self.out.len())
    }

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
                let (indent, in_flow) =
                    (if place == Place::Root { 0 } else { indent + 2 }, in_flow || map.flow);
                let shared = node.shared_address().map(|address| Shared { address, place, indent, in_flow });
                self.once(shared, |emitter| emitter.map(map, place, indent, in_flow))?;
            }
            Node::Seq(seq) => {
                let indent = if place == Place::AfterIndicator { indent + 2 } else { indent };
                let in_flow = in_flow || seq.flow;
                let shared = node.shared_address().map(|address| Shared { address, place, indent, in_flow });
                self.once(shared, |emitter| emitter.seq(seq, place, indent, in_flow))?;
            }
        }
        Ok(())
    }

    fn once(
        &mut self,
        shared: Option<Shared>,
        print: impl FnOnce(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let start = self.out.len();
        if let Some(Printed { text, last_line }) = shared.as_ref().and_then(|key| self.printed.get(key)) {
            self.out.extend_from_within(text.clone());
            self.line_start = last_line.map_or(self.line_start, |offset| start + offset);
            return Ok(());
        }
        print(self)?;
        if let Some(key) = shared {
            let last_line = self.line_start.checked_sub(start);
            self.printed.insert(key, Printed { text: start..self.out.len(), last_line });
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
        let entries = sorted_entries(map, in_flow, place == Place::Root)?;
        for (index, (key, (is_word, value))) in entries.iter().enumerate() {
            if index > 0 || place == Place::AfterKey {
                self.new_line(indent);
            }
            let place = self.key(key, *is_word, indent);
            self.node(value, place, indent, in_flow).map_err(|error| error.below_key(key))?;
        }
        Ok(())
    }

    fn key(&mut self, key: &str, is_word: bool, indent: usize) -> Place {
        let is_simple = key.len() <= LONGEST_SIMPLE_KEY && (is_word || !key.contains(is_break));
        if is_simple && is_word {
            self.out.push_str(key);
        } else if is_simple {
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
        if is_word(scalar) {
            self.out.push_str(&scalar.text);
            return Ok(());
        }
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
        // A copy of fixed length needs no call.
        let end = self.out.len() + indent;
        while self.out.len() < end {
            self.out.push_str(SPACES);
        }
        self.out.truncate(end);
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

/// Whether it is printed as it is.
fn is_word(scalar: &Scalar) -> bool {
    matches!(scalar.tag, Tag::Str | Tag::Unset) && style::is_word(&scalar.text)
}

/// A key, whether that is a word, and its value.
type Entry<'a> = (Cow<'a, str>, (bool, &'a Node));

fn sorted_entries(map: &Map, in_flow: bool, top: bool) -> Result<Vec<Entry<'_>>, Error> {
    let mut entries = Vec::with_capacity(map.entries().len());
    for (key, value) in map.entries() {
        let is_word = is_word(key);
        let key = match is_word {
            true => key.text.as_str().into(),
            false => resolve::reread_as_yaml(resolve::key_to_json(key, Dialect::Resource, in_flow, top)?)?,
        };
        entries.push((key, (is_word, value)));
    }
    // Byte order finds every repeated key, and makes the result independent of the source's order.
    entries.sort_unstable_by(|a, b| a.0.bytes().cmp(b.0.bytes()));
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
