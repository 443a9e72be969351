//! What `reconcile`, `suspend`, `resume` and `approve` share: one patch, and the wait for its effect.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::output::{self, Format, remark};
use super::{Outcome, connection, why};
use crate::api::names::REQUESTED_AT;
use crate::api::{GoDuration, rsync};
use crate::cluster::{Cluster, Patch};
use crate::manifest::ObjectId;
use crate::report::text::line;
use crate::report::{Error, Reader, Role, State, Unit};

/// Under a name that starts with `kubectl`, a parent Kustomization would undo the change.
const FIELD_MANAGER: &str = "lockstep";

/// Most runs end at once, and a long one is not worth many requests.
const PAUSES: std::ops::Range<Duration> = Duration::from_millis(50)..Duration::from_secs(1);

#[derive(clap::Args)]
#[group(id = "steering")]
pub struct Args {
    /// NAME, KIND/NAME or KIND/NAMESPACE/NAME
    name: String,
    /// How long to wait. 0s does not wait
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: GoDuration,
    /// The form of the result
    #[arg(short, long, value_name = "FORMAT", value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    connection: connection::Args,
}

pub struct Steering {
    cluster: Cluster,
    reader: Reader,
    timeout: GoDuration,
    format: Format,
}

/// A unit, some time after our patch.
pub struct Sight {
    pub unit: Unit,
    /// A pass that began after the patch has ended.
    pub is_answered: bool,
    pub is_at_work: bool,
}

pub enum Verdict {
    Done,
    Pending,
    Failed,
}

impl Sight {
    /// Of the run that the patch asked for.
    pub fn verdict(&self) -> Verdict {
        match self.unit.state {
            State::Suspended | State::Terminating | State::Missing => Verdict::Failed,
            State::Ready if self.is_answered => Verdict::Done,
            State::Failed | State::Blocked if self.is_answered => Verdict::Failed,
            _ => Verdict::Pending,
        }
    }
}

impl Args {
    pub async fn open(self) -> Outcome<(Steering, Unit)> {
        let connection = self.connection.open().await?;
        let reader = Reader::new(&connection.cluster);
        let id = reader.find(&self.name, &connection.namespace).await?;
        if Role::of(&id).is_none() {
            return Err(format!("{id} is no Kustomization, HelmRelease or source").into());
        }
        let steering =
            Steering { cluster: connection.cluster, reader, timeout: self.timeout, format: self.output };
        let unit = steering.read(&id).await?;
        Ok((steering, unit))
    }
}

pub fn refuse_rsync(unit: &Unit, verb: &str) -> Outcome {
    match unit.id.group == rsync::GROUP {
        true => Err(format!("cannot {verb} {}: its kind has no field for that", unit.id).into()),
        false => Ok(()),
    }
}

impl Steering {
    pub async fn read(&self, id: &ObjectId) -> Outcome<Unit> {
        Ok(Unit::of(id.clone(), &self.reader.existing(id).await?))
    }

    pub async fn inventory(&self, id: &ObjectId) -> Outcome<Vec<ObjectId>> {
        Ok(self.reader.inventory(id, &self.reader.existing(id).await?).await?)
    }

    /// Merges `patch` into the object along with a request for a run, and shows progress until `judge` has
    /// seen enough. Gives `None` if it was not to wait.
    pub async fn steer(
        &self,
        id: &ObjectId,
        mut patch: Value,
        judge: impl Fn(&Sight) -> Verdict,
    ) -> Outcome<Option<Unit>> {
        patch["metadata"]["annotations"][REQUESTED_AT] = json!(Timestamp::now());
        let kind = self
            .reader
            .kind(&id.group, &id.kind)
            .await?
            .ok_or_else(|| Error::UnknownKind(id.kind.clone()))?;
        let key = kind.key(&id.namespace, &id.name);
        let patched = self.cluster.client.patch(&kind, &key, FIELD_MANAGER, Patch::Merge(&patch)).await;
        let mut object = Some(patched.map_err(|error| format!("cannot change {id}: {error}"))?);
        if self.timeout.0.is_zero() {
            return Ok(None);
        }
        let (began, mut told) = (Instant::now(), String::new());
        loop {
            let sight = see(id, object.as_ref(), &patch);
            let progress = match judge(&sight) {
                Verdict::Done => return Ok(Some(sight.unit)),
                Verdict::Failed if self.is_stuck(&sight.unit).await => {
                    return self.give_up(sight.unit, "has failed").await;
                }
                _ if began.elapsed() > self.timeout.0 => {
                    return self
                        .give_up(sight.unit, &format!("has not finished within {}", self.timeout))
                        .await;
                }
                _ if sight.is_answered || sight.unit.state == State::Progressing => line(&sight.unit.message),
                _ => "waiting for its controller".into(),
            };
            if progress != told {
                remark(&format!("{}: {progress}\n", line(id)));
                told = progress;
            }
            sleep((began.elapsed() / 4).clamp(PAUSES.start, PAUSES.end)).await;
            object = match self.reader.get(id).await {
                Err(Error::Unreadable(_, error)) if error.status().is_none_or(|it| it.code >= 500) => object,
                answer => answer?,
            };
        }
    }

    /// A wait for dependencies that are at work themselves is no failure.
    async fn is_stuck(&self, unit: &Unit) -> bool {
        if unit.state != State::Blocked {
            return true;
        }
        let why = self.reader.explain_unit(unit.clone(), None).await;
        let mut units = why.steps.iter().filter(|step| Role::of(&step.id).is_some());
        why.is_cycle || units.any(|step| step.state <= State::Missing || step.state == State::Suspended)
    }

    async fn give_up<T>(&self, unit: Unit, outcome: &str) -> Outcome<T> {
        let error = format!("{} {outcome}", unit.id);
        output::print(&self.format.render(&self.reader.explain_unit(unit, None).await, why::explanation)?)?;
        Err(error.into())
    }

    /// `outcome` is what [`Self::steer`] gave.
    pub async fn finish(
        &self,
        id: &ObjectId,
        outcome: Option<Unit>,
        done: impl FnOnce(&Unit) -> String,
    ) -> Outcome {
        let (unit, words) = match outcome {
            Some(unit) => (unit.clone(), done(&unit)),
            None => (self.read(id).await?, "has the request".into()),
        };
        output::print(&self.format.render(&unit, |_| format!("{} {}\n", line(id), line(words)))?).map(drop)
    }
}

pub fn readiness(unit: &Unit) -> String {
    let revision = if unit.revision.is_empty() { String::new() } else { format!(" at {}", unit.revision) };
    let held = unit.hold.as_ref().map(|hold| format!("; deletions held: {}", hold.count));
    format!("is Ready{revision}{}", held.unwrap_or_default())
}

fn see(id: &ObjectId, object: Option<&Value>, patch: &Value) -> Sight {
    let Some(object) = object else {
        return Sight {
            unit: Unit::bare(id.clone(), State::Missing, "it was deleted"),
            is_answered: true,
            is_at_work: false,
        };
    };
    let (unit, handled) = (Unit::of(id.clone(), object), &object["status"]["lastHandledReconcileAt"]);
    // A later request by someone else stands for ours.
    let requests = [patch, object].map(|it| &it["metadata"]["annotations"][REQUESTED_AT]);
    let has_no_controller = unit.state == State::Ready && unit.changed.is_none();
    let is_answered = has_no_controller || (handled.is_string() && requests.contains(&handled));
    Sight { unit, is_answered, is_at_work: Unit::is_at_work(object) }
}
