//! Variables that a commit changes. Until they are applied, a build with the cluster's would not show what is
//! about to be wanted.

use std::collections::{HashMap, HashSet};

use super::Survey;
use super::directory::Link;
use super::family::Family;
use super::outline::{Outline, hashed};
use super::relatives::{Wish, is_about_to_be_pruned};
use crate::api::conditions::READY;
use crate::api::kustomization::{KustomizationSpec, KustomizationStatus};
use crate::cluster::Key;
use crate::controllers::kustomization::references::{
    Holder, Overrides, fetch_holder, holder_kind, variable_sources,
};

/// The variables to build with. The default is those of the cluster.
#[derive(Default)]
pub struct Stage {
    /// Variables may be rendered from variables, so each stage can lead to another.
    pub number: usize,
    pub overrides: Overrides,
}

impl Stage {
    pub fn removes_variables_of(&self, key: &Key, spec: &KustomizationSpec) -> bool {
        variable_sources(key, spec).iter().any(|it| self.overrides.get(it).is_some_and(|it| it.is_empty()))
    }
}

impl Survey<'_> {
    /// What the family's builds would change of the variables that we have read.
    pub(super) async fn upcoming_variables(&mut self, family: &Family) -> Overrides {
        let id = |(is_secret, key): &Holder| hashed(&holder_kind(*is_secret).id(key));
        let named = HashMap::<_, _>::from_iter(self.variables.keys().map(|it| (id(it), it.clone())));
        let (mut changed, mut rendered) = (Overrides::new(), HashSet::new());
        for (key, member) in family.members.iter().filter(|(_, it)| it.spec.kube_config.is_none()) {
            let Wish::Build(build) = &member.wish else { continue };
            for (holder, json) in build.holders.iter().filter_map(|(id, json)| Some((named.get(id)?, json))) {
                if is_about_to_be_pruned(self, family, key) {
                    break;
                }
                rendered.insert(holder);
                let manifest = serde_json::from_slice(json).unwrap_or_default();
                if let Some(entries) = self.variables[holder].after(&manifest)
                    && !self.has_settled(key, build, holder).await
                    && self.may_write(member.identity.as_ref(), &holder_kind(holder.0), &holder.1).await
                {
                    changed.insert(holder.clone(), entries.into());
                }
            }
        }
        for holder in self.variables.keys().filter(|holder| !rendered.contains(holder)) {
            if self.is_being_removed(family, holder).await {
                changed.insert(holder.clone(), Default::default());
            }
        }
        changed
    }

    /// Whether the build has been applied and has left the variables as we read them, as with an ignored field.
    async fn has_settled(&self, owner: &Key, build: &Outline, holder: &Holder) -> bool {
        let status = self.pass.siblings().last_shown(owner).and_then(|it| it.status().ok());
        let is_applied = status.is_some_and(|it: KustomizationStatus| {
            it.conditions.is_true(READY) && it.history.first().is_some_and(|run| run.digest == build.digest)
        });
        is_applied && !self.has_changed(holder).await
    }

    /// For one that is in no build. Operators copy owner labels to the Secrets that they make, so the inventory
    /// decides, unless that has moved on since the read.
    async fn is_being_removed(&self, family: &Family, holder: &Holder) -> bool {
        let Some(owner) = &self.variables[holder].pruned_by else { return false };
        let prunes = |spec: &KustomizationSpec| spec.prune && spec.kube_config.is_none();
        let has_dropped_it = match family.members.get(owner) {
            Some(member) => {
                prunes(&member.spec)
                    && (matches!(member.wish, Wish::Build(_)) || is_about_to_be_pruned(self, family, owner))
            }
            None => self.live.get(owner).is_some_and(|it| prunes(&it.spec) && it.is_being_deleted()),
        };
        let entry = holder_kind(holder.0).id(&holder.1).to_inventory_id();
        has_dropped_it && (self.live.has(owner, Link::Lists(&entry)) || self.has_changed(holder).await)
    }

    async fn has_changed(&self, holder: &Holder) -> bool {
        let (now, read) =
            (fetch_holder(&self.controller.cluster.client, holder).await, &self.variables[holder]);
        !now.is_ok_and(|now| now["metadata"]["resourceVersion"].as_str() == read.version.as_deref())
    }
}
