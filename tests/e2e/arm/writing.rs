//! What is sent, to where, and when nothing is.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use http::Method;
use serde_json::{Value, json};

use super::fake::{Reply, Style};
use super::rig::*;
use crate::support::{Fault, Proxy, eventually};

const CLAIM: &str = "serviceoperator.azure.com/operator-namespace";

#[tokio::test]
async fn a_child_waits_for_its_owner_and_then_belongs_to_it() {
    let rig = Rig::start().await;
    let child = rig.apply(resource(ACCOUNTS, "child", json!({"name": "owner"}))).await;
    let waiting = rig.until(&child, "WaitingForOwner").await;
    assert_eq!(
        (&ready(&waiting)["severity"], &waiting["metadata"]["finalizers"]),
        (&json!("Warning"), &Value::Null)
    );

    rig.azure
        .state()
        .slow
        .extend([("owner".into(), Style::AsyncOperation), ("child".into(), Style::Location)]);
    let owner = rig.apply(with(group("owner"), json!({"spec": {"tags": {"a": "b"}}}))).await;
    rig.until_running(&owner, "PUT").await;
    rig.when(&child, |child| ready(child)["message"] == "ResourceGroup owner is not ready").await;
    rig.azure.state().finish("owner", Ok(()));
    assert_eq!(ready(&rig.until_running(&child, "PUT").await)["reason"], "Reconciling");
    rig.azure.state().finish("child", Ok(()));

    let (owner, child) = (rig.until(&owner, "Succeeded").await, rig.until(&child, "Succeeded").await);
    let id = format!("{}/providers/{ACCOUNTS}/child", group_id("owner"));
    assert_eq!(rig.writes(), ["PUT owner", "PUT child"]);
    let put = &rig.requests(is(Method::PUT, "owner"))[0];
    assert_eq!(put.body, json!({"name": "owner", "location": "westus2", "tags": {"a": "b"}}));
    assert_eq!(put.query, "api-version=2020-06-01");
    assert_eq!(owner["status"]["properties"]["provisioningState"], "Succeeded");
    assert_eq!(child["metadata"]["ownerReferences"][0]["uid"], owner["metadata"]["uid"]);
    assert_eq!(child["metadata"]["annotations"]["serviceoperator.azure.com/resource-id"], id);
    let status = with(child["status"].clone(), json!({"conditions": null}));
    assert_eq!(
        status,
        json!({"id": id, "managedId": id, "provisioningState": "Succeeded", "observedGeneration": 1})
    );
}

#[tokio::test]
async fn a_bad_name_type_policy_input_or_subscription_sends_nothing_and_is_named() {
    let rig = Rig::start().await;
    let spec = |spec| json!({"spec": spec});
    let input = |source| spec(json!({"inputs": [with(json!({"path": "/a"}), source)]}));
    let key = json!({"name": "absent", "key": "k"});
    let skipped = with(annotation(POLICY, "skip"), spec(json!({"type": "Microsoft.Sql/servers"})));
    let action = json!({"path": "/a", "action": "regenerateKey", "secret": key});
    let cases = [
        (spec(json!({"azureName": ".."})), "InvalidSpec", "Error", "\"..\""),
        (spec(json!({"azureName": "a/../b"})), "InvalidSpec", "Error", "a/../b"),
        (spec(json!({"type": "Microsoft.Storage/a?b"})), "InvalidSpec", "Error", "a?b"),
        (spec(json!({"outputs": [action]})), "InvalidSpec", "Error", "regenerateKey"),
        (spec(json!({"type": "Microsoft.Sql/servers"})), "TypeNotAllowed", "Error", "Microsoft.Sql/servers"),
        (skipped, "TypeNotAllowed", "Error", "AZURE_ALLOWED_TYPES"),
        (annotation(POLICY, "Skip"), "InvalidReconcilePolicy", "Warning", "\"Skip\""),
        (input(json!({"secret": key})), "SecretNotFound", "Warning", "Secret absent"),
        (input(json!({"configMap": key})), "ConfigMapNotFound", "Warning", "ConfigMap absent"),
        (
            input(json!({"reference": {"kind": "ArmResource", "name": "absent"}})),
            "ReferenceNotFound",
            "Warning",
            "absent",
        ),
        (
            spec(json!({"owner": {"armId": "/subscriptions/other"}})),
            "SubscriptionMismatch",
            "Error",
            "/subscriptions/other",
        ),
    ];
    for (index, (change, reason, severity, mention)) in cases.into_iter().enumerate() {
        let condition = rig.refused(with(account(&format!("case-{index}")), change), reason).await;
        assert_eq!(condition["severity"], severity);
        assert_mentions(&condition, mention);
    }
    assert_mentions(
        &rig.refused(with(group("g"), spec(json!({"azureName": "a."}))), "InvalidSpec").await,
        "dot",
    );
    let refusal = rig.try_apply(with(group("h"), spec(json!({"operatorSpec": {"a": 1}})))).await.unwrap_err();
    assert!(refusal.to_string().contains("does not support spec.operatorSpec"), "{refusal}");
    assert!(rig.azure.is_untouched());
}

#[tokio::test]
async fn no_type_is_allowed_until_the_operator_lists_it() {
    let rig = Rig::start_with(&[("AZURE_ALLOWED_TYPES", "")]).await;
    rig.refused(account("a"), "TypeNotAllowed").await;
    rig.deploy(group("g")).await;
    assert_eq!(rig.writes(), ["PUT g"]);
}

#[tokio::test]
async fn an_existing_resource_is_neither_overwritten_nor_deleted_unless_adopted() {
    let rig = Rig::start().await;
    let id = id_of(ACCOUNTS, "theirs (1)");
    rig.azure.state().resources.insert(id.to_lowercase(), json!({"location": "original"}));
    let object = with(account("a"), json!({"spec": {"azureName": "theirs (1)"}}));
    assert_eq!(rig.refused(object.clone(), "AlreadyExists").await["severity"], "Error");
    rig.remove(&object).await;
    assert_eq!(rig.writes(), [""; 0]);

    rig.deploy(with(object, json!({"spec": {"adopt": true}}))).await;
    rig.deploy(group("existing")).await;
    assert_eq!(rig.in_azure(&id).unwrap()["location"], "westus2");
    assert_eq!(rig.writes(), ["PUT theirs (1)", "PUT existing"]);
}

#[tokio::test]
async fn nothing_is_written_until_the_claim_the_finalizer_and_the_id_are_stored() {
    let mut rig = Rig::without_controller().await;
    let proxy = Proxy::start(&rig.cluster.plane).await;
    rig.environment.push(("KUBECONFIG", proxy.kubeconfig().display().to_string()));
    rig.restart();
    // The claim, the id's annotation, the finalizer and the status are one patch each.
    for allowed in 0..4 {
        let (name, seen) = (format!("after-{allowed}"), Arc::new(AtomicUsize::new(0)));
        let (counter, target) = (seen.clone(), name.clone());
        proxy.set_rule(move |request| {
            let is_write = request.verb == "patch" && request.name == target;
            let is_blocked = is_write && counter.fetch_add(1, Ordering::Relaxed) >= allowed;
            // Refusing the finalizer alone shows that it is not passed over.
            (is_blocked && (allowed == 3 || request.subresource.is_empty())).then_some(Fault::Refuse(500))
        });
        let object = rig.apply(account(&name)).await;
        eventually("a refused patch", async || seen.load(Ordering::Relaxed) > allowed).await;
        rig.settle().await;
        assert_eq!(rig.writes().len(), allowed, "{:?}", rig.writes());
        proxy.clear_rule();
        rig.until(&object, "Succeeded").await;
    }
}

#[tokio::test]
async fn an_object_of_another_operator_or_namespace_is_left_alone_even_when_deleted() {
    let rig = Rig::start().await;
    let elsewhere = format!("{}-other", rig.namespace);
    rig.objects.create_namespace(&elsewhere).await.unwrap();
    rig.objects
        .apply(&with(account("outside"), json!({"metadata": {"namespace": elsewhere}})))
        .await
        .unwrap();
    let object = rig.deploy(account("a")).await;
    assert_eq!(object["metadata"]["annotations"][CLAIM], "operator");
    rig.patch(&object, annotation(CLAIM, "rival")).await;
    rig.delete(&object).await;
    let events = async || rig.objects.list("v1", "Event", &rig.namespace).await.unwrap();
    eventually("a warning", async || events().await.iter().any(|event| event["reason"] == "Overlap")).await;
    rig.settle().await;
    assert!(rig.get(&object).await.is_some());
    assert_eq!(rig.writes(), ["PUT a"]);
    let outside = rig.objects.get("arm.lockstep.dev/v1alpha1", "ArmResource", &elsewhere, "outside").await;
    assert_eq!(outside.unwrap().unwrap()["metadata"]["annotations"], Value::Null);
}

#[tokio::test]
async fn a_sync_undoes_outside_changes_and_writes_nothing_to_the_cluster() {
    let rig = Rig::start_with(&[("AZURE_SYNC_PERIOD", "1h")]).await;
    let (object, id) = (rig.deploy(account("a")).await, id_of(ACCOUNTS, "a"));
    rig.azure.state().resources.insert(id.to_lowercase(), json!({"location": "edited"}));
    rig.until_more(3, is(Method::PUT, "a")).await;
    assert_eq!(rig.in_azure(&id).unwrap()["location"], "westus2");
    assert_eq!(rig.get(&object).await.unwrap(), object);
}

#[tokio::test]
async fn a_change_that_azure_rejects_is_not_forced_or_repeated_and_the_id_never_moves() {
    let rig = Rig::start().await;
    let object = rig.deploy(account("a")).await;
    rig.fail(is(Method::PUT, "a"), Reply::error(400, "PropertyChangeNotAllowed", "the location is fixed"));
    rig.patch(&object, json!({"spec": {"body": {"location": "eastus"}}})).await;
    assert_eq!(ready(&rig.until(&object, "PropertyChangeNotAllowed").await)["severity"], "Error");
    // This wakes the object, and brings nothing new.
    rig.annotate_namespace("unrelated", "1").await;
    rig.settle().await;
    rig.heal();
    rig.patch(&object, json!({"spec": {"azureName": "b"}})).await;
    assert_mentions(ready(&rig.until(&object, "InvalidSpec").await), "cannot change");
    assert_eq!(rig.writes(), ["PUT a", "PUT a"]);
}

fn network() -> Value {
    resource(NETWORKS, "net", json!({"armId": group_id("existing")}))
}

fn subnet(name: &str) -> Value {
    resource(&format!("{NETWORKS}/subnets"), name, json!({"name": "net", "kind": "ArmResource"}))
}

#[tokio::test]
async fn updating_a_network_keeps_its_subnets_and_sends_nothing_if_they_cannot_be_read() {
    let rig = Rig::start().await;
    let (network, subnet_id) = (rig.deploy(network()).await, id_of(NETWORKS, "net/subnets/one"));
    rig.deploy(subnet("one")).await;
    rig.fail(is(Method::GET, "net"), Reply::error(500, "InternalServerError", "try later"));
    rig.patch(&network, retagged("2")).await;
    rig.until(&network, "InternalServerError").await;
    assert_eq!(rig.writes(), ["PUT net", "PUT one"]);
    rig.heal();
    rig.until(&network, "Succeeded").await;
    assert!(rig.in_azure(&subnet_id).is_some());

    rig.patch(&network, json!({"spec": {"body": {"properties": {"subnets": []}}}})).await;
    rig.until(&network, "Succeeded").await;
    assert_eq!(rig.in_azure(&subnet_id), None);
}

#[tokio::test]
async fn a_parent_waits_for_its_childs_operation_even_across_a_restart() {
    let mut rig = Rig::start().await;
    let network = rig.deploy(network()).await;
    for (name, restarts) in [("one", false), ("two", true)] {
        rig.azure.state().slow.insert(name.into(), Style::Location);
        rig.until_running(&rig.apply(subnet(name)).await, "PUT").await;
        if restarts {
            rig.restart();
        }
        rig.patch(&network, retagged(name)).await;
        rig.until(&network, "Reconciling").await;
        rig.until_more(3, |request| request.is_poll()).await;
        rig.azure.state().slow.clear();
        rig.azure.state().finish(name, Ok(()));
        rig.until(&network, "Succeeded").await;
        assert!(rig.in_azure(&id_of(NETWORKS, &format!("net/subnets/{name}"))).is_some());
    }
    assert_eq!(rig.azure.state().overlaps, [""; 0]);
}

#[tokio::test]
async fn a_provider_that_the_subscription_lacks_is_registered_and_the_write_repeated() {
    let rig = Rig::start().await;
    let error =
        json!({"code": "MissingSubscriptionRegistration", "details": [{"target": "Microsoft.Storage"}]});
    rig.fail(is(Method::PUT, "a"), Reply::new(409, json!({"error": error})));
    assert_eq!(rig.refused(account("a"), "MissingSubscriptionRegistration").await["severity"], "Warning");
    let registration = &rig.requests(is(Method::POST, "register"))[0];
    assert!(registration.path.ends_with("a/providers/Microsoft.Storage/register"), "{registration:?}");
    assert_eq!(registration.query, "api-version=2019-05-01");
    rig.heal();
    rig.until(&account("a"), "Succeeded").await;
}
