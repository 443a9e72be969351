//! A client of Azure Resource Manager (ARM). It paces its requests, and never repeats one.

mod answer;
mod client;
mod cloud;
mod error;
mod id;

pub use answer::{LONGEST_WAIT, Poll, Started, Ticket, is_settled, provisioning_state};
pub use client::{Client, Target};
pub use cloud::{Cloud, Endpoints};
pub use error::{Class, Error, Refusal};
pub use id::{Action, ApiVersion, Invalid, Name, ResourceId, ResourceType, Subscription};
