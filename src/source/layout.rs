//! Narrows a tree to some paths and copies parts of other artifacts into it, without touching a disk.

use std::io::{self, Read};
use std::sync::Arc;

use super::ArtifactTree;
use super::pack::{Child, Content, Kind, Origin};

type ArtifactId = <ArtifactTree as Origin>::Id;

#[derive(Default)]
pub struct Layout {
    /// If there are any, only the paths that start with one of them stay. `a` also keeps `ab`.
    pub prefixes: Vec<String>,
    /// Later ones may go inside earlier ones.
    pub includes: Vec<Include>,
}

pub struct Include {
    /// For messages.
    pub name: String,
    pub tree: Arc<ArtifactTree>,
    pub from: String,
    pub to: String,
}

#[derive(Debug, thiserror::Error)]
pub enum LayoutError {
    #[error("sparse checkout path '{0}' does not exist in the repository")]
    NoSuchPath(String),
    #[error("cannot copy '{from}' of include '{name}' to '{to}': {cause}")]
    Copy { name: String, from: String, to: String, cause: &'static str },
    #[error("cannot read the tree: {0}")]
    Unreadable(#[from] io::Error),
}

/// A layout that fits its tree.
#[derive(Default)]
pub(super) struct Plan {
    prefixes: Vec<String>,
    grafts: Vec<Graft>,
}

struct Graft {
    tree: Arc<ArtifactTree>,
    source: Child<ArtifactId>,
    to: String,
}

impl Plan {
    pub fn new<O: Origin<Id: Clone>>(layout: Layout, origin: &O, root: O::Id) -> Result<Self, LayoutError> {
        let prefixes = layout.prefixes.iter().map(|path| path.strip_prefix("./").unwrap_or(path).to_owned());
        let mut plan = Self { prefixes: prefixes.collect(), grafts: Vec::new() };
        for path in layout.prefixes {
            let (arranged, root) = plan.apply(origin, root.clone());
            if descend(&arranged, root, &steps(&path))?.1 > 0 {
                return Err(LayoutError::NoSuchPath(path));
            }
        }
        for Include { name, tree, from, to } in layout.includes {
            let (arranged, root) = plan.apply(origin, root.clone());
            let (source, absent) = descend(&*tree, tree.root(), &steps(&from))?;
            let cause = match descend(&arranged, root, &steps(&to))? {
                _ if absent > 0 => "its artifact has no such path",
                (Child { kind: Kind::Directory, .. }, 0) => "that directory exists already",
                (Child { kind: Kind::File | Kind::Link, .. }, left)
                    if left > 0 || source.kind != Kind::File =>
                {
                    "a file or a link is in the way"
                }
                _ => {
                    plan.grafts.push(Graft { tree, source, to: steps(&to).join("/") });
                    continue;
                }
            };
            return Err(LayoutError::Copy { name, from, to, cause });
        }
        Ok(plan)
    }

    pub fn apply<'a, O: Origin>(&'a self, origin: &'a O, root: O::Id) -> (Arranged<'a, O>, Place<O::Id>) {
        (Arranged { plan: self, origin }, Place { part: Part::Own(root), path: Some(Vec::new()) })
    }

    fn reaches_into(&self, directory: &[u8]) -> bool {
        let mut paths = self.prefixes.iter().chain(self.grafts.iter().map(|graft| &graft.to));
        paths.any(|path| path.as_bytes().starts_with(directory))
    }

    /// The path of a directory ends in `/`.
    fn keeps(&self, path: &[u8]) -> bool {
        let fits =
            |prefix: &[u8]| path.starts_with(prefix) || (path.ends_with(b"/") && prefix.starts_with(path));
        self.prefixes.is_empty() || self.prefixes.iter().any(|prefix| fits(prefix.as_bytes()))
    }
}

/// `..` stops at the root.
fn steps(path: &str) -> Vec<&str> {
    let mut steps = Vec::new();
    for step in path.split('/') {
        match step {
            "" | "." => {}
            ".." => _ = steps.pop(),
            name => steps.push(name),
        }
    }
    steps
}

/// The last entry that exists on the way, and how many steps are left from there.
fn descend<O: Origin>(origin: &O, root: O::Id, steps: &[&str]) -> io::Result<(Child<O::Id>, usize)> {
    let mut reached = Child { name: Vec::new(), kind: Kind::Directory, id: root };
    for (taken, step) in steps.iter().enumerate() {
        let children =
            if reached.kind == Kind::Directory { origin.children(&reached.id)? } else { Vec::new() };
        match children.into_iter().find(|child| child.name == step.as_bytes()) {
            Some(child) => reached = child,
            None => return Ok((reached, steps.len() - taken)),
        }
    }
    Ok((reached, 0))
}

pub(super) struct Arranged<'a, O> {
    plan: &'a Plan,
    origin: &'a O,
}

pub(super) struct Place<Id> {
    part: Part<Id>,
    /// Only on the way to a prefix or a graft, since those of all entries could take gigabytes.
    path: Option<Vec<u8>>,
}

enum Part<Id> {
    Own(Id),
    /// With the number of the graft.
    Included(usize, ArtifactId),
    /// A directory on the way to a graft.
    Made,
}

impl<O: Origin> Origin for Arranged<'_, O> {
    type Id = Place<O::Id>;

    fn children(&self, directory: &Self::Id) -> io::Result<Vec<Child<Self::Id>>> {
        let place = |name: Vec<u8>, kind, part| {
            let end: &[u8] = if kind == Kind::Directory { b"/" } else { b"" };
            let path = directory.path.as_deref().map(|parent| [parent, &name, end].concat());
            Child { name, kind, id: Place { part, path } }
        };
        let mut children: Vec<_> = match &directory.part {
            Part::Own(id) => {
                let own =
                    self.origin.children(id)?.into_iter().map(|it| place(it.name, it.kind, Part::Own(it.id)));
                own.filter(|child| child.id.path.as_ref().is_none_or(|path| self.plan.keeps(path))).collect()
            }
            Part::Included(number, id) => {
                let included = self.plan.grafts[*number].tree.children(id)?.into_iter();
                included.map(|it| place(it.name, it.kind, Part::Included(*number, it.id))).collect()
            }
            Part::Made => Vec::new(),
        };
        let Some(path) = &directory.path else { return Ok(children) };
        for (number, Graft { source, to, .. }) in self.plan.grafts.iter().enumerate() {
            let Some(rest) = to.as_bytes().strip_prefix(&path[..]) else { continue };
            match memchr::memchr(b'/', rest).map(|end| &rest[..end]) {
                Some(name) if children.iter().any(|child| child.name == name) => {}
                Some(name) => children.push(place(name.into(), Kind::Directory, Part::Made)),
                None => {
                    children.retain(|child| child.name != rest);
                    children.push(place(rest.into(), source.kind, Part::Included(number, source.id)));
                }
            }
        }
        for child in &mut children {
            child.id.path.take_if(|path| !self.plan.reaches_into(path));
        }
        Ok(children)
    }

    fn open(&self, file: &Self::Id) -> io::Result<Content<impl Read>> {
        Ok(match &file.part {
            Part::Own(id) => {
                let Content { size, executable, reader } = self.origin.open(id)?;
                Content { size, executable, reader: Either::Own(reader) }
            }
            Part::Included(number, id) => {
                let Content { size, executable, reader } = self.plan.grafts[*number].tree.open(id)?;
                Content { size, executable, reader: Either::Included(reader) }
            }
            Part::Made => return Err(io::ErrorKind::IsADirectory.into()),
        })
    }

    fn may_continue(&self) -> io::Result<()> {
        self.origin.may_continue()
    }
}

enum Either<A, B> {
    Own(A),
    Included(B),
}

impl<A: Read, B: Read> Read for Either<A, B> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Own(reader) => reader.read(buffer),
            Self::Included(reader) => reader.read(buffer),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::pack::pack;
    use crate::source::unpack::tests::tarball;
    use crate::source::unpack::unpack;
    use crate::source::{Limits, PackOptions};

    fn tree(paths: &str) -> ArtifactTree {
        let files = Vec::from_iter(paths.split(' ').map(|path| (path, path)));
        unpack(&tarball(&files)[..], Limits::default()).unwrap()
    }

    /// Each file as `path=where it came from`.
    fn arranged(prefixes: &[&str], includes: &[(&str, &str)]) -> Result<String, LayoutError> {
        let (own, other) = (tree("a/b/c a/d a.txt ab/e z"), Arc::new(tree("x/y w")));
        let include = |&(from, to): &(&str, &str)| Include {
            name: "i".into(),
            tree: other.clone(),
            from: from.into(),
            to: to.into(),
        };
        let layout = Layout {
            prefixes: prefixes.iter().map(|it| it.to_string()).collect(),
            includes: includes.iter().map(include).collect(),
        };
        let plan = Plan::new(layout, &own, own.root())?;
        let ((arranged, root), mut bytes) = (plan.apply(&own, own.root()), Vec::new());
        pack(&arranged, root, &PackOptions::default(), &mut bytes).unwrap();
        let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(&bytes[..]));
        let files =
            archive.entries().unwrap().map(Result::unwrap).filter(|entry| entry.size() > 0).map(|entry| {
                let (path, origin) =
                    (entry.path().unwrap().display().to_string(), io::read_to_string(entry).unwrap());
                if path == origin { path } else { format!("{path}={origin}") }
            });
        Ok(Vec::from_iter(files).join(" "))
    }

    #[test]
    fn sparse_paths_are_prefixes_of_text_and_must_exist() {
        assert_eq!(arranged(&["a"], &[]).unwrap(), "a/b/c a/d a.txt ab/e");
        assert_eq!(arranged(&["./a/"], &[]).unwrap(), "a/b/c a/d");
        assert_eq!(arranged(&["a/b", "z"], &[]).unwrap(), "a/b/c z");
        for missing in ["a/x", "a.t", "/a", "z/y"] {
            assert!(matches!(arranged(&["z", missing], &[]), Err(LayoutError::NoSuchPath(_))), "{missing}");
        }
    }

    #[test]
    fn includes_stay_inside_both_trees_and_may_nest_or_replace_a_file() {
        let includes = [("../..", "../n/m"), ("x", "n/m/x/deep"), ("/w", "z")];
        assert_eq!(arranged(&["z"], &includes).unwrap(), "n/m/w=w n/m/x/deep/y=x/y n/m/x/y=x/y z=w");
    }

    #[test]
    fn an_include_neither_merges_into_a_directory_nor_is_silently_empty() {
        for include in [("x", "a"), ("x", "."), ("x", "z"), ("w", "z/y"), ("absent", "n")] {
            assert!(matches!(arranged(&[], &[include]), Err(LayoutError::Copy { .. })), "{include:?}");
        }
    }

    #[test]
    fn only_directories_on_the_way_to_a_prefix_hold_their_paths() {
        let own = tree("a/b/c a/d/e");
        let plan = Plan { prefixes: vec!["a/b/c".into(), "a/d".into()], grafts: Vec::new() };
        let held = |path| {
            let (arranged, root) = plan.apply(&own, own.root());
            descend(&arranged, root, &steps(path)).unwrap().0.id.path.is_some()
        };
        assert_eq!(["a", "a/b", "a/d", "a/d/e"].map(held), [true, true, false, false]);
    }
}
