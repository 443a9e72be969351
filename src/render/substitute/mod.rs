//! `postBuild` substitution: each object is printed, expanded as text, and read again.

mod expression;
mod glob;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;

use indexmap::IndexMap;
use serde_json::Value;

pub use expression::Flaw;

use super::error::{Error, Problem};
use crate::kustomize::Limits;
use crate::listing::abridged;
use crate::manifest::yaml::{self, Dialect};
use crate::redact::{MASK, Secrets};

const SWITCH: &str = "kustomize.toolkit.fluxcd.io/substitute";
const NAMES_SHOWN: usize = 50;
const EXCERPT_LENGTH: usize = 40;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Variables {
    values: BTreeMap<String, Variable>,
    /// Substitute even if no variable is defined.
    pub always: bool,
    /// An unset variable is the empty string, not an error.
    pub lenient: bool,
}

#[derive(Clone, PartialEq, Eq)]
struct Variable {
    value: Vec<u8>,
    is_secret: bool,
}

impl Variables {
    /// Replaces an earlier definition.
    pub fn define(&mut self, name: &str, value: &[u8], is_secret: bool) {
        let value = value.iter().copied().filter(|&byte| byte != b'\n').collect();
        self.values.insert(name.into(), Variable { value, is_secret });
    }

    pub(super) fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        for Variable { value, is_secret } in self.values.values() {
            let value = String::from_utf8_lossy(value).into_owned();
            if *is_secret { secrets.extend([value]) } else { secrets.add_public(value) }
        }
        secrets
    }

    fn invalid_name(&self) -> Option<&String> {
        let is_valid = |name: &str| {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        self.values.keys().find(|name| !is_valid(name))
    }
}

impl fmt::Debug for Variables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.values.keys()).finish()
    }
}

/// The variables that a build lacks, each with an object that uses it, and for those shown, the field.
#[derive(Clone, Debug, Default)]
pub struct Unset(IndexMap<(String, String), Option<String>>);

impl fmt::Display for Unset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self.0.iter().map(|((subject, name), field)| {
            let place = field.as_ref().map(|field| format!(" in {}", field.trim_start_matches('.')));
            format!("{subject}: variable not set (strict mode): {name:?}{}", place.unwrap_or_default())
        });
        writeln!(f, "{}", abridged(lines, NAMES_SHOWN, "\n"))?;
        let name = self.0.first().map_or("", |((_, name), _)| name);
        write!(
            f,
            "Define each variable, or give it a default: ${{{name}:=default}}. To keep the text as it is, \
             write $${{{name}}}, or annotate the object with {SWITCH}: disabled"
        )
    }
}

/// Substitutes in the objects of one build.
pub struct Substitution<'a> {
    variables: &'a Variables,
    limits: yaml::Limits,
    budget: usize,
    invalid_name: Option<&'a String>,
    unset: Unset,
}

impl<'a> Substitution<'a> {
    pub fn new(variables: &'a Variables, limits: Limits) -> Self {
        Self {
            variables,
            limits: limits.yaml,
            budget: usize::try_from(limits.bytes_read).unwrap_or(usize::MAX),
            invalid_name: variables.invalid_name(),
            unset: Unset::default(),
        }
    }

    pub fn applies_to(&self, object: &Value) -> bool {
        (self.variables.always || !self.variables.values.is_empty())
            && ["labels", "annotations"].iter().all(|place| object["metadata"][place][SWITCH] != "disabled")
    }

    /// `text` is `object` as kustomize prints it. Gives `None` if a variable is unset, which
    /// [`Self::finish`] reports with all the others.
    pub fn apply(
        &mut self,
        subject: &str,
        object: Value,
        text: &str,
        secrets: &mut Secrets,
    ) -> Result<Option<Value>, Problem> {
        if let Some(name) = self.invalid_name {
            return Err(Problem::VariableName(name.clone()));
        }
        if !text.contains('$') {
            return Ok(Some(object));
        }
        let expansion = expression::expand(text, self.variables, &mut self.budget)
            .map_err(|(at, flaw)| Problem::Expression { excerpt: excerpt(&text[at..], secrets), flaw })?;
        if !self.variables.lenient && !expansion.unset.is_empty() {
            // A decrypted password may happen to hold `${…}`.
            let shown = |name: String| if secrets.any_holds_expression(&name) { MASK.into() } else { name };
            for name in expansion.unset.into_iter().map(shown) {
                let field = (self.unset.0.len() < NAMES_SHOWN).then(|| field_using(&object, &name)).flatten();
                self.unset.0.insert((subject.to_owned(), name), field);
            }
            return Ok(None);
        }
        let is_secret = !expansion.secret_results.is_empty() || secrets.any_is_in(&object);
        secrets.extend(expansion.secret_results);
        let result = yaml::parse_first(expansion.text.as_bytes(), Dialect::Yaml11, self.limits)
            .and_then(|node| node.to_value(Dialect::Yaml11))
            .map_err(|error| Problem::Substituted {
                variables: abridged(&expansion.used, NAMES_SHOWN, ", "),
                cause: if is_secret { error.without_content() } else { error },
            })?;
        if is_secret {
            // YAML may have cut a value short, split it, or respelled it as a number.
            secrets.add_what_changed(&object, &result);
            self.public_names(&object).for_each(|name| secrets.add_public(name));
        }
        Ok(Some(result))
    }

    /// What its name and namespace become, where that takes variables but no secret one.
    fn public_names(&self, object: &Value) -> impl Iterator<Item = String> {
        ["name", "namespace"].into_iter().filter_map(|field| {
            let written = object["metadata"][field].as_str().filter(|text| text.contains('$'))?;
            let expansion = expression::expand(written, self.variables, &mut { self.budget }).ok()?;
            expansion.secret_results.is_empty().then_some(expansion.text)
        })
    }

    pub fn finish(self) -> Result<(), Error> {
        if self.unset.0.is_empty() { Ok(()) } else { Err(Error::Unset(self.unset)) }
    }
}

/// The path of the first value that has an expression of this variable.
fn field_using(value: &Value, name: &str) -> Option<String> {
    let names_it = |expression: &str| {
        let rest = expression.trim_start_matches('#').strip_prefix(name);
        rest.is_some_and(|rest| !rest.starts_with(|c: char| c.is_alphanumeric() || c == '_'))
    };
    match value {
        Value::String(text) => text.replace("$$", "").split("${").skip(1).any(names_it).then(String::new),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(index, it)| Some(format!("[{index}]{}", field_using(it, name)?))),
        Value::Object(fields) => {
            fields.iter().find_map(|(key, it)| Some(format!(".{key}{}", field_using(it, name)?)))
        }
        _ => None,
    }
}

fn excerpt(text: &str, secrets: &Secrets) -> String {
    if secrets.any_holds_expression("") {
        return MASK.into();
    }
    let expression = text.split_inclusive(['}', '\n']).next().unwrap_or_default();
    expression.trim_end().chars().take(EXCERPT_LENGTH).collect()
}
