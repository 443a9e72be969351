//! The HTTP client under every request and watch.

use std::time::Duration;

use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use tower::{BoxError, ServiceBuilder};

/// Each watch has a connection, and hyper would let each keep 400 KiB. It also limits an answer's headers.
const LARGEST_BUFFER: usize = 32 << 10;

/// Keeps a quiet connection known to NAT gateways, and finds a lost one in half a minute.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(15);
const KEEPALIVE_SPACING: Duration = Duration::from_secs(5);
const KEEPALIVE_TRIES: u32 = 3;

/// kube's client, with settings that its builder does not offer. Through a proxy it has kube's own.
pub fn connect(mut config: kube::Config) -> kube::Result<kube::Client> {
    // Our client repeats a request itself, and only when the server asks for that.
    config.default_retry = false;
    if config.proxy_url.is_some() {
        return config.try_into();
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    tcp.set_keepalive(Some(KEEPALIVE_AFTER));
    tcp.set_keepalive_interval(Some(KEEPALIVE_SPACING));
    tcp.set_keepalive_retries(Some(KEEPALIVE_TRIES));
    let http: Client<_, Body> = Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .http1_max_buf_size(LARGEST_BUFFER)
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(kube::Client::new(service, config.default_namespace))
}
