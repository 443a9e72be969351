//! What a deletion sends, and what keeps the finalizer.

use http::Method;
use serde_json::json;

use super::fake::{Reply, Style};
use super::rig::*;
use crate::support::{Fault, Proxy};

#[tokio::test]
async fn only_the_stored_id_is_deleted_whatever_the_spec_and_the_annotation_say() {
    let rig = Rig::start().await;
    let (object, victim) = (rig.deploy(account("a")).await, id_of(ACCOUNTS, "victim"));
    rig.azure.state().resources.insert(victim.to_lowercase(), json!({}));
    let forged = annotation("serviceoperator.azure.com/resource-id", &victim);
    rig.patch(&object, with(forged, json!({"spec": {"azureName": "victim"}}))).await;
    rig.remove(&object).await;
    assert_eq!(rig.writes(), ["PUT a", "DELETE a"]);
}

#[tokio::test]
async fn every_failure_keeps_the_finalizer_and_is_retried_as_a_warning() {
    let rig = Rig::start().await;
    let object = rig.deploy(account("a")).await;
    rig.fail(is(Method::DELETE, "a"), Reply::error(400, "BadRequest", "no"));
    rig.delete(&object).await;
    assert_eq!(ready(&rig.until(&object, "BadRequest").await)["severity"], "Warning");

    rig.azure.state().slow.insert("a".into(), Style::AsyncOperation);
    rig.heal();
    rig.until_running(&object, "DELETE").await;
    rig.azure.state().slow.clear();
    let foreign = credential("aso-credential", "c", json!({"AZURE_SUBSCRIPTION_ID": "other"}));
    rig.fail(is(Method::DELETE, "a"), Reply::error(409, "InUse", "still in use"));
    rig.azure.state().finish("a", Err(json!({"code": "InUse", "message": "still in use"})));
    rig.until(&object, "InUse").await;
    rig.apply(foreign.clone()).await;
    assert_eq!(ready(&rig.until(&object, "SubscriptionMismatch").await)["severity"], "Warning");
    rig.heal();
    assert!(rig.in_azure(&id_of(ACCOUNTS, "a")).is_some());
    rig.delete(&foreign).await;
    rig.until_gone(&object).await;
    assert_eq!(rig.in_azure(&id_of(ACCOUNTS, "a")), None);
    assert!(rig.requests(|request| request.token != "canary-token-global").is_empty());
}

#[tokio::test]
async fn the_objects_policy_beats_its_namespaces_which_beats_the_default() {
    let rig = Rig::start_with(&[("DEFAULT_RECONCILE_POLICY", "detach-on-delete")]).await;
    rig.remove(&rig.deploy(account("by-default")).await).await;
    rig.annotate_namespace(POLICY, "skip").await;
    assert_eq!(rig.refused(account("absent"), "AzureResourceNotFound").await["severity"], "Warning");
    let watched = rig.deploy(account("by-default")).await;
    assert_eq!(watched["status"]["provisioningState"], "Succeeded");
    rig.remove(&watched).await;
    rig.remove(&rig.deploy(with(account("own"), annotation(POLICY, "manage"))).await).await;
    assert_eq!(rig.writes(), ["PUT by-default", "PUT own", "DELETE own"]);

    rig.annotate_namespace(POLICY, "manage").await;
    let managed = rig.until(&account("absent"), "Succeeded").await;
    rig.annotate_namespace(POLICY, "skip").await;
    rig.remove(&managed).await;
    assert!(rig.in_azure(&id_of(ACCOUNTS, "absent")).is_some());
}

#[tokio::test]
async fn a_misspelt_policy_or_an_unreadable_namespace_blocks_the_deletion() {
    let mut rig = Rig::without_controller().await;
    let proxy = Proxy::start(&rig.cluster.plane).await;
    rig.environment.push(("KUBECONFIG", proxy.kubeconfig().display().to_string()));
    rig.restart();
    let (misspelt, unreadable) = (rig.deploy(account("a")).await, rig.deploy(account("b")).await);
    rig.patch(&misspelt, annotation(POLICY, "detach")).await;
    rig.delete(&misspelt).await;
    assert_mentions(ready(&rig.until(&misspelt, "InvalidReconcilePolicy").await), "\"detach\"");
    proxy.set_rule(|request| {
        (request.verb == "get" && request.resource == "namespaces").then_some(Fault::Refuse(403))
    });
    rig.delete(&unreadable).await;
    assert_mentions(ready(&rig.until(&unreadable, "InvalidReconcilePolicy").await), "cannot read it");
    for object in [&misspelt, &unreadable] {
        rig.patch(object, annotation(POLICY, "detach-on-delete")).await;
        rig.until_gone(object).await;
    }
    assert_eq!(rig.writes(), ["PUT a", "PUT b"]);
}

#[tokio::test]
async fn a_policy_that_the_watch_has_yet_to_show_still_stops_a_delete() {
    let mut rig = Rig::without_controller().await;
    let proxy = Proxy::start(&rig.cluster.plane).await;
    rig.environment.push(("KUBECONFIG", proxy.kubeconfig().display().to_string()));
    rig.restart();
    let object = rig.deploy(account("a")).await;
    rig.settle().await;
    let release = tokio_util::sync::CancellationToken::new();
    let held = proxy
        .fail_once(Fault::HoldUntil(release.clone()), |it| it.verb == "get" && it.resource == "namespaces");
    rig.delete(&object).await;
    held.await.unwrap();
    rig.patch(&object, annotation(POLICY, "detach-on-delete")).await;
    release.cancel();
    rig.until_gone(&object).await;
    assert_eq!(rig.writes(), ["PUT a"]);
}

#[tokio::test]
async fn policy_is_per_object_so_a_managed_group_takes_its_detached_children_along() {
    let rig = Rig::start().await;
    let detached = annotation(POLICY, "detach-on-delete");
    let (managed, kept) =
        (rig.deploy(group("managed")).await, rig.deploy(with(group("kept"), detached.clone())).await);
    rig.deploy(with(resource(ACCOUNTS, "a", json!({"name": "managed"})), detached)).await;
    let child = rig.deploy(resource(ACCOUNTS, "b", json!({"name": "kept"}))).await;
    rig.remove(&managed).await;
    rig.remove(&kept).await;
    // The garbage collector, which does not run here, follows this reference.
    assert_eq!(child["metadata"]["ownerReferences"][0]["uid"], kept["metadata"]["uid"]);
    rig.remove(&child).await;
    let left = Vec::from_iter(rig.azure.state().resources.keys().cloned());
    assert_eq!(left, [group_id("existing").to_lowercase(), group_id("kept").to_lowercase()]);
}

#[tokio::test]
async fn a_running_create_is_polled_to_its_end_before_the_delete() {
    let rig = Rig::start().await;
    rig.azure.state().slow.insert("a".into(), Style::Location);
    let object = rig.until_running(&rig.apply(account("a")).await, "PUT").await;
    rig.delete(&object).await;
    rig.until(&object, "Deleting").await;
    rig.until_more(2, |request| request.is_poll()).await;
    assert_eq!(rig.writes(), ["PUT a"]);
    rig.azure.state().slow.clear();
    rig.azure.state().finish("a", Ok(()));
    rig.until_gone(&object).await;
    assert_eq!(rig.in_azure(&id_of(ACCOUNTS, "a")), None);
}

#[tokio::test]
async fn a_type_that_is_no_longer_allowed_is_not_deleted() {
    let mut rig = Rig::start().await;
    let object = rig.deploy(account("a")).await;
    rig.kill();
    rig.delete(&object).await;
    rig.environment.push(("AZURE_ALLOWED_TYPES", "Microsoft.Network/*".into()));
    rig.restart();
    rig.until(&object, "TypeNotAllowed").await;
    assert_eq!(rig.writes(), ["PUT a"]);
}
