//! What a spec asks for.

use crate::api::git_repository::{GitProvider, GitReference, GitRepositorySpec};
use crate::controllers::sources::Failure;
use crate::source::git::{Reference, Remote};

/// Flux's default, whatever the remote's own default branch is.
const DEFAULT_BRANCH: &str = "master";

/// Refuses a spec that needs anything unimplemented: without it, other files would be published,
/// or unverified ones.
pub(super) fn target(spec: &GitRepositorySpec) -> Result<(Remote, Reference), Failure> {
    let reference = reference(&spec.reference.clone().unwrap_or_default());
    let fields = [
        ("spec.url with ssh://", spec.url.starts_with("ssh://")),
        ("spec.ref.semver", reference.is_none()),
        ("spec.provider other than generic", spec.provider.unwrap_or_default() != GitProvider::Generic),
        ("spec.serviceAccountName", given(&spec.service_account_name).is_some()),
        ("spec.proxySecretRef", spec.proxy_secret_ref.is_some()),
        ("spec.verify", spec.verify.is_some()),
        ("spec.recurseSubmodules", spec.recurse_submodules),
        ("spec.include", !spec.include.is_empty()),
        ("spec.sparseCheckout", !spec.sparse_checkout.is_empty()),
    ];
    let unsupported: Vec<_> = fields.into_iter().filter_map(|(field, used)| used.then_some(field)).collect();
    match reference {
        Some(reference) if unsupported.is_empty() => Ok((
            Remote::parse(&spec.url).map_err(|cause| {
                Failure::fetch("URLInvalid", format!("cannot use spec.url: {cause}")).stalling()
            })?,
            reference,
        )),
        _ => Err(Failure::unsupported(&unsupported)),
    }
}

/// `None` if `semver` decides. The order is that of Flux's code; its manual puts `semver` above `tag`.
fn reference(fields: &GitReference) -> Option<Reference> {
    let (name, branch) = (given(&fields.name), given(&fields.branch));
    if let Some(hash) = given(&fields.commit) {
        return Some(Reference::Commit { hash, branch, label: name });
    }
    let exact = name.map(Reference::Name).or_else(|| given(&fields.tag).map(Reference::Tag));
    if exact.is_some() || given(&fields.semver).is_some() {
        return exact;
    }
    Some(Reference::Branch(branch.unwrap_or_else(|| DEFAULT_BRANCH.into())))
}

/// To Flux, an empty string is an absent field.
fn given(field: &Option<String>) -> Option<String> {
    field.clone().filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn target_of(fields: Value) -> Result<Reference, Failure> {
        let mut spec = json!({"url": "https://git.test/r", "interval": "1m"});
        spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        target(&serde_json::from_value(spec).unwrap()).map(|(_, reference)| reference)
    }

    #[test]
    fn commit_beats_name_beats_tag_beats_semver_and_branch() {
        let commit =
            Reference::Commit { hash: "c".into(), branch: Some("b".into()), label: Some("n".into()) };
        for (fields, expected) in [
            (json!({"commit": "c", "name": "n", "tag": "t", "semver": "1", "branch": "b"}), commit),
            (json!({"commit": "", "name": "n", "tag": "t", "branch": "b"}), Reference::Name("n".into())),
            (json!({"tag": "t", "semver": "1", "branch": "b"}), Reference::Tag("t".into())),
            (json!({"branch": "b"}), Reference::Branch("b".into())),
            (Value::Null, Reference::Branch("master".into())),
        ] {
            assert_eq!(target_of(json!({"ref": fields})).unwrap(), expected);
        }
    }

    #[test]
    fn each_unimplemented_field_stalls_under_its_name() {
        for (field, value) in [
            ("url", json!("ssh://git@git.test/r")),
            ("ref", json!({"semver": "1.x", "branch": "main"})),
            ("provider", json!("azure")),
            ("serviceAccountName", json!("a")),
            ("proxySecretRef", json!({"name": "a"})),
            ("verify", json!({"secretRef": {"name": "a"}})),
            ("recurseSubmodules", json!(true)),
            ("include", json!([{"repository": {"name": "a"}}])),
            ("sparseCheckout", json!(["a"])),
        ] {
            let failure = target_of(json!({field: value})).unwrap_err();
            assert!(failure.stalls && failure.message.contains(&format!("spec.{field}")), "{failure:?}");
        }
        assert!(target_of(json!({"provider": "generic", "recurseSubmodules": false, "include": []})).is_ok());
    }

    #[test]
    fn an_invalid_url_stalls_and_is_not_repeated() {
        for url in
            ["https://user:hunter2@", "https://user:hunter2/x@git.test", "https://git.test/r?t=hunter2"]
        {
            let failure = target_of(json!({"url": url})).unwrap_err();
            assert_eq!((failure.reason, failure.stalls), ("URLInvalid", true));
            assert!(!failure.message.contains("hunter2"), "{failure:?}");
        }
    }
}
