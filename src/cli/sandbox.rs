//! `lockstep sandbox`: sync a folder or a Git URL into a throwaway API server.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use super::{Outcome, block_on, shutdown_signal};
use crate::api::GoDuration;
use crate::sandbox::{Format, Session, SessionOptions, Source};
use crate::source::Limits;
use crate::source::git::{self, Git, Remote};

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(clap::Args)]
pub struct Args {
    /// A folder, or the HTTP(S) URL of a Git repository
    source: String,
    /// The folder to sync, inside the source [default: that of the cluster which the source holds]
    #[arg(long)]
    path: Option<String>,
    /// Sync this commit, branch or tag first, and report what the source changes
    #[arg(long, value_name = "REF")]
    from: Option<String>,
    /// With --from, do not fail when the change deletes a volume
    #[arg(long, requires = "from")]
    allow_volume_loss: bool,
    /// A folder or file of CRDs, for kinds that no manifest defines
    #[arg(long, value_name = "DIR")]
    crds: Vec<PathBuf>,
    /// A file of age identities, to decrypt SOPS values with
    #[arg(long, value_name = "FILE")]
    age_key: Option<PathBuf>,
    /// Fetch the sources and remote bases that manifests name
    #[arg(long)]
    fetch: bool,
    /// A namespace that the real cluster has, though no manifest does
    #[arg(long, value_name = "NAMESPACE")]
    assume_namespace: Vec<String>,
    /// Create this namespace, and put the objects in it
    #[arg(long, value_name = "NAMESPACE")]
    target_namespace: Option<String>,
    /// The branch to follow [default: the repository's own default]
    #[arg(long)]
    branch: Option<String>,
    /// Exit when all has settled, with status 1 if anything failed [default without a terminal]
    #[arg(long)]
    once: bool,
    /// Keep running until interrupted [default in a terminal]
    #[arg(long, conflicts_with = "once")]
    watch: bool,
    /// How long a sync may make no progress before it counts as unfinished
    #[arg(long, value_name = "DURATION", default_value = "2m")]
    timeout: GoDuration,
    /// With --once, how long everything may take
    #[arg(long, value_name = "DURATION", default_value = "10m", conflicts_with = "watch")]
    deadline: GoDuration,
    /// json and markdown imply --once, and send all else to stderr
    #[arg(long, short, value_name = "FORMAT", default_value = "text", conflicts_with = "watch")]
    output: Format,
}

// Inlined, its large stack frame would slow the start of every command.
#[inline(never)]
pub fn run(args: Args) -> Outcome {
    let in_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    let once = args.once || args.output != Format::Text || !(args.watch || in_terminal);
    block_on(async {
        let (interrupted, mut terminal_closed) = (shutdown_signal()?, signal(SignalKind::hangup())?);
        tokio::select! {
            outcome = sync(args, once) => return outcome,
            () = interrupted.cancelled() => {}
            _ = terminal_closed.recv() => {}
        }
        if once { Err("interrupted before the sync had settled".into()) } else { Ok(()) }
    })
}

async fn sync(args: Args, once: bool) -> Outcome {
    let read = |file: PathBuf| std::fs::read(&file).map_err(|error| format!("{}: {error}", file.display()));
    let options = SessionOptions {
        source: locate(args.source, args.branch, args.timeout.0).await?,
        path: args.path,
        target_namespace: args.target_namespace,
        namespaces: args.assume_namespace,
        definitions: args.crds,
        age_identities: args.age_key.map(read).transpose()?.unwrap_or_default(),
        fetch: args.fetch,
        from: args.from,
        allows_volume_loss: args.allow_volume_loss,
        format: args.output,
        deadline: once.then_some(args.deadline.0),
        timeout: args.timeout.0,
    };
    let session = Session::start(options).await?;
    Ok(session.run().await?)
}

async fn locate(source: String, branch: Option<String>, timeout: Duration) -> Result<Source, Failure> {
    if Path::new(&source).is_dir() {
        return match branch {
            None => Ok(Source::Folder(source.into())),
            Some(_) => Err("--branch needs a Git URL: a folder is synced as it is".into()),
        };
    }
    if !source.contains("://") {
        return Err(format!("{source} is neither a folder nor an HTTP(S) URL").into());
    }
    let remote = Remote::parse(&source)?.authenticated(&BTreeMap::new())?;
    let branch = match branch {
        Some(branch) => branch,
        None => tokio::time::timeout(timeout, Git::new(Limits::default()).default_branch(remote))
            .await
            .unwrap_or(Err(git::Error::Timeout(timeout)))
            .map_err(|error| format!("cannot find the default branch: {error}"))?,
    };
    Ok(Source::Git { url: source, branch })
}
