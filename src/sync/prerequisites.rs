//! Applies an object only once those that it depends on are ready. One that waits holds up its own
//! dependants, and nothing else.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

use super::ledger::{Item, Ledger};
use super::prune::Graph;
use super::{Dependencies, Mutation, Target};
use crate::health::Status;
use crate::manifest::ObjectId;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prerequisites {
    pub dependencies: Dependencies,
    /// Their sources must be among the dependencies.
    pub mutations: Vec<Mutation>,
}

/// An item's prerequisites, with other items known by their index.
pub(super) struct Gate {
    layer: usize,
    needs: Vec<usize>,
    problem: Option<String>,
    pub mutations: Vec<Mutation>,
}

/// Why an item is not even checked.
pub(super) enum Blocked {
    /// With since when a dependency has been applied, but not ready.
    Waits(Option<Instant>),
    /// The wait is over, for this cause. It still ends if the dependency becomes ready.
    Skipped(String, Option<Instant>),
}

impl Ledger {
    /// Follows each [`Self::set_desired`] of an owner whose policy has a dependency timeout.
    pub fn set_prerequisites(&mut self, all: &HashMap<ObjectId, Prerequisites>) {
        let graph_of = |items: &[Item]| {
            let targets = |id| all.get(id).map_or(&[][..], |it| &it.dependencies.targets);
            Graph::new(&Vec::from_iter(items.iter().map(|item| (&item.object.id, targets(&item.object.id)))))
        };
        let unsorted = graph_of(&self.items);
        let mut numbered = Vec::from_iter(self.items.drain(..).enumerate());
        numbered.sort_by_key(|(index, _)| unsorted.layer(*index));
        self.items.extend(numbered.into_iter().map(|(_, item)| item));
        let graph = graph_of(&self.items);
        for (index, item) in self.items.iter_mut().enumerate() {
            let cycle = graph.is_in_cycle(index).then(|| "its dependencies form a cycle".into());
            item.gate = all.get(&item.object.id).map(|Prerequisites { dependencies, mutations }| {
                Box::new(Gate {
                    layer: graph.layer(index),
                    needs: graph.needed_by(index).to_vec(),
                    problem: dependencies.problem.clone().or(cycle),
                    mutations: mutations.clone(),
                })
            });
        }
    }

    /// The runs of items that are of one layer and one stage.
    pub(super) fn batches(&self) -> Vec<Range<usize>> {
        let place = |item: &Item| (item.gate.as_ref().map_or(0, |gate| gate.layer), item.stage);
        let mut end = 0;
        let batches = self.items.chunk_by(|a, b| place(a) == place(b)).map(|batch| {
            end += batch.len();
            end - batch.len()..end
        });
        batches.collect()
    }

    /// Marks the items of a batch that must not be applied yet. Returns when to look again, if any waits.
    pub(super) async fn admit(
        &mut self,
        target: &Target<'_>,
        batch: Range<usize>,
        timeout: Duration,
    ) -> Option<Instant> {
        let gates = self.items[batch.clone()].iter().filter_map(Item::closed_gate);
        let needed: HashSet<_> = gates.flat_map(|gate| gate.needs.iter().copied()).collect();
        let (mut unready, mut look_again) = (HashMap::new(), None);
        if !needed.is_empty() {
            self.wake_on_health(true);
            let health = self.health_of_stage(target, |index| needed.contains(&index)).await;
            unready.extend(health.unhealthy.into_iter().map(|it| (it.id, it.verdict.status)));
            look_again = health.next_poll;
        }
        let (now, mut deadline) = (Instant::now(), None);
        for index in batch {
            let blocked = self.obstacle(&self.items[index], &unready, now, timeout);
            if let Some(Blocked::Waits(Some(since))) = blocked {
                deadline = deadline.into_iter().chain([since + timeout]).min();
            }
            self.items[index].notes.blocked = blocked.map(Box::new);
        }
        deadline.map(|deadline| look_again.map_or(deadline, |poll| poll.min(deadline)))
    }

    fn obstacle(
        &self,
        item: &Item,
        unready: &HashMap<ObjectId, Status>,
        now: Instant,
        timeout: Duration,
    ) -> Option<Blocked> {
        let gate = item.closed_gate()?;
        if let Some(problem) = &gate.problem {
            return Some(Blocked::Skipped(problem.clone(), None));
        }
        let since = match item.notes.blocked.as_deref() {
            Some(Blocked::Waits(Some(since)) | Blocked::Skipped(_, Some(since))) => *since,
            _ => now,
        };
        let mut wait = None;
        for needed in gate.needs.iter().map(|index| &self.items[*index]) {
            let skipped =
                |what, since| Some(Blocked::Skipped(format!("its dependency {} {what}", needed.id()), since));
            match (needed.notes.blocked.as_deref(), unready.get(&needed.object.id)) {
                (Some(Blocked::Waits(_)), _) => wait = wait.or(Some(Blocked::Waits(None))),
                _ if needed.standing.due => return skipped("was not applied", None),
                (_, Some(Status::Failed)) => return skipped("has failed", None),
                (_, Some(_)) if now >= since + timeout => {
                    return skipped("did not become ready in time", Some(since));
                }
                (_, Some(_)) => wait = Some(Blocked::Waits(Some(since))),
                (_, None) => {}
            }
        }
        wait
    }
}

impl Item {
    /// Repairing a form that was applied before waits for nothing.
    fn closed_gate(&self) -> Option<&Gate> {
        self.gate.as_deref().filter(|_| self.standing.due && !self.standing.was_in_sync())
    }
}
