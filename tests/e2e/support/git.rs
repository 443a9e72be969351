use std::fs;
use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::serve::{Listener, ListenerExt};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;

/// One repository behind the real `git http-backend`, on loopback. Its branch is `main`.
///
/// It has a thread of its own, so a test may block while a child process fetches from it.
pub struct GitServer {
    origin: String,
    shared: Arc<Shared>,
    _stop_on_drop: oneshot::Sender<()>,
}

#[derive(Clone, Debug)]
pub struct GitRequest {
    pub authorization: Option<String>,
    pub cookie: Option<String>,
    pub asks_for_pack: bool,
}

struct Shared {
    folder: TempDir,
    behaviour: Mutex<Behaviour>,
    requests: Mutex<Vec<GitRequest>>,
    pack_bytes: Mutex<usize>,
}

#[derive(Clone, Default)]
struct Behaviour {
    authorization: Option<String>,
    redirect_origin: Option<String>,
    old_protocol: bool,
    cut_packs: bool,
}

impl GitServer {
    /// The repository is empty until the first [`Self::commit`].
    pub fn start() -> Self {
        Self::listen(None)
    }

    /// Also returns the PEM certificate that a client has to trust.
    pub fn start_with_tls() -> (Self, String) {
        Self::start_with_tls_for(None)
    }

    /// With a `client`, only its owner may connect.
    pub fn start_with_tls_for(client: Option<&CertificateDer>) -> (Self, String) {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
        #[allow(deprecated, reason = "ring is the only provider in the build")]
        let config = rustls::ServerConfig::builder();
        let provider = config.crypto_provider().clone();
        let config = config.with_client_cert_verifier(client.map_or_else(
            WebPkiClientVerifier::no_client_auth,
            |client| {
                let mut roots = rustls::RootCertStore::empty();
                roots.add(client.clone()).unwrap();
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build().unwrap()
            },
        ));
        let config = config.with_single_cert(vec![issued.cert.der().clone()], key).unwrap();
        (Self::listen(Some(Arc::new(config).into())), issued.cert.pem())
    }

    fn listen(tls: Option<TlsAcceptor>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let shared = Arc::new(Shared {
            folder,
            behaviour: Mutex::default(),
            requests: Mutex::default(),
            pack_bytes: Mutex::default(),
        });
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let origin = format!("{scheme}://{}", listener.local_addr().unwrap());
        let router = axum::Router::new().fallback(answer).with_state(shared.clone());
        let (stop, stopped) = oneshot::channel();
        std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                let listener = TcpListener::from_std(listener).unwrap();
                match tls {
                    Some(acceptor) => {
                        tokio::spawn(axum::serve(TlsListener(listener, acceptor), router).into_future())
                    }
                    None => {
                        let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
                        tokio::spawn(axum::serve(listener, router).into_future())
                    }
                };
                let _ = stopped.await;
            });
        });
        let server = Self { origin, shared, _stop_on_drop: stop };
        fs::create_dir(server.work_tree()).unwrap();
        server.git(&["init", "--initial-branch=main"]);
        server
    }

    pub fn url(&self) -> String {
        format!("{}/repository", self.origin)
    }

    pub fn work_tree(&self) -> PathBuf {
        self.shared.folder.path().join("repository")
    }

    /// Writes or, for `None`, removes the files, commits the work tree and returns the commit's hash.
    pub fn commit(&self, files: &[(&str, Option<&str>)]) -> String {
        for (path, text) in files {
            let path = self.work_tree().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            text.map_or_else(|| fs::remove_file(&path), |text| fs::write(&path, text)).unwrap();
        }
        self.git(&["add", "--all", "--force"]);
        self.git(&["commit", "--allow-empty", "--message=Change the files\n\nWith a body."]);
        self.git(&["rev-parse", "HEAD"])
    }

    /// Commits a submodule without fetching it, and returns the commit's hash.
    pub fn link_submodule(&self, path: &str, url: &str, commit: &str) -> String {
        for (key, value) in [("path", path), ("url", url)] {
            self.git(&["config", "--file=.gitmodules", &format!("submodule.{path}.{key}"), value]);
        }
        fs::create_dir_all(self.work_tree().join(path)).unwrap();
        self.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},{path}")]);
        self.commit(&[])
    }

    /// Runs Git in the repository, expects success and returns the trimmed output.
    pub fn git(&self, arguments: &[&str]) -> String {
        self.git_with(&[], arguments)
    }

    pub fn git_with(&self, environment: &[(&str, &str)], arguments: &[&str]) -> String {
        let identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"];
        let output = git(&self.work_tree())
            .envs(environment.iter().copied())
            .args(identity)
            .args(arguments)
            .output()
            .unwrap();
        assert!(output.status.success(), "git {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    pub fn require_basic_auth(&self, username: &str, password: &str) {
        self.require_authorization(&format!(
            "Basic {}",
            BASE64_STANDARD.encode(format!("{username}:{password}"))
        ));
    }

    pub fn require_authorization(&self, header: &str) {
        self.shared.behaviour.lock().authorization = Some(header.into());
    }

    pub fn redirect_to(&self, other: &Self) {
        self.shared.behaviour.lock().redirect_origin = Some(other.origin.clone());
    }

    /// Acts as a server that does not know version 2 of Git's protocol.
    pub fn use_old_protocol(&self) {
        self.shared.behaviour.lock().old_protocol = true;
    }

    /// Drops the end of every pack, in a response that is complete as far as HTTP can tell.
    pub fn cut_packs(&self) {
        self.shared.behaviour.lock().cut_packs = true;
    }

    pub fn requests(&self) -> Vec<GitRequest> {
        self.shared.requests.lock().clone()
    }

    /// The size of all answers that held a pack.
    pub fn pack_bytes(&self) -> usize {
        *self.shared.pack_bytes.lock()
    }

    pub fn packs_requested(&self) -> usize {
        self.requests().iter().filter(|request| request.asks_for_pack).count()
    }
}

/// Without the configuration of whoever runs the tests.
fn git(directory: &Path) -> Command {
    let mut command = Command::new("git");
    command.current_dir(directory).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command.env("GIT_CONFIG_NOSYSTEM", "1");
    command
}

async fn answer(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap().to_owned());
    let (authorization, asks_for_pack) =
        (header("authorization"), body.windows(5).any(|word| word == b"want "));
    shared.requests.lock().push(GitRequest {
        authorization: authorization.clone(),
        cookie: header("cookie"),
        asks_for_pack,
    });
    let behaviour = shared.behaviour.lock().clone();
    if behaviour.authorization.is_some() && behaviour.authorization != authorization {
        return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Basic realm=\"git\"")])
            .into_response();
    }
    if let Some(origin) = behaviour.redirect_origin {
        return Redirect::temporary(&format!("{origin}{uri}")).into_response();
    }

    let mut backend = git(shared.folder.path());
    backend
        .arg("http-backend")
        .env("GIT_PROJECT_ROOT", shared.folder.path())
        .env("GIT_HTTP_EXPORT_ALL", "1")
        .env("GIT_PROTOCOL", header("git-protocol").filter(|_| !behaviour.old_protocol).unwrap_or_default())
        .env("REQUEST_METHOD", method.as_str())
        .env("PATH_INFO", uri.path())
        .env("QUERY_STRING", uri.query().unwrap_or_default())
        .env("CONTENT_TYPE", header("content-type").unwrap_or_default())
        .env("HTTP_CONTENT_ENCODING", header("content-encoding").unwrap_or_default());
    let mut output = tokio::task::spawn_blocking(move || run(backend, &body)).await.unwrap();
    *shared.pack_bytes.lock() += if asks_for_pack { output.len() } else { 0 };
    if behaviour.cut_packs && asks_for_pack {
        output.truncate(output.len() - 40);
    }
    cgi_response(&output)
}

fn run(mut command: Command, input: &[u8]) -> Vec<u8> {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    // The backend may answer without reading.
    let _ = child.stdin.take().unwrap().write_all(input);
    child.wait_with_output().unwrap().stdout
}

fn cgi_response(output: &[u8]) -> Response {
    let end = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap();
    let mut response = Response::builder();
    for line in str::from_utf8(&output[..end]).unwrap().lines() {
        response = match line.split_once(": ").unwrap() {
            ("Status", status) => response.status(&status[..3]),
            (name, value) => response.header(name, value),
        };
    }
    response.body(output[end + 4..].to_vec().into()).unwrap()
}

struct TlsListener(TcpListener, TlsAcceptor);

impl Listener for TlsListener {
    type Io = tokio_rustls::server::TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, address) = Listener::accept(&mut self.0).await;
            if let Ok(stream) = self.1.accept(stream).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}
