use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};

use serde_json::json;
use tokio::sync::Notify;

use super::{Files, config_map, names, request, tree};
use crate::kustomize::Limits;
use crate::manifest::{ContentHash, EntryKind, FileTree, MemoryTree};
use crate::render::renderer::BUILD_DEADLINE;
use crate::render::{Error, Rendered, Renderer, Request, Variables};

/// Runs `on_read` before each read, to count it or to inject a fault.
struct Watched<F> {
    files: MemoryTree,
    on_read: F,
}

impl<F: Fn() -> io::Result<()> + Send + Sync> FileTree for Watched<F> {
    fn kind(&self, path: &str) -> Option<EntryKind> {
        self.files.kind(path)
    }

    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        (self.on_read)()?;
        self.files.read(path)
    }

    fn list(&self, path: &str) -> io::Result<Vec<(String, EntryKind)>> {
        self.files.list(path)
    }

    fn content_hash(&self, path: &str) -> io::Result<ContentHash> {
        self.files.content_hash(path)
    }
}

fn watched(files: Files, on_read: impl Fn() -> io::Result<()> + Send + Sync + 'static) -> Arc<dyn FileTree> {
    Arc::new(Watched { files: tree(files), on_read })
}

fn unreadable(files: Files) -> Arc<dyn FileTree> {
    watched(files, || Err(io::Error::other("bad disk")))
}

/// A read notifies, and then waits at the barrier.
fn gated(files: Files) -> (Arc<dyn FileTree>, Arc<Notify>, Arc<Barrier>) {
    let (has_started, gate) = (Arc::new(Notify::new()), Arc::new(Barrier::new(2)));
    let (start, wait) = (has_started.clone(), gate.clone());
    let on_read = move || {
        start.notify_one();
        wait.wait();
        Ok(())
    };
    (watched(files, on_read), has_started, gate)
}

async fn render(renderer: &Renderer, tree: Arc<dyn FileTree>) -> Result<Arc<Rendered>, Error> {
    let spec = json!({"path": "app", "components": ["../extra"], "ignoreMissingComponents": true});
    renderer.render("team/app", tree, &request(spec)).await
}

async fn render_files(renderer: &Renderer, files: Files<'_>) -> Arc<Rendered> {
    render(renderer, Arc::new(tree(files))).await.unwrap()
}

fn renderer() -> Renderer {
    Renderer::new(Limits::default())
}

#[tokio::test]
async fn a_revision_that_changes_only_other_files_is_not_built() {
    let (renderer, a) = (renderer(), config_map("a"));
    let root = ("app/kustomization.yaml", "resources: [a.yaml]");
    let first = render_files(&renderer, &[root, ("app/a.yaml", &a), ("other/b.yaml", "1")]).await;
    let next = unreadable(&[root, ("app/a.yaml", &a), ("other/b.yaml", "2"), ("app/unlisted.yaml", "")]);
    assert!(Arc::ptr_eq(&first, &render(&renderer, next).await.unwrap()));
}

#[tokio::test]
async fn a_build_is_skipped_only_if_the_variables_are_the_same_too() {
    let (renderer, text) = (renderer(), config_map("${name}"));
    let files = [("a.yaml", &*text)];
    let render = async |tree, name: &str| {
        let mut variables = Variables::default();
        variables.define("name", name.as_bytes(), false);
        renderer.render("", tree, &Request { variables: Some(variables), ..Request::default() }).await
    };
    let first = render(Arc::new(tree(&files)), "a").await.unwrap();
    assert!(Arc::ptr_eq(&first, &render(unreadable(&files), "a").await.unwrap()));
    assert_eq!(names(&render(Arc::new(tree(&files)), "b").await.unwrap()), ["b"]);
}

#[tokio::test]
async fn a_change_to_anything_that_the_build_looked_at_is_built() {
    let [a, b] = ["a", "b"].map(config_map);
    let before = ("app/sub/a.yaml", &*a);
    let component = "kind: Component\nnamePrefix: extra-";
    let revisions: [(Files, &[&str]); 6] = [
        (&[("app/sub/a.yaml", &b)], &["b"]),
        (&[before, ("app/sub/b.yaml", &b)], &["a", "b"]),
        (&[("app/sub/a.txt", &a)], &[]),
        (&[before, ("app/kustomization.yaml", "resources: []")], &[]),
        (&[before, ("app/sub/kustomization.yml", "resources: []")], &[]),
        (&[before, ("extra/kustomization.yaml", component)], &["extra-a"]),
    ];
    let renderer = renderer();
    for (files, expected) in revisions {
        assert_eq!(names(&*render_files(&renderer, &[before]).await), ["a"]);
        assert_eq!(names(&*render_files(&renderer, files).await), expected, "{files:?}");
    }
}

#[tokio::test]
async fn a_shared_base_is_an_input_of_every_key_that_uses_it() {
    let renderer = renderer();
    for name in ["old", "new"] {
        let files: Arc<dyn FileTree> = Arc::new(tree(&[("base.yaml", &config_map(name))]));
        for key in ["one", "two"] {
            assert_eq!(
                names(&renderer.render(key, files.clone(), &request(json!({}))).await.unwrap()),
                [name]
            );
        }
    }
}

#[tokio::test]
async fn only_a_spec_edit_that_affects_the_output_is_built() {
    let renderer = renderer();
    let files: Arc<dyn FileTree> = Arc::new(tree(&[("a.yaml", &config_map("a"))]));
    let render = async |spec| renderer.render("key", files.clone(), &request(spec)).await.unwrap();
    assert!(Arc::ptr_eq(&render(json!({})).await, &render(json!({"wait": true})).await));
    assert_eq!(names(&*render(json!({"namePrefix": "new-"})).await), ["new-a"]);
}

#[tokio::test]
async fn a_build_with_the_same_result_returns_the_same_arc() {
    let (renderer, a) = (renderer(), config_map("a"));
    let first = render_files(&renderer, &[("app/a.yaml", &a)]).await;
    let commented = render_files(&renderer, &[("app/a.yaml", &format!("# A comment\n{a}"))]).await;
    assert!(Arc::ptr_eq(&first, &commented));
}

#[tokio::test]
async fn a_failure_is_remembered_until_its_cause_changes() {
    let (renderer, broken) = (renderer(), [("app/a.yaml", "[")]);
    assert!(render(&renderer, Arc::new(tree(&[]))).await.unwrap_err().is_path_missing());
    assert!(matches!(render(&renderer, Arc::new(tree(&broken))).await, Err(Error::Build(_))));
    assert!(matches!(render(&renderer, unreadable(&broken)).await, Err(Error::Build(_))));
    assert_eq!(names(&*render_files(&renderer, &[("app/a.yaml", &config_map("a"))]).await), ["a"]);
}

#[tokio::test]
async fn an_io_error_is_transient_and_never_remembered() {
    let (renderer, reads) = (renderer(), AtomicUsize::new(0));
    let fails_once =
        watched(&[("app/a.yaml", &config_map("a"))], move || match reads.fetch_add(1, Ordering::Relaxed) {
            0 => Err(io::Error::other("bad disk")),
            _ => Ok(()),
        });
    let error = render(&renderer, fails_once.clone()).await.unwrap_err();
    assert!(error.is_transient());
    assert_eq!(error.to_string(), r#"cannot read "app/a.yaml" from the source: bad disk"#);
    assert_eq!(names(&render(&renderer, fails_once).await.unwrap()), ["a"]);
}

#[tokio::test]
async fn a_panic_fails_one_render_only() {
    let (renderer, files) = (renderer(), [("app/a.yaml", &*config_map("a"))]);
    assert!(matches!(render(&renderer, watched(&files, || panic!("injected"))).await, Err(Error::Crashed)));
    assert_eq!(names(&*render_files(&renderer, &files).await), ["a"]);
}

#[tokio::test]
async fn the_cache_holds_no_tree_and_lets_go_of_a_forgotten_render() {
    let renderer = renderer();
    let files = Arc::new(tree(&[("app/a.yaml", &config_map("a"))]));
    let rendered = Arc::downgrade(&render(&renderer, files.clone()).await.unwrap());
    assert_eq!((Arc::strong_count(&files), rendered.strong_count()), (1, 1));
    renderer.forget("team/app");
    assert_eq!(rendered.strong_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_build_past_its_deadline_fails_and_a_retry_takes_its_late_result() {
    let (renderer, files) = (renderer(), [("app/kustomization.yaml", "resources: []")]);
    let (slow, has_started, gate) = gated(&files);
    let (outcome, ()) = tokio::join!(render(&renderer, slow), async {
        has_started.notified().await;
        tokio::time::advance(BUILD_DEADLINE * 2).await;
    });
    gate.wait();
    assert!(matches!(outcome, Err(late @ Error::Deadline(_)) if late.is_transient()));
    assert!(render(&renderer, unreadable(&files)).await.is_ok());
}

#[tokio::test]
async fn a_build_that_takes_long_holds_up_no_other() {
    let (renderer, files) = (renderer(), [("app/kustomization.yaml", "resources: []")]);
    let (slow, has_started, gate) = gated(&files);
    let (outcome, ()) = tokio::join!(render(&renderer, slow), async {
        has_started.notified().await;
        let other = Arc::new(tree(&[("a.yaml", &config_map("a"))]));
        assert_eq!(names(&renderer.render("other", other, &request(json!({}))).await.unwrap()), ["a"]);
        gate.wait();
    });
    assert!(outcome.is_ok());
}

#[tokio::test]
async fn objects_that_a_revision_leaves_alone_are_shared_unless_the_spec_changes_them() {
    let (renderer, [a, b, c]) = (renderer(), ["a", "b", "c"].map(config_map));
    let render = async |second: &str, spec| {
        let files = Arc::new(tree(&[("1.yaml", &a), ("2.yaml", second)]));
        renderer.render("key", files, &request(spec)).await
    };
    let (first, second) = (render(&b, json!({})).await.unwrap(), render(&c, json!({})).await.unwrap());
    assert_eq!(names(&second), ["a", "c"]);
    assert_eq!(first.objects[0].json.as_ptr(), second.objects[0].json.as_ptr());

    let labelled = render(&c, json!({"commonMetadata": {"labels": {"team": "blue"}}})).await.unwrap();
    assert_eq!(labelled.objects[0].to_value()["metadata"]["labels"]["team"], "blue");
}
