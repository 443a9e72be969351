//! Trees to text with their own key order and styles, as kustomize prints YAML inside a string.

use super::{Node, Scalar, Style, Tag, emit, resolve, style};

impl Node {
    /// Ends with a newline. Comments, anchors and written tags are not kept, and `>` becomes `|`.
    pub fn to_text_as_written(&self) -> String {
        let mut out = String::new();
        write_block(&mut out, self, 0);
        start_line(&mut out, 0);
        out
    }
}

fn start_line(out: &mut String, indent: usize) {
    if !out.ends_with('\n') {
        out.push('\n');
    }
    out.extend(std::iter::repeat_n(' ', indent));
}

fn is_block(node: &Node) -> bool {
    !node.is_empty()
        && matches!(
            node,
            Node::Map(super::Map { flow: false, .. }) | Node::Seq(super::Seq { flow: false, .. })
        )
}

/// Starts on the current line; later lines start at `indent`.
fn write_block(out: &mut String, node: &Node, indent: usize) {
    match node {
        Node::Scalar(scalar) => return write_scalar(out, scalar, Some(indent.max(2)), false),
        _ if !is_block(node) => return write_flow(out, node),
        _ => {}
    }
    for (index, item) in node.items().iter().enumerate() {
        if index > 0 {
            start_line(out, indent);
        }
        out.push_str(if is_blank(item) { "-" } else { "- " });
        write_block(out, item, indent + 2);
    }
    for (index, (key, value)) in node.entries().iter().enumerate() {
        if index > 0 {
            start_line(out, indent);
        }
        write_scalar(out, key, None, false);
        out.push(':');
        let inner = if is_block(value) && matches!(value, Node::Seq(_)) { indent } else { indent + 2 };
        if is_block(value) {
            start_line(out, inner);
        } else if !is_blank(value) {
            out.push(' ');
        }
        write_block(out, value, inner);
    }
}

fn is_blank(node: &Node) -> bool {
    matches!(node, Node::Scalar(Scalar { tag: Tag::Null | Tag::Unset, style: Style::Plain, text, .. }) if text.is_empty())
}

fn write_flow(out: &mut String, node: &Node) {
    let (open, close) = match node {
        Node::Scalar(scalar) => return write_scalar(out, scalar, None, true),
        Node::Map(_) => ('{', '}'),
        Node::Seq(_) => ('[', ']'),
    };
    out.push(open);
    for (index, child) in node.children().enumerate() {
        if index > 0 {
            out.push_str(", ");
        }
        if let Some((key, _)) = node.entries().get(index) {
            write_scalar(out, key, None, true);
            out.push_str(": ");
        }
        write_flow(out, child);
    }
    out.push(close);
}

/// With no `indent` there is no room for a block.
fn write_scalar(out: &mut String, scalar: &Scalar, indent: Option<usize>, in_flow: bool) {
    let text = scalar.text.as_str();
    let is_mistyped = scalar.tag != Tag::Unset && scalar.tag != resolve::implied_tag(text);
    if is_mistyped && matches!(scalar.tag, Tag::Null | Tag::Bool | Tag::Int | Tag::Float | Tag::Timestamp) {
        out.push_str(&format!("!!{:?} ", scalar.tag).to_lowercase());
    }
    let plainest = style::nearest_to_plain(text);
    let wants_block = matches!(scalar.style, Style::Literal | Style::Folded) || text.contains('\n');
    let breaks_flow = in_flow && (text.is_empty() || text.contains([',', '?', '[', ']', '{', '}', ':']));
    let style = match scalar.style {
        Style::DoubleQuoted => Style::DoubleQuoted,
        _ if wants_block && indent.is_some() && style::fits_a_block(text) => Style::Literal,
        _ if wants_block || plainest == Style::DoubleQuoted => Style::DoubleQuoted,
        Style::Plain if is_mistyped && scalar.tag == Tag::Str => Style::DoubleQuoted,
        Style::Plain if !breaks_flow => plainest,
        _ => Style::SingleQuoted,
    };
    emit::write_unfolded(out, text, style, indent.unwrap_or_default());
}
