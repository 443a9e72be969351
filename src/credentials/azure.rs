//! Access tokens from Microsoft Entra ID.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use reqwest::Method;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use zeroize::Zeroizing;

use super::cache::Token;
use super::jwt::Signer;
use super::{Answer, Credentials, Error, Result, annotation, optional, url};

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
    Certificate { signer: Signer, header: Value },
    Federated(Zeroizing<String>),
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
        let Application { authority, tenant, client, proof } = application;
        let authority = authority.as_deref().or(self.environment().get("AZURE_AUTHORITY_HOST"));
        let address = url(authority.unwrap_or(PUBLIC_AUTHORITY), &[tenant, "oauth2/v2.0/token"])?;
        if address.scheme() != "https" {
            return Err(Error("the authority host must use HTTPS".into()));
        }
        let (field, value) = match proof {
            Proof::Secret(secret) => ("client_secret", secret.clone()),
            Proof::Federated(token) => ("client_assertion", token.clone()),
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
        self.http().post_form(address, &form).await
    }
}
