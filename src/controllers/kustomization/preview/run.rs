//! The rehearsal of one Kustomization's run, or of its finalization.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::roster::{Member, Roster, spec_of};
use super::{Fate, Outlook, Preview};
use crate::api::kustomization::KustomizationSpec;
use crate::api::names::APPROVE_PRUNE;
use crate::cluster::{self, Cluster, Followed, Key, Kind, View, Whole};
use crate::controllers::kustomization::choices::Choices;
use crate::controllers::kustomization::dialect::stored_inventory;
use crate::controllers::kustomization::finalize::{awaits_approval, deletes_objects};
use crate::controllers::kustomization::peers::Survey;
use crate::controllers::kustomization::problem::Problem;
use crate::controllers::kustomization::refusal::refusal;
use crate::controllers::kustomization::{Pass, destination};
use crate::manager::Controller;
use crate::manifest::ObjectId;
use crate::redact;
use crate::render::Rendered;
use crate::sync::{Foreseen, Inventory, Ledger, Policy, PruneRules, Target};

impl Outlook {
    fn new(key: &Key, fate: Fate) -> Self {
        let (applied, unchecked, pruned, abandoned, problem, secrets) = Default::default();
        let (key, is_suspended, has_unknown_secrets) = (key.clone(), false, false);
        Self {
            key,
            fate,
            is_suspended,
            applied,
            unchecked,
            pruned,
            abandoned,
            problem,
            secrets,
            has_unknown_secrets,
            taken_with_unknown_secrets: HashSet::new(),
        }
    }

    fn abandon(&mut self, entries: &Inventory, why: &str) {
        let ids = entries.keys().filter_map(|id| ObjectId::from_inventory_id(id).ok());
        self.abandoned.extend(ids.map(|id| (id, why.into())));
    }

    /// What the checks have learnt of secrets in live objects is known only inside their scope.
    fn conclude(&mut self, outcome: Result<(), Problem>) {
        for (_, foreseen) in &mut self.applied {
            if let Foreseen::Failed(failure) = foreseen {
                failure.message = redact::quoted(&failure.message);
            }
        }
        self.problem =
            outcome.err().map(|problem| redact::outgoing(&problem.masked(redact::quoted).message()));
    }
}

impl Preview {
    pub(super) async fn foresee(&self, roster: &Roster, key: &Key, member: &Member) -> Outlook {
        let fate = if roster.live.contains_key(key) { Fate::Stays } else { Fate::IsCreated };
        let mut outlook = Outlook { is_suspended: member.spec.suspend, ..Outlook::new(key, fate) };
        let build = match &member.build {
            Ok(build) => build,
            Err(problem) => {
                return Outlook { problem: Some(roster.inherited(key, member).mask(problem)), ..outlook };
            }
        };
        redact::scope(async move {
            let outcome = self.run(roster, member, build, &mut outlook).await;
            outlook.conclude(outcome);
            outlook
        })
        .await
    }

    async fn run(
        &self,
        roster: &Roster,
        member: &Member,
        build: &Arc<Rendered>,
        outlook: &mut Outlook,
    ) -> Result<(), Problem> {
        let (controller, key) = (&self.controller, outlook.key.clone());
        let pass = self.pass(roster, &key, member.spec.clone(), member.declared.as_deref())?;
        refusal(&controller.options, &key.namespace, &pass.spec).map_or(Ok(()), Err)?;
        let choices = Choices::read(&controller.options, &pass, None).await?;
        self.learn_secrets(roster, member, outlook).await?;
        redact::learn(&outlook.secrets);

        let (cluster, mut stale) = self.connect(roster, &pass, outlook).await?;
        let (target, mut ledger) = (self.target(&pass, &cluster, choices.policy.clone()), Ledger::new(|| {}));
        ledger.set_desired(&build.objects, &target);
        outlook.applied = ledger.preview(&target).await;
        self.learn_from_former_owners(roster, outlook).await;
        excuse_the_unborn(roster, &cluster, outlook).await;
        // The inventory lacks the objects of kinds that are not served, which leave no entry stale.
        let desired: HashSet<_> = outlook.applied.iter().map(|(id, _)| id.to_inventory_id()).collect();
        stale.retain(|id, _| !desired.contains(id));
        if !pass.spec.prune {
            outlook.abandon(&stale, "spec.prune is off");
        } else if !stale.is_empty() {
            let mut survey = Survey::begin(controller, &pass, &target.cluster, Some(&member.artifact))?;
            let peers = survey.peers(Some(build), &stale).await?;
            let (build_is_suspect, approval) = (build.is_suspect(), pass.annotation(APPROVE_PRUNE));
            let rules =
                PruneRules { build_is_suspect, approval, peers: Some(&peers), ..PruneRules::default() };
            outlook.pruned = ledger.prune(&target, &stale, rules).await;
        }
        prune_failures(outlook)
    }

    pub(super) async fn foresee_deletion(&self, roster: &Roster, key: &Key) -> Outlook {
        let mut outlook = Outlook::new(key, Fate::IsDeleted);
        let outcome = self.finalize(roster, &mut outlook).await;
        outlook.conclude(outcome);
        outlook
    }

    async fn finalize(&self, roster: &Roster, outlook: &mut Outlook) -> Result<(), Problem> {
        let spec = roster.live.get(&outlook.key).and_then(|live| spec_of(live));
        let spec = spec.ok_or_else(|| Problem::InvalidSpec("its spec cannot be read".into()))?;
        // The names of its objects may hold them.
        outlook.secrets.extend(self.values(&outlook.key, &spec, true).await?);
        let pass = self.pass(roster, &outlook.key, spec.into(), None)?;
        if !deletes_objects(&pass.spec) {
            outlook
                .abandon(&stored_inventory(&pass.status), "its Kustomization deletes nothing when it goes");
            return Ok(());
        }
        let (cluster, inventory) = self.connect(roster, &pass, outlook).await?;
        let peers = Survey::begin(&self.controller, &pass, &cluster, None)?.peers(None, &inventory).await?;
        let approval = pass.annotation(APPROVE_PRUNE);
        let rules = PruneRules { approval, peers: Some(&peers), ..PruneRules::default() };
        let target = self.target(&pass, &cluster, Arc::default());
        outlook.pruned = Ledger::new(|| {}).prune(&target, &inventory, rules).await;
        let left_behind = outlook.pruned.held.take_if(|held| !awaits_approval(held));
        outlook.abandoned.extend(
            left_behind.into_iter().flat_map(|held| held.objects).map(|(id, why)| (id, why.to_string())),
        );
        prune_failures(outlook)
    }

    /// Over the Kustomization as it will be: the live one, with the annotations that its parent gives it.
    fn pass(
        &self,
        roster: &Roster,
        key: &Key,
        spec: Arc<KustomizationSpec>,
        declared: Option<&Value>,
    ) -> Result<Pass, Problem> {
        let build = || -> Result<Pass, cluster::Error> {
            let mut object =
                roster.live.get(key).map_or(Ok(json!({"metadata": {}})), |live| live.decode())?;
            for (name, value) in
                declared.and_then(|it| it["metadata"]["annotations"].as_object()).into_iter().flatten()
            {
                object["metadata"]["annotations"][name] = value.clone();
            }
            let loaded = Whole::of(self.siblings.kind(), serde_json::value::to_raw_value(&object)?)?;
            let followed = Followed::new(&self.siblings, key.clone(), |_, _| {});
            let (client, settings) = (&self.controller.cluster.client, self.controller.settings());
            Ok(Pass::rehearsal(client, settings, followed, loaded.into(), spec)?)
        };
        build().map_err(|error| Problem::InvalidSpec(error.to_string()))
    }

    /// Also gives the entries of the inventory that are in that cluster.
    async fn connect(
        &self,
        roster: &Roster,
        pass: &Pass,
        outlook: &mut Outlook,
    ) -> Result<(Cluster, Inventory), Problem> {
        let mut cluster = destination::connect(&self.controller, pass.key(), &pass.spec).await?;
        cluster.client = cluster.client.rehearsing();
        if !roster.is_worth_listing {
            cluster.watches.turn_off();
        }
        let is_described = destination::is_described_by_inventory(&self.controller, pass, &cluster).await;
        let mut inventory = stored_inventory(&pass.status);
        if !is_described.map_err(|error| Problem::Client(error.to_string()))? {
            outlook.abandon(
                &std::mem::take(&mut inventory),
                "it is in the cluster that spec.kubeConfig named before",
            );
        }
        Ok((cluster, inventory))
    }

    fn target(&self, pass: &Pass, cluster: &Cluster, policy: Arc<Policy>) -> Target<'_> {
        let mut target = self.controller.target(pass, cluster, policy);
        if self.is_as_caller {
            target.cluster = cluster.clone();
            target.home = target.home.map(|_| self.controller.cluster.clone());
        }
        target
    }
}

fn prune_failures(outlook: &Outlook) -> Result<(), Problem> {
    let failures = outlook.pruned.failures();
    if failures.is_empty() { Ok(()) } else { Err(Problem::Prune(failures)) }
}

/// A dry-run fails while the object's Namespace or kind is missing. If a build brings those, it is created.
async fn excuse_the_unborn(roster: &Roster, cluster: &Cluster, outlook: &mut Outlook) {
    let (since, mut is_missing) = (Instant::now(), HashMap::new());
    let namespaces = Kind { namespaced: false, ..Kind::namespaced::<Namespace>() };
    for (id, foreseen) in outlook.applied.iter_mut().filter(|(_, it)| matches!(it, Foreseen::Failed(_))) {
        if roster.namespaces.contains(&id.namespace) && !is_missing.contains_key(&id.namespace) {
            let answer = cluster.client.get::<Value>(&namespaces, &Key::new("", &id.namespace)).await;
            is_missing.insert(id.namespace.clone(), matches!(answer, Ok(None)));
        }
        let is_unborn = match cluster.discovery.find(&id.group, &id.kind, None, since).await {
            Ok(_) => is_missing.get(&id.namespace) == Some(&true),
            Err(cluster::Error::NotServed { .. }) => {
                roster.kinds.contains(&(id.group.clone(), id.kind.clone()))
            }
            Err(_) => false,
        };
        if is_unborn {
            *foreseen = Foreseen::Created;
            outlook.unchecked.insert(id.clone());
        }
    }
}
