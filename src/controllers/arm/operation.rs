//! When a write may start, and following it to its end.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

use super::family::Turn;
use super::kinds::Azure;
use super::unanswered::Unanswered;
use super::{Memory, Operator};
use crate::api::Time;
use crate::api::arm::{Operation, Verb};
use crate::azure::{self, Client, Poll, ResourceId, Ticket};
use crate::manager::Pass;
use crate::manager::mirror::{Failure, Progress, Retry, Step};

/// How often to look whether an operation from before a restart has ended.
const INHERITED_WORK_POLL: Duration = Duration::from_secs(1);

pub enum Followed {
    /// Holds the delay that ARM asks for.
    Running(Option<Duration>),
    /// The result is `None` if ARM has lost the operation, and the request must be repeated.
    Ended(Operation, Option<Result<(), azure::Error>>),
}

impl Operator {
    /// `None` once it is this object's turn, within ARM's limits and in its family.
    pub(super) fn wait_for_turn<K: Azure>(
        &self,
        pass: &Pass<K>,
        memory: &mut Memory,
        client: &Client,
        (verb, id): (Verb, &ResourceId),
    ) -> Option<Progress> {
        let family = id.family();
        let has_had_turn = std::mem::take(&mut memory.turn) != Turn::Unused;
        memory
            .place
            .take_if(|place| has_had_turn || family.as_ref().is_none_or(|family| !place.is_in(family)));
        let appointment = *memory.appointment.get_or_insert_with(|| client.book(verb));
        if Instant::now() < appointment {
            return Some(Progress::Queued(Some(appointment)));
        }
        let family = family?;
        let place =
            memory.place.get_or_insert_with(|| self.families.join(family, pass.key().clone(), pass.waker()));
        if !place.is_first() {
            return Some(Progress::Queued(None));
        }
        let is_held_up = self.families.has_inherited_work(place, pass.siblings(), &self.settings);
        is_held_up.then(|| Progress::Queued(Some(Instant::now() + INHERITED_WORK_POLL)))
    }

    /// Polls the stored operation once, if there is one. It is kept unless ARM says that it is over.
    pub(super) async fn follow<K: Azure>(
        &self,
        pass: &mut Pass<K>,
        memory: &mut Memory,
    ) -> Step<Option<Followed>> {
        let tracking = K::tracking(&mut pass.status);
        if memory.unsaved.is_some() {
            tracking.operation = memory.unsaved.clone();
            Unanswered::store(None, tracking);
            pass.save().await?;
            memory.unsaved = None;
        }
        let tracking = K::tracking(&mut pass.status);
        let (Some(operation), managed) = (tracking.operation.clone(), tracking.managed_id.clone()) else {
            return Ok(None);
        };
        let client = self.identity(pass, memory).await?.client;
        if let Some(id) = managed {
            client.check_subscription(&super::plan::managed_id(&id)?)?;
        }
        // From then on the harness keeps the time.
        if !memory.is_following {
            self.recall_secrets(pass, memory).await?;
            memory.is_following = true;
            if let Some(wait) = operation.next_poll_time.and_then(|time| time.until(Timestamp::now())) {
                return Ok(Some(Followed::Running(Some(wait.min(azure::LONGEST_WAIT)))));
            }
        }
        let polled =
            client.poll(operation.verb, operation.polling, &operation.url).await.map_err(|error| {
                // It is the poll that failed, which says nothing about the request.
                Failure { retry: Retry::Slow, ..Failure::from(error) }
            })?;
        let tracking = K::tracking(&mut pass.status);
        let result = match polled {
            Poll::Running(ticket) => {
                let next_poll_time = next_poll_time(&ticket);
                tracking.operation = Some(Operation { url: ticket.url, next_poll_time, ..operation });
                return Ok(Some(Followed::Running(ticket.retry_after)));
            }
            Poll::Ended(result) => Some(result),
            Poll::Lost => None,
        };
        (tracking.operation, memory.appointment) = (None, None);
        let is_lost = memory.note_answer(result.as_ref().and_then(|result| result.as_ref().err()));
        // An operation that ARM has forgotten may go on all the same.
        Unanswered::store((is_lost || result.is_none()).then(|| Unanswered::now(operation.verb)), tracking);
        memory.place.take_if(|_| memory.turn != Turn::Held);
        Ok(Some(Followed::Ended(operation, result)))
    }
}

impl Memory {
    /// Takes how a write ended, and says whether it may be running although no operation is known.
    pub(super) fn note_answer(&mut self, error: Option<&azure::Error>) -> bool {
        let is_silence = error.is_some_and(azure::Error::is_silence);
        (self.turn, self.may_repeat) = (if is_silence { Turn::Held } else { Turn::Used }, !is_silence);
        error.is_some_and(azure::Error::may_have_been_accepted)
    }
}

/// Stores an operation that ARM has accepted. It is remembered until that has worked, so that an
/// API server's outage does not cause a second request.
pub async fn record<K: Azure>(
    pass: &mut Pass<K>,
    memory: &mut Memory,
    (verb, revision): (Verb, &str),
    ticket: Ticket,
) -> Step<Progress> {
    let (generation, next_poll_time) = (pass.metadata().generation, next_poll_time(&ticket));
    let Ticket { polling, url, retry_after } = ticket;
    let operation = Operation { verb, polling, url, generation, revision: revision.into(), next_poll_time };
    let tracking = K::tracking(&mut pass.status);
    tracking.operation = Some(operation.clone());
    Unanswered::store(None, tracking);
    (memory.unsaved, memory.is_following) = (Some(operation), true);
    pass.save().await?;
    memory.unsaved = None;
    Ok(Progress::Running(retry_after))
}

/// Rounded up, since it is stored in whole seconds.
fn next_poll_time(ticket: &Ticket) -> Option<Time> {
    Timestamp::now().checked_add(ticket.retry_after? + Duration::from_secs(1)).ok().map(Into::into)
}
