//! The comments whose place go-yaml settles simply: those directly above an entry at its indentation,
//! and those at the end of an entry's only line.

use std::collections::HashMap;

use super::events::{Event, Parser};

/// By the index of the child to take at each level.
#[derive(Default)]
pub struct Comments<'a>(HashMap<Vec<usize>, Attached<'a>>);

#[derive(Default)]
pub(super) struct Attached<'a> {
    pub above: Vec<&'a str>,
    pub beside: Option<&'a str>,
}

struct Level {
    is_map: bool,
    flow: bool,
    /// Keys count too.
    children: usize,
}

fn position(levels: &[Level]) -> Vec<usize> {
    levels.iter().map(|level| (level.children - 1) / if level.is_map { 2 } else { 1 }).collect()
}

impl<'a> Comments<'a> {
    /// Other comments are left out, as is all that follows a syntax error.
    pub fn of(text: &'a str) -> Self {
        let (mut comments, mut levels, mut read) = (Self::default(), Vec::<Level>::new(), 0);
        let mut parser = Parser::new(text.as_bytes());
        while let Ok((event, at)) = parser.next() {
            let is_node = matches!(event, Event::Scalar { .. } | Event::Open { .. });
            let mut is_key = false;
            if let (true, Some(parent)) = (is_node, levels.last_mut()) {
                is_key = parent.is_map && parent.children % 2 == 0;
                parent.children += 1;
                // The comment above an empty item moves to whatever comes next.
                let is_empty = matches!(event, Event::Scalar { .. }) && at.bytes.is_empty();
                if !parent.flow && !is_empty && (is_key || !parent.is_map) {
                    let above = above(text, read, at.bytes.start, if is_key { "" } else { "-" });
                    comments.note(&levels, above, None);
                }
            }
            let ends_token = match event {
                Event::Open { is_map, flow, .. } => {
                    levels.push(Level { is_map, flow, children: 0 });
                    false
                }
                Event::Close => levels.pop().is_some_and(|level| level.flow),
                Event::Scalar { .. } => !at.bytes.is_empty(),
                Event::Start => false,
                _ => break,
            };
            if ends_token && levels.last().is_some_and(|level| !level.flow) {
                read = at.bytes.end;
                comments.note(&levels, Vec::new(), beside(text, read, if is_key { ":" } else { "" }));
            }
        }
        comments
    }

    fn note(&mut self, levels: &[Level], above: Vec<&'a str>, beside: Option<&'a str>) {
        if !above.is_empty() || beside.is_some() {
            let attached = self.0.entry(position(levels)).or_default();
            attached.above.extend(above);
            attached.beside = attached.beside.or(beside);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn at(&self, position: &[usize]) -> Option<&Attached<'a>> {
        self.0.get(position)
    }
}

/// Only `indicator` may come before `start` on its line. The text up to `read` holds no comment of it.
fn above<'a>(text: &'a str, read: usize, start: usize, indicator: &str) -> Vec<&'a str> {
    let mut lines: Vec<_> = text.get(read..start).unwrap_or_default().split('\n').collect();
    let own = lines.pop().filter(|own| own.trim() == indicator);
    let whole_lines = lines.get(usize::from(read > 0 && !text[..read].ends_with('\n'))..);
    let (Some(own), Some(lines)) = (own, whole_lines) else { return Vec::new() };
    let indent = &own[..own.len() - own.trim_start().len()];
    let comment = |line: &&'a str| line.strip_prefix(indent).filter(|rest| rest.starts_with('#'));
    let mut found: Vec<_> = lines.iter().rev().map_while(comment).collect();
    found.reverse();
    found
}

fn beside<'a>(text: &'a str, end: usize, indicator: &str) -> Option<&'a str> {
    let rest = text.get(end..)?.strip_prefix(indicator)?.strip_prefix(' ')?.trim_start_matches(' ');
    rest.lines().next().filter(|rest| rest.starts_with('#') && !text[..end].ends_with('\n'))
}
