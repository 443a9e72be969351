//! Which sources a push concerns. Waking one too many costs a look at its remote, so doubt wakes.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::cluster::{Error, Key, Kind, View};
use crate::source::oci::{Image, Repository};

/// The host and path of a repository, which are the same over HTTPS and SSH.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Address(String);

impl Address {
    /// Takes a URL, or Git's `user@host:path`.
    pub fn of_url(url: &str) -> Self {
        if let Some(address) = url.strip_prefix("oci://").and_then(Self::of_image) {
            return address;
        }
        let (authority, path) = match url.split_once("://") {
            Some((_, rest)) => rest.split_once('/').unwrap_or((rest, "")),
            None => url.split_once(':').unwrap_or((url, "")),
        };
        let host = authority.rsplit_once('@').map_or(authority, |(_, host)| host);
        let host =
            host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |it| it.0);
        // Where GitHub and GitLab serve SSH on port 443.
        let host = host.strip_prefix("ssh.").or(host.strip_prefix("altssh.")).unwrap_or(host);
        let address = format!("{host}/{}", path.trim_matches('/')).to_lowercase();
        Self(address.strip_suffix(".git").unwrap_or(&address).into())
    }

    /// Takes a name with no tag.
    pub fn of_image(name: &str) -> Option<Self> {
        name.to_lowercase().parse().ok().as_ref().map(Self::of_repository)
    }

    fn of_repository(repository: &Repository) -> Self {
        Self(format!("oci://{repository}"))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Push {
    pub address: Address,
    /// A full Git reference, or a bare branch or tag. `None` for any.
    pub reference: Option<String>,
}

#[derive(Debug)]
enum Follows {
    /// A branch, a tag, a full reference or a hash.
    Name(String),
    AnyTag,
}

/// What is kept of a source.
#[derive(Debug)]
pub(super) struct Target {
    pub key: Key,
    version: Option<u64>,
    /// `None` if no push concerns it.
    origin: Option<(Address, Follows)>,
}

impl Target {
    pub fn is_concerned_by(&self, push: &Push) -> bool {
        let Some((_, follows)) = self.origin.as_ref().filter(|(address, _)| *address == push.address) else {
            return false;
        };
        push.reference.as_deref().is_none_or(|pushed| match follows {
            Follows::Name(name) => short(name) == short(pushed),
            Follows::AnyTag => !pushed.starts_with("refs/heads/"),
        })
    }
}

fn short(reference: &str) -> &str {
    let reference = reference.trim_end_matches("^{}");
    ["refs/heads/", "refs/tags/"].iter().find_map(|start| reference.strip_prefix(start)).unwrap_or(reference)
}

impl View for Target {
    fn of(kind: &Kind, json: Box<RawValue>) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
            #[serde(default)]
            spec: Value,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Metadata {
            namespace: String,
            name: String,
            resource_version: String,
        }
        let Object { metadata, spec } = serde_json::from_str(json.get())?;
        let key = Key { namespace: metadata.namespace, name: metadata.name };
        Ok(Self { key, version: metadata.resource_version.parse().ok(), origin: origin(&kind.name, &spec) })
    }

    fn version(&self) -> Option<u64> {
        self.version
    }
}

fn origin(kind: &str, spec: &Value) -> Option<(Address, Follows)> {
    let text = |pointer: &str| spec.pointer(pointer)?.as_str().filter(|text| !text.is_empty());
    let first_of = |fields: &[&str], default: &str| match fields
        .iter()
        .find_map(|field| Some((*field, text(&format!("/ref/{field}"))?)))
    {
        Some(("semver", _)) => Follows::AnyTag,
        found => Follows::Name(found.map_or(default, |(_, name)| name).into()),
    };
    let (url, follows) = match (kind, text("/sourceType").unwrap_or("git")) {
        _ if spec["suspend"] == true => return None,
        ("GitRepository", _) => {
            (text("/url")?, first_of(&["commit", "name", "tag", "semver", "branch"], "master"))
        }
        ("OCIRepository", _) => (text("/url")?, first_of(&["digest", "semver", "tag"], "latest")),
        (_, "git") => {
            let name = text("/git/revision").filter(|revision| *revision != "HEAD").or(text("/git/branch"));
            (text("/git/repo")?, Follows::Name(name.unwrap_or("master").into()))
        }
        (_, "oci") => {
            let Image { repository, reference } = text("/oci/image")?.parse().ok()?;
            return Some((Address::of_repository(&repository), Follows::Name(reference.to_string())));
        }
        _ => return None,
    };
    Some((Address::of_url(url), follows))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_way_to_write_a_repository_gives_one_address() {
        let is_same = |url| Address::of_url(url) == Address::of_url("https://git.test/team/app");
        for url in [
            "https://user:p@ss@Git.test:8443/Team/app.git/",
            "ssh://git@ssh.git.test:443/team/app",
            "git@git.test:team/app.git",
        ] {
            assert!(is_same(url), "{url}");
        }
        for url in
            ["https://git.test/team/app2", "https://other.test/team/app", "oci://git.test/team/app", ""]
        {
            assert!(!is_same(url), "{url}");
        }
    }

    #[test]
    fn a_source_is_woken_by_the_reference_that_it_follows() {
        let (git, oci) = ("https://git.test/a", "oci://r.test/a");
        let at = |reference: Value| json!({"url": git, "ref": reference});
        let rsync = |revision| json!({"git": {"repo": git, "branch": "main", "revision": revision}});
        for (kind, spec, url, woken_by, not_by) in [
            ("GitRepository", at(json!({})), git, "refs/heads/master", "refs/heads/main"),
            ("GitRepository", at(json!({"branch": "main", "tag": "v1"})), git, "refs/tags/v1", "main"),
            ("GitRepository", at(json!({"name": "refs/tags/v1^{}"})), git, "v1", "refs/tags/v2"),
            ("GitRepository", at(json!({"semver": "1.x"})), git, "refs/tags/v2", "refs/heads/main"),
            ("OCIRepository", json!({"url": oci}), oci, "latest", "v1"),
            ("RootSync", rsync("HEAD"), git, "refs/heads/main", "refs/heads/other"),
            ("RepoSync", rsync("v1"), git, "refs/tags/v1", "refs/heads/main"),
            ("RootSync", json!({"sourceType": "oci", "oci": {"image": "r.test/a:v1"}}), oci, "v1", "latest"),
        ] {
            let target = Target { key: Key::new("", ""), version: None, origin: origin(kind, &spec) };
            let wakes = |url, pushed: Option<&str>| {
                target.is_concerned_by(&Push {
                    address: Address::of_url(url),
                    reference: pushed.map(Into::into),
                })
            };
            assert!(wakes(url, Some(woken_by)) && wakes(url, None), "{spec}");
            assert!(!wakes(url, Some(not_by)) && !wakes("https://git.test/b", None), "{spec}");
        }
        assert!(origin("GitRepository", &json!({"url": git, "suspend": true})).is_none());
    }
}
