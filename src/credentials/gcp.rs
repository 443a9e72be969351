//! Access tokens for Google Cloud.

use reqwest::Method;
use serde_json::{Value, json};
use zeroize::Zeroizing;

use super::cache::Token;
use super::jwt::Signer;
use super::{Answer, Credentials, Error, Result, ServiceAccount, document, optional, required, url};

/// With the second, GKE knows the caller by the email address that role bindings name.
const SCOPES: &str =
    "https://www.googleapis.com/auth/cloud-platform https://www.googleapis.com/auth/userinfo.email";
const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";

pub struct Login {
    token_url: String,
    grant: Grant,
}

enum Grant {
    Key { email: String, key_id: Option<String>, signer: Signer },
    User { client: String, secret: Zeroizing<String>, refresh_token: Zeroizing<String> },
}

impl Login {
    pub fn from_file(fields: &Value) -> Result<Self> {
        let grant = match required(fields, "type")?.as_str() {
            "service_account" => Grant::Key {
                email: required(fields, "client_email")?,
                key_id: optional(fields, "private_key_id"),
                signer: Signer::from_pem(&required(fields, "private_key")?)?,
            },
            "authorized_user" => Grant::User {
                client: required(fields, "client_id")?,
                secret: required(fields, "client_secret")?.into(),
                refresh_token: required(fields, "refresh_token")?.into(),
            },
            // `external_account` names a file to read and an address to send it to.
            other => return Err(Error(format!("Lockstep does not support credentials of type {other:.40}"))),
        };
        let token_url = optional(fields, "token_uri").unwrap_or(TOKEN_URL.into());
        if url(&token_url, &[])?.scheme() != "https" {
            return Err(Error("token_uri must use HTTPS".into()));
        }
        Ok(Self { token_url, grant })
    }
}

impl Credentials {
    pub async fn gcp_token(&self) -> Result<Zeroizing<String>> {
        Ok(self.cached("gcp".into(), self.issue_gcp_token()).await?.secret)
    }

    async fn issue_gcp_token(&self) -> Result<Token> {
        if let Some(login) = &self.gcp {
            self.log_in_to_gcp(login).await
        } else if let Some(account) = &self.account {
            self.federate_with_gcp(account).await
        } else if let Some(file) = self.environment().read_file("GOOGLE_APPLICATION_CREDENTIALS") {
            self.log_in_to_gcp(&Login::from_file(&document(file?.as_bytes())?)?).await
        } else {
            Token::of_oauth(&self.gcp_metadata("instance/service-accounts/default/token").await?.json())
        }
    }

    async fn log_in_to_gcp(&self, Login { token_url, grant }: &Login) -> Result<Token> {
        let assertion;
        let form: &[(&str, &str)] = match grant {
            Grant::Key { email, key_id, signer } => {
                let header = key_id.as_ref().map_or(json!({}), |id| json!({"kid": id}));
                assertion = signer.sign(header, json!({"iss": email, "scope": SCOPES, "aud": token_url}))?;
                &[("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", &assertion)]
            }
            Grant::User { client, secret, refresh_token } => &[
                ("grant_type", "refresh_token"),
                ("client_id", client),
                ("client_secret", secret),
                ("refresh_token", refresh_token),
            ],
        };
        Token::of_oauth(&self.http().post_form(url(token_url, &[])?, form).await?.json())
    }

    async fn federate_with_gcp(&self, account: &ServiceAccount) -> Result<Token> {
        let annotations = self.context.kubernetes.annotations(account).await?;
        let (token_audience, provider) =
            match optional(&annotations, "gcp.auth.fluxcd.io/workload-identity-provider") {
                Some(name) => {
                    (format!("//iam.googleapis.com/{name}"), format!("//iam.googleapis.com/{name}"))
                }
                None => self.gke_pool_and_provider().await?,
            };
        let token = self.account_token(account, &token_audience).await?;
        let form = [
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("audience", &provider),
            ("scope", SCOPES),
            ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ("subject_token", &token),
            ("subject_token_type", "urn:ietf:params:oauth:token-type:jwt"),
        ];
        let answer = self.http().post_form(url("https://sts.googleapis.com/v1/token", &[])?, &form).await?;
        let federated = Token::of_oauth(&answer.json())?;
        let Some(email) = optional(&annotations, "iam.gke.io/gcp-service-account") else {
            return Ok(federated);
        };
        let accounts = "https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts";
        let request = self.http().post(url(accounts, &[&format!("{email}:generateAccessToken")])?)?;
        let answer = Answer::to(
            request
                .bearer_auth(&*federated.secret)
                .json(&json!({"scope": Vec::from_iter(SCOPES.split(' '))})),
        )
        .await?;
        Token::of_oauth(&json!({"access_token": answer.json()["accessToken"]}))
    }

    async fn gke_pool_and_provider(&self) -> Result<(String, String)> {
        let project = self.gcp_metadata("project/project-id").await?;
        let location = self.gcp_metadata("instance/attributes/cluster-location").await?;
        let name = self.gcp_metadata("instance/attributes/cluster-name").await?;
        let (project, location, name) = (project.text(), location.text(), name.text());
        let pool = format!("{project}.svc.id.goog");
        let cluster = format!(
            "https://container.googleapis.com/v1/projects/{project}/locations/{location}/clusters/{name}"
        );
        let provider = format!("identitynamespace:{pool}:{cluster}");
        Ok((pool, provider))
    }

    async fn gcp_metadata(&self, path: &str) -> Result<Answer> {
        let host = self.environment().get("GCE_METADATA_HOST").unwrap_or("169.254.169.254");
        let request = self
            .http()
            .to_metadata(Method::GET, url(&format!("http://{host}"), &["computeMetadata/v1", path])?)?;
        Answer::to(request.header("Metadata-Flavor", "Google")).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_token_address_must_use_https() {
        let refusal = |address: &str| {
            let file = json!({
                "type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "c",
                "token_uri": address,
            });
            Login::from_file(&file).err().map(|error| error.0)
        };
        assert_eq!(refusal("http://127.0.0.1/token").as_deref(), Some("token_uri must use HTTPS"));
        assert_eq!(refusal("https://127.0.0.1/token"), None);
    }
}
