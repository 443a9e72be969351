//! The step of an attempt that deletes what has left the build.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Halt, Run};
use crate::api::conditions::PROGRESSING;
use crate::api::{Artifact, names};
use crate::controllers::kustomization::dialect::store_inventory;
use crate::controllers::kustomization::memory::{Cause, Hold};
use crate::controllers::kustomization::notices::{describe_move, describe_terminating, describe_waiting};
use crate::controllers::kustomization::peers::{Survey, grants_access};
use crate::controllers::kustomization::problem::Problem;
use crate::render::Rendered;
use crate::sync::{Inventory, Peers, PruneRules, Pruned, Target, WaitReason};

/// etcd stores an object of 1.5 MiB by default.
const LARGE_INVENTORY_BYTES: usize = 1 << 20;

/// Looking into a held Namespace takes a request for each kind, too many for each pass of a health wait.
const HOLD_STANDS_FOR: Duration = Duration::from_secs(3);

/// For what causes no event: the end of a child's grace, and a change to an RSync's inventory.
const POLL_INTERVAL: Duration = Duration::from_secs(10);

impl Run<'_> {
    pub(super) async fn prune(
        &mut self,
        target: &Target<'_>,
        artifact: &Artifact,
        rendered: &Arc<Rendered>,
        mut stale: Inventory,
    ) -> Result<(), Halt> {
        if self.rests_on_recent_hold() {
            return Ok(());
        }
        let ledger = self.memory.objects.ledger(self.report.pass.waker());
        let mut inventory = ledger.inventory();
        stale.retain(|id, _| self.spec.prune && !inventory.contains_key(id));
        let (mut peers, sifted) = (Peers::default(), ledger.sift(target, &stale, None));
        if sifted.needs_requests() {
            let mut survey =
                Survey::begin(self.controller, self.report.pass, &target.cluster, Some(artifact))?;
            peers = survey.peers(Some(rendered), &stale).await?;
            self.report.pass.confirm_current().await.map_err(Halt::Abort)?;
        }

        let rules = PruneRules {
            build_is_suspect: rendered.is_suspect(),
            approval: self.report.pass.annotation(names::APPROVE_PRUNE),
            peers: Some(&peers),
            ..PruneRules::default()
        };
        let pruned = ledger.prune_sifted(target, sifted, rules).await;
        self.memory.vigil.keep(self.report.pass, pruned.awaited_owners());
        self.report_pruned(&pruned);
        let failures = pruned.failures();
        self.memory.hold = pruned.held.filter(|_| failures.is_empty()).map(|held| Hold {
            count: held.objects.len(),
            token: held.token,
            until: Instant::now() + HOLD_STANDS_FOR,
        });
        inventory.extend(pruned.survivors);
        self.store(&inventory);
        if failures.is_empty() { Ok(()) } else { Err(Problem::Prune(failures).into()) }
    }

    fn rests_on_recent_hold(&mut self) -> bool {
        let is_same_build = self.attempt.cause == Cause::Woken || self.attempt.health_wait.is_some();
        let approval = self.report.pass.annotation(names::APPROVE_PRUNE);
        self.memory
            .hold
            .take_if(|hold| !is_same_build || approval == Some(&hold.token) || hold.until <= Instant::now());
        let Some(hold) = &self.memory.hold else { return false };
        self.attempt.held = hold.count;
        self.memory.schedule.come_back(Some(hold.until));
        true
    }

    fn report_pruned(&mut self, pruned: &Pruned) {
        self.attempt.has_pruned |= !pruned.changes.is_empty();
        let held = pruned.held.as_ref().map_or(0, |held| held.objects.len());
        self.attempt.held = held;
        self.series().set_held(held);
        self.report.changes(&self.controller.options, PROGRESSING, &pruned.changes);
        self.report.held(pruned.held.as_ref());
        let waits = describe_terminating(pruned).chain(describe_waiting(pruned));
        self.report
            .prune_waiting("Waiting", &Vec::from_iter(waits.chain(pruned.moving.iter().map(describe_move))));
        let is_access =
            |(id, why): &(_, _)| matches!(why, WaitReason::ChildIsLeaving(_)) && grants_access(id);
        let is_unwatched = pruned.waiting.iter().any(is_access)
            || pruned.moving.iter().any(|(_, owner)| owner.group != names::KUSTOMIZE_GROUP);
        self.memory.schedule.come_back(is_unwatched.then(|| Instant::now() + POLL_INTERVAL));
        if self.attempt.health_wait.is_none() && self.is_news() {
            pruned
                .unparsable
                .iter()
                .for_each(|entry| self.report.warn("InvalidInventory", format!("Kept: {entry}")));
        }
    }

    fn store(&mut self, inventory: &Inventory) {
        const BYTES_AROUND_AN_ENTRY: usize = r#"{"id":"","v":""},"#.len();
        let bytes =
            inventory.iter().map(|(id, version)| id.len() + version.len() + BYTES_AROUND_AN_ENTRY).sum();
        if self.series().set_inventory_bytes(bytes) < LARGE_INVENTORY_BYTES && bytes >= LARGE_INVENTORY_BYTES
        {
            let message = format!(
                "The inventory takes {} KiB. Near 1,536 KiB it cannot be stored, and nothing more is applied: \
                 split this Kustomization",
                bytes >> 10
            );
            self.report.warn("LargeInventory", message);
        }
        store_inventory(&mut self.report.pass.status, inventory);
    }
}
