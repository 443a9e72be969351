//! One run of `lockstep sandbox`, from finding the cluster in a repository to the last word on it.

use std::collections::HashSet;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::TryFutureExt;
use futures::future::{OptionFuture, try_join_all};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::builds::Builds;
use super::console::Console;
use super::findings::changes::Baseline;
use super::findings::{Findings, Format, UnknownFields};
use super::inbox::Inbox;
use super::plan::{Plan, Planner, Settings};
use super::progress::{Item, Next, Progress};
use super::repository::{Repository, Revision, Source, entry};
use super::stage::Stage;
use super::workloads::roll_out_forever;
use super::{Audit, ControlPlane, ControlPlaneOptions, Error, controllers, definitions, provider};
use crate::api::{GoDuration, crds};
use crate::dashboard::{self, Dashboard};
use crate::redact;

/// After this long without progress, say what is being waited for.
const QUIET_NOTICE: Duration = Duration::from_secs(10);

/// A change of one object reaches the others that it wakes, and an event follows its status, within this.
const LAG: Duration = Duration::from_millis(200);

/// At the deadline, the step that is under way gets this long to end, so that there are findings to show.
const LAST_STEP: Duration = Duration::from_secs(5);

/// A delete that still waits after this is reported as held.
const DELETE_PATIENCE: Duration = Duration::from_secs(5);

pub struct SessionOptions {
    pub source: Source,
    /// Inside the source. Without one, the cluster is looked for.
    pub path: Option<String>,
    pub target_namespace: Option<String>,
    /// Those that the real cluster has, though no manifest does.
    pub namespaces: Vec<String>,
    /// Folders and files of CRDs.
    pub definitions: Vec<PathBuf>,
    pub age_identities: Vec<u8>,
    pub fetch: bool,
    /// The revision to sync first.
    pub from: Option<String>,
    pub allows_volume_loss: bool,
    pub format: Format,
    /// For a session that ends when the sync has settled, how long all of it may take.
    pub deadline: Option<Duration>,
    /// How long a sync may go without progress.
    pub timeout: Duration,
}

pub struct Session {
    console: Console,
    inbox: Inbox,
    unknown_fields: UnknownFields,
    repository: Option<Repository>,
    /// The revision to go to from the one that is synced first.
    target: Option<Arc<Revision>>,
    allows_volume_loss: bool,
    deadline: Option<(Instant, GoDuration)>,
    timeout: Duration,
    stage: Stage,
}

impl Session {
    pub async fn start(options: SessionOptions) -> Result<Self, Error> {
        let Some(limit) = options.deadline else { return Self::set_up(options, None).await };
        let (end, limit) = (Instant::now() + limit, GoDuration(limit));
        timeout_at(end, Self::set_up(options, Some((end, limit))))
            .await
            .unwrap_or(Err(Error::Deadline(limit)))
    }

    async fn set_up(options: SessionOptions, deadline: Option<(Instant, GoDuration)>) -> Result<Self, Error> {
        let (console, mut repository) = (Console::new(options.format), Repository::new(options.source));
        let mut builds = Builds::new(&options.age_identities, options.fetch)?;
        let definitions = [crds::all(), definitions::read(&options.definitions)?].concat();
        let current = repository.current().await?;
        let entry = entry::choose(&current.files(None)?, options.path.as_deref(), &mut builds).await?;
        let (first, target) = match &options.from {
            Some(reference) => (repository.at(reference).await?, Some(current)),
            None => (current, None),
        };
        console.say(format_args!("Starting a throwaway Kubernetes API server, to sync ./{entry}."));
        let plane = ControlPlaneOptions { controller_manager: true, audit: Audit::Off };
        let plane = ControlPlane::start_sealed(plane).await?;
        let SessionOptions { target_namespace, namespaces, fetch, allows_volume_loss, timeout, .. } = options;
        let settings =
            Settings { entry, target_namespace, namespaces, names: repository.names().await, fetch };
        let served = Arc::new(provider::served_kinds(plane.objects()).await?);
        let (fetched, defined_before) = Default::default();
        let mut planner = Planner { settings, builds, served, definitions, fetched, defined_before };
        if let Some(target) = &target {
            // A CRD that the change brings could not replace a stand-in of another scope or version.
            let brought = planner.plan(target.clone()).await?.defined_kinds();
            planner.definitions.extend(brought.into_values());
        }
        let plan = planner.plan(first).await?;
        let stage = Stage::set(plane, planner, plan).await?;
        console.introduce(&stage.plane.kubeconfig());
        let (inbox, unknown_fields, repository) =
            (Inbox::open().await?, UnknownFields::new(), Some(repository));
        Ok(Self {
            console,
            inbox,
            unknown_fields,
            repository,
            target,
            allows_volume_loss,
            deadline,
            timeout,
            stage,
        })
    }

    /// With a deadline, succeeds if something has passed and nothing has failed. Without, only an error ends it.
    pub async fn run(self) -> Result<(), Error> {
        redact::scope(self.rehearse()).await
    }

    async fn rehearse(mut self) -> Result<(), Error> {
        redact::learn(&self.stage.current().secrets());
        let (stage, stop) = (&self.stage, CancellationToken::new());
        let outlets = (stage.publisher.shelf.storage.clone(), self.inbox.url.clone());
        let mut managers = vec![
            controllers::applying(
                &stage.plane,
                &stage.planner,
                stage.plan.subscribe(),
                outlets,
                stop.clone(),
            )
            .await?,
        ];
        if stage.planner.settings.fetch {
            managers.push(controllers::fetching(&stage.plane, stop.clone()).await?);
        }
        let objects = stage.plane.objects().clone();
        let _kubelet = AbortOnDropHandle::new(tokio::spawn(async move { roll_out_forever(&objects).await }));
        let _dashboard =
            OptionFuture::from(self.deadline.is_none().then(|| self.open_dashboard())).await.transpose()?;
        let following = async {
            let _stop_at_end = stop.drop_guard();
            let Some((end, limit)) = self.deadline else { return self.follow().await };
            timeout_at(end + LAST_STEP, self.follow()).await.unwrap_or(Err(Error::Deadline(limit)))
        };
        // The managers deliver their last events as they stop.
        let managers = try_join_all(managers.into_iter().map(|manager| manager.run().err_into::<Error>()));
        let (_, (progress, baseline)) = tokio::try_join!(managers, following)?;
        let findings = self.findings(&progress, baseline.as_ref()).await?;
        self.console.summarise(&findings);
        match (progress.next, self.deadline) {
            (Next::Settled, _) if findings.has_failures() => Err(Error::SyncFailed),
            (Next::Settled, _) if !findings.proves_anything() => Err(Error::NothingChecked),
            (Next::Settled, _) => Ok(()),
            (_, Some((end, limit))) if Instant::now() >= end => Err(Error::Deadline(limit)),
            _ => Err(Error::NoProgress(GoDuration(self.timeout))),
        }
    }

    async fn open_dashboard(&self) -> Result<AbortOnDropHandle<Result<(), dashboard::Error>>, Error> {
        let dashboard =
            Dashboard::bind(&controllers::connect(&self.stage.plane).await?, "sandbox", "", 0).await?;
        self.console.say(format_args!("Dashboard: {}", dashboard.url()));
        Ok(AbortOnDropHandle::new(tokio::spawn(dashboard.serve())))
    }

    async fn follow(&mut self) -> Result<(Progress, Option<Baseline>), Error> {
        let mut progress = self.settle().await?;
        let mut baseline = None;
        if let Some(target) = self.target.clone() {
            let next = self.stage.plan_next(target).await?;
            baseline = Some(self.take_baseline(&progress, &next).await?);
            self.stage.adopt(next).await?;
            progress = self.settle().await?;
            if progress.next == Next::Settled {
                self.stage.run_again(&progress);
                progress = self.settle().await?;
            }
        }
        if let Some(repository) = self.repository.take().filter(|_| self.deadline.is_none()) {
            match self.watch(repository, progress, baseline.as_ref()).await? {}
        }
        Ok((progress, baseline))
    }

    async fn take_baseline(&mut self, progress: &Progress, next: &Plan) -> Result<Baseline, Error> {
        let findings = self.findings(progress, None).await?;
        let stage = &self.stage;
        Baseline::take(stage.plane.objects(), stage.current(), next, &stage.mirror.now(), &findings).await
    }

    async fn watch(
        &mut self,
        mut repository: Repository,
        mut progress: Progress,
        baseline: Option<&Baseline>,
    ) -> Result<Infallible, Error> {
        let invitation = if repository.is_folder() { "Save a file" } else { "Push a commit" };
        let (sender, mut revisions) = mpsc::channel(1);
        let _reader = AbortOnDropHandle::new(tokio::spawn(async move {
            while sender.send(repository.next().await).await.is_ok() {}
        }));
        let (mut summarised, mut clock) = (None, QuietClock::default());
        loop {
            let is_at_rest = self.is_at_rest(&progress, &mut clock) && self.stays_as_it_is(&progress).await?;
            if is_at_rest && summarised.as_ref() != Some(&progress.items) {
                let findings = self.findings(&progress, baseline).await?;
                self.console.summarise(&findings);
                self.console.say(format_args!("\n{invitation} to sync it. Ctrl-C ends the sandbox."));
                summarised = Some(progress.items.clone());
            }
            match revisions.try_recv() {
                Ok(Ok(revision)) if revision.name != self.stage.current().revision.name => {
                    let plan = self.stage.plan_next(revision).await?;
                    self.stage.adopt(plan).await?;
                }
                Ok(Err(error)) => self.console.say(error),
                _ => {}
            }
            progress = self.step().await?;
        }
    }

    /// Returns when the sync has settled, or has had its time.
    async fn settle(&mut self) -> Result<Progress, Error> {
        let mut clock = QuietClock::default();
        loop {
            let progress = self.step().await?;
            if self.is_at_rest(&progress, &mut clock) && self.stays_as_it_is(&progress).await? {
                return Ok(progress);
            }
            if self.deadline.is_some_and(|(end, _)| Instant::now() >= end) {
                // It may look settled while a delete, or the run that a change wakes, is still to come.
                return Ok(Progress { next: Next::Wait, ..progress });
            }
        }
    }

    fn is_at_rest(&mut self, progress: &Progress, clock: &mut QuietClock) -> bool {
        let quiet = clock.observe(progress);
        if quiet >= QUIET_NOTICE {
            self.console.show_waits(progress);
        }
        match progress.next {
            Next::Settled => !progress.awaits_deletes || quiet >= DELETE_PATIENCE,
            _ => quiet >= self.timeout,
        }
    }

    async fn stays_as_it_is(&mut self, progress: &Progress) -> Result<bool, Error> {
        sleep(LAG).await;
        let later = self.stage.step().await?;
        Ok(progress.next != Next::Settled || (later.next == Next::Settled && later.items == progress.items))
    }

    async fn step(&mut self) -> Result<Progress, Error> {
        // The sleep bounds the work that a storm of changes causes, and the timeout keeps the clock going.
        let _ = tokio::join!(sleep(Duration::from_millis(30)), timeout(LAG, self.stage.mirror.changed()));
        let progress = self.stage.step().await?;
        self.console.show_revisions(&progress);
        self.read_events();
        Ok(progress)
    }

    fn read_events(&mut self) {
        while let Ok(event) = self.inbox.events.try_recv() {
            if event.reason == "UnknownField" {
                let lines = event.message.lines().skip(1).map(String::from);
                self.unknown_fields.entry(event.subject()).or_default().extend(lines);
            } else if self.target.is_none() {
                self.console.show_changes(&event.message);
            }
        }
    }

    async fn findings(
        &mut self,
        progress: &Progress,
        baseline: Option<&Baseline>,
    ) -> Result<Findings, Error> {
        self.read_events();
        let (plan, api) = (self.stage.current(), self.stage.plane.objects());
        let mut findings =
            Findings::of(&self.stage.planner.settings.entry, &plan, progress, &self.unknown_fields);
        if let Some(baseline) = baseline {
            let live = self.stage.mirror.now();
            findings.changes = Some(baseline.changes(api, &plan, &live).await?);
            if !self.allows_volume_loss {
                findings.other_failures.extend(baseline.lost_volumes(api, &plan, &live).await?);
            }
        }
        Ok(findings)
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
        if self.seen.len() > known || (progress.next == Next::Settled && !progress.awaits_deletes) {
            self.since = None;
        }
        self.since.get_or_insert_with(Instant::now).elapsed()
    }
}
