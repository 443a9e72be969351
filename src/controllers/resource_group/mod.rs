//! The ResourceGroup controller. It reports the status of each member, and never writes a spec.

mod definitions;
mod gauges;
mod members;
mod of_kind;
mod pace;
mod status;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use crate::api::conditions::Conditions;
use crate::api::config_sync::{self, INVENTORY_ID_LABEL, MANAGED_BY, MANAGED_BY_LABEL, SYSTEM_NAMESPACE};
use crate::api::resource_group::{ResourceGroup, ResourceGroupSpec, ResourceGroupStatus};
use crate::cluster::Cluster;
use crate::kustomize::LabelSelector;
use crate::manager::{self, Controller, Managed, Next, Settings, Upstream};
use crate::metrics::{self, GroupGauges};
use members::{Members, Refreshed};
use pace::Pace;
use status::Group;

type Pass = manager::Pass<ResourceGroup>;

/// Enough that groups with members that are slow to answer do not hold up the rest. Each holds
/// its group decoded.
const WORKERS: usize = 16;
/// A write takes many times the memory of the status that it holds.
const WRITERS: usize = 4;
/// A new generation that takes longer to judge is first shown as reconciling.
const AT_ONCE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, clap::Args)]
#[group(id = "resource-group-options")]
pub struct Options {
    /// Also report on the ResourceGroups that match this label selector, besides Config Sync's
    #[arg(long, value_name = "SELECTOR", value_parser = parse_selector)]
    resource_group_selector: Option<Arc<LabelSelector>>,
}

fn parse_selector(text: &str) -> Result<Arc<LabelSelector>, String> {
    LabelSelector::parse(text).map(Arc::new).map_err(|error| error.to_string())
}

pub struct ResourceGroups {
    cluster: Cluster,
    options: Options,
    /// Members in other namespaces than their group's are not read.
    no_cross_namespace_refs: bool,
    writers: Semaphore,
    lists: Semaphore,
}

#[derive(Default)]
pub struct Memory {
    /// The generation that `members` was taken from.
    generation: i64,
    members: Members,
    pace: Pace,
    /// Set while judging spans passes.
    judging_since: Option<Instant>,
    gauges: Option<GroupGauges>,
}

impl Managed for ResourceGroup {
    fn conditions(_: &mut ResourceGroupStatus) -> Option<&mut Conditions> {
        None
    }
}

impl Controller for ResourceGroups {
    type Resource = ResourceGroup;
    type Memory = Memory;

    const UPSTREAM: Upstream = Upstream::ConfigSync;

    // The applier's half of the handshake is a write of the status.
    const ANY_CHANGE_IS_A_TRIGGER: bool = true;

    fn settings(&self) -> Settings {
        Settings {
            name: "resourcegroup",
            component: "resource-group-controller",
            field_manager: config_sync::GROUP_STATUS_MANAGER,
            finalizer: None,
            claim: None,
            trigger_annotations: &[config_sync::STATUS_MODE],
            workers: WORKERS,
        }
    }

    async fn reconcile(&self, pass: &mut Pass, memory: &mut Memory) -> Result<Next, manager::Error> {
        if !self.selects(pass) {
            *memory = Memory::default();
            return Ok(Next::Done);
        }
        if pass.annotation(config_sync::STATUS_MODE) == Some("disabled") {
            (*memory, pass.status) = Default::default();
            return Ok(Next::Done);
        }
        let generation = pass.metadata().generation;
        if memory.generation != generation {
            memory.members.set(&pass.spec);
            (memory.generation, memory.pace) = (generation, Pace::default());
        }
        memory.gauges.get_or_insert_with(|| gauges::of_group(pass.key()));
        // Until the applier has stored what it did, the entries are those of an older spec.
        if is_new_generation(pass) && pass.label(config_sync::SYNC_NAME_LABEL).is_some() {
            return Ok(Next::WhenWoken);
        }
        match memory.pace.awaited_turn(Instant::now()) {
            Some(turn) => Ok(Next::At(turn)),
            None => self.report(pass, memory).await,
        }
    }

    /// Never runs: there is no finalizer.
    async fn finalize(&self, _: &mut Pass, _: &mut Memory) -> Result<Next, manager::Error> {
        Ok(Next::Done)
    }
}

impl ResourceGroups {
    pub fn new(cluster: Cluster, options: Options, no_cross_namespace_refs: bool) -> Self {
        Self {
            cluster,
            options,
            no_cross_namespace_refs,
            writers: Semaphore::new(WRITERS),
            lists: Semaphore::new(of_kind::LISTS_IN_FLIGHT),
        }
    }

    fn selects(&self, pass: &Pass) -> bool {
        let selector = self.options.resource_group_selector.as_ref();
        pass.label(MANAGED_BY_LABEL) == Some(MANAGED_BY)
            || selector.is_some_and(|selector| selector.matches_by(|key| pass.label(key)))
    }

    async fn report(&self, pass: &mut Pass, memory: &mut Memory) -> Result<Next, manager::Error> {
        let began = *memory.judging_since.get_or_insert_with(Instant::now);
        let members = &mut memory.members;
        members.mute(false);
        let refreshed = self.refresh(pass, members, began + AT_ONCE).await?;
        if refreshed == Some(Refreshed::AwaitingLists) {
            return Ok(Next::earliest([is_new_generation(pass).then_some(began + AT_ONCE)]));
        }
        memory.judging_since = None;
        let _permit = self.writers.acquire().await;
        let group = group_of(pass);
        let (status, next) = match refreshed {
            Some(_) => {
                (group.judged(&pass.spec, |member| members.read(member)), members.next_look(group.now))
            }
            None => (group.timed_out(), Some(Instant::now())),
        };
        metrics::observe_group_pass(&status.conditions[1].reason, began.elapsed());
        if let Some(gauges) = &memory.gauges {
            gauges.set(&gauges::count(&status.resource_statuses, members, group.now));
        }
        if let Some(turn) = memory.pace.postpone(status != pass.status, Instant::now()) {
            members.mute(true);
            return Ok(Next::At(turn));
        }
        pass.status = status;
        pass.save().await?;
        Ok(Next::earliest([next]))
    }

    /// `None` if the time limit was reached.
    async fn refresh(
        &self,
        pass: &mut Pass,
        members: &mut Members,
        show_start_at: Instant,
    ) -> Result<Option<Refreshed>, manager::Error> {
        let deadline = Instant::now() + time_limit(&pass.spec);
        let only_namespace = confinement(pass).filter(|_| self.no_cross_namespace_refs).map(String::from);
        let mut refresh =
            pin!(members.refresh(&self.cluster, &self.lists, pass.waker(), only_namespace.as_deref()));
        let mut early = None;
        if is_new_generation(pass) {
            early = timeout_at(show_start_at, &mut refresh).await.ok();
            if early != Some(Refreshed::Wholly) && Instant::now() >= show_start_at {
                pass.status = group_of(pass).started();
                pass.save_if_current().await?;
            }
        }
        Ok(if early.is_some() { early } else { timeout_at(deadline, refresh).await.ok() })
    }
}

fn is_new_generation(pass: &Pass) -> bool {
    pass.status.observed_generation != pass.metadata().generation
}

fn group_of(pass: &Pass) -> Group<'_> {
    Group {
        members: pass.spec.resources.len() + pass.spec.subgroups.len(),
        generation: pass.metadata().generation,
        inventory_id: pass.label(INVENTORY_ID_LABEL).unwrap_or_default(),
        confined_to: confinement(pass),
        stored: &pass.status,
        now: Timestamp::now(),
    }
}

/// Only administrators make groups in Config Sync's own namespace.
fn confinement(pass: &Pass) -> Option<&str> {
    Some(&*pass.key().namespace).filter(|namespace| *namespace != SYSTEM_NAMESPACE)
}

fn time_limit(spec: &ResourceGroupSpec) -> Duration {
    let members = (spec.resources.len() + spec.subgroups.len()) as u64;
    Duration::from_secs((30 * (1 + members / 500)).min(300))
}
