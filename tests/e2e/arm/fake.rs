//! A stand-in for Azure Resource Manager and its login service, on loopback. The benchmark uses it too.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::response::Response;
use http::{HeaderMap, Method, Uri};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

pub const SUBSCRIPTION: &str = "00000000-0000-0000-0000-00000000000a";
/// The one client secret that logs in.
pub const CLIENT_SECRET: &str = "canary-client-secret";
pub const ACCOUNT_KEY: &str = "canary-account-key";
pub const SIGNATURE: &str = "canary-signature-%2B%2f_0123456789";

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    /// Decoded.
    pub path: String,
    pub query: String,
    pub body: Value,
    pub token: String,
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Value,
}

impl Request {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap()
    }

    pub fn is_poll(&self) -> bool {
        self.path.starts_with("/operations/")
    }
}

impl Reply {
    pub fn new(status: u16, body: Value) -> Self {
        Self { status, headers: Vec::new(), body }
    }

    pub fn error(status: u16, code: &str, message: &str) -> Self {
        Self::new(status, json!({"error": {"code": code, "message": message}}))
    }

    pub fn with(mut self, header: &str, value: &str) -> Self {
        self.headers.push((header.into(), value.into()));
        self
    }
}

/// How a write that takes time is answered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    /// 201, and the resource shows at once.
    AsyncOperation,
    /// 202, and a new resource stays hidden until it is finished.
    Location,
}

struct Operation {
    id: String,
    /// `None` for a DELETE.
    body: Option<Value>,
    style: Style,
    result: Option<Result<(), Value>>,
}

type Rule = Box<dyn FnMut(&Request) -> Option<Reply> + Send>;

#[derive(Default)]
pub struct State {
    url: String,
    /// By id in lower case.
    pub resources: BTreeMap<String, Value>,
    /// All but logins.
    pub requests: Vec<Request>,
    /// The form of each login, with its path under `path`.
    pub logins: Vec<HashMap<String, String>>,
    /// Writes to resources with these names run until [`Self::finish`].
    pub slow: HashMap<String, Style>,
    /// Makes every write an operation that has ended by its first poll.
    pub always_polled: bool,
    /// Writes that came while an operation ran on the same resource, its parent or its child.
    pub overlaps: Vec<String>,
    /// Answers in the fake's place.
    pub rule: Option<Rule>,
    /// Is asked after the fake has acted, and replaces its answer.
    pub late_rule: Option<Rule>,
    /// If set, ARM's limits apply. Holds the tokens left for each class of request, and when.
    pub buckets: Option<HashMap<Method, (f64, Instant)>>,
    pub throttled: usize,
    operations: Vec<Operation>,
}

pub struct Azure {
    pub url: String,
    state: Arc<Mutex<State>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Azure {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State { url: url.clone(), ..State::default() }));
        let shared = state.clone();
        let serve = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            let Reply { status, headers, body } = shared.lock().receive(method, &uri, &headers, &body);
            let response =
                headers.iter().fold(Response::builder(), |it, (name, value)| it.header(name, value));
            let body = if body.is_null() { Body::empty() } else { body.to_string().into() };
            response.status(status).body(body).unwrap()
        };
        let server = tokio::spawn(axum::serve(listener, Router::new().fallback(serve)).into_future());
        Self { url, state, _server: AbortOnDropHandle::new(server) }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn is_untouched(&self) -> bool {
        let state = self.state();
        state.logins.is_empty() && state.requests.is_empty()
    }

    /// Points a controller here and nowhere else, with a global credential.
    pub fn environment(&self) -> [(&'static str, &str); 9] {
        [
            ("AZURE_RESOURCE_MANAGER_ENDPOINT", &self.url),
            ("AZURE_AUTHORITY_HOST", &self.url),
            ("AZURE_SUBSCRIPTION_ID", SUBSCRIPTION),
            ("AZURE_TENANT_ID", "tenant"),
            ("AZURE_CLIENT_ID", "global"),
            ("AZURE_CLIENT_SECRET", CLIENT_SECRET),
            ("AZURE_OPERATOR_MODE", "watchers"),
            ("AZURE_ALLOWED_TYPES", "Microsoft.Storage/*, Microsoft.Network/*"),
            ("POD_NAMESPACE", "operator"),
        ]
    }
}

/// The size of ARM's bucket for a request, and the tokens that it gains each second.
pub fn limit(method: &Method) -> (f64, f64) {
    if method == Method::GET { (250.0, 25.0) } else { (200.0, 10.0) }
}

fn is_within(id: &str, outer: &str) -> bool {
    id.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

impl State {
    fn receive(&mut self, method: Method, uri: &Uri, headers: &HeaderMap, body: &[u8]) -> Reply {
        let path = percent_encoding::percent_decode_str(uri.path()).decode_utf8_lossy().into_owned();
        if path.ends_with("/oauth2/v2.0/token") {
            return self.log_in(path, body);
        }
        let token = headers.get("authorization").and_then(|it| it.to_str().ok()?.strip_prefix("Bearer "));
        let request = Request {
            method,
            path,
            query: uri.query().unwrap_or_default().into(),
            body: serde_json::from_slice(body).unwrap_or_default(),
            token: token.unwrap_or_default().into(),
        };
        self.requests.push(request.clone());
        if !request.token.starts_with("canary-token-") {
            return Reply::error(401, "AuthenticationFailed", "no token");
        }
        let injected = self.throttle(&request).or_else(|| self.rule.as_mut()?(&request));
        let reply = injected.unwrap_or_else(|| self.act(&request));
        self.late_rule.as_mut().and_then(|rule| rule(&request)).unwrap_or(reply)
    }

    fn log_in(&mut self, path: String, body: &[u8]) -> Reply {
        let mut form: HashMap<_, _> = url::form_urlencoded::parse(body).into_owned().collect();
        form.insert("path".into(), path);
        self.logins.push(form.clone());
        match form.get("client_secret") {
            Some(wrong) if wrong != CLIENT_SECRET => {
                Reply::new(401, json!({"error_description": format!("AADSTS7000215: {wrong} is invalid")}))
            }
            _ => Reply::new(
                200,
                json!({"access_token": format!("canary-token-{}", form["client_id"]), "expires_in": 3600}),
            ),
        }
    }

    fn throttle(&mut self, request: &Request) -> Option<Reply> {
        let class = if request.method == Method::POST { Method::PUT } else { request.method.clone() };
        let ((size, rate), now) = (limit(&class), Instant::now());
        let (tokens, counted) = self.buckets.as_mut()?.entry(class).or_insert((size, now));
        (*tokens, *counted) = (size.min(*tokens + (now - *counted).as_secs_f64() * rate), now);
        if *tokens >= 1.0 {
            *tokens -= 1.0;
            return None;
        }
        self.throttled += 1;
        Some(Reply::error(429, "SubscriptionRequestsThrottled", "slow down").with("Retry-After", "1"))
    }

    fn act(&mut self, request: &Request) -> Reply {
        let id = request.path.to_lowercase();
        let not_found = || Reply::error(404, "ResourceNotFound", "no such resource");
        match request.method {
            Method::GET if request.is_poll() => self.poll(request),
            Method::GET => self.show(&id).map_or_else(not_found, |resource| Reply::new(200, resource)),
            Method::POST if request.name() == "listKeys" => {
                Reply::new(200, json!({"keys": [{"keyName": "key1", "value": ACCOUNT_KEY}]}))
            }
            Method::POST => Reply::new(200, json!({})),
            Method::PUT => self.write(request, id, Some(request.body.clone())),
            _ if self.resources.contains_key(&id) => self.write(request, id, None),
            _ => Reply::new(204, Value::Null),
        }
    }

    /// A network lists its subnets.
    fn show(&self, id: &str) -> Option<Value> {
        let mut resource = self.resources.get(id)?.clone();
        if id.rsplit('/').nth(1) == Some("virtualnetworks") {
            let subnets =
                self.resources.keys().filter_map(|other| other.strip_prefix(id)?.strip_prefix("/subnets/"));
            resource["properties"]["subnets"] = subnets.map(|name| json!({"name": name})).collect();
        }
        Some(resource)
    }

    fn write(&mut self, request: &Request, id: String, body: Option<Value>) -> Reply {
        let group = Vec::from_iter(id.split('/').take(5)).join("/");
        if id != group && group.contains("/resourcegroups/") && !self.resources.contains_key(&group) {
            return Reply::error(404, "ResourceGroupNotFound", "no such group");
        }
        let is_kin = |a: &str, b: &str| a == b || (b != group && is_within(a, b));
        if self
            .operations
            .iter()
            .any(|it| it.result.is_none() && (is_kin(&id, &it.id) || is_kin(&it.id, &id)))
        {
            self.overlaps.push(format!("{} {}", request.method, request.name()));
            return Reply::error(409, "AnotherOperationInProgress", "busy");
        }
        let slow = self.slow.get(request.name()).copied();
        let Some(style) = slow.or(self.always_polled.then_some(Style::AsyncOperation)) else {
            self.store(&id, body, "Succeeded");
            return Reply::new(200, self.show(&id).unwrap_or_default());
        };
        let url =
            format!("{}/operations/{}?api-version=2020-01-01&s={SIGNATURE}", self.url, self.operations.len());
        self.operations.push(Operation { id: id.clone(), body: body.clone(), style, result: None });
        let reply = match (style, &body) {
            (Style::Location, _) => Reply::new(202, Value::Null).with("Location", &url),
            (_, None) => Reply::new(202, Value::Null).with("Azure-AsyncOperation", &url),
            (_, Some(_)) => {
                self.store(&id, body, "Updating");
                Reply::new(201, self.resources[&id].clone()).with("Azure-AsyncOperation", &url)
            }
        };
        if slow.is_none() {
            self.finish(request.name(), Ok(()));
        }
        reply.with("Retry-After", "1")
    }

    /// A DELETE takes all that is inside. A network's PUT takes the subnets that it omits.
    fn store(&mut self, id: &str, body: Option<Value>, state: &str) {
        let Some(mut body) = body else { return self.resources.retain(|other, _| !is_within(other, id)) };
        let subnets = body["properties"]["subnets"].as_array().cloned().unwrap_or_default();
        let prefix = format!("{id}/subnets/");
        self.resources.retain(|other, _| {
            other.strip_prefix(&prefix).is_none_or(|name| subnets.iter().any(|subnet| subnet["name"] == name))
        });
        body["properties"]["provisioningState"] = state.into();
        self.resources.insert(id.into(), body);
    }

    /// Ends the operation that is running on the resource of this name. An `Err` is ARM's `error`.
    pub fn finish(&mut self, name: &str, result: Result<(), Value>) {
        let is_it = |it: &&mut Operation| it.result.is_none() && it.id.ends_with(&format!("/{name}"));
        let operation = self.operations.iter_mut().rfind(is_it).expect("an operation is running");
        let (id, body) = (operation.id.clone(), operation.body.clone());
        if operation.result.insert(result).is_ok() {
            self.store(&id, body, "Succeeded");
        }
    }

    fn poll(&self, request: &Request) -> Reply {
        let operation = &self.operations[request.name().parse::<usize>().unwrap()];
        if !request.query.ends_with(SIGNATURE) {
            return Reply::error(403, "InvalidSignature", "the query has changed");
        }
        match (operation.style, &operation.result) {
            (Style::Location, None) => Reply::new(202, Value::Null).with("Retry-After", "1"),
            (Style::Location, Some(Ok(()))) => Reply::new(204, Value::Null),
            (Style::Location, Some(Err(error))) => Reply::new(409, json!({"error": error})),
            (_, None) => Reply::new(200, json!({"status": "InProgress"})).with("Retry-After", "1"),
            (_, Some(Ok(()))) => Reply::new(200, json!({"status": "Succeeded"})),
            (_, Some(Err(error))) => Reply::new(200, json!({"status": "Failed", "error": error})),
        }
    }
}
