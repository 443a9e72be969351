//! Values that are secret because of where they came from, whatever object they end up in.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::ops::Bound;

use serde_json::Value;
use zeroize::Zeroize;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secrets {
    values: HashSet<String>,
    /// The name after each `${` in the values.
    expressions: BTreeSet<String>,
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

    pub fn add_all(&mut self, other: &Self) {
        self.extend(other.values.iter().cloned());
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
        let mut spellings: Vec<_> = self.values.iter().flat_map(|secret| super::spellings(secret)).collect();
        spellings.retain(|spelling| !spelling.is_empty() && message.contains(spelling.as_str()));
        spellings.sort_by(|a, b| (b.len(), a).cmp(&(a.len(), b)));
        spellings.iter().fold(message.into(), |text, spelling| super::mask(&text, spelling))
    }
}

fn scalars(value: &Value) -> Vec<String> {
    let (mut found, mut pending) = (Vec::new(), vec![value]);
    while let Some(value) = pending.pop() {
        match value {
            Value::Object(fields) => pending.extend(fields.values()),
            Value::Array(items) => pending.extend(items),
            Value::Null => {}
            Value::String(text) => found.push(text.clone()),
            scalar => found.push(scalar.to_string()),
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
