//! What is measured. Each wait is for the right status of every member, so that doing less cannot win.

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use lockstep::api::crds;
use lockstep::sandbox::{Audit, ControlPlane, ControlPlaneOptions, Objects, Process, rolled_out_status};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::sleep;

use crate::common::observer::{Named, Observer};
use crate::common::{Controller, Result};
use crate::fleet::{COMMIT, GROUP_API, Group, RESOURCES};
use crate::{Options, Reaction, Results, Work};

const STATUS_DEADLINE: Duration = Duration::from_secs(900);
/// Samples overlap, each with a member of its own, since Config Sync takes half a minute for one.
const SAMPLE_SPACING: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, Deserialize)]
struct Observed {
    metadata: Metadata,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Debug, Deserialize)]
struct Metadata {
    name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    resource_statuses: Vec<Entry>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    status: String,
    source_hash: String,
}

impl Named for Observed {
    fn name(&self) -> &str {
        &self.metadata.name
    }
}

impl Observed {
    fn has_first_status(&self, size: usize) -> bool {
        let entries = &self.status.resource_statuses;
        let is_right = |(index, it): (usize, &Entry)| {
            it.status == Group::first_status(index) && it.source_hash == COMMIT[..7]
        };
        entries.len() == size && entries.iter().enumerate().all(is_right)
    }
}

pub async fn run(options: &Options, controller: &Controller, results: &mut Results) -> Result {
    let groups = |prefix: &str| {
        let group = |n| Group {
            namespace: format!("team-{n}"),
            name: format!("{prefix}-{n}"),
            size: options.members as usize,
        };
        Vec::from_iter((0..options.groups).map(group))
    };
    let (first, others) = (groups("app"), groups("other"));
    let plane =
        ControlPlane::start(ControlPlaneOptions { audit: Audit::Answers, controller_manager: false }).await?;
    let objects = plane.objects();
    objects.install_crds(crds::all().iter().map(Value::to_string)).await?;
    try_join_all(first.iter().map(|group| objects.create_namespace(&group.namespace))).await?;
    let members =
        first.iter().chain(&others).flat_map(|group| (0..group.size).map(|index| group.member(index)));
    let applies = stream::iter(members).map(async |member| objects.apply(&member).await.map(drop));
    applies.buffer_unordered(16).try_collect::<()>().await?;
    create(objects, &first).await?;
    let observer = Observer::start(objects.client(), format!("/apis/{GROUP_API}/resourcegroups"));
    observer
        .until(STATUS_DEADLINE, |all| all.len() == first.len())
        .await
        .ok_or("the driver's watch has stopped")?;

    // From the start of the controller's process.
    let (mut process, mut meter) = controller.spawn(&plane, None, RESOURCES.map(String::from).into(), &[])?;
    results
        .add_cost(Work::FirstStatus, meter.finish(all_judged(&observer, &first, &mut process).await?).await?);

    meter.restart()?;
    sleep(Duration::from_secs(options.rest)).await;
    results.add_cost(Work::Rest, meter.cut_off(Instant::now())?);

    let reactions = (0..options.comparison.samples).flat_map(|_| [Reaction::Rollout, Reaction::Deletion]);
    let deployments = Group::deployments(options.members as usize);
    let members = deployments.flat_map(|index| first.iter().map(move |group| (group, index)));
    let samples = reactions.zip(members).zip(0..).map(async |((reaction, member), turn)| {
        sleep(SAMPLE_SPACING * turn).await;
        Result::<_>::Ok((reaction, latency(options, objects, &observer, member, reaction).await?))
    });
    for (reaction, latency) in try_join_all(samples).await? {
        results.add_latency(reaction, latency);
    }

    // From the first write of the first group.
    meter.restart()?;
    create(objects, &others).await?;
    results
        .add_cost(Work::NewGroups, meter.finish(all_judged(&observer, &others, &mut process).await?).await?);
    Ok(())
}

async fn create(objects: &Objects, groups: &[Group]) -> Result {
    stream::iter(groups).map(|group| group.create(objects)).buffer_unordered(4).try_collect().await
}

async fn all_judged(
    observer: &Observer<Observed>,
    groups: &[Group],
    controller: &mut Process,
) -> Result<Instant> {
    let deadline = Instant::now() + STATUS_DEADLINE;
    for group in groups {
        let is_judged = |observed: &Observed| observed.has_first_status(group.size);
        while observer.until_one(Duration::from_secs(5), &group.name, is_judged).await.is_none() {
            controller.ensure_running()?;
            if Instant::now() > deadline {
                let (seen, log) = (observer.current().get(&group.name).cloned(), controller.log_tail(15));
                return Err(format!("a wrong status: {seen:?}; the log ends:\n{log}").into());
            }
        }
    }
    Ok(Instant::now())
}

/// From sending a change to a member until a watch of its group shows it.
async fn latency(
    options: &Options,
    objects: &Objects,
    observer: &Observer<Observed>,
    (group, index): (&Group, usize),
    reaction: Reaction,
) -> Result<Option<Duration>> {
    let (api, kind, namespace, name) = ("apps/v1", "Deployment", &group.namespace, &group.member_name(index));
    let deployment = objects.get(api, kind, namespace, name).await?.ok_or("a member is missing")?;
    let start = Instant::now();
    let wanted = match reaction {
        Reaction::Rollout => {
            objects.patch_status(api, kind, namespace, name, &rolled_out_status(kind, &deployment)).await?;
            "Current"
        }
        Reaction::Deletion => {
            objects.delete(api, kind, namespace, name).await?;
            "NotFound"
        }
    };
    let shows = |observed: &Observed| observed.status.resource_statuses[index].status == wanted;
    Ok(observer.until_one(options.comparison.patience(), &group.name, shows).await.map(|shown| shown - start))
}
