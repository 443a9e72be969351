//! Turns a spec, and all that it refers to, into the request to send. Nothing here reaches Azure.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use jsonptr::PointerBuf;
use serde::Deserialize;
use serde_json::{Value, json};

use super::blueprint::{Blueprint, Output, Owner, Source, Store};
use super::failure::Reason;
use super::kinds::{self, Azure};
use super::policy::Policy;
use super::reader::{Reader, Stored};
use super::settings::ALLOWED_TYPES;
use super::{Memory, Operator, TRIGGERS, body, outputs};
use crate::api::arm::{ArmKind, RESOURCE_ID, Reference};
use crate::azure::{Client, ResourceId, ResourceType, Target};
use crate::manager::Pass;
use crate::manager::mirror::{self, Failure};
use crate::redact::{self, Secrets};

pub struct Plan {
    pub policy: Policy,
    pub client: Arc<Client>,
    pub target: Target,
    /// With the inputs filled in.
    pub body: Value,
    pub preserve: Vec<PointerBuf>,
    pub outputs: Vec<Output>,
    pub adopts: bool,
    owner_reference: Option<Value>,
    revision: String,
    are_outputs_disturbed: bool,
}

impl mirror::Plan for Plan {
    fn revision(&self) -> &str {
        &self.revision
    }

    fn needs_refresh(&self) -> bool {
        self.are_outputs_disturbed
    }
}

impl Operator {
    pub(super) async fn plan<K: Azure>(
        &self,
        pass: &mut Pass<K>,
        memory: &mut Memory,
    ) -> Result<Plan, Failure> {
        let managed = K::tracking(&mut pass.status).managed_id.clone();
        let mut blueprint =
            K::blueprint(&pass.key().name, &pass.spec).map_err(|it| Reason::InvalidSpec.because(it))?;
        blueprint.place.iter().try_for_each(|(kind, _)| self.check_type(kind))?;
        let policy = self.policy(pass, memory).await?;
        let identity = self.identity(pass, memory).await?;
        let reader = &mut self.reader(pass, &mut memory.subscriptions);
        let (id, owner_reference) = locate(&blueprint, &identity.client, reader, managed.is_some()).await?;
        check_id(&id, managed.as_deref(), &identity.client)?;
        // Versions stand for the values, since a stored hash of a secret invites guessing.
        let mut versions = vec![json!([
            pass.metadata().generation,
            format!("{policy:?}"),
            identity.version,
            id.to_string()
        ])];
        versions.extend(TRIGGERS.iter().map(|name| json!(pass.annotation(name))));
        if policy != Policy::Skip {
            versions.extend(fill(&mut blueprint, reader).await?);
        }
        let are_outputs_disturbed = outputs::are_disturbed(&memory.written, reader).await?;
        reader.forget_unread();
        let Blueprint { api_version, body, preserve, outputs, adopts, .. } = blueprint;
        Ok(Plan {
            policy,
            client: identity.client,
            target: Target { id, api_version },
            body,
            preserve,
            outputs,
            adopts,
            owner_reference,
            revision: blake3::hash(Value::from(versions).to_string().as_bytes()).to_hex()[..16].into(),
            are_outputs_disturbed,
        })
    }

    pub(super) fn check_type(&self, kind: &ResourceType) -> Result<(), Failure> {
        let refusal = || {
            Reason::TypeNotAllowed.because(format!("the controller's {ALLOWED_TYPES} does not list {kind}"))
        };
        self.settings.allows(kind).then_some(()).ok_or_else(refusal)
    }

    /// Learns what to mask in ARM's errors, as far as the inputs still exist.
    pub(super) async fn recall_secrets<K: Azure>(
        &self,
        pass: &mut Pass<K>,
        memory: &mut Memory,
    ) -> Result<(), Failure> {
        let inputs = K::blueprint(&pass.key().name, &pass.spec).map(|it| it.inputs).unwrap_or_default();
        let mut reader = self.reader(pass, &mut memory.subscriptions);
        for (_, source) in inputs {
            if let Source::Key(store @ Store { is_secret: true, .. }, key) = source
                && let Some(secret) = reader.store(&store).await?
            {
                secret.text(&key).inspect(|text| learn(text));
            }
        }
        Ok(())
    }
}

/// The id that the spec stands for, and the reference to its owner, if that is an object.
async fn locate(
    blueprint: &Blueprint,
    client: &Client,
    reader: &mut Reader<'_>,
    is_managed: bool,
) -> Result<(ResourceId, Option<Value>), Failure> {
    let Some((kind, owner)) = &blueprint.place else {
        return Ok((ResourceId::of_group(client.subscription().clone(), &blueprint.name), None));
    };
    let (parent, reference) = match owner {
        Owner::Id(id) => (Ok(id.clone()), None),
        Owner::Object(owner) => {
            // Once the resource is ours, a hiccup of the owner is no reason to stop looking after it.
            let (id, uid) = id_of(owner, reader, !is_managed, Reason::WaitingForOwner).await?;
            let kind = kinds::served(owner.kind);
            let reference =
                json!({"apiVersion": kind.api_version(), "kind": kind.name, "name": owner.name, "uid": uid});
            (id.parse(), Some(reference))
        }
    };
    let id = parent.and_then(|parent| parent.child(kind, &blueprint.name));
    Ok((id.map_err(|fault| Reason::InvalidSpec.because(format!("spec.owner: {fault}")))?, reference))
}

/// The ARM id and the UID of another object.
async fn id_of(
    other: &Reference,
    reader: &mut Reader<'_>,
    must_be_ready: bool,
    reason: Reason,
) -> Result<(String, String), Failure> {
    let fault = match reader.standing(other).await? {
        None => "does not exist",
        Some(standing) if standing.is_going => "is being deleted",
        Some(standing) => match standing.id.filter(|_| standing.is_ready || !must_be_ready) {
            Some(id) => return Ok((id, standing.uid)),
            None => "is not ready",
        },
    };
    Err(reason.because(format!("{:?} {} {fault}", other.kind, other.name)))
}

fn check_id(id: &ResourceId, managed: Option<&str>, client: &Client) -> Result<(), Failure> {
    let managed = managed.map(managed_id).transpose()?;
    for id in managed.iter().chain([id]) {
        client.check_subscription(id)?;
    }
    match managed {
        Some(managed) if managed != *id => Err(Reason::InvalidSpec.because(format!(
            "the spec stands for {id}, but this object manages {managed}: azureName, owner and type cannot change"
        ))),
        _ => Ok(()),
    }
}

pub fn managed_id(text: &str) -> Result<ResourceId, Failure> {
    text.parse().map_err(|fault| Reason::InvalidSpec.because(format!("status.managedId: {fault}")))
}

fn learn(secret: &str) {
    let mut secrets = Secrets::default();
    secrets.extend([secret.to_owned()]);
    redact::learn(&secrets);
}

/// Fills in every input or fails, and returns the version of each.
async fn fill(blueprint: &mut Blueprint, reader: &mut Reader<'_>) -> Result<Vec<Value>, Failure> {
    let (mut versions, mut stores) = (Vec::new(), BTreeMap::<&Store, Stored>::new());
    for (path, source) in &blueprint.inputs {
        let (value, version) = match source {
            Source::Id(other) => {
                let (id, _) = id_of(other, reader, false, Reason::ReferenceNotFound).await?;
                (id.clone(), id)
            }
            Source::Key(store, key) => {
                let reason = if store.is_secret { Reason::SecretNotFound } else { Reason::ConfigMapNotFound };
                let missing = |fault: &str| reason.because(format!("the input for {path}: {store} {fault}"));
                let stored = match stores.entry(store) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => {
                        new.insert(reader.store(store).await?.ok_or_else(|| missing("does not exist"))?)
                    }
                };
                let text =
                    stored.text(key).ok_or_else(|| missing(&format!("has no text under key {key:?}")))?;
                if store.is_secret {
                    learn(&text);
                }
                (text.to_string(), stored.version().into())
            }
        };
        body::set(&mut blueprint.body, path, value.into())
            .map_err(|fault| Reason::InvalidSpec.because(fault))?;
        versions.push(version.into());
    }
    Ok(versions)
}

impl Plan {
    /// The id's annotation and the owner reference, unless the object has both. A reference to an
    /// earlier owner goes, or deleting that one would delete this resource.
    pub fn missing_metadata<K: Azure>(&self, pass: &Pass<K>) -> Option<Value> {
        #[derive(Deserialize)]
        struct WithMetadata {
            metadata: Value,
        }
        let metadata = pass.decode::<WithMetadata>().map(|object| object.metadata).unwrap_or_default();
        let stored = metadata["ownerReferences"].as_array().cloned().unwrap_or_default();
        let is_of_ours = |reference: &Value| {
            let mut ours = [ArmKind::ResourceGroup, ArmKind::ArmResource].into_iter().map(kinds::served);
            K::KIND == ArmKind::ArmResource
                && ours.any(|kind| {
                    reference["apiVersion"] == kind.api_version() && reference["kind"] == kind.name
                })
        };
        let is_wanted =
            |reference: &Value| self.owner_reference.as_ref().is_some_and(|it| it["uid"] == reference["uid"]);
        let mut references = stored.clone();
        references.retain(|reference| !is_of_ours(reference) || is_wanted(reference));
        if !references.iter().any(is_wanted) {
            references.extend(self.owner_reference.clone());
        }
        let id = self.target.id.to_string();
        (references != stored || pass.annotation(RESOURCE_ID) != Some(&id))
            .then(|| json!({"annotations": {RESOURCE_ID: id}, "ownerReferences": references}))
    }
}
