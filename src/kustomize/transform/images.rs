//! Changes the names, tags and digests of container images.

use std::collections::BTreeSet;

use foldhash::HashMap;
use regex::Regex;

use crate::kustomize::budget::Budget;
use crate::kustomize::error::{Locate, Result};
use crate::kustomize::fields::{self, Create, Field};
use crate::kustomize::id::or;
use crate::kustomize::object::Object;
use crate::kustomize::object_set::ObjectSet;
use crate::kustomize::spec::Image;
use crate::kustomize::{edit, pattern};
use crate::manifest::yaml::{Node, Scalar};

const TAG_AND_DIGEST: &str = "(:[a-zA-Z0-9_.{}-]*)?(@sha256:[a-zA-Z0-9_.{}-]*)?$";

pub fn run(budget: &Budget, entries: &[Image], fields: &[Field], objects: &mut ObjectSet) -> Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    let rules = Rules::new(entries)?;
    objects.edit_all(|object| {
        if object.id().gvk.kind == "CustomResourceDefinition" {
            return Ok(());
        }
        let (gvk, root) = (&object.id().gvk, object.node());
        if !has_containers(root)
            && !fields.iter().any(|field| gvk.matches(&field.gvk) && field.has_effect(root, &|_| true))
        {
            return Ok(());
        }
        // Entries apply in order, each to the result of those before, but most match nothing here.
        let mut first_untried = 0;
        loop {
            let mut next = None::<usize>;
            visit_images(object, fields, &mut |image| {
                next = next.into_iter().chain(rules.first_match(image.text(), first_untried)).min();
                Ok(())
            })?;
            let Some(index) = next else { return Ok(()) };
            visit_images(object, fields, &mut |image| {
                if !rules.matches(index, image.text()) {
                    return Ok(());
                }
                let new = rewrite(image.text(), &entries[index]);
                budget.add(new.len())?;
                edit::set_scalar(image, Node::untagged(new))
            })?;
            first_untried = index + 1;
            if first_untried == entries.len() {
                return Ok(());
            }
        }
    })
}

/// An image that is both in a container list and at a field spec is visited twice, as in kustomize.
fn visit_images(
    object: &mut Object,
    fields: &[Field],
    visit: &mut dyn FnMut(&mut Node) -> Result<()>,
) -> Result<()> {
    let checked = &mut |image: &mut Node| match image {
        Node::Scalar(_) => visit(image),
        _ => Err(edit::expected("an image name", image)),
    };
    let gvk = object.id().gvk.clone();
    visit_containers(object.node_mut(), checked)?;
    fields::visit_all(fields, &gvk, object.node_mut(), Create::Nothing, checked)
}

fn is_container_list(key: &Scalar, value: &Node) -> bool {
    matches!((key.text.as_str(), value), ("containers" | "initContainers", Node::Seq(_)))
}

fn has_containers(node: &Node) -> bool {
    node.entries().iter().any(|(key, value)| is_container_list(key, value) || has_containers(value))
        || node.items().iter().any(has_containers)
}

/// What holds no containers stays shared with the base.
fn visit_containers(node: &mut Node, visit: &mut dyn FnMut(&mut Node) -> Result<()>) -> Result<()> {
    if !has_containers(node) {
        return Ok(());
    }
    let Node::Map(map) = node else {
        return node.children_mut().try_for_each(|item| visit_containers(item, visit));
    };
    for (key, value) in map.entries_mut() {
        visit_containers(value, visit)?;
        if !is_container_list(key, value) {
            continue;
        }
        for container in value.children_mut() {
            if let Some(image) =
                edit::map_mut(container).at(|| &key.text)?.and_then(|map| map.get_mut("image"))
            {
                visit(image).at(|| &key.text)?;
            }
        }
    }
    Ok(())
}

/// An entry's name is a regular expression, but nearly always one in which only `.` is special.
struct Rules<'a> {
    entries: &'a [Image],
    regexes: HashMap<usize, Regex>,
    /// The other entries, by what follows their last dot.
    by_ending: HashMap<&'a str, Vec<usize>>,
    ending_lengths: BTreeSet<usize>,
}

impl<'a> Rules<'a> {
    fn new(entries: &'a [Image]) -> Result<Self> {
        let (regexes, by_ending, ending_lengths) = Default::default();
        let mut rules = Self { entries, regexes, by_ending, ending_lengths };
        for (index, Image { name, .. }) in entries.iter().enumerate() {
            if pattern::is_plain(name) {
                let ending = name.rsplit('.').next().unwrap_or_default();
                rules.by_ending.entry(ending).or_default().push(index);
                rules.ending_lengths.insert(ending.len());
            } else {
                rules.regexes.insert(index, pattern::compile(name, "^", TAG_AND_DIGEST)?);
            }
        }
        Ok(rules)
    }

    fn matches(&self, index: usize, image: &str) -> bool {
        match self.regexes.get(&index) {
            Some(regex) => regex.is_match(image),
            None => pattern::strip_plain(&self.entries[index].name, image).is_some_and(is_tag_and_digest),
        }
    }

    fn first_match(&self, image: &str, from: usize) -> Option<usize> {
        let name_ends = image.rmatch_indices([':', '@']).take(3).map(|(at, _)| at).chain([image.len()]);
        let endings = name_ends.flat_map(|end| {
            self.ending_lengths.range(..=end).filter_map(move |length| image.get(end - length..end))
        });
        let candidates =
            endings.filter_map(|ending| self.by_ending.get(ending)).flatten().chain(self.regexes.keys());
        candidates.copied().filter(|&index| index >= from && self.matches(index, image)).min()
    }
}

fn is_tag_and_digest(text: &str) -> bool {
    fn skip<'a>(text: &'a str, start: &str) -> &'a str {
        let is_part = |c: char| c.is_ascii_alphanumeric() || "_.{}-".contains(c);
        text.strip_prefix(start).map_or(text, |rest| rest.trim_start_matches(is_part))
    }
    skip(skip(text, ":"), "@sha256:").is_empty()
}

fn rewrite(image: &str, entry: &Image) -> String {
    // A colon before the first slash belongs to the registry's port.
    let (host, rest) = image.split_at(image.find('/').unwrap_or(0));
    let (rest, digest) = rest.split_once('@').unwrap_or((rest, ""));
    let (path, tag) = rest.split_once(':').unwrap_or((rest, ""));
    let (tag, digest) = if !entry.new_tag.is_empty() || !entry.digest.is_empty() {
        (entry.new_tag.clone(), entry.digest.as_str())
    } else {
        ([tag, &entry.tag_suffix].concat(), if entry.tag_suffix.is_empty() { digest } else { "" })
    };
    let mut result = or(&entry.new_name, &[host, path].concat()).to_owned();
    for (mark, part) in [(":", tag.as_str()), ("@", digest)] {
        if !part.is_empty() {
            result.extend([mark, part]);
        }
    }
    result
}
