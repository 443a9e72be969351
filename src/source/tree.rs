//! An unpacked artifact: the files' bytes in one unlinked scratch file, and an index in memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;

use smol_str::SmolStr;

use super::pack::{Child, Content, Kind, Origin, PackError, PackOptions, Packed, pack};
use crate::manifest::{ContentHash, EntryKind, FileTree, check_file_size};

/// Where a file lies in the scratch file.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    pub offset: u64,
    pub size: u64,
    pub hash: ContentHash,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Plain,
    Executable,
    /// Its content is its target. Once the layers of an image are merged, only broken ones are left.
    Link,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Node {
    File(Extent),
    /// Its number. The root is 0.
    Directory(usize),
}

/// One path is needed both as a file and as a directory.
#[derive(Debug)]
pub(super) struct KindConflict;

/// Each name is held once, so deep paths cost no more than flat ones.
#[derive(Debug)]
pub(super) struct Index {
    /// By the number of the parent, and the name. A map for each directory would take five times the memory.
    entries: BTreeMap<(usize, SmolStr), Node>,
}

impl Index {
    pub fn new() -> Self {
        Self { entries: BTreeMap::new() }
    }

    /// Files and directories, without the root.
    pub fn len(&self) -> u64 {
        self.entries.len() as u64
    }

    /// Also adds missing parents. Returns the directory's number.
    pub fn add_directory(&mut self, path: &[&str]) -> Result<usize, KindConflict> {
        path.iter().try_fold(0, |parent, name| self.add_directory_to(parent, name))
    }

    pub fn add_directory_to(&mut self, parent: usize, name: &str) -> Result<usize, KindConflict> {
        let unused = self.entries.len() + 1;
        match self.entries.entry((parent, name.into())).or_insert(Node::Directory(unused)) {
            Node::Directory(number) => Ok(*number),
            Node::File(_) => Err(KindConflict),
        }
    }

    /// Replaces an earlier file of that path.
    pub fn add_file(&mut self, path: &[&str], extent: Extent) -> Result<(), KindConflict> {
        let (&name, parents) = path.split_last().ok_or(KindConflict)?;
        let parent = self.add_directory(parents)?;
        self.add_file_to(parent, name, extent)
    }

    pub fn add_file_to(&mut self, parent: usize, name: &str, extent: Extent) -> Result<(), KindConflict> {
        match self.entries.entry((parent, name.into())).or_insert(Node::File(extent)) {
            Node::Directory(_) => return Err(KindConflict),
            Node::File(known) => *known = extent,
        }
        Ok(())
    }

    fn find(&self, path: &str) -> Option<Node> {
        path.split_terminator('/').try_fold(Node::Directory(0), |node, name| match node {
            Node::Directory(parent) => self.child(parent, name),
            Node::File(_) => None,
        })
    }

    pub fn child(&self, parent: usize, name: &str) -> Option<Node> {
        self.entries.get(&(parent, name.into())).copied()
    }

    /// No directory may be added afterwards: its number would not be new.
    pub fn remove_file(&mut self, parent: usize, name: &str) {
        self.entries.remove(&(parent, name.into()));
    }

    pub fn children(&self, parent: usize) -> impl Iterator<Item = (&str, Node)> {
        let entries = self.entries.range((parent, SmolStr::default())..(parent + 1, SmolStr::default()));
        entries.map(|((_, name), node)| (name.as_str(), *node))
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
    pub(super) largest_read: u64,
}

impl ArtifactTree {
    /// Refuses to read a larger file into memory.
    pub fn with_largest_read(self, largest_read: u64) -> Self {
        Self { largest_read, ..self }
    }

    /// Writes the tarball that a commit of these files would give. Blocks.
    pub fn pack(&self, options: &PackOptions, out: impl Write) -> Result<Packed, PackError> {
        pack(self, self.root(), options, out)
    }

    pub(super) fn root(&self) -> Node {
        Node::Directory(0)
    }

    pub(super) fn reader(&self, extent: Extent) -> impl Read {
        ReaderAt { file: &self.scratch, offset: extent.offset }.take(extent.size)
    }

    fn extent(&self, path: &str) -> io::Result<Extent> {
        match self.index.find(path) {
            Some(Node::File(Extent { role: Role::Link, .. })) => {
                Err(io::Error::other("it is a link that leads to no file of the image"))
            }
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
        check_file_size(extent.size, self.largest_read)?;
        let mut content = vec![0; usize::try_from(extent.size).map_err(io::Error::other)?];
        self.scratch.read_exact_at(&mut content, extent.offset)?;
        Ok(content)
    }

    fn list(&self, path: &str) -> io::Result<Vec<(String, EntryKind)>> {
        let Some(Node::Directory(number)) = self.index.find(path) else {
            return Err(io::ErrorKind::NotFound.into());
        };
        Ok(self.index.children(number).map(|(name, node)| (name.to_owned(), node.kind())).collect())
    }

    fn content_hash(&self, path: &str) -> io::Result<ContentHash> {
        Ok(self.extent(path)?.hash)
    }
}

impl Origin for ArtifactTree {
    type Id = Node;

    fn children(&self, directory: &Node) -> io::Result<Vec<Child<Node>>> {
        let Node::Directory(number) = directory else { return Err(io::ErrorKind::NotADirectory.into()) };
        let child = |(name, id): (&str, Node)| {
            let kind = if id.kind() == EntryKind::File { Kind::File } else { Kind::Directory };
            Child { name: name.into(), kind, id }
        };
        Ok(self.index.children(*number).map(child).collect())
    }

    fn open(&self, file: &Node) -> io::Result<Content<impl Read>> {
        let Node::File(extent) = *file else { return Err(io::ErrorKind::IsADirectory.into()) };
        Ok(Content {
            size: extent.size,
            executable: extent.role == Role::Executable,
            reader: self.reader(extent),
        })
    }
}

/// Leaves the file's own position alone, since threads share the file.
struct ReaderAt<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for ReaderAt<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read_at(buffer, self.offset)?;
        self.offset += read as u64;
        Ok(read)
    }
}
