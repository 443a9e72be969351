//! Inputs and outputs.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::Method;
use serde_json::{Value, json};

use super::fake::{ACCOUNT_KEY, Reply, Request, Style};
use super::rig::*;
use crate::support::eventually;

fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

fn with_password(name: &str) -> Value {
    let input = json!({"path": "/properties/password", "secret": {"name": "login", "key": "password"}});
    with(account(name), json!({"spec": {"inputs": [input]}}))
}

#[tokio::test]
async fn the_body_is_sent_only_when_whole_and_again_when_an_input_changes() {
    let mut rig = Rig::start().await;
    let inputs = json!([
        {"path": "/properties/password", "secret": {"name": "login", "key": "password"}},
        {"path": "/properties/users/0/name", "configMap": {"name": "names", "key": "user"}},
        {"path": "/properties/group/id", "reference": {"kind": "ResourceGroup", "name": "g"}},
    ]);
    let object = with(account("a"), json!({"spec": {"inputs": inputs}}));
    rig.apply(secret("login", json!({"password": "canary-1"}))).await;
    rig.apply(config_map("names", json!({"other": "x"}))).await;
    assert_mentions(&rig.refused(object.clone(), "ConfigMapNotFound").await, "\"user\"");
    rig.apply(config_map("names", json!({"user": "admin"}))).await;
    rig.until(&object, "ReferenceNotFound").await;
    rig.apply(group("g")).await;
    rig.until(&object, "Succeeded").await;
    assert_eq!(rig.writes(), ["PUT g", "PUT a"]);
    let properties =
        json!({"password": "canary-1", "users": [{"name": "admin"}], "group": {"id": group_id("g")}});
    assert_eq!(
        rig.requests(is(Method::PUT, "a"))[0].body,
        json!({"location": "westus2", "properties": properties})
    );

    let live = |path| rig.in_azure(&id_of(ACCOUNTS, "a")).unwrap().pointer(path).cloned().unwrap();
    rig.apply(secret("login", json!({"password": "canary-2"}))).await;
    eventually("the new password", async || live("/properties/password") == "canary-2").await;
    rig.apply(config_map("names", json!({"user": "root"}))).await;
    eventually("the new name", async || live("/properties/users/0/name") == "root").await;
    rig.assert_nothing_leaked().await;
}

#[tokio::test]
async fn an_input_changed_while_the_controller_was_down_is_sent_after_the_operation() {
    let mut rig = Rig::start().await;
    rig.apply(secret("login", json!({"password": "canary-1"}))).await;
    rig.azure.state().slow.insert("a".into(), Style::Location);
    let object = rig.until_running(&rig.apply(with_password("a")).await, "PUT").await;
    rig.kill();
    rig.apply(secret("login", json!({"password": "canary-2"}))).await;
    rig.azure.state().slow.clear();
    rig.azure.state().finish("a", Err(json!({"code": "BadRequest", "message": "canary-1 is too short"})));
    rig.restart();
    rig.until(&object, "Succeeded").await;
    assert_eq!(rig.in_azure(&id_of(ACCOUNTS, "a")).unwrap()["properties"]["password"], "canary-2");
    rig.assert_nothing_leaked().await;
}

#[tokio::test]
async fn a_secret_input_is_blanked_out_of_every_error_that_quotes_it() {
    let mut rig = Rig::start().await;
    rig.apply(secret("login", json!({"password": "canary\"1"}))).await;
    let quote = r#"bad value "canary\"1", that is canary"1"#;
    let blanked = r#"bad value "***", that is ***"#;
    rig.fail(is(Method::PUT, "a"), Reply::error(400, "BadRequest", quote));
    assert_eq!(rig.refused(with_password("a"), "BadRequest").await["message"], blanked);

    rig.azure.state().slow.insert("b".into(), Style::AsyncOperation);
    let polled = rig.until_running(&rig.apply(with_password("b")).await, "PUT").await;
    rig.until_more(1, Request::is_poll).await;
    rig.kill();
    rig.patch_status(&account("a"), json!({"managedId": id_of(ACCOUNTS, "a")})).await;
    rig.delete(&account("a")).await;
    rig.fail(is(Method::DELETE, "a"), Reply::error(409, "Conflict", quote));
    rig.azure.state().finish("b", Err(json!({"code": "BadRequest", "details": [{"message": quote}]})));
    rig.restart();
    assert_eq!(ready(&rig.until(&polled, "BadRequest").await)["message"], blanked);
    assert_eq!(ready(&rig.until(&account("a"), "Conflict").await)["message"], blanked);
    rig.assert_nothing_leaked().await;
}

#[tokio::test]
async fn outputs_are_written_before_ready_and_never_over_someone_elses_secret() {
    let mut rig = Rig::start().await;
    let outputs = |place: &str| {
        json!({"spec": {"outputs": [
            {"action": "listKeys", "path": "/keys/0/value", "secret": {"name": "keys", "key": "key"}},
            {"action": "listKeys", "path": "/keys/0/keyName", "secret": {"name": "keys", "key": "name"}},
            {"path": place, "configMap": {"name": "facts", "key": "place"}},
        ]}})
    };
    let (object, facts) = (with(account("a"), outputs("/nowhere")), config_map("facts", json!({})));
    assert_eq!(rig.refused(object.clone(), "OutputNotFound").await["severity"], "Warning");
    assert_eq!((rig.get(&secret("keys", json!({}))).await, rig.get(&facts).await), (None, None));

    let foreign = rig.apply(secret("keys", json!({"key": "theirs"}))).await;
    rig.patch(&object, outputs("/location")).await;
    let blocked = rig.until(&object, "FailedWritingAdditionalKubernetesObjects").await;
    assert_eq!(ready(&blocked)["severity"], "Error");
    assert_eq!(rig.get(&foreign).await.unwrap(), foreign);

    rig.delete(&foreign).await;
    rig.until(&object, "Succeeded").await;
    let keys = rig.get(&foreign).await.unwrap();
    assert_eq!(
        keys["data"],
        json!({"key": BASE64_STANDARD.encode(ACCOUNT_KEY), "name": BASE64_STANDARD.encode("key1")})
    );
    assert_eq!(keys["metadata"]["ownerReferences"][0]["uid"], blocked["metadata"]["uid"]);
    assert_eq!(rig.get(&facts).await.unwrap()["data"], json!({"place": "westus2"}));

    rig.patch(&facts, json!({"data": {"place": "edited", "extra": "x"}})).await;
    rig.when(&facts, |facts| facts["data"] == json!({"place": "westus2"})).await;
    assert_eq!(rig.requests(is(Method::PUT, "a")).len(), 2);
    rig.assert_nothing_leaked().await;
}

#[tokio::test]
async fn a_resource_that_is_only_read_still_gives_its_outputs() {
    let rig = Rig::start().await;
    rig.azure.state().resources.insert(id_of(ACCOUNTS, "a").to_lowercase(), json!({"location": "theirs"}));
    let outputs = json!([{"path": "/location", "configMap": {"name": "facts", "key": "place"}}]);
    rig.deploy(with(with(account("a"), annotation(POLICY, "skip")), json!({"spec": {"outputs": outputs}})))
        .await;
    assert_eq!(rig.get(&config_map("facts", json!({}))).await.unwrap()["data"], json!({"place": "theirs"}));
    assert_eq!(rig.writes(), [""; 0]);
}
