//! The file formats. Each is written with the very bytes that `sops` writes, since other bytes
//! would change a generated Secret's name and restart its workloads.

mod dotenv;
mod flat;
mod ini;
mod json;
mod yaml;

use std::fmt;

use serde_json::Value;

use super::tree::{Entry, Node, values};
use super::{Error, metadata};

const LARGEST_OUTPUT: usize = 10 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Dotenv,
    Yaml,
    Ini,
    /// Any bytes, encrypted as the JSON field `data`.
    Binary,
}

impl Format {
    pub fn of_name(name: &str) -> Self {
        match name.rsplit_once('.').map_or("", |(_, extension)| extension) {
            "yaml" | "yml" => Self::Yaml,
            "json" | "dockerconfigjson" => Self::Json,
            "env" => Self::Dotenv,
            "ini" => Self::Ini,
            _ => Self::Binary,
        }
    }

    /// The format in which `file` is encrypted, if any.
    pub fn of_content(file: &[u8]) -> Option<Self> {
        [Self::Json, Self::Dotenv, Self::Yaml, Self::Ini].into_iter().find(|format| format.marks(file))
    }

    /// Whether `file` looks encrypted in this format.
    pub fn marks(self, file: &[u8]) -> bool {
        let marker = match self {
            Self::Json | Self::Binary => r#""mac": "ENC["#,
            Self::Dotenv => "sops_mac=ENC[",
            Self::Yaml => "mac: ENC[",
            Self::Ini => "[sops]",
        };
        memchr::memmem::find(file, marker.as_bytes()).is_some()
    }

    /// The documents, and the metadata that was taken out of them.
    pub(super) fn read(self, file: &[u8]) -> Result<(Vec<Vec<Entry>>, Value), Error> {
        let unreadable = |cause| Error::Unreadable(self, cause);
        let text = str::from_utf8(file).map_err(|_| unreadable("it is not UTF-8".into()))?;
        // In dotenv, `sops` takes a byte order mark for part of the first key, and authenticates it.
        let text = text.strip_prefix('\u{feff}').filter(|_| self != Self::Dotenv).unwrap_or(text);
        let documents = match self {
            Self::Json | Self::Binary => json::read(text).map(|document| vec![document]),
            Self::Dotenv => dotenv::read(text).map(|document| vec![document]),
            Self::Yaml => yaml::read(text),
            Self::Ini => ini::read(text).map(|document| vec![document]),
        };
        let mut documents = documents.map_err(unreadable)?;
        // Every document of a file has a copy.
        let blocks: Vec<_> = documents.iter_mut().map(|document| self.take_metadata(document)).collect();
        Ok((documents, blocks.into_iter().next().unwrap_or_default()))
    }

    fn take_metadata(self, document: &mut Vec<Entry>) -> Value {
        let is_metadata = |key: &str| match self {
            Self::Dotenv => key.starts_with(dotenv::METADATA_PREFIX),
            _ => key == metadata::KEY,
        };
        let taken =
            document.extract_if(.., |entry| matches!(entry, Entry::Value { key, .. } if is_metadata(key)));
        let taken: Vec<_> = taken.collect();
        match (self, values(&taken).next()) {
            (_, None) => Value::Null,
            (Self::Dotenv, _) => flat::unflatten(&taken, dotenv::METADATA_PREFIX),
            (Self::Ini, Some((_, Node::Map(section)))) => flat::unflatten(section, ""),
            (_, Some((_, block))) => block.to_value(),
        }
    }

    pub(super) fn write(self, documents: &[Vec<Entry>]) -> Result<Vec<u8>, Error> {
        let unwritable = |cause| Error::Unwritable(self, cause);
        if matches!(self, Self::Json | Self::Yaml) {
            check_size(documents.iter().map(|it| self.indentation(it, 0)).sum()).map_err(unwritable)?;
        }
        let first = documents.first().map_or(&[][..], Vec::as_slice);
        let written = match self {
            Self::Json => Ok(json::write(first).into()),
            Self::Dotenv => dotenv::write(first),
            Self::Yaml => Ok(yaml::write(documents).into()),
            Self::Ini => ini::write(documents),
            Self::Binary => match values(first).find(|(key, _)| *key == "data" && documents.len() == 1) {
                Some((_, Node::Text(text))) => Ok(text.as_bytes().into()),
                Some((_, Node::Bytes(bytes))) => Ok(bytes.clone()),
                _ => Err("it has no string named `data`. End its key in .yaml, .json, .env or .ini".into()),
            },
        };
        written.and_then(|bytes| check_size(bytes.len()).map(|()| bytes)).map_err(unwritable)
    }

    /// The levels of indentation of all lines together, which can far exceed the encrypted file's size.
    fn indentation(self, entries: &[Entry], depth: usize) -> usize {
        let of_entry = |entry: &Entry| match entry {
            Entry::Value { node: Node::Map(inner) | Node::List(inner), .. } => {
                depth + self.indentation(inner, depth + 1)
            }
            Entry::Value { node: Node::Text(text), .. } | Entry::Comment { text, .. }
                if self == Self::Yaml =>
            {
                depth * text.split('\n').count()
            }
            _ => depth,
        };
        entries.iter().map(of_entry).sum()
    }
}

fn check_size(size: usize) -> Result<(), String> {
    if size > LARGEST_OUTPUT {
        return Err(format!("it would be larger than the limit of {LARGEST_OUTPUT} bytes"));
    }
    Ok(())
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Json => "JSON",
            Self::Dotenv => "dotenv",
            Self::Yaml => "YAML",
            Self::Ini => "INI",
            Self::Binary => "binary",
        })
    }
}
