//! What an apply would do: the checks of every object, and none of the writes.

use serde_json::Value;
use tokio::time::Instant;

use super::check::{Preparation, Write};
use super::ledger::{Item, Ledger};
use super::{Action, Failure, Target};
use crate::manifest::ObjectId;

#[derive(Debug)]
pub enum Foreseen {
    Unchanged,
    Created,
    Configured {
        /// The live object and its next form. Absent if only its owner changes.
        compared: Option<Box<[Value; 2]>>,
        /// It also loses the fields that kubectl set and the build lacks, which no dry-run shows.
        is_cleaned_up: bool,
    },
    /// With the live object and the manifest of its replacement.
    Recreated(Option<Box<[Value; 2]>>),
    Failed(Failure),
}

impl Ledger {
    /// In the order of applying. Unlike an apply it goes on after a failure, and no stage finds the objects
    /// of the one before.
    pub async fn preview(&mut self, target: &Target<'_>) -> Vec<(ObjectId, Foreseen)> {
        let (since, signals) = (Instant::now(), self.signals.clone());
        self.follow(target, 0..self.items.len(), since).await;
        let signals = &signals;
        let foresee = |item| async move {
            let item: &mut Item = item;
            let checked = match item.follow(target, signals, since).await {
                Ok(()) => item.check(target).await,
                Err(failure) => Err(failure),
            };
            let compared = item.notes.compared.take();
            let foreseen = match checked {
                Err(failure) => Foreseen::Failed(failure),
                Ok(None) => Foreseen::Unchanged,
                Ok(Some(Write { first: Some(Preparation::Delete(_)), .. })) => Foreseen::Recreated(compared),
                Ok(Some(Write { action: Action::Created, .. })) => Foreseen::Created,
                Ok(Some(Write { first, .. })) => Foreseen::Configured {
                    compared,
                    is_cleaned_up: matches!(first, Some(Preparation::CleanUp)),
                },
            };
            (item.id(), foreseen)
        };
        target.concurrently(self.items.iter_mut().collect(), foresee).await
    }
}
