use super::*;
use crate::kustomization::rig::{config_map, deployment, forbid, namespace};

const RBAC: &str = "rbac.authorization.k8s.io";
const SHOP: &str = "shop";

async fn start() -> Rig {
    let rig = Rig::start_with(&[BOTH_CONTROLLERS], true).await;
    for namespace in [SYSTEM, SHOP] {
        rig.cluster.create_namespace(namespace).await;
    }
    rig
}

/// Gives the ServiceAccount every right to these resources, in the whole cluster.
async fn grant(rig: &Rig, account: &str, resources: &[&str]) {
    let (api, rules) =
        (format!("{RBAC}/v1"), json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["*"]}]));
    rig.cluster.apply(cluster_object(&api, "ClusterRole", account, json!({"rules": rules}))).await;
    let binding = json!({
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": account},
        "subjects": [{"kind": "ServiceAccount", "namespace": SYSTEM, "name": account}],
    });
    rig.cluster.apply(cluster_object(&api, "ClusterRoleBinding", account, binding)).await;
}

#[tokio::test]
async fn an_inventory_reaches_no_further_than_its_tenant() {
    let rig = start().await;
    let secret = object("v1", "Secret", "payments", json!({}));
    let role = cluster_object(&format!("{RBAC}/v1"), "ClusterRole", "powerful", json!({}));
    let members = [
        inside(SHOP, config_map("own", "1")),
        inside(SHOP, secret.clone()),
        config_map("elsewhere", "1"),
        namespace(SHOP),
        role,
    ];
    let sync = Sync::deploy(&rig, SHOP, "repo-sync", json!({}), &members).await;
    // The server would ignore the namespace of the ClusterRole.
    let disguised =
        json!([{"op": "replace", "path": "/spec/resources/4/namespace", "value": SHOP}]).to_string();
    rig.cluster.kubectl(&[
        "patch",
        "resourcegroup",
        "repo-sync",
        "-n",
        SHOP,
        "--type=json",
        "-p",
        &disguised,
    ]);
    grant(&rig, "ns-reconciler-shop", &["configmaps", "namespaces", "clusterroles"]).await;
    rig.requests();
    sync.delete().await;
    sync.failure(r#"failed to delete Secret, shop/payments: secrets "payments" is forbidden"#).await;
    sync.event_saying("ConfigMap/default/elsewhere: it is outside namespace shop").await;
    for member in &members {
        assert!(rig.is_intact(member).await, "one member is unreadable, yet this one went: {member}");
    }

    grant(&rig, "ns-reconciler-shop", &["*"]).await;
    sync.until_gone().await;
    for (index, member) in members.iter().enumerate() {
        assert_eq!(rig.is_intact(member).await, index >= 2, "{member}");
    }
    for request in
        rig.requests().iter().filter(|it| ["own", "payments", "elsewhere", "powerful"].contains(&&*it.name))
    {
        let user = request.impersonated_user.as_deref();
        assert_eq!(
            (user, &*request.namespace),
            (Some("system:serviceaccount:config-management-system:ns-reconciler-shop"), SHOP)
        );
    }

    let roles = json!({"override": {"roleRefs": [{"kind": "ClusterRole", "name": "view"}]}});
    let limited = Sync::deploy(&rig, SYSTEM, "limited", roles, std::slice::from_ref(&secret)).await;
    limited.delete().await;
    limited.failure("config-management-system:root-reconciler-limited").await;
    assert!(rig.is_intact(&secret).await);

    let stuck = Sync::deploy(&rig, SHOP, "stuck", json!({}), &members[..1]).await;
    stuck.delete().await;
    stuck.failure("config-management-system:ns-reconciler-shop-stuck-5").await;
    rig.delete(&namespace(SHOP)).await;
    stuck.until_gone().await;
}

/// What tells one write of a finalization from the others.
struct Step {
    verb: &'static str,
    resource: &'static str,
    subresource: &'static str,
    /// In CEL.
    condition: &'static str,
}

const fn step(
    verb: &'static str,
    resource: &'static str,
    subresource: &'static str,
    condition: &'static str,
) -> Step {
    Step { verb, resource, subresource, condition }
}

const STEPS: [Step; 9] = [
    step("patch", "reposyncs", "status", "has(object.status.conditions)"),
    step("patch", "secrets", "", "true"),
    step("delete", "deployments", "", "true"),
    step("patch", "resourcegroups", "", "true"),
    step("patch", "resourcegroups", "status", "true"),
    step("delete", "configmaps", "", "true"),
    step("delete", "resourcegroups", "", "true"),
    step("patch", "reposyncs", "status", "!has(object.status.conditions)"),
    step("patch", "reposyncs", "", "true"),
];

/// The server refuses each step until the namespace's label allows it, so the kill comes exactly there.
#[tokio::test]
async fn a_kill_before_any_step_loses_nothing() {
    let mut rig = start().await;
    grant(&rig, "ns-reconciler-shop", &["*"]).await;
    let members = [
        depending(deployment("web"), "/namespaces/shop/ConfigMap/settings"),
        config_map("settings", "1"),
        detached(object("v1", "Secret", "kept", json!({}))),
    ]
    .map(|member| inside(SHOP, member));
    let Sync { object: sync, inventory, .. } =
        Sync::deploy(&rig, SHOP, "repo-sync", json!({}), &members).await;
    let allow = async |rig: &Rig, steps: usize| {
        rig.patch(&namespace(SHOP), json!({"metadata": {"labels": {"steps": steps.to_string()}}})).await
    };
    allow(&rig, 0).await;
    let refusals =
        STEPS.iter().enumerate().map(|(index, Step { verb, resource, subresource, condition })| {
            let operation = if *verb == "patch" { "UPDATE" } else { "DELETE" };
            format!(
                "(request.operation == '{operation}' && request.resource.resource == '{resource}' \
             && request.?subResource.orValue('') == '{subresource}' && {condition} \
             && int(namespaceObject.metadata.labels.steps) <= {index})"
            )
        });
    let expression =
        format!("request.userInfo.username == 'admin' || !({})", Vec::from_iter(refusals).join(" || "));
    let rule = json!({"operations": ["UPDATE", "DELETE"], "resources": ["*/*"], "scope": "Namespaced"});
    let controller = kube::Client::try_from(rig.cluster.plane.controller_config().await.unwrap()).unwrap();
    let controller = lockstep::sandbox::Objects::new(controller);
    let is_refused = async || controller.patch("v1", "Secret", SHOP, "kept", &json!({})).await.is_err();
    forbid(&rig, "steps", rule, &expression, is_refused).await;
    rig.delete(&sync).await;

    for (index, step) in STEPS.iter().enumerate() {
        eventually(&format!("step {index} to be refused"), async || {
            let refused = rig.requests().into_iter().filter(|it| it.code == 403);
            { refused }.any(|it| {
                (&*it.verb, &*it.resource, &*it.subresource) == (step.verb, step.resource, step.subresource)
            })
        })
        .await;
        if index == 2 {
            // The Secret is stripped at the same time as the Deployment is deleted, not before.
            rig.live_when(&members[2], |live| live["metadata"]["annotations"][OWNER].is_null()).await;
        }
        rig.controller.kill();
        let (live, stored) = (rig.live(&sync).await.unwrap(), rig.live(&inventory).await);
        let is_finalizing = live["status"]["conditions"][0]["type"] == "ReconcilerFinalizing";
        assert!(has_finalizer(&live) && is_finalizing == (1..=7).contains(&index), "step {index}: {live}");
        assert_eq!(stored.is_some(), index <= 6, "step {index}");
        let listed = stored.and_then(|it| it["spec"]["resources"].as_array().cloned()).unwrap_or_default();
        for (member, last_step) in members.iter().zip([2, 5, 1]) {
            let is_ours = rig.is_intact(member).await
                && rig.live(member).await.unwrap()["metadata"]["annotations"][OWNER].is_string();
            assert_eq!(is_ours, index <= last_step, "step {index}: {member}");
            assert!(!is_ours || listed.contains(&reference(member)), "step {index} lost {member}");
        }
        rig.requests();
        allow(&rig, index + 1).await;
        rig.restart();
    }
    rig.until_gone(&sync).await;
    assert!(rig.is_intact(&members[2]).await);
}
