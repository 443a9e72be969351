//! Decrypts the values of a document that its rule says are encrypted.

use super::cipher::{Cipher, Plain};
use super::error::{Error, Flaw};
use super::metadata::{Marker, Rule};
use super::tree::{Entry, Node};
use crate::redact::Secrets;

pub fn decrypt(
    document: &mut [Entry],
    rule: &Rule,
    cipher: &Cipher,
    secrets: &mut Secrets,
) -> Result<(), Error> {
    Walk { rule, cipher, secrets, path: Vec::new() }.entries(document, true, false)
}

struct Walk<'a> {
    rule: &'a Rule,
    cipher: &'a Cipher<'a>,
    secrets: &'a mut Secrets,
    path: Vec<String>,
}

impl Walk<'_> {
    /// `is_marked` says that the rule matched a key or a comment on the way here.
    fn entries(&mut self, entries: &mut [Entry], is_map: bool, is_marked: bool) -> Result<(), Error> {
        let mut follows_mark = false;
        for entry in entries {
            match entry {
                Entry::Comment { text, .. } => {
                    follows_mark |=
                        matches!(&self.rule.marker, Marker::Comment(regex) if regex.is_match(text));
                    // A comment that does not decrypt was never encrypted.
                    if (is_marked || follows_mark) == self.rule.marks_encrypted
                        && let Ok(Plain::Comment(plain) | Plain::Value(Node::Text(plain))) = self.open(text)
                    {
                        self.secrets.extend([plain.clone()]);
                        *entry = Entry::comment(&plain);
                    }
                }
                Entry::Value { key, node } => {
                    let is_marked = is_marked | std::mem::take(&mut follows_mark)
                        || is_map && self.rule.marker.matches_key(key);
                    let depth = self.path.len();
                    self.path.extend(is_map.then(|| key.clone()));
                    if let Some(comment) = self.node(node, is_marked)? {
                        *entry = Entry::comment(&comment);
                    }
                    self.path.truncate(depth);
                }
            }
        }
        Ok(())
    }

    /// Returns a comment if the node turns out to be one, which is how lists hold theirs.
    fn node(&mut self, node: &mut Node, is_marked: bool) -> Result<Option<String>, Error> {
        let opened = match node {
            Node::Map(entries) => return self.entries(entries, true, is_marked).map(|()| None),
            Node::List(entries) => return self.entries(entries, false, is_marked).map(|()| None),
            _ if is_marked != self.rule.marks_encrypted => return Ok(None),
            Node::Null => return Ok(None),
            Node::Text(text) if text.is_empty() => return Ok(None),
            Node::Text(token) => self.open(token),
            _ => Err(Flaw::NotEncrypted),
        };
        match opened.map_err(|flaw| Error::Value { path: self.path.join("."), flaw })? {
            Plain::Comment(text) => {
                self.secrets.extend([text.clone()]);
                return Ok(Some(text));
            }
            Plain::Value(plain) => *node = plain,
        }
        self.secrets.add(&node.to_value());
        Ok(None)
    }

    fn open(&self, token: &str) -> Result<Plain, Flaw> {
        self.cipher.open(token, &self.path)
    }
}
