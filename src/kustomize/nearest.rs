//! The objects that a patch which matches nothing was most likely meant for.

use super::error::{Error, invalid};
use super::id::Id;
use super::object::Object;
use super::object_set::ObjectSet;

const MOST_LISTED: usize = 3;
/// Comparing two names takes the product of their lengths.
const LONGEST_COMPARED: usize = 128;

pub fn no_match(wanted: &Id, objects: &ObjectSet) -> Error {
    let ranked = objects.iter().filter_map(|(slot, object)| Some((distance(wanted, object)?, slot)));
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_unstable();
    let listed: Vec<_> = ranked
        .iter()
        .take(MOST_LISTED)
        .map(|&(_, slot)| objects.get(slot))
        .map(|object| format!("{} {object}", api_version(object.id())))
        .collect();
    let hint = if listed.is_empty() { String::new() } else { format!("; nearest: {}", listed.join(", ")) };
    invalid(format!("there is no {} {wanted} to patch{hint}", api_version(wanted)))
}

fn api_version(id: &Id) -> String {
    [&id.gvk.group, "/", &id.gvk.version].concat().trim_start_matches('/').into()
}

/// A typing error counts 1 for each letter. `None` if the object has neither the kind nor the name.
fn distance(wanted: &Id, object: &Object) -> Option<usize> {
    let letters = |a: &str, b: &str| {
        let [a, b] = [a, b].map(|text| &text[..text.floor_char_boundary(LONGEST_COMPARED)]);
        strsim::levenshtein(a, b)
    };
    let related = object.all_ids().filter(|id| id.gvk.kind == wanted.gvk.kind || id.name == wanted.name);
    let distances = related.map(|id| {
        letters(&id.name, &wanted.name)
            + letters(&id.gvk.kind, &wanted.gvk.kind)
            + usize::from(id.effective_namespace() != wanted.effective_namespace())
            + usize::from((&id.gvk.group, &id.gvk.version) != (&wanted.gvk.group, &wanted.gvk.version))
    });
    distances.min()
}
