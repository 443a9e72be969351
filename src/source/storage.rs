//! The folder in which this process keeps the artifacts that it publishes.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tempfile::NamedTempFile;

use super::digest::Digest;
use super::scratch::ScratchFolder;

/// A link to the newest artifact of its folder, and the only link that is followed.
const LATEST: &str = "latest.tar.gz";

/// Which of a source's earlier artifacts stay, for consumers that have not caught up.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// The most artifacts per source, the current one included.
    pub records: usize,
    /// Counted from when an artifact was stored.
    pub ttl: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        Self { records: 2, ttl: Duration::from_secs(60) }
    }
}

/// Paths are relative, such as `gitrepository/<namespace>/<name>/<commit>.tar.gz`. Calls block.
#[derive(Clone, Debug)]
pub struct Storage(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    root: PathBuf,
    base_url: String,
    retention: Retention,
    _removed_on_drop: Option<ScratchFolder>,
}

impl Storage {
    /// Without a `root`, uses a new private folder under `TMPDIR` that goes with the last clone.
    pub fn new(root: Option<&Path>, advertised_address: &str, retention: Retention) -> io::Result<Self> {
        let (root, temporary) = match root {
            Some(root) => (root.to_owned(), None),
            None => {
                let folder = ScratchFolder::new()?;
                (folder.path().to_owned(), Some(folder))
            }
        };
        fs::create_dir_all(&root)?;
        let scheme = if advertised_address.contains("://") { "" } else { "http://" };
        let base_url = format!("{scheme}{}/", advertised_address.trim_end_matches('/'));
        Ok(Self(Arc::new(Inner {
            root: root.canonicalize()?,
            base_url,
            retention,
            _removed_on_drop: temporary,
        })))
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.0.base_url)
    }

    /// The path that a URL names, if the URL is ours.
    pub(super) fn path_of<'a>(&self, url: &'a str) -> Option<&'a str> {
        url.strip_prefix(&self.0.base_url)
    }

    /// The file appears under `path` only once `write` has succeeded.
    ///
    /// It is not synced: after a power cut, [`Self::holds`] notices the damage.
    pub fn store<T, E: From<io::Error>>(
        &self,
        path: &str,
        write: impl FnOnce(&mut BufWriter<&File>) -> Result<T, E>,
    ) -> Result<T, E> {
        let target = self.locate(path)?;
        let folder = target.parent().unwrap_or(&self.0.root);
        fs::create_dir_all(folder)?;
        // `locate` refuses names that start with a dot, so nobody is served this file.
        let partial = NamedTempFile::with_prefix_in(".partial-", folder)?;
        let written = {
            let mut writer = BufWriter::new(partial.as_file());
            let written = write(&mut writer)?;
            writer.flush()?;
            written
        };
        partial.persist(&target).map_err(|failure| failure.error)?;
        Ok(written)
    }

    /// Makes this artifact its folder's latest, and returns the path under which that is served.
    pub fn mark_latest(&self, path: &str) -> io::Result<String> {
        let (folder, name) = path.rsplit_once('/').ok_or(io::ErrorKind::InvalidInput)?;
        let (latest, link) = (format!("{folder}/{LATEST}"), |at: &Path| std::os::unix::fs::symlink(name, at));
        let location = self.locate(&latest)?;
        if !fs::read_link(&location).is_ok_and(|target| target == Path::new(name)) {
            let partial = tempfile::Builder::new().make_in(self.locate(folder)?, link)?;
            partial.persist(location).map_err(|failure| failure.error)?;
        }
        Ok(latest)
    }

    /// Anything but a complete tarball that lies in the folder itself is not found.
    pub(super) fn open(&self, path: &str) -> io::Result<File> {
        let mut location = self.locate(path)?;
        if location.ends_with(LATEST) {
            location.set_file_name(fs::read_link(&location)?.file_name().unwrap_or_default());
        }
        if !path.ends_with(".tar.gz") || !location.is_file() || location.canonicalize()? != location {
            return Err(io::ErrorKind::NotFound.into());
        }
        File::open(location)
    }

    /// Whether the file exists and still has this digest.
    pub fn holds(&self, path: &str, digest: &Digest) -> bool {
        self.open(path).and_then(|file| digest.algorithm().digest(file)).is_ok_and(|actual| actual == *digest)
    }

    /// Removes the files beside `current` that the retention does not keep.
    pub fn remove_outdated(&self, current: &str, now: SystemTime) -> io::Result<()> {
        let current = self.locate(current)?;
        let mut others = Vec::new();
        for entry in fs::read_dir(current.parent().unwrap_or(&self.0.root))? {
            let entry = entry?;
            if entry.path() != current && entry.file_type()?.is_file() {
                let age = now.duration_since(entry.metadata()?.modified()?).unwrap_or_default();
                others.push((age, entry.path()));
            }
        }
        others.sort();
        let Retention { records, ttl } = self.0.retention;
        let kept = others.partition_point(|(age, _)| *age <= ttl).min(records.saturating_sub(1));
        others[kept..].iter().try_for_each(|(_, path)| fs::remove_file(path))
    }

    /// Removes a folder with all its artifacts, if it exists.
    pub fn remove_folder(&self, path: &str) -> io::Result<()> {
        match fs::remove_dir_all(self.locate(path)?) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    fn locate(&self, path: &str) -> io::Result<PathBuf> {
        let is_plain = |name: &str| !name.is_empty() && !name.starts_with('.') && !name.contains('\0');
        if !path.split('/').all(is_plain) {
            return Err(io::Error::new(io::ErrorKind::NotFound, format!("{path:?} is no artifact path")));
        }
        Ok(self.0.root.join(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::Algorithm;

    fn storage() -> Storage {
        Storage::new(None, "localhost:9090", Retention::default()).unwrap()
    }

    fn put(storage: &Storage, path: &str, content: &str) {
        storage.store(path, |file| file.write_all(content.as_bytes())).unwrap();
    }

    fn names(storage: &Storage, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(storage.0.root.join(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    #[test]
    fn a_file_is_invisible_until_complete_and_a_failed_one_leaves_nothing() {
        let storage = storage();
        let failed = storage.store("a/1.tar.gz", |file| {
            file.write_all(b"half")?;
            file.flush()?;
            assert!(storage.open("a/1.tar.gz").is_err());
            assert!(storage.open(&format!("a/{}", names(&storage, "a")[0])).is_err());
            Err::<(), _>(io::Error::other("disk full"))
        });
        assert!(failed.is_err());
        assert_eq!(names(&storage, "a"), [""; 0]);
    }

    #[test]
    fn a_missing_or_altered_file_is_not_held() {
        let storage = storage();
        let digest = Algorithm::Sha512.digest(&b"right"[..]).unwrap();
        assert!(!storage.holds("a/1.tar.gz", &digest));
        put(&storage, "a/1.tar.gz", "right");
        assert!(storage.holds("a/1.tar.gz", &digest));
        put(&storage, "a/1.tar.gz", "wrong");
        assert!(!storage.holds("a/1.tar.gz", &digest));
    }

    #[test]
    fn retention_keeps_the_current_file_and_the_newest_others_while_young() {
        let storage = storage();
        let start = SystemTime::now();
        for (second, path) in (0..).zip(["a/current.tar.gz", "a/older.tar.gz", "a/newer.tar.gz"]) {
            put(&storage, path, "");
            storage.open(path).unwrap().set_modified(start + Duration::from_secs(second)).unwrap();
        }
        storage.remove_outdated("a/current.tar.gz", start + Duration::from_secs(10)).unwrap();
        assert_eq!(names(&storage, "a"), ["current.tar.gz", "newer.tar.gz"]);
        storage.remove_outdated("a/current.tar.gz", start + Duration::from_secs(100)).unwrap();
        assert_eq!(names(&storage, "a"), ["current.tar.gz"]);
    }

    #[test]
    fn no_path_or_link_leads_out_of_the_folder() {
        let outer = tempfile::tempdir().unwrap();
        let outside = outer.path().join("outside.tar.gz");
        fs::write(&outside, "").unwrap();
        let storage =
            Storage::new(Some(&outer.path().join("root")), "localhost", Retention::default()).unwrap();
        std::os::unix::fs::symlink(outer.path(), storage.0.root.join("link")).unwrap();
        for path in ["../outside.tar.gz", outside.to_str().unwrap(), "link/outside.tar.gz", ""] {
            assert_eq!(storage.open(path).unwrap_err().kind(), io::ErrorKind::NotFound, "{path}");
        }
        assert!(storage.remove_folder("..").is_err() && storage.remove_folder("").is_err());
    }
}
