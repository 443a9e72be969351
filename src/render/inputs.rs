//! What a build learned from a tree. Another tree that gives the same answers gives the same build.

use std::collections::HashMap;
use std::io;

use parking_lot::Mutex;

use super::error::Error;
use crate::manifest::{ContentHash, EntryKind, FileTree};

/// `None` records a miss, which matters as much as a hit: the file may appear later.
#[derive(Default)]
pub struct Inputs {
    kinds: HashMap<Box<str>, Option<EntryKind>>,
    files: HashMap<Box<str>, Option<ContentHash>>,
    listings: HashMap<Box<str>, Option<ContentHash>>,
}

impl Inputs {
    /// Reads no file if the tree keeps an index. An I/O error counts as a change.
    pub fn are_unchanged_in(&self, tree: &dyn FileTree) -> bool {
        fn same(answer: io::Result<ContentHash>, recorded: &Option<ContentHash>) -> bool {
            answer.map_or_else(|error| is_miss(&error) && recorded.is_none(), |hash| Some(hash) == *recorded)
        }
        self.files.iter().all(|(path, hash)| same(tree.content_hash(path), hash))
            && self.kinds.iter().all(|(path, kind)| tree.kind(path) == *kind)
            && self
                .listings
                .iter()
                .all(|(path, hash)| same(tree.list(path).map(|it| hash_listing(&it)), hash))
    }
}

/// A tree that notes every question and its answer.
pub struct Recorder<'a> {
    tree: &'a dyn FileTree,
    inputs: Mutex<Inputs>,
    failure: Mutex<Option<Error>>,
}

impl<'a> Recorder<'a> {
    pub fn new(tree: &'a dyn FileTree) -> Self {
        Self { tree, inputs: Mutex::default(), failure: Mutex::default() }
    }

    /// After an I/O error the build says nothing about the tree, whatever it made of that error.
    pub fn finish(self) -> Result<Inputs, Error> {
        self.failure.into_inner().map_or(Ok(self.inputs.into_inner()), Err)
    }

    fn note_failure<T>(&self, path: &str, answer: io::Result<T>) -> io::Result<T> {
        if let Err(error) = &answer
            && !is_miss(error)
        {
            self.failure.lock().get_or_insert_with(|| Error::unreadable(path, error));
        }
        answer
    }
}

impl FileTree for Recorder<'_> {
    fn kind(&self, path: &str) -> Option<EntryKind> {
        let kind = self.tree.kind(path);
        self.inputs.lock().kinds.insert(path.into(), kind);
        kind
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        let content = self.note_failure(path, self.tree.read(path));
        let hash = || content.as_ref().ok().map(|bytes| blake3::hash(bytes).into());
        self.inputs.lock().files.entry(path.into()).or_insert_with(hash);
        content
    }

    fn content_hash(&self, path: &str) -> io::Result<ContentHash> {
        let hash = self.note_failure(path, self.tree.content_hash(path));
        self.inputs.lock().files.insert(path.into(), hash.as_ref().ok().copied());
        hash
    }

    fn list(&self, path: &str) -> io::Result<Vec<(String, EntryKind)>> {
        let entries = self.note_failure(path, self.tree.list(path));
        self.inputs.lock().listings.insert(path.into(), entries.as_deref().ok().map(hash_listing));
        entries
    }
}

fn is_miss(error: &io::Error) -> bool {
    use io::ErrorKind::{IsADirectory, NotADirectory, NotFound};
    matches!(error.kind(), NotFound | IsADirectory | NotADirectory)
}

fn hash_listing(entries: &[(String, EntryKind)]) -> ContentHash {
    let mut hasher = blake3::Hasher::new();
    for (name, kind) in entries {
        hasher.update(name.as_bytes()).update(&[b'/', u8::from(*kind == EntryKind::Directory)]);
    }
    hasher.finalize().into()
}
