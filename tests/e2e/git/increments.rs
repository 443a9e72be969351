//! What is kept between fetches, submodules and version ranges.

use super::*;

fn noise(bytes: usize) -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(bytes).collect()
}

/// Returns the files, and the bytes of the answers that held packs.
async fn follow(server: &GitServer, kept: &Kept, reference: Reference) -> (Vec<u8>, usize) {
    let before = server.pack_bytes();
    let snapshot = send(Request { kept: kept.clone(), ..request(&server.url(), &[], reference) }).await;
    (tarball(&snapshot.unwrap().unwrap()), server.pack_bytes() - before)
}

fn checkout(server: &GitServer) -> Vec<u8> {
    let mut bytes = Vec::new();
    pack_folder(&server.work_tree(), &PackOptions::default(), &mut bytes).unwrap();
    bytes
}

#[tokio::test]
async fn a_new_commit_fetches_only_what_is_new_whatever_became_of_the_history() {
    for server in both_protocols() {
        let (kept, large, added) = (Kept::default(), noise(40_000), noise(40_000));
        let costs = async |reference, range: std::ops::Range<usize>| {
            let (files, bytes) = follow(&server, &kept, reference).await;
            assert!(files == checkout(&server) && range.contains(&bytes), "{bytes} bytes, not {range:?}");
        };
        server.commit(&[("old/large", Some(&large)), ("small", Some("1"))]);
        costs(main_branch(), 25_000..40_000).await;
        costs(main_branch(), 0..1).await;
        server.commit(&[("new/large", Some(&added))]);
        costs(main_branch(), 25_000..40_000).await;
        // Deltas against the first pack, and against what came later.
        server
            .commit(&[("old/large", Some(&format!("{large}!"))), ("new/large", Some(&format!("{added}!")))]);
        server.commit(&[("small", None)]);
        costs(main_branch(), 1..2000).await;
        server.git(&["reset", "--hard", "HEAD~2"]);
        costs(main_branch(), 1..2000).await;

        let pinned_commit = server.commit(&[("small", Some("2"))]);
        server.commit(&[]);
        costs(pinned(&pinned_commit, Some("main")), 1..2000).await;
        server.git(&["tag", "--annotate", "--message=Release", "v1"]);
        costs(Reference::Tag("v1".into()), 1..2000).await;

        // The server no longer knows the commit that we have.
        server.git(&["tag", "--delete", "v1"]);
        server.git(&["reset", "--hard", &server.git(&["commit-tree", "-m", "Start over", "HEAD^{tree}"])]);
        server.git(&["reflog", "expire", "--expire=now", "--all"]);
        server.git(&["gc", "--prune=now"]);
        costs(main_branch(), 50_000..80_000).await;
    }
}

#[tokio::test]
async fn a_kept_commit_must_still_be_in_the_history_of_its_branch() {
    let (server, kept) = (GitServer::start(), Kept::default());
    server.commit(&[]);
    server.git(&["switch", "--create", "side"]);
    let on_side = server.commit(&[("a", Some("side"))]);
    follow(&server, &kept, Reference::Branch("side".into())).await;
    let elsewhere = Request { kept, ..request(&server.url(), &[], pinned(&on_side, Some("main"))) };
    assert!(matches!(send(elsewhere).await, Err(Error::NotInHistory(_))));
}

#[tokio::test]
async fn the_highest_version_wins_and_among_equals_the_latest_commit() {
    for server in both_protocols() {
        let tag = |name: &str, date: &str| {
            server.git_with(&[("GIT_COMMITTER_DATE", date)], &["commit", "--allow-empty", "--message", name]);
            server.git(&["tag", "--annotate", "--message=Release", name]);
            format!("{name}@sha1:{}", server.git(&["rev-parse", "HEAD"]))
        };
        let kept = Kept::default();
        let within = |range: &str| Request {
            kept: kept.clone(),
            ..request(&server.url(), &[], Reference::Versions(range.parse().unwrap()))
        };
        let [_, latest, ..] = [
            ("v1.9.0", "2020-05-01T00:00:00Z"),
            ("1.10.0+a", "2020-04-01T00:00:00Z"),
            ("v1.10.0", "2020-01-01T00:00:00Z"),
            ("v1.11.0-rc.1", "2020-06-01T00:00:00Z"),
            ("v2.0.0", "2020-06-01T00:00:00Z"),
        ]
        .map(|(name, date)| tag(name, date));
        assert_eq!(send(within("1.x")).await.unwrap().unwrap().revision, latest);
        let packs = server.packs_requested();
        assert!(send(Request { known_revision: Some(latest), ..within("1.x") }).await.unwrap().is_none());
        assert_eq!(server.packs_requested(), packs);
        assert_eq!(failure(within(">2")).await, "no tag is in that range");
    }
}

#[tokio::test]
async fn submodules_come_at_their_pinned_commits_and_only_our_own_server_sees_the_password() {
    for server in both_protocols() {
        let (other, kept) = (GitServer::start(), Kept::default());
        server.require_basic_auth("user", "secret");
        let innermost = other.commit(&[("c", Some("inner "))]);
        other.commit(&[("c", Some("too new "))]);
        server.git(&["switch", "--create", "library"]);
        server.commit(&[("b", Some("library "))]);
        let library = server.link_submodule("deep/inner", &other.url(), &innermost);
        server.commit(&[("b", Some("too new "))]);
        server.git(&["switch", "--orphan", "main"]);
        server.commit(&[("z", Some("root"))]);
        server.link_submodule("library", "../repository", &library);

        let login = [("username", "user"), ("password", "secret")];
        let recursive = || Request {
            submodules: true,
            kept: kept.clone(),
            ..request(&server.url(), &login, main_branch())
        };
        assert_eq!(text(&send(recursive()).await.unwrap().unwrap()), "library inner root");
        assert!(other.requests().iter().all(|request| request.authorization.is_none()));

        let (seen, packs) = (other.requests().len(), server.packs_requested());
        server.link_submodule("again", "../repository", &library);
        server.git(&["rm", "--cached", "again"]);
        server.git(&["commit", "--message=Leave a section without a path"]);
        let files = CommitFiles::from(send(recursive()).await.unwrap().unwrap());
        assert_eq!(files.read("library/deep/inner/c").unwrap(), b"inner ");
        assert_eq!((other.requests().len(), server.packs_requested()), (seen, packs + 1));

        let flat =
            CommitFiles::from(send(Request { submodules: false, ..recursive() }).await.unwrap().unwrap());
        assert!(flat.list("library").unwrap_err().to_string().contains("submodules"));
        server.link_submodule("lost", &other.url(), &"1".repeat(40));
        assert!(failure(recursive()).await.starts_with("submodule 'lost': "));
    }
}

#[tokio::test]
async fn a_tree_that_repeats_itself_past_the_file_limit_is_refused() {
    let server = GitServer::start();
    server.commit(&[("a", Some("a"))]);
    for _ in 0..4 {
        let tree = server.git(&["write-tree"]);
        server.git(&["read-tree", "--empty"]);
        ["a/", "b/", "c/"]
            .iter()
            .for_each(|prefix| _ = server.git(&["read-tree", "--prefix", prefix, &tree]));
    }
    server.git(&["commit", "--message=Repeat"]);
    let fetched = Git::new(Limits { files: 100, ..Limits::default() })
        .fetch(request(&server.url(), &[], main_branch()))
        .await;
    assert!(matches!(fetched, Err(Error::TooLarge(LimitExceeded::Files(100)))));
}

#[tokio::test]
async fn long_paths_count_as_several_files() {
    let server = GitServer::start();
    let within = async || {
        Git::new(Limits { files: 50, ..Limits::default() })
            .fetch(request(&server.url(), &[], main_branch()))
            .await
    };
    let fill = |folder: &str| {
        let paths = Vec::from_iter((0..15).map(|number| format!("{folder}/{number}")));
        server.commit(&Vec::from_iter(paths.iter().map(|path| (path.as_str(), Some("")))));
    };
    fill("short");
    assert!(within().await.is_ok());
    fill(&vec!["a".repeat(250); 4].join("/"));
    assert!(matches!(within().await, Err(Error::TooLarge(LimitExceeded::Files(50)))));
}

#[tokio::test]
async fn a_folder_that_gitmodules_does_not_list_is_never_filled() {
    let (server, library) = (GitServer::start(), GitServer::start());
    let commit = library.commit(&[("a", Some("library"))]);
    server.link_submodule("listed", &library.url(), &commit);
    server.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},copy")]);
    server.git(&["commit", "--message=Copy the folder"]);
    let message = failure(Request { submodules: true, ..request(&server.url(), &[], main_branch()) }).await;
    assert!(message.contains("'copy' is at the commit of a submodule"), "{message}");
}
