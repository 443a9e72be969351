//! A fresh control plane and repository, with the driver in the role of source-controller.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use lockstep::api::conditions::{ConditionStatus, READY};
use lockstep::api::crds;
use lockstep::api::names::SOURCE_GROUP;
use lockstep::sandbox::{
    Audit, ControlPlane, ControlPlaneOptions, FolderSource, KUSTOMIZE_API, Objects, Process, ROOT,
};
use serde_json::{Value, json};

use crate::common::meter::Meter;
use crate::observed::{Observed, Observer};
use crate::repository::{MANAGED_RESOURCES, Repository};
use crate::{Controller, Result};

const SYNC_DEADLINE: Duration = Duration::from_secs(900);

pub struct Rig {
    pub repository: Repository,
    pub kustomizations: Observer,
    /// Of the last [`Rig::pack`].
    pub revision: String,
    pub source: FolderSource,
    plane: ControlPlane,
}

impl Rig {
    pub async fn start(repository: Repository) -> Result<Self> {
        let plane =
            ControlPlane::start(ControlPlaneOptions { audit: Audit::Answers, controller_manager: false })
                .await?;
        let objects = plane.objects();
        // Flux does not start without this kind.
        let unused = [source_crd("Bucket", "buckets")];
        objects.install_crds(crds::all().iter().chain(&unused).map(Value::to_string)).await?;
        objects.create_namespace(ROOT).await?;
        let source = FolderSource::new(&plane, ROOT, repository.path()).await?;
        let collection = format!("/apis/{KUSTOMIZE_API}/namespaces/{ROOT}/kustomizations");
        let kustomizations = Observer::start(objects.client(), collection);
        let mut rig = Self { repository, kustomizations, revision: String::new(), source, plane };
        rig.pack().await?;
        rig.source.publish().await?;
        Ok(rig)
    }

    pub fn objects(&self) -> &Objects {
        self.plane.objects()
    }

    pub async fn pack(&mut self) -> Result {
        self.revision = self.source.pack().await?.revision.clone();
        Ok(())
    }

    /// Applies a Kustomization for the folder of its name. `spec` adds fields.
    pub async fn apply_kustomization(&self, name: &str, mut spec: Value) -> Result {
        spec["path"] = name.into();
        spec["prune"] = true.into();
        spec["sourceRef"] = json!({"kind": "GitRepository", "name": ROOT});
        if spec["interval"].is_null() {
            spec["interval"] = "1h".into();
        }
        let metadata = json!({"namespace": ROOT, "name": name});
        let object =
            json!({"apiVersion": KUSTOMIZE_API, "kind": "Kustomization", "metadata": metadata, "spec": spec});
        let generation = self.objects().apply(&object).await?["metadata"]["generation"].as_i64();
        // From here on, no wait can be satisfied by the previous generation.
        let seen =
            self.kustomizations.until_one(SYNC_DEADLINE, name, |seen| seen.metadata.generation >= generation);
        Ok(seen.await.map(drop).ok_or("the driver's watch has stopped")?)
    }

    pub async fn apply_kustomizations(&self, names: &[String], spec: Value) -> Result {
        let applies = stream::iter(names).map(|name| self.apply_kustomization(name, spec.clone()));
        applies.buffer_unordered(8).try_collect().await
    }

    pub fn spawn(&self, controller: &Controller) -> Result<(Process, Meter)> {
        controller.spawn(&self.plane, &MANAGED_RESOURCES)
    }

    /// When every Kustomization was Ready at the current revision.
    pub async fn all_ready(&self, controller: &mut Process) -> Result<Instant> {
        let is_ready = |object: &Observed| object.is_ready_at(&self.revision);
        let deadline = Instant::now() + SYNC_DEADLINE;
        while Instant::now() < deadline {
            if let Some(done) =
                self.kustomizations.until(Duration::from_secs(5), |all| all.values().all(is_ready)).await
            {
                return Ok(done);
            }
            controller.ensure_running()?;
            let failed = |(_, object): &(&String, &Observed)| {
                object.status.conditions.is(READY, ConditionStatus::False)
            };
            if let Some((name, object)) = self.kustomizations.current().iter().find(failed) {
                return Err(format!("{name} has failed: {:?}", object.status.conditions.get(READY)).into());
            }
        }
        Err(format!("not Ready after {SYNC_DEADLINE:?}; the log ends:\n{}", controller.log_tail(15)).into())
    }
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
