//! How the blocking thread of a fetch waits for the network, and how it is stopped.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::source::http::Clients;

/// For all that comes before a pack, which gix holds in memory: room for a million references.
const MAX_LISTING_BYTES: u64 = 128 << 20;

#[derive(Clone)]
pub(super) struct Line(Arc<State>);

struct State {
    runtime: Handle,
    clients: Arc<Clients>,
    stop_waiting: CancellationToken,
    stop_computing: AtomicBool,
    allowance: AtomicU64,
}

/// Tells the thread to give up, whether it waits for the network or indexes a pack.
pub(super) struct StopOnDrop(Line);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.0.stop_computing.store(true, Ordering::Relaxed);
        self.0.0.stop_waiting.cancel();
    }
}

impl Line {
    pub fn open(clients: Arc<Clients>) -> (Self, StopOnDrop) {
        let (stop_waiting, stop_computing, allowance) = Default::default();
        let line = Self(Arc::new(State {
            runtime: Handle::current(),
            clients,
            stop_waiting,
            stop_computing,
            allowance,
        }));
        (line.clone(), StopOnDrop(line))
    }

    pub fn runtime(&self) -> &Handle {
        &self.0.runtime
    }

    pub fn clients(&self) -> &Clients {
        &self.0.clients
    }

    pub fn stop_flag(&self) -> &AtomicBool {
        &self.0.stop_computing
    }

    pub fn may_continue(&self) -> io::Result<()> {
        if self.stop_flag().load(Ordering::Relaxed) { Err(stopped()) } else { Ok(()) }
    }

    pub fn wait<T>(&self, work: impl Future<Output = T>) -> io::Result<T> {
        self.0.runtime.block_on(self.0.stop_waiting.run_until_cancelled(work)).ok_or_else(stopped)
    }

    pub fn expect_listing(&self) {
        self.0.allowance.store(MAX_LISTING_BYTES, Ordering::Relaxed);
    }

    /// A pack goes to disk, and its reader applies the limit.
    pub fn expect_pack(&self) {
        self.0.allowance.store(u64::MAX, Ordering::Relaxed);
    }

    pub fn count_received(&self, bytes: usize) -> io::Result<()> {
        let spend = |left: u64| left.checked_sub(bytes as u64);
        let spent = self.0.allowance.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend);
        spent.map(drop).map_err(|_| {
            io::Error::other(format!("the list of references exceeds {MAX_LISTING_BYTES} bytes"))
        })
    }
}

fn stopped() -> io::Error {
    io::Error::other("stopped")
}
