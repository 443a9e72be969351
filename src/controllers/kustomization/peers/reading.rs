//! A ConfigMap or Secret of variables as the cluster has it, and what an apply would make of it.

use serde_json::Value;

use crate::cluster::Key;
use crate::controllers::kustomization::FLUX;
use crate::controllers::kustomization::references::entries_of;
use crate::credentials::Entries;
use crate::sync::Cleanup;

pub struct Reading {
    /// `None` if it is absent, or not for us to read.
    pub version: Option<String>,
    /// Its owner, unless a switch protects it.
    pub pruned_by: Option<Key>,
    is_secret: bool,
    is_ignored: bool,
    entries: Entries,
    /// The entries of other field managers, each with whether an apply takes that one's fields over.
    foreign: Vec<(String, bool)>,
}

impl Reading {
    pub fn of(object: &Value, is_secret: bool, overridden_managers: &[String]) -> Self {
        let (metadata, cleanup) = (&object["metadata"], Cleanup { dialect: &FLUX, overridden_managers });
        let managers = metadata["managedFields"].as_array().into_iter().flatten();
        let foreign = managers.filter(|it| !cleanup.is_ours(it)).flat_map(|manager| {
            let fields = manager["fieldsV1"]["f:data"].as_object().into_iter().flat_map(|it| it.keys());
            fields
                .filter_map(|field| Some((field.strip_prefix("f:")?.into(), cleanup.is_taken_over(manager))))
        });
        let switches = (FLUX.read_switches)(metadata);
        let owner = (FLUX.read_owner)(metadata).filter(|_| !switches.ignored && !switches.never_prune);
        Self {
            version: metadata["resourceVersion"].as_str().map(String::from),
            pruned_by: owner.map(|owner| Key::new(&owner.namespace, &owner.name)),
            is_secret,
            is_ignored: switches.ignored,
            entries: entries_of(object, is_secret),
            foreign: foreign.collect(),
        }
    }

    /// Its entries once the manifest is applied, unless that changes nothing.
    pub fn after(&self, manifest: &Value) -> Option<Entries> {
        let (switches, exists) = ((FLUX.read_switches)(&manifest["metadata"]), self.version.is_some());
        if self.is_ignored || switches.ignored || (switches.create_only && exists) {
            return None;
        }
        let staying = self.foreign.iter().filter(|(_, is_taken_over)| switches.merge || !is_taken_over);
        let mut entries = Entries::from_iter(
            staying.filter_map(|(name, _)| Some((name.clone(), self.entries.get(name)?.clone()))),
        );
        entries.extend(entries_of(manifest, self.is_secret));
        (!exists || entries != self.entries).then_some(entries)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn after(live: &Value, manifest: Value) -> Option<Value> {
        let entries = Reading::of(live, false, &[]).after(&manifest)?;
        Some(entries.iter().map(|(name, value)| (name.clone(), String::from_utf8_lossy(value))).collect())
    }

    #[test]
    fn an_apply_replaces_our_entries_and_those_of_kubectl_and_leaves_those_of_others() {
        let managers =
            [(FLUX.field_manager, "f:ours"), ("kubectl-edit", "f:edited"), ("terraform", "f:theirs")];
        let managers = managers.map(
            |(name, field)| json!({"manager": name, "operation": "Apply", "fieldsV1": {"f:data": {field: {}}}}),
        );
        let metadata = json!({"resourceVersion": "7", "managedFields": managers});
        let live = json!({"metadata": metadata, "data": {"ours": "1", "theirs": "2", "edited": "4"}});
        let merging = json!({"labels": {"kustomize.toolkit.fluxcd.io/ssa": "Merge"}});
        assert_eq!(after(&live, json!({"metadata": merging, "data": {"ours": "1"}})), None);
        assert_eq!(after(&live, json!({"data": {"new": "3"}})), Some(json!({"new": "3", "theirs": "2"})));
        assert_eq!(after(&Value::Null, json!({})), Some(json!({})), "a required one may be empty");
    }

    #[test]
    fn nothing_is_upcoming_that_would_not_be_applied() {
        let switched =
            |ssa| json!({"labels": {"kustomize.toolkit.fluxcd.io/ssa": ssa}, "resourceVersion": "7"});
        let manifest = |ssa| json!({"metadata": switched(ssa), "data": {"new": "1"}});
        let live = |ssa| json!({"metadata": switched(ssa)});
        assert_eq!(after(&live("Override"), manifest("IfNotPresent")), None);
        assert_eq!(after(&Value::Null, manifest("IfNotPresent")), Some(json!({"new": "1"})));
        assert_eq!(after(&Value::Null, manifest("Ignore")), None);
        assert_eq!(after(&live("Ignore"), manifest("Override")), None);
    }
}
