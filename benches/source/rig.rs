//! A fresh control plane and repository, with the controller running.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use lockstep::api::names::REQUESTED_AT;
use lockstep::http_client::{self, Redirects};
use lockstep::sandbox::{
    Audit, ControlPlane, ControlPlaneOptions, KUSTOMIZE_API, Process, SOURCE_API, free_address,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::common::meter::Meter;
use crate::common::observer::{Named, Observer};
use crate::repository::{APPLIED_PATH, CHANGED_OBJECT, Repository};
use crate::{Controller, Options, Result};

const NAMESPACE: &str = "default";
const NAME: &str = "apps";
const TOKEN: &str = "the-token-of-the-benchmark";

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Seen {
    metadata: Value,
    status: Value,
    data: BTreeMap<String, String>,
}

impl Named for Seen {
    fn name(&self) -> &str {
        self.metadata["name"].as_str().unwrap_or_default()
    }
}

pub struct Rig {
    pub repository: Repository,
    sources: Observer<Seen>,
    kustomizations: Observer<Seen>,
    config_maps: Observer<Seen>,
    push_address: Option<SocketAddr>,
    http: reqwest::Client,
    patience: Duration,
    process: Process,
    plane: ControlPlane,
}

impl Rig {
    /// Returns once the controller has served a source, so that its start is not measured.
    pub async fn start(options: &Options, controller: &Controller) -> Result<(Self, Meter)> {
        let repository = Repository::new(options.files)?;
        let plane =
            ControlPlane::start(ControlPlaneOptions { audit: Audit::Answers, controller_manager: false })
                .await?;
        let paths = fs::read_dir(&options.crds)?.flatten().map(|entry| entry.path());
        let crds =
            paths.filter(|path| path.extension().is_some_and(|it| it == "yaml")).map(fs::read_to_string);
        plane.objects().install_crds(crds.collect::<Result<Vec<_>, _>>()?).await?;

        let (address, storage, token) =
            (free_address()?, plane.folder().join("artifacts"), plane.folder().join("token"));
        fs::create_dir(&storage)?;
        fs::write(&token, TOKEN)?;
        let mut flags = vec![
            format!("--storage-addr={address}"),
            format!("--storage-adv-addr={address}"),
            format!("--storage-path={}", storage.display()),
        ];
        let push_address = controller.has_flag("push-addr")?.then(free_address).transpose()?;
        if let Some(address) = push_address {
            flags.extend([
                format!("--push-addr={address}"),
                format!("--push-secret-file={}", token.display()),
            ]);
        }
        let (process, meter) = controller.spawn(&plane, None, vec!["gitrepositories".into()], &flags)?;
        let observe = |api: &str, resource| {
            Observer::start(plane.objects().client(), format!("{api}/namespaces/{NAMESPACE}/{resource}"))
        };
        let mut rig = Self {
            repository,
            sources: observe(&format!("/apis/{SOURCE_API}"), "gitrepositories"),
            kustomizations: observe(&format!("/apis/{KUSTOMIZE_API}"), "kustomizations"),
            config_maps: observe("/api/v1", "configmaps"),
            push_address,
            http: http_client::builder(Redirects::Return).no_proxy().build()?,
            patience: options.comparison.patience(),
            process,
            plane,
        };
        let suspended = json!({"url": rig.repository.url(), "interval": "1h", "suspend": true});
        rig.apply(SOURCE_API, "GitRepository", suspended).await?;
        let seen = rig.sources.until_one(rig.patience, NAME, |it| it.metadata["finalizers"].is_array()).await;
        rig.expect(seen, "finalizer")?;
        Ok((rig, meter))
    }

    fn expect(&mut self, seen: Option<Instant>, what: &str) -> Result<Instant> {
        self.process.ensure_running()?;
        Ok(seen.ok_or_else(|| format!("no {what} in time; the log ends:\n{}", self.process.log_tail(15)))?)
    }

    async fn apply(&self, api_version: &str, kind: &str, spec: Value) -> Result {
        let metadata = json!({"namespace": NAMESPACE, "name": NAME});
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
        Ok(self.plane.objects().apply(&object).await.map(drop)?)
    }

    pub async fn create_source(&self) -> Result {
        let spec = json!({"url": self.repository.url(), "interval": "1h", "ref": {"branch": "main"}});
        self.apply(SOURCE_API, "GitRepository", spec).await
    }

    /// Returns the consumer's process, if one is needed.
    pub async fn create_kustomization(&self, consumer: Option<&Controller>) -> Result<Option<Process>> {
        let source = json!({"kind": "GitRepository", "name": NAME});
        let spec = json!({"interval": "1h", "prune": true, "path": APPLIED_PATH, "sourceRef": source});
        self.apply(KUSTOMIZE_API, "Kustomization", spec).await?;
        if self.push_address.is_some() {
            return Ok(None);
        }
        let consumer = consumer.ok_or("a controller without a push endpoint needs --consumer")?;
        Ok(Some(consumer.spawn(&self.plane, None, Vec::new(), &[])?.0))
    }

    pub async fn request_fetch(&self) -> Result {
        let patch = json!({"metadata": {"annotations": {REQUESTED_AT: self.repository.commit}}});
        Ok(self
            .plane
            .objects()
            .patch(SOURCE_API, "GitRepository", NAMESPACE, NAME, &patch)
            .await
            .map(drop)?)
    }

    pub async fn send_webhook(&self) -> Result {
        let Some(address) = self.push_address else { return self.request_fetch().await };
        let body = json!({"url": self.repository.url(), "ref": "refs/heads/main"});
        let request = self.http.post(format!("http://{address}/hook")).bearer_auth(TOKEN).json(&body);
        Ok(request.send().await?.error_for_status().map(drop)?)
    }

    fn revision(&self) -> String {
        format!("main@sha1:{}", self.repository.commit)
    }

    pub async fn artifact(&mut self) -> Result<Instant> {
        let revision = self.revision();
        let seen = self
            .sources
            .until_one(self.patience, NAME, |it| it.status["artifact"]["revision"] == revision)
            .await;
        self.expect(seen, "artifact")
    }

    /// Waits until the last commit is applied.
    pub async fn settled(&mut self) -> Result {
        let revision = self.revision();
        let is_applied = |it: &Seen| it.status["lastAppliedRevision"] == revision;
        let seen = self.kustomizations.until_one(self.patience, NAME, is_applied).await;
        self.expect(seen, "applied revision").map(drop)
    }

    pub async fn live_object(&self) -> Option<Instant> {
        let release = self.repository.release.to_string();
        self.config_maps
            .until_one(self.patience, CHANGED_OBJECT, |it| it.data.get("release") == Some(&release))
            .await
    }
}
