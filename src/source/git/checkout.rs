//! A commit as a tree for builds. Files are decoded from the pack only when they are read.

use std::collections::{BTreeMap, HashMap};
use std::io;

use gix::objs::tree::EntryKind as Mode;
use parking_lot::Mutex;

use super::Snapshot;
use super::snapshot::Node;
use crate::kustomize::Checkout;
use crate::manifest::{EntryKind, FileTree, check_file_size};
use crate::source::limits::{MAX_LINKS_FOLLOWED, MAX_PATH_BYTES};

/// Taking one for an empty directory would prune its objects.
const UNFETCHED: &str = "unsupported: Git submodules in a remote base, or that .gitmodules does not list";

pub struct CommitFiles {
    pub commit: String,
    reader: Mutex<Reader>,
    largest_read: u64,
}

struct Reader {
    snapshot: Snapshot,
    directories: HashMap<Node, BTreeMap<String, Node>>,
}

impl From<Snapshot> for CommitFiles {
    fn from(snapshot: Snapshot) -> Self {
        Self {
            commit: snapshot.commit.clone(),
            reader: Mutex::new(Reader { snapshot, directories: HashMap::new() }),
            largest_read: u64::MAX,
        }
    }
}

impl CommitFiles {
    /// A larger file is refused before it is decoded.
    pub fn with_largest_read(self, largest_read: u64) -> Self {
        Self { largest_read, ..self }
    }
}

impl Reader {
    fn children(&mut self, directory: Node) -> io::Result<&BTreeMap<String, Node>> {
        if directory.kind != Mode::Tree {
            return Err(io::ErrorKind::NotFound.into());
        }
        if !self.directories.contains_key(&directory) {
            let children = self.snapshot.children(directory)?.into_iter();
            let named = children.map(|(name, node)| (String::from_utf8_lossy(&name).into_owned(), node));
            self.directories.insert(directory, named.collect());
        }
        Ok(&self.directories[&directory])
    }

    /// The entry at `path`, and the path to it that passes through no link.
    fn resolve(&mut self, path: &str) -> io::Result<(Node, String)> {
        let mut ahead: Vec<_> = path.rsplit('/').map(String::from).collect();
        let mut trail = Vec::<(Node, String)>::new();
        let mut links = 0;
        let root = self.snapshot.root();
        let outside = || io::Error::other("a link leads outside the repository");
        while let Some(name) = ahead.pop() {
            let parent = trail.last().map_or(root, |step| step.0);
            match name.as_str() {
                "" | "." => continue,
                ".." => _ = trail.pop().ok_or_else(outside)?,
                _ => match *self.children(parent)?.get(&name).ok_or(io::ErrorKind::NotFound)? {
                    Node { kind: Mode::Commit, .. } => {
                        return Err(io::Error::other(UNFETCHED));
                    }
                    Node { kind: Mode::Link, .. } if links == MAX_LINKS_FOLLOWED => {
                        return Err(io::Error::other("too many links"));
                    }
                    link @ Node { kind: Mode::Link, .. } => {
                        if self.snapshot.size(link)? > MAX_PATH_BYTES as u64 {
                            return Err(outside());
                        }
                        let target = self.snapshot.read(link)?;
                        if target.starts_with(b"/") {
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

fn kind_of(node: Node) -> EntryKind {
    if matches!(node.kind, Mode::Tree | Mode::Commit) { EntryKind::Directory } else { EntryKind::File }
}

impl FileTree for CommitFiles {
    fn kind(&self, path: &str) -> Option<EntryKind> {
        self.reader.lock().resolve(path).ok().map(|(entry, _)| kind_of(entry))
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        let mut reader = self.reader.lock();
        let (file, _) = reader.resolve(path)?;
        check_file_size(reader.snapshot.size(file)?, self.largest_read)?;
        reader.snapshot.read(file)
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
