//! The objects of one commit, on disk.
//!
//! They are the first pack that was fetched, and a file with those of the commit's objects that this pack
//! lacks. Each commit writes that file anew, so the disk holds no more than the pack and one tree.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use gix::objs::tree::{EntryKind, EntryRef};
use gix::objs::{CommitRefIter, Data, Kind, TagRefIter, TreeRefIter};
use gix::odb::pack::Bundle;
use gix::odb::pack::cache::DecodeEntry;
use gix::odb::pack::data::decode::header::ResolvedBase;
use gix::{ObjectId, oid};

use super::Error;
use super::line::Line;
use crate::source::Limits;

pub(super) const HASH: gix::hash::Kind = gix::hash::Kind::Sha1;
const DELTA_CACHE_BYTES: usize = 16 << 20;

/// A reference on the server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Tip {
    /// For an annotated tag, the tag object.
    pub object: ObjectId,
    pub commit: ObjectId,
}

impl From<ObjectId> for Tip {
    fn from(commit: ObjectId) -> Self {
        Self { object: commit, commit }
    }
}

#[derive(Clone)]
pub(super) struct Objects {
    pub tip: Tip,
    pack: Arc<Bundle>,
    later: Option<Arc<Later>>,
}

struct Later {
    file: File,
    bytes: u64,
    extents: HashMap<ObjectId, (Kind, u64, usize)>,
}

impl Objects {
    pub fn new(pack: Bundle, tip: Tip) -> Self {
        Self { tip, pack: Arc::new(pack), later: None }
    }

    pub fn bytes(&self) -> u64 {
        self.pack.pack.data_len() as u64 + self.later.as_ref().map_or(0, |later| later.bytes)
    }

    pub fn has(&self, id: &oid) -> bool {
        self.pack.index.lookup(id).is_some()
            || self.later.as_ref().is_some_and(|it| it.extents.contains_key(id))
    }

    pub fn reader(&self) -> Reader {
        Reader { objects: self.clone(), decoder: RefCell::default() }
    }

    /// The objects of the commit for which `news` holds what these lack.
    pub fn followed_by(&self, news: &Self, limits: Limits, line: &Line) -> Result<Self, Error> {
        let readers = [news.reader(), self.reader()];
        let mut file = BufWriter::with_capacity(64 << 10, tempfile::tempfile()?);
        let (mut extents, mut bytes, mut data) = (HashMap::new(), 0, Vec::new());
        let mut pending = vec![news.tip.object];
        while let Some(id) = pending.pop() {
            // The first pack holds everything below each of its objects.
            if extents.contains_key(&id) || self.pack.index.lookup(id).is_some() {
                continue;
            }
            line.may_continue()?;
            let found = readers.iter().find_map(|reader| reader.find(&id, &mut data).transpose());
            let kind = found.ok_or_else(|| not_sent(&id))??;
            match kind {
                Kind::Tag => pending.push(TagRefIter::from_bytes(&data, HASH).target_id()?),
                Kind::Commit => pending.push(CommitRefIter::from_bytes(&data, HASH).tree_id()?),
                Kind::Tree => {
                    let own =
                        entries(&data)?.into_iter().filter(|entry| entry.mode.kind() != EntryKind::Commit);
                    pending.extend(own.map(|entry| entry.oid.to_owned()));
                }
                Kind::Blob => {}
            }
            extents.insert(id, (kind, bytes, data.len()));
            bytes += data.len() as u64;
            limits.check_bytes(bytes)?;
            limits.check_files(pending.len() as u64)?;
            file.write_all(&data)?;
        }
        let file = file.into_inner().map_err(io::IntoInnerError::into_error)?;
        Ok(Self {
            tip: news.tip,
            pack: self.pack.clone(),
            later: Some(Arc::new(Later { file, bytes, extents })),
        })
    }
}

pub(super) fn entries(tree: &[u8]) -> io::Result<Vec<EntryRef<'_>>> {
    TreeRefIter::from_bytes(tree, HASH).map(|entry| entry.map_err(io::Error::other)).collect()
}

pub(super) fn not_sent(id: &oid) -> io::Error {
    io::Error::other(format!("the server did not send object {id}"))
}

/// Holds decoded objects in memory, so it is not kept between fetches.
pub(super) struct Reader {
    pub objects: Objects,
    decoder: RefCell<(gix::zlib::Inflate, DeltaCache)>,
}

impl Reader {
    /// A missing object is an error, so an incomplete pack never becomes a smaller tree.
    pub fn read(&self, id: ObjectId, expected: Kind) -> io::Result<Vec<u8>> {
        let mut data = Vec::new();
        match self.find(&id, &mut data)? {
            Some(kind) if kind == expected => Ok(data),
            Some(kind) => Err(io::Error::other(format!("object {id} is a {kind}, not a {expected}"))),
            None => Err(not_sent(&id)),
        }
    }

    /// Decodes only headers.
    pub fn size(&self, id: &oid) -> io::Result<u64> {
        if let Some(&(.., size)) = self.objects.later.as_ref().and_then(|later| later.extents.get(id)) {
            return Ok(size as u64);
        }
        let Bundle { pack, index } = &*self.objects.pack;
        let entry =
            |id: &oid| index.lookup(id).map(|at| pack.entry(index.pack_offset_at_index(at))).transpose();
        let own = entry(id).map_err(io::Error::other)?.ok_or_else(|| not_sent(id))?;
        let inflate = &mut self.decoder.borrow_mut().0;
        let header = pack.decode_header(own, inflate, &|base| Ok(entry(base)?.map(ResolvedBase::InPack)));
        Ok(header.map_err(io::Error::other)?.object_size)
    }

    fn find(&self, id: &oid, data: &mut Vec<u8>) -> io::Result<Option<Kind>> {
        if let Some(later) = &self.objects.later
            && let Some(&(kind, offset, size)) = later.extents.get(id)
        {
            data.resize(size, 0);
            return later.file.read_exact_at(data, offset).map(|()| Some(kind));
        }
        let (inflate, cache) = &mut *self.decoder.borrow_mut();
        let found = self.objects.pack.find(id, data, inflate, cache).map_err(io::Error::other)?;
        Ok(found.map(|(object, _)| object.kind))
    }
}

/// For the deltas of a new pack against what we have.
impl gix::objs::Find for Reader {
    fn try_find<'a>(&self, id: &oid, buffer: &'a mut Vec<u8>) -> gix::Result<Option<Data<'a>>> {
        let kind = self.find(id, buffer).map_err(gix::Error::from_error)?;
        Ok(kind.map(|kind| Data { kind, object_hash: HASH, data: buffer }))
    }
}

/// Similar manifests are stored as chains of deltas, each of which would be replayed from its start.
#[derive(Default)]
struct DeltaCache {
    by_offset: HashMap<u64, (Vec<u8>, Kind, usize)>,
    bytes: usize,
}

impl DecodeEntry for DeltaCache {
    fn put(&mut self, _pack: u32, offset: u64, data: &[u8], kind: Kind, compressed_size: usize) {
        if data.len() > DELTA_CACHE_BYTES {
            return;
        }
        if self.bytes + data.len() > DELTA_CACHE_BYTES {
            *self = Self::default();
        }
        self.bytes += data.len();
        self.by_offset.insert(offset, (data.to_vec(), kind, compressed_size));
    }

    fn get(&mut self, _pack: u32, offset: u64, out: &mut Vec<u8>) -> Option<(Kind, usize)> {
        let (data, kind, compressed_size) = self.by_offset.get(&offset)?;
        out.clone_from(data);
        Some((*kind, *compressed_size))
    }
}
