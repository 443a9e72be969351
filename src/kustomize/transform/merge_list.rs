//! Lists that a strategic merge patch merges entry by entry.
//!
//! The order of the result, and what happens to entries that lack a key, follow from the steps that
//! kustomize takes, so these are the same steps.

use std::collections::HashMap;

use indexmap::IndexSet;

use super::merge::{self, DIRECTIVE, Directive, Outcome, Sides};
use crate::kustomize::edit;
use crate::kustomize::error::{Cause, Result};
use crate::manifest::yaml::{Node, Seq, Tag, Text};

/// In a list of scalars, an entry is its own key.
const ITSELF: &str = "";

/// [`complete_rows`] compares every pair.
const MOST_ROWS_TO_COMPLETE: u64 = 4096;

pub fn walk(sides: Sides<'_>, keys: &[&str]) -> Result<Outcome> {
    let mut patch = sides.patch.map_or(Vec::new(), |patch| patch.items().to_vec());
    let directive = if sides.object.is_some() { take_directive(&mut patch)? } else { Directive::Merge };
    let object = match sides.object {
        _ if directive == Directive::Delete => return Ok(Outcome::Removed),
        Some(object) if !sides.are_same() && directive == Directive::Merge => Some(object.items().to_vec()),
        _ => None,
    };
    let keys = if keys.is_empty() { &[ITSELF] } else { keys };
    let (keys, rows) = key_rows(patch.iter().chain(object.iter().flatten()), keys)?;
    let schema = sides.schema.map(|schema| sides.schemas.of_items(schema)).transpose()?.flatten();
    let list = |items| List::new(items, keys[0]);
    let mut lists = Box::new(match object {
        Some(object) => Lists { object: list(object), patch: Some(list(patch)), merged: list(Vec::new()) },
        None => Lists { object: list(patch), patch: None, merged: list(Vec::new()) },
    });
    for row in &rows {
        let key: Vec<_> = keys.iter().copied().zip(row.iter().map(Text::as_str)).collect();
        lists.merge_entry(&key, Sides { schema, ..sides })?;
    }
    Ok(Outcome::Changed(Node::Seq(Seq::new(lists.finish(&keys)?, false))))
}

/// A directive for the whole list is an entry with no other key.
fn take_directive(patch: &mut Vec<Node>) -> Result<Directive> {
    let first =
        patch.iter().find(|item| item.get(DIRECTIVE).is_some()).filter(|item| item.entries().len() == 1);
    let Some(value) = first.and_then(|item| item.get(DIRECTIVE)).cloned() else {
        return Ok(Directive::Merge);
    };
    patch.retain(|item| !is_blank(item) && item.get(DIRECTIVE).is_none_or(|own| own.text() != value.text()));
    Directive::parse(&value)
}

fn is_blank(item: &Node) -> bool {
    item.is_empty() && !matches!(item, Node::Seq(_))
}

fn key_text<'a>(item: &'a Node, key: &str) -> Option<&'a str> {
    if key == ITSELF { Some(item.text()) } else { item.get(key).map(Node::text) }
}

/// The keys that some entry has, and the distinct rows of their values.
fn key_rows<'a, 'k>(
    items: impl Iterator<Item = &'a Node>,
    keys: &[&'k str],
) -> Result<(Vec<&'k str>, Vec<Vec<Text>>)> {
    let value = |item: &Node, key| {
        if key == ITSELF { item.text().into() } else { edit::field_text(item, key).into() }
    };
    let rows: IndexSet<Vec<Text>> =
        items.map(|item| keys.iter().map(|&key| value(item, key)).collect()).collect();
    let mut rows = Vec::from_iter(rows);
    let mut used: Vec<_> =
        (0..keys.len()).filter(|&column| rows.iter().any(|row| !row[column].is_empty())).collect();
    if keys.len() > 1 && used.iter().any(|&column| rows.iter().any(|row| row[column].is_empty())) {
        if rows.len() as u64 > MOST_ROWS_TO_COMPLETE {
            return Err(Cause::Limit {
                limit: MOST_ROWS_TO_COMPLETE,
                what: "entries in a list where some lack a merge key",
            }
            .into());
        }
        complete_rows(&mut rows);
    }
    if used.is_empty() {
        used = (0..keys.len()).collect();
    }
    let rows = rows.iter().map(|row| used.iter().map(|&column| row[column].clone()).collect()).collect();
    Ok((used.iter().map(|&column| keys[column]).collect(), rows))
}

/// Two rows that agree wherever both have a value each gain the values of the other.
fn complete_rows(rows: &mut [Vec<Text>]) {
    for first in 0..rows.len() {
        let own = rows[first].clone();
        for second in 0..rows.len() {
            let pairs = || own.iter().zip(&rows[second]);
            if pairs().all(|(a, b)| a == b || a.is_empty() || b.is_empty()) && pairs().any(|(a, b)| a == b) {
                let both: Vec<_> = pairs().map(|(a, b)| if a.is_empty() { b } else { a }).cloned().collect();
                (rows[first], rows[second]) = (both.clone(), both);
            }
        }
    }
}

struct Lists<'k> {
    object: List<'k>,
    /// `None` when the patch's list is walked against itself.
    patch: Option<List<'k>>,
    merged: List<'k>,
}

impl Lists<'_> {
    fn merge_entry(&mut self, key: &[(&str, &str)], sides: Sides<'_>) -> Result<()> {
        let own = self.object.find(key);
        let patch_list = self.patch.as_ref().unwrap_or(&self.object);
        let other = patch_list.find(key);
        let (object, patch) =
            (own.and_then(|at| self.object.get(at)), other.and_then(|at| patch_list.get(at)));
        let mut result = match merge::walk(Sides { object, patch, ..sides })? {
            Outcome::Unchanged => object.cloned(),
            Outcome::Changed(node) => Some(node),
            Outcome::Removed => None,
        };
        // kustomize writes the key into each entry, which for a scalar drops its type.
        if let Some(Node::Scalar(scalar)) = result.as_mut().filter(|node| !edit::value_text(node).is_empty())
        {
            (scalar.tag, scalar.tag_is_written) = (Tag::Unset, false);
        }
        self.store(key, own, other, result.filter(|node| !is_blank(node)))
    }

    fn store(
        &mut self,
        key: &[(&str, &str)],
        own: Option<usize>,
        other: Option<usize>,
        result: Option<Node>,
    ) -> Result<()> {
        let mut is_replacement = false;
        if let Some(item) = self.patch.as_mut().zip(other).and_then(|(patch, at)| patch.items[at].as_mut()) {
            is_replacement = !matches!(item, Node::Map(_))
                || matches!(Directive::of_map(item), Ok(Some(Directive::Replace)));
            *item = merge::without_directive(item);
        }
        if let (None, Some(at)) = (&self.patch, own) {
            self.object.items[at] = self.object.get(at).map(merge::without_directive);
        }
        let Some(result) = result else { return self.object.set(key, None) };
        // Only a merge edits the object's own entry. `finish` puts that entry back over a replacement.
        if let (Some(at), false) = (own, is_replacement) {
            self.object.items[at] = Some(result.clone());
        }
        self.merged.set(key, Some(result))
    }

    /// Lays the object's entries over the merged ones.
    fn finish(&mut self, keys: &[&str]) -> Result<Vec<Node>> {
        for item in std::mem::take(&mut self.object.items).into_iter().flatten() {
            let mut values = Vec::new();
            for &key in keys {
                match if key == ITSELF { Some(&item) } else { edit::field(&item, key)? } {
                    Some(value) => values.push(value.text()),
                    None => self.merged.push(item.clone()),
                }
            }
            let key: Vec<_> = keys.iter().copied().zip(values).collect();
            if keys.len() > 1 {
                self.merged.set(&key, None)?;
            }
            self.merged.set(&key, Some(item.clone()))?;
        }
        Ok(std::mem::take(&mut self.merged.items).into_iter().flatten().collect())
    }
}

/// Entries with an index on their first key. A removed entry leaves a gap.
struct List<'k> {
    items: Vec<Option<Node>>,
    first_key: &'k str,
    by_first_key: HashMap<Text, Vec<usize>, foldhash::fast::RandomState>,
    /// Null and `{}` entries, which the next `set` removes.
    blanks: Vec<usize>,
}

impl<'k> List<'k> {
    fn new(items: Vec<Node>, first_key: &'k str) -> Self {
        let mut list =
            Self { items: Vec::new(), first_key, by_first_key: HashMap::default(), blanks: Vec::new() };
        items.into_iter().for_each(|item| list.push(item));
        list
    }

    fn get(&self, at: usize) -> Option<&Node> {
        self.items[at].as_ref()
    }

    fn push(&mut self, item: Node) {
        if let Some(text) = key_text(&item, self.first_key) {
            self.by_first_key.entry(text.into()).or_default().push(self.items.len());
        }
        if is_blank(&item) {
            self.blanks.push(self.items.len());
        }
        self.items.push(Some(item));
    }

    fn matching(&self, key: &[(&str, &str)], is_match: impl Fn(&Node) -> bool) -> Vec<usize> {
        let is_match = |at: &usize| self.get(*at).is_some_and(&is_match);
        match key.first() {
            Some(&(_, value)) if !value.is_empty() => {
                self.by_first_key.get(value).into_iter().flatten().copied().filter(is_match).collect()
            }
            _ => (0..self.items.len()).filter(is_match).collect(),
        }
    }

    /// The first entry with these values. Empty values are left out, unless all are empty.
    fn find(&self, key: &[(&str, &str)]) -> Option<usize> {
        let all_empty = key.iter().all(|(_, value)| value.is_empty());
        let wanted = || key.iter().filter(|(_, value)| all_empty || !value.is_empty());
        self.matching(key, |item| wanted().all(|&(name, value)| key_text(item, name) == Some(value)))
            .first()
            .copied()
    }

    /// Replaces or removes every matching entry, or else appends. An empty value matches any entry
    /// that has the key, and no values at all empty the list.
    fn set(&mut self, key: &[(&str, &str)], item: Option<Node>) -> Result<()> {
        for at in std::mem::take(&mut self.blanks) {
            self.items[at] = None;
        }
        if key.is_empty() {
            *self = Self::new(Vec::new(), self.first_key);
        }
        if self.first_key == ITSELF
            && let Some(other @ (Node::Map(_) | Node::Seq(_))) = &item
        {
            return Err(edit::expected("a scalar", other));
        }
        let has = |own: &Node, &(name, value): &(&str, &str)| {
            key_text(own, name).is_some_and(|text| text == value || (value.is_empty() && name != ITSELF))
        };
        let matches = self.matching(key, |own| key.iter().all(|pair| has(own, pair)));
        for &at in &matches {
            self.items[at] = item.clone();
        }
        if let Some(item) = item.filter(|item| matches.is_empty() && !item.is_null()) {
            self.push(item);
        }
        Ok(())
    }
}
