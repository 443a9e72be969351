use std::os::unix::fs::PermissionsExt;

use kube::api::{Api, Patch, PatchParams};
use lockstep::sandbox::Audit;
use lockstep::sandbox::Objects;
use serde_json::{Value, json};

use crate::support::{Cluster, ControlPlaneOptions, eventually};

fn config_map(namespace: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": "settings"}})
}

#[tokio::test]
async fn the_audit_log_holds_exactly_the_controllers_requests() {
    let cluster =
        Cluster::start_without_crds(ControlPlaneOptions { audit: Audit::Settled, ..Default::default() })
            .await;
    let mut config = cluster.plane.controller_config().await.unwrap();
    let controller = Objects::new(config.clone().try_into().unwrap());
    let api = controller.api("v1", "ConfigMap", "default").await.unwrap();
    config.auth_info.impersonate = Some("tenant".into());
    let tenant: Api<k8s_openapi::api::core::v1::ConfigMap> =
        Api::namespaced(config.try_into().unwrap(), "default");

    cluster.apply(config_map("default")).await;
    let dry_run = PatchParams::apply("test").dry_run();
    api.patch("settings", &dry_run, &Patch::Apply(config_map("default"))).await.unwrap();
    tenant.get("settings").await.unwrap_err();
    let _watch = api.watch(&Default::default(), "0").await.unwrap();

    let mut log = cluster.plane.audit_log().unwrap();
    let mut requests = Vec::new();
    eventually("the watch to be audited", async || {
        requests.extend(log.take().unwrap().into_iter().filter(|request| request.resource == "configmaps"));
        requests.iter().any(|request| request.verb == "watch")
    })
    .await;
    let seen: Vec<_> = requests
        .iter()
        .map(|r| (&*r.verb, &*r.name, r.dry_run, r.impersonated_user.as_deref(), r.code))
        .collect();
    let expected = [
        ("patch", "settings", true, None, 200),
        ("get", "settings", false, Some("tenant"), 403),
        ("watch", "", false, None, 200),
    ];
    assert_eq!(seen, expected);
    assert_eq!(log.take().unwrap(), []);
}

#[tokio::test]
async fn objects_survive_a_restart_and_files_go_with_the_control_plane() {
    let mut cluster = Cluster::start_without_crds(ControlPlaneOptions::default()).await;
    let created = cluster.apply(config_map("default")).await;

    cluster.plane.stop_api_server();
    cluster.objects().get("v1", "ConfigMap", "default", "settings").await.unwrap_err();
    cluster.plane.restart_api_server().await.unwrap();
    assert_eq!(cluster.get("v1", "ConfigMap", "default", "settings").await, Some(created));

    let folder = cluster.plane.folder().to_owned();
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    drop(cluster);
    assert!(!folder.exists());
}

#[tokio::test]
async fn with_the_controller_manager_a_deleted_namespace_takes_its_objects_along() {
    let options = ControlPlaneOptions { controller_manager: true, ..Default::default() };
    let cluster = Cluster::start_without_crds(options).await;
    cluster.create_namespace("doomed").await;
    cluster.apply(config_map("doomed")).await;
    cluster.kubectl(&["delete", "namespace", "doomed", "--wait=false"]);
    cluster.wait_until_gone("v1", "Namespace", "", "doomed").await;
    assert_eq!(cluster.get("v1", "ConfigMap", "doomed", "settings").await, None);
}
