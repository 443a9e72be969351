//! Sparse checkouts and includes, when they cannot be done and when they change.

use super::*;

#[tokio::test]
async fn an_include_is_awaited_followed_and_never_left_out() {
    let (cluster, git, other) = (Cluster::start().await, GitServer::start(), GitServer::start());
    let _controller = start_controller(&cluster, &[]);
    let commit = git.commit(&[("apps/a", Some("a")), ("docs/b", Some("b"))]);
    other.commit(&[("base/c", Some("1"))]);
    let include = json!([{"repository": {"name": "library"}, "fromPath": "base"}]);
    let fields = json!({"include": include, "sparseCheckout": ["apps"]});
    let repository = Repository::create(&cluster, "apps", &git.url(), fields).await;
    let waiting = repository.with_reason("NotFound").await;
    assert!(condition(&waiting, "IncludeUnavailable")["status"] == "True" && waiting["artifact"].is_null());

    let library = Repository::create(&cluster, "library", &other.url(), json!({})).await;
    let first = repository.at_commit(&commit).await;
    assert_eq!(files(&first).await, ["apps", "library"]);
    assert_eq!((&first["observedInclude"], &first["observedSparseCheckout"]), (&include, &json!(["apps"])));

    other.commit(&[("base/c", Some("2"))]);
    let included = library.reconcile().await["artifact"].take();
    let is_followed =
        async || Some(repository.reconcile().await).filter(|it| it["includedArtifacts"][0] == included);
    let second = eventually("the new include", is_followed).await["artifact"].take();
    assert!(
        second["revision"] == first["artifact"]["revision"]
            && second["digest"] != first["artifact"]["digest"]
    );
    assert_eq!(git.packs_requested(), 1);

    other.commit(&[("base/c", None)]);
    library.reconcile().await;
    let is_refused = async || {
        Some(repository.reconcile().await).filter(|it| condition(it, "Ready")["reason"] == "CopyFailure")
    };
    assert_eq!(eventually("the copy to fail", is_refused).await["artifact"], second);

    repository.patch(json!({"include": null, "sparseCheckout": ["apps", "absent"]})).await;
    let missing = repository.reconcile().await;
    assert_eq!(
        (&condition(&missing, "FetchFailed")["reason"], &missing["artifact"]),
        (&json!("GitOperationFailed"), &second)
    );
    let whole = repository.edit(json!({"sparseCheckout": null})).await;
    assert!(files(&whole).await == ["apps", "docs"] && whole["includedArtifacts"].is_null());
}
