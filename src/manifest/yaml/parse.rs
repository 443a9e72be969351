//! Text to trees. Aliases and `<<` are expanded here, within limits.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;

use super::events::{Event, Parser, Position};
use super::json_comment::Finder;
use super::{Dialect, Error, JsonComment, Limits, Map, Node, Scalar, Seq, Style, Tag, masks};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Debug)]
pub struct Document {
    pub root: Node,
    /// Where its content starts, counted from 1.
    pub line: usize,
}

/// The documents of a resource file, but for those that are empty or `null`. Each is parsed when it
/// is asked for.
pub fn parse_resources(text: &[u8], limits: Limits) -> impl Iterator<Item = Result<Document, Error>> {
    parse_all(text, Dialect::Resource, limits)
}

/// The first document, or null.
pub fn parse_first(text: &[u8], dialect: Dialect, limits: Limits) -> Result<Node, Error> {
    Ok(parse_one(text, 1, dialect, limits)?.map_or_else(Node::null, |document| document.root))
}

pub(super) fn parse_all(
    text: &[u8],
    dialect: Dialect,
    limits: Limits,
) -> impl Iterator<Item = Result<Document, Error>> {
    split_documents(text).filter_map(move |part| {
        let document = part.and_then(|(line, part)| parse_one(part, line, dialect, limits));
        document.map(|document| document.filter(|document| !document.root.is_null())).transpose()
    })
}

/// Cuts at each line that starts with `---`, as Kubernetes tools do before they parse. Each part
/// comes with the number of its first line.
pub fn split_documents(text: &[u8]) -> impl Iterator<Item = Result<(usize, &[u8]), Error>> {
    let separator = memchr::memmem::Finder::new(b"\n---");
    let mut next = Some((1, text));
    std::iter::from_fn(move || {
        let (first_line, rest) = next.take()?;
        let cut = |found: usize| Some((found + 1, memchr::memchr(b'\n', &rest[found + 1..])?));
        let Some((end, length)) = separator.find(rest).and_then(cut) else {
            return Some(Ok((first_line, rest)));
        };
        let line = first_line + memchr::memchr_iter(b'\n', &rest[..end]).count();
        if !matches!(rest[end + 3..end + length].trim_ascii_start(), [] | [b'#', ..]) {
            let problem = "only a comment may follow `---` on its line".into();
            return Some(Err(Error::Syntax { line, problem }));
        }
        next = Some((line + 1, &rest[end + length + 1..]));
        Some(Ok((first_line, &rest[..end])))
    })
}

fn parse_one(text: &[u8], line: usize, dialect: Dialect, limits: Limits) -> Result<Option<Document>, Error> {
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
    build(text, false, line, dialect, limits).or_else(|error| match (&error, masks::hide(text)) {
        (Error::Syntax { .. }, Some(masked)) => build(masked.as_bytes(), true, line, dialect, limits),
        _ => Err(error),
    })
}

fn build(
    text: &[u8],
    is_masked: bool,
    line: usize,
    dialect: Dialect,
    limits: Limits,
) -> Result<Option<Document>, Error> {
    let mut parser = Parser::new(text);
    let mut builder = Builder::new(text.len(), dialect, limits);
    let mut first_line = None;
    let mut comments = Finder::new(text);
    loop {
        let (event, position) = parser
            .next()
            .map_err(|failure| Error::Syntax { line: line + failure.line, problem: failure.problem })?;
        builder.line = line + position.line;
        let json_comment =
            comments.as_mut().and_then(|finder| builder.find_comment(finder, &event, &position));
        match event {
            Event::Start => continue,
            Event::DocumentEnd | Event::StreamEnd => break,
            Event::Scalar { anchor, tag, text: value, style } => {
                let source = text.get(position.bytes).unwrap_or_default();
                builder.check_scalar(source, value, style)?;
                let revealed = is_masked.then(|| masks::reveal(value, style));
                builder.scalar(anchor, scalar(tag, revealed.as_deref().unwrap_or(value), style));
            }
            Event::Alias(name) => builder.alias(name)?,
            Event::Open { anchor, is_map, flow } => builder.open(anchor, is_map, flow, json_comment)?,
            Event::Close => builder.close(json_comment)?,
        }
        first_line.get_or_insert(builder.line);
    }
    // kustomize drops such a document without a word, and its objects would then be pruned.
    if dialect == Dialect::Resource && has_another_document(&mut parser) {
        return Err(builder.error(
            "this `---` does not separate documents: save the file as UTF-8 with LF or CRLF line ends",
        ));
    }
    Ok(builder.nodes.pop().map(|root| Document { root, line: first_line.unwrap_or(line) }))
}

fn has_another_document(parser: &mut Parser<'_>) -> bool {
    loop {
        match parser.next() {
            Ok((Event::Open { .. }, _)) => return true,
            Ok((Event::StreamEnd, _)) | Err(_) => return false,
            Ok(_) => {}
        }
    }
}

fn scalar(tag: Option<&[u8]>, text: &str, style: Style) -> Scalar {
    let Some(tag) = tag.filter(|&tag| tag != b"!") else {
        return match style {
            Style::Plain if text == "<<" => Scalar::new(text, Tag::Merge),
            Style::Plain => Scalar::plain(text),
            _ => Scalar { style, ..Scalar::new(text, Tag::Str) },
        };
    };
    let tag = match tag.strip_prefix(b"tag:yaml.org,2002:").unwrap_or_default() {
        b"null" => Tag::Null,
        b"bool" => Tag::Bool,
        b"int" => Tag::Int,
        b"float" => Tag::Float,
        b"timestamp" => Tag::Timestamp,
        b"str" => Tag::Str,
        b"binary" => Tag::Binary,
        b"merge" => Tag::Merge,
        _ => Tag::Other,
    };
    Scalar { text: text.into(), tag, style, tag_is_written: true, link: 0 }
}

/// A map or list whose end has not been read yet.
struct Open {
    anchor: Option<Vec<u8>>,
    is_map: bool,
    flow: bool,
    json_comment: Option<Arc<JsonComment>>,
    first_child: usize,
    size_before: usize,
    child_height: usize,
}

#[derive(Clone)]
struct Anchored {
    node: Node,
    size: usize,
    height: usize,
}

struct Builder {
    dialect: Dialect,
    limits: Limits,
    line: usize,
    /// The finished children of every open collection.
    nodes: Vec<Node>,
    open: Vec<Open>,
    anchors: HashMap<Vec<u8>, Anchored>,
    /// Bytes of text plus one for each node, with aliases expanded.
    size: usize,
    size_limit: usize,
}

impl Builder {
    fn new(length: usize, dialect: Dialect, limits: Limits) -> Self {
        let size_limit = length.saturating_mul(limits.alias_expansion);
        let (nodes, open, anchors) = Default::default();
        Self { dialect, limits, line: 0, nodes, open, anchors, size: 0, size_limit }
    }

    fn error(&self, problem: impl Into<String>) -> Error {
        Error::Syntax { line: self.line, problem: problem.into() }
    }

    fn find_comment(
        &self,
        finder: &mut Finder<'_>,
        event: &Event<'_>,
        at: &Position,
    ) -> Option<Arc<JsonComment>> {
        let parent = self.open.last();
        if let Event::Open { .. } = event {
            return if parent?.is_map { finder.at_key() } else { finder.above_item(at.bytes.start) };
        }
        let closes = matches!(event, Event::Close);
        if !closes || parent?.flow {
            finder.pass(at.bytes.clone());
        }
        (closes && parent?.flow).then(|| finder.after_bracket())?
    }

    /// Refuses what libyaml accepts and Go's port of it does not.
    fn check_scalar(&self, source: &[u8], text: &str, style: Style) -> Result<(), Error> {
        match style {
            Style::DoubleQuoted if source.len() > text.len() + 2 && has_escaped_slash(source) => {
                Err(self.error(r"`\/` is not a known escape"))
            }
            Style::Plain if self.open.last().is_some_and(|open| open.flow) && text.contains('?') => {
                Err(self.error("text with `?` needs quotes inside `[]` or `{}`"))
            }
            _ => Ok(()),
        }
    }

    fn scalar(&mut self, anchor: Option<&[u8]>, scalar: Scalar) {
        let size = scalar.text.len() + 1;
        self.size += size;
        self.finish(anchor.map(Vec::from), Anchored { node: Node::Scalar(scalar), size, height: 0 });
    }

    fn alias(&mut self, name: &[u8]) -> Result<(), Error> {
        let Some(mut anchored) = self.anchors.get(name).cloned() else {
            // The name is left out, since it may be a password that lacks its quotes.
            return Err(
                self.error("no complete anchor comes before this alias (quote text that starts with `*`)")
            );
        };
        self.check_depth(anchored.height)?;
        self.size = self.size.saturating_add(anchored.size);
        if self.size > self.size_limit {
            return Err(Error::TooManyAliases { line: self.line, limit: self.limits.alias_expansion });
        }
        if anchored.node.json_comment().is_some_and(|comment| comment.is_at_key) {
            anchored.node.set_json_comment(None);
        }
        self.finish(None, anchored);
        Ok(())
    }

    fn check_depth(&self, added: usize) -> Result<(), Error> {
        if self.open.len() + added > self.limits.nesting {
            return Err(Error::TooDeep { line: self.line, limit: self.limits.nesting });
        }
        Ok(())
    }

    fn open(
        &mut self,
        anchor: Option<&[u8]>,
        is_map: bool,
        flow: bool,
        json_comment: Option<Arc<JsonComment>>,
    ) -> Result<(), Error> {
        self.check_depth(1)?;
        if let Some(name) = anchor {
            self.anchors.remove(name);
        }
        let (anchor, first_child, size_before) = (anchor.map(Vec::from), self.nodes.len(), self.size);
        self.open.push(Open {
            anchor,
            is_map,
            flow,
            json_comment,
            first_child,
            size_before,
            child_height: 0,
        });
        self.size += 1;
        Ok(())
    }

    fn close(&mut self, json_comment: Option<Arc<JsonComment>>) -> Result<(), Error> {
        let Some(open) = self.open.pop() else { return Ok(()) };
        let mut node = if open.is_map {
            let entries = self.take_entries(open.first_child).map_err(|problem| self.error(problem))?;
            Node::Map(Map::new(entries, open.flow))
        } else {
            Node::Seq(Seq::new(self.nodes.drain(open.first_child..).collect(), open.flow))
        };
        node.set_json_comment(json_comment.or(open.json_comment));
        let anchored = Anchored { node, size: self.size - open.size_before, height: open.child_height + 1 };
        self.finish(open.anchor, anchored);
        Ok(())
    }

    fn take_entries(&mut self, first: usize) -> Result<Vec<(Scalar, Node)>, &'static str> {
        let mut children = self.nodes.drain(first..);
        let mut entries = Vec::with_capacity(children.len() / 2);
        while let (Some(key), Some(value)) = (children.next(), children.next()) {
            let Node::Scalar(key) = key else { return Err("a map or list is used as a key") };
            entries.push((key, value));
        }
        if entries.iter().any(|(key, _)| key.tag == Tag::Merge) {
            return expand_merge_keys(entries, self.dialect);
        }
        Ok(entries)
    }

    fn finish(&mut self, anchor: Option<Vec<u8>>, finished: Anchored) {
        if let Some(parent) = self.open.last_mut() {
            parent.child_height = parent.child_height.max(finished.height);
        }
        if let Some(name) = anchor {
            self.anchors.insert(name, finished.clone());
        }
        self.nodes.push(finished.node);
    }
}

fn has_escaped_slash(source: &[u8]) -> bool {
    let mut bytes = source.iter();
    while let Some(&byte) = bytes.next() {
        if byte == b'\\' && bytes.next() == Some(&b'/') {
            return true;
        }
    }
    false
}

fn expand_merge_keys(
    entries: Vec<(Scalar, Node)>,
    dialect: Dialect,
) -> Result<Vec<(Scalar, Node)>, &'static str> {
    let mut own = Vec::new();
    let mut merged = IndexMap::new();
    let mut merge_keys = 0;
    for (key, value) in entries {
        if key.tag != Tag::Merge {
            own.push((key, value));
            continue;
        }
        merge_keys += 1;
        let maps = if let Node::Seq(seq) = &value { seq.items() } else { std::slice::from_ref(&value) };
        let mut added = IndexMap::new();
        for map in maps.iter().rev() {
            let Node::Map(map) = map else { return Err("`<<` needs a map or a list of maps") };
            added.extend(map.entries().iter().map(|entry| (entry.0.text.clone(), entry.clone())));
        }
        match dialect {
            Dialect::Resource if merge_keys > 1 => return Err("`<<` is repeated"),
            Dialect::Resource => merged = added,
            // Here `<<` overrides the keys written above it, as any repeated key does.
            Dialect::Yaml11 => own.extend(added.into_values()),
        }
    }
    for (key, _) in &own {
        merged.swap_remove(&key.text);
    }
    own.extend(merged.into_values());
    Ok(own)
}
