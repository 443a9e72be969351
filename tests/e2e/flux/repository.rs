//! A repository that manages Flux itself, and uses most of what a Kustomization can do.

use std::fs;
use std::path::Path;

use lockstep::manifest::yaml::{self, Dialect, Limits};
use serde_json::{Value, json};

use super::SYSTEM;
use crate::install::print_install;
use crate::kustomization::rig::*;
use crate::sops::tools::Tools;
use crate::substitution::secret;
use crate::support::{Cluster, GitServer};

pub const FLUX_IMAGE: &str = "example.com/kustomize-controller:v1.9.4";
pub const LOCKSTEP_IMAGE: &str = "example.com/lockstep:0.1.0";
pub const KUSTOMIZATIONS: usize = 6;

const ROOT_FILE: &str = "cluster/flux-system/kustomization.yaml";
const ROOT: &str = "resources: [gotk-components.yaml, gotk-sync.yaml]\n";

const INFRASTRUCTURE: &str = r#"
{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {team: shop}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: tenant}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: tenant, namespace: flux-system}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tenant, namespace: tenant}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: tenant, namespace: flux-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "shop:reader"}
rules: [{apiGroups: [""], resources: [pods], verbs: [get], resourceNames: []}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: shop-aggregate}
aggregationRule: {clusterRoleSelectors: [{matchLabels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}}]}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: shop}, value: 0, globalDefault: false}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: shop}, provisioner: example.com/disk, parameters: {}}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: shop, namespace: tenant}
spec: {hard: {cpu: 0.5, memory: 1024Mi}}
"#;

const WORKLOADS: &str = r#"
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, annotations: {}}
spec:
  replicas: ${replicas}
  paused: false
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}, creationTimestamp: null}
    spec:
      hostNetwork: false
      automountServiceAccountToken: false
      tolerations: []
      volumes: [{name: scratch, emptyDir: {}}, {name: settings, configMap: {name: settings}}]
      initContainers: [{name: prepare, image: web, ports: [{containerPort: 81}]}]
      containers:
        - name: web
          image: web
          args: []
          env: [{name: EMPTY, value: ""}, {name: REGION, value: "${region:=north}"}]
          ports: [{containerPort: 80}]
          resources: {limits: {cpu: 0.5, memory: 1024Mi}}
          readinessProbe: {httpGet: {port: 80}, initialDelaySeconds: 0}
status: {}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {clusterIP: "", selector: {app: web}, ports: [{port: 80, nodePort: 0}, {name: dns, port: 53, protocol: UDP}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: store}
spec:
  serviceName: web
  selector: {matchLabels: {app: store}}
  template: {metadata: {labels: {app: store}}, spec: {containers: [{name: store, image: store}]}}
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
  selector: {matchLabels: {app: agent}}
  template: {metadata: {labels: {app: agent}}, spec: {containers: [{name: agent, image: agent}]}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: migrate}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: migrate, image: web}]}}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: report}
spec:
  schedule: "@daily"
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: report, image: web}]}}}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web}
spec: {maxReplicas: 5, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {maxUnavailable: 0, selector: {matchLabels: {app: web}}}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web}
spec: {defaultBackend: {service: {name: web, port: {number: 80}}}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: deny}, spec: {podSelector: {}, ingress: []}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: plain}, type: "", stringData: {user: shop}}
---
{apiVersion: example.com/v1, kind: Widget, metadata: {name: gear}, spec: {size: 0, ratio: 0.5, tags: [], note: "a\nb\n"}}
"#;

const OVERLAY: &str = "
namespace: shop
resources: [../base]
labels: [{pairs: {tier: production}}]
images: [{name: web, newTag: '1.2'}]
configMapGenerator: [{name: settings, files: [index.html], literals: [colour=blue]}]
patches: [{target: {kind: Service}, patch: '- {op: add, path: /spec/ports/0/name, value: http}'}]
";

fn stream(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{}", yaml::to_string(object).unwrap())).collect()
}

fn child(name: &str, fields: Value) -> Value {
    inside(SYSTEM, kustomization(name, with(json!({"sourceRef": {"name": SYSTEM}}), fields)))
}

fn components(crds: &Path) -> Vec<Value> {
    let files = fs::read_dir(crds).unwrap().map(|entry| entry.unwrap().path());
    let crds = files.filter(|path| path.extension().is_some_and(|it| it == "yaml")).flat_map(|path| {
        yaml::to_values(&fs::read(path).unwrap(), Dialect::Resource, Limits::default()).unwrap()
    });
    let arguments = [
        "--watch-all-namespaces=true",
        "--log-level=info",
        "--log-encoding=json",
        "--enable-leader-election",
        "--leader-election-retry-period=1s",
        "--requeue-dependency=1s",
    ];
    let container = json!({"name": "manager", "image": FLUX_IMAGE, "args": arguments});
    let pod = json!({"spec": {"template": {"spec": {"containers": [container]}}}});
    let account = object("v1", "ServiceAccount", "kustomize-controller", json!({}));
    let controller = [account, with(deployment("kustomize-controller"), pod)].map(|it| inside(SYSTEM, it));
    let labels = json!({"metadata": {"labels": {"app.kubernetes.io/part-of": "flux"}}});
    [namespace(SYSTEM)].into_iter().chain(crds).chain(controller).map(|it| with(it, labels.clone())).collect()
}

pub async fn bootstrap(cluster: &Cluster, git: &GitServer, crds: &Path) {
    let source = json!({"spec": {"url": git.url(), "interval": "1h", "ref": {"branch": "main"}}});
    let sync = [
        inside(SYSTEM, object(SOURCE_API, "GitRepository", SYSTEM, source)),
        child(SYSTEM, json!({"path": "./cluster"})),
    ];
    let after_infrastructure = |fields| with(json!({"dependsOn": [{"name": "infrastructure"}]}), fields);
    let children = [
        child(
            "infrastructure",
            json!({"healthChecks": [{"apiVersion": "v1", "kind": "Namespace", "name": "shop"}]}),
        ),
        child(
            "shop",
            after_infrastructure(json!({
                "path": "./shop/production",
                "commonMetadata": {"labels": {"owner": "shop"}, "annotations": {"contact": "shop@example.com"}},
                "postBuild": {"substitute": {"replicas": "2"}, "substituteFrom": [{"kind": "ConfigMap", "name": "variables"}]},
                "images": [{"name": "store", "newTag": "9"}],
                "patches": [{"target": {"kind": "CronJob"}, "patch": "- {op: add, path: /spec/suspend, value: false}"}],
            })),
        ),
        child(
            "secrets",
            after_infrastructure(
                json!({"targetNamespace": "shop", "decryption": {"provider": "sops", "secretRef": {"name": "age"}}}),
            ),
        ),
        child(
            "tenant",
            after_infrastructure(
                json!({"serviceAccountName": "tenant", "targetNamespace": "tenant", "namePrefix": "our-", "wait": true}),
            ),
        ),
        child(
            "remote",
            json!({
                "kubeConfig": {"secretRef": {"name": "remote"}},
                "targetNamespace": "shop",
                "dependsOn": [{"name": "infrastructure", "readyExpr": "dep.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')"}],
                "ignore": [{"paths": ["/spec/size"], "target": {"kind": "Widget"}}],
                "wait": true,
                "healthCheckExprs": [{"apiVersion": "example.com/v1", "kind": "Widget", "current": "spec.size > 0"}],
            }),
        ),
        inside(SYSTEM, object("v1", "ConfigMap", "variables", json!({"data": {"region": "south"}}))),
    ];
    let tools = Tools::new();
    let key = tools.age_key(&[]);
    let encrypted = tools.encrypted_secret("password", "a long passphrase", &["--age", &key.recipient]);
    let components = stream(&components(crds));
    let files = [
        (ROOT_FILE, ROOT),
        ("cluster/flux-system/gotk-components.yaml", &components),
        ("cluster/flux-system/gotk-sync.yaml", &stream(&sync)),
        ("cluster/children.yaml", &stream(&children)),
        ("infrastructure/objects.yaml", INFRASTRUCTURE),
        ("infrastructure/crds/widget.yaml", &stream(&[widget_crd(&[("v1", true)])])),
        ("shop/base/kustomization.yaml", "resources: [workloads.yaml]\n"),
        ("shop/base/workloads.yaml", WORKLOADS),
        ("shop/production/kustomization.yaml", OVERLAY),
        ("shop/production/index.html", "<h1>Shop</h1>\n"),
        ("secrets/password.yaml", &encrypted),
        ("remote/objects.yaml", &stream(&[widget("v1", "remote"), config_map("remote", "1")])),
        ("tenant/kept.yaml", &stream(&[switched(config_map("kept", "1"), "prune", "disabled")])),
        ("tenant/dropped.yaml", &stream(&[config_map("dropped", "1")])),
    ];
    git.commit(&files.map(|(path, text)| (path, Some(text))));
    for file in ["gotk-components.yaml", "gotk-sync.yaml"] {
        let file = git.work_tree().join("cluster/flux-system").join(file);
        cluster.kubectl(&["apply", "--server-side", "--field-manager=flux", "-f", file.to_str().unwrap()]);
        cluster.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]);
    }
    cluster.apply(inside(SYSTEM, secret("age", json!({"key.agekey": key.identity})))).await;
    // The same server, reached as another cluster would be.
    let kubeconfig = fs::read_to_string(cluster.plane.kubeconfig()).unwrap();
    cluster.apply(inside(SYSTEM, secret("remote", json!({"value": kubeconfig})))).await;
}

/// The steps of `docs/migrating.md`. Returns the commit.
pub fn commit_the_swap(git: &GitServer) -> String {
    git.commit(&[
        ("cluster/flux-system/lockstep.yaml", Some(&print_install(&["flux", "--image", LOCKSTEP_IMAGE]))),
        (ROOT_FILE, Some(&format!("{ROOT}patches:\n  - path: lockstep.yaml\n"))),
    ])
}

/// Changes the Deployment and its generated ConfigMap, adds an object and removes one.
pub fn commit_a_change(git: &GitServer) {
    git.commit(&[
        ("shop/production/index.html", Some("<h1>Sale</h1>\n")),
        ("tenant/dropped.yaml", None),
        ("tenant/added.yaml", Some(&stream(&[config_map("added", "1")]))),
    ]);
}
