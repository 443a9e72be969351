//! Private folders under `TMPDIR`, for what cannot be an unlinked file.
//!
//! Each is locked while in use, so that the next process can remove those of one that was killed.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Once;

use tempfile::TempDir;

const PREFIX: &str = "lockstep-scratch-";

/// Removed when dropped.
#[derive(Debug)]
pub(super) struct ScratchFolder {
    folder: TempDir,
    _lock: File,
}

impl ScratchFolder {
    /// Blocks.
    pub fn new() -> io::Result<Self> {
        static SWEPT: Once = Once::new();
        let parent = std::env::temp_dir();
        SWEPT.call_once(|| remove_abandoned(&parent));
        Self::new_in(&parent)
    }

    fn new_in(parent: &Path) -> io::Result<Self> {
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent)?;
        let lock = File::open(folder.path())?;
        // A file system without locks lets nobody take the folder for abandoned either.
        let _ = lock.lock();
        Ok(Self { folder, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// What cannot be removed is another user's.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let path = entry.path();
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
            // An empty one may be about to be locked.
            && fs::read_dir(&path).is_ok_and(|mut content| content.next().is_some())
            && File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            let _ = fs::remove_dir_all(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_private_and_is_swept_only_once_its_process_is_gone() {
        let parent = TempDir::new().unwrap();
        let live = ScratchFolder::new_in(parent.path()).unwrap();
        assert_eq!(fs::metadata(live.path()).unwrap().permissions().mode() & 0o777, 0o700);
        let [abandoned, foreign] = [&format!("{PREFIX}killed"), "other"].map(|name| parent.path().join(name));
        let folders = [live.path(), &abandoned, &foreign];
        for folder in folders {
            fs::create_dir_all(folder.join("content")).unwrap();
        }
        std::os::unix::fs::symlink(&foreign, parent.path().join(format!("{PREFIX}link"))).unwrap();
        remove_abandoned(parent.path());
        assert_eq!(folders.map(|folder| folder.join("content").exists()), [true, false, true]);
    }
}
