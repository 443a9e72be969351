//! One run of `lockstep sandbox`: a control plane, a source, and everything around the controllers.

use std::collections::HashSet;
use std::path::PathBuf;
use std::pin::pin;
use std::time::{Duration, Instant};

use futures::future::OptionFuture;
use futures::{StreamExt, TryFutureExt, stream};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::console::{self, Console, say};
use super::controllers;
use super::inbox::Inbox;
use super::progress::{Item, Next, Progress};
use super::workloads::roll_out_forever;
use super::{
    Audit, ControlPlane, ControlPlaneOptions, Error, FolderSource, KUSTOMIZE_API, Objects, ROOT, SOURCE_API,
};
use crate::api::names::REQUESTED_AT;
use crate::api::{GoDuration, crds};
use crate::manifest::ObjectId;

/// After this long without progress, say what is being waited for.
const QUIET_NOTICE: Duration = Duration::from_secs(10);

/// Events trail the status that they belong to by less than this.
const EVENT_LAG: Duration = Duration::from_millis(200);

pub enum Source {
    Folder(PathBuf),
    Git { url: String, branch: String },
}

pub struct SessionOptions {
    pub source: Source,
    /// Inside the source.
    pub path: String,
    pub target_namespace: Option<String>,
    /// Whether to end when the sync has settled.
    pub once: bool,
    /// How long a sync may go without progress.
    pub timeout: Duration,
}

/// It reaches the controllers only through the API server, as a cluster's other parts would.
pub struct Session {
    options: SessionOptions,
    console: Console,
    inbox: Inbox,
    plane: ControlPlane,
}

impl Session {
    pub async fn start(options: SessionOptions) -> Result<Self, Error> {
        say("Starting a throwaway Kubernetes API server.");
        let plane =
            ControlPlane::start(ControlPlaneOptions { controller_manager: true, audit: Audit::Off }).await?;
        let objects = plane.objects();
        objects.install_crds(crds::all().iter().map(Value::to_string)).await?;
        for namespace in [ROOT].into_iter().chain(options.target_namespace.as_deref()) {
            objects.create_namespace(namespace).await?;
        }
        if let Source::Git { url, branch } = &options.source {
            objects.apply(&git_repository(url, branch)).await?;
        }
        objects.apply(&root_kustomization(&options)).await?;
        console::introduce(&plane.kubeconfig());
        Ok(Self { options, console: Console::default(), inbox: Inbox::open().await?, plane })
    }

    /// With `once`, succeeds if everything became Ready. Without, only an error ends it.
    pub async fn run(mut self) -> Result<(), Error> {
        let has_stand_in = matches!(self.options.source, Source::Folder(_));
        let stop = CancellationToken::new();
        let manager =
            controllers::manager(&self.plane, self.inbox.url.clone(), has_stand_in, stop.clone()).await?;
        let following = async {
            let _stop_at_end = stop.drop_guard();
            self.follow().await
        };
        // The manager delivers its last events as it stops.
        let ((), progress) = tokio::try_join!(manager.run().err_into(), following)?;
        self.summarise(&progress).await;
        match progress.next {
            Next::Settled if progress.succeeded() => Ok(()),
            Next::Settled => Err(Error::SyncFailed),
            Next::Wait | Next::Confirm { .. } => Err(Error::NoProgress(GoDuration(self.options.timeout))),
        }
    }

    async fn follow(&mut self) -> Result<Progress, Error> {
        let objects = self.plane.objects().clone();
        let folder = match &self.options.source {
            Source::Folder(folder) => Some(FolderSource::new(&self.plane, ROOT, folder).await?.follow()),
            Source::Git { .. } => None,
        };
        tokio::select! {
            Some(error) = OptionFuture::from(folder) => Err(error),
            () = roll_out_forever(&objects) => unreachable!("watches do not end"),
            progress = self.report(&objects) => progress,
        }
    }

    async fn report(&mut self, objects: &Objects) -> Result<Progress, Error> {
        let sources = objects.changes(SOURCE_API, "GitRepository");
        let kustomizations = objects.changes(KUSTOMIZE_API, "Kustomization");
        let mut changes = pin!(stream::select(sources, kustomizations).map(drop).ready_chunks(10_000));
        let mut clock = QuietClock::default();
        loop {
            // The sleep bounds the work that a storm of changes causes, and the timeout keeps the clock going.
            let _ = tokio::join!(
                sleep(Duration::from_millis(100)),
                timeout(Duration::from_secs(1), changes.next())
            );
            self.plane.ensure_running()?;
            let progress = read_progress(objects).await?;
            self.console.show_revisions(&progress);
            self.show_changes();
            if let Next::Confirm { token, failed } = &progress.next {
                request_runs(objects, failed, token).await?;
            }
            let quiet = clock.observe(&progress);
            if progress.next != Next::Settled && quiet < self.options.timeout {
                if quiet >= QUIET_NOTICE {
                    self.console.show_waits(&progress);
                }
            } else if self.options.once {
                return Ok(progress);
            } else if self.console.has_news(&progress) {
                self.summarise(&progress).await;
                say(match self.options.source {
                    Source::Folder(_) => "\nSave a file to sync it. Ctrl-C ends the sandbox.",
                    Source::Git { .. } => "\nPush a commit to sync it. Ctrl-C ends the sandbox.",
                });
            }
        }
    }

    async fn summarise(&mut self, progress: &Progress) {
        sleep(EVENT_LAG).await;
        self.show_changes();
        self.console.summarise(progress);
    }

    fn show_changes(&mut self) {
        while let Ok(message) = self.inbox.messages.try_recv() {
            console::show_changes(&message);
        }
    }
}

/// Measures the time since anything was in a state that it had not been in before, so that going
/// round in circles is no progress.
#[derive(Default)]
struct QuietClock {
    seen: HashSet<Item>,
    since: Option<Instant>,
}

impl QuietClock {
    fn observe(&mut self, progress: &Progress) -> Duration {
        let known = self.seen.len();
        // Causes may hold durations, which differ every time.
        self.seen.extend(progress.items.iter().map(|item| Item { cause: String::new(), ..item.clone() }));
        if self.seen.len() > known || progress.next == Next::Settled {
            self.since = None;
        }
        self.since.get_or_insert_with(Instant::now).elapsed()
    }
}

async fn read_progress(objects: &Objects) -> Result<Progress, Error> {
    // In this order, no source that a listed Kustomization has applied is missed.
    let kustomizations = objects.list(KUSTOMIZE_API, "Kustomization", "").await?;
    let repositories = objects.list(SOURCE_API, "GitRepository", "").await?;
    Ok(Progress::of(&repositories, &kustomizations))
}

async fn request_runs(objects: &Objects, kustomizations: &[ObjectId], token: &str) -> Result<(), Error> {
    let request = json!({"metadata": {"annotations": {REQUESTED_AT: token}}});
    for id in kustomizations {
        match objects.patch(KUSTOMIZE_API, &id.kind, &id.namespace, &id.name, &request).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => {}
            outcome => drop(outcome?),
        }
    }
    Ok(())
}

fn git_repository(url: &str, branch: &str) -> Value {
    // A bootstrapped repository declares this object itself, with its own URL and credentials.
    let annotations = json!({"kustomize.toolkit.fluxcd.io/reconcile": "disabled"});
    json!({
        "apiVersion": SOURCE_API,
        "kind": "GitRepository",
        "metadata": {"namespace": ROOT, "name": ROOT, "annotations": annotations},
        "spec": {"url": url, "ref": {"branch": branch}, "interval": "10s"},
    })
}

fn root_kustomization(options: &SessionOptions) -> Value {
    let mut spec = json!({
        "interval": "10m",
        "sourceRef": {"kind": "GitRepository", "name": ROOT},
        "path": options.path,
        "prune": true,
    });
    if let Some(namespace) = &options.target_namespace {
        spec["targetNamespace"] = namespace.as_str().into();
    }
    json!({"apiVersion": KUSTOMIZE_API, "kind": "Kustomization", "metadata": {"namespace": ROOT, "name": ROOT}, "spec": spec})
}
