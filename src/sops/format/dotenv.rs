//! `KEY=value` lines, with `\n` for a newline and no quoting.

use super::flat;
use crate::sops::tree::{Entry, Node};

pub const METADATA_PREFIX: &str = "sops_";

pub fn read(text: &str) -> Result<Vec<Entry>, String> {
    // A carriage return may end a value that was left unencrypted. On the last line, which is
    // metadata, it shows that an editor or Git converted the whole file.
    let newline = if text.ends_with("\r\n") { "\r\n" } else { "\n" };
    let lines = text.split(newline).zip(1..).filter(|(line, _)| !line.is_empty());
    let entry = |(line, number): (&str, usize)| match (line.strip_prefix('#'), line.split_once('=')) {
        (Some(comment), _) => Ok(Entry::comment(comment)),
        (None, Some((key, value))) => Ok(Entry::new(key, Node::Text(value.replace("\\n", "\n")))),
        (None, None) => Err(format!("line {number} has no `=`")),
    };
    lines.map(entry).collect()
}

pub fn write(entries: &[Entry]) -> Result<Vec<u8>, String> {
    let mut out = Vec::new();
    for entry in entries {
        match entry {
            Entry::Comment { text, .. } => out.extend(format!("#{text}").bytes()),
            Entry::Value { key, node } => {
                out.extend(format!("{key}=").bytes());
                let value = flat::scalar(key, node)?;
                out.extend(Vec::from_iter(value.split(|&byte| byte == b'\n')).join(&b"\\n"[..]));
            }
        }
        out.push(b'\n');
    }
    Ok(out)
}
