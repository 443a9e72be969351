//! The second phase for one object: the writes that its check called for.

use std::sync::Arc;

use bytes::Bytes;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::check::Preparation;
use super::{Failure, Target};
use crate::cluster::{Error, Fingerprint, Followed, Patch, Propagation, Summary};
use crate::manifest::Object;

/// The clean-up is made for one version of the object, and its controller may be writing status.
const CLEANUP_TRIES: usize = 5;

pub enum Written {
    Applied(Fingerprint),
    /// The object that it replaces has been deleted, but has not gone yet.
    AwaitsTermination,
}

pub async fn write(
    target: &Target<'_>,
    object: &Object,
    live: &mut Followed<Summary>,
    first: Option<Preparation>,
    body: &Bytes,
) -> Result<Written, Failure> {
    let (client, kind, key) = (&target.cluster.client, live.kind().clone(), live.key().clone());
    let failed = |step, error: Error| Failure::at_step(&kind.id(&key), step, &error);
    let mut labels = None;
    match first {
        None => {}
        Some(Preparation::OnlyRelabel(patch)) => labels = Some(patch),
        Some(Preparation::CleanUp) => {
            clean_up(target, object, live).await.map_err(|error| failed("clean-up", error))?
        }
        Some(Preparation::Delete(only_if)) => {
            if let Some(lingering) = client
                .delete(&kind, &key, &only_if, Propagation::Background)
                .await
                .map_err(|error| failed("delete", error))?
            {
                live.saw(Some(Arc::new(Summary::new(&kind, lingering))));
                return Ok(Written::AwaitsTermination);
            }
        }
    }
    let patch = labels.as_ref().map_or(Patch::Apply(body), Patch::Merge);
    let applied = client.patch(&kind, &key, target.owner.dialect.field_manager, patch).await;
    let summary = Summary::new(&kind, applied.map_err(|error| failed("apply", error))?);
    let fingerprint = summary.fingerprint;
    live.saw(Some(Arc::new(summary)));
    Ok(Written::Applied(fingerprint))
}

async fn clean_up(target: &Target<'_>, object: &Object, live: &Followed<Summary>) -> Result<(), Error> {
    let (client, kind, key) = (&target.cluster.client, live.kind(), live.key());
    let mut tries = 1;
    loop {
        let current: Option<Value> = client.get(kind, key).await?;
        let Some(patch) = current.and_then(|current| target.cleanup().patch(&current, || object.to_value()))
        else {
            return Ok(());
        };
        match client
            .patch::<IgnoredAny>(kind, key, target.owner.dialect.field_manager, Patch::Json(&patch))
            .await
        {
            Err(error) if error.is_conflict() && tries < CLEANUP_TRIES => tries += 1,
            outcome => return outcome.map(drop),
        }
    }
}
