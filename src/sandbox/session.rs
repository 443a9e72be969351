//! One run of `lockstep sandbox`: a control plane, a source, and everything around the controllers.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::console::{self, Console, say};
use super::progress::{Item, Next, Progress};
use super::workloads::roll_out_forever;
use super::{
    ControlPlane, ControlPlaneOptions, Error, FolderSource, KUSTOMIZE_API, Objects, ROOT, SOURCE_API,
};
use crate::api::crds;
use crate::api::names::REQUESTED_AT;
use crate::manifest::ObjectId;

/// After this long without progress, say what is being waited for.
const QUIET_NOTICE: Duration = Duration::from_secs(10);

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
    plane: ControlPlane,
}

impl Session {
    pub async fn start(options: SessionOptions) -> Result<Self, Error> {
        say("Starting a throwaway Kubernetes API server.");
        let plane =
            ControlPlane::start(ControlPlaneOptions { controller_manager: true, audit: false }).await?;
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
        Ok(Self { options, console: Console::default(), plane })
    }

    pub fn plane(&self) -> &ControlPlane {
        &self.plane
    }

    /// Runs the stand-ins and reports changes. Without `once`, only an error ends it.
    pub async fn follow(&mut self) -> Result<Progress, Error> {
        let objects = self.plane.objects().clone();
        let folder = match &self.options.source {
            Source::Folder(folder) => Some(FolderSource::new(objects.clone(), folder).await?),
            Source::Git { .. } => None,
        };
        let stand_ins = async {
            let source = async { folder?.follow().await.into() };
            tokio::select! {
                Some(error) = source => error,
                () = roll_out_forever(&objects) => unreachable!("watches do not end"),
            }
        };
        tokio::select! {
            error = stand_ins => Err(error),
            progress = self.report(&objects) => progress,
        }
    }

    /// Events trail the status, so for a complete account stop the controllers first.
    pub async fn summarise(&mut self, progress: &Progress) -> Result<(), Error> {
        let mut events = self.plane.objects().list("v1", "Event", "").await?;
        events.sort_by_key(|event| {
            event["metadata"]["resourceVersion"].as_str().and_then(|v| v.parse::<u64>().ok())
        });
        events.iter().for_each(|event| self.console.show_event(event));
        self.console.summarise(progress);
        Ok(())
    }

    async fn report(&mut self, objects: &Objects) -> Result<Progress, Error> {
        let kinds = [("v1", "Event"), (SOURCE_API, "GitRepository"), (KUSTOMIZE_API, "Kustomization")];
        let watches = kinds.map(|(api_version, kind)| objects.changes(api_version, kind).boxed());
        let mut batches = stream::select_all(watches).ready_chunks(10_000);
        let mut clock = QuietClock::default();
        loop {
            let changed = tokio::time::timeout(Duration::from_secs(1), batches.next()).await.ok().flatten();
            self.plane.ensure_running()?;
            let progress = read_progress(objects).await?;
            self.console.show_revisions(&progress);
            // Sources and Kustomizations have no message.
            changed
                .iter()
                .flatten()
                .filter(|object| object["message"].is_string())
                .for_each(|event| self.console.show_event(event));

            let quiet = clock.observe(&progress);
            if let Next::Confirm { token, failed } = &progress.next {
                request_runs(objects, failed, token).await?;
            }
            if progress.next != Next::Settled && quiet < self.options.timeout {
                if quiet >= QUIET_NOTICE {
                    self.console.show_waits(&progress);
                }
            } else if self.options.once {
                return Ok(progress);
            } else if self.console.has_news(&progress) {
                self.summarise(&progress).await?;
                say(match self.options.source {
                    Source::Folder(_) => "\nSave a file to sync it. Ctrl-C ends the sandbox.",
                    Source::Git { .. } => "\nPush a commit to sync it. Ctrl-C ends the sandbox.",
                });
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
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
