//! What an RSync's spec asks for, and what of it is refused. No I/O.

use std::time::Duration;

use serde_json::json;

use crate::api::GoDuration;
use crate::api::config_sync::DELETION_POLICY;
use crate::api::rsync::{
    Access, CommonSpec, GitAuth, GitStatus, NamespaceStrategy, OciStatus, Overrides, RegistryAuth, RoleKind,
    Stage,
};
use crate::cluster::Key;
use crate::controllers::config_sync::{self, RSync, Spec};
use crate::source::git::Reference;
use crate::source::http::public_url;

const DEFAULT_PERIOD: Duration = Duration::from_secs(15);
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);

/// Config Sync's limits, which keep the names that it derives valid.
const LONGEST_ROOT_NAME: usize = 38;
const LONGEST_NAME_WITH_NAMESPACE: usize = 45;

pub struct Settings {
    pub source: Source,
    pub location: Location,
    pub timeout: Duration,
    pub status_mode: &'static str,
    pub adds_namespaces: bool,
    pub has_metrics: bool,
}

/// Which files are synced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The repository or the image, without credentials.
    address: String,
    /// The branch and the revision, for Git.
    reference: Option<(String, String)>,
    pub folder: String,
}

/// What to fetch, and how.
#[derive(Clone, PartialEq, Eq)]
pub struct Source {
    pub origin: Origin,
    pub period: Duration,
    pub secret: Option<String>,
    pub authority_secret: Option<String>,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Origin {
    Git { url: String, reference: Reference, auth: GitAuth, proxy: Option<String>, skips_verification: bool },
    Oci { image: String, has_login: bool },
}

fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

impl Location {
    /// `None` unless it has a Git or an OCI source.
    pub fn of(spec: &CommonSpec) -> Option<Self> {
        let (address, reference, dir) = match (given(&spec.source_type), &spec.git, &spec.oci) {
            (None | Some("git"), Some(git), _) => {
                let (branch, revision) =
                    (given(&git.branch).unwrap_or("master"), given(&git.revision).unwrap_or("HEAD"));
                let url = url::Url::parse(&git.repo).ok();
                let has_login = |url: &url::Url| {
                    url.password().is_some() || (url.scheme() != "ssh" && url.username() != "")
                };
                let address = url.filter(has_login).map_or(git.repo.clone(), |url| public_url(&url).into());
                (address, Some((branch.into(), revision.into())), &git.dir)
            }
            (Some("oci"), _, Some(oci)) => (oci.image.clone(), None, &oci.dir),
            _ => return None,
        };
        Some(Self {
            address,
            reference,
            folder: given(dir).map(|dir| dir.trim_start_matches('/')).unwrap_or(".").into(),
        })
    }

    /// The branch, tag or commit to fetch. Empty for an image.
    fn name(&self) -> &str {
        self.reference
            .as_ref()
            .map_or("", |(branch, revision)| if revision == "HEAD" { branch } else { revision })
    }

    /// A tag must never stand in for the branch: whoever may push one would get past branch protection.
    fn to_fetch(&self) -> Reference {
        match &self.reference {
            Some((branch, revision)) if revision == "HEAD" && branch != "HEAD" => {
                match branch.starts_with("refs/") {
                    true => Reference::Name(branch.clone()),
                    false => Reference::Branch(branch.clone()),
                }
            }
            _ => Reference::Any(self.name().into()),
        }
    }

    /// Whether both get the same commits.
    pub fn has_source_of(&self, other: &Self) -> bool {
        let [own, others] =
            [self, other].map(|it| (it.address.trim_end_matches('/').trim_end_matches(".git"), it.name()));
        own == others
    }

    /// The value of the annotation that tells where an object came from.
    pub fn context(&self) -> String {
        let reference = self
            .reference
            .as_ref()
            .map(|(branch, rev)| format!(r#","branch":{},"rev":{}"#, json!(branch), json!(rev)));
        format!(r#"{{"repo":{}{}}}"#, json!(self.address), reference.unwrap_or_default())
    }

    pub fn stage(&self) -> Stage {
        let (address, dir) = (self.address.clone(), self.folder.clone());
        match self.reference.clone() {
            Some((branch, revision)) => Stage {
                git_status: Some(GitStatus { repo: address, revision, branch, dir }),
                ..Stage::default()
            },
            None => Stage { oci_status: Some(OciStatus { image: address, dir }), ..Stage::default() },
        }
    }
}

impl Settings {
    /// The error says what is refused, and what to set instead.
    pub fn read<K: RSync>(key: &Key, spec: &K::Spec, policy: Option<&str>) -> Result<Self, String> {
        let Spec { common, source_format, overrides, root_overrides } = K::view(spec);
        if let Some(policy) = policy.filter(|policy| !["Foreground", "Orphan"].contains(policy)) {
            return Err(format!("annotation {DELETION_POLICY} is {policy:?}: set Foreground or Orphan"));
        }
        if K::IS_ROOT && key.name.len() > LONGEST_ROOT_NAME {
            return Err(format!("the name is longer than {LONGEST_ROOT_NAME} characters"));
        }
        if !K::IS_ROOT && key.name.len() + key.namespace.len() > LONGEST_NAME_WITH_NAMESPACE {
            return Err(format!(
                "the name and the namespace together are longer than {LONGEST_NAME_WITH_NAMESPACE} characters"
            ));
        }
        let (location, source) = source(common)?;
        if source_format != Some("unstructured") {
            return Err(
                "spec.sourceFormat hierarchy, the default, is not supported: set spec.sourceFormat to \
                        unstructured. `nomos hydrate` converts a hierarchical repository"
                    .into(),
            );
        }
        overrides.map_or(Ok(()), refuse_overrides)?;
        let mut roles = root_overrides.into_iter().flat_map(|it| &it.role_refs);
        if let Some(role) = roles.find(|role| role.kind == RoleKind::Role && given(&role.namespace).is_none())
        {
            return Err(format!("spec.override.roleRefs: Role {:?} needs a namespace", role.name));
        }
        let is_disabled = overrides.is_some_and(|it| given(&it.status_mode) == Some("disabled"));
        Ok(Self {
            source,
            location,
            timeout: config_sync::timeout::<K>(spec)
                .map_err(|error| config_sync::Error::from(error).to_string())?,
            status_mode: if is_disabled { "disabled" } else { "enabled" },
            adds_namespaces: K::IS_ROOT
                && root_overrides.is_none_or(|it| it.namespace_strategy != Some(NamespaceStrategy::Explicit)),
            has_metrics: common.monitoring.as_ref().is_none_or(|it| it.enabled != Some(false)),
        })
    }
}

fn source(spec: &CommonSpec) -> Result<(Location, Source), String> {
    let kind = given(&spec.source_type).unwrap_or("git");
    let google_only = |instead| {
        Err(format!("spec.{kind}.auth works only on Google Cloud, and is not supported: set it to {instead}"))
    };
    let (location, origin, access, needs_secret) = match (kind, Location::of(spec), &spec.git, &spec.oci) {
        ("git", Some(location), Some(git), _) => {
            if matches!(git.auth, GitAuth::GceNode | GitAuth::GcpServiceAccount) {
                return google_only("token, ssh, githubapp or cookiefile, with a secretRef");
            }
            let origin = Origin::Git {
                url: git.repo.clone(),
                reference: location.to_fetch(),
                auth: git.auth,
                proxy: given(&git.proxy).map(String::from),
                skips_verification: git.no_ssl_verify == Some(true),
            };
            (location, origin, &git.access, git.auth != GitAuth::None)
        }
        ("oci", Some(location), _, Some(oci)) => {
            if !matches!(oci.auth, RegistryAuth::Token | RegistryAuth::None) {
                return google_only("token, with a secretRef");
            }
            let has_login = oci.auth == RegistryAuth::Token;
            (location, Origin::Oci { image: oci.image.clone(), has_login }, &oci.access, has_login)
        }
        ("helm", ..) => {
            return Err(
                "spec.sourceType helm is not supported: commit the output of `helm template` and set \
                        spec.sourceType to git, or push it as an image and set oci"
                    .into(),
            );
        }
        _ => return Err(format!("spec.{kind} must be set, since spec.sourceType is {kind}")),
    };
    Ok((
        location,
        with_access(origin, access, needs_secret).map_err(|problem| format!("spec.{kind}.{problem}"))?,
    ))
}

fn with_access(origin: Origin, access: &Access, needs_secret: bool) -> Result<Source, String> {
    let [secret, authority_secret] = [&access.secret_ref, &access.ca_cert_secret_ref]
        .map(|it| given(&it.as_ref()?.name).map(String::from));
    if given(&access.gcp_service_account_email).is_some() {
        return Err("gcpServiceAccountEmail is not supported: remove it".into());
    }
    if secret.is_some() != needs_secret {
        let rule = if needs_secret { "must be set unless" } else { "must not be set when" };
        return Err(format!("secretRef {rule} auth is none"));
    }
    let period =
        given(&access.period).map(str::parse).transpose().map_err(|error| format!("period: {error}"))?;
    let period =
        period.map(|GoDuration(period)| period).filter(|period| !period.is_zero()).unwrap_or(DEFAULT_PERIOD);
    if period < SHORTEST_PERIOD {
        return Err("period must be at least 1s".into());
    }
    Ok(Source { origin, period, secret, authority_secret })
}

fn refuse_overrides(overrides: &Overrides) -> Result<(), String> {
    let refused = [
        (!overrides.resources.is_empty(), "resources", "set those of Lockstep's Deployment"),
        (!overrides.log_levels.is_empty(), "logLevels", "use Lockstep's --log-level"),
        (overrides.api_server_timeout.is_some(), "apiServerTimeout", "each request has 65s"),
        (
            overrides.enable_shell_in_rendering == Some(true),
            "enableShellInRendering",
            "builds run no program",
        ),
        (
            overrides.git_sync_depth.is_some_and(|depth| depth != 1),
            "gitSyncDepth",
            "any commit is fetched without its history",
        ),
    ];
    match refused.into_iter().find(|(is_set, ..)| *is_set) {
        Some((_, field, instead)) => {
            Err(format!("spec.override.{field} is not supported, so remove it: {instead}"))
        }
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::api::rsync::RootSync;

    fn read(changes: Value) -> Result<Settings, String> {
        let mut spec = json!({"sourceFormat": "unstructured", "git": {"repo": "https://u:secret@git.test/r", "auth": "none"}});
        for (key, value) in changes.as_object().unwrap() {
            match value.as_object() {
                Some(fields) => fields.iter().for_each(|(field, value)| spec[key][field] = value.clone()),
                None => spec[key] = value.clone(),
            }
        }
        Settings::read::<RootSync>(&Key::new("", "root-sync"), &serde_json::from_value(spec).unwrap(), None)
    }

    #[test]
    fn what_is_not_honoured_is_refused_by_name() {
        for (changes, want) in [
            (json!({"sourceFormat": null}), "set spec.sourceFormat to unstructured"),
            (json!({"sourceType": "helm"}), "helm template"),
            (json!({"sourceType": "oci"}), "spec.oci must be set"),
            (
                json!({"sourceType": "oci", "oci": {"image": "a", "auth": "k8sserviceaccount"}}),
                "spec.oci.auth works only",
            ),
            (json!({"git": {"auth": "gcenode"}}), "spec.git.auth works only"),
            (json!({"git": {"auth": "ssh"}}), "spec.git.secretRef must be set"),
            (json!({"git": {"secretRef": {"name": "a"}}}), "spec.git.secretRef must not be set"),
            (json!({"git": {"gcpServiceAccountEmail": "a"}}), "spec.git.gcpServiceAccountEmail"),
            (json!({"git": {"period": "1ms"}}), "spec.git.period"),
            (json!({"git": {"period": "soon"}}), "spec.git.period"),
            (json!({"override": {"reconcileTimeout": "soon"}}), "spec.override.reconcileTimeout"),
            (json!({"override": {"resources": [{}]}}), "spec.override.resources"),
            (json!({"override": {"enableShellInRendering": true}}), "spec.override.enableShellInRendering"),
            (json!({"override": {"roleRefs": [{"kind": "Role", "name": "a"}]}}), "needs a namespace"),
        ] {
            let error = read(changes.clone()).err().unwrap_or_default();
            assert!(error.contains(want), "{changes}: {error}");
        }
    }

    #[test]
    fn only_a_revision_may_mean_a_tag() {
        for (git, want) in [
            (json!({}), Reference::Branch("master".into())),
            (json!({"branch": "refs/heads/a"}), Reference::Name("refs/heads/a".into())),
            (json!({"branch": "HEAD"}), Reference::Any("HEAD".into())),
            (json!({"branch": "a", "revision": "v1"}), Reference::Any("v1".into())),
        ] {
            assert_eq!(read(json!({"git": git})).unwrap().location.to_fetch(), want);
        }
    }

    #[test]
    fn a_revision_wins_over_the_branch_and_no_credential_is_repeated() {
        let location = |git| read(json!({"git": git})).unwrap().location;
        assert_eq!(
            location(json!({})).context(),
            r#"{"repo":"https://git.test/r","branch":"master","rev":"HEAD"}"#
        );
        let pinned = location(json!({"branch": "main", "revision": "v1"}));
        assert!(
            pinned.has_source_of(&location(
                json!({"repo": "https://git.test/r.git", "branch": "v1", "dir": "a"})
            ))
        );
        assert!(!pinned.has_source_of(&location(json!({"branch": "main"}))));
    }
}
