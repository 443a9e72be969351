//! Takes one desired object through its check and its write, and remembers what they found.

use tokio::time::Instant;

use super::check::{Check, Checked, Write};
use super::ledger::Item;
use super::repair::Verified;
use super::write::{Written, write};
use super::{Change, DriftMode, Failure, Target};

impl Item {
    /// The item stays due unless the check settles it.
    pub async fn check(&mut self, target: &Target<'_>) -> Result<Option<Write>, Failure> {
        let Some(live) = self.live.as_mut().filter(|_| self.notes.blocked.is_none()) else { return Ok(None) };
        self.notes.failure = None;
        let is_prompt = !std::mem::replace(&mut self.standing.due, true);
        if is_prompt {
            self.standing.strike(Instant::now(), target.policy.longest_repair_delay);
        }
        let only_reports = target.policy.drift == DriftMode::Report;
        let (is_repair, was_in_sync) = (is_prompt && !only_reports, self.standing.was_in_sync());
        let mutations = self.gate.as_ref().map_or(&[][..], |gate| &gate.mutations);
        let check = Check {
            target,
            object: &self.object,
            mutations,
            live,
            notes: &mut self.notes,
            is_repair,
            was_in_sync,
        };
        match check
            .run()
            .await
            .map_err(|failure| self.note_failure(failure.redacted(&self.id(), &self.object)))?
        {
            Checked::Settled(verdict) => {
                self.notes.is_inherited = false;
                self.notes.drift.take_if(|_| !is_repair);
                self.standing.settle(verdict);
            }
            Checked::Needs(Write { drift: Some(drift), .. }) if only_reports => {
                let answered =
                    self.live.as_ref().and_then(|live| live.answered()).filter(|_| !drift.was_deleted);
                self.standing.settle(Verified::Reported(answered.map(|it| it.fingerprint)));
                self.notes.drift = Some(drift.into());
            }
            Checked::Needs(write) => return Ok(Some(self.count_repair(write, is_prompt))),
        }
        Ok(None)
    }

    /// The write's drift is marked only when it shows a new fight.
    fn count_repair(&mut self, mut write: Write, is_prompt: bool) -> Write {
        let was_fight = self.notes.drift.take().is_some_and(|drift| drift.is_fight);
        // An overlap of owners has a report of its own.
        if let Some(drift) = write.drift.as_mut().filter(|_| !self.notes.met_another_owner) {
            let standing = &mut self.standing;
            let is_fight =
                if is_prompt { standing.count_prompt_repair() } else { standing.count_scheduled_repair() };
            drift.is_fight = is_fight || was_fight;
            self.notes.drift = drift.is_fight.then(|| drift.clone().into());
            drift.is_fight &= !was_fight;
        }
        write
    }

    /// `None` while the object that it replaces is terminating.
    pub async fn write(
        &mut self,
        target: &Target<'_>,
        Write { action, first, body, drift }: Write,
    ) -> Result<Option<Change>, Failure> {
        let id = self.id();
        let Some(live) = &mut self.live else { return Ok(None) };
        let written = write(target, &self.object, live, first, &body).await;
        match written.map_err(|failure| self.note_failure(failure.redacted(&id, &self.object)))? {
            Written::AwaitsTermination => Ok(None),
            Written::Applied(fingerprint) => {
                self.notes.is_inherited = false;
                self.standing.settle(Verified::InSync(fingerprint));
                Ok(Some(Change { id, action, drift }))
            }
        }
    }
}
