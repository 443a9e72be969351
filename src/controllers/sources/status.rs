//! The status and the event that follow from a pass, as source-controller reports them.

use super::failure::{Failure, Step};
use crate::api::Artifact;
use crate::api::conditions::ConditionStatus::{False, True, Unknown};
use crate::api::conditions::{
    Conditions, PROGRESSING, PROGRESSING_WITH_RETRY, READY, RECONCILING, STALLED, SUCCEEDED, Stamp,
};
use crate::api::names::SOURCE_GROUP;
use crate::manager::Event;

const IN_STORAGE: &str = "ArtifactInStorage";
const OUTDATED: &str = "ArtifactOutdated";
const FETCH_FAILED: &str = "FetchFailed";
const STORAGE_FAILED: &str = "StorageOperationFailed";
const INCLUDE_UNAVAILABLE: &str = "IncludeUnavailable";
const VERIFIED: &str = "SourceVerified";

/// What a pass sets anew or not at all.
const PASSING: [&str; 4] = [OUTDATED, FETCH_FAILED, STORAGE_FAILED, INCLUDE_UNAVAILABLE];

/// An artifact that this pass made.
pub struct Stored {
    pub artifact: Artifact,
    /// The message of its event.
    pub announcement: String,
    /// Which signatures were found valid, if any were checked.
    pub verified: Option<String>,
}

/// The fields that the status of every source kind has.
pub struct CommonStatus<'a> {
    pub observed_generation: &'a mut Option<i64>,
    pub conditions: &'a mut Conditions,
    pub last_handled_reconcile_at: &'a mut Option<String>,
    pub artifact: &'a mut Option<Artifact>,
}

impl CommonStatus<'_> {
    /// The revision that need not be fetched again. After any change of the spec there is none: the same
    /// revision may give other files, or not exist at another URL.
    pub(super) fn known_revision(&self, generation: i64, verifies: bool) -> Option<String> {
        // The status's own generation also advances at a stall, which stores nothing.
        let stored_for = self.conditions.get(IN_STORAGE).and_then(|stored| stored.observed_generation);
        let is_current = stored_for == Some(generation)
            && *self.observed_generation == stored_for
            && self.conditions.is_true(VERIFIED) == verifies;
        self.artifact.as_ref().filter(|_| is_current).map(|artifact| artifact.revision.clone())
    }

    /// Withdraws an artifact that is not in the storage. An earlier failure stays in view.
    pub(super) fn mark_building(&mut self, stamp: Stamp) {
        let had_artifact = self.artifact.take().is_some();
        self.conditions.remove(IN_STORAGE);
        if !self.conditions.is(READY, False) {
            let message = if had_artifact {
                "building artifact: disappeared from storage"
            } else {
                "building artifact"
            };
            self.conditions.set(RECONCILING, True, PROGRESSING, message, stamp);
            self.conditions.set(READY, Unknown, PROGRESSING, message, stamp);
        }
    }

    /// `stored` is `None` if the artifact in the status is still right. New content or a recovery is
    /// worth an event.
    pub(super) fn mark_succeeded(
        &mut self,
        stored: Option<Stored>,
        noun: &str,
        stamp: Stamp,
    ) -> Option<Event> {
        let mut reason = self.conditions.is(READY, False).then_some(SUCCEEDED);
        let mut announced = None;
        if let Some(Stored { artifact, announcement, verified }) = stored {
            let old = self.artifact.take().filter(|old| old.digest == artifact.digest);
            reason = if old.is_none() { Some("NewArtifact") } else { reason };
            *self.artifact = old.filter(|old| old.revision == artifact.revision).or(Some(artifact));
            announced = Some(announcement);
            match verified {
                Some(message) => self.conditions.set(VERIFIED, True, SUCCEEDED, &message, stamp),
                None => self.conditions.remove(VERIFIED),
            }
        }
        *self.observed_generation = Some(stamp.generation);
        PASSING.iter().chain(&[RECONCILING, STALLED]).for_each(|kind| self.conditions.remove(kind));
        let Artifact { revision, digest, .. } = self.artifact.as_ref()?;
        let message = format!("stored artifact for {noun} '{revision}'");
        self.conditions.set(IN_STORAGE, True, SUCCEEDED, &message, stamp);
        self.conditions.set(READY, True, SUCCEEDED, &message, stamp);
        let key = |name| format!("{SOURCE_GROUP}/{name}");
        let event = Event::info(reason?, announced.unwrap_or(message));
        Some(event.with(&key("revision"), Some(revision)).with(&key("digest"), Some(digest)))
    }

    /// The last artifact stays published.
    pub(super) fn mark_failed(&mut self, failure: &Failure, stamp: Stamp) {
        let Failure { reason, message, .. } = failure;
        let (kind, state) = match failure.step {
            Step::Fetch => (FETCH_FAILED, True),
            Step::Include => (INCLUDE_UNAVAILABLE, True),
            Step::Verification => (VERIFIED, False),
            Step::Storage => (STORAGE_FAILED, True),
        };
        let is_newer = |new: &&String| self.artifact.as_ref().is_some_and(|old| old.revision != **new);
        let newer = failure.revision.as_ref().filter(is_newer);

        let conditions = &mut *self.conditions;
        // Removing a condition only to set it again would move its time, and cost a write at each retry.
        let stays = |other: &str| other == kind || (other == OUTDATED && newer.is_some());
        let unverified = conditions.is(VERIFIED, False).then_some(VERIFIED);
        let ended = PASSING.into_iter().chain(unverified).filter(|other| !stays(other));
        ended.for_each(|other| conditions.remove(other));
        if let Some(revision) = newer {
            let message = format!("new upstream revision '{revision}'");
            conditions.set(OUTDATED, True, "NewRevision", &message, stamp);
        }
        conditions.set(kind, state, reason, message, stamp);
        conditions.set(READY, False, reason, message, stamp);
        if failure.stalls {
            conditions.set(STALLED, True, reason, message, stamp);
            *self.observed_generation = Some(stamp.generation);
        } else {
            conditions.set(RECONCILING, True, PROGRESSING_WITH_RETRY, "reconciliation in progress", stamp);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Time;

    #[derive(Clone, Debug, Default, PartialEq)]
    struct Status(Option<i64>, Conditions, Option<String>, Option<Artifact>);

    impl Status {
        fn common(&mut self) -> CommonStatus<'_> {
            let Self(observed_generation, conditions, last_handled_reconcile_at, artifact) = self;
            CommonStatus { observed_generation, conditions, last_handled_reconcile_at, artifact }
        }

        fn succeed(mut self, stored: Option<Stored>, second: i64) -> (Self, Option<String>) {
            let reason = self.common().mark_succeeded(stored, "revision", at(second)).map(|it| it.reason);
            (self, reason)
        }

        fn fail(mut self, failure: &Failure, stamp: Stamp) -> Self {
            self.common().mark_failed(failure, stamp);
            self
        }
    }

    fn at(second: i64) -> Stamp {
        Stamp { generation: 1, now: Time::from(k8s_openapi::jiff::Timestamp::from_second(second).unwrap()) }
    }

    fn stored(revision: &str, digest: &str) -> Stored {
        let artifact = Artifact { revision: revision.into(), digest: digest.into(), ..Artifact::default() };
        Stored { artifact, announcement: String::new(), verified: None }
    }

    fn ready() -> Status {
        Status::default().succeed(Some(stored("r1", "d1")), 0).0
    }

    #[test]
    fn a_pass_that_finds_nothing_new_changes_nothing() {
        let mut again = stored("r1", "d1");
        again.artifact.last_update_time = at(9).now;
        assert_eq!(ready().succeed(None, 9), (ready(), None));
        assert_eq!(ready().succeed(Some(again), 9), (ready(), None));
    }

    #[test]
    fn only_a_new_digest_is_announced() {
        let (status, event) = ready().succeed(Some(stored("r2", "d1")), 1);
        assert_eq!((status.3.unwrap().revision.as_str(), event), ("r2", None));
        assert_eq!(ready().succeed(Some(stored("r1", "d2")), 1).1.unwrap(), "NewArtifact");
    }

    #[test]
    fn a_failure_keeps_the_artifact_repeats_without_change_and_leaves_no_trace() {
        let failure = Failure::unstored("r2".into(), "too large");
        let failed = ready().fail(&failure, at(1));
        assert_eq!(failed.3, ready().3);
        assert!(
            [OUTDATED, STORAGE_FAILED, IN_STORAGE, RECONCILING].iter().all(|kind| failed.1.is_true(kind))
        );
        assert_eq!(failed.clone().fail(&failure, at(2)), failed);
        assert_eq!(failed.succeed(None, 0), (ready(), Some(SUCCEEDED.into())));
    }

    #[test]
    fn a_revision_is_known_only_for_the_spec_that_stored_it() {
        assert_eq!(ready().common().known_revision(1, false).unwrap(), "r1");
        assert_eq!(ready().common().known_revision(2, false), None);
        let mut stalled = ready().fail(&Failure::unsupported(&["spec.x"]), Stamp { generation: 2, ..at(1) });
        assert_eq!((stalled.0, stalled.common().known_revision(2, false)), (Some(2), None));

        // A restart with other flags ends the stall, and the first fetch fails.
        let mut retrying =
            stalled.fail(&Failure::fetch("GitOperationFailed", "down"), Stamp { generation: 2, ..at(2) });
        assert_eq!(retrying.common().known_revision(2, false), None);
    }

    #[test]
    fn after_a_bad_signature_even_the_stored_revision_is_checked_again() {
        let signed = Stored { verified: Some("valid".into()), ..stored("r1", "d1") };
        let mut verified = Status::default().succeed(Some(signed), 0).0;
        assert!(verified.common().known_revision(1, true).is_some());
        let refused = verified.fail(&Failure::verification("InvalidCommitSignature", "bad"), at(1));
        assert!(refused.1.is(VERIFIED, False));
        let mut unreachable = refused.fail(&Failure::fetch("GitOperationFailed", "down"), at(2));
        assert_eq!(unreachable.common().known_revision(1, true), None);
        assert_eq!(unreachable.1.get(VERIFIED), None);
    }
}
