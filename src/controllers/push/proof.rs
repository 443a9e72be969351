//! Whether a request comes from someone who knows the secret.

use std::io;
use std::path::Path;

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use ring::hmac::{self, HMAC_SHA256, Key};
use zeroize::Zeroizing;

/// Refusals cannot be limited without also refusing real pushes, so the secret itself must withstand guessing.
const SHORTEST_SECRET: usize = 16;

/// GitHub's, which Gitea and Forgejo send too, and that of Flux's `generic-hmac` receiver.
const SIGNATURE_HEADERS: [&str; 2] = ["x-hub-signature-256", "x-signature"];
const GITLAB_TOKEN: &str = "x-gitlab-token";

/// What a request offers.
pub(super) enum Proof {
    Token(Vec<u8>),
    /// The HMAC-SHA256 of its body.
    Signature(Vec<u8>),
}

impl Proof {
    /// A proxy in front may have an `Authorization` of its own, so that header comes last.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        if let Some(signature) = SIGNATURE_HEADERS.iter().find_map(|name| headers.get(*name)) {
            return hex::decode(signature.as_bytes().strip_prefix(b"sha256=")?).ok().map(Self::Signature);
        }
        let bearer = || {
            let (scheme, token) = headers.get(AUTHORIZATION)?.as_bytes().split_at_checked("bearer ".len())?;
            scheme.eq_ignore_ascii_case(b"bearer ").then_some(token)
        };
        headers
            .get(GITLAB_TOKEN)
            .map(|token| token.as_bytes())
            .or_else(bearer)
            .map(|it| Self::Token(it.into()))
    }
}

pub(super) struct Secret(Zeroizing<Vec<u8>>);

impl Secret {
    /// White space around it does not count.
    pub async fn read(file: &Path) -> io::Result<Self> {
        let unusable =
            |cause: String| io::Error::other(format!("cannot use the secret in {}: {cause}", file.display()));
        let content =
            Zeroizing::new(tokio::fs::read(file).await.map_err(|error| unusable(error.to_string()))?);
        match content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&content).trim_ascii() {
            secret if secret.len() < SHORTEST_SECRET => {
                Err(unusable(format!("it has under {SHORTEST_SECRET} characters")))
            }
            secret => Ok(Self(secret.to_vec().into())),
        }
    }

    /// Takes the same time wherever a wrong proof differs. For that, tokens are compared by their MACs.
    pub fn accepts(&self, proof: &Proof, body: &[u8]) -> bool {
        let key = Key::new(HMAC_SHA256, &self.0);
        match proof {
            Proof::Token(token) => hmac::verify(&key, token, hmac::sign(&key, &self.0).as_ref()).is_ok(),
            Proof::Signature(signature) => hmac::verify(&key, body, signature).is_ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The example in GitHub's manual on validating webhook deliveries.
    const SECRET: &str = "It's a Secret to Everybody";
    const BODY: &str = "Hello, World!";
    const SIGNATURE: &str = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";

    fn is_accepted(name: &'static str, value: &str, body: &str) -> bool {
        let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
        Proof::of(&headers)
            .is_some_and(|proof| Secret(Vec::from(SECRET).into()).accepts(&proof, body.as_bytes()))
    }

    #[test]
    fn only_the_whole_secret_or_the_signature_of_this_body_is_accepted() {
        assert!(SIGNATURE_HEADERS.iter().all(|name| is_accepted(name, SIGNATURE, BODY)));
        assert!(
            is_accepted(GITLAB_TOKEN, SECRET, "")
                && is_accepted("authorization", &format!("Bearer {SECRET}"), "")
        );
        assert!(!is_accepted("x-signature", SIGNATURE, "Another body"));
        for (name, value) in [
            ("x-signature", &SIGNATURE[..9]),
            ("x-signature", "sha256="),
            (GITLAB_TOKEN, &SECRET[..20]),
            (GITLAB_TOKEN, ""),
            ("authorization", SECRET),
            ("cookie", SECRET),
        ] {
            assert!(!is_accepted(name, value, BODY), "{name}: {value}");
        }
    }

    #[tokio::test]
    async fn a_short_secret_is_refused_and_a_final_line_break_is_dropped() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "short").unwrap();
        assert!(Secret::read(file.path()).await.is_err());
        std::fs::write(&file, format!("{SECRET}\r\n")).unwrap();
        assert_eq!(*Secret::read(file.path()).await.unwrap().0, SECRET.as_bytes());
    }
}
