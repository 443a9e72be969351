//! Random histories of commits, under SIGKILL, restarts of the API server and a proxy's faults.
//!
//! `LOCKSTEP_FAULT_SEEDS=0..200` chooses the seeds.

mod arena;
mod history;
mod live;
mod repository;
mod trap;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use futures::{StreamExt, future, stream};
use lockstep::sandbox::FolderSource;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use crate::support::eventually;
use arena::Arena;
use history::{Commit, History, Pace};
use live::{Snapshot, Witness};

const SEEDS: &str = "LOCKSTEP_FAULT_SEEDS";
const SEEDS_PER_ARENA: u64 = 10;
/// An arena spends much of its time in back-offs.
const ARENAS_AT_ONCE: usize = 3;
/// A commit that has not settled in this time gets its successor anyway.
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
/// How long the cluster may stay the same, and wrong, after the last fault. Longer than any back-off by then.
const PATIENCE: Duration = Duration::from_secs(70);

#[tokio::test]
async fn any_history_under_faults_ends_at_its_last_commit_with_nothing_lost_or_orphaned() {
    let seeds = seeds();
    let starts = seeds.clone().step_by(SEEDS_PER_ARENA as usize);
    let arenas = starts.map(|first| run_arena(first..seeds.end.min(first + SEEDS_PER_ARENA)));
    let (mut failed, mut landed) = (Vec::new(), BTreeMap::<_, u32>::new());
    for outcome in stream::iter(arenas).buffer_unordered(ARENAS_AT_ONCE).collect::<Vec<_>>().await {
        failed.extend(outcome.failed);
        outcome.landed.into_iter().for_each(|(fault, count)| *landed.entry(fault).or_default() += count);
    }
    failed.sort();
    eprintln!("seeds {seeds:?}: {} failed; faults that landed: {landed:?}", failed.len());
    assert_eq!(failed, [0; 0], "these seeds failed");
    assert!(!landed.is_empty(), "the controller does not use the proxy");
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var(SEEDS) else { return 0..SEEDS_PER_ARENA };
    let range = text.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    range
        .filter(|range| !range.is_empty())
        .unwrap_or_else(|| panic!("{SEEDS} must be a range such as 0..200"))
}

struct Outcome {
    failed: Vec<u64>,
    landed: BTreeMap<String, u32>,
}

async fn run_arena(seeds: Range<u64>) -> Outcome {
    let arena = Arena::start(seeds.start).await;
    let witness = Witness::start(&arena.objects).await;
    let histories = seeds.clone().map(|seed| History::of(seed, seed == seeds.start));
    let mut players =
        future::join_all(histories.map(|history| Player::join(&arena, &witness, history))).await;
    future::join_all(players.iter_mut().map(Player::play)).await;
    let differences = remaining_differences(&arena, &players).await;
    let (landed, mut failed) = (arena.finish(), Vec::new());
    for (mut player, differences) in players.into_iter().zip(differences) {
        player.look_for_losses(player.history.commits.len() - 1);
        let wrongs = [player.losses.into_values().collect(), differences, arena.panics()].concat();
        if !wrongs.is_empty() {
            let (history, seed) = (&player.history, player.history.seed);
            eprintln!(
                "--- seed {seed} failed ---\n{}\n\n{history}\n{}\n\
                 Run it again, beside the same neighbours, with {SEEDS}={seeds:?} scripts/test --test e2e faults::\n",
                wrongs.join("\n"),
                arena.diary(&history.last().home),
            );
            failed.push(seed);
        }
    }
    Outcome { failed, landed }
}

/// Waits until the cluster equals each seed's last commit, or has stopped changing.
async fn remaining_differences(arena: &Arena, players: &[Player<'_>]) -> Vec<Vec<String>> {
    let mut seen = BTreeMap::new();
    loop {
        let snapshot = eventually("a snapshot", async || Snapshot::take(&arena.objects).await).await;
        let differences =
            Vec::from_iter(players.iter().map(|it| snapshot.differences(it.history.last(), &it.revision)));
        let first_seen = *seen.entry(differences.clone()).or_insert_with(Instant::now);
        if differences.iter().all(Vec::is_empty) || first_seen.elapsed() > PATIENCE {
            return differences;
        }
        sleep(Duration::from_secs(1).max(first_seen.elapsed() / 4)).await;
    }
}

/// Plays one history, in the role of source-controller.
struct Player<'a> {
    arena: &'a Arena,
    witness: &'a Witness,
    history: History,
    checkout: TempDir,
    source: FolderSource,
    revision: String,
    /// By the name of the object.
    losses: BTreeMap<String, String>,
}

impl<'a> Player<'a> {
    async fn join(arena: &'a Arena, witness: &'a Witness, history: History) -> Self {
        let (first, checkout) = (&history.commits[0].repository, tempfile::tempdir().unwrap());
        let cluster = arena.cluster.lock().await;
        cluster.create_namespace(&first.home).await;
        cluster.apply(first.manifest(&first.root())).await;
        let source = FolderSource::new(&cluster.plane, &first.home, checkout.path()).await.unwrap();
        Self { arena, witness, history, checkout, source, revision: String::new(), losses: BTreeMap::new() }
    }

    async fn play(&mut self) {
        let (arena, home) = (self.arena, self.history.last().home.clone());
        let mut unfinished = None;
        for number in 0..self.history.commits.len() {
            let Commit { ref trap, pace, .. } = self.history.commits[number];
            let mut sprung = arena.shared.lock().traps.arm(&home, trap.clone());
            self.publish(number).await;
            if let Some(mishap) = unfinished.take() {
                arena.recover_from(mishap).await;
            }
            let mishap = tokio::select! {
                Ok(mishap) = &mut sprung => Some(mishap),
                () = self.pause(number) => sprung.try_recv().ok(),
            };
            let Some(mishap) = mishap else { continue };
            arena.inflict(&mishap).await;
            if pace == Pace::AtTheFault {
                unfinished = Some(mishap);
            } else {
                arena.recover_from(mishap).await;
                self.pause(number).await;
            }
        }
        arena.shared.lock().traps.retire(&home);
    }

    async fn publish(&mut self, number: usize) {
        let repository = &self.history.commits[number].repository;
        repository.write(self.checkout.path(), number);
        self.revision = self.source.pack().await.unwrap().revision.clone();
        self.arena.note(&repository.home, format!("=== commit {number} is {}", self.revision));
        if let Some(previous) = number.checked_sub(1) {
            self.look_for_losses(previous);
        }
        eventually("the commit to be published", async || self.source.publish().await).await;
    }

    async fn pause(&self, number: usize) {
        let Commit { repository, pace, .. } = &self.history.commits[number];
        let settled = async {
            while !self.witness.seen.lock().has_settled(repository, &self.revision) {
                sleep(Duration::from_millis(20)).await;
            }
        };
        let longest = if let Pace::After(time) = pace { *time } else { LONGEST_PAUSE };
        let _ = timeout(longest, settled).await;
    }

    fn look_for_losses(&mut self, latest: usize) {
        for name in self.witness.seen.lock().lost.intersection(&self.history.commits[latest].staying) {
            let loss = format!("{name} was deleted although it stayed in Git, at commit {latest} or before");
            self.losses.entry(name.clone()).or_insert(loss);
        }
    }
}
