//! The work whose cost is measured. Each checks the cluster afterwards, so that doing less cannot win.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::time::sleep;

use crate::common::meter::{Cost, Meter};
use crate::repository::{KINDS, NETWORK_FILE, file};
use crate::rig::{Rig, SYNC_DEADLINE};
use crate::workload::Workload;
use crate::{Controller, Input, Result};

pub struct Run<'a> {
    controller: &'a Controller,
    meter: Meter,
    pub rig: Rig<'a>,
}

impl<'a> Run<'a> {
    /// From the start of the controller's process.
    pub async fn first_sync(workload: &'a Workload, controller: &'a Controller) -> Result<(Self, Cost)> {
        let mut rig = Rig::start(workload).await?;
        let meter = rig.spawn(controller).await?;
        let mut run = Self { controller, meter, rig };
        let cost = run.finish().await?;
        Ok((run, cost))
    }

    /// From announcing the new artifact.
    pub async fn commit(&mut self) -> Result<Cost> {
        self.rig.commit_release().await?;
        self.publish().await
    }

    pub async fn prune(&mut self) -> Result<Cost> {
        self.rig.commit(&file(NETWORK_FILE, "# Removed.\n")).await?;
        for (api_version, kind) in &KINDS[..2] {
            let count = self.rig.census.0.entry((api_version.to_string(), kind.to_string())).or_default();
            *count -= self.rig.workload.apps as usize;
        }
        self.publish().await
    }

    /// From the start of the new process, until the server has also seen a dry-run of every object.
    pub async fn restart(&mut self) -> Result<Cost> {
        self.meter = self.rig.spawn(self.controller).await?;
        let (mut verified, expected) = (HashSet::new(), self.rig.census.total());
        let deadline = Instant::now() + SYNC_DEADLINE;
        while verified.len() < expected {
            sleep(Duration::from_millis(5)).await;
            let dry_runs = self.meter.new_requests()?.iter().filter(|it| it.dry_run && it.code < 300);
            verified.extend(dry_runs.map(|it| it.uri.split('?').next().map(String::from)));
            self.rig.ensure_running()?;
            if Instant::now() > deadline {
                return Err(format!("only {} of {expected} objects were verified", verified.len()).into());
            }
        }
        self.finish().await
    }

    /// While the driver creates them.
    pub async fn crowd(&mut self, count: u32) -> Result<Cost> {
        let text = "key = value\n".repeat(20);
        let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
        let mut kinds = Vec::new();
        for (api_version, kind, field, content) in [
            ("v1", "ConfigMap", "data", json!({"settings": text})),
            ("v1", "Secret", "stringData", json!({"settings": text})),
            ("v1", "ServiceAccount", "automountServiceAccountToken", json!(false)),
            ("rbac.authorization.k8s.io/v1", "Role", "rules", rules),
        ] {
            kinds.push((self.rig.collection(api_version, kind, "default").await?, field, content));
        }
        let client = self.rig.objects().client();
        self.meter.restart()?;
        let creates =
            stream::iter(kinds.iter().cycle().zip(0..count)).map(async |((path, field, content), n)| {
                let body = json!({"metadata": {"name": format!("unmanaged-{n}")}, *field: content});
                let request =
                    http::Request::post(path).header(http::header::CONTENT_TYPE, "application/json");
                Result::<_>::Ok(client.request_text(request.body(body.to_string().into())?).await.map(drop)?)
            });
        creates.buffer_unordered(32).try_collect::<()>().await?;
        self.finish().await
    }

    pub async fn rest(&mut self, seconds: u64) -> Result<Cost> {
        let mut specs = self.rig.workload.kustomizations.clone();
        specs.values_mut().for_each(|spec| spec["interval"] = "10s".into());
        self.rig.apply_kustomizations(specs).await?;
        // A controller that cannot keep up is never Ready everywhere at once, so ask one by one.
        for name in self.rig.workload.kustomizations.keys() {
            let taken =
                self.rig.kustomizations.until_one(SYNC_DEADLINE, name, |k| k.has_applied(&self.rig.revision));
            taken.await.ok_or("the shorter interval was not taken up")?;
        }
        self.meter.until_quiet(Duration::from_secs(2)).await?;
        self.meter.restart()?;
        sleep(Duration::from_secs(seconds)).await;
        let cost = self.meter.cut_off(Instant::now())?;
        self.rig.check_cluster().await?;
        Ok(cost)
    }

    async fn publish(&mut self) -> Result<Cost> {
        self.meter.restart()?;
        self.rig.source.publish().await?;
        self.finish().await
    }

    /// Until every Kustomization is Ready at the current revision.
    async fn finish(&mut self) -> Result<Cost> {
        let cost = self.meter.finish(self.rig.all_ready().await?).await?;
        self.rig.check_cluster().await?;
        let mut patches = cost.managed_requests.iter().filter(|it| it.verb == "patch");
        if self.rig.workload.input == Input::Impersonation && patches.any(|it| it.impersonated_user.is_none())
        {
            return Err("an object was applied with the controller's own rights".into());
        }
        Ok(cost)
    }
}
