//! Paths to fields, such as `spec.containers.[name=app].image`.

use std::borrow::Cow;

use super::edit;
use super::error::{Result, invalid};
use super::pattern::Pattern;
use crate::manifest::yaml::{Map, Node, Scalar, Tag};

/// A backslash before the separator makes it part of the name.
pub fn split(path: &str, separator: char) -> Vec<Cow<'_, str>> {
    let mut parts: Vec<Cow<'_, str>> = Vec::with_capacity(8);
    for part in path.strip_prefix(separator).unwrap_or(path).split(separator) {
        match parts.last_mut().filter(|last| last.ends_with('\\')) {
            Some(last) => {
                last.to_mut().pop();
                last.to_mut().extend([separator].into_iter().chain(part.chars()));
            }
            None => parts.push(part.into()),
        }
    }
    parts
}

/// Splits at dots, but not within brackets. `[a.b]` is the key `a.b`.
pub fn split_dotted(path: &str) -> Vec<String> {
    let mut parts = split(path, '.').into_iter();
    let mut steps = Vec::new();
    while let Some(part) = parts.next() {
        let mut step = part.into_owned();
        if step.starts_with('[') && !step.ends_with(']') {
            while let Some(next) = (!step.ends_with(']')).then(|| parts.next()).flatten() {
                step.extend([".", &next]);
            }
            if !step.contains('=') {
                step = step.trim_matches(['[', ']']).into();
            }
        }
        steps.push(step);
    }
    steps
}

#[derive(Clone, Copy, PartialEq)]
pub enum Step<'a> {
    Key(&'a str),
    Index(usize),
    Last,
    Every,
    /// `[key=value]`, or `[=value]` in a list of scalars.
    Where(&'a str, &'a str),
}

impl<'a> Step<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        if let Some(condition) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            let (key, value) =
                condition.split_once('=').ok_or_else(|| invalid(format!("`{text}` is not [key=value]")))?;
            return Ok(Self::Where(key, value));
        }
        Ok(match text {
            "-" => Self::Last,
            "*" => Self::Every,
            _ => text.parse().map_or(Self::Key(text), Self::Index),
        })
    }
}

/// The index of the child to take at each level.
pub type Position = Vec<usize>;

pub fn at<'a>(root: &'a Node, position: &[usize]) -> Option<&'a Node> {
    position.iter().try_fold(root, |node, &index| node.children().nth(index))
}

pub fn at_mut<'a>(root: &'a mut Node, position: &[usize]) -> Option<&'a mut Node> {
    position.iter().try_fold(root, |node, &index| node.children_mut().nth(index))
}

fn items(node: &Node) -> Result<&[Node]> {
    if matches!(node, Node::Seq(_)) || node.is_null() {
        Ok(node.items())
    } else {
        Err(edit::expected("a list", node))
    }
}

/// The index of the one child that `step` names. `[key=value]` compares exactly.
pub fn child_index(node: &Node, step: Step<'_>) -> Result<Option<usize>> {
    Ok(match step {
        Step::Key(key) => {
            edit::field(node, key)?.and(node.entries().iter().position(|entry| entry.0.text == key))
        }
        Step::Index(index) => {
            Some(index).filter(|&index| index < node.items().len()).or(items(node).map(|_| None)?)
        }
        Step::Last => items(node)?.len().checked_sub(1),
        Step::Every => return Err(invalid("`*` is only allowed in the path of a replacement's target")),
        Step::Where("", value) => items(node)?.iter().position(|item| item.text() == value),
        Step::Where(key, value) => {
            items(node)?.iter().position(|item| item.get(key).is_some_and(|own| own.text() == value))
        }
    })
}

/// Follows `steps` until they end or meet a scalar, and returns the node with the steps that are left.
pub fn descend<'a, 's>(
    root: &'a Node,
    steps: &'s [String],
) -> Result<Option<(&'a Node, Position, &'s [String])>> {
    let (mut node, mut position) = (root, Position::new());
    for (taken, step) in steps.iter().enumerate() {
        if matches!(node, Node::Scalar(_)) {
            return Ok(Some((node, position, &steps[taken..])));
        }
        if step.trim().is_empty() {
            continue;
        }
        let index = child_index(node, Step::parse(step.trim())?)?;
        let Some((index, child)) = index.and_then(|index| Some((index, at(node, &[index])?))) else {
            return Ok(None);
        };
        node = child;
        position.push(index);
    }
    Ok(Some((node, position, &[])))
}

pub fn lookup<'a>(root: &'a Node, steps: &[String]) -> Result<Option<&'a Node>> {
    Ok(descend(root, steps)?
        .filter(|found| found.2.iter().all(|step| step.trim().is_empty()))
        .map(|found| found.0))
}

/// What to create so that `next` can be taken from it, or `leaf` at the end of the path.
pub fn blank_for(next: Option<Step<'_>>, leaf: &Node) -> Node {
    match (next, leaf) {
        (Some(Step::Where(..) | Step::Index(_)), _) | (None, Node::Seq(_)) => Node::empty_seq(),
        (Some(_), _) | (None, Node::Map(_)) => Node::empty_map(),
        (None, Node::Scalar(_)) => Node::untagged(""),
    }
}

/// The list item that `[key=value]` creates.
pub fn item_where(key: &str, value: &str) -> Node {
    match key {
        "" => Node::untagged(value),
        _ => Node::Map(Map::new(vec![(Scalar::new(key, Tag::Unset), Node::untagged(value))], false)),
    }
}

/// Finds every field at a path in which `*` is each item and `[key=value]` is a regular expression.
pub struct Matcher<'a> {
    /// Missing fields are created to suit this value.
    create: Option<&'a Node>,
    here: Position,
    pub found: Vec<Position>,
    /// Strings that the path leads into, with the number of steps that are left.
    pub strings: Vec<(Node, usize)>,
}

impl<'a> Matcher<'a> {
    pub fn run(root: &mut Node, steps: &[String], create: Option<&'a Node>) -> Result<Self> {
        let steps: Vec<_> = steps.iter().map(|step| Step::parse(step)).collect::<Result<_>>()?;
        let mut matcher = Self { create, here: Vec::new(), found: Vec::new(), strings: Vec::new() };
        matcher.walk(root, &steps)?;
        Ok(matcher)
    }

    fn walk(&mut self, node: &mut Node, steps: &[Step<'_>]) -> Result<()> {
        let Some((&step, rest)) = steps.split_first() else {
            self.found.push(self.here.clone());
            return Ok(());
        };
        let blank = self.create.map(|leaf| blank_for(rest.first().copied(), leaf));
        for index in self.choose(node, step, blank)? {
            let Some(child) = at_mut(node, &[index]) else { continue };
            self.here.push(index);
            match (step, &*child) {
                (Step::Where("", _), _) => self.found.push(self.here.clone()),
                (Step::Key(_), Node::Scalar(_)) if !rest.is_empty() => {
                    self.strings.push((child.clone(), rest.len()))
                }
                _ => self.walk(child, rest)?,
            }
            self.here.pop();
        }
        Ok(())
    }

    fn choose(&self, node: &mut Node, step: Step<'_>, blank: Option<Node>) -> Result<Vec<usize>> {
        let count = node.items().len();
        let key = match step {
            Step::Every => return Ok((0..items(node)?.len()).collect()),
            Step::Where(key, pattern) => return self.choose_where(node, key, pattern),
            Step::Index(index) if index < items(node)?.len() => return Ok(vec![index]),
            Step::Index(index) => {
                let (Node::Seq(seq), Some(blank), true) = (node, blank, index == count) else {
                    return Err(invalid(format!("there is no index {index} in a list of {count}")));
                };
                seq.items_mut().push(blank);
                return Ok(vec![index]);
            }
            Step::Key("") => return Err(invalid("the path has an empty part")),
            Step::Last => "-",
            Step::Key(key) => key,
        };
        if let (None, Some(blank)) = (edit::field(node, key)?, blank) {
            edit::set_field(node, key, blank)?;
        }
        Ok(child_index(node, Step::Key(key))?.into_iter().collect())
    }

    fn choose_where(&self, node: &mut Node, key: &str, value: &str) -> Result<Vec<usize>> {
        let pattern = Pattern::anywhere(value)?;
        let is_match = |item: &Node| {
            let compared = if key.is_empty() { Some(item) } else { item.get(key) };
            compared.is_some_and(|compared| pattern.matches(compared.to_text_as_written().trim()))
        };
        let list = items(node)?;
        let chosen: Vec<_> = (0..list.len()).filter(|&index| is_match(&list[index])).collect();
        let (Node::Seq(seq), true) = (node, chosen.is_empty() && self.create.is_some()) else {
            return Ok(chosen);
        };
        let item = item_where(key, value);
        if !is_match(&item) {
            return Err(invalid(format!("cannot create an item from the pattern `{value}`")));
        }
        seq.items_mut().push(item);
        Ok(vec![seq.items().len() - 1])
    }
}
