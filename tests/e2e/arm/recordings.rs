//! Replays recorded traffic of the real Azure. The objects, the answers and the expected results all
//! come from the recording, so any file in that form will do: `LOCKSTEP_ARM_RECORDINGS` names
//! another folder.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use http::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::fake::{Reply, Request};
use super::rig::*;
use crate::support::shared_path;

const RECORDED_ORIGIN: &str = "https://management.azure.com";

#[derive(Clone)]
struct Exchange {
    method: Method,
    /// The decoded path, and the query.
    url: (String, String),
    body: Value,
    reply: Reply,
}

/// A PUT or a DELETE, and the GETs that belong to it.
struct Episode {
    write: Exchange,
    /// In order, up to the first that gives a result.
    polls: VecDeque<Exchange>,
    /// The first GET of the resource after a PUT has ended.
    read: Option<Reply>,
}

fn split(url: &str) -> (String, String) {
    let url = url::Url::parse(url).unwrap();
    let path = percent_encoding::percent_decode_str(url.path()).decode_utf8().unwrap();
    (path.into(), url.query().unwrap_or_default().into())
}

fn header<'a>(reply: &'a Reply, name: &str) -> Option<&'a str> {
    reply
        .headers
        .iter()
        .find(|(recorded, _)| recorded.eq_ignore_ascii_case(name))
        .map(|(_, value)| value.as_str())
}

fn state(reply: &Reply) -> String {
    let state = reply.body["status"].as_str().or(reply.body["properties"]["provisioningState"].as_str());
    state.unwrap_or_default().to_lowercase()
}

fn is_running(reply: &Reply) -> bool {
    reply.status == 202 || !["", "succeeded", "failed", "canceled"].contains(&&*state(reply))
}

fn exchanges(recording: &Value, origin: &str) -> Vec<Exchange> {
    let exchange = |interaction: &Value| {
        let (request, response) = (&interaction["request"], &interaction["response"]);
        let mut reply = Reply::new(response["status"].as_u64().unwrap() as u16, response["body"].clone());
        let headers = response["headers"].as_object().into_iter().flatten();
        for (name, value) in headers.filter(|(name, _)| !name.eq_ignore_ascii_case("content-length")) {
            let value = value.as_str().unwrap().replace(&format!("{RECORDED_ORIGIN}:443"), origin);
            reply = reply.with(name, &value.replace(RECORDED_ORIGIN, origin));
        }
        let method = request["method"].as_str().unwrap().parse().unwrap();
        Exchange {
            method,
            url: split(request["url"].as_str().unwrap()),
            body: request["body"].clone(),
            reply,
        }
    };
    recording["interactions"].as_array().unwrap().iter().map(exchange).collect()
}

/// Resources may be interleaved, and the recorded client may have read more often than it had to.
fn episode(write: &Exchange, later: &[Exchange]) -> Episode {
    let is_own = |it: &Exchange| it.url.0.eq_ignore_ascii_case(&write.url.0);
    let is_next_write = |it: &&Exchange| is_own(it) && matches!(it.method, Method::PUT | Method::DELETE);
    let reply = &write.reply;
    let by_header = header(reply, "azure-asyncoperation").or(header(reply, "location"));
    let is_done = reply.status != 202
        && (write.method == Method::DELETE || reply.status >= 300 || state(reply) == "succeeded");
    let mut polled =
        by_header.map(split).or(is_running(reply).then(|| write.url.clone())).filter(|_| !is_done);
    let (mut polls, mut read) = (VecDeque::new(), None);
    for get in later.iter().take_while(|it| !is_next_write(it)).filter(|it| it.method == Method::GET) {
        if polled.as_ref() == Some(&get.url) {
            polls.push_back(get.clone());
            let fresh =
                header(&get.reply, "location").filter(|_| header(reply, "azure-asyncoperation").is_none());
            let goes_on = is_running(&get.reply) || get.reply.status == 429;
            polled = goes_on.then(|| fresh.map_or(get.url.clone(), split));
        } else if polled.is_none() && is_own(get) && get.reply.status == 200 && write.method == Method::PUT {
            read.get_or_insert_with(|| get.reply.clone());
        }
    }
    // The recording stops before the operation does.
    polls.extend(polled.map(|url| {
        let reply = Reply::new(
            if url == write.url && write.method == Method::DELETE { 404 } else { 200 },
            json!({"status": "Succeeded"}),
        );
        Exchange { method: Method::GET, url, body: Value::Null, reply }
    }));
    Episode { write: write.clone(), polls, read }
}

impl Episode {
    /// The reason that Ready must give, if the recording shows a failure.
    fn failure(&self) -> Option<String> {
        let last = &self.polls.back().unwrap_or(&self.write).reply;
        let is_gone = last.status == 404 && self.write.method == Method::DELETE;
        let has_failed = (last.status >= 400 && !is_gone) || ["failed", "canceled"].contains(&&*state(last));
        let code = last.body["error"]["code"].as_str().or(last.body["code"].as_str()).unwrap_or("Failed");
        has_failed.then(|| code[..1].to_uppercase() + &code[1..])
    }

    /// The object that stands for the request.
    fn object(&self, name: &str) -> Value {
        let ((id, query), body) = (&self.write.url, &self.write.body);
        let (parent, azure_name) = id.rsplit_once('/').unwrap();
        let Some((scope, path)) = id.rsplit_once("/providers/") else {
            let spec =
                json!({"azureName": azure_name, "location": body["location"].as_str().unwrap_or("any")});
            let spec = with(spec, json!({"tags": body["tags"], "managedBy": body["managedBy"]}));
            return with(group(name), json!({"spec": spec}));
        };
        let (provider, rest) = path.split_once('/').unwrap();
        let types = Vec::from_iter(rest.split('/').step_by(2));
        let owner = if types.len() == 1 { scope } else { parent.rsplit_once('/').unwrap().0 };
        let mut object = resource(&format!("{provider}/{}", types.join("/")), name, json!({"armId": owner}));
        let spec = &mut object["spec"];
        (spec["azureName"], spec["apiVersion"]) =
            (azure_name.into(), query.trim_start_matches("api-version=").into());
        spec["body"] = if body.is_null() { json!({}) } else { body.clone() };
        object
    }
}

/// What the fake still expects of one episode.
#[derive(Default)]
struct Script {
    write: Option<Exchange>,
    is_written: bool,
    /// A failed write is repeated from the start.
    all_polls: VecDeque<Exchange>,
    polls: VecDeque<Exchange>,
    read: Option<Reply>,
    may_repeat: bool,
    faults: Vec<String>,
}

impl Script {
    fn answer(&mut self, request: &Request) -> Reply {
        let url = (request.path.clone(), request.query.clone());
        let write = self.write.as_ref().expect("an episode is in progress");
        let is_own = url.0.eq_ignore_ascii_case(&write.url.0) && url.1 == write.url.1;
        if request.method == write.method
            && is_own
            && request.body == write.body
            && (!self.is_written || self.may_repeat)
        {
            (self.is_written, self.polls) = (true, self.all_polls.clone());
            return write.reply.clone();
        }
        let is_due = |poll: &mut Exchange| request.method == Method::GET && poll.url == url;
        match (self.polls.pop_front_if(is_due), &request.method) {
            (Some(poll), _) => poll.reply,
            // The recorded client did not look before it wrote.
            (None, &Method::GET) if is_own && (!self.is_written || self.may_repeat) => {
                Reply::error(404, "ResourceNotFound", "")
            }
            (None, &Method::GET) if is_own && self.polls.is_empty() => {
                self.read.clone().unwrap_or(Reply::new(200, json!({})))
            }
            // Its resource has gone, and that alone does not end a deletion.
            (None, &Method::DELETE)
                if is_own && self.all_polls.back().is_some_and(|it| it.reply.status == 404) =>
            {
                Reply::new(204, Value::Null)
            }
            (None, &Method::POST) if self.may_repeat && request.name() == "register" => {
                Reply::new(200, json!({}))
            }
            _ => {
                self.faults.push(format!("{request:?}"));
                Reply::error(
                    400,
                    "NotRecorded",
                    &format!("{} {} {}", request.method, request.path, request.body),
                )
            }
        }
    }
}

struct Replayer {
    rig: Rig,
    script: Arc<Mutex<Script>>,
    /// The name of the object for each id.
    names: HashMap<String, String>,
    count: usize,
}

impl Replayer {
    /// Makes the controller send the episode's write, and compares all that follows.
    async fn play(&mut self, episode: &Episode) {
        let (id, is_put) = (episode.write.url.0.to_lowercase(), episode.write.method == Method::PUT);
        self.count += 1;
        let name = self.names.entry(id.clone()).or_insert(format!("object-{}", self.count)).clone();
        let subscription = id.split('/').nth(2).unwrap();
        let from = annotation("serviceoperator.azure.com/credential-from", subscription);
        let object = with(
            with(episode.object(&name), from),
            annotation("reconcile.fluxcd.io/requestedAt", &self.count.to_string()),
        );
        let failure = episode.failure();
        *self.script.lock() = Script {
            write: Some(episode.write.clone()),
            all_polls: episode.polls.clone(),
            read: episode.read.clone(),
            may_repeat: failure.is_some(),
            ..Script::default()
        };
        let (rig, script) = (&self.rig, &self.script);
        if is_put {
            drop(rig.apply(object.clone()).await)
        } else {
            rig.delete(&object).await
        }
        crate::support::eventually("the recorded requests", async || {
            let script = script.lock();
            assert_eq!(script.faults, [""; 0], "not in the recording");
            script.is_written && script.polls.is_empty()
        })
        .await;
        match (&failure, is_put) {
            (Some(reason), _) => drop(rig.until(&object, reason).await),
            (None, true) => self.check_status(&object, episode).await,
            (None, false) => rig.until_gone(&object).await,
        }
        if failure.is_some() {
            self.forget(&object).await;
        }
        if failure.is_some() || !is_put {
            self.names.remove(&id);
        }
        assert_eq!(self.script.lock().faults, [""; 0], "not in the recording");
    }

    async fn check_status(&self, object: &Value, episode: &Episode) {
        self.rig
            .when(object, |live| {
                ready(live)["reason"] == "Succeeded" && live["status"]["operation"].is_null()
            })
            .await;
        self.rig.settle().await;
        let status = self.rig.until(object, "Succeeded").await["status"].take();
        assert!(status["id"].as_str().unwrap().eq_ignore_ascii_case(&episode.write.url.0));
        let shown = status.get("provisioningState").unwrap_or(&status["properties"]["provisioningState"]);
        let recorded =
            episode.read.as_ref().map_or(&Value::Null, |read| &read.body["properties"]["provisioningState"]);
        assert_eq!(shown, recorded);
    }

    /// Removes the object and sends nothing. A retry that is under way ends before this returns.
    async fn forget(&self, object: &Value) {
        let disowned = annotation("serviceoperator.azure.com/operator-namespace", "nobody");
        let live = self.rig.patch(object, with(disowned, json!({"metadata": {"finalizers": []}}))).await;
        if live["metadata"]["deletionTimestamp"].is_null() {
            self.rig.delete(object).await;
        }
        self.rig.until_gone(object).await;
        self.rig.settle().await;
    }

    async fn replay(&mut self, recording: &Value) -> usize {
        let exchanges = exchanges(recording, &self.rig.azure.url);
        let writes =
            exchanges.iter().enumerate().filter(|(_, it)| matches!(it.method, Method::PUT | Method::DELETE));
        let episodes = Vec::from_iter(writes.map(|(index, write)| episode(write, &exchanges[index + 1..])));
        self.names.clear();
        for episode in &episodes {
            let id = episode.write.url.0.to_lowercase();
            let subscription = id.split('/').nth(2).unwrap();
            self.rig
                .apply(credential(subscription, "replay", json!({"AZURE_SUBSCRIPTION_ID": subscription})))
                .await;
            // The recording begins after the resource was made.
            if episode.write.method == Method::DELETE && !self.names.contains_key(&id) {
                let is_group = !id.contains("/providers/");
                let body = if is_group {
                    json!({"name": episode.write.url.0.rsplit('/').next(), "location": "any"})
                } else {
                    json!({})
                };
                let write = Exchange {
                    method: Method::PUT,
                    body,
                    reply: Reply::new(200, json!({})),
                    url: episode.write.url.clone(),
                };
                self.play(&Episode { write, polls: VecDeque::new(), read: None }).await;
            }
            self.play(episode).await;
        }
        episodes.len()
    }
}

#[tokio::test]
async fn every_recording_replays() {
    let named = std::env::var_os("LOCKSTEP_ARM_RECORDINGS").map(Into::into);
    let Some(folder) = named.or_else(|| shared_path("corpus/arm-recordings")) else { return };
    let rig = Rig::start_with(&[("AZURE_ALLOWED_TYPES", "*")]).await;
    let script = Arc::<Mutex<Script>>::default();
    let shared = script.clone();
    rig.azure.state().rule = Some(Box::new(move |request| Some(shared.lock().answer(request))));
    let mut replayer = Replayer { rig, script, names: HashMap::new(), count: 0 };
    let mut files = Vec::from_iter(folder.read_dir().unwrap().map(|entry| entry.unwrap().path()));
    files.retain(|file| file.extension().is_some_and(|extension| extension == "json"));
    files.sort();
    assert!(!files.is_empty(), "{} holds no recording", folder.display());
    for file in files {
        eprintln!("replaying {}", file.display());
        let writes = replayer.replay(&serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap()).await;
        assert!(writes > 0, "it holds no PUT and no DELETE");
    }
}
