//! Reads a folder as Config Sync does: kustomize's output if it has a kustomization file, and otherwise
//! every manifest below it. No object is changed, and one may be there twice.

use serde_json::Value;

use super::error::{Error, Problem};
use super::objects::{MAX_DEPTH, identify, nests_deeper_than};
use super::pipeline::Rendered;
use super::root::{self, kustomization_file, resolve};
use crate::kustomize::{self, KUSTOMIZATION_FILE_NAMES, Limits, Options};
use crate::manifest::{EntryKind, FileTree, Object, yaml};

const LOCAL_CONFIG: &str = "config.kubernetes.io/local-config";
const SKIPPED_NAMES: [&str; 4] = [".git", ".github", ".gitlab", ".gitlab-ci.yml"];
const EXTENSIONS: [&str; 3] = [".yaml", ".yml", ".json"];

/// Where the objects of such a render came from.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Origins {
    /// A path for each object. For kustomize's output, the name that `kustomize build -o` would give.
    pub files: Vec<String>,
    pub is_kustomized: bool,
}

pub fn render(tree: &dyn FileTree, path: &str, options: Options) -> Result<Rendered, Error> {
    let (directory, limits) = (root::directory(tree, path)?, options.limits);
    let mut rendered = Rendered::default();
    let Some(file) = kustomization_file(tree, &directory) else {
        return read_files(tree, &directory, limits, &mut rendered).map(|()| rendered);
    };
    let options = Options { root_kustomization: with_origins(tree, &file, limits.yaml), ..options };
    let built = kustomize::build(tree, &directory, &options)?;
    for (resource, name) in built.iter().zip(kustomize::file_names(&built)) {
        add(&mut rendered, resource.to_value()?, &resolve(&directory, &name).0)?;
    }
    rendered.origins.is_kustomized = true;
    Ok(rendered)
}

/// Config Sync asks for these annotations, so leaving them out would rewrite every object. A file that
/// cannot take the request is left for kustomize to refuse.
fn with_origins(tree: &dyn FileTree, file: &str, limits: yaml::Limits) -> Option<Vec<u8>> {
    let document = yaml::parse_first(&tree.read(file).ok()?, yaml::Dialect::Yaml11, limits).ok()?;
    let mut root = document.to_value(yaml::Dialect::Yaml11).ok()?;
    let fields = root.as_object_mut().filter(|fields| !fields.is_empty())?;
    let wanted = fields.entry("buildMetadata").or_insert(Value::Array(Vec::new())).as_array_mut()?;
    wanted.retain(|it| it != "originAnnotations");
    wanted.push("originAnnotations".into());
    yaml::to_string(&root).ok().map(String::into_bytes)
}

fn read_files(
    tree: &dyn FileTree,
    directory: &str,
    limits: Limits,
    into: &mut Rendered,
) -> Result<(), Error> {
    let (mut pending, mut bytes_read) = (vec![(directory.to_owned(), EntryKind::Directory)], 0);
    while let Some((path, kind)) = pending.pop() {
        let unreadable = |cause| Error::unreadable(&path, &cause);
        let name = path.rsplit('/').next().unwrap_or_default();
        bytes_read += path.len() as u64;
        if kind == EntryKind::Directory {
            let children = tree.list(&path).map_err(unreadable)?.into_iter().rev();
            let wanted = children.filter(|(name, _)| !SKIPPED_NAMES.contains(&&**name));
            pending.extend(wanted.map(|(name, kind)| (resolve(&path, &name).0, kind)));
        } else if KUSTOMIZATION_FILE_NAMES.contains(&name) {
            return Err(Error::NestedKustomization(path));
        } else if EXTENSIONS.iter().any(|extension| name.ends_with(extension)) {
            let text = tree.read(&path).map_err(unreadable)?;
            bytes_read += text.len() as u64;
            let documents = yaml::to_values(&text, yaml::Dialect::Yaml11, limits.yaml);
            for document in
                documents.map_err(|it| Error::RootFile { path: path.clone(), problem: it.into() })?
            {
                add(into, document, &path)?;
            }
        }
        if bytes_read > limits.bytes_read {
            return Err(Error::TooLarge(limits.bytes_read, "bytes"));
        }
        if into.objects.len() > limits.objects {
            return Err(Error::TooLarge(limits.objects as u64, "objects"));
        }
    }
    Ok(())
}

fn add(into: &mut Rendered, mut document: Value, file: &str) -> Result<(), Error> {
    if document["metadata"]["annotations"][LOCAL_CONFIG].as_str().is_some_and(|value| value != "false") {
        return Ok(());
    }
    if document["kind"].is_string()
        && let Some(Value::Array(items)) = document.get_mut("items")
    {
        return items.drain(..).try_for_each(|item| add(into, item, file));
    }
    let in_file = |problem| Error::RootFile { path: file.into(), problem };
    match identify(&document) {
        Err(Error::Object { problem, .. }) => return Err(in_file(problem)),
        _ if nests_deeper_than(&document, MAX_DEPTH) => return Err(in_file(Problem::TooDeep(MAX_DEPTH))),
        _ => {}
    }
    into.objects.push(Object::new(&document).map_err(|it| in_file(Problem::Missing(it.field)))?);
    into.origins.files.push(file.into());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::MemoryTree;

    fn config_map(name: &str) -> String {
        format!(r#"{{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {{"name": "{name}"}}}}"#)
    }

    fn read(files: &[(&str, &str)], limits: Limits) -> Result<Rendered, Error> {
        render(
            &MemoryTree::from_iter(files.iter().copied()),
            "/apps/",
            Options { limits, ..Options::default() },
        )
    }

    #[test]
    fn every_manifest_below_the_folder_is_read_and_lists_are_flattened() {
        let list =
            format!("\u{feff}kind: List\r\nitems: [{}, {}]\r\n---\r\n", config_map("b"), config_map("b"));
        let local = format!("kind: X\nmetadata: {{annotations: {{{LOCAL_CONFIG}: 'true'}}}}");
        let files = [
            ("apps/a.json", &*config_map("a")),
            ("apps/deep/b.yml", &list),
            ("apps/empty.json", ""),
            ("apps/local.yaml", &local),
            ("apps/.github/ci.yaml", "on: push"),
            ("apps/README.md", "["),
            ("other/c.yaml", &config_map("c")),
        ];
        let rendered = read(&files, Limits::default()).unwrap();
        assert_eq!(Vec::from_iter(rendered.objects.iter().map(|it| &*it.id.name)), ["a", "b", "b"]);
        assert_eq!(rendered.origins.files, ["apps/a.json", "apps/deep/b.yml", "apps/deep/b.yml"]);
    }

    #[test]
    fn a_kustomization_is_built_with_origins() {
        let files = [("apps/kustomization.yaml", "resources: [../a.yaml]"), ("a.yaml", &config_map("a"))];
        let options = Options { load_restrictor: kustomize::LoadRestrictor::None, ..Options::default() };
        let rendered = render(&MemoryTree::from_iter(files), "apps", options).unwrap();
        assert_eq!(
            rendered.origins,
            Origins { files: vec!["apps/v1_configmap_a.yaml".into()], is_kustomized: true }
        );
        let annotations = rendered.objects[0].to_value()["metadata"]["annotations"].take();
        assert_eq!(annotations["config.kubernetes.io/origin"], "path: ../a.yaml\n");
    }

    #[test]
    fn what_cannot_be_read_whole_is_an_error_and_never_an_empty_result() {
        let two = format!("{0}\n---\n{0}", config_map("a"));
        for (path, text, want) in [
            ("other/a.yaml", "", "path not found"),
            ("apps/a.yaml", "a: [", "apps/a.yaml: line"),
            ("apps/values.yaml", "replicas: 1", "apps/values.yaml: kind is missing"),
            ("apps/a.yaml", "text", "apps/a.yaml: kind is missing"),
            ("apps/deep/Kustomization", "", "apps/deep/Kustomization"),
            ("apps/kustomization.yaml", "", "is empty"),
            ("apps/kustomization.yaml", "resource: [a.yaml]", "resource"),
            ("apps/kustomization.yaml", "resources: [../../a.yaml]", "kustomize build failed"),
            ("apps/a.yaml", &two, "limit of 1 objects"),
        ] {
            let error = read(&[(path, text)], Limits { objects: 1, ..Limits::default() }).unwrap_err();
            assert!(error.to_string().contains(want), "{path}: {error}");
        }
    }
}
