//! `lockstep build` beside the `kustomize` on `PATH`, in CPU time and peak memory.
//!
//! `cargo bench --bench build [corpus | overlays]`. The corpus is `../shared/corpus/real-repos.tar.gz`.

mod measure;
#[path = "../sync/repository.rs"]
#[expect(dead_code, reason = "the rest of it serves the sync benchmark")]
mod repository;

use std::fs::{self, File};
use std::path::Path;
use std::sync::LazyLock;

use measure::{Cost, best_of_three};
use repository::KINDS;
use serde::Deserialize;

type Result<T = (), E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

/// `LOCKSTEP_PROGRAM` names another build to measure.
static LOCKSTEP: LazyLock<String> =
    LazyLock::new(|| std::env::var("LOCKSTEP_PROGRAM").unwrap_or(env!("CARGO_BIN_EXE_lockstep").into()));
const OVERLAYS: u32 = 200;

#[derive(Deserialize)]
struct Case {
    dir: String,
    load_restrictor: String,
}

fn main() -> Result {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let Some(other) = chosen.iter().find(|name| !["corpus", "overlays"].contains(&name.as_str())) {
        return Err(format!("`{other}` is neither corpus nor overlays").into());
    }
    let runs = |name: &str| chosen.is_empty() || chosen.iter().any(|own| own == name);
    println!("| Input | Lockstep, ms | kustomize, ms | Times less | Peak MiB |\n|---|---|---|---|---|");
    if runs("corpus") {
        corpus()?;
    }
    if runs("overlays") {
        overlays()?;
    }
    Ok(())
}

fn times_less([ours, theirs]: &[Cost; 2]) -> f64 {
    theirs.cpu_ms / ours.cpu_ms
}

fn print_row(name: &str, costs: &[Cost; 2]) {
    let ([ours, theirs], times) = (costs, times_less(costs));
    println!(
        "| {name} | {:.1} | {:.1} | {times:.1} | {:.0} and {:.0} |",
        ours.cpu_ms, theirs.cpu_ms, ours.peak_mib, theirs.peak_mib
    );
}

fn compare(dir: &Path, flags: &[&str]) -> Result<[Cost; 2]> {
    let [ours, theirs] = best_of_three([(&LOCKSTEP, dir), ("kustomize", dir)], flags)?;
    if ours.output != theirs.output {
        return Err(format!("the outputs for {} differ", dir.display()).into());
    }
    Ok([ours, theirs])
}

fn corpus() -> Result {
    let Ok(archive) =
        File::open(Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/corpus/real-repos.tar.gz"))
    else {
        eprintln!("skipped: there is no ../shared/corpus/real-repos.tar.gz");
        return Ok(());
    };
    let folder = tempfile::tempdir()?;
    tar::Archive::new(flate2::read::GzDecoder::new(archive)).unpack(&folder)?;
    let (mut rows, mut total) = (Vec::new(), [Cost::default(); 2]);
    for repository in fs::read_dir(&folder)? {
        let repository = repository?;
        let Ok(cases) = fs::read(repository.path().join("cases.json")) else { continue };
        for Case { dir, load_restrictor } in serde_json::from_slice::<Vec<Case>>(&cases)? {
            let costs =
                compare(&repository.path().join("in").join(&dir), &["--load-restrictor", &load_restrictor])?;
            for (total, cost) in total.iter_mut().zip(costs) {
                total.cpu_ms += cost.cpu_ms;
                total.peak_mib = total.peak_mib.max(cost.peak_mib);
            }
            rows.push((format!("{} `{dir}`", repository.file_name().display()), costs));
        }
    }
    print_row(&format!("All {} directories of the corpus", rows.len()), &total);
    rows.sort_by(|a, b| times_less(&a.1).total_cmp(&times_less(&b.1)));
    let last = rows.len().checked_sub(1).ok_or("the corpus is empty")?;
    for (rank, index) in [("smallest", 0), ("median", last / 2), ("largest", last)] {
        print_row(&format!("The {rank} gain: {}", rows[index].0), &rows[index].1);
    }
    Ok(())
}

fn overlays() -> Result {
    let (few, many) = (repository::checkout(OVERLAYS)?, repository::checkout(10 * OVERLAYS)?);
    let (few, many) = (few.path().join("all"), many.path().join("all"));
    print_row(&format!("{OVERLAYS} overlays of one base of {} objects", KINDS.len()), &compare(&few, &[])?);
    let [few, many] = best_of_three([(&LOCKSTEP, &few), (&LOCKSTEP, &many)], &[])?;
    println!(
        "\nTen times the overlays take Lockstep {:.1} times the CPU time and {:.1} times the memory.",
        many.cpu_ms / few.cpu_ms,
        many.peak_mib / few.peak_mib
    );
    Ok(())
}
