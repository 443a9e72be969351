//! A unit's objects, through HelmReleases and workloads down to Pods, each judged as a health check would.

use std::collections::{BTreeMap, HashMap, HashSet};

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::origin::{RELEASE_NAME_LABEL, RELEASE_NAMESPACE_LABEL};
use super::reader::id_of;
use super::{Error, Reader, Role, State, Unit, items, string};
use crate::api::config_sync::{MANAGED_BY, MANAGED_BY_LABEL};
use crate::api::kustomization::HealthExpressions;
use crate::api::names::{OWNER_NAME_LABEL, OWNER_NAMESPACE_LABEL};
use crate::health::{self, CustomRules, Status};
use crate::manifest::{ObjectId, split_api_version};
use crate::sync::pods_of;

/// From this many objects of a kind, one list is cheaper than a request for each.
const WORTH_A_LIST: usize = 8;

const WORKLOADS: [(&str, &str); 5] = [
    ("apps", "Deployment"),
    ("apps", "StatefulSet"),
    ("apps", "DaemonSet"),
    ("batch", "Job"),
    ("batch", "CronJob"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Other units are leaves.
    Own,
    /// Other Kustomizations and RSyncs are leaves.
    Releases,
    Whole,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Node {
    #[serde(flatten)]
    pub id: ObjectId,
    pub role: Option<Role>,
    pub state: State,
    /// Empty for one that is Ready.
    pub message: String,
    pub children: Vec<Node>,
}

impl Node {
    fn leaf(id: ObjectId, state: State, message: &str) -> Self {
        let message = if state == State::Ready { String::new() } else { message.into() };
        Self { role: Role::of(&id), id, state, message, children: Vec::new() }
    }

    /// Of it and all below it.
    pub fn worst(&self) -> State {
        self.children.iter().map(Self::worst).fold(self.state, State::min)
    }

    fn judged(id: ObjectId, object: &Value, rules: &CustomRules) -> Self {
        let verdict = match rules.for_kind(&id.group, &id.kind) {
            Some(rule) => rule.assess(object),
            None => health::assess(&id.group, &id.kind, object, Timestamp::now()),
        };
        let detail = if id.is("", "Pod") {
            health::troubled_pod(std::slice::from_ref(object)).map(|(_, trouble)| trouble)
        } else {
            health::trouble_of(object).map(|trouble| match verdict.reason.contains(&trouble) {
                true => verdict.reason.clone(),
                false => format!("{}: {trouble}", verdict.reason),
            })
        };
        let state = match verdict.status {
            // kstatus counts a Pod that has ended as current, however it ended.
            Status::Current if id.is("", "Pod") && object["status"]["phase"] == "Failed" => State::Failed,
            Status::Current => State::Ready,
            Status::InProgress => State::Progressing,
            Status::Failed => State::Failed,
            Status::Terminating => State::Terminating,
            Status::NotFound => State::Missing,
            Status::Unknown => State::Unknown,
        };
        Self::leaf(id, state, &detail.unwrap_or(verdict.reason))
    }
}

struct Walk<'a> {
    reader: &'a Reader,
    depth: Depth,
    /// Units may apply each other, or themselves.
    opened: Mutex<HashSet<ObjectId>>,
}

impl Reader {
    /// What a unit has applied.
    pub async fn inventory(&self, id: &ObjectId, object: &Value) -> Result<Vec<ObjectId>, Error> {
        if id.group == crate::api::rsync::GROUP {
            let group = self.get(&ObjectId::new("kpt.dev", "ResourceGroup", &id.namespace, &id.name)).await?;
            let group = group.unwrap_or_default();
            let members = items(&group["spec"]["resources"]).iter();
            return Ok(members.map(|it| named(string(&it["group"]), it)).collect());
        }
        let entries = items(&object["status"]["inventory"]["entries"]).iter();
        Ok(entries.filter_map(|it| ObjectId::from_inventory_id(string(&it["id"])).ok()).collect())
    }

    pub async fn tree(&self, id: &ObjectId, object: &Value, depth: Depth) -> Node {
        let walk = Walk { reader: self, depth, opened: Mutex::default() };
        walk.node(id.clone(), object, &CustomRules::default(), true).await
    }
}

impl Walk<'_> {
    fn node<'a>(
        &'a self,
        id: ObjectId,
        object: &'a Value,
        rules: &'a CustomRules,
        is_root: bool,
    ) -> BoxFuture<'a, Node> {
        async move {
            let Some(role) = Role::of(&id) else {
                let node = Node::judged(id, object, rules);
                let children = self.below_workload(&node.id, object).await;
                return with_children(node, children);
            };
            let unit = Unit::of(id.clone(), object);
            let is_in_reach = match self.depth {
                Depth::Own => is_root,
                Depth::Releases => is_root || role != Role::Applier,
                Depth::Whole => true,
            };
            let is_opened = is_in_reach && (role == Role::Chart || self.opened.lock().insert(id.clone()));
            let children = if is_opened { self.below_unit(&unit, object).await } else { Ok(Vec::new()) };
            with_children(Node::leaf(id, unit.state, &unit.message), children)
        }
        .boxed()
    }

    async fn read_node(&self, id: ObjectId, known: Option<&Value>, rules: &CustomRules) -> Node {
        if let Some(object) = known {
            return self.node(id, object, rules, false).await;
        }
        match self.reader.get(&id).await {
            Ok(Some(object)) => self.node(id, &object, rules, false).await,
            Ok(None) => Node::leaf(id, State::Missing, "it does not exist"),
            Err(error) => Node::leaf(id, State::Unknown, &error.to_string()),
        }
    }

    async fn below_unit(&self, unit: &Unit, object: &Value) -> Result<Vec<Node>, String> {
        let expressions = Vec::<HealthExpressions>::deserialize(&object["spec"]["healthCheckExprs"]);
        let rules = CustomRules::new(&expressions.unwrap_or_default(), health::cel::DEFAULT_COST_LIMIT);
        let (rules, mut nodes) = (rules.unwrap_or_default(), Vec::new());
        if let Some(source) =
            unit.chart.as_ref().or(unit.source.as_ref()).filter(|_| unit.role != Some(Role::Applier))
        {
            nodes.push(self.read_node(source.clone(), None, &rules).await);
        }
        let ids = self.members(unit, object).await.map_err(|error| error.to_string())?;
        if object["spec"]["kubeConfig"].is_object() {
            nodes
                .extend(ids.into_iter().map(|id| Node::leaf(id, State::Unknown, "it is in another cluster")));
            return Ok(nodes);
        }
        let known = self.listed(&ids, &marks_of(&unit.id)).await;
        let reads = Vec::from_iter(ids.iter().map(|id| self.read_node(id.clone(), known.get(id), &rules)));
        nodes.extend(join_all(reads).await);
        Ok(nodes)
    }

    /// What it has applied, and what else it waits for.
    async fn members(&self, unit: &Unit, object: &Value) -> Result<Vec<ObjectId>, Error> {
        let (id, spec) = (&unit.id, &object["spec"]);
        let mut ids = self.reader.inventory(id, object).await?;
        if unit.role == Some(Role::Release) && ids.is_empty() && spec["kubeConfig"].is_null() {
            // Older helm-controllers keep no inventory, and none has one before the first install has worked.
            let namespace = spec["targetNamespace"].as_str().unwrap_or(&id.namespace);
            for (group, kind) in WORKLOADS {
                ids.extend(
                    self.list(group, kind, namespace, &marks_of(id)).await?.into_iter().map(|(id, _)| id),
                );
            }
        }
        for check in items(&spec["healthChecks"]).iter().filter(|_| spec["wait"] != true) {
            let id = named(split_api_version(check["apiVersion"].as_str().unwrap_or("apps/v1")).0, check);
            ids.extend((!ids.contains(&id)).then_some(id));
        }
        Ok(ids)
    }

    /// Some of the objects. One that no list shows is asked for by name, which also tells why.
    async fn listed(&self, ids: &[ObjectId], marks: &str) -> HashMap<ObjectId, Value> {
        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        ids.iter().for_each(|id| by_kind.entry((&id.group, &id.kind)).or_default().push(id));
        let mut lists = Vec::new();
        for ids in by_kind.into_values().filter(|ids| ids.len() >= WORTH_A_LIST) {
            let is_in_one = ids.iter().all(|id| id.namespace == ids[0].namespace);
            lists.push(self.list(
                &ids[0].group,
                &ids[0].kind,
                if is_in_one { &ids[0].namespace } else { "" },
                marks,
            ));
        }
        join_all(lists).await.into_iter().flatten().flatten().collect()
    }

    async fn list(
        &self,
        group: &str,
        kind: &str,
        namespace: &str,
        labels: &str,
    ) -> Result<Vec<(ObjectId, Value)>, Error> {
        let Some(kind) = self.reader.kind(group, kind).await? else { return Ok(Vec::new()) };
        let listed = self.reader.cluster.client.list::<Value>(&kind, namespace, labels).await;
        let listed = listed.map_err(|error| Error::Unreadable(kind.plural.clone(), error))?;
        Ok(listed.into_iter().map(|object| (id_of(&kind, &object), object)).collect())
    }

    async fn below_workload(&self, id: &ObjectId, object: &Value) -> Result<Vec<Node>, String> {
        let rules = CustomRules::default();
        if id.is("batch", "CronJob") {
            let mut jobs = self.list("batch", "Job", &id.namespace, "").await.map_err(|it| it.to_string())?;
            let is_its = |reference: &Value| reference["uid"] == object["metadata"]["uid"];
            jobs.retain(|(_, job)| items(&job["metadata"]["ownerReferences"]).iter().any(is_its));
            // Earlier runs are history, whether or not they failed.
            let last = jobs
                .into_iter()
                .max_by_key(|(_, job)| string(&job["metadata"]["creationTimestamp"]).to_owned());
            let Some((id, job)) = last else { return Ok(Vec::new()) };
            return Ok(vec![self.node(id, &job, &rules, false).await]);
        }
        if !(id.is("apps", "ReplicaSet") || WORKLOADS.iter().any(|(group, kind)| id.is(group, kind))) {
            return Ok(Vec::new());
        }
        let pods = pods_of(&self.reader.cluster.client, object).await.ok_or("its Pods cannot be read")?;
        let node = |pod: &Value| {
            Node::judged(
                ObjectId::new("", "Pod", &id.namespace, string(&pod["metadata"]["name"])),
                pod,
                &rules,
            )
        };
        Ok(pods.iter().map(node).collect())
    }
}

fn named(group: &str, it: &Value) -> ObjectId {
    ObjectId::new(group, string(&it["kind"]), string(&it["namespace"]), string(&it["name"]))
}

fn with_children(node: Node, children: Result<Vec<Node>, String>) -> Node {
    match children {
        Ok(children) => Node { children, ..node },
        Err(problem) if node.message.is_empty() => Node { message: problem, ..node },
        Err(problem) => Node { message: format!("{} ({problem})", node.message), ..node },
    }
}

/// A label selector that the unit's objects match.
fn marks_of(ObjectId { kind, namespace, name, .. }: &ObjectId) -> String {
    match &**kind {
        "Kustomization" => format!("{OWNER_NAME_LABEL}={name},{OWNER_NAMESPACE_LABEL}={namespace}"),
        "HelmRelease" => format!("{RELEASE_NAME_LABEL}={name},{RELEASE_NAMESPACE_LABEL}={namespace}"),
        _ => format!("{MANAGED_BY_LABEL}={MANAGED_BY}"),
    }
}
