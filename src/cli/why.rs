//! `lockstep why`.

use super::output::{self, Format};
use super::{Outcome, block_on, connection};
use crate::report::text::{BOLD, FAINT, block, line};
use crate::report::{Explanation, Origin, Reader, Role, State};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  lockstep why apps                   why a Kustomization is not Ready
  lockstep why hr/podinfo -n web      the same for a HelmRelease
  lockstep why deploy/api -n shop     an object's owner, source, revision and path")]
pub struct Args {
    /// NAME, KIND/NAME or KIND/NAMESPACE/NAME
    name: String,
    /// The form of the result
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    connection: connection::Args,
}

#[inline(never)]
pub fn run(args: Args) -> Outcome {
    block_on(async {
        let connection = args.connection.open().await?;
        let reader = Reader::new(&connection.cluster);
        let id = reader.find(&args.name, &connection.namespace).await?;
        let is_unit = Role::of(&id).is_some();
        let as_text = |it: &Explanation| {
            let has_origin = !is_unit || (args.name.contains('/') && !it.origin.owners.is_empty());
            explanation(it) + &if has_origin { format!("\n{}", origin(&it.origin)) } else { String::new() }
        };
        output::print(&args.output.render(&reader.explain(&id).await?, as_text)?).map(drop)
    })
}

pub fn explanation(explanation: &Explanation) -> String {
    let mut text = String::new();
    for (depth, step) in explanation.steps.iter().enumerate() {
        let branch = if depth == 0 { String::new() } else { format!("{:1$}└─ ", "", 3 * (depth - 1)) };
        let has_reason = step.state == State::Failed && !step.reason.is_empty();
        let reason = if has_reason { format!(" ({})", line(&step.reason)) } else { String::new() };
        let style = step.state.style();
        text += &format!(
            "{FAINT}{branch}{FAINT:#}{}  {style}{:?}{style:#}{reason}\n",
            line(&step.id),
            step.state
        );
    }
    match conclusion(explanation) {
        conclusion if conclusion.is_empty() => text,
        conclusion => format!("{text}\n{conclusion}"),
    }
}

pub fn conclusion(Explanation { cause, next, notes, .. }: &Explanation) -> String {
    let parts = cause.iter().map(|it| ("Cause:", it)).chain(notes.iter().map(|it| ("Note:", it)));
    let parts = parts.chain(next.iter().map(|it| ("Next:", it)));
    parts.map(|(name, text)| format!("{BOLD}{name:7}{BOLD:#}{}\n", block(text, 7))).collect()
}

fn origin(origin: &Origin) -> String {
    let mut facts = Vec::new();
    for owner in &origin.owners {
        let source = owner.source.iter().map(ToString::to_string).chain([owner.url.clone()]);
        facts.push(("Owner:", owner.id.to_string()));
        facts.push(("  Source:", Vec::from_iter(source).join(" ")));
        facts.push(("  Revision:", owner.revision.clone()));
        facts.push((if owner.id.kind == "HelmRelease" { "  Chart:" } else { "  Path:" }, owner.path.clone()));
    }
    if let Some(problem) = &origin.problem {
        facts.push(("Note:", problem.clone()));
    } else if !origin.owners.iter().any(|owner| Role::of(&owner.id).is_some()) {
        facts.push(("Note:", "no Kustomization, RootSync, RepoSync or HelmRelease applies it".into()));
    }
    let known = facts.into_iter().filter(|(_, value)| !value.is_empty());
    known.map(|(name, value)| format!("{BOLD}{name:12}{BOLD:#}{}\n", line(value))).collect()
}
