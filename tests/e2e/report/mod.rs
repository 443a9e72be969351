//! The commands that show and steer what the controllers do, and the dashboard.

mod dashboard;
mod diff;
mod prediction;
mod steering;
mod why;

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::support::{Cluster, LOCKSTEP};

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub out: String,
    pub remarks: String,
}

impl Ran {
    #[track_caller]
    pub fn says(self, status: i32, parts: &[&str]) -> Self {
        let all = format!("{}{}", self.out, self.remarks);
        let lacking = Vec::from_iter(parts.iter().filter(|part| !all.contains(**part)));
        assert!(
            self.status == status && lacking.is_empty(),
            "status {}, lacking {lacking:?}:\n{all}",
            self.status
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

pub fn command(kubeconfig: &Path, line: &str) -> Command {
    let mut command = Command::new(LOCKSTEP);
    command.args(line.split(' ')).env_clear().env("KUBECONFIG", kubeconfig);
    command
}

/// On another thread, since the test's own servers must go on answering.
pub async fn run(mut command: Command, input: &'static str) -> Ran {
    let work = move || {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        let [out, remarks] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { status: output.status.code().unwrap(), out, remarks }
    };
    tokio::task::spawn_blocking(work).await.unwrap()
}

pub async fn lockstep(cluster: &Cluster, line: &str) -> Ran {
    run(command(&cluster.plane.kubeconfig(), line), "").await
}

#[tokio::test]
async fn each_command_has_examples_and_completions_and_needs_no_cluster_for_them() {
    let offline = async |line: &str| run(command("/nonexistent".as_ref(), line), "").await;
    for name in ["status", "why", "diff", "approve", "reconcile", "suspend", "resume", "dashboard"] {
        offline(&format!("{name} --help")).await.says(0, &[&format!("  lockstep {name}"), "--context"]);
    }
    for shell in ["bash", "zsh", "fish"] {
        offline(&format!("completions {shell}")).await.says(0, &["approve", "with-source"]);
    }
    offline("--kubeconfig /no/such/file -n web status").await.says(1, &["/no/such/file"]);
    offline("diff /no/such/folder").await.says(2, &["/no/such/folder is not a folder"]);
}
