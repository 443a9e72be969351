//! Stands in for notification-controller. Stored Events would not do, since those of a busy object
//! are thinned out.

use std::io;

use axum::extract::DefaultBodyLimit;
use axum::routing::post;
use axum::{Json, Router};
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use super::{Error, listen_on_loopback};
use crate::api::names::KUSTOMIZE_GROUP;
use crate::manifest::ObjectId;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    involved_object: Subject,
    pub reason: String,
    pub message: String,
}

#[derive(Deserialize)]
struct Subject {
    namespace: String,
    name: String,
}

impl Event {
    pub fn subject(&self) -> ObjectId {
        ObjectId::new(
            KUSTOMIZE_GROUP,
            "Kustomization",
            &self.involved_object.namespace,
            &self.involved_object.name,
        )
    }
}

pub struct Inbox {
    pub url: Url,
    pub events: mpsc::UnboundedReceiver<Event>,
    _server: AbortOnDropHandle<io::Result<()>>,
}

impl Inbox {
    pub async fn open() -> Result<Self, Error> {
        let (listener, address) = listen_on_loopback().await?;
        let url =
            format!("http://{address}/").parse().map_err(|error| Error::Listen(io::Error::other(error)))?;
        let (sender, events) = mpsc::unbounded_channel();
        let receive = async move |Json(event): Json<Event>| _ = sender.send(event);
        // One event lists every object that a run has changed.
        let router = Router::new().route("/", post(receive)).layer(DefaultBodyLimit::max(64 << 20));
        let server = tokio::spawn(axum::serve(listener, router).into_future());
        Ok(Self { url, events, _server: AbortOnDropHandle::new(server) })
    }
}
