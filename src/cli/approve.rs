//! `lockstep approve`.

use serde_json::json;

use super::output::remark;
use super::steer::{self, Sight, Verdict};
use super::{Outcome, block_on};
use crate::api::names::APPROVE_PRUNE;
use crate::manifest::ObjectId;
use crate::report::text::{BOLD, RED, YELLOW, line};
use crate::report::{Hold, State, Unit};

#[derive(clap::Args)]
#[command(after_help = "An approval releases the objects that were shown, and no other set.

Examples:
  lockstep approve apps
  lockstep approve apps --yes")]
pub struct Args {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    steering: steer::Args,
}

#[inline(never)]
pub fn run(args: Args) -> Outcome {
    block_on(async {
        let (steering, unit) = args.steering.open().await?;
        let Some(hold) = &unit.hold else {
            return steering.finish(&unit.id, Some(unit.clone()), |_| "holds no deletion".into()).await;
        };
        remark(&describe(&unit, hold));
        if hold.is_abridged() {
            remark(&describe_rest(&hold.unnamed_among(steering.inventory(&unit.id).await?)));
        }
        if !args.yes && !is_confirmed(hold)? {
            return Err("not approved, so nothing is deleted".into());
        }
        let judge = |Sight { unit, is_answered, .. }: &Sight| match &unit.hold {
            _ if unit.state == State::Suspended => Verdict::Done,
            _ if unit.reason == "PruneFailed" && *is_answered => Verdict::Failed,
            None => Verdict::Done,
            Some(other) if other.token != hold.token => Verdict::Failed,
            Some(_) if *is_answered && unit.state <= State::Blocked => Verdict::Failed,
            Some(_) => Verdict::Pending,
        };
        let patch = json!({"metadata": {"annotations": {APPROVE_PRUNE: hold.token}}});
        let outcome = steering.steer(&unit.id, patch, judge).await?;
        let done = |unit: &Unit| match unit.state {
            State::Suspended => "is suspended, and deletes them once it is resumed".into(),
            _ => "holds them no more".into(),
        };
        steering.finish(&unit.id, outcome, done).await
    })
}

fn describe(unit: &Unit, hold: &Hold) -> String {
    let mut text = format!("{BOLD}{} holds the deletion of these objects.{BOLD:#}\n", line(&unit.id));
    for group in &hold.groups {
        text += &format!("\nBecause {}:\n", line(&group.because));
        text.extend(group.objects.iter().map(|object| format!("  {RED}{}{RED:#}\n", line(object))));
    }
    text + "\n"
}

/// A condition has no room for a long list, and nothing may be released unseen.
fn describe_rest(candidates: &[ObjectId]) -> String {
    let lines = String::from_iter(candidates.iter().map(|id| format!("  {YELLOW}{}{YELLOW:#}\n", line(id))));
    format!("Those that it does not name are among these {} of its objects:\n{lines}\n", candidates.len())
}

fn is_confirmed(hold: &Hold) -> Outcome<bool> {
    remark(&format!(
        "Delete {}? [y/N] ",
        if hold.count == 1 { "it".into() } else { format!("all {}", hold.count) }
    ));
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}
