//! `lockstep resume`.

use serde_json::json;

use super::steer::{self, Sight, readiness, refuse_rsync};
use super::{Outcome, block_on};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  lockstep resume apps
  lockstep resume hr/podinfo -n web --timeout 10m")]
pub struct Args {
    #[command(flatten)]
    steering: steer::Args,
}

#[inline(never)]
pub fn run(args: Args) -> Outcome {
    block_on(async {
        let (steering, unit) = args.steering.open().await?;
        refuse_rsync(&unit, "resume")?;
        let outcome = steering.steer(&unit.id, json!({"spec": {"suspend": null}}), Sight::verdict).await?;
        steering.finish(&unit.id, outcome, readiness).await
    })
}
