//! Lockstep takes over from the real kustomize-controller, and hands back.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::repository::{self, FLUX_IMAGE};
use super::{Bootstrapped, Pod, SYSTEM, peer};
use crate::kustomization::rig::{API, REQUESTED_AT, annotation};
use crate::leases::{KUSTOMIZE_LEASE, LEASE_API};
use crate::support::eventually;

const OWN_DEPLOYMENT: &str = "flux-system_kustomize-controller_apps_Deployment";

/// Flux elects a leader only where it finds a Pod's namespace file, so it gets a private `/var/run`.
fn in_a_pod(program: &Path) -> Command {
    let script = format!(
        "folder=/var/run/secrets/kubernetes.io/serviceaccount && mount -t tmpfs none /var/run && mkdir -p $folder && \
         printf {SYSTEM} >$folder/namespace && exec \"$0\" \"$@\""
    );
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", &script]).arg(program);
    command
}

impl Bootstrapped {
    async fn start_flux(&self, program: &Path) -> Pod {
        let mut arguments = self.arguments_for(FLUX_IMAGE).await;
        let mut command = in_a_pod(program);
        if !in_a_pod("true".as_ref()).status().is_ok_and(|status| status.success()) {
            eprintln!("Flux runs without leader election: this machine has no user namespaces");
            arguments.push("--enable-leader-election=false".into());
            command = Command::new(program);
        }
        command.args(arguments);
        Pod::start(&self.cluster, command).await
    }

    async fn leader(&self) -> Value {
        let lease = self.cluster.get(LEASE_API, "Lease", SYSTEM, KUSTOMIZE_LEASE).await;
        lease.map_or(Value::Null, |lease| lease["spec"]["holderIdentity"].clone())
    }

    /// Has whichever controller leads verify every object.
    async fn reconcile_all(&self) {
        let token = fastrand::u64(..).to_string();
        for owner in self.kustomizations().await {
            let name = owner["metadata"]["name"].as_str().unwrap();
            self.cluster.patch(API, "Kustomization", SYSTEM, name, annotation(REQUESTED_AT, &token)).await;
            let is_handled = |it: &Value| it["status"]["lastHandledReconcileAt"] == token;
            self.cluster.wait_for(API, "Kustomization", SYSTEM, name, is_handled).await;
            self.until_synced().await;
        }
    }

    /// Each managed object's version, and each inventory. Flux's own kinds get a new status with each
    /// commit, so their generation stands in.
    async fn versions(&self) -> BTreeMap<String, Value> {
        let version =
            |id: &str, object: &Value| match id.contains(".toolkit.fluxcd.io_") && !id.starts_with('_') {
                true => json!([
                    object["metadata"]["uid"],
                    object["metadata"]["generation"],
                    object["status"]["inventory"]
                ]),
                false => object["metadata"]["resourceVersion"].clone(),
            };
        let objects = self.managed_objects().await.into_iter().filter(|(id, _)| id != OWN_DEPLOYMENT);
        objects.map(|(id, object)| (id.clone(), version(&id, &object))).collect()
    }

    async fn assert_unchanged_since(&self, before: &BTreeMap<String, Value>) {
        self.until_synced().await;
        self.reconcile_all().await;
        let after = self.versions().await;
        let changed = before.keys().chain(after.keys()).filter(|id| before.get(*id) != after.get(*id));
        let changed = BTreeMap::from_iter(changed.map(|id| (id, (before.get(id), after.get(id)))));
        assert!(changed.is_empty(), "{changed:#?}");
    }
}

#[tokio::test]
async fn one_commit_swaps_lockstep_in_and_its_revert_swaps_flux_back_with_no_object_rewritten() {
    let Some(program) = peer("LOCKSTEP_TEST_KUSTOMIZE_CONTROLLER") else { return };
    let Some(site) = Bootstrapped::start(peer("LOCKSTEP_TEST_SOURCE_CONTROLLER")).await else { return };
    let flux = site.start_flux(&program).await;
    site.until_synced().await;
    site.cluster.patch("example.com/v1", "Widget", "shop", "remote", json!({"spec": {"size": 7}})).await;
    site.reconcile_all().await;
    let (under_flux, flux_identity) = (site.versions().await, site.leader().await);
    assert!(under_flux.len() > 40, "{under_flux:#?}");

    // As in a rolling update, the new Pod is ready before the old one is told to stop.
    let swap = repository::commit_the_swap(&site.git);
    site.fetch().await;
    let lockstep = site.start_lockstep().await;
    if let Some(holder) = flux_identity.as_str() {
        eventually("Lockstep to wait for Flux", async || lockstep.process.log().contains(holder)).await;
        assert!(!lockstep.process.log().contains("Starting controller"));
    }
    flux.stop().await;
    site.assert_unchanged_since(&under_flux).await;

    site.release_a_change().await;
    let (under_lockstep, lockstep_identity) = (site.versions().await, site.leader().await);
    assert!(under_lockstep.contains_key("tenant_our-added__ConfigMap"));
    assert!(site.cluster.get("v1", "ConfigMap", "tenant", "our-dropped").await.is_none());
    assert_ne!(under_lockstep["shop_web_apps_Deployment"], under_flux["shop_web_apps_Deployment"]);

    site.git.git(&["revert", "--no-edit", &swap]);
    site.fetch().await;
    let _flux = site.start_flux(&program).await;
    site.until_synced().await;
    assert_eq!(site.leader().await, lockstep_identity);
    lockstep.stop().await;
    site.assert_unchanged_since(&under_lockstep).await;
}
