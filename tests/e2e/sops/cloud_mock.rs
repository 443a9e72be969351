//! The token and key services of AWS, Azure and Google Cloud, as their API references describe them.
//!
//! It is also the controller's proxy and answers for every host, so no request leaves the machine.
//! Each token that it issues spells out how it was obtained. Its key services encrypt nothing: a
//! data key's ciphertext is the key itself, reversed.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use base64::Engine;
use base64::engine::GeneralPurpose;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use parking_lot::Mutex;
use ring::hmac;
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::tools::Tools;

const HOSTS: [&str; 8] = [
    "kms.eu-west-1.amazonaws.com",
    "sts.eu-west-1.amazonaws.com",
    "login.microsoftonline.com",
    "team.vault.azure.net",
    "oauth2.googleapis.com",
    "sts.googleapis.com",
    "iamcredentials.googleapis.com",
    "cloudkms.googleapis.com",
];
pub const AWS_SECRET: &str = "canary-aws";
pub const ARN: &str = "arn:aws:kms:eu-west-1:1:key/k";

pub struct Clouds {
    address: SocketAddr,
    proxy: SocketAddr,
    certificate: std::path::PathBuf,
    /// Who asked for each data key.
    callers: Arc<Mutex<Vec<String>>>,
}

impl Clouds {
    /// Signed assertions must be those of `rsa_key`.
    pub async fn start(tools: &Tools, rsa_key: &str) -> Self {
        let key = PrivatePkcs8KeyDer::from_pem_slice(rsa_key.as_bytes()).unwrap();
        let public_key = RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).unwrap().public().as_ref().to_vec();
        let callers = Arc::<Mutex<Vec<String>>>::default();
        let recorded = callers.clone();
        let handle = async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            let call = Call {
                method,
                uri,
                headers,
                body,
                public_key: public_key.clone(),
                callers: recorded.clone(),
            };
            let refusal =
                json!({"error": {"message": format!("refused {} {}", call.method, call.uri.path())}});
            call.answer().ok_or((StatusCode::FORBIDDEN, refusal.to_string()))
        };
        let (server, proxy) = (
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
        );
        let identity = rcgen::generate_simple_self_signed(HOSTS.map(String::from)).unwrap();
        let certificate = tools.write("clouds.pem", identity.cert.pem());
        let clouds = Self {
            address: server.local_addr().unwrap(),
            proxy: proxy.local_addr().unwrap(),
            certificate,
            callers,
        };
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        #[allow(deprecated, reason = "ring is the only provider in the build")]
        let config = rustls::ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key);
        tokio::spawn(axum::serve(server, Router::new().fallback(handle)).into_future());
        tokio::spawn(run_proxy(proxy, Arc::new(config.unwrap()).into(), clouds.address));
        clouds
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Leaves the command no identity of the user's, and no way out but this mock.
    pub fn confine<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let own: Vec<_> = command
            .get_envs()
            .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())))
            .collect();
        command.env_clear().envs(own).env("SSL_CERT_FILE", &self.certificate).envs([
            ("ALL_PROXY", format!("http://{}", self.proxy)),
            ("NO_PROXY", "127.0.0.1,localhost".into()),
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT", self.url()),
            ("AZURE_POD_IDENTITY_AUTHORITY_HOST", self.url()),
            ("GCE_METADATA_HOST", self.address.to_string()),
        ])
    }

    /// Those since the last call, sorted.
    pub fn callers(&self) -> Vec<String> {
        let mut callers = std::mem::take(&mut *self.callers.lock());
        callers.sort();
        callers
    }
}

async fn run_proxy(listener: TcpListener, tls: TlsAcceptor, server: SocketAddr) {
    while let Ok((mut client, _)) = listener.accept().await {
        let tls = tls.clone();
        tokio::spawn(async move {
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n") {
                head.push(client.read_u8().await?);
            }
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            tokio::io::copy_bidirectional(
                &mut tls.accept(client).await?,
                &mut TcpStream::connect(server).await?,
            )
            .await
        });
    }
}

struct Call {
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
    public_key: Vec<u8>,
    callers: Arc<Mutex<Vec<String>>>,
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

fn oauth(token: String) -> Option<String> {
    Some(json!({"access_token": token, "expires_in": 3599, "token_type": "Bearer"}).to_string())
}

fn jwt_part(token: &str, position: usize) -> Option<Value> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.split('.').nth(position)?).ok()?).ok()
}

/// The name of the ServiceAccount whose token for `audience` this is.
fn account(token: &str, audience: &str) -> Option<String> {
    let claims = jwt_part(token, 1).filter(|claims| claims["aud"] == json!([audience]))?;
    Some(claims["sub"].as_str()?.rsplit(':').next()?.into())
}

impl Call {
    fn answer(&self) -> Option<String> {
        let host = self.header("host")?;
        match (
            self.method.as_str(),
            if host.starts_with("127.") { "metadata" } else { host },
            self.uri.path(),
        ) {
            (_, "metadata", _) => self.metadata(),
            ("POST", "sts.eu-west-1.amazonaws.com", "/") => self.aws_sts(),
            ("POST", "kms.eu-west-1.amazonaws.com", "/") => {
                require(self.header("x-amz-target")? == "TrentService.Decrypt")?;
                require(self.header("content-type")? == "application/x-amz-json-1.1")?;
                require(
                    self.json()["KeyId"] == ARN && self.json()["EncryptionContext"] == json!({"team": "a"}),
                )?;
                self.decrypt(&self.aws_signer("kms")?, "CiphertextBlob", "Plaintext", &STANDARD)
            }
            ("POST", "login.microsoftonline.com", "/tenant/oauth2/v2.0/token") => self.entra(),
            ("POST", "team.vault.azure.net", "/keys/k/1/decrypt") => {
                require(self.uri.query()? == "api-version=7.4" && self.json()["alg"] == "RSA-OAEP-256")?;
                self.decrypt(self.bearer()?, "value", "value", &URL_SAFE_NO_PAD)
            }
            ("POST", "oauth2.googleapis.com", "/token") => self.google_oauth(),
            ("POST", "sts.googleapis.com", "/v1/token") => self.google_sts(),
            (
                "POST",
                "iamcredentials.googleapis.com",
                "/v1/projects/-/serviceAccounts/robot@p:generateAccessToken",
            ) => {
                require(self.json()["scope"].is_array())?;
                Some(json!({"accessToken": format!("{}-as-robot", self.bearer()?)}).to_string())
            }
            (
                "POST",
                "cloudkms.googleapis.com",
                "/v1/projects/p/locations/l/keyRings/r/cryptoKeys/k:decrypt",
            ) => self.decrypt(self.bearer()?, "ciphertext", "plaintext", &STANDARD),
            _ => None,
        }
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn bearer(&self) -> Option<&str> {
        self.header("authorization")?.strip_prefix("Bearer ")
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    fn field(&self, name: &str) -> Option<String> {
        let form = self.uri.query().unwrap_or(&self.body);
        url::form_urlencoded::parse(form.as_bytes()).into_owned().collect::<HashMap<_, _>>().remove(name)
    }

    fn decrypt(&self, caller: &str, input: &str, output: &str, alphabet: &GeneralPurpose) -> Option<String> {
        let mut key = alphabet.decode(self.json()[input].as_str()?).ok()?;
        key.reverse();
        self.callers.lock().push(caller.into());
        Some(json!({output: alphabet.encode(key)}).to_string())
    }

    /// The claims of an assertion that the test's RSA key has signed.
    fn verified(&self, token: &str) -> Option<Value> {
        let (message, signature) = token.rsplit_once('.')?;
        let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, &self.public_key);
        key.verify(message.as_bytes(), &URL_SAFE_NO_PAD.decode(signature).ok()?).ok()?;
        let audience = format!("https://{}{}", self.header("host")?, self.uri.path());
        jwt_part(token, 1).filter(|claims| claims["aud"] == audience && claims["exp"].is_u64())
    }

    /// The access key id, if the request's Signature Version 4 is right.
    fn aws_signer(&self, service: &str) -> Option<String> {
        let authorization = self.header("authorization")?.strip_prefix("AWS4-HMAC-SHA256 ")?;
        let fields: HashMap<_, _> =
            authorization.split(", ").filter_map(|field| field.split_once('=')).collect();
        let ((id, scope), names) = (fields["Credential"].split_once('/')?, fields["SignedHeaders"]);
        require(scope.ends_with(&format!("/eu-west-1/{service}/aws4_request")))?;
        require(id == "aws-static" || self.header("x-amz-security-token") == Some("session"))?;
        let hash = |text: &str| hex::encode(Sha256::digest(text));
        let headers: String =
            names.split(';').map(|name| format!("{name}:{}\n", self.header(name).unwrap())).collect();
        let canonical = format!("POST\n/\n\n{headers}\n{names}\n{}", hash(&self.body));
        let text = format!("AWS4-HMAC-SHA256\n{}\n{scope}\n{}", self.header("x-amz-date")?, hash(&canonical));
        let mac = |key: Vec<u8>, part: &str| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
        };
        let signature = scope.split('/').chain([text.as_str()]).fold(format!("AWS4{AWS_SECRET}").into(), mac);
        (hex::encode(signature) == fields["Signature"]).then(|| id.into())
    }

    fn aws_sts(&self) -> Option<String> {
        require(self.field("Version")? == "2011-06-15" && self.field("RoleSessionName")?.len() <= 64)?;
        let caller = match self.field("Action")?.as_str() {
            "AssumeRole" => self.aws_signer("sts")?,
            "AssumeRoleWithWebIdentity" => {
                format!("aws-{}", account(&self.field("WebIdentityToken")?, "sts.amazonaws.com")?)
            }
            _ => return None,
        };
        let id = format!("{caller}-as-{}", self.field("RoleArn")?.rsplit('/').next()?);
        Some(format!(
            "<Response><Result><Credentials><SessionToken>\n  session\n</SessionToken>\
             <SecretAccessKey>{AWS_SECRET}</SecretAccessKey><AccessKeyId>{id}</AccessKeyId></Credentials></Result></Response>"
        ))
    }

    fn entra(&self) -> Option<String> {
        require(self.field("grant_type")? == "client_credentials" && self.field("client_id")? == "client")?;
        require(self.field("scope")? == "https://vault.azure.net/.default")?;
        let Some(assertion) = self.field("client_assertion") else {
            return require(self.field("client_secret")? == "canary&azure").and(oauth("azure-secret".into()));
        };
        require(
            self.field("client_assertion_type")? == "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
        )?;
        match self.verified(&assertion) {
            Some(claims) => {
                require(claims["sub"] == "client" && jwt_part(&assertion, 0)?["x5t"].is_string())?;
                oauth("azure-certificate".into())
            }
            None => oauth(format!("azure-{}", account(&assertion, "api://AzureADTokenExchange")?)),
        }
    }

    fn google_oauth(&self) -> Option<String> {
        match self.field("grant_type")?.as_str() {
            "refresh_token" => {
                require(self.field("refresh_token")? == "canary-refresh").and(oauth("gcp-user".into()))
            }
            "urn:ietf:params:oauth:grant-type:jwt-bearer" => {
                let claims = self.verified(&self.field("assertion")?)?;
                require(claims["iss"] == "robot@p" && claims["scope"].is_string())
                    .and(oauth("gcp-key".into()))
            }
            _ => None,
        }
    }

    fn google_sts(&self) -> Option<String> {
        require(self.field("grant_type")? == "urn:ietf:params:oauth:grant-type:token-exchange")?;
        let audience = self.field("audience")?;
        let cluster = "identitynamespace:p.svc.id.goog:https://container.googleapis.com/v1/projects/p/locations/l/clusters/c";
        let (pool, token_audience) =
            if audience == cluster { ("gke", "p.svc.id.goog") } else { ("pool", &*audience) };
        oauth(format!("gcp-{pool}-{}", account(&self.field("subject_token")?, token_audience)?))
    }

    fn metadata(&self) -> Option<String> {
        let aws_keys = |id| {
            Some(json!({"AccessKeyId": id, "SecretAccessKey": AWS_SECRET, "Token": "session"}).to_string())
        };
        if let Some(path) = self.uri.path().strip_prefix("/computeMetadata/v1/") {
            require(self.header("metadata-flavor")? == "Google")?;
            return match path {
                "project/project-id" => Some("p".into()),
                "instance/attributes/cluster-location" => Some("l".into()),
                "instance/attributes/cluster-name" => Some("c".into()),
                "instance/service-accounts/default/token" => oauth("gcp-node".into()),
                _ => None,
            };
        }
        let has_session = self.header("x-aws-ec2-metadata-token") == Some("imds");
        match (self.method.as_str(), self.uri.path()) {
            ("PUT", "/latest/api/token") => {
                self.header("x-aws-ec2-metadata-token-ttl-seconds").map(|_| "imds".into())
            }
            ("GET", "/latest/meta-data/iam/security-credentials/") if has_session => Some("node".into()),
            ("GET", "/latest/meta-data/iam/security-credentials/node") if has_session => aws_keys("aws-node"),
            ("GET", "/v1/credentials") if self.header("authorization")? == "pod" => aws_keys("aws-pod"),
            ("GET", "/metadata/identity/oauth2/token") if self.header("metadata")? == "true" => {
                require(self.field("resource")? == "https://vault.azure.net")?;
                oauth(format!("azure-{}", self.field("client_id").unwrap_or("node".into())))
            }
            _ => None,
        }
    }
}
