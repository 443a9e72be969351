//! Requests that carry credentials. None follows a redirect.

use std::sync::OnceLock;
use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Certificate, Client, ClientBuilder, Method, RequestBuilder};
use serde_json::Value;
use url::Url;
use zeroize::Zeroizing;

use super::{Environment, Error, Result};
use crate::cause::root_cause;
use crate::http_client::{self, BodyError, Redirects, to_memory};
use crate::redact::Secrets;

const DEADLINE: Duration = Duration::from_secs(20);
/// Off its cloud, a metadata address never answers.
const METADATA_CONNECT_DEADLINE: Duration = Duration::from_secs(2);
const LONGEST_ANSWER: u64 = 1 << 20;
const LONGEST_QUOTE: usize = 300;
const CREDENTIAL_HEADERS: [&str; 3] = ["authorization", "x-vault-token", "x-amz-security-token"];

/// Clients are made on first use, since loading root certificates takes time and memory.
pub struct Http {
    environment: Environment,
    cloud: OnceLock<Result<Client>>,
    vault: OnceLock<Result<Client>>,
    metadata: OnceLock<Result<Client>>,
}

/// The body of a successful response.
pub struct Answer(Zeroizing<Vec<u8>>);

impl Http {
    pub(super) fn new(environment: Environment) -> Self {
        Self { environment, cloud: OnceLock::new(), vault: OnceLock::new(), metadata: OnceLock::new() }
    }

    pub fn post(&self, url: Url) -> Result<RequestBuilder> {
        Ok(client(&self.cloud, Ok)?.post(url))
    }

    pub(super) fn get(&self, url: Url) -> Result<RequestBuilder> {
        Ok(client(&self.cloud, Ok)?.get(url))
    }

    pub(super) async fn post_form(&self, url: Url, fields: &[(&str, &str)]) -> Result<Answer> {
        Answer::to(with_form(self.post(url)?, fields)).await
    }

    pub fn post_to_vault(&self, url: Url) -> Result<RequestBuilder> {
        let trust = |builder: ClientBuilder| {
            let Some(bundle) = self.environment.read_file("VAULT_CACERT") else { return Ok(builder) };
            let roots = Certificate::from_pem_bundle(bundle?.as_bytes());
            Ok(builder.tls_certs_only(roots.map_err(|_| Error("VAULT_CACERT is not PEM".into()))?))
        };
        let request = client(&self.vault, trust)?.post(url).header("X-Vault-Request", "true");
        let namespace = self.environment.get("VAULT_NAMESPACE");
        Ok(namespace.into_iter().fold(request, |request, name| request.header("X-Vault-Namespace", name)))
    }

    /// For a service on the node, which no proxy may see.
    pub(super) fn to_metadata(&self, method: Method, url: Url) -> Result<RequestBuilder> {
        let direct =
            |builder: ClientBuilder| Ok(builder.no_proxy().connect_timeout(METADATA_CONNECT_DEADLINE));
        Ok(client(&self.metadata, direct)?.request(method, url))
    }
}

fn client(
    cell: &OnceLock<Result<Client>>,
    adjust: impl FnOnce(ClientBuilder) -> Result<ClientBuilder>,
) -> Result<Client> {
    let builder = || http_client::builder(Redirects::Return).timeout(DEADLINE);
    cell.get_or_init(|| adjust(builder())?.build().map_err(|error| Error(root_cause(&error)))).clone()
}

pub fn with_form(request: RequestBuilder, fields: &[(&str, &str)]) -> RequestBuilder {
    let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(body)
}

/// Appends the steps of each of `paths` to `base`, so that none can lead anywhere else.
pub fn url(base: &str, paths: &[&str]) -> Result<Url> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && [url.password(), url.query(), url.fragment()] == [None; 3]
    };
    // The address is not quoted, since it may hold a password.
    let refusal = || Error("the address must be an HTTP or HTTPS URL with no user, query or fragment".into());
    let mut url = Url::parse(base).ok().filter(is_plain).ok_or_else(refusal)?;
    for step in paths.iter().flat_map(|path| path.split('/')).filter(|step| !step.is_empty()) {
        if matches!(step, "." | "..") || step.contains(char::is_control) {
            return Err(Error(format!("a path may not hold {step:?}")));
        }
        url.path_segments_mut().map_err(|()| refusal())?.pop_if_empty().push(step);
    }
    Ok(url)
}

impl Answer {
    pub async fn to(request: RequestBuilder) -> Result<Self> {
        let (client, request) = request.build_split();
        let request = request.map_err(|_| Error("a credential cannot be sent in a header".into()))?;
        let origin = request.url().origin().ascii_serialization();
        let mut sent = Secrets::default();
        let headers =
            CREDENTIAL_HEADERS.iter().filter_map(|name| request.headers().get(*name)?.to_str().ok());
        sent.extend(headers.map(|value| value.trim_start_matches("Bearer ").to_owned()));

        let unreachable = |cause| Error(format!("cannot reach {origin}: {cause}"));
        let response = client.execute(request).await.map_err(|error| unreachable(root_cause(&error)))?;
        let status = response.status();
        let answer = match to_memory(response, LONGEST_ANSWER).await {
            Ok(body) => Self(body.into()),
            Err(BodyError::Cut(cause)) => return Err(unreachable(cause)),
            Err(BodyError::TooLarge) => {
                return Err(Error(format!("{origin} answered with more than {LONGEST_ANSWER} bytes")));
            }
        };
        if status.is_success() {
            return Ok(answer);
        }
        let complaint = sent.mask(&answer.complaint()).split_whitespace().collect::<Vec<_>>().join(" ");
        Err(Error(format!("{origin} answered {status} {complaint:.LONGEST_QUOTE$}").trim_end().into()))
    }

    /// Null if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.0).unwrap_or_default()
    }

    pub(super) fn text(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default().trim()
    }

    /// The text of the first XML element of that name.
    pub(super) fn element(&self, name: &str) -> Option<&str> {
        Some(self.text().split_once(&format!("<{name}>"))?.1.split_once('<')?.0.trim())
    }

    /// Only the fields in which these services explain a refusal: a file can name any server, and
    /// what else that server says is nobody's business.
    fn complaint(&self) -> String {
        let (json, places) =
            (self.json(), ["/errors/0", "/error_description", "/error/message", "/__type", "/message"]);
        let fields = places.iter().filter_map(|place| json.pointer(place)?.as_str());
        Vec::from_iter(fields.chain(self.element("Message"))).join(": ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_from_a_file_stay_inside_their_place_in_the_url() {
        let joined = url("https://vault:8200/", &["v1", "a/b", "decrypt", "k?x=#%2e%2e\\"]).unwrap();
        assert_eq!(joined.as_str(), "https://vault:8200/v1/a/b/decrypt/k%3Fx=%23%252e%252e%5C");
        for step in ["../sys", ".\t."] {
            assert!(url("https://vault", &["v1", step]).is_err());
        }
        for base in ["https://user:hunter2@vault", "https://vault/v1/sys/seal?", "https://vault#", "file:///"]
        {
            assert!(!url(base, &[]).unwrap_err().0.contains("hunter2"));
        }
    }
}
