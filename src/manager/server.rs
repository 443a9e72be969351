//! The ports for probes and metrics.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use tokio::net::TcpListener;

use crate::cluster::Client;
use crate::metrics;

const PING_RETRY: Duration = Duration::from_secs(1);

/// Binds `host:port`. As in Go, `:port` means every interface.
pub async fn listen(address: &str) -> io::Result<TcpListener> {
    let bound = match address.strip_prefix(':').and_then(|port| port.parse::<u16>().ok()) {
        Some(port) => {
            let dual_stack_first: [SocketAddr; 2] =
                [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
            TcpListener::bind(&dual_stack_first[..]).await
        }
        None => TcpListener::bind(address).await,
    };
    bound.map_err(|error| io::Error::new(error.kind(), format!("cannot listen on {address}: {error}")))
}

pub async fn serve_metrics(listener: TcpListener) -> io::Result<()> {
    let page = async || {
        let text = metrics::encode().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
        Ok::<_, StatusCode>(([(CONTENT_TYPE, metrics::CONTENT_TYPE)], text))
    };
    axum::serve(listener, Router::new().route("/metrics", get(page))).await
}

/// `/readyz` fails until the API server has answered once.
pub async fn serve_probes(listener: TcpListener, client: Client) -> io::Result<()> {
    let reached = Arc::new(AtomicBool::new(false));
    let is_ready = reached.clone();
    let readiness = async move || match is_ready.load(Ordering::Relaxed) {
        true => (StatusCode::OK, "ok"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "the API server has not answered yet"),
    };
    let probes = Router::new().route("/healthz", get(async || "ok")).route("/readyz", get(readiness));
    let reach = async {
        while let Err(error) = client.ping().await {
            tracing::warn!(%error, "Not ready");
            tokio::time::sleep(PING_RETRY).await;
        }
        reached.store(true, Ordering::Relaxed);
        Ok(())
    };
    tokio::try_join!(axum::serve(listener, probes).into_future(), reach).map(drop)
}
