//! Where an object may be moving to: the Kustomizations with the same source or the same parent,
//! suspended and blocked ones too, and every Kustomization that they or we render, with the rendered
//! spec in place of the live one.
//!
//! Those with the source of an ancestor are built too, since one may be about to create a relative.

use std::collections::VecDeque;
use std::sync::Arc;

use super::directory::Link;
use super::family::Family;
use super::outline::Outline;
use super::upcoming::Stage;
use super::{AWAITING_OTHER_OWNERS, Survey, source_of};
use crate::api::conditions::{PRUNE_HELD, PRUNE_WAITING};
use crate::api::kustomization::KustomizationSpec;
use crate::cluster::{Key, Kind, LOCAL};
use crate::controllers::kustomization::references::{Overrides, variable_sources};
use crate::controllers::kustomization::source;

/// Variables that are rendered from themselves may never come to rest.
const LAST_STAGE: usize = 4;

pub struct Relative {
    pub spec: Arc<KustomizationSpec>,
    /// The ServiceAccount that it acts as, or that would have to create it.
    pub identity: Option<Key>,
    /// One for the local cluster matters even if ours is another, since it may render one for ours.
    pub is_for_our_cluster: bool,
    /// If not, it only shares a source with an ancestor, and its failing to build holds nothing
    /// unless it is that ancestor.
    pub is_close: bool,
    pub wish: Wish,
}

pub enum Wish {
    Build(Arc<Outline>),
    /// What its inventory lists.
    Stored,
    /// Its build failed, or is in doubt.
    Failed,
    /// It has no artifact and no inventory, or must not be built.
    Unknown,
}

pub enum Standpoint {
    /// We count like any other.
    Shared,
    /// With our build, unless we are being deleted.
    Own(Option<Arc<Outline>>),
}

struct Gathering<'s, 'a> {
    survey: &'s mut Survey<'a>,
    standpoint: &'s Standpoint,
    stage: &'s Stage,
    sources: Vec<source::Name>,
    parent: Option<Key>,
    family: Family,
    /// Members whose builds have yet to be searched for Kustomizations.
    unread: VecDeque<Key>,
}

/// A member whose build holds a Kustomization.
struct Parent {
    key: Key,
    source: source::Name,
    tenant: Option<Key>,
    is_close: bool,
}

pub async fn gather(survey: &mut Survey<'_>, standpoint: Standpoint) -> Family {
    let mut stage = Stage::default();
    let (mut family, mut overrides) = gather_stage(survey, &standpoint, &stage).await;
    // Our variables may have changed since we were built.
    let may_be_outdated = matches!(standpoint, Standpoint::Own(Some(_)))
        && !variable_sources(survey.pass.key(), &survey.pass.spec).is_empty();
    while (overrides != stage.overrides || (may_be_outdated && stage.number == 0))
        && stage.number < LAST_STAGE
    {
        stage = Stage { number: stage.number + 1, overrides };
        let (later, next) = gather_stage(survey, &standpoint, &stage).await;
        family.later_stages.push(later);
        overrides = next;
    }
    family
}

/// Also gives the variables of the next stage.
async fn gather_stage(
    survey: &mut Survey<'_>,
    standpoint: &Standpoint,
    stage: &Stage,
) -> (Family, Overrides) {
    let (sources, parent, (family, unread)) = (survey.sources(), survey.parent(), Default::default());
    let mut gathering = Gathering { survey, standpoint, stage, sources, parent, family, unread };
    for (key, spec, is_close) in gathering.seeds() {
        if !gathering.family.members.contains_key(&key) {
            let identity = gathering.survey.identity(&key, &spec);
            gathering.add(key, spec, identity, is_close).await;
            gathering.add_rendered().await;
        }
    }
    let Gathering { survey, family, .. } = gathering;
    let changed = survey.upcoming_variables(&family).await;
    (family.indexed(|family, key| is_about_to_be_pruned(survey, family, key)), changed)
}

impl Gathering<'_, '_> {
    /// The live relatives, each with whether it is close.
    fn seeds(&mut self) -> Vec<(Key, Arc<KustomizationSpec>, bool)> {
        let (pass, mut seeds) = (self.survey.pass, Vec::new());
        for (key, it) in self.survey.live.all() {
            let is_us = matches!(self.standpoint, Standpoint::Own(_)) && *key == *pass.key();
            if !is_us
                && !it.is_being_deleted()
                && let Some(is_close) = self.closeness(&key, &it.spec)
            {
                seeds.push((Key::clone(&key), it.spec.clone(), is_close));
            }
        }
        if let Standpoint::Own(Some(_)) = self.standpoint {
            seeds.push((pass.key().clone(), pass.spec.clone(), true));
        }
        // Parents come first, or a spec that is about to be replaced would decide what the children are.
        seeds.sort_by_cached_key(|(key, ..)| self.survey.lineage(key).len());
        seeds
    }

    /// Whether it is close, if it is related at all.
    fn closeness(&mut self, key: &Key, spec: &KustomizationSpec) -> Option<bool> {
        let source = source_of(key, spec);
        if self.sources.first() == Some(&source) {
            return Some(true);
        }
        // Anyone can write a parent's labels on a Kustomization, but not the parent's inventory.
        let parents = self.survey.live.all_with(Link::Lists(&self.survey.id(key).to_inventory_id()));
        let is_close = parents.iter().any(|parent| Some(&**parent) == self.parent.as_ref());
        self.family.parents_that_count.extend(parents);
        (is_close || self.sources.contains(&source)).then_some(is_close)
    }

    async fn add(&mut self, key: Key, spec: Arc<KustomizationSpec>, identity: Option<Key>, is_close: bool) {
        if self.survey.is_refused(&key, &spec) {
            return;
        }
        let (is_us, own_build) = match &self.standpoint {
            Standpoint::Own(build) if key == *self.survey.pass.key() && spec == self.survey.pass.spec => {
                (true, build.clone().filter(|_| self.stage.number == 0))
            }
            _ => (false, None),
        };
        let is_for_our_cluster = is_us || self.survey.applies_to_our_cluster(&key, &spec).await;
        if !is_for_our_cluster && spec.kube_config.is_some() {
            return;
        }
        let wish = if let Some(build) = own_build {
            Wish::Build(build)
        } else if self.survey.artifact(&source_of(&key, &spec)).await.is_some() {
            match self.survey.build(&key, &spec, self.stage).await {
                Some(build) => Wish::Build(build),
                // A failure would hold the very Secret whose removal it foresees, for ever.
                None if self.stage.removes_variables_of(&key, &spec) => Wish::Stored,
                None => Wish::Failed,
            }
        } else if self.survey.live.get(&key).is_some_and(|live| live.has_inventory) {
            Wish::Stored
        } else {
            Wish::Unknown
        };
        self.insert(key, Relative { spec, identity, is_for_our_cluster, is_close, wish });
    }

    fn insert(&mut self, key: Key, relative: Relative) {
        // What a Kustomization renders into another cluster is not run here.
        self.unread.extend(relative.spec.kube_config.is_none().then(|| key.clone()));
        self.family.members.insert(key, relative);
    }

    /// Each Kustomization takes the first spec that is rendered for it, so this ends.
    async fn add_rendered(&mut self) {
        while let Some(key) = self.unread.pop_front() {
            let Some(Relative { spec, identity, is_close, wish: Wish::Build(build), .. }) =
                self.family.members.get(&key)
            else {
                continue;
            };
            let children = build.children.clone();
            let parent =
                Parent { source: source_of(&key, spec), tenant: identity.clone(), is_close: *is_close, key };
            for (key, spec) in children {
                self.add_child(&parent, key, spec).await;
            }
        }
    }

    /// One that is being deleted counts too: its parent will create it again.
    ///
    /// A tenant's build may hold a child that it has no right to create. Such a child gets none of the
    /// powers that its spec claims, and replaces nobody.
    async fn add_child(&mut self, parent: &Parent, key: Key, spec: Arc<KustomizationSpec>) {
        let Some(is_close) = parent.is_close.then_some(true).or_else(|| self.closeness(&key, &spec)) else {
            return;
        };
        let live = self.survey.live.get(&key);
        let own_live = live.as_ref().filter(|live| live.parent.as_ref() == Some(&parent.key));
        let kind = self.survey.pass.siblings().kind();
        let is_trusted = own_live.is_some_and(|live| live.spec == spec)
            || self.survey.may_write(parent.tenant.as_ref(), kind, &key).await;
        let is_anothers = !is_trusted && live.is_some() && own_live.is_none();
        let is_us_going = matches!(self.standpoint, Standpoint::Own(None)) && key == *self.survey.pass.key();
        if is_anothers
            || (is_us_going && !self.was_brought_back(parent))
            || !self.family.rendered.insert(key.clone())
            || self.family.members.get(&key).is_some_and(|it| it.spec == spec && it.is_close >= is_close)
        {
            return;
        }
        let identity = match live {
            _ if is_trusted => self.survey.identity(&key, &spec),
            Some(live) => self.survey.identity(&key, &live.spec),
            None => parent.tenant.clone(),
        };
        // Which of its objects are then kept would tell the tenant what the build has read.
        let reads_its_namespace = spec.post_build.is_some()
            || spec.decryption.is_some()
            || spec.kube_config.is_some()
            || self.survey.controller.options.no_cross_namespace_refs;
        let is_foreign = parent.tenant.as_ref().is_some_and(|it| it.namespace != key.namespace);
        if !is_trusted && is_foreign && reads_its_namespace {
            let is_for_our_cluster = spec.kube_config.is_none() == (self.survey.cluster.address() == LOCAL);
            let wish = Wish::Unknown;
            return self.insert(key, Relative { spec, identity, is_for_our_cluster, is_close, wish });
        }
        self.add(key, spec, identity, is_close).await;
    }

    /// We are being deleted, yet a parent renders us. Either someone has deleted us by hand, and means our
    /// objects to go, or the commit that removed us has since been reverted.
    fn was_brought_back(&self, parent: &Parent) -> bool {
        let (metadata, conditions) = (self.survey.pass.metadata(), &self.survey.pass.status.conditions);
        let waits = [
            conditions.get(PRUNE_HELD),
            conditions.get(PRUNE_WAITING).filter(|it| it.reason == AWAITING_OTHER_OWNERS),
        ];
        let has_waited =
            waits.into_iter().flatten().any(|it| it.observed_generation == Some(metadata.generation));
        let is_commit_later = || {
            let committed = self.survey.artifacts.get(&parent.source)?.as_ref()?.last_update_time;
            committed.until(metadata.deletion_timestamp.as_ref()?.parse().ok()?).filter(|gap| !gap.is_zero())
        };
        has_waited || is_commit_later().is_some()
    }
}

impl Survey<'_> {
    /// Without a tenant, it is the controller that writes.
    pub(super) async fn may_write(&mut self, tenant: Option<&Key>, kind: &Kind, key: &Key) -> bool {
        let Some(tenant) = tenant else { return true };
        let cluster = self.controller.cluster.as_service_account(&tenant.namespace, &tenant.name);
        let answer = cluster.client.may_patch(kind, key).await;
        // A tenant that may not even ask has no such right. Any other failure says nothing.
        if let Some(error) = answer.as_ref().err().filter(|error| !error.is_forbidden()) {
            self.unanswered.get_or_insert_with(|| {
                format!("cannot review the rights of ServiceAccount '{tenant}': {error}")
            });
        }
        answer.unwrap_or(false)
    }
}

/// One that is leaving Git, by itself or with an ancestor, has usually lost its folder too. Nothing
/// is moving there.
pub fn is_about_to_be_pruned(survey: &Survey<'_>, family: &Family, key: &Key) -> bool {
    let lineage = survey.lineage(key);
    let mut ancestors = lineage.windows(2).take_while(|pair| !family.rendered.contains(&pair[0]));
    let has_dropped_it = |parent: &Relative| parent.spec.prune && matches!(parent.wish, Wish::Build(_));
    ancestors.any(|pair| {
        survey.live.get(&pair[1]).is_some_and(|ancestor| ancestor.is_being_deleted())
            || family.members.get(&pair[1]).is_some_and(has_dropped_it)
    })
}
