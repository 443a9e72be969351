//! The line of each field of a file, to point a reader at it.

use super::events::{Event, Parser};
use super::{Limits, split_documents};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// Like `.spec.ports[0].port`. Empty for the document itself.
    pub path: String,
    /// Empty unless it is a scalar.
    pub text: String,
    /// Of its key, counted from 1.
    pub line: usize,
}

enum Open {
    /// With the key that waits for its value, and its line.
    Map(Option<(String, usize)>),
    List(usize),
}

/// The fields of each document in the order of the text, up to its first error. Aliases are not followed.
pub fn outline(text: &[u8]) -> Vec<Vec<Field>> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    split_documents(text).flatten().map(|(line, document)| fields(document, line)).collect()
}

fn fields(document: &[u8], first_line: usize) -> Vec<Field> {
    let (mut parser, mut fields) = (Parser::new(document), Vec::new());
    let mut open = Vec::<(String, Open)>::new();
    while let Ok((event, position)) = parser.next() {
        let (text, opened) = match event {
            Event::Start => continue,
            Event::Close => {
                open.pop();
                continue;
            }
            Event::Scalar { text, .. } => (text.to_owned(), None),
            Event::Alias(_) => (String::new(), None),
            Event::Open { is_map, .. } if open.len() < Limits::default().nesting => {
                (String::new(), Some(if is_map { Open::Map(None) } else { Open::List(0) }))
            }
            Event::Open { .. } | Event::DocumentEnd | Event::StreamEnd => break,
        };
        let line = first_line + position.line;
        let (path, line) = match open.last_mut() {
            None => (String::new(), line),
            Some((path, Open::List(count))) => {
                (format!("{path}[{}]", std::mem::replace(count, *count + 1)), line)
            }
            Some((path, Open::Map(key))) => match key.take() {
                Some((key, line)) => (format!("{path}.{key}"), line),
                None if opened.is_some() => break,
                None => {
                    *key = Some((text, line));
                    continue;
                }
            },
        };
        open.extend(opened.map(|opened| (path.clone(), opened)));
        fields.push(Field { path, text, line });
    }
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_at_the_line_of_its_key_in_any_document() {
        let documents = outline(b"a: 1\r\n---\r\n# note\r\nb:\r\n- c: &x 2\r\n- {d: *x}\r\ne: [");
        let shown = documents[1].iter().map(|it| format!("{}={}@{}", it.path, it.text, it.line));
        assert_eq!(
            Vec::from_iter(shown).join(" "),
            "=@4 .b=@4 .b[0]=@5 .b[0].c=2@5 .b[1]=@6 .b[1].d=@6 .e=@7"
        );
    }
}
