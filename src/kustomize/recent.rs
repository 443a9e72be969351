//! Results that the next overlay is likely to need again.

use std::cell::RefCell;
use std::collections::VecDeque;

use super::error::Result;

/// Keeps the last `N` that were used.
pub struct Recent<K, V, const N: usize>(RefCell<VecDeque<(K, V)>>);

impl<K, V, const N: usize> Default for Recent<K, V, N> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<K, V: Clone, const N: usize> Recent<K, V, N> {
    /// A failure is not kept.
    pub fn get_or_make<Q>(&self, key: &Q, make: impl FnOnce() -> Result<V>) -> Result<V>
    where
        Q: ToOwned<Owned = K> + ?Sized,
        K: PartialEq<Q>,
    {
        let mut entries = self.0.borrow_mut();
        let known = entries.iter().position(|(own, _)| own == key).and_then(|index| entries.remove(index));
        let (key, value) = match known {
            Some(entry) => entry,
            None => make().map(|value| (key.to_owned(), value))?,
        };
        entries.truncate(N - 1);
        entries.push_front((key, value.clone()));
        Ok(value)
    }
}
