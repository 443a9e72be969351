//! The objects gathered so far, in order, with indexes so that no lookup scans them all.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;
use smallvec::SmallVec;

use super::error::{Result, invalid};
use super::id::{Id, or};
use super::object::Object;

/// A position in an [`ObjectSet`]. Deleting an object does not move the others.
pub type Slot = usize;

/// Something that every wanted object has, now or in a previous id.
#[derive(Clone, Copy, Hash)]
pub enum Clue<'a> {
    Name(&'a str),
    /// An empty namespace is `default`.
    NameInNamespace(&'a str, &'a str),
    Namespace(&'a str),
    Kind(&'a str),
    Label(&'a str, &'a str),
    Annotation(&'a str, &'a str),
    /// At most [`LONGEST_NAME_START`] bytes.
    NameStart(&'a [u8]),
}

/// Among so few objects, trying each is quicker than keeping an index.
const FEW: usize = 16;
const CLUE_FAMILIES: usize = 7;
/// Those that do not follow from the ids.
const METADATA_FAMILIES: [usize; 2] = [4, 5];
const LONGEST_NAME_START: usize = 24;

impl<'a> Clue<'a> {
    pub fn for_name(name: Option<&'a str>, namespace: Option<&'a str>) -> Option<Self> {
        match (name, namespace) {
            (Some(name), Some(namespace)) => Some(Self::NameInNamespace(name, namespace)),
            _ => name.map(Self::Name).or(namespace.map(Self::Namespace)),
        }
    }

    pub fn name_start(start: &'a str) -> Self {
        Self::NameStart(&start.as_bytes()[..start.len().min(LONGEST_NAME_START)])
    }

    fn family(self) -> usize {
        match self {
            Self::Name(_) => 0,
            Self::NameInNamespace(..) => 1,
            Self::Namespace(_) => 2,
            Self::Kind(_) => 3,
            Self::Label(..) => 4,
            Self::Annotation(..) => 5,
            Self::NameStart(_) => 6,
        }
    }
}

fn for_each_clue<'a>(object: &'a Object, family: usize, mut visit: impl FnMut(Clue<'a>)) {
    let (current, original) = (object.id(), object.original_id());
    let written_namespace = or(&current.namespace, "default");
    let pairs = |field| object.metadata(field).into_iter().flat_map(|map| map.entries());
    match family {
        0 => object.all_ids().for_each(|id| visit(Clue::Name(&id.name))),
        1 => {
            object.all_ids().for_each(|id| visit(Clue::NameInNamespace(&id.name, id.effective_namespace())));
            visit(Clue::NameInNamespace(&original.name, current.effective_namespace()));
            visit(Clue::NameInNamespace(&current.name, original.effective_namespace()));
            visit(Clue::NameInNamespace(&current.name, written_namespace));
        }
        2 => {
            object.all_ids().for_each(|id| visit(Clue::Namespace(id.effective_namespace())));
            visit(Clue::Namespace(written_namespace));
        }
        3 => object.all_ids().for_each(|id| visit(Clue::Kind(&id.gvk.kind))),
        4 => pairs("labels").for_each(|(key, value)| visit(Clue::Label(&key.text, value.text()))),
        5 => pairs("annotations").for_each(|(key, value)| visit(Clue::Annotation(&key.text, value.text()))),
        _ => {
            for name in object.all_ids().map(|id| id.name.as_bytes()) {
                (1..=name.len().min(LONGEST_NAME_START)).for_each(|end| visit(Clue::NameStart(&name[..end])));
            }
        }
    }
}

/// Slots in order, by the hash of a key. Entries are never removed, so callers check what they find.
#[derive(Clone, Default)]
struct Index(HashMap<u64, SmallVec<[Slot; 2]>, RandomState>);

impl Index {
    fn add(&mut self, key: impl Hash, slot: Slot) {
        let hash = self.0.hasher().hash_one(key);
        let slots = self.0.entry(hash).or_default();
        if let Err(position) = slots.binary_search(&slot) {
            slots.insert(position, slot);
        }
    }

    fn get(&self, key: impl Hash) -> &[Slot] {
        self.0.get(&self.0.hasher().hash_one(key)).map_or(&[], SmallVec::as_slice)
    }
}

#[derive(Clone, Default)]
pub struct ObjectSet {
    objects: Vec<Object>,
    /// Each is built when it is first needed.
    by_clue: [OnceCell<Index>; CLUE_FAMILIES],
    by_current_id: OnceCell<Index>,
    /// Objects whose id may equal another's.
    unchecked: Vec<Slot>,
    edited: Vec<Slot>,
}

fn identity(id: &Id) -> impl Hash {
    (&id.name, id.effective_namespace(), &id.gvk)
}

impl ObjectSet {
    pub fn get(&self, slot: Slot) -> &Object {
        &self.objects[slot]
    }

    pub fn iter(&self) -> impl Iterator<Item = (Slot, &Object)> {
        self.objects.iter().enumerate().filter(|(_, object)| !object.is_deleted())
    }

    pub fn into_objects(mut self) -> Vec<Object> {
        self.objects.retain(|object| !object.is_deleted());
        self.objects
    }

    /// Fails if the id is taken.
    pub fn push(&mut self, object: Object) -> Result<()> {
        self.edited.push(self.objects.len());
        self.objects.push(object);
        self.index(self.objects.len() - 1, true);
        self.check_unique_at(self.objects.len() - 1)
    }

    pub fn append(&mut self, other: Self) -> Result<()> {
        if self.objects.is_empty() {
            *self = other;
            return self.check_unique();
        }
        other.into_objects().into_iter().try_for_each(|object| self.push(object))
    }

    pub fn edit(&mut self, slot: Slot, change: impl FnOnce(&mut Object) -> Result<()>) -> Result<()> {
        let object = &mut self.objects[slot];
        let before = object.ids().clone();
        object.edit(change)?;
        let has_new_ids = !object.ids().is_clone_of(&before);
        if has_new_ids && object.id() != before.current() {
            self.unchecked.push(slot);
        }
        self.edited.push(slot);
        self.index(slot, has_new_ids);
        Ok(())
    }

    pub fn edit_all(&mut self, mut change: impl FnMut(&mut Object) -> Result<()>) -> Result<()> {
        (self.by_clue, self.by_current_id) = Default::default();
        self.edited.clear();
        for slot in 0..self.objects.len() {
            if !self.objects[slot].is_deleted() {
                self.edit(slot, &mut change)?;
            }
        }
        Ok(())
    }

    /// The objects added or edited since the last call.
    pub fn take_edited(&mut self) -> Vec<Slot> {
        let mut slots = std::mem::take(&mut self.edited);
        slots.retain(|&slot| !self.objects[slot].is_deleted());
        slots
    }

    fn index(&mut self, slot: Slot, has_new_ids: bool) {
        let object = &self.objects[slot];
        for (family, index) in self.by_clue.iter_mut().enumerate() {
            if let Some(index) =
                index.get_mut().filter(|_| has_new_ids || METADATA_FAMILIES.contains(&family))
            {
                for_each_clue(object, family, |clue| index.add(clue, slot));
            }
        }
        if let Some(index) = self.by_current_id.get_mut().filter(|_| has_new_ids) {
            index.add(identity(object.id()), slot);
        }
    }

    /// Edits may leave two objects with one id for a while; this is where that becomes an error.
    pub fn check_unique(&mut self) -> Result<()> {
        std::mem::take(&mut self.unchecked).into_iter().try_for_each(|slot| self.check_unique_at(slot))
    }

    fn check_unique_at(&self, slot: Slot) -> Result<()> {
        let object = &self.objects[slot];
        let is_twin = |&other: &Slot| {
            other != slot
                && self.objects[other].id().is_same_as(object.id())
                && !self.objects[other].is_deleted()
        };
        let twin = match self.objects.len() {
            _ if object.is_deleted() => None,
            count @ ..=FEW => (0..count).find(is_twin),
            _ => self.with_id(object.id()).iter().copied().find(is_twin),
        };
        twin.map_or(Ok(()), |twin| {
            Err(invalid(format!("{object} has the same id as {}", self.objects[twin])))
        })
    }

    fn with_id(&self, id: &Id) -> &[Slot] {
        let index = self.by_current_id.get_or_init(|| {
            let mut index = Index::default();
            self.iter().for_each(|(slot, object)| index.add(identity(object.id()), slot));
            index
        });
        index.get(identity(id))
    }

    fn with_clue(&self, clue: Clue<'_>) -> &[Slot] {
        let index = self.by_clue[clue.family()].get_or_init(|| {
            let mut index = Index::default();
            for (slot, object) in self.iter() {
                for_each_clue(object, clue.family(), |clue| index.add(clue, slot));
            }
            index
        });
        index.get(clue)
    }

    /// The wanted objects, in order. List the sharpest clue first.
    pub fn find(&self, clues: &[Clue<'_>], mut is_wanted: impl FnMut(&Object) -> bool) -> Vec<Slot> {
        let mut fewest: Option<&[Slot]> = None;
        for &clue in clues {
            if fewest.map_or(self.objects.len(), <[Slot]>::len) <= FEW {
                break;
            }
            let slots = self.with_clue(clue);
            fewest = fewest.filter(|fewest| fewest.len() < slots.len()).or(Some(slots));
        }
        let keep = |&slot: &Slot| !self.objects[slot].is_deleted() && is_wanted(&self.objects[slot]);
        match fewest {
            Some(slots) => slots.iter().copied().filter(keep).collect(),
            None => (0..self.objects.len()).filter(keep).collect(),
        }
    }

    /// The objects that have or had this id.
    pub fn find_by_any_id(&self, id: &Id) -> Vec<Slot> {
        let clue = Clue::NameInNamespace(&id.name, id.effective_namespace());
        self.find(&[clue], |object| object.all_ids().any(|own| own.is_same_as(id)))
    }

    /// `None` for no slots, and an error that lists them for several.
    pub fn at_most_one(&self, slots: &[Slot]) -> Result<Option<Slot>> {
        match *slots {
            [] => Ok(None),
            [slot] => Ok(Some(slot)),
            [first, second, ..] => Err(invalid(format!(
                "several objects match, such as {} and {}",
                self.get(first),
                self.get(second)
            ))),
        }
    }
}
