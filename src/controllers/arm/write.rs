//! The requests that change something in Azure.

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::failure::Reason;
use super::kinds::Azure;
use super::operation::{self, Followed};
use super::plan::{self, Plan};
use super::unanswered::{Fate, Unanswered};
use super::{Memory, Operator, blueprint, body};

use crate::api::arm::{ArmKind, Verb};
use crate::api::conditions::ConditionStatus;
use crate::azure::{self, Client, Started, Target};
use crate::manager::Pass;
use crate::manager::mirror::{Failure, Plan as _, Progress, Retry, Step};

impl Operator {
    pub(super) async fn put<K: Azure>(
        &self,
        pass: &mut Pass<K>,
        memory: &mut Memory,
        plan: &Plan,
    ) -> Step<Progress> {
        let Plan { client, target, .. } = plan;
        if may_be_running(pass, memory, client, (Verb::Put, target)).await? {
            return Ok(Progress::Running(None));
        }
        if let Some(queued) = self.wait_for_turn(pass, memory, client, (Verb::Put, &target.id)) {
            return Ok(queued);
        }
        let must_be_new = K::tracking(&mut pass.status).managed_id.is_none() && !plan.adopts;
        let omits_children = plan.preserve.iter().any(|path| body::find(&plan.body, path).is_none());
        let mut body = plan.body.clone();
        if (must_be_new || omits_children)
            && let Some(live) = registering(client, client.get(target).await).await?
        {
            if must_be_new {
                let message = format!("{} exists already; spec.adopt allows taking it over", target.id);
                return Err(Reason::AlreadyExists.because(message).into());
            }
            body::preserve(&mut body, &live, &plan.preserve)
                .map_err(|fault| Reason::InvalidSpec.because(fault))?;
        }
        send(pass, memory, plan, &body).await
    }

    pub(super) async fn delete<K: Azure>(&self, pass: &mut Pass<K>, memory: &mut Memory) -> Step<Progress> {
        let target = self.managed_target(pass)?;
        match self.follow(pass, memory).await? {
            Some(Followed::Running(delay)) => return Ok(Progress::Running(delay)),
            Some(Followed::Ended(operation, Some(result))) if operation.verb == Verb::Delete => {
                return result.map(|()| Progress::Done).map_err(Into::into);
            }
            _ => {}
        }
        let client = self.identity(pass, memory).await?.client;
        client.check_subscription(&target.id)?;
        self.recall_secrets(pass, memory).await?;
        if may_be_running(pass, memory, &client, (Verb::Delete, &target)).await? {
            return Ok(Progress::Running(None));
        }
        if let Some(queued) = self.wait_for_turn(pass, memory, &client, (Verb::Delete, &target.id)) {
            return Ok(queued);
        }
        announce(pass, Some(Unanswered::now(Verb::Delete)), &target).await?;
        let started = client.delete(&target).await;
        let is_lost = memory.note_answer(started.as_ref().err());
        Unanswered::store(is_lost.then(|| Unanswered::now(Verb::Delete)), K::tracking(&mut pass.status));
        match started? {
            Started::Done => Ok(Progress::Done),
            Started::Running(ticket) => operation::record(pass, memory, (Verb::Delete, ""), ticket).await,
        }
    }

    /// The stored id and nothing else says what to delete.
    fn managed_target<K: Azure>(&self, pass: &mut Pass<K>) -> Result<Target, Failure> {
        let id = plan::managed_id(K::tracking(&mut pass.status).managed_id.as_deref().unwrap_or_default())?;
        match (K::KIND, id.kind()) {
            (ArmKind::ResourceGroup, Some(kind)) if kind.is_group() => {}
            (ArmKind::ArmResource, Some(kind)) if !kind.is_group() => self.check_type(kind)?,
            _ => {
                return Err(
                    Reason::InvalidSpec.because(format!("status.managedId: this kind cannot manage {id}"))
                );
            }
        }
        let api_version = blueprint::api_version(K::arm_version(&pass.spec));
        Ok(Target { id, api_version: api_version.map_err(|fault| Reason::InvalidSpec.because(fault))? })
    }
}

/// Looks what has become of the last write, if its answer was lost. `next` is the write that waits for it.
async fn may_be_running<K: Azure>(
    pass: &mut Pass<K>,
    memory: &mut Memory,
    client: &Client,
    (next, target): (Verb, &Target),
) -> Step<bool> {
    let (tracking, now) = (K::tracking(&mut pass.status), Timestamp::now());
    let Some(write) = Unanswered::of(tracking) else { return Ok(false) };
    // ARM may hide a resource until it is made, and a DELETE that comes sooner would miss it.
    let may_repeat = memory.may_repeat && write.verb == next;
    let fate = match registering(client, client.get(target).await).await {
        Ok(live) => write.fate(tracking.id.is_some(), live.as_ref(), next, now),
        Err(_) if write.is_past_appearing(now) => Fate::Overdue,
        Err(error) => {
            let failure = Failure::from(error);
            memory.turn.set_held(failure.retry == Retry::Slow && !may_repeat);
            return Err(failure.into());
        }
    };
    if fate == Fate::Ended {
        Unanswered::store(None, tracking);
    }
    let must_wait = fate == Fate::Running || (fate == Fate::Unknown && !may_repeat);
    memory.turn.set_held(must_wait);
    Ok(must_wait)
}

async fn send<K: Azure>(
    pass: &mut Pass<K>,
    memory: &mut Memory,
    plan: &Plan,
    body: &Value,
) -> Step<Progress> {
    let Plan { client, target, .. } = plan;
    let tracking = K::tracking(&mut pass.status);
    let (managed, earlier) = (tracking.managed_id.clone(), Unanswered::of(tracking));
    // A sync repeats what Azure has, and must not cost a write to the status.
    let is_sync =
        managed.is_some() && tracking.readiness.ready().is_some_and(|it| it.status == ConditionStatus::True);
    announce(pass, if is_sync { earlier } else { Some(Unanswered::now(Verb::Put)) }, target).await?;
    let started = registering(client, client.put(target, body).await).await;
    let is_lost = memory.note_answer(started.as_ref().err());
    let tracking = K::tracking(&mut pass.status);
    let unanswered = match &started {
        Ok(_) => None,
        Err(_) if is_lost => Some(Unanswered::now(Verb::Put)),
        // The resource was made, and has failed.
        Err(azure::Error::Refused(refusal)) if refusal.status < 300 => earlier,
        // Nothing was made. Whatever has this id, now or later, is somebody else's.
        Err(_) => {
            tracking.managed_id = managed;
            earlier
        }
    };
    Unanswered::store(unanswered, tracking);
    match started? {
        Started::Done => Ok(Progress::Done),
        Started::Running(ticket) => {
            operation::record(pass, memory, (Verb::Put, plan.revision()), ticket).await
        }
    }
}

/// Stores the id and the write that is about to be sent, since the process may die before the answer.
async fn announce<K: Azure>(pass: &mut Pass<K>, write: Option<Unanswered>, target: &Target) -> Step<()> {
    let tracking = K::tracking(&mut pass.status);
    let before = tracking.clone();
    tracking.managed_id.get_or_insert_with(|| target.id.to_string());
    Unanswered::store(write, tracking);
    let committed = pass.commit().await.and_then(|mut stored| {
        let message =
            "the CRD drops status.managedId, so the resource could never be deleted: install Lockstep's CRD";
        let is_stored = K::tracking(&mut stored).managed_id.is_some();
        is_stored.then_some(()).ok_or_else(|| Failure::new(Retry::Fatal, "Failed", message).into())
    });
    if committed.is_err() {
        // Nothing was sent, and no later write must wait for it.
        *K::tracking(&mut pass.status) = before;
        pass.save().await?;
    }
    committed
}

/// Passes `answer` on. If it is about a provider that is not registered, the next try may find it so.
async fn registering<T>(client: &Client, answer: Result<T, azure::Error>) -> Result<T, azure::Error> {
    if let Err(error) = &answer
        && let Err(refusal @ azure::Error::Refused(_)) = client.register_missing_provider(error).await
    {
        return Err(refusal);
    }
    answer
}
