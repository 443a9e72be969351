//! Which cluster a Kustomization applies to, and which one its inventory describes.

use std::sync::Arc;

use super::options::Gate;
use super::problem::Problem;
use super::{Kustomizations, Options, Pass, references};
use crate::api::kustomization::{KubeConfig, KustomizationSpec};
use crate::api::names;
use crate::cluster::remote::{self, Remotes};
use crate::cluster::{Cluster, Key, LOCAL};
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
pub fn is_described_by_inventory(pass: &Pass, cluster: &Cluster) -> bool {
    let metadata = pass.metadata();
    // Deletion counts as an edit.
    let last_edit = metadata.generation - i64::from(metadata.deletion_timestamp.is_some());
    // Flux records no cluster. What it applied under the present spec went where that spec says.
    let is_from_this_spec = pass.status.observed_generation == Some(last_edit);
    match pass.annotation(names::CLUSTER) {
        Some(recorded) => recorded == cluster.address(),
        None => cluster.address() == LOCAL || is_from_this_spec,
    }
}
