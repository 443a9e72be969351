//! YAML in and out, as kustomize reads and prints it.

mod as_written;
mod attached;
pub mod commented;
mod emit;
mod events;
mod json;
mod json_comment;
mod key_order;
mod masks;
mod node;
mod outline;
mod parse;
mod resolve;
mod style;
#[cfg(test)]
mod tests;
mod timestamp;

use serde_json::Value;

pub use attached::Comments;
pub use emit::Printer;
pub use node::{JsonComment, Map, Node, Scalar, Seq, Style, Tag, Text};
pub use outline::{Field, outline};
pub use parse::{Document, parse_first, parse_resources, split_documents};
pub use resolve::{format_float, is_string_in_yaml_11};

/// The two ways in which Kubernetes tools read YAML.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// How kustomize reads resources: `yes` is a string, a date becomes RFC 3339, and a repeated
    /// or non-string key is an error.
    Resource,
    /// How kubectl reads objects and kustomize reads its own file: `yes` is a boolean, a date stays
    /// as written, keys become strings, and the last of a repeated key wins.
    Yaml11,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Limits {
    /// Levels of maps and lists, counted after aliases are expanded.
    pub nesting: usize,
    /// How many times its own size a document may become through aliases.
    pub alias_expansion: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { nesting: 256, alias_expansion: 100 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("line {line}: {problem}")]
    Syntax { line: usize, problem: String },
    #[error("line {line}: nesting is deeper than the limit of {limit} levels")]
    TooDeep { line: usize, limit: usize },
    #[error("line {line}: aliases expand the document beyond the limit of {limit} times its size")]
    TooManyAliases { line: usize, limit: usize },
    /// Well-formed YAML that has no JSON form. `path` is like `.spec.ports[0]`.
    #[error("{}: {problem}", path.strip_prefix('.').unwrap_or("document"))]
    Value { path: String, problem: String },
}

impl Error {
    fn value(problem: impl Into<String>) -> Self {
        Self::Value { path: String::new(), problem: problem.into() }
    }

    fn below_key(self, key: &str) -> Self {
        self.below(format!(".{key}"))
    }

    fn below_index(self, index: usize) -> Self {
        self.below(format!("[{index}]"))
    }

    fn below(self, step: String) -> Self {
        match self {
            Self::Value { path, problem } => Self::Value { path: step + &path, problem },
            other => other,
        }
    }
}

/// The documents of a file. Those that are empty, only comments or `null` are left out.
pub fn to_values(text: &[u8], dialect: Dialect, limits: Limits) -> Result<Vec<Value>, Error> {
    parse::parse_all(text, dialect, limits).map(|document| document?.root.to_value(dialect)).collect()
}

/// One document, with a final newline and no `---`.
///
/// Like kustomize, this refuses strings that hold U+007F to U+009F (but for U+0085).
pub fn to_string(value: &Value) -> Result<String, Error> {
    let mut text = String::new();
    Node::from_value(value).write_yaml(&mut text)?;
    Ok(text)
}
