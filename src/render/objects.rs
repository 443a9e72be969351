//! From the documents that a build gave to the objects to apply.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::{Map, Value};

use super::error::{Error, Problem};
use super::normalise::normalise;
use super::request::Request;
use crate::manifest::{Object, ObjectId, ShortHash, short_hash, split_api_version};

/// The deepest nesting that serde_json parses, and so that [`Object::to_value`] can read back.
pub const MAX_DEPTH: usize = 127;

/// The hash of each printed document that was one object, with the hash of that object.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Prepared(Vec<(ShortHash, ShortHash)>);

/// Takes one document at a time, so that only one is ever held as a JSON tree.
pub struct Collector<'a> {
    request: &'a Request,
    seen: HashSet<ObjectId>,
    objects: Vec<Object>,
    prepared: Prepared,
    /// By the hash of their documents.
    earlier: HashMap<ShortHash, &'a Object>,
}

impl<'a> Collector<'a> {
    /// `earlier` is what another collector gave for the same request.
    pub fn new(request: &'a Request, earlier: Option<(&Prepared, &'a [Object])>) -> Self {
        let earlier = earlier.into_iter().flat_map(|(Prepared(hashes), objects)| {
            let by_hash = HashMap::<_, _>::from_iter(objects.iter().map(|object| (object.hash, object)));
            hashes.iter().filter_map(move |(document, object)| Some((*document, *by_hash.get(object)?)))
        });
        let (seen, objects, prepared) = Default::default();
        Self { request, seen, objects, prepared, earlier: earlier.collect() }
    }

    /// A commit changes few objects of a build. The others cost no work, and no memory twice.
    pub fn add_printed(
        &mut self,
        text: &str,
        document: impl FnOnce() -> Result<Value, Error>,
    ) -> Result<(), Error> {
        let (hash, count) = (short_hash(text.as_bytes()), self.objects.len());
        match self.earlier.get(&hash) {
            Some(&object) => self.add_object(object.id.clone(), |_| Ok(object.clone()))?,
            None => self.add_document(document()?)?,
        }
        if let [object] = &self.objects[count..] {
            self.prepared.0.push((hash, object.hash));
        }
        Ok(())
    }

    pub fn finish(mut self) -> (Vec<Object>, Prepared) {
        self.objects.shrink_to_fit();
        self.prepared.0.shrink_to_fit();
        (self.objects, self.prepared)
    }

    fn add_document(&mut self, mut document: Value) -> Result<(), Error> {
        let (id, request) = (identify(&document)?, self.request);
        // Kubernetes' client libraries take anything with an `items` array for a list.
        if let Some(Value::Array(items)) = document.get_mut("items") {
            return items
                .drain(..)
                .try_for_each(|item| self.add_object(identify(&item)?, |id| prepare(id, item, request)));
        }
        if id.is("kustomize.config.k8s.io", "Kustomization") {
            return Ok(());
        }
        self.add_object(id, |id| prepare(id, document, request))
    }

    fn add_object(
        &mut self,
        id: ObjectId,
        make: impl FnOnce(&ObjectId) -> Result<Object, Problem>,
    ) -> Result<(), Error> {
        let made = if self.seen.insert(id.clone()) { make(&id) } else { Err(Problem::Repeated) };
        self.objects.push(made.map_err(|problem| Error::Object { subject: id.to_string(), problem })?);
        Ok(())
    }
}

pub fn identify(object: &Value) -> Result<ObjectId, Error> {
    let metadata = &object["metadata"];
    let [api_version, kind, namespace, name] =
        [&object["apiVersion"], &object["kind"], &metadata["namespace"], &metadata["name"]]
            .map(|value| value.as_str().unwrap_or_default());
    let id = ObjectId::new(split_api_version(api_version).0, kind, namespace, name);
    let is_namespace_text = matches!(metadata["namespace"], Value::String(_) | Value::Null);
    let required = [("kind", kind), ("metadata.name", name), ("apiVersion", api_version)];
    let problem = match required.into_iter().find(|(_, text)| text.is_empty()) {
        Some((field, _)) => Problem::Missing(field),
        None if !is_namespace_text => Problem::NotAString("metadata.namespace".into()),
        None => return Ok(id),
    };
    let subject = match (kind, name, &metadata["name"]) {
        ("", ..) => "an entry of `items`".into(),
        (_, "", number @ (Value::Number(_) | Value::Bool(_))) => format!("{id}{number}"),
        (_, "", _) => format!("an object of kind {kind}"),
        _ => id.to_string(),
    };
    Err(Error::Object { subject, problem })
}

fn prepare(id: &ObjectId, mut object: Value, request: &Request) -> Result<Object, Problem> {
    let common = &request.common_metadata;
    // Owner labels come last: pruning trusts them, so nothing may override them.
    extend_metadata(&mut object, "labels", &[&common.labels, &request.owner_labels])?;
    extend_metadata(&mut object, "annotations", &[&common.annotations])?;
    let api_version = object["apiVersion"].as_str().unwrap_or_default().to_owned();
    normalise(&api_version, &id.kind, &mut object)?;
    if nests_deeper_than(&object, MAX_DEPTH) {
        return Err(Problem::TooDeep(MAX_DEPTH));
    }
    Object::new(&object).map_err(|incomplete| Problem::Missing(incomplete.field))
}

fn extend_metadata(
    object: &mut Value,
    field: &str,
    layers: &[&BTreeMap<String, String>],
) -> Result<(), Problem> {
    let mut entries = match object["metadata"].as_object_mut().and_then(|metadata| metadata.remove(field)) {
        None | Some(Value::Null) => Map::new(),
        Some(Value::Object(entries)) => entries,
        Some(_) => return Err(Problem::NotAMap(format!("metadata.{field}"))),
    };
    for (key, value) in &mut entries {
        match value {
            Value::String(_) => {}
            Value::Null => *value = "".into(),
            _ => return Err(Problem::NotAString(format!("metadata.{field} entry {key:?}"))),
        }
    }
    entries.extend(layers.iter().copied().flatten().map(|(key, value)| (key.clone(), value.as_str().into())));
    if !entries.is_empty() {
        object["metadata"][field] = entries.into();
    }
    Ok(())
}

pub fn nests_deeper_than(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(|item| nests_deeper_than(item, levels - 1)),
        Value::Object(fields) => levels == 0 || fields.values().any(|it| nests_deeper_than(it, levels - 1)),
        _ => false,
    }
}
