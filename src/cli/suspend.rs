//! `lockstep suspend`.

use serde_json::json;

use super::steer::{self, Sight, Verdict, refuse_rsync};
use super::{Outcome, block_on};

#[derive(clap::Args)]
#[command(after_help = "A run that has begun goes on to its end, and this waits for that.

Examples:
  lockstep suspend apps
  lockstep suspend gitrepo/flux-system --timeout 0s")]
pub struct Args {
    #[command(flatten)]
    steering: steer::Args,
}

#[inline(never)]
pub fn run(args: Args) -> Outcome {
    block_on(async {
        let (steering, unit) = args.steering.open().await?;
        refuse_rsync(&unit, "suspend")?;
        let judge = |sight: &Sight| {
            if sight.is_at_work && !sight.is_answered { Verdict::Pending } else { Verdict::Done }
        };
        let outcome = steering.steer(&unit.id, json!({"spec": {"suspend": true}}), judge).await?;
        steering.finish(&unit.id, outcome, |_| "is suspended".into()).await
    })
}
