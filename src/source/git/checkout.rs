//! A commit as a tree for builds. Files are decoded from the pack only when they are read.

use std::collections::{BTreeMap, HashMap};
use std::io;

use gix::ObjectId;
use gix::objs::tree::EntryKind as Mode;
use gix::objs::{Kind as ObjectKind, TreeRefIter};
use parking_lot::Mutex;

use super::Snapshot;
use super::snapshot::HASH;
use crate::kustomize::Checkout;
use crate::manifest::{EntryKind, FileTree};
use crate::source::limits::MAX_PATH_BYTES;

/// As on Linux.
const MOST_LINKS: usize = 40;

type Entry = (ObjectId, Mode);

pub struct CommitFiles {
    pub commit: String,
    reader: Mutex<Reader>,
}

struct Reader {
    snapshot: Snapshot,
    directories: HashMap<ObjectId, BTreeMap<String, Entry>>,
}

impl From<Snapshot> for CommitFiles {
    fn from(snapshot: Snapshot) -> Self {
        Self {
            commit: snapshot.commit.clone(),
            reader: Mutex::new(Reader { snapshot, directories: HashMap::new() }),
        }
    }
}

impl Reader {
    fn children(&mut self, (id, mode): Entry) -> io::Result<&BTreeMap<String, Entry>> {
        if mode != Mode::Tree {
            return Err(io::ErrorKind::NotFound.into());
        }
        if !self.directories.contains_key(&id) {
            let data = self.snapshot.objects.read(id, ObjectKind::Tree)?;
            let children = TreeRefIter::from_bytes(&data, HASH).map(|entry| {
                let entry = entry.map_err(io::Error::other)?;
                Ok((entry.filename.to_string(), (entry.oid.to_owned(), entry.mode.kind())))
            });
            self.directories.insert(id, children.collect::<io::Result<_>>()?);
        }
        Ok(&self.directories[&id])
    }

    /// The entry at `path`, and the path to it that passes through no link.
    fn resolve(&mut self, path: &str) -> io::Result<(Entry, String)> {
        let mut ahead: Vec<_> = path.rsplit('/').map(String::from).collect();
        let mut trail = Vec::<(Entry, String)>::new();
        let mut links = 0;
        let root = (self.snapshot.tree, Mode::Tree);
        let outside = || io::Error::other("a link leads outside the repository");
        while let Some(name) = ahead.pop() {
            let parent = trail.last().map_or(root, |step| step.0);
            match name.as_str() {
                "" | "." => continue,
                ".." => _ = trail.pop().ok_or_else(outside)?,
                _ => match *self.children(parent)?.get(&name).ok_or(io::ErrorKind::NotFound)? {
                    (_, Mode::Commit) => {
                        return Err(io::Error::other("unsupported: Git submodules in a remote base"));
                    }
                    (_, Mode::Link) if links == MOST_LINKS => return Err(io::Error::other("too many links")),
                    (id, Mode::Link) => {
                        let target = self.snapshot.objects.read(id, ObjectKind::Blob)?;
                        if target.starts_with(b"/") || target.len() > MAX_PATH_BYTES {
                            return Err(outside());
                        }
                        ahead.extend(String::from_utf8_lossy(&target).rsplit('/').map(String::from));
                        links += 1;
                    }
                    entry => trail.push((entry, name)),
                },
            }
        }
        let names: Vec<_> = trail.iter().map(|step| step.1.as_str()).collect();
        Ok((trail.last().map_or(root, |step| step.0), names.join("/")))
    }
}

fn kind_of((_, mode): Entry) -> EntryKind {
    if mode == Mode::Tree { EntryKind::Directory } else { EntryKind::File }
}

impl FileTree for CommitFiles {
    fn kind(&self, path: &str) -> Option<EntryKind> {
        self.reader.lock().resolve(path).ok().map(|(entry, _)| kind_of(entry))
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        let mut reader = self.reader.lock();
        let ((id, _), _) = reader.resolve(path)?;
        reader.snapshot.objects.read(id, ObjectKind::Blob)
    }

    fn list(&self, path: &str) -> io::Result<Vec<(String, EntryKind)>> {
        let mut reader = self.reader.lock();
        let (directory, _) = reader.resolve(path)?;
        Ok(reader.children(directory)?.iter().map(|(name, entry)| (name.clone(), kind_of(*entry))).collect())
    }
}

impl Checkout for CommitFiles {
    fn real_path(&self, path: &str) -> io::Result<String> {
        Ok(self.reader.lock().resolve(path)?.1)
    }
}
