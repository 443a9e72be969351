//! The files of one commit, read straight from the pack that brought them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, Cursor, Read, Write};
use std::time::{Duration, Instant};

use gix::ObjectId;
use gix::bstr::ByteSlice;
use gix::objs::tree::EntryKind;
use gix::objs::{CommitRefIter, Kind as ObjectKind, TreeRefIter};
use gix::odb::pack::Bundle;
use gix::odb::pack::cache::DecodeEntry;

use crate::source::pack::{Child, Content, Kind, Origin, PackError, PackOptions, Packed, pack};

pub(super) const HASH: gix::hash::Kind = gix::hash::Kind::Sha1;
const DELTA_CACHE_BYTES: usize = 16 << 20;

pub struct Snapshot {
    /// Such as `main@sha1:<commit>`.
    pub revision: String,
    pub commit: String,
    /// The first line of the commit's message.
    pub subject: String,
    pub(super) tree: ObjectId,
    pub(super) objects: Objects,
}

impl Snapshot {
    pub(super) fn new(bundle: Bundle, commit: ObjectId, revision: String) -> Result<Self, super::Error> {
        let objects = Objects { bundle, decoder: RefCell::default() };
        let data = objects.read(commit, ObjectKind::Commit)?;
        let tree = CommitRefIter::from_bytes(&data, HASH).tree_id()?;
        let message = CommitRefIter::from_bytes(&data, HASH).message()?;
        let subject = message.lines().next().unwrap_or_default().to_str_lossy().into_owned();
        Ok(Self { revision, commit: commit.to_string(), subject, tree, objects })
    }

    /// Writes the commit's tarball. Blocks, and gives up after `timeout`.
    pub fn pack(
        &self,
        options: &PackOptions,
        timeout: Duration,
        out: impl Write,
    ) -> Result<Packed, PackError> {
        let origin = Tree { objects: &self.objects, start: Instant::now(), timeout };
        pack(&origin, (self.tree, EntryKind::Tree), options, out)
    }
}

pub(super) struct Objects {
    bundle: Bundle,
    decoder: RefCell<(gix::zlib::Inflate, DeltaCache)>,
}

impl Objects {
    /// A missing object is an error, so an incomplete pack never becomes a smaller tree.
    pub fn read(&self, id: ObjectId, expected: ObjectKind) -> io::Result<Vec<u8>> {
        let (inflate, cache) = &mut *self.decoder.borrow_mut();
        let mut data = Vec::new();
        match self.bundle.find(&id, &mut data, inflate, cache).map_err(io::Error::other)? {
            Some((found, _)) if found.kind == expected => Ok(data),
            Some((found, _)) => {
                Err(io::Error::other(format!("object {id} is a {}, not a {expected}", found.kind)))
            }
            None => Err(io::Error::other(format!("the server did not send {expected} {id}"))),
        }
    }
}

struct Tree<'a> {
    objects: &'a Objects,
    start: Instant,
    timeout: Duration,
}

impl Origin for Tree<'_> {
    type Id = (ObjectId, EntryKind);

    fn children(&self, &(id, kind): &Self::Id) -> io::Result<Vec<Child<Self::Id>>> {
        // A submodule is an empty directory, as in a checkout.
        if kind == EntryKind::Commit {
            return Ok(Vec::new());
        }
        let data = self.objects.read(id, ObjectKind::Tree)?;
        let children = TreeRefIter::from_bytes(&data, HASH).map(|entry| {
            let entry = entry.map_err(io::Error::other)?;
            let kind = match entry.mode.kind() {
                EntryKind::Tree | EntryKind::Commit => Kind::Directory,
                EntryKind::Blob | EntryKind::BlobExecutable => Kind::File,
                EntryKind::Link => Kind::Link,
            };
            Ok(Child { name: entry.filename.to_vec(), kind, id: (entry.oid.to_owned(), entry.mode.kind()) })
        });
        children.collect()
    }

    fn open(&self, &(id, kind): &Self::Id) -> io::Result<Content<impl Read>> {
        let data = self.objects.read(id, ObjectKind::Blob)?;
        let executable = kind == EntryKind::BlobExecutable;
        Ok(Content { size: data.len() as u64, executable, reader: Cursor::new(data) })
    }

    fn may_continue(&self) -> io::Result<()> {
        if self.start.elapsed() > self.timeout {
            return Err(io::Error::other(format!("not done within the timeout of {:?}", self.timeout)));
        }
        Ok(())
    }
}

/// Similar manifests are stored as chains of deltas, each of which would be replayed from its start.
#[derive(Default)]
struct DeltaCache {
    by_offset: HashMap<u64, (Vec<u8>, ObjectKind, usize)>,
    bytes: usize,
}

impl DecodeEntry for DeltaCache {
    fn put(&mut self, _pack: u32, offset: u64, data: &[u8], kind: ObjectKind, compressed_size: usize) {
        if data.len() > DELTA_CACHE_BYTES {
            return;
        }
        if self.bytes + data.len() > DELTA_CACHE_BYTES {
            *self = Self::default();
        }
        self.bytes += data.len();
        self.by_offset.insert(offset, (data.to_vec(), kind, compressed_size));
    }

    fn get(&mut self, _pack: u32, offset: u64, out: &mut Vec<u8>) -> Option<(ObjectKind, usize)> {
        let (data, kind, compressed_size) = self.by_offset.get(&offset)?;
        out.clone_from(data);
        Some((*kind, *compressed_size))
    }
}
