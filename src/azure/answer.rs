//! What ARM's answers say about long-running operations. No I/O.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use k8s_openapi::jiff::fmt::rfc2822::DateTimeParser;
use serde_json::Value;

use super::{Error, Refusal};
use crate::api::arm::{Polling, Verb};

const SHORTEST_WAIT: Duration = Duration::from_secs(1);
pub const LONGEST_WAIT: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Answer {
    pub status: u16,
    pub async_operation: Option<String>,
    pub location: Option<String>,
    pub retry_after: Option<Duration>,
    /// Null if it is empty or not JSON.
    pub body: Value,
}

/// Where and when to ask how an operation is doing. The URL may hold a signature, so this is not `Debug`.
#[derive(Clone, PartialEq, Eq)]
pub struct Ticket {
    pub polling: Polling,
    pub url: String,
    pub retry_after: Option<Duration>,
}

pub enum Started {
    Done,
    Running(Ticket),
}

/// A poll that ends in an `Err` instead has learnt nothing, and the operation may still run.
pub enum Poll {
    Running(Ticket),
    Ended(Result<(), Error>),
    /// ARM does not know the operation, which says nothing about how it went.
    Lost,
}

#[derive(PartialEq)]
enum State {
    Running,
    Succeeded,
    Failed,
}

impl State {
    fn of(text: &str) -> Self {
        match text.to_ascii_lowercase().as_str() {
            "succeeded" => Self::Succeeded,
            "failed" | "canceled" | "cancelled" => Self::Failed,
            _ => Self::Running,
        }
    }
}

pub fn provisioning_state(resource: &Value) -> Option<&str> {
    resource["properties"]["provisioningState"].as_str().filter(|state| !state.is_empty())
}

/// False while the resource shows an operation in progress.
pub fn is_settled(resource: &Value) -> bool {
    provisioning_state(resource).map(State::of) != Some(State::Running)
}

/// The header is a number of seconds, or a date.
pub(super) fn retry_after(header: &str, now: Timestamp) -> Option<Duration> {
    let wait = match header.trim().parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            let date = DateTimeParser::new().parse_timestamp(header).ok()?;
            date.duration_since(now).try_into().unwrap_or_default()
        }
    };
    Some(wait.clamp(SHORTEST_WAIT, LONGEST_WAIT))
}

impl Answer {
    pub fn refusal(&self) -> Error {
        Refusal::new(self.status, &self.body, self.retry_after).into()
    }

    /// The resource's own fields are not an error, even if one is named `message`.
    fn failed_resource(&self) -> Error {
        Refusal::new(self.status, &self.body["properties"]["error"], None).into()
    }

    fn state(&self) -> Option<State> {
        provisioning_state(&self.body).map(State::of)
    }

    fn ticket(&self, polling: Polling, url: &str) -> Ticket {
        Ticket { polling, url: url.into(), retry_after: self.retry_after }
    }

    /// For the answer to a PUT or a DELETE of `url`.
    pub fn started(&self, verb: Verb, url: &str) -> Result<Started, Error> {
        let by_header = match (&self.async_operation, &self.location) {
            (Some(url), _) => Some(self.ticket(Polling::AsyncOperation, url)),
            (_, url) => url.as_ref().map(|url| self.ticket(Polling::Location, url)),
        };
        match (verb, self.status, self.state(), by_header) {
            // A wrong API version says nothing about the resource.
            (Verb::Delete, 404, ..) if self.body["error"]["code"] == "InvalidResourceType" => {
                Err(self.refusal())
            }
            (Verb::Delete, 200 | 204 | 404, ..) => Ok(Started::Done),
            (Verb::Put, 200 | 201, Some(State::Succeeded), _) | (Verb::Put, 200 | 201, None, None) => {
                Ok(Started::Done)
            }
            (Verb::Put, 200 | 201, Some(State::Failed), None) => Err(self.failed_resource()),
            (Verb::Put, 200 | 201, _, ticket) | (_, 202, _, ticket) => {
                Ok(Started::Running(ticket.unwrap_or_else(|| self.ticket(Polling::Resource, url))))
            }
            _ => Err(self.refusal()),
        }
    }

    /// For the answer to a GET of an operation's `url`.
    pub fn polled(&self, verb: Verb, polling: Polling, url: &str) -> Result<Poll, Error> {
        let running = |url| Ok(Poll::Running(self.ticket(polling, url)));
        match (polling, self.status) {
            (_, 404) => Ok(Poll::Lost),
            (Polling::AsyncOperation, 200..=202) => match self.body["status"].as_str().map(State::of) {
                Some(State::Running) => running(url),
                Some(State::Succeeded) => Ok(Poll::Ended(Ok(()))),
                Some(State::Failed) => Ok(Poll::Ended(Err(self.refusal()))),
                None => Err(Error::Unreadable("the operation has no status".into())),
            },
            (Polling::Location, 202) => running(self.location.as_deref().unwrap_or(url)),
            (Polling::Location, 200 | 201 | 204) if self.state() == Some(State::Failed) => {
                Ok(Poll::Ended(Err(self.failed_resource())))
            }
            (Polling::Location, 200 | 201 | 204) => Ok(Poll::Ended(Ok(()))),
            // 401 and 429 are about the poll. Any other error here is the operation's result.
            (Polling::Location, 400 | 402..=428 | 430..) => Ok(Poll::Ended(Err(self.refusal()))),
            (Polling::Resource, 200) if self.body.is_object() => match (verb, self.state()) {
                (_, Some(State::Failed)) => Ok(Poll::Ended(Err(self.failed_resource()))),
                (Verb::Delete, _) | (_, Some(State::Running)) => running(url),
                (Verb::Put, _) => Ok(Poll::Ended(Ok(()))),
            },
            _ => Err(self.refusal()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Polling::{AsyncOperation, Location, Resource};
    use super::Verb::{Delete, Put};
    use super::*;

    /// `headers` holds an `a` for Azure-AsyncOperation and an `l` for Location.
    fn answer(status: u16, headers: &str, state: &str) -> Answer {
        let header = |letter, url: &str| headers.contains(letter).then(|| url.to_owned());
        let mut body = json!({"properties": {"provisioningState": state}});
        body["status"] = Some(state).filter(|state| !state.is_empty()).into();
        Answer {
            status,
            async_operation: header('a', "async"),
            location: header('l', "location"),
            body,
            retry_after: None,
        }
    }

    #[test]
    fn the_first_answer_says_whether_and_what_to_poll() {
        for (verb, status, headers, state, want) in [
            (Put, 200, "al", "Succeeded", "done"),
            (Put, 201, "", "", "done"),
            (Put, 201, "al", "", "async"),
            (Put, 202, "l", "Succeeded", "location"),
            (Put, 201, "", "Creating", "own"),
            (Put, 200, "", "Failed", "error"),
            (Put, 404, "", "", "error"),
            (Put, 307, "l", "", "error"),
            (Delete, 404, "", "", "done"),
            (Delete, 204, "", "", "done"),
            (Delete, 202, "", "", "own"),
            (Delete, 409, "", "", "error"),
        ] {
            let got = match answer(status, headers, state).started(verb, "own") {
                Ok(Started::Done) => "done".into(),
                Ok(Started::Running(ticket)) => ticket.url,
                Err(_) => "error".into(),
            };
            assert_eq!(got, want, "{verb:?} {status} {headers} {state}");
        }
    }

    #[test]
    fn only_a_result_ends_an_operation_and_a_404_is_never_one() {
        for (verb, polling, status, state, want) in [
            (Put, AsyncOperation, 200, "InProgress", "same"),
            (Put, AsyncOperation, 200, "succeeded", "succeeded"),
            (Put, AsyncOperation, 200, "Canceled", "failed"),
            (Put, AsyncOperation, 200, "", "unknown"),
            (Put, AsyncOperation, 500, "Failed", "unknown"),
            (Delete, AsyncOperation, 404, "", "lost"),
            (Put, Location, 202, "", "location"),
            (Delete, Location, 204, "", "succeeded"),
            (Put, Location, 409, "", "failed"),
            (Put, Location, 429, "", "unknown"),
            (Put, Location, 401, "", "unknown"),
            (Delete, Location, 404, "", "lost"),
            (Put, Resource, 200, "Updating", "same"),
            (Put, Resource, 200, "", "succeeded"),
            (Put, Resource, 200, "Failed", "failed"),
            (Delete, Resource, 200, "Succeeded", "same"),
        ] {
            let got = match answer(status, "l", state).polled(verb, polling, "same") {
                Ok(Poll::Running(ticket)) => ticket.url,
                Ok(Poll::Ended(result)) => result.map_or("failed", |()| "succeeded").into(),
                Ok(Poll::Lost) => "lost".into(),
                Err(_) => "unknown".into(),
            };
            assert_eq!(got, want, "{verb:?} {polling:?} {status} {state}");
        }
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_from_one_second_to_ten_minutes() {
        let now = "2015-10-21T07:28:00Z".parse().unwrap();
        for (header, want) in [
            ("17", Some(17)),
            ("0", Some(1)),
            ("18446744073709551615", Some(600)),
            ("Wed, 21 Oct 2015 07:28:30 GMT", Some(30)),
            ("Tue, 20 Oct 2015 07:28:30 GMT", Some(1)),
            ("soon", None),
        ] {
            assert_eq!(retry_after(header, now).map(|wait| wait.as_secs()), want, "{header}");
        }
    }
}
