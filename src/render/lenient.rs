//! Reads the root kustomization file as Flux does, which is more forgiving than kustomize:
//! unknown keys vanish, and a number or boolean may stand where text is expected.

use serde_json::{Map, Value};

use super::error::Problem;
use crate::manifest::yaml::{self, Dialect, Node};

use Shape::{Any, Fields, List, Text, TextMap};

/// The layout of a kustomization file in kustomize 5.8.1.
enum Shape {
    Text,
    TextMap,
    /// Left for the engine to judge.
    Any,
    List(&'static Shape),
    /// Each entry gives one shape to several names, separated by spaces.
    Fields(&'static [(&'static str, Shape)]),
}

const TEXTS: Shape = List(&Text);
const SELECTOR: Shape =
    Fields(&[("group version kind name namespace annotationSelector labelSelector", Text)]);
const PATCH: Shape = Fields(&[
    ("path patch", Text),
    ("target", SELECTOR),
    ("options", Fields(&[("allowNameChange allowKindChange", Any)])),
]);
const LABEL: Shape = Fields(&[
    ("pairs", TextMap),
    ("includeSelectors includeTemplates", Any),
    ("fields", List(&Fields(&[("group version kind path", Text), ("create", Any)]))),
]);
const FIELD_OPTIONS: Shape = Fields(&[("delimiter encoding", Text), ("index create", Any)]);
const REPLACEMENT_TARGET: Shape = Fields(&[
    ("select", SELECTOR),
    ("reject", List(&SELECTOR)),
    ("fieldPaths", TEXTS),
    ("options", FIELD_OPTIONS),
]);
const REPLACEMENT: Shape = Fields(&[
    ("path sourceValue", Text),
    ("source", Fields(&[("group version kind name namespace fieldPath", Text), ("options", FIELD_OPTIONS)])),
    ("targets", List(&REPLACEMENT_TARGET)),
]);
const VAR: Shape = Fields(&[
    ("name", Text),
    ("objref", Fields(&[("apiVersion group version kind name namespace", Text)])),
    ("fieldref", Fields(&[("fieldPath", Text)])),
]);
const GENERATOR_OPTIONS: Shape =
    Fields(&[("labels annotations", TextMap), ("disableNameSuffixHash immutable", Any)]);
const CONFIG_MAP: Shape = Fields(&[
    ("name namespace behavior env", Text),
    ("literals files envs", TEXTS),
    ("options", GENERATOR_OPTIONS),
]);
const SECRET: Shape = Fields(&[
    ("name namespace behavior env type", Text),
    ("literals files envs", TEXTS),
    ("options", GENERATOR_OPTIONS),
]);
const ROOT: &[(&str, Shape)] = &[
    ("apiVersion kind namespace namePrefix nameSuffix", Text),
    ("resources bases components crds configurations patchesStrategicMerge", TEXTS),
    ("generators transformers validators buildMetadata", TEXTS),
    ("commonLabels commonAnnotations openapi", TextMap),
    ("metadata", Fields(&[("name namespace", Text), ("labels annotations", TextMap)])),
    ("labels", List(&LABEL)),
    ("patches patchesJson6902", List(&PATCH)),
    ("images imageTags", List(&Fields(&[("name newName newTag tagSuffix digest", Text)]))),
    ("replacements", List(&REPLACEMENT)),
    ("replicas", List(&Fields(&[("name", Text), ("count", Any)]))),
    ("vars", List(&VAR)),
    (
        "sortOptions",
        Fields(&[("order", Text), ("legacySortOptions", Fields(&[("orderFirst orderLast", TEXTS)]))]),
    ),
    ("configMapGenerator", List(&CONFIG_MAP)),
    ("secretGenerator", List(&SECRET)),
    ("generatorOptions", GENERATOR_OPTIONS),
    ("helmGlobals helmCharts helmChartInflationGenerator", Any),
];

#[derive(Default)]
pub struct RootFile {
    /// Under kustomize's spelling of each key. A key that was written with no value is null.
    pub fields: Map<String, Value>,
    /// Like `resource` or `images[0].tag`.
    pub unknown_keys: Vec<String>,
}

pub fn parse(text: &[u8], limits: yaml::Limits) -> Result<RootFile, Problem> {
    let document = yaml::parse_first(text, Dialect::Yaml11, limits)?;
    let mut unknown_keys = Vec::new();
    let fields = read_fields(&document, ROOT, "", &mut unknown_keys)?;
    Ok(RootFile { fields, unknown_keys })
}

fn read(node: &Node, shape: &Shape, path: &str, unknown: &mut Vec<String>) -> Result<Value, Problem> {
    Ok(match (shape, node) {
        (Any, _) => node.to_value(Dialect::Yaml11)?,
        (Text, _) => read_text(node, path)?.into(),
        (Fields(known), _) => read_fields(node, known, path, unknown)?.into(),
        (TextMap, Node::Map(map)) => {
            let entries = map.entries().iter();
            let read_entry = |key: &str, value| Ok((key.to_owned(), read_text(value, &below(path, key))?));
            entries.map(|(key, value)| read_entry(&key.text, value)).collect::<Result<_, Problem>>()?
        }
        (List(shape), Node::Seq(list)) => {
            let items = list.items().iter().enumerate();
            items
                .map(|(at, item)| read(item, shape, &format!("{path}[{at}]"), unknown))
                .collect::<Result<_, _>>()?
        }
        (TextMap, _) => return Err(Problem::NotAMap(path.into())),
        (List(_), _) => return Err(Problem::NotAList(path.into())),
    })
}

fn read_fields(
    node: &Node,
    known: &[(&str, Shape)],
    path: &str,
    unknown: &mut Vec<String>,
) -> Result<Map<String, Value>, Problem> {
    if !matches!(node, Node::Map(_)) && !node.is_null() {
        return Err(Problem::NotAMap(if path.is_empty() { "the file" } else { path }.into()));
    }
    // Of two spellings of one key, Go's decoder keeps the one that sorts last.
    let mut entries: Vec<_> = node.entries().iter().collect();
    entries.sort_by_key(|(key, _)| &key.text);
    let mut fields = Map::new();
    for (key, value) in entries {
        let path = below(path, &key.text);
        let mut names =
            known.iter().flat_map(|(names, shape)| names.split(' ').map(move |name| (name, shape)));
        let Some((name, shape)) = names.find(|(name, _)| name.eq_ignore_ascii_case(&key.text)) else {
            unknown.push(path);
            continue;
        };
        fields.insert(
            name.into(),
            if value.is_null() { Value::Null } else { read(value, shape, &path, unknown)? },
        );
    }
    Ok(fields)
}

fn read_text(node: &Node, path: &str) -> Result<String, Problem> {
    match node.to_value(Dialect::Yaml11)? {
        Value::String(text) => Ok(text),
        Value::Null => Ok(String::new()),
        Value::Bool(value) => Ok(value.to_string()),
        Value::Number(number) => {
            let reprinted = match number.as_f64() {
                Some(float) if number.is_f64() => yaml::format_float(float as f32),
                _ => number.to_string(),
            };
            // Flux would go on, and deploy image tag 1.1 where the file says 1.10.
            if reprinted == node.text() { Ok(reprinted) } else { Err(Problem::ReprintedNumber(path.into())) }
        }
        Value::Array(_) | Value::Object(_) => Err(Problem::NotAString(path.into())),
    }
}

fn below(path: &str, key: &str) -> String {
    if path.is_empty() { key.into() } else { format!("{path}.{key}") }
}
