//! Builds whose expected output comes from kustomize 5.8.1.
//!
//! To add a case, make a folder in `tests/builds/` and run `kustomize build . > expected.yaml` in it.
//! The two larger sets run when `../shared/corpus` is there.

mod random;

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use lockstep::kustomize::{self, Error, LoadRestrictor, Options, ParseCache};
use lockstep::manifest::{FileTree, MemoryTree};
use serde::Deserialize;
use sha2::{Digest, Sha256};

type Files = Vec<(String, Vec<u8>)>;

#[derive(Deserialize)]
struct Case {
    dir: String,
    load_restrictor: String,
    sha256: Option<String>,
}

impl Case {
    fn build(&self, tree: &MemoryTree, cache: Option<Arc<ParseCache>>) -> Result<String, Error> {
        let load_restrictor = match self.load_restrictor.as_str() {
            "LoadRestrictionsNone" => LoadRestrictor::None,
            _ => LoadRestrictor::RootOnly,
        };
        let options = Options { load_restrictor, cache, ..Options::default() };
        kustomize::print(&kustomize::build(tree, &format!("in/{}", self.dir), &options)?)
    }
}

/// A tree for each top folder of the archive.
fn unpack(name: &str) -> Option<BTreeMap<String, MemoryTree>> {
    let Ok(file) = fs::File::open(Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/corpus").join(name))
    else {
        eprintln!("skipped: there is no ../shared/corpus/{name}");
        return None;
    };
    let mut folders = BTreeMap::<String, Files>::new();
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(file)).entries().unwrap() {
        let mut entry = entry.unwrap();
        let path = entry.path().unwrap().to_string_lossy().into_owned();
        if let (true, Some((folder, rest))) = (entry.header().entry_type().is_file(), path.split_once('/')) {
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes).unwrap();
            folders.entry(folder.into()).or_default().push((rest.into(), bytes));
        }
    }
    Some(folders.into_iter().map(|(folder, files)| (folder, files.into_iter().collect())).collect())
}

fn read_folder(root: &Path, folder: &Path, files: &mut Files) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            read_folder(root, &path, files);
        } else {
            files.push((path.strip_prefix(root).unwrap().to_str().unwrap().into(), fs::read(&path).unwrap()));
        }
    }
}

#[test]
fn our_cases_print_what_kustomize_prints() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/builds");
    let mut files = Files::new();
    read_folder(&root, &root, &mut files);
    let tree: MemoryTree = files.into_iter().collect();
    for (name, _) in tree.list("").unwrap() {
        let printed =
            kustomize::build(&tree, &name, &Options::default()).and_then(|result| kustomize::print(&result));
        let expected = String::from_utf8(tree.read(&format!("{name}/expected.yaml")).unwrap()).unwrap();
        assert_eq!(printed.unwrap_or_else(|error| error.to_string()), expected, "{name}");
    }
}

#[test]
fn upstream_cases_print_the_same_or_fail_too() {
    let Some(folders) = unpack("kustomize-upstream.tar.gz") else { return };
    let (mut same, mut wrong) = (0, Vec::new());
    for (name, tree) in &folders {
        let Ok(case) = tree.read("case.json") else { continue };
        match (serde_json::from_slice::<Case>(&case).unwrap().build(tree, None), tree.read("expected.yaml")) {
            (Ok(printed), Ok(expected)) if printed.as_bytes() == expected => same += 1,
            (Err(_), Err(_)) => same += 1,
            (result, _) => wrong.push(format!("{name}: {:?}", result.err().map(|error| error.to_string()))),
        }
    }
    assert!(same > 0 && wrong.is_empty(), "{same} are the same, but not these: {wrong:#?}");
}

#[test]
fn real_repositories_print_the_same() {
    let Some(repositories) = unpack("real-repos.tar.gz") else { return };
    assert!(!repositories.is_empty());
    let cache = Arc::new(ParseCache::new(64 << 20));
    let check = |name: &str, tree: &MemoryTree| {
        for case in serde_json::from_slice::<Vec<Case>>(&tree.read("cases.json").unwrap()).unwrap() {
            let printed =
                case.build(tree, Some(cache.clone())).unwrap_or_else(|error| panic!("{name}: {error}"));
            assert_eq!(Some(hex::encode(Sha256::digest(printed))), case.sha256, "{name}: {}", case.dir);
        }
    };
    std::thread::scope(|scope| {
        for (name, tree) in &repositories {
            scope.spawn(|| check(name, tree));
        }
    });
}
