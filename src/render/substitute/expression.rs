//! Expands `${…}` in a text, as Flux does.

use std::collections::BTreeSet;

use super::{Variables, glob};

const MAX_NESTING: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("missing closing brace")]
    Unclosed,
    #[error("unable to parse variable name")]
    Name,
    #[error("unable to parse substitution within function")]
    Argument,
    #[error("bad substitution")]
    Malformed,
    #[error("the length of a slice is negative")]
    NegativeLength,
    #[error("the result is not UTF-8")]
    NotText,
    #[error("expressions are nested deeper than the limit of {MAX_NESTING} levels")]
    TooDeep,
    #[error("the results are larger than --max-build-bytes allows")]
    TooLarge,
}

type Result<T> = std::result::Result<T, Flaw>;

#[derive(Debug, Default)]
pub struct Expansion {
    pub text: String,
    /// Each use of a variable that is not set and has no default.
    pub unset: Vec<String>,
    /// The variables that were read, and are set.
    pub used: BTreeSet<String>,
    /// What the expressions that read a secret variable came to.
    pub secret_results: Vec<String>,
}

/// `budget` is the work that may still be done, in bytes. A flaw comes with its expression's offset.
pub fn expand(
    text: &str,
    variables: &Variables,
    budget: &mut usize,
) -> std::result::Result<Expansion, (usize, Flaw)> {
    let mut reader = Reader { rest: text, variables, budget, done: Expansion::default() };
    while let Some((before, after)) = reader.rest.split_once('$') {
        reader.done.text.push_str(before);
        reader.rest = after;
        if reader.eat("{") {
            let result = reader.expression(0).map_err(|flaw| (text.len() - after.len() - 1, flaw))?;
            reader.done.text.push_str(&result);
        } else {
            reader.eat("$");
            reader.done.text.push('$');
        }
    }
    reader.done.text.push_str(reader.rest);
    Ok(reader.done)
}

enum Operation<'a> {
    Nothing,
    Length,
    Default(String),
    Case(&'a str),
    Slice { start: String, length: Option<String> },
    Strip { operator: &'a str, pattern: String },
    Replace { operator: &'a str, old: String, new: Option<String> },
}

struct Reader<'a> {
    rest: &'a str,
    variables: &'a Variables,
    budget: &'a mut usize,
    done: Expansion,
}

impl<'a> Reader<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn eat_any(&mut self, prefixes: &[&'a str]) -> Option<&'a str> {
        prefixes.iter().copied().find(|prefix| self.eat(prefix))
    }

    fn eat_while(&mut self, accepts: impl Fn(char) -> bool) -> Option<&'a str> {
        let rest = self.rest.trim_start_matches(accepts);
        let eaten = &self.rest[..self.rest.len() - rest.len()];
        self.rest = rest;
        (!eaten.is_empty()).then_some(eaten)
    }

    /// Starts after `${` and ends after `}`.
    fn expression(&mut self, depth: usize) -> Result<String> {
        if depth >= MAX_NESTING {
            return Err(Flaw::TooDeep);
        }
        let is_length = self.eat("#");
        let name = self.eat_while(|c| c.is_alphanumeric() || c == '_');
        let name = name.ok_or(if is_length { Flaw::Malformed } else { Flaw::Name })?;
        let operation = if is_length { Operation::Length } else { self.operation(depth + 1)? };
        if !self.eat("}") {
            return Err(if matches!(operation, Operation::Nothing) {
                Flaw::Unclosed
            } else {
                Flaw::Malformed
            });
        }
        let variable = self.variables.values.get(name);
        if variable.is_none() && !matches!(operation, Operation::Default(_)) {
            self.done.unset.push(name.into());
        }
        self.done.used.extend(variable.map(|_| name.into()));
        let value = variable.map_or(Ok(""), |it| str::from_utf8(&it.value)).map_err(|_| Flaw::NotText)?;
        *self.budget = self.budget.checked_sub(operation.cost(value)).ok_or(Flaw::TooLarge)?;
        let result = operation.apply(value)?;
        if variable.is_some_and(|variable| variable.is_secret) {
            self.done.secret_results.push(result.clone());
        }
        Ok(result)
    }

    fn operation(&mut self, depth: usize) -> Result<Operation<'a>> {
        if self.eat_any(&["=", ":=", ":-", ":+", ":?"]).is_some() {
            let mut default = String::new();
            while !self.rest.starts_with('}') {
                default += &self.argument(depth, &['}'], false)?;
            }
            Ok(Operation::Default(default))
        } else if self.eat(":") {
            let start = self.argument(depth, &[':', '}'], false)?;
            let length = self.eat_while(|c| c == ':').map(|_| self.argument(depth, &['}'], false));
            Ok(Operation::Slice { start, length: length.transpose()? })
        } else if let Some(operator) = self.eat_any(&["^^", ",,", "^,", ",^", "^", ","]) {
            Ok(Operation::Case(operator))
        } else if let Some(operator) = self.eat_any(&["##", "%%", "#", "%"]) {
            Ok(Operation::Strip { operator, pattern: self.argument(depth, &['}'], false)? })
        } else if let Some(operator) = self.eat_any(&["//", "/#", "/%", "/"]) {
            let old = self.argument(depth, &['/'], true)?;
            self.eat_while(|c| c == '/').ok_or(Flaw::Malformed)?;
            let new = (!self.rest.starts_with('}')).then(|| self.argument(depth, &['}'], true));
            Ok(Operation::Replace { operator, old, new: new.transpose()? })
        } else {
            Ok(Operation::Nothing)
        }
    }

    /// One nested expression, or text up to one of `ends` or to a nested expression.
    fn argument(&mut self, depth: usize, ends: &[char], has_escapes: bool) -> Result<String> {
        if self.eat("${") {
            return self.expression(depth);
        }
        let mut text = String::new();
        while !self.rest.starts_with("${") {
            if has_escapes && let Some(escape) = self.eat_any(&["$$", r"\/", r"\\"]) {
                text.push_str(&escape[1..]);
                continue;
            }
            let Some(c) = self.rest.chars().next().filter(|c| !ends.contains(c)) else { break };
            text.push(c);
            self.rest = &self.rest[c.len_utf8()..];
        }
        if text.is_empty() { Err(Flaw::Argument) } else { Ok(text) }
    }
}

impl Operation<'_> {
    /// Known before the work is done, since nested replacements multiply.
    fn cost(&self, value: &str) -> usize {
        value.len().saturating_add(match self {
            Self::Replace { operator: "//", old, new: Some(new) } => {
                value.matches(old.as_str()).count().saturating_mul(new.len())
            }
            Self::Strip { pattern, .. } => value.len().saturating_mul(pattern.len()),
            _ => 0,
        })
    }

    fn apply(self, value: &str) -> Result<String> {
        Ok(match self {
            Self::Length => value.len().to_string(),
            Self::Default(default) if value.is_empty() => default,
            Self::Nothing | Self::Default(_) => value.into(),
            Self::Case(operator) => change_case(value, operator),
            Self::Slice { start, length } => slice(value, &start, length.as_deref())?.into(),
            Self::Strip { operator, pattern } => strip(value, operator, &pattern).into(),
            Self::Replace { operator, old, new } => match (operator, new) {
                ("/", new) => value.replacen(&old, &new.unwrap_or_default(), 1),
                ("//", new) => value.replace(&old, &new.unwrap_or_default()),
                ("/#", Some(new)) if value.starts_with(&old) => new + &value[old.len()..],
                ("/%", Some(new)) if value.ends_with(&old) => {
                    [&value[..value.len() - old.len()], &new].concat()
                }
                _ => value.into(),
            },
        })
    }
}

fn change_case(value: &str, operator: &str) -> String {
    // Go maps one letter to one letter, so `ß` stays.
    fn single(c: char, mut mapped: impl ExactSizeIterator<Item = char>) -> char {
        if mapped.len() == 1 { mapped.next().unwrap_or(c) } else { c }
    }
    let change = |(at, c): (usize, char)| match (operator, at) {
        ("^", 0) | ("^^", _) => single(c, c.to_uppercase()),
        (",", 0) | (",,", _) => single(c, c.to_lowercase()),
        _ => c,
    };
    value.char_indices().map(change).collect()
}

fn slice<'a>(value: &'a str, start: &str, length: Option<&str>) -> Result<&'a str> {
    let size = value.len() as i64;
    let (Ok(start), Ok(length)) = (start.parse::<i64>(), length.map_or(Ok(size), str::parse)) else {
        return Ok(value);
    };
    if length < 0 {
        return Err(Flaw::NegativeLength);
    }
    let start = if start < 0 { size + start } else { start }.clamp(0, size);
    value.get(start as usize..start.saturating_add(length).min(size) as usize).ok_or(Flaw::NotText)
}

fn strip<'a>(value: &'a str, operator: &str, pattern: &str) -> &'a str {
    // Flux reverses the pattern's text to match a suffix, which turns `[a-z]` into nonsense.
    let reversed = |text: &str| text.chars().rev().collect::<String>();
    let from_end = operator.starts_with('%');
    let lengths = if from_end {
        glob::matching_prefixes(&reversed(pattern), &reversed(value))
    } else {
        glob::matching_prefixes(pattern, value)
    };
    let length = if operator.len() == 1 { lengths.first() } else { lengths.last() }.copied().unwrap_or(0);
    if from_end { &value[..value.len() - length] } else { &value[length..] }
}
