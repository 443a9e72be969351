//! The first phase for one object: asks the server what applying it would do, and changes nothing.

use std::sync::Arc;

use serde_json::Value;

use super::cleanup::Cleanup;
use super::repair::Verified;
use super::{Action, Drift, Failure, Switches, Target, recreate};
use crate::cluster::{Cached, Error, Fingerprint, Followed, Patch, Preconditions, Summary, View};
use crate::manifest::{Object, ObjectId};
use crate::redact;

pub enum Checked {
    Settled(Verified),
    Needs(Write),
}

pub struct Write {
    pub action: Action,
    pub first: Option<Preparation>,
    pub drift: Option<Drift>,
}

pub enum Preparation {
    CleanUp,
    Delete(Preconditions),
}

pub struct Check<'a> {
    pub target: &'a Target<'a>,
    pub object: &'a Object,
    pub live: &'a mut Followed<Summary>,
    /// Only a change in the cluster asked for this check.
    pub is_repair: bool,
    /// This desired form was in sync before, so a difference now is drift.
    pub was_in_sync: bool,
}

impl Check<'_> {
    pub async fn run(mut self) -> Result<Checked, Failure> {
        let desired = self.object.to_value();
        let switches = self.target.owner.switches(&desired);
        if switches.ignored || switches.create_only {
            self.read().await?;
            match self.fingerprint() {
                // We created it, and may still be waiting for it to be healthy.
                Some(live) if self.is_repair && self.was_in_sync => {
                    return Ok(Checked::Settled(Verified::InSync(live)));
                }
                None if !switches.ignored => {}
                _ => return Ok(self.skipped()),
            }
        }
        // The dry-run goes first: for a new object, and for an unchanged one, it is the only request.
        let (kind, key) = (self.live.kind(), self.live.key());
        let manager = self.target.owner.dialect.field_manager;
        match self
            .target
            .cluster
            .client
            .patch(kind, key, manager, Patch::DryRunApply(&self.object.json))
            .await
        {
            Ok(result) => self.compare(&desired, switches, result).await,
            Err(error) => self.explain(switches, error).await,
        }
    }

    async fn compare(
        mut self,
        desired: &Value,
        switches: Switches,
        result: Value,
    ) -> Result<Checked, Failure> {
        if result["metadata"]["resourceVersion"].as_str().is_none_or(str::is_empty) {
            return Ok(self.creation(None));
        }
        let (owner, kind) = (&self.target.owner, self.live.kind().clone());
        let cleanup = self.target.cleanup(desired);
        let needs_cleanup =
            |live: &Value| !switches.merge && !owner.switches(live).merge && cleanup.patch(live).is_some();
        let outcome = Summary::new(&kind, result.clone());
        if let Cached::Present(cached) = self.live.cached()
            && (cached.version(), cached.fingerprint) == (outcome.version(), outcome.fingerprint)
            && !owner.switches(&result).ignored
            && !needs_cleanup(&result)
        {
            self.live.saw(Some(cached));
            return Ok(Checked::Settled(Verified::InSync(outcome.fingerprint)));
        }
        let Some(live) = self.read().await? else { return Ok(self.creation(None)) };
        if owner.switches(&live).ignored {
            return Ok(self.skipped());
        }
        let first = needs_cleanup(&live).then_some(Preparation::CleanUp);
        // Some other change led here, and it must not release the brakes.
        let is_equal = |live: Fingerprint| {
            live == outcome.fingerprint || (self.is_repair && live.equals_but_for_brakes(outcome.fingerprint))
        };
        if first.is_none() && self.fingerprint().is_some_and(is_equal) {
            return Ok(Checked::Settled(Verified::InSync(outcome.fingerprint)));
        }
        // It may be moving to the other owner. Taking it back at once would start a fight, or undo the move.
        if self.is_repair && owner.belongs_to_another(&live) {
            return Ok(Checked::Settled(Verified::PutOff));
        }
        let drift =
            self.was_in_sync.then(|| Drift::between(&kind, &live, &result, owner.dialect.field_manager));
        Ok(Checked::Needs(Write { action: Action::Configured, first, drift }))
    }

    /// A rejection is no failure if the object is to be left alone, or may be recreated.
    async fn explain(mut self, switches: Switches, error: Error) -> Result<Checked, Failure> {
        if error.is_unserved_path() {
            self.target.cluster.discovery.invalidate();
        }
        // Its Namespace or CRD is being deleted, or has been. That is not ours to undo at once.
        let is_terminating = error.has_cause("NamespaceTerminating")
            || error.to_string().contains("custom resource definition is terminating");
        if self.is_repair && (error.has_code(404) || is_terminating) {
            return Ok(Checked::Settled(Verified::PutOff));
        }
        let failure = Failure::of_dry_run(&self.id(), &error);
        if error.status().is_none() {
            return Err(failure);
        }
        let Ok(Some(live)) = self.read().await else { return Err(failure) };
        redact::learn_from_live(&self.object.to_value(), &live);
        let live_switches = self.target.owner.switches(&live);
        if live_switches.ignored {
            return Ok(self.skipped());
        }
        if self.is_repair && self.target.owner.belongs_to_another(&live) {
            return Ok(Checked::Settled(Verified::PutOff));
        }
        if !recreate::names_immutable_field(&error)
            || !recreate::is_allowed(&self.id(), self.target.force, switches, live_switches)
        {
            return Err(failure);
        }
        self.validate_replacement().await?;
        Ok(self.creation(Some(Preparation::Delete(Preconditions::of(&live)))))
    }

    /// The server validates and admits a new object before it finds that the name is taken.
    async fn validate_replacement(&self) -> Result<(), Failure> {
        let (kind, key) = (self.live.kind(), self.live.key());
        match self.target.cluster.client.create(kind, &key.namespace, self.object.json.clone(), true).await {
            Err(error) if error.status().is_none_or(|status| status.reason != "AlreadyExists") => {
                Err(Failure::of_dry_run(&self.id(), &error))
            }
            _ => Ok(()),
        }
    }

    async fn read(&mut self) -> Result<Option<Value>, Failure> {
        let kind = self.live.kind().clone();
        let answer = self.target.cluster.client.get::<Value>(&kind, self.live.key()).await;
        let object = answer.map_err(|error| Failure::at_step(&self.id(), "query", &error))?;
        self.live.saw(object.clone().map(|object| Arc::new(Summary::new(&kind, object))));
        Ok(object)
    }

    fn id(&self) -> ObjectId {
        self.live.kind().id(self.live.key())
    }

    fn fingerprint(&self) -> Option<Fingerprint> {
        self.live.answered().map(|summary| summary.fingerprint)
    }

    fn skipped(&self) -> Checked {
        Checked::Settled(Verified::Skipped(self.fingerprint()))
    }

    fn creation(&self, first: Option<Preparation>) -> Checked {
        Checked::Needs(Write { action: Action::Created, first, drift: self.was_in_sync.then(Drift::default) })
    }
}

impl Target<'_> {
    pub(super) fn cleanup<'a>(&'a self, desired: &'a Value) -> Cleanup<'a> {
        Cleanup {
            dialect: self.owner.dialect,
            overridden_managers: &self.options.overridden_managers,
            desired,
        }
    }
}
