//! Findings as text for a terminal, as Markdown for a pull request, and as JSON.

use serde_json::json;

use super::faults::Fault;
use super::{Findings, Outcome, Verdict};
use crate::listing::abridged;
use crate::report::text::{block, fence, line};

/// JSON has them all.
const SUBJECTS_SHOWN: usize = 12;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Markdown,
}

impl Verdict {
    fn word(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::NotChecked => "not checked",
            Self::Failed => "FAILED",
        }
    }
}

impl Fault {
    fn describe(&self) -> String {
        let place = self.place.as_ref().map(|place| format!("{}:{}: ", place.file, place.line));
        place.unwrap_or_default() + &self.cause
    }
}

impl Outcome {
    fn to_text(&self) -> String {
        let mut text = format!("{:<12}  {}", self.verdict.word(), line(&self.id));
        if self.verdict == Verdict::Passed {
            text += &format!(" ({} object{})", self.objects, if self.objects == 1 { "" } else { "s" });
        }
        text.extend(self.causes.iter().map(|fault| format!("\n{:16}{}", "", block(&fault.describe(), 18))));
        text + "\n"
    }
}

impl Findings {
    pub fn to_format(&self, format: Format) -> String {
        match format {
            Format::Text => self.to_text(),
            Format::Markdown => self.to_markdown(),
            Format::Json => format!("{:#}\n", json!(self)),
        }
    }

    fn summary(&self) -> String {
        let [passed, failed, unchecked] =
            [Verdict::Passed, Verdict::Failed, Verdict::NotChecked].map(|it| self.count(it));
        let others = Some(self.other_failures.len()).filter(|count| *count > 0);
        let others = others.map(|count| format!(" Other failures: {count}.")).unwrap_or_default();
        format!("Kustomizations: {passed} passed, {failed} failed, {unchecked} not checked here.{others}")
    }

    fn stand_in_lines(&self) -> String {
        let lines = self
            .stand_ins
            .0
            .iter()
            .map(|(it, subjects)| (it.describe(), line(abridged(subjects, SUBJECTS_SHOWN, ", "))));
        lines.map(|(what, subjects)| format!("  {what}: {subjects}\n")).collect()
    }

    fn outcomes(&self, verdict: Verdict) -> String {
        let all = self.kustomizations.iter().chain(&self.other_failures);
        all.filter(|outcome| outcome.verdict == verdict).map(Outcome::to_text).collect()
    }

    /// What needs attention comes last, where a terminal or a log shows it.
    fn to_text(&self) -> String {
        let changes = self.changes.iter().map(|changes| format!("\n{}", changes.to_text()));
        let outcomes =
            [Verdict::Passed, Verdict::NotChecked, Verdict::Failed].map(|it| self.outcomes(it)).concat();
        let (stand_ins, changes) = (self.stand_in_lines(), String::from_iter(changes));
        format!("\nStand-ins\n{stand_ins}{changes}\n{outcomes}\n{}\n", self.summary())
    }

    fn to_markdown(&self) -> String {
        let mut text =
            format!("### Rehearsal of `{}`\n\n**{}**\n", line(&self.path).replace('`', "'"), self.summary());
        let parts = [
            ("Failed", " open", self.outcomes(Verdict::Failed)),
            ("Not checked here", "", self.outcomes(Verdict::NotChecked)),
            ("Passed", "", self.outcomes(Verdict::Passed)),
            ("Stand-ins", "", self.stand_in_lines()),
        ];
        for (title, open, body) in parts.into_iter().filter(|(.., body)| !body.is_empty()) {
            let fence = fence(&body);
            text += &format!(
                "\n<details{open}><summary>{title}</summary>\n\n{fence}text\n{body}{fence}\n\n</details>\n"
            );
        }
        text.extend(self.changes.iter().map(|changes| format!("\n{}", changes.to_markdown())));
        text
    }
}
