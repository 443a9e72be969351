//! The ConfigMaps and Secrets whose changes start a run. Only their versions are watched.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::value::RawValue;

use super::options::Gate;
use super::{Kustomizations, Options, Pass, destination};
use crate::api::kustomization::{KustomizationSpec, VariableSourceKind};
use crate::cluster::{Error, Followed, Key, Kind, Scope, View, Whole};

/// Which of them are watched, if any.
pub struct Watched(Option<Scope>);

impl Watched {
    pub fn new(options: &Options) -> Self {
        let scope = match options.watch_configs_label_selector.text.trim() {
            "" => Scope::All,
            selector => Scope::Labelled(selector.to_owned().leak()),
        };
        Self((!options.is_on(Gate::DisableConfigWatchers)).then_some(scope))
    }
}

struct Version(Option<u64>);

impl View for Version {
    const IS_METADATA_ENOUGH: bool = true;

    fn of(kind: &Kind, json: Box<RawValue>) -> Result<Self, Error> {
        Ok(Self(Whole::of(kind, json)?.version()))
    }

    fn version(&self) -> Option<u64> {
        self.0
    }
}

#[derive(Default)]
pub struct Triggers {
    generation: i64,
    followed: Vec<Followed<Version>>,
}

impl Triggers {
    /// From here on, a change to one of these versions wakes the Kustomization.
    pub async fn versions(&mut self, controller: &Kustomizations, pass: &Pass) -> Vec<Option<u64>> {
        let Watched(Some(scope)) = &controller.triggers else { return Vec::new() };
        if std::mem::replace(&mut self.generation, pass.metadata().generation) != self.generation {
            let follow = |(is_secret, name)| {
                let kind =
                    if is_secret { Kind::namespaced::<Secret>() } else { Kind::namespaced::<ConfigMap>() };
                let (watch, waker) =
                    (controller.cluster.watches.of(&Arc::new(kind), scope.clone()), pass.waker());
                Followed::new(&watch, Key::new(&pass.key().namespace, name), move |_, _| waker.wake())
            };
            self.followed = named_by(&pass.spec).map(follow).collect();
            for followed in &self.followed {
                followed.watch().started().await;
            }
        }
        self.followed.iter().map(|it| it.watch().last_shown(it.key())?.0).collect()
    }
}

/// Whether each is a Secret, and its name.
fn named_by(spec: &KustomizationSpec) -> impl Iterator<Item = (bool, &str)> {
    let variables = spec.post_build.iter().flat_map(|post_build| &post_build.substitute_from);
    let keys = spec.decryption.iter().filter_map(|decryption| decryption.secret_ref.as_ref());
    (variables.map(|it| (it.kind == VariableSourceKind::Secret, &*it.name)))
        .chain(keys.map(|it| (true, &*it.name)))
        .chain(spec.kube_config.as_ref().and_then(destination::holder))
}
