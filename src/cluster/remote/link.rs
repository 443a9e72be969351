//! The connection to one remote server. It logs each request in, and fails at once while the server
//! is silent, so that the users of a dead cluster do not keep the workers from everyone else.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::StreamExt;
use http::header::AUTHORIZATION;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::BodyExt;
use kube::client::Body;
use kube::config::{self, Kubeconfig};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout};
use url::Url;

use super::Error;
use super::exec::Plugin;
use crate::cause::root_cause;
use crate::cluster::connect;
use crate::credentials::ClusterLogin;
use crate::http_client;
use crate::source::http::is_this_machine;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// For the start of an answer, logging in included.
pub const ANSWER_DEADLINE: Duration = Duration::from_secs(30);
const PROBE_SPACING: Duration = Duration::from_secs(1);
/// For an answer, and for one event of a watch. A tenant may have chosen the server.
const MOST_BYTES: usize = 64 << 20;

/// Serialises to all that tells it from another.
#[derive(Default, Serialize)]
pub struct Server {
    pub address: String,
    pub is_loopback: bool,
    /// What its certificate must be for, if not the host of the address.
    pub name: Option<String>,
    pub proxy: Option<String>,
    pub skips_verification: bool,
    /// In PEM. Empty for the system's roots.
    pub authority: Vec<u8>,
    /// With its key, in PEM.
    pub client_certificate: Option<[Vec<u8>; 2]>,
}

#[derive(Serialize)]
pub enum Login {
    None,
    /// The value of the Authorization header.
    Fixed(String),
    Plugin(Plugin),
    #[serde(skip)]
    Provider(Arc<ClusterLogin>),
}

struct Link {
    kube: kube::Client,
    login: Login,
    is_silent: AtomicBool,
}

pub fn open(server: Server, login: Login) -> Result<kube::Client, Error> {
    // kube's errors quote the proxy's address, which may hold a password.
    let kube = connect(server.into_config()?).map_err(|error| match error {
        kube::Error::ProxyProtocolDisabled { .. } | kube::Error::ProxyProtocolUnsupported { .. } => {
            Error::Invalid("Lockstep supports only an HTTP or HTTPS proxy".into())
        }
        _ => Error::Invalid("the CA, client certificate, key or TLS server name cannot be used".into()),
    })?;
    Ok(Link::serve(kube, login))
}

impl Server {
    pub fn at(address: Url) -> Self {
        let is_loopback = is_this_machine(&address);
        Self { address: address.as_str().trim_end_matches('/').into(), is_loopback, ..Self::default() }
    }

    pub fn uses_tls(&self) -> bool {
        self.address.starts_with("https:")
    }

    fn into_config(self) -> Result<kube::Config, Error> {
        let invalid = |complaint: &str| Error::Invalid(complaint.into());
        let mut config =
            kube::Config::new(self.address.parse().map_err(|_| invalid("the address is not valid"))?);
        config.proxy_url = match &self.proxy {
            Some(proxy) => Some(proxy.parse().map_err(|_| invalid("proxy-url is not a URL"))?),
            None if self.is_loopback || !self.uses_tls() => None,
            None => {
                ambient_proxy(&self.address).map_err(|_| invalid("HTTPS_PROXY or NO_PROXY is not valid"))?
            }
        };
        if !self.authority.is_empty() {
            let roots = CertificateDer::pem_slice_iter(&self.authority).flatten().map(|root| root.to_vec());
            let roots = Some(Vec::from_iter(roots)).filter(|roots| !roots.is_empty());
            config.root_cert = Some(roots.ok_or_else(|| invalid("the CA holds no certificate in PEM"))?);
        }
        if let Some([certificate, key]) = self.client_certificate {
            config.auth_info.client_certificate_data = Some(STANDARD.encode(certificate));
            config.auth_info.client_key_data = Some(STANDARD.encode(key).into());
        }
        config.tls_server_name = self.name;
        config.accept_invalid_certs = self.skips_verification;
        config.connect_timeout = Some(CONNECT_DEADLINE);

        Ok(config)
    }
}

/// The operator's way out of the Pod, by `HTTPS_PROXY` and `NO_PROXY`. kube reads these only for a kubeconfig.
fn ambient_proxy(address: &str) -> Result<Option<http::Uri>, config::KubeconfigError> {
    let cluster = Some(config::Cluster { server: Some(address.into()), ..Default::default() });
    let bare = Kubeconfig {
        clusters: vec![config::NamedCluster { cluster, ..Default::default() }],
        contexts: vec![config::NamedContext { context: Some(Default::default()), ..Default::default() }],
        current_context: Some(String::new()),
        ..Default::default()
    };
    Ok(kube::Config::try_from(bare)?.proxy_url)
}

impl Login {
    async fn header(&self) -> Result<Option<HeaderValue>, String> {
        let value = match self {
            Self::None => return Ok(None),
            Self::Fixed(value) => value.clone(),
            Self::Plugin(plugin) => format!("Bearer {}", *plugin.token().await?),
            Self::Provider(login) => format!("Bearer {}", *login.token().await.map_err(|error| error.0)?),
        };
        Ok(Some(http_client::sensitive(value.as_bytes()).ok_or("the token cannot be sent in a header")?))
    }

    async fn forget_token(&self) {
        match self {
            Self::Plugin(plugin) => plugin.forget_token().await,
            Self::Provider(login) => login.forget_tokens(),
            Self::None | Self::Fixed(_) => {}
        }
    }
}

impl Link {
    fn serve(kube: kube::Client, login: Login) -> kube::Client {
        let link = Arc::new(Self { kube, login, is_silent: AtomicBool::new(false) });
        kube::Client::new(tower::service_fn(move |request| link.clone().send(request)), "default")
    }

    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<axum::body::Body>, String> {
        if self.is_silent.load(Ordering::Relaxed) {
            return Err("it has stopped answering".into());
        }
        let is_watch =
            request.uri().query().is_some_and(|query| query.split('&').any(|it| it == "watch=true"));
        let (answer, is_silent) = self.exchange(request).await;
        if is_silent && !self.is_silent.swap(true, Ordering::Relaxed) {
            tokio::spawn(Self::probe(Arc::downgrade(&self)));
        }
        answer.map(|response| {
            let has_lines = is_watch && response.status().is_success();
            response.map(|body| bounded(body, has_lines))
        })
    }

    /// Also tells whether it failed slowly. A quick failure holds nobody up, and says more than silence.
    async fn exchange(&self, mut request: Request<Body>) -> (Result<Response<Body>, String>, bool) {
        let exchange = async {
            let header = self.login.header().await.map_err(|cause| format!("cannot log in: {cause}"))?;
            request.headers_mut().extend(header.map(|header| (AUTHORIZATION, header)));
            let response = self.kube.send(request).await.map_err(|error| root_cause(&error))?;
            if response.status() == StatusCode::UNAUTHORIZED {
                self.login.forget_token().await;
            }
            Ok(response)
        };
        let began = Instant::now();
        let late = |_| Err(format!("no answer within {}s", ANSWER_DEADLINE.as_secs()));
        let answer = timeout(ANSWER_DEADLINE, exchange).await.unwrap_or_else(late);
        let is_silent = answer.is_err() && began.elapsed() >= CONNECT_DEADLINE;
        (answer, is_silent)
    }

    async fn probe(link: Weak<Self>) {
        while let Some(link) = link.upgrade() {
            let mut request = Request::new(Body::empty());
            *request.uri_mut() = http::Uri::from_static("/version");
            if let (_, false) = link.exchange(request).await {
                return link.is_silent.store(false, Ordering::Relaxed);
            }
            sleep(PROBE_SPACING).await;
        }
    }
}

/// With `has_lines`, the limit is for each line.
fn bounded(body: Body, has_lines: bool) -> axum::body::Body {
    let mut length = 0;
    axum::body::Body::from_stream(body.into_data_stream().map(move |chunk| {
        let chunk = chunk.map_err(|error| root_cause(&error))?;
        let last_break = memchr::memrchr(b'\n', &chunk).filter(|_| has_lines);
        length = last_break.map_or(length + chunk.len(), |at| chunk.len() - at);
        if length > MOST_BYTES {
            Err(format!("its answer exceeds {} MiB", MOST_BYTES >> 20))
        } else {
            Ok(chunk)
        }
    }))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use super::*;
    use crate::cluster::Cluster;

    #[tokio::test(start_paused = true)]
    async fn a_silent_server_costs_one_wait_and_is_used_again_when_it_answers() {
        let (answers, asked) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
        let state = (answers.clone(), asked.clone());
        let server = tower::service_fn(move |_: Request<Body>| {
            state.1.fetch_add(1, Ordering::Relaxed);
            let answers = state.0.load(Ordering::Relaxed);
            async move {
                if !answers {
                    std::future::pending::<()>().await;
                }
                Ok::<_, String>(Response::new(Body::empty()))
            }
        });
        let client = Cluster::new(Link::serve(kube::Client::new(server, ""), Login::None)).client;
        assert!(client.ping().await.unwrap_err().to_string().contains("no answer within 30s"));
        for _ in 0..20 {
            assert!(client.ping().await.unwrap_err().to_string().contains("stopped answering"));
        }
        assert!(asked.load(Ordering::Relaxed) <= 2, "only the first request and a probe are sent");
        answers.store(true, Ordering::Relaxed);
        sleep(ANSWER_DEADLINE + 2 * PROBE_SPACING).await;
        client.ping().await.unwrap();
    }

    #[tokio::test]
    async fn an_answer_has_a_limit_and_a_watch_has_one_for_each_event() {
        let line = bytes::Bytes::from([vec![b' '; MOST_BYTES / 4], vec![b'\n']].concat());
        for (path, chunk, is_read) in [
            ("/api/v1/pods?limit=100", line.clone(), false),
            ("/api/v1/pods?&watch=true", line.clone(), true),
            ("/api/v1/pods?&watch=true", line.slice(..line.len() - 1), false),
        ] {
            let server = tower::service_fn(move |_: Request<Body>| {
                let chunks = futures::stream::repeat(Ok::<_, String>(chunk.clone())).take(5);
                async { Ok::<_, String>(Response::new(axum::body::Body::from_stream(chunks))) }
            });
            let kube = Link::serve(kube::Client::new(server, ""), Login::None);
            let answer = kube.send(Request::get(path).body(Body::empty()).unwrap()).await.unwrap();
            let error = answer.into_body().collect().await.err().map(|error| root_cause(&error));
            assert_eq!(error.as_deref(), (!is_read).then_some("its answer exceeds 64 MiB"), "{path}");
        }
    }
}
