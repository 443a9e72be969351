//! Accepts connections from anyone, and keeps any caller from holding the others out.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use axum::serve::Listener;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, copy, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

/// With the largest body, this bounds the memory that callers can take.
const MOST_CONNECTIONS: usize = 64;
/// GitHub and GitLab wait no longer for an answer.
const LIFETIME: Duration = Duration::from_secs(10);
const BUFFER_BYTES: usize = 16 << 10;
/// The server would speak it, and then one connection could hold hundreds of bodies at once.
const START_OF_HTTP_2: [u8; 3] = *b"PRI";

/// When it is full, a newcomer is not turned away: an older connection is closed. So idle and slow
/// connections cost a real push nothing.
pub(super) struct Door {
    socket: TcpListener,
    /// The oldest first. Each task carries the bytes of one connection, which ends with it.
    open: Vec<(IpAddr, AbortOnDropHandle<()>)>,
}

impl Door {
    pub fn new(socket: TcpListener) -> Self {
        Self { socket, open: Vec::new() }
    }
}

impl Listener for Door {
    type Io = DuplexStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (DuplexStream, SocketAddr) {
        let (outside, peer) = Listener::accept(&mut self.socket).await;
        self.open.retain(|(_, carrying)| !carrying.is_finished());
        if self.open.len() >= MOST_CONNECTIONS {
            let peers = Vec::from_iter(self.open.iter().map(|(peer, _)| *peer));
            drop(self.open.remove(first_to_go(&peers)));
        }
        let (inside, served) = tokio::io::duplex(BUFFER_BYTES);
        let carrying = tokio::spawn(async { drop(timeout(LIFETIME, carry(outside, inside)).await) });
        self.open.push((peer.ip(), AbortOnDropHandle::new(carrying)));
        (served, peer)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

async fn carry(mut outside: TcpStream, mut inside: DuplexStream) -> io::Result<()> {
    outside.set_nodelay(true)?;
    let mut start = [0; START_OF_HTTP_2.len()];
    outside.read_exact(&mut start).await?;
    if start == START_OF_HTTP_2 {
        return Ok(());
    }
    inside.write_all(&start).await?;
    let ((mut from_caller, mut to_caller), (mut from_server, mut to_server)) =
        (outside.split(), tokio::io::split(inside));
    let request = async {
        // Closing with a refused body unread would reset the connection, and lose the answer.
        if copy(&mut from_caller, &mut to_server).await.is_err() {
            copy(&mut from_caller, &mut sink()).await?;
        }
        to_server.shutdown().await
    };
    let answer = async {
        copy(&mut from_server, &mut to_caller).await?;
        to_caller.shutdown().await
    };
    tokio::try_join!(request, answer).map(drop)
}

/// The oldest connection of the address that has the most.
fn first_to_go(peers: &[IpAddr]) -> usize {
    let mut counts = HashMap::<_, usize>::new();
    peers.iter().for_each(|peer| *counts.entry(peer).or_default() += 1);
    let most = counts.values().max();
    peers.iter().position(|peer| counts.get(peer) == most).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_http_1_reaches_the_server() {
        let mut door = Door::new(TcpListener::bind("127.0.0.1:0").await.unwrap());
        for (sent, passed) in [("PRI * HTTP/2.0\r\n", ""), ("POST /hook", "POST /hook")] {
            let mut caller = TcpStream::connect(door.local_addr().unwrap()).await.unwrap();
            caller.write_all(sent.as_bytes()).await.unwrap();
            caller.shutdown().await.unwrap();
            let mut received = String::new();
            door.accept().await.0.read_to_string(&mut received).await.unwrap();
            assert_eq!(received, passed);
        }
    }

    #[test]
    fn a_crowd_from_one_address_pushes_out_only_itself() {
        let peers = |hosts: &[u8]| Vec::from_iter(hosts.iter().map(|host| IpAddr::from([192, 0, 2, *host])));
        assert_eq!(first_to_go(&peers(&[1, 2, 3, 2])), 1);
        assert_eq!(first_to_go(&peers(&[1, 2, 3])), 0);
    }
}
