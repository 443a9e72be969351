//! A YAML tree that remembers how each scalar was written, since kustomize's results depend on it.
//!
//! Clones share their children until one of them is edited.

use std::sync::Arc;

use super::resolve;

pub type Text = smol_str::SmolStr;

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    Scalar(Scalar),
    Map(Map),
    Seq(Seq),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Scalar {
    pub text: Text,
    /// The type it was read as. Editing `text` does not change it.
    pub tag: Tag,
    pub style: Style,
    /// Whether the source spelled the tag out, as in `!!str 1`.
    pub tag_is_written: bool,
    /// Unless it is 0, the scalars of a tree that have this number stand for one value.
    pub link: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// Inferred from the text when the scalar is printed.
    Unset,
    Null,
    Bool,
    Int,
    Float,
    Timestamp,
    Str,
    Binary,
    Merge,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Plain,
    SingleQuoted,
    DoubleQuoted,
    Literal,
    Folded,
}

/// Entries in source order. A key may repeat; lookups find the first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Map {
    entries: Arc<Vec<(Scalar, Node)>>,
    pub flow: bool,
    notes: Option<Arc<Notes>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Seq {
    items: Arc<Vec<Node>>,
    pub flow: bool,
    notes: Option<Arc<Notes>>,
}

/// What few maps and lists have.
#[derive(Clone, Debug, Default, PartialEq)]
struct Notes {
    json_comment: Option<Arc<JsonComment>>,
    text: Text,
}

/// A comment that is a JSON object. kustomize reads it as an OpenAPI schema.
#[derive(Debug, PartialEq)]
pub struct JsonComment {
    pub value: serde_json::Value,
    /// Whether it stands at the key of the map or list, and so stays when the value is replaced.
    pub is_at_key: bool,
}

impl Scalar {
    pub fn new(text: impl Into<Text>, tag: Tag) -> Self {
        Self { text: text.into(), tag, style: Style::Plain, tag_is_written: false, link: 0 }
    }

    /// As if `text` had been read without quotes.
    pub fn plain(text: impl Into<Text>) -> Self {
        let text = text.into();
        let tag = resolve::implied_tag(&text);
        Self::new(text, tag)
    }
}

impl Map {
    pub fn new(entries: Vec<(Scalar, Node)>, flow: bool) -> Self {
        Self { entries: Arc::new(entries), flow, notes: None }
    }

    pub fn entries(&self) -> &[(Scalar, Node)] {
        &self.entries
    }

    #[inline]
    pub fn entries_mut(&mut self) -> &mut Vec<(Scalar, Node)> {
        Arc::make_mut(&mut self.entries)
    }

    #[inline]
    pub fn position(&self, key: &str) -> Option<usize> {
        self.entries.iter().position(|(name, _)| name.text == key)
    }

    #[inline]
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.position(key).map(|index| &self.entries[index].1)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Node> {
        self.position(key).map(|index| &mut self.entries_mut()[index].1)
    }

    /// A new key has no tag, so one that looks like a number is read as one.
    pub fn get_or_insert_with(&mut self, key: &str, value: impl FnOnce() -> Node) -> &mut Node {
        let index = self.position(key).unwrap_or_else(|| {
            self.entries_mut().push((Scalar::new(key, Tag::Unset), value()));
            self.entries.len() - 1
        });
        &mut self.entries_mut()[index].1
    }

    pub fn insert(&mut self, key: &str, value: Node) {
        *self.get_or_insert_with(key, Node::null) = value;
    }

    pub fn remove(&mut self, key: &str) -> Option<Node> {
        self.position(key).map(|index| self.entries_mut().remove(index).1)
    }
}

impl Seq {
    pub fn new(items: Vec<Node>, flow: bool) -> Self {
        Self { items: Arc::new(items), flow, notes: None }
    }

    pub fn items(&self) -> &[Node] {
        &self.items
    }

    pub fn items_mut(&mut self) -> &mut Vec<Node> {
        Arc::make_mut(&mut self.items)
    }
}

impl Node {
    pub fn null() -> Self {
        Self::Scalar(Scalar::new("null", Tag::Null))
    }

    pub fn string(text: impl Into<Text>) -> Self {
        Self::Scalar(Scalar::new(text, Tag::Str))
    }

    /// A scalar whose type is inferred when it is printed.
    pub fn untagged(text: impl Into<Text>) -> Self {
        Self::Scalar(Scalar::new(text, Tag::Unset))
    }

    pub fn empty_map() -> Self {
        Self::Map(Map::default())
    }

    pub fn empty_seq() -> Self {
        Self::Seq(Seq::default())
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Scalar(Scalar { tag: Tag::Null, .. }))
    }

    /// Null, `{}` or `[]`.
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Scalar(_) => self.is_null(),
            Self::Map(map) => map.entries.is_empty(),
            Self::Seq(seq) => seq.items.is_empty(),
        }
    }

    /// A scalar's text as written, even that of a null. Empty for a map or a list, unless
    /// [`Self::set_text`] gave it one.
    pub fn text(&self) -> &str {
        match self {
            Self::Scalar(scalar) => &scalar.text,
            _ => self.notes().map_or("", |notes| &notes.text),
        }
    }

    pub fn set_text(&mut self, text: &str) {
        match self {
            Self::Scalar(scalar) => scalar.text = text.into(),
            _ if self.text() == text => {}
            _ => self.edit_notes(|notes| notes.text = text.into()),
        }
    }

    pub fn json_comment(&self) -> Option<&Arc<JsonComment>> {
        self.notes()?.json_comment.as_ref()
    }

    /// A scalar keeps none.
    pub fn set_json_comment(&mut self, comment: Option<Arc<JsonComment>>) {
        if comment.is_some() || self.json_comment().is_some() {
            self.edit_notes(|notes| notes.json_comment = comment);
        }
    }

    fn notes(&self) -> Option<&Notes> {
        match self {
            Self::Map(Map { notes, .. }) | Self::Seq(Seq { notes, .. }) => notes.as_deref(),
            Self::Scalar(_) => None,
        }
    }

    fn edit_notes(&mut self, change: impl FnOnce(&mut Notes)) {
        if let Self::Map(Map { notes, .. }) | Self::Seq(Seq { notes, .. }) = self {
            change(Arc::make_mut(notes.get_or_insert_default()));
        }
    }

    /// The entries of a map, and nothing for other nodes.
    pub fn entries(&self) -> &[(Scalar, Node)] {
        match self {
            Self::Map(map) => map.entries(),
            _ => &[],
        }
    }

    /// The items of a list, and nothing for other nodes.
    pub fn items(&self) -> &[Node] {
        match self {
            Self::Seq(seq) => seq.items(),
            _ => &[],
        }
    }

    /// Where the children of a map or list are in memory, if a clone shares them.
    pub(super) fn shared_address(&self) -> Option<usize> {
        fn address<T>(children: &Arc<T>) -> Option<usize> {
            (Arc::strong_count(children) > 1).then(|| Arc::as_ptr(children).addr())
        }
        match self {
            Self::Scalar(_) => None,
            Self::Map(map) => address(&map.entries),
            Self::Seq(seq) => address(&seq.items),
        }
    }

    /// The values of a map or the items of a list.
    pub fn children(&self) -> impl Iterator<Item = &Node> {
        self.entries().iter().map(|(_, value)| value).chain(self.items())
    }

    pub fn children_mut(&mut self) -> impl Iterator<Item = &mut Node> {
        let (entries, items): (&mut [_], &mut [_]) = match self {
            Self::Scalar(_) => (&mut [], &mut []),
            Self::Map(map) => (map.entries_mut(), &mut []),
            Self::Seq(seq) => (&mut [], seq.items_mut()),
        };
        entries.iter_mut().map(|(_, value)| value).chain(items)
    }

    #[inline]
    pub fn get(&self, key: &str) -> Option<&Node> {
        match self {
            Self::Map(map) => map.get(key),
            _ => None,
        }
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Node> {
        match self {
            Self::Map(map) => map.get_mut(key),
            _ => None,
        }
    }
}
