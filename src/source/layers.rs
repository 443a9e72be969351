//! Merges the layers of an image into one tree, as a container would see it.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};

use flate2::read::MultiGzDecoder;

use super::limits::{Limits, MAX_LINKS_FOLLOWED, MAX_PATH_BYTES};
use super::tree::{ArtifactTree, Extent, Index, KindConflict, Node, Role};
use super::unpack::{Archive, UnpackError, Unpacker};

/// Before a name, deletes that name from the layers below.
const WHITEOUT: &str = ".wh.";
/// In a directory, deletes all that the layers below have in it.
const OPAQUE: &str = ".wh..wh..opq";

/// The lowest layer comes first. A link to a file becomes a copy of it, and one to a directory is left out.
/// One that leads nowhere stays and cannot be read: dropping it would prune its objects.
pub(super) fn flatten(layers: Vec<impl Read>, limits: Limits) -> Result<ArtifactTree, UnpackError> {
    let mut unpacker = Unpacker::new(Archive::ImageLayer, limits)?;
    let mut indexes = Vec::new();
    for layer in layers {
        // Tools label layers loosely, so registry clients go by the first bytes.
        let mut layer = BufReader::new(layer);
        indexes.push(match layer.fill_buf().map_err(UnpackError::Scratch)? {
            [0x1f, 0x8b, ..] => unpacker.add(MultiGzDecoder::new(layer))?,
            [0x28, 0xb5, 0x2f, 0xfd, ..] => return Err(UnpackError::Zstd),
            _ => unpacker.add(layer)?,
        });
    }
    let conflict = |KindConflict| UnpackError::KindConflict(String::new());
    let merged = merge(&indexes).map_err(conflict)?;
    let mut tree = unpacker.finish(merged.index)?;
    let links = Links { tree: &tree, parents: &merged.parents };
    let targets = merged.links.iter().map(|&(parent, name)| links.follow(parent, name));
    let targets: Vec<_> = targets.collect::<io::Result<_>>().map_err(UnpackError::Scratch)?;
    for ((parent, name), target) in merged.links.into_iter().zip(targets) {
        match target {
            Some(Node::File(file)) => tree.index.add_file_to(parent, name, file).map_err(conflict)?,
            Some(Node::Directory(_)) => tree.index.remove_file(parent, name),
            None => {}
        }
    }
    Ok(tree)
}

struct Merged<'a> {
    index: Index,
    /// Of each directory but the root.
    parents: BTreeMap<usize, usize>,
    /// By parent and name.
    links: Vec<(usize, &'a str)>,
}

/// One directory in each layer that adds to it, the highest first.
type Stack<'a> = Vec<(&'a Index, usize)>;

/// What the layers seen so far make of one name.
#[derive(Default)]
struct Slot<'a> {
    file: Option<Extent>,
    directories: Stack<'a>,
    hides_lower_layers: bool,
}

fn merge(layers: &[Index]) -> Result<Merged<'_>, KindConflict> {
    let mut merged = Merged { index: Index::new(), parents: BTreeMap::new(), links: Vec::new() };
    let mut pending: Vec<(usize, Stack)> = vec![(0, layers.iter().rev().map(|layer| (layer, 0)).collect())];
    while let Some((parent, stack)) = pending.pop() {
        for (name, Slot { file, directories, .. }) in slots(stack) {
            if let Some(file) = file {
                merged.index.add_file_to(parent, name, file)?;
                merged.links.extend((file.role == Role::Link).then_some((parent, name)));
            } else if !directories.is_empty() {
                let number = merged.index.add_directory_to(parent, name)?;
                merged.parents.insert(number, parent);
                pending.push((number, directories));
            }
        }
    }
    Ok(merged)
}

fn slots(stack: Stack<'_>) -> BTreeMap<&str, Slot<'_>> {
    let mut slots = BTreeMap::<_, Slot>::new();
    for (layer, directory) in stack {
        for (name, node) in layer.children(directory).filter(|(name, _)| !name.starts_with(WHITEOUT)) {
            let slot = slots.entry(name).or_default();
            match node {
                _ if slot.hides_lower_layers => {}
                Node::Directory(number) => slot.directories.push((layer, number)),
                Node::File(file) => {
                    (slot.file, slot.hides_lower_layers) =
                        (slot.directories.is_empty().then_some(file), true);
                }
            }
        }
        if layer.child(directory, OPAQUE).is_some() {
            break;
        }
        for name in layer.children(directory).filter_map(|(name, _)| name.strip_prefix(WHITEOUT)) {
            slots.entry(name).or_default().hides_lower_layers = true;
        }
    }
    slots
}

struct Links<'a> {
    tree: &'a ArtifactTree,
    parents: &'a BTreeMap<usize, usize>,
}

impl Links<'_> {
    /// What a name leads to. No target can leave the image.
    fn follow(&self, mut directory: usize, name: &str) -> io::Result<Option<Node>> {
        let (mut steps, mut followed) = (vec![name.to_owned()], 0);
        while let Some(step) = steps.pop() {
            match (step.as_str(), self.tree.index.child(directory, &step)) {
                ("" | ".", _) => {}
                ("..", _) => directory = self.parents.get(&directory).copied().unwrap_or(0),
                (_, Some(Node::Directory(number))) => directory = number,
                (_, Some(Node::File(file))) if file.role != Role::Link => {
                    return Ok(steps.is_empty().then_some(Node::File(file)));
                }
                (_, Some(Node::File(link)))
                    if followed < MAX_LINKS_FOLLOWED && link.size <= MAX_PATH_BYTES as u64 =>
                {
                    let target = io::read_to_string(self.tree.reader(link))?;
                    (directory, followed) =
                        (if target.starts_with('/') { 0 } else { directory }, followed + 1);
                    steps.extend(target.rsplit('/').map(str::to_owned));
                }
                _ => return Ok(None),
            }
        }
        Ok(Some(Node::Directory(directory)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::{EntryKind, FileTree};
    use crate::source::LimitExceeded;
    use crate::source::unpack::tests::gzip;

    /// Entries are `name=content`, `name>target` for a symbolic link, or `name+target` for a hard one.
    fn layer(entries: &str) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for entry in entries.split(' ') {
            let (mut header, (name, rest)) =
                (tar::Header::new_gnu(), entry.split_once(['=', '>', '+']).unwrap());
            if entry.contains('=') {
                header.set_size(rest.len() as u64);
                builder.append_data(&mut header, name, rest.as_bytes()).unwrap();
            } else {
                header.set_size(0);
                header.set_entry_type(if entry.contains('>') {
                    tar::EntryType::Symlink
                } else {
                    tar::EntryType::Link
                });
                builder.append_link(&mut header, name, rest).unwrap();
            }
        }
        builder.into_inner().unwrap()
    }

    fn files(tree: &ArtifactTree, directory: &str) -> Vec<String> {
        let describe = |(name, kind)| match format!("{directory}{name}") {
            path if kind == EntryKind::Directory => files(tree, &format!("{path}/")),
            path => vec![match tree.read(&path) {
                Ok(content) => format!("{path}={}", String::from_utf8(content).unwrap()),
                Err(error) => format!("{path}:{:?}", error.kind()),
            }],
        };
        tree.list(directory).unwrap().into_iter().flat_map(describe).collect()
    }

    fn flattened(layers: &[&str]) -> String {
        let layers = layers.iter().map(|entries| io::Cursor::new(layer(entries))).collect();
        files(&flatten(layers, Limits::default()).unwrap(), "").join(" ")
    }

    #[test]
    fn higher_layers_add_replace_and_delete() {
        for (layers, expected) in [
            (&["a=1 d/b=1", "a=2 d/c=2"][..], "a=2 d/b=1 d/c=2"),
            (&["a=1 d/b=1 e=1", ".wh.a= .wh.d="], "e=1"),
            (&["d/a=1 e=1", "d/.wh..wh..opq= d/b=2"], "d/b=2 e=1"),
            (&["d/a=1", ".wh.d= d/b=2"], "d/b=2"),
            (&["a=1", ".wh.a=", "a=3"], "a=3"),
            (&["a/b=1 c=1", "a=2 c/d=2"], "a=2 c/d=2"),
            (&["a/b=1", "a=2", "a/c=3"], "a/c=3"),
        ] {
            assert_eq!(flattened(layers), expected, "{layers:?}");
        }
    }

    #[test]
    fn a_link_to_a_file_is_a_copy_and_one_that_leads_out_or_round_fails_when_read() {
        assert_eq!(flattened(&["d/a=1 e/b>../d/a e/c+d/a f>/g/a g>d", "d/a=2"]), "d/a=2 e/b=2 e/c=2 f=2");
        assert_eq!(
            flattened(&["a=1 z=1", "a>../../etc/passwd b>c c>b d>z/x"]),
            "a:Other b:Other c:Other d:Other z=1"
        );
    }

    #[test]
    fn limits_hold_for_all_layers_together_and_zstd_is_refused_by_name() {
        let (plain, zipped) = (layer("a=123"), gzip(&layer("b=45")));
        let within = |bytes, files| flatten(vec![&plain[..], &zipped[..]], Limits { bytes, files });
        assert_eq!(files(&within(5, 2).unwrap(), ""), ["a=123", "b=45"]);
        assert!(matches!(within(4, 2), Err(UnpackError::TooLarge(LimitExceeded::Bytes(4)))));
        assert!(matches!(within(5, 1), Err(UnpackError::TooLarge(LimitExceeded::Files(1)))));
        assert!(matches!(
            flatten(vec![&[0x28, 0xb5, 0x2f, 0xfd][..]], Limits::default()),
            Err(UnpackError::Zstd)
        ));
    }
}
