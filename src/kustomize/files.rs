//! Paths, and the tree they lead into.

use super::error::{Result, invalid, unsupported};
use crate::manifest::{EntryKind, FileTree};

/// A tree whose root is `/`, in which paths may be absolute and may pass through symbolic links.
pub trait HostTree: FileTree {
    /// Where the path of the directory to build starts.
    fn current_dir(&self) -> &str;

    /// `path` with its links followed, or `None` if it leads nowhere.
    fn real_path(&self, path: &str) -> Option<String>;
}

pub struct Files<'a> {
    pub tree: &'a dyn FileTree,
    host: Option<&'a dyn HostTree>,
    /// The current directory at first, and then the one being built.
    pub top: String,
}

impl<'a> Files<'a> {
    pub fn new(tree: &'a dyn FileTree, host: Option<&'a dyn HostTree>) -> Self {
        Self { tree, host, top: host.map_or("", HostTree::current_dir).into() }
    }

    /// The tree's path for what a kustomization in `dir` calls `reference`.
    pub fn locate(&self, dir: &str, reference: &str) -> Result<(String, EntryKind)> {
        let path = match (reference.strip_prefix('/'), self.host) {
            (None, _) => join(dir, reference),
            (Some(absolute), Some(_)) => join("", absolute),
            (Some(_), None) => return Err(invalid("an absolute path is outside the source")),
        };
        if is_within(&path, "..") {
            return Err(invalid("the path leads outside the source"));
        }
        let real = match self.host {
            Some(host) => host.real_path(&path),
            None => Some(path),
        };
        match real.and_then(|path| Some((self.tree.kind(&path)?, path))) {
            Some((kind, path)) => Ok((path, kind)),
            None if is_remote(reference) => Err(unsupported("remote bases and URLs")),
            None => Err(invalid("no such file or directory")),
        }
    }

    /// How messages name a path of the tree.
    pub fn show(&self, path: &str) -> String {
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

/// Resolves `.` and `..` without looking at any file. The result starts with `..` if it leaves the root.
pub fn join(dir: &str, path: &str) -> String {
    let mut parts = Vec::new();
    for part in dir.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|&last| last != "..") => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

pub fn is_within(path: &str, dir: &str) -> bool {
    dir.is_empty() || path.strip_prefix(dir).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn is_remote(reference: &str) -> bool {
    let start = reference.split('/').next().unwrap_or_default().to_ascii_lowercase();
    reference.contains("://")
        || start.starts_with("git::")
        || (reference.contains('/') && (start.contains('@') || start.split(':').next() == Some("github.com")))
}

/// For messages: a URL loses its user, password and query, and inline YAML is not repeated.
pub fn describe(reference: &str) -> String {
    match reference.split_once("://") {
        _ if reference.contains('\n') => "inline YAML".into(),
        Some((scheme, rest)) => {
            let rest = rest.split('?').next().unwrap_or_default();
            format!("{scheme}://{}", rest.rsplit('@').next().unwrap_or_default())
        }
        None => reference.into(),
    }
}
