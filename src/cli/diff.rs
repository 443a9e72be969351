//! `lockstep diff`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use super::{Outcome, block_on, connection, output};
use crate::controllers;
use crate::report::changes::Changes;
use crate::report::diff::{Request, diff};

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 for no changes, 1 for changes, 2 for an error.

Examples:
  lockstep diff .                                 all that this working tree affects
  lockstep diff . apps -n flux-system             one Kustomization
  lockstep diff . -o markdown > comment.md        for a pull request
  lockstep diff . --source OCIRepository/fleet    a folder that is published as an artifact
  lockstep diff . -- --prune-holds=false          with the flags that the controller has")]
pub struct Args {
    /// The root of a source's files, or any folder in a clone of it
    #[arg(default_value = ".", value_hint = clap::ValueHint::DirPath)]
    dir: PathBuf,
    /// The only Kustomization to look at
    name: Option<String>,
    /// A source that the folder stands in for [default: the one that it is a clone of, or the only one]
    #[arg(long, value_name = "[KIND/]NAME")]
    source: Vec<String>,
    /// Make the dry-runs as yourself, and not as each Kustomization's ServiceAccount
    #[arg(long)]
    no_impersonation: bool,
    /// The form of the result
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: Format,
    /// The flags of `lockstep run` that concern the controllers
    #[arg(last = true, value_name = "FLAGS")]
    controller: Vec<String>,
    #[command(flatten)]
    connection: connection::Args,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Yaml,
    Markdown,
}

#[inline(never)]
pub fn run(args: Args) -> ExitCode {
    match block_on(show(args)) {
        Ok(changes) if changes.has_errors() => 2.into(),
        Ok(changes) => u8::from(!changes.sections.is_empty()).into(),
        Err(error) => output::fail(&error, 2),
    }
}

async fn show(args: Args) -> Outcome<Changes> {
    if !args.dir.is_dir() {
        return Err(format!("{} is not a folder", args.dir.display()).into());
    }
    let controller =
        controllers::Options::parse_from(["lockstep diff DIR --".into()].into_iter().chain(args.controller));
    controller.kustomization.check()?;
    let connection = args.connection.open().await?;
    let request = Request {
        folder: args.dir,
        namespace: connection.namespace,
        name: args.name,
        sources: args.source,
        is_as_caller: args.no_impersonation,
        controller,
    };
    let changes = diff(connection.cluster, request).await?;
    output::print(&match args.output {
        Format::Text => changes.to_text(),
        Format::Markdown => changes.to_markdown(),
        Format::Json => output::Format::Json.render(&changes, Changes::to_text)?,
        Format::Yaml => output::Format::Yaml.render(&changes, Changes::to_text)?,
    })?;
    Ok(changes)
}
