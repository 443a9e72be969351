//! `diff`, on the working tree of the Git server's repository.

use serde_json::{Value, json};

use super::{Ran, command, run};
use crate::kustomization::rig::*;

/// Makes these objects the whole content of a folder, and commits nothing.
pub fn write(rig: &Rig, folder: &str, objects: &[Value]) {
    let folder = rig.git.work_tree().join(folder);
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("kustomization.yaml"), "resources: [objects.yaml]\n").unwrap();
    std::fs::write(
        folder.join("objects.yaml"),
        String::from_iter(objects.iter().map(|it| format!("---\n{it}\n"))),
    )
    .unwrap();
}

/// As the user whose requests are audited.
pub async fn diff(rig: &Rig, arguments: &str) -> Ran {
    let mut command = command(&rig.cluster.plane.controller_kubeconfig(), &format!("diff {arguments}"));
    command.current_dir(rig.git.work_tree());
    run(command, "").await
}

fn secret(name: &str, key: &str, value: &str) -> Value {
    object("v1", "Secret", name, json!({"stringData": {key: value}}))
}

fn web(image: &str, address: &str) -> Value {
    let containers =
        json!([{"name": "main", "image": image, "env": [{"name": "DATABASE", "value": address}]}]);
    with(deployment("web"), json!({"spec": {"template": {"spec": {"containers": containers}}}}))
}

#[tokio::test]
async fn diff_shows_every_kind_of_change_masks_secrets_by_origin_and_writes_nothing() {
    let mut rig = Rig::start().await;
    let sources = json!([{"kind": "Secret", "name": "variables"}, {"kind": "ConfigMap", "name": "settings"}]);
    let substituting = json!({"force": true, "postBuild": {"substituteFrom": sources}});
    let app = kustomization("app", substituting.clone());
    let reshaped = |value| config_map("reshaped", value);
    let frozen = |value| with(config_map("frozen", value), json!({"immutable": true}));
    let root = |password, size| {
        let handed_on = json!({"postBuild": {"substitute": {"INHERITED": "${TOKEN}"}}});
        vec![
            secret("variables", "PASSWORD", password),
            config_map("settings", size),
            app.clone(),
            kustomization("heir", handed_on),
        ]
    };
    rig.cluster.apply(secret("cluster-wide", "TOKEN", "open-sesame")).await;
    write(&rig, "root", &[root("old-password", "small"), vec![kustomization("old", substituting)]].concat());
    write(
        &rig,
        "old",
        &[
            claim("data"),
            config_map("left-over", "1"),
            namespace("shared"),
            config_map("named-${PASSWORD}", "1"),
            config_map("moved", "${PASSWORD}"),
        ],
    );
    write(&rig, "heir", &[config_map("heir", "plain"), config_map("disinherited", "${INHERITED}")]);
    write(
        &rig,
        "app",
        &[
            web("web:1", "db://${PASSWORD}@db"),
            config_map("sized", "${k}"),
            frozen("1"),
            namespace("team"),
            reshaped("${PASSWORD^^}"),
        ],
    );
    let revision = rig.commit(&[]).await;
    rig.create(
        "root",
        json!({"postBuild": {"substituteFrom": [{"kind": "Secret", "name": "cluster-wide"}]}}),
    )
    .await;
    for name in ["root", "app", "old", "heir"] {
        rig.app(name).ready_at(&revision).await;
    }
    rig.cluster.apply(inside("team", switched(config_map("kept", "1"), "prune", "disabled"))).await;
    rig.cluster.apply(inside("shared", switched(config_map("kept", "1"), "prune", "disabled"))).await;
    rig.controller.kill();
    rig.requests();
    diff(&rig, ".").await.says(0, &["No changes, in 4 looked at."]);

    write(&rig, "root", &[root("new-password", "large"), vec![kustomization("new", json!({}))]].concat());
    std::fs::remove_dir_all(rig.git.work_tree().join("old")).unwrap();
    let unborn = [
        namespace("fresh"),
        inside("fresh", config_map("first", "1")),
        widget_crd(&[("v1", true)]),
        widget("v1", "w"),
    ];
    write(&rig, "new", &[&unborn[..], &[claim("data"), config_map("moved", "plain")]].concat());
    write(&rig, "heir", &[config_map("heir", "${INHERITED}")]);
    write(
        &rig,
        "app",
        &[web("web:2", "db://nobody@db"), config_map("sized", "${k}"), frozen("2"), reshaped("plain")],
    );
    diff(&rig, ".").await.says(
        1,
        &[
            "containers[main].env[DATABASE].value\n-     ***\n+     ***\n",
            "containers[main].image\n-     web:1\n+     web:2\n",
            "~ change ConfigMap/default/sized\n    data.k\n-     ***\n+     large\n",
            "~ change ConfigMap/default/heir\n    data.k\n-     ***\n+     ***\n",
            "~ change Secret/default/variables\n    data.PASSWORD\n-     ***\n+     ***\n",
            "! recreate ConfigMap/default/frozen: an immutable field changes\n    data.k\n-     ***\n+     2\n",
            "! hold Namespace/team: it would take along ConfigMap/team/kept, which is protected",
            "Kustomization/default/new (new)",
            "+ create ConfigMap/fresh/first: not checked",
            "+ create Widget/default/w: not checked",
            "= release Namespace/shared: it would take along ConfigMap/shared/kept",
            "Kustomization/default/old (deleted)\n",
            "- prune ConfigMap/default/left-over\n",
            "- prune ConfigMap/default/named-***\n",
            "~ change ConfigMap/default/moved\n    data.k\n-     ***\n+     ***\n",
            "~ change ConfigMap/default/reshaped\n    data.k\n-     ***\n+     plain\n",
            "> hand over PersistentVolumeClaim/default/data: to Kustomization/default/new",
        ],
    );
    for format in ["text", "json", "yaml", "markdown"] {
        let Ran { out, remarks, .. } = diff(&rig, &format!(". -o {format}")).await.says(1, &["web:2"]);
        for leak in ["-password", "OLD-PASSWORD", "open-sesame", "b2xkLXBhc3N3b3Jk", "bmV3LXBhc3N3b3Jk"] {
            assert!(!out.contains(leak) && !remarks.contains(leak), "{out}");
        }
    }
    let only = diff(&rig, ". app -- --prune-holds=false")
        .await
        .says(1, &["- prune Namespace/team", "in 1 of 1 looked at"]);
    assert!(!only.out.contains("Kustomization/default/root"));
    write(&rig, "root", &[kustomization("heir", json!({}))]);
    write(&rig, "heir", &[config_map("disinherited", "plain")]);
    let mut requests = rig.requests();
    diff(&rig, ". heir")
        .await
        .says(1, &["ConfigMap/default/disinherited\n    data.k\n-     ***\n+     ***\n"]);
    // One object is not worth a list of what all Kustomizations manage.
    let of_one = rig.requests();
    let lists_of = |resource| of_one.iter().filter(|it| it.verb == "list" && it.resource == resource).count();
    assert_eq!(["kustomizations", "configmaps"].map(lists_of), [1, 0]);
    requests.extend(of_one);
    // Its folder is still there, and its parent deletes it.
    diff(&rig, ". app").await.says(1, &["- prune Kustomization/default/app", "default/app (deleted)"]);
    write(&rig, "root", &root("new-password", "large"));
    requests.extend(rig.requests());
    let writes =
        requests.into_iter().filter(|it| !it.dry_run && !["get", "list", "watch"].contains(&&*it.verb));
    assert_eq!(Vec::from_iter(writes), []);

    write(
        &rig,
        "app",
        &[
            inside("nowhere", config_map("lost", "1")),
            with(config_map("odd", "1"), json!({"data": {"${PASSWORD}!": "1"}})),
        ],
    );
    let refused = diff(&rig, ". app")
        .await
        .says(2, &[r#"namespaces "nowhere" not found"#, "ConfigMap/default/odd dry-run failed"]);
    assert!(!refused.out.contains("-password"), "{}", refused.out);
    std::fs::write(rig.git.work_tree().join("app/objects.yaml"), "kind: [").unwrap();
    diff(&rig, ". app").await.says(2, &["! error: kustomize build failed", "objects.yaml"]);
    diff(&rig, ". nobody").await.says(2, &["no Kustomization named nobody builds from this folder"]);

    the_folder_stands_in_for_the_source_that_it_is_a_clone_of(&rig).await;
    a_rehearsing_client_refuses_to_write(&rig).await;
}

/// A check may want to write, as when it migrates managed fields.
async fn a_rehearsing_client_refuses_to_write(rig: &Rig) {
    use lockstep::cluster::{Cluster, Error, Key, Kind, Patch};
    let client = Cluster::new(rig.cluster.objects().client()).client.rehearsing();
    let kind = Kind::namespaced::<k8s_openapi::api::core::v1::ConfigMap>();
    let (key, change) = (Key::new(NS, "sized"), config_map("sized", "other"));
    let patched = client.patch::<Value>(&kind, &key, "test", Patch::Merge(&change)).await;
    let created = client.create(&kind, NS, config_map("another", "1").to_string().into(), false).await;
    assert!(matches!((patched, created), (Err(Error::Rehearsal), Err(Error::Rehearsal))));
}

async fn the_folder_stands_in_for_the_source_that_it_is_a_clone_of(rig: &Rig) {
    let other = json!({"spec": {"url": "https://example.invalid/other", "interval": "1h"}});
    rig.cluster.apply(object(SOURCE_API, "GitRepository", "other", other)).await;
    rig.create("foreign", json!({"sourceRef": {"name": "other"}})).await;
    rig.git.git(&["reset", "--hard"]);
    rig.git.git(&["clean", "-fd"]);
    diff(rig, ".").await.says(2, &["--source: GitRepository/default/other, GitRepository/default/repo"]);
    diff(rig, ". --source repo").await.says(0, &["in 4 looked at"]);
    rig.git.git(&["remote", "add", "origin", &format!("{}.git", rig.git.url())]);
    diff(rig, "app").await.says(0, &["in 4 looked at"]);

    rig.app("root").patch(json!({"spec": {"serviceAccountName": "powerless"}})).await;
    diff(rig, ". root").await.says(2, &["system:serviceaccount:default:powerless"]);
    diff(rig, ". root --no-impersonation").await.says(0, &["No changes"]);
}
