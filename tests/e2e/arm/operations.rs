//! Long-running operations, throttling, and being killed in the middle of either.

use http::Method;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::fake::{Azure, Reply, Request, SIGNATURE, Style};
use super::rig::*;
use crate::support::{Fault, Proxy, eventually};

async fn creating(rig: &Rig, name: &str, style: Style) -> Value {
    rig.azure.state().slow.insert(name.into(), style);
    rig.until_running(&rig.apply(account(name)).await, "PUT").await
}

#[tokio::test]
async fn sigkill_during_a_create_and_during_a_delete_sends_nothing_twice() {
    let mut rig = Rig::start().await;
    let object = creating(&rig, "a", Style::Location).await;
    rig.restart();
    rig.until_more(2, Request::is_poll).await;
    rig.azure.state().finish("a", Ok(()));
    rig.until(&object, "Succeeded").await;

    rig.delete(&object).await;
    rig.until_running(&object, "DELETE").await;
    rig.restart();
    rig.until_more(2, Request::is_poll).await;
    assert!(rig.get(&object).await.is_some());
    rig.azure.state().finish("a", Ok(()));
    rig.until_gone(&object).await;
    assert_eq!(rig.writes(), ["PUT a", "DELETE a"]);
    assert_eq!(rig.in_azure(&id_of(ACCOUNTS, "a")), None);
}

/// Kills the controller after Azure has accepted the write that `cause` leads to, and before the
/// operation is stored.
async fn kill_before_the_answer(rig: &mut Rig, object: &Value, style: Style, cause: impl AsyncFnOnce(&Rig)) {
    let proxy = Proxy::start(&rig.cluster.plane).await;
    rig.environment.push(("KUBECONFIG", proxy.kubeconfig().display().to_string()));
    rig.kill();
    cause(rig).await;
    rig.azure.state().slow.insert(object["metadata"]["name"].as_str().unwrap().into(), style);
    let (accepted, never) = (CancellationToken::new(), CancellationToken::new());
    let (signal, gate) = (accepted.clone(), accepted.clone());
    rig.azure.state().late_rule = Some(Box::new(move |request| {
        (request.method != Method::GET).then(|| signal.cancel());
        None
    }));
    proxy.set_rule(move |_| gate.is_cancelled().then(|| Fault::HoldUntil(never.clone())));
    rig.restart();
    eventually("the write", async || accepted.is_cancelled()).await;
    rig.kill();
    rig.environment.pop();
    rig.azure.state().slow.clear();
    assert_eq!(rig.get(object).await.unwrap()["status"]["operation"], Value::Null);
}

async fn kill_before_the_operation_is_stored(rig: &mut Rig, style: Style) -> Value {
    kill_before_the_answer(rig, &account("a"), style, async |rig| drop(rig.apply(account("a")).await)).await;
    account("a")
}

fn long_ago() -> Value {
    json!({"unansweredSince": "2020-01-01T00:00:00Z"})
}

/// Lets the controller look at `a` a few times, and then ends its operation.
async fn finish_after_a_while(rig: &Rig) {
    rig.until_more(3, is(Method::GET, "a")).await;
    rig.azure.state().finish("a", Ok(()));
}

#[tokio::test]
async fn a_write_whose_answer_died_with_the_process_is_awaited_before_it_is_repeated() {
    for style in [Style::AsyncOperation, Style::Location] {
        let mut rig = Rig::without_controller().await;
        let object = kill_before_the_operation_is_stored(&mut rig, style).await;
        rig.restart();
        finish_after_a_while(&rig).await;
        rig.until(&object, "Succeeded").await;

        let edit = async |rig: &Rig| drop(rig.patch(&object, retagged("2")).await);
        kill_before_the_answer(&mut rig, &object, style, edit).await;
        rig.restart();
        finish_after_a_while(&rig).await;
        // A finished update looks like one that has yet to show, so only time ends the wait.
        rig.patch_status(&object, long_ago()).await;
        rig.until(&object, "Succeeded").await;

        kill_before_the_answer(&mut rig, &object, style, async |rig| rig.delete(&object).await).await;
        rig.restart();
        finish_after_a_while(&rig).await;
        rig.until_gone(&object).await;
        assert_eq!(rig.azure.state().overlaps, [""; 0]);
        assert_eq!(rig.in_azure(&id_of(ACCOUNTS, "a")), None);
    }
}

#[tokio::test]
async fn a_timeout_keeps_the_write_and_its_parent_waiting_and_a_server_error_does_not() {
    let mut rig = Rig::start().await;
    let network = rig.deploy(resource(NETWORKS, "net", json!({"armId": group_id("existing")}))).await;
    rig.azure.state().slow.insert("a".into(), Style::Location);
    let timeout = Reply::error(504, "GatewayTimeout", "no answer from the provider");
    rig.azure.state().late_rule = Some(Box::new(move |it| is(Method::PUT, "a")(it).then(|| timeout.clone())));
    let subnet = resource(&format!("{NETWORKS}/subnets"), "a", json!({"armId": id_of(NETWORKS, "net")}));
    rig.refused(subnet.clone(), "GatewayTimeout").await;
    rig.patch(&network, retagged("2")).await;
    rig.until(&network, "Reconciling").await;
    rig.until_more(3, is(Method::GET, "a")).await;
    rig.restart();
    rig.azure.state().slow.clear();
    rig.azure.state().late_rule = None;
    finish_after_a_while(&rig).await;
    for object in [&subnet, &network] {
        rig.until(object, "Succeeded").await;
    }
    assert_eq!(rig.azure.state().overlaps, [""; 0]);

    rig.fail(is(Method::PUT, "b"), Reply::error(500, "InternalServerError", "try again"));
    rig.refused(account("b"), "InternalServerError").await;
    rig.heal();
    rig.until(&account("b"), "Succeeded").await;
}

#[tokio::test]
async fn a_hidden_create_whose_answer_died_with_the_process_is_not_orphaned() {
    let mut rig = Rig::without_controller().await;
    let object = kill_before_the_operation_is_stored(&mut rig, Style::Location).await;
    rig.delete(&object).await;
    rig.restart();
    rig.until_more(2, is(Method::GET, "a")).await;
    rig.azure.state().finish("a", Ok(()));
    rig.until_gone(&object).await;
    assert_eq!(rig.writes(), ["PUT a", "DELETE a"]);
    assert_eq!(rig.in_azure(&id_of(ACCOUNTS, "a")), None);
}

#[tokio::test]
async fn an_operation_that_cannot_be_stored_at_first_is_not_started_again() {
    let mut rig = Rig::without_controller().await;
    let proxy = Proxy::start(&rig.cluster.plane).await;
    rig.environment.push(("KUBECONFIG", proxy.kubeconfig().display().to_string()));
    rig.restart();
    let mut writes = 0;
    proxy.set_rule(move |request| {
        writes += usize::from(request.subresource == "status");
        (request.subresource == "status" && (2..=4).contains(&writes)).then_some(Fault::Refuse(500))
    });
    let object = creating(&rig, "a", Style::Location).await;
    rig.azure.state().finish("a", Ok(()));
    rig.until(&object, "Succeeded").await;
    assert_eq!(rig.writes(), ["PUT a"]);
}

#[tokio::test]
async fn a_failed_operation_is_classed_by_its_error() {
    let rig = Rig::start().await;
    let (fatal, passing) =
        (creating(&rig, "a", Style::AsyncOperation).await, creating(&rig, "b", Style::Location).await);
    rig.azure.state().finish("a", Err(json!({"code": "SkuNotAvailable", "message": "not here"})));
    let failed = rig.until(&fatal, "SkuNotAvailable").await;
    assert_eq!(
        (&ready(&failed)["severity"], &ready(&failed)["message"]),
        (&json!("Error"), &json!("not here"))
    );
    assert_eq!(failed["status"]["operation"], Value::Null);

    rig.azure.state().finish("b", Err(json!({"code": "AllocationFailed", "message": "full"})));
    assert_eq!(ready(&rig.until(&passing, "AllocationFailed").await)["severity"], "Warning");
    eventually("another try", async || rig.writes().len() == 3).await;
    // Trying again does not hide the failure.
    assert_eq!(ready(&rig.until_running(&passing, "PUT").await)["reason"], "AllocationFailed");
    rig.azure.state().finish("b", Ok(()));
    rig.until(&passing, "Succeeded").await;
    assert_eq!(rig.writes(), ["PUT a", "PUT b", "PUT b"]);
}

#[tokio::test]
async fn a_spec_edited_during_an_operation_is_sent_after_it_even_if_that_failed() {
    let rig = Rig::start().await;
    let object = creating(&rig, "a", Style::AsyncOperation).await;
    for (version, result) in [("2", Ok(())), ("3", Err(json!({"code": "BadRequest"})))] {
        let sent = rig.writes().len();
        rig.patch(&object, retagged(version)).await;
        rig.until_more(2, Request::is_poll).await;
        assert_eq!(rig.writes().len(), sent);
        rig.azure.state().finish("a", result);
        let is_sent =
            |live: &Value| live["status"]["operation"]["generation"] == live["metadata"]["generation"];
        assert_eq!(ready(&rig.when(&object, is_sent).await)["reason"], "Reconciling");
    }
    rig.azure.state().finish("a", Ok(()));
    rig.until(&object, "Succeeded").await;
    assert_eq!(rig.in_azure(&id_of(ACCOUNTS, "a")).unwrap()["tags"]["version"], "3");
}

#[tokio::test]
async fn an_operation_outlasts_failed_polls_and_a_lost_one_is_started_again() {
    let mut rig = Rig::start().await;
    let object = creating(&rig, "a", Style::AsyncOperation).await;
    for (status, code) in [(429, "TooManyRequests"), (400, "BadRequest")] {
        let echo = format!("cannot read ?s={SIGNATURE} for canary-token-global");
        rig.fail(Request::is_poll, Reply::error(status, code, &echo));
        let live = rig.until(&object, code).await;
        assert_eq!(
            (&ready(&live)["severity"], &live["status"]["operation"]["verb"]),
            (&json!("Warning"), &json!("PUT"))
        );
    }
    assert_eq!(rig.writes(), ["PUT a"]);
    rig.azure.state().slow.clear();
    rig.fail(Request::is_poll, Reply::error(404, "NotFound", "no such operation"));
    rig.azure.state().finish("a", Ok(()));
    rig.until(&object, "Succeeded").await;
    assert_eq!(rig.writes(), ["PUT a", "PUT a"]);
    rig.assert_nothing_leaked().await;
}

#[tokio::test]
async fn the_token_goes_to_no_other_origin_by_a_header_a_status_or_a_redirect() {
    let (mut rig, other) = (Rig::start().await, Azure::start().await);
    let foreign = format!("{}/operations/0?s={SIGNATURE}", other.url);
    for (name, status, header) in
        [("a", 202, "Azure-AsyncOperation"), ("b", 202, "Location"), ("c", 307, "Location")]
    {
        rig.fail(is(Method::PUT, name), Reply::new(status, Value::Null).with(header, &foreign));
        rig.refused(account(name), "Failed").await;
    }
    for (name, from, to) in [("host", "127.0.0.1", "localhost"), ("scheme", "http:", "https:")] {
        let lookalike = format!("{}/operations/0", rig.azure.url.replace(from, to));
        rig.fail(is(Method::PUT, name), Reply::new(202, Value::Null).with("Location", &lookalike));
        assert_mentions(&rig.refused(account(name), "Failed").await, "is not polled");
    }
    rig.heal();
    let object = creating(&rig, "d", Style::Location).await;
    rig.kill();
    rig.patch_status(&object, json!({"operation": {"url": foreign}})).await;
    rig.restart();
    assert_mentions(ready(&rig.until(&object, "Failed").await), "is not polled");
    assert!(other.is_untouched());
    rig.assert_nothing_leaked().await;
}

#[tokio::test]
async fn a_429_is_retried_but_no_change_brings_a_request_forward_of_its_retry_after() {
    let rig = Rig::start().await;
    rig.fail(is(Method::PUT, "a"), Reply::error(429, "TooManyRequests", "wait").with("Retry-After", "600"));
    assert_eq!(rig.refused(account("a"), "TooManyRequests").await["severity"], "Warning");
    rig.patch(&account("a"), retagged("2")).await;
    rig.until(&account("a"), "Reconciling").await;

    // By the time that this one has been retried, so would the other be without its Retry-After.
    rig.fail(is(Method::PUT, "b"), Reply::error(429, "TooManyRequests", "wait"));
    rig.refused(account("b"), "TooManyRequests").await;
    rig.heal();
    rig.until(&account("b"), "Succeeded").await;
    assert_eq!(rig.requests(is(Method::PUT, "a")).len(), 1);
}

#[tokio::test]
async fn the_first_poll_waits_for_retry_after_even_across_a_restart() {
    let mut rig = Rig::start_with(&[("REQUEUE_DELAY", "")]).await;
    let url = format!("{}/operations/0", rig.azure.url);
    rig.fail(
        is(Method::PUT, "a"),
        Reply::new(202, Value::Null).with("Location", &url).with("Retry-After", "600"),
    );
    let object = rig.until_running(&rig.apply(account("a")).await, "PUT").await;
    rig.restart();
    rig.patch(&object, retagged("2")).await;
    rig.until(&object, "Reconciling").await;
    rig.settle().await;
    assert_eq!(rig.requests(Request::is_poll).len(), 0);
}

#[tokio::test]
async fn a_corrected_spec_is_sent_at_once_whatever_retry_after_came_with_the_failure() {
    let rig = Rig::start_with(&[("REQUEUE_DELAY", ""), ("AZURE_SYNC_PERIOD", "1h")]).await;
    let object = creating(&rig, "a", Style::AsyncOperation).await;
    let failed = json!({"status": "Failed", "error": {"code": "SkuNotAvailable"}});
    rig.fail(Request::is_poll, Reply::new(200, failed).with("Retry-After", "600"));
    rig.until(&object, "SkuNotAvailable").await;
    rig.azure.state().slow.clear();
    rig.azure.state().finish("a", Err(Value::Null));
    rig.patch(&object, retagged("2")).await;
    rig.until(&object, "Succeeded").await;
}

#[tokio::test]
async fn a_create_that_can_no_longer_be_polled_is_not_orphaned() {
    let rig = Rig::start().await;
    for (name, status) in [("a", 503), ("b", 404)] {
        let object = creating(&rig, name, Style::Location).await;
        rig.delete(&object).await;
        rig.until(&object, "Deleting").await;
        rig.fail(Request::is_poll, Reply::error(status, "Unavailable", "try later"));
        rig.until_more(2, is(Method::GET, name)).await;
        rig.heal();
        rig.azure.state().slow.clear();
        rig.azure.state().finish(name, Ok(()));
        rig.until_gone(&object).await;
        assert_eq!(rig.in_azure(&id_of(ACCOUNTS, name)), None);
    }
}

#[tokio::test]
async fn an_object_whose_create_was_refused_deletes_nothing() {
    let rig = Rig::start().await;
    rig.fail(is(Method::PUT, "theirs"), Reply::error(409, "InvalidResourceGroupLocation", "it is elsewhere"));
    rig.refused(group("theirs"), "InvalidResourceGroupLocation").await;
    rig.remove(&group("theirs")).await;
    assert_eq!(rig.requests(is(Method::DELETE, "theirs")).len(), 0);
}

#[tokio::test]
async fn a_delete_under_a_wrong_api_version_keeps_the_finalizer() {
    let rig = Rig::start().await;
    rig.deploy(account("a")).await;
    rig.fail(is(Method::DELETE, "a"), Reply::error(404, "InvalidResourceType", "no such version"));
    rig.delete(&account("a")).await;
    rig.until(&account("a"), "InvalidResourceType").await;
    rig.heal();
    rig.until_gone(&account("a")).await;
    assert_eq!(rig.in_azure(&id_of(ACCOUNTS, "a")), None);
}

#[tokio::test]
async fn a_poll_that_times_out_repeats_no_write_even_of_a_resource_that_has_vanished() {
    let rig = Rig::start().await;
    let object = rig.deploy(account("a")).await;
    rig.azure.state().resources.remove(&id_of(ACCOUNTS, "a").to_lowercase());
    rig.azure.state().slow.insert("a".into(), Style::Location);
    rig.fail(Request::is_poll, Reply::error(504, "GatewayTimeout", "no answer from the provider"));
    rig.until(&rig.patch(&object, retagged("2")).await, "GatewayTimeout").await;
    rig.until_more(3, is(Method::GET, "a")).await;
    rig.delete(&object).await;
    rig.azure.state().slow.clear();
    finish_after_a_while(&rig).await;
    rig.patch_status(&object, long_ago()).await;
    rig.until_gone(&object).await;
    assert_eq!(rig.writes(), ["PUT a", "PUT a", "DELETE a"]);
    assert_eq!(rig.in_azure(&id_of(ACCOUNTS, "a")), None);
}

#[tokio::test]
async fn a_write_that_is_never_answered_blocks_neither_its_parent_nor_its_deletion_for_ever() {
    let rig = Rig::start().await;
    let network = rig.deploy(resource(NETWORKS, "net", json!({"armId": group_id("existing")}))).await;
    let timeout = Reply::error(504, "GatewayTimeout", "no answer from the provider");
    rig.fail(is(Method::PUT, "a"), timeout.clone());
    let subnet = resource(&format!("{NETWORKS}/subnets"), "a", json!({"armId": id_of(NETWORKS, "net")}));
    rig.refused(subnet.clone(), "GatewayTimeout").await;
    rig.until(&rig.patch(&network, retagged("2")).await, "Reconciling").await;
    rig.patch_status(&subnet, long_ago()).await;
    rig.until(&network, "Succeeded").await;
    rig.when(&subnet, |live| live["status"]["unansweredSince"] != long_ago()["unansweredSince"]).await;

    rig.fail(|it| it.name() == "a" && it.method != Method::DELETE, timeout);
    rig.delete(&subnet).await;
    rig.until_more(1, is(Method::GET, "a")).await;
    rig.patch_status(&subnet, long_ago()).await;
    rig.until_gone(&subnet).await;
}
