//! What marks an object as one owner's, and the switches that users set on it.

use serde_json::Value;

/// The names that one family of controllers leaves on objects.
pub struct Dialect {
    pub field_manager: &'static str,
    /// The keys of the labels that name the owner. Watches select on the first.
    pub owner_labels: [&'static str; 2],
    pub read_switches: fn(metadata: &Value) -> Switches,
    /// Whether a label or annotation is a switch. Clean-up leaves those to whoever set them.
    pub is_switch: fn(key: &str) -> bool,
    /// Marks of earlier tools, which clean-up removes: `annotations` or `labels`, and the key.
    pub obsolete_marks: &'static [(&'static str, &'static str)],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Switches {
    /// Neither written nor deleted.
    pub ignored: bool,
    pub create_only: bool,
    /// Fields that kubectl set are left alone.
    pub merge: bool,
    /// Overrides the owner's choice.
    pub force: Option<bool>,
    pub never_prune: bool,
    pub confirm_prune: bool,
}

pub struct Owner {
    pub dialect: &'static Dialect,
    /// The values of the dialect's owner labels.
    pub label_values: [String; 2],
}

impl Owner {
    pub fn switches(&self, object: &Value) -> Switches {
        (self.dialect.read_switches)(&object["metadata"])
    }

    pub fn owns(&self, object: &Value) -> bool {
        self.labels_of(object) == self.label_values.each_ref().map(|value| Some(value.as_str()))
    }

    pub fn belongs_to_another(&self, object: &Value) -> bool {
        self.labels_of(object).iter().all(Option::is_some) && !self.owns(object)
    }

    fn labels_of<'a>(&self, object: &'a Value) -> [Option<&'a str>; 2] {
        self.dialect.owner_labels.map(|key| object["metadata"]["labels"][key].as_str())
    }
}
