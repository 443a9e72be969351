//! Makes fields that name another object follow its renames.

use std::cell::{OnceCell, RefCell};

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::IndexSet;
use smallvec::SmallVec;

use super::candidates::{Candidates, FEW, Parties, Party};
use crate::kustomize::config::References;
use crate::kustomize::edit;
use crate::kustomize::error::{Locate, Result, invalid};
use crate::kustomize::fields::Field;
use crate::kustomize::id::{Gvk, Id, NO_NAMESPACE};
use crate::kustomize::object::Object;
use crate::kustomize::object_set::ObjectSet;
use crate::manifest::yaml::{Node, Text};

/// Indexes of parties, in order.
type Members = SmallVec<[usize; 2]>;
type Reach = SmallVec<[Text; 2]>;

pub fn fix(references: &[References], objects: &mut ObjectSet) -> Result<()> {
    let (slots, parties): (Vec<_>, Vec<_>) =
        objects.iter().map(|(slot, object)| (slot, Party::new(object))).unzip();
    let directory = Directory::new(&parties, references.iter().any(|entry| entry.target.kind.is_empty()));
    let mut fields_by_kind = HashMap::default();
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
                let fixer = Fixer { directory: &directory, referrer, reach: &reach, target, role };
                field.visit_if_any(object.node_mut(), &|node| fixer.may_change(node), &mut |node| {
                    fixer.field(node)
                })
            })
        })?;
    }
    Ok(())
}

/// The namespaces that a referrer can see into: its own, then those of a RoleBinding's service
/// accounts. A cluster-scoped referrer has none listed and sees all.
fn reach(referrer: &Object) -> Result<Reach> {
    if referrer.id().cluster_scoped {
        return Ok(Reach::new());
    }
    let subjects = referrer.node().get("subjects").filter(|_| referrer.id().gvk.kind == "RoleBinding");
    let mut others = IndexSet::<_, RandomState>::default();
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
    reach: Reach,
    place: Place,
}

/// The objects that once had one name, and one kind.
#[derive(Default)]
struct Namesakes<'a> {
    all: Members,
    /// Whether any has another name now.
    is_renamed: bool,
    by_current_namespace: OnceCell<HashMap<&'a str, Members>>,
    by_original_namespace: OnceCell<HashMap<&'a str, Members>>,
}

impl<'a> Namesakes<'a> {
    fn at(&self, place: &Place, parties: &'a [Party]) -> &[usize] {
        let (index, id, namespace): (_, fn(&Party) -> &Id, _) = match place {
            Place::Anywhere => return &self.all,
            Place::Current(namespace) => (&self.by_current_namespace, Party::id, namespace),
            Place::Original(namespace) => (&self.by_original_namespace, Party::original, namespace),
        };
        let index = index.get_or_init(|| {
            let mut index = HashMap::<_, Members>::default();
            for &member in &self.all {
                index.entry(id(&parties[member]).effective_namespace()).or_default().push(member);
            }
            index
        });
        index.get(namespace.as_str()).map_or(&[], Members::as_slice)
    }
}

struct Directory<'a> {
    parties: &'a [Party],
    namesakes: Vec<Namesakes<'a>>,
    /// By a previous name and a previous kind. The empty kind stands for all.
    by_previous_name: HashMap<(&'a str, &'a str), usize>,
    /// For each original namespace, the effective and the written namespaces that its objects have now.
    moves: OnceCell<HashMap<&'a str, [HashSet<&'a str>; 2]>>,
    /// Overlays that share a base ask the same questions.
    answers: RefCell<HashMap<Query<'a>, Candidates<'a>>>,
}

impl<'a> Directory<'a> {
    fn new(parties: &'a [Party], has_target_of_any_kind: bool) -> Self {
        let (namesakes, by_previous_name, moves, answers) = Default::default();
        let mut directory = Self { parties, namesakes, by_previous_name, moves, answers };
        for (member, party) in parties.iter().enumerate() {
            let previous = party.ids.previous().iter();
            let kinds = previous.clone().map(|id| id.gvk.kind.as_str());
            let kinds = distinct(kinds.chain(has_target_of_any_kind.then_some("")));
            for name in distinct(previous.map(|id| id.name.as_str())) {
                kinds.iter().for_each(|kind| directory.add(name, kind, member));
            }
        }
        directory
    }

    fn add(&mut self, name: &'a str, kind: &'a str, member: usize) {
        let index = *self.by_previous_name.entry((name, kind)).or_insert_with(|| {
            self.namesakes.push(Namesakes::default());
            self.namesakes.len() - 1
        });
        self.namesakes[index].all.push(member);
        self.namesakes[index].is_renamed |= self.parties[member].id().name != name;
    }

    fn named(&self, name: &str, target: &Gvk) -> Option<&Namesakes<'a>> {
        self.by_previous_name.get(&(name, target.kind.as_str())).map(|&index| &self.namesakes[index])
    }

    fn moves(&self) -> &HashMap<&'a str, [HashSet<&'a str>; 2]> {
        self.moves.get_or_init(|| {
            let mut moves = HashMap::<_, [HashSet<_>; 2]>::default();
            for party in self.parties {
                let [effective, written] = moves.entry(party.original().effective_namespace()).or_default();
                effective.insert(party.id().effective_namespace());
                written.insert(party.id().namespace.as_str());
            }
            moves
        })
    }

    /// A namespace in a reference is an original one if any object within reach started there.
    fn place_of(&self, namespace: &str, reach: &[Text]) -> Place {
        let is_original = self.moves().get(namespace).is_some_and(|[effective, written]| match reach {
            [] => true,
            [own, others @ ..] => {
                effective.contains(own.as_str())
                    || others.iter().any(|other| written.contains(other.as_str()))
            }
        });
        if is_original { Place::Original(namespace.into()) } else { Place::Current(namespace.into()) }
    }

    /// Those that `referrer` may mean.
    fn closest(&self, namesakes: &Namesakes<'a>, query: Query<'a>, referrer: &Party) -> Parties<'a> {
        let groups = self.groups(namesakes, &query);
        let search = |query: &Query<'_>| {
            let mut members: SmallVec<[usize; FEW]> = groups.iter().copied().flatten().copied().collect();
            members.sort_unstable();
            members.dedup();
            let all =
                members.iter().map(|&member| &self.parties[member]).filter(|party| query.accepts(party));
            Candidates::new(all.collect())
        };
        if groups.iter().map(|group| group.len()).sum::<usize>() <= FEW {
            return search(&query).closest_to(referrer);
        }
        self.answers.borrow_mut().entry(query).or_insert_with_key(search).closest_to(referrer)
    }

    /// Together they hold every member that the query accepts.
    fn groups<'n>(&self, namesakes: &'n Namesakes<'a>, query: &Query<'_>) -> SmallVec<[&'n [usize]; 4]> {
        let in_place = namesakes.at(&query.place, self.parties);
        if query.reach.is_empty() || in_place.len() <= query.reach.len() {
            return SmallVec::from_slice(&[in_place]);
        }
        let namespaces = query.reach.iter().cloned().chain([NO_NAMESPACE, "default"].map(Text::new_static));
        namespaces.map(|namespace| namesakes.at(&Place::Current(namespace), self.parties)).collect()
    }
}

fn distinct<'a>(texts: impl Iterator<Item = &'a str>) -> SmallVec<[&'a str; 4]> {
    let mut texts = SmallVec::from_iter(texts);
    texts.sort_unstable();
    texts.dedup();
    texts
}

impl Query<'_> {
    fn accepts(&self, party: &Party) -> bool {
        let was = |gvk: &Gvk| party.ids.previous().iter().any(|id| id.gvk.matches(gvk));
        let is_in_place = match &self.place {
            Place::Anywhere => true,
            Place::Current(namespace) => party.id().effective_namespace() == namespace,
            Place::Original(namespace) => party.original().effective_namespace() == namespace,
        };
        let is_within_reach = self.reach.split_first().is_none_or(|(own, others)| {
            party.id().cluster_scoped
                || party.id().effective_namespace() == own
                || (party.id().gvk.kind == "ServiceAccount" && others.contains(&party.id().namespace))
        });
        is_in_place && is_within_reach && was(self.target) && self.role.as_ref().is_none_or(was)
    }
}

/// Fixes the references of one object to one kind.
struct Fixer<'a, 'b> {
    directory: &'b Directory<'a>,
    referrer: &'b Party,
    reach: &'b [Text],
    target: &'a Gvk,
    role: Option<&'b Gvk>,
}

impl<'a> Fixer<'a, '_> {
    /// A name stays unless an object that had it has another now.
    fn may_change(&self, node: &Node) -> bool {
        match node {
            Node::Scalar(name) => {
                self.directory.named(&name.text, self.target).is_some_and(|all| all.is_renamed)
            }
            _ => true,
        }
    }

    fn field(&self, node: &mut Node) -> Result<()> {
        match node {
            Node::Seq(seq) => seq.items_mut().iter_mut().try_for_each(|item| self.reference(item)),
            _ => self.reference(node),
        }
    }

    fn reference(&self, node: &mut Node) -> Result<()> {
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

    fn name_and_namespace(&self, node: &mut Node) -> Result<()> {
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

    fn resolve(&self, name: &str, place: Place, namespace_matters: bool) -> Result<Option<&'a Id>> {
        let Some(namesakes) = self.directory.named(name, self.target) else { return Ok(None) };
        let (role, reach) = (self.role.cloned(), self.reach.into());
        let query = Query { name: name.into(), target: self.target, role, reach, place };
        let closest = self.directory.closest(namesakes, query, self.referrer);
        let Some((first, rest)) = closest.split_first() else { return Ok(None) };
        let differs = |other: &Id| {
            other.name != first.id().name || (namespace_matters && other.namespace != first.id().namespace)
        };
        match rest.iter().find(|other| differs(other.id())) {
            Some(other) => Err(invalid(format!("the reference could mean {} or {}", first.id(), other.id()))),
            None => Ok(Some(first.id())),
        }
    }
}
