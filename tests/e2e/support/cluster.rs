use std::fs;
use std::process::{Command, Output};

use lockstep::sandbox::{Audit, ControlPlane, ControlPlaneOptions, Objects, find_program};
use serde_json::Value;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{eventually, repository_path};

/// Each API server takes about 300 MiB, and seconds of CPU to boot.
static CONTROL_PLANES: Semaphore = Semaphore::const_new(4);

/// A control plane of the test's own. Its methods act as `admin`, who is never audited.
pub struct Cluster {
    pub plane: ControlPlane,
    _permit: SemaphorePermit<'static>,
}

impl Cluster {
    /// With CRDs and an audit log, and without kube-controller-manager.
    pub async fn start() -> Self {
        Self::start_with(ControlPlaneOptions { audit: Audit::Settled, controller_manager: false }).await
    }

    pub async fn start_with(options: ControlPlaneOptions) -> Self {
        let cluster = Self::start_without_crds(options).await;
        cluster.install_crds().await;
        cluster
    }

    pub async fn start_without_crds(options: ControlPlaneOptions) -> Self {
        let permit = CONTROL_PLANES.acquire().await.unwrap();
        let plane = ControlPlane::start(options).await.unwrap_or_else(|error| panic!("{error}"));
        Self { plane, _permit: permit }
    }

    /// From `crds/`, or from the folder that `LOCKSTEP_TEST_CRDS` names.
    pub async fn install_crds(&self) {
        let folder = repository_path(&std::env::var("LOCKSTEP_TEST_CRDS").unwrap_or("crds".into()));
        self.install_crds_from(&folder).await;
    }

    pub async fn install_crds_from(&self, folder: &std::path::Path) {
        let documents = fs::read_dir(folder)
            .unwrap_or_else(|error| panic!("{}: {error}", folder.display()))
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.extension().is_some_and(|extension| extension == "yaml"))
            .map(|path| fs::read_to_string(path).unwrap());
        self.objects().install_crds(documents).await.unwrap();
    }

    /// The methods below, but returning their errors.
    pub fn objects(&self) -> &Objects {
        self.plane.objects()
    }

    pub async fn apply(&self, object: Value) -> Value {
        self.objects().apply(&object).await.unwrap_or_else(|error| panic!("{error}: applying {object}"))
    }

    pub async fn create_namespace(&self, name: &str) {
        self.objects().create_namespace(name).await.unwrap();
    }

    pub async fn get(&self, api_version: &str, kind: &str, namespace: &str, name: &str) -> Option<Value> {
        self.objects().get(api_version, kind, namespace, name).await.unwrap()
    }

    pub async fn list(&self, api_version: &str, kind: &str, namespace: &str) -> Vec<Value> {
        self.objects().list(api_version, kind, namespace).await.unwrap()
    }

    pub async fn patch(
        &self,
        api_version: &str,
        kind: &str,
        namespace: &str,
        name: &str,
        patch: Value,
    ) -> Value {
        self.objects().patch(api_version, kind, namespace, name, &patch).await.unwrap()
    }

    pub async fn patch_status(
        &self,
        api_version: &str,
        kind: &str,
        namespace: &str,
        name: &str,
        status: Value,
    ) -> Value {
        self.objects().patch_status(api_version, kind, namespace, name, &status).await.unwrap()
    }

    pub async fn delete(&self, api_version: &str, kind: &str, namespace: &str, name: &str) {
        self.objects().delete(api_version, kind, namespace, name).await.unwrap();
    }

    /// Waits until the object exists and satisfies `check`, and returns it.
    pub async fn wait_for(
        &self,
        api_version: &str,
        kind: &str,
        namespace: &str,
        name: &str,
        check: impl Fn(&Value) -> bool,
    ) -> Value {
        eventually(&format!("{kind}/{namespace}/{name} to be as expected"), async || {
            match self.get(api_version, kind, namespace, name).await {
                Some(object) if check(&object) => Ok(object),
                Some(mut object) => {
                    object["metadata"]["managedFields"].take();
                    Err(object)
                }
                None => Err("no such object".into()),
            }
        })
        .await
    }

    pub async fn wait_until_gone(&self, api_version: &str, kind: &str, namespace: &str, name: &str) {
        let gone = async || self.get(api_version, kind, namespace, name).await.is_none();
        eventually(&format!("{kind}/{namespace}/{name} to be gone"), gone).await;
    }

    /// Runs the real kubectl in the repository's root, and expects success.
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        let Output { status, stdout, stderr } = Command::new(find_program("kubectl").unwrap())
            .args(arguments)
            .env("KUBECONFIG", self.plane.kubeconfig())
            .env("KUBECACHEDIR", self.plane.folder().join("kubectl-cache"))
            .current_dir(repository_path(""))
            .output()
            .unwrap();
        assert!(status.success(), "kubectl {arguments:?}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }
}
