//! What one build has used of its limits.

use std::cell::Cell;

use super::Limits;
use super::error::{Cause, Result};
use crate::manifest::yaml::Node;

/// With the deepest YAML on top, this fits a 2 MiB stack.
const MOST_NESTED_KUSTOMIZATIONS: u64 = 256;
/// What even a small map takes as a JSON value. Copies of copies can make millions of them.
const JSON_MAP_BYTES: usize = 640;
const MOST_FETCHES: u64 = 1000;

pub struct Budget {
    pub limits: Limits,
    read: Cell<u64>,
    added: Cell<u64>,
    objects: Cell<u64>,
    kustomizations: Cell<u64>,
    fetches: Cell<u64>,
}

/// Bytes read, bytes added and objects.
#[derive(Clone, Copy)]
pub struct Loaded([usize; 3]);

impl Budget {
    pub fn new(limits: Limits) -> Self {
        let (read, added, objects, kustomizations, fetches) = Default::default();
        Self { limits, read, added, objects, kustomizations, fetches }
    }

    pub fn read(&self, bytes: usize) -> Result<()> {
        spend(&self.read, bytes, self.limits.bytes_read, "bytes read")
    }

    /// Edits can multiply their input, or double it at each step.
    pub fn add(&self, bytes: usize) -> Result<()> {
        spend(&self.added, bytes, self.limits.bytes_read, "bytes added by edits")
    }

    /// For a patch that is merged into an object.
    pub fn add_patch(&self, patch: &Node) -> Result<()> {
        self.add(measure(patch, size_of::<Node>()).0)
    }

    /// For a copy of `node` that is put `depth` levels down.
    pub fn add_node(&self, node: &Node, depth: usize) -> Result<()> {
        let (size, height) = measure(node, JSON_MAP_BYTES);
        self.nest(depth + height)?;
        self.add(size)
    }

    pub fn load_objects(&self, count: usize) -> Result<()> {
        spend(&self.objects, count, self.limits.objects as u64, "objects")
    }

    pub fn loaded(&self) -> Loaded {
        Loaded([&self.read, &self.added, &self.objects].map(|used| used.get() as usize))
    }

    pub fn loaded_since(&self, Loaded(before): Loaded) -> Loaded {
        let Loaded(now) = self.loaded();
        Loaded(std::array::from_fn(|index| now[index] - before[index]))
    }

    pub fn load_again(&self, Loaded([read, added, objects]): Loaded) -> Result<()> {
        self.read(read)?;
        self.load_objects(objects)?;
        self.add(added)
    }

    pub fn visit_kustomization(&self, depth: usize) -> Result<()> {
        spend(&Cell::new(0), depth, MOST_NESTED_KUSTOMIZATIONS, "nested kustomizations")?;
        spend(&self.kustomizations, 1, self.limits.objects as u64, "kustomizations")
    }

    pub fn fetch(&self) -> Result<()> {
        spend(&self.fetches, 1, MOST_FETCHES, "URLs and repositories fetched")
    }

    pub fn nest(&self, depth: usize) -> Result<()> {
        spend(&Cell::new(0), depth, self.limits.yaml.nesting as u64, "levels of nesting")
    }
}

fn spend(used: &Cell<u64>, amount: usize, limit: u64, what: &'static str) -> Result<()> {
    used.set(used.get().saturating_add(amount as u64));
    if used.get() > limit { Err(Cause::Limit { limit, what }.into()) } else { Ok(()) }
}

/// Rough size in bytes, and levels of nesting.
fn measure(node: &Node, overhead: usize) -> (usize, usize) {
    if let Node::Scalar(scalar) = node {
        return (scalar.text.len() + size_of::<Node>(), 0);
    }
    let (mut size, mut height) = (node.entries().iter().map(|(key, _)| key.text.len()).sum::<usize>(), 0);
    for child in node.children() {
        let (child_size, child_height) = measure(child, overhead);
        size += child_size;
        height = height.max(child_height);
    }
    (size + overhead, height + 1)
}
