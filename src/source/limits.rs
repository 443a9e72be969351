//! How large one artifact may be.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The sum of the files' sizes. No download may be larger either.
    pub bytes: u64,
    /// Folders and links count as files.
    pub files: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { bytes: 2 << 30, files: 500_000 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LimitExceeded {
    #[error("it exceeds the artifact size limit of {0} bytes")]
    Bytes(u64),
    #[error("it exceeds the artifact limit of {0} files")]
    Files(u64),
}

impl Limits {
    pub(super) fn check_bytes(self, bytes: u64) -> Result<(), LimitExceeded> {
        if bytes > self.bytes { Err(LimitExceeded::Bytes(self.bytes)) } else { Ok(()) }
    }

    pub(super) fn check_files(self, files: u64) -> Result<(), LimitExceeded> {
        if files > self.files { Err(LimitExceeded::Files(self.files)) } else { Ok(()) }
    }
}

/// Linux's `NAME_MAX` and `PATH_MAX`: consumers that unpack to a disk can take no more.
pub(super) const MAX_NAME_BYTES: usize = 255;
pub const MAX_PATH_BYTES: usize = 4096;

/// On the way to one file, as on Linux.
pub(super) const MAX_LINKS_FOLLOWED: usize = 40;
