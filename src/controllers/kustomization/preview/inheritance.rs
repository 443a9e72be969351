//! A secret stays one when a build hands it on to another, in a spec or in a ConfigMap of variables.

use std::collections::HashSet;

use serde_json::json;

use crate::api::kustomization::{KustomizationSpec, VariableSourceKind};
use crate::manifest::{Object, ObjectId};
use crate::redact::Secrets;

/// The Kustomization whose build holds `object`.
pub struct Provider<'a> {
    pub id: ObjectId,
    pub spec: &'a KustomizationSpec,
    pub secrets: &'a Secrets,
    pub object: &'a Object,
}

/// The secrets of the builds that hand some on to this Kustomization, directly or through others.
pub fn inherited<'a>(
    id: &ObjectId,
    spec: &KustomizationSpec,
    provider_of: impl Fn(&ObjectId) -> Option<Provider<'a>>,
) -> Secrets {
    let providers = |id: &ObjectId, spec: &KustomizationSpec| {
        let sources = spec.post_build.iter().flat_map(|post_build| &post_build.substitute_from);
        let maps = sources.filter(|it| it.kind == VariableSourceKind::ConfigMap);
        let maps = maps.map(|it| ObjectId::new("", "ConfigMap", &id.namespace, &it.name));
        Vec::from_iter(maps.chain([id.clone()]).filter_map(|input| provider_of(&input)))
    };
    let mut pending = providers(id, spec);
    let maps = pending.iter().filter(|it| it.object.id.is("", "ConfigMap"));
    let received =
        String::from_iter(maps.map(|it| it.object.to_value()["data"].to_string())) + &handed_on(spec);
    let (mut secrets, mut seen) = (Secrets::default(), HashSet::new());
    while let Some(provider) = pending.pop() {
        if seen.insert(provider.id.clone()) {
            if provider.secrets.mask(&received) != received {
                secrets.add_all(provider.secrets);
            }
            pending.extend(providers(&provider.id, provider.spec));
        }
    }
    secrets
}

/// The parts of a spec whose values end up in objects.
pub(super) fn handed_on(spec: &KustomizationSpec) -> String {
    let inline = spec.post_build.as_ref().map(|post_build| &post_build.substitute);
    let names = [&spec.target_namespace, &spec.name_prefix, &spec.name_suffix];
    json!([inline, spec.patches, spec.images, spec.common_metadata, names]).to_string()
}
