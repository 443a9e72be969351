//! The steps before any object is touched: setting up, and reading a commit.

use std::sync::Arc;
use std::time::Duration;

use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::Instant;

use super::Run;
use crate::api::Time;
use crate::api::config_sync::{FIELD_MANAGER, SOURCE_TOKEN};
use crate::api::rsync::SyncError;
use crate::cluster::Patch;
use crate::controllers::config_sync::dialect::apply_set_id;
use crate::controllers::config_sync::inventory::StoredInventory;
use crate::controllers::config_sync::{self, Error, RSync};
use crate::controllers::rsync::declare::Declaration;
use crate::controllers::rsync::fetch::Commit;
use crate::controllers::rsync::knv::Code;
use crate::controllers::rsync::memory::{Desired, NamespaceWatch};
use crate::controllers::rsync::reader::Folder;
use crate::controllers::rsync::status::{self, Reading, Rendering, SetUp};
use crate::controllers::rsync::{bindings, report_set_up};
use crate::sync::{DriftMode, Policy};

const APPLY_SET_ID_LABEL: &str = "applyset.kubernetes.io/id";
const GIT_CONTEXT: &str = "configsync.gke.io/git-context";
const LONGEST_REPAIR_DELAY: Duration = Duration::from_secs(60);

impl<K: RSync> Run<'_, K> {
    /// Once for each generation. The error is a reason and a message.
    pub(super) async fn set_up(&mut self) -> Result<(), (&'static str, String)> {
        let (client, key, generation) =
            (&self.shared.cluster.client, self.pass.key(), self.pass.metadata().generation);
        if self.memory.set_up_for == Some(generation) {
            return Ok(());
        }
        if K::IS_ROOT {
            let roles = K::view(&self.pass.spec).root_overrides.map_or(&[][..], |it| &it.role_refs);
            let bound = bindings::bind(client, key, roles).await;
            bound.map_err(|error| ("RBAC", format!("cannot bind spec.override.roleRefs: {error}")))?;
        }
        let apply_set = apply_set_id(&self.memory.post.peer.id);
        if self.pass.label(APPLY_SET_ID_LABEL) != Some(&apply_set) {
            let patch = json!({"metadata": {"uid": self.pass.metadata().uid, "labels": {APPLY_SET_ID_LABEL: apply_set}}});
            let labelled = client.patch::<IgnoredAny>(
                self.pass.siblings().kind(),
                key,
                FIELD_MANAGER,
                Patch::Merge(&patch),
            );
            labelled
                .await
                .map_err(|error| ("Label", format!("cannot set label {APPLY_SET_ID_LABEL}: {error}")))?;
        }
        let opened = self.open_inventory().await;
        opened.map_err(|error| ("ResourceGroup", format!("cannot set up the inventory: {error}")))?;
        self.memory.set_up_for = Some(generation);
        Ok(())
    }

    pub(super) async fn open_inventory(&mut self) -> Result<StoredInventory, Error> {
        StoredInventory::open(&self.shared.cluster, &self.memory.post.peer.id, self.settings.status_mode)
            .await
    }

    pub(super) fn fail_to_fetch(&mut self, message: &str) {
        self.memory.reading = None;
        self.report(&self.blocked(None, Rendering::NotReached, vec![Code::Fetch.saying(message)]));
    }

    pub(super) async fn read_if_due(&mut self, commit: Arc<Commit>, is_retry: bool) {
        let (generation, memory) = (self.pass.metadata().generation, &mut *self.memory);
        let known = memory
            .reading
            .take()
            .filter(|(at, it)| *at == generation && it.commit.as_ref() == Some(&commit.id));
        if known.is_none() {
            memory.schedule.start_afresh();
        }
        let is_verifying = memory.schedule.verify_at.take_if(|due| *due <= Instant::now()).is_some();
        if is_verifying {
            memory.ledger.doubt_confirmed();
        }
        memory.schedule.verify_at =
            memory.schedule.verify_at.or_else(|| self.pass.timer(self.shared.verify_interval));
        let has_other_namespaces = memory.namespaces.as_ref().is_some_and(NamespaceWatch::take_change);
        let reading = match known.filter(|_| !(is_retry || is_verifying || has_other_namespaces)) {
            Some((_, reading)) => reading,
            None => Arc::new(self.read(&commit).await),
        };
        self.report(&reading);
        self.current = (!reading.is_blocked).then(|| (commit, reading.clone()));
        self.memory.reading = Some((generation, reading));
    }

    fn report(&mut self, reading: &Reading) {
        report_set_up(self.pass, SetUp::Done);
        status::read(&mut self.pass.status, reading, Time::now());
    }

    fn blocked(&self, commit: Option<String>, rendering: Rendering, errors: Vec<SyncError>) -> Reading {
        Reading { location: self.settings.location.clone(), commit, rendering, errors, is_blocked: true }
    }

    async fn read(&mut self, commit: &Commit) -> Reading {
        let id = Some(commit.id.clone());
        let previous = match self.open_inventory().await {
            Ok(stored) => self.memory.inventory.insert(stored).declared(),
            Err(error) => {
                let error = Code::Request.saying(format!("cannot read the inventory: {error}"));
                return self.blocked(id, Rendering::NotReached, vec![error]);
            }
        };
        let (path, adds_namespaces) = (&self.settings.location.folder, self.settings.adds_namespaces);
        let folder = Folder { owner: &self.memory.post.peer.id, commit, path, adds_namespaces };
        match self.shared.read(folder, previous).await {
            (rendering, Err(unread)) => self.blocked(id, rendering, unread.into_errors()),
            (rendering, Ok(mut declaration)) => {
                let left_out = std::mem::take(&mut declaration.left_out);
                self.desire(declaration);
                Reading { is_blocked: false, ..self.blocked(id, rendering, left_out) }
            }
        }
    }

    fn desire(&mut self, mut declaration: Declaration) {
        let (memory, wanted) = (&mut *self.memory, Arc::new(std::mem::take(&mut declaration.wanted)));
        let policy = Arc::new(Policy {
            is_partial: true,
            drift: DriftMode::Strict,
            longest_repair_delay: LONGEST_REPAIR_DELAY,
            dependency_timeout: Some(self.settings.timeout),
            defers_to_owners: true,
            stamps: vec![
                (SOURCE_TOKEN, wanted.commit.clone()),
                (GIT_CONTEXT, self.settings.location.context()),
            ],
            ..Policy::default()
        });
        let target = config_sync::target(&self.shared.cluster, self.pass, policy.clone(), &self.shared.sync);
        memory.ledger.set_desired(&declaration.objects, &target);
        memory.ledger.set_prerequisites(&std::mem::take(&mut declaration.prerequisites));
        memory.ledger.doubt_unconfirmed();
        let watch = || {
            memory.namespaces.take().unwrap_or_else(|| NamespaceWatch::start(self.shared, self.pass.waker()))
        };
        memory.namespaces = declaration.is_dynamic.then(watch);
        self.shared.syncers.directory.publish(&memory.post, wanted.clone());
        (memory.owes_release, memory.leftovers.stand_until) = (true, None);
        memory.desired = Some(Arc::new(Desired { declaration, wanted, policy }));
    }
}
