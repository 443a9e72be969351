//! What the sandbox tells its user.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use super::ROOT;
use super::progress::{Item, Progress, State};
use crate::manifest::ObjectId;

const SHORT_HASH: usize = 7;

#[derive(Default)]
pub struct Console {
    /// By source.
    revisions: HashMap<String, String>,
    summarised: Vec<Item>,
    /// Those shown since the last summary.
    waits: HashSet<ObjectId>,
}

/// A reader that has gone away, such as `head`, is no reason to skip the clean-up.
pub fn say(line: impl Display) {
    let _ = writeln!(io::stdout(), "{line}");
}

pub fn introduce(kubeconfig: &Path) {
    say(format_args!("To use it: export KUBECONFIG={}", kubeconfig.display()));
    say("There is no kubelet: no container runs, and workloads are marked as rolled out.");
}

/// Shows the changes that the message of a controller's event lists.
pub fn show_changes(message: &str) {
    message.lines().filter_map(change).for_each(say);
}

impl Console {
    pub fn show_revisions(&mut self, progress: &Progress) {
        for Item { id, revision, .. } in progress.items.iter().filter(|item| item.id.kind != "Kustomization")
        {
            let Some(revision) = revision else { continue };
            if self.revisions.insert(id.to_string(), revision.clone()).as_ref() != Some(revision) {
                say(format_args!("\n{id} is at {}", shorten(revision)));
            }
        }
    }

    pub fn has_news(&self, progress: &Progress) -> bool {
        self.summarised != progress.items
    }

    pub fn summarise(&mut self, progress: &Progress) {
        self.summarised.clone_from(&progress.items);
        say(summary(&progress.items));
        self.waits.clear();
    }

    pub fn show_waits(&mut self, progress: &Progress) {
        for item in progress.items.iter().filter(|item| item.state == State::InProgress) {
            if self.waits.insert(item.id.clone()) {
                say(format_args!("  {:<10}  {}: {}", "waiting", item.id, item.cause));
            }
        }
    }
}

/// Puts the action first in a line such as `Service/shop/web configured (drift in spec.type)`.
fn change(line: &str) -> Option<String> {
    let (subject, rest) = line.split_once(' ')?;
    let (action, detail) = rest.split_at(rest.find(" (").unwrap_or(rest.len()));
    matches!(action, "created" | "configured" | "deleted")
        .then(|| format!("  {action:<10}  {subject}{detail}"))
}

fn summary(items: &[Item]) -> String {
    let mut text = String::new();
    // A source is worth a line only when it is the trouble.
    for item in items.iter().filter(|item| item.id.kind == "Kustomization" || item.state != State::Ready) {
        let state = match item.state {
            State::Ready => "Ready",
            State::Suspended => "Suspended",
            State::Failed => "FAILED",
            State::InProgress => "UNFINISHED",
        };
        text += &format!("\n{state:<12}  {}", item.id);
        match (item.state, item.objects) {
            (State::Ready, 1) => text += " (1 object)",
            (State::Ready, count) => text += &format!(" ({count} objects)"),
            _ => item.cause.lines().for_each(|line| text += &format!("\n{:12}    {line}", "")),
        }
    }
    if items.iter().any(|item| item.id.name == ROOT && item.cause.contains("namespace not specified")) {
        text += "\n\nObjects that name no namespace need one from --target-namespace.";
    }
    text
}

fn shorten(revision: &str) -> &str {
    revision.rfind(':').and_then(|colon| revision.get(..=colon + SHORT_HASH)).unwrap_or(revision)
}
