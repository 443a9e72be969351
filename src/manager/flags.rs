//! Flag values as Go's pflag reads them, since Deployments were written for it.

use std::num::NonZero;
use std::sync::Arc;

use clap::{Arg, ArgAction};

use crate::kustomize::LabelSelector;

pub trait GoFlag {
    /// `--name` alone means true, and a value must follow `=`.
    fn go_switch(self, default: bool) -> Self;
}

impl GoFlag for Arg {
    fn go_switch(self, default: bool) -> Self {
        self.action(ArgAction::Set)
            .value_name("BOOL")
            .value_parser(go_bool)
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .default_value(if default { "true" } else { "false" })
    }
}

pub fn go_bool(text: &str) -> Result<bool, &'static str> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err("must be true or false"),
    }
}

/// Flux takes a count below one as one.
pub fn at_least_one(text: &str) -> Result<NonZero<usize>, std::num::ParseIntError> {
    let count = usize::try_from(text.parse::<isize>()?).ok();
    Ok(count.and_then(NonZero::new).unwrap_or(NonZero::<usize>::MIN))
}

/// A label selector that is known to be valid.
#[derive(Clone, Debug)]
pub struct Selector {
    /// As it was given.
    pub text: String,
    pub parsed: Arc<LabelSelector>,
}

impl std::str::FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = LabelSelector::parse(text).map_err(|error| error.to_string())?;
        Ok(Self { text: text.into(), parsed: parsed.into() })
    }
}
