//! The endpoint for webhooks, which wakes the sources that a push concerns.
//!
//! A body only says where to look. What is deployed always comes from the source's own remote.

mod door;
mod payload;
mod proof;
mod target;
mod waking;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONNECTION;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::post;
use futures::future::join_all;
use tokio::time::Instant;

use crate::api::git_repository::GitRepository;
use crate::api::oci_repository::OciRepository;
use crate::api::rsync::{RepoSync, RootSync};
use crate::bucket::Bucket;
use crate::cluster::{self, Cluster, Kind};
use crate::http_client::{BodyError, Bounded};
use crate::manager::{OptionalKind, server};
use door::Door;
use proof::{Proof, Secret};
use target::{Push, Target};
use waking::Alarms;

const LARGEST_BODY: u64 = 2 << 20;

/// Refusals beyond this rate are answered late and not logged. They never count against a real push.
const REFUSALS_IN_A_BURST: u32 = 20;
const REFUSAL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, clap::Args)]
#[group(id = "push-options")]
pub struct Options {
    /// Where to take webhooks from GitHub, GitLab and others, at /hook [default: nowhere]
    #[arg(long, value_name = "HOST:PORT", requires = "push_secret_file")]
    pub push_addr: Option<String>,
    /// The file that holds their secret
    #[arg(long, value_name = "FILE", requires = "push_addr")]
    pub push_secret_file: Option<PathBuf>,
}

type Answer = (StatusCode, String);

struct Endpoint {
    /// Read for each request, so that a new secret needs no restart.
    secret_file: PathBuf,
    kinds: Vec<OptionalKind<Target>>,
    alarms: Alarms,
    refusals: Bucket,
}

/// Listens at once, and serves for as long as the returned future runs. It needs no Lease.
pub async fn start(
    cluster: &Cluster,
    address: &str,
    secret_file: PathBuf,
    wakes_rsyncs: bool,
) -> io::Result<impl Future<Output = ()> + use<>> {
    Secret::read(&secret_file).await?;
    let door = Door::new(server::listen(address).await?);
    let mut kinds = vec![Kind::namespaced::<GitRepository>(), Kind::namespaced::<OciRepository>()];
    if wakes_rsyncs {
        kinds.extend([Kind::namespaced::<RootSync>(), Kind::namespaced::<RepoSync>()]);
    }
    let endpoint = Arc::new(Endpoint {
        secret_file,
        kinds: kinds.into_iter().map(|kind| OptionalKind::follow(cluster, kind)).collect(),
        alarms: Alarms::default(),
        refusals: Bucket::new(REFUSALS_IN_A_BURST, REFUSAL_INTERVAL),
    });
    let router = axum::Router::new().route("/hook", post(receive)).layer(map_response(closing));
    let serving = axum::serve(door, router.with_state(endpoint.clone())).into_future();
    let client = cluster.client.with_own_budget();
    Ok(async move { drop(tokio::join!(serving, endpoint.alarms.ring(client))) })
}

/// A connection that a proxy kept could reach the end of its lifetime in the middle of a later request.
async fn closing(mut response: Response) -> Response {
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}

async fn receive(State(endpoint): State<Arc<Endpoint>>, headers: HeaderMap, body: Body) -> Answer {
    match endpoint.admit(&headers, body).await.map(|body| payload::pushes(&body)) {
        Ok(Some(pushes)) => endpoint.wake(&pushes).await,
        Ok(None) => answer(StatusCode::BAD_REQUEST, "the body is not a JSON object"),
        Err(refusal) => endpoint.refuse(refusal).await,
    }
}

impl Endpoint {
    async fn admit(&self, headers: &HeaderMap, body: Body) -> Result<Vec<u8>, Answer> {
        let unproven = || answer(StatusCode::UNAUTHORIZED, "the signature or token is missing or wrong");
        let proof = Proof::of(headers).ok_or_else(unproven)?;
        let body = Bounded::new(body, LARGEST_BODY).read_to_end().await.map_err(|error| match error {
            BodyError::TooLarge => {
                answer(StatusCode::PAYLOAD_TOO_LARGE, &format!("the body exceeds {LARGEST_BODY} bytes"))
            }
            BodyError::Cut(_) => answer(StatusCode::BAD_REQUEST, "the body is incomplete"),
        })?;
        let secret = Secret::read(&self.secret_file).await;
        let secret = secret.map_err(|error| answer(StatusCode::SERVICE_UNAVAILABLE, &error.to_string()))?;
        if secret.accepts(&proof, &body) { Ok(body) } else { Err(unproven()) }
    }

    /// The caller is a stranger, so a fault of ours is told only to the log.
    async fn refuse(&self, (status, reason): Answer) -> Answer {
        if !self.refusals.try_take(Instant::now()) {
            tokio::time::sleep(REFUSAL_INTERVAL).await;
            return answer(
                StatusCode::TOO_MANY_REQUESTS,
                "too many requests were refused, and so is this one",
            );
        }
        tracing::warn!(reason = reason.trim_end(), "Refused a webhook");
        (status, if status.is_server_error() { String::new() } else { reason })
    }

    /// One kind that cannot be read holds up no other.
    async fn wake(&self, pushes: &[Push]) -> Answer {
        if pushes.is_empty() {
            return answer(StatusCode::OK, "ignored: the event names no push");
        }
        let counts = join_all(self.kinds.iter().map(|kind| self.wake_of_kind(kind, pushes))).await;
        match counts.into_iter().sum::<Option<usize>>() {
            Some(count) => answer(StatusCode::ACCEPTED, &format!("sources to wake: {count}")),
            None => answer(StatusCode::SERVICE_UNAVAILABLE, "not all sources could be listed"),
        }
    }

    async fn wake_of_kind(&self, followed: &OptionalKind<Target>, pushes: &[Push]) -> Option<usize> {
        let kind = followed.kind();
        let report = |error: &cluster::Error| tracing::error!(kind = kind.name, %error, "Cannot list the sources for a push");
        let mut sources = followed.read().await.inspect_err(report).ok()?;
        sources.retain(|source| pushes.iter().any(|push| source.is_concerned_by(push)));
        self.alarms.add(sources.iter().map(|source| (kind.clone(), source.key.clone())));
        Some(sources.len())
    }
}

fn answer(status: StatusCode, text: &str) -> Answer {
    (status, format!("{text}\n"))
}
