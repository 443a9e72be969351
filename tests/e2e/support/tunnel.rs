use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

type Caller = BufReader<TcpStream>;

/// A proxy that speaks HTTP's `CONNECT` and SOCKS 5, wants a login, and reaches only 127.0.0.1.
pub struct Tunnel {
    pub address: String,
    passed: Arc<AtomicUsize>,
    _task: AbortOnDropHandle<()>,
}

impl Tunnel {
    pub const USER: &str = "proxy user";
    pub const PASSWORD: &str = "p@ss:hunter2";

    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, passed) = (listener.local_addr().unwrap().to_string(), Arc::<AtomicUsize>::default());
        let count = passed.clone();
        let task = tokio::spawn(async move {
            loop {
                tokio::spawn(relay(BufReader::new(listener.accept().await.unwrap().0), count.clone()));
            }
        });
        Self { address, passed, _task: AbortOnDropHandle::new(task) }
    }

    pub fn connections(&self) -> usize {
        self.passed.load(Ordering::SeqCst)
    }
}

async fn relay(mut caller: Caller, count: Arc<AtomicUsize>) -> io::Result<()> {
    let is_socks = caller.fill_buf().await?.first() == Some(&5);
    let port = if is_socks { socks(&mut caller).await? } else { connect(&mut caller).await? };
    let mut server = TcpStream::connect(("127.0.0.1", port.ok_or(io::ErrorKind::PermissionDenied)?)).await?;
    count.fetch_add(1, Ordering::SeqCst);
    tokio::io::copy_bidirectional(&mut caller, &mut server).await.map(drop)
}

async fn connect(caller: &mut Caller) -> io::Result<Option<u16>> {
    let mut head = String::new();
    while caller.read_line(&mut head).await? > 2 {}
    let is_let_in = head.contains(&BASE64_STANDARD.encode(format!("{}:{}", Tunnel::USER, Tunnel::PASSWORD)));
    caller.write_all(if is_let_in { b"HTTP/1.1 200 OK\r\n\r\n" } else { b"HTTP/1.1 407 No\r\n\r\n" }).await?;
    let port = head.strip_prefix("CONNECT 127.0.0.1:").and_then(|rest| rest.split(' ').next()?.parse().ok());
    Ok(port.filter(|_| is_let_in))
}

async fn socks(caller: &mut Caller) -> io::Result<Option<u16>> {
    async fn counted(caller: &mut Caller) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; caller.read_u8().await?.into()];
        caller.read_exact(&mut bytes).await.map(|_| bytes)
    }
    let (_version, _methods) = (caller.read_u8().await?, counted(caller).await?);
    caller.write_all(&[5, 2]).await?;
    let (_version, user, password) =
        (caller.read_u8().await?, counted(caller).await?, counted(caller).await?);
    let is_let_in = user == Tunnel::USER.as_bytes() && password == Tunnel::PASSWORD.as_bytes();
    caller.write_all(&[1, u8::from(!is_let_in)]).await?;
    let (_command, _address, port) =
        (caller.read_u32().await?, caller.read_u32().await?, caller.read_u16().await?);
    caller.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(is_let_in.then_some(port))
}
