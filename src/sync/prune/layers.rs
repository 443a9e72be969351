//! Orders deletions by what depends on what. No I/O.

use std::collections::HashMap;

use crate::manifest::ObjectId;

/// What an object's annotations say that it depends on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dependencies {
    pub targets: Vec<ObjectId>,
    /// Why there may be more than `targets`.
    pub problem: Option<String>,
}

/// Objects are known by their index. The default has no edges and a single layer.
#[derive(Debug, Default)]
pub struct Graph {
    needs: Vec<Vec<usize>>,
    layers: Vec<usize>,
    in_cycle: Vec<bool>,
}

impl Graph {
    /// A dependency that is not among the objects orders nothing, and is left out.
    pub fn new(objects: &[(&ObjectId, &[ObjectId])]) -> Self {
        let index: HashMap<_, _> = objects.iter().enumerate().map(|(index, (id, _))| (*id, index)).collect();
        let among_objects =
            |targets: &[ObjectId]| targets.iter().filter_map(|id| index.get(id).copied()).collect();
        let mut needs: Vec<Vec<_>> = objects.iter().map(|(_, targets)| among_objects(targets)).collect();
        // What only leads to a cycle, or only hangs from one, can be peeled off from one side.
        let (from_below, from_above) = (depths(&needs), depths(&reversed(&needs)));
        let in_cycle: Vec<_> = from_below.iter().zip(from_above).map(|(a, b)| a.or(b).is_none()).collect();
        for (targets, _) in needs.iter_mut().zip(&in_cycle).filter(|(_, in_cycle)| **in_cycle) {
            targets.retain(|target| !in_cycle[*target]);
        }
        Self { layers: depths(&needs).into_iter().map(Option::unwrap_or_default).collect(), needs, in_cycle }
    }

    /// Layer 0 depends on nothing, and every other only on lower ones.
    pub fn layer(&self, object: usize) -> usize {
        self.layers.get(object).copied().unwrap_or(0)
    }

    pub fn needed_by(&self, object: usize) -> &[usize] {
        self.needs.get(object).map_or(&[], Vec::as_slice)
    }

    pub fn is_in_cycle(&self, object: usize) -> bool {
        self.in_cycle.get(object) == Some(&true)
    }
}

fn reversed(edges: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let mut reversed = vec![Vec::new(); edges.len()];
    for (from, targets) in edges.iter().enumerate() {
        targets.iter().for_each(|to| reversed[*to].push(from));
    }
    reversed
}

/// The longest path from each node. `None` for one that leads to a cycle.
fn depths(edges: &[Vec<usize>]) -> Vec<Option<usize>> {
    let (sources, mut depths) = (reversed(edges), vec![None; edges.len()]);
    let mut open: Vec<_> = edges.iter().map(Vec::len).collect();
    let mut ready: Vec<_> = (0..edges.len()).filter(|node| open[*node] == 0).collect();
    while let Some(node) = ready.pop() {
        depths[node] =
            Some(edges[node].iter().filter_map(|to| depths[*to]).max().map_or(0, |depth| depth + 1));
        for &source in &sources[node] {
            open[source] -= 1;
            ready.extend((open[source] == 0).then_some(source));
        }
    }
    depths
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn graph(edges: &[Vec<usize>]) -> Graph {
        let id = |index: usize| ObjectId::new("", "ConfigMap", "a", &index.to_string());
        let objects = Vec::from_iter(
            edges.iter().enumerate().map(|(i, to)| (id(i), Vec::from_iter(to.iter().copied().map(id)))),
        );
        Graph::new(&Vec::from_iter(objects.iter().map(|(id, targets)| (id, &targets[..]))))
    }

    #[test]
    fn a_cycle_is_told_from_what_is_above_and_below_it() {
        let graph = graph(&[vec![1], vec![2], vec![1, 3], vec![99], vec![4]]);
        assert_eq!([0, 1, 2, 3, 4].map(|object| graph.is_in_cycle(object)), [false, true, true, false, true]);
        assert_eq!(graph.needed_by(2), [3]);
        assert_eq!(graph.layer(3), 0);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_object_outside_a_cycle_is_above_all_that_it_depends_on(
            edges in prop::collection::vec(prop::collection::vec(0..10usize, 0..3), 10)
        ) {
            let graph = graph(&edges);
            for (from, to) in edges.iter().enumerate().flat_map(|(from, all)| all.iter().map(move |to| (from, *to))) {
                let is_ordered = graph.layer(from) > graph.layer(to) && graph.needed_by(from).contains(&to);
                prop_assert!(is_ordered || (graph.is_in_cycle(from) && graph.is_in_cycle(to)));
            }
        }
    }
}
