//! A Kustomization and an RSync that declare one object.

use std::slice::from_ref;

use super::*;
use crate::kustomization::rig::{App, inventory, kustomization, switched, tenant};
use crate::support::Fault;

const FLUX_OWNER: &str = "kustomize.toolkit.fluxcd.io/name";

#[tokio::test]
async fn neither_family_deletes_what_the_other_lists() {
    let controllers = "--controllers=kustomization,git-repository,rsync,resource-group";
    let mut rig = Rig::start_with(&[controllers], true).await;
    rig.cluster.create_namespace(SYSTEM).await;
    the_last_to_drop_it_deletes_it(&rig).await;
    a_finalizer_leaves_it_with_the_other(&rig).await;
    two_that_drop_it_at_once_delete_it(&rig).await;
    the_inventory_counts_and_the_marks_do_not(&rig).await;
    a_tenant_keeps_neither_access_nor_what_it_may_not_write(&rig).await;
    a_failed_list_deletes_nothing_and_a_refused_one_stops_nothing(&mut rig).await;
}

async fn both<'a>(rig: &'a Rig, name: &str, objects: &[Value]) -> (Sync<'a>, App<'a>) {
    (Sync::root(rig, name, objects).await, rig.deploy(&format!("{name}-app"), json!({}), objects).await)
}

async fn the_last_to_drop_it_deletes_it(rig: &Rig) {
    let objects = [config_map("to-flux", "1"), config_map("to-rsync", "1")];
    let (sync, app) = both(rig, "last", &objects).await;
    let uids = [rig.uid(&objects[0]).await, rig.uid(&objects[1]).await];
    sync.update(&objects[1..]).await;
    assert_eq!(sync.members().await, ["to-rsync"]);
    assert_eq!(inventory(&app.update(&objects[..1]).await), ["default_to-flux__ConfigMap"]);
    for ((object, uid), is_fluxs) in objects.iter().zip(uids).zip([true, false]) {
        let live = rig.live(object).await.expect("it was deleted");
        let marks = [&live["metadata"]["labels"][FLUX_OWNER], annotation_of(&live, OWNER)];
        assert_eq!((&live["metadata"]["uid"], marks.map(Value::is_string)), (&uid, [is_fluxs, !is_fluxs]));
    }
    sync.update(&[]).await;
    app.update(&[]).await;
    assert!(rig.live(&objects[0]).await.is_none() && rig.live(&objects[1]).await.is_none());
}

async fn a_finalizer_leaves_it_with_the_other(rig: &Rig) {
    for (name, is_rsync_first) in [("rsync-goes", true), ("flux-goes", false)] {
        let data = config_map(name, "1");
        let (sync, app) = both(rig, name, from_ref(&data)).await;
        let uid = rig.uid(&data).await;
        let remove = async |is_rsync| {
            let app = kustomization(&format!("{name}-app"), json!({}));
            let owner = if is_rsync { &sync.object } else { &app };
            rig.delete(owner).await;
            rig.until_gone(owner).await;
        };
        remove(is_rsync_first).await;
        assert!(rig.is_intact(&data).await && rig.uid(&data).await == uid, "{name}");
        assert_eq!(app.exists().await, is_rsync_first);
        remove(!is_rsync_first).await;
        rig.until_gone(&data).await;
    }
}

async fn two_that_drop_it_at_once_delete_it(rig: &Rig) {
    let objects = Vec::from_iter((0..10).map(|index| config_map(&format!("both-{index}"), "1")));
    let (sync, app) = both(rig, "both", &objects).await;
    commit(rig, &[("both", &[]), ("both-app", &[])]);
    tokio::join!(rig.publish(), sync.fetch());
    for object in &objects {
        rig.until_gone(object).await;
    }
    sync.until_members(&[]).await;
    app.status_when(|status| inventory(status).is_empty()).await;
}

async fn the_inventory_counts_and_the_marks_do_not(rig: &Rig) {
    let (stale, unmarked) = (config_map("stale", "1"), config_map("unmarked", "1"));
    let sync = Sync::root(rig, "marks", &[stale.clone(), unmarked.clone()]).await;
    let uid = rig.uid(&unmarked).await;
    let objects = [stale.clone(), switched(unmarked.clone(), "ssa", "IfNotPresent")];
    let app = rig.deploy("marks-app", json!({"prune": false}), &objects).await;
    app.update(&objects[1..]).await;
    sync.update(&[]).await;
    sync.saying("PruneWaiting", "unmarked: Kustomization/default/marks-app has yet to take it").await;
    assert_eq!((rig.live(&stale).await, rig.uid(&unmarked).await), (None, uid));
    app.update(&[]).await;
    sync.fetch().await;
    rig.until_gone(&unmarked).await;
}

async fn a_tenant_keeps_neither_access_nor_what_it_may_not_write(rig: &Rig) {
    rig.cluster.create_namespace("team").await;
    for object in tenant("team") {
        rig.cluster.apply(object).await;
    }
    let objects = |name: &str| {
        let own = [object("v1", "ServiceAccount", name, json!({})), config_map(name, "1")];
        [config_map(name, "1"), inside("team", own[0].clone()), inside("team", own[1].clone())]
    };
    let assert_only_its_own_stays = async |objects: &[Value; 3]| {
        for (object, stays) in objects.iter().zip([false, false, true]) {
            assert_eq!(rig.is_intact(object).await, stays, "{object}");
        }
    };

    let sync = Sync::root(rig, "admin", &objects("a")).await;
    let spec = json!({"suspend": true, "serviceAccountName": "tenant"});
    let lister = rig.cluster.apply(inside("team", kustomization("lister", spec))).await;
    let ids = ["default_a__ConfigMap", "team_a__ServiceAccount", "team_a__ConfigMap"];
    let entries = ids.map(|id| json!({"id": id, "v": "v1"}));
    rig.patch_status(&lister, json!({"inventory": {"entries": entries}})).await;
    sync.update(&[]).await;
    assert_only_its_own_stays(&objects("a")).await;

    let app = rig.deploy("admin-app", json!({}), &objects("b")).await;
    empower(rig, "team", "lister").await;
    // With no source, they leave their inventories as they are.
    Sync::describe(rig, "team", "lister", json!({}), &objects("b")).create().await;
    Sync::describe(rig, "default", "powerless", json!({}), &objects("b")).create().await;
    app.update(&[]).await;
    assert_only_its_own_stays(&objects("b")).await;
}

async fn a_failed_list_deletes_nothing_and_a_refused_one_stops_nothing(rig: &mut Rig) {
    let (proxy, rig) = (rig.behind_proxy().await, &*rig);
    let [of_sync, of_app] =
        ["sync", "app"].map(|owner| [0, 1].map(|it| config_map(&format!("{owner}-{it}"), "1")));
    let sync = Sync::root(rig, "blind", &of_sync).await;
    let app = rig.deploy("blind-app", json!({}), &of_app).await;
    let refuse = |code| {
        proxy.set_rule(move |it| {
            let is_of_owners = ["kustomizations", "resourcegroups"].contains(&&*it.resource);
            (it.verb == "list" && is_of_owners).then_some(Fault::Refuse(code))
        });
    };
    refuse(500);
    sync.push(&of_sync[1..]).await;
    sync.error("sync", 2009, "cannot tell what other owners want").await;
    rig.commit_objects("blind-app", &of_app[1..]).await;
    app.failure("PruneFailed", "cannot tell what RootSyncs and RepoSyncs want").await;
    assert!(rig.is_intact(&of_sync[0]).await && rig.is_intact(&of_app[0]).await);
    for (index, code) in [403, 404].into_iter().enumerate() {
        refuse(code);
        sync.update(&of_sync[index + 1..]).await;
        app.update(&of_app[index + 1..]).await;
        assert!(rig.live(&of_sync[index]).await.is_none() && rig.live(&of_app[index]).await.is_none());
    }
}

#[tokio::test]
async fn an_inventory_whose_status_cannot_be_decoded_stops_no_prune() {
    let rig = Rig::start().await;
    let app = rig.deploy("app", json!({}), &[config_map("dropped", "1")]).await;
    let labels = json!({"cli-utils.sigs.k8s.io/inventory-id": "default_odd"});
    let fields = json!({"metadata": {"labels": labels}, "spec": {}});
    let group = rig.cluster.apply(object("kpt.dev/v1alpha1", "ResourceGroup", "odd", fields)).await;
    // The server accepts any two digits as the hours of an offset.
    let odd =
        json!({"type": "Stalled", "status": "False", "lastTransitionTime": "2026-01-01T00:00:00+99:00"});
    rig.patch_status(&group, json!({"observedGeneration": 1, "conditions": [odd]})).await;
    assert_eq!(inventory(&app.update(&[]).await), [""; 0]);
}
