//! Whether a controller's CRD is there. Rights that end at one namespace cannot read a CRD, and then
//! discovery has to tell.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::Waker;
use crate::cluster::{Client, Cluster, Error, Fingerprint, Followed, Key, Kind, Scope, Summary};
use crate::health::Status;

/// How often to ask for a CRD that cannot be watched.
const POLL: Duration = Duration::from_secs(5);

pub struct Definition {
    client: Client,
    kind: Arc<Kind>,
    followed: Followed<Summary>,
    changed: Waker,
    own_status_field: Option<&'static str>,
    /// The version of the CRD whose schema was last read, and whether it has that field.
    judged: Option<(Fingerprint, bool)>,
    logs_waiting: bool,
}

impl Definition {
    pub fn follow(cluster: &Cluster, kind: &Arc<Kind>, own_status_field: Option<&'static str>) -> Self {
        let (key, changed) = (kind.definition(), Waker::default());
        let watch =
            cluster.watches.of(&Arc::new(Kind::custom_resource_definition()), Scope::Named(key.name.clone()));
        let waker = changed.clone();
        Self {
            client: cluster.client.clone(),
            kind: kind.clone(),
            followed: Followed::new(&watch, key, move |_, _| waker.wake()),
            changed,
            own_status_field,
            judged: None,
            logs_waiting: true,
        }
    }

    /// For a kind that nobody need install.
    pub fn unannounced(self) -> Self {
        Self { logs_waiting: false, ..self }
    }

    pub async fn until_installed_is(&mut self, wanted: bool) {
        self.followed.watch().started().await;
        let mut told = !self.logs_waiting;
        loop {
            let crd = self.followed.key().name.clone();
            match self.is_installed().await {
                Ok(installed) if installed == wanted => return,
                Ok(false) if !std::mem::replace(&mut told, true) => {
                    tracing::info!(crd, "Waiting for the CRD")
                }
                Ok(_) => {}
                Err(error) => tracing::error!(crd, %error, "Cannot read the CRD"),
            }
            tokio::select! {
                () = self.changed.0.notified() => {}
                () = tokio::time::sleep(POLL) => {}
            }
        }
    }

    /// One that is being deleted counts: its objects have yet to be finalized.
    async fn is_installed(&mut self) -> Result<bool, Error> {
        match self.followed.read(&self.client).await {
            Ok(Some(crd)) if crd.terminating || crd.health.status == Status::Current => {
                self.is_ours(crd.fingerprint).await
            }
            Ok(_) => Ok(false),
            Err(error) if error.is_forbidden() => self.client.offers(&self.kind, "list").await,
            Err(error) => Err(error),
        }
    }

    async fn is_ours(&mut self, version: Fingerprint) -> Result<bool, Error> {
        let Some(field) = self.own_status_field else { return Ok(true) };
        if let Some((_, is_ours)) = self.judged.filter(|(judged, _)| *judged == version) {
            return Ok(is_ours);
        }
        let key = self.followed.key();
        let Some(crd): Option<Value> = self.client.get(self.followed.kind(), key).await? else {
            return Ok(false);
        };
        let mut versions = crd["spec"]["versions"].as_array().into_iter().flatten();
        let is_ours = versions.any(|version| {
            version["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"][field].is_object()
        });
        if !is_ours {
            tracing::warn!(
                crd = key.name,
                "The CRD has no status.{field}, so its objects are left to their own operator"
            );
        }
        self.judged = Some((version, is_ours));
        Ok(is_ours)
    }
}

/// Asks the server whether the kind's CRD is being deleted.
pub async fn is_definition_going(client: &Client, kind: &Kind) -> Result<bool, Error> {
    match is_going(client, &Kind::custom_resource_definition(), &kind.definition()).await {
        // The server stops offering `create` when the deletion begins.
        Err(error) if error.is_forbidden() => Ok(!client.offers(kind, "create").await?),
        answer => answer,
    }
}

pub async fn is_going(client: &Client, kind: &Kind, key: &Key) -> Result<bool, Error> {
    let object: Option<Value> = client.get(kind, key).await?;
    Ok(object.is_none_or(|object| object["metadata"]["deletionTimestamp"].is_string()))
}
