//! The verdict on each Kustomization, from its status and from what the plan knows of it.

pub mod changes;
mod faults;
mod place;
mod print;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

pub use print::Format;

use super::controllers::NOT_CHECKED;
use super::plan::{Plan, StandIns, Supply, source_id};
use super::progress::{Item, Progress, State};
use super::provider::general_stand_ins;
use crate::api::names::KUSTOMIZE_GROUP;
use crate::manifest::ObjectId;
use crate::redact;
use crate::report::changes::Changes;
use crate::report::text::masked;
use faults::Fault;
use place::Clue;

const DEPENDENCIES: Clue = Clue { field: "spec.dependsOn", text: "" };

/// By Kustomization, the lines of the controller's warnings about fields that it left out.
pub type UnknownFields = BTreeMap<ObjectId, BTreeSet<String>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Passed,
    NotChecked,
    Failed,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    #[serde(flatten)]
    pub id: ObjectId,
    pub verdict: Verdict,
    pub objects: usize,
    /// Why it has failed, or was not checked.
    pub causes: Vec<Fault>,
    pub stand_ins: StandIns,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    /// The folder that was synced.
    pub path: String,
    pub kustomizations: Vec<Outcome>,
    /// Sources and generators that have failed, and volumes that a change loses.
    pub other_failures: Vec<Outcome>,
    pub stand_ins: StandIns,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Changes>,
}

impl Outcome {
    fn failed(id: &ObjectId, causes: Vec<Fault>) -> Self {
        Self { id: id.clone(), verdict: Verdict::Failed, objects: 0, causes, stand_ins: StandIns::default() }
    }

    /// Without the secrets of the session, which any name may hold.
    fn masked(mut self) -> Self {
        self.id = masked(&self.id);
        self.causes.iter_mut().for_each(|fault| fault.cause = redact::outgoing(&fault.cause));
        for subjects in self.stand_ins.0.values_mut() {
            *subjects = subjects.iter().map(|subject| redact::outgoing(subject)).collect();
        }
        self
    }
}

fn remark(cause: impl Into<String>) -> Fault {
    Fault { place: None, cause: cause.into(), is_doubtful: true }
}

struct Judge<'a> {
    plan: &'a Plan,
    items: BTreeMap<&'a ObjectId, &'a Item>,
    unknown_fields: &'a UnknownFields,
}

impl Findings {
    pub fn of(entry: &str, plan: &Plan, progress: &Progress, unknown_fields: &UnknownFields) -> Self {
        let judge =
            Judge { plan, items: progress.items.iter().map(|it| (&it.id, it)).collect(), unknown_fields };
        let ids =
            plan.units.keys().chain(judge.items.keys().copied().filter(|id| id.group == KUSTOMIZE_GROUP));
        let kustomizations =
            Vec::from_iter(BTreeSet::from_iter(ids).into_iter().map(|id| judge.outcome(id).masked()));
        let mut stand_ins = general_stand_ins();
        kustomizations.iter().for_each(|outcome| stand_ins.include(&outcome.stand_ins));
        Self {
            path: format!("./{entry}"),
            kustomizations,
            other_failures: judge.failed_sources(),
            stand_ins,
            changes: None,
        }
    }

    pub fn count(&self, verdict: Verdict) -> usize {
        self.kustomizations.iter().filter(|outcome| outcome.verdict == verdict).count()
    }

    pub fn proves_anything(&self) -> bool {
        self.kustomizations.iter().any(|outcome| outcome.verdict == Verdict::Passed && outcome.objects > 0)
    }

    pub fn has_failures(&self) -> bool {
        self.count(Verdict::Failed) > 0 || !self.other_failures.is_empty()
    }
}

impl Judge<'_> {
    fn outcome(&self, id: &ObjectId) -> Outcome {
        let (unit, item) = (self.plan.units.get(id), self.items.get(id));
        let mut causes = self.causes(id);
        if let Some((unit, lines)) = unit.zip(self.unknown_fields.get(id)) {
            causes.extend(lines.iter().flat_map(|line| faults::of_unknown_fields(unit, line)));
        }
        let verdict = match causes.iter().map(|cause| cause.is_doubtful).min() {
            None => Verdict::Passed,
            Some(true) => Verdict::NotChecked,
            Some(false) => Verdict::Failed,
        };
        let stand_ins = unit.map(|unit| unit.stand_ins.clone()).unwrap_or_default();
        Outcome { id: id.clone(), verdict, objects: item.map_or(0, |item| item.objects), causes, stand_ins }
    }

    fn causes(&self, id: &ObjectId) -> Vec<Fault> {
        let unit = self.plan.units.get(id);
        if let Some(blocker) = self.blocker(id) {
            let mut chain = std::iter::successors(Some(blocker.clone()), |it| self.blocker(it))
                .take(self.plan.units.len());
            return vec![if self.items.contains_key(id) && chain.any(|it| it == *id) {
                let cause = format!("it waits for {blocker}, which cannot run before it");
                Fault::of_object(self.plan, id, DEPENDENCIES, cause)
            } else {
                remark(format!("it waits for {blocker}, which has not passed"))
            }];
        }
        let Some(item) = self.items.get(id) else { return vec![remark("it was never created")] };
        if let Some(cause) = unit.and_then(|unit| unit.dependency_fault.as_ref()) {
            return vec![Fault::of_object(self.plan, id, DEPENDENCIES, cause)];
        }
        match (item.state, unit.and_then(|unit| unit.excuse.as_ref())) {
            (State::Ready | State::Suspended, Some(excuse)) => vec![remark(excuse)],
            (State::Suspended, None) => vec![remark(&item.cause)],
            (State::Ready, None) => unit.iter().flat_map(|unit| &unit.doubts).map(remark).collect(),
            (State::InProgress, _) => {
                vec![Fault::of_object(
                    self.plan,
                    id,
                    Clue::default(),
                    format!("it did not finish: {}", item.cause),
                )]
            }
            (State::Failed, _) => {
                let mut faults = faults::of_failure(self.plan, id, &item.cause);
                for fault in faults.iter_mut().filter(|fault| fault.is_doubtful) {
                    fault.cause = format!(
                        "the real cluster has other values or settings, and may accept this: {}",
                        fault.cause
                    );
                }
                faults
            }
        }
    }

    /// What has kept it from running, if that is another's trouble.
    fn blocker(&self, id: &ObjectId) -> Option<ObjectId> {
        let is_ready = |id: &ObjectId| self.items.get(id).is_some_and(|item| item.state == State::Ready);
        let unit = self.plan.units.get(id)?;
        let Some(item) = self.items.get(id) else { return unit.parent.clone().filter(|it| !is_ready(it)) };
        let cause =
            Some(&item.cause).filter(|it| item.state == State::Failed && !it.contains("forms a cycle"))?;
        if let Some(dependency) = cause.strip_prefix("DependencyNotReady: dependency '") {
            let (namespace, name) = dependency.split_once('\'')?.0.split_once('/')?;
            let dependency = ObjectId::new(KUSTOMIZE_GROUP, "Kustomization", namespace, name);
            return Some(dependency).filter(|it| self.plan.units.contains_key(it) && !is_ready(it));
        }
        let source = source_id(id, &unit.spec);
        if !(cause.starts_with("ArtifactFailed") || cause.starts_with(NOT_CHECKED)) || is_ready(&source) {
            return None;
        }
        let maker_of = |object| self.plan.object(object).map(|(owner, _)| owner.clone());
        match self.plan.sources.get(&source)? {
            Supply::Broken { culprit, .. } => Some(culprit.clone()),
            Supply::Local { generator: Some(generator), .. } => {
                maker_of(generator).filter(|it| !is_ready(it))
            }
            Supply::Local { .. } => maker_of(&source).filter(|it| !is_ready(it)),
            Supply::Fetched(_) if !self.items.contains_key(&source) => maker_of(&source),
            Supply::Fetched(_) | Supply::Awaited => Some(source.clone()),
            Supply::Outside(_) | Supply::Missing => None,
        }
    }

    fn failed_sources(&self) -> Vec<Outcome> {
        let mut causes = BTreeMap::<_, BTreeSet<_>>::new();
        for item in
            self.items.values().filter(|it| it.id.group != KUSTOMIZE_GROUP && it.state == State::Failed)
        {
            causes.entry(&item.id).or_default().insert(&item.cause);
        }
        for supply in self.plan.sources.values() {
            if let Supply::Broken { culprit, cause } = supply {
                causes.entry(culprit).or_default().insert(cause);
            }
        }
        let outcome = |(id, causes): (&ObjectId, BTreeSet<&String>)| {
            let fault = |cause: &String| {
                let text = cause.split('"').nth(1).filter(|it| it.starts_with('@')).unwrap_or_default();
                Fault::of_object(self.plan, id, Clue { field: "spec", text }, cause)
            };
            Outcome::failed(id, causes.into_iter().map(fault).collect()).masked()
        };
        causes.into_iter().map(outcome).collect()
    }
}
