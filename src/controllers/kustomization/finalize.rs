//! What deleting a Kustomization does to its objects. It needs no source.

use std::collections::HashSet;
use std::time::Duration;

use k8s_openapi::api::core::v1::ServiceAccount;
use serde_json::Value;
use tokio::time::Instant;

use super::dialect::{store_inventory, stored_inventory};
use super::memory::{Failed, Memory};
use super::notices::{describe_inventory, describe_move, describe_terminating, describe_waiting};
use super::peers::{AWAITING_OTHER_OWNERS, Survey};
use super::problem::Problem;
use super::report::Report;
use super::{Kustomizations, Pass, dependencies, destination, references};
use crate::api::conditions::{ConditionStatus, READY};
use crate::api::kustomization::{DeletionPolicy, KustomizationSpec};
use crate::api::names;
use crate::cluster::{self, Cluster, Key, Kind};
use crate::manager::{self, Event, Next};
use crate::manifest::ObjectId;
use crate::redact;
use crate::sync::{Held, HoldReason, Inventory, PruneRules, Pruned, WaitReason};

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

pub fn deletes_objects(spec: &KustomizationSpec) -> bool {
    let by_policy = match spec.deletion_policy.unwrap_or_default() {
        DeletionPolicy::MirrorPrune => spec.prune,
        DeletionPolicy::Delete | DeletionPolicy::WaitForTermination => true,
        DeletionPolicy::Orphan => false,
    };
    by_policy && !spec.suspend
}

/// If not, finalization leaves the held objects behind.
pub fn awaits_approval(held: &Held) -> bool {
    held.objects
        .iter()
        .any(|(_, why)| matches!(why, HoldReason::NeedsConfirmation | HoldReason::PeerFails(_)))
}

struct Finalization<'a> {
    controller: &'a Kustomizations,
    report: Report<'a>,
    memory: &'a mut Memory,
}

/// Why finalization ends this pass early.
enum Exit {
    With(Next),
    Retry(Problem),
    Abort(manager::Error),
}

impl From<Problem> for Exit {
    fn from(problem: Problem) -> Self {
        Self::Retry(problem)
    }
}

impl From<cluster::Error> for Exit {
    fn from(error: cluster::Error) -> Self {
        Self::Abort(error.into())
    }
}

impl Finalization<'_> {
    async fn run(&mut self) -> Result<Next, manager::Error> {
        match self.steps().await {
            Ok(()) => Ok(Next::Done),
            Err(Exit::With(next)) => Ok(next),
            Err(Exit::Retry(problem)) => Ok(self.retry(&problem.masked(redact::quoted))),
            Err(Exit::Abort(error)) => Err(error),
        }
    }

    async fn steps(&mut self) -> Result<(), Exit> {
        let (spec, inventory) = (self.report.pass.spec.clone(), stored_inventory(&self.report.pass.status));
        if !deletes_objects(&spec) || inventory.is_empty() {
            return self.keep_place_in_order().await;
        }
        if self.report.pass.is_definition_going().await? {
            return Err(self.leave_behind(&inventory, "the Kustomization CRD is being deleted"));
        }
        let cluster = self.connect(&inventory).await?;
        self.await_dependants(Some(&cluster)).await?;
        let pruned = self.destroy(&cluster, &stored_inventory(&self.report.pass.status)).await?;
        self.memory.vigil.keep(self.report.pass, pruned.awaited_owners());
        self.retry_setbacks(&pruned)?;
        self.await_approval(&pruned).await?;
        self.await_the_rest(&cluster, &pruned).await?;
        self.report_what_stays(&pruned);
        Ok(())
    }

    /// Each step that follows a delete looks again, which costs only what has changed.
    fn survey<'s>(&'s self, cluster: &'s Cluster) -> Result<Survey<'s>, Problem> {
        Survey::begin(self.controller, self.report.pass, cluster, None)
    }

    /// One with nothing to delete still links its dependants to its dependencies, if those are going too.
    async fn keep_place_in_order(&mut self) -> Result<(), Exit> {
        let pass = &*self.report.pass;
        let is_link = !pass.spec.suspend
            && !pass.spec.depends_on.is_empty()
            && !pass.is_definition_going().await?
            && self.survey(&self.controller.cluster)?.is_dependency_leaving().await;
        if is_link { self.await_dependants(None).await } else { Ok(()) }
    }

    /// Never falls back on another cluster, or on the controller's own, wider rights.
    async fn connect(&mut self, inventory: &Inventory) -> Result<Cluster, Exit> {
        let (controller, pass) = (self.controller, &*self.report.pass);
        let cluster = match destination::connect(controller, pass.key(), &pass.spec).await {
            Ok(cluster) => cluster,
            Err(_) if self.has_lost_its_kubeconfig().await? => {
                return Err(self.leave_behind(inventory, "its kubeConfig has gone with its namespace"));
            }
            Err(problem) => return Err(problem.into()),
        };
        let account = controller.service_account(&pass.spec);
        self.memory.objects.use_identity(&cluster, account);
        if !destination::is_described_by_inventory(controller, pass, &cluster).await? {
            return Err(
                self.leave_behind(inventory, "they are in another cluster than the one that its spec names")
            );
        }
        let Some(key) = account.map(|name| Key::new(&pass.key().namespace, name)) else { return Ok(cluster) };
        match cluster.client.get::<Value>(&Kind::namespaced::<ServiceAccount>(), &key).await {
            Ok(None) => Err(self.leave_behind(inventory, &format!("ServiceAccount {key} is gone"))),
            Err(error) if !error.is_forbidden() => Err(error.into()),
            _ => Ok(cluster),
        }
    }

    async fn has_lost_its_kubeconfig(&self) -> Result<bool, cluster::Error> {
        let (client, pass) = (&self.controller.cluster.client, &*self.report.pass);
        let Some((is_secret, name)) = pass.spec.kube_config.as_ref().and_then(destination::holder) else {
            return Ok(false);
        };
        let entries = references::read(client, is_secret, &Key::new(&pass.key().namespace, name), true).await;
        Ok(entries.is_ok_and(|entries| entries.is_empty()) && pass.is_namespace_going().await?)
    }

    /// Dependants that are going too may need our objects to release theirs. With a cluster, those
    /// among our own children are deleted ahead of the rest.
    async fn await_dependants(&mut self, cluster: Option<&Cluster>) -> Result<(), Exit> {
        let now = Instant::now();
        let dependants = self.survey(&self.controller.cluster)?.leaving_dependants().await;
        // Anybody can depend on us, and none must keep us for good.
        let deadline =
            *self.memory.ordered_since.get_or_insert(now) + self.report.pass.spec.effective_timeout();
        let mut awaited = if now < deadline { dependants.leaving } else { Vec::new() };
        if let Some(cluster) = cluster.filter(|_| !dependants.children.is_empty()) {
            let first = HashSet::<_>::from_iter(dependants.children.iter().map(ObjectId::to_inventory_id));
            let mut children = stored_inventory(&self.report.pass.status);
            children.retain(|id, _| first.contains(id));
            awaited.extend(self.destroy(cluster, &children).await?.terminating.into_keys());
        }
        if awaited.is_empty() {
            return Ok(());
        }
        self.memory.vigil.keep(self.report.pass, &awaited);
        let waits =
            Vec::from_iter(awaited.iter().map(|id| format!("{id} depends on it, and has to go first")));
        self.report.prune_waiting("AwaitingDependants", &waits);
        Err(Exit::With(Next::At(now + POLL_INTERVAL)))
    }

    /// Those of the entries that have gone leave the stored inventory.
    async fn destroy(&mut self, cluster: &Cluster, entries: &Inventory) -> Result<Pruned, Exit> {
        let peers = self.survey(cluster)?.peers(None, entries).await?;
        self.report.pass.confirm_current().await.map_err(Exit::Abort)?;
        let (pass, objects) = (&*self.report.pass, &mut self.memory.objects);
        let target = self.controller.target(pass, cluster, Default::default());
        objects.desired = None;
        let ledger = objects.ledger(pass.waker());
        ledger.set_desired(&[], &target);
        let approval = pass.annotation(names::APPROVE_PRUNE);
        let rules = PruneRules { approval, peers: Some(&peers), ..PruneRules::default() };
        let pruned = ledger.prune(&target, entries, rules).await;
        let mut inventory = stored_inventory(&pass.status);
        inventory.retain(|id, _| !entries.contains_key(id) || pruned.survivors.contains_key(id));
        store_inventory(&mut self.report.pass.status, &inventory);
        self.report.changes(&self.controller.options, &self.event_reason("info"), &pruned.changes);
        Ok(pruned)
    }

    fn retry_setbacks(&mut self, pruned: &Pruned) -> Result<(), Exit> {
        if pruned.setbacks.is_empty() {
            return Ok(());
        }
        let (spec, now) = (&self.report.pass.spec, Instant::now());
        let is_tenant_refused = pruned.is_only_forbidden() && self.controller.service_account(spec).is_some();
        self.memory.refused_since = is_tenant_refused.then(|| self.memory.refused_since.unwrap_or(now));
        if self.memory.refused_since.is_some_and(|since| now >= since + spec.effective_timeout()) {
            return Err(self.leave_behind(&pruned.survivors, "its ServiceAccount may not delete them"));
        }
        Err(Problem::Prune(pruned.failures()).into())
    }

    async fn await_approval(&mut self, pruned: &Pruned) -> Result<(), Exit> {
        let held = pruned.held.as_ref().filter(|held| awaits_approval(held));
        // Waiting would keep the whole namespace from going.
        if held.is_some() && self.report.pass.is_namespace_going().await? {
            return Err(self.leave_behind(&pruned.survivors, "nobody approved their deletion"));
        }
        self.report.held(held);
        held.map_or(Ok(()), |_| Err(Exit::With(Next::At(Instant::now() + POLL_INTERVAL))))
    }

    /// All of these waits end at the timeout.
    async fn await_the_rest(&mut self, cluster: &Cluster, pruned: &Pruned) -> Result<(), Exit> {
        let (pass, now) = (&*self.report.pass, Instant::now());
        let awaits_termination = !pruned.terminating.is_empty()
            && (pass.spec.deletion_policy == Some(DeletionPolicy::WaitForTermination)
                || pruned.waiting.iter().any(|(_, why)| matches!(why, WaitReason::ChildIsLeaving(_)))
                || self.survey(cluster)?.is_dependency_leaving().await);
        // Until the peer has taken an object over, nobody but us would prune it if it left Git.
        let mut takers: HashSet<_> = pruned.moving.iter().map(|(_, peer)| peer).collect();
        takers.retain(|peer| {
            let key = Key::new(&peer.namespace, &peer.name);
            peer.group != names::KUSTOMIZE_GROUP
                || (key != *pass.key() && dependencies::is_free_to_apply(pass, &key))
        });
        let is_imminent = |(_, peer): &&(_, ObjectId)| takers.contains(peer);
        let own = describe_terminating(pruned).filter(|_| awaits_termination).chain(describe_waiting(pruned));
        let waits = Vec::from_iter(own.chain(pruned.moving.iter().filter(is_imminent).map(describe_move)));
        if waits.is_empty() {
            return Ok(());
        }
        let deadline = *self.memory.terminating_since.get_or_insert(now) + pass.spec.effective_timeout();
        if now < deadline {
            let reason = if awaits_termination { "AwaitingTermination" } else { AWAITING_OTHER_OWNERS };
            self.report.prune_waiting(reason, &waits);
            return Err(Exit::With(Next::At(deadline.min(now + POLL_INTERVAL))));
        }
        if awaits_termination {
            self.report.warn(&self.event_reason("error"), "failed to wait for resources termination".into());
        }
        Ok(())
    }

    fn report_what_stays(&self, pruned: &Pruned) {
        let held = pruned.held.iter().flat_map(|held| &held.objects).map(|(id, why)| format!("{id}: {why}"));
        let kept = Vec::from_iter(
            held.chain(describe_waiting(pruned)).chain(pruned.moving.iter().map(describe_move)),
        );
        if !kept.is_empty() {
            self.report.warn("LeftBehind", format!("Not deleted:\n{}", kept.join("\n")));
        }
        for entry in &pruned.unparsable {
            self.report.warn("InvalidInventory", format!("Left behind: {entry}"));
        }
    }

    fn retry(&mut self, problem: &Problem) -> Next {
        let (reason, message) = (problem.reason(), problem.message());
        let schedule = &mut self.memory.schedule;
        if schedule.streak.as_ref().is_none_or(|streak| streak.last.message != message) {
            tracing::error!(error = message, "Finalization failed");
            self.report.emit(Event::error(reason, "pruning for deleted resource failed"));
        }
        self.report.set(READY, ConditionStatus::False, reason, &message);
        Next::At(schedule.fail(
            Failed { reason, message, transient: true, paces_wakeups: false },
            POLL_INTERVAL,
            Instant::now(),
        ))
    }

    fn leave_behind(&self, inventory: &Inventory, why: &str) -> Exit {
        let message = format!("unable to prune objects: {why}\n{}", describe_inventory(inventory));
        self.report.warn(&self.event_reason("error"), message);
        Exit::With(Next::Done)
    }

    fn event_reason(&self, severity: &str) -> String {
        self.report.pass.status.conditions.get(READY).map_or(severity, |ready| &ready.reason).into()
    }
}
