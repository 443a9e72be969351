//! Notices edits of a folder.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::source;

const SCAN_INTERVAL: Duration = Duration::from_millis(150);

/// Returns the new fingerprint. It polls, which unlike file events works on every file system and with any
/// number of folders.
pub async fn next_change(folder: &Path, known: u64) -> u64 {
    loop {
        let start = Instant::now();
        if fingerprint(folder).await != known {
            return quiet_fingerprint(folder).await;
        }
        // A huge folder gets a tenth of a core at most.
        tokio::time::sleep(SCAN_INTERVAL.max(start.elapsed() * 9)).await;
    }
}

/// Gives a save or a checkout a moment to finish, since half of one would prune objects.
async fn quiet_fingerprint(folder: &Path) -> u64 {
    let mut last = None;
    // Bounded, because a log file in the folder may never rest.
    for _ in 0..10 {
        let now = fingerprint(folder).await;
        if last.replace(now) == Some(now) {
            return now;
        }
        tokio::time::sleep(SCAN_INTERVAL).await;
    }
    fingerprint(folder).await
}

pub async fn fingerprint(folder: &Path) -> u64 {
    let mut pending = vec![folder.to_owned()];
    source::blocking(move || {
        let mut hasher = DefaultHasher::new();
        while let Some(directory) = pending.pop() {
            // Packing reports what cannot be read.
            for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
                match entry.metadata() {
                    Ok(found) if found.is_dir() && entry.file_name() == ".git" => {}
                    Ok(found) if found.is_dir() => pending.push(entry.path()),
                    Ok(found) => {
                        (entry.path(), found.len(), found.ctime(), found.ctime_nsec()).hash(&mut hasher)
                    }
                    Err(_) => {}
                }
            }
        }
        hasher.finish()
    })
    .await
}
