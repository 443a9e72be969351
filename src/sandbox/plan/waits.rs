//! Which health checks and dependencies can be awaited where no operator runs.

use std::collections::BTreeSet;

use super::kinds::{self, Served, is_of_flux, kind_of};
use super::{Plan, StandIn, Supply, Unit, doubt, is_near_miss, source_id};
use crate::api::kustomization::{Dependency, HealthCheck, KustomizationSpec};
use crate::api::names::{KUSTOMIZE_GROUP, SOURCE_GROUP};
use crate::health::CustomRules;
use crate::health::cel::DEFAULT_COST_LIMIT;
use crate::manifest::{ObjectId, split_api_version};
use crate::sandbox::{KUSTOMIZE_API, ROOT};
use crate::sync::is_custom;

fn is_kustomization(id: &ObjectId) -> bool {
    id.is(KUSTOMIZE_GROUP, "Kustomization")
}

fn needs_operator(id: &ObjectId) -> bool {
    is_custom(id) && !is_kustomization(id)
}

fn dependency_id(own: &ObjectId, dependency: &Dependency) -> ObjectId {
    let namespace = dependency.namespace.as_deref().filter(|it| !it.is_empty()).unwrap_or(&own.namespace);
    ObjectId::new(KUSTOMIZE_GROUP, "Kustomization", namespace, &dependency.name)
}

pub fn dependencies(own: &ObjectId, spec: &KustomizationSpec) -> impl Iterator<Item = ObjectId> {
    spec.depends_on.iter().map(|dependency| dependency_id(own, dependency))
}

fn checked_id(check: &HealthCheck) -> ObjectId {
    let api_version = check.api_version.as_deref().filter(|it| !it.is_empty()).unwrap_or("apps/v1");
    let namespace = check.namespace.as_deref().unwrap_or_default();
    ObjectId::new(split_api_version(api_version).0, &check.kind, namespace, &check.name)
}

impl Plan {
    pub(super) fn find_waits(&mut self, served: &Served) {
        for id in Vec::from_iter(self.units.keys().cloned()) {
            self.excuse_from_unseen_source(&id);
            self.waive_dependencies(&id);
            self.waive_health_checks(&id, served);
        }
    }

    fn excuse_from_unseen_source(&mut self, id: &ObjectId) {
        let source = source_id(id, &self.units[id].spec);
        if let (Some(Supply::Missing), Some(maker)) =
            (self.sources.get(&source), self.unseen_maker(id, &source))
        {
            self.units.entry(id.clone()).and_modify(|unit| unit.excuse = Some(doubt(&source, &maker)));
        }
    }

    fn waive_dependencies(&mut self, id: &ObjectId) {
        let spec = &self.units[id].spec;
        let absent = dependencies(id, spec).filter(|it| !self.units.contains_key(it));
        let absent = Vec::from_iter(absent.map(|it| (self.unseen_maker(id, &it), it)));
        let looping = dependencies(id, spec).find(|it| self.predecessors(it).contains_key(id));
        let Some(unit) = self.units.get_mut(id) else { return };
        let mut fault = looping.map(|it| format!("it depends on {it}, which cannot run before it"));
        for (maker, dependency) in absent {
            match maker {
                Some(maker) => {
                    unit.doubts.push(doubt(&dependency, &maker));
                    unit.waived.insert(dependency);
                }
                None => fault = Some(format!("it depends on {dependency}, which no manifest holds")),
            }
        }
        // Of the others, the controller says so.
        unit.dependency_fault = fault.filter(|_| unit.excuse.is_some() && !unit.spec.suspend);
    }

    fn waive_health_checks(&mut self, id: &ObjectId, served: &Served) {
        let Unit { spec, .. } = &self.units[id];
        let checks = spec.health_checks.iter().filter(|_| !spec.wait).map(checked_id);
        let (waived, kept): (BTreeSet<_>, _) = checks.partition(|check| self.waives(id, check, served));
        let hopeless_check = kept.into_iter().find(|check| self.object(check).is_none());
        // Only the reader can tell whether a chart creates an object that no manifest holds, so that is named.
        let subject =
            |it: &ObjectId| if self.object(it).is_some() { it.kind.to_string() } else { it.to_string() };
        let checked = Vec::from_iter(waived.iter().map(subject));
        let Some(unit) = self.units.get_mut(id) else { return };
        let awaited =
            unit.objects().iter().map(|it| &it.id).filter(|it| unit.spec.wait && needs_operator(it));
        for subject in BTreeSet::from_iter(awaited.map(|it| it.kind.to_string()).chain(checked)) {
            unit.stand_ins.add(StandIn::Health, subject);
        }
        if !unit.spec.health_check_exprs.is_empty() {
            unit.stand_ins.add(StandIn::Health, "whatever healthCheckExprs test");
        }
        unit.hopeless_check = hopeless_check;
        unit.waived.extend(waived);
    }

    fn waives(&self, user: &ObjectId, check: &ObjectId, served: &Served) -> bool {
        if self.object(check).is_some() || self.sources.contains_key(check) {
            // With no namespace the check fails at once, as it should.
            return needs_operator(check) && !(is_of_flux(check) && check.namespace.is_empty());
        }
        if self.unseen_maker(user, check).is_some() {
            return true;
        }
        if is_of_flux(check) || self.is_misspelt(check, served) {
            return false;
        }
        // A chart or an operator may create anything, and a cluster comes with workloads of its own.
        let predecessors = self.predecessors(user);
        let is_near = |owner: &ObjectId, object: &ObjectId| {
            object.namespace == check.namespace
                || predecessors.contains_key(owner)
                || self.lineage(owner).any(|ancestor| ancestor == user)
        };
        let mut makers = self.objects.iter().filter(|(id, _)| needs_operator(id) && id.group != SOURCE_GROUP);
        ["kube-system", ROOT].contains(&&*check.namespace)
            || makers.any(|(id, (owner, _))| is_near(owner, id))
    }

    /// Whether its kind cannot exist, or its kind, namespace or name is one slip away from a manifest's.
    fn is_misspelt(&self, check: &ObjectId, served: &Served) -> bool {
        let misses = |written: &str, known: BTreeSet<&str>| {
            !known.contains(written) && known.iter().any(|it| is_near_miss(written, it))
        };
        let (kind, ids) = (kind_of(check), || self.objects.keys());
        let known_kinds = BTreeSet::from_iter(ids().map(kind_of).chain(served.0.iter().cloned()));
        let namespaces = ids().map(|id| if id.is("", "Namespace") { &*id.name } else { &*id.namespace });
        // Charts and operators tend to name objects after their custom resource.
        let namesakes = ids().filter(|id| {
            id.namespace == check.namespace && (id.is(&check.group, &check.kind) || needs_operator(id))
        });
        (!is_custom(check) && !served.0.contains(&kind))
            || kinds::is_misspelt(&kind, &Vec::from_iter(known_kinds))
            || misses(&check.namespace, namespaces.chain(["kube-system", ROOT]).collect())
            || misses(&check.name, namesakes.map(|id| &*id.name).collect())
    }
}

impl Unit {
    /// `spec` without the waits that nothing here would end.
    pub fn without_endless_waits(&self, id: &ObjectId, spec: &KustomizationSpec) -> KustomizationSpec {
        let mut spec = spec.clone();
        spec.depends_on.retain(|it| !self.waived.contains(&dependency_id(id, it)));
        spec.health_checks.retain(|it| !self.waived.contains(&checked_id(it)));
        // The controller is left to report an expression that does not compile.
        if !spec.health_check_exprs.is_empty()
            && CustomRules::new(&spec.health_check_exprs, DEFAULT_COST_LIMIT).is_ok()
        {
            spec.health_check_exprs.clear();
        }
        if spec.wait && self.objects().iter().any(|it| needs_operator(&it.id)) {
            let check = |child: &ObjectId| HealthCheck {
                api_version: Some(KUSTOMIZE_API.into()),
                kind: child.kind.clone(),
                name: child.name.clone(),
                namespace: Some(child.namespace.clone()),
            };
            let children = self.objects().iter().map(|it| &it.id).filter(|it| is_kustomization(it));
            (spec.wait, spec.health_checks) = (false, children.map(check).collect());
        }
        spec
    }
}
