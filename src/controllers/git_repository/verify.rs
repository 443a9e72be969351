//! `spec.verify`: nothing is stored unless its signatures are valid.

use crate::api::git_repository::{GitRepositorySpec, VerificationMode as Mode};
use crate::cluster::Client;
use crate::controllers::sources::{Failure, secrets};
use crate::source::blocking;
use crate::source::git::{BadSignature, Snapshot, TrustedKeys};

pub(super) fn covers_tag(mode: Mode) -> bool {
    matches!(mode, Mode::Tag | Mode::TagAndHead)
}

pub(super) fn name_of(mode: Mode) -> &'static str {
    match mode {
        Mode::LowerCaseHead | Mode::Head => "HEAD",
        Mode::Tag => "Tag",
        Mode::TagAndHead => "TagAndHEAD",
    }
}

/// Gives the snapshot back only if it passes, with a message that says what was checked.
pub(super) async fn check(
    client: &Client,
    namespace: &str,
    spec: &GitRepositorySpec,
    snapshot: Snapshot,
) -> Result<(Snapshot, Option<String>), Failure> {
    let Some(verify) = &spec.verify else { return Ok((snapshot, None)) };
    let secret = secrets::read(client, namespace, &verify.secret_ref.name).await;
    let secret = secret.map_err(|cause| Failure::verification("VerificationError", cause))?;
    let mode = verify.mode;
    blocking(move || {
        let message = signatures(&snapshot, &TrustedKeys::from_secret(&secret), mode)?;
        Ok((snapshot, Some(message)))
    })
    .await
}

fn signatures(snapshot: &Snapshot, keys: &TrustedKeys, mode: Mode) -> Result<String, Failure> {
    let mut message = "verified signature of".to_owned();
    let line = |subject: String, reason, result| match result {
        Ok(key) => Ok(format!("\n\t- {subject} with key '{key}'")),
        Err(cause) => Err(Failure::verification(reason, format!("cannot verify {subject}: {cause}"))),
    };
    if covers_tag(mode) {
        let result = keys.verify_tag(snapshot);
        let reason =
            if result == Err(BadSignature::Missing) { "InvalidGitObject" } else { "InvalidTagSignature" };
        message += &line(format!("tag '{}'", snapshot.revision), reason, result)?;
    }
    if mode != Mode::Tag {
        message += &line(
            format!("commit '{}'", snapshot.commit),
            "InvalidCommitSignature",
            keys.verify_commit(snapshot),
        )?;
    }
    Ok(message)
}
