//! Built-in plugins that are configured by an object under `generators`, `transformers` or `validators`.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::decode::{Mode, decode};
use super::edit::{self, string_map};
use super::error::{Error, Result, invalid, unsupported};
use super::fields::Field;
use super::generate::{self, Kind};
use super::layer::Layer;
use super::object::Object;
use super::object_set::ObjectSet;
use super::spec::{self, FieldSpec, Pairs};
use super::transform::metadata::{self, Affix};
use super::transform::namespace::{self, Subjects};
use super::transform::{images, patch, replacement, value_add};
use crate::manifest::yaml::Node;

/// The settings of the simpler transformers; each reads its own.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Settings {
    field_specs: Option<Vec<FieldSpec>>,
    labels: Pairs,
    annotations: Pairs,
    prefix: String,
    suffix: String,
    unset_only: bool,
    set_role_binding_subjects: String,
    image_tag: spec::Image,
    replica: spec::Replica,
    replacements: Vec<spec::Replacement>,
    paths: Vec<String>,
    patches: String,
    json_op: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct IamPolicy {
    cloud: String,
    kubernetes_service: spec::Metadata,
    service_account: CloudAccount,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CloudAccount {
    name: String,
    project_id: String,
}

fn settings<T: DeserializeOwned>(plugin: &Object) -> Result<T> {
    decode(&plugin.node().to_printed_value()?, Mode::Lenient)
}

fn builtin_kind(plugin: &Object) -> Result<&str> {
    let gvk = &plugin.id().gvk;
    if !gvk.group.is_empty() || gvk.version != "builtin" {
        return Err(unsupported("exec, container and Go plugins"));
    }
    Ok(&gvk.kind)
}

fn unknown(role: &str) -> Error {
    invalid(format!("there is no built-in {role} of this kind"))
}

pub fn generate(layer: &Layer<'_>, plugin: &Object) -> Result<Object> {
    let kind = match builtin_kind(plugin)? {
        "ConfigMapGenerator" => Kind::ConfigMap,
        "SecretGenerator" => Kind::Secret,
        "IAMPolicyGenerator" => return layer.generated_object(service_account(&settings(plugin)?)?),
        "HelmChartInflationGenerator" => {
            return Err(unsupported("Helm charts (`HelmChartInflationGenerator`)"));
        }
        _ => return Err(unknown("generator")),
    };
    let mut spec: spec::Generator = settings(plugin)?;
    for (own, fallback) in
        [(&mut spec.name, &plugin.id().name), (&mut spec.namespace, &plugin.id().namespace)]
    {
        if own.is_empty() {
            *own = fallback.to_string();
        }
    }
    generate::object(layer, kind, &spec, &spec::GeneratorOptions::default())
}

fn service_account(policy: &IamPolicy) -> Result<Node> {
    if policy.cloud != "gke" {
        return Err(invalid("`cloud` must be gke"));
    }
    let (service, account) = (&policy.kubernetes_service, &policy.service_account);
    let email = format!("{}@{}.iam.gserviceaccount.com", account.name, account.project_id);
    let pairs = [("name", service.name.as_str()), ("namespace", &service.namespace)];
    let mut metadata = string_map(pairs.into_iter().filter(|(_, text)| !text.is_empty()));
    edit::set_field(
        &mut metadata,
        "annotations",
        string_map([("iam.gke.io/gcp-service-account", email.as_str())]),
    )?;
    let mut node = string_map([("apiVersion", "v1"), ("kind", "ServiceAccount")]);
    edit::set_field(&mut node, "metadata", metadata)?;
    Ok(node)
}

pub fn transform(layer: &Layer<'_>, plugin: &Object, objects: &mut ObjectSet) -> Result<()> {
    let (kind, budget) = (builtin_kind(plugin)?, layer.budget());
    let own: Settings = settings(plugin)?;
    let fields = Field::list(own.field_specs.as_deref().unwrap_or_default());
    let rename = |affix, objects: &mut ObjectSet| match own.field_specs {
        Some(_) => metadata::add_affix(budget, affix, &fields, objects),
        None => Err(invalid("`fieldSpecs` is missing")),
    };
    match kind {
        "AnnotationsTransformer" => metadata::add_pairs(budget, &own.annotations, &fields, objects),
        "LabelTransformer" => metadata::add_pairs(budget, &own.labels, &fields, objects),
        "PrefixTransformer" => rename(Affix::Prefix(&own.prefix), objects),
        "SuffixTransformer" => rename(Affix::Suffix(&own.suffix), objects),
        "PrefixSuffixTransformer" => rename(Affix::Prefix(&own.prefix), objects)
            .and_then(|()| rename(Affix::Suffix(&own.suffix), objects)),
        "NamespaceTransformer" => {
            let (namespace, subjects) =
                (&plugin.id().namespace, Subjects::parse(&own.set_role_binding_subjects)?);
            namespace::Move { namespace, fields: &fields, unset_only: own.unset_only, subjects }.run(objects)
        }
        "HashTransformer" => generate::add_hashes(objects),
        "ImageTagTransformer" => images::run(budget, std::slice::from_ref(&own.image_tag), &fields, objects),
        "ReplicaCountTransformer" => metadata::set_replicas(&own.replica, &fields, objects),
        "ReplacementTransformer" => replacement::run(layer, &own.replacements, objects),
        "PatchTransformer" => patch::run(layer, &settings(plugin)?, objects),
        "PatchJson6902Transformer" => patch::run_json6902(
            layer,
            &spec::Patch { patch: own.json_op.clone(), ..settings(plugin)? },
            objects,
        ),
        "PatchStrategicMergeTransformer" => patch::run_strategic(layer, &own.paths, &own.patches, objects),
        "ValueAddTransformer" => value_add::run(layer, settings(plugin)?, objects),
        _ => Err(unknown("transformer")),
    }
}

/// A validator is a transformer that may change nothing but the `validated-by` label.
pub fn validate(layer: &Layer<'_>, plugin: &Object, objects: &mut ObjectSet) -> Result<()> {
    let before: Vec<_> = objects.iter().map(|(slot, object)| (slot, object.node().clone())).collect();
    transform(layer, plugin, objects)?;
    for (slot, node) in before {
        let mut after = objects.get(slot).clone();
        let mut labels = after.string_map("labels");
        if labels.remove("validated-by").is_some() {
            after.edit(|after| after.set_string_map("labels", &labels))?;
        }
        if *after.node() != node {
            return Err(invalid(format!("the validator changed {after}")));
        }
    }
    Ok(())
}
