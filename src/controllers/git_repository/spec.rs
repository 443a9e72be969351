//! What a spec asks for.

use super::verify;
use crate::api::git_repository::{GitReference, GitRepositorySpec};
use crate::controllers::sources::{Failure, given};
use crate::source::git::{Reference, Remote};

/// Flux's default, whatever the remote's own default branch is.
const DEFAULT_BRANCH: &str = "master";

/// Refuses what no retry could help.
pub(super) fn target(spec: &GitRepositorySpec) -> Result<(Remote, Reference), Failure> {
    let invalid = |cause| Failure::fetch("URLInvalid", format!("cannot use spec.url: {cause}")).stalling();
    let remote = Remote::parse(&spec.url).map_err(invalid)?;
    let reference = reference(&spec.reference.clone().unwrap_or_default())?;
    if spec.verify.as_ref().is_some_and(|it| verify::covers_tag(it.mode)) && !reference.is_tag() {
        let message =
            format!("spec.verify.mode asks for the signature of a tag, but spec.ref names {reference}");
        return Err(Failure::verification("InvalidVerificationMode", message).stalling());
    }
    Ok((remote, reference))
}

/// The order is that of Flux's code; its manual puts `semver` above `tag`.
fn reference(fields: &GitReference) -> Result<Reference, Failure> {
    let given = |field| given(field).map(str::to_owned);
    let (name, branch) = (given(&fields.name), given(&fields.branch));
    if let Some(hash) = given(&fields.commit) {
        return Ok(Reference::Commit { hash, branch, label: name });
    }
    let exact = name.map(Reference::Name).or_else(|| given(&fields.tag).map(Reference::Tag));
    match (exact, given(&fields.semver)) {
        (Some(exact), _) => Ok(exact),
        (None, Some(range)) => range.parse().map(Reference::Versions).map_err(|cause| {
            Failure::fetch("GitOperationFailed", format!("cannot use spec.ref.semver: {cause}")).stalling()
        }),
        (None, None) => Ok(Reference::Branch(branch.unwrap_or_else(|| DEFAULT_BRANCH.into()))),
    }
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
            (json!({"semver": "1", "branch": "b"}), Reference::Versions("1".parse().unwrap())),
            (json!({"branch": "b"}), Reference::Branch("b".into())),
            (Value::Null, Reference::Branch("master".into())),
        ] {
            assert_eq!(target_of(json!({"ref": fields})).unwrap(), expected);
        }
    }

    #[test]
    fn the_signature_of_a_tag_needs_a_reference_to_a_tag() {
        let with =
            |fields| target_of(json!({"ref": fields, "verify": {"mode": "Tag", "secretRef": {"name": "a"}}}));
        for fields in [json!({"tag": "t"}), json!({"semver": "1"}), json!({"name": "refs/tags/t"})] {
            assert!(with(fields).is_ok());
        }
        for fields in [json!({}), json!({"name": "refs/heads/t"}), json!({"tag": "t", "commit": "c"})] {
            let failure = with(fields).unwrap_err();
            assert_eq!((failure.reason, failure.stalls), ("InvalidVerificationMode", true));
        }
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
