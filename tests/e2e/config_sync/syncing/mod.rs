//! RootSyncs and RepoSyncs, from a commit to the objects.

mod applying;
mod life;
mod moving;
mod other_family;
mod pruning;
mod sources;
mod tenants;

use super::*;
use crate::kustomization::rig::{REQUESTED_AT, condition, config_map, deployment, namespace, released};

const TOKEN: &str = "configmanagement.gke.io/token";

/// `cascades` makes deleting a Namespace remove it and its objects.
async fn start(cascades: bool) -> Rig {
    let rig = Rig::start_with(&["--controllers=rsync,resource-group", "--cluster-name=east"], cascades).await;
    rig.cluster.create_namespace(SYSTEM).await;
    rig
}

/// Makes these objects the whole content of their folders, in one commit.
fn commit(rig: &Rig, folders: &[(&str, &[Value])]) -> String {
    let files = folders.iter().map(|(folder, objects)| {
        (format!("{folder}/objects.yaml"), String::from_iter(objects.iter().map(|it| format!("---\n{it}\n"))))
    });
    let files = Vec::from_iter(files);
    rig.git.commit(&Vec::from_iter(files.iter().map(|(path, text)| (&**path, Some(&**text)))))
}

/// Those of the controller's writes since the last look that concern single objects, as `verb resource/name`.
fn writes(rig: &Rig) -> Vec<String> {
    let is_own = |resource: &str| ["events", "rootsyncs", "reposyncs", "resourcegroups"].contains(&resource);
    let writes = rig.requests().into_iter().filter(|it| {
        !["get", "list", "watch"].contains(&&*it.verb)
            && !it.dry_run
            && it.code < 300
            && !is_own(&it.resource)
    });
    writes.map(|it| format!("{} {}/{}", it.verb, it.resource, it.name)).collect()
}

fn annotation_of<'a>(object: &'a Value, key: &str) -> &'a Value {
    &object["metadata"]["annotations"][key]
}

/// Lets a RepoSync named `name` do anything in the whole cluster.
async fn empower(rig: &Rig, namespace: &str, name: &str) {
    let account = lockstep::api::config_sync::reconciler_name(namespace, name);
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": SYSTEM}],
    });
    rig.cluster
        .apply(cluster_object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", &account, binding))
        .await;
}

impl<'a> Sync<'a> {
    /// One that syncs the folder of its own name, and fetches only when it is asked to.
    fn of_folder(rig: &'a Rig, namespace: &str, name: &str, spec: Value) -> Self {
        let git =
            json!({"repo": rig.git.url(), "branch": "main", "dir": name, "auth": "none", "period": "1h"});
        Self::describe(
            rig,
            namespace,
            name,
            with(json!({"sourceFormat": "unstructured", "git": git}), spec),
            &[],
        )
    }

    async fn start(rig: &'a Rig, namespace: &str, name: &str, spec: Value) -> Self {
        let sync = Self::of_folder(rig, namespace, name, spec);
        rig.cluster.apply(sync.object.clone()).await;
        sync
    }

    /// Commits the objects, creates their RootSync and waits until it has synced them.
    async fn root(rig: &'a Rig, name: &str, objects: &[Value]) -> Self {
        let commit = commit(rig, &[(name, objects)]);
        let sync = Self::start(rig, SYSTEM, name, json!({})).await;
        sync.synced_at(&commit).await;
        sync
    }

    async fn fetch(&self) {
        self.rig.patch(&self.object, annotation(REQUESTED_AT, &fastrand::u64(..).to_string())).await;
    }

    async fn push(&self, objects: &[Value]) -> String {
        let commit = commit(self.rig, &[(self.object["metadata"]["name"].as_str().unwrap(), objects)]);
        self.fetch().await;
        commit
    }

    async fn update(&self, objects: &[Value]) -> Value {
        self.synced_at(&self.push(objects).await).await
    }

    async fn status_when(&self, check: impl Fn(&Value) -> bool) -> Value {
        self.rig.live_when(&self.object, |live| check(&live["status"])).await["status"].take()
    }

    async fn synced_at(&self, commit: &str) -> Value {
        self.status_when(|status| {
            let syncing = condition(status, "Syncing");
            status["lastSyncedCommit"] == commit
                && syncing["status"] == "False"
                && syncing["errorSummary"] == json!({})
        })
        .await
    }

    async fn working_on(&self, commit: &str) {
        self.status_when(|it| condition(it, "Syncing")["status"] == "True" && it["sync"]["commit"] == commit)
            .await;
    }

    /// Waits until a sync has ended with an error of this stage, code and text.
    async fn error(&self, stage: &str, code: u16, text: &str) -> Value {
        let code = code.to_string();
        let is_it = |error: &Value| {
            let message = error["errorMessage"].as_str().unwrap();
            error["code"] == code && message.starts_with(&format!("KNV{code}: ")) && message.contains(text)
        };
        self.status_when(|status| {
            let syncing = condition(status, "Syncing");
            let is_named = syncing["errorSourceRefs"]
                .as_array()
                .is_some_and(|it| it.contains(&json!(format!("status.{stage}.errors"))));
            syncing["status"] == "False"
                && is_named
                && status[stage]["errors"].as_array().unwrap().iter().any(is_it)
        })
        .await
    }

    /// Waits until a condition is True with this text in its message, and returns that.
    async fn saying(&self, kind: &str, text: &str) -> String {
        let message = |status: &Value| {
            let found = condition(status, kind);
            found["message"]
                .as_str()
                .filter(|it| found["status"] == "True" && it.contains(text))
                .map(String::from)
        };
        message(&self.status_when(|status| message(status).is_some()).await).unwrap()
    }

    /// The names of the members of its inventory, sorted.
    async fn members(&self) -> Vec<String> {
        let group = self.rig.live(&self.inventory).await.unwrap();
        let members = group["spec"]["resources"].as_array().into_iter().flatten();
        let mut names = Vec::from_iter(members.map(|it| it["name"].as_str().unwrap().to_owned()));
        names.sort();
        names
    }

    async fn until_members(&self, want: &[&str]) {
        eventually("the inventory", async || {
            let members = self.members().await;
            (members == want).then_some(()).ok_or(members)
        })
        .await;
    }
}
