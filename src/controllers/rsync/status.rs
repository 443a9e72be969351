//! An RSync's status, in the words that `nomos status` reads. No I/O, and no time moves unless
//! something else does.

use super::settings::Location;
use crate::api::Time;
use crate::api::config_sync::reconciler_name;
use crate::api::rsync::{Condition, ErrorSummary, Integer, RSyncStatus, RenderingStage, Stage, SyncError};
use crate::cluster::Key;
use crate::controllers::config_sync::conditions::{ERRORS_SHOWN, condition, remove, set};

const RECONCILING: &str = "Reconciling";
const STALLED: &str = "Stalled";
const SYNCING: &str = "Syncing";

/// What came of fetching, rendering and checking one commit.
#[derive(Clone, Debug)]
pub struct Reading {
    pub location: Location,
    /// `None` if the fetch failed.
    pub commit: Option<String>,
    pub rendering: Rendering,
    pub errors: Vec<SyncError>,
    /// The commit is neither applied nor pruned by.
    pub is_blocked: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rendering {
    NotReached,
    Skipped,
    Succeeded,
    Failed(SyncError),
}

pub enum SetUp<'a> {
    /// The source has yet to answer for this spec.
    Underway,
    /// With the reason and the message.
    Stalled(&'a str, &'a str),
    Done,
}

pub fn set_up(status: &mut RSyncStatus, key: &Key, generation: i64, state: SetUp<'_>, now: Time) {
    (status.observed_generation, status.reconciler) =
        (generation, Some(reconciler_name(&key.namespace, &key.name)));
    let raised = match state {
        SetUp::Underway => Some(condition(RECONCILING, "Source", "Fetching the source")),
        SetUp::Stalled(reason, message) => {
            Some(Condition { error_summary: Some(summary(1, 1)), ..condition(STALLED, reason, message) })
        }
        SetUp::Done => None,
    };
    if raised.is_some() {
        remove(status, SYNCING);
    }
    for kind in [RECONCILING, STALLED] {
        let cleared = || Condition { kind: kind.into(), status: "False".into(), ..Condition::default() };
        set(status, raised.clone().filter(|it| it.kind == kind).unwrap_or_else(cleared), now);
    }
}

pub fn read(status: &mut RSyncStatus, reading: &Reading, now: Time) {
    let commit = reading.commit.clone().or_else(|| status.source.as_ref()?.commit.clone());
    let stage = |old: Option<&Stage>, errors: &[SyncError]| {
        stage(old, &reading.location, commit.clone(), errors, now)
    };
    status.source = Some(stage(status.source.as_ref(), &reading.errors));
    let (message, errors) = match &reading.rendering {
        Rendering::NotReached => ("", &[][..]),
        Rendering::Skipped => ("Rendering skipped", &[][..]),
        Rendering::Succeeded => ("Rendering succeeded", &[][..]),
        Rendering::Failed(error) => ("Rendering failed", std::slice::from_ref(error)),
    };
    if reading.rendering != Rendering::NotReached {
        let stage = stage(status.rendering.as_ref().map(|it| &it.stage), errors);
        status.rendering = Some(RenderingStage { stage, message: Some(message.into()) });
    }
    if !errors.is_empty() {
        syncing(status, ("False", "Rendering", message), &["rendering"], commit, now);
    } else if reading.is_blocked {
        syncing(status, ("False", "Source", "Source"), &["source"], commit, now);
    }
}

/// For a reading that is not blocked.
pub fn sync(status: &mut RSyncStatus, reading: &Reading, errors: &[SyncError], is_working: bool, now: Time) {
    let has_ended =
        !is_working && status.conditions.iter().any(|it| it.kind == SYNCING && it.status == "True");
    let old = status.sync.as_ref().filter(|_| !has_ended);
    status.sync = Some(stage(old, &reading.location, reading.commit.clone(), errors, now));
    let words = if is_working { ("True", "Sync", "Syncing") } else { ("False", "Sync", "Sync Completed") };
    syncing(status, words, &["source", "sync"], reading.commit.clone(), now);
    if !is_working && errors.is_empty() && reading.errors.is_empty() {
        status.last_synced_commit = reading.commit.clone();
    }
}

/// A condition of our own, which stands while there is a message. Returns that if it is news.
pub fn notice(status: &mut RSyncStatus, kind: &str, message: Option<&str>, now: Time) -> Option<String> {
    let is_news =
        status.conditions.iter().find(|it| it.kind == kind).and_then(|it| it.message.as_deref()) != message;
    match message {
        Some(message) => set(status, condition(kind, kind, message), now),
        None => remove(status, kind),
    }
    message.filter(|_| is_news).map(String::from)
}

fn stage(
    old: Option<&Stage>,
    location: &Location,
    commit: Option<String>,
    errors: &[SyncError],
    now: Time,
) -> Stage {
    let shown = &errors[..errors.len().min(ERRORS_SHOWN)];
    let new = Stage {
        commit,
        errors: shown.to_vec(),
        error_summary: Some(summary(errors.len(), shown.len())),
        last_update: old.and_then(|old| old.last_update),
        ..location.stage()
    };
    if old == Some(&new) { new } else { Stage { last_update: Some(now), ..new } }
}

fn syncing(
    status: &mut RSyncStatus,
    words: (&str, &str, &str),
    stages: &[&str],
    commit: Option<String>,
    now: Time,
) {
    let (mut total, mut shown, mut error_source_refs) = (0, 0, Vec::new());
    for name in stages {
        let stage = match *name {
            "source" => status.source.as_ref(),
            "rendering" => status.rendering.as_ref().map(|it| &it.stage),
            _ => status.sync.as_ref(),
        };
        let Some(stage) = stage.filter(|stage| !stage.errors.is_empty()) else { continue };
        total +=
            stage.error_summary.as_ref().and_then(|it| it.total_count).map_or(0, |count| count.0 as usize);
        shown += stage.errors.len();
        error_source_refs.push(format!("status.{name}.errors"));
    }
    let (is_true, reason, message) = words;
    let error_summary = Some(summary(total, shown));
    let new = Condition {
        status: is_true.into(),
        commit,
        error_source_refs,
        error_summary,
        ..condition(SYNCING, reason, message)
    };
    set(status, new, now);
}

fn summary(total: usize, shown: usize) -> ErrorSummary {
    let count = |count: usize| (count > 0).then_some(Integer(count as i64));
    ErrorSummary {
        total_count: count(total),
        error_count_after_truncation: count(shown),
        truncated: (shown < total).then_some(true),
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;
    use serde_json::json;

    use super::super::knv::Code;
    use super::*;

    fn reading(commit: &str) -> Reading {
        let spec = serde_json::from_value(json!({"git": {"repo": "r", "auth": "none"}})).unwrap();
        let (location, commit) = (Location::of(&spec).unwrap(), Some(commit.into()));
        Reading { location, commit, rendering: Rendering::Skipped, errors: Vec::new(), is_blocked: false }
    }

    fn report(
        status: &mut RSyncStatus,
        reading: &Reading,
        errors: &[SyncError],
        is_working: bool,
        second: i64,
    ) {
        let now = Time::from(Timestamp::from_second(second).unwrap());
        set_up(status, &Key::new("a", "b"), 1, SetUp::Done, now);
        read(status, reading, now);
        sync(status, reading, errors, is_working, now);
    }

    #[test]
    fn the_last_synced_commit_moves_only_when_a_sync_ends_without_errors() {
        let (mut status, error) = (RSyncStatus::default(), [Code::Actuation.saying("no")]);
        report(&mut status, &reading("a"), &[], false, 1);
        let settled = status.clone();
        report(&mut status, &reading("a"), &[], false, 2);
        assert_eq!(status, settled, "nothing changed, so nothing is written");
        report(&mut status, &reading("b"), &[], true, 3);
        report(&mut status, &reading("b"), &error, false, 4);
        report(&mut status, &Reading { errors: error.to_vec(), ..reading("b") }, &[], false, 5);
        assert_eq!(status.last_synced_commit.as_deref(), Some("a"));
    }

    #[test]
    fn a_long_list_of_errors_is_cut_and_counted() {
        let mut status = RSyncStatus::default();
        report(&mut status, &reading("a"), &vec![Code::Actuation.saying("é".repeat(9000)); 500], false, 1);
        let syncing = json!(status.conditions[2]);
        assert_eq!(
            syncing["errorSummary"],
            json!({"totalCount": 500, "errorCountAfterTruncation": 100, "truncated": true})
        );
        assert_eq!(syncing["errorSourceRefs"], json!(["status.sync.errors"]));
        assert!(json!(status).to_string().len() < 300_000);
    }
}
