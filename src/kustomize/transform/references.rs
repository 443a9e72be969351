//! Makes fields that name another object follow its renames.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use crate::kustomize::config::References;
use crate::kustomize::edit;
use crate::kustomize::error::{Locate, Result, invalid};
use crate::kustomize::fields::{Create, Field};
use crate::kustomize::id::{Gvk, Id, NO_NAMESPACE};
use crate::kustomize::object::{Object, PREFIXES, SUFFIXES};
use crate::kustomize::object_set::ObjectSet;
use crate::manifest::yaml::{Node, Text};

pub fn fix(references: &[References], objects: &mut ObjectSet) -> Result<()> {
    let parties: Vec<_> = objects.iter().map(|(_, object)| Party::new(object)).collect();
    let slots: Vec<_> = objects.iter().map(|(slot, _)| slot).collect();
    let mut directory = Directory::new(&parties, references.iter().any(|entry| entry.target.kind.is_empty()));
    let mut fields_by_kind = HashMap::new();
    for (referrer, slot) in parties.iter().zip(slots) {
        let kind = &referrer.original().gvk;
        let fields: &Vec<(&Gvk, &Field)> = fields_by_kind.entry(kind).or_insert_with(|| {
            let all = references
                .iter()
                .flat_map(|entry| entry.referrers.iter().map(|field| (&entry.target, field)));
            all.filter(|(_, field)| kind.matches(&field.gvk)).collect()
        });
        if fields.is_empty() {
            continue;
        }
        objects.edit(slot, |object| {
            let (reach, role) = (reach(object)?, role_kind(object.node()));
            fields.iter().try_for_each(|&(target, field)| {
                let role = role.as_ref().filter(|_| field.path.ends_with("roleRef/name"));
                let mut fixer = Fixer { directory: &mut directory, referrer, reach: &reach, target, role };
                field.visit(object.node_mut(), Create::Nothing, &mut |node| fixer.field(node))
            })
        })?;
    }
    Ok(())
}

/// What is needed of an object to refer to it, or to choose for it.
struct Party {
    id: Id,
    previous: Vec<Id>,
    /// Name prefixes and name suffixes, each joined by commas, oldest first.
    affixes: [Text; 2],
}

impl Party {
    fn new(object: &Object) -> Self {
        let affixes = [PREFIXES, SUFFIXES].map(|key| object.annotation(key).unwrap_or_default().into());
        Self { id: object.id().clone(), previous: object.previous_ids().to_vec(), affixes }
    }

    fn original(&self) -> &Id {
        self.previous.first().unwrap_or(&self.id)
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

/// The namespaces that a referrer can see into: its own, then those of a RoleBinding's service
/// accounts. A cluster-scoped referrer has none listed and sees all.
fn reach(referrer: &Object) -> Result<Vec<Text>> {
    if referrer.id().cluster_scoped {
        return Ok(Vec::new());
    }
    let subjects = referrer.node().get("subjects").filter(|_| referrer.id().gvk.kind == "RoleBinding");
    let mut others = IndexSet::new();
    for subject in subjects.into_iter().flat_map(Node::items) {
        others.extend(account_namespace(subject).at(|| "subjects")?);
    }
    Ok([referrer.id().effective_namespace()].into_iter().chain(others).map(Text::from).collect())
}

fn account_namespace(subject: &Node) -> Result<Option<&str>> {
    if !matches!(subject, Node::Map(_)) {
        return Err(edit::expected("a map", subject));
    }
    let (Some(kind), Some(namespace)) = (subject.get("kind"), subject.get("namespace")) else {
        return Ok(None);
    };
    let check = |key: &str, value: &Node| match value {
        Node::Scalar(scalar) if edit::is_string(scalar) => Ok(()),
        _ => Err(invalid(format!("a subject's `{key}` is not a string"))),
    };
    check("kind", kind)?;
    if kind.text() != "ServiceAccount" {
        return Ok(None);
    }
    check("namespace", namespace).map(|()| Some(namespace.text()))
}

fn role_kind(referrer: &Node) -> Option<Gvk> {
    let role = referrer.get("roleRef")?;
    Some(Gvk::new(role.get("apiGroup")?.text(), "", role.get("kind")?.text()))
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Place {
    Anywhere,
    /// The effective namespace now.
    Current(Text),
    Original(Text),
}

#[derive(PartialEq, Eq, Hash)]
struct Query<'a> {
    name: Text,
    target: &'a Gvk,
    role: Option<Gvk>,
    reach: Vec<Text>,
    place: Place,
}

struct Directory<'a> {
    parties: &'a [Party],
    /// By a previous name and a previous kind. The empty kind stands for all.
    by_previous_name: HashMap<(Text, Text, Place), Vec<usize>, RandomState>,
    /// For each original namespace, the effective and the written namespaces that its objects have now.
    moves: HashMap<&'a str, [HashSet<&'a str>; 2]>,
    /// Overlays that share a base ask the same questions.
    answers: HashMap<Query<'a>, Candidates<'a>, RandomState>,
}

impl<'a> Directory<'a> {
    fn new(parties: &'a [Party], has_target_of_any_kind: bool) -> Self {
        let mut by_previous_name = HashMap::<_, Vec<_>, _>::default();
        let any_kind = has_target_of_any_kind.then(Text::default);
        let mut moves = HashMap::<_, [HashSet<_>; 2]>::new();
        for (index, party) in parties.iter().enumerate() {
            let (original, current) =
                (party.original().effective_namespace(), party.id.effective_namespace());
            let [effective, written] = moves.entry(original).or_default();
            effective.insert(current);
            written.insert(party.id.namespace.as_str());
            let names: IndexSet<_, RandomState> = party.previous.iter().map(|id| &id.name).collect();
            let kinds: IndexSet<_, RandomState> =
                party.previous.iter().map(|id| &id.gvk.kind).chain(&any_kind).collect();
            for (&name, &kind) in names.iter().flat_map(|name| kinds.iter().map(move |kind| (name, kind))) {
                for place in
                    [Place::Anywhere, Place::Current(current.into()), Place::Original(original.into())]
                {
                    by_previous_name.entry((name.clone(), kind.clone(), place)).or_default().push(index);
                }
            }
        }
        Self { parties, by_previous_name, moves, answers: HashMap::default() }
    }

    fn named(&self, name: &Text, target: &Gvk, place: Place) -> &[usize] {
        self.by_previous_name.get(&(name.clone(), target.kind.clone(), place)).map_or(&[], Vec::as_slice)
    }

    /// A namespace in a reference is an original one if any object within reach started there.
    fn place_of(&self, namespace: &str, reach: &[Text]) -> Place {
        let is_original = self.moves.get(namespace).is_some_and(|[effective, written]| match reach {
            [] => true,
            [own, others @ ..] => {
                effective.contains(own.as_str())
                    || others.iter().any(|other| written.contains(other.as_str()))
            }
        });
        if is_original { Place::Original(namespace.into()) } else { Place::Current(namespace.into()) }
    }

    fn search(&self, query: &Query<'_>) -> Vec<&'a Party> {
        let mut found = self.named(&query.name, query.target, query.place.clone());
        let mut within_reach = Vec::new();
        if !query.reach.is_empty() && found.len() > query.reach.len() {
            let namespaces = query.reach.iter().cloned().chain([NO_NAMESPACE.into(), "default".into()]);
            within_reach.extend(
                namespaces
                    .flat_map(|namespace| self.named(&query.name, query.target, Place::Current(namespace))),
            );
            within_reach.sort_unstable();
            within_reach.dedup();
            found = &within_reach;
        }
        found.iter().map(|&index| &self.parties[index]).filter(|party| query.accepts(party)).collect()
    }
}

impl Query<'_> {
    fn accepts(&self, party: &Party) -> bool {
        let was = |gvk: &Gvk| party.previous.iter().any(|id| id.gvk.matches(gvk));
        let is_in_place = match &self.place {
            Place::Anywhere => true,
            Place::Current(namespace) => party.id.effective_namespace() == namespace,
            Place::Original(namespace) => party.original().effective_namespace() == namespace,
        };
        let is_within_reach = self.reach.split_first().is_none_or(|(own, others)| {
            party.id.cluster_scoped
                || party.id.effective_namespace() == own
                || (party.id.gvk.kind == "ServiceAccount" && others.contains(&party.id.namespace))
        });
        is_in_place && is_within_reach && was(self.target) && self.role.as_ref().is_none_or(was)
    }
}

/// The objects that a reference may mean. Affixes decide between several.
struct Candidates<'a> {
    all: Vec<&'a Party>,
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
    fn closest_to(&self, referrer: &Party) -> Vec<&'a Party> {
        if self.all.len() <= 1 {
            return self.all.clone();
        }
        let indexes = self.by_affix.get_or_init(|| [0, 1].map(|side| AffixIndex::new(&self.all, side)));
        // A referrer with no affixes matches all leniently, so only the strict test is left.
        let is_bare = referrer.affixes.iter().all(|list| list.is_empty());
        let sides = indexes.iter().zip(&referrer.affixes).filter(|(_, list)| is_bare || !list.is_empty());
        let groups = sides
            .map(|(index, list)| index.like(list))
            .min_by_key(|groups| groups.iter().map(|group| group.len()).sum::<usize>());
        let mut closest = groups.unwrap_or_default().concat();
        closest.retain(|party| party.is_renamed_like(referrer, !is_bare));
        if closest.len() > 1 {
            closest.retain(|party| party.is_renamed_like(referrer, false));
        }
        closest
    }
}

/// Fixes the references of one object to one kind.
struct Fixer<'a, 'b> {
    directory: &'b mut Directory<'a>,
    referrer: &'b Party,
    reach: &'b [Text],
    target: &'a Gvk,
    role: Option<&'b Gvk>,
}

impl<'a> Fixer<'a, '_> {
    fn field(&mut self, node: &mut Node) -> Result<()> {
        match node {
            Node::Seq(seq) => seq.items_mut().iter_mut().try_for_each(|item| self.reference(item)),
            _ => self.reference(node),
        }
    }

    fn reference(&mut self, node: &mut Node) -> Result<()> {
        match node {
            _ if node.is_null() => Ok(()),
            Node::Seq(_) => Err(edit::expected("a name", node)),
            Node::Map(_) => self.name_and_namespace(node),
            Node::Scalar(_) => match self.resolve(node.text(), Place::Anywhere, false)? {
                Some(id) if id.name != node.text() => edit::set_scalar(node, Node::untagged(id.name.clone())),
                _ => Ok(()),
            },
        }
    }

    fn name_and_namespace(&mut self, node: &mut Node) -> Result<()> {
        let name = node.get("name").ok_or_else(|| invalid("the reference has no `name`"))?.text();
        let place = node
            .get("namespace")
            .map_or(Place::Anywhere, |own| self.directory.place_of(own.text(), self.reach));
        let Some(id) = self.resolve(name, place, true)? else { return Ok(()) };
        if id.name != name || !id.namespace.is_empty() {
            edit::set_field(node, "name", Node::untagged(id.name.clone()))?;
        }
        if !id.namespace.is_empty() {
            edit::set_field(node, "namespace", Node::untagged(id.namespace.clone()))?;
        }
        Ok(())
    }

    fn resolve(&mut self, name: &str, place: Place, namespace_matters: bool) -> Result<Option<&'a Id>> {
        let name = Text::from(name);
        if self.directory.named(&name, self.target, Place::Anywhere).is_empty() {
            return Ok(None);
        }
        let query =
            Query { name, target: self.target, role: self.role.cloned(), reach: self.reach.to_vec(), place };
        let closest = match self.directory.answers.get(&query) {
            Some(candidates) => candidates.closest_to(self.referrer),
            None => {
                let candidates = Candidates { all: self.directory.search(&query), by_affix: OnceCell::new() };
                self.directory.answers.entry(query).or_insert(candidates).closest_to(self.referrer)
            }
        };
        let Some((first, rest)) = closest.split_first() else { return Ok(None) };
        let differs = |other: &Id| {
            other.name != first.id.name || (namespace_matters && other.namespace != first.id.namespace)
        };
        match rest.iter().find(|other| differs(&other.id)) {
            Some(other) => Err(invalid(format!("the reference could mean {} or {}", first.id, other.id))),
            None => Ok(Some(&first.id)),
        }
    }
}
