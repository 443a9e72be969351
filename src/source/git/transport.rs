//! gix's blocking HTTP calls, made on our async client. gix's own client could be neither stopped
//! nor limited, and it starts a thread and a connection pool for every fetch.

use std::cell::RefCell;
use std::io::{self, BufReader, Read, Write};
use std::rc::Rc;
use std::time::UNIX_EPOCH;

use bytes::{Buf, Bytes};
use gix::protocol::transport::client::blocking_io::http::{
    GetResponse, Http, PostBodyDataKind, PostResponse,
};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, COOKIE, HeaderValue, LOCATION};
use reqwest::{Client, Method, Response, StatusCode};

use url::Url;

use super::line::Line;
use super::{Login, Remote, cookies, login};
use crate::source::http::{describe, public_url};

const MAX_REDIRECTS: usize = 10;

#[derive(Clone)]
pub(super) struct Connection(Rc<State>);

struct State {
    remote: Remote,
    authorization: Option<HeaderValue>,
    client: Client,
    line: Line,
    redirected_base: RefCell<Option<String>>,
}

impl Connection {
    pub fn new(remote: Remote, authorization: Option<HeaderValue>, client: Client, line: Line) -> Self {
        Self(Rc::new(State { remote, authorization, client, line, redirected_base: RefCell::default() }))
    }

    fn wait<T>(&self, work: impl Future<Output = reqwest::Result<T>>) -> io::Result<T> {
        self.0.line.wait(work)?.map_err(|error| io::Error::other(describe(error)))
    }

    fn send(&self, method: Method, url: &Url, headers: &[String], body: Vec<u8>) -> io::Result<Response> {
        let mut request = self.0.client.request(method, url.clone());
        if !body.is_empty() {
            request = request.body(body);
        }
        for (name, value) in headers.iter().filter_map(|line| line.split_once(": ")) {
            request = request.header(name, value);
        }
        if let Some(authorization) =
            self.0.authorization.as_ref().filter(|_| self.0.remote.is_same_server(url))
        {
            request = request.header(AUTHORIZATION, authorization);
        }
        if let Login::Cookies(file) = &self.0.remote.login
            && let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
            && let Some(cookies) = cookies::header(&String::from_utf8_lossy(file), url, now)
        {
            request = request.header(COOKIE, login::sensitive(cookies.as_bytes()).map_err(io::Error::other)?);
        }
        self.wait(async { request.send().await })
    }

    /// As in Git, only the first request may be redirected, and the later ones go where it ended.
    fn discover(&self, url: &str, base_url: &str, headers: &[String]) -> io::Result<Response> {
        let suffix = url.strip_prefix(base_url.trim_end_matches('/')).unwrap_or_default();
        let mut url = Url::parse(url).map_err(io::Error::other)?;
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send(Method::GET, &url, headers, Vec::new())?;
            let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
            let Some(location) = location else { return successful(response) };
            let target = url.join(&String::from_utf8_lossy(location.as_bytes())).map_err(io::Error::other)?;
            if let Some(objection) = self.0.remote.objection_to_redirect(&url, &target) {
                return Err(io::Error::other(objection));
            }
            let base = public_url(&target)
                .as_str()
                .strip_suffix("/info/refs")
                .map(str::to_owned)
                .ok_or_else(|| {
                    io::Error::other(
                        "the server redirects to a page that is no repository, perhaps to ask for a login",
                    )
                })?;
            url = Url::parse(&format!("{base}{suffix}")).map_err(io::Error::other)?;
            self.0.redirected_base.replace(Some(base));
        }
        Err(io::Error::other(format!("the server redirects more than {MAX_REDIRECTS} times")))
    }

    fn exchange(&self, stage: Stage) -> Exchange {
        Exchange(Rc::new(RefCell::new(stage)), self.clone())
    }
}

fn successful(response: Response) -> io::Result<Response> {
    match response.status() {
        StatusCode::OK => Ok(response),
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            Err(io::Error::other(format!("the server answered {status}: credentials are missing or refused")))
        }
        status => Err(io::Error::other(format!("the server answered {status}"))),
    }
}

impl Http for Connection {
    type Headers = BufReader<Part>;
    type ResponseBody = BufReader<Part>;
    type PostBody = Exchange;

    fn get(
        &mut self,
        url: &str,
        base_url: &str,
        headers: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> gix::Result<GetResponse<Self::Headers, Self::ResponseBody>> {
        let response = self.discover(url, base_url, &owned(headers)).map_err(gix::Error::from_error)?;
        Ok(self.exchange(Stage::Answered(response)).into_parts().into())
    }

    fn post(
        &mut self,
        url: &str,
        _base_url: &str,
        headers: impl IntoIterator<Item = impl AsRef<str>>,
        _kind: PostBodyDataKind,
    ) -> gix::Result<PostResponse<Self::Headers, Self::ResponseBody, Self::PostBody>> {
        let url = Url::parse(url).map_err(gix::Error::from_error)?;
        Ok(self.exchange(Stage::Composing { url, headers: owned(headers), body: Vec::new() }).into_parts())
    }

    fn configure(&mut self, _options: &dyn std::any::Any) -> gix::Result {
        Ok(())
    }

    fn redirected_base_url(&self) -> Option<String> {
        self.0.redirected_base.borrow().clone()
    }
}

fn owned(headers: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<String> {
    headers.into_iter().map(|line| line.as_ref().to_owned()).collect()
}

enum Stage {
    Composing { url: Url, headers: Vec<String>, body: Vec<u8> },
    Answered(Response),
    Failed(String),
}

/// One request and its response. gix writes the request's body after it was handed the response's
/// readers, so the request leaves with the first read.
#[derive(Clone)]
pub(super) struct Exchange(Rc<RefCell<Stage>>, Connection);

impl Exchange {
    fn into_parts(self) -> PostResponse<BufReader<Part>, BufReader<Part>, Self> {
        let part = |source| BufReader::new(Part { exchange: self.clone(), source, unread: Bytes::new() });
        PostResponse { headers: part(Source::Headers), body: part(Source::Body), post_body: self }
    }

    fn with_response<T>(&self, read: impl FnOnce(&mut Response) -> io::Result<T>) -> io::Result<T> {
        let mut stage = self.0.borrow_mut();
        loop {
            match &mut *stage {
                Stage::Composing { url, headers, body } => {
                    let sent =
                        self.1.send(Method::POST, url, headers, std::mem::take(body)).and_then(successful);
                    *stage = sent.map_or_else(|error| Stage::Failed(error.to_string()), Stage::Answered);
                }
                Stage::Answered(response) => return read(response),
                Stage::Failed(cause) => return Err(io::Error::other(cause.clone())),
            }
        }
    }

    /// The only header that gix reads.
    fn content_type_line(&self) -> io::Result<Bytes> {
        self.with_response(|response| {
            let value = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
            let media_type = value.and_then(|value| value.split(';').next()).unwrap_or_default();
            Ok(format!("Content-Type: {media_type}\n").into())
        })
    }

    fn next_chunk(&self) -> io::Result<Option<Bytes>> {
        let chunk = self.with_response(|response| self.1.wait(response.chunk()))?;
        self.1.0.line.count_received(chunk.as_ref().map_or(0, Bytes::len))?;
        Ok(chunk)
    }
}

impl Write for Exchange {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut *self.0.borrow_mut() {
            Stage::Composing { body, .. } => body.write(bytes),
            Stage::Answered(_) | Stage::Failed(_) => Err(io::ErrorKind::BrokenPipe.into()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

enum Source {
    Headers,
    Body,
    Ended,
}

/// The headers or the body of a response.
pub(super) struct Part {
    exchange: Exchange,
    source: Source,
    unread: Bytes,
}

impl Read for Part {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            match self.source {
                Source::Headers => {
                    (self.unread, self.source) = (self.exchange.content_type_line()?, Source::Ended)
                }
                Source::Body => match self.exchange.next_chunk()? {
                    Some(chunk) => self.unread = chunk,
                    None => self.source = Source::Ended,
                },
                Source::Ended => break,
            }
        }
        (&mut self.unread).reader().read(buffer)
    }
}
