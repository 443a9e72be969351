//! For a random history of commits, what `diff` predicts of each is what the controller then does.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};

use super::diff::{diff, write};
use super::lockstep;
use crate::kustomization::rig::*;
use crate::support::eventually;

const COMMITS: usize = 20;
const OBJECTS: usize = 12;
/// The last does not prune.
const CHILDREN: [&str; 4] = ["a", "b", "c", "keeper"];
const OWNER: &str = "kustomize.toolkit.fluxcd.io/name";

/// What Git holds. A root Kustomization renders the children.
#[derive(Debug, Default)]
struct Tree {
    children: BTreeSet<&'static str>,
    /// By number: the child that holds it, and its value.
    objects: BTreeMap<usize, (&'static str, u8)>,
}

impl Tree {
    fn edit(&mut self, dice: &mut Rng) {
        for child in CHILDREN {
            if dice.u8(..8) < if self.children.contains(child) { 1 } else { 5 }
                && !self.children.remove(child)
            {
                self.children.insert(child);
            }
        }
        for number in 0..OBJECTS {
            let (place, known) = (dice.choice(&self.children).copied(), self.objects.remove(&number));
            let next = match (known, dice.u8(..8)) {
                (Some((child, value)), 0..4) if self.children.contains(child) => Some((child, value)),
                (Some((child, _)), 4) if self.children.contains(child) => Some((child, dice.u8(..))),
                (Some((_, value)), 0 | 1 | 5) => place.map(|child| (child, value)),
                (Some(_), 6) | (None, 0..5) => place.map(|child| (child, dice.u8(..))),
                _ => None,
            };
            self.objects.extend(next.map(|next| (number, next)));
        }
    }

    fn write(&self, rig: &Rig) {
        let child = |name: &&str| kustomization(name, json!({"force": true, "prune": *name != "keeper"}));
        write(rig, "root", &Vec::from_iter(self.children.iter().map(child)));
        for child in CHILDREN {
            let own = self.objects.iter().filter(|(_, (place, _))| *place == child);
            write(rig, child, &Vec::from_iter(own.map(|(number, (_, value))| manifest(*number, *value))));
            if !self.children.contains(child) {
                std::fs::remove_dir_all(rig.git.work_tree().join(child)).unwrap();
            }
        }
    }
}

fn manifest(number: usize, value: u8) -> Value {
    let plain = config_map(&format!("object-{number}"), &value.to_string());
    match number % 6 {
        0 => with(plain, json!({"immutable": true})),
        1 => with(plain, annotation("lockstep.dev/prune", "confirm")),
        2 => switched(plain, "prune", "disabled"),
        _ => plain,
    }
}

/// The ConfigMaps and Kustomizations, by name.
type Snapshot = BTreeMap<String, Value>;

async fn snapshot(rig: &Rig) -> Snapshot {
    // In this order, the objects are at least as new as a status that says they are applied.
    let all =
        [rig.cluster.list(API, "Kustomization", NS).await, rig.cluster.list("v1", "ConfigMap", NS).await];
    all.concat().into_iter().map(|it| (it["metadata"]["name"].as_str().unwrap().into(), it)).collect()
}

fn hold(object: &Value) -> &str {
    condition(&object["status"], "PruneHeld")["message"].as_str().unwrap_or_default()
}

/// Waits until all have applied the revision, or are gone, and only holds are left.
async fn settled(rig: &Rig, tree: &Tree, revision: &str) -> Snapshot {
    eventually("the controller to settle", async || {
        let now = snapshot(rig).await;
        let is_settled = |name: &&str| match (now.get(*name), *name == "root" || tree.children.contains(name))
        {
            (None, is_wanted) => !is_wanted,
            (Some(it), false) => hold(it).contains("confirm") && !hold(it).contains("fails to build"),
            (Some(it), true) => {
                let waits = condition(&it["status"], "PruneWaiting")["message"].as_str().unwrap_or_default();
                it["status"]["lastAppliedRevision"] == revision && !waits.contains("wants it")
            }
        };
        if CHILDREN.iter().chain(&["root"]).all(is_settled) { Ok(now) } else { Err(now) }
    })
    .await
}

/// As `action name`, with the values of a ConfigMap that differ.
fn observed(before: &Snapshot, after: &Snapshot) -> BTreeSet<String> {
    let mut facts = BTreeSet::new();
    for name in before.keys().chain(after.keys()) {
        let staying = after.get(name).filter(|it| it["metadata"]["deletionTimestamp"].is_null());
        let Some((old, new)) = before.get(name).zip(staying) else {
            facts.insert(format!("{} {name}", if staying.is_some() { "create" } else { "prune" }));
            continue;
        };
        let differs = |pointer: &str| old.pointer(pointer) != new.pointer(pointer);
        let (owner, successor) = (&old["metadata"]["labels"][OWNER], &new["metadata"]["labels"][OWNER]);
        if differs("/metadata/uid") {
            facts.insert(format!("recreate {name}"));
        } else if differs("/data") || owner != successor {
            facts.insert(format!("change {name}"));
        }
        // Nothing tells whether an owner that is gone had secrets.
        let is_orphan = owner.as_str().is_some_and(|owner| !before.contains_key(owner));
        let shown = if is_orphan { &json!("***") } else { &old["data"]["k"] };
        facts.extend(differs("/data").then(|| format!("value {name} {shown} {}", new["data"]["k"])));
        facts.extend((owner != successor).then(|| format!("owner {name} {owner} {successor}")));
        let is_held = after.values().any(|it| hold(it).split([',', '.', '/']).any(|word| word == name));
        facts.extend(is_held.then(|| format!("hold {name}")));
    }
    facts
}

/// Also checks the actions that leave no trace on the object itself.
fn predicted(plan: &Value, after: &Snapshot, seen: &mut BTreeSet<String>) -> BTreeSet<String> {
    let mut facts = BTreeSet::new();
    for section in plan["sections"].as_array().unwrap() {
        let listed = after.get(section["owner"]["name"].as_str().unwrap()).map(|it| inventory(&it["status"]));
        for change in section["changes"].as_array().unwrap() {
            let [action, name, note] = ["action", "name", "note"].map(|key| change[key].as_str().unwrap());
            let is_listed = listed.iter().flatten().any(|id| *id == format!("default_{name}__ConfigMap"));
            let owner = after.get(name).and_then(|it| it["metadata"]["labels"][OWNER].as_str());
            seen.insert(action.into());
            match action {
                "handOver" => assert_eq!(note.rsplit('/').next(), owner, "{change}"),
                "release" => assert!(owner.is_some() && !is_listed, "{change}"),
                _ => drop(facts.insert(format!("{action} {name}"))),
            }
            for field in change["fields"].as_array().unwrap() {
                let what = if field["path"] == "data.k" { "value" } else { "owner" };
                facts.insert(format!("{what} {name} {} {}", field["before"], field["after"]));
            }
        }
    }
    facts
}

#[tokio::test]
async fn what_diff_predicts_is_what_the_controller_then_does() {
    let seed = std::env::var("LOCKSTEP_DIFF_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (rig, mut dice, mut tree, mut seen) =
        (Rig::start().await, Rng::with_seed(seed), Tree::default(), BTreeSet::new());
    rig.deploy("root", json!({}), &[]).await;
    for commit in 0..COMMITS {
        let before = snapshot(&rig).await;
        tree.edit(&mut dice);
        tree.write(&rig);
        let ran = diff(&rig, ". -o json").await;
        let (plan, revision) = (ran.json(), rig.commit(&[]).await);
        let after = settled(&rig, &tree, &revision).await;
        let facts = predicted(&plan, &after, &mut seen);
        assert_eq!(facts, observed(&before, &after), "seed {seed}, commit {commit}: {tree:?}");
        assert_eq!(ran.status, i32::from(plan["sections"] != json!([])), "{plan}");

        for (name, _) in after.iter().filter(|(_, it)| !hold(it).is_empty()) {
            lockstep(&rig.cluster, &format!("approve {name} --yes")).await.says(0, &[]);
        }
        for name in CHILDREN.into_iter().filter(|name| !tree.children.contains(name)) {
            rig.app(name).until_gone().await;
        }
        rig.app("root").until_without("PruneWaiting").await;
    }
    assert_eq!(
        Vec::from_iter(seen),
        ["change", "create", "handOver", "hold", "prune", "recreate", "release"]
    );
}
