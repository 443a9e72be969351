//! Makes text from a cluster fit for a terminal or a command line.

use anstyle::{AnsiColor, Style};

use super::State;
use crate::manifest::ObjectId;
use crate::redact::outgoing;

pub const BOLD: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const BLUE: Style = AnsiColor::Cyan.on_default();

/// Spells out what would move the cursor, change the colour or reverse the text. Line breaks stay.
pub fn inert(text: &str) -> String {
    let is_active = |c: char| {
        (c.is_control() && c != '\n') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let mut shown = String::with_capacity(text.len());
    text.chars().for_each(|c| if is_active(c) { shown.extend(c.escape_default()) } else { shown.push(c) });
    shown
}

/// Inert, and on one line.
pub fn line(text: impl ToString) -> String {
    inert(text.to_string().trim()).replace('\n', " ")
}

/// Inert, with every line but the first indented.
pub fn block(text: &str, indent: usize) -> String {
    inert(text.trim_end()).replace('\n', &format!("\n{:indent$}", ""))
}

/// For a block of code in Markdown, so long that nothing in `body` ends the block early.
pub fn fence(body: &str) -> String {
    "`".repeat(body.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1)
}

/// One word for a shell, in a command that we suggest.
pub fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// Without the secrets of the current [`crate::redact::scope`].
pub fn masked(id: &ObjectId) -> ObjectId {
    ObjectId::new(&id.group, &id.kind, &outgoing(&id.namespace), &outgoing(&id.name))
}

/// How our own commands take the unit.
pub fn shell_name(id: &ObjectId) -> String {
    let name = if id.kind == "Kustomization" { id.name.clone() } else { format!("{}/{}", id.kind, id.name) };
    format!("{} -n {}", quoted(&name), quoted(&id.namespace))
}

pub fn kubectl(verb: &str, id: &ObjectId) -> String {
    let namespace =
        if id.namespace.is_empty() { String::new() } else { format!(" -n {}", quoted(&id.namespace)) };
    let kind = [id.kind.to_lowercase(), id.group.clone()].join(".");
    let object =
        if verb == "logs" { id.name.clone() } else { format!("{}/{}", kind.trim_end_matches('.'), id.name) };
    format!("kubectl{namespace} {verb} {}", quoted(&object))
}

impl State {
    pub fn style(self) -> Style {
        match self {
            Self::Failed | Self::Missing => RED,
            Self::Blocked | Self::Terminating => YELLOW,
            Self::Progressing => BLUE,
            Self::Unknown | Self::Suspended => FAINT,
            Self::Ready => GREEN,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_steer_a_terminal_or_a_shell() {
        assert_eq!(line("a\x1b[2J\r\u{9b}\u{202e}\nb"), r"a\u{1b}[2J\r\u{9b}\u{202e} b");
        assert_eq!(quoted("a'; rm $b"), r"'a'\''; rm $b'");
    }
}
