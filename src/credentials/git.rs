//! Logins for the Git services of AWS and Azure.
//!
//! A tenant chooses the URL and the identity may be the controller's, so each goes only to its service.

use std::sync::Arc;
use std::time::SystemTime;

use aws_sigv4::sign::v4::{calculate_signature, generate_signing_key};
use k8s_openapi::jiff::Timestamp;
use sha2::{Digest, Sha256};
use url::Url;
use zeroize::Zeroizing;

use super::{Context, Credentials, Entries, Error, Region, Result, ServiceAccount};

/// The application id of Azure DevOps.
const DEVOPS_RESOURCE: &str = "499b84ac-1321-427f-aa17-267ca6975798";

impl Credentials {
    pub fn for_git(context: &Arc<Context>, account: Option<ServiceAccount>) -> Result<Self> {
        let mut credentials = Self::new(context, &Entries::new(), account)?;
        credentials.operation = Some("reconcile");
        Ok(credentials)
    }

    pub async fn azure_devops_token(&self, repository: &Url) -> Result<Zeroizing<String>> {
        if !is_azure_devops(repository) {
            return Err(Error(
                "provider azure needs an HTTPS URL on dev.azure.com or visualstudio.com".into(),
            ));
        }
        self.azure_token(DEVOPS_RESOURCE).await
    }

    /// A user and a password, which is good for a few minutes.
    pub async fn code_commit_login(&self, repository: &Url) -> Result<[Zeroizing<String>; 2]> {
        let (name, region) = code_commit_region(repository).ok_or_else(|| {
            Error("provider aws needs an HTTPS URL on git-codecommit.REGION.amazonaws.com".into())
        })?;
        let keys = self.cached_aws_keys(&region).await?;
        let session = keys.aws.unwrap_or_default();
        let user = match session.token {
            Some(token) => format!("{}%{}", session.key_id, *token),
            None => session.key_id,
        };
        Ok([user.into(), code_commit_password(repository, name, &keys.secret, Timestamp::now()).into()])
    }
}

fn https_host(url: &Url) -> Option<&str> {
    url.host_str().filter(|_| url.scheme() == "https" && url.port().is_none())
}

fn is_azure_devops(url: &Url) -> bool {
    https_host(url).is_some_and(|host| host == "dev.azure.com" || host.ends_with(".visualstudio.com"))
}

fn code_commit_region(url: &Url) -> Option<(&str, Region)> {
    let (name, partition) = match Vec::from_iter(https_host(url)?.splitn(3, '.'))[..] {
        ["git-codecommit" | "git-codecommit-fips", name, "amazonaws.com"] => (name, "aws"),
        ["git-codecommit", name, "amazonaws.com.cn"] => (name, "aws-cn"),
        _ => return None,
    };
    Some((name, Region::of_arn(&format!("arn:{partition}:codecommit:{name}::")).ok()?))
}

/// Signature version 4 of a request with the method `GIT`, no payload, and a time without its zone.
fn code_commit_password(url: &Url, region: &str, secret_key: &str, now: Timestamp) -> String {
    let (time, day) = (now.strftime("%Y%m%dT%H%M%S"), now.strftime("%Y%m%d"));
    let request = format!("GIT\n{}\n\nhost:{}\n\nhost\n", url.path(), url.host_str().unwrap_or_default());
    let scope = format!("{day}/{region}/codecommit/aws4_request");
    let text = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hex::encode(Sha256::digest(request)));
    let key = generate_signing_key(secret_key, SystemTime::from(now), region, "codecommit");
    format!("{time}Z{}", calculate_signature(key, text.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cloud_identity_is_shown_only_to_that_clouds_git_service() {
        for (url, azure, aws) in [
            ("https://dev.azure.com/o/p/_git/r", true, false),
            ("https://o.visualstudio.com/p/_git/r", true, false),
            ("https://git-codecommit.eu-west-1.amazonaws.com/v1/repos/r", false, true),
            ("http://dev.azure.com/o", false, false),
            ("https://dev.azure.com.other.test/o", false, false),
            ("https://git-codecommit.eu-west-1.amazonaws.com.other.test/r", false, false),
            ("https://git-codecommit.s3.amazonaws.com/r", false, false),
        ] {
            let url = url.parse().unwrap();
            assert_eq!((is_azure_devops(&url), code_commit_region(&url).is_some()), (azure, aws), "{url}");
        }
    }

    /// The expected value is that of AWS's own git-remote-codecommit.
    #[test]
    fn a_code_commit_password_is_signed_as_aws_does_it() {
        let url = "https://git-codecommit.eu-west-1.amazonaws.com/v1/repos/r".parse().unwrap();
        let password =
            code_commit_password(&url, "eu-west-1", "secret", "2026-01-02T03:04:05Z".parse().unwrap());
        assert_eq!(
            password,
            "20260102T030405Za9de016f6e23f67a1b7f7e2296249c140a3902f3eb354dfbb3324f0ee1aa6642"
        );
    }
}
