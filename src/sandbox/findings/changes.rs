//! What the step from one revision to the next did to the API server.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::faults::Fault;
use super::place::Clue;
use super::{Findings, Outcome, Verdict};
use crate::api::conditions::{PRUNE_HELD, PRUNE_WAITING};
use crate::api::names::{KUSTOMIZE_GROUP, OWNER_NAME_LABEL, OWNER_NAMESPACE_LABEL, REQUESTED_AT};
use crate::listing::abridged;
use crate::manifest::ObjectId;
use crate::redact::Secrets;
use crate::report::Hold;
use crate::report::changes::{Action, Change, Changes, FieldChange, Secrecy, Section};
use crate::report::text::masked;
use crate::sandbox::mirror::Live;
use crate::sandbox::plan::Plan;
use crate::sandbox::progress::conditions;
use crate::sandbox::{Error, Objects, id_of, items, text};

const READS_AT_ONCE: usize = 16;
const NAMES_SHOWN: usize = 10;

/// The marks that the controller and the sandbox leave on objects.
const NOT_OF_THE_CHANGE: [&str; 3] = [OWNER_NAME_LABEL, OWNER_NAMESPACE_LABEL, REQUESTED_AT];

/// Each object with its API version and a Kustomization that lists it.
type Inventories = BTreeMap<ObjectId, (String, ObjectId)>;

/// The cluster at the earlier revision.
pub struct Baseline {
    plan: Arc<Plan>,
    listed: Inventories,
    /// Those that the next revision renders otherwise, or not at all.
    objects: BTreeMap<ObjectId, Value>,
    volumes: Vec<Value>,
    /// The Kustomizations that had failed.
    failed: Vec<ObjectId>,
}

/// The cluster at the later revision.
struct Now<'a> {
    plan: &'a Plan,
    live: &'a Live,
    listed: Inventories,
    objects: BTreeMap<ObjectId, Value>,
}

impl Baseline {
    pub async fn take(
        api: &Objects,
        plan: Arc<Plan>,
        next: &Plan,
        live: &Live,
        findings: &Findings,
    ) -> Result<Self, Error> {
        let listed = inventories(live);
        let objects = read(api, &listed, |id| differs(id, &plan, next)).await?;
        let failed = findings.kustomizations.iter().filter(|it| it.verdict == Verdict::Failed);
        let failed = failed.map(|outcome| outcome.id.clone()).collect();
        Ok(Self { plan, listed, objects, volumes: volumes(api).await?, failed })
    }

    pub async fn changes(&self, api: &Objects, plan: &Plan, live: &Live) -> Result<Changes, Error> {
        let listed = inventories(live);
        let is_touched = |id: &ObjectId| self.objects.contains_key(id) || !listed.contains_key(id);
        let touched = Vec::from_iter(self.listed.iter().filter(|(id, _)| is_touched(id)));
        let now = Now { plan, live, objects: read(api, &self.listed, is_touched).await?, listed };
        let owners = live.keys().filter(|id| id.group == KUSTOMIZE_GROUP);
        let mut sections = BTreeMap::from_iter(owners.map(|owner| (owner.clone(), Vec::new())));
        for (id, (_, owner)) in now.listed.iter().filter(|(id, _)| !self.listed.contains_key(id)) {
            sections.entry(owner.clone()).or_default().push(Change::new(id.clone(), Action::Create, ""));
        }
        for (id, (_, lister)) in touched {
            let owner = self.objects.get(id).and_then(owner_of).unwrap_or_else(|| lister.clone());
            let change = self.change(id, &owner, &now);
            sections.entry(owner).or_default().extend(change);
        }
        sections.values_mut().flatten().for_each(Change::mask_names);
        let section = |(owner, changes)| Section {
            owner: masked(&owner),
            note: String::new(),
            changes,
            errors: vec![],
        };
        let mut changes = Changes::new(sections.into_iter().map(section));
        if !self.failed.is_empty() {
            let failed = abridged(&self.failed, NAMES_SHOWN, ", ");
            changes.notes.push(format!(
                "These failed at the earlier revision, so their objects may show as new: {failed}"
            ));
        }
        Ok(changes)
    }

    fn change(&self, id: &ObjectId, owner: &ObjectId, now: &Now) -> Option<Change> {
        let change = |action, note: &str| Change::new(id.clone(), action, note);
        let Some(after) = now.objects.get(id).filter(|it| !is_going(it)) else {
            return Some(change(Action::Prune, ""));
        };
        let heir = owner_of(after).filter(|heir| heir != owner);
        if heir.is_none() && !now.listed.contains_key(id) {
            return Some(change(Action::Release, "it stays in the cluster"));
        }
        if heir.is_none() && now.plan.object(id).is_none() {
            return Some(change(Action::Hold, &why_held(id, now.live.get(owner)?)?));
        }
        let before = self.objects.get(id)?;
        let mut fields = self.fields(id, before, after, now.plan);
        fields.retain(|it| !NOT_OF_THE_CHANGE.iter().any(|key| it.path.ends_with(key)));
        let change = match heir {
            _ if before["metadata"]["uid"] != after["metadata"]["uid"] => change(Action::Recreate, ""),
            Some(heir) => change(Action::HandOver, &format!("to {heir}")),
            None if fields.is_empty() => return None,
            None => change(Action::Change, ""),
        };
        Some(Change { fields, ..change })
    }

    fn fields(&self, id: &ObjectId, before: &Value, after: &Value, plan: &Plan) -> Vec<FieldChange> {
        let mut secrets = Secrets::default();
        for plan in [&*self.plan, plan] {
            plan.object(id).into_iter().for_each(|(owner, _)| secrets.add_all(&plan.secrets_of(owner)));
        }
        let secrecy = Secrecy { secrets: &secrets, has_unknown_secrets: false };
        FieldChange::between(id, before.clone(), after.clone(), secrecy)
    }

    /// The claims and volumes whose data is gone, each at its place in the earlier revision.
    pub async fn lost_volumes(&self, api: &Objects, plan: &Plan, live: &Live) -> Result<Vec<Outcome>, Error> {
        let (now, namespaces) = (volumes(api).await?, api.list("v1", "Namespace", "").await?);
        // The contents of a Namespace go some seconds after it.
        let is_doomed = |it: &Value| {
            is_going(it)
                || namespaces
                    .iter()
                    .any(|ns| is_going(ns) && ns["metadata"]["name"] == it["metadata"]["namespace"])
        };
        // A Kustomization that builds only on the real cluster holds up deletes here that go ahead there.
        let pending = if live.values().map(Arc::as_ref).any(waits_for_a_build) {
            inventories(live)
        } else {
            Inventories::new()
        };
        let is_next = |it: &Value| {
            let namespace = ObjectId::new("", "Namespace", "", text(&it["metadata"]["namespace"]));
            [id_of(it), namespace].iter().any(|id| {
                pending.contains_key(id) && self.plan.object(id).is_some() && plan.object(id).is_none()
            })
        };
        let survivors = BTreeSet::from_iter(
            now.iter().filter(|it| !is_doomed(it) && !is_next(it)).map(|it| text(&it["metadata"]["uid"])),
        );
        let retained =
            self.volumes.iter().filter(|it| it["spec"]["persistentVolumeReclaimPolicy"] == "Retain");
        let retained = BTreeSet::from_iter(retained.map(|it| text(&it["metadata"]["name"])));
        let is_lost = |it: &&Value| {
            let volume = if it["kind"] == "PersistentVolume" {
                &it["metadata"]["name"]
            } else {
                &it["spec"]["volumeName"]
            };
            !survivors.contains(text(&it["metadata"]["uid"])) && !retained.contains(text(volume))
        };
        let cause = "the change deletes it, and its data with it. If that is meant, pass --allow-volume-loss";
        let outcome = |id: ObjectId| {
            Outcome::failed(&id, vec![Fault::of_object(&self.plan, &id, Clue::default(), cause)]).masked()
        };
        Ok(self.volumes.iter().filter(is_lost).map(id_of).map(outcome).collect())
    }
}

/// `None` if its owner holds nothing, and so only failed to get as far as pruning.
fn why_held(id: &ObjectId, owner: &Value) -> Option<String> {
    let (conditions, name) = (conditions(owner), id.to_string());
    let (held, waiting) = (conditions.get(PRUNE_HELD), conditions.get(PRUNE_WAITING));
    let mut groups = held.and_then(|it| Hold::parse(&it.message)).into_iter().flat_map(|hold| hold.groups);
    let hold = groups.find(|group| group.objects.contains(&name)).map(|group| group.because);
    let wait = || waiting?.message.split("; ").find_map(|it| it.strip_prefix(&name)?.strip_prefix(": "));
    held.or(waiting).map(|_| hold.unwrap_or_else(|| wait().unwrap_or_default().into()))
}

fn waits_for_a_build(owner: &Value) -> bool {
    conditions(owner).get(PRUNE_HELD).is_some_and(|hold| hold.message.contains("which fails to build"))
}

fn is_going(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

fn owner_of(object: &Value) -> Option<ObjectId> {
    let [namespace, name] =
        [OWNER_NAMESPACE_LABEL, OWNER_NAME_LABEL].map(|it| object["metadata"]["labels"][it].as_str());
    Some(ObjectId::new(KUSTOMIZE_GROUP, "Kustomization", namespace?, name?))
}

fn differs(id: &ObjectId, before: &Plan, after: &Plan) -> bool {
    let [before, after] = [before, after].map(|plan| plan.object(id).map(|(_, object)| object.hash));
    before != after || after.is_none()
}

fn inventories(live: &Live) -> Inventories {
    let mut listed = Inventories::new();
    for (owner, object) in live {
        for entry in items(&object["status"]["inventory"]["entries"]) {
            let Ok(id) = ObjectId::from_inventory_id(text(&entry["id"])) else { continue };
            let api_version =
                format!("{}/{}", id.group, text(&entry["v"])).trim_start_matches('/').to_owned();
            listed.insert(id, (api_version, owner.clone()));
        }
    }
    listed
}

/// Those that exist, of the listed objects that are wanted.
async fn read(
    api: &Objects,
    listed: &Inventories,
    is_wanted: impl Fn(&ObjectId) -> bool,
) -> Result<BTreeMap<ObjectId, Value>, Error> {
    let mut reads = Vec::new();
    for (id, (api_version, _)) in listed.iter().filter(|(id, _)| is_wanted(id)) {
        reads.push(async move {
            match api.get(api_version, &id.kind, &id.namespace, &id.name).await {
                // Its kind has gone too.
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
                Err(kube::Error::Discovery(_)) => Ok(None),
                found => found.map(|found| found.map(|object| (id.clone(), object))),
            }
        });
    }
    let found: Vec<_> = stream::iter(reads).buffer_unordered(READS_AT_ONCE).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

async fn volumes(api: &Objects) -> Result<Vec<Value>, Error> {
    let mut all = Vec::new();
    for kind in ["PersistentVolumeClaim", "PersistentVolume"] {
        for mut volume in api.list("v1", kind, "").await? {
            // The items of a list of a built-in kind lack these.
            (volume["apiVersion"], volume["kind"]) = ("v1".into(), kind.into());
            all.push(volume);
        }
    }
    Ok(all)
}
