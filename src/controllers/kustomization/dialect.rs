//! How a Kustomization marks its objects, reads their switches and stores its inventory.

use serde_json::Value;

use crate::api::kustomization::{Inventory, InventoryEntry, KustomizationStatus};
use crate::api::names;
use crate::cluster::Key;
use crate::controllers::config_sync::CONFIG_SYNC;
use crate::manifest::ObjectId;
use crate::sync::{self, Deletion, Dialect, Order, Owner, Switches};

const RECONCILE: &str = "kustomize.toolkit.fluxcd.io/reconcile";
const SSA: &str = "kustomize.toolkit.fluxcd.io/ssa";
const FORCE: &str = "kustomize.toolkit.fluxcd.io/force";
const PRUNE: &str = "kustomize.toolkit.fluxcd.io/prune";

/// The second covers requests to Flux's controllers, which would be undone before they are answered.
const SWITCH_PREFIXES: [&str; 2] = ["lockstep.dev/", "reconcile.fluxcd.io/"];

pub static FLUX: Dialect = Dialect {
    field_manager: names::APPLY_MANAGER,
    watched_labels: names::OWNER_NAME_LABEL,
    owner_labels: &[names::OWNER_NAME_LABEL, names::OWNER_NAMESPACE_LABEL],
    read_owner,
    read_inventory_id: ObjectId::from_inventory_id,
    write_inventory_id: ObjectId::to_inventory_id,
    read_switches,
    is_switch: |key| {
        [RECONCILE, SSA, FORCE, PRUNE].contains(&key)
            || SWITCH_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
    },
    is_kept_current: |_| false,
    obsolete_marks: &[
        ("annotations", "kubectl.kubernetes.io/last-applied-configuration"),
        ("annotations", "kustomize.toolkit.fluxcd.io/checksum"),
        ("annotations", "fluxcd.io/sync-checksum"),
        ("labels", "fluxcd.io/sync-gc-mark"),
    ],
    deletion: Deletion {
        order: &Order::FLUX,
        takes_unmarked: false,
        protected_namespaces: &[],
        disown: |_, _| None,
    },
    neighbours: &[&CONFIG_SYNC],
};

pub fn owner(kustomization: &Key) -> Owner {
    Owner { dialect: &FLUX, id: id_of(&kustomization.namespace, &kustomization.name) }
}

fn read_owner(metadata: &Value) -> Option<ObjectId> {
    let label = |key: &str| metadata["labels"][key].as_str();
    Some(id_of(label(names::OWNER_NAMESPACE_LABEL)?, label(names::OWNER_NAME_LABEL)?))
}

fn id_of(namespace: &str, name: &str) -> ObjectId {
    ObjectId::new(names::KUSTOMIZE_GROUP, "Kustomization", namespace, name)
}

/// A switch counts as a label or as an annotation, in any letter case.
fn read_switches(metadata: &Value) -> Switches {
    let says = |key: &str, word: &str| {
        let values = ["labels", "annotations"].into_iter().filter_map(|place| metadata[place][key].as_str());
        values.into_iter().any(|value| value.eq_ignore_ascii_case(word))
    };
    Switches {
        ignored: says(RECONCILE, "disabled") || says(SSA, "Ignore"),
        create_only: says(SSA, "IfNotPresent"),
        merge: says(SSA, "Merge"),
        force: if says(FORCE, "disabled") { Some(false) } else { says(FORCE, "enabled").then_some(true) },
        never_prune: says(PRUNE, "disabled"),
        confirm_prune: says(names::CONFIRM_PRUNE, "confirm"),
    }
}

pub fn stored_inventory(status: &KustomizationStatus) -> sync::Inventory {
    let entries = status.inventory.iter().flat_map(|inventory| &inventory.entries);
    entries.map(|entry| (entry.id.clone(), entry.v.clone())).collect()
}

pub fn store_inventory(status: &mut KustomizationStatus, inventory: &sync::Inventory) {
    let entries = inventory.iter().map(|(id, version)| InventoryEntry { id: id.clone(), v: version.clone() });
    status.inventory = Some(Inventory { entries: entries.collect() });
}
