//! What kustomize knows of each kind: which lists a patch merges, and whether it has a namespace.

use std::sync::{Arc, LazyLock};

use foldhash::{HashMap, HashMapExt, HashSet};
use serde_json::Value;

use super::edit::field_text;
use super::error::{Result, invalid};
use super::id::Gvk;
use super::object::{Object, Source};
use super::tables;
use crate::manifest::yaml::{Node, Text};

const BUILTIN_VERSION: &str = "v1.21.2";
const GVK_KEY: &str = "x-kubernetes-group-version-kind";

/// A built-in type, cut down to the paths that lead to merged lists. A list and its items share one.
#[derive(Default)]
pub struct Builtin {
    fields: Vec<(&'static str, Builtin)>,
    merge_keys: Option<Vec<&'static str>>,
}

static BUILTIN: LazyLock<HashMap<Gvk, Builtin>> = LazyLock::new(|| {
    let mut kinds = HashMap::<_, Builtin>::new();
    for [api_version, kind, path, keys] in tables::rows(tables::MERGE_KEYS) {
        let mut node = kinds.entry(Gvk::from_api_version(api_version, kind)).or_default();
        for name in path.split(['/']) {
            let index = node.fields.iter().position(|field| field.0 == name).unwrap_or_else(|| {
                node.fields.push((name, Builtin::default()));
                node.fields.len() - 1
            });
            node = &mut node.fields[index].1;
        }
        node.merge_keys = Some(keys.split_terminator(',').collect());
    }
    kinds
});

impl Builtin {
    fn field(&self, name: &str) -> Option<&Self> {
        self.fields.iter().find(|field| field.0 == name).map(|field| &field.1)
    }
}

#[derive(Clone, Copy)]
pub enum Schema<'a> {
    Builtin(&'static Builtin),
    Custom(&'a Value),
}

impl<'a> Schema<'a> {
    /// `None` if patches replace the list. No keys means a list of scalars.
    pub fn merge_keys(self) -> Option<Vec<&'a str>> {
        let schema = match self {
            Self::Builtin(builtin) => return builtin.merge_keys.clone(),
            Self::Custom(schema) => schema,
        };
        schema["x-kubernetes-patch-strategy"].as_str()?.split(',').find(|&strategy| strategy == "merge")?;
        Some(match schema["x-kubernetes-list-map-keys"].as_array() {
            Some(keys) => keys.iter().filter_map(Value::as_str).collect(),
            None => schema["x-kubernetes-patch-merge-key"].as_str().into_iter().collect(),
        })
    }
}

/// The first kustomization that sets `openapi` decides for the rest of the build.
#[derive(Default)]
pub struct Schemas {
    is_chosen: bool,
    /// A custom schema replaces the built-in one, unless that was needed before it was set.
    keeps_builtin: bool,
    /// The kinds seen before a schema was chosen.
    seen_kinds: HashSet<Gvk>,
    /// kustomize loads the built-in schema last, over the custom one, if only a scope needed it.
    builtin_wins: bool,
    definitions: Option<Value>,
    definition_by_kind: HashMap<Gvk, Text>,
    pub cluster_kinds: Option<Arc<HashSet<Gvk>>>,
}

impl Schemas {
    pub fn new(keeps_builtin: bool) -> Self {
        Self { keeps_builtin, ..Self::default() }
    }

    pub fn new_object(&mut self, node: Node, source: Source) -> Result<Object> {
        let object = Object::new(node, source, self.cluster_kinds.clone())?;
        if !self.is_chosen && !self.seen_kinds.contains(&object.id().gvk) {
            self.seen_kinds.insert(object.id().gvk.clone());
        }
        Ok(object)
    }

    pub fn is_chosen(&self) -> bool {
        self.is_chosen
    }

    pub fn note_merge(&mut self) {
        self.keeps_builtin |= self.definitions.is_none();
    }

    pub fn choose(&mut self, version: Option<&str>, custom: Option<Value>) -> Result<()> {
        match (version, custom) {
            _ if self.is_chosen => {}
            (Some(_), Some(_)) => return Err(invalid("give either `version` or `path`")),
            (None | Some(""), None) => {}
            (Some(BUILTIN_VERSION), None) => self.is_chosen = true,
            (Some(other), None) => return Err(invalid(format!("version {other} is not {BUILTIN_VERSION}"))),
            (None, Some(custom)) => self.use_custom(custom)?,
        }
        Ok(())
    }

    fn use_custom(&mut self, mut document: Value) -> Result<()> {
        let definitions = document.get_mut("definitions").map(Value::take).unwrap_or_default();
        self.is_chosen = true;
        self.builtin_wins =
            !self.keeps_builtin && self.seen_kinds.iter().any(|gvk| !BUILTIN.contains_key(gvk));
        self.keeps_builtin |= self.builtin_wins;
        for (name, definition) in definitions.as_object().into_iter().flatten() {
            for gvk in definition[GVK_KEY].as_array().into_iter().flatten() {
                self.definition_by_kind.insert(read_gvk(gvk), name.as_str().into());
            }
        }
        let mut namespaced = HashMap::<_, bool>::new();
        for (path, operations) in document["paths"].as_object().into_iter().flatten() {
            if let Some(gvk) = operations["get"].get(GVK_KEY) {
                *namespaced.entry(read_gvk(gvk)).or_default() |= path.contains("namespaces/{namespace}");
            }
        }
        namespaced.retain(|gvk, namespaced| !*namespaced && !BUILTIN.contains_key(gvk));
        self.cluster_kinds = (!namespaced.is_empty()).then(|| Arc::new(namespaced.into_keys().collect()));
        self.definitions = Some(definitions);
        Ok(())
    }

    fn has_builtin(&self) -> bool {
        self.definitions.is_none() || self.keeps_builtin
    }

    /// The schema that a comment gives a map or list, which hides any other.
    pub fn of_comment<'a>(&'a self, node: &'a Node) -> Result<Option<Schema<'a>>> {
        let Some(comment) = node.json_comment() else { return Ok(None) };
        Ok(self.follow(&comment.value)?.or(Some(Schema::Custom(&comment.value))))
    }

    /// The schema of a map that names its own kind.
    pub fn of_object(&self, node: &Node) -> Option<Schema<'_>> {
        let kind = Some(field_text(node, "kind")).filter(|kind| !kind.is_empty())?;
        let gvk = Gvk::from_api_version(field_text(node, "apiVersion"), kind);
        let has_builtin = self.has_builtin() || gvk.group == "kustomize.config.k8s.io";
        let builtin = BUILTIN.get(&gvk).filter(|_| has_builtin).map(Schema::Builtin);
        let custom =
            || Some(Schema::Custom(&self.definitions.as_ref()?[self.definition_by_kind.get(&gvk)?.as_str()]));
        if self.builtin_wins { builtin.or_else(custom) } else { custom().or(builtin) }
    }

    pub fn of_field<'a>(&'a self, parent: Schema<'a>, name: &str) -> Result<Option<Schema<'a>>> {
        match parent {
            Schema::Builtin(builtin) => Ok(builtin.field(name).map(Schema::Builtin)),
            Schema::Custom(schema) => {
                self.follow(schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]))
            }
        }
    }

    pub fn of_items<'a>(&'a self, list: Schema<'a>) -> Result<Option<Schema<'a>>> {
        match list {
            Schema::Builtin(_) => Ok(Some(list)),
            Schema::Custom(schema) if schema["type"] == "array" => self.follow(&schema["items"]),
            Schema::Custom(_) => Ok(None),
        }
    }

    fn follow<'a>(&'a self, mut schema: &'a Value) -> Result<Option<Schema<'a>>> {
        const LONGEST_CHAIN: usize = 64;
        for _ in 0..LONGEST_CHAIN {
            let Some(reference) = schema["$ref"].as_str() else {
                return Ok(schema.is_object().then_some(Schema::Custom(schema)));
            };
            let pointer = reference.strip_prefix("#/definitions").unwrap_or(reference);
            match self.definitions.as_ref().and_then(|definitions| definitions.pointer(pointer)) {
                Some(target) => schema = target,
                None if self.has_builtin() => {
                    return Ok(pointer.strip_prefix('/').and_then(builtin_definition));
                }
                None => return Ok(None),
            }
        }
        Err(invalid("`$ref` goes round in a circle in the OpenAPI schema"))
    }
}

fn builtin_definition(name: &str) -> Option<Schema<'static>> {
    static DEFINITIONS: LazyLock<HashMap<&str, &Builtin>> = LazyLock::new(|| {
        let definition = |[name, api_version, kind, path]: [&'static str; 4]| {
            let root = BUILTIN.get(&Gvk::from_api_version(api_version, kind))?;
            Some((name, path.split_terminator('/').try_fold(root, Builtin::field)?))
        };
        tables::rows(tables::DEFINITIONS).filter_map(definition).collect()
    });
    DEFINITIONS.get(name).copied().map(Schema::Builtin)
}

fn read_gvk(value: &Value) -> Gvk {
    let part = |key| value.get(key).and_then(Value::as_str).unwrap_or_default();
    Gvk::new(part("group"), part("version"), part("kind"))
}
