//! Changes as text for a terminal, and as Markdown for a pull request.

use anstyle::Style;

use super::{Action, Changes, Section};
use crate::report::text::{BLUE, BOLD, FAINT, GREEN, RED, YELLOW, fence, inert, line};

/// With the mark of its line, its verb and its style.
const ACTIONS: [(Action, char, &str, Style); 7] = [
    (Action::Create, '+', "create", GREEN),
    (Action::Change, '~', "change", YELLOW),
    (Action::Recreate, '!', "recreate", RED),
    (Action::Prune, '-', "prune", RED),
    (Action::HandOver, '>', "hand over", BLUE),
    (Action::Hold, '!', "hold", YELLOW),
    (Action::Release, '=', "release", FAINT),
];

/// A longer section is folded in Markdown.
const LINES_UNFOLDED: usize = 40;

impl Section {
    fn title(&self) -> String {
        line(if self.note.is_empty() {
            self.owner.to_string()
        } else {
            format!("{} ({})", self.owner, self.note)
        })
    }

    /// Each starts with a mark or a space, as the lines of a patch do.
    fn lines(&self) -> Vec<(Style, String)> {
        let mut lines = Vec::new();
        let mut add = |style, start: &str, text: &str| {
            lines.extend(inert(text).split('\n').map(|text| (style, format!("{start}{text}"))));
        };
        self.errors.iter().for_each(|error| add(RED, "! error: ", error.trim_end()));
        for change in &self.changes {
            let (_, mark, verb, style) = ACTIONS[change.action as usize];
            let note =
                if change.note.is_empty() { String::new() } else { format!(": {}", line(&change.note)) };
            add(style, &format!("{mark} {verb} "), &(line(&change.id) + &note));
            for field in &change.fields {
                add(Style::new(), "    ", &line(&field.path));
                field.before.iter().for_each(|text| add(RED, "-     ", text));
                field.after.iter().for_each(|text| add(GREEN, "+     ", text));
            }
        }
        lines
    }
}

impl Changes {
    pub fn summary(&self) -> String {
        let counts = ACTIONS.iter().map(|(action, _, verb, _)| (self.count(*action), verb));
        let mut parts = Vec::from_iter(
            counts.filter(|(count, _)| *count > 0).map(|(count, verb)| format!("{count} to {verb}")),
        );
        let failing = self.sections.iter().filter(|section| !section.errors.is_empty()).count();
        parts.extend((failing > 0).then(|| format!("{failing} failing")));
        let looked_at = self.sections.len() + self.unchanged;
        match parts.join(", ") {
            counts if counts.is_empty() => format!("No changes, in {looked_at} looked at."),
            counts => format!("{counts}, in {} of {looked_at} looked at.", self.sections.len()),
        }
    }

    /// With colours, which a stream of `anstream` drops where they are not wanted.
    pub fn to_text(&self) -> String {
        let mut text = String::new();
        for section in &self.sections {
            text += &format!("{BOLD}{}{BOLD:#}\n", section.title());
            text.extend(section.lines().into_iter().map(|(style, line)| format!("{style}{line}{style:#}\n")));
            text.push('\n');
        }
        text += &format!("{BOLD}{}{BOLD:#}\n", self.summary());
        text.extend(self.notes.iter().map(|note| format!("{FAINT}{}{FAINT:#}\n", line(note))));
        text
    }

    pub fn to_markdown(&self) -> String {
        let mut text = format!("**{}**\n", self.summary());
        for section in &self.sections {
            let lines = Vec::from_iter(section.lines().into_iter().map(|(_, line)| line));
            let (body, title) = (lines.join("\n"), html(&section.title()));

            let fence = fence(&body);
            let open = if lines.len() <= LINES_UNFOLDED { " open" } else { "" };
            text += &format!(
                "\n<details{open}><summary><code>{title}</code></summary>\n\n{fence}diff\n{body}\n{fence}\n\n</details>\n"
            );
        }
        text.extend(self.notes.iter().map(|note| format!("\n<p>{}</p>\n", html(note))));
        text
    }
}

fn html(text: &str) -> String {
    line(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::ObjectId;
    use crate::report::changes::{Change, FieldChange};

    #[test]
    fn no_value_or_name_leaves_its_place_in_markdown() {
        let id = ObjectId::new("", "ConfigMap", "a", "<b>");
        let field = FieldChange { path: "data.k".into(), before: None, after: Some("x\n```\n@all".into()) };
        let changes = vec![Change { fields: vec![field], ..Change::new(id.clone(), Action::Change, "") }];
        let text =
            Changes::new([Section { owner: id, note: String::new(), changes, errors: vec![] }]).to_markdown();
        let block = "````diff\n~ change ConfigMap/a/<b>\n    data.k\n+     x\n+     ```\n+     @all\n````\n";
        assert!(text.contains(block) && text.contains("<code>ConfigMap/a/&lt;b&gt;</code>"), "{text}");
        assert!(ACTIONS.iter().enumerate().all(|(index, (action, ..))| *action as usize == index));
    }
}
