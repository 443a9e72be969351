//! A proxy on loopback between the controller and a real API server, which injects faults.
//!
//! It adds no credentials: the client's own, and its impersonation headers, pass through.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::{Bytes, BytesMut};
use futures::{Stream, StreamExt, stream};
use http::header::{CONTENT_TYPE, HOST, RETRY_AFTER};
use http::{Method, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use lockstep::sandbox::ControlPlane;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// Parts that do not apply, such as the resource of a discovery request, are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    /// `get`, `list`, `watch`, `create`, `update`, `patch` or `delete`.
    pub verb: &'static str,
    pub path: String,
    /// In the plural, as in the path.
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    pub dry_run: bool,
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// Closes the connection. The server never sees the request.
    DropRequest,
    /// Closes the connection after the server has acted.
    DropAnswer,
    DelayRequest(Duration),
    DelayAnswer(Duration),
    /// Keeps the request from the server until the token is cancelled.
    HoldUntil(CancellationToken),
    /// Answers with this HTTP status in the server's place.
    Refuse(u16),
}

type Rule = Box<dyn FnMut(&Request) -> Option<Fault> + Send>;

enum WatchFault {
    Silence,
    Expire,
}

/// Dropping it closes its port and its connections.
pub struct Proxy {
    state: Arc<State>,
    kubeconfig: PathBuf,
    _server: AbortOnDropHandle<()>,
}

struct State {
    server: kube::Client,
    rule: Mutex<Rule>,
    watches: Mutex<Vec<(Request, oneshot::Sender<WatchFault>)>>,
    /// Ends the connections that were accepted under it.
    cut: Mutex<CancellationToken>,
}

impl Proxy {
    /// Passes everything on until it is given a rule.
    pub async fn start(plane: &ControlPlane) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let mut config: Value =
            serde_json::from_slice(&fs::read(plane.controller_kubeconfig()).unwrap()).unwrap();
        config["clusters"][0]["cluster"] = json!({"server": format!("http://{address}")});
        let kubeconfig = plane.folder().join(format!("proxy-{}.kubeconfig", address.port()));
        fs::write(&kubeconfig, config.to_string()).unwrap();

        let mut server = plane.controller_config().await.unwrap();
        (server.auth_info, server.default_retry) = (Default::default(), false);
        let state = Arc::new(State {
            server: server.try_into().unwrap(),
            rule: Mutex::new(Box::new(|_| None)),
            watches: Mutex::default(),
            cut: Mutex::default(),
        });
        let server = AbortOnDropHandle::new(tokio::spawn(state.clone().accept(listener)));
        Self { state, kubeconfig, _server: server }
    }

    /// For the user `controller`.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Replaces the rule, which sees each request as it arrives and must not call the proxy.
    pub fn set_rule(&self, rule: impl FnMut(&Request) -> Option<Fault> + Send + 'static) {
        *self.state.rule.lock() = Box::new(rule);
    }

    pub fn clear_rule(&self) {
        self.set_rule(|_| None);
    }

    /// Replaces the rule with one for the next matching request, which the receiver gets when it arrives.
    pub fn fail_once(
        &self,
        fault: Fault,
        matches: impl Fn(&Request) -> bool + Send + 'static,
    ) -> oneshot::Receiver<Request> {
        let (sender, arrival) = oneshot::channel();
        let mut sender = Some(sender);
        self.set_rule(move |request| {
            let _ = sender.take_if(|_| matches(request))?.send(request.clone());
            Some(fault.clone())
        });
        arrival
    }

    /// The watches that still deliver events.
    pub fn open_watches(&self) -> Vec<Request> {
        let watches = self.state.watches.lock();
        watches.iter().filter(|(_, fault)| !fault.is_closed()).map(|(request, _)| request.clone()).collect()
    }

    /// The matching watches stay open, and never send another byte. Returns how many there were.
    pub fn silence_watches(&self, matches: impl Fn(&Request) -> bool) -> usize {
        self.spoil_watches(matches, || WatchFault::Silence)
    }

    /// Ends the matching watches with the event for a resourceVersion that is too old.
    pub fn expire_watches(&self, matches: impl Fn(&Request) -> bool) -> usize {
        self.spoil_watches(matches, || WatchFault::Expire)
    }

    pub fn cut_connections(&self) {
        std::mem::take(&mut *self.state.cut.lock()).cancel();
    }

    fn spoil_watches(&self, matches: impl Fn(&Request) -> bool, fault: fn() -> WatchFault) -> usize {
        let mut watches = self.state.watches.lock();
        let matching = watches.extract_if(.., |(request, _)| matches(request));
        matching.filter_map(|(_, watch)| watch.send(fault()).ok()).count()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut_connections();
    }
}

impl State {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        loop {
            let Ok((stream, _)) = listener.accept().await else { continue };
            let cut = self.cut.lock().clone();
            tokio::spawn(cut.run_until_cancelled_owned(self.clone().serve(stream)));
        }
    }

    async fn serve(self: Arc<Self>, stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        let service = hyper::service::service_fn(move |request| self.clone().answer(request));
        // An error is a fault, or a client that has gone.
        let _ =
            hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
    }

    /// An error closes the connection.
    async fn answer(self: Arc<Self>, incoming: http::Request<Incoming>) -> io::Result<Response<Body>> {
        let (mut head, body) = incoming.into_parts();
        let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
        let request = Request::read(&head.method, &head.uri);
        let fault = self.rule.lock()(&request);
        match &fault {
            Some(Fault::DropRequest) => return Err(io::ErrorKind::ConnectionAborted.into()),
            Some(Fault::Refuse(code)) => return Ok(refusal(*code)),
            Some(Fault::DelayRequest(delay)) => tokio::time::sleep(*delay).await,
            Some(Fault::HoldUntil(release)) => release.cancelled().await,
            Some(Fault::DropAnswer | Fault::DelayAnswer(_)) | None => {}
        }
        head.headers.remove(HOST);
        let (server, outgoing) = (self.server.clone(), http::Request::from_parts(head, body.into()));
        // In a task of its own, the request reaches the server even if the client dies meanwhile.
        let answer = tokio::spawn(async move { server.send(outgoing).await }).await?;
        let answer = answer.map_err(io::Error::other)?;
        match fault {
            Some(Fault::DropAnswer) => return Err(io::ErrorKind::ConnectionAborted.into()),
            Some(Fault::DelayAnswer(delay)) => tokio::time::sleep(delay).await,
            _ => {}
        }
        if request.verb != "watch" || !answer.status().is_success() {
            return Ok(answer.map(Body::new));
        }
        let (sender, fault) = oneshot::channel();
        let mut watches = self.watches.lock();
        watches.retain(|(_, fault)| !fault.is_closed());
        watches.push((request, sender));
        Ok(answer.map(|events| Body::from_stream(relay(events, fault))))
    }
}

/// Passes on whole lines only, so that an injected event never lands inside another.
fn relay(
    events: kube::client::Body,
    fault: oneshot::Receiver<WatchFault>,
) -> impl Stream<Item = kube::Result<Bytes>> {
    let open = Some((events.into_data_stream(), fault, BytesMut::new()));
    stream::unfold(open, async |open| {
        let (mut events, mut fault, mut pending) = open?;
        loop {
            tokio::select! {
                biased;
                fault = &mut fault => match fault.ok()? {
                    WatchFault::Silence => return std::future::pending().await,
                    WatchFault::Expire => {
                        let event = json!({"type": "ERROR", "object": status(410)});
                        return Some((Ok(format!("{event}\n").into()), None));
                    }
                },
                chunk = events.next() => match chunk? {
                    Ok(chunk) => pending.extend_from_slice(&chunk),
                    Err(error) => return Some((Err(error), None)),
                },
            }
            if let Some(end) = memchr::memrchr(b'\n', &pending) {
                return Some((Ok(pending.split_to(end + 1).freeze()), Some((events, fault, pending))));
            }
        }
    })
}

fn status(code: u16) -> Value {
    let reason = match code {
        403 => "Forbidden",
        409 => "Conflict",
        410 => "Expired",
        429 => "TooManyRequests",
        500 => "InternalError",
        503 => "ServiceUnavailable",
        _ => "",
    };
    let message = format!("the proxy answered {code}");
    json!({"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure", "message": message, "reason": reason, "code": code})
}

fn refusal(code: u16) -> Response<Body> {
    let mut answer = Response::builder().status(code).header(CONTENT_TYPE, "application/json");
    if code == 429 {
        answer = answer.header(RETRY_AFTER, "1");
    }
    answer.body(status(code).to_string().into()).unwrap()
}

impl Request {
    /// Whether it can change the cluster.
    pub fn writes(&self) -> bool {
        !self.dry_run && !matches!(self.verb, "get" | "list" | "watch")
    }

    fn read(method: &Method, uri: &http::Uri) -> Self {
        let has = |parameter| uri.query().unwrap_or_default().split('&').any(|given| given == parameter);
        let segments: Vec<_> = uri.path().split('/').skip(1).collect();
        let (namespace, rest) = match &segments[..] {
            ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => match rest {
                ["namespaces", _, "status" | "finalize"] => ("", rest),
                ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
                _ => ("", rest),
            },
            _ => ("", &[][..]),
        };
        let [resource, name, subresource] = [0, 1, 2].map(|at| rest.get(at).unwrap_or(&"").to_string());
        let verb = match *method {
            Method::POST => "create",
            Method::PUT => "update",
            Method::PATCH => "patch",
            Method::DELETE => "delete",
            _ if has("watch=true") => "watch",
            _ if name.is_empty() && !resource.is_empty() => "list",
            _ => "get",
        };
        let (path, namespace) = (uri.path().into(), namespace.into());
        Self { verb, path, resource, subresource, namespace, name, dry_run: has("dryRun=All") }
    }
}
