//! A TLS listener whose certificate is whatever its files hold when a client connects.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use zeroize::Zeroizing;

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);

/// The chain and the key, in PEM.
type Files = (Vec<u8>, Zeroizing<Vec<u8>>);

pub struct Certificate {
    folder: PathBuf,
    /// As last read, even if they were of no use.
    files: Result<Files, String>,
    acceptor: TlsAcceptor,
}

impl Certificate {
    pub fn load(folder: &Path) -> Result<Self, String> {
        let files = read(folder)?;
        Ok(Self { folder: folder.into(), acceptor: acceptor(folder, &files)?, files: Ok(files) })
    }

    /// The old pair stays in use while the files are missing, or only one has been replaced.
    /// The API server keeps its connections, so reading two small files for each costs nothing.
    fn current(&mut self) -> TlsAcceptor {
        let files = read(&self.folder);
        if files != self.files {
            match files.as_ref().map_err(String::clone).and_then(|files| acceptor(&self.folder, files)) {
                Ok(acceptor) => {
                    tracing::info!("Loaded a new certificate for the webhooks");
                    self.acceptor = acceptor;
                }
                Err(error) => tracing::warn!(error, "Keeping the old certificate for the webhooks"),
            }
            self.files = files;
        }
        self.acceptor.clone()
    }
}

fn read(folder: &Path) -> Result<Files, String> {
    let read = |name| {
        let path = folder.join(name);
        std::fs::read(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))
    };
    Ok((read("tls.crt")?, read("tls.key")?.into()))
}

fn acceptor(folder: &Path, (chain, key): &Files) -> Result<TlsAcceptor, String> {
    let unusable = |fault: &str| format!("cannot use the certificate in {}: {fault}", folder.display());
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>();
    let chain = chain.map_err(|_| unusable("tls.crt is not PEM"))?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| unusable("tls.key holds no key in PEM"))?;
    let provider = CryptoProvider::get_default().ok_or("no TLS provider is installed")?.clone();
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    Ok(Arc::new(config.map_err(|error| unusable(&error.to_string()))?).into())
}

pub struct Listener {
    socket: TcpListener,
    certificate: Certificate,
    /// Each is a task, so that a silent client holds up no other.
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl Listener {
    pub fn new(socket: TcpListener, certificate: Certificate) -> Self {
        Self { socket, certificate, handshakes: JoinSet::new() }
    }
}

impl axum::serve::Listener for Listener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = axum::serve::Listener::accept(&mut self.socket) => {
                    // Without it, an answer in two records waits 40 ms for an acknowledgement.
                    let _ = stream.set_nodelay(true);
                    let handshake = tokio::time::timeout(HANDSHAKE_DEADLINE, self.certificate.current().accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = ended {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}
