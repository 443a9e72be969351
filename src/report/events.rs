//! The events of one object.

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::{Error, Reader, string};
use crate::cluster::Kind;
use crate::manifest::ObjectId;

const EVENTS_SHOWN: usize = 20;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    pub time: Option<Timestamp>,
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
    pub count: i64,
}

impl Reader {
    /// The latest, newest first.
    pub(super) async fn events(&self, id: &ObjectId) -> Result<Vec<Event>, Error> {
        let (kind, fields) = (
            Kind::namespaced::<core::Event>(),
            [("involvedObject.kind", &*id.kind), ("involvedObject.name", &id.name)],
        );
        let listed = self.cluster.client.list_where::<Value>(&kind, &id.namespace, &fields).await;
        let listed = listed.map_err(|error| Error::Unreadable("events".into(), error))?;
        // The server lists by name, which ends in the time of the first occurrence.
        let mut events = Vec::from_iter(listed.iter().rev().map(|event| {
            let times = [&event["series"]["lastObservedTime"], &event["lastTimestamp"], &event["eventTime"]];
            Event {
                time: times.into_iter().find_map(|time| string(time).parse().ok()),
                is_warning: event["type"] == "Warning",
                reason: string(&event["reason"]).into(),
                message: string(&event["message"]).trim().into(),
                count: event["series"]["count"].as_i64().or(event["count"].as_i64()).unwrap_or(1),
            }
        }));
        events.sort_by_key(|event| std::cmp::Reverse(event.time));
        events.truncate(EVENTS_SHOWN);
        Ok(events)
    }
}
