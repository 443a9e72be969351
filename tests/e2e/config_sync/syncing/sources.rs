use super::*;
use crate::support::{GitServer, Registry, SshServer};

#[tokio::test]
async fn sources_and_rights_are_the_rsyncs_own() {
    let mut rig = start(true).await;
    tenants::a_repo_sync_acts_as_its_account_and_only_in_its_namespace(&rig).await;
    tenants::a_root_sync_with_roles_has_those_and_no_others(&rig).await;
    tenants::what_is_refused_or_another_reconcilers_is_not_synced(&rig).await;
    credentials_come_from_its_own_namespace_and_the_source_is_polled(&rig).await;
    ssh_needs_known_hosts(&rig).await;
    an_image_is_synced_and_its_digest_is_the_commit(&rig).await;
    a_tag_does_not_stand_in_for_the_branch(&rig).await;
    a_build_runs_no_plugin(&rig).await;
    a_file_past_the_limit_of_builds_is_refused_unread(&mut rig).await;
}

fn secret(namespace: &str, name: &str, data: Value) -> Value {
    inside(namespace, object("v1", "Secret", name, json!({"stringData": data})))
}

async fn credentials_come_from_its_own_namespace_and_the_source_is_polled(rig: &Rig) {
    let (server, authority) = GitServer::start_with_tls();
    server.require_basic_auth("me", "right-token");
    let head = server.commit(&[("private/a.json", Some(&config_map("private", "1").to_string()))]);
    server.git(&["tag", "v1"]);
    let login =
        |namespace, token: &str| secret(namespace, "login", json!({"username": "me", "token": token}));
    rig.cluster.apply(login("default", "right-token")).await;
    rig.cluster.apply(secret(SYSTEM, "authority", json!({"cert": authority}))).await;
    let git = json!({
        "repo": server.url(), "auth": "token", "period": "1s",
        "secretRef": {"name": "login"}, "caCertSecretRef": {"name": "authority"},
    });
    let sync = Sync::start(rig, SYSTEM, "private", json!({"git": git})).await;
    sync.saying("Stalled", "config-management-system/login' does not exist").await;
    rig.cluster.apply(login(SYSTEM, "wrong-token")).await;
    let status = sync.error("source", 2004, "cannot fetch").await;
    assert!(!status.to_string().contains("wrong-token"));
    rig.cluster.apply(login(SYSTEM, "right-token")).await;
    sync.synced_at(&head).await;
    sync.synced_at(&server.commit(&[])).await;
    rig.patch(
        &sync.object,
        json!({"spec": {"git": {"revision": "v1", "caCertSecretRef": null, "noSSLVerify": true}}}),
    )
    .await;
    sync.synced_at(&head).await;
}

async fn ssh_needs_known_hosts(rig: &Rig) {
    let Some(server) = SshServer::start(true).await else { return };
    let (head, identity) = (commit(rig, &[("ssh", &[])]), server.new_identity("-t ed25519", ""));
    rig.cluster.apply(secret(SYSTEM, "key", json!({"ssh": identity}))).await;
    let git = json!({"repo": server.url(&rig.git.work_tree()), "auth": "ssh", "secretRef": {"name": "key"}});
    let sync = Sync::start(rig, SYSTEM, "ssh", json!({"git": git})).await;
    sync.saying("Stalled", "known_hosts").await;
    assert_eq!(server.connections(), 0);
    rig.cluster
        .apply(secret(SYSTEM, "key", json!({"ssh": identity, "known_hosts": server.known_host("ed25519")})))
        .await;
    sync.fetch().await;
    sync.synced_at(&head).await;
}

async fn an_image_is_synced_and_its_digest_is_the_commit(rig: &Rig) {
    let Some(open) = Registry::start().await else { return };
    let (secured, authority) = open.secured().await;
    let [lower, upper] = ["lower", "upper"].map(|name| config_map(name, "1").to_string());
    let digest = open.push("config", "main", &[&[("app/a.yaml", &lower)], &[("app/b.yaml", &upper)]]).await;
    let data = json!({"username": Registry::USERNAME, "password": Registry::PASSWORD, "cert": authority});
    rig.cluster.apply(secret(SYSTEM, "registry", data)).await;
    let (image, reference) = (format!("{}/config:main", secured.address), json!({"name": "registry"}));
    let oci = json!({"image": image, "dir": "app", "auth": "token", "secretRef": reference, "caCertSecretRef": reference});
    let sync = Sync::start(rig, SYSTEM, "image", json!({"sourceType": "oci", "oci": oci})).await;
    let status = sync.synced_at(digest.strip_prefix("sha256:").unwrap()).await;
    assert_eq!(status["sync"]["ociStatus"], json!({"image": image, "dir": "app"}));
    assert_eq!(sync.members().await, ["lower", "upper"]);
    open.push("config", "main", &[&[("app/b.yaml", &upper)]]).await;
    sync.fetch().await;
    sync.until_members(&["upper"]).await;
}

async fn a_tag_does_not_stand_in_for_the_branch(rig: &Rig) {
    let server = GitServer::start();
    let older = server.commit(&[("tagged/a.yaml", Some(""))]);
    let head = server.commit(&[("tagged/b.yaml", Some(""))]);
    server.git(&["tag", "main", &older]);
    let sync = Sync::start(rig, SYSTEM, "tagged", json!({"git": {"repo": server.url()}})).await;
    let status = sync.status_when(|status| status["lastSyncedCommit"].is_string()).await;
    assert_eq!(status["lastSyncedCommit"], head);
}

async fn a_build_runs_no_plugin(rig: &Rig) {
    let folder = tempfile::tempdir().unwrap();
    let marker = folder.path().join("ran");
    let function = json!({"exec": {"path": "touch", "args": [marker]}}).to_string();
    let plugin =
        object("example.com/v1", "Touch", "a", annotation("config.kubernetes.io/function", &function));
    commit(rig, &[("plugged", &[plugin])]);
    let sync = Sync::of_folder(rig, SYSTEM, "plugged", json!({}));
    for (root, complaint) in [
        ("generators: [objects.yaml]", "exec, container and Go plugins"),
        ("helmCharts: [{name: a}]", "Helm charts"),
        ("transformers: [objects.yaml]", "exec, container and Go plugins"),
    ] {
        rig.git.commit(&[("plugged/kustomization.yaml", Some(root))]);
        rig.cluster.apply(sync.object.clone()).await;
        sync.fetch().await;
        sync.error("rendering", 1068, complaint).await;
    }
    assert!(!marker.exists());
}

async fn a_file_past_the_limit_of_builds_is_refused_unread(rig: &mut Rig) {
    rig.arguments.push("--max-build-bytes=100000".into());
    rig.restart();
    let sync = Sync::of_folder(rig, SYSTEM, "large", json!({}));
    // The first comes in a whole pack, and the second as an addition to that.
    for name in ["first.yaml", "second.yaml"] {
        let large = format!("# {name}\n").repeat(20_000);
        rig.git.commit(&[(&format!("large/{name}"), Some(&large))]);
        rig.cluster.apply(sync.object.clone()).await;
        sync.fetch().await;
        let status = sync.error("source", 2001, name).await;
        assert!(status.to_string().contains("the file exceeds the limit of 100000 bytes read"), "{status}");
        rig.git.commit(&[(&format!("large/{name}"), None)]);
    }
}
