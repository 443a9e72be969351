//! A fresh control plane with a workload, and the driver in the role of source-controller.

use std::fs;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::future::{OptionFuture, try_join_all};
use futures::{StreamExt, TryStreamExt, stream};
use lockstep::api::conditions::{ConditionStatus, READY};
use lockstep::api::crds;
use lockstep::api::names::{OWNER_NAME_LABEL, SOURCE_GROUP};
use lockstep::sandbox::{
    Audit, ControlPlane, ControlPlaneOptions, FolderSource, KUSTOMIZE_API, Objects, Process, ROOT,
    roll_out_forever,
};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio_util::task::AbortOnDropHandle;

use crate::common::meter::Meter;
use crate::observed::{Observed, Observer};
use crate::repository::{self, Files, OBJECT_NAME, object};
use crate::workload::{Census, EXTRA, EXTRA_VALUE, Workload};
use crate::{Controller, Input, Result};

pub const SYNC_DEADLINE: Duration = Duration::from_secs(900);

pub struct Rig<'a> {
    pub workload: &'a Workload,
    /// What the cluster must hold by now.
    pub census: Census,
    /// Of the changing application.
    version: u32,
    pub kustomizations: Observer,
    /// Of the last [`Rig::commit`].
    pub revision: String,
    pub source: FolderSource,
    checkout: TempDir,
    controller: Option<Process>,
    _kubelet: Option<AbortOnDropHandle<()>>,
    remote: Option<ControlPlane>,
    pub plane: ControlPlane,
}

impl<'a> Rig<'a> {
    /// With the Kustomizations and the artifact waiting for a controller.
    pub async fn start(workload: &'a Workload) -> Result<Self> {
        let boot =
            || ControlPlane::start(ControlPlaneOptions { audit: Audit::Answers, controller_manager: false });
        let remote = OptionFuture::from((workload.input == Input::Remote).then(boot));
        let (plane, remote) = tokio::join!(boot(), remote);
        let (plane, remote) = (plane?, remote.transpose()?);
        prepare(plane.objects(), workload, remote.as_ref()).await?;
        let (objects, checkout) = (plane.objects().clone(), tempfile::tempdir()?);
        let kustomizations = Observer::start(objects.client(), kustomizations_path());
        let kubelet = async move { roll_out_forever(&objects).await };
        let mut rig = Self {
            workload,
            census: workload.census.clone(),
            version: 0,
            kustomizations,
            revision: String::new(),
            source: FolderSource::new(&plane, ROOT, checkout.path()).await?,
            checkout,
            controller: None,
            _kubelet: (workload.input == Input::Wait).then(|| AbortOnDropHandle::new(tokio::spawn(kubelet))),
            remote,
            plane,
        };
        rig.commit(&workload.files).await?;
        rig.source.publish().await?;
        rig.apply_kustomizations(workload.kustomizations.clone()).await?;
        Ok(rig)
    }

    /// Of the cluster that the objects go to.
    pub fn objects(&self) -> &Objects {
        self.remote.as_ref().unwrap_or(&self.plane).objects()
    }

    /// Makes a revision with these files added or replaced. The controller sees it once it is published.
    pub async fn commit(&mut self, files: &Files) -> Result {
        repository::write(self.checkout.path(), files)?;
        self.revision = self.source.pack().await?.revision.clone();
        Ok(())
    }

    /// Commits the next version of the changing application, and returns its files.
    pub async fn commit_release(&mut self) -> Result<Files> {
        self.version += 1;
        let app = self.workload.changing_app();
        let extra = self.workload.files.get(&format!("{app}/extra.yaml"));
        let files = repository::app(&app, self.version, extra.map(Vec::as_slice));
        self.commit(&files).await?;
        Ok(files)
    }

    /// Unless `spec` says otherwise, it builds the folder of its name once an hour.
    pub async fn apply_kustomization(&self, name: &str, mut spec: Value) -> Result {
        spec["prune"] = true.into();
        spec["sourceRef"] = json!({"kind": "GitRepository", "name": ROOT});
        for (field, default) in [("path", name), ("interval", "1h")] {
            if spec[field].is_null() {
                spec[field] = default.into();
            }
        }
        let metadata = json!({"namespace": ROOT, "name": name});
        let object =
            json!({"apiVersion": KUSTOMIZE_API, "kind": "Kustomization", "metadata": metadata, "spec": spec});
        let generation = self.plane.objects().apply(&object).await?["metadata"]["generation"].as_i64();
        // From here on, no wait can be satisfied by the previous generation.
        let seen =
            self.kustomizations.until_one(SYNC_DEADLINE, name, |seen| seen.metadata.generation >= generation);
        Ok(seen.await.map(drop).ok_or("the driver's watch has stopped")?)
    }

    pub async fn apply_kustomizations(&self, specs: impl IntoIterator<Item = (String, Value)>) -> Result {
        let applies =
            stream::iter(specs).map(async |(name, spec)| self.apply_kustomization(&name, spec).await);
        applies.buffer_unordered(8).try_collect().await
    }

    /// The path of the objects of a kind in a namespace, or in all.
    pub async fn collection(&self, api_version: &str, kind: &str, namespace: &str) -> Result<String> {
        Ok(self.objects().api(api_version, kind, namespace).await?.resource_url().into())
    }

    pub async fn managed_resources(&self) -> Result<Vec<String>> {
        let paths = self.census.0.keys().map(|(api_version, kind)| self.collection(api_version, kind, ""));
        let paths = try_join_all(paths).await?;
        Ok(paths.iter().filter_map(|path| path.rsplit('/').next()).map(String::from).collect())
    }

    /// Kills the controller that runs, if any.
    pub async fn spawn(&mut self, controller: &Controller) -> Result<Meter> {
        self.controller = None;
        let managed = self.managed_resources().await?;
        let (process, meter) = controller.spawn(&self.plane, self.remote.as_ref(), managed, &[])?;
        self.controller = Some(process);
        Ok(meter)
    }

    pub fn ensure_running(&mut self) -> Result {
        Ok(self.controller.as_mut().map_or(Ok(()), Process::ensure_running)?)
    }

    /// When every Kustomization was Ready at the current revision.
    pub async fn all_ready(&mut self) -> Result<Instant> {
        let revision = self.revision.clone();
        let is_ready = |object: &Observed| object.is_ready_at(&revision);
        // Looking at all of them after each event would be quadratic.
        let mut pending = self.workload.kustomizations.keys().peekable();
        let deadline = Instant::now() + SYNC_DEADLINE;
        while Instant::now() < deadline {
            let done = self.kustomizations.until(Duration::from_secs(5), |all| {
                while pending.next_if(|name| is_ready(&all[*name])).is_some() {}
                pending.peek().is_none() && all.values().all(is_ready)
            });
            if let Some(done) = done.await {
                return Ok(done);
            }
            self.ensure_running()?;
            let failed = |(_, object): &(&String, &Observed)| {
                object.status.conditions.is(READY, ConditionStatus::False)
            };
            if let Some((name, object)) = self.kustomizations.current().iter().find(failed) {
                return Err(format!("{name} has failed: {:?}", object.status.conditions.get(READY)).into());
            }
        }
        Err(format!("not Ready after {SYNC_DEADLINE:?}").into())
    }

    /// Fails unless the cluster has as many managed objects of each kind as Git, and the last release.
    pub async fn check_cluster(&self) -> Result {
        #[derive(Deserialize)]
        struct List {
            items: Vec<IgnoredAny>,
        }
        for ((api_version, kind), &expected) in &self.census.0 {
            let path = self.collection(api_version, kind, "").await?;
            let request = http::Request::get(format!("{path}?labelSelector={OWNER_NAME_LABEL}"));
            let found = self.objects().client().request::<List>(request.body(Vec::new())?).await?.items.len();
            if found != expected {
                return Err(format!("Ready with {found} objects of kind {kind}, not {expected}").into());
            }
        }
        self.check_app().await
    }

    pub async fn check_app(&self) -> Result {
        let app = self.workload.changing_app();
        let expect = async |api_version, kind, name, pointer, expected: String| {
            let live = self.objects().get(api_version, kind, &app, name).await?.unwrap_or_default();
            match live.pointer(pointer) {
                Some(found) if *found == expected => Result::<_>::Ok(()),
                found => Err(format!("Ready, but {kind} {app}/{name} has {found:?} at {pointer}").into()),
            }
        };
        if let Some(kind) = self.workload.extra_kind() {
            let value =
                if kind == "Secret" { BASE64_STANDARD.encode(EXTRA_VALUE) } else { EXTRA_VALUE.into() };
            expect("v1", kind, EXTRA, "/data/value", value).await?;
        }
        let image = format!("example.com/{app}:v{}", self.version);
        expect("apps/v1", "Deployment", OBJECT_NAME, "/spec/template/spec/containers/0/image", image).await
    }
}

pub fn kustomizations_path() -> String {
    format!("/apis/{KUSTOMIZE_API}/namespaces/{ROOT}/kustomizations")
}

async fn prepare(objects: &Objects, workload: &Workload, remote: Option<&ControlPlane>) -> Result {
    // Flux does not start without this kind.
    let mut definitions = [crds::all(), vec![source_crd("Bucket", "buckets")]].concat();
    for definition in &workload.definitions {
        if definitions.iter().all(|known| known["metadata"]["name"] != definition["metadata"]["name"]) {
            definitions.push(definition.clone());
        }
    }
    objects.install_crds(definitions.iter().map(Value::to_string)).await?;
    for namespace in workload.namespaces.iter().map(String::as_str).chain([ROOT]) {
        objects.create_namespace(namespace).await?;
    }
    try_join_all(workload.prerequisites.iter().map(|object| objects.apply(object))).await?;
    if let Some(remote) = remote {
        let kubeconfig = fs::read_to_string(remote.controller_kubeconfig())?;
        objects.apply(&object("Secret", ROOT, EXTRA, json!({"stringData": {"value": kubeconfig}}))).await?;
    }
    Ok(())
}

fn source_crd(kind: &str, plural: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{SOURCE_GROUP}")},
        "spec": {
            "group": SOURCE_GROUP,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}
