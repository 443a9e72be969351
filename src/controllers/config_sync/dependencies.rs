//! The two annotations by which one object depends on another.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use crate::manifest::yaml::{self, Dialect, Limits};
use crate::manifest::{ObjectId, split_api_version};
use crate::sync::{Dependencies, Mutation, Prerequisites};

const DEPENDS_ON: &str = "config.kubernetes.io/depends-on";
const MUTATIONS: &str = "config.kubernetes.io/apply-time-mutation";

/// For deleting. A source with no namespace is either cluster-scoped or beside its target.
pub fn read(id: &ObjectId, metadata: &Value) -> Dependencies {
    let Prerequisites { mut dependencies, mutations } = as_written(metadata);
    for Mutation { source, .. } in mutations {
        let beside = source
            .namespace
            .is_empty()
            .then(|| ObjectId { namespace: id.namespace.clone(), ..source.clone() });
        dependencies.targets.extend([source].into_iter().chain(beside));
    }
    dependencies
}

/// The sources of mutations are not among its targets. What can be read of a malformed annotation still counts.
pub fn as_written(metadata: &Value) -> Prerequisites {
    let annotation = |key: &str| metadata["annotations"][key].as_str();
    let (mut dependencies, mut seen) = (Dependencies::default(), HashSet::new());
    for text in annotation(DEPENDS_ON).into_iter().flat_map(|list| list.split(',')).map(str::trim) {
        let problem = match reference(text) {
            Some(target) if seen.insert(text) => {
                dependencies.targets.push(target);
                continue;
            }
            Some(_) => "is repeated",
            None => "is neither group/Kind/name nor group/namespaces/namespace/Kind/name",
        };
        dependencies.problem = Some(format!("in annotation {DEPENDS_ON}, {text:?} {problem}"));
    }
    let mutations = annotation(MUTATIONS).map_or(Ok(Vec::new()), mutations).unwrap_or_else(|cause| {
        dependencies.problem = Some(format!("cannot read annotation {MUTATIONS}: {cause}"));
        Vec::new()
    });
    Prerequisites { dependencies, mutations }
}

fn reference(text: &str) -> Option<ObjectId> {
    match text.split('/').collect::<Vec<_>>()[..] {
        [group, kind, name] => Some(ObjectId::new(group, kind, "", name)),
        [group, "namespaces", namespace, kind, name] => Some(ObjectId::new(group, kind, namespace, name)),
        _ => None,
    }
}

fn mutations(text: &str) -> Result<Vec<Mutation>, Box<dyn std::error::Error>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Written {
        source_ref: Source,
        #[serde(default)]
        source_path: String,
        #[serde(default)]
        target_path: String,
        #[serde(default)]
        token: String,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Source {
        kind: String,
        name: String,
        #[serde(default)]
        group: String,
        #[serde(default)]
        api_version: String,
        #[serde(default)]
        namespace: String,
    }
    let mut mutations = Vec::new();
    for document in yaml::to_values(text.as_bytes(), Dialect::Yaml11, Limits::default())? {
        for Written { source_ref: it, source_path, target_path, token } in
            serde_json::from_value::<Option<Vec<_>>>(document)?.unwrap_or_default()
        {
            let (group, version) =
                if it.group.is_empty() { split_api_version(&it.api_version) } else { (&*it.group, "") };
            let source = ObjectId::new(group, &it.kind, &it.namespace, &it.name);
            mutations.push(Mutation {
                source,
                source_version: version.into(),
                source_path,
                target_path,
                token,
            });
        }
    }
    Ok(mutations)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read_one(key: &str, text: &str) -> (Vec<String>, Option<String>) {
        let read = read(&ObjectId::new("", "Pod", "own", "a"), &json!({"annotations": {key: text}}));
        (read.targets.iter().map(|id| format!("{} {id}", id.group)).collect(), read.problem)
    }

    #[test]
    fn both_annotations_name_dependencies() {
        let listed = read_one(DEPENDS_ON, "/namespaces/a/Secret/b, storage.k8s.io/StorageClass/c\n");
        assert_eq!(listed, (vec![" Secret/a/b".into(), "storage.k8s.io StorageClass/c".into()], None));
        let mutations = "- sourceRef: {apiVersion: apps/v1, kind: Deployment, name: b}\n  sourcePath: $.a\n\
                         - sourceRef: {group: batch, apiVersion: x/v1, kind: Job, namespace: n1, name: c}";
        assert_eq!(
            read_one(MUTATIONS, mutations).0,
            ["apps Deployment/b", "apps Deployment/own/b", "batch Job/n1/c"]
        );
    }

    #[test]
    fn a_malformed_annotation_is_named_and_its_sound_part_still_counts() {
        for (key, text, targets, problem) in [
            (DEPENDS_ON, "/Namespace/a,Secret/b", 1, r#""Secret/b" is neither"#),
            (DEPENDS_ON, "/spaces/a/Secret/b", 0, "is neither"),
            (DEPENDS_ON, "/Namespace/a, /Namespace/a", 1, "is repeated"),
            (MUTATIONS, "- sourceRef: {kind: Job}", 0, "missing field `name`"),
            (MUTATIONS, "[", 0, "cannot read annotation"),
        ] {
            let (found, said) = read_one(key, text);
            assert!(found.len() == targets && said.as_ref().unwrap().contains(problem), "{text}: {said:?}");
        }
    }
}
