use std::os::unix::fs::PermissionsExt;

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, Patch, PatchParams, WatchEvent};
use kube::config::Kubeconfig;
use lockstep::sandbox::Audit;
use lockstep::sandbox::Objects;
use serde_json::{Value, json};

use crate::support::{Cluster, ControlPlaneOptions, Fault, Proxy, eventually};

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
    let tenant: Api<ConfigMap> = Api::namespaced(config.try_into().unwrap(), "default");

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

#[tokio::test]
async fn the_proxy_injects_each_fault_and_passes_on_the_rest() {
    let cluster = Cluster::start_without_crds(ControlPlaneOptions::default()).await;
    let proxy = Proxy::start(&cluster.plane).await;
    let kubeconfig = Kubeconfig::read_from(proxy.kubeconfig()).unwrap();
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
    (config.proxy_url, config.default_retry) = (None, false);
    let api: Api<ConfigMap> = Api::namespaced(config.clone().try_into().unwrap(), "default");
    let watch = async || api.watch(&Default::default(), "0").await.unwrap().boxed();
    let code = |error| if let kube::Error::Api(status) = error { Some(status.code) } else { None };

    let mut silenced = watch().await;
    assert_eq!(proxy.silence_watches(|request| request.resource == "configmaps"), 1);
    let mut events = watch().await;
    for (fault, answer, is_created) in [
        (Fault::Refuse(429), Some(429), false),
        (Fault::DropRequest, None, false),
        (Fault::DropAnswer, None, true),
    ] {
        let arrival = proxy.fail_once(fault, |request| request.writes());
        let outcome =
            api.patch("settings", &PatchParams::apply("test"), &Patch::Apply(config_map("default"))).await;
        assert_eq!(code(outcome.unwrap_err()), answer);
        assert_eq!(api.get_opt("settings").await.unwrap().is_some(), is_created);
        let request = arrival.await.unwrap();
        assert_eq!((request.verb, &*request.namespace, &*request.name), ("patch", "default", "settings"));
    }
    assert!(matches!(events.next().await, Some(Ok(WatchEvent::Added(_)))));
    assert_eq!(proxy.expire_watches(|_| true), 1);
    assert!(matches!(events.next().await, Some(Ok(WatchEvent::Error(status))) if status.code == 410));
    assert!(silenced.next().now_or_never().is_none());
    proxy.cut_connections();
    assert!(!matches!(silenced.next().await, Some(Ok(_))));

    config.auth_info.impersonate = Some("tenant".into());
    let tenant: Api<ConfigMap> = Api::namespaced(config.try_into().unwrap(), "default");
    assert_eq!(code(tenant.get("settings").await.unwrap_err()), Some(403));
}
