//! The requests for one object that has left the build.

use std::sync::Arc;

use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::layers::Dependencies;
use super::plan::{self, Circumstances, Decision, HoldReason, Live, WaitReason};
use super::{Layering, PruneRules, Setback};
use crate::cluster::{Error, Key, Kind, Patch, Preconditions, Summary};
use crate::manifest::ObjectId;
use crate::redact;
use crate::sync::Target;

/// An object's controller may write its status between our read and our write.
const WRITE_TRIES: usize = 5;

pub struct Candidate {
    pub inventory_id: String,
    /// Empty for the preferred one.
    pub version: String,
    pub id: ObjectId,
}

/// An object that exists, and where it was read.
pub struct Found {
    pub kind: Arc<Kind>,
    pub key: Key,
    pub live: Live,
    pub summary: Summary,
    pub owner: Option<ObjectId>,
    pub finalizers: Vec<String>,
    /// With its Namespace and its CRD. Empty unless objects go in layers.
    pub dependencies: Dependencies,
    /// The patch of `metadata` for one of ours, should it be kept.
    disowning: Option<Value>,
}

pub enum Outcome {
    Gone,
    Released,
    /// With whether this run deleted it.
    Terminating(Box<Found>, bool),
    Waits(WaitReason),
    MovesTo(ObjectId),
    Held(HoldReason),
}

impl Candidate {
    pub async fn read(
        &self,
        target: &Target<'_>,
        rules: PruneRules<'_>,
        since: Instant,
    ) -> Result<Option<Found>, Setback> {
        let version = Some(&*self.version).filter(|version| !version.is_empty());
        let answer = read(target, &self.id, version, rules.layering, since).await;
        answer.map_err(|error| Setback::Request("query", error))
    }

    pub async fn carry_out(
        &self,
        target: &Target<'_>,
        mut found: Option<Found>,
        circumstances: &Circumstances,
        rules: PruneRules<'_>,
    ) -> Result<Outcome, Setback> {
        let mut tries = 1;
        loop {
            let decision = plan::decide(found.as_ref().map(|found| &found.live), circumstances);
            let Some(object) = found else { return Ok(Outcome::Gone) };
            let uid = object.live.version.uid.clone();
            match object.act(target, decision, rules).await {
                Err(Setback::Request(_, error)) if error.is_conflict() && tries < WRITE_TRIES => tries += 1,
                outcome => return outcome,
            }
            // Another object of the same name was not there when the order was worked out.
            let is_planned = |fresh: &Found| rules.layering.is_none() || fresh.live.version.uid == uid;
            found = self.read(target, rules, Instant::now()).await?.filter(is_planned);
        }
    }
}

/// `None` only if the server says that the object, or its whole kind, is gone.
pub async fn read(
    target: &Target<'_>,
    id: &ObjectId,
    version: Option<&str>,
    layering: Option<Layering>,
    since: Instant,
) -> Result<Option<Found>, Error> {
    let discovery = &target.cluster.discovery;
    let read_at = async |kind: Arc<Kind>| {
        let key = kind.key(&id.namespace, &id.name);
        if !kind.can_hold(&key) {
            return Ok(None);
        }
        let object = target.cluster.client.get(&kind, &key).await?;
        Ok::<_, Error>(object.map(|object| Found::new(target, kind, key, object, layering)))
    };
    let at_known_version =
        async { read_at(discovery.find(&id.group, &id.kind, version, since).await?).await };
    match at_known_version.await {
        Err(error) if error.is_unserved_path() || matches!(error, Error::NotServed { .. }) => {
            match discovery.find_unless_gone(&id.group, &id.kind, since).await? {
                Some(kind) => read_at(kind).await,
                None => Ok(None),
            }
        }
        answer => answer,
    }
}

pub async fn release(target: &Target<'_>, id: &ObjectId) -> Result<(), Error> {
    match read(target, id, None, None, Instant::now()).await? {
        Some(found) => found.disown(target).await.map(drop),
        None => Ok(()),
    }
}

impl Found {
    fn new(
        target: &Target<'_>,
        kind: Arc<Kind>,
        key: Key,
        object: Value,
        layering: Option<Layering>,
    ) -> Self {
        let (us, id, metadata) = (&target.owner, kind.id(&key), &object["metadata"]);
        let (version, is_ours, mut switches) =
            (Preconditions::of(&object), us.owns(&object), us.switches(&object));
        switches.never_prune |=
            id.is("", "Namespace") && us.dialect.deletion.protected_namespaces.contains(&&*id.name);
        let disowning = is_ours.then(|| (us.dialect.deletion.disown)(&us.id, metadata));
        let dependencies = layering.map(|layering| {
            let mut dependencies = (layering.read_dependencies)(&id, metadata);
            let definition = Kind::custom_resource_definition().id(&kind.definition());
            dependencies.targets.extend([ObjectId::new("", "Namespace", "", &id.namespace), definition]);
            dependencies
        });
        let owner = us.dialects().find_map(|dialect| (dialect.read_owner)(metadata));
        let other_owner = us.dialect.neighbours.iter().find_map(|dialect| (dialect.read_owner)(metadata));
        // A Namespace has some in its spec.
        let lists = [&metadata["finalizers"], &object["spec"]["finalizers"]].map(Value::as_array);
        let finalizers =
            lists.into_iter().flatten().flatten().filter_map(Value::as_str).map(String::from).collect();
        let summary = Summary::new(&kind, object);
        let live = Live { version, is_ours, other_owner, terminating: summary.terminating, switches };
        Self {
            kind,
            key,
            live,
            summary,
            owner,
            finalizers,
            dependencies: dependencies.unwrap_or_default(),
            disowning: disowning.flatten(),
        }
    }

    async fn act(
        mut self,
        target: &Target<'_>,
        decision: Decision,
        rules: PruneRules<'_>,
    ) -> Result<Outcome, Setback> {
        match decision {
            Decision::Forget => Ok(Outcome::Gone),
            // It may also be released because it is still desired, under another id.
            Decision::Release if !self.live.switches.never_prune => Ok(Outcome::Released),
            Decision::Release => {
                self.disown(target).await.map_err(|error| Setback::Request("release", error))
            }
            Decision::Cede => {
                let labels = target.owner.dialect.owner_labels.iter().map(|label| (*label, Value::Null));
                self.disowning.get_or_insert_with(|| json!({"labels": Value::from_iter(labels)}));
                self.disown(target).await.map_err(|error| Setback::Request("release", error))
            }
            Decision::Hold(reason) => Ok(Outcome::Held(reason)),
            Decision::Skip(cause) => Err(Setback::Skipped(cause)),
            Decision::HandOver(peer) => Ok(Outcome::MovesTo(peer)),
            Decision::Wait(reason) => Ok(Outcome::Waits(reason)),
            Decision::AwaitTermination => Ok(Outcome::Terminating(self.into(), false)),
            Decision::Delete(only_if) => {
                let answer =
                    target.cluster.client.delete(&self.kind, &self.key, &only_if, rules.propagation).await;
                if answer.as_ref().is_err_and(|error| !error.is_conflict()) {
                    self.learn_secrets(target).await;
                }
                Ok(match answer.map_err(|error| Setback::Request("delete", error))? {
                    Some(lingering) => Outcome::Terminating(
                        Self::new(target, self.kind, self.key, lingering, None).into(),
                        true,
                    ),
                    None => Outcome::Gone,
                })
            }
        }
    }

    /// A refusal to delete a Secret may quote its values, which no build has any more.
    async fn learn_secrets(&self, target: &Target<'_>) {
        if self.kind.id(&self.key).is("", "Secret")
            && let Ok(Some(live)) = target.cluster.client.get(&self.kind, &self.key).await
        {
            redact::learn_from_live(&Value::Null, &live);
        }
    }

    /// Only the version that was read is stripped: a later one may be another owner's.
    async fn disown(self, target: &Target<'_>) -> Result<Outcome, Error> {
        let Some(mut metadata) = self.disowning else { return Ok(Outcome::Released) };
        metadata["resourceVersion"] = self.live.version.resource_version.into();
        let (patch, manager) = (json!({"metadata": metadata}), target.owner.dialect.field_manager);
        match target.cluster.client.patch(&self.kind, &self.key, manager, Patch::Merge(&patch)).await {
            Err(error) if error.is_absent(&self.key.name) => Ok(Outcome::Gone),
            Err(Error::Rehearsal) => Ok(Outcome::Released),
            answer => answer.map(|IgnoredAny| Outcome::Released),
        }
    }
}
