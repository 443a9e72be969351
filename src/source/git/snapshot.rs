//! The files of one commit, read straight from the objects that were fetched.

use std::collections::HashMap;
use std::io::{self, Cursor, Read, Write};
use std::time::{Duration, Instant};

use gix::ObjectId;
use gix::bstr::ByteSlice;
use gix::objs::tree::EntryKind;
use gix::objs::{CommitRefIter, Kind as ObjectKind, TagRefIter};

use super::Error;
use super::line::Line;
use super::objects::{HASH, Objects, Reader, entries, not_sent};
use crate::source::layout::{Layout, LayoutError, Plan};
use crate::source::pack::{Child, Content, Kind, Origin, PackError, PackOptions, Packed, pack};
use crate::source::{Limits, MAX_PATH_BYTES};

/// Paths wait in memory, so a long one counts as several files: a tiny pack can name a million of them.
const PATH_BYTES_PER_FILE: usize = 256;

pub struct Snapshot {
    /// Such as `main@sha1:<commit>`.
    pub revision: String,
    pub commit: String,
    /// The first line of the commit's message.
    pub subject: String,
    /// The commit's own first, and then its submodules.
    pub(super) repositories: Vec<Repository>,
    plan: Plan,
}

/// A commit that is known to be whole.
pub(super) struct Repository {
    pub reader: Reader,
    pub tree: ObjectId,
    pub files: u64,
    /// The commit that the tree names at each path of a submodule.
    pub links: HashMap<String, ObjectId>,
    /// Where in the snapshot those of them are that were fetched.
    pub submodules: HashMap<ObjectId, usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Node {
    repository: usize,
    id: ObjectId,
    pub kind: EntryKind,
}

impl Repository {
    pub fn survey(objects: &Objects, limits: Limits, line: &Line) -> Result<Self, Error> {
        let reader = objects.reader();
        // That a tag leads to the commit is only the server's word, and a signature depends on it.
        let mut named = objects.tip.object;
        while named != objects.tip.commit {
            named = TagRefIter::from_bytes(&reader.read(named, ObjectKind::Tag)?, HASH).target_id()?;
        }
        let tree = CommitRefIter::from_bytes(&reader.read(named, ObjectKind::Commit)?, HASH).tree_id()?;
        let (mut files, mut links) = (0, HashMap::new());
        let mut pending = vec![(String::new(), tree)];
        while let Some((folder, id)) = pending.pop() {
            line.may_continue()?;
            for entry in entries(&reader.read(id, ObjectKind::Tree)?)? {
                let length = folder.len() + entry.filename.len();
                if length > MAX_PATH_BYTES {
                    return Err(Error::Transfer(format!("a path exceeds {MAX_PATH_BYTES} bytes")));
                }
                files += 1 + (length / PATH_BYTES_PER_FILE) as u64;
                limits.check_files(files)?;
                match entry.mode.kind() {
                    EntryKind::Tree => {
                        pending.push((format!("{folder}{}/", entry.filename), entry.oid.into()))
                    }
                    EntryKind::Commit => {
                        _ = links.insert(format!("{folder}{}", entry.filename), entry.oid.into())
                    }
                    _ if objects.has(entry.oid) => {}
                    _ => return Err(not_sent(entry.oid).into()),
                }
            }
        }
        Ok(Self { reader, tree, files, links, submodules: HashMap::new() })
    }
}

impl Snapshot {
    pub(super) fn new(repository: Repository, revision: String) -> Result<Self, Error> {
        let commit = repository.reader.objects.tip.commit;
        let data = repository.reader.read(commit, ObjectKind::Commit)?;
        let message = CommitRefIter::from_bytes(&data, HASH).message()?;
        let subject = message.lines().next().unwrap_or_default().to_str_lossy().into_owned();
        Ok(Self {
            revision,
            commit: commit.to_string(),
            subject,
            repositories: vec![repository],
            plan: Plan::default(),
        })
    }

    /// Decides what [`Self::pack`] takes from the commit, and what it adds. Blocks.
    pub fn arrange(&mut self, layout: Layout) -> Result<(), LayoutError> {
        self.plan = Plan::new(layout, &self.origin(Duration::MAX), self.root())?;
        Ok(())
    }

    /// Writes the commit's tarball. Blocks, and gives up after `timeout`.
    pub fn pack(
        &self,
        options: &PackOptions,
        timeout: Duration,
        out: impl Write,
    ) -> Result<Packed, PackError> {
        let origin = self.origin(timeout);
        let (arranged, root) = self.plan.apply(&origin, self.root());
        pack(&arranged, root, options, out)
    }

    fn origin(&self, timeout: Duration) -> Tree<'_> {
        Tree { snapshot: self, start: Instant::now(), timeout }
    }

    pub(super) fn root(&self) -> Node {
        self.root_of(0)
    }

    fn root_of(&self, repository: usize) -> Node {
        Node { repository, id: self.repositories[repository].tree, kind: EntryKind::Tree }
    }

    /// A submodule that was fetched is a tree like any other.
    pub(super) fn children(&self, tree: Node) -> io::Result<Vec<(Vec<u8>, Node)>> {
        let Repository { reader, submodules, .. } = &self.repositories[tree.repository];
        let data = reader.read(tree.id, ObjectKind::Tree)?;
        let children = entries(&data)?.into_iter().map(|entry| {
            let node = Node { id: entry.oid.to_owned(), kind: entry.mode.kind(), ..tree };
            let fetched = (node.kind == EntryKind::Commit).then(|| submodules.get(&node.id)).flatten();
            (entry.filename.to_vec(), fetched.map_or(node, |&index| self.root_of(index)))
        });
        Ok(children.collect())
    }

    pub(super) fn size(&self, file: Node) -> io::Result<u64> {
        self.repositories[file.repository].reader.size(&file.id)
    }

    pub(super) fn read(&self, file: Node) -> io::Result<Vec<u8>> {
        self.repositories[file.repository].reader.read(file.id, ObjectKind::Blob)
    }
}

struct Tree<'a> {
    snapshot: &'a Snapshot,
    start: Instant,
    timeout: Duration,
}

impl Origin for Tree<'_> {
    type Id = Node;

    fn children(&self, directory: &Node) -> io::Result<Vec<Child<Node>>> {
        // A submodule that was not fetched is an empty directory, as in a checkout.
        if directory.kind == EntryKind::Commit {
            return Ok(Vec::new());
        }
        let children = self.snapshot.children(*directory)?.into_iter().map(|(name, id)| {
            let kind = match id.kind {
                EntryKind::Tree | EntryKind::Commit => Kind::Directory,
                EntryKind::Blob | EntryKind::BlobExecutable => Kind::File,
                EntryKind::Link => Kind::Link,
            };
            Child { name, kind, id }
        });
        Ok(children.collect())
    }

    fn open(&self, file: &Node) -> io::Result<Content<impl Read>> {
        let data = self.snapshot.read(*file)?;
        let executable = file.kind == EntryKind::BlobExecutable;
        Ok(Content { size: data.len() as u64, executable, reader: Cursor::new(data) })
    }

    fn may_continue(&self) -> io::Result<()> {
        if self.start.elapsed() > self.timeout {
            return Err(io::Error::other(format!("not done within the timeout of {:?}", self.timeout)));
        }
        Ok(())
    }
}
