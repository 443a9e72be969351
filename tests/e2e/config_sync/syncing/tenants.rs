use super::*;

const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub async fn a_repo_sync_acts_as_its_account_and_only_in_its_namespace(rig: &Rig) {
    rig.cluster.create_namespace("shop").await;
    let prices = cluster_object("v1", "ConfigMap", "prices", json!({}));
    let head = commit(rig, &[("repo-sync", std::slice::from_ref(&prices))]);
    let sync = Sync::start(rig, "shop", "repo-sync", json!({})).await;
    sync.error("sync", 2009, "system:serviceaccount:config-management-system:ns-reconciler-shop").await;
    empower(rig, "shop", "repo-sync").await;
    sync.fetch().await;
    sync.synced_at(&head).await;
    assert!(rig.is_intact(&inside("shop", prices)).await);
    for outside in [config_map("a", "1"), namespace("mine")] {
        sync.push(std::slice::from_ref(&outside)).await;
        sync.error("source", 1058, outside["metadata"]["name"].as_str().unwrap()).await;
    }

    // Listing an object in its inventory gains it nothing.
    let victims = [config_map("victim", "1"), namespace("victim")];
    for victim in &victims {
        rig.cluster.apply(victim.clone()).await;
    }
    let listed = [reference(&victims[0]), reference(&inside("shop", victims[1].clone()))];
    rig.patch(&sync.inventory, json!({"spec": {"resources": listed}})).await;
    sync.update(&[]).await;
    assert!(
        rig.is_intact(&victims[0]).await
            && rig.is_intact(&victims[1]).await
            && sync.members().await.is_empty()
    );
}

pub async fn a_root_sync_with_roles_has_those_and_no_others(rig: &Rig) {
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}]});
    rig.cluster.apply(cluster_object(RBAC, "ClusterRole", "maps", rules)).await;
    let roles = |namespace: &str| json!({"override": {"roleRefs": [{"kind": "ClusterRole", "name": "maps", "namespace": namespace}]}});
    let objects = [config_map("limited", "1"), inside("kube-public", config_map("limited", "1"))];
    let head = commit(rig, &[("limited", &objects)]);
    let sync = Sync::start(rig, SYSTEM, "limited", roles("default")).await;
    rig.live_when(&objects[0], |_| true).await;
    sync.error("sync", 2009, "root-reconciler-limited").await;
    rig.patch(&sync.object, json!({"spec": roles("")})).await;
    sync.synced_at(&head).await;
    assert_eq!(rig.cluster.list(RBAC, "RoleBinding", "default").await, Vec::<Value>::new());

    // Its roles last until its objects have gone, and no longer, whatever its policy.
    let orphaning = Sync::of_folder(rig, SYSTEM, "orphaning", roles(""));
    rig.cluster.apply(with(orphaning.object.clone(), annotation(POLICY, "Orphan"))).await;
    orphaning.error("source", 2004, "has no folder").await;
    let bindings = async || {
        let all = rig.cluster.list(RBAC, "ClusterRoleBinding", "").await;
        all.iter().filter(|binding| binding["roleRef"]["name"] == "maps").count()
    };
    rig.patch(&objects[0], lingering(json!({}))).await;
    sync.delete().await;
    rig.live_when(&objects[0], |live| live["metadata"]["deletionTimestamp"].is_string()).await;
    assert_eq!(bindings().await, 2);
    rig.patch(&objects[0], released()).await;
    orphaning.delete().await;
    sync.until_gone().await;
    orphaning.until_gone().await;
    assert_eq!(bindings().await, 0);
}

pub async fn what_is_refused_or_another_reconcilers_is_not_synced(rig: &Rig) {
    let object = config_map("refused", "1");
    let head = commit(rig, &[("refused", std::slice::from_ref(&object))]);
    let mut misplaced = Sync::of_folder(rig, "default", "refused", json!({}));
    misplaced.object["kind"] = "RootSync".into();
    rig.cluster.apply(misplaced.object.clone()).await;
    misplaced.saying("Stalled", "a RootSync must be in namespace").await;
    let sync = Sync::start(rig, SYSTEM, "refused", json!({"sourceFormat": "hierarchy"})).await;
    sync.saying("Stalled", "set spec.sourceFormat to unstructured").await;

    let reconciler = rig.cluster.apply(inside(SYSTEM, deployment("root-reconciler-refused"))).await;
    rig.controller.wait_for_log("Leaving it to Config Sync's reconciler").await;
    rig.patch(&sync.object, json!({"spec": {"sourceFormat": "unstructured"}})).await;
    settle(rig, &sync.object).await;
    assert!(rig.live(&object).await.is_none() && rig.live(&sync.inventory).await.is_none());

    let foreign = with(
        sync.inventory.clone(),
        json!({"metadata": {"labels": {"cli-utils.sigs.k8s.io/inventory-id": "x"}}}),
    );
    rig.cluster.apply(foreign.clone()).await;
    rig.delete(&reconciler).await;
    sync.saying("Stalled", "is not this inventory").await;
    rig.delete(&foreign).await;
    sync.fetch().await;
    sync.synced_at(&head).await;
}
