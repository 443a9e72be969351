//! The command line: a file per subcommand.

use std::process::ExitCode;

pub fn main() -> ExitCode {
    ExitCode::FAILURE
}
