//! `lockstep dashboard`.

use super::{Outcome, block_on, connection, output, shutdown_signal};
use crate::dashboard::Dashboard;
use crate::report::Reader;

#[derive(clap::Args)]
#[command(after_help = "The page shows what your kubeconfig may read, to anyone on this machine.

Examples:
  lockstep dashboard
  lockstep dashboard --context production --port 8800")]
pub struct Args {
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(short, long, default_value_t = 0, hide_default_value = true)]
    port: u16,
    #[command(flatten)]
    connection: connection::Args,
}

#[inline(never)]
pub fn run(args: Args) -> Outcome {
    block_on(async {
        let (connection, shutdown) = (args.connection.open().await?, shutdown_signal()?);
        // A wrong kubeconfig is better told here than on the page.
        Reader::new(&connection.cluster).kind("", "Pod").await?;
        let dashboard =
            Dashboard::bind(&connection.cluster, &connection.name, &connection.namespace, args.port).await?;
        output::print(&format!("The dashboard is at {}\n", dashboard.url()))?;
        Ok(shutdown.run_until_cancelled(dashboard.serve()).await.unwrap_or(Ok(()))?)
    })
}
