//! The status and the event that follow from a pass, as source-controller reports them.

use super::failure::Failure;
use crate::api::Artifact;
use crate::api::conditions::ConditionStatus::{False, True, Unknown};
use crate::api::conditions::{
    PROGRESSING, PROGRESSING_WITH_RETRY, READY, RECONCILING, STALLED, SUCCEEDED, Stamp,
};
use crate::api::git_repository::{GitRepositorySpec, GitRepositoryStatus as Status};
use crate::api::names::SOURCE_GROUP;
use crate::manager::Event;

const IN_STORAGE: &str = "ArtifactInStorage";
const OUTDATED: &str = "ArtifactOutdated";
const FETCH_FAILED: &str = "FetchFailed";
const STORAGE_FAILED: &str = "StorageOperationFailed";

/// What a pass sets anew or not at all. Only source-controller can have left the last two.
const PASSING: [&str; 5] = [OUTDATED, FETCH_FAILED, STORAGE_FAILED, "IncludeUnavailable", "SourceVerified"];

const SUBJECT_CHARACTERS: usize = 50;

/// An artifact that this pass made.
pub(super) struct Stored {
    pub artifact: Artifact,
    /// The first line of the commit's message.
    pub subject: String,
}

/// The revision that need not be fetched again. After any change of the spec there is none: the same
/// revision may give other files, or not exist at another URL.
pub(super) fn known_revision(status: &Status, generation: i64) -> Option<String> {
    let is_current = status.observed_generation == Some(generation) && !status.conditions.is_true(STALLED);
    status.artifact.as_ref().filter(|_| is_current).map(|artifact| artifact.revision.clone())
}

/// Withdraws an artifact that is not in the storage. An earlier failure stays in view.
pub(super) fn mark_building(status: &mut Status, stamp: Stamp) {
    let had_artifact = status.artifact.take().is_some();
    status.conditions.remove(IN_STORAGE);
    if !status.conditions.is(READY, False) {
        let message =
            if had_artifact { "building artifact: disappeared from storage" } else { "building artifact" };
        status.conditions.set(RECONCILING, True, PROGRESSING, message, stamp);
        status.conditions.set(READY, Unknown, PROGRESSING, message, stamp);
    }
}

/// `stored` is `None` if the artifact in the status is still right.
pub(super) fn mark_succeeded(
    status: &mut Status,
    spec: &GitRepositorySpec,
    stored: Option<&Stored>,
    stamp: Stamp,
) {
    if let Some(Stored { artifact, .. }) = stored {
        let same = |old: &Artifact| old.digest == artifact.digest && old.revision == artifact.revision;
        *status = Status {
            artifact: status.artifact.take().filter(same).or_else(|| Some(artifact.clone())),
            observed_ignore: spec.ignore.clone(),
            conditions: std::mem::take(&mut status.conditions),
            last_handled_reconcile_at: status.last_handled_reconcile_at.take(),
            ..Status::default()
        };
    }
    status.observed_generation = Some(stamp.generation);
    PASSING.iter().chain(&[RECONCILING, STALLED]).for_each(|kind| status.conditions.remove(kind));
    if let Some(Artifact { revision, .. }) = &status.artifact {
        let message = format!("stored artifact for revision '{revision}'");
        status.conditions.set(IN_STORAGE, True, SUCCEEDED, &message, stamp);
        status.conditions.set(READY, True, SUCCEEDED, &message, stamp);
    }
}

/// The last artifact stays published.
pub(super) fn mark_failed(status: &mut Status, failure: &Failure, stamp: Stamp) {
    let (reason, message) = (failure.reason(), failure.to_string());
    let unstored = if let Failure::Store { revision, .. } = failure { Some(revision) } else { None };
    let kind = if unstored.is_some() { STORAGE_FAILED } else { FETCH_FAILED };
    let newer = unstored.filter(|new| status.artifact.as_ref().is_some_and(|old| old.revision != **new));

    let conditions = &mut status.conditions;
    // Removing a condition only to set it again would move its time, and cost a write at each retry.
    let stays = |other: &str| other == kind || (other == OUTDATED && newer.is_some());
    PASSING.iter().filter(|other| !stays(other)).for_each(|other| conditions.remove(other));
    if let Some(revision) = newer {
        conditions.set(OUTDATED, True, "NewRevision", &format!("new upstream revision '{revision}'"), stamp);
    }
    conditions.set(kind, True, reason, &message, stamp);
    conditions.set(READY, False, reason, &message, stamp);
    if failure.stalls() {
        conditions.set(STALLED, True, reason, &message, stamp);
        status.observed_generation = Some(stamp.generation);
    } else {
        conditions.set(RECONCILING, True, PROGRESSING_WITH_RETRY, "reconciliation in progress", stamp);
    }
}

/// New content or a recovery is worth an event. `before` is the status that the pass found.
pub(super) fn success_event(before: &Status, after: &Status, stored: Option<&Stored>) -> Option<Event> {
    let Artifact { revision, digest, .. } = after.artifact.as_ref()?;
    let reason = if before.artifact.as_ref().is_none_or(|old| old.digest != *digest) {
        "NewArtifact"
    } else if before.conditions.is(READY, False) {
        SUCCEEDED
    } else {
        return None;
    };
    let commit = stored.map_or_else(|| revision.clone(), |stored| shorten(&stored.subject));
    let event = Event::info(reason, format!("stored artifact for commit '{commit}'"));
    let key = |name| format!("{SOURCE_GROUP}/{name}");
    Some(event.with(&key("revision"), Some(revision)).with(&key("digest"), Some(digest)))
}

fn shorten(subject: &str) -> String {
    match subject.char_indices().nth(SUBJECT_CHARACTERS) {
        Some((end, _)) => format!("{}...", &subject[..end]),
        None => subject.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Time;
    use crate::source::LimitExceeded;

    fn at(second: i64) -> Stamp {
        Stamp { generation: 1, now: Time::from(k8s_openapi::jiff::Timestamp::from_second(second).unwrap()) }
    }

    fn stored(revision: &str, digest: &str) -> Stored {
        let artifact = Artifact { revision: revision.into(), digest: digest.into(), ..Artifact::default() };
        Stored { artifact, subject: "é".repeat(51) }
    }

    fn succeed(before: &Status, stored: Option<&Stored>, second: i64) -> (Status, Option<String>) {
        let mut after = before.clone();
        mark_succeeded(&mut after, &GitRepositorySpec::default(), stored, at(second));
        let reason = success_event(before, &after, stored).map(|event| event.reason);
        (after, reason)
    }

    fn ready() -> Status {
        succeed(&Status::default(), Some(&stored("r1", "d1")), 0).0
    }

    #[test]
    fn a_pass_that_finds_nothing_new_changes_nothing() {
        let mut again = stored("r1", "d1");
        again.artifact.last_update_time = at(9).now;
        assert_eq!(succeed(&ready(), None, 9), (ready(), None));
        assert_eq!(succeed(&ready(), Some(&again), 9), (ready(), None));
    }

    #[test]
    fn only_a_new_digest_is_announced() {
        let (status, event) = succeed(&ready(), Some(&stored("r2", "d1")), 1);
        assert_eq!((status.artifact.unwrap().revision.as_str(), event), ("r2", None));
        assert_eq!(succeed(&ready(), Some(&stored("r1", "d2")), 1).1.unwrap(), "NewArtifact");
    }

    #[test]
    fn a_failure_keeps_the_artifact_repeats_without_change_and_leaves_no_trace() {
        let failure = Failure::Store { revision: "r2".into(), cause: LimitExceeded::Files(1).into() };
        let mut failed = ready();
        mark_failed(&mut failed, &failure, at(1));
        assert_eq!(failed.artifact, ready().artifact);
        assert!(
            [OUTDATED, STORAGE_FAILED, IN_STORAGE, RECONCILING]
                .iter()
                .all(|kind| failed.conditions.is_true(kind))
        );

        let mut repeated = failed.clone();
        mark_failed(&mut repeated, &failure, at(2));
        assert_eq!(repeated, failed);
        assert_eq!(succeed(&failed, None, 0), (ready(), Some(SUCCEEDED.into())));
    }

    #[test]
    fn a_revision_is_known_only_for_the_spec_that_stored_it() {
        assert_eq!(known_revision(&ready(), 1).unwrap(), "r1");
        assert_eq!(known_revision(&ready(), 2), None);
        let mut stalled = ready();
        mark_failed(
            &mut stalled,
            &Failure::Unsupported(vec!["spec.verify"]),
            Stamp { generation: 2, ..at(1) },
        );
        assert_eq!((stalled.observed_generation, known_revision(&stalled, 2)), (Some(2), None));
    }
}
