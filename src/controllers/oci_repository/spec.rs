//! What a spec asks for.

use regex::Regex;

use crate::api::oci_repository::{OciProvider, OciReference, OciRepositorySpec, SignatureProvider};
use crate::controllers::sources::{Failure, given};
use crate::kustomize::go_regex;
use crate::source::oci::{Reference, Repository, Tag};
use crate::source::versions::Range;

/// Helm writes the `+` of a chart's version as `_`, since no tag can hold it.
const HELM_CHART: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";

pub(super) struct Target {
    pub repository: Repository,
    pub wanted: Wanted,
    /// The Secret of the keys, of which one must have signed.
    pub keys: Option<String>,
}

pub(super) enum Wanted {
    Exactly(Reference),
    Highest(Versions),
}

pub(super) struct Versions {
    pub range: Range,
    filter: Option<Regex>,
    is_helm_chart: bool,
}

impl Target {
    /// Every failure stalls, since only the spec can be at fault.
    pub fn of(spec: &OciRepositorySpec) -> Result<Self, Failure> {
        let keys = keys(spec)?;
        // Flux does not ask the provider either when there is a pull Secret.
        if spec.provider != OciProvider::Generic && spec.secret_ref.is_none() {
            return Err(Failure::unsupported(&["spec.provider other than generic (set spec.secretRef)"]));
        }
        let repository = spec.url.strip_prefix("oci://").unwrap_or(&spec.url).parse();
        let repository = repository.map_err(|cause| {
            Failure::fetch("URLInvalid", format!("cannot use spec.url: {cause}")).stalling()
        })?;
        let wanted = wanted(&spec.reference.clone().unwrap_or_default(), media_type(spec));
        let wanted = wanted.map_err(|cause| {
            Failure::fetch("ReadOperationFailed", format!("cannot use spec.ref: {cause}")).stalling()
        })?;
        Ok(Self { repository, wanted, keys })
    }
}

fn keys(spec: &OciRepositorySpec) -> Result<Option<String>, Failure> {
    let Some(verify) = &spec.verify else { return Ok(None) };
    let fields = [
        ("spec.verify.provider notation", verify.provider == SignatureProvider::Notation),
        ("spec.verify without secretRef (keyless)", verify.secret_ref.is_none()),
        ("spec.verify.matchOIDCIdentity", !verify.match_oidc_identity.is_empty()),
        ("spec.verify.trustedRootSecretRef", verify.trusted_root_secret_ref.is_some()),
    ];
    let unsupported: Vec<_> = fields.into_iter().filter_map(|(field, used)| used.then_some(field)).collect();
    match &verify.secret_ref {
        Some(secret) if unsupported.is_empty() => Ok(Some(secret.name.clone())),
        _ => {
            let Failure { reason, message, .. } = Failure::unsupported(&unsupported);
            Err(Failure::verification(reason, message).stalling())
        }
    }
}

fn wanted(fields: &OciReference, media_type: Option<&str>) -> Result<Wanted, Box<dyn std::error::Error>> {
    if let Some(digest) = given(&fields.digest) {
        return Ok(Wanted::Exactly(Reference::Digest(digest.parse()?)));
    }
    if let Some(range) = given(&fields.semver) {
        let filter = given(&fields.semver_filter).map(|filter| go_regex(filter, "", "")).transpose()?;
        let is_helm_chart = media_type == Some(HELM_CHART);
        return Ok(Wanted::Highest(Versions { range: range.parse()?, filter, is_helm_chart }));
    }
    Ok(Wanted::Exactly(Reference::Tag(given(&fields.tag).map(str::parse).transpose()?.unwrap_or_default())))
}

pub(super) fn media_type(spec: &OciRepositorySpec) -> Option<&str> {
    given(&spec.layer_selector.as_ref()?.media_type)
}

impl Versions {
    /// Of tags with one version, the first that the registry lists.
    pub fn highest(&self, tags: &[String]) -> Option<Tag> {
        let admitted =
            tags.iter().filter(|tag| self.filter.as_ref().is_none_or(|filter| filter.is_match(tag)));
        let candidates = admitted.filter_map(|tag| {
            Some((
                tag.parse::<Tag>().ok()?,
                if self.is_helm_chart { tag.replace('_', "+") } else { tag.clone() },
            ))
        });
        self.range.highest(candidates, |(_, version)| version).into_iter().next().map(|(tag, _)| tag)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn target(fields: Value) -> Result<Target, Failure> {
        let mut spec = json!({"url": "oci://r.test/app", "interval": "1m"});
        spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        Target::of(&serde_json::from_value(spec).unwrap())
    }

    fn chosen(fields: Value) -> String {
        let tags = ["1.0.0", "1.1.0-rc.1", "1.1.0-beta.2", "1.2.0_build", "2.0.0"].map(String::from);
        match target(fields).unwrap().wanted {
            Wanted::Exactly(reference) => reference.to_string(),
            Wanted::Highest(versions) => versions.highest(&tags).unwrap().to_string(),
        }
    }

    #[test]
    fn digest_beats_semver_beats_tag_beats_latest() {
        let digest = format!("sha256:{}", "a".repeat(64));
        assert_eq!(chosen(json!({"ref": {"digest": digest, "semver": "1.x", "tag": "t"}})), digest);
        assert_eq!(chosen(json!({"ref": {"digest": "", "semver": "1.x", "tag": "t"}})), "1.0.0");
        assert_eq!(chosen(json!({"ref": {"tag": "t"}})), "t");
        assert_eq!(chosen(json!({})), "latest");
    }

    #[test]
    fn the_filter_narrows_the_tags_and_a_helm_chart_has_underscores_for_pluses() {
        assert_eq!(chosen(json!({"ref": {"semver": ">=1.0.0-0", "semverFilter": "beta"}})), "1.1.0-beta.2");
        let chart = json!({"ref": {"semver": "1.x"}, "layerSelector": {"mediaType": HELM_CHART}});
        assert_eq!(chosen(chart), "1.2.0_build");
    }

    #[test]
    fn what_cannot_be_done_stalls_under_its_name() {
        let (keys, identity) = (json!({"name": "keys"}), json!([{"issuer": ".*", "subject": ".*"}]));
        for (fields, name) in [
            (json!({"verify": {"provider": "cosign"}}), "keyless"),
            (json!({"verify": {"provider": "notation", "secretRef": keys}}), "notation"),
            (
                json!({"verify": {"provider": "cosign", "secretRef": keys, "matchOIDCIdentity": identity}}),
                "OIDC",
            ),
            (
                json!({"verify": {"provider": "cosign", "secretRef": keys, "trustedRootSecretRef": keys}}),
                "Root",
            ),
            (json!({"provider": "aws"}), "spec.provider"),
            (json!({"url": "oci://r.test/app:v1"}), "no tag"),
            (json!({"ref": {"tag": "../other"}}), "not a valid tag"),
            (json!({"ref": {"semver": "*", "semverFilter": "("}}), "regular expression"),
        ] {
            let failure = target(fields).err().unwrap();
            assert!(failure.stalls && failure.message.contains(name), "{failure:?}");
        }
        assert!(target(json!({"provider": "aws", "secretRef": keys})).is_ok());
    }
}
