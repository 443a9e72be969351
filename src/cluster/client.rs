//! Requests under one identity, each with a deadline and a share of one budget.

mod retry;
mod token;

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::{Method, Request, request};
use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::core::Status;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::kind::escape;
use super::{Error, Key, Kind};
use crate::metrics;

/// A little over the API server's own limit of a minute, so that its error is the one reported.
pub(super) const DEADLINE: Duration = Duration::from_secs(65);

/// Waiters are served in order and each run bounds its own requests, so runs share this fairly.
const REQUESTS_IN_FLIGHT: usize = 64;
/// A request that takes longer leaves the budget, so that a few runs behind a hanging webhook stop no others.
const COUNTS_FOR: Duration = Duration::from_millis(500);

const PAGE_SIZE: usize = 500;
const JSON: &str = "application/json";
const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

#[derive(Clone)]
pub struct Client {
    kube: kube::Client,
    impersonated_user: Option<Arc<str>>,
    budget: Arc<Semaphore>,
    is_rehearsal: bool,
}

pub enum Patch<'a> {
    /// Server-side apply, taking over fields that others own.
    Apply(&'a Bytes),
    DryRunApply(&'a Bytes),
    Json(&'a Value),
    Merge(&'a Value),
    MergeStatus(&'a Value),
}

/// What a delete does about the objects that name the deleted one as their owner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Propagation {
    /// They go after it.
    #[default]
    Background,
    /// It lingers until they have gone.
    Foreground,
}

/// The start of a list.
pub struct FirstPage {
    /// By name.
    pub objects: HashMap<String, Box<RawValue>>,
    /// Whether no page follows, so that an object that it lacks does not exist.
    pub is_whole: bool,
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: kube::core::ListMeta,
    items: Option<Vec<T>>,
}

/// Limits a delete to the object exactly as it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Preconditions {
    pub uid: String,
    pub resource_version: String,
}

impl Preconditions {
    pub fn of(object: &Value) -> Self {
        let field = |name: &str| object["metadata"][name].as_str().unwrap_or_default().to_owned();
        Self { uid: field("uid"), resource_version: field("resourceVersion") }
    }
}

impl Client {
    pub(super) fn new(kube: kube::Client) -> Self {
        let budget = Arc::new(Semaphore::new(REQUESTS_IN_FLIGHT));
        Self { kube, impersonated_user: None, budget, is_rehearsal: false }
    }

    pub(super) fn as_service_account(&self, namespace: &str, name: &str) -> Self {
        let user = format!("system:serviceaccount:{namespace}:{name}");
        Self { impersonated_user: Some(user.into()), ..self.clone() }
    }

    /// For the few requests that must not queue behind others.
    pub fn with_own_budget(&self) -> Self {
        Self { budget: Arc::new(Semaphore::new(REQUESTS_IN_FLIGHT)), ..self.clone() }
    }

    /// A client that changes nothing. It sends no delete, and answers as if the object had gone. Any other
    /// write but a dry-run fails.
    pub fn rehearsing(&self) -> Self {
        Self { is_rehearsal: true, ..self.clone() }
    }

    pub fn is_rehearsal(&self) -> bool {
        self.is_rehearsal
    }

    fn may_write(&self, is_dry_run: bool) -> Result<(), Error> {
        if self.is_rehearsal && !is_dry_run { Err(Error::Rehearsal) } else { Ok(()) }
    }

    pub fn impersonates(&self) -> bool {
        self.impersonated_user.is_some()
    }

    /// `None` only when the server says that the object does not exist.
    pub async fn get<T: DeserializeOwned>(&self, kind: &Kind, key: &Key) -> Result<Option<T>, Error> {
        present(self.get_path(&kind.object_path(key)?, JSON).await, key)
    }

    pub async fn list<T: DeserializeOwned>(
        &self,
        kind: &Kind,
        namespace: &str,
        labels: &str,
    ) -> Result<Vec<T>, Error> {
        self.list_as(kind, namespace, ("labelSelector", labels), JSON).await
    }

    /// Lists the objects that have these values in these fields.
    pub async fn list_where<T: DeserializeOwned>(
        &self,
        kind: &Kind,
        namespace: &str,
        fields: &[(&str, &str)],
    ) -> Result<Vec<T>, Error> {
        let literal = |value: &str| value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        let terms = Vec::from_iter(fields.iter().map(|(field, value)| format!("{field}={}", literal(value))));
        self.list_as(kind, namespace, ("fieldSelector", &terms.join(",")), JSON).await
    }

    /// Lists objects that hold nothing but `metadata`.
    pub async fn list_metadata(&self, kind: &Kind, namespace: &str) -> Result<Vec<Value>, Error> {
        self.list_as(kind, namespace, ("labelSelector", ""), METADATA_LIST).await
    }

    /// At most `limit` objects of one namespace, or of a cluster-scoped kind.
    pub async fn first_page(&self, kind: &Kind, namespace: &str, limit: usize) -> Result<FirstPage, Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Named,
        }
        #[derive(Deserialize)]
        struct Named {
            name: String,
        }
        let path = format!("{}?limit={}", kind.collection_path(namespace)?, limit.min(PAGE_SIZE));
        let page: Page<Box<RawValue>> = self.get_path(&path, JSON).await?;
        let named = |json: Box<RawValue>| Ok((serde_json::from_str::<Head>(json.get())?.metadata.name, json));
        Ok(FirstPage {
            objects: page.items.into_iter().flatten().map(named).collect::<Result<_, Error>>()?,
            is_whole: page.metadata.continue_.unwrap_or_default().is_empty(),
        })
    }

    pub async fn create(
        &self,
        kind: &Kind,
        namespace: &str,
        body: Bytes,
        dry_run: bool,
    ) -> Result<(), Error> {
        self.may_write(dry_run)?;
        let path = kind.collection_path(namespace)? + if dry_run { "?dryRun=All" } else { "" };
        self.send(Request::post(path).header(CONTENT_TYPE, JSON), body).await.map(drop)
    }

    pub async fn patch<T: DeserializeOwned>(
        &self,
        kind: &Kind,
        key: &Key,
        manager: &str,
        patch: Patch<'_>,
    ) -> Result<T, Error> {
        self.may_write(matches!(patch, Patch::DryRunApply(_)))?;
        let (suffix, format, body) = match patch {
            Patch::Apply(body) => ("?force=true&", "apply-patch+yaml", body.clone()),
            Patch::DryRunApply(body) => ("?dryRun=All&force=true&", "apply-patch+yaml", body.clone()),
            Patch::Json(body) => ("?", "json-patch+json", body.to_string().into()),
            Patch::Merge(body) => ("?", "merge-patch+json", body.to_string().into()),
            Patch::MergeStatus(body) => ("/status?", "merge-patch+json", body.to_string().into()),
        };
        let path = format!("{}{suffix}fieldManager={}", kind.object_path(key)?, escape(manager));
        let request = Request::patch(path).header(CONTENT_TYPE, format!("application/{format}"));
        Ok(serde_json::from_slice(&self.send(request, body).await?)?)
    }

    /// Returns the object if it lingers, as one with finalizers does.
    pub async fn delete(
        &self,
        kind: &Kind,
        key: &Key,
        only_if: &Preconditions,
        propagation: Propagation,
    ) -> Result<Option<Value>, Error> {
        if self.is_rehearsal {
            return Ok(None);
        }
        let options = json!({
            "apiVersion": "v1",
            "kind": "DeleteOptions",
            "propagationPolicy": propagation,
            "preconditions": {"uid": only_if.uid, "resourceVersion": only_if.resource_version},
        });
        let request = Request::delete(kind.object_path(key)?).header(CONTENT_TYPE, JSON);
        let Some(answer) = present(self.send(request, options.to_string().into()).await, key)? else {
            return Ok(None);
        };
        let answer: Value = serde_json::from_slice(&answer)?;
        Ok(answer["metadata"]["deletionTimestamp"].is_string().then_some(answer))
    }

    /// Whether discovery, asked now, lists this verb for the kind. Any identity may ask.
    pub async fn offers(&self, kind: &Kind, verb: &str) -> Result<bool, Error> {
        match self.get_path::<APIResourceList>(&format!("/apis/{}", kind.api_version()), JSON).await {
            Ok(served) => {
                let resource = served.resources.iter().find(|resource| resource.name == kind.plural);
                Ok(resource.is_some_and(|resource| resource.verbs.iter().any(|offered| offered == verb)))
            }
            Err(error) if error.is_unserved_path() => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Asks the server whether this identity may write an object.
    pub async fn may_patch(&self, kind: &Kind, key: &Key) -> Result<bool, Error> {
        let attributes = json!({
            "verb": "patch", "group": kind.group, "resource": kind.plural,
            "namespace": &*key.namespace, "name": &*key.name,
        });
        let review = json!({"spec": {"resourceAttributes": attributes}}).to_string();
        let request = Request::post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
        let answer = self.send(request.header(CONTENT_TYPE, JSON), review.into()).await?;
        let status = serde_json::from_slice::<Value>(&answer)?["status"].take();
        match status["evaluationError"]
            .as_str()
            .filter(|_| status["allowed"] != true && status["denied"] != true)
        {
            Some(cause) if !cause.is_empty() => {
                Err(Error::Unreadable(format!("an authorizer failed: {cause}")))
            }
            _ => Ok(status["allowed"] == true),
        }
    }

    pub async fn ping(&self) -> Result<(), Error> {
        self.send(Request::get("/version"), Bytes::new()).await.map(drop)
    }

    pub(super) async fn get_path<T: DeserializeOwned>(&self, path: &str, accept: &str) -> Result<T, Error> {
        Ok(serde_json::from_slice(
            &self.send(Request::get(path).header(ACCEPT, accept), Bytes::new()).await?,
        )?)
    }

    async fn list_as<T: DeserializeOwned>(
        &self,
        kind: &Kind,
        namespace: &str,
        (parameter, selector): (&str, &str),
        accept: &str,
    ) -> Result<Vec<T>, Error> {
        let path = format!(
            "{}?limit={PAGE_SIZE}&{parameter}={}",
            kind.collection_path(namespace)?,
            escape(selector)
        );
        let (mut items, mut token) = (Vec::new(), String::new());
        loop {
            let page: Page<T> = self.get_path(&format!("{path}&continue={}", escape(&token)), accept).await?;
            items.extend(page.items.into_iter().flatten());
            token = page.metadata.continue_.unwrap_or_default();
            if token.is_empty() {
                return Ok(items);
            }
        }
    }

    /// Goes round kube's typed calls, which log a body that they cannot decode, Secrets included.
    async fn send(&self, mut request: request::Builder, body: Bytes) -> Result<Bytes, Error> {
        request = request.header(USER_AGENT, concat!("lockstep/", env!("CARGO_PKG_VERSION")));
        if let Some(user) = &self.impersonated_user {
            request = request.header("Impersonate-User", &**user);
        }
        // Paths are escaped, so only the user's name can make the request malformed.
        let bad_user = |_| Error::InvalidName(self.impersonated_user.as_deref().unwrap_or_default().into());
        let request = request.body(body).map_err(bad_user)?;
        let method: Method = request.method().clone();
        let permit = self.budget.acquire().await;
        let began = std::time::Instant::now();
        let exchange = async {
            let (head, body) = retry::send(&self.kube, request).await?.into_parts();
            Ok((head.status, body.collect().await?.to_bytes()))
        };
        let mut exchange = pin!(exchange);
        let prompt = timeout(COUNTS_FOR, &mut exchange).await;
        drop(permit);
        let answer = match prompt {
            Ok(answer) => answer,
            Err(_) => timeout(DEADLINE - COUNTS_FOR, exchange).await.unwrap_or(Err(Error::Timeout(DEADLINE))),
        };
        metrics::count_request(
            method.as_str(),
            answer.as_ref().ok().map(|(code, _)| code.as_u16()),
            began.elapsed(),
        );
        let (code, body) = answer?;
        if code.is_success() {
            return Ok(body);
        }
        let status = serde_json::from_slice::<Status>(&body).ok().filter(|status| !status.message.is_empty());
        let status = status.unwrap_or_else(|| Status::failure(&format!("the server answered {code}"), ""));
        Err(Error::Refused(status.with_code(code.as_u16()).boxed()))
    }
}

fn present<T>(answer: Result<T, Error>, key: &Key) -> Result<Option<T>, Error> {
    match answer {
        Err(error) if error.is_absent(&key.name) => Ok(None),
        answer => answer.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use http::Response;
    use kube::client::Body;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn requests_that_hang_keep_no_other_waiting_for_their_end() {
        let server = tower::service_fn(async |request: Request<Body>| {
            if request.uri() != "/version" {
                std::future::pending::<()>().await;
            }
            Ok::<_, String>(Response::new(Body::empty()))
        });
        let client = Client::new(kube::Client::new(server, ""));
        let hanging = join_all((0..REQUESTS_IN_FLIGHT).map(|_| client.get_path::<Value>("/hangs", JSON)));
        tokio::select! {
            biased;
            _ = hanging => panic!("the hanging requests ended first"),
            answer = client.ping() => answer.unwrap(),
        }
    }
}
