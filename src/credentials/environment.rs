//! The variables through which a platform gives the controller its own identity.

use std::collections::HashMap;
use std::sync::Arc;

use zeroize::Zeroizing;

use super::{Error, Result};

#[derive(Clone, Default)]
pub struct Environment(Arc<HashMap<String, String>>);

impl FromIterator<(String, String)> for Environment {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(variables: I) -> Self {
        Self(Arc::new(variables.into_iter().collect()))
    }
}

impl Environment {
    pub fn of_process() -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        std::env::vars_os().filter_map(text).collect()
    }

    /// An empty variable is not set.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(super) fn require(&self, name: &str) -> Result<&str> {
        self.get(name).ok_or_else(|| Error(format!("the controller's {name} is not set")))
    }

    /// The trimmed text of the file that the variable names, if it is set.
    pub fn read_file(&self, name: &str) -> Option<Result<Zeroizing<String>>> {
        self.get(name).map(read_file)
    }
}

pub(super) fn read_file(path: &str) -> Result<Zeroizing<String>> {
    let text =
        std::fs::read_to_string(path).map_err(|error| Error(format!("cannot read {path}: {error}")))?;
    Ok(Zeroizing::new(Zeroizing::new(text).trim().into()))
}
