//! Builds of peers, shared by all who ask.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::outline::Outline;
use crate::api::kustomization::KustomizationSpec;
use crate::cluster::Key;
use crate::controllers::kustomization::memory::CacheEntry;
use crate::controllers::kustomization::problem::Problem;
use crate::controllers::kustomization::{Kustomizations, references};
use crate::source::ArtifactTree;

/// How long a result stands without another look at what nothing tells us of: rights, remote bases and
/// variables from many objects.
pub const FRESH_FOR: Duration = Duration::from_secs(2);
const KEPT_FOR: Duration = Duration::from_secs(600);

/// By Kustomization, and the stage of its variables.
#[derive(Default)]
pub struct PeerBuilds(Mutex<HashMap<(Key, usize), (Instant, SharedSlot)>>);

/// Locked while it is built.
type SharedSlot = Arc<tokio::sync::Mutex<Slot>>;

#[derive(Default)]
struct Slot {
    keys: Option<references::Keys>,
    last: Option<Last>,
    /// The renderer remembers a failure, and a build that has outrun its deadline.
    failure: Option<CacheEntry>,
}

/// What decides which objects a Kustomization renders.
#[derive(PartialEq)]
pub struct Recipe {
    pub spec: Arc<KustomizationSpec>,
    pub digest: String,
    /// The versions of the objects that hold its variables.
    pub variables: Vec<Option<String>>,
    pub overrides: references::Overrides,
}

struct Last {
    recipe: Recipe,
    /// Set if it follows a remote base.
    expiry: Option<Instant>,
    outline: Arc<Outline>,
}

impl PeerBuilds {
    pub async fn of(
        &self,
        controller: &Kustomizations,
        key: &Key,
        recipe: Recipe,
        stage: usize,
        tree: Arc<ArtifactTree>,
    ) -> Result<Arc<Outline>, Problem> {
        let stage = if recipe.overrides.is_empty() { 0 } else { stage };
        let slot = self.slot(key, stage);
        let mut slot = slot.lock().await;
        let stands = |last: &&Last| last.recipe == recipe && last.expiry.is_none_or(|it| Instant::now() < it);
        if let Some(last) = slot.last.as_ref().filter(stands) {
            return Ok(last.outline.clone());
        }
        let request =
            references::request(controller, key, &recipe.spec, &recipe.overrides, &mut slot.keys).await?;
        // One build serves the peer's own run too, if that makes the same request. Keyrings never compare equal.
        let is_shared = request.keyring.is_none()
            && stage == 0
            && controller.directory.get(key).is_some_and(|live| live.spec == recipe.spec)
            && controller.renderer.remembers(&key.to_string());
        let cache_key = if is_shared { key.to_string() } else { format!("peer {key} at stage {stage}") };
        if !is_shared && slot.failure.is_none() {
            slot.failure = Some(CacheEntry { renderer: controller.renderer.clone(), key: cache_key.clone() });
        }
        let build = controller.renderer.render(&cache_key, tree, &request).await.map_err(Problem::Build)?;
        slot.failure = None;
        let (outline, expiry) =
            (Arc::new(Outline::of(&build)), build.follows_remote.then(|| Instant::now() + FRESH_FOR));
        slot.last = Some(Last { recipe, expiry, outline: outline.clone() });
        Ok(outline)
    }

    pub fn forget_unused(&self, exists: impl Fn(&Key) -> bool) {
        self.0.lock().retain(|(key, stage), (used, _)| {
            used.elapsed() < if *stage == 0 && exists(key) { KEPT_FOR } else { FRESH_FOR }
        });
    }

    fn slot(&self, key: &Key, stage: usize) -> SharedSlot {
        let (mut slots, now) = (self.0.lock(), Instant::now());
        let (used, slot) = slots.entry((key.clone(), stage)).or_insert_with(|| (now, Arc::default()));
        *used = now;
        slot.clone()
    }
}
