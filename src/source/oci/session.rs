//! Requests to one registry: choosing the scheme, logging in, and following redirects.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::select_ok;
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderValue, LOCATION};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use serde_json::Value;
use url::Url;

use super::challenge::Challenge;
use super::registry::decode;
use super::{Access, Error, Login, Repository};
use crate::credentials::with_form;
use crate::http_client::{self, basic, to_memory};
use crate::source::http::{Clients, Route, describe, is_this_machine};

const MOST_REDIRECTS: usize = 5;
const LARGEST_TOKEN: u64 = 256 << 10;

/// A port with no HTTPS behind it may never answer, as that of a Service.
const HEAD_START_OF_HTTPS: Duration = Duration::from_millis(300);

pub(super) struct Session {
    clients: Arc<Clients>,
    access: Access,
    /// `<scheme>://<registry>/v2/`.
    root: Url,
    repository: String,
    /// Only this one shows the client certificate.
    client: Client,
    authorization: Option<HeaderValue>,
}

impl Session {
    pub async fn open(clients: Arc<Clients>, repository: &Repository, access: Access) -> Result<Self, Error> {
        let root =
            |scheme| Url::parse(&format!("{scheme}://{}/v2/", repository.registry)).map_err(unreachable);
        let secure = root("https")?;
        let client = access.route.client(&clients, &secure).await.map_err(unreachable)?;
        let may_be_plain = access.allows_http || (is_this_machine(&secure) && access.route.proxy.is_none());
        let root = if may_be_plain { answering(&client, secure, root("http")?).await? } else { secure };
        Ok(Self { clients, access, root, repository: repository.path.clone(), client, authorization: None })
    }

    /// For a path below the repository's own.
    pub fn url(&self, path: &str) -> Result<Url, Error> {
        self.root.join(&format!("./{}/{path}", self.repository)).map_err(unreachable)
    }

    /// Logs in when the registry asks, and again if a token has run out since the last request.
    pub async fn send(&mut self, method: Method, url: Url, accept: &str) -> Result<Response, Error> {
        let mut response = self.follow(&method, url.clone(), accept).await?;
        if response.status() == StatusCode::UNAUTHORIZED && self.is_registry(response.url()) {
            let answer = self.answer(Challenge::of(response.headers(), &self.root)?).await?;
            self.authorization = Some(sensitive(&answer)?);
            response = self.follow(&method, url, accept).await?;
        }
        let is_refusal = is_refusal(&response) && self.is_registry(response.url());
        if is_refusal { Err(self.refusal()) } else { Ok(response) }
    }

    /// Layers are often kept on another server, which sees no credential.
    async fn follow(&self, method: &Method, mut url: Url, accept: &str) -> Result<Response, Error> {
        for _ in 0..=MOST_REDIRECTS {
            if url.scheme() != "https" && url.scheme() != self.root.scheme() && !self.access.allows_http {
                return Err(Error::Misdirects("redirects from HTTPS to an unencrypted address"));
            }
            let mut request =
                self.client_for(&url).await?.request(method.clone(), url.clone()).header(ACCEPT, accept);
            if let Some(authorization) = self.authorization.clone().filter(|_| self.is_registry(&url)) {
                request = request.header(AUTHORIZATION, authorization);
            }
            let response = send(request).await?;
            let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
            match location.and_then(|location| url.join(location.to_str().ok()?).ok()) {
                Some(next) => url = next,
                None => return Ok(response),
            }
        }
        Err(Error::Misdirects("redirects too often"))
    }

    /// The value for the `Authorization` header.
    async fn answer(&self, challenge: Challenge) -> Result<String, Error> {
        match (challenge, &self.access.login) {
            (_, Some(Login::RegistryToken(token))) => Ok(format!("Bearer {token}")),
            (Challenge::Basic, Some(Login::Password { username, password })) => {
                Ok(basic(username.as_bytes(), password.as_bytes()))
            }
            (Challenge::Basic, _) => Err(self.refusal()),
            (Challenge::Bearer { realm, service }, _) => {
                Ok(format!("Bearer {}", self.token(realm, service).await?))
            }
        }
    }

    /// The token service is the registry's own choice, and is trusted as the registry is. Where it
    /// redirects to is not.
    async fn token(&self, mut realm: Url, service: Option<String>) -> Result<String, Error> {
        let scope = format!("repository:{}:pull", self.repository);
        let mut fields = vec![("scope", scope.as_str())];
        fields.extend(service.as_deref().map(|service| ("service", service)));
        let client = self.client_for(&realm).await?;
        let mut request = if let Some(Login::IdentityToken(token)) = &self.access.login {
            fields.extend([
                ("grant_type", "refresh_token"),
                ("refresh_token", token),
                ("client_id", "lockstep"),
            ]);
            with_form(client.post(realm), &fields)
        } else {
            realm.query_pairs_mut().extend_pairs(fields);
            client.get(realm)
        };
        if let Some(Login::Password { username, password }) = &self.access.login {
            request =
                request.header(AUTHORIZATION, sensitive(&basic(username.as_bytes(), password.as_bytes()))?);
        }
        let (response, what) = (send(request).await?, "access token");
        match response.status() {
            StatusCode::OK => {}
            _ if is_refusal(&response) => return Err(self.refusal()),
            status => return Err(Error::Status { what: format!("an {what}"), status }),
        }
        let body = to_memory(response, LARGEST_TOKEN).await;
        let body: Value = decode(&body.map_err(Error::reading(what, LARGEST_TOKEN))?, what)?;
        let token = ["access_token", "token"]
            .iter()
            .find_map(|field| body[field].as_str().filter(|it| !it.is_empty()));
        token.map(str::to_owned).ok_or_else(|| Error::Malformed(what.into()))
    }

    async fn client_for(&self, url: &Url) -> Result<Client, Error> {
        if self.is_registry(url) {
            return Ok(self.client.clone());
        }
        Route { identity: None, ..self.access.route.clone() }
            .client(&self.clients, url)
            .await
            .map_err(unreachable)
    }

    fn is_registry(&self, url: &Url) -> bool {
        url.origin() == self.root.origin()
    }

    fn refusal(&self) -> Error {
        if self.access.login.is_some() { Error::WrongCredentials } else { Error::NoCredentials }
    }
}

/// Whichever of the two has a registry behind it. No credential is sent to find out.
async fn answering(client: &Client, secure: Url, plain: Url) -> Result<Url, Error> {
    let by_https = ping(client, secure).shared();
    if let Ok(Ok(root)) = tokio::time::timeout(HEAD_START_OF_HTTPS, by_https.clone()).await {
        return Ok(root);
    }
    let by_http = ping(client, plain).shared();
    if let Ok((root, _)) = select_ok([by_https.clone(), by_http.clone()]).await {
        return Ok(root);
    }
    let [https, http] = [by_https.await, by_http.await].map(|outcome| outcome.err().unwrap_or_default());
    Err(Error::Unreachable(format!("over HTTPS, {https}; over HTTP, {http}")))
}

async fn ping(client: &Client, root: Url) -> Result<Url, String> {
    let response = client.get(root.clone()).send().await.map_err(describe)?;
    let is_registry = response.status().is_success() || is_refusal(&response);
    if is_registry { Ok(root) } else { Err(format!("it answered {}", response.status())) }
}

async fn send(request: RequestBuilder) -> Result<Response, Error> {
    request.send().await.map_err(|error| Error::Unreachable(describe(error)))
}

fn is_refusal(response: &Response) -> bool {
    matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

fn sensitive(text: &str) -> Result<HeaderValue, Error> {
    http_client::sensitive(text.as_bytes()).ok_or(Error::UnusableToken)
}

fn unreachable(cause: impl ToString) -> Error {
    Error::Unreachable(cause.to_string())
}
