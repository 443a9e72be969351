//! Builds of peers, shared by all who ask. When one commit makes every Kustomization prune, each is
//! built once, not once per neighbour.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::api::kustomization::KustomizationSpec;
use crate::cluster::Key;
use crate::controllers::kustomization::memory::CacheEntry;
use crate::controllers::kustomization::problem::Problem;
use crate::controllers::kustomization::{Kustomizations, references};
use crate::render::Rendered;
use crate::source::ArtifactTree;

/// How long a result stands without another look at its variables and keys.
const FRESH_FOR: Duration = Duration::from_secs(2);
const KEPT_FOR: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct PeerBuilds(Mutex<HashMap<Key, (Instant, SharedSlot)>>);

/// Locked while it is built.
type SharedSlot = Arc<tokio::sync::Mutex<Slot>>;

struct Slot {
    /// Apart from the peer's own entry, which may be for another spec or artifact.
    cache_entry: CacheEntry,
    keys: Option<references::Keys>,
    last: Option<Last>,
}

struct Last {
    spec: KustomizationSpec,
    digest: String,
    at: Instant,
    build: Arc<Rendered>,
}

impl PeerBuilds {
    pub async fn of(
        &self,
        controller: &Kustomizations,
        key: &Key,
        spec: &KustomizationSpec,
        digest: &str,
        tree: Arc<ArtifactTree>,
    ) -> Result<Arc<Rendered>, Problem> {
        let slot = self.slot(controller, key);
        let mut slot = slot.lock().await;
        let is_fresh =
            |last: &&Last| last.at.elapsed() < FRESH_FOR && last.digest == digest && last.spec == *spec;
        if let Some(last) = slot.last.as_ref().filter(is_fresh) {
            return Ok(last.build.clone());
        }

        let request = references::request(controller, key, spec, &mut slot.keys).await?;
        let build = controller
            .renderer
            .render(&slot.cache_entry.key, tree, &request)
            .await
            .map_err(Problem::Build)?;
        slot.last = Some(Last {
            spec: spec.clone(),
            digest: digest.into(),
            at: Instant::now(),
            build: build.clone(),
        });
        Ok(build)
    }

    pub fn forget_unused(&self, exists: impl Fn(&Key) -> bool) {
        self.0
            .lock()
            .retain(|key, (used, _)| used.elapsed() < if exists(key) { KEPT_FOR } else { FRESH_FOR });
    }

    fn slot(&self, controller: &Kustomizations, key: &Key) -> SharedSlot {
        let mut slots = self.0.lock();
        let (used, slot) = slots.entry(key.clone()).or_insert_with(|| {
            let cache_entry =
                CacheEntry { renderer: controller.renderer.clone(), key: format!("peer {key}") };
            (Instant::now(), Arc::new(Slot { cache_entry, keys: None, last: None }.into()))
        });
        *used = Instant::now();
        slot.clone()
    }
}
