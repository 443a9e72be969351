//! What to fetch, and how Flux writes the revision of it.

use std::fmt;

use gix::ObjectId;

use super::Error;
use crate::source::versions::Range;

pub(super) const BRANCHES: &str = "refs/heads/";
pub(super) const TAGS: &str = "refs/tags/";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reference {
    Branch(String),
    Tag(String),
    /// A full name, such as `refs/pull/1/head`.
    Name(String),
    /// The tag with the highest version in the range.
    Versions(Range),
    /// What `git fetch URL NAME` would bring: a branch, a tag, a full name or a commit. `HEAD` and `""`
    /// stand for the default branch. Its revision is the bare commit.
    Any(String),
    /// It must be in the history of `branch`, or else of any branch. Some hosts would otherwise
    /// serve a commit that exists only in a stranger's fork.
    Commit {
        hash: String,
        branch: Option<String>,
        /// What the revision calls it in place of `branch`.
        label: Option<String>,
    },
}

impl Reference {
    pub fn is_tag(&self) -> bool {
        matches!(self, Self::Versions(_)) || self.full_name().is_some_and(|name| name.starts_with(TAGS))
    }

    /// The one reference to ask the server about, if there is just one.
    pub(super) fn full_name(&self) -> Option<String> {
        match self {
            Self::Branch(name) | Self::Commit { branch: Some(name), .. } => Some(format!("{BRANCHES}{name}")),
            Self::Tag(name) => Some(format!("{TAGS}{name}")),
            Self::Name(name) => Some(name.strip_suffix("^{}").unwrap_or(name).to_owned()),
            Self::Commit { branch: None, .. } | Self::Versions(_) | Self::Any(_) => None,
        }
    }

    /// The name goes into a line of the protocol, so it must be no more than a name.
    pub(super) fn validate(&self) -> Result<(), Error> {
        let is_valid =
            |name: &str| name.starts_with("refs/") && gix::validate::reference::name(name.into()).is_ok();
        let name = match self {
            Self::Any(name) if !matches!(name.as_str(), "" | "HEAD") => Some(format!("{BRANCHES}{name}")),
            _ => self.full_name(),
        };
        if name.is_none_or(|name| is_valid(&name)) { Ok(()) } else { Err(Error::InvalidName) }
    }

    pub(super) fn pinned(&self) -> Result<Option<ObjectId>, Error> {
        match self {
            Self::Commit { hash, .. } => {
                ObjectId::from_hex(hash.as_bytes()).map(Some).map_err(|_| Error::InvalidCommit)
            }
            Self::Any(name) => Ok(ObjectId::from_hex(name.as_bytes()).ok()),
            _ => Ok(None),
        }
    }

    pub(super) fn revision(&self, commit: ObjectId) -> String {
        let label = match self {
            Self::Branch(name) | Self::Tag(name) | Self::Name(name) => Some(name),
            Self::Commit { branch, label, .. } => label.as_ref().or(branch.as_ref()),
            Self::Versions(_) => None,
            Self::Any(_) => return commit.to_string(),
        };
        label.map_or_else(|| format!("sha1:{commit}"), |label| format!("{label}@sha1:{commit}"))
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Branch(name) => write!(f, "branch '{name}'"),
            Self::Tag(name) => write!(f, "tag '{name}'"),
            Self::Name(name) => write!(f, "reference '{name}'"),
            Self::Versions(range) => write!(f, "semver range '{range}'"),
            Self::Any(name) => write!(f, "revision '{name}'"),
            Self::Commit { hash, .. } => write!(f, "commit '{hash}'"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_and_plain_names_reach_the_server() {
        for name in
            ["main", "HEAD", "refs/heads/a\nwant x", "refs/heads/a b", "refs/heads/../a", "refs/heads/"]
        {
            assert!(Reference::Name(name.into()).validate().is_err(), "{name:?}");
        }
        assert!(Reference::Name("refs/tags/v1^{}".into()).validate().is_ok());
        assert!(Reference::Branch("--upload-pack=$(x);".into()).validate().is_ok());
    }

    #[test]
    fn an_abbreviated_commit_is_refused() {
        let reference = Reference::Commit { hash: "abc1234".into(), branch: None, label: None };
        assert!(matches!(reference.pinned(), Err(Error::InvalidCommit)));
    }
}
