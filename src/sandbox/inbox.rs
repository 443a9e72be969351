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

#[derive(Deserialize)]
struct Event {
    message: String,
}

pub struct Inbox {
    pub url: Url,
    pub messages: mpsc::UnboundedReceiver<String>,
    _server: AbortOnDropHandle<io::Result<()>>,
}

impl Inbox {
    pub async fn open() -> Result<Self, Error> {
        let (listener, address) = listen_on_loopback().await?;
        let url =
            format!("http://{address}/").parse().map_err(|error| Error::Listen(io::Error::other(error)))?;
        let (sender, messages) = mpsc::unbounded_channel();
        let receive = async move |Json(Event { message })| _ = sender.send(message);
        // One event lists every object that a run has changed.
        let router = Router::new().route("/", post(receive)).layer(DefaultBodyLimit::max(64 << 20));
        let server = tokio::spawn(axum::serve(listener, router).into_future());
        Ok(Self { url, messages, _server: AbortOnDropHandle::new(server) })
    }
}
