//! A read-only tree of files.

use std::collections::BTreeMap;
use std::io;

/// BLAKE3 of a file's bytes.
pub type ContentHash = [u8; 32];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum EntryKind {
    File,
    Directory,
}

/// Paths are relative to the root, separated by `/`, and hold no `.` or `..`. The root is `""`.
pub trait FileTree: Send + Sync {
    fn kind(&self, path: &str) -> Option<EntryKind>;

    fn read(&self, path: &str) -> io::Result<Vec<u8>>;

    /// The entries directly inside a directory, sorted by the bytes of their names.
    fn list(&self, path: &str) -> io::Result<Vec<(String, EntryKind)>>;

    /// Trees that keep an index answer without reading the file.
    fn content_hash(&self, path: &str) -> io::Result<ContentHash> {
        Ok(blake3::hash(&self.read(path)?).into())
    }
}

/// Refuses a file that no build may read, before it is in memory.
pub fn check_file_size(size: u64, limit: u64) -> io::Result<()> {
    if size > limit {
        let problem = format!("the file exceeds the limit of {limit} bytes read");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, problem));
    }
    Ok(())
}

/// A tree held in memory. Its directories are those that its file paths imply.
#[derive(Clone, Debug, Default)]
pub struct MemoryTree {
    files: BTreeMap<String, Vec<u8>>,
}

impl<P: Into<String>, C: Into<Vec<u8>>> FromIterator<(P, C)> for MemoryTree {
    fn from_iter<I: IntoIterator<Item = (P, C)>>(files: I) -> Self {
        let files = files.into_iter().map(|(p, c)| (p.into(), c.into()));
        Self { files: files.collect() }
    }
}

impl MemoryTree {
    fn paths_below(&self, directory: &str) -> impl Iterator<Item = &str> {
        let prefix = if directory.is_empty() { String::new() } else { format!("{directory}/") };
        self.files.range(prefix.clone()..).map_while(move |(path, _)| path.strip_prefix(&prefix))
    }
}

impl FileTree for MemoryTree {
    fn kind(&self, path: &str) -> Option<EntryKind> {
        if self.files.contains_key(path) {
            return Some(EntryKind::File);
        }
        (path.is_empty() || self.paths_below(path).next().is_some()).then_some(EntryKind::Directory)
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        self.files.get(path).cloned().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn list(&self, path: &str) -> io::Result<Vec<(String, EntryKind)>> {
        if self.kind(path) != Some(EntryKind::Directory) {
            return Err(io::ErrorKind::NotFound.into());
        }
        let entries: BTreeMap<_, _> = self
            .paths_below(path)
            .map(|rest| match rest.split_once('/') {
                Some((name, _)) => (name.to_owned(), EntryKind::Directory),
                None => (rest.to_owned(), EntryKind::File),
            })
            .collect();
        Ok(entries.into_iter().collect())
    }
}
