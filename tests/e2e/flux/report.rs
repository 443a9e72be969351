//! Lockstep's commands on a cluster that only Flux runs.

use std::process::Command;

use super::{Bootstrapped, Pod, peer};
use crate::kustomization::rig::{config_map, inside, kustomization};
use crate::report::lockstep;

#[tokio::test]
async fn the_commands_see_and_steer_a_cluster_that_flux_runs() {
    let (Some(program), source_controller @ Some(_)) =
        (peer("LOCKSTEP_TEST_KUSTOMIZE_CONTROLLER"), peer("LOCKSTEP_TEST_SOURCE_CONTROLLER"))
    else {
        return;
    };
    let Some(flux) = Bootstrapped::start(source_controller).await else { return };
    let mut command = Command::new(program);
    command.arg("--requeue-dependency=1s");
    let (_controller, cluster) = (Pod::start(&flux.cluster, command).await, &flux.cluster);
    flux.until_synced().await;
    let diff = format!("diff {}", flux.git.work_tree().display());
    lockstep(cluster, &diff).await.says(0, &["No changes"]);
    lockstep(cluster, "status flux-system")
        .await
        .says(0, &["GitRepository/flux-system/flux-system", "Deployment/shop/"]);

    let spec = serde_json::json!({"sourceRef": {"name": "flux-system"}});
    flux.git.commit(&[("extra/a.yaml", Some(&config_map("a", "1").to_string()))]);
    cluster.apply(inside(super::SYSTEM, kustomization("extra", spec))).await;
    lockstep(cluster, "reconcile extra --with-source")
        .await
        .says(0, &["Kustomization/flux-system/extra is Ready"]);
    lockstep(cluster, "why cm/a").await.says(0, &["Kustomization/flux-system/extra", &flux.git.url()]);
    lockstep(cluster, "suspend extra").await.says(0, &["is suspended"]);
    flux.git.commit(&[("extra/a.yaml", Some(&config_map("a", "2").to_string()))]);
    lockstep(cluster, &format!("{diff} extra")).await.says(1, &["until it is resumed", "-     1\n+     2\n"]);
    flux.git.commit(&[("extra/a.yaml", Some("kind: ["))]);
    lockstep(cluster, "reconcile gitrepo/flux-system").await.says(0, &["is Ready"]);
    lockstep(cluster, "resume extra --timeout 1h").await.says(1, &["(BuildFailed)", "a.yaml"]);
}
