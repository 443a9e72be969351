//! `lockstep build` on real files.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Output};

const CONFIG_MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n";

fn folder(files: &[(&str, &str)]) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    root
}

fn build(current_dir: &Path, arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_lockstep"))
        .arg("build")
        .args(arguments)
        .current_dir(current_dir)
        .output()
        .unwrap()
}

#[test]
fn output_goes_to_the_terminal_a_file_or_a_file_per_object() {
    let root =
        folder(&[("kustomization.yaml", "resources: [a.yaml]"), ("a.yaml", CONFIG_MAP), ("each/other", "")]);
    assert_eq!(build(root.path(), &[]).stdout, CONFIG_MAP.as_bytes());
    for (output, written) in [("all.yaml", "all.yaml"), ("each", "each/v1_configmap_a.yaml")] {
        assert!(build(root.path(), &[".", "-o", output]).status.success());
        assert_eq!(fs::read_to_string(root.path().join(written)).unwrap(), CONFIG_MAP);
    }
}

#[test]
fn a_link_to_a_file_outside_the_directory_needs_the_restrictor_off() {
    let root = folder(&[("app/kustomization.yaml", "resources: [link.yaml]"), ("a.yaml", CONFIG_MAP)]);
    symlink("../a.yaml", root.path().join("app/link.yaml")).unwrap();
    let refused = build(root.path(), &["app"]);
    assert_eq!((refused.status.code(), refused.stdout.len()), (Some(1), 0));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("link.yaml: the file is outside"));
    assert_eq!(
        build(root.path(), &["app", "--load-restrictor", "LoadRestrictionsNone"]).stdout,
        CONFIG_MAP.as_bytes()
    );
}

#[test]
fn an_object_name_cannot_lead_out_of_the_output_directory() {
    let object = CONFIG_MAP.replace("name: a", "name: /../../a");
    let root = folder(&[
        ("kustomization.yaml", "resources: [o.yaml]"),
        ("o.yaml", &object),
        ("each/v1_configmap_/x", ""),
    ]);
    assert!(!build(root.path(), &["-o", "each"]).status.success());
    assert!(!root.path().join("a.yaml").exists());
}
