//! Carries out the decisions in order, and notes what became of each object.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::layers::Graph;
use super::object::{Candidate, Found, Outcome};
use super::plan::{self, Circumstances, Decision, HoldReason, Live, Obstacle, WaitReason};
use super::{Entry, Leaving, PruneRules, Pruned, Setback};
use crate::cluster::Cached;
use crate::manifest::ObjectId;
use crate::sync::order::by_rank;
use crate::sync::{Action, Change, Ledger, Target};

impl Ledger {
    /// Goes from the highest layer down, and deletes nothing below one that has to be waited for. Returns what is held.
    pub(super) async fn sweep(
        &mut self,
        target: &Target<'_>,
        entries: Vec<Entry>,
        mut circumstances: Circumstances,
        rules: PruneRules<'_>,
        pruned: &mut Pruned,
    ) -> Vec<(ObjectId, HoldReason)> {
        let graph =
            if rules.layering.is_some() { graph_of(&entries, &mut circumstances) } else { Graph::default() };
        let lives: Vec<Option<Live>> =
            entries.iter().map(|it| Some(it.found.as_ref()?.live.clone())).collect();
        let mut entries: Vec<_> = entries.into_iter().enumerate().collect();
        entries.sort_by_key(|(index, _)| Reverse(graph.layer(*index)));
        let (mut held, mut is_waiting) = (Vec::new(), false);
        for mut layer in by_rank(entries, |(index, _)| graph.layer(*index)) {
            // Holds are settled even so: the object that causes one may not be listed next time.
            let must_wait = |(index, _): &mut (usize, Entry)| {
                is_waiting && plan::decide(lives[*index].as_ref(), &circumstances).is_towards_deleting()
            };
            layer.extract_if(.., must_wait).for_each(|(_, entry)| pruned.keep(entry.candidate));
            for of_one_rank in by_rank(layer, |(_, entry)| rules.rank(target, &entry.candidate.id)) {
                if let Some(peers) = rules.peers {
                    let entries = of_one_rank.iter().map(|(_, entry)| entry);
                    peers.await_children(entries, &pruned.terminating, &mut circumstances);
                }
                let known = &circumstances;
                let outcomes =
                    target.concurrently(of_one_rank, |(index, Entry { candidate, found })| async move {
                        let outcome = candidate.carry_out(target, found, known, rules).await;
                        (index, candidate, outcome)
                    });
                for (index, candidate, outcome) in outcomes.await {
                    if let Some(obstacle) = obstacle_below(&candidate.id, &outcome) {
                        let needed =
                            graph.needed_by(index).iter().filter_map(|needed| lives[*needed].as_ref());
                        // The owner that is waited for must not wait in turn.
                        let is_passed_on = |live: &&Live| {
                            obstacle != Obstacle::Wait(WaitReason::OthersAreLeaving)
                                || !self.is_departing_owner(live)
                        };
                        needed
                            .filter(is_passed_on)
                            .for_each(|live| circumstances.obstruct(live, obstacle.clone()));
                    }
                    if let Ok(Outcome::Held(reason)) = &outcome {
                        held.push((candidate.id.clone(), reason.clone()));
                    }
                    self.note(target, candidate, outcome, rules, pruned);
                }
            }
            is_waiting = !pruned.terminating.is_empty();
        }
        held
    }

    fn is_departing_owner(&self, live: &Live) -> bool {
        self.departing_owners
            .iter()
            .filter_map(|owner| owner.answered())
            .any(|owner| *owner.uid == live.version.uid)
    }

    fn note(
        &mut self,
        target: &Target<'_>,
        candidate: Candidate,
        outcome: Result<Outcome, Setback>,
        rules: PruneRules<'_>,
        pruned: &mut Pruned,
    ) {
        // One that was seen leaving has been reported already.
        let was_leaving = self.leaving.remove(&candidate.inventory_id);
        let change = |action| Change { id: candidate.id.clone(), action, drift: None };
        match outcome {
            Ok(Outcome::Gone) => {
                pruned.changes.extend(was_leaving.is_none().then(|| change(Action::Deleted)))
            }
            Ok(Outcome::Released) => pruned.changes.push(change(Action::Skipped)),
            Ok(Outcome::Held(_)) => pruned.keep(candidate),
            Ok(Outcome::MovesTo(peer)) => {
                pruned.moving.push((candidate.id.clone(), peer));
                pruned.keep(candidate);
            }
            Ok(Outcome::Waits(reason)) => {
                pruned.waiting.push((candidate.id.clone(), reason));
                pruned.keep(candidate);
            }
            Ok(Outcome::Terminating(found, deleted_now)) => {
                pruned.changes.extend(deleted_now.then(|| change(Action::Deleted)));
                let leaving = self.follow_leaving(target, *found, was_leaving);
                let finalizers = leaving.finalizers.clone();
                let is_late =
                    rules.layering.is_some_and(|it| leaving.since.elapsed() > it.timeout && !deleted_now);
                self.leaving.insert(candidate.inventory_id.clone(), leaving);
                if is_late {
                    return pruned.set_back(candidate, Setback::TimedOut);
                }
                pruned.terminating.insert(candidate.id.clone(), finalizers);
                pruned.keep(candidate);
            }
            Err(setback) => pruned.set_back(candidate, setback),
        }
    }

    fn follow_leaving(&self, target: &Target<'_>, found: Found, before: Option<Leaving>) -> Leaving {
        let mut live = self.signals.follow_owned(target, &found.kind, found.key);
        // It may have gone before we began to listen.
        if before.is_none() && matches!(live.cached(), Cached::Missing(_)) {
            self.signals.wake();
        }
        live.saw(Some(Arc::new(found.summary)));
        Leaving {
            live,
            finalizers: found.finalizers,
            since: before.map_or_else(Instant::now, |before| before.since),
        }
    }
}

/// An object whose place in the order is not known is not deleted.
fn graph_of(entries: &[Entry], circumstances: &mut Circumstances) -> Graph {
    let objects = entries.iter().map(|Entry { candidate, found }| {
        (&candidate.id, found.as_ref().map_or(&[][..], |found| &found.dependencies.targets))
    });
    let graph = Graph::new(&Vec::from_iter(objects));
    for (index, entry) in entries.iter().enumerate() {
        let Some(found) = &entry.found else { continue };
        let cycle = graph.is_in_cycle(index).then(|| "its dependencies form a cycle".into());
        if let Some(problem) = found.dependencies.problem.clone().or(cycle) {
            circumstances.obstruct(&found.live, Obstacle::OutOfOrder(problem));
        }
        let is_left =
            || matches!(plan::decide(Some(&found.live), circumstances), Decision::Release | Decision::Cede);
        if graph.is_in_cycle(index) && is_left() {
            hold_all_needed_by(entry, entries, circumstances);
        }
    }
    graph
}

/// The graph lacks the edges of a cycle, and a later attempt will not see the object that is kept.
fn hold_all_needed_by(kept: &Entry, entries: &[Entry], circumstances: &mut Circumstances) {
    let mut unvisited: HashMap<_, _> =
        entries.iter().filter_map(|it| Some((&it.candidate.id, it.found.as_ref()?))).collect();
    let mut pending = Vec::from_iter(unvisited.remove(&kept.candidate.id));
    while let Some(found) = pending.pop() {
        for needed in found.dependencies.targets.iter().filter_map(|id| unvisited.remove(id)) {
            circumstances
                .obstruct(&needed.live, Obstacle::Harm(HoldReason::NeededBy(kept.candidate.id.clone())));
            pending.push(needed);
        }
    }
}

/// What an object's outcome means for those that it depends on.
fn obstacle_below(id: &ObjectId, outcome: &Result<Outcome, Setback>) -> Option<Obstacle> {
    match outcome {
        Ok(Outcome::Gone) => None,
        Ok(Outcome::Released | Outcome::Held(_) | Outcome::MovesTo(_)) => {
            Some(Obstacle::Harm(HoldReason::NeededBy(id.clone())))
        }
        Ok(Outcome::Waits(reason)) => Some(Obstacle::Wait(reason.clone())),
        Ok(Outcome::Terminating(..)) | Err(_) => {
            Some(Obstacle::OutOfOrder(format!("{id} depends on it, and is still there")))
        }
    }
}
