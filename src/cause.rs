//! The part of an error that says what to fix.

use std::error::Error;

/// The text of the innermost error of the chain.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
