//! A model of what one commit holds: a tree of Kustomizations, and the objects of each.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use lockstep::sandbox::{KUSTOMIZE_API, ROOT};
use serde_json::{Value, json};

use crate::kustomization::rig::{claim, config_map, kustomization, namespace, object, with};

pub const EDITION: &str = "example.com/edition";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Namespace,
    ConfigMap,
    Secret,
    PersistentVolumeClaim,
    Kustomization,
}

impl Kind {
    pub const ALL: [Self; 5] =
        [Self::Namespace, Self::ConfigMap, Self::Secret, Self::PersistentVolumeClaim, Self::Kustomization];

    pub fn api_version(self) -> &'static str {
        if self == Self::Kustomization { KUSTOMIZE_API } else { "v1" }
    }

    pub fn name(self) -> String {
        format!("{self:?}")
    }
}

#[derive(Clone, Debug)]
pub struct Item {
    pub kind: Kind,
    pub namespace: String,
    /// The Kustomization that renders it. Only the root has none.
    pub owner: Option<String>,
    /// Counts its edits.
    pub edition: u32,
    /// A Kustomization's path.
    pub folder: String,
    /// A Kustomization's folder fails to build. The API server refuses an object of another kind.
    pub is_broken: bool,
}

#[derive(Clone, Debug)]
pub struct Repository {
    /// The namespace of the source and the Kustomizations. Every name starts with it.
    pub home: String,
    /// By name, which no two share.
    pub items: BTreeMap<String, Item>,
}

impl Repository {
    pub fn new(home: String) -> Self {
        let root = Item {
            kind: Kind::Kustomization,
            namespace: home.clone(),
            owner: None,
            edition: 0,
            folder: "root".into(),
            is_broken: false,
        };
        Self { items: [(format!("{home}-root"), root)].into(), home }
    }

    pub fn root(&self) -> String {
        format!("{}-root", self.home)
    }

    pub fn names(&self, matches: impl Fn(&str, &Item) -> bool) -> Vec<String> {
        self.items.iter().filter(|(name, item)| matches(name, item)).map(|(name, _)| name.clone()).collect()
    }

    pub fn names_of(&self, kind: Kind) -> Vec<String> {
        self.names(|_, item| item.kind == kind)
    }

    /// The Kustomizations above an item, the nearest first.
    pub fn ancestors(&self, name: &str) -> impl Iterator<Item = &String> {
        std::iter::successors(self.items[name].owner.as_ref(), |owner| self.items[*owner].owner.as_ref())
    }

    pub fn is_sound(&self) -> bool {
        self.items.values().all(|item| !item.is_broken)
    }

    /// A Kustomization applies its Namespaces first, and the rest only once all their Namespaces exist.
    pub fn waits_in_a_circle(&self) -> bool {
        let mut existing = BTreeSet::from([self.home.clone(), self.root(), String::new()]);
        loop {
            let is_complete = |owner| {
                self.items
                    .values()
                    .all(|it| it.owner.as_ref() != Some(owner) || existing.contains(&it.namespace))
            };
            let next = self.items.iter().find(|(name, item)| {
                let can_apply =
                    |owner| existing.contains(owner) && (item.kind == Kind::Namespace || is_complete(owner));
                !existing.contains(*name) && item.owner.as_ref().is_some_and(can_apply)
            });
            match next {
                Some((name, _)) => existing.insert(name.clone()),
                None => return self.items.keys().any(|name| !existing.contains(name)),
            };
        }
    }

    /// Also removes what a Kustomization renders and what a Namespace contains.
    pub fn remove(&mut self, name: &str) {
        self.items.remove(name);
        for inner in self.names(|_, item| item.namespace == name || item.owner.as_deref() == Some(name)) {
            self.remove(&inner);
        }
    }

    pub fn inventory_of(&self, kustomization: &str) -> BTreeSet<String> {
        let id = |(name, item): (&String, &Item)| {
            let group = item.kind.api_version().rsplit_once('/').unwrap_or_default().0;
            format!("{}_{name}_{group}_{}", item.namespace, item.kind.name())
        };
        self.items.iter().filter(|(_, item)| item.owner.as_deref() == Some(kustomization)).map(id).collect()
    }

    pub fn manifest(&self, name: &str) -> Value {
        let item = &self.items[name];
        let edition = item.edition.to_string();
        let manifest = match item.kind {
            Kind::Namespace => namespace(name),
            Kind::ConfigMap => config_map(name, &edition),
            Kind::Secret => {
                object("v1", "Secret", name, json!({"stringData": {"k": format!("secret {edition}")}}))
            }
            Kind::PersistentVolumeClaim => claim(name),
            // The interval is an hour, so no timer makes up for a lost wake-up.
            Kind::Kustomization => {
                kustomization(name, json!({"path": item.folder, "sourceRef": {"name": ROOT}}))
            }
        };
        let mut metadata = json!({"annotations": {EDITION: edition}});
        if item.kind != Kind::Namespace {
            metadata["namespace"] = item.namespace.as_str().into();
        }
        if item.is_broken && item.kind != Kind::Kustomization {
            metadata["labels"] = json!({"broken": "no label may hold this"});
        }
        with(manifest, json!({"metadata": metadata}))
    }

    /// Replaces the content of `checkout`. The number makes the revision a new one.
    pub fn write(&self, checkout: &Path, number: usize) {
        fs::remove_dir_all(checkout).unwrap();
        for owner in self.names_of(Kind::Kustomization) {
            let Item { folder, is_broken, .. } = &self.items[&owner];
            let rendered = self.names(|_, item| item.owner.as_ref() == Some(&owner));
            let mut text: String =
                rendered.iter().map(|name| format!("---\n{}\n", self.manifest(name))).collect();
            if *is_broken {
                text += "---\nkind: [\n";
            }
            let folder = checkout.join(folder);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("kustomization.yaml"), "resources: [objects.yaml]\n").unwrap();
            fs::write(folder.join("objects.yaml"), text).unwrap();
        }
        fs::write(checkout.join("commit.txt"), number.to_string()).unwrap();
    }
}
