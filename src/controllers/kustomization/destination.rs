//! Which cluster a Kustomization applies to, and which one its inventory describes.

use std::sync::Arc;

use serde_json::Value;
use tokio::time::Instant;

use super::dialect::{self, stored_inventory};
use super::options::Gate;
use super::peers::parsed;
use super::problem::Problem;
use super::{Kustomizations, Options, Pass, references};
use crate::api::kustomization::{KubeConfig, KustomizationSpec};
use crate::api::names;
use crate::cluster::remote::{self, Remotes};
use crate::cluster::{self, Cluster, Key, LOCAL};
use crate::credentials::Context;

/// Where a Secret has its kubeconfig if the spec names no key.
const DEFAULT_KEYS: [&str; 2] = ["value", "value.yaml"];

pub fn remotes(options: &Options, context: &Arc<Context>, local: &Cluster) -> Remotes {
    let options = remote::Options {
        allow_exec: options.insecure_kubeconfig_exec,
        allow_insecure_tls: options.insecure_kubeconfig_tls,
        default_service_account: options.default_kubeconfig_service_account.clone(),
        allow_service_accounts: options.is_on(Gate::ObjectLevelWorkloadIdentity),
        // A tenant could otherwise have the controller's token sent to a server of its own.
        allow_own_identity: options.default_service_account.is_empty(),
        watch_timeout: local.watches.timeout,
    };
    Remotes::new(options, context.clone())
}

/// With a `kubeConfig`, no failure ever gives the local cluster.
pub async fn connect(
    controller: &Kustomizations,
    key: &Key,
    spec: &KustomizationSpec,
) -> Result<Cluster, Problem> {
    let Some(config) = &spec.kube_config else { return Ok(controller.cluster.clone()) };
    if controller.only_keyring.is_some() {
        return Err(Problem::Client("spec.kubeConfig: this controller opens no other cluster".into()));
    }
    let Some((is_secret, name)) = holder(config) else {
        return Err(Problem::Client("spec.kubeConfig has neither secretRef nor configMapRef".into()));
    };
    let holder = Key::new(&key.namespace, name);
    let entries = references::read(&controller.cluster.client, is_secret, &holder, false).await;
    let entries = entries.map_err(|error| Problem::Client(format!("spec.kubeConfig: {error}")))?;
    let opened = match &config.secret_ref {
        Some(secret) => {
            let named = secret.key.as_deref().filter(|key| !key.is_empty());
            let keys = named.as_ref().map_or(&DEFAULT_KEYS[..], std::slice::from_ref);
            match keys.iter().find_map(|key| entries.get(*key)) {
                Some(text) => controller.remotes.from_kubeconfig(text).await,
                None => Err(remote::Error::Invalid(format!("it has no key {}", keys.join(" or ")))),
            }
        }
        None => {
            let settings =
                entries.iter().map(|(key, text)| (key.clone(), String::from_utf8_lossy(text).into()));
            controller.remotes.from_settings(&key.namespace, &settings.collect()).await
        }
    };
    let kind = if is_secret { "Secret" } else { "ConfigMap" };
    opened.map_err(|error| Problem::Client(format!("spec.kubeConfig: {kind}/{holder}: {error}")))
}

/// Whether the object that holds the settings is a Secret, and its name.
pub fn holder(config: &KubeConfig) -> Option<(bool, &str)> {
    let secret = config.secret_ref.as_ref().map(|it| (true, &*it.name));
    secret.or(config.config_map_ref.as_ref().map(|it| (false, &*it.name)))
}

/// Whether the stored inventory lists objects of this cluster.
pub async fn is_described_by_inventory(
    controller: &Kustomizations,
    pass: &Pass,
    cluster: &Cluster,
) -> Result<bool, cluster::Error> {
    if let Some(recorded) = pass.annotation(names::CLUSTER) {
        return Ok(recorded == cluster.address());
    }
    // Deletion counts as an edit.
    let last_edit = pass.metadata().generation - i64::from(pass.metadata().deletion_timestamp.is_some());
    // Flux records no cluster. What it applied under the present spec went where that spec says.
    if cluster.address() == LOCAL || pass.status.observed_generation == Some(last_edit) {
        return Ok(true);
    }
    Ok(!has_objects_in(&controller.cluster, pass).await?)
}

/// An object that may not be read counts.
async fn has_objects_in(cluster: &Cluster, pass: &Pass) -> Result<bool, cluster::Error> {
    let (owner, since) = (dialect::owner(pass.key()), Instant::now());
    for id in parsed(&stored_inventory(&pass.status)) {
        let read = async {
            let kind = cluster.discovery.find(&id.group, &id.kind, None, since).await?;
            cluster.client.get::<Value>(&kind, &kind.key(&id.namespace, &id.name)).await
        };
        match read.await {
            Ok(Some(object)) if owner.owns(&object) => return Ok(true),
            Ok(_) | Err(cluster::Error::NotServed { .. } | cluster::Error::InvalidName(_)) => {}
            Err(error) if error.is_forbidden() => return Ok(true),
            Err(error) => return Err(error),
        }
    }
    Ok(false)
}
