//! A unit is something that a controller reconciles: a Kustomization, an RSync, a HelmRelease or a source.
//! This reads how one is doing from the object alone.

use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::origin::manager_of;
use super::{Hold, items, string};
use crate::api::conditions::{
    DRIFTED, HEALTHY, OVERLAP, PRUNE_HELD, PRUNE_WAITING, READY, RECONCILING, STALLED,
};
use crate::api::names::{KUSTOMIZE_GROUP, SOURCE_GROUP};
use crate::api::rsync;
use crate::manifest::ObjectId;
use crate::source::http::public_url;

pub const HELM_GROUP: &str = "helm.toolkit.fluxcd.io";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Source,
    Applier,
    Release,
    /// Flux makes one for each HelmRelease, so it is shown only with that.
    Chart,
}

pub const KINDS: [(&str, &str, Role); 10] = [
    (KUSTOMIZE_GROUP, "Kustomization", Role::Applier),
    (rsync::GROUP, "RootSync", Role::Applier),
    (rsync::GROUP, "RepoSync", Role::Applier),
    (HELM_GROUP, "HelmRelease", Role::Release),
    (SOURCE_GROUP, "GitRepository", Role::Source),
    (SOURCE_GROUP, "OCIRepository", Role::Source),
    (SOURCE_GROUP, "Bucket", Role::Source),
    (SOURCE_GROUP, "ExternalArtifact", Role::Source),
    (SOURCE_GROUP, "HelmRepository", Role::Source),
    (SOURCE_GROUP, "HelmChart", Role::Chart),
];

impl Role {
    /// `None` for an object that is no unit.
    pub fn of(id: &ObjectId) -> Option<Self> {
        KINDS.iter().find(|(group, kind, _)| id.is(group, kind)).map(|(.., role)| *role)
    }
}

/// The likelier a state is to be the cause of others, the earlier it comes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum State {
    Failed,
    Missing,
    Blocked,
    Progressing,
    Terminating,
    Unknown,
    Suspended,
    Ready,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Unit {
    #[serde(flatten)]
    pub id: ObjectId,
    pub role: Option<Role>,
    pub state: State,
    pub reason: String,
    pub message: String,
    /// The last one that was applied or stored.
    pub revision: String,
    pub created: Option<Timestamp>,
    /// When its state last changed.
    pub changed: Option<Timestamp>,
    pub source: Option<ObjectId>,
    /// The HelmChart between a HelmRelease and its source.
    pub chart: Option<ObjectId>,
    /// Without credentials.
    pub url: String,
    /// The folder, or the name of the chart.
    pub path: String,
    pub depends_on: Vec<ObjectId>,
    /// The unit that applies this one.
    pub parent: Option<ObjectId>,
    pub hold: Option<Hold>,
    /// Overlaps, drift, and deletes that wait.
    pub notices: Vec<String>,
}

impl Unit {
    /// One of which nothing else is known.
    pub fn bare(id: ObjectId, state: State, message: &str) -> Self {
        let (reason, revision, created, changed, source, chart, url, path, depends_on, parent, hold, notices) =
            Default::default();
        let (role, message) = (Role::of(&id), message.into());
        Self {
            id,
            role,
            state,
            reason,
            message,
            revision,
            created,
            changed,
            source,
            chart,
            url,
            path,
            depends_on,
            parent,
            hold,
            notices,
        }
    }

    pub fn of(id: ObjectId, object: &Value) -> Self {
        let mut unit = if id.group == rsync::GROUP { of_rsync(id, object) } else { of_flux(id, object) };
        let metadata = &object["metadata"];
        if metadata["deletionTimestamp"].is_string() && unit.state != State::Failed {
            (unit.state, unit.message) = (State::Terminating, "it is being deleted".into());
        }
        let notice = |kind| is_true(object, kind).map(|it| string(&it["message"]));
        unit.hold = notice(PRUNE_HELD).and_then(Hold::parse);
        unit.notices = Vec::from_iter(
            [PRUNE_WAITING, OVERLAP, DRIFTED]
                .into_iter()
                .filter_map(|kind| Some(format!("{kind}: {}", notice(kind)?))),
        );
        unit.created = string(&metadata["creationTimestamp"]).parse().ok();
        unit.parent = manager_of(metadata).filter(|parent| *parent != unit.id);
        unit
    }

    /// Whether a run is under way, even if it has been suspended since.
    pub fn is_at_work(object: &Value) -> bool {
        condition(object, READY)["status"] == "Unknown"
    }

    fn told_by(id: ObjectId, state: State, condition: &Value) -> Self {
        Self {
            reason: string(&condition["reason"]).into(),
            changed: string(&condition["lastTransitionTime"]).parse().ok(),
            ..Self::bare(id, state, string(&condition["message"]).trim())
        }
    }
}

fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).iter().find(|it| it["type"] == kind).unwrap_or(&Value::Null)
}

fn is_true<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    Some(condition(object, kind)).filter(|it| it["status"] == "True")
}

fn first_text<'a>(values: impl IntoIterator<Item = &'a Value>) -> &'a str {
    values.into_iter().map(string).find(|text| !text.is_empty()).unwrap_or_default()
}

/// In what is no URL, as `git@host:path`, only the `@` of an image's digest does not end a user's name.
fn without_credentials(url: &str) -> String {
    match url::Url::parse(url) {
        Ok(parsed) if parsed.has_host() => public_url(&parsed).into(),
        _ => {
            let (place, digest) = url.split_at(url.rfind("@sha256:").unwrap_or(url.len()));
            [place.rsplit('@').next().unwrap_or_default(), digest].concat()
        }
    }
}

fn of_flux(id: ObjectId, object: &Value) -> Unit {
    let (spec, status) = (&object["spec"], &object["status"]);
    let reference = |group: &str, kind: &str, to: &Value| {
        let namespace = first_text([&to["namespace"], &object["metadata"]["namespace"]]);
        Some(ObjectId::new(group, to["kind"].as_str().unwrap_or(kind), namespace, to["name"].as_str()?))
    };
    let sources = [&spec["sourceRef"], &spec["chartRef"], &spec["chart"]["spec"]["sourceRef"]];
    // That of an ExternalArtifact names what produces it, which may be of any group.
    let source = sources.into_iter().find_map(|it| reference(SOURCE_GROUP, "", it));
    let source = source.filter(|_| id.kind != "ExternalArtifact");
    let chart = string(&status["helmChart"]).split_once('/');
    let revisions = [
        &status["lastAppliedRevision"],
        &status["artifact"]["revision"],
        &status["history"][0]["chartVersion"],
    ];
    Unit {
        revision: first_text(revisions).into(),
        source,
        chart: chart.map(|(namespace, name)| ObjectId::new(SOURCE_GROUP, "HelmChart", namespace, name)),
        url: without_credentials(first_text([&spec["url"], &spec["endpoint"]])),
        path: first_text([&spec["path"], &spec["chart"], &spec["chart"]["spec"]["chart"]]).into(),
        depends_on: items(&spec["dependsOn"])
            .iter()
            .filter_map(|it| reference(&id.group, &id.kind, it))
            .collect(),
        ..judge_flux(id.clone(), object)
    }
}

fn judge_flux(id: ObjectId, object: &Value) -> Unit {
    let (ready, reconciling) = (condition(object, READY), is_true(object, RECONCILING));
    let observed = ready["observedGeneration"].as_i64();
    let is_outdated = observed.is_some_and(|it| Some(it) < object["metadata"]["generation"].as_i64());
    let health_wait = Some(condition(object, HEALTHY)).filter(|it| it["status"] == "Unknown");
    match string(&ready["status"]) {
        _ if object["spec"]["suspend"] == true => {
            Unit { message: "it is suspended".into(), ..Unit::told_by(id, State::Suspended, ready) }
        }
        // No controller reconciles this one: it only holds an address.
        _ if id.kind == "HelmRepository" && object["spec"]["type"] == "oci" => {
            Unit::bare(id, State::Ready, "")
        }
        "" => Unit::bare(id, State::Progressing, "no controller has reported on it yet"),
        _ if is_outdated && reconciling.is_none() => {
            Unit::bare(id, State::Progressing, "no controller has reported on its latest spec yet")
        }
        "False" if ready["reason"] == "DependencyNotReady" => Unit::told_by(id, State::Blocked, ready),
        "False" => Unit::told_by(id, State::Failed, ready),
        "True" if reconciling.is_none() => Unit::told_by(id, State::Ready, ready),
        _ => Unit::told_by(id, State::Progressing, health_wait.or(reconciling).unwrap_or(ready)),
    }
}

fn of_rsync(id: ObjectId, object: &Value) -> Unit {
    let (spec, status, syncing) = (&object["spec"], &object["status"], condition(object, "Syncing"));
    let stages = [("Source", "source"), ("Rendering", "rendering"), ("Sync", "sync")];
    let failed = stages.into_iter().map(|(reason, stage)| (reason, items(&status[stage]["errors"])));
    let finalizing = is_true(object, "ReconcilerFinalizerFailure");
    let unit = if let Some(stalled) = is_true(object, STALLED).or(finalizing) {
        Unit::told_by(id, State::Failed, stalled)
    } else if let Some(reconciling) = is_true(object, RECONCILING) {
        Unit::told_by(id, State::Progressing, reconciling)
    } else if let Some((reason, errors)) = { failed }.find(|(_, errors)| !errors.is_empty()) {
        let message = Vec::from_iter(errors.iter().map(|it| string(&it["errorMessage"]).trim())).join("\n");
        Unit { reason: reason.into(), message, ..Unit::told_by(id, State::Failed, syncing) }
    } else {
        match string(&syncing["status"]) {
            "False" => Unit::told_by(id, State::Ready, syncing),
            "True" => Unit::told_by(id, State::Progressing, syncing),
            _ => Unit::bare(id, State::Progressing, "no controller has reported on it yet"),
        }
    };
    let source = &spec[spec["sourceType"].as_str().unwrap_or("git")];
    Unit {
        revision: string(&status["lastSyncedCommit"]).into(),
        url: without_credentials(first_text([&source["repo"], &source["image"]])),
        path: first_text([&source["dir"], &source["chart"]]).into(),
        ..unit
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn unit(group: &str, kind: &str, object: Value) -> Unit {
        Unit::of(ObjectId::new(group, kind, "ns", "name"), &object)
    }

    #[test]
    fn a_verdict_counts_only_for_the_spec_that_it_was_given_on() {
        for (status, reason, observed, state) in [
            ("True", "Succeeded", 2, State::Ready),
            ("True", "Succeeded", 1, State::Progressing),
            ("False", "BuildFailed", 2, State::Failed),
            ("False", "BuildFailed", 1, State::Progressing),
            ("False", "DependencyNotReady", 2, State::Blocked),
            ("Unknown", "Progressing", 2, State::Progressing),
        ] {
            let ready =
                json!({"type": "Ready", "status": status, "reason": reason, "observedGeneration": observed});
            let object = json!({"metadata": {"generation": 2}, "status": {"conditions": [ready]}});
            assert_eq!(unit(KUSTOMIZE_GROUP, "Kustomization", object).state, state, "{ready}");
        }
    }

    #[test]
    fn an_rsync_that_has_completed_with_errors_has_failed() {
        let done =
            json!({"type": "Syncing", "status": "False", "reason": "Sync", "message": "Sync Completed"});
        let mut object =
            json!({"spec": {"git": {"repo": "r", "dir": "d"}}, "status": {"conditions": [done]}});
        assert_eq!(unit(rsync::GROUP, "RootSync", object.clone()).state, State::Ready);
        object["status"]["sync"] = json!({"errors": [{"errorMessage": "KNV2009: denied"}]});
        let failed = unit(rsync::GROUP, "RootSync", object);
        assert_eq!((failed.state, &*failed.message, &*failed.path), (State::Failed, "KNV2009: denied", "d"));
    }

    #[test]
    fn a_url_is_shown_without_its_credentials() {
        for url in [
            "https://me:hunter2@example.com/a?key=hunter2",
            "https://me:hunter2@bad host/a",
            "me:hunter2@example.com/a",
        ] {
            let shown = unit(SOURCE_GROUP, "GitRepository", json!({"spec": {"url": url}})).url;
            assert!(shown.ends_with("/a") && !shown.contains("hunter2"), "{shown}");
        }
        assert_eq!(without_credentials("example.com/a@sha256:0a1b"), "example.com/a@sha256:0a1b");
    }
}
