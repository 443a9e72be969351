//! Config Sync's own Deployment for an RSync. While it exists it would fight over the finalizer and the
//! objects, and go on applying during a destroy.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::Deployment;

use super::{RSync, is_misplaced};
use crate::api::config_sync::{SYSTEM_NAMESPACE, reconciler_name};
use crate::cluster::{Client, Cluster, Error, Followed, Key, Kind, Scope, Summary};
use crate::manager::Pass;

#[derive(Default)]
pub struct Reconciler(Option<Followed<Summary>>);

impl Reconciler {
    /// From here on, its coming and going wake the RSync.
    pub async fn exists<K: RSync>(&mut self, cluster: &Cluster, pass: &Pass<K>) -> Result<bool, Error> {
        if is_misplaced(pass) {
            return Ok(false);
        }
        let followed = self.0.get_or_insert_with(|| {
            let name = reconciler_name(&pass.key().namespace, &pass.key().name);
            let watch = cluster.watches.of(&Arc::new(Kind::namespaced::<Deployment>()), Scope::Subscribed);
            let waker = pass.waker();
            Followed::new(&watch, Key::new(SYSTEM_NAMESPACE, &name), move |before, after| {
                if before.is_none() || after.is_none() {
                    waker.wake();
                }
            })
        });
        Ok(followed.read(&cluster.client).await?.is_some())
    }

    /// Asks the server, since a cache is not enough to justify a delete.
    pub async fn has_appeared(&mut self, client: &Client) -> Result<bool, Error> {
        let Some(followed) = &mut self.0 else { return Ok(false) };
        Ok(followed.fetch(client).await?.is_some())
    }
}
