//! Tokens of a GitHub App's installation.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use reqwest::header::{ACCEPT, CONTENT_LENGTH};
use reqwest::{Client, Method};
use serde_json::json;
use url::Url;

use super::{InvalidRemote, Secret};
use crate::credentials::{self, Answer, Entries, Error, Signer};
use crate::source::route::given;

const DEFAULT_API: &str = "https://api.github.com";

/// GitHub refuses an assertion that by its own clock starts in the future or lasts over ten minutes.
const CLOCK_SLACK_SECONDS: i64 = 60;

#[derive(Clone, PartialEq, Eq)]
pub struct GitHubApp {
    /// Its application id or client id.
    pub issuer: String,
    pub installation: Installation,
    pub private_key: Secret,
    /// Of the API, for GitHub Enterprise.
    pub base_url: Option<String>,
}

#[derive(Clone, PartialEq, Eq)]
pub enum Installation {
    Id(u64),
    /// An organisation or a user.
    Owner(String),
}

impl GitHubApp {
    /// Takes a Secret in Flux's format. `None` if it names no App.
    pub fn from_secret(secret: &Entries) -> Option<Result<Self, InvalidRemote>> {
        let text = |key| given(secret, key).map(|value| String::from_utf8_lossy(value).trim().to_owned());
        let issuer = text("githubAppID")?;
        let installation = match (text("githubAppInstallationID"), text("githubAppInstallationOwner")) {
            (Some(id), None) => {
                id.parse().map(Installation::Id).map_err(|_| "a number in githubAppInstallationID")
            }
            (None, Some(owner)) => Ok(Installation::Owner(owner)),
            _ => Err("exactly one of githubAppInstallationID and githubAppInstallationOwner"),
        };
        let app = installation.and_then(|installation| {
            let private_key =
                given(secret, "githubAppPrivateKey").ok_or("githubAppPrivateKey")?.to_vec().into();
            Ok(Self { issuer, installation, private_key, base_url: text("githubAppBaseURL") })
        });
        Some(app.map_err(InvalidRemote::GitHubApp))
    }

    pub(super) fn endpoint(&self, path: &[&str]) -> credentials::Result<Url> {
        credentials::url(self.base_url.as_deref().unwrap_or(DEFAULT_API), path)
    }

    /// A token, and how long it lasts.
    pub(super) async fn token(&self, client: &Client) -> credentials::Result<(Secret, Duration)> {
        let signer = Signer::from_pem(&String::from_utf8_lossy(&self.private_key))?;
        let now = Timestamp::now().as_second();
        let (start, end) = (now - CLOCK_SLACK_SECONDS, now + 5 * CLOCK_SLACK_SECONDS);
        let assertion =
            signer.sign(json!({}), json!({"iss": self.issuer, "iat": start, "nbf": start, "exp": end}))?;
        let ask = async |method, path: &[&str]| {
            let request = client.request(method, self.endpoint(path)?).bearer_auth(&assertion);
            let request = request.header(ACCEPT, "application/vnd.github+json").header(CONTENT_LENGTH, 0);
            Answer::to(request).await.map(|answer| answer.json())
        };
        let id = match &self.installation {
            Installation::Id(id) => *id,
            Installation::Owner(owner) => {
                let found = match ask(Method::GET, &["orgs", owner, "installation"]).await {
                    Ok(found) => found,
                    Err(first) => {
                        ask(Method::GET, &["users", owner, "installation"]).await.map_err(|second| {
                            Error(format!("as an organisation: {first}; as a user: {second}"))
                        })?
                    }
                };
                found["id"].as_u64().ok_or_else(|| Error("the answer names no installation".into()))?
            }
        };
        let issued = ask(Method::POST, &["app/installations", &id.to_string(), "access_tokens"]).await?;
        let token = issued["token"].as_str().ok_or_else(|| Error("the answer holds no token".into()))?;
        let end = issued["expires_at"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
        let seconds = end.and_then(|end| (end.as_second() - now).try_into().ok());
        Ok((token.as_bytes().to_vec().into(), Duration::from_secs(seconds.unwrap_or(0))))
    }
}
