//! Saves the body of an answer, and never more of it than the caller allows.

use std::fs::File;
use std::io;

use reqwest::Response;
use tokio::io::{AsyncSeekExt, AsyncWriteExt};

use super::blocking;
use crate::http_client::{BodyError, Bounded};

pub(super) enum DownloadError {
    Body(BodyError),
    Disk(io::Error),
}

/// The file has no name, and is read from its start.
pub(super) async fn to_file(response: Response, limit: u64) -> Result<File, DownloadError> {
    let mut body = Bounded::new(reqwest::Body::from(response), limit);
    let mut file =
        tokio::fs::File::from_std(blocking(tempfile::tempfile).await.map_err(DownloadError::Disk)?);
    while let Some(chunk) = body.next_chunk().await.map_err(DownloadError::Body)? {
        file.write_all(&chunk).await.map_err(DownloadError::Disk)?;
    }
    file.flush().await.and(file.rewind().await).map_err(DownloadError::Disk)?;
    Ok(file.into_std().await)
}
