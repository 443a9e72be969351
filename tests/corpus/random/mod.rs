//! Random overlays, built here and by the `kustomize` on `PATH`.
//!
//! `LOCKSTEP_SEEDS=0..10000` sets the seeds. A case that differs stays on disk, and its folder is printed.

mod dice;
mod edits;
mod layers;
mod objects;

use std::ops::Range;
use std::process::Command;
use std::{env, fs};

use dice::Dice;
use lockstep::kustomize::{self, Error, Options};
use tempfile::TempDir;

use crate::Files;

/// Seeds whose cases meet an oddity of kustomize that the first hundred miss.
const RARE: [u64; 12] = [245, 385, 479, 566, 599, 1654, 2044, 4259, 4282, 4520, 7558, 9031];

fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(range) = env::var("LOCKSTEP_SEEDS") else { return default };
    let (first, end) = range.split_once("..").expect("LOCKSTEP_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

fn build(files: &Files) -> Result<String, Error> {
    let tree: lockstep::manifest::MemoryTree = files.iter().cloned().collect();
    kustomize::print(&kustomize::build(&tree, layers::TOP, &Options::default())?)
}

#[test]
fn random_overlays_print_what_kustomize_prints() {
    if Command::new("kustomize").arg("version").output().is_err() {
        return eprintln!("skipped: there is no kustomize on PATH; scripts/test installs it");
    }
    let (mut built, mut failed, mut tripped, mut different) = (0, 0, 0, 0);
    let range = seeds(0..100);
    for seed in range.clone().chain(RARE.into_iter().filter(|seed| !range.contains(seed))) {
        let mut files = layers::case(&mut Dice::new(seed));
        let ours = build(&files).ok();
        let (mut theirs, mut folder) = kustomize_build(&files, seed);
        // kustomize prints some comments in a way that it then cannot read. That is not imitated.
        if ours.is_some() && theirs.is_none() {
            for (_, bytes) in &mut files {
                *bytes = String::from_utf8_lossy(bytes).replace(dice::COMMENT, "").into();
            }
            (theirs, folder) = kustomize_build(&files, seed);
            tripped += usize::from(theirs.is_some());
        }
        match ours {
            _ if ours != theirs => {
                different += 1;
                eprintln!("seed {seed} differs: {}", folder.keep().join(layers::TOP).display());
            }
            Some(_) => built += 1,
            None => failed += 1,
        }
    }
    eprintln!("{built} printed the same ({tripped} once kustomize had no comments to trip over)");
    eprintln!("{failed} failed in both, {different} differed");
    assert_eq!(different, 0);
    assert!(built > failed, "most cases must be valid, or little is compared");
}

fn kustomize_build(files: &Files, seed: u64) -> (Option<String>, TempDir) {
    let folder = tempfile::Builder::new().prefix(&format!("overlay-{seed}-")).tempdir().unwrap();
    for (path, bytes) in files {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    let mut kustomize = Command::new("kustomize");
    // Without its garbage collector, kustomize takes a quarter less time on so small an input.
    let output =
        kustomize.args(["build", layers::TOP]).current_dir(&folder).env("GOGC", "off").output().unwrap();
    (output.status.success().then(|| String::from_utf8(output.stdout).unwrap()), folder)
}

/// Every parser gets its share: YAML, settings, selectors, patterns, paths, env files and URLs.
#[test]
fn damaged_files_give_a_result_or_an_error_and_never_a_panic() {
    const PIECES: &str = "[|]|{|}|,|: |- |? |\n|\t|\r|\"|'|\\|#|&a |*a|<<: |!!int |!!binary |>|%|---\n|...\n|.|/|..|~|=|!=|\
        (|)|$(|*|-1|99999999999999999999|1e999|é|\u{feff}|\u{85}|\0|null|$patch: delete| # {\"$ref\": \"#\"}\n|a@b:|://|?ref=";
    let pieces: Vec<_> = PIECES.split('|').chain(["|"]).collect();
    let mut outcomes = [0; 2];
    for seed in seeds(0..1000) {
        let mut dice = Dice::new(seed);
        let mut files = layers::case(&mut dice);
        let chosen = dice.below(files.len());
        let bytes = &mut files[chosen].1;
        for _ in 0..=dice.below(3) {
            let start = dice.below(bytes.len() + 1);
            let end = bytes.len().min(start + dice.pick(&[0, 0, 1, 2, 12]));
            let byte = [dice.below(256) as u8];
            bytes.splice(
                start..end,
                if dice.one_in(10) { &byte } else { dice.pick(&pieces).as_bytes() }.to_vec(),
            );
        }
        let outcome = std::panic::catch_unwind(|| build(&files).is_ok());
        outcomes[usize::from(outcome.unwrap_or_else(|_| panic!("seed {seed} panics")))] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 0), "{outcomes:?}");
}
