//! Replays what the real kustomize-controller was seen to do, and compares.

use std::collections::HashMap;

use lockstep::manifest::yaml::{self, Dialect, Limits};
use regex::Regex;
use serde_json::{Value, json};

use super::rig::*;
use crate::support::{eventually, shared_path};

const GROUP: &str = "kustomize.toolkit.fluxcd.io/";

fn observations() -> Option<Value> {
    let text = std::fs::read_to_string(shared_path("contracts/kustomization-observed.yaml")?).unwrap();
    yaml::to_values(text.replace("G/", GROUP).as_bytes(), Dialect::Resource, Limits::default()).unwrap().pop()
}

/// Compares values in which `<name>` stands for one and the same text wherever it appears.
#[derive(Clone, Default)]
struct Matcher(HashMap<String, String>);

impl Matcher {
    fn matches(&mut self, want: &Value, got: &Value) -> bool {
        match (want, got) {
            (Value::Array(want), Value::Array(got)) => {
                want.len() == got.len() && want.iter().zip(got).all(|(w, g)| self.matches(w, g))
            }
            (Value::Object(want), Value::Object(got)) => {
                want.len() == got.len()
                    && want.iter().all(|(key, w)| got.get(key).is_some_and(|g| self.matches(w, g)))
            }
            (Value::String(want), Value::String(got)) => self.matches_text(want, got),
            _ => want == got,
        }
    }

    fn matches_text(&mut self, want: &str, got: &str) -> bool {
        let hole = Regex::new("<[a-z]+[0-9]?>").unwrap();
        let pattern = Regex::new(&format!("^{}$", hole.replace_all(&regex::escape(want), r"(\S+)"))).unwrap();
        let Some(found) = pattern.captures(got) else { return false };
        let filled = hole.find_iter(want).zip(found.iter().skip(1).flatten());
        let mut numbered = filled.filter(|(name, _)| name.as_str().contains(|c: char| c.is_ascii_digit()));
        numbered.all(|(name, text)| {
            self.0.entry(name.as_str().into()).or_insert(text.as_str().into()) == text.as_str()
        })
    }
}

/// A status and events in the notation of the observations.
fn notate(mut status: Value, events: &[Value]) -> Value {
    let mut run = json!({"events": events.iter().map(notate_event).collect::<Vec<_>>()});
    let Some(fields) = status.as_object_mut() else { return run };
    for (field, list, columns) in [
        ("conditions", "", &["/type", "/status", "/reason", "/observedGeneration", "/message"][..]),
        ("history", "", &["/digest", "/lastReconciledStatus", "/totalReconciliations", "/metadata/revision"]),
        ("inventory", "/entries", &["/id"]),
    ] {
        let Some(rows) = fields.remove(field) else { continue };
        let row = |item: &Value| match &Vec::from_iter(
            columns.iter().map(|column| item.pointer(column).cloned()),
        )[..]
        {
            [only] => json!(only),
            cells => json!(cells),
        };
        run[field] = rows.pointer(list).unwrap().as_array().unwrap().iter().map(row).collect();
    }
    with(run, json!({"status": status}))
}

fn notate_event(event: &Value) -> Value {
    let mut metadata = event["metadata"].as_object().unwrap().clone();
    metadata.remove("event.toolkit.fluxcd.io/env");
    let revision = metadata.remove(&format!("{GROUP}revision")).unwrap_or_default();
    let cells = [event["severity"].clone(), event["reason"].clone(), revision, event["message"].clone()];
    cells.into_iter().chain((!metadata.is_empty()).then(|| metadata.into())).collect()
}

struct Replay<'a> {
    rig: &'a Rig,
    runs: Value,
    matcher: Matcher,
    events_seen: HashMap<&'static str, usize>,
}

impl Replay<'_> {
    async fn create(&self, name: &str, fields: Value) {
        let annotations = json!({REQUESTED_AT: "0", "event.toolkit.fluxcd.io/env": "prod"});
        let object = kustomization(name, with(json!({"timeout": "2m"}), fields));
        self.rig.cluster.apply(with(object, json!({"metadata": {"annotations": annotations}}))).await;
    }

    async fn expect(&mut self, name: &'static str, run: &str) {
        let (app, seen) = (self.rig.app(name), self.events_seen.entry(name).or_default());
        (self.matcher, *seen) = eventually(&format!("{run}: {:#}", self.runs[run]), async || {
            let status = self
                .rig
                .live(&kustomization(name, json!({})))
                .await
                .map(|mut object| object["status"].take());
            let (events, mut matcher) = (app.events(), self.matcher.clone());
            let got = notate(status.unwrap_or_default(), &events[*seen..]);
            if matcher.matches(&self.runs[run], &got) {
                Ok((matcher, events.len()))
            } else {
                Err(got.to_string())
            }
        })
        .await;
    }

    /// Lockstep records an object before it creates it. So it tracks the Namespace that the failed
    /// apply created, and prunes it on recovery, where Flux leaves it behind for good.
    fn allow_for_the_inventory_being_written_ahead(&mut self) {
        for run in ["dryRunFailure", "buildFailure"] {
            self.runs[run]["inventory"].as_array_mut().unwrap().push(json!("_team__Namespace"));
        }
        let pruned = json!(["info", "Progressing", "<rev3>", "Namespace/team deleted"]);
        self.runs["recovery"]["events"].as_array_mut().unwrap().insert(0, pruned);
    }

    /// Lockstep ends some of Flux's messages with the reason why something is not ready.
    fn allow_for_reasons(&mut self) {
        let reason = "Deployment/default/web: 0 of 1 replicas are created";
        let failure = self.runs["healthTimeout"]["conditions"][1][4].as_str().unwrap().to_owned();
        for (run, cells, suffix) in [
            ("healthWait", &["/conditions/1/4", "/conditions/2/4"][..], reason.to_owned()),
            ("healthTimeout", &["/conditions/1/4", "/conditions/2/4", "/events/0/3"], reason.to_owned()),
            ("dependencyNotReady", &["/conditions/0/4"], format!("HealthCheckFailed: {failure}: {reason}")),
        ] {
            for cell in cells {
                let message = self.runs[run].pointer_mut(cell).unwrap();
                *message = format!("{}: {suffix}", message.as_str().unwrap()).into();
            }
        }
    }
}

#[tokio::test]
async fn status_and_events_are_those_of_flux() {
    let Some(observed) = observations() else { return };
    let rig = Rig::start_with(&[], true).await;
    let mut replay = Replay {
        rig: &rig,
        runs: observed["runs"].clone(),
        matcher: Matcher::default(),
        events_seen: HashMap::new(),
    };
    replay.allow_for_the_inventory_being_written_ahead();
    replay.allow_for_reasons();
    let commit = async |objects: &[Value]| {
        let text: String = objects.iter().map(|object| format!("---\n{object}\n")).collect();
        rig.commit(&[("app/a.yaml", Some(&text))]).await
    };
    let app = rig.app("app");

    commit(&[config_map("a", "1"), config_map("b", "1")]).await;
    replay.create("app", json!({"wait": true})).await;
    replay.expect("app", "first").await;
    let posted = app.events().pop().unwrap();
    assert!(replay.matcher.matches(&observed["wholeEvent"]["posted"], &posted), "{posted}");
    eventually("the stored event", async || {
        let mut stored = rig.cluster.list("v1", "Event", NS).await;
        for event in &mut stored {
            event.as_object_mut().unwrap().retain(|key, _| key != "apiVersion" && key != "kind");
            event["metadata"]
                .as_object_mut()
                .unwrap()
                .retain(|key, _| matches!(&**key, "name" | "namespace" | "annotations"));
        }
        stored
            .iter()
            .any(|event| replay.matcher.clone().matches(&observed["wholeEvent"]["stored"], event))
            .then_some(())
            .ok_or(stored)
    })
    .await;

    app.patch(annotation(REQUESTED_AT, "1")).await;
    replay.expect("app", "noop").await;
    commit(&[config_map("a", "2"), config_map("b", "1")]).await;
    replay.expect("app", "change").await;
    commit(&[config_map("a", "2")]).await;
    replay.expect("app", "prune").await;
    commit(&[
        config_map("a", "2"),
        namespace("team"),
        with(deployment("bad"), json!({"spec": {"replicas": -1}})),
    ])
    .await;
    replay.expect("app", "dryRunFailure").await;
    rig.commit(&[("app/a.yaml", Some("replicas: 1\n"))]).await;
    replay.expect("app", "buildFailure").await;
    rig.git.git(&["reset", "--hard", "HEAD~2"]);
    rig.publish().await;
    replay.expect("app", "recovery").await;
    app.patch(json!({"spec": {"suspend": true}})).await;
    replay.expect("app", "suspended").await;
    app.patch(json!({"spec": {"suspend": false}})).await;
    replay.events_seen.entry("app").and_modify(|seen| *seen += 1);
    eventually("the resumed run", async || app.events().len() == replay.events_seen["app"]).await;
    app.delete().await;
    replay.expect("app", "deletion").await;

    rig.commit_objects("slow", &[deployment("web")]).await;
    replay.create("slow", json!({"wait": true, "timeout": "30s"})).await;
    replay.expect("slow", "healthWait").await;
    replay.expect("slow", "healthTimeout").await;
    replay.create("dependant", json!({"dependsOn": [{"name": "slow"}]})).await;
    replay.expect("dependant", "dependencyNotReady").await;
    replay.create("orphan", json!({"sourceRef": {"name": "orphan"}})).await;
    replay.expect("orphan", "sourceMissing").await;
    let idle = json!({"spec": {"url": rig.git.url(), "interval": "1h", "suspend": true}});
    rig.cluster.apply(object(SOURCE_API, "GitRepository", "orphan", idle)).await;
    rig.app("orphan").patch(annotation(REQUESTED_AT, "1")).await;
    replay.expect("orphan", "sourceWithoutArtifact").await;
    replay.create("idle", json!({"suspend": true})).await;
    replay.expect("idle", "createdSuspended").await;
}

/// A field set as `field(children)`, without the owner labels.
fn notate_fields(fields: &Value) -> String {
    let children = fields.as_object().unwrap().iter().filter(|(key, _)| *key != ".");
    let notated = children.filter_map(|(key, below)| {
        let name = key.strip_prefix("f:").unwrap();
        let inside = notate_fields(below);
        let is_only_owner_labels = inside.is_empty() && matches!(name, "metadata" | "labels");
        let is_owner_label = [format!("{GROUP}name"), format!("{GROUP}namespace")].contains(&name.into());
        (!is_owner_label && !is_only_owner_labels)
            .then(|| if inside.is_empty() { name.into() } else { format!("{name}({inside})") })
    });
    notated.collect::<Vec<String>>().join(" ")
}

#[tokio::test]
async fn fields_of_other_managers_are_taken_over_as_flux_does() {
    let Some(observed) = observations() else { return };
    let rig = Rig::start_with(&["--override-manager=mine"], false).await;
    let api = rig.cluster.objects().api("v1", "ConfigMap", NS).await.unwrap();
    for (case, observation) in observed["cleanUp"].as_object().unwrap() {
        let name = case.to_lowercase();
        for write in observation["before"].as_array().unwrap() {
            use kube::api::{Patch, PatchParams, PostParams};
            let (manager, body) =
                (write[0].as_str().unwrap(), object("v1", "ConfigMap", &name, write[2].clone()));
            let written = if write[1] == "Apply" {
                api.patch(&name, &PatchParams::apply(manager), &Patch::Apply(body)).await
            } else if rig.live(&body).await.is_some() {
                api.patch(&name, &PatchParams::apply(manager), &Patch::Merge(body)).await
            } else {
                let params = PostParams { field_manager: Some(manager.into()), ..PostParams::default() };
                api.create(&params, &serde_json::from_value(body).unwrap()).await
            };
            written.unwrap();
        }
        let desired = if case == "merge" {
            switched(config_map(&name, "v"), "ssa", "Merge")
        } else {
            config_map(&name, "v")
        };
        rig.deploy(&name, json!({}), std::slice::from_ref(&desired)).await.event_saying("configured").await;
        let live = rig.live(&desired).await.unwrap();
        assert_eq!(live["data"], observation["live"]["data"], "{case}");
        assert_eq!(live["metadata"]["annotations"], observation["live"]["metadata"]["annotations"], "{case}");
        let entries = live["metadata"]["managedFields"].as_array().unwrap().iter();
        let mut managers: Vec<_> =
            entries.map(|e| json!([e["manager"], e["operation"], notate_fields(&e["fieldsV1"])])).collect();
        let mut want = observation["managers"].as_array().unwrap().clone();
        // The server orders them by time, in whole seconds.
        [&mut managers, &mut want].into_iter().for_each(|list| list.sort_by_key(Value::to_string));
        assert_eq!(managers, want, "{case}");
    }
}
