//! What deleting a Kustomization does to its objects. It needs no source.

use std::time::Duration;

use k8s_openapi::api::core::v1::ServiceAccount;
use serde_json::Value;
use tokio::time::Instant;

use super::dialect::{store_inventory, stored_inventory};
use super::memory::{Failed, Memory};
use super::problem::Problem;
use super::report::Report;
use super::{Kustomizations, Pass, peers};
use crate::api::conditions::READY;
use crate::api::kustomization::{DeletionPolicy, KustomizationSpec};
use crate::api::names;
use crate::cluster::{self, Key, Kind};
use crate::manager::{self, Event, Next};
use crate::manifest::ObjectId;
use crate::redact;
use crate::sync::{HoldReason, Inventory, Peers, PruneRules, Pruned};

/// Waits are watched. This covers what no watch shows, and bounds the back-off.
const POLL_INTERVAL: Duration = Duration::from_secs(10);

pub async fn finalize(
    controller: &Kustomizations,
    pass: &mut Pass,
    memory: &mut Memory,
) -> Result<Next, manager::Error> {
    let began = Instant::now();
    let (revision, origin_revision) =
        (pass.status.last_applied_revision.clone(), pass.status.last_applied_origin_revision.clone());
    let mut finalization =
        Finalization { controller, report: Report { pass, revision, origin_revision }, memory };
    let next = finalization.run().await?;
    let report = &finalization.report;
    if next == Next::Done && !report.pass.spec.suspend && report.pass.status.conditions.is_true(READY) {
        report.finished(began.elapsed());
    }
    Ok(next)
}

fn deletes_objects(spec: &KustomizationSpec) -> bool {
    let by_policy = match spec.deletion_policy.unwrap_or_default() {
        DeletionPolicy::MirrorPrune => spec.prune,
        DeletionPolicy::Delete | DeletionPolicy::WaitForTermination => true,
        DeletionPolicy::Orphan => false,
    };
    by_policy && !spec.suspend
}

struct Finalization<'a> {
    controller: &'a Kustomizations,
    report: Report<'a>,
    memory: &'a mut Memory,
}

impl Finalization<'_> {
    async fn run(&mut self) -> Result<Next, manager::Error> {
        let (spec, inventory) = (self.report.pass.spec.clone(), stored_inventory(&self.report.pass.status));
        if !deletes_objects(&spec) || inventory.is_empty() {
            return Ok(Next::Done);
        }
        if let Some(why) = self.reason_to_leave_everything().await? {
            return Ok(self.leave_behind(&inventory, &why));
        }
        // The inventory describes another cluster. Acting on it here would delete the wrong objects.
        if spec.kube_config.is_some() {
            let message = "Lockstep does not support spec.kubeConfig. To leave the objects where they are, set spec.deletionPolicy to Orphan";
            self.report.stalled(&Problem::Unsupported(message.into()));
            return Ok(Next::WhenWoken);
        }
        let peers = match peers::survey(self.controller, self.report.pass, None, &inventory).await {
            Ok(peers) => peers,
            Err(problem) => return Ok(self.retry(&problem)),
        };
        self.memory.vigil.keep(self.report.pass, &peers);
        self.report.pass.confirm_current().await?;
        let pruned = self.destroy(&inventory, &peers).await;
        store_inventory(&mut self.report.pass.status, &pruned.survivors);
        self.report.changes(&self.event_reason("info"), &pruned.changes);
        self.conclude(pruned).await
    }

    async fn reason_to_leave_everything(&self) -> Result<Option<String>, cluster::Error> {
        let (client, pass) = (&self.controller.cluster.client, &*self.report.pass);
        if pass.is_definition_going().await? {
            return Ok(Some("the Kustomization CRD is being deleted".into()));
        }
        let Some(name) = self.controller.service_account(&pass.spec) else { return Ok(None) };
        let key = Key::new(&pass.key().namespace, name);
        let account: Option<Value> = client.get(&Kind::namespaced::<ServiceAccount>(), &key).await?;
        Ok(account.is_none().then(|| format!("ServiceAccount {key} is gone")))
    }

    async fn destroy(&mut self, inventory: &Inventory, peers: &Peers) -> Pruned {
        let pass = &*self.report.pass;
        let (target, objects) = (self.controller.target(pass.key(), &pass.spec), &mut self.memory.objects);
        objects.use_identity(self.controller.service_account(&pass.spec));
        objects.desired = None;
        let ledger = objects.ledger(pass.waker());
        ledger.set_desired(&[], &target);
        let rules = PruneRules {
            approval: pass.annotation(names::APPROVE_PRUNE),
            peers: Some(peers),
            ..PruneRules::default()
        };
        ledger.prune(&target, inventory, rules).await
    }

    async fn conclude(&mut self, pruned: Pruned) -> Result<Next, manager::Error> {
        let (spec, now) = (self.report.pass.spec.clone(), Instant::now());
        if !pruned.setbacks.is_empty() {
            let is_tenant_refused =
                pruned.is_only_forbidden() && self.controller.service_account(&spec).is_some();
            self.memory.refused_since = is_tenant_refused.then(|| self.memory.refused_since.unwrap_or(now));
            if self.memory.refused_since.is_some_and(|since| now >= since + spec.effective_timeout()) {
                return Ok(self.leave_behind(&pruned.survivors, "its ServiceAccount may not delete them"));
            }
            return Ok(self.retry(&Problem::Prune(pruned.failures()).masked(redact::quoted)));
        }
        let held = pruned.held.as_ref().map_or(&[][..], |held| &held.objects);
        if held
            .iter()
            .any(|(_, reason)| matches!(reason, HoldReason::NeedsConfirmation | HoldReason::PeerFails(_)))
        {
            // Waiting would keep the whole namespace from going.
            if self.report.pass.is_namespace_going().await? {
                return Ok(self.leave_behind(&pruned.survivors, "nobody approved their deletion"));
            }
            self.report.held(pruned.held.as_ref());
            return Ok(Next::At(now + POLL_INTERVAL));
        }
        let awaits_termination = spec.deletion_policy == Some(DeletionPolicy::WaitForTermination)
            && !pruned.terminating.is_empty();
        if awaits_termination || !pruned.awaiting_others.is_empty() {
            let deadline = *self.memory.terminating_since.get_or_insert(now) + spec.effective_timeout();
            if now < deadline {
                return Ok(Next::At(deadline.min(now + POLL_INTERVAL)));
            }
            self.report.warn(&self.event_reason("error"), "failed to wait for resources termination".into());
        }
        let in_use =
            pruned.awaiting_others.iter().map(|id| format!("{id}: another owner has yet to empty it"));
        let moving = pruned.moving.iter().map(|(id, peer)| format!("{id}: {peer} wants it"));
        let kept = Vec::from_iter(
            held.iter().map(|(id, reason)| format!("{id}: {reason}")).chain(in_use).chain(moving),
        );
        if !kept.is_empty() {
            self.report.warn("LeftBehind", format!("Not deleted:\n{}", kept.join("\n")));
        }
        pruned
            .unparsable
            .iter()
            .for_each(|entry| self.report.warn("InvalidInventory", format!("Left behind: {entry}")));
        Ok(Next::Done)
    }

    fn retry(&mut self, problem: &Problem) -> Next {
        let (reason, message) = (problem.reason(), problem.message());
        let schedule = &mut self.memory.schedule;
        if schedule.streak.as_ref().is_none_or(|streak| streak.last.message != message) {
            tracing::error!(error = message, "Finalization failed");
            self.report.emit(Event::error(reason, "pruning for deleted resource failed"));
        }
        self.report.set(READY, crate::api::conditions::ConditionStatus::False, reason, &message);
        Next::At(schedule.fail(
            Failed { reason, message, transient: true, paces_wakeups: false },
            POLL_INTERVAL,
            Instant::now(),
        ))
    }

    /// Never falls back on the controller's own, wider rights.
    fn leave_behind(&self, inventory: &Inventory, why: &str) -> Next {
        let subject =
            |id: &String| ObjectId::from_inventory_id(id).map_or_else(|_| id.clone(), |id| id.to_string());
        let subjects = Vec::from_iter(inventory.keys().map(subject)).join("\n");
        self.report.warn(&self.event_reason("error"), format!("unable to prune objects: {why}\n{subjects}"));
        Next::Done
    }

    fn event_reason(&self, severity: &str) -> String {
        self.report.pass.status.conditions.get(READY).map_or(severity, |ready| &ready.reason).into()
    }
}
