use serde_json::json;

use super::rig::*;
use crate::support::GitServer;

fn commit_base(git: &GitServer, name: &str, value: &str) -> String {
    let object = config_map(name, value).to_string();
    git.commit(&[("base/kustomization.yaml", Some("resources: [a.json]")), ("base/a.json", Some(&object))])
}

async fn use_base<'a>(rig: &'a Rig, name: &str, url: &str, interval: &str) -> App<'a> {
    rig.commit(&[(&format!("{name}/kustomization.yaml"), Some(&format!("resources: ['{url}']")))]).await;
    rig.create(name, json!({"interval": interval})).await
}

#[tokio::test]
async fn a_remote_base_is_fetched_again_at_the_interval_unless_it_is_pinned() {
    let (rig, moving, fixed) = (Rig::start().await, GitServer::start(), GitServer::start());
    commit_base(&moving, "moving", "1");
    let commit = commit_base(&fixed, "fixed", "1");
    let pinned = use_base(&rig, "pinned", &format!("{}//base?ref={commit}", fixed.url()), "1s").await;
    let follower = use_base(&rig, "follower", &format!("{}//base?ref=main", moving.url()), "1s").await;
    rig.live_when(&config_map("moving", "1"), |_| true).await;
    rig.live_when(&config_map("fixed", "1"), |_| true).await;

    let requests = fixed.requests().len();
    pinned.reconcile().await;
    follower.reconcile().await;
    assert_eq!(moving.packs_requested(), 1, "an unchanged commit is not downloaded again");
    commit_base(&moving, "moving", "2");
    let changed = config_map("moving", "2");
    rig.live_when(&changed, |live| live["data"] == changed["data"]).await;
    assert_eq!(fixed.requests().len(), requests);
}

#[tokio::test]
async fn a_failed_fetch_prunes_nothing_and_is_tried_again() {
    let (rig, git) = (Rig::start().await, GitServer::start());
    commit_base(&git, "a", "1");
    git.git(&["branch", "release"]);
    git.require_basic_auth("user", "hunter2");
    let url = git.url().replace("://", "://user:hunter2@");
    let app = use_base(&rig, "app", &format!("{url}//base?ref=release"), "1h").await;
    rig.live_when(&config_map("a", "1"), |_| true).await;

    git.git(&["branch", "--delete", "release"]);
    app.reconcile().await;
    assert!(!app.failure("BuildFailed", "no reference 'release'").await.contains("hunter2"));
    assert!(rig.live(&config_map("a", "1")).await.is_some());

    git.git(&["branch", "release"]);
    app.status_when(|status| condition(status, "Ready")["status"] == "True").await;
}

#[tokio::test]
async fn no_remote_bases_keeps_builds_off_the_network() {
    let (rig, git) = (Rig::start_with(&["--no-remote-bases=true"], false).await, GitServer::start());
    commit_base(&git, "a", "1");
    for (name, path) in [("base", "//base"), ("file", ".yaml")] {
        let app = use_base(&rig, name, &format!("{}{path}", git.url()), "1h").await;
        app.failure("BuildFailed", "--no-remote-bases").await;
    }
    assert!(git.requests().is_empty());
}
