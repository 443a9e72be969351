use tokio_util::sync::CancellationToken;

use super::*;
use crate::support::Fault;

#[tokio::test]
async fn an_object_has_one_owner_and_keeps_its_uid_when_it_moves() {
    let mut rig = start(true).await;
    empower(&rig, "default", "tenant").await;
    the_old_owner_leaves_it_for_one_that_has_yet_to_fetch(&rig).await;
    two_that_declare_it_report_a_conflict_and_do_not_fight(&rig).await;
    a_child_takes_it_and_keeps_it_through_a_change_of_name(&rig).await;
    a_root_sync_takes_it_from_a_tenant_and_a_tenant_keeps_no_access(&rig).await;
    a_namespace_that_is_only_used_goes_to_whoever_declares_it(&rig).await;
    a_tenant_keeps_only_what_it_may_write_and_data_is_held_for_it(&rig).await;
    a_tenant_that_cannot_be_read_holds_data_only_in_its_namespace(&rig).await;
    a_peer_that_has_yet_to_be_read_loses_nothing(&mut rig).await;
}

async fn owner(rig: &Rig, object: &Value) -> Value {
    annotation_of(&rig.live(object).await.unwrap(), OWNER).clone()
}

async fn the_old_owner_leaves_it_for_one_that_has_yet_to_fetch(rig: &Rig) {
    let [moved, secret] = [config_map("moved", "1"), object("v1", "Secret", "secret", json!({}))];
    let from = Sync::root(rig, "from", &[moved.clone(), secret.clone()]).await;
    let to = Sync::root(rig, "to", &[]).await;
    let uids = [rig.uid(&moved).await, rig.uid(&secret).await];
    commit(rig, &[("to", std::slice::from_ref(&moved))]);
    from.update(std::slice::from_ref(&secret)).await;
    from.saying("PruneWaiting", "RootSync/config-management-system/to has yet to take it").await;
    to.fetch().await;
    from.until_members(&["secret"]).await;

    rig.git.commit(&[("to/secret.yaml", Some("a: ["))]);
    from.update(&[]).await;
    from.saying("PruneHeld", "may be moving to RootSync/config-management-system/to").await;
    let head = rig.git.commit(&[("to/secret.yaml", Some(&secret.to_string()))]);
    to.fetch().await;
    to.synced_at(&head).await;
    from.until_members(&[]).await;
    assert_eq!([rig.uid(&moved).await, rig.uid(&secret).await], uids);
    assert_eq!(owner(rig, &secret).await, "config-management-system_to");
}

async fn two_that_declare_it_report_a_conflict_and_do_not_fight(rig: &Rig) {
    let first = Sync::root(rig, "first", &[config_map("shared", "first")]).await;
    let (shared, uid) = (config_map("shared", "second"), rig.uid(&config_map("shared", "")).await);
    // On a branch of its own, so that only what it has declared can tell of its wish.
    let pinned = commit(rig, &[("second", std::slice::from_ref(&shared))]);
    rig.git.git(&["branch", "other"]);
    rig.requests();
    let second = Sync::start(rig, SYSTEM, "second", json!({"git": {"branch": "other"}})).await;
    second.error("sync", 1060, "RootSync/config-management-system/first manages it").await;
    assert!(writes(rig).is_empty() && second.members().await.is_empty());
    first.update(&[]).await;
    second.synced_at(&pinned).await;
    let live = rig.live(&shared).await.unwrap();
    assert!(live["metadata"]["uid"] == uid && live["data"]["k"] == "second");
}

async fn a_child_takes_it_and_keeps_it_through_a_change_of_name(rig: &Rig) {
    let data = config_map("data", "1");
    let parent = Sync::root(rig, "parent", std::slice::from_ref(&data)).await;
    let uid = rig.uid(&data).await;
    let [child, renamed] =
        ["child", "renamed"].map(|name| Sync::of_folder(rig, SYSTEM, name, json!({"git": {"dir": "child"}})));
    commit(rig, &[("child", std::slice::from_ref(&data))]);
    parent.update(std::slice::from_ref(&child.object)).await;
    parent.until_members(&["child"]).await;
    parent.update(std::slice::from_ref(&renamed.object)).await;
    child.until_gone().await;
    renamed.until_members(&["data"]).await;
    assert_eq!(
        (rig.uid(&data).await, owner(rig, &data).await),
        (uid, json!("config-management-system_renamed"))
    );
}

async fn a_root_sync_takes_it_from_a_tenant_and_a_tenant_keeps_no_access(rig: &Rig) {
    let (wanted, account) =
        (config_map("wanted", "tenant"), object("v1", "ServiceAccount", "robot", json!({})));
    let root = Sync::root(rig, "admin", std::slice::from_ref(&account)).await;
    let uid = rig.uid(&account).await;
    commit(rig, &[("tenant", &[wanted.clone(), account.clone()])]);
    let tenant = Sync::start(rig, "default", "tenant", json!({})).await;
    tenant.error("sync", 1060, "default/robot").await;
    root.update(&[config_map("wanted", "root")]).await;
    tenant.error("sync", 1060, "default/wanted").await;
    assert_eq!(rig.live(&wanted).await.unwrap()["data"]["k"], "root");
    assert!(rig.live(&account).await.is_none_or(|live| live["metadata"]["uid"] != uid));
    tenant.update(&[]).await;
    assert!(rig.is_intact(&wanted).await);
}

async fn a_namespace_that_is_only_used_goes_to_whoever_declares_it(rig: &Rig) {
    let user = Sync::root(rig, "user", &[inside("common", config_map("a", "1"))]).await;
    assert_eq!(user.members().await, ["a", "common"]);
    Sync::root(rig, "declarer", &[namespace("common")]).await;
    user.until_members(&["a"]).await;
    user.synced_at(user.status_when(|_| true).await["sync"]["commit"].as_str().unwrap()).await;
    assert_eq!(owner(rig, &namespace("common")).await, "config-management-system_declarer");
}

async fn a_tenant_keeps_only_what_it_may_write_and_data_is_held_for_it(rig: &Rig) {
    let both = [config_map("revoked", "1"), object("v1", "Secret", "promised", json!({}))];
    let root = Sync::root(rig, "revoking", &both).await;
    let uid = rig.uid(&both[1]).await;
    commit(rig, &[("powerless", &both)]);
    let tenant = Sync::start(rig, "default", "powerless", json!({})).await;
    tenant.error("sync", 2009, "forbidden").await;
    root.update(&[]).await;
    root.saying("PruneHeld", "RepoSync/default/powerless wants it, but may not write it").await;
    assert!(rig.live(&both[0]).await.is_none());
    empower(rig, "default", "powerless").await;
    tenant.fetch().await;
    root.until_members(&[]).await;
    assert_eq!((rig.uid(&both[1]).await, owner(rig, &both[1]).await), (uid, json!("default_powerless")));

    // Nor does the finalizer leave an object for it.
    let dropped = [config_map("dropped", "1")];
    let root = Sync::root(rig, "going", &dropped).await;
    commit(rig, &[("unbound", &dropped)]);
    Sync::start(rig, "default", "unbound", json!({})).await.error("sync", 2009, "forbidden").await;
    root.delete().await;
    root.until_gone().await;
    assert!(rig.live(&dropped[0]).await.is_none());
}

async fn a_tenant_that_cannot_be_read_holds_data_only_in_its_namespace(rig: &Rig) {
    let far = object("v1", "Secret", "far", json!({}));
    let (home, near) = (namespace("home"), inside("home", object("v1", "Secret", "near", json!({}))));
    let root = Sync::root(rig, "holding", &[home.clone(), near.clone(), far.clone()]).await;
    Sync::start(rig, "home", "lost", json!({})).await.error("source", 2004, "has no folder").await;
    root.update(&[]).await;
    root.saying("PruneHeld", "may be moving to RepoSync/home/lost").await;
    assert!(rig.live(&far).await.is_none() && rig.is_intact(&near).await && rig.is_intact(&home).await);
}

async fn a_peer_that_has_yet_to_be_read_loses_nothing(rig: &mut Rig) {
    let proxy = rig.behind_proxy().await;
    let objects = [config_map("unread", "1"), config_map("left", "1")];
    let giver = Sync::root(rig, "giver", &objects).await;
    let taker = Sync::root(rig, "taker", &[]).await;
    let uids = [rig.uid(&objects[0]).await, rig.uid(&objects[1]).await];

    // Only discovery can tell that the taker's other object is of no kind.
    proxy.set_rule(|it| (it.path == "/apis").then_some(Fault::Refuse(500)));
    commit(rig, &[("taker", &[objects[0].clone(), object("example.com/v1", "Novelty", "a", json!({}))])]);
    giver.push(&objects[1..]).await;
    giver.error("sync", 2009, "cannot tell what other owners want").await;
    proxy.clear_rule();
    taker.push(&objects).await;
    taker.error("sync", 1060, "default/left").await;

    // After a restart, the giver's finalizer runs before the taker has declared anything.
    let giver = giver.object;
    rig.controller.kill();
    rig.delete(&giver).await;
    let release = CancellationToken::new();
    let hold = Fault::HoldUntil(release.clone());
    proxy.set_rule(move |it| (it.resource == "resourcegroups" && it.name == "taker").then(|| hold.clone()));
    rig.restart();
    rig.controller.wait_for_log("Waiting for other RSyncs to read their sources").await;
    release.cancel();
    rig.until_gone(&giver).await;
    rig.live_when(&objects[1], |it| annotation_of(it, OWNER) == "config-management-system_taker").await;
    assert_eq!([rig.uid(&objects[0]).await, rig.uid(&objects[1]).await], uids);
}
