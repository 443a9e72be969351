//! What the controller holds at one moment, and how that changes over a run.

use std::fs;
use std::net::SocketAddr;
use std::time::Duration;

use lockstep::api::GoDuration;
use lockstep::source::http::{Clients, Redirects};

use crate::Result;

const WINDOWS: u32 = 6;
const MEASURES: [&str; 7] = [
    "Resident memory (MiB)",
    "Of that, not from files (MiB)",
    "Tasks",
    "Threads",
    "Sockets",
    "Other open files",
    "Metric series",
];

pub struct Sample {
    at: Duration,
    /// In the order of [`MEASURES`].
    values: [f64; 7],
}

impl Sample {
    pub async fn take(process: u32, metrics: SocketAddr, at: Duration) -> Result<Self> {
        let status = fs::read_to_string(format!("/proc/{process}/status"))?;
        let files = fs::read_dir(format!("/proc/{process}/fd"))?
            .flatten()
            .filter_map(|it| it.path().read_link().ok());
        let (sockets, others): (Vec<_>, Vec<_>) =
            files.partition(|it| it.to_string_lossy().starts_with("socket:"));
        let url = format!("http://{metrics}/metrics").parse()?;
        let page = Clients::new(Redirects::Return).shared(&url).await?.get(url).send().await?.text().await?;
        let values = [
            number_after("VmRSS:", &status)? / 1024.0,
            // The kernel may take back pages of the binary at any time, which would hide a leak.
            number_after("RssAnon:", &status)? / 1024.0,
            number_after("lockstep_tasks ", &page)?,
            number_after("Threads:", &status)?,
            sockets.len() as f64,
            others.len() as f64,
            page.lines().filter(|line| !line.starts_with('#')).count() as f64,
        ];
        Ok(Self { at, values })
    }
}

fn number_after(label: &str, text: &str) -> Result<f64> {
    let number = text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next());
    Ok(number.ok_or_else(|| format!("the controller shows no {label}"))?.parse()?)
}

/// Prints the median of each window, the highest value, and the slope once caches have had time to fill.
pub fn report(samples: &[Sample], duration: Duration) -> Result {
    let ends = Vec::from_iter((1..=WINDOWS).map(|window| duration * window / WINDOWS));
    let titles: String = ends.iter().map(|end| format!(" to {} |", GoDuration(*end))).collect();
    println!("| |{titles} Highest | Slope in the second half, per hour |");
    println!("|---|{}", "---:|".repeat(ends.len() + 2));
    for (index, measure) in MEASURES.iter().enumerate() {
        let between = |from: Duration, to: Duration| {
            let inside = samples.iter().filter(|sample| (from..to).contains(&sample.at));
            Vec::from_iter(inside.map(|sample| (sample.at.as_secs_f64() / 3600.0, sample.values[index])))
        };
        let (decimals, mut row) = (usize::from(measure.ends_with("(MiB)")), format!("| {measure} |"));
        for end in &ends {
            let median = median(between(*end - duration / WINDOWS, *end)).ok_or("the run is too short")?;
            row += &format!(" {median:.decimals$} |");
        }
        let highest = samples.iter().map(|sample| sample.values[index]).fold(0.0, f64::max);
        println!("{row} {highest:.decimals$} | {:+.1} |", slope(&between(duration / 2, duration)));
    }
    Ok(())
}

fn median(mut points: Vec<(f64, f64)>) -> Option<f64> {
    points.sort_by(|a, b| a.1.total_cmp(&b.1));
    points.get(points.len() / 2).map(|point| point.1)
}

/// By least squares.
fn slope(points: &[(f64, f64)]) -> f64 {
    let mean = |of: &dyn Fn(&(f64, f64)) -> f64| points.iter().map(of).sum::<f64>() / points.len() as f64;
    let (time, value) = (mean(&|point| point.0), mean(&|point| point.1));
    mean(&|point| (point.0 - time) * (point.1 - value)) / mean(&|point| (point.0 - time).powi(2))
}
