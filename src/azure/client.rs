//! Requests under one credential.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{ACCEPT, CONTENT_LENGTH};
use reqwest::{Method, Response};
use serde_json::Value;
use tokio::time::Instant;
use url::Url;

use super::answer::{self, Answer};
use super::cloud::Allowance;
use super::id::Provider;
use super::{Action, ApiVersion, Cloud, Error, Poll, ResourceId, Started, Subscription};
use crate::api::arm::{Polling, Verb};
use crate::cause::root_cause;
use crate::credentials::AzurePrincipal;
use crate::http_client::{BodyError, to_memory};
use crate::redact::Secrets;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const LONGEST_ANSWER: u64 = 16 << 20;
const REGISTRATION_VERSION: &str = "2019-05-01";

/// A resource, and the version of its type's API.
#[derive(Clone, Debug)]
pub struct Target {
    pub id: ResourceId,
    pub api_version: ApiVersion,
}

pub struct Client {
    cloud: Arc<Cloud>,
    subscription: Subscription,
    principal: AzurePrincipal,
    allowance: Arc<Allowance>,
    /// Not shared: it is used before the login, when the ids are still only a claim.
    appointments: Allowance,
}

impl Client {
    pub fn new(cloud: Arc<Cloud>, subscription: Subscription, principal: AzurePrincipal) -> Self {
        let allowance = cloud.allowance(&subscription, principal.client());
        Self { cloud, subscription, principal, allowance, appointments: Allowance::default() }
    }

    pub fn subscription(&self) -> &Subscription {
        &self.subscription
    }

    /// Every request for a resource makes this check too.
    pub fn check_subscription(&self, id: &ResourceId) -> Result<(), Error> {
        let foreign =
            || Error::ForeignSubscription { id: id.to_string(), subscription: self.subscription.clone() };
        id.is_in(&self.subscription).then_some(()).ok_or_else(foreign)
    }

    /// Books the time at which ARM's limits will have room for one more such request. A caller
    /// that comes back then is not kept waiting.
    pub fn book(&self, verb: Verb) -> Instant {
        let now = Instant::now();
        now + self.appointments.bucket(&method(verb)).take(now)
    }

    /// `None` only for a 404.
    pub async fn get(&self, target: &Target) -> Result<Option<Value>, Error> {
        let answer = self.send(Method::GET, self.url_of(target, None)?, None).await?;
        if answer.status == 404 { Ok(None) } else { document(answer).map(Some) }
    }

    pub async fn list(&self, target: &Target, action: &Action) -> Result<Value, Error> {
        document(self.send(Method::POST, self.url_of(target, Some(action))?, None).await?)
    }

    pub async fn put(&self, target: &Target, body: &Value) -> Result<Started, Error> {
        self.start(Verb::Put, target, Some(body)).await
    }

    pub async fn delete(&self, target: &Target) -> Result<Started, Error> {
        self.start(Verb::Delete, target, None).await
    }

    pub async fn poll(&self, verb: Verb, polling: Polling, url: &str) -> Result<Poll, Error> {
        match self.trusted(url) {
            Ok(trusted) => self.send(Method::GET, trusted, None).await?.polled(verb, polling, url),
            Err(foreign) => Ok(Poll::Ended(Err(foreign))),
        }
    }

    /// If `error` says that the subscription has yet to use a provider, registers that provider.
    pub async fn register_missing_provider(&self, error: &Error) -> Result<(), Error> {
        let Error::Refused(refusal) = error else { return Ok(()) };
        let is_missing =
            refusal.status == 409 && refusal.code.eq_ignore_ascii_case("MissingSubscriptionRegistration");
        let Some(provider) = refusal.target.parse::<Provider>().ok().filter(|_| is_missing) else {
            return Ok(());
        };
        let path = format!("/subscriptions/{}/providers/{provider}/register", self.subscription);
        let answer = self.send(Method::POST, self.url(&path, REGISTRATION_VERSION), None).await?;
        if (200..300).contains(&answer.status) { Ok(()) } else { Err(answer.refusal()) }
    }

    async fn start(&self, verb: Verb, target: &Target, body: Option<&Value>) -> Result<Started, Error> {
        let url = self.url_of(target, None)?;
        let started = self.send(method(verb), url.clone(), body).await?.started(verb, url.as_str())?;
        if let Started::Running(ticket) = &started {
            self.trusted(&ticket.url)?;
        }
        Ok(started)
    }

    fn url_of(&self, target: &Target, action: Option<&Action>) -> Result<Url, Error> {
        self.check_subscription(&target.id)?;
        let segments =
            target.id.segments().map(|segment| format!("/{}", utf8_percent_encode(segment, ESCAPED)));
        let path: String = segments.chain(action.map(|action| format!("/{action}"))).collect();
        Ok(self.url(&path, &target.api_version.to_string()))
    }

    fn url(&self, path: &str, api_version: &str) -> Url {
        let mut url = self.cloud.endpoints.resource_manager.clone();
        url.set_path(&format!("{}{path}", url.path().trim_end_matches('/')));
        url.query_pairs_mut().append_pair("api-version", api_version);
        url
    }

    /// The token goes with every poll, so a URL from an answer or from a status must be ARM's own.
    fn trusted(&self, url: &str) -> Result<Url, Error> {
        let own = &self.cloud.endpoints.resource_manager;
        let is_own = |url: &Url| url.scheme() == own.scheme() && url.authority() == own.authority();
        Url::parse(url)
            .ok()
            .filter(is_own)
            .ok_or_else(|| Error::ForeignUrl(own.origin().ascii_serialization()))
    }

    async fn send(&self, method: Method, url: Url, body: Option<&Value>) -> Result<Answer, Error> {
        let Cloud { endpoints, to_authority, to_resource_manager, .. } = &*self.cloud;
        let token = self.principal.token(to_authority, &endpoints.authority, &endpoints.audience).await?;
        let bucket = self.allowance.bucket(&method);
        tokio::time::sleep(bucket.take(Instant::now())).await;
        let request = to_resource_manager.request(method.clone(), url.clone());
        let request = request.bearer_auth(&*token).header(ACCEPT, "application/json");
        let request = match (body, &method) {
            (Some(body), _) => request.json(body),
            // ARM's front end answers 411 to a POST of unstated length.
            (None, &Method::POST) => request.header(CONTENT_LENGTH, 0),
            (None, _) => request,
        };
        let mut answer = read(request.send().await.map_err(transport)?).await?;
        tracing::debug!(%method, path = url.path(), status = answer.status, "Asked Azure");
        match answer.status {
            401 => self.principal.forget_token(),
            // Someone else shares ARM's bucket, or did before this process began.
            429 => bucket.drain(Instant::now()),
            _ => {}
        }
        mask_echoes(&mut answer.body, &token, &url);
        Ok(answer)
    }
}

fn method(verb: Verb) -> Method {
    match verb {
        Verb::Put => Method::PUT,
        Verb::Delete => Method::DELETE,
    }
}

fn document(answer: Answer) -> Result<Value, Error> {
    match (answer.status, answer.body.is_null()) {
        (200, false) => Ok(answer.body),
        (200, true) => Err(Error::Unreadable("it is not JSON".into())),
        _ => Err(answer.refusal()),
    }
}

fn transport(error: reqwest::Error) -> Error {
    let never_left = error.is_connect() || error.is_builder();
    let cause = root_cause(&error.without_url());
    if never_left { Error::Unreachable(cause) } else { Error::Unreadable(cause) }
}

async fn read(response: Response) -> Result<Answer, Error> {
    let header = |name| response.headers().get(name)?.to_str().ok().filter(|value| !value.is_empty());
    let head = Answer {
        status: response.status().as_u16(),
        async_operation: header("azure-asyncoperation").map(String::from),
        location: header("location").map(String::from),
        retry_after: header("retry-after").and_then(|value| answer::retry_after(value, Timestamp::now())),
        body: Value::Null,
    };
    let body = to_memory(response, LONGEST_ANSWER).await.map_err(|error| match error {
        BodyError::TooLarge => Error::Unreadable(format!("it is longer than {LONGEST_ANSWER} bytes")),
        BodyError::Cut(cause) => Error::Unreadable(cause),
    })?;
    let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
    Ok(Answer { body: serde_json::from_slice(json).unwrap_or_default(), ..head })
}

/// An error may quote the request: its token, or the signature in the query of a polling URL.
fn mask_echoes(body: &mut Value, token: &str, url: &Url) {
    /// Shorter values, such as `monitor=true`, sign nothing and may be words of the answer.
    const SHORTEST_SIGNATURE: usize = 16;
    if ["error", "code", "message"].iter().all(|field| body.get(field).is_none()) {
        return;
    }
    let as_sent = url.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
    let values = as_sent.map(|(name, value)| (name.into(), value.into())).chain(url.query_pairs());
    let signatures =
        values.filter(|(name, value)| name != "api-version" && value.len() >= SHORTEST_SIGNATURE);
    let mut sent = Secrets::default();
    sent.extend(signatures.map(|(_, value)| value.into_owned()).chain([token.to_owned()]));
    let mut pending = vec![body];
    while let Some(value) = pending.pop() {
        match value {
            Value::Object(fields) => pending.extend(fields.values_mut()),
            Value::Array(items) => pending.extend(items),
            Value::String(text) => *text = sent.mask(text),
            _ => {}
        }
    }
}
