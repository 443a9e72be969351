//! Puts a plan's stand-ins into the API server.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};

use super::mirror::Live;
use super::plan::kinds::{Served, is_permissive};
use super::plan::{Plan, StandIn, StandIns};
use super::{Error, Objects, ROOT, id_of, items, text};
use crate::api::names::APPLY_MANAGER;
use crate::manifest::ObjectId;

const RBAC_API: &str = "rbac.authorization.k8s.io/v1";
const AGGREGATION_DEADLINE: Duration = Duration::from_secs(60);

/// Those that Flux and its operator bind to cluster-admin.
const ADMIN_ACCOUNTS: [&str; 3] = ["kustomize-controller", "helm-controller", "flux-operator"];
const OTHER_ACCOUNTS: [&str; 2] = ["source-controller", "notification-controller"];

pub struct Provider {
    objects: Objects,
    /// The last form that was applied of each.
    applied: HashMap<ObjectId, Value>,
    has_seen_root: bool,
}

/// Before any CRD is installed, these are the built-in kinds.
pub async fn served_kinds(objects: &Objects) -> Result<Served, Error> {
    let mut served = BTreeSet::new();
    for group in kube::Discovery::new(objects.client()).run().await?.groups() {
        for (kind, _) in group.versions().flat_map(|version| group.versioned_resources(version)) {
            served.insert(ObjectId::new(&kind.group, &kind.kind, "", ""));
        }
    }
    Ok(Served(served))
}

/// What every sandbox has.
pub fn general_stand_ins() -> StandIns {
    let mut stand_ins = StandIns::default();
    stand_ins.add(
        StandIn::Flux,
        format!("Namespace/{ROOT} with its ServiceAccounts, and the CRDs of Kustomizations and sources"),
    );
    stand_ins.add(StandIn::Health, "every workload, Job, Pod and claim");
    stand_ins
}

impl Provider {
    pub fn new(objects: &Objects) -> Self {
        Self { objects: objects.clone(), applied: HashMap::new(), has_seen_root: false }
    }

    /// What has to exist before the plan's revision is published.
    pub async fn prepare(&mut self, plan: &Plan) -> Result<(), Error> {
        let definitions = Vec::from_iter(plan.definitions.iter().filter_map(|it| self.amended(it)));
        let outcomes = join_all(definitions.iter().map(|it| self.objects.define(it))).await;
        for (definition, outcome) in definitions.into_iter().zip(outcomes) {
            match outcome {
                Ok(()) => drop(self.applied.insert(id_of(&definition), definition)),
                // A manifest has a kind, group or version that no CRD can have, which its own apply will say.
                Err(Error::Api(kube::Error::Api(status)))
                    if status.code == 422 && is_permissive(&definition) => {}
                Err(Error::Api(error)) => {
                    return Err(Error::Definition(id_of(&definition).name, super::describe(&error)));
                }
                Err(error) => return Err(error),
            }
        }
        for name in &plan.namespaces {
            let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
            self.offer(&namespace).await?;
        }
        let groups = BTreeSet::from_iter(plan.definitions.iter().map(|it| text(&it["spec"]["group"])));
        for object in flux_access(&groups) {
            self.apply(&object).await?;
        }
        let has_tenants = plan.units.values().any(|unit| unit.spec.service_account_name.is_some());
        if has_tenants { self.await_aggregation(&groups).await } else { Ok(()) }
    }

    /// What can exist only in a namespace that the sync creates, and then the first Kustomization.
    /// Says whether the watch has shown that one yet.
    pub async fn keep_up(&mut self, plan: &Plan, live: &Live) -> Result<bool, Error> {
        let has_place = |id: &ObjectId| {
            plan.namespaces.contains(&id.namespace) || live.keys().any(|it| it.namespace == id.namespace)
        };
        for (id, object) in plan.variables.iter().chain(&plan.seeds).filter(|(id, _)| has_place(id)) {
            // After the first time, a seed is its Kustomization's to update.
            if !(plan.seeds.contains_key(id) && self.applied.contains_key(id)) {
                self.offer(object).await?;
            }
        }
        let root = &plan.root;
        let updates_itself = root.is_declared && self.applied.contains_key(&plan.root_id());
        if !updates_itself && !self.offer(&root.manifest).await? {
            self.apply(&root.plain_manifest).await?;
            self.applied.insert(plan.root_id(), root.manifest.clone());
        }
        self.has_seen_root |= live.contains_key(&plan.root_id());
        Ok(self.has_seen_root)
    }

    /// The CRD to apply, unless the installed one will do. That one's scope and versions must stay.
    fn amended(&self, wanted: &Value) -> Option<Value> {
        let Some(installed) = self.applied.get(&id_of(wanted)) else { return Some(wanted.clone()) };
        let mut versions = items(&installed["spec"]["versions"]).to_vec();
        for version in items(&wanted["spec"]["versions"]) {
            if versions.iter().all(|it| it["name"] != version["name"]) {
                versions.push(version.clone());
                versions.last_mut()?["storage"] = false.into();
            }
        }
        let mut amended = installed.clone();
        amended["spec"]["versions"] = versions.into();
        (amended != *installed).then_some(amended)
    }

    /// As the controller would, so that a manifest for the same object replaces all its fields.
    async fn apply(&mut self, object: &Value) -> kube::Result<()> {
        let id = id_of(object);
        if self.applied.get(&id) != Some(object) {
            self.objects.apply_as(APPLY_MANAGER, object).await?;
            self.applied.insert(id, object.clone());
        }
        Ok(())
    }

    /// Says whether the server took it. What it refuses comes from a manifest, and fails a Kustomization.
    async fn offer(&mut self, object: &Value) -> Result<bool, Error> {
        match self.apply(object).await {
            Ok(()) => Ok(true),
            Err(kube::Error::Api(_) | kube::Error::Discovery(_) | kube::Error::BuildRequest(_)) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Until kube-controller-manager has filled the role `admin`, its tenants have no rights.
    async fn await_aggregation(&self, groups: &BTreeSet<&str>) -> Result<(), Error> {
        let aggregated = async {
            loop {
                let role = self.objects.get(RBAC_API, "ClusterRole", "", "admin").await?.unwrap_or_default();
                let has = |test: &dyn Fn(&Value) -> bool| items(&role["rules"]).iter().any(test);
                let reads_pods = |rule: &Value| {
                    items(&rule["resources"]).contains(&"pods".into())
                        && items(&rule["verbs"]).contains(&"get".into())
                };
                if has(&|rule| rule["apiGroups"] == json!(groups)) && has(&reads_pods) {
                    return Ok(());
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        let timed_out = || Error::TimedOut("kube-controller-manager to aggregate the ClusterRoles".into());
        tokio::time::timeout(AGGREGATION_DEADLINE, aggregated).await.map_err(|_| timed_out())?
    }
}

/// Flux's ServiceAccounts, and the rights to custom kinds that it and operators add to `edit` and `admin`.
fn flux_access(groups: &BTreeSet<&str>) -> Vec<Value> {
    let account = |name| json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": ROOT, "name": name}});
    let subjects =
        ADMIN_ACCOUNTS.map(|name| json!({"kind": "ServiceAccount", "namespace": ROOT, "name": name}));
    let binding = json!({
        "apiVersion": RBAC_API,
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "lockstep-sandbox-reconciler"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": subjects,
    });
    let role = json!({
        "apiVersion": RBAC_API,
        "kind": "ClusterRole",
        "metadata": {"name": "lockstep-sandbox-edit", "labels": {"rbac.authorization.k8s.io/aggregate-to-edit": "true"}},
        "rules": [{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}],
    });
    ADMIN_ACCOUNTS.into_iter().chain(OTHER_ACCOUNTS).map(account).chain([binding, role]).collect()
}
