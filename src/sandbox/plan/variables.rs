//! The variables of a build, with placeholders for those that only the real cluster has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regex::Regex;
use serde_json::{Value, json};

use super::walk::Walk;
use super::{Plan, StandIn, Unit, is_near_miss};
use crate::api::kustomization::{SubstituteStrategy, VariableSource, VariableSourceKind};
use crate::manifest::{Object, ObjectId};
use crate::render::{Request, Variables};
use crate::sandbox::repository::files::Files;
use crate::sandbox::{items, placeholders, text};

type Entries = BTreeMap<String, Vec<u8>>;

/// With no variable at all, not even defaults would be substituted.
const ALWAYS_SET: &str = "LOCKSTEP_SANDBOX";

/// An escaped `$`, or the start of an expression with its name and whether it has a default.
static EXPRESSION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\$|\$\{#?([A-Za-z_]\w*)(=|:[=+?-])?").expect("the pattern is valid"));

fn id_of(namespace: &str, source: &VariableSource) -> ObjectId {
    let kind = if source.kind == VariableSourceKind::Secret { "Secret" } else { "ConfigMap" };
    ObjectId::new("", kind, namespace, &source.name)
}

impl Walk<'_> {
    /// `request` is that of the build, with no variables yet.
    pub async fn variables(
        &mut self,
        id: &ObjectId,
        unit: &mut Unit,
        files: &Arc<Files>,
        request: &Request,
    ) -> Option<Variables> {
        let spec = unit.spec.post_build.clone()?;
        let ids = Vec::from_iter(spec.substitute_from.iter().map(|source| id_of(&id.namespace, source)));
        let mut entries = Vec::from_iter(ids.iter().map(|id| self.entries(id, unit)));
        // One that is optional is taken to be absent, unless that leaves no variables.
        let has_none = entries.iter().all(Option::is_none) && spec.substitute.is_empty();
        let is_lacking = |&index: &usize| {
            entries[index].is_none()
                && (has_none || !spec.substitute_from[index].optional)
                && !self.is_a_mistake(&ids[index])
        };
        let mut lacking = Vec::from_iter((0..ids.len()).filter(is_lacking));
        // A Secret is the likelier to hold what no manifest does.
        lacking.sort_by_key(|&index| ids[index].kind != "Secret");
        if !lacking.is_empty() {
            let mut unset = required_names(&self.planner.builds.of(files, request.clone()).await.objects);
            let is_set = |name: &String| entries.iter().flatten().any(|it| it.contains_key(name));
            unset.retain(|name| !is_set(name) && !spec.substitute.contains_key(name));
            for index in lacking {
                let names = std::mem::take(&mut unset);
                if !(names.is_empty() && spec.substitute_from[index].optional) {
                    unit.doubts.extend(self.doubt_about(&ids[index]));
                    entries[index] = Some(self.stand_in(&ids[index], names, unit));
                }
            }
        }
        let mut variables = Variables::default();
        variables.always = spec.substitute_strategy == Some(SubstituteStrategy::Always);
        variables.lenient = self.plan.root.is_lenient();
        for (id, entries) in ids.iter().zip(&entries) {
            entries
                .iter()
                .flatten()
                .for_each(|(name, value)| variables.define(name, value, id.kind == "Secret"));
        }
        spec.substitute.iter().for_each(|(name, value)| variables.define(name, value.as_bytes(), false));
        Some(variables)
    }

    /// `None` if no manifest says which keys it has.
    fn entries(&mut self, id: &ObjectId, unit: &mut Unit) -> Option<Entries> {
        let Some(object) = self.known(id).map(Object::to_value) else {
            let keys = self.makers_of(id).find_map(|maker| keys_from(&maker))?;
            return Some(self.stand_in(id, keys, unit));
        };
        let decode = |value: &str| match &*id.kind {
            "Secret" => BASE64_STANDARD.decode(value).unwrap_or_default(),
            _ => value.into(),
        };
        let data = object["data"].as_object().into_iter().flatten();
        Some(data.map(|(name, value)| (name.clone(), decode(text(value)))).collect())
    }

    /// The ExternalSecrets and SealedSecrets that become this Secret.
    fn makers_of(&self, id: &ObjectId) -> impl Iterator<Item = Value> {
        let is_maker = |it: &ObjectId| {
            id.kind == "Secret"
                && it.namespace == id.namespace
                && ["ExternalSecret", "SealedSecret"].contains(&&*it.kind)
        };
        let makers = self.known.values().filter(move |(_, it)| is_maker(&it.id)).map(|(_, it)| it.to_value());
        makers.filter(|it| {
            it["spec"]["target"]["name"].as_str().unwrap_or(text(&it["metadata"]["name"])) == id.name
        })
    }

    /// Whether it was removed, or a manifest holds the one that must be meant.
    fn is_a_mistake(&self, id: &ObjectId) -> bool {
        const HASH_LENGTH: usize = 10;
        let is_meant = |it: &ObjectId| {
            let suffix = it.name.strip_prefix(&id.name).and_then(|rest| rest.strip_prefix('-'));
            let is_hashed = suffix.is_some_and(|it| it.len() == HASH_LENGTH && it.contains(char::is_numeric));
            let has_other_name = it.kind == id.kind && (is_hashed || is_near_miss(&id.name, &it.name));
            let is_the_secret = it.is("", "Secret") && it.name == id.name;
            it.namespace == id.namespace && (has_other_name || is_the_secret)
        };
        (self.planner.defined_before.contains(id) || self.known.keys().any(is_meant))
            && self.makers_of(id).next().is_none()
    }

    /// A namesake in another namespace is either copied by an operator, or in the wrong place.
    fn doubt_about(&self, id: &ObjectId) -> Option<String> {
        let (_, other) =
            self.known.values().find(|(_, it)| it.id.is("", &id.kind) && it.id.name == id.name)?;
        let metadata = other.to_value()["metadata"].to_string();
        let is_copied = ["reflect", "replicat", "/sync"].iter().any(|word| metadata.contains(word));
        (!is_copied).then(|| format!("no manifest holds {id}, though one holds {}", other.id))
    }

    fn stand_in(&mut self, id: &ObjectId, names: BTreeSet<String>, unit: &mut Unit) -> Entries {
        unit.stand_ins
            .add(StandIn::Variables, format!("{id} ({})", Vec::from_iter(names.clone()).join(", ")));
        let metadata = json!({"namespace": id.namespace, "name": id.name});
        let object = self.plan.variables.entry(id.clone());
        let object =
            object.or_insert_with(|| json!({"apiVersion": "v1", "kind": id.kind, "metadata": metadata}));
        let define = |name: String| {
            let value = placeholders::for_name(&name);
            object["data"][&name] =
                if id.kind == "Secret" { BASE64_STANDARD.encode(&value) } else { value.clone() }.into();
            (name, value.into_bytes())
        };
        names.into_iter().chain([ALWAYS_SET.into()]).map(define).collect()
    }
}

/// The keys of the Secret that an ExternalSecret or a SealedSecret makes, if its manifest tells.
fn keys_from(maker: &Value) -> Option<BTreeSet<String>> {
    let (spec, template) = (&maker["spec"], &maker["spec"]["target"]["template"]);
    let keys =
        |map: &Value| BTreeSet::from_iter(map.as_object().into_iter().flatten().map(|it| it.0.clone()));
    let mut found = keys(&template["data"]);
    if found.is_empty() || template["mergePolicy"] == "Merge" {
        items(&spec["dataFrom"]).is_empty().then_some(())?;
        found.extend(items(&spec["data"]).iter().map(|entry| text(&entry["secretKey"]).to_owned()));
        found.extend(keys(&spec["encryptedData"]).into_iter().chain(keys(&spec["template"]["data"])));
    }
    (items(&template["templateFrom"]).is_empty() && !found.iter().any(|key| key.contains("{{")))
        .then_some(found)
}

/// The variables that these objects use with no default.
fn required_names(objects: &[Object]) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for object in objects {
        let json = String::from_utf8_lossy(&object.json);
        if json.contains(r#""kustomize.toolkit.fluxcd.io/substitute":"disabled""#) {
            continue;
        }
        // `stringData` has been encoded by now.
        let secret = if object.id.is("", "Secret") { object.to_value() } else { Value::Null };
        let decoded = secret["data"]
            .as_object()
            .into_iter()
            .flatten()
            .flat_map(|it| BASE64_STANDARD.decode(text(it.1)));
        for text in
            decoded.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).chain([json.into_owned()])
        {
            let required = EXPRESSION.captures_iter(&text).filter(|found| found.get(2).is_none());
            names.extend(required.filter_map(|found| Some(found.get(1)?.as_str().to_owned())));
        }
    }
    names
}

impl Plan {
    pub(super) fn find_seeds(&mut self) {
        let mut found = Vec::new();
        for (id, unit) in &self.units {
            let sources = unit.spec.post_build.iter().flat_map(|it| &it.substitute_from);
            let wanted = sources.filter(|it| !it.optional).map(|source| id_of(&id.namespace, source));
            let seeds = wanted.filter(|it| self.needs_seed(id, it)).filter_map(|it| self.object(&it));
            found.extend(seeds.map(|(_, object)| (id.clone(), object.clone())));
        }
        for (id, object) in found {
            self.units.entry(id).and_modify(|unit| unit.stand_ins.add(StandIn::Seed, &object.id));
            self.seeds.insert(object.id.clone(), object.to_value());
        }
    }
}
