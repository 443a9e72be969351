//! `git-upload-pack` on the other end of an SSH connection, as the pipes that gix expects.

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use gix::protocol::transport::Protocol;
use gix::protocol::transport::client::blocking_io::Transport;
use gix::protocol::transport::client::git::{ConnectMode, blocking_io::Connection};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use percent_encoding::percent_decode_str;
use russh::client::{self, Config, Handle, Msg};
use russh::keys::ssh_key::Kdf;
use russh::keys::{PrivateKey, PrivateKeyWithHashAlg, PublicKeyOrCertificate, decode_secret_key};
use russh::{Channel, ChannelMsg, Disconnect, Preferred};
use tokio::net::TcpStream;
use tower::ServiceExt;
use url::Url;

use super::known_hosts::KnownHosts;
use super::line::Line;
use super::{Error, InvalidRemote, Remote, Secret, login};
use crate::cause::root_cause;

/// `ssh-keygen` takes 16 or 24. No timeout can interrupt them.
const MOST_KEY_ROUNDS: u32 = 2048;
const LONGEST_COMPLAINT: usize = 1024;
const LONGEST_GOODBYE: Duration = Duration::from_secs(2);
const SOCKS_PORT: u16 = 1080;

pub(super) fn decode_key(identity: &[u8], passphrase: Option<&Secret>) -> Result<PrivateKey, InvalidRemote> {
    let text = String::from_utf8_lossy(identity.trim_ascii());
    let text = text.trim_start_matches('\u{feff}');
    let refusal = |why| Err(InvalidRemote::Identity(why));
    let is_costly =
        |key: PrivateKey| matches!(key.kdf(), Kdf::Bcrypt { rounds, .. } if *rounds > MOST_KEY_ROUNDS);
    // The other formats set no bound on the work that their passphrase takes.
    let is_usual = text.starts_with("-----BEGIN ") && !text.contains("BEGIN ENCRYPTED");
    let parsed = PrivateKey::from_openssh(text).ok();
    let is_encrypted = parsed.as_ref().is_some_and(PrivateKey::is_encrypted) || text.contains("DEK-Info:");
    let unreadable = "is not a private key in OpenSSH's format or in PEM";
    match passphrase.filter(|_| is_encrypted) {
        _ if !is_usual || (parsed.is_none() && text.contains("BEGIN OPENSSH")) => refusal(unreadable),
        _ if parsed.is_some_and(is_costly) => refusal("takes more than 2048 rounds to decrypt"),
        None if is_encrypted => refusal("is encrypted, and there is no password for it"),
        None => decode_secret_key(text, None).or_else(|_| refusal(unreadable)),
        Some(passphrase) => decode_secret_key(text, Some(&String::from_utf8_lossy(passphrase)))
            .or_else(|_| refusal("cannot be decrypted with its password")),
    }
}

pub(super) fn connect(
    line: &Line,
    remote: &Remote,
    key: Arc<PrivateKey>,
    known_hosts: KnownHosts,
) -> Result<Box<dyn Transport>, Error> {
    let link = Some(line.wait(Link::open(remote, key, known_hosts))??);
    let (unsent, unread, complaint) = Default::default();
    let pipe = Pipe(Rc::new(RefCell::new(PipeState { line: line.clone(), link, unsent, unread, complaint })));
    let no_host = None::<(&str, _)>;
    Ok(Box::new(Connection::new(pipe.clone(), pipe, Protocol::V2, "", no_host, ConnectMode::Process, false)))
}

impl From<russh::Error> for Error {
    fn from(error: russh::Error) -> Self {
        Self::Transfer(format!("SSH: {}", root_cause(&error)))
    }
}

impl client::Handler for KnownHosts {
    type Error = Error;

    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool, Error> {
        let checked = match shown {
            PublicKeyOrCertificate::PublicKey { key, .. } => self.check(key.key_data(), None),
            PublicKeyOrCertificate::Certificate(it) => self.check(it.public_key(), Some(it)),
        };
        checked.map(|()| true).map_err(|untrusted| Error::Transfer(untrusted.to_string()))
    }
}

/// russh serves a connection from a task of its own, which a silent server would keep forever.
struct CloseOnDrop(std::net::TcpStream);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

struct Link {
    session: Handle<KnownHosts>,
    channel: Channel<Msg>,
    _socket: CloseOnDrop,
}

impl Link {
    async fn open(remote: &Remote, key: Arc<PrivateKey>, known_hosts: KnownHosts) -> Result<Self, Error> {
        let stream = match &remote.route.proxy {
            Some(proxy) => tunnel(proxy.url(), &remote.url, known_hosts.port).await?,
            None => TcpStream::connect((known_hosts.host.as_str(), known_hosts.port)).await?,
        };
        stream.set_nodelay(true)?;
        let _socket = CloseOnDrop(stream.into_std()?);
        let stream = TcpStream::from_std(_socket.0.try_clone()?)?;
        let mut session = client::connect_stream(Arc::new(config(&known_hosts)), stream, known_hosts).await?;
        let hash =
            if key.algorithm().is_rsa() { session.best_supported_rsa_hash().await?.flatten() } else { None };
        let user = remote.ssh_user();
        if !session.authenticate_publickey(&user, PrivateKeyWithHashAlg::new(key, hash)).await?.success() {
            return Err(Error::Transfer("the server refuses the SSH key".into()));
        }
        let channel = session.channel_open_session().await?;
        // A server that ignores this speaks the older protocol.
        channel.set_env(false, "GIT_PROTOCOL", "version=2").await?;
        channel.exec(true, format!("git-upload-pack {}", quoted(&remote.ssh_path()))).await?;
        Ok(Self { session, channel, _socket })
    }

    /// Without this the server would log a broken connection at every check.
    async fn say_goodbye(mut self) -> Result<(), russh::Error> {
        let _ = self.channel.data_bytes(&b"0000"[..]).await;
        let _ = self.channel.eof().await;
        while !matches!(self.channel.wait().await, None | Some(ChannelMsg::Close)) {}
        self.session.disconnect(Disconnect::ByApplication, "", "").await?;
        let _ = self.session.await;
        Ok(())
    }
}

fn config(known_hosts: &KnownHosts) -> Config {
    let mut algorithms = Preferred::DEFAULT.key.to_vec();
    algorithms.sort_by_key(|algorithm| !known_hosts.has_key_for(algorithm));
    let certified = if known_hosts.has_authority() { algorithms.clone() } else { Vec::new() };
    let preferred =
        Preferred { key: algorithms.into(), host_key_certificates: certified.into(), ..Preferred::DEFAULT };
    let mut config = Config::default();
    config.preferred = preferred;
    config
}

/// For the server's shell, as Git does it.
fn quoted(path: &str) -> String {
    format!("'{}'", path.replace('\'', r"'\''").replace('!', r"'\!'"))
}

async fn tunnel(proxy: &Url, server: &Url, port: u16) -> Result<TcpStream, Error> {
    let failed = |cause: String| Error::Transfer(format!("cannot pass through the proxy: {cause}"));
    let address = |url: &Url, port| {
        let parsed = format!("http://{}:{port}", url.host_str().unwrap_or_default()).parse::<http::Uri>();
        parsed.map_err(|error| failed(error.to_string()))
    };
    let (near, far) =
        (address(proxy, proxy.port_or_known_default().unwrap_or(SOCKS_PORT))?, address(server, port)?);
    let [user, password] = [proxy.username(), proxy.password().unwrap_or_default()]
        .map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned());
    let stream = match proxy.scheme() {
        "https" => return Err(InvalidRemote::SshProxy.into()),
        "http" => {
            let mut tunnel = Tunnel::new(near, HttpConnector::new());
            if !user.is_empty() {
                tunnel = tunnel.with_auth(login::basic(user.as_bytes(), password.as_bytes())?);
            }
            tunnel.oneshot(far).await.map_err(|error| root_cause(&error))
        }
        _ => {
            let socks = SocksV5::new(near, HttpConnector::new());
            let socks = if user.is_empty() { socks } else { socks.with_auth(user, password) };
            socks.oneshot(far).await.map_err(|error| root_cause(&error))
        }
    };
    Ok(stream.map_err(failed)?.into_inner())
}

/// Both directions. What is written leaves with the next read, in one piece.
#[derive(Clone)]
struct Pipe(Rc<RefCell<PipeState>>);

struct PipeState {
    line: Line,
    /// Until it is dropped.
    link: Option<Link>,
    unsent: Vec<u8>,
    unread: Bytes,
    /// The start of the command's standard error.
    complaint: Vec<u8>,
}

impl PipeState {
    fn receive(&mut self) -> io::Result<()> {
        let channel = &mut self.link.as_mut().ok_or(io::ErrorKind::NotConnected)?.channel;
        if !self.unsent.is_empty() {
            // If the command has ended, what it said last is the better error.
            let _ = self.line.wait(channel.data_bytes(std::mem::take(&mut self.unsent)))?;
        }
        match self.line.wait(channel.wait())? {
            Some(ChannelMsg::Data { data }) => {
                self.line.count_received(data.len())?;
                self.unread = data;
            }
            Some(ChannelMsg::ExtendedData { data, .. }) => {
                self.complaint.extend(data.iter().take(LONGEST_COMPLAINT - self.complaint.len()));
            }
            Some(ChannelMsg::Failure) => {
                return Err(io::Error::other("the server refuses to run git-upload-pack"));
            }
            Some(ChannelMsg::Close) | None => {
                let complaint = String::from_utf8_lossy(&self.complaint);
                return Err(io::Error::other(match Vec::from_iter(complaint.split_whitespace()).join(" ") {
                    words if words.is_empty() => "the server closed the connection".into(),
                    words => format!("the server reports: {words}"),
                }));
            }
            Some(_) => {}
        }
        Ok(())
    }
}

impl Drop for PipeState {
    fn drop(&mut self) {
        if let Some(link) = self.link.take() {
            self.line
                .runtime()
                .spawn(async { tokio::time::timeout(LONGEST_GOODBYE, link.say_goodbye()).await });
        }
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut state = self.0.borrow_mut();
        while state.unread.is_empty() {
            state.receive()?;
        }
        (&mut state.unread).reader().read(buffer)
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().unsent.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
