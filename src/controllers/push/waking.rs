//! Wakes sources through the API server, so that it does not matter which replica or shard was told.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::api::names::REQUESTED_AT;
use crate::bucket::Bucket;
use crate::cluster::{Client, Key, Kind, Patch};

const FIELD_MANAGER: &str = "lockstep-push";
const WRITES_AT_ONCE: usize = 8;

/// A round wakes all that is due. Beyond this rate pushes share a round, and none is lost.
const ROUNDS_IN_A_BURST: u32 = 20;
const ROUND_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Alarms {
    due: Mutex<HashSet<(Arc<Kind>, Key)>>,
    added: Notify,
}

impl Alarms {
    pub fn add(&self, sources: impl IntoIterator<Item = (Arc<Kind>, Key)>) {
        let mut due = self.due.lock();
        due.extend(sources);
        if !due.is_empty() {
            self.added.notify_one();
        }
    }

    /// Never returns.
    pub async fn ring(&self, client: Client) {
        let rounds = Bucket::new(ROUNDS_IN_A_BURST, ROUND_INTERVAL);
        loop {
            self.added.notified().await;
            let pause = rounds.take(Instant::now());
            // Even a sleep of no length would wait for the timer's next tick.
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            let due = std::mem::take(&mut *self.due.lock());
            futures::stream::iter(due)
                .for_each_concurrent(WRITES_AT_ONCE, |source| wake(client.clone(), source))
                .await;
        }
    }
}

/// As `flux reconcile` does. After a failure the source's own interval finds the push.
async fn wake(client: Client, (kind, key): (Arc<Kind>, Key)) {
    let request = json!({"metadata": {"annotations": {REQUESTED_AT: Timestamp::now().to_string()}}});
    let outcome = client.patch::<IgnoredAny>(&kind, &key, FIELD_MANAGER, Patch::Merge(&request)).await;
    let (kind, Key { namespace, name }) = (&kind.name, &key);
    match outcome {
        Ok(_) => tracing::info!(kind, namespace, name, "Woken by a push"),
        Err(error) if error.is_absent(name) => {}
        Err(error) => tracing::error!(kind, namespace, name, %error, "Cannot wake the source of a push"),
    }
}
