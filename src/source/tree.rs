//! An unpacked artifact: the files' bytes in one unlinked scratch file, and an index in memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::manifest::{ContentHash, EntryKind, FileTree};

/// Where a file lies in the scratch file.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    pub offset: u64,
    pub size: u64,
    pub hash: ContentHash,
}

#[derive(Clone, Copy, Debug)]
enum Node {
    File(Extent),
    /// A position in [`Index::directories`].
    Directory(usize),
}

/// One path is needed both as a file and as a directory.
#[derive(Debug)]
pub(super) struct KindConflict;

/// Each name is held once, so deep paths cost no more than flat ones.
#[derive(Debug)]
pub(super) struct Index {
    /// The root is first.
    directories: Vec<BTreeMap<Box<str>, Node>>,
    len: u64,
}

impl Index {
    pub fn new() -> Self {
        Self { directories: vec![BTreeMap::new()], len: 0 }
    }

    /// Files and directories, without the root.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Also adds missing parents. Returns the directory's position.
    pub fn add_directory(&mut self, path: &[&str]) -> Result<usize, KindConflict> {
        path.iter().try_fold(0, |parent, &name| match self.directories[parent].get(name) {
            Some(Node::Directory(position)) => Ok(*position),
            Some(Node::File(_)) => Err(KindConflict),
            None => {
                let position = self.directories.len();
                self.directories.push(BTreeMap::new());
                self.directories[parent].insert(name.into(), Node::Directory(position));
                self.len += 1;
                Ok(position)
            }
        })
    }

    /// Replaces an earlier file of that path.
    pub fn add_file(&mut self, path: &[&str], extent: Extent) -> Result<(), KindConflict> {
        let (&name, parents) = path.split_last().ok_or(KindConflict)?;
        let parent = self.add_directory(parents)?;
        match self.directories[parent].get(name) {
            Some(Node::Directory(_)) => return Err(KindConflict),
            Some(Node::File(_)) => {}
            None => self.len += 1,
        }
        self.directories[parent].insert(name.into(), Node::File(extent));
        Ok(())
    }

    fn find(&self, path: &str) -> Option<Node> {
        path.split_terminator('/').try_fold(Node::Directory(0), |node, name| match node {
            Node::Directory(position) => self.directories[position].get(name).copied(),
            Node::File(_) => None,
        })
    }
}

impl Node {
    fn kind(self) -> EntryKind {
        match self {
            Self::File(_) => EntryKind::File,
            Self::Directory(_) => EntryKind::Directory,
        }
    }
}

/// The files of one verified artifact. No path leads outside it.
#[derive(Debug)]
pub struct ArtifactTree {
    pub(super) scratch: File,
    pub(super) index: Index,
}

impl ArtifactTree {
    fn extent(&self, path: &str) -> io::Result<Extent> {
        match self.index.find(path) {
            Some(Node::File(extent)) => Ok(extent),
            Some(Node::Directory(_)) | None => Err(io::ErrorKind::NotFound.into()),
        }
    }
}

impl FileTree for ArtifactTree {
    fn kind(&self, path: &str) -> Option<EntryKind> {
        self.index.find(path).map(Node::kind)
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        let extent = self.extent(path)?;
        let mut content = vec![0; usize::try_from(extent.size).map_err(io::Error::other)?];
        self.scratch.read_exact_at(&mut content, extent.offset)?;
        Ok(content)
    }

    fn list(&self, path: &str) -> io::Result<Vec<(String, EntryKind)>> {
        let Some(Node::Directory(position)) = self.index.find(path) else {
            return Err(io::ErrorKind::NotFound.into());
        };
        let entries = self.index.directories[position].iter();
        Ok(entries.map(|(name, node)| (name.to_string(), node.kind())).collect())
    }

    fn content_hash(&self, path: &str) -> io::Result<ContentHash> {
        Ok(self.extent(path)?.hash)
    }
}
