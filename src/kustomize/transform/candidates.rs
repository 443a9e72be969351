//! Chooses by name prefixes and suffixes among the objects that a reference may mean.

use std::cell::OnceCell;

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::kustomize::id::{Id, Ids};
use crate::kustomize::object::{Object, PREFIXES, SUFFIXES};
use crate::manifest::yaml::Text;

/// Among so few candidates, trying each is quicker than keeping an index.
pub const FEW: usize = 8;

pub type Parties<'a> = SmallVec<[&'a Party; 2]>;

/// What is needed of an object to refer to it, or to choose for it.
pub struct Party {
    pub ids: Ids,
    /// Name prefixes and name suffixes, each joined by commas, oldest first.
    affixes: [Text; 2],
}

impl Party {
    pub fn new(object: &Object) -> Self {
        let affixes = [PREFIXES, SUFFIXES].map(|key| object.annotation(key).unwrap_or_default().into());
        Self { ids: object.ids().clone(), affixes }
    }

    pub fn id(&self) -> &Id {
        self.ids.current()
    }

    pub fn original(&self) -> &Id {
        self.ids.original()
    }

    /// Whether both got the same affixes last. With `lenient`, having none matches any.
    fn is_renamed_like(&self, other: &Self, lenient: bool) -> bool {
        self.affixes.iter().zip(&other.affixes).all(|(a, b)| match (a.is_empty(), b.is_empty()) {
            (false, false) => tails(a).any(|tail| tail == b) || tails(b).any(|tail| tail == a),
            (a_is_empty, b_is_empty) => lenient || a_is_empty == b_is_empty,
        })
    }
}

/// `a,b,c`, `b,c` and `c`.
fn tails(list: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(list), |list| Some(list.split_once(',')?.1))
}

/// The objects that a reference may mean. Affixes decide between several.
pub struct Candidates<'a> {
    all: Parties<'a>,
    by_affix: OnceCell<[AffixIndex<'a>; 2]>,
}

#[derive(Default)]
struct AffixIndex<'a> {
    by_list: HashMap<&'a str, Vec<&'a Party>>,
    by_tail: HashMap<&'a str, Vec<&'a Party>>,
}

impl<'a> AffixIndex<'a> {
    fn new(parties: &[&'a Party], side: usize) -> Self {
        let mut index = Self::default();
        for &party in parties {
            index.by_list.entry(&party.affixes[side]).or_default().push(party);
            tails(&party.affixes[side]).for_each(|tail| index.by_tail.entry(tail).or_default().push(party));
        }
        index
    }

    /// The groups whose lists end like `list`, or are empty.
    fn like(&self, list: &str) -> Vec<&[&'a Party]> {
        let shorter = tails(list).skip(1).chain([""]).filter_map(|tail| self.by_list.get(tail));
        shorter.chain(self.by_tail.get(list).filter(|_| !list.is_empty())).map(Vec::as_slice).collect()
    }
}

impl<'a> Candidates<'a> {
    pub fn new(all: Parties<'a>) -> Self {
        Self { all, by_affix: OnceCell::new() }
    }

    pub fn closest_to(&self, referrer: &Party) -> Parties<'a> {
        // A referrer with no affixes matches all leniently, so only the strict test is left.
        let is_bare = referrer.affixes.iter().all(|list| list.is_empty());
        let mut closest = match self.all.len() {
            ..=1 => return self.all.clone(),
            2..=FEW => self.all.clone(),
            _ => self.with_affixes_like(referrer, is_bare),
        };
        closest.retain(|party| party.is_renamed_like(referrer, !is_bare));
        if closest.len() > 1 {
            closest.retain(|party| party.is_renamed_like(referrer, false));
        }
        closest
    }

    fn with_affixes_like(&self, referrer: &Party, is_bare: bool) -> Parties<'a> {
        let indexes = self.by_affix.get_or_init(|| [0, 1].map(|side| AffixIndex::new(&self.all, side)));
        let sides = indexes.iter().zip(&referrer.affixes).filter(|(_, list)| is_bare || !list.is_empty());
        let groups = sides
            .map(|(index, list)| index.like(list))
            .min_by_key(|groups| groups.iter().map(|group| group.len()).sum::<usize>());
        groups.into_iter().flatten().flatten().copied().collect()
    }
}
