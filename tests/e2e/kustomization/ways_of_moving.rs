//! Every way in which one commit can move data, with either Kustomization running first.

use std::collections::HashSet;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::rig::*;
use crate::support::{Fault, Proxy};

const OWNER: &str = "kustomize.toolkit.fluxcd.io/name";

/// Folders and what they hold. `data` is what moves, `a` is the Kustomization of folder `a`, and `a:b`
/// is one that builds folder `b`.
type Layout = &'static [(&'static str, &'static str)];

const WAYS: [(&str, Layout, Layout); 6] = [
    ("sibling", &[("root", "old new"), ("old", "data"), ("new", "")], &[("old", ""), ("new", "data")]),
    ("down", &[("root", "data")], &[("root", "new"), ("new", "data")]),
    ("up", &[("root", "old"), ("old", "data")], &[("root", "old data"), ("old", "")]),
    ("rename", &[("root", "old"), ("old", "data")], &[("root", "new:old")]),
    (
        "merge",
        &[("root", "old new"), ("old", "data"), ("new", "")],
        &[("root", "new"), ("old", ""), ("new", "data")],
    ),
    (
        "repoint",
        &[("root", "old new"), ("old", "data"), ("new", "")],
        &[("root", "old new:far"), ("old", ""), ("far", "data")],
    ),
];

struct Move {
    name: String,
    layouts: [Layout; 2],
    giver: String,
    taker: String,
    is_giver_deleted: bool,
}

impl Move {
    fn new(round: &str, (way, before, after): (&str, Layout, Layout)) -> Self {
        let name = format!("{round}-{way}");
        Self {
            giver: format!("{name}-{}", if way == "down" { "root" } else { "old" }),
            taker: format!("{name}-{}", if way == "up" { "root" } else { "new" }),
            is_giver_deleted: matches!(way, "rename" | "merge"),
            layouts: [before, after],
            name,
        }
    }

    /// No hold protects the ConfigMap, so only a hand-over can keep it.
    fn data(&self) -> Vec<Value> {
        vec![claim(&self.name), config_map(&self.name, "1")]
    }

    fn folders(&self, step: usize) -> Vec<(String, Vec<Value>)> {
        let own = |part: &str| format!("{}-{part}", self.name);
        let objects = |word: &str| match word.split_once(':').unwrap_or((word, word)) {
            ("data", _) => self.data(),
            (name, folder) => vec![kustomization(&own(name), json!({"path": own(folder)}))],
        };
        let folder =
            |(name, words): &(&str, &str)| (own(name), words.split_whitespace().flat_map(objects).collect());
        self.layouts[step].iter().map(folder).collect()
    }

    async fn until_owned_by(&self, rig: &Rig, owner: &str) -> Vec<Value> {
        let mut uids = Vec::new();
        for object in self.data() {
            let live = rig.live_when(&object, |live| live["metadata"]["labels"][OWNER] == owner).await;
            assert!(live["metadata"]["deletionTimestamp"].is_null(), "{live}");
            uids.push(live["metadata"]["uid"].clone());
        }
        uids
    }

    fn entries_in(&self, status: &Value) -> usize {
        inventory(status).iter().filter(|id| id.starts_with(&format!("{NS}_{}__", self.name))).count()
    }
}

async fn commit(rig: &Rig, moves: &[Move], step: usize) -> String {
    let folders = Vec::from_iter(moves.iter().flat_map(|it| it.folders(step)));
    rig.commit_folders(&Vec::from_iter(folders.iter().map(|(name, objects)| (&**name, &objects[..])))).await
}

/// A giver reads itself afresh before it prunes, and a taker has to dry-run the claim.
fn delay(proxy: &Proxy, moves: &[Move], givers: bool) -> CancellationToken {
    let release = CancellationToken::new();
    let (hold, names) = (release.clone(), HashSet::<_>::from_iter(moves.iter().map(|it| it.giver.clone())));
    proxy.set_rule(move |request| {
        let is_late = if givers {
            request.verb == "get" && request.resource == "kustomizations" && names.contains(&request.name)
        } else {
            request.verb == "patch" && request.resource == "persistentvolumeclaims"
        };
        is_late.then(|| Fault::HoldUntil(hold.clone()))
    });
    release
}

#[tokio::test]
async fn a_claim_keeps_its_uid_in_each_way_of_moving_whichever_side_runs_first() {
    let mut rig = Rig::start().await;
    let proxy = rig.behind_proxy().await;
    for (round, is_giver_late) in [("pushed", false), ("pulled", true)] {
        let moves = WAYS.map(|way| Move::new(round, way));
        let (revision, mut uids) = (commit(&rig, &moves, 0).await, Vec::new());
        for it in &moves {
            rig.create(&format!("{}-root", it.name), json!({})).await;
        }
        for it in &moves {
            uids.push(it.until_owned_by(&rig, &it.giver).await);
            rig.app(&it.giver).ready_at(&revision).await;
        }

        let release = delay(&proxy, &moves, is_giver_late);
        let revision = commit(&rig, &moves, 1).await;
        for it in &moves {
            let giver = rig.app(&it.giver);
            if is_giver_late {
                it.until_owned_by(&rig, &it.taker).await;
                assert_eq!(it.entries_in(&giver.status().await), 2, "{} ran first", it.giver);
            } else {
                let wait = format!("ConfigMap/{NS}/{}: Kustomization/{NS}/{} wants it", it.name, it.taker);
                giver.condition_saying("PruneWaiting", &wait).await;
            }
        }
        release.cancel();

        for (it, uids) in moves.iter().zip(uids) {
            assert_eq!(it.entries_in(&rig.app(&it.taker).ready_at(&revision).await), 2, "{}", it.name);
            if it.is_giver_deleted {
                rig.app(&it.giver).until_gone().await;
            } else {
                rig.app(&it.giver).status_when(|status| it.entries_in(status) == 0).await;
            }
            assert_eq!(it.until_owned_by(&rig, &it.taker).await, uids, "{}", it.name);
        }
    }
    assert_eq!(
        Vec::from_iter(rig.object_requests().into_iter().filter(|it| it.starts_with("delete"))),
        [""; 0]
    );
}

#[tokio::test]
async fn a_sibling_on_another_source_is_built_and_without_an_artifact_wants_its_inventory_or_holds_data() {
    let rig = Rig::start().await;
    let secret = |name| object("v1", "Secret", name, json!({}));
    let (moving, listed) = (config_map("moving", "1"), config_map("listed", "1"));
    let all = [moving.clone(), listed.clone(), secret("held"), secret("dropped"), config_map("plain", "1")];
    rig.commit_folders(&[("old", &all), ("new", std::slice::from_ref(&moving))]).await;
    rig.pin_source("pinned").await;
    let sibling =
        |name, source: &str| kustomization(name, json!({"suspend": true, "sourceRef": {"name": source}}));
    let mut children = vec![kustomization("old", json!({})), sibling("new", "pinned")];
    let (root, old) = (rig.deploy("root", json!({}), &children).await, rig.app("old"));
    assert_eq!(inventory(&old.update(&all[1..]).await).len(), 5);
    old.condition_saying("PruneWaiting", "Kustomization/default/new wants it").await;

    children.push(sibling("sourceless", "absent"));
    root.update(&children).await;
    let status = old.update(&[listed.clone(), secret("dropped")]).await;
    let held = condition(&status, "PruneHeld")["message"].to_string();
    assert!(
        held.contains("Kustomization/default/sourceless") && held.contains("Secret/default/held"),
        "{held}"
    );
    assert!(rig.is_intact(&secret("held")).await && !rig.is_intact(&all[4]).await);

    let entries = json!([{"id": "default_listed__ConfigMap", "v": "v1"}]);
    rig.patch_status(&children[2], json!({"inventory": {"entries": entries}})).await;
    rig.until_gone(&secret("held")).await;
    assert_eq!(inventory(&old.update(&[]).await), ["default_moving__ConfigMap", "default_listed__ConfigMap"]);

    // One that is being deleted, and that no parent will create again, wants nothing.
    rig.patch(&children[1], lingering(json!({}))).await;
    children.remove(1);
    root.update(&children).await;
    rig.until_gone(&moving).await;
    assert!(rig.is_intact(&listed).await);
}

#[tokio::test]
async fn an_object_that_changes_its_api_group_is_not_pruned_under_its_old_name() {
    let rig = Rig::start().await;
    let about = json!({"kind": "ConfigMap", "namespace": NS, "name": "a"});
    let fields = json!({"eventTime": "2020-01-01T00:00:00.000000Z", "action": "A", "reason": "R", "type": "Normal", "reportingInstance": "i"});
    let event = |api_version, more| object(api_version, "Event", "e", with(fields.clone(), more));
    let old = event("v1", json!({"involvedObject": about, "reportingComponent": "example.com/c"}));
    let new = event("events.k8s.io/v1", json!({"regarding": about, "reportingController": "example.com/c"}));
    let app = rig.deploy("app", json!({}), std::slice::from_ref(&old)).await;
    let uid = rig.uid(&old).await;
    assert_eq!(inventory(&app.update(&[new]).await), ["default_e_events.k8s.io_Event"]);
    assert_eq!(rig.uid(&old).await, uid);
}
