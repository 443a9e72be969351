//! Serves `report` as a read-only page on the loopback interface.
//!
//! The page is static. It gets JSON, and puts it into the document only as text.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::extract::{Query, Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::uri::Authority;
use serde::Deserialize;
use serde_json::json;
use tokio::net::TcpListener;

use crate::cluster::Cluster;
use crate::manifest::ObjectId;
use crate::report::{self, Depth, Live, Reader, Role};

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// Path, media type and content.
const ASSETS: [(&str, &str, &str); 7] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/main.js", SCRIPT, include_str!("page/main.js")),
    ("/common.js", SCRIPT, include_str!("page/common.js")),
    ("/graph.js", SCRIPT, include_str!("page/graph.js")),
    ("/panel.js", SCRIPT, include_str!("page/panel.js")),
];

const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

#[derive(Debug, thiserror::Error)]
#[error("cannot serve the dashboard on 127.0.0.1:{0}: {1}")]
pub struct Error(u16, io::Error);

pub struct Dashboard {
    listener: TcpListener,
    address: SocketAddr,
    shown: Arc<Shown>,
}

struct Shown {
    cluster: Cluster,
    name: String,
    namespace: String,
    live: Live,
}

impl Dashboard {
    /// `name` is what the page calls the cluster. An empty namespace means all, and port 0 any.
    /// No request is made until the page is opened.
    pub async fn bind(cluster: &Cluster, name: &str, namespace: &str, port: u16) -> Result<Self, Error> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(|it| Error(port, it))?;
        let address = listener.local_addr().map_err(|it| Error(port, it))?;
        let live = Live::new(cluster, namespace);
        let shown = Shown { cluster: cluster.clone(), name: name.into(), namespace: namespace.into(), live };
        Ok(Self { listener, address, shown: shown.into() })
    }

    pub fn url(&self) -> String {
        format!("http://{}/", self.address)
    }

    /// Ends only with an error.
    pub async fn serve(self) -> Result<(), Error> {
        let mut router = Router::new().route("/api/overview", get(overview)).route("/api/unit", get(unit));
        for (path, media_type, content) in ASSETS {
            router = router.route(path, get(async move || ([(header::CONTENT_TYPE, media_type)], content)));
        }
        let router = router.layer(middleware::from_fn(guard)).with_state(self.shown);
        axum::serve(self.listener, router).await.map_err(|it| Error(self.address.port(), it))
    }
}

/// Another site can point its own name at 127.0.0.1, and its scripts could then read the answers. The port
/// may be any, so that a tunnel works.
async fn guard(request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_loopback = |host: Authority| {
        !host.as_str().contains('@')
            && ["127.0.0.1", "localhost", "[::1]"].iter().any(|it| host.host().eq_ignore_ascii_case(it))
    };
    let mut response = match host.is_some_and(is_loopback) {
        true => next.run(request).await,
        false => {
            (StatusCode::FORBIDDEN, "The dashboard answers only as 127.0.0.1 or localhost.\n").into_response()
        }
    };
    let headers =
        HEADERS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}

async fn overview(State(shown): State<Arc<Shown>>, headers: HeaderMap) -> Response {
    let body = match shown.live.overview().await {
        Ok(overview) => {
            json!({"cluster": shown.name, "namespace": shown.namespace, "overview": overview}).to_string()
        }
        Err(error) => return failure(&error),
    };
    let tag = format!("\"{}\"", blake3::hash(body.as_bytes()));
    if headers.get(header::IF_NONE_MATCH).is_some_and(|known| *known == tag) {
        return StatusCode::NOT_MODIFIED.into_response();
    }
    ([(header::CONTENT_TYPE, "application/json"), (header::ETAG, &tag)], body).into_response()
}

#[derive(Deserialize)]
struct Name {
    group: String,
    kind: String,
    namespace: String,
    name: String,
}

/// Only units: the page is no way to read any object with the caller's rights.
async fn unit(State(shown): State<Arc<Shown>>, Query(name): Query<Name>) -> Response {
    let id = ObjectId::new(&name.group, &name.kind, &name.namespace, &name.name);
    if Role::of(&id).is_none() || !(shown.namespace.is_empty() || shown.namespace == id.namespace) {
        return (StatusCode::NOT_FOUND, format!("{id} is not on this dashboard")).into_response();
    }
    match Reader::new(&shown.cluster).details(&id, Depth::Releases).await {
        Ok(details) => Json(details).into_response(),
        Err(error) => failure(&error),
    }
}

fn failure(error: &report::Error) -> Response {
    let is_absent = matches!(error, report::Error::NotFound { .. });
    (if is_absent { StatusCode::NOT_FOUND } else { StatusCode::BAD_GATEWAY }, error.to_string())
        .into_response()
}
