//! The API server's own record of what one user asked for.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::json;

use super::Error;

/// One line per request: a watch when it starts, anything else when it is answered.
pub(super) fn policy(user: &str) -> String {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "Metadata", "users": [user], "verbs": ["watch"], "omitStages": ["ResponseComplete"]},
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
}

impl AuditLog {
    pub(super) fn open(path: PathBuf) -> Result<Self, Error> {
        let file = File::open(&path).map_err(Error::file(&path))?;
        Ok(Self { path, reader: BufReader::new(file), partial: Vec::new() })
    }

    /// The requests since the previous call, or since the control plane started.
    pub fn take(&mut self) -> Result<Vec<AuditedRequest>, Error> {
        self.read_whole_lines().map_err(Error::file(&self.path))
    }

    fn read_whole_lines(&mut self) -> io::Result<Vec<AuditedRequest>> {
        let mut requests = Vec::new();
        while self.reader.read_until(b'\n', &mut self.partial)? > 0 && self.partial.ends_with(b"\n") {
            requests.push(serde_json::from_slice::<Event>(&self.partial)?.into());
            self.partial.clear();
        }
        Ok(requests)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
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
