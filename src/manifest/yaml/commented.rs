//! YAML with its comments, for files that must be printed again as Go's `yaml.v3` would.

use super::events::{Event, Parser};
use super::resolve::{self, Resolved};
use super::{Dialect, Error, Scalar, Style, Tag, emit, style};

#[derive(Debug, PartialEq)]
pub enum Token {
    /// `text` follows the `#`. An inline comment shares its line with the value before it.
    Comment {
        text: String,
        column: usize,
        inline: bool,
    },
    Scalar {
        text: String,
        is_plain: bool,
        column: usize,
    },
    Open {
        is_map: bool,
        column: usize,
    },
    Close,
    DocumentEnd,
}

/// What an unquoted scalar stands for, if it is not a string.
pub enum Typed {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Time(String),
}

/// A comment comes before the `Close` of every map or list that it may be inside.
pub fn tokens(text: &str) -> Result<Vec<Token>, Error> {
    let mut parser = Parser::new(text.as_bytes());
    let (mut tokens, mut read, mut value_end) = (Vec::new(), 0, None);
    let column = |at: usize| text.as_bytes()[..at].iter().rev().take_while(|&&byte| byte != b'\n').count();
    let mut line_start = (usize::MAX, 0);
    loop {
        let (event, position) = parser
            .next()
            .map_err(|failure| Error::Syntax { line: failure.line + 1, problem: failure.problem })?;
        let (start, end) = (position.bytes.start.min(text.len()), position.bytes.end.min(text.len()));
        // Between two events there are only blanks, punctuation and comments.
        while let Some(offset) = text.get(read..start).and_then(|gap| gap.find('#')) {
            let at = read + offset;
            let comment = text[at + 1..].lines().next().unwrap_or_default();
            let inline = value_end.take().is_some_and(|end: usize| column(at) > at - end);
            tokens.push(Token::Comment { text: comment.into(), column: column(at), inline });
            read = at + 1 + comment.len();
        }
        read = read.max(end);
        if line_start.0 != position.line {
            line_start = (position.line, start - column(start));
        }
        let column = start.saturating_sub(line_start.1);
        match event {
            Event::Scalar { text: value, style, tag, .. } => {
                let is_plain = style == Style::Plain && tag.is_none();
                tokens.push(Token::Scalar { text: value.into(), is_plain, column });
                value_end = Some(end);
                let header = text.get(start..end).and_then(|source| source.lines().next());
                if matches!(style, Style::Literal | Style::Folded)
                    && let Some((_, comment)) = header.and_then(|header| header.split_once('#'))
                {
                    tokens.push(Token::Comment { text: comment.into(), column, inline: true });
                }
            }
            Event::Alias(_) => {
                return Err(Error::Syntax {
                    line: position.line + 1,
                    problem: "aliases are not allowed".into(),
                });
            }
            Event::Open { is_map, .. } => tokens.push(Token::Open { is_map, column }),
            Event::Close => {
                tokens.push(Token::Close);
                value_end = if text.get(start..end).is_some_and(|it| matches!(it, "]" | "}")) {
                    Some(end)
                } else {
                    value_end
                };
            }
            Event::DocumentEnd => tokens.push(Token::DocumentEnd),
            Event::Start => {}
            Event::StreamEnd => return Ok(tokens),
        }
    }
}

pub fn typed(plain: &str) -> Option<Typed> {
    let scalar = Scalar::plain(plain);
    match resolve::to_json(&scalar, Dialect::Resource, false).ok()? {
        Resolved::Null => Some(Typed::Null),
        Resolved::Bool(value) => Some(Typed::Bool(value)),
        Resolved::Int(value) if scalar.tag == Tag::Float => Some(Typed::Float(value as f64)),
        Resolved::Int(value) => Some(Typed::Int(value)),
        Resolved::Float(value) => Some(Typed::Float(value)),
        Resolved::Str(time) if scalar.tag == Tag::Timestamp => Some(Typed::Time(time.into())),
        Resolved::Str(_) | Resolved::Timestamp(_) => None,
    }
}

/// As `yaml.v3` prints a string when it indents by four. `indent` is that of a block's lines.
pub fn string(text: &str, indent: usize) -> String {
    let style = match style::of(text) {
        _ if text.contains('\n') && style::fits_a_block(text) => Style::Literal,
        style => style,
    };
    let mut out = String::new();
    emit::write_unfolded(&mut out, text, style, indent);
    if out.starts_with("|2") {
        out.replace_range(1..2, "4");
    }
    if style == Style::SingleQuoted {
        // Go takes U+2028 and U+2029 for line breaks, and indents what follows them.
        let lines = out.split_inclusive(style::is_break).enumerate().map(|(at, line)| {
            let is_indented = at > 0 && line != "'" && !line.starts_with(style::is_break);
            " ".repeat(if is_indented { indent } else { 0 }) + line
        });
        return lines.collect();
    }
    out
}

impl Error {
    /// For a text that holds secrets. Only an error about a value quotes anything.
    pub fn without_content(self) -> Self {
        if let Self::Value { .. } = self { Self::value("a key or value has no JSON form") } else { self }
    }
}
