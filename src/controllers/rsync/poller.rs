//! Follows an RSync's source in a task of its own, so that a slow server holds no worker and an
//! unchanged source costs no pass. It writes nothing.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::fetch::{Commit, FetchError, Fetcher, Known, Secrets};
use super::settings::Source;
use crate::manager::{Backoff, Waker, jittered};

const FIRST_RETRY: Duration = Duration::from_secs(1);
/// While they work. A failure and a request have them read at once.
const SECRETS_STAND_FOR: Duration = Duration::from_secs(300);
const JITTER: f64 = 0.05;

pub type Fetched = Result<Arc<Commit>, FetchError>;

pub struct Poller {
    pub source: Source,
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Shared {
    latest: Mutex<Option<Fetched>>,
    request: Notify,
}

impl Poller {
    pub fn start(fetcher: Fetcher, namespace: String, source: Source, waker: Waker) -> Self {
        let shared = Arc::<Shared>::default();
        let task = tokio::spawn(poll(fetcher, namespace, source.clone(), shared.clone(), waker));
        Self { source, shared, _task: AbortOnDropHandle::new(task) }
    }

    /// `None` until the first fetch has ended.
    pub fn latest(&self) -> Option<Fetched> {
        self.shared.latest.lock().clone()
    }

    pub fn fetch_now(&self) {
        self.shared.request.notify_one();
    }
}

async fn poll(fetcher: Fetcher, namespace: String, source: Source, shared: Arc<Shared>, waker: Waker) {
    let (mut known, mut failures, mut secrets) = (Known::default(), 0u32, None::<(Secrets, Instant)>);
    loop {
        let recent = secrets.take().filter(|(_, read_at)| read_at.elapsed() < SECRETS_STAND_FOR);
        let fetch = async {
            let current = match recent {
                Some(recent) => recent,
                None => (fetcher.secrets(&namespace, &source).await?, Instant::now()),
            };
            let commit = fetcher.fetch(&source.origin, &current.0, &mut known).await?;
            secrets = Some(current);
            Ok(commit)
        };
        let fetched: Fetched = fetch.await;
        let delay = match fetched {
            Ok(_) => source.period,
            Err(_) => Backoff { first: FIRST_RETRY, longest: source.period }.after(failures),
        };
        failures = if fetched.is_ok() { 0 } else { failures.saturating_add(1) };
        if shared.latest.lock().replace(fetched.clone()) != Some(fetched) {
            waker.wake();
        }
        tokio::select! {
            () = tokio::time::sleep(jittered(delay, JITTER)) => {}
            () = shared.request.notified() => secrets = None,
        }
    }
}
