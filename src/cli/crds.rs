//! `lockstep crds`.

use std::path::PathBuf;

use super::{Outcome, output};
use crate::api::crds;
use crate::manifest::yaml;

#[derive(clap::Args)]
pub struct Args {
    /// Write a file for each into this folder instead
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Those of the arm controller instead. One has the name of Azure Service Operator's
    #[arg(long)]
    arm: bool,
}

pub fn run(args: Args) -> Outcome {
    let definitions = if args.arm { crds::of_arm() } else { crds::all() };
    let texts: Vec<_> = definitions.iter().map(yaml::to_string).collect::<Result<_, _>>()?;
    let Some(folder) = args.output else {
        return output::print(&texts.join("---\n")).map(drop);
    };
    for (definition, text) in definitions.iter().zip(texts) {
        let path =
            folder.join(format!("{}.yaml", definition["metadata"]["name"].as_str().unwrap_or_default()));
        let written = std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(&path, text));
        written.map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    Ok(())
}
