//! Reads the body of an answer, and never more of it than the caller allows.

use std::fs::File;
use std::io::{self, Seek};

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use reqwest::Response;
use tokio::io::AsyncWriteExt;

use super::http::describe;

#[derive(Debug)]
pub(super) enum DownloadError {
    TooLarge,
    /// The cause, which names no URL.
    Cut(String),
    Disk(io::Error),
}

pub(super) async fn to_memory(response: Response, limit: usize) -> Result<Bytes, DownloadError> {
    match Limited::new(reqwest::Body::from(response), limit).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(DownloadError::TooLarge),
        Err(error) => Err(DownloadError::Cut(crate::cause::root_cause(&*error))),
    }
}

/// The file has no name, and is read from its start.
pub(super) async fn to_file(mut response: Response, limit: u64) -> Result<File, DownloadError> {
    if response.content_length().is_some_and(|promised| promised > limit) {
        return Err(DownloadError::TooLarge);
    }
    let mut file = tokio::fs::File::from_std(tempfile::tempfile().map_err(DownloadError::Disk)?);
    let mut allowance = limit;
    while let Some(chunk) = response.chunk().await.map_err(|error| DownloadError::Cut(describe(error)))? {
        allowance = allowance.checked_sub(chunk.len() as u64).ok_or(DownloadError::TooLarge)?;
        file.write_all(&chunk).await.map_err(DownloadError::Disk)?;
    }
    file.flush().await.map_err(DownloadError::Disk)?;
    let mut file = file.into_std().await;
    file.rewind().map_err(DownloadError::Disk)?;
    Ok(file)
}
