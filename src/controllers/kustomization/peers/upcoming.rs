//! Variables that a commit changes. Until they are applied, a build with the cluster's would not show what is
//! about to be wanted.

use serde_json::Value;

use crate::api::names::APPLY_MANAGER;
use crate::controllers::kustomization::FLUX;
use crate::controllers::kustomization::references::entries_of;
use crate::credentials::Entries;

/// A ConfigMap or Secret of variables, as the cluster has it.
pub struct Reading {
    /// `None` if it is absent, or not for us to read.
    pub version: Option<String>,
    is_secret: bool,
    is_ignored: bool,
    entries: Entries,
    /// The entries that an apply would remove by leaving them out.
    applied: Vec<String>,
}

impl Reading {
    pub fn of(object: &Value, is_secret: bool) -> Self {
        let metadata = &object["metadata"];
        let managers = metadata["managedFields"].as_array().into_iter().flatten();
        let fields = managers
            .filter(|it| it["manager"] == APPLY_MANAGER)
            .filter_map(|it| it["fieldsV1"]["f:data"].as_object())
            .flat_map(|fields| fields.keys());
        Self {
            version: metadata["resourceVersion"].as_str().map(String::from),
            is_secret,
            is_ignored: (FLUX.read_switches)(metadata).ignored,
            entries: entries_of(object, is_secret),
            applied: fields.filter_map(|field| field.strip_prefix("f:")).map(String::from).collect(),
        }
    }

    /// Its entries once the manifest is applied, unless that changes nothing.
    pub fn after(&self, manifest: &Value) -> Option<Entries> {
        let (switches, exists) = ((FLUX.read_switches)(&manifest["metadata"]), self.version.is_some());
        if self.is_ignored || switches.ignored || (switches.create_only && exists) {
            return None;
        }
        let mut entries = self.entries.clone();
        for name in &self.applied {
            entries.remove(name);
        }
        entries.extend(entries_of(manifest, self.is_secret));
        (!exists || entries != self.entries).then_some(entries)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn after(live: &Value, manifest: Value) -> Option<Value> {
        let entries = Reading::of(live, false).after(&manifest)?;
        Some(entries.iter().map(|(name, value)| (name.clone(), String::from_utf8_lossy(value))).collect())
    }

    #[test]
    fn an_apply_replaces_our_entries_and_leaves_those_of_others() {
        let manager = |name, field: &str| json!({"manager": name, "fieldsV1": {"f:data": {field: {}}}});
        let managers = [manager(APPLY_MANAGER, "f:ours"), manager("terraform", "f:theirs")];
        let metadata = json!({"resourceVersion": "7", "managedFields": managers});
        let live = json!({"metadata": metadata, "data": {"ours": "1", "theirs": "2"}});
        assert_eq!(after(&live, json!({"data": {"ours": "1"}})), None);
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
