//! The requests that change something in Azure.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::failure::Reason;
use super::kinds::Azure;
use super::operation::{self, Followed};
use super::plan::{self, Plan};
use super::{Memory, Operator, blueprint, body};
use crate::api::Time;
use crate::api::arm::{ArmKind, Verb};
use crate::azure::{self, Client, Started, Target};
use crate::manager::Pass;
use crate::manager::mirror::{Failure, Plan as _, Progress, Retry, Step};

/// How long a resource may take to appear after a request to create it whose answer was lost.
const TIME_TO_APPEAR: Duration = Duration::from_secs(600);

impl Operator {
    pub(super) async fn put<K: Azure>(
        &self,
        pass: &mut Pass<K>,
        memory: &mut Memory,
        plan: &Plan,
    ) -> Step<Progress> {
        let Plan { client, target, .. } = plan;
        if let Some(queued) = self.wait_for_turn(pass, memory, client, (Verb::Put, &target.id)) {
            return Ok(queued);
        }
        let tracking = K::tracking(&mut pass.status);
        let (must_be_new, unanswered) =
            (tracking.managed_id.is_none() && !plan.adopts, tracking.unanswered_since);
        let omits_children = plan.preserve.iter().any(|path| body::find(&plan.body, path).is_none());
        let mut body = plan.body.clone();
        if (must_be_new || omits_children || unanswered.is_some())
            && let Some(live) = registering(client, client.get(target).await).await?
        {
            if must_be_new {
                let message = format!("{} exists already; spec.adopt allows taking it over", target.id);
                return Err(Reason::AlreadyExists.because(message).into());
            }
            if unanswered.is_some() && !azure::is_settled(&live) {
                // Which revision that request carried is not known, so the plan is sent after it.
                let ticket = client.ticket_for_state(target)?;
                return operation::record(pass, memory, (Verb::Put, ""), ticket).await;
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
        // ARM may hide a resource until it is made, and a DELETE that comes sooner would miss it.
        let sent = K::tracking(&mut pass.status).unanswered_since;
        let earliest = Timestamp::now().checked_sub(TIME_TO_APPEAR).unwrap_or(Timestamp::MIN);
        if sent.is_some_and(|sent| sent > earliest.into()) {
            if !client.get(&target).await?.is_some_and(|live| azure::is_settled(&live)) {
                return Ok(Progress::Running(None));
            }
            K::tracking(&mut pass.status).unanswered_since = None;
        }
        if let Some(queued) = self.wait_for_turn(pass, memory, &client, (Verb::Delete, &target.id)) {
            return Ok(queued);
        }
        pass.commit().await?;
        match client.delete(&target).await? {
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

/// Stores the id, and then sends the PUT.
async fn send<K: Azure>(
    pass: &mut Pass<K>,
    memory: &mut Memory,
    plan: &Plan,
    body: &Value,
) -> Step<Progress> {
    let Plan { client, target, .. } = plan;
    let tracking = K::tracking(&mut pass.status);
    let (managed, unanswered) = (tracking.managed_id.clone(), tracking.unanswered_since);
    tracking.managed_id.get_or_insert_with(|| target.id.to_string());
    tracking.unanswered_since = tracking.id.is_none().then(Time::now);
    let committed = pass.commit().await.and_then(|mut stored| {
        let message =
            "the CRD drops status.managedId, so the resource could never be deleted: install Lockstep's CRD";
        let is_stored = K::tracking(&mut stored).managed_id.is_some();
        is_stored.then_some(()).ok_or_else(|| Failure::new(Retry::Fatal, "Failed", message).into())
    });
    if let Err(halt) = committed {
        let tracking = K::tracking(&mut pass.status);
        (tracking.managed_id, tracking.unanswered_since) = (managed, unanswered);
        // Nothing was sent, and a later deletion must not wait for it.
        return pass.save().await.map_err(Into::into).and(Err(halt));
    }
    let started = registering(client, client.put(target, body).await).await;
    let tracking = K::tracking(&mut pass.status);
    match &started {
        Ok(_) => tracking.unanswered_since = None,
        Err(error) if error.may_have_been_accepted() => {}
        Err(azure::Error::Refused(refusal)) if refusal.status < 300 => tracking.unanswered_since = unanswered,
        // Nothing was made. Whatever has this id, now or later, is somebody else's.
        Err(_) => (tracking.managed_id, tracking.unanswered_since) = (managed, unanswered),
    }
    match started? {
        Started::Done => Ok(Progress::Done),
        Started::Running(ticket) => {
            operation::record(pass, memory, (Verb::Put, plan.revision()), ticket).await
        }
    }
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
