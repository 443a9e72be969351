//! The results, as a Markdown table with a column for each controller.

use std::collections::BTreeMap;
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
        eprintln!(
            "  {work:?}: {}, with {} of CPU",
            seconds(cost.time.as_secs_f64()),
            seconds(cost.cpu.as_secs_f64())
        );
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

struct Cell {
    /// For ratios.
    value: Option<f64>,
    text: String,
}

impl Cell {
    fn duration(duration: Duration) -> Self {
        Self { value: Some(duration.as_secs_f64()), text: seconds(duration.as_secs_f64()) }
    }

    fn count(count: usize, unit: &str) -> Self {
        Self { value: Some(count as f64), text: format!("{count}{unit}") }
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
    let Some(first) = results.first() else { return };
    for &work in first.costs.keys() {
        print_costs(work_title(work), work, results);
    }
    for &reaction in first.latencies.keys() {
        print_latencies(options, reaction_title(reaction), reaction, results);
    }
    println!(
        "\nCosts are those of the best of {} round(s), and latencies cover all rounds. In brackets: times {}'s figure.",
        options.rounds, names[0]
    );
}

fn print_costs<W: Work, R>(mut title: String, work: W, results: &[Results<W, R>]) {
    let mut row = |measure: &str, cell: fn(&Cost) -> Cell| {
        print_row(
            &std::mem::take(&mut title),
            measure,
            results.iter().map(|results| cell(&results.costs[&work])),
        );
    };
    if let Some(goal) = work.goal() {
        row(&format!("time to {goal}"), |cost| Cell::duration(cost.time));
    }
    row("CPU", |cost| Cell::duration(cost.cpu));
    row("peak memory", |cost| Cell::count(cost.peak_memory_kib.div_ceil(1024) as usize, " MiB"));
    row("API requests", |cost| Cell::count(cost.requests, ""));
    row("of those, for managed objects", |cost| {
        let by_verb: Vec<_> =
            cost.managed_requests.iter().map(|(verb, count)| format!("{count} {verb}")).collect();
        let total = Cell::count(cost.managed_requests.values().sum(), "");
        if by_verb.is_empty() { total } else { Cell { text: by_verb.join(", "), ..total } }
    });
    row("managed objects requested", |cost| Cell::count(cost.managed_objects, ""));
}

fn print_latencies<W, R: Copy + Ord>(
    options: &Comparison,
    title: &str,
    reaction: R,
    results: &[Results<W, R>],
) {
    let cells = |position: fn(usize) -> usize| {
        results.iter().map(move |results| {
            let samples = &results.latencies[&reaction];
            match samples[position(samples.len())] {
                Duration::MAX => Cell { value: None, text: format!("over {} s", options.patience) },
                latency => Cell::duration(latency),
            }
        })
    };
    print_row(title, "median", cells(|count| count / 2));
    print_row("", "slowest", cells(|count| count - 1));
}

fn print_row(title: &str, measure: &str, mut cells: impl Iterator<Item = Cell>) {
    let Some(first) = cells.next() else { return };
    print!("| {title} | {measure} | {} |", first.text);
    for Cell { value, text } in cells {
        match value.zip(first.value.filter(|base| *base > 0.0)) {
            Some((value, base)) => print!(" {text} ({:.1}x) |", value / base),
            None => print!(" {text} |"),
        }
    }
    println!();
}

fn seconds(value: f64) -> String {
    if value < 1.0 { format!("{:.0} ms", value * 1000.0) } else { format!("{value:.2} s") }
}
