//! `lockstep reconcile`.

use serde_json::json;

use super::output::remark;
use super::steer::{self, Sight, readiness, refuse_rsync};
use super::{Outcome, block_on};
use crate::api::names::REQUESTED_AT;
use crate::report::State;
use crate::report::text::{kubectl, line, shell_name};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  lockstep reconcile apps                    check and apply everything now
  lockstep reconcile apps --with-source      fetch the latest commit first
  lockstep reconcile gitrepo/flux-system")]
pub struct Args {
    /// Reconcile its source first
    #[arg(long)]
    with_source: bool,
    #[command(flatten)]
    steering: steer::Args,
}

#[inline(never)]
pub fn run(args: Args) -> Outcome {
    block_on(async {
        let (steering, unit) = args.steering.open().await?;
        let by_hand = format!("{} --overwrite {REQUESTED_AT}=\"$(date)\"", kubectl("annotate", &unit.id));
        refuse_rsync(&unit, "reconcile").map_err(|error| format!("{error}. To fetch now: {by_hand}"))?;
        if unit.state == State::Suspended {
            return Err(format!("{} is suspended: lockstep resume {}", unit.id, shell_name(&unit.id)).into());
        }
        for source in unit.source.iter().chain(&unit.chart).filter(|_| args.with_source) {
            if let Some(source) = steering.steer(source, json!({}), Sight::verdict).await? {
                remark(&format!("{} {}\n", line(&source.id), line(readiness(&source))));
            }
        }
        let outcome = steering.steer(&unit.id, json!({}), Sight::verdict).await?;
        steering.finish(&unit.id, outcome, readiness).await
    })
}
