//! Turns a gzipped tarball into an [`ArtifactTree`].

use std::borrow::Cow;
use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};

use flate2::read::MultiGzDecoder;
use tar::EntryType;

use super::limits::{LimitExceeded, Limits, MAX_NAME_BYTES, MAX_PATH_BYTES};
use super::tree::{ArtifactTree, Extent, Index, Role};

const BUFFER_BYTES: usize = 64 << 10;

/// The tar reader holds long names and extended headers in memory, whatever their size.
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// A header, an extended header and padding. More than this counts towards the size limit.
const USUAL_HEADER_BYTES: u64 = 2048;

#[derive(Debug, thiserror::Error)]
pub enum UnpackError {
    #[error("it is not a complete gzipped tarball: {0}")]
    Malformed(io::Error),
    #[error("entry {0:?} has an invalid name")]
    InvalidName(String),
    #[error("entry {0:?} is neither a file, a directory nor a symbolic link")]
    UnsupportedType(String),
    #[error("entry {0:?} needs one path to be both a file and a directory")]
    KindConflict(String),
    #[error("it is compressed with zstd, and only gzip is supported")]
    Zstd,
    #[error(transparent)]
    TooLarge(#[from] LimitExceeded),
    #[error("cannot write a scratch file: {0}")]
    Scratch(io::Error),
}

pub(super) fn unpack(tarball: impl Read, limits: Limits) -> Result<ArtifactTree, UnpackError> {
    let mut unpacker = Unpacker::new(Archive::Artifact, limits)?;
    let index = unpacker.add(MultiGzDecoder::new(tarball))?;
    unpacker.finish(index)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Archive {
    Artifact,
    /// It may hold a whole system: absolute names, links and devices.
    ImageLayer,
}

/// Puts archives into one scratch file, under limits for all of them together.
pub(super) struct Unpacker {
    archive: Archive,
    limits: Limits,
    scratch: Scratch,
    bytes: u64,
    files: u64,
}

impl Unpacker {
    pub fn new(archive: Archive, limits: Limits) -> Result<Self, UnpackError> {
        Ok(Self {
            archive,
            limits,
            scratch: Scratch::new().map_err(UnpackError::Scratch)?,
            bytes: 0,
            files: 0,
        })
    }

    /// Takes a tar archive that is not compressed.
    pub fn add(&mut self, plain: impl Read) -> Result<Index, UnpackError> {
        let allowance = Cell::new(MAX_HEADER_BYTES);
        let plain = BufReader::with_capacity(BUFFER_BYTES, plain);
        let mut archive = tar::Archive::new(Rationed { inner: plain, allowance: &allowance });
        let (mut index, earlier_files) = (Index::new(), self.files);

        // The count starts at 0 for the root's own entry.
        for (count, entry) in (0..).zip(archive.entries().map_err(UnpackError::Malformed)?) {
            let mut entry = entry.map_err(UnpackError::Malformed)?;
            let header_bytes = MAX_HEADER_BYTES - allowance.replace(entry.size());
            self.bytes = (self.bytes.saturating_add(entry.size()))
                .saturating_add(header_bytes.saturating_sub(USUAL_HEADER_BYTES));
            self.limits.check_bytes(self.bytes)?;
            self.add_entry(&mut entry, &mut index)?;
            self.files = earlier_files + index.len().max(count);
            self.limits.check_files(self.files)?;
            allowance.set(MAX_HEADER_BYTES);
        }
        Ok(index)
    }

    pub fn finish(self, index: Index) -> Result<ArtifactTree, UnpackError> {
        let scratch =
            self.scratch.file.into_inner().map_err(|error| UnpackError::Scratch(error.into_error()))?;
        Ok(ArtifactTree { scratch, index, largest_read: self.limits.bytes })
    }

    fn add_entry(&mut self, entry: &mut tar::Entry<impl Read>, index: &mut Index) -> Result<(), UnpackError> {
        let (name, is_layer) =
            (display_name(&entry.path_bytes()).into_owned(), self.archive == Archive::ImageLayer);
        let name = if is_layer && name.starts_with('/') { format!(".{name}") } else { name };
        let path = components(&name).ok_or_else(|| UnpackError::InvalidName(name.clone()))?;
        let added = match entry.header().entry_type() {
            EntryType::Directory => index.add_directory(&path).map(drop),
            // The oldest tar format marks a directory only by its final slash.
            EntryType::Regular if name.ends_with('/') => index.add_directory(&path).map(drop),
            EntryType::Regular => {
                let is_executable = entry.header().mode().is_ok_and(|mode| mode & 0o111 != 0);
                let role = if is_executable { Role::Executable } else { Role::Plain };
                index.add_file(&path, self.scratch.append(entry.size(), role, entry)?)
            }
            link @ (EntryType::Symlink | EntryType::Link) if is_layer => {
                // The target of a hard link is named from the root.
                let start = if link == EntryType::Link { "/" } else { "" };
                let target = format!("{start}{}", display_name(&entry.link_name_bytes().unwrap_or_default()));
                index.add_file(
                    &path,
                    self.scratch.append(target.len() as u64, Role::Link, &mut target.as_bytes())?,
                )
            }
            EntryType::Char | EntryType::Block | EntryType::Fifo if is_layer => Ok(()),
            EntryType::Symlink | EntryType::XGlobalHeader => Ok(()),
            _ => return Err(UnpackError::UnsupportedType(name)),
        };
        added.map_err(|_| UnpackError::KindConflict(name))
    }
}

/// Bytes that are not UTF-8 are escaped, not replaced, so that two names do not become one.
pub(super) fn display_name(name: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(name) {
        Ok(name) => name.into(),
        Err(_) => percent_encoding::percent_encode(name, percent_encoding::CONTROLS).into(),
    }
}

/// `None` for a name that could leave the tree on some system, or that no disk could hold.
fn components(name: &str) -> Option<Vec<&str>> {
    let parts: Vec<_> = name.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let invalid = name.is_empty()
        || name.len() > MAX_PATH_BYTES
        || name.starts_with('/')
        || name.contains('\\')
        || name.contains("../")
        || parts.iter().any(|part| *part == ".." || part.len() > MAX_NAME_BYTES);
    (!invalid).then_some(parts)
}

struct Scratch {
    file: BufWriter<File>,
    len: u64,
    buffer: Vec<u8>,
}

impl Scratch {
    fn new() -> io::Result<Self> {
        let file = BufWriter::with_capacity(BUFFER_BYTES, tempfile::tempfile()?);
        Ok(Self { file, len: 0, buffer: vec![0; BUFFER_BYTES] })
    }

    fn append(&mut self, size: u64, role: Role, content: &mut impl Read) -> Result<Extent, UnpackError> {
        let offset = self.len;
        let mut hasher = blake3::Hasher::new();
        while self.len < offset + size {
            let chunk = &mut self.buffer[..(offset + size - self.len).min(BUFFER_BYTES as u64) as usize];
            content.read_exact(chunk).map_err(UnpackError::Malformed)?;
            hasher.update(chunk);
            self.file.write_all(chunk).map_err(UnpackError::Scratch)?;
            self.len += chunk.len() as u64;
        }
        Ok(Extent { offset, size, hash: hasher.finalize().into(), role })
    }
}

/// Fails once it has given as many bytes as its owner allowed.
struct Rationed<'a, R> {
    inner: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let allowance = self.allowance.get();
        if allowance == 0 && !buffer.is_empty() {
            return Err(io::Error::other(format!("an entry's header exceeds {MAX_HEADER_BYTES} bytes")));
        }
        let read = self.inner.by_ref().take(allowance).read(buffer)?;
        self.allowance.set(allowance - read as u64);
        Ok(read)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::manifest::{EntryKind, FileTree};

    /// Writes names as given, which the tar crate's own setters refuse to do.
    fn tar(entries: &[(&str, EntryType, &str)]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for (name, entry_type, content) in entries {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(*entry_type);
            header.set_size(content.len() as u64);
            header.set_cksum();
            builder.append(&header, content.as_bytes()).unwrap();
        }
        builder.into_inner().unwrap()
    }

    pub fn gzip(plain: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    }

    pub fn tarball(files: &[(&str, &str)]) -> Vec<u8> {
        gzip(&tar(&files.iter().map(|(name, text)| (*name, EntryType::Regular, *text)).collect::<Vec<_>>()))
    }

    fn open(tarball: &[u8]) -> Result<ArtifactTree, UnpackError> {
        unpack(tarball, Limits::default())
    }

    #[test]
    fn files_are_read_listed_and_hashed() {
        let large = "x".repeat(3 * BUFFER_BYTES + 1);
        let tree =
            open(&tarball(&[("./b/c.yaml", "c"), ("large", &large), ("a", ""), ("empty/", "")])).unwrap();
        assert_eq!(tree.read("b/c.yaml").unwrap(), b"c");
        assert_eq!(tree.read("large").unwrap(), large.as_bytes());
        assert_eq!(tree.content_hash("large").unwrap(), *blake3::hash(large.as_bytes()).as_bytes());
        let (file, directory) = (EntryKind::File, EntryKind::Directory);
        let root = [("a", file), ("b", directory), ("empty", directory), ("large", file)];
        assert_eq!(tree.list("").unwrap(), root.map(|(name, kind)| (name.to_owned(), kind)));
        assert_eq!(tree.kind("a/b"), None);
        assert!(tree.read("b").is_err() && tree.list("a").is_err());
    }

    #[test]
    fn a_repeated_name_overwrites() {
        assert_eq!(open(&tarball(&[("a", "old"), ("a", "new")])).unwrap().read("a").unwrap(), b"new");
    }

    #[test]
    fn names_that_could_leave_the_tree_fail_the_whole_artifact() {
        for name in ["", "/a", "../a", "a/../b", "a/..", "..", "a\\b", "a../b"] {
            let result = open(&tarball(&[("good", "x"), (name, "x")]));
            assert!(matches!(result, Err(UnpackError::InvalidName(_))), "{name}: {result:?}");
        }
    }

    #[test]
    fn symbolic_links_are_skipped_and_other_types_fail() {
        let with = |entry_type| open(&gzip(&tar(&[("odd", entry_type, "")])));
        assert_eq!(with(EntryType::Symlink).unwrap().list("").unwrap(), []);
        for entry_type in [EntryType::Link, EntryType::Fifo, EntryType::Char] {
            assert!(matches!(with(entry_type), Err(UnpackError::UnsupportedType(_))));
        }
    }

    #[test]
    fn a_path_cannot_be_both_file_and_directory() {
        for files in [[("a", ""), ("a/b", "")], [("a/b", ""), ("a", "")]] {
            assert!(matches!(open(&tarball(&files)), Err(UnpackError::KindConflict(_))));
        }
    }

    #[test]
    fn a_cut_or_empty_archive_is_an_error_and_not_a_smaller_tree() {
        let plain = tar(&[("a", EntryType::Regular, "a"), ("b", EntryType::Regular, &"b".repeat(600))]);
        let whole = gzip(&plain);
        for cut in [&[][..], &whole[..whole.len() / 2], &gzip(&plain[..1600]), &plain] {
            assert!(matches!(open(cut), Err(UnpackError::Malformed(_))), "{} bytes", cut.len());
        }
    }

    #[test]
    fn limits_are_exact_and_count_implied_directories() {
        let within = |bytes, files| unpack(&tarball(&[("a/b/c", "12345")])[..], Limits { bytes, files });
        assert!(within(5, 3).is_ok());
        assert!(matches!(within(4, 3), Err(UnpackError::TooLarge(LimitExceeded::Bytes(4)))));
        assert!(matches!(within(5, 2), Err(UnpackError::TooLarge(LimitExceeded::Files(2)))));
    }

    #[test]
    fn an_enormous_header_is_not_read_into_memory() {
        let name = "n".repeat(2 << 20);
        let plain = tar(&[("long", EntryType::GNULongName, &name), ("a", EntryType::Regular, "")]);
        assert!(open(&gzip(&plain)).unwrap_err().to_string().contains("header exceeds"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_name_is_refused_or_stays_inside(name in "[a./\\\\]{0,8}") {
            if let Some(parts) = components(&name) {
                prop_assert!(parts.iter().all(|part| !matches!(*part, "" | "." | "..")));
                prop_assert_eq!(parts.concat().matches('a').count(), name.matches('a').count());
            }
        }
    }
}
