//! INI as Go's `ini.v1` writes it. A section's comment is its first entry, and a key's follows it.

use super::{check_size, flat};
use crate::sops::tree::{Entry, Node, values};

const DEFAULT_SECTION: &str = "DEFAULT";
const LONG_QUOTE: &str = r#"""""#;

pub fn read(text: &str) -> Result<Vec<Entry>, String> {
    let text = text.replace("\r\n", "\n");
    let (mut sections, mut name, mut entries) = (Vec::new(), DEFAULT_SECTION, Vec::new());
    let (mut rest, mut comment) = (text.trim_start(), String::new());
    while !rest.is_empty() {
        let (line, mut after) = split_line(rest);
        let malformed =
            || format!("line {} is malformed", text[..text.len() - rest.len()].matches('\n').count() + 1);
        if line.starts_with(['#', ';']) {
            comment.extend([line, "\n"]);
        } else {
            if let Some(header) = line.strip_prefix('[') {
                sections.push(Entry::new(name, Node::Map(std::mem::take(&mut entries))));
                name = header.rsplit_once(']').ok_or_else(malformed)?.0;
            } else {
                let (key, value, remainder) = key_and_value(rest, &mut comment).ok_or_else(malformed)?;
                entries.push(Entry::new(key, Node::Text(value.into())));
                after = remainder;
            }
            if let Some(sign) = comment.chars().next() {
                entries.push(Entry::comment(comment.trim_end().trim_start_matches([sign, ' '])));
                comment.clear();
            }
        }
        rest = after.trim_start();
    }
    sections.push(Entry::new(name, Node::Map(entries)));
    Ok(sections)
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// Also gives the text after the value, which may span lines.
fn key_and_value<'a>(text: &'a str, comment: &mut String) -> Option<(&'a str, &'a str, &'a str)> {
    let line = split_line(text).0;
    let (key, after_key) = match [LONG_QUOTE, "\"", "`"].into_iter().find(|quote| line.starts_with(quote)) {
        Some(quote) => line[quote.len()..].split_once(quote)?,
        None => line.split_at(line.find(['=', ':'])?),
    };
    let value = after_key.split_once(['=', ':'])?.1.trim_start();
    let rest = &text[line.len() - value.len()..];
    if let Some(quote) = [LONG_QUOTE, "`"].into_iter().find(|quote| value.starts_with(quote)) {
        let rest = &rest[quote.len()..];
        let first = rest.find(quote)?;
        let (last_line, after) = split_line(&rest[first..]);
        return Some((key.trim(), &rest[..first + last_line.rfind(quote)?], after));
    }
    let (value, remark) = value.split_at(value.find(['#', ';']).unwrap_or(value.len()));
    comment.push_str(remark);
    let value = value.trim_end();
    let unquoted =
        |quote| value.strip_prefix(quote)?.strip_suffix(quote).filter(|inner| !inner.contains(quote));
    Some((key.trim(), unquoted('"').or(unquoted('\'')).unwrap_or(value), split_line(rest).1))
}

pub fn write(documents: &[Vec<Entry>]) -> Result<Vec<u8>, String> {
    let (mut out, mut separator) = (Vec::new(), "");
    for (position, (name, section)) in documents.iter().flat_map(|document| values(document)).enumerate() {
        let Node::Map(entries) = section else { return Err(format!("{name:?} is not a section")) };
        out.extend(separator.bytes());
        write_comment(&mut out, entries.first());
        let has_header = position > 0 || !name.eq_ignore_ascii_case(DEFAULT_SECTION);
        if has_header {
            out.extend(format!("[{name}]\n").bytes());
        }
        write_keys(&mut out, entries)?;
        separator = if has_header || values(entries).next().is_some() { "\n" } else { "" };
    }
    Ok(out)
}

fn write_keys(out: &mut Vec<u8>, entries: &[Entry]) -> Result<(), String> {
    let quoted = |key: &str| match key {
        _ if key.contains(['"', '=', ':']) => format!("`{key}`"),
        _ if key.contains('`') => [LONG_QUOTE, key, LONG_QUOTE].concat(),
        _ => key.into(),
    };
    let width = values(entries).map(|(key, _)| quoted(key).len()).max().unwrap_or_default();
    // Every key is padded to the longest.
    check_size(width.saturating_mul(values(entries).count()).saturating_add(out.len()))?;
    for (position, entry) in entries.iter().enumerate() {
        let Entry::Value { key, node } = entry else { continue };
        let comments = entries[position + 1..].iter().take_while(|it| matches!(it, Entry::Comment { .. }));
        write_comment(out, comments.last());
        let (key, value) = (quoted(key), flat::scalar(key, node)?);
        let text = String::from_utf8_lossy(&value);
        let quote = match &text {
            _ if text.contains(['\n', '`']) => LONG_QUOTE,
            _ if text.contains(['#', ';']) => "`",
            _ if text.trim() != text => "\"",
            _ => "",
        };
        out.extend(format!("{key}{} = {quote}", " ".repeat(width - key.len())).bytes());
        out.extend(value.iter().copied().chain(quote.bytes()).chain(*b"\n"));
    }
    Ok(())
}

fn write_comment(out: &mut Vec<u8>, entry: Option<&Entry>) {
    let Some(Entry::Comment { text, .. }) = entry else { return };
    for line in text.lines() {
        let (sign, text) = if line.starts_with(['#', ';']) { line.split_at(1) } else { (";", line) };
        out.extend(format!("{sign} {}\n", text.trim()).bytes());
    }
}
