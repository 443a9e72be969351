//! `spec.postBuild`.

use std::sync::Arc;

use lockstep::manifest::MemoryTree;
use lockstep::manifest::yaml::{self, Dialect};
use lockstep::render::{Renderer, Request, Variables};
use serde_json::{Value, json};

use crate::kustomization::rig::*;
use crate::support::shared_path;

pub fn secret(name: &str, entries: Value) -> Value {
    object("v1", "Secret", name, json!({"stringData": entries}))
}

/// Looks at all that the controller has said: its log, its events and the statuses.
pub async fn assert_never_said(rig: &Rig, canary: &str) {
    let events = rig.cluster.list("v1", "Event", NS).await;
    let statuses =
        rig.cluster.list(API, "Kustomization", NS).await.into_iter().map(|mut it| it["status"].take());
    let said = format!("{}{}", rig.controller.log(), Value::from_iter(statuses.chain(events)));
    let leak = said.split(['\n', '{']).find(|part| part.to_lowercase().contains(canary));
    assert_eq!(leak, None);
}

/// The last field of a custom resource, written as `source`, after a render.
async fn render_field(source: &str, values: &Value) -> Result<Value, String> {
    let mut variables = Variables::default();
    for (name, value) in values.as_object().unwrap() {
        variables.define(name, value.as_str().unwrap().as_bytes(), false);
    }
    let text = format!("apiVersion: example.com/v1\nkind: Widget\nmetadata:\n  name: a\nz: {source}\n");
    let request = Request { variables: Some(variables), ..Request::default() };
    let tree = Arc::new(MemoryTree::from_iter([("widget.yaml", text)]));
    let rendered = Renderer::new(Default::default()).render("", tree, &request).await;
    rendered.map(|rendered| rendered.objects[0].to_value()["z"].take()).map_err(|error| error.to_string())
}

#[tokio::test]
async fn every_substitution_recorded_from_flux_gives_the_same_result() {
    let Some(path) = shared_path("contracts/kustomization-observed.yaml") else { return };
    let recorded =
        yaml::to_values(&std::fs::read(path).unwrap(), Dialect::Resource, Default::default()).unwrap();
    let recorded = &recorded[0]["substitution"];
    let check = |case: &Value, got: Result<Value, String>, want: &Value| match (want["error"].as_str(), got) {
        (Some("invalid leading UTF-8 octet"), Err(message)) => assert!(message.contains("not UTF-8")),
        (Some(want), Err(message)) => {
            assert!(
                message.contains(want) || want.contains("anchor") && message.contains("alias"),
                "{case}: {message}"
            )
        }
        (None, Err(message)) if want["panic"] == true => assert!(message.contains("negative")),
        (_, got) => assert_eq!(got.as_ref(), Ok(want), "{case}"),
    };
    for case in recorded["text"].as_array().unwrap() {
        let got =
            render_field(&format!("|\n  <{}>", case[0].as_str().unwrap()), &recorded["variables"]).await;
        let want = case[1].as_str().map_or(case[1].clone(), |text| format!("<{text}>\n").into());
        check(case, got, &want);
    }
    for case in recorded["typed"].as_array().unwrap() {
        check(
            case,
            render_field(case[0].as_str().unwrap(), &json!({"x": case[1], "q": "\""})).await,
            &case[2],
        );
    }
}

#[tokio::test]
async fn variables_are_read_once_for_each_scheduled_run_and_never_guessed() {
    let rig = Rig::start().await;
    let settings =
        |a: &str| object("v1", "ConfigMap", "settings", json!({"data": {"a": a, "b": "map", "c": "map"}}));
    rig.cluster.apply(settings("one")).await;
    rig.cluster.apply(secret("private", json!({"b": "sec\nret", "c": "secret"}))).await;
    let from = json!([
        {"kind": "ConfigMap", "name": "settings"},
        {"kind": "Secret", "name": "private"},
        {"kind": "Secret", "name": "absent", "optional": true},
    ]);
    let (target, script) =
        (config_map("target", "${a} ${b} ${c} ${PATH:=unset}"), config_map("script", "${x} $$"));
    let objects =
        [target.clone(), config_map("other", "${a}"), switched(script.clone(), "substitute", "disabled")];
    let app = rig
        .deploy("app", json!({"postBuild": {"substitute": {"c": "spec"}, "substituteFrom": from}}), &objects)
        .await;
    assert_eq!(rig.live(&target).await.unwrap()["data"]["k"], "one secret spec unset");
    assert_eq!(rig.live(&script).await.unwrap()["data"]["k"], "${x} $$");
    let reads =
        || rig.object_requests().iter().filter(|request| *request == "get configmaps/settings").count();
    assert_eq!(reads(), 1);

    rig.cluster.apply(settings("two")).await;
    rig.delete(&target).await;
    assert_eq!(rig.live_when(&target, |_| true).await["data"]["k"], "one secret spec unset");
    assert_eq!(reads(), 0, "a repair needs no variables");
    app.reconcile().await;
    assert_eq!(rig.live(&target).await.unwrap()["data"]["k"], "two secret spec unset");
    assert_eq!(reads(), 1);

    rig.delete(&settings("")).await;
    rig.commit_objects("app", &[]).await;
    app.failure("BuildFailed", "ConfigMap/default/settings not found").await;
    assert!(rig.live(&target).await.is_some(), "even an empty build needs its references");

    rig.commit_objects("app", &[config_map("p", "${x} ${y} ${x}"), config_map("q", "${x}")]).await;
    rig.cluster.apply(settings("three")).await;
    let message = app.failure("BuildFailed", "write $${x}").await;
    let unset = [("p", "x"), ("p", "y"), ("q", "x")];
    let unset = unset.map(|(object, name)| {
        format!("ConfigMap/default/{object}: variable not set (strict mode): {name:?} in data.k\n")
    });
    assert!(message.contains(&unset.concat()), "{message}");

    rig.cluster.apply(secret("absent", json!({"tls.crt": "x"}))).await;
    app.reconcile().await;
    app.failure("BuildFailed", r#""tls.crt" is not a valid name"#).await;

    let plain = rig.deploy("plain", json!({"postBuild": {}}), &[config_map("kept", "${x:=d} $$")]).await;
    assert_eq!(rig.live(&config_map("kept", "")).await.unwrap()["data"]["k"], "${x:=d} $$");
    plain.patch(json!({"spec": {"postBuild": {"substituteStrategy": "Always"}}})).await;
    rig.live_when(&config_map("kept", ""), |live| live["data"]["k"] == "d $").await;
}

#[tokio::test]
async fn a_value_from_a_secret_is_masked_in_any_kind_and_the_gate_blanks_unset_ones() {
    let rig = Rig::start_with(&["--feature-gates=StrictPostBuildSubstitutions=false"], false).await;
    rig.cluster.apply(secret("private", json!({"word": "canary!"}))).await;
    let spec =
        json!({"wait": true, "postBuild": {"substituteFrom": [{"kind": "Secret", "name": "private"}]}});
    let app = rig.deploy("app", spec, &[config_map("a", "<${unset}>")]).await;
    assert_eq!(rig.live(&config_map("a", "")).await.unwrap()["data"]["k"], "<>");

    let labelled = with(config_map("a", ""), json!({"metadata": {"labels": {"owner": "${word^^}"}}}));
    rig.commit_objects("app", &[labelled]).await;
    app.failure("ReconciliationFailed", r#"Invalid value: "***""#).await;

    app.update(&[widget_crd(&[("v1", true)]), widget("v1", "w")]).await;
    let stalled =
        json!({"type": "Stalled", "status": "True", "reason": "Bad", "message": "cannot use canary!"});
    rig.patch(&widget("v1", "w"), json!({"status": {"conditions": [stalled]}})).await;
    app.reconcile().await;
    app.failure("HealthCheckFailed", "Widget/default/w").await;
    rig.controller.wait_for_log("cannot use ***").await;
    assert_never_said(&rig, "canary").await;
}
