//! What the sandbox tells its user while it works.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::io::Write;
use std::path::Path;

use super::ROOT;
use super::findings::{Findings, Format};
use super::progress::{Item, Progress, State};
use crate::manifest::ObjectId;
use crate::redact::outgoing;
use crate::report::text::{inert, line, masked};

const SHORT_HASH: usize = 7;

#[derive(Default)]
pub struct Console {
    format: Format,
    /// By source.
    revisions: HashMap<ObjectId, String>,
    /// Those shown since the last summary.
    waits: HashSet<ObjectId>,
}

impl Console {
    pub fn new(format: Format) -> Self {
        Self { format, ..Self::default() }
    }

    /// Keeps out of the way of output that a program will read. A reader that has gone away, such as
    /// `head`, is no reason to skip the clean-up.
    pub fn say(&self, text: impl Display) {
        let text = inert(&text.to_string());
        let _ = match self.format {
            Format::Text => writeln!(std::io::stdout(), "{text}"),
            Format::Json | Format::Markdown => writeln!(std::io::stderr(), "{text}"),
        };
    }

    pub fn introduce(&self, kubeconfig: &Path) {
        self.say(format_args!("To use it: export KUBECONFIG={}", kubeconfig.display()));
        self.say("There is no kubelet: no container runs, and workloads are marked as rolled out.");
    }

    /// Shows the changes that the message of a controller's event lists.
    pub fn show_changes(&self, message: &str) {
        outgoing(message).lines().filter_map(change).for_each(|line| self.say(line));
    }

    pub fn show_revisions(&mut self, progress: &Progress) {
        let is_shown = |item: &&Item| !["Kustomization", "ExternalArtifact"].contains(&&*item.id.kind);
        for Item { id, revision, .. } in progress.items.iter().filter(is_shown) {
            let Some(revision) = revision else { continue };
            if self.revisions.insert(id.clone(), revision.clone()).as_ref() != Some(revision) {
                self.say(format_args!("\n{} is at {}", masked(id), shorten(revision)));
            }
        }
    }

    pub fn summarise(&mut self, findings: &Findings) {
        let _ = anstream::stdout().write_all(findings.to_format(self.format).as_bytes());
        let root = findings.kustomizations.iter().filter(|outcome| outcome.id.name == ROOT);
        if root.flat_map(|outcome| &outcome.causes).any(|it| it.cause.contains("namespace not specified")) {
            self.say("Objects that name no namespace need one from --target-namespace.");
        }
        let mut causes = findings.kustomizations.iter().flat_map(|outcome| &outcome.causes);
        if causes.any(|it| it.cause.contains("not found: namespaces")) {
            self.say("If the real cluster has a namespace that no manifest holds, pass --assume-namespace.");
        }
        self.waits.clear();
    }

    pub fn show_waits(&mut self, progress: &Progress) {
        for item in progress.items.iter().filter(|item| item.state == State::InProgress) {
            if self.waits.insert(item.id.clone()) {
                self.say(format_args!(
                    "  {:<10}  {}: {}",
                    "waiting",
                    masked(&item.id),
                    line(outgoing(&item.cause))
                ));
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

fn shorten(revision: &str) -> &str {
    revision.rfind(':').and_then(|colon| revision.get(..=colon + SHORT_HASH)).unwrap_or(revision)
}
