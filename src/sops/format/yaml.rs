//! YAML with comments, as Go's `yaml.v3` writes it when it indents by four.

use std::collections::VecDeque;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use crate::manifest::yaml::commented::{self, Token, Typed};
use crate::manifest::yaml::{Limits, format_float};
use crate::sops::tree::{Entry, Node, values};

const INDENT: usize = 4;
const LONGEST_SIMPLE_KEY: usize = 128;
const BASE64_LINE: usize = 70;

pub fn read(text: &str) -> Result<Vec<Vec<Entry>>, String> {
    let tokens = commented::tokens(text).map_err(|error| error.to_string())?;
    let mut reader = Reader { tokens: tokens.into(), comments: VecDeque::new(), columns: Vec::new() };
    let mut documents = Vec::new();
    while let Some(token) = reader.next() {
        match token {
            Token::DocumentEnd => {}
            Token::Open { is_map: true, .. } => documents.push(reader.entries(true, 0, 1)?),
            Token::Scalar { text, .. } if text.is_empty() => {}
            _ => return Err("a document is not a map".into()),
        }
    }
    Ok(documents)
}

struct Reader {
    tokens: VecDeque<Token>,
    /// Where each open map or list starts.
    columns: Vec<usize>,
    /// Comments that have no place yet, each with its column.
    comments: VecDeque<(usize, Entry)>,
}

impl Reader {
    fn next(&mut self) -> Option<Token> {
        loop {
            match self.tokens.pop_front()? {
                Token::Comment { text, column, .. } => {
                    self.comments.push_back((column, Entry::comment(&text)))
                }
                token => return Some(token),
            }
        }
    }

    /// Reads up to the end of a map or list that starts in `column`.
    fn entries(&mut self, is_map: bool, column: usize, depth: usize) -> Result<Vec<Entry>, String> {
        if depth > Limits::default().nesting {
            return Err(format!("it is nested deeper than the limit of {} levels", depth - 1));
        }
        self.columns.push(column);
        let (mut entries, mut is_innermost) = (Vec::new(), true);
        while let Some(mut token) = self.next().filter(|token| *token != Token::Close) {
            let mut key = String::new();
            entries.extend(self.comments.drain(..).map(|(_, comment)| comment));
            if is_map {
                let Token::Scalar { text, .. } = token else { return Err("a key is not a string".into()) };
                entries.extend(self.inline_comment().map(|text| Entry::comment(&text)));
                (key, token) = (text, self.next().unwrap_or(Token::Close));
            }
            let node = self.node(token, depth)?;
            entries.extend(self.inline_comment().map(|text| Entry::Comment { text, inline: true }));
            entries.push(Entry::Value { key, node });
            is_innermost = matches!(self.tokens.front(), Some(Token::Comment { .. }));
        }
        if is_map && entries.is_empty() {
            // `sops` loses a comment between `{` and `}`.
            self.comments.clear();
        }
        self.columns.pop();
        let feet = if is_innermost { self.dedented_feet(column) } else { 0 };
        entries.extend(self.comments.drain(..feet).map(|(_, comment)| comment));
        while let Some((_, comment)) = self.comments.pop_front_if(|(at, _)| *at >= column) {
            entries.push(comment);
        }
        Ok(entries)
    }

    /// How many comments left of `column` stay with the value above them. Go keeps the first run of
    /// comments there, whatever its column, unless the next key follows it in that same column.
    fn dedented_feet(&self, column: usize) -> usize {
        let Some(&(first, _)) = self.comments.front().filter(|(at, _)| *at < column) else { return 0 };
        let run = self.comments.iter().take_while(|(at, _)| *at == first).count();
        let closing = self.tokens.iter().take_while(|token| **token == Token::Close).count();
        let next_key = self.columns.iter().rev().nth(closing).copied().unwrap_or_default();
        if run == self.comments.len() && next_key == first { 0 } else { run }
    }

    fn inline_comment(&mut self) -> Option<String> {
        match self.tokens.pop_front_if(|token| matches!(token, Token::Comment { inline: true, .. })) {
            Some(Token::Comment { text, .. }) => Some(text),
            _ => None,
        }
    }

    fn node(&mut self, token: Token, depth: usize) -> Result<Node, String> {
        Ok(match token {
            Token::Open { is_map: true, column } => Node::Map(self.entries(true, column, depth + 1)?),
            Token::Open { is_map: false, column } => Node::List(self.entries(false, column, depth + 1)?),
            Token::Scalar { text, is_plain, .. } => match is_plain.then(|| commented::typed(&text)).flatten()
            {
                None => Node::Text(text),
                Some(Typed::Null) => Node::Null,
                Some(Typed::Bool(value)) => Node::Bool(value),
                Some(Typed::Int(value)) => value.try_into().map_or(Node::Float(value as f64), Node::Int),
                Some(Typed::Float(value)) => Node::Float(value),
                Some(Typed::Time(time)) => Node::Time(time),
            },
            _ => Node::Null,
        })
    }
}

pub fn write(documents: &[Vec<Entry>]) -> String {
    let write_document = |document: &Vec<Entry>| {
        let mut out = String::new();
        write_entries(&mut out, document, true, 0);
        if values(document).next().is_none() {
            out.push_str("{}\n");
        }
        out
    };
    Vec::from_iter(documents.iter().map(write_document)).join("---\n")
}

/// Stays on the line if that holds only a `-`.
fn start_line(out: &mut String, indent: usize) {
    if out.is_empty() || out.ends_with('\n') {
        out.extend(std::iter::repeat_n(' ', indent));
    }
}

fn write_entries(out: &mut String, entries: &[Entry], is_map: bool, indent: usize) {
    let mut inline_comment = String::new();
    for (position, entry) in entries.iter().enumerate() {
        match entry {
            Entry::Comment { text, inline: true } => inline_comment = format!(" #{text}"),
            Entry::Comment { text, inline: false } => {
                // A comment of an INI file may have several lines.
                for line in format!("#{text}").lines() {
                    start_line(out, indent);
                    out.extend([if line.starts_with('#') { "" } else { "# " }, line, "\n"]);
                }
            }
            Entry::Value { key, node } if is_map => {
                let (inner, is_long) = ((indent / INDENT + 1) * INDENT, key.len() > LONGEST_SIMPLE_KEY);
                start_line(out, indent);
                match is_long {
                    true => out.extend(["? ", &string(key, inner), "\n", &" ".repeat(indent), ":"]),
                    false => out.extend([&string(key, inner), ":"]),
                }
                // Go's emitter holds one pending comment, so that of a list's first item replaces the list's.
                let (head, rest) = split_head(children(node));
                let first_item = values(rest).next().filter(|_| matches!(node, Node::List(_)));
                let is_replaced =
                    first_item.is_some_and(|(_, item)| !split_head(children(item)).0.is_empty());
                let body = if is_replaced { rest } else { children(node) };
                write_node(out, node, body, is_long, inner, &std::mem::take(&mut inline_comment));
                // Those of an empty list follow it, unless the next key has its own.
                let (next_head, next) = split_head(&entries[position + 1..]);
                if rest.is_empty()
                    && matches!(node, Node::List(_))
                    && (next_head.is_empty() || next.is_empty())
                {
                    write_entries(out, head, false, indent);
                }
            }
            Entry::Value { node, .. } => {
                let (head, body) = split_head(children(node));
                write_entries(out, head, false, indent);
                start_line(out, indent);
                out.push('-');
                write_node(out, node, body, true, indent + 2, &std::mem::take(&mut inline_comment));
            }
        }
    }
}

fn children(node: &Node) -> &[Entry] {
    match node {
        Node::Map(entries) | Node::List(entries) => entries,
        _ => &[],
    }
}

/// The comments above the first value, and the rest.
fn split_head(entries: &[Entry]) -> (&[Entry], &[Entry]) {
    entries
        .split_at(entries.iter().take_while(|it| matches!(it, Entry::Comment { inline: false, .. })).count())
}

/// `body` is what remains to be written of a map's or a list's entries.
fn write_node(out: &mut String, node: &Node, body: &[Entry], is_compact: bool, indent: usize, comment: &str) {
    let text = match node {
        _ if values(body).next().is_some() => {
            out.push(if is_compact { ' ' } else { '\n' });
            return write_entries(out, body, matches!(node, Node::Map(_)), indent);
        }
        Node::Map(_) => "{}".into(),
        Node::List(_) => "[]".into(),
        Node::Null => "null".into(),
        Node::Bool(value) => value.to_string(),
        Node::Int(value) => value.to_string(),
        Node::Float(value) if value.is_finite() => format_float(*value),
        Node::Float(value) => value.to_string().to_lowercase().replace("inf", ".inf").replace("nan", ".nan"),
        Node::Time(time) => time.clone(),
        Node::Text(text) => string(text, indent),
        Node::Bytes(bytes) => format!("!!binary {}", string(&wrapped_base64(bytes), indent)),
    };
    let (first_line, block) = text.split_once('\n').unwrap_or((&text, ""));
    out.extend([" ", first_line, comment, "\n", block]);
    if !out.ends_with('\n') {
        out.push('\n');
    }
}

fn string(text: &str, indent: usize) -> String {
    if text == "<<" { "!!merge <<".into() } else { commented::string(text, indent) }
}

fn wrapped_base64(bytes: &[u8]) -> String {
    let text = BASE64.encode(bytes);
    if text.len() < BASE64_LINE {
        return text;
    }
    text.as_bytes().chunks(BASE64_LINE).map(|line| String::from_utf8_lossy(line) + "\n").collect()
}
