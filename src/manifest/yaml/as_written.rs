//! Trees to text with their own key order and styles, as kustomize prints YAML inside a string.

use super::{Comments, Node, Scalar, Style, Tag, emit, resolve, style};

impl Node {
    /// Ends with a newline. Comments, anchors and written tags are not kept, and `>` becomes `|`.
    pub fn to_text_as_written(&self) -> String {
        self.to_text_with(&Comments::default())
    }

    /// A comment beside a value of several lines is left out.
    pub fn to_text_with(&self, comments: &Comments<'_>) -> String {
        let mut writer = Writer { out: String::new(), comments, position: Vec::new() };
        writer.block(self, 0);
        start_line(&mut writer.out, 0);
        writer.out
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

struct Writer<'a> {
    out: String,
    comments: &'a Comments<'a>,
    position: Vec<usize>,
}

impl Writer<'_> {
    /// Starts on the current line; later lines start at `indent`.
    fn block(&mut self, node: &Node, indent: usize) {
        match node {
            Node::Scalar(scalar) => return write_scalar(&mut self.out, scalar, Some(indent.max(2)), false),
            _ if !is_block(node) => return write_flow(&mut self.out, node),
            _ => {}
        }
        for (index, child) in node.children().enumerate() {
            if index > 0 {
                start_line(&mut self.out, indent);
            }
            self.position.push(index);
            self.entry(node.entries().get(index).map(|(key, _)| key), child, indent);
            self.position.pop();
        }
    }

    /// Without a key it is an item of a list.
    fn entry(&mut self, key: Option<&Scalar>, value: &Node, indent: usize) {
        let comments = self.comments.at(&self.position);
        for line in comments.iter().flat_map(|comments| &comments.above) {
            self.out.push_str(line);
            start_line(&mut self.out, indent);
        }
        let beside = comments.and_then(|comments| comments.beside).into_iter().flat_map(|text| [" ", text]);
        match key {
            Some(key) => {
                write_scalar(&mut self.out, key, None, false);
                self.out.push(':');
            }
            None => self.out.push('-'),
        }
        if key.is_some() && is_block(value) {
            let inner = if matches!(value, Node::Seq(_)) { indent } else { indent + 2 };
            self.out.extend(beside);
            start_line(&mut self.out, inner);
            return self.block(value, inner);
        }
        if !is_blank(value) {
            self.out.push(' ');
        }
        let start = self.out.len();
        self.block(value, indent + 2);
        if comments.is_some() && !self.out[start..].contains('\n') {
            self.out.extend(beside);
        }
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
        out.push_str(&format!("!!{:?}", scalar.tag).to_lowercase());
        if text.is_empty() && scalar.style == Style::Plain && !in_flow {
            return;
        }
        out.push(' ');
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
