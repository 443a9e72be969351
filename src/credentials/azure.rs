//! Access tokens from Microsoft Entra ID.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use reqwest::{Client, Method, RequestBuilder};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use url::Url;
use zeroize::Zeroizing;

use super::cache::{Owner, Token, TokenCache};
use super::environment::read_file;
use super::http::with_form;
use super::jwt::Signer;
use super::{Answer, Credentials, Error, Result, annotation, optional, url};
use crate::redact::Secrets;

const PUBLIC_AUTHORITY: &str = "https://login.microsoftonline.com";

pub enum Login {
    Application(Application),
    ManagedIdentity { client: Option<String> },
}

pub struct Application {
    authority: Option<String>,
    tenant: String,
    client: String,
    proof: Proof,
}

enum Proof {
    Secret(Zeroizing<String>),
    Certificate {
        signer: Signer,
        header: Value,
    },
    Federated(Zeroizing<String>),
    /// Read for each login, since the kubelet replaces it.
    FederatedFile(String),
}

impl Login {
    pub fn from_secret(fields: &Value) -> Result<Self> {
        let field = |name| optional(fields, name);
        let application = |tenant, client, proof| {
            Ok(Self::Application(Application { authority: field("authorityHost"), tenant, client, proof }))
        };
        if let (Some(tenant), Some(client)) = (field("tenantId"), field("clientId")) {
            if let Some(secret) = field("clientSecret") {
                return application(tenant, client, Proof::Secret(secret.into()));
            }
            if let Some(pem) = field("clientCertificate") {
                return application(tenant, client, certificate(&pem, fields)?);
            }
        }
        match (field("tenant"), field("appId"), field("password"), field("clientId")) {
            (Some(tenant), Some(client), Some(secret), _) => {
                application(tenant, client, Proof::Secret(secret.into()))
            }
            (.., client @ Some(_)) => Ok(Self::ManagedIdentity { client }),
            _ => Err(Error(
                "it needs clientId, alone or with tenantId and clientSecret or clientCertificate".into(),
            )),
        }
    }
}

fn certificate(pem: &str, fields: &Value) -> Result<Proof> {
    if optional(fields, "clientCertificatePassword").is_some() {
        return Err(Error("Lockstep does not support clientCertificatePassword: use unencrypted PEM".into()));
    }
    let chain: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect();
    let leaf = chain.first().ok_or_else(|| Error("clientCertificate holds no certificate in PEM".into()))?;
    let mut header = json!({"x5t": URL_SAFE_NO_PAD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, leaf))});
    if fields["clientCertificateSendChain"] == true {
        header["x5c"] = chain.iter().map(|certificate| STANDARD.encode(certificate)).collect();
    }
    Ok(Proof::Certificate { signer: Signer::from_pem(pem)?, header })
}

impl Credentials {
    /// `resource` is like `https://vault.azure.net`.
    pub async fn azure_token(&self, resource: &str) -> Result<Zeroizing<String>> {
        let issue = async {
            match &self.azure {
                Some(login) => self.log_in_to_azure(login, resource).await,
                None => self.log_in_to_azure(&self.azure_workload().await?, resource).await,
            }
        };
        Ok(self.cached(format!("azure {resource}"), issue).await?.secret)
    }

    async fn azure_workload(&self) -> Result<Login> {
        let application = |tenant, client, proof| {
            Login::Application(Application { authority: None, tenant, client, proof })
        };
        if let Some(account) = &self.account {
            let annotations = self.context.kubernetes.annotations(account).await?;
            let tenant = annotation(&annotations, "azure.workload.identity/tenant-id")?;
            let client = annotation(&annotations, "azure.workload.identity/client-id")?;
            let token = self.account_token(account, "api://AzureADTokenExchange").await?;
            return Ok(application(tenant, client, Proof::Federated(token.into())));
        }
        let environment = self.environment();
        let proof = if let Some(secret) = environment.get("AZURE_CLIENT_SECRET") {
            Proof::Secret(secret.to_owned().into())
        } else if let Some(pem) = environment.read_file("AZURE_CLIENT_CERTIFICATE_PATH") {
            certificate(&pem?, &Value::Null)?
        } else if let Some(token) = environment.read_file("AZURE_FEDERATED_TOKEN_FILE") {
            Proof::Federated(token?)
        } else {
            return Ok(Login::ManagedIdentity {
                client: environment.get("AZURE_CLIENT_ID").map(String::from),
            });
        };
        let (tenant, client) =
            (environment.require("AZURE_TENANT_ID")?, environment.require("AZURE_CLIENT_ID")?);
        Ok(application(tenant.into(), client.into(), proof))
    }

    async fn log_in_to_azure(&self, login: &Login, resource: &str) -> Result<Token> {
        let answer = match login {
            Login::Application(application) => self.ask_entra(application, resource).await?,
            Login::ManagedIdentity { client } => {
                let base = self.environment().get("AZURE_POD_IDENTITY_AUTHORITY_HOST");
                let mut address =
                    url(base.unwrap_or("http://169.254.169.254"), &["metadata/identity/oauth2/token"])?;
                let query = [("api-version", "2018-02-01"), ("resource", resource)];
                address
                    .query_pairs_mut()
                    .extend_pairs(query)
                    .extend_pairs(client.iter().map(|id| ("client_id", id)));
                Answer::to(self.http().to_metadata(Method::GET, address)?.header("Metadata", "true")).await?
            }
        };
        Token::of_oauth(&answer.json())
    }

    async fn ask_entra(&self, application: &Application, resource: &str) -> Result<Answer> {
        let authority = application.authority.as_deref().or(self.environment().get("AZURE_AUTHORITY_HOST"));
        let address = application.token_url(authority.unwrap_or(PUBLIC_AUTHORITY))?;
        if address.scheme() != "https" {
            return Err(Error("the authority host must use HTTPS".into()));
        }
        application.log_in(self.http().post(address.clone())?, &address, resource).await
    }
}

impl Application {
    fn token_url(&self, authority: &str) -> Result<Url> {
        url(authority, &[&self.tenant, "oauth2/v2.0/token"])
    }

    /// `post` is a request to `address` that has no body yet.
    async fn log_in(&self, post: RequestBuilder, address: &Url, resource: &str) -> Result<Answer> {
        let client = &self.client;
        let (field, value) = match &self.proof {
            Proof::Secret(secret) => ("client_secret", secret.clone()),
            Proof::Federated(token) => ("client_assertion", token.clone()),
            Proof::FederatedFile(path) => ("client_assertion", read_file(path)?),
            Proof::Certificate { signer, header } => {
                let unique = format!("{:032x}", fastrand::u128(..));
                let claims = json!({"aud": address.as_str(), "iss": client, "sub": client, "jti": unique});
                ("client_assertion", signer.sign(header.clone(), claims)?.into())
            }
        };
        let scope = format!("{resource}/.default");
        let mut form = vec![
            ("grant_type", "client_credentials"),
            ("client_id", client),
            ("scope", &scope),
            (field, &value),
        ];
        if field == "client_assertion" {
            form.push(("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"));
        }
        Answer::to(with_form(post, &form)).await.map_err(|error| {
            let mut sent = Secrets::default();
            sent.extend([value.to_string()]);
            Error(sent.mask(&error.0))
        })
    }
}

/// One application, with a token of its own. It never falls back on another identity.
pub struct AzurePrincipal {
    application: Application,
    owner: Owner,
    token: TokenCache,
}

impl AzurePrincipal {
    pub fn with_secret(tenant: &str, client: &str, secret: &str) -> Result<Self> {
        Self::new(tenant, client, Proof::Secret(secret.to_owned().into()))
    }

    pub fn with_token_file(tenant: &str, client: &str, path: &str) -> Result<Self> {
        Self::new(tenant, client, Proof::FederatedFile(path.into()))
    }

    fn new(tenant: &str, client: &str, proof: Proof) -> Result<Self> {
        if !tenant.chars().all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.') {
            return Err(Error("the tenant is neither an id nor a domain name".into()));
        }
        let application =
            Application { authority: None, tenant: tenant.into(), client: client.into(), proof };
        Ok(Self { application, owner: Owner::new(), token: TokenCache::new(1, Duration::MAX) })
    }

    pub fn client(&self) -> &str {
        &self.application.client
    }

    /// The caller vouches for `authority`, and for `http` following no redirect.
    pub async fn token(&self, http: &Client, authority: &Url, resource: &str) -> Result<Zeroizing<String>> {
        let issue = async {
            let address = self.application.token_url(authority.as_str())?;
            Token::of_oauth(
                &self.application.log_in(http.post(address.clone()), &address, resource).await?.json(),
            )
        };
        Ok(self.token.get(self.owner, resource.into(), "azure_resource_manager", issue).await?.secret)
    }

    pub fn forget_token(&self) {
        self.token.forget(self.owner);
    }
}

impl Drop for AzurePrincipal {
    fn drop(&mut self) {
        self.forget_token();
    }
}
