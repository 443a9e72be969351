//! The API server's own record of what one user asked for.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::json;

use super::Error;

/// How long to wait for requests that the server is still working on.
const ANSWER_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Audit {
    #[default]
    Off,
    /// The cheapest for the server. The effect of a request can show before its line is written.
    Answers,
    /// Arrivals are logged too, so that reading can wait for every request whose effect has shown.
    Settled,
}

/// A watch is logged when it starts, and anything else when it is answered.
pub(super) fn policy(user: &str, audit: Audit) -> String {
    let omitted: &[&str] = if audit == Audit::Settled { &[] } else { &["RequestReceived"] };
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": omitted,
        "rules": [
            {"level": "Metadata", "users": [user], "verbs": ["watch"], "omitStages": ["RequestReceived", "ResponseComplete"]},
            {"level": "Metadata", "users": [user], "omitStages": ["ResponseStarted"]},
        ],
    })
    .to_string()
}

/// Fields that do not apply, such as the resource of a discovery request, are empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AuditedRequest {
    /// `get`, `list`, `watch`, `create`, `update`, `patch` or `delete`.
    pub verb: String,
    pub uri: String,
    pub group: String,
    /// In the plural, as in the URI.
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    pub impersonated_user: Option<String>,
    pub dry_run: bool,
    /// The HTTP status of the answer.
    pub code: u16,
}

pub struct AuditLog {
    path: PathBuf,
    reader: BufReader<File>,
    /// A line that the server has not finished writing.
    partial: Vec<u8>,
    /// The ids of requests that have arrived and are not answered yet.
    unanswered: HashSet<String>,
}

impl AuditLog {
    pub(super) fn open(path: PathBuf) -> Result<Self, Error> {
        let file = File::open(&path).map_err(Error::file(&path))?;
        Ok(Self { path, reader: BufReader::new(file), partial: Vec::new(), unanswered: HashSet::new() })
    }

    /// The requests since the previous call, or since the control plane started.
    pub fn take(&mut self) -> Result<Vec<AuditedRequest>, Error> {
        let mut requests = self.read_whole_lines().map_err(Error::file(&self.path))?;
        let (awaited, began) = (self.unanswered.clone(), Instant::now());
        while !awaited.is_disjoint(&self.unanswered) && began.elapsed() < ANSWER_PATIENCE {
            std::thread::sleep(Duration::from_millis(5));
            requests.extend(self.read_whole_lines().map_err(Error::file(&self.path))?);
        }
        self.unanswered.retain(|id| !awaited.contains(id));
        Ok(requests)
    }

    fn read_whole_lines(&mut self) -> io::Result<Vec<AuditedRequest>> {
        let mut requests = Vec::new();
        while self.reader.read_until(b'\n', &mut self.partial)? > 0 && self.partial.ends_with(b"\n") {
            let event: Event = serde_json::from_slice(&self.partial)?;
            if event.stage == "RequestReceived" {
                self.unanswered.insert(event.id);
            } else {
                self.unanswered.remove(&event.id);
                requests.push(event.into());
            }
            self.partial.clear();
        }
        Ok(requests)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    #[serde(rename = "auditID")]
    id: String,
    stage: String,
    verb: String,
    #[serde(rename = "requestURI")]
    uri: String,
    object_ref: ObjectRef,
    impersonated_user: Option<UserInfo>,
    response_status: ResponseStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ObjectRef {
    api_group: String,
    resource: String,
    subresource: String,
    namespace: String,
    name: String,
}

#[derive(Deserialize)]
struct UserInfo {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseStatus {
    code: u16,
}

impl From<Event> for AuditedRequest {
    fn from(event: Event) -> Self {
        let ObjectRef { api_group: group, resource, subresource, namespace, name } = event.object_ref;
        Self {
            dry_run: event.uri.split(['?', '&']).skip(1).any(|parameter| parameter == "dryRun=All"),
            verb: event.verb,
            uri: event.uri,
            group,
            resource,
            subresource,
            namespace,
            name,
            impersonated_user: event.impersonated_user.map(|user| user.username),
            code: event.response_status.code,
        }
    }
}
