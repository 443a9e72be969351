//! Tokens that are still good, by the identity that they were issued to.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;
use zeroize::Zeroizing;

use super::{Result, aws, required};
use crate::metrics;

/// Assumed of a token that does not say how long it lasts.
pub const SHORT_LIFETIME: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Token {
    pub secret: Zeroizing<String>,
    /// What AWS issues besides the secret.
    pub aws: Option<aws::Session>,
    pub lifetime: Duration,
}

impl Token {
    pub fn new(fields: &Value, secret: &str, lifetime: &str) -> Result<Self> {
        let seconds = fields[lifetime].as_u64().or_else(|| fields[lifetime].as_str()?.parse().ok());
        let lifetime = seconds.filter(|&seconds| seconds > 0).map_or(SHORT_LIFETIME, Duration::from_secs);
        Ok(Self { secret: required(fields, secret)?.into(), aws: None, lifetime })
    }

    pub fn of_oauth(answer: &Value) -> Result<Self> {
        Self::new(answer, "access_token", "expires_in")
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Owner(u64);

impl Owner {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// Locked while its token is being issued, so that many files share one login.
type Slot = Arc<tokio::sync::Mutex<Option<(Token, Instant)>>>;

pub struct TokenCache {
    /// Oldest first.
    slots: Mutex<IndexMap<(Owner, String), Slot>>,
    capacity: usize,
    longest: Duration,
}

impl TokenCache {
    pub fn new(capacity: usize, longest: Duration) -> Self {
        Self { slots: Mutex::default(), capacity, longest }
    }

    pub async fn get(
        &self,
        owner: Owner,
        scope: String,
        operation: &'static str,
        issue: impl Future<Output = Result<Token>>,
    ) -> Result<Token> {
        let slot = self.slot(owner, scope);
        let mut held = slot.lock().await;
        let is_good =
            |(token, issued): &&(Token, Instant)| issued.elapsed() < self.longest.min(token.lifetime / 5 * 4);
        if let Some((token, _)) = held.as_ref().filter(is_good) {
            metrics::count_token_request(operation, true, true);
            return Ok(token.clone());
        }
        let issued = Instant::now();
        let token = issue.await;
        metrics::count_token_request(operation, false, token.is_ok());
        Ok(held.insert((token?, issued)).0.clone())
    }

    fn slot(&self, owner: Owner, scope: String) -> Slot {
        let mut slots = self.slots.lock();
        let before = slots.len();
        let slot = slots.entry((owner, scope)).or_default().clone();
        let evicted = slots.len() > self.capacity && slots.shift_remove_index(0).is_some();
        metrics::count_cached_tokens(before, slots.len(), evicted);
        slot
    }

    pub fn forget(&self, owner: Owner) {
        let mut slots = self.slots.lock();
        let before = slots.len();
        slots.retain(|(holder, _), _| *holder != owner);
        metrics::count_cached_tokens(before, slots.len(), false);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// What the cache gives when `fresh` would be issued, to last 100 s.
    async fn get(cache: &TokenCache, owner: Owner, fresh: &str) -> String {
        let issue = async { Token::of_oauth(&json!({"access_token": fresh, "expires_in": 100})) };
        cache.get(owner, "scope".into(), "test", issue).await.unwrap().secret.to_string()
    }

    #[tokio::test(start_paused = true)]
    async fn a_token_serves_only_its_owner_and_is_renewed_before_it_ends() {
        let (cache, owner) = (TokenCache::new(10, Duration::from_secs(3600)), Owner::new());
        assert_eq!(get(&cache, owner, "first").await, "first");
        assert_eq!(get(&cache, Owner::new(), "other").await, "other");
        tokio::time::advance(Duration::from_secs(79)).await;
        assert_eq!(get(&cache, owner, "second").await, "first");
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(get(&cache, owner, "second").await, "second");
    }

    #[tokio::test]
    async fn hits_and_misses_are_counted_for_the_object_that_asked_until_it_goes() {
        let (cache, owner) = (TokenCache::new(10, Duration::MAX), Owner::new());
        for _ in 0..3 {
            metrics::on_behalf_of("Kind", "space", "asker", get(&cache, owner, "token")).await;
        }
        for (event, count) in [("cache_miss", 1), ("cache_hit", 2)] {
            let labels = format!(
                r#"event_type="{event}",kind="Kind",name="asker",namespace="space",operation="test""#
            );
            let line = format!("gotk_token_cache_events_total{{{labels}}} {count}\n");
            assert!(metrics::encode().unwrap().contains(&line), "{line}");
        }
        metrics::forget_object("Kind", "space", "asker");
        assert!(!metrics::encode().unwrap().contains("asker"));
    }

    #[tokio::test]
    async fn a_size_or_duration_of_zero_keeps_nothing() {
        for cache in [TokenCache::new(0, Duration::MAX), TokenCache::new(10, Duration::ZERO)] {
            let owner = Owner::new();
            get(&cache, owner, "first").await;
            assert_eq!(get(&cache, owner, "second").await, "second");
        }
    }
}
