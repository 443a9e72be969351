//! References to Git repositories and URLs, and the loader that fetches them for a build.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use super::files;
use crate::api::GoDuration;
use crate::manifest::FileTree;

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(27);

/// A build's only way to the network. No error may hold a URL or a credential.
pub trait RemoteLoader: fmt::Debug + Send + Sync {
    /// The body of an `http` or `https` URL. More than `limit` bytes is an error.
    fn file(&self, url: &str, limit: u64) -> Result<Vec<u8>, String>;

    fn repository(&self, base: &RemoteBase) -> Result<Arc<dyn Checkout>, String>;
}

/// The files of one commit.
pub trait Checkout: FileTree {
    /// `path` with its links followed. One that leaves the repository is an error.
    fn real_path(&self, path: &str) -> io::Result<String>;
}

/// A directory in a Git repository.
#[derive(Clone, PartialEq, Eq)]
pub struct RemoteBase {
    /// As the kustomization has it.
    pub spelling: String,
    /// What to clone. It may hold credentials.
    pub url: String,
    pub dir: String,
    /// A branch, tag or commit. Empty for the default branch.
    pub git_ref: String,
    pub timeout: Duration,
}

pub fn is_http(reference: &str) -> bool {
    ["http://", "https://"].iter().any(|scheme| strip_start(reference, scheme).is_some())
}

fn strip_start<'a>(text: &'a str, start: &str) -> Option<&'a str> {
    text.split_at_checked(start.len())
        .filter(|(own, _)| own.eq_ignore_ascii_case(start))
        .map(|(_, rest)| rest)
}

impl RemoteBase {
    /// `None` for what kustomize takes as a local path.
    pub fn parse(reference: &str) -> Option<Self> {
        let (address, query) = reference.split_once('?').unwrap_or((reference, ""));
        let (host, rest) = split_host(strip_start(address, "git::").unwrap_or(address))?;
        let (repository, dir) = split_repository(rest).filter(|(repository, _)| !repository.is_empty())?;
        let dir = Some(files::join("", dir)).filter(|dir| !files::is_within(dir, ".."))?;
        let parameter = |name: &str| {
            let first = url::form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name);
            first.map(|(_, value)| value.into_owned()).filter(|value| !value.is_empty())
        };
        let timeout = parameter("timeout").and_then(|text| {
            text.parse().map(Duration::from_secs).ok().or_else(|| Some(text.parse::<GoDuration>().ok()?.0))
        });
        Some(Self {
            spelling: reference.into(),
            url: host + repository,
            dir,
            git_ref: parameter("ref").or_else(|| parameter("version")).unwrap_or_default(),
            timeout: timeout.filter(|timeout| !timeout.is_zero()).unwrap_or(DEFAULT_TIMEOUT),
        })
    }
}

/// The URL up to where its path starts, and that path.
fn split_host(address: &str) -> Option<(String, &str)> {
    let schemes = ["ssh://", "https://", "http://", "file://"];
    let with_scheme = schemes.into_iter().find_map(|scheme| Some((scheme, strip_start(address, scheme)?)));
    let (scheme, rest) = with_scheme.unwrap_or(("", address));
    if scheme == "file://" {
        return Some((scheme.into(), rest));
    }
    let is_user = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    let (user, rest) =
        rest.split_at(rest.find('@').filter(|&at| is_user(&rest[..at])).map_or(0, |at| at + 1));
    let is_github = ["github.com/", "github.com:"].iter().any(|host| strip_start(rest, host).is_some());
    if scheme.is_empty() && user.is_empty() && !is_github {
        return None;
    }
    let (host, path) = rest.split_at(rest.find(|c| c == '/' || (c == ':' && scheme.is_empty()))? + 1);
    let start = match is_github {
        true if scheme == "ssh://" || !user.is_empty() => format!("{user}github.com:"),
        true => "https://github.com/".into(),
        false => [scheme, user, host].concat(),
    };
    Some((start, path))
}

/// With no marker, the repository is the first two parts of the path.
fn split_repository(path: &str) -> Option<(&str, &str)> {
    let part_end = |from: usize| path[from..].find('/').map_or(path.len(), |end| from + end);
    let end = match (path.find("_git/"), path.find("//"), path.find(".git")) {
        (Some(marker), ..) => part_end(marker + "_git/".len()),
        (_, Some(marker), _) => marker,
        (.., Some(suffix)) => suffix + ".git".len(),
        _ => part_end(path.find('/')? + 1),
    };
    Some(path.split_at(end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_splits_into_repository_directory_and_ref() {
        for (reference, expected) in [
            ("github.com/o/r/a/b?ref=v1", ["https://github.com/o/r", "a/b", "v1"]),
            ("GitHub.com:o/r", ["https://github.com/o/r", "", ""]),
            ("git::https://h.test/g/o/r.git/a?version=v1", ["https://h.test/g/o/r.git", "a", "v1"]),
            (
                "https://u:p@h.test:8/g/o/r//a/?version=v1&ref=a%2Fb",
                ["https://u:p@h.test:8/g/o/r", "a", "a/b"],
            ),
            ("https://h.test/o/p/_git/r/a//b", ["https://h.test/o/p/_git/r", "a/b", ""]),
            ("git@h.test:o/r/a", ["git@h.test:o/r", "a", ""]),
            ("ssh://git@github.com/o/r", ["git@github.com:o/r", "", ""]),
        ] {
            let base = RemoteBase::parse(reference).unwrap();
            assert_eq!([base.url, base.dir, base.git_ref], expected);
        }
        for local in
            ["../a/b", "/a/b", "h.test/o/r", "a@b", "https://h.test/a.yaml", "https://h.test/o/r//../a"]
        {
            assert!(RemoteBase::parse(local).is_none(), "{local}");
        }
    }

    #[test]
    fn no_reference_panics_or_leads_out_of_its_repository() {
        let pieces: Vec<_> =
            "https:// git:: github.com a@ é / // .. .git _git/ : ? ref= timeout= % & 9e99h a"
                .split(' ')
                .collect();
        let mut dice = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let reference: String =
                (0..dice.usize(..10)).map(|_| pieces[dice.usize(..pieces.len())]).collect();
            let dir = RemoteBase::parse(&reference).map(|base| base.dir).unwrap_or_default();
            assert!(dir.split('/').all(|part| part != ".."), "{reference}");
        }
    }

    #[test]
    fn a_timeout_is_seconds_or_a_duration() {
        for (query, seconds) in
            [("timeout=5", 5), ("timeout=1m30s", 90), ("timeout=0", 27), ("timeout=x", 27)]
        {
            let base = RemoteBase::parse(&format!("https://h.test/o/r?{query}")).unwrap();
            assert_eq!(base.timeout.as_secs(), seconds);
        }
    }
}
