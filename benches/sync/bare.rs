//! A client that sends only the requests that no safe controller can do without, all prepared beforehand.

use std::time::Duration;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use lockstep::api::Time;
use lockstep::api::names::{APPLY_MANAGER, FINALIZER, OWNER_NAME_LABEL, OWNER_NAMESPACE_LABEL};
use lockstep::kustomize;
use lockstep::manifest::{MemoryTree, Object};
use lockstep::sandbox::ROOT;
use serde_json::{Value, json};

use crate::common::meter::Meter;
use crate::repository::Files;
use crate::results::{Results, Step};
use crate::rig::{Rig, kustomizations_path};
use crate::workload::Workload;
use crate::{Input, Options, Result, Scenario};

/// Enough to keep the server busy.
const IN_FLIGHT: usize = 32;

type Request = http::Request<Vec<u8>>;
/// The requests for one Kustomization: stages in order, each of requests that may go at once.
type Script = Vec<Vec<Request>>;

/// The objects of one Kustomization, each with its path in the API.
struct Build<'a> {
    name: &'a str,
    objects: Vec<(String, Object)>,
}

/// It covers only the plain inputs, and only first syncs, commits and restarts.
pub async fn measure(options: &Options, workload: &Workload, results: &mut Results) -> Result {
    if !matches!(workload.input, Input::Apps | Input::Large) {
        return Ok(());
    }
    let mut rig = Rig::start(workload).await?;
    let mut meter =
        Meter::new(std::process::id(), vec![rig.plane.audit_log()?], rig.managed_resources().await?);
    let mut play = async |rig: &mut Rig<'_>, step, scripts: Result<Vec<Script>>| {
        let client = Client::try_from(rig.plane.controller_config().await?)?;
        let scripts = scripts?;
        // Opening connections is not among the unavoidable requests.
        try_join_all((0..IN_FLIGHT).map(|_| client.apiserver_version())).await?;
        meter.until_quiet(Duration::ZERO).await?;
        meter.restart()?;
        if step == Step::Commit {
            rig.source.publish().await?;
        }
        send(&client, scripts).await?;
        results.add_cost(workload.work(step), meter.finish(rig.all_ready().await?).await?);
        rig.check_cluster().await
    };

    let mut builds = build_all(&rig, workload, workload.files.clone()).await?;
    let scripts = builds.iter().map(|build| build.first_sync(&rig.revision)).collect();
    play(&mut rig, Step::FirstSync, scripts).await?;
    if options.scenarios.contains(&Scenario::Commit) {
        let files = workload.files.clone().into_iter().chain(rig.commit_release().await?).collect();
        let before = std::mem::replace(&mut builds, build_all(&rig, workload, files).await?);
        let scripts = builds.iter().zip(&before).map(|(build, before)| build.commit(before, &rig.revision));
        let scripts = scripts.collect();
        play(&mut rig, Step::Commit, scripts).await?;
    }
    if options.scenarios.contains(&Scenario::Restart) {
        let scripts = builds.iter().map(|build| Ok(vec![applies(&build.objects, true)?])).collect();
        play(&mut rig, Step::Restart, scripts).await?;
    }
    Ok(())
}

async fn send(client: &Client, scripts: Vec<Script>) -> kube::Result<()> {
    let each = IN_FLIGHT.div_ceil(scripts.len());
    let runs = stream::iter(scripts).map(async |script| {
        for stage in script {
            let answers = stream::iter(stage).map(|request| client.request_text(request));
            answers.buffer_unordered(each).map_ok(drop).try_collect::<()>().await?;
        }
        Ok(())
    });
    runs.buffer_unordered(IN_FLIGHT).try_collect().await
}

async fn build_all<'a>(rig: &Rig<'_>, workload: &'a Workload, files: Files) -> Result<Vec<Build<'a>>> {
    let (tree, mut builds) = (MemoryTree::from_iter(files), Vec::new());
    for name in workload.kustomizations.keys() {
        let mut objects = Vec::new();
        for resource in kustomize::build(&tree, name, &kustomize::Options::default())? {
            let mut value = resource.to_value()?;
            value["metadata"]["labels"][OWNER_NAME_LABEL] = name.as_str().into();
            value["metadata"]["labels"][OWNER_NAMESPACE_LABEL] = ROOT.into();
            let (object, api_version) =
                (Object::new(&value)?, value["apiVersion"].as_str().unwrap_or_default());
            let collection = rig.collection(api_version, &object.id.kind, &object.id.namespace).await?;
            objects.push((format!("{collection}/{}", object.id.name), object));
        }
        builds.push(Build { name, objects });
    }
    Ok(builds)
}

impl Build<'_> {
    fn first_sync(&self, revision: &str) -> Result<Script> {
        let entries =
            self.objects.iter().map(|(_, it)| json!({"id": it.id.to_inventory_id(), "v": it.version}));
        let mut script = vec![
            self.merge("", json!({"metadata": {"finalizers": [FINALIZER]}}))?,
            self.merge("/status", json!({"status": {"inventory": {"entries": Value::from_iter(entries)}}}))?,
        ];
        // No dry-run passes before its Namespace exists.
        for is_namespace in [true, false] {
            let stage = self.objects.iter().filter(|(_, it)| it.id.namespace.is_empty() == is_namespace);
            script.extend([applies(stage.clone(), true)?, applies(stage, false)?]);
        }
        script.push(self.ready(revision)?);
        Ok(script)
    }

    fn commit(&self, before: &Self, revision: &str) -> Result<Script> {
        let changed =
            self.objects.iter().zip(&before.objects).filter(|(new, old)| new != old).map(|(new, _)| new);
        Ok(vec![applies(changed.clone(), true)?, applies(changed, false)?, self.ready(revision)?])
    }

    fn ready(&self, revision: &str) -> Result<Vec<Request>> {
        let ready = json!({
            "type": "Ready", "status": "True", "reason": "ReconciliationSucceeded",
            "message": format!("Applied revision: {revision}"), "lastTransitionTime": Time::now(),
        });
        let status = json!({"observedGeneration": 1, "lastAppliedRevision": revision, "conditions": [ready]});
        self.merge("/status", json!({"status": status}))
    }

    fn merge(&self, subresource: &str, patch: Value) -> Result<Vec<Request>> {
        let uri = format!("{}/{}{subresource}", kustomizations_path(), self.name);
        Ok(vec![patch_request(uri, "application/merge-patch+json", patch.to_string().into())?])
    }
}

fn applies<'a>(
    objects: impl IntoIterator<Item = &'a (String, Object)>,
    is_dry: bool,
) -> Result<Vec<Request>> {
    let query = format!("fieldManager={APPLY_MANAGER}&force=true{}", if is_dry { "&dryRun=All" } else { "" });
    let apply = |(path, object): &(String, Object)| {
        patch_request(format!("{path}?{query}"), "application/apply-patch+yaml", object.json.to_vec())
    };
    objects.into_iter().map(apply).collect()
}

fn patch_request(uri: String, content_type: &str, body: Vec<u8>) -> Result<Request> {
    Ok(http::Request::patch(uri).header(http::header::CONTENT_TYPE, content_type).body(body)?)
}
