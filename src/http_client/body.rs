//! Reads a body, and never more of it than the caller allows.

use axum::body::HttpBody;
use bytes::Bytes;
use http_body_util::BodyExt;
use reqwest::Response;

use crate::cause::root_cause;

#[derive(Debug, PartialEq, Eq)]
pub enum BodyError {
    TooLarge,
    /// The cause, which names no URL.
    Cut(String),
}

pub struct Bounded<B> {
    body: B,
    allowance: u64,
}

impl<B: HttpBody<Data = Bytes, Error: std::error::Error + 'static> + Unpin> Bounded<B> {
    pub fn new(body: B, limit: u64) -> Self {
        Self { body, allowance: limit }
    }

    /// A body that promises too much is refused unread.
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>, BodyError> {
        if self.body.size_hint().lower() > self.allowance {
            return Err(BodyError::TooLarge);
        }
        while let Some(frame) = self.body.frame().await {
            if let Ok(chunk) = frame.map_err(|error| BodyError::Cut(root_cause(&error)))?.into_data() {
                self.allowance = self.allowance.checked_sub(chunk.len() as u64).ok_or(BodyError::TooLarge)?;
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    }

    /// Copies each chunk as it comes: a list of one-byte chunks would take dozens of times the limit.
    pub async fn read_to_end(mut self) -> Result<Vec<u8>, BodyError> {
        let mut whole = Vec::new();
        while let Some(chunk) = self.next_chunk().await? {
            whole.extend_from_slice(&chunk);
        }
        Ok(whole)
    }
}

pub async fn to_memory(response: Response, limit: u64) -> Result<Vec<u8>, BodyError> {
    Bounded::new(reqwest::Body::from(response), limit).read_to_end().await
}

#[cfg(test)]
mod tests {
    use std::io;

    use axum::body::Body;
    use futures::stream;

    use super::*;

    /// Each chunk is given only once the one before it has been let go.
    fn chunks(count: usize) -> Body {
        let chunk = Bytes::from(vec![b'x']);
        Body::from_stream(stream::iter((0..count).map(move |_| {
            assert!(chunk.is_unique());
            io::Result::Ok(chunk.clone())
        })))
    }

    #[tokio::test]
    async fn the_limit_is_exact_and_no_chunk_is_held() {
        for (limit, want) in [(3, Ok(b"xxx".to_vec())), (2, Err(BodyError::TooLarge))] {
            assert_eq!(Bounded::new(chunks(3), limit).read_to_end().await, want);
            assert_eq!(Bounded::new(Body::from("xxx"), limit).read_to_end().await, want);
        }
    }

    #[tokio::test]
    async fn a_cut_body_is_an_error_and_not_a_shorter_one() {
        let cut = Body::from_stream(stream::iter([Ok("start"), Err(io::Error::other("reset"))]));
        assert_eq!(Bounded::new(cut, 100).read_to_end().await, Err(BodyError::Cut("reset".into())));
    }
}
