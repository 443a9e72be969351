//! Takes the message of a failed Kustomization apart, into causes with their places.

use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;
use serde_json::Value;

use super::place::{Clue, Place, Sources, leaves, without_indexes};
use crate::manifest::{Object, ObjectId};
use crate::redact::MASK;
use crate::sandbox::placeholders;
use crate::sandbox::plan::{Plan, StandIn, Unit};

/// The first field that a refusal of the API server names.
static FIELD: LazyLock<Regex> = LazyLock::new(|| {
    let path = r"\.?[a-zA-Z]\w*(?:\.[\w/-]+|\[[^\]]*\])*";
    let complaint = "(?:Invalid|Required|Unsupported|Duplicate) value|Forbidden|Not found|Too (?:long|many)";
    let pattern =
        format!(r"({path}): (?:{complaint}|field not declared|expected |duplicate entries|element \d)");
    Regex::new(&pattern).expect("the pattern is valid")
});

const UNSET: &str = "variable not set (strict mode): \"";

/// Refusals that depend on how the real cluster's network is set up.
const OF_THE_NETWORK: [&str; 3] =
    ["failed to allocate IP", "not configured on this cluster", "not configured for dual-stack"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Fault {
    #[serde(flatten)]
    pub place: Option<Place>,
    pub cause: String,
    /// Whether it may stem from the sandbox and not from the repository.
    #[serde(skip)]
    pub is_doubtful: bool,
}

impl Fault {
    fn at(place: Option<Place>, cause: impl Into<String>) -> Self {
        Self { place, cause: cause.into(), is_doubtful: false }
    }

    /// One of the manifest of `id`, wherever that is.
    pub fn of_object(plan: &Plan, id: &ObjectId, clue: Clue, cause: impl Into<String>) -> Self {
        let find = |(owner, object): &(ObjectId, Object)| {
            Sources::of(plan.units.get(owner)?).find(id, &object.to_value(), clue)
        };
        Self::at(plan.object(id).and_then(find), cause)
    }
}

/// `cause` is the reason of the `Ready` condition and its message.
pub fn of_failure(plan: &Plan, id: &ObjectId, cause: &str) -> Vec<Fault> {
    let (reason, message) = cause.split_once(": ").unwrap_or_default();
    let in_spec = |field| Fault::of_object(plan, id, Clue { field, text: "" }, cause);
    let (Some(unit), "BuildFailed" | "ReconciliationFailed") = (plan.units.get(id), reason) else {
        return vec![in_spec(match reason {
            "DependencyNotReady" => "spec.dependsOn",
            "ArtifactFailed" if message.contains("path") => "spec.path",
            "ArtifactFailed" | "AccessDenied" => "spec.sourceRef",
            "InvalidCELExpression" if !message.contains("healthCheckExprs") => "spec.dependsOn.readyExpr",
            "InvalidCELExpression" => "spec.healthCheckExprs",
            _ if cause.contains("waits for") || reason == "HealthCheckFailed" => "spec.healthChecks",
            _ => "spec",
        })];
    };
    if message.starts_with("spec.postBuild") {
        return vec![in_spec("spec.postBuild.substituteFrom")];
    }
    if unit.spec.components.iter().any(|it| message.contains(&format!(": {it}: no such"))) {
        return vec![in_spec("spec.components")];
    }
    let sources = Sources::of(unit);
    let of_part = |part: String| {
        let mut fault =
            of_object(unit, &sources, &part).unwrap_or_else(|| Fault::at(sources.follow(&part), part));
        fault.place = fault.place.or_else(|| in_spec("spec.path").place);
        fault
    };
    parts(message).into_iter().map(of_part).collect()
}

/// From a line of the controller's warning, which is `SUBJECT: FIELD, FIELD`.
pub fn of_unknown_fields(unit: &Unit, line: &str) -> Vec<Fault> {
    let (subject, fields) = line.split_once(": ").unwrap_or_default();
    let Some(object) = named(unit, subject) else { return Vec::new() };
    let (sources, value) = (Sources::of(unit), object.to_value());
    let fault = |field| {
        let cause = format!("{subject}: the API server knows no field {field}, so it would be dropped");
        Fault::at(sources.find(&object.id, &value, Clue { field, text: "" }), cause)
    };
    // The warning may be of an earlier revision.
    fields.split(", ").filter(|field| has_field(&value, &without_indexes(field))).map(fault).collect()
}

fn has_field(value: &Value, path: &str) -> bool {
    let below =
        |(key, it): (&String, &Value)| Some(has_field(it, path.strip_prefix('.')?.strip_prefix(key)?));
    match value {
        _ if path.is_empty() => true,
        Value::Object(fields) => fields.iter().filter_map(below).any(|has| has),
        Value::Array(items) => items.iter().any(|item| has_field(item, path)),
        _ => false,
    }
}

/// A part for each object that the message names at the start of a line, but for those that were applied.
fn parts(message: &str) -> Vec<String> {
    let is_change = |line: &str| matches!(line.split_once(' '), Some((_, "created" | "configured")));
    let mut parts = Vec::<String>::new();
    for line in message.lines().filter(|line| !is_change(line)) {
        match parts.last_mut().filter(|_| subject(line).is_none()) {
            Some(part) => *part += &format!("\n{line}"),
            None => parts.push(line.into()),
        }
    }
    parts
}

fn subject(line: &str) -> Option<&str> {
    let line = ["post build failed: ", "decryption failed for "]
        .iter()
        .find_map(|it| line.strip_prefix(it))
        .unwrap_or(line);
    let word = line.split(' ').next()?.trim_end_matches(':');
    let (kind, _) = word.split_once('/')?;
    (kind.starts_with(|c: char| c.is_ascii_uppercase()) && kind.chars().all(char::is_alphanumeric))
        .then_some(word)
}

fn named<'a>(unit: &'a Unit, subject: &str) -> Option<&'a Object> {
    let (_, build) = unit.built.as_ref()?;
    // The server drops the namespace of a cluster-scoped object.
    let is_it = |object: &&Object| {
        let names = [object.id.to_string(), format!("{}/{}", object.id.kind, object.id.name)];
        names
            .iter()
            .any(|name| name == subject || (subject.contains(MASK) && build.secrets.mask(name) == subject))
    };
    build.objects.iter().find(is_it)
}

fn of_object(unit: &Unit, sources: &Sources, part: &str) -> Option<Fault> {
    let subject = subject(part)?;
    let object = named(unit, subject);
    let steps = Vec::from_iter(subject.split('/'));
    let namespace = if steps.len() > 2 { steps[1] } else { "" };
    let id = object
        .map_or_else(|| ObjectId::new("", steps[0], namespace, steps[steps.len() - 1]), |it| it.id.clone());
    let value = object.map(Object::to_value).unwrap_or_default();
    let (variable, used_in) =
        part.split_once(UNSET).and_then(|(_, rest)| rest.lines().next()?.split_once('"')).unzip();
    let refused = FIELD.captures(part).and_then(|found| found.get(1)).map(|it| it.as_str());
    let field = used_in.map(|it| it.trim_start_matches(" in ")).or(refused).unwrap_or(match part {
        _ if part.contains("no matches for kind") => "kind",
        _ if part.contains("not found: namespaces") => "metadata.namespace",
        _ => "",
    });
    let text = variable.map(|name| format!("${{{name}")).unwrap_or_default();
    // Before Kubernetes 1.35 they are off, and the server drops the field.
    let lacks_image_volumes = part.contains("must specify a volume type")
        && leaves(&value).iter().any(|(path, _)| path.ends_with(".volumes.image.reference"));
    Some(Fault {
        place: sources.find(&id, &value, Clue { field, text: &text }),
        cause: part.into(),
        is_doubtful: lacks_image_volumes
            || OF_THE_NETWORK.iter().any(|it| part.contains(it))
            || is_of_placeholder(unit, &value, field, part),
    })
}

fn is_of_placeholder(unit: &Unit, object: &Value, field: &str, cause: &str) -> bool {
    // The values of a Secret are encoded.
    let has_hidden = object["kind"] == "Secret"
        && [StandIn::Sops, StandIn::Variables].iter().any(|it| unit.stand_ins.0.contains_key(it));
    let mut paths = leaves(object);
    paths.retain(|(path, text)| placeholders::is_in(text) || (has_hidden && path.starts_with(".data.")));
    let field = without_indexes(field);
    let is_quoted = cause.contains(MASK) || placeholders::is_in(cause);
    let is_regardless =
        ["field not declared", "immutable", "Forbidden", "forbidden", "namespace not specified"]
            .iter()
            .any(|it| cause.contains(it));
    let is_at_fault = |(path, _): &(String, String)| {
        field.is_empty() || *path == field || (is_quoted && path.starts_with(&field))
    };
    !is_regardless && paths.iter().any(is_at_fault)
}
