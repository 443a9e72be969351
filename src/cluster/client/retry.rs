//! Asks again when the server says that it is busy.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, Request, Response, StatusCode};
use kube::client::Body;

use crate::backoff::Backoff;

const RETRIES: u32 = 10;
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(10), longest: Duration::from_secs(1) };
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Stands in for kube's `default_retry`, which would repeat each request to an unavailable aggregated
/// API until its deadline.
pub async fn send(kube: &kube::Client, request: Request<bytes::Bytes>) -> kube::Result<Response<Body>> {
    for earlier_tries in 0..RETRIES {
        let response = kube.send(request.clone().map(Body::from)).await?;
        match pause(response.status(), response.headers(), earlier_tries) {
            Some(pause) => tokio::time::sleep(pause).await,
            None => return Ok(response),
        }
    }
    kube.send(request.map(Body::from)).await
}

fn pause(status: StatusCode, headers: &HeaderMap, earlier_tries: u32) -> Option<Duration> {
    let asked = || {
        let seconds = headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
        Some(Duration::from_secs(seconds).min(LONGEST_PAUSE))
    };
    match status {
        StatusCode::TOO_MANY_REQUESTS => asked().or(Some(BACKOFF.after(earlier_tries))),
        StatusCode::SERVICE_UNAVAILABLE | StatusCode::GATEWAY_TIMEOUT => asked(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_server_is_asked_again_and_an_unavailable_api_is_not() {
        for (code, retry_after, want) in [
            (429, Some("2"), Some(2000)),
            (429, None, Some(10)),
            (503, Some("3600"), Some(10_000)),
            (503, None, None),
            (200, Some("1"), None),
        ] {
            let headers = HeaderMap::from_iter(retry_after.map(|it| (RETRY_AFTER, it.parse().unwrap())));
            let pause = pause(StatusCode::from_u16(code).unwrap(), &headers, 0);
            assert_eq!(pause, want.map(Duration::from_millis), "{code} {retry_after:?}");
        }
    }
}
