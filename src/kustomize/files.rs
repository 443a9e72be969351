//! Paths, and the trees they lead into.

use std::cell::RefCell;
use std::io;
use std::sync::Arc;

use super::error::{Result, invalid};
use super::remote::Checkout;
use crate::manifest::{ContentHash, EntryKind, FileTree};

/// A path in a checkout starts with this and the checkout's number. No file's name can hold it.
const CHECKOUT: char = '\0';

/// A tree whose root is `/`, in which paths may be absolute and may pass through symbolic links.
pub trait HostTree: FileTree {
    /// Where the path of the directory to build starts.
    fn current_dir(&self) -> &str;

    /// `path` with its links followed, or `None` if it leads nowhere.
    fn real_path(&self, path: &str) -> Option<String>;
}

pub struct Files<'a> {
    tree: &'a dyn FileTree,
    /// Each with its name for messages.
    checkouts: RefCell<Vec<(String, Arc<dyn Checkout>)>>,
    host: Option<&'a dyn HostTree>,
    /// The current directory at first, and then the one being built.
    pub top: String,
}

impl<'a> Files<'a> {
    pub fn new(tree: &'a dyn FileTree, host: Option<&'a dyn HostTree>) -> Self {
        Self { tree, checkouts: RefCell::default(), host, top: host.map_or("", HostTree::current_dir).into() }
    }

    /// Returns the path of its root.
    pub fn add_checkout(&self, shown: String, checkout: Arc<dyn Checkout>) -> String {
        let mut checkouts = self.checkouts.borrow_mut();
        checkouts.push((shown, checkout));
        format!("{CHECKOUT}{}", checkouts.len() - 1)
    }

    fn ask<T>(&self, path: &str, question: impl FnOnce(&dyn FileTree, &str) -> T) -> T {
        match split_checkout(path) {
            Some((number, path)) => question(&*self.checkouts.borrow()[number].1, path),
            None => question(self.tree, path),
        }
    }

    pub fn kind(&self, path: &str) -> Option<EntryKind> {
        self.ask(path, |tree, path| tree.kind(path))
    }

    pub fn read(&self, path: &str) -> Result<Vec<u8>> {
        self.ask(path, |tree, path| tree.read(path)).map_err(unreadable)
    }

    pub fn content_hash(&self, path: &str) -> Result<ContentHash> {
        self.ask(path, |tree, path| tree.content_hash(path)).map_err(unreadable)
    }

    /// The path of what a kustomization in `dir` calls `reference`.
    pub fn locate(&self, dir: &str, reference: &str) -> Result<(String, EntryKind)> {
        let path = match split_checkout(dir) {
            _ if reference.contains(CHECKOUT) => None,
            Some((number, dir)) => Some(self.locate_in_checkout(number, dir, reference)?),
            None => self.locate_in_tree(dir, reference)?,
        };
        let found = path.and_then(|path| self.kind(&path).map(|kind| (path, kind)));
        found.ok_or_else(|| unreadable(io::ErrorKind::NotFound.into()))
    }

    fn locate_in_checkout(&self, number: usize, dir: &str, reference: &str) -> Result<String> {
        let path = join(dir, reference);
        if reference.starts_with('/') || is_within(&path, "..") {
            return Err(invalid("the path leads outside the repository"));
        }
        let real = self.checkouts.borrow()[number].1.real_path(&path).map_err(unreadable)?;
        Ok(join(&format!("{CHECKOUT}{number}"), &real))
    }

    fn locate_in_tree(&self, dir: &str, reference: &str) -> Result<Option<String>> {
        let path = match (reference.strip_prefix('/'), self.host) {
            (None, _) => join(dir, reference),
            (Some(absolute), Some(_)) => join("", absolute),
            (Some(_), None) => return Err(invalid("an absolute path is outside the source")),
        };
        if is_within(&path, "..") {
            return Err(invalid("the path leads outside the source"));
        }
        Ok(match self.host {
            Some(host) => host.real_path(&path),
            None => Some(path),
        })
    }

    /// How messages name a path of the tree.
    pub fn show(&self, path: &str) -> String {
        if let Some((number, path)) = split_checkout(path) {
            return format!("{}//{path}", self.checkouts.borrow()[number].0);
        }
        match self.host {
            None if path.is_empty() => ".".into(),
            None => path.into(),
            Some(_) => match path.strip_prefix(&self.top).and_then(|rest| rest.strip_prefix('/')) {
                Some(relative) => relative.into(),
                None => format!("/{path}"),
            },
        }
    }
}

pub fn is_in_checkout(path: &str) -> bool {
    path.starts_with(CHECKOUT)
}

fn split_checkout(path: &str) -> Option<(usize, &str)> {
    let path = path.strip_prefix(CHECKOUT)?;
    let (number, rest) = path.split_once('/').unwrap_or((path, ""));
    Some((number.parse().ok()?, rest))
}

fn unreadable(error: io::Error) -> super::Error {
    match error.kind() {
        io::ErrorKind::NotFound => invalid("no such file or directory"),
        _ => invalid(error.to_string()),
    }
}

/// Resolves `.` and `..` without looking at any file. The result starts with `..` if it leaves the root.
pub fn join(dir: &str, path: &str) -> String {
    let mut joined = String::with_capacity(dir.len() + path.len() + 1);
    for part in dir.split(['/']).chain(path.split(['/'])) {
        let last_start = || joined.rfind(['/']).map_or(0, |slash| slash + 1);
        match part {
            "" | "." => {}
            ".." if !matches!(&joined[last_start()..], "" | "..") => {
                joined.truncate(last_start().saturating_sub(1))
            }
            _ if joined.is_empty() => joined.push_str(part),
            _ => joined.extend(["/", part]),
        }
    }
    joined
}

pub fn is_within(path: &str, dir: &str) -> bool {
    dir.is_empty() || path.strip_prefix(dir).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
