//! What can go wrong with a request, and whether asking again can help.

use std::time::Duration;

use serde_json::Value;

use super::Subscription;
use crate::credentials;

/// These two lists are facts from Azure Service Operator's error classifier.
const PASSING_CODES: [&str; 18] = [
    "AllocationFailed",
    "AnotherOperationInProgress",
    "AuthorizationFailed",
    "Conflict",
    "FailedIdentityOperation",
    "InvalidResourceReference",
    "InvalidSubscriptionRegistrationState",
    "LinkedAuthorizationFailed",
    "MissingRegistrationForLocation",
    "MissingSubscriptionRegistration",
    "NoRegisteredProviderFound",
    "NotFound",
    "ParentResourceNotFound",
    "PrincipalNotFound",
    "ResourceGroupNotFound",
    "ResourceNotFound",
    "ResourceQuotaExceeded",
    "SubscriptionNotRegistered",
];
const FATAL_CODES: [&str; 24] = [
    "BadRequest",
    "BadRequestFormat",
    "InvalidGatewaySize",
    "InvalidGatewaySkuProvidedForGatewayVpnType",
    "InvalidParameter",
    "InvalidParameterValue",
    "InvalidRequestContent",
    "InvalidResourceGroupLocation",
    "InvalidResourceType",
    "InvalidTemplate",
    "InvalidValuesForRequestParameters",
    "LocationRequired",
    "MethodNotAllowed",
    "MissingRequiredParameter",
    "PasswordTooLong",
    "PrivateIPAddressInReservedRange",
    "PrivateIPAddressNotInSubnet",
    "PropertyChangeNotAllowed",
    "PublicIpForGatewayIsRequired",
    "RegionIsOfferRestricted",
    "RequestDisallowedByPolicy",
    "ReservedResourceName",
    "SkuNotAvailable",
    "SubscriptionNotFound",
];

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot log in to Azure: {0}")]
    Login(#[from] credentials::Error),
    #[error("cannot reach Azure: {0}")]
    Unreachable(String),
    #[error("cannot read Azure's answer: {0}")]
    Unreadable(String),
    #[error("{id} is not in subscription {subscription}, which is the credential's")]
    ForeignSubscription { id: String, subscription: Subscription },
    #[error("the URL of the operation is not at {0}, so it is not polled")]
    ForeignUrl(String),
    #[error("{}", .0.message)]
    Refused(Box<Refusal>),
}

/// An error in ARM's own words, from a request or from an operation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub status: u16,
    /// Empty if ARM gave none.
    pub code: String,
    pub message: String,
    /// How long ARM wants to be left alone. A 429 always has one, if only of zero.
    pub retry_after: Option<Duration>,
    /// What the first detail is about.
    pub(super) target: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// It may go away by itself.
    Passing,
    /// It lasts until someone removes a lock.
    Locked,
    Fatal,
}

impl Error {
    /// Whether Azure may be acting on the request all the same.
    pub fn may_have_been_accepted(&self) -> bool {
        match self {
            Self::Unreadable(_) | Self::ForeignUrl(_) => true,
            // ARM has failed or given up waiting, and the provider may go on.
            Self::Refused(refusal) => matches!(refusal.status, 408 | 500..),
            Self::Login(_) | Self::Unreachable(_) | Self::ForeignSubscription { .. } => false,
        }
    }

    /// Whether the provider's answer went missing, as opposed to its answering with a failure.
    pub fn is_silence(&self) -> bool {
        match self {
            Self::Refused(refusal) => matches!(refusal.status, 408 | 504),
            other => matches!(other, Self::Unreadable(_)),
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal.into())
    }
}

impl Refusal {
    /// Some services leave out the `error` around the fields.
    pub(super) fn new(status: u16, body: &Value, retry_after: Option<Duration>) -> Self {
        let error = body.get("error").filter(|error| error.is_object()).unwrap_or(body);
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let details = error["details"].as_array().into_iter().flatten();
        let mut messages =
            Vec::from_iter(std::iter::once(error).chain(details).map(|it| text(&it["message"])));
        messages.retain(|message| !message.is_empty());
        messages.dedup();
        Self {
            status,
            code: text(&error["code"]),
            message: match (messages.is_empty(), status) {
                (false, _) => messages.join(": "),
                (true, ..300) => "the operation failed or was cancelled, and Azure does not say why".into(),
                (true, _) => format!("Azure answered with status {status}"),
            },
            retry_after: match status {
                429 => retry_after.or(Some(Duration::ZERO)),
                503 => retry_after,
                // Any other is left over from polling.
                _ => None,
            },
            target: text(&error["details"][0]["target"]),
        }
    }

    pub fn class(&self) -> Class {
        match self.code.as_str() {
            "ScopeLocked" => Class::Locked,
            code if self.status == 429 || PASSING_CODES.contains(&code) => Class::Passing,
            code if self.status == 400 || FATAL_CODES.contains(&code) => Class::Fatal,
            _ => Class::Passing,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_code_decides_the_class_and_the_status_decides_for_unknown_codes() {
        for (status, code, want) in [
            (400, "InvalidResourceReference", Class::Passing),
            (403, "RequestDisallowedByPolicy", Class::Fatal),
            (200, "SkuNotAvailable", Class::Fatal),
            (409, "ScopeLocked", Class::Locked),
            (400, "Novel", Class::Fatal),
            (500, "Novel", Class::Passing),
            (429, "BadRequest", Class::Passing),
        ] {
            for body in [json!({"code": code}), json!({"error": {"code": code}})] {
                assert_eq!(Refusal::new(status, &body, None).class(), want, "{status} {body}");
            }
        }
    }

    #[test]
    fn the_message_includes_the_details_and_nothing_else_of_the_body() {
        let body =
            json!({"error": {"message": "Invalid", "details": [{"message": "too short"}]}, "key": "k"});
        assert_eq!(Refusal::new(400, &body, None).message, "Invalid: too short");
        assert_eq!(Refusal::new(502, &json!("<html>"), None).message, "Azure answered with status 502");
    }
}
