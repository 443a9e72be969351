//! A module imports only from those that `src/lib.rs` declares before it.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(Some(path.with_extension("rs")).filter(|file| file.is_file())),
    }
}

#[test]
fn imports_point_downwards() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let declarations = fs::read_to_string(root.join("lib.rs")).unwrap();
    let layers: Vec<_> =
        declarations.lines().filter_map(|line| line.strip_prefix("pub mod ")?.strip_suffix(';')).collect();
    assert!(layers.len() > 10);
    for (index, layer) in layers.iter().enumerate().take(layers.len() - 1) {
        let upward =
            Regex::new(&format!(r"crate::(\{{[^;]*?)?\b({})\b", layers[index + 1..].join("|"))).unwrap();
        let files = sources(&root.join(layer));
        assert!(!files.is_empty(), "{layer}");
        for file in files {
            let text = fs::read_to_string(&file).unwrap();
            assert_eq!(upward.find(&text).map(|import| import.as_str()), None, "{}", file.display());
        }
    }
}
