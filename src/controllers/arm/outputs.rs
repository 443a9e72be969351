//! Copies values from Azure to Secrets and ConfigMaps that the object owns.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value, json};

use super::blueprint::Store;
use super::failure::Reason;
use super::plan::Plan;
use super::reader::{Reader, Stored};
use super::{FIELD_MANAGER, body};
use crate::cluster::{self, Key, Patch};
use crate::manager::mirror::{Failure, Step};
use crate::redact::Secrets;

/// The version of each destination when it was last looked at. Empty for one that was missing.
pub type Written = BTreeMap<Store, String>;

/// The `data` of each destination.
pub type Wanted<'a> = BTreeMap<&'a Store, Map<String, Value>>;

pub async fn are_disturbed(written: &Written, reader: &mut Reader<'_>) -> Result<bool, Failure> {
    for (store, version) in written {
        if reader.store(store).await?.as_ref().map_or("", Stored::version) != version {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Finds every value or fails, so that nothing is written in part. Each action is asked once.
pub async fn gather<'a>(plan: &'a Plan, live: &Value) -> Step<Wanted<'a>> {
    let (mut wanted, mut answers) = (Wanted::new(), BTreeMap::new());
    for output in &plan.outputs {
        let (document, origin) = match &output.action {
            None => (live, "the resource".into()),
            Some(action) => {
                let answer = match answers.entry(action) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => new.insert(plan.client.list(&plan.target, action).await?),
                };
                (&*answer, format!("the answer to {action}"))
            }
        };
        let missing = || Reason::OutputNotFound.because(format!("{origin} has nothing at {}", output.path));
        let value = body::find(document, &output.path).ok_or_else(missing)?;
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        let stored = if output.store.is_secret { BASE64_STANDARD.encode(text) } else { text };
        wanted.entry(&output.store).or_default().insert(output.key.clone(), stored.into());
    }
    Ok(wanted)
}

/// `owner` is a reference to the object.
pub async fn write(
    wanted: Wanted<'_>,
    owner: &Value,
    reader: &mut Reader<'_>,
    written: &mut Written,
) -> Step<()> {
    for (store, data) in wanted {
        let mut stored = reader.store(store).await?;
        let mut values = Secrets::default();
        data.values().filter(|_| store.is_secret).for_each(|value| values.add(value));
        let result = match &stored {
            Some(it) if !is_owned(it, owner) => {
                written.insert(store.clone(), it.version().into());
                let message =
                    format!("{store} exists and does not belong to this object, so it is left as it is");
                return Err(Reason::FailedWritingAdditionalKubernetesObjects.because(message).into());
            }
            Some(it) if it.object["data"].as_object() == Some(&data) => None,
            Some(it) => Some(replace(store, it, data, reader).await),
            None => Some(create(store, owner, data, reader).await),
        };
        if let Some(result) = result {
            result.map_err(|error| {
                Failure::unclassified(values.mask(&format!("cannot write {store}: {error}")))
            })?;
            stored = reader.store(store).await?;
        }
        written.insert(store.clone(), stored.as_ref().map_or("", Stored::version).into());
    }
    Ok(())
}

fn is_owned(stored: &Stored, owner: &Value) -> bool {
    let mut owners = stored.object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    owners.any(|reference| reference["uid"] == owner["uid"])
}

/// Fails if someone else has made it meanwhile.
async fn create(
    store: &Store,
    owner: &Value,
    data: Map<String, Value>,
    reader: &Reader<'_>,
) -> Result<(), cluster::Error> {
    let kind = store.kind();
    let metadata = json!({"name": store.name, "ownerReferences": [owner]});
    let object = json!({"apiVersion": "v1", "kind": kind.name, "metadata": metadata, "data": data});
    reader.cluster.client.create(&kind, reader.namespace, object.to_string().into(), false).await
}

/// Fails unless it is still the version whose owner was checked.
async fn replace(
    store: &Store,
    stored: &Stored,
    mut data: Map<String, Value>,
    reader: &Reader<'_>,
) -> Result<(), cluster::Error> {
    for key in stored.object["data"].as_object().into_iter().flat_map(Map::keys) {
        data.entry(key).or_insert(Value::Null);
    }
    let patch = json!({"metadata": {"resourceVersion": stored.version()}, "data": data});
    let (kind, key) = (store.kind(), Key::new(reader.namespace, &store.name));
    reader.cluster.client.patch::<Value>(&kind, &key, FIELD_MANAGER, Patch::Merge(&patch)).await.map(drop)
}
