//! The step that deletes what has left the source.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::Instant;

use super::apply::Members;
use super::{Halt, Run, earlier, ensure_permitted};
use crate::api::names::APPROVE_PRUNE;
use crate::controllers::config_sync::conditions::describe;
use crate::controllers::config_sync::dialect::inventory_id;
use crate::controllers::config_sync::inventory::actuations;
use crate::controllers::config_sync::{self, RSync, dependencies};
use crate::controllers::rsync::fetch::Commit;
use crate::controllers::rsync::knv::Code;
use crate::controllers::rsync::memory::{Desired, Leftovers};
use crate::controllers::rsync::peers::Standpoint;
use crate::listing::abridged;
use crate::manager;
use crate::manifest::ObjectId;
use crate::redact;
use crate::sync::{HoldReason, Layering, PruneRules, Pruned, Setback, Target};

/// Asking the peers and looking into a Namespace take too many requests for each wake-up.
const LEFTOVERS_STAND_FOR: Duration = Duration::from_secs(1);
const OBJECTS_LISTED: usize = 20;

impl<K: RSync> Run<'_, K> {
    pub(super) async fn prune(
        &mut self,
        target: &Target<'_>,
        desired: &Desired,
        members: &mut Members,
    ) -> Result<(), Halt> {
        let Some((commit, _)) = self.current.clone() else { return Ok(()) };
        let stale = Vec::from_iter(members.parsed().filter(|id| !desired.wanted.contains(id)));
        if !stale.is_empty() && self.rests() {
            return Ok(());
        }
        let mut pruned = Pruned::default();
        if !stale.is_empty() {
            self.confirm(members).await?;
            pruned = self.delete(target, desired, &commit, &stale).await?;
            let gone: HashSet<_> =
                stale.iter().map(inventory_id).filter(|id| !pruned.survivors.contains_key(id)).collect();
            members.ids.retain(|id, _| !gone.contains(id));
        }
        let held = pruned.held.as_ref().map_or(0, |held| held.objects.len());
        self.memory.series.iter().for_each(|series| series.set_held(held));
        self.memory.leftovers = leftovers(&pruned);
        self.waits_until = self.memory.leftovers.stand_until.filter(|_| !pruned.terminating.is_empty());
        Ok(())
    }

    /// Whether the last prune stands. While a watch shows its objects going, there is nothing to ask.
    fn rests(&mut self) -> bool {
        let (leftovers, now) = (&self.memory.leftovers, Instant::now());
        let Some(stand_until) = leftovers.stand_until else { return false };
        if leftovers.is_terminating {
            self.waits_until = self.memory.ledger.layer_deadline(self.settings.timeout);
            return self.waits_until.is_some();
        }
        self.come_back_at = earlier(self.come_back_at, Some(stand_until).filter(|until| now < *until));
        now < stand_until
    }

    /// A cache is not enough to justify a delete.
    async fn confirm(&mut self, members: &Members) -> Result<(), Halt> {
        self.pass.confirm_current().await?;
        let fresh = self.open_inventory().await.map_err(|error| Halt::Failed("read the inventory", error))?;
        let is_upstreams = self.reconciler.has_appeared(&self.shared.cluster.client).await;
        if is_upstreams.map_err(manager::Error::from)? || fresh.members() != members.stored.members() {
            return Err(manager::Error::Superseded.into());
        }
        Ok(())
    }

    async fn delete(
        &mut self,
        target: &Target<'_>,
        desired: &Desired,
        commit: &Commit,
        stale: &[ObjectId],
    ) -> Result<Pruned, Halt> {
        let (own_id, declaration) = (&target.owner.id, &desired.declaration);
        let us =
            Standpoint { id: own_id, location: &self.settings.location, commit, wanted: &desired.wanted };
        let surveyed = self.shared.survey(us, stale).await;
        let mut peers =
            surveyed.map_err(|error| Halt::Failed("tell what other owners want", error.into()))?;
        // No Namespace or CRD may take these along.
        peers.wanted.extend(declaration.disabled.iter().map(|id| (id.clone(), own_id.clone())));
        let need = |id: &ObjectId| match declaration.needed.get(id) {
            None if id.is("", "Namespace") && id.name == own_id.namespace => {
                Some("the inventory is in it".into())
            }
            cause => cause.cloned(),
        };
        // What another owner has or is about to take is not deleted in any case.
        let (needed, free): (Vec<_>, Vec<_>) =
            stale.iter().cloned().partition(|id| need(id).is_some() && !peers.keeps(id));
        let split = config_sync::split_by_reach(&self.shared.cluster, self.pass, free).await;
        let (within, outsiders) =
            split.map_err(|error| Halt::Failed("tell the scope of a kind", error.into()))?;
        let rules = PruneRules {
            approval: self.pass.annotation(APPROVE_PRUNE),
            layering: Some(Layering {
                read_dependencies: dependencies::read,
                timeout: self.settings.timeout,
            }),
            peers: Some(&peers),
            ..PruneRules::default()
        };
        ensure_permitted(self.permit)?;
        let mut pruned = self.memory.ledger.prune(target, &within, rules).await;
        config_sync::log_changes(&pruned.changes);
        config_sync::warn_left_behind(self.pass, leave_what_kept_objects_need(&mut pruned), &outsiders);
        for id in needed {
            pruned.survivors.insert(inventory_id(&id), String::new());
            pruned.setbacks.push((id.clone(), Setback::Skipped(need(&id).unwrap_or_default())));
        }
        Ok(pruned)
    }
}

/// It leaves the inventory with the object that needs it, or the next prune would not know to keep it.
fn leave_what_kept_objects_need(pruned: &mut Pruned) -> Vec<String> {
    let mut left = Vec::new();
    // They are in the order of deleting, so what needs another comes before it.
    if let Some(held) = &mut pruned.held {
        held.objects.retain(|(id, reason)| {
            let is_left = matches!(reason, HoldReason::NeededBy(kept) if !pruned.survivors.contains_key(&inventory_id(kept)));
            if is_left {
                pruned.survivors.shift_remove(&inventory_id(id));
                left.push(format!("{id}: {reason}"));
            }
            !is_left
        });
    }
    pruned.held.take_if(|held| held.objects.is_empty());
    left
}

fn leftovers(pruned: &Pruned) -> Leftovers {
    let setbacks = pruned.setbacks.iter().filter(|(_, setback)| !matches!(setback, Setback::TimedOut));
    let held = pruned.held.as_ref().map(|held| {
        let lines =
            abridged(held.objects.iter().map(|(id, why)| format!("{id}: {why}")), OBJECTS_LISTED, "\n");
        format!("Not deleted:\n{lines}\nTo delete them, set annotation {APPROVE_PRUNE} to {}", held.token)
    });
    let moving = pruned.moving.iter().map(|(id, peer)| format!("{id}: {peer} has yet to take it"));
    let late = pruned.setbacks.iter().filter(|(_, setback)| matches!(setback, Setback::TimedOut));
    let waiting = (pruned.waiting.iter().map(|(id, why)| format!("{id}: {why}")))
        .chain(moving)
        .chain(late.map(|(id, _)| format!("{id}: it was deleted, and has not gone")));
    Leftovers {
        errors: setbacks
            .map(|it| Code::Actuation.about(&it.0, "", "", &redact::quoted(&describe(it))))
            .collect(),
        actuations: actuations(pruned),
        held,
        waiting: Some(abridged(waiting, OBJECTS_LISTED, "\n")).filter(|lines| !lines.is_empty()),
        is_terminating: !pruned.terminating.is_empty(),
        stand_until: Some(Instant::now() + LEFTOVERS_STAND_FOR),
    }
}
