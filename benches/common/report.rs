//! The results, as a Markdown table with a column for each controller.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::time::Duration;

use super::Comparison;
use super::meter::Cost;

/// A stretch of work whose cost is measured.
pub trait Work: Copy + Debug + Ord {
    /// What its time is the time to. `None` for one of a fixed length.
    fn goal(self) -> Option<&'static str>;
}

pub struct Results<W, R> {
    /// Of the best round.
    costs: BTreeMap<W, Cost>,
    /// Of all rounds, in rising order. [`Duration::MAX`] is a reaction that did not come.
    latencies: BTreeMap<R, Vec<Duration>>,
}

impl<W: Work, R: Ord> Results<W, R> {
    pub fn new() -> Self {
        Self { costs: BTreeMap::new(), latencies: BTreeMap::new() }
    }

    pub fn add_cost(&mut self, work: W, cost: Cost) {
        let (time, cpu) = (seconds(cost.time), seconds(cost.cpu));
        let others = tally(cost.other_requests.iter().map(|it| match &*it.verb {
            "watch" => "watch".into(),
            verb => format!("{verb} {}", if it.resource.is_empty() { "discovery" } else { &it.resource }),
        }));
        eprintln!("  {work:?}: {time}, {cpu} of CPU, {} KiB; unmanaged: {others}", cost.peak_memory_kib);
        let score = |cost: &Cost| if work.goal().is_none() { cost.cpu } else { cost.time };
        if self.costs.get(&work).is_none_or(|best| score(&cost) < score(best)) {
            self.costs.insert(work, cost);
        }
    }

    pub fn add_latency(&mut self, reaction: R, latency: Option<Duration>) {
        let samples = self.latencies.entry(reaction).or_default();
        samples.push(latency.unwrap_or(Duration::MAX));
        samples.sort();
    }
}

#[derive(Default)]
struct Cell {
    /// For ratios.
    value: Option<f64>,
    text: String,
}

impl Cell {
    fn duration(duration: Duration) -> Self {
        Self { value: Some(duration.as_secs_f64()), text: seconds(duration) }
    }

    fn count(count: usize) -> Self {
        Self { value: Some(count as f64), text: count.to_string() }
    }
}

pub fn print<W: Work, R: Copy + Ord>(
    options: &Comparison,
    results: &[Results<W, R>],
    work_title: impl Fn(W) -> String,
    reaction_title: impl Fn(R) -> &'static str,
) {
    let names: Vec<_> = options.controllers.iter().map(|controller| &*controller.name).collect();
    println!("| Scenario | Measure | {} |", names.join(" | "));
    println!("|---|---|{}", "---:|".repeat(names.len()));
    for &work in BTreeSet::from_iter(results.iter().flat_map(|results| results.costs.keys())) {
        print_costs(options, work_title(work), work, results);
    }
    for &reaction in BTreeSet::from_iter(results.iter().flat_map(|results| results.latencies.keys())) {
        print_latencies(options, reaction_title(reaction), reaction, results);
    }
    println!(
        "\nCosts are those of the best of {} round(s), and latencies cover all rounds. In brackets: times {}'s figure.",
        options.rounds, names[0]
    );
}

fn print_costs<W: Work, R>(options: &Comparison, mut title: String, work: W, results: &[Results<W, R>]) {
    let mut row = |measure: &str, needs_process: bool, cell: fn(&Cost) -> Cell| {
        let cells = options.controllers.iter().zip(results).map(|(controller, results)| {
            results.costs.get(&work).filter(|_| !(needs_process && controller.is_bare())).map(cell)
        });
        print_row(&std::mem::take(&mut title), measure, cells);
    };
    if let Some(goal) = work.goal() {
        row(&format!("time to {goal}"), false, |cost| Cell::duration(cost.time));
    }
    row("CPU", true, |cost| Cell::duration(cost.cpu));
    row("peak memory", true, |cost| {
        let mebibytes = cost.peak_memory_kib as f64 / 1024.0;
        Cell { value: Some(mebibytes), text: format!("{mebibytes:.1} MiB") }
    });
    row("API requests", false, |cost| Cell::count(cost.requests()));
    row("of those, for managed objects", false, |cost| {
        let verbs = cost
            .managed_requests
            .iter()
            .map(|it| if it.dry_run { "dry-run".into() } else { it.verb.clone() });
        Cell { text: tally(verbs), ..Cell::count(cost.managed_requests.len()) }
    });
}

fn print_latencies<W, R: Copy + Ord>(
    options: &Comparison,
    title: &str,
    reaction: R,
    results: &[Results<W, R>],
) {
    let samples = || results.iter().map(|results| results.latencies.get(&reaction));
    let percentile = |percent: usize| {
        samples().map(move |samples| {
            samples.map(|samples| match samples[(samples.len() * percent).div_ceil(100) - 1] {
                Duration::MAX => Cell { value: None, text: format!("over {} s", options.patience) },
                latency => Cell::duration(latency),
            })
        })
    };
    print_row(title, "median", percentile(50));
    print_row("", "p99", percentile(99));
    print_row("", "slowest", percentile(100));
    print_row("", "samples", samples().map(|it| it.map(|it| Cell { value: None, ..Cell::count(it.len()) })));
}

fn print_row(title: &str, measure: &str, cells: impl Iterator<Item = Option<Cell>>) {
    let mut cells = cells.map(Option::unwrap_or_default);
    let Some(first) = cells.next() else { return };
    print!("| {title} | {measure} | {} |", first.text);
    for Cell { value, text } in cells {
        match value.zip(first.value.filter(|base| *base > 0.0)) {
            Some((value, base)) => {
                print!(" {text} ({:.*}x) |", if value < base { 2 } else { 1 }, value / base)
            }
            None => print!(" {text} |"),
        }
    }
    println!();
}

/// As in `2 get, 1 patch`.
fn tally(words: impl Iterator<Item = String>) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    words.for_each(|word| *counts.entry(word).or_default() += 1);
    let parts = Vec::from_iter(counts.iter().map(|(word, count)| format!("{count} {word}")));
    if parts.is_empty() { "0".into() } else { parts.join(", ") }
}

fn seconds(duration: Duration) -> String {
    match duration.as_secs_f64() {
        value @ ..0.1 => format!("{:.1} ms", value * 1000.0),
        value @ ..1.0 => format!("{:.0} ms", value * 1000.0),
        value => format!("{value:.2} s"),
    }
}
