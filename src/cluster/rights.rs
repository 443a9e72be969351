//! What an identity may write, as the server's authorizers see it.

use std::collections::HashMap;

use tokio::time::Instant;

use super::{Cluster, Error};
use crate::manifest::ObjectId;

impl Cluster {
    /// The objects that this identity may patch, and those that it may not, both in their order. Only the
    /// server's word is a refusal: a review that fails, if only for an expired token, says nothing of rights.
    pub async fn split_by_rights(&self, ids: Vec<ObjectId>) -> (Vec<ObjectId>, Vec<ObjectId>) {
        let (since, mut may_patch_all) = (Instant::now(), HashMap::new());
        let (mut allowed, mut refused) = (Vec::new(), Vec::new());
        for id in ids {
            let all = ObjectId { name: String::new(), ..id.clone() };
            if !may_patch_all.contains_key(&all) {
                may_patch_all.insert(all.clone(), self.may_patch(&all, since).await.unwrap_or(true));
            }
            let is_allowed = may_patch_all[&all] || self.may_patch(&id, since).await.unwrap_or(true);
            if is_allowed { &mut allowed } else { &mut refused }.push(id);
        }
        (allowed, refused)
    }

    /// An empty name stands for all of that kind and namespace.
    async fn may_patch(&self, id: &ObjectId, since: Instant) -> Result<bool, Error> {
        let kind = self.discovery.find(&id.group, &id.kind, None, since).await?;
        self.client.may_patch(&kind, &kind.key(&id.namespace, &id.name)).await
    }
}
