//! `lockstep completions`.

use clap::CommandFactory;

use super::{CommandLine, Outcome, output};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(lockstep completions bash)
  lockstep completions zsh > \"${fpath[1]}/_lockstep\"
  lockstep completions fish > ~/.config/fish/completions/lockstep.fish")]
pub struct Args {
    shell: clap_complete::Shell,
}

#[inline(never)]
pub fn run(args: Args) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut CommandLine::command(), "lockstep", &mut script);
    output::print(&String::from_utf8(script)?).map(drop)
}
