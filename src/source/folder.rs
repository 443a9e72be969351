//! Packs a folder on disk.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::pack::{Child, Content, Kind, Origin, PackError, PackOptions, Packed, pack};

/// Writes the tarball that a commit of these files would give. Blocks.
pub fn pack_folder(folder: &Path, options: &PackOptions, out: impl Write) -> Result<Packed, PackError> {
    pack(&Disk, folder.to_owned(), options, out)
}

struct Disk;

impl Origin for Disk {
    type Id = PathBuf;

    fn children(&self, directory: &PathBuf) -> io::Result<Vec<Child<PathBuf>>> {
        let mut children = Vec::new();
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            let kind = match entry.file_type()? {
                // No commit holds it, and it changes while the files do not.
                _ if entry.file_name() == ".git" => continue,
                found if found.is_dir() => Kind::Directory,
                found if found.is_file() => Kind::File,
                found if found.is_symlink() => Kind::Link,
                _ => continue,
            };
            children.push(Child { name: entry.file_name().into_vec(), kind, id: entry.path() });
        }
        Ok(children)
    }

    fn open(&self, file: &PathBuf) -> io::Result<Content<impl Read>> {
        let reader = File::open(file)?;
        let metadata = reader.metadata()?;
        Ok(Content { size: metadata.len(), executable: metadata.permissions().mode() & 0o111 != 0, reader })
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use tempfile::TempDir;

    use super::*;
    use crate::manifest::FileTree;
    use crate::source::{Algorithm, LimitExceeded, Limits, unpack::unpack};

    fn folder(files: &[(&str, &str)]) -> TempDir {
        let folder = TempDir::new().unwrap();
        for (path, text) in files {
            let path = folder.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        folder
    }

    fn tarball(folder: &TempDir, ignore: Option<&str>) -> Vec<u8> {
        let options = PackOptions { ignore: ignore.map(Into::into), ..Default::default() };
        let mut bytes = Vec::new();
        let packed = pack_folder(folder.path(), &options, &mut bytes).unwrap();
        assert_eq!(
            packed,
            Packed { digest: Algorithm::Sha256.digest(&bytes[..]).unwrap(), size: bytes.len() as u64 }
        );
        bytes
    }

    fn describe(tarball: &[u8], entry: impl Fn(&tar::Header) -> String) -> String {
        let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(tarball));
        archive.entries().unwrap().map(|found| entry(found.unwrap().header())).collect::<Vec<_>>().join(" ")
    }

    fn names(files: &[(&str, &str)], ignore: Option<&str>) -> String {
        describe(&tarball(&folder(files), ignore), |header| header.path().unwrap().display().to_string())
    }

    #[test]
    fn entries_are_lexical_with_fixed_modes_and_no_links_owners_or_times() {
        let folder = folder(&[("a.sh", ""), ("a/b", ""), ("B", "")]);
        fs::set_permissions(folder.path().join("a.sh"), fs::Permissions::from_mode(0o755)).unwrap();
        symlink("a", folder.path().join("link")).unwrap();
        let entries = describe(&tarball(&folder, None), |header| {
            assert_eq!([header.uid().unwrap(), header.gid().unwrap(), header.mtime().unwrap()], [0; 3]);
            format!("{}:{:o}", header.path().unwrap().display(), header.mode().unwrap())
        });
        assert_eq!(entries, ".:750 B:600 a:750 a/b:600 a.sh:700");
    }

    #[test]
    fn the_same_files_give_the_same_bytes_and_unpack_again() {
        let long = format!("{0}/{0}.yaml", "n".repeat(200));
        let first = tarball(&folder(&[("a", "1"), (&long, "2")]), None);
        assert_eq!(first, tarball(&folder(&[(&long, "2"), ("a", "1"), (".git/HEAD", "")]), None));
        assert_eq!(unpack(&first[..], Limits::default()).unwrap().read(&long).unwrap(), b"2");
    }

    #[test]
    fn one_rule_anywhere_switches_the_default_rules_off() {
        let files = [(".gitignore", "a"), (".github/ci", ""), ("a", ""), ("d/logo.png", "")];
        let with = |rules| [&files[..], &[("d/.sourceignore", rules)]].concat();
        assert_eq!(names(&files, None), ". a d");
        assert_eq!(names(&with("# none"), Some("")), ". a d d/.sourceignore");
        assert_eq!(names(&files, Some("x")), ". .github .github/ci a d d/logo.png");
        assert_eq!(names(&with(".sourceignore"), None), ". .github .github/ci a d d/logo.png");
    }

    #[test]
    fn deeper_files_win_over_higher_ones_and_the_spec_over_all() {
        let files = [(".sourceignore", ".s*\n*.x"), ("d/.sourceignore", "!/a.x\n!b.x"), ("a.x", "")];
        let files = [&files[..], &[("d/a.x", ""), ("d/b.x", ""), ("d/e/a.x", ""), ("e/b.x", "")]].concat();
        assert_eq!(names(&files, None), ". d d/a.x d/b.x d/e e");
        assert_eq!(names(&files, Some("b.x")), ". d d/a.x d/e e");
    }

    #[test]
    fn a_negation_brings_back_files_from_ignored_directories_and_built_in_rules() {
        let files = [("d/keep", ""), ("d/drop", ""), (".gitignore", "")];
        assert_eq!(names(&files, Some("d/\n!d/keep\n!.gitignore")), ". .gitignore d/keep");
    }

    #[test]
    fn a_linked_ignore_file_is_refused_by_name() {
        let folder = folder(&[("rules", "a")]);
        symlink("rules", folder.path().join(".sourceignore")).unwrap();
        let error = pack_folder(folder.path(), &PackOptions::default(), io::sink()).unwrap_err();
        assert!(error.to_string().contains(".sourceignore is a symbolic link"), "{error}");
    }

    #[test]
    fn a_missing_folder_is_an_error_and_not_an_empty_tarball() {
        assert!(
            pack_folder(&folder(&[]).path().join("absent"), &PackOptions::default(), io::sink()).is_err()
        );
    }

    #[test]
    fn what_fits_the_limits_when_packed_fits_them_when_unpacked() {
        let folder = folder(&[("a/b", "123"), ("c", "45")]);
        let within = |bytes, files| {
            let options = PackOptions { limits: Limits { bytes, files }, ..Default::default() };
            pack_folder(folder.path(), &options, io::sink())
        };
        assert!(within(5, 3).is_ok());
        assert!(unpack(&tarball(&folder, None)[..], Limits { bytes: 5, files: 3 }).is_ok());
        assert!(matches!(within(4, 3), Err(PackError::TooLarge(LimitExceeded::Bytes(4)))));
        assert!(matches!(within(5, 2), Err(PackError::TooLarge(LimitExceeded::Files(2)))));
    }
}
