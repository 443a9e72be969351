//! Writes a tree of files as a tarball whose bytes depend on nothing but those files.

use std::ffi::OsStr;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;

use flate2::Compression;
use flate2::write::GzEncoder;
use tar::EntryType;

use super::digest::{Algorithm, Digest, DigestWriter};
use super::ignore::{IGNORE_FILE, Rules};
use super::limits::{LimitExceeded, Limits, MAX_NAME_BYTES, MAX_PATH_BYTES};
use super::unpack::display_name;

/// Rules are held in memory, and each is tried on every path.
const MAX_RULE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, Default)]
pub struct PackOptions {
    /// Rules that win over those of the `.sourceignore` files.
    pub ignore: Option<String>,
    pub limits: Limits,
    pub algorithm: Algorithm,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packed {
    pub digest: Digest,
    /// Of the compressed tarball.
    pub size: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum PackError {
    #[error("cannot pack '{path}': {cause}")]
    Entry { path: String, cause: io::Error },
    #[error("cannot pack the tree: {0}")]
    TooLarge(#[from] LimitExceeded),
    #[error("cannot write the tarball: {0}")]
    Write(#[from] io::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Directory,
    File,
    Link,
}

pub(super) struct Child<Id> {
    pub name: Vec<u8>,
    pub kind: Kind,
    pub id: Id,
}

pub(super) struct Content<R> {
    pub size: u64,
    pub executable: bool,
    pub reader: R,
}

/// Where the files come from.
pub(super) trait Origin {
    type Id;

    /// In any order.
    fn children(&self, directory: &Self::Id) -> io::Result<Vec<Child<Self::Id>>>;

    fn open(&self, file: &Self::Id) -> io::Result<Content<impl Read>>;

    /// Asked before each entry. An error ends the work.
    fn may_continue(&self) -> io::Result<()> {
        Ok(())
    }
}

/// An entry in the order of a lexical walk, which with the depths gives its path.
struct Listed<Id> {
    depth: usize,
    child: Child<Id>,
    /// A directory's `.sourceignore`.
    rules: Rules,
}

pub(super) fn pack<O: Origin>(
    origin: &O,
    root: O::Id,
    options: &PackOptions,
    out: impl Write,
) -> Result<Packed, PackError> {
    let listing = list(origin, root, options.limits)?;
    let overriding = Rules::parse(options.ignore.as_deref().unwrap_or_default());
    let user_has_rules = !overriding.is_empty() || listing.iter().any(|entry| !entry.rules.is_empty());
    let built_in = Rules::built_in(user_has_rules);

    // The fastest level: a tarball travels once, inside the cluster, while a commit waits for it.
    let gzip = GzEncoder::new(DigestWriter::new(options.algorithm, out), Compression::fast());
    let mut tar = tar::Builder::new(BufWriter::with_capacity(64 << 10, gzip));
    let mut bytes = 0_u64;
    let mut trail: Vec<&Listed<O::Id>> = Vec::new();
    for entry in &listing {
        origin.may_continue()?;
        trail.truncate(entry.depth);
        trail.push(entry);
        if entry.child.kind == Kind::Link || is_ignored(&trail, &overriding, &built_in) {
            continue;
        }
        let path = join(trail[1..].iter().map(|entry| &entry.child.name[..]));
        if entry.child.kind == Kind::Directory {
            append(&mut tar, &path, EntryType::Directory, 0o750, 0, io::empty()).map_err(at(&path))?;
            continue;
        }
        let Content { size, executable, reader } = origin.open(&entry.child.id).map_err(at(&path))?;
        bytes = bytes.saturating_add(size);
        options.limits.check_bytes(bytes)?;
        let mode = if executable { 0o700 } else { 0o600 };
        append(&mut tar, &path, EntryType::Regular, mode, size, reader).map_err(at(&path))?;
    }
    let gzip = tar.into_inner()?.into_inner().map_err(io::IntoInnerError::into_error)?;
    let (digest, size) = gzip.finish()?.finish();
    Ok(Packed { digest, size })
}

/// Ignored directories are walked too, since a `!` rule may bring back a file inside.
fn list<O: Origin>(origin: &O, root: O::Id, limits: Limits) -> Result<Vec<Listed<O::Id>>, PackError> {
    let mut listing = Vec::new();
    let mut pending = vec![(0, Child { name: Vec::new(), kind: Kind::Directory, id: root })];
    let mut names: Vec<Vec<u8>> = Vec::new();
    let mut rule_allowance = MAX_RULE_BYTES;
    while let Some((depth, child)) = pending.pop() {
        origin.may_continue()?;
        let mut rules = Rules::default();
        if child.kind == Kind::Directory {
            names.truncate(depth);
            names.push(child.name.clone());
            let path = join(names[1..].iter().map(Vec::as_slice));
            let mut children = origin.children(&child.id).map_err(at(&path))?;
            children.sort_unstable_by(|a, b| b.name.cmp(&a.name));
            check_names(&path, &children).map_err(at(&path))?;
            rules = read_rules(origin, &children, &mut rule_allowance).map_err(at(&path))?;
            pending.extend(children.into_iter().map(|child| (depth + 1, child)));
            limits.check_files((listing.len() + pending.len()) as u64)?;
        }
        listing.push(Listed { depth, child, rules });
    }
    Ok(listing)
}

/// A Git tree can hold names that no folder could.
fn check_names<Id>(directory: &[u8], sorted: &[Child<Id>]) -> io::Result<()> {
    let is_invalid = |name: &[u8]| {
        matches!(name, b"" | b"." | b"..")
            || name.contains(&b'/')
            || name.len() > MAX_NAME_BYTES
            || directory.len() + name.len() >= MAX_PATH_BYTES
    };
    let repeated = sorted.windows(2).find(|pair| pair[0].name == pair[1].name).map(|pair| &pair[0]);
    match repeated.or_else(|| sorted.iter().find(|child| is_invalid(&child.name))) {
        Some(child) => Err(io::Error::other(format!(
            "name {:?} is invalid, repeated or too long",
            display_name(&child.name)
        ))),
        None => Ok(()),
    }
}

fn read_rules<O: Origin>(origin: &O, children: &[Child<O::Id>], allowance: &mut u64) -> io::Result<Rules> {
    let Some(file) = children.iter().find(|child| child.name == IGNORE_FILE.as_bytes()) else {
        return Ok(Rules::default());
    };
    match file.kind {
        Kind::Directory => Ok(Rules::default()),
        // Flux follows it. Skipping it as other links are would silently select other files.
        Kind::Link => {
            Err(io::Error::other(format!("its {IGNORE_FILE} is a symbolic link, which is not supported")))
        }
        Kind::File => {
            let content = origin.open(&file.id)?;
            *allowance = allowance.checked_sub(content.size).ok_or_else(|| {
                io::Error::other(format!("the {IGNORE_FILE} files exceed {MAX_RULE_BYTES} bytes in all"))
            })?;
            let mut text = Vec::new();
            content.reader.take(content.size).read_to_end(&mut text)?;
            Ok(Rules::parse(&String::from_utf8_lossy(&text)))
        }
    }
}

/// `trail` leads from the root to the entry. Deeper ignore files win over higher ones.
fn is_ignored<Id>(trail: &[&Listed<Id>], overriding: &Rules, built_in: &Rules) -> bool {
    let Some((entry, parents)) = trail.split_last() else { return false };
    let names: Vec<_> = trail[1..].iter().map(|entry| display_name(&entry.child.name)).collect();
    let path: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
    let files = parents.iter().rev().map(|parent| (&parent.rules, &path[parent.depth..]));
    let mut by_priority = [(overriding, &path[..])].into_iter().chain(files).chain([(built_in, &path[..])]);
    by_priority.find_map(|(rules, path)| rules.ignores(path, entry.child.kind == Kind::Directory))
        == Some(true)
}

fn join<'a>(names: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let path = names.collect::<Vec<_>>().join(&b'/');
    if path.is_empty() { b".".to_vec() } else { path }
}

fn at(path: &[u8]) -> impl Fn(io::Error) -> PackError {
    move |cause| PackError::Entry { path: display_name(path).into_owned(), cause }
}

fn append(
    tar: &mut tar::Builder<impl Write>,
    path: &[u8],
    entry_type: EntryType,
    mode: u32,
    size: u64,
    content: impl Read,
) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(entry_type);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    let mut content = content.take(size);
    tar.append_data(&mut header, OsStr::from_bytes(path), &mut content)?;
    if content.limit() > 0 || content.into_inner().read(&mut [0])? > 0 {
        return Err(io::Error::other("its size changed while it was read"));
    }
    Ok(())
}
