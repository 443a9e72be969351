//! The objects in a resource or patch file, with lists flattened.

use std::collections::VecDeque;

use super::edit::{self, field_text};
use super::error::{Cause, Locate, Result, invalid};
use super::{Limits, go_json};
use crate::manifest::yaml::{self, Dialect, Document, Node, Style};

#[derive(Debug)]
pub struct Documents {
    pub objects: Vec<Document>,
    /// The size of the text.
    pub bytes: usize,
}

impl Documents {
    pub fn parse(text: &[u8], limits: Limits) -> Result<Self> {
        let mut queue = VecDeque::from(read(text, limits)?);
        let mut objects = Vec::with_capacity(queue.len());
        while let Some(document) = queue.pop_front() {
            match document.root.get("items").filter(|_| field_text(&document.root, "kind").ends_with("List"))
            {
                Some(items) => {
                    let items =
                        reread_items(items, limits).at(|| format!("the list at line {}", document.line))?;
                    queue.extend(items.into_iter().map(|item| Document { line: document.line, ..item }));
                }
                None => objects.push(document),
            }
        }
        Ok(Self { objects, bytes: text.len() })
    }
}

fn read(text: &[u8], limits: Limits) -> Result<Vec<Document>> {
    let documents = yaml::parse_resources(text, limits.yaml).take(limits.objects.saturating_add(1));
    let mut documents = documents.collect::<Result<Vec<_>, _>>()?;
    if documents.len() > limits.objects {
        return Err(Cause::Limit { limit: limits.objects as u64, what: "objects" }.into());
    }
    // A List that is alone in its file is unwrapped earlier than others, with its styles intact.
    if let [Document { root, line }] = documents.as_slice()
        && matches!(field_text(root, "kind"), "List" | "ResourceList")
        && (root.get("items").is_some() || root.get("functionConfig").is_some())
        && yaml::split_documents(text).count() == 1
    {
        let items = root.get("items").into_iter().flat_map(Node::children);
        documents = items.map(|item| Document { root: item.clone(), line: *line }).collect();
    }
    documents.retain(|document| !document.root.is_empty());
    for Document { root, line } in &documents {
        check(root).at(|| format!("line {line}"))?;
    }
    Ok(documents)
}

pub fn check(root: &Node) -> Result<()> {
    if !matches!(root, Node::Map(_)) {
        return Err(edit::expected("a Kubernetes object", root));
    }
    let name = root.get("metadata").map_or("", |metadata| field_text(metadata, "name"));
    match field_text(root, "kind") {
        "" => Err(invalid("the object has no `kind`")),
        kind if name.is_empty() && !kind.ends_with("List") => {
            Err(invalid(format!("the {kind} has no `metadata.name`")))
        }
        _ => Ok(()),
    }
}

/// kustomize turns each item into JSON and reads that as a file, so all its strings end up in quotes.
fn reread_items(items: &Node, limits: Limits) -> Result<Vec<Document>> {
    if !matches!(items, Node::Seq(_)) && !items.is_null() {
        return Err(edit::expected("a list", items)).at(|| "items");
    }
    let mut documents = Vec::new();
    for (index, item) in items.items().iter().enumerate() {
        let mut item = item.clone();
        drop_lossy_styles(&mut item);
        let value = item.to_value(Dialect::Resource).at(|| format!("items[{index}]"))?;
        documents.extend(read(go_json::compact(&value).as_bytes(), limits).at(|| format!("items[{index}]"))?);
    }
    Ok(documents)
}

/// Flow and folded styles change a value only when it is printed, and these items never are.
fn drop_lossy_styles(node: &mut Node) {
    match node {
        Node::Scalar(scalar) if scalar.style == Style::Folded => scalar.style = Style::Literal,
        _ => edit::set_flow(node, false),
    }
    node.children_mut().for_each(drop_lossy_styles);
}
