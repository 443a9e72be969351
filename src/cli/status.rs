//! `lockstep status`.

use std::collections::HashMap;
use std::io::Write;
use std::time::Duration;

use anstyle::Style;

use super::connection::Connection;
use super::output::{self, Format, age, remark, short_revision, shortened, table};
use super::{Outcome, block_on, connection, why};
use crate::manifest::ObjectId;
use crate::report::text::{BOLD, FAINT, YELLOW, line};
use crate::report::{Depth, Details, Live, Node, Overview, Reader, Role, State, Unit};

/// The overview comes from watches, so looking costs no request.
const OVERVIEW_PAUSE: Duration = Duration::from_millis(250);
const TREE_PAUSE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  lockstep status                        everything, with its revision and health
  lockstep status apps -n flux-system    the objects of a Kustomization, down to Pods
  lockstep status hr/podinfo --watch     a HelmRelease, as it changes
  lockstep status -A -o json")]
pub struct Args {
    /// NAME, KIND/NAME or KIND/NAMESPACE/NAME
    name: Option<String>,
    /// Keep running, and show what changes
    #[arg(short, long)]
    watch: bool,
    /// The form of the result
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    connection: connection::Args,
}

// Inlined, the stack frame of an async command would slow the start of every other.
#[inline(never)]
pub fn run(args: Args) -> Outcome {
    block_on(async {
        let connection = args.connection.open().await?;
        let reader = Reader::new(&connection.cluster);
        match &args.name {
            Some(name) => {
                show_one(
                    &connection,
                    &reader.find(name, &connection.namespace).await?,
                    args.output,
                    args.watch,
                )
                .await
            }
            None if args.watch => watch_all(&connection, args.output).await,
            None => {
                let overview = reader.overview(&connection.namespace).await?;
                warn(&overview, &connection.namespace);
                output::print(&args.output.render(&overview, |it| units(it.units.iter()))?)?;
                if overview.problems.is_empty() { Ok(()) } else { Err("the list is incomplete".into()) }
            }
        }
    })
}

fn warn(overview: &Overview, namespace: &str) {
    overview
        .problems
        .iter()
        .for_each(|problem| remark(&format!("{YELLOW}warning:{YELLOW:#} {}\n", line(problem))));
    if overview.units.is_empty() && overview.problems.is_empty() {
        let place = if namespace.is_empty() {
            "any namespace".into()
        } else {
            format!("namespace {}", line(namespace))
        };
        remark(&format!("No Kustomization, RootSync, RepoSync, HelmRelease or source is in {place}.\n"));
    }
}

/// As kubectl does, prints every row and then each again when it changes.
async fn watch_all(connection: &Connection, format: Format) -> Outcome {
    let live = Live::new(&connection.cluster, &connection.namespace);
    let mut overview = live.overview().await?;
    warn(&overview, &connection.namespace);
    let (mut text, mut failure) = (format.render(&overview, |it| units(it.units.iter()))?, None);
    while output::print(&std::mem::take(&mut text))? {
        tokio::time::sleep(OVERVIEW_PAUSE).await;
        let Some(next) = outlast(live.overview().await, &mut failure).await.filter(|next| *next != overview)
        else {
            continue;
        };
        if next.problems != overview.problems {
            warn(&next, &connection.namespace);
        }
        text = separator(format).to_owned() + &format.render(&next, |next| news(&overview, next))?;
        overview = next;
    }
    Ok(())
}

/// A watch outlasts a failure, and tells of each once.
async fn outlast<T>(answer: Result<T, crate::report::Error>, known: &mut Option<String>) -> Option<T> {
    let failure = answer.as_ref().err().map(line);
    if let Some(failure) = &failure {
        if known.as_ref() != Some(failure) {
            remark(&format!("{YELLOW}warning:{YELLOW:#} {failure}\n"));
        }
        tokio::time::sleep(TREE_PAUSE).await;
    }
    *known = failure;
    answer.ok()
}

fn separator(format: Format) -> &'static str {
    if format == Format::Yaml { "---\n" } else { "" }
}

/// The rows that differ, in the columns of the whole table.
fn news(before: &Overview, after: &Overview) -> String {
    let mut known: HashMap<_, _> = before.units.iter().map(|unit| (&unit.id, unit)).collect();
    let is_new = Vec::from_iter(after.units.iter().map(|unit| known.remove(&unit.id) != Some(unit)));
    let gone = before.units.iter().filter(|unit| after.problems.is_empty() && known.contains_key(&unit.id));
    let gone = Vec::from_iter(gone.map(|it| Unit {
        state: State::Missing,
        message: "it was deleted".into(),
        ..it.clone()
    }));
    let table = units(after.units.iter().chain(&gone));
    let rows = table.split_inclusive('\n').skip(1).zip(is_new.into_iter().chain(std::iter::repeat(true)));
    rows.filter(|(_, is_new)| *is_new).map(|(row, _)| row).collect()
}

fn units<'a>(units: impl Iterator<Item = &'a Unit>) -> String {
    let (plain, mut units) = (Style::new(), units.peekable());
    if units.peek().is_none() {
        return String::new();
    }
    let rows = units.map(|unit| {
        let notice = unit.notices.first().cloned().unwrap_or_default();
        [
            (plain, unit.id.namespace.clone()),
            (plain, unit.id.kind.clone()),
            (plain, unit.id.name.clone()),
            (unit.state.style(), format!("{:?}", unit.state)),
            (plain, if unit.revision.is_empty() { "-" } else { short_revision(&unit.revision) }.into()),
            (plain, age(unit.created)),
            (plain, age(unit.changed)),
            unit.hold.as_ref().map_or((plain, "-".into()), |hold| (YELLOW, hold.count.to_string())),
            (plain, if unit.state == State::Ready { notice } else { unit.message.clone() }),
        ]
    });
    table(["NAMESPACE", "KIND", "NAME", "HEALTH", "REVISION", "AGE", "CHANGED", "HELD", "MESSAGE"], rows)
}

async fn show_one(connection: &Connection, id: &ObjectId, format: Format, is_watch: bool) -> Outcome {
    if Role::of(id).is_none() {
        return Err(format!("{id} has no objects of its own: try lockstep why {id}").into());
    }
    let read = async || Reader::new(&connection.cluster).details(id, Depth::Whole).await;
    let (mut shown, mut failure) = (format.render(&read().await?, details)?, None);
    let mut text = shown.clone();
    while output::print(&std::mem::take(&mut text))? && is_watch {
        tokio::time::sleep(TREE_PAUSE).await;
        let Some(next) = outlast(read().await, &mut failure).await else { continue };
        let next = format.render(&next, details)?;
        if next != shown {
            if format == Format::Text {
                std::io::stdout().write_all(if output::width().is_some() {
                    b"\x1b[H\x1b[2J"
                } else {
                    b"\n"
                })?;
            }
            text = separator(format).to_owned() + &next;
            shown = next;
        }
    }
    Ok(())
}

fn details(Details { unit, why, tree, .. }: &Details) -> String {
    let source = unit.source.as_ref().map(ObjectId::to_string).unwrap_or_default();
    let facts =
        [("Source:", &source), ("URL:", &unit.url), ("Path:", &unit.path), ("Revision:", &unit.revision)];
    let facts = facts.into_iter().filter(|(_, value)| !value.is_empty());
    let mut text: String =
        facts.map(|(name, value)| format!("{BOLD}{name:10}{BOLD:#}{}\n", line(value))).collect();
    text.push('\n');
    draw(tree, "", "", output::width().unwrap_or(usize::MAX), &mut text);
    match why::conclusion(why) {
        conclusion if conclusion.is_empty() => text,
        conclusion => format!("{text}\n{conclusion}"),
    }
}

fn draw(node: &Node, branch: &str, below: &str, width: usize, text: &mut String) {
    let (style, id, state) = (node.state.style(), line(&node.id), format!("{:?}", node.state));
    let room = width.saturating_sub(branch.chars().count() + id.len() + state.len() + 4).max(40);
    let message = if node.message.is_empty() {
        String::new()
    } else {
        format!("  {}", shortened(&line(&node.message), room))
    };
    *text += &format!("{FAINT}{branch}{FAINT:#}{id}  {style}{state}{style:#}{message}\n");
    for (index, child) in node.children.iter().enumerate() {
        let (fork, stem) =
            if index + 1 == node.children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        draw(child, &format!("{below}{fork}"), &format!("{below}{stem}"), width, text);
    }
}
