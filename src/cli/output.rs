//! Writing to the terminal: formats, tables, and colour only where it is wanted.

use std::io::{self, Write};
use std::process::ExitCode;

use anstyle::Style;
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use super::Outcome;
use crate::manifest::yaml;
use crate::report::text::{BOLD, inert, line};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Yaml,
}

impl Format {
    pub fn render<T: Serialize>(self, value: &T, as_text: impl FnOnce(&T) -> String) -> Outcome<String> {
        Ok(match self {
            Self::Text => as_text(value),
            // The control characters that JSON lets through would be dropped with the colours.
            Self::Json => {
                serde_json::to_string_pretty(value)?.chars().map(escaped).collect::<String>() + "\n"
            }
            Self::Yaml => {
                let json = serde_json::to_string(value)?;
                // kustomize's printer refuses a few of them, and JSON is YAML too.
                yaml::to_string(&serde_json::from_str(&json)?)
                    .unwrap_or_else(|_| json.chars().map(escaped).collect::<String>() + "\n")
            }
        })
    }
}

fn escaped(c: char) -> String {
    if c.is_control() && c != '\n' { format!("\\u{:04x}", u32::from(c)) } else { c.into() }
}

/// False once nobody reads any more.
pub fn print(text: &str) -> Outcome<bool> {
    let mut out = anstream::AutoStream::new(Vec::new(), anstream::AutoStream::choice(&io::stdout()));
    out.write_all(text.as_bytes())?;
    match io::stdout().write_all(&out.into_inner()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => Ok(written.map(|()| true)?),
    }
}

/// For progress and warnings, which are no part of a result.
pub fn remark(text: &str) {
    let _ = anstream::stderr().write_all(text.as_bytes());
}

pub fn fail(error: &dyn std::fmt::Display, status: u8) -> ExitCode {
    remark(&format!("error: {}\n", inert(&error.to_string())));
    status.into()
}

/// The columns of the terminal, if the output is one.
pub fn width() -> Option<usize> {
    rustix::termios::tcgetwinsize(io::stdout())
        .ok()
        .map(|size| size.ws_col.into())
        .filter(|columns| *columns > 0)
}

pub fn shortened(text: &str, most: usize) -> String {
    match text.char_indices().nth(most.saturating_sub(1)).filter(|_| text.chars().count() > most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// The last column is cut to fit the terminal.
pub fn table<const N: usize>(titles: [&str; N], rows: impl Iterator<Item = [(Style, String); N]>) -> String {
    const NARROWEST_LAST_COLUMN: usize = 40;
    let rows = rows.map(|row| row.map(|(style, text)| (style, line(text))));
    let rows = Vec::from_iter(std::iter::once(titles.map(|title| (BOLD, title.to_owned()))).chain(rows));
    let widest = |column: usize| rows.iter().map(|row| row[column].1.chars().count()).max().unwrap_or(0) + 2;
    let widths = Vec::from_iter((0..N - 1).map(widest));
    let rest =
        width().map_or(usize::MAX, |all| all.saturating_sub(widths.iter().sum()).max(NARROWEST_LAST_COLUMN));
    let mut text = String::new();
    for row in &rows {
        let cells =
            row.iter().zip(&widths).map(|((style, cell), &width)| format!("{style}{cell:width$}{style:#}"));
        let (style, last) = &row[N - 1];
        text += format!("{}{style}{}{style:#}", String::from_iter(cells), shortened(last, rest)).trim_end();
        text.push('\n');
    }
    text
}

pub fn age(time: Option<Timestamp>) -> String {
    match time.map(|time| Timestamp::now().duration_since(time).as_secs().max(0)) {
        None => "-".into(),
        Some(seconds @ ..120) => format!("{seconds}s"),
        Some(seconds @ ..7200) => format!("{}m", seconds / 60),
        Some(seconds @ ..172_800) => format!("{}h", seconds / 3600),
        Some(seconds) => format!("{}d", seconds / 86_400),
    }
}

/// With its hash cut as Flux cuts it.
pub fn short_revision(revision: &str) -> &str {
    let hash = revision.rsplit(':').next().unwrap_or_default();
    let is_hash = hash.len() >= 40 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_hash { &revision[..revision.len() - hash.len() + 8] } else { revision }
}
