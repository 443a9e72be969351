//! The reasons that `Ready` gives, each with its class of retry.

use crate::azure::{self, Class};
use crate::manager::mirror::{Failure, Halt, Retry};
use crate::redact;

const LONGEST_CODE: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    WaitingForOwner,
    SecretNotFound,
    ConfigMapNotFound,
    ReferenceNotFound,
    InvalidReconcilePolicy,
    AzureResourceNotFound,
    OutputNotFound,
    CredentialNotSupported,
    SubscriptionMismatch,
    FailedWritingAdditionalKubernetesObjects,
    AlreadyExists,
    TypeNotAllowed,
    InvalidSpec,
}

pub const WAITING: &[&str] = &[
    "WaitingForOwner",
    "SecretNotFound",
    "ConfigMapNotFound",
    "ReferenceNotFound",
    "InvalidReconcilePolicy",
];

impl Reason {
    pub fn because(self, message: impl ToString) -> Failure {
        use Reason::*;
        let retry = match self {
            WaitingForOwner
            | SecretNotFound
            | ConfigMapNotFound
            | ReferenceNotFound
            | InvalidReconcilePolicy => Retry::Fast,
            AzureResourceNotFound | OutputNotFound | CredentialNotSupported => Retry::Slow,
            SubscriptionMismatch
            | FailedWritingAdditionalKubernetesObjects
            | AlreadyExists
            | TypeNotAllowed
            | InvalidSpec => Retry::Fatal,
        };
        Failure::new(retry, &format!("{self:?}"), message)
    }
}

impl From<azure::Error> for Failure {
    /// ARM quotes what it rejects, so its words lose the values of Secret inputs.
    fn from(error: azure::Error) -> Self {
        let refusal = match &error {
            azure::Error::Refused(refusal) => refusal,
            azure::Error::ForeignSubscription { .. } => return Reason::SubscriptionMismatch.because(error),
            _ => return Failure::unclassified(error),
        };
        let retry = match refusal.class() {
            Class::Passing => Retry::Slow,
            Class::Locked => Retry::VerySlow,
            Class::Fatal => Retry::Fatal,
        };
        // An embargo lasts until the next try, and a corrected spec must not wait for a whole sync period.
        let embargo = refusal.retry_after.filter(|_| retry == Retry::Slow);
        let code = redact::quoted(&refusal.code);
        let is_word = code.starts_with(|c: char| c.is_ascii_alphabetic())
            && code.len() <= LONGEST_CODE
            && code.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        let reason = if is_word { code[..1].to_uppercase() + &code[1..] } else { "Failed".into() };
        Failure { embargo, ..Failure::new(retry, &reason, redact::quoted(&refusal.message)) }
    }
}

impl From<azure::Error> for Halt {
    fn from(error: azure::Error) -> Self {
        Self::Failed(error.into())
    }
}
