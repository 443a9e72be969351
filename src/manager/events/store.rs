//! Writes core/v1 Events, one at a time: they keep their order, and take little of the server's
//! time from the passes.

use std::time::{Duration, Instant, SystemTime};

use k8s_openapi::api::core::v1 as core;
use serde::de::IgnoredAny;
use serde_json::json;

use super::thinning::{Series, Thinner};
use super::{Occurrence, Queue, Severity};
use crate::cluster::{Client, Error, Key, Kind, Patch};

const RETRY_DELAYS: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(4)];

/// Leaves room for the suffix in a name of 253 bytes.
const LONGEST_NAME_PREFIX: usize = 236;

pub async fn store_all(client: Client, mut queue: Queue) {
    let (kind, mut thinner) = (Kind::namespaced::<core::Event>(), Thinner::default());
    while let Some(occurrence) = queue.recv().await {
        let subject = (&*occurrence.subject.uid, &occurrence.subject.life);
        let Some(series) = thinner.admit(subject, &occurrence.event, Instant::now()) else {
            continue;
        };
        let mut delays = RETRY_DELAYS.into_iter();
        while let Err(error) = store(&client, &kind, &occurrence, series).await {
            let was_refused = error.status().is_some_and(|status| status.code < 500);
            match delays.next().filter(|_| !was_refused) {
                Some(delay) => tokio::time::sleep(delay).await,
                None if error.has_cause("NamespaceTerminating") => break,
                None => {
                    tracing::warn!(%error, reason = occurrence.event.reason, "Cannot store an event");
                    break;
                }
            }
        }
    }
}

async fn store(
    client: &Client,
    kind: &Kind,
    occurrence: &Occurrence,
    series: &mut Series,
) -> Result<(), Error> {
    let Occurrence { subject, event, time } = occurrence;
    let prefix = if series.combined { "(combined from similar events): " } else { "" };
    let message = format!("{prefix}{}", event.message);
    if let Some(name) = &series.name {
        let repeat = json!({
            "metadata": {"annotations": event.metadata}, "message": message, "count": series.count, "lastTimestamp": time,
        });
        let key = Key::new(&subject.namespace, name);
        match client.patch::<IgnoredAny>(kind, &key, subject.component, Patch::Merge(&repeat)).await {
            Err(error) if error.is_absent(name) => {}
            outcome => return outcome.map(drop),
        }
    }
    let nanos = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let stem = &subject.name[..subject.name.floor_char_boundary(LONGEST_NAME_PREFIX)];
    let name = format!("{}.{nanos:x}", stem.trim_end_matches(['.', '-']));
    let body = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": name, "namespace": subject.namespace, "annotations": event.metadata},
        "involvedObject": subject,
        "type": if event.severity == Severity::Error { "Warning" } else { "Normal" },
        "reason": event.reason,
        "message": message,
        "source": {"component": subject.component},
        "reportingComponent": subject.component,
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": series.count,
    });
    client.create(kind, &subject.namespace, body.to_string().into(), false).await?;
    series.name = Some(name);
    Ok(())
}
