//! The names of repositories and images, read as Docker reads them.

use std::fmt;
use std::str::FromStr;

use url::Url;

use crate::source::{Digest, InvalidDigest};

const DOCKER_HUB: &str = "index.docker.io";
const LONGEST_PATH: usize = 255;
const LONGEST_TAG: usize = 128;

/// Only a tag or a digest is ever quoted, since the rest of a wrong name may hold a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidName {
    #[error("the registry must be a host name with an optional port, and no user or password")]
    Registry,
    #[error("the repository must be a path of lower-case letters, digits, '.', '_' and '-', with no tag")]
    Path,
    #[error("'{0}' is not a valid tag")]
    Tag(String),
    #[error(transparent)]
    Digest(#[from] InvalidDigest),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    /// The host, with its port if one was given.
    pub(super) registry: String,
    pub(super) path: String,
}

impl FromStr for Repository {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let names_host = |(first, _): &(&str, &str)| first.contains(['.', ':']) || *first == "localhost";
        let (registry, path) = text.split_once('/').filter(names_host).unwrap_or((DOCKER_HUB, text));
        let registry = canonical_registry(registry);
        let is_host = registry.chars().all(|c| c.is_ascii_alphanumeric() || "._-:[]".contains(c));
        if !is_host || Url::parse(&format!("https://{registry}")).is_err() {
            return Err(InvalidName::Registry);
        }
        let is_step = |step: &str| {
            !matches!(step, "" | "." | "..")
                && step.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-".contains(c))
        };
        if path.len() > LONGEST_PATH || !path.split('/').all(is_step) {
            return Err(InvalidName::Path);
        }
        let owner = if registry == DOCKER_HUB && !path.contains('/') { "library/" } else { "" };
        Ok(Self { path: format!("{owner}{path}"), registry })
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.registry, self.path)
    }
}

pub(super) fn canonical_registry(name: &str) -> String {
    if name.eq_ignore_ascii_case("docker.io") { DOCKER_HUB.into() } else { name.to_ascii_lowercase() }
}

/// Holds nothing that could change the meaning of a URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tag(String);

impl Default for Tag {
    fn default() -> Self {
        Self("latest".into())
    }
}

impl FromStr for Tag {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let is_valid = (1..=LONGEST_TAG).contains(&text.len())
            && !text.starts_with(['.', '-'])
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        if is_valid { Ok(Self(text.into())) } else { Err(InvalidName::Tag(text.into())) }
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reference {
    Tag(Tag),
    Digest(Digest),
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tag(tag) => tag.fmt(f),
            Self::Digest(digest) => digest.fmt(f),
        }
    }
}

/// `<repository>[:<tag>][@<digest>]`. A digest wins over a tag.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub repository: Repository,
    pub reference: Reference,
}

impl FromStr for Image {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        // A mark before the last slash belongs to the registry.
        let cut = |text, mark| {
            let parts = str::rsplit_once(text, mark).filter(|(_, end)| !end.contains('/'));
            parts.map_or((text, None), |(start, end)| (start, Some(end)))
        };
        let (tagged, digest) = cut(text, '@');
        let (name, tag) = cut(tagged, ':');
        let (repository, tag) = (name.parse()?, tag.map(str::parse).transpose()?.unwrap_or_default());
        let digest = digest.map(str::parse).transpose()?;
        Ok(Self { repository, reference: digest.map_or(Reference::Tag(tag), Reference::Digest) })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn names_are_completed_as_docker_completes_them() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (text, repository, reference) in [
            ("ghcr.io/team/app:v1", "ghcr.io/team/app", "v1"),
            ("Registry.test:5000/app", "registry.test:5000/app", "latest"),
            ("[::1]:5000/app:1", "[::1]:5000/app", "1"),
            ("docker.io/app", "index.docker.io/library/app", "latest"),
            ("team/app", "index.docker.io/team/app", "latest"),
            (&format!("r.test/app:v1@{digest}"), "r.test/app", &digest),
        ] {
            let image: Image = text.parse().unwrap();
            assert_eq!([image.repository.to_string(), image.reference.to_string()], [repository, reference]);
        }
    }

    #[test]
    fn a_password_in_a_name_is_refused_and_not_repeated() {
        for text in ["user:hunter2@r.test/app", "user:hunter2/x@r.test/app", "r.test/app?token=hunter2"] {
            assert!(!text.parse::<Image>().unwrap_err().to_string().contains("hunter2"), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_accepted_name_stays_one_path_on_its_registry(path in "[ab./:?#%\\\\]{1,6}") {
            if let Ok(Image { repository, reference }) = format!("r.test/{path}").parse() {
                let path = format!("/v2/{}/manifests/{reference}", repository.path);
                let url = Url::parse(&format!("https://{}{path}", repository.registry)).unwrap();
                prop_assert_eq!((url.host_str(), url.path()), (Some("r.test"), &*path));
            }
        }
    }
}
