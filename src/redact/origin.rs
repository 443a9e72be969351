//! Values that are secret because of where they came from, whatever object they end up in.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::ops::Bound;

use serde_json::Value;
use zeroize::Zeroize;

use super::{Indexed, SHORTEST_MASKED_INSIDE_WORDS, mask, spellings};

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secrets {
    values: HashSet<String>,
    /// The name after each `${` in the values.
    expressions: BTreeSet<String>,
    /// Names that anyone can read in Git or in a ConfigMap.
    public: HashSet<String>,
}

impl Secrets {
    /// Adds every scalar in `value`.
    pub fn add(&mut self, value: &Value) {
        self.extend(scalars(value));
    }

    /// Adds the scalars of `after` that `before` does not have.
    pub fn add_what_changed(&mut self, before: &Value, after: &Value) {
        let known: HashSet<_> = scalars(before).into_iter().collect();
        self.extend(scalars(after).into_iter().filter(|scalar| !known.contains(scalar)));
    }

    /// Adds a live Secret's values, and what a live object has under the keys where `desired` has a secret.
    pub fn add_from_live(&mut self, desired: &Value, live: &Value) {
        if live["apiVersion"] == "v1" && live["kind"] == "Secret" {
            self.add(&live["data"]);
        }
        let desired: HashSet<_> = keyed_scalars(desired).into_iter().collect();
        let secret_keys: HashSet<_> =
            desired.iter().filter(|(_, scalar)| self.values.contains(scalar)).map(|(key, _)| *key).collect();
        let replaced = keyed_scalars(live)
            .into_iter()
            .filter(|entry| secret_keys.contains(entry.0) && !desired.contains(entry));
        self.extend(replaced.map(|(_, scalar)| scalar));
    }

    /// A database's user is often named as its Service is. Masking that name would only give the user away.
    pub fn add_public(&mut self, name: String) {
        self.public.insert(name);
    }

    pub fn add_all(&mut self, other: &Self) {
        self.extend(other.values.iter().cloned());
        self.public.extend(other.public.iter().cloned());
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn any_is_in(&self, value: &Value) -> bool {
        !self.is_empty() && scalars(value).iter().any(|scalar| self.values.contains(scalar))
    }

    /// Whether a value holds `${` and then `name`.
    pub fn any_holds_expression(&self, name: &str) -> bool {
        let mut from_name = self.expressions.range::<str, _>((Bound::Included(name), Bound::Unbounded));
        from_name.next().is_some_and(|found| found.starts_with(name))
    }

    /// Replaces each value, as it is, quoted, in base64, or one line of it.
    pub fn mask(&self, message: &str) -> String {
        self.mask_if(message, |_| true)
    }

    /// Leaves what is short or part of a public name, since any text may hold that by chance.
    pub(super) fn mask_distinctive(&self, message: &str) -> String {
        self.mask_if(message, |spelling| {
            spelling.len() >= SHORTEST_MASKED_INSIDE_WORDS
                && !self.public.iter().any(|name| name.contains(spelling))
        })
    }

    fn mask_if(&self, message: &str, is_masked: impl Fn(&str) -> bool) -> String {
        let indexed = Indexed::new(message);
        let mut spellings = Vec::from_iter(self.values.iter().flat_map(|secret| spellings(secret, &indexed)));
        spellings.sort_by(|a, b| (b.len(), a).cmp(&(a.len(), b)));
        spellings.dedup();
        spellings
            .iter()
            .filter(|it| is_masked(it))
            .fold(message.into(), |text, spelling| mask(&text, spelling))
    }
}

fn scalars(value: &Value) -> Vec<String> {
    keyed_scalars(value).into_iter().map(|(_, scalar)| scalar).collect()
}

/// Each with the nearest key above it.
fn keyed_scalars(value: &Value) -> Vec<(&str, String)> {
    let (mut found, mut pending) = (Vec::new(), vec![("", value)]);
    while let Some((key, value)) = pending.pop() {
        match value {
            Value::Object(fields) => pending.extend(fields.iter().map(|(key, value)| (key.as_str(), value))),
            Value::Array(items) => pending.extend(items.iter().map(|item| (key, item))),
            Value::Null => {}
            Value::String(text) => found.push((key, text.clone())),
            scalar => found.push((key, scalar.to_string())),
        }
    }
    found
}

impl Extend<String> for Secrets {
    fn extend<I: IntoIterator<Item = String>>(&mut self, values: I) {
        for value in values.into_iter().filter(|value| !value.trim().is_empty()) {
            self.expressions.extend(value.split("${").skip(1).map(|rest| {
                let name = rest.strip_prefix('#').unwrap_or(rest).chars();
                name.take_while(|&c| c.is_alphanumeric() || c == '_').collect::<String>()
            }));
            self.values.insert(value);
        }
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} secrets", self.values.len())
    }
}

impl Drop for Secrets {
    fn drop(&mut self) {
        self.values
            .drain()
            .chain(std::mem::take(&mut self.expressions))
            .for_each(|mut secret| secret.zeroize());
    }
}
