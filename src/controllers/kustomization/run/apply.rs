//! The step of an attempt that applies the build, and says what it met.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Halt, Run};
use crate::api::Artifact;
use crate::api::conditions::{OVERLAP, PROGRESSING};
use crate::controllers::kustomization::dialect::{store_inventory, stored_inventory};
use crate::controllers::kustomization::memory::Cause;
use crate::controllers::kustomization::peers::Survey;
use crate::controllers::kustomization::problem::{APPLY_FAILED, Phase, Problem};
use crate::controllers::kustomization::report::Report;
use crate::manager;
use crate::metrics::OwnerSeries;
use crate::render::Rendered;
use crate::sync::{DriftMode, Failure, Inventory, Journal, Stop, Target};

/// An object that moves has two owners for a moment, which is not worth a warning.
const OVERLAP_GRACE: Duration = Duration::from_secs(3);

impl Run<'_> {
    /// Returns the inventory as it now stands, with all that may have been created.
    pub(super) async fn apply(
        &mut self,
        target: &Target<'_>,
        rendered: &Arc<Rendered>,
    ) -> Result<Inventory, Halt> {
        self.take_desired(target, rendered);
        let (schedule, pass) = (&mut self.memory.schedule, &*self.report.pass);
        let ledger = self.memory.objects.ledger(pass.waker());
        if std::mem::take(&mut schedule.owes_scheduled_check) {
            ledger.doubt_unconfirmed();
        }
        if std::mem::take(&mut schedule.owes_verification) {
            ledger.doubt_confirmed();
            schedule.verify_at = pass.timer(self.controller.options.verify_interval.0);
        }
        let mut inventory = stored_inventory(&pass.status);
        let is_repair = self.attempt.cause == Cause::Woken || self.attempt.health_wait.is_some();
        let mut journal = StatusJournal { report: &mut self.report, is_repair };
        let applied = ledger.apply(target, &mut inventory, &mut journal).await;
        schedule.come_back(applied.next_repair);
        self.series().count_repairs(applied.changes.iter().filter(|change| change.drift.is_some()).count());
        self.attempt.applied.extend(applied.changes.iter().map(|change| change.id.clone()));
        self.attempt.unreported.extend(applied.changes);
        self.report_findings();
        let Some(stop) = applied.stopped else {
            self.report.changes(
                &self.controller.options,
                PROGRESSING,
                &std::mem::take(&mut self.attempt.unreported),
            );
            return Ok(inventory);
        };
        if self.report.pass.status.inventory.is_some() {
            store_inventory(&mut self.report.pass.status, &inventory);
        }
        Err(match stop {
            Stop::Waiting(until, awaited) => {
                self.report
                    .waiting(Phase::Applying, &format!("waiting for {}", crate::redact::quoted(&awaited)));
                Halt::Wait(until)
            }
            Stop::Failed(failures) => Problem::Apply(failures).into(),
            Stop::NotRecorded(manager::Error::Failed(error)) => {
                let count = rendered.objects.len();
                let message = format!(
                    "cannot store the inventory of {count} objects, so they are not applied: {error}"
                );
                Problem::Apply(vec![Failure { message, transient: true }]).into()
            }
            Stop::NotRecorded(superseded) => Halt::Abort(superseded),
        })
    }

    pub(super) fn series(&mut self) -> &OwnerSeries {
        let key = self.report.pass.key();
        self.memory.series.get_or_insert_with(|| OwnerSeries::new("Kustomization", &key.namespace, &key.name))
    }

    fn take_desired(&mut self, target: &Target<'_>, rendered: &Arc<Rendered>) {
        let previous = self.memory.objects.replace_desired(Some(rendered.clone()));
        if previous.as_ref().is_some_and(|previous| Arc::ptr_eq(previous, rendered)) {
            return;
        }
        let status = &self.report.pass.status;
        let was_applied = status.inventory.as_ref().is_some_and(|inventory| !inventory.entries.is_empty())
            && (status.history.iter().take_while(|run| run.digest == rendered.digest))
                .any(|run| run.last_reconciled_status != APPLY_FAILED);
        let ledger = self.memory.objects.ledger(self.report.pass.waker());
        ledger.set_desired(&rendered.objects, target);
        if previous.is_none() && was_applied && target.policy.drift == DriftMode::Report {
            ledger.presume_applied();
        }
        let keys = &rendered.unknown_root_keys;
        if !keys.is_empty()
            && previous.is_none_or(|previous| previous.unknown_root_keys != *keys)
            && self.is_news()
        {
            let message =
                format!("The kustomization file has keys that kustomize does not know: {}", keys.join(", "));
            self.report.warn("UnknownKustomizationKey", message);
        }
    }

    fn report_findings(&mut self) {
        let unknown_fields = self.memory.objects.ledger(self.report.pass.waker()).take_unknown_fields();
        if !unknown_fields.is_empty() && self.is_news() {
            self.report.unknown_fields(&unknown_fields);
        }
        let drifted = self.memory.objects.ledger(self.report.pass.waker()).standing_drift();
        self.report.drifted(&drifted);
        let count = drifted.len();
        self.series().set_drifted(count);
    }

    /// Looks at the other Kustomizations only after an object has carried another's marks, or while an overlap stands.
    pub(super) async fn check_overlap(&mut self, target: &Target<'_>, artifact: &Artifact) {
        let (pass, memory, now) = (&*self.report.pass, &mut *self.memory, Instant::now());
        let ledger = memory.objects.ledger(pass.waker());
        let is_due = memory.overlap_check.take_if(|due| *due <= now).is_some();
        let is_wanted = is_due || pass.status.conditions.get(OVERLAP).is_some();
        let survey = is_wanted.then(|| Survey::begin(self.controller, pass, &target.cluster, Some(artifact)));
        if ledger.take_sighting_of_another_owner() || matches!(survey, Some(Err(_))) {
            memory.overlap_check.get_or_insert(now + OVERLAP_GRACE);
        }
        memory.schedule.come_back(memory.overlap_check);
        let Some(Ok(mut survey)) = survey else { return };
        let rivals = survey.rivals(&ledger.inventory(), |_| true).await;
        let contested = rivals.iter().flat_map(|rival| rival.wanted.clone()).collect();
        ledger.set_contested(contested, &rivals.iter().flat_map(|rival| rival.left.clone()).collect());
        let contesting = rivals.iter().filter(|rival| !rival.wanted.is_empty());
        memory
            .rivals
            .keep(pass, &Vec::from_iter(contesting.map(|rival| pass.siblings().kind().id(&rival.key))));
        self.report.overlap(&rivals);
    }
}

/// Stores the inventory in the Kustomization's status.
struct StatusJournal<'a, 'pass> {
    report: &'a mut Report<'pass>,
    /// A repair is over in milliseconds, and leaves the conditions alone.
    is_repair: bool,
}

impl Journal for StatusJournal<'_, '_> {
    type Error = manager::Error;

    async fn record(&mut self, inventory: &Inventory) -> Result<(), manager::Error> {
        if !self.is_repair {
            self.report.about_to_write();
        }
        store_inventory(&mut self.report.pass.status, inventory);
        self.report.pass.save_if_current().await
    }
}
