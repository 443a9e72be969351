//! Posts events to Flux's notification-controller, in order, so that a commit's last status wins.

use std::time::Duration;

use serde_json::{Value, json};
use url::Url;

use super::{Occurrence, Queue};
use crate::source::http::{Clients, Redirects};

const TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_SECONDS: [u64; 4] = [1, 2, 4, 8];

pub async fn post_all(url: Url, mut queue: Queue) {
    let client = match Clients::new(Redirects::Follow).custom(&url, |builder| builder.timeout(TIMEOUT)).await
    {
        Ok(client) => client,
        Err(error) => return tracing::error!(%error, "Cannot post events"),
    };
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    while let Some(occurrence) = queue.recv().await {
        let Occurrence { subject, event, time } = &*occurrence;
        let body = json!({
            "involvedObject": subject,
            "severity": event.severity,
            "timestamp": time,
            "message": event.message,
            "reason": event.reason,
            "metadata": event.metadata,
            "reportingController": subject.component,
            "reportingInstance": host,
        });
        if let Err(error) = post(&client, &url, &body).await {
            tracing::warn!(error = %error.without_url(), reason = event.reason, "Cannot post an event");
        }
    }
}

async fn post(client: &reqwest::Client, url: &Url, body: &Value) -> reqwest::Result<()> {
    let mut delays = RETRY_SECONDS.into_iter();
    loop {
        let answer =
            client.post(url.clone()).json(body).send().await.and_then(reqwest::Response::error_for_status);
        let Err(error) = answer else { return Ok(()) };
        match (error.status().map(|status| status.as_u16()), delays.next()) {
            // The receiver's way of saying that it has had this event already.
            (Some(429), _) => return Ok(()),
            (Some(400..500), _) | (_, None) => return Err(error),
            (_, Some(seconds)) => tokio::time::sleep(Duration::from_secs(seconds)).await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use axum::http::StatusCode;
    use parking_lot::Mutex;

    use super::*;

    #[tokio::test]
    async fn only_a_fault_of_the_receiver_is_retried_and_a_duplicate_is_no_failure() {
        crate::source::http::install_tls_provider();
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        for (answers, succeeds) in [(vec![202, 503], true), (vec![400], false), (vec![429], true)] {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}/", listener.local_addr().unwrap()).parse().unwrap();
            // Taken from the end. One request too many panics.
            let answers = Arc::new(Mutex::new(answers));
            let left = answers.clone();
            let answer = async move || StatusCode::from_u16(left.lock().pop().unwrap()).unwrap();
            tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
            let outcome = post(&client, &url, &json!({})).await.map_err(|error| error.status());
            assert_eq!(outcome, if succeeds { Ok(()) } else { Err(Some(StatusCode::BAD_REQUEST)) });
            assert!(answers.lock().is_empty());
        }
    }
}
