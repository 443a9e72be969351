//! Where an object may be moving to: the Kustomizations with the same source or the same parent,
//! suspended and blocked ones too, and every Kustomization that they or we render, with the rendered
//! spec in place of the live one.
//!
//! Those with the source of an ancestor are built too, since one may be about to create a relative.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::directory::Link;
use super::family::Family;
use super::outline::{Outline, hashed};
use super::{AWAITING_OTHER_OWNERS, Survey, source_of};
use crate::api::conditions::{PRUNE_HELD, PRUNE_WAITING};
use crate::api::kustomization::KustomizationSpec;
use crate::cluster::{Key, Kind, LOCAL};
use crate::controllers::kustomization::references::{Overrides, holder_kind, variable_sources};
use crate::controllers::kustomization::source;

/// Variables may be rendered from variables, and even from themselves.
const MOST_UPCOMING_STAGES: usize = 4;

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
    /// With these, our own build is made anew too.
    upcoming: Option<&'s Overrides>,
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
    survey.controller.peer_builds.forget_unused(|key| survey.live.get(key).is_some());
    let (mut family, mut upcoming) = gather_stage(survey, &standpoint, None).await;
    // Our variables may have changed since we were built.
    let may_be_outdated = matches!(standpoint, Standpoint::Own(Some(_)))
        && !variable_sources(survey.pass.key(), &survey.pass.spec).is_empty();
    let mut has_news = may_be_outdated || !upcoming.is_empty();
    while has_news && family.upcoming.len() < MOST_UPCOMING_STAGES {
        let (stage, next) = gather_stage(survey, &standpoint, Some(&upcoming)).await;
        family.upcoming.push(stage);
        (has_news, upcoming) = (next != upcoming, next);
    }
    family
}

/// Also gives the variables that its builds would change.
async fn gather_stage(
    survey: &mut Survey<'_>,
    standpoint: &Standpoint,
    upcoming: Option<&Overrides>,
) -> (Family, Overrides) {
    let (sources, parent, (family, unread)) = (survey.sources(), survey.parent(), Default::default());
    let mut gathering = Gathering { survey, standpoint, upcoming, sources, parent, family, unread };
    for (key, spec, is_close) in gathering.seeds() {
        if !gathering.family.members.contains_key(&key) {
            let identity = gathering.survey.identity(&key, &spec);
            gathering.add(key, spec, identity, is_close).await;
            gathering.add_rendered().await;
        }
    }
    let Gathering { survey, family, .. } = gathering;
    let changed = changed_variables(survey, &family).await;
    (family.indexed(|family, key| is_about_to_be_pruned(survey, family, key)), changed)
}

/// A tenant's manifest counts only if the tenant may apply it.
async fn changed_variables(survey: &mut Survey<'_>, family: &Family) -> Overrides {
    let ids =
        survey.variables.keys().map(|holder| (hashed(&holder_kind(holder.0).id(&holder.1)), holder.clone()));
    let (named, mut changed) = (HashMap::<_, _>::from_iter(ids), Overrides::new());
    for member in family.members.values().filter(|member| member.spec.kube_config.is_none()) {
        let Wish::Build(build) = &member.wish else { continue };
        for (id, json) in &build.holders {
            let Some(holder) = named.get(id) else { continue };
            let manifest = serde_json::from_slice(json).unwrap_or_default();
            let Some(entries) = survey.variables[holder].after(&manifest) else { continue };
            if survey.may_write(member.identity.as_ref(), &holder_kind(holder.0), &holder.1).await {
                changed.insert(holder.clone(), entries);
            }
        }
    }
    changed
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
                (true, build.clone().filter(|_| self.upcoming.is_none()))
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
            let build = self.survey.build(&key, &spec, self.upcoming.unwrap_or(&Overrides::new())).await;
            build.map_or(Wish::Failed, Wish::Build)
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
    async fn may_write(&mut self, tenant: Option<&Key>, kind: &Kind, key: &Key) -> bool {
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
fn is_about_to_be_pruned(survey: &Survey<'_>, family: &Family, key: &Key) -> bool {
    let lineage = survey.lineage(key);
    let mut ancestors = lineage.windows(2).take_while(|pair| !family.rendered.contains(&pair[0]));
    let has_dropped_it = |parent: &Relative| parent.spec.prune && matches!(parent.wish, Wish::Build(_));
    ancestors.any(|pair| {
        survey.live.get(&pair[1]).is_some_and(|ancestor| ancestor.is_being_deleted())
            || family.members.get(&pair[1]).is_some_and(has_dropped_it)
    })
}
