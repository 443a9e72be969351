//! Finds the line of the repository that a message is about.

use serde::Serialize;
use serde_json::Value;

use crate::manifest::ObjectId;
use crate::manifest::yaml::{Field, outline};
use crate::sandbox::plan::Unit;
use crate::sandbox::repository::files::{File, clean, join, parent};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Place {
    pub file: String,
    pub line: usize,
}

/// What tells one line of an object from its others.
#[derive(Clone, Copy, Default)]
pub struct Clue<'a> {
    /// As the API server writes it: `spec.ports[0].port`, or `.spec.ports[name="a"].port`.
    pub field: &'a str,
    /// A part of the value.
    pub text: &'a str,
}

/// How well a field fits a clue. Earlier members weigh more.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    may_be_the_object: bool,
    has_text: bool,
    /// Of the part of the clue's path that leads to it.
    length: usize,
    likeness: usize,
    /// Whether no patch has replaced its value.
    is_kept: bool,
    is_same_item: bool,
}

/// The files that a build read.
pub struct Sources<'a> {
    files: Vec<(&'a str, &'a File)>,
    folder: String,
}

impl<'a> Sources<'a> {
    pub fn of(unit: &'a Unit) -> Self {
        let read = unit.built.iter().flat_map(|(files, build)| {
            build.read.iter().filter_map(|path| Some((path.as_str(), files.by_path.get(path)?)))
        });
        Self { files: read.collect(), folder: clean(unit.spec.path.as_deref().unwrap_or_default()) }
    }

    /// `rendered` is the object as it was built. A base and its patches all have its kind and name, so the
    /// one wins that has the field, and then the field's value.
    pub fn find(&self, id: &ObjectId, rendered: &Value, clue: Clue) -> Option<Place> {
        let (wanted, values) = (without_indexes(clue.field), leaves(rendered));
        let mut best = None::<(Fit, Place)>;
        for (path, file) in self.files.iter().filter(|(_, file)| contains(file, &id.kind)) {
            for document in outline(file.as_written()) {
                let Some(likeness) = likeness(&document, id) else { continue };
                for field in &document {
                    let own = without_indexes(&field.path);
                    let length = if is_inside(&wanted, &own) { own.len() } else { 0 };
                    let fit = Fit {
                        may_be_the_object: likeness > 0,
                        has_text: !clue.text.is_empty() && field.text.contains(clue.text),
                        length,
                        likeness,
                        is_kept: length > 0 && values.contains(&(own, field.text.clone())),
                        is_same_item: length > 0 && is_same_item(&document, field, clue.field),
                    };
                    if best.as_ref().is_none_or(|(known, _)| fit > *known) {
                        best = Some((fit, place(path, file, field.line)));
                    }
                }
            }
        }
        // A generator or an inline patch may have made it.
        let lacks_text = !clue.text.is_empty() && best.as_ref().is_none_or(|(fit, _)| !fit.has_text);
        let elsewhere = lacks_text.then(|| self.find_text(clue.text)).flatten();
        let generator = || self.find_text(&format!("name: {}", id.name.rsplit_once('-')?.0));
        elsewhere.or(best.map(|(_, place)| place)).or_else(generator)
    }

    fn find_text(&self, text: &str) -> Option<Place> {
        self.files.iter().find_map(|(path, file)| Some(place(path, file, line_with(file, text)?)))
    }

    /// kustomize's errors lead from file to file, each named from the folder of the one before.
    pub fn follow(&self, message: &str) -> Option<Place> {
        let (mut folder, mut found, mut rest) = (self.folder.clone(), None, Vec::new());
        for step in message.split(": ").flat_map(|step| step.rsplit([' ']).next().map(|last| (step, last))) {
            let paths = [join(&folder, step.0), join(&self.folder, step.0), clean(step.1)];
            match paths.iter().find_map(|path| self.files.iter().find(|(own, _)| own == path)) {
                Some(&(path, file)) => {
                    (folder, found, rest) = (parent(path).into(), Some((path, file)), vec![])
                }
                None => rest.push(step.0),
            }
        }
        let (path, file) = found?;
        let fields = outline(file.as_written()).concat();
        let line_of = |step: &&str| {
            let by_path =
                || fields.iter().find(|it| it.path.strip_prefix('.') == Some(step)).map(|it| it.line);
            let by_value = || fields.iter().find(|it| it.text == *step).map(|it| it.line);
            let by_text = || line_with(file, step.split('`').nth(1).unwrap_or(step));
            let stated = step.strip_prefix("line ").and_then(|number| number.parse().ok());
            stated.or_else(by_path).or_else(by_value).or_else(by_text)
        };
        Some(place(path, file, rest.iter().rev().find_map(line_of).unwrap_or(1)))
    }
}

fn place(path: &str, file: &File, line: usize) -> Place {
    Place { file: file.origin.as_deref().unwrap_or(path).into(), line }
}

fn contains(file: &File, text: &str) -> bool {
    memchr::memmem::find(file.as_written(), text.as_bytes()).is_some()
}

/// The first that holds `text` and is no comment.
fn line_with(file: &File, text: &str) -> Option<usize> {
    let holds = |line: &str| line.contains(text) && !line.trim_start().starts_with('#');
    String::from_utf8_lossy(file.as_written()).lines().position(holds).map(|index| index + 1)
}

/// How surely a document is this object, whose name a build may have changed. `None` for another kind.
fn likeness(document: &[Field], id: &ObjectId) -> Option<usize> {
    let value = |path: &str| document.iter().find(|field| field.path == path).map(|field| &*field.text);
    let name = value(".metadata.name").filter(|_| value(".kind") == Some(&id.kind))?;
    let in_namespace = value(".metadata.namespace").map_or(1, |it| usize::from(it == id.namespace) * 2);
    Some(match name {
        _ if name == id.name => 1000 + in_namespace,
        _ if id.name.contains(name) => 1 + name.len(),
        _ => usize::from(name.contains("${") || name == "_"),
    })
}

/// Whether the list items around a field are those that `wanted` picks, by index or by name.
fn is_same_item(document: &[Field], field: &Field, wanted: &str) -> bool {
    let is_around =
        |other: &&Field| other.path.rsplit_once('.').is_some_and(|(item, _)| field.path.starts_with(item));
    let mut names = wanted.split('"').skip(1).step_by(2).peekable();
    match names.peek() {
        None => wanted.trim_start_matches('.').starts_with(field.path.trim_start_matches('.')),
        Some(_) => names.all(|name| document.iter().filter(is_around).any(|it| it.text == name)),
    }
}

fn is_inside(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// `.spec.ports.port` for any way to write it.
pub fn without_indexes(path: &str) -> String {
    let keys = String::from_iter(path.split('[').map(|part| part.split_once(']').map_or(part, |it| it.1)));
    if keys.is_empty() { keys } else { format!(".{}", keys.trim_start_matches('.')) }
}

/// The text of every scalar, by its path [`without_indexes`].
pub fn leaves(value: &Value) -> Vec<(String, String)> {
    let (mut found, mut pending) = (Vec::new(), vec![(String::new(), value)]);
    while let Some((path, value)) = pending.pop() {
        match value {
            Value::Object(fields) => {
                pending.extend(fields.iter().map(|(key, it)| (format!("{path}.{key}"), it)))
            }
            Value::Array(items) => pending.extend(items.iter().map(|item| (path.clone(), item))),
            Value::String(text) => found.push((path, text.clone())),
            other => found.push((path, other.to_string())),
        }
    }
    found
}
