//! The first phase for one object: asks the server what applying it would do. It changes nothing but
//! managed fields that keep the server from answering.

use std::sync::Arc;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::cleanup::Cleanup;
use super::ledger::Notes;
use super::migrate::migrate;
use super::repair::Verified;
use super::{Action, Drift, DriftMode, Failure, Mutation, Switches, Target, recreate, unknown_fields};
use crate::cluster::{Cached, Error, Fingerprint, Followed, Patch, Preconditions, Summary, View};
use crate::manifest::{Object, ObjectId};
use crate::{redact, render};

/// The server names one unknown field of each map at a time, and each answer costs a request.
const MOST_UNKNOWN_FIELDS: usize = 50;

pub enum Checked {
    Settled(Verified),
    Needs(Write),
}

pub struct Write {
    pub action: Action,
    pub first: Option<Preparation>,
    pub body: Bytes,
    pub drift: Option<Drift>,
}

pub enum Preparation {
    CleanUp,
    Delete(Preconditions),
    /// This merge patch of labels and annotations takes the place of the apply.
    OnlyRelabel(Value),
}

pub struct Check<'a> {
    pub target: &'a Target<'a>,
    pub object: &'a Object,
    pub mutations: &'a [Mutation],
    pub live: &'a mut Followed<Summary>,
    pub notes: &'a mut Notes,
    /// Only a change in the cluster asked for this check.
    pub is_repair: bool,
    /// This desired form was in sync before, so a difference now is drift.
    pub was_in_sync: bool,
}

/// What is to be applied, as it is sent. A tree takes many times the memory, so none waits for an answer.
struct Form(Bytes);

impl Form {
    fn of(tree: &Value) -> Self {
        Self(tree.to_string().into())
    }

    fn tree(&self) -> Value {
        serde_json::from_slice(&self.0).unwrap_or_default()
    }

    /// A tree of nothing but `metadata`.
    fn head(&self) -> Value {
        #[derive(Default, Deserialize)]
        struct Head {
            metadata: Value,
        }
        Value::from_iter([("metadata", serde_json::from_slice::<Head>(&self.0).unwrap_or_default().metadata)])
    }
}

impl Check<'_> {
    pub async fn run(mut self) -> Result<Checked, Failure> {
        let mut desired = self.form().await?;
        let switches = self.target.owner.switches(&desired.head());
        self.notes.yielded_to = None;
        if switches.ignored || switches.create_only {
            let live = self
                .read()
                .await?
                .filter(|live| !switches.ignored && !self.target.owner.switches(live).ignored);
            if let Some(checked) = live.and_then(|live| self.refresh_marks(&desired.head(), &live)) {
                return Ok(checked);
            }
            match self.fingerprint() {
                // We created it, and may still be waiting for it to be healthy.
                Some(live) if self.is_repair && self.was_in_sync => {
                    return Ok(Checked::Settled(Verified::InSync(live)));
                }
                None if !switches.ignored => {}
                _ => return Ok(self.skipped()),
            }
        }
        self.notes.unknown_fields.clear();
        // The dry-run goes first: for a new object, and for an unchanged one, it is the only request.
        loop {
            match self.dry_run(&desired).await {
                Ok(result) => return self.compare(&desired, switches, &result).await,
                Err(error) if self.drop_unknown_fields(&mut desired, &error) => {}
                Err(error) => return self.explain(&desired, switches, error).await,
            }
        }
    }

    async fn form(&self) -> Result<Form, Failure> {
        if self.mutations.is_empty() && self.target.policy.stamps.is_empty() {
            return Ok(Form(self.object.json.clone()));
        }
        let mut tree = self.object.to_value();
        // A mutation may put anything in the place of the annotations, so it comes last.
        self.target.policy.stamp(&mut tree);
        let marked = self.marks_of(&tree);
        for mutation in self.mutations {
            let failed = |cause| Failure {
                message: format!("{} mutation failed: {cause}", self.id()),
                transient: true,
            };
            mutation.apply(self.target, &mut tree).await.map_err(failed)?;
        }
        if self.marks_of(&tree) != marked {
            let message = format!("{} mutation failed: it would change the marks of its owner", self.id());
            return Err(Failure { message, transient: false });
        }
        Ok(Form::of(&tree))
    }

    /// The labels and annotations that even an object which is only ever created must have, as `metadata`.
    fn marks_of(&self, object: &Value) -> Value {
        let dialect = self.target.owner.dialect;
        let is_mark = |key: &str| dialect.owner_labels.contains(&key) || (dialect.is_kept_current)(key);
        let marks = ["labels", "annotations"].map(|place| {
            let all = object["metadata"][place].as_object().into_iter().flatten();
            let marks = all.filter(|(key, _)| is_mark(key)).map(|(key, value)| (key.clone(), value.clone()));
            (place, Value::Object(Map::from_iter(marks)))
        });
        Value::from_iter(marks)
    }

    /// An object that is only ever created is not applied, so it would keep the marks of its old owner.
    fn refresh_marks(&mut self, desired: &Value, live: &Value) -> Option<Checked> {
        let rival = self.target.owner.rival_named_by(live);
        if rival.is_some() && !self.notes.is_inherited {
            self.notes.met_another_owner = true;
            self.notes.yielded_to = rival.map(Box::new);
            return Some(self.skipped());
        }
        let mut unstamped = desired.clone();
        self.target.policy.hide_stamps(&mut unstamped, live);
        let is_stale = |place: &str| {
            let mut wanted = unstamped["metadata"][place].as_object().into_iter().flatten();
            let is_kept_current = self.target.owner.dialect.is_kept_current;
            wanted.any(|(key, value)| is_kept_current(key) && live["metadata"][place][key] != *value)
        };
        (rival.is_some() || is_stale("labels") || is_stale("annotations")).then(|| {
            let mut metadata = self.marks_of(desired);
            metadata["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
            let (first, body) = (Some(Preparation::OnlyRelabel(json!({"metadata": metadata}))), Bytes::new());
            Checked::Needs(Write { action: Action::Configured, first, body, drift: None })
        })
    }

    async fn dry_run(&self, form: &Form) -> Result<Box<RawValue>, Error> {
        let (client, manager) = (&self.target.cluster.client, self.target.owner.dialect.field_manager);
        client.patch(self.live.kind(), self.live.key(), manager, Patch::DryRunApply(&form.0)).await
    }

    fn drop_unknown_fields(&mut self, desired: &mut Form, error: &Error) -> bool {
        let (kind, dropped) = (self.live.kind(), &mut self.notes.unknown_fields);
        let before = dropped.len();
        if before < MOST_UNKNOWN_FIELDS && render::is_built_in(&kind.api_version(), &kind.name) {
            let mut tree = desired.tree();
            dropped.extend(unknown_fields::remove_refused(&mut tree, error));
            *desired = Form::of(&tree);
        }
        dropped.len() > before
    }

    fn needs_cleanup(&self, desired: &Form, switches: Switches, live: &Value) -> bool {
        let is_merged = switches.merge || self.target.owner.switches(live).merge;
        !is_merged && self.target.cleanup().patch(live, || desired.tree()).is_some()
    }

    fn decode(&self, answer: &RawValue) -> Result<Value, Failure> {
        serde_json::from_str(answer.get()).map_err(|error| Failure::of_dry_run(&self.id(), &error.into()))
    }

    /// What the dry-run and the watch settle between them.
    fn compare_with_cache(&mut self, desired: &Form, switches: Switches, result: Value) -> Option<Checked> {
        if result["metadata"]["resourceVersion"].as_str().is_none_or(str::is_empty) {
            return Some(self.creation(desired, None));
        }
        let Cached::Present(cached) = self.live.cached() else { return None };
        if self.target.owner.switches(&result).ignored || self.needs_cleanup(desired, switches, &result) {
            return None;
        }
        let version = result["metadata"]["resourceVersion"].as_str().and_then(|it| it.parse().ok());
        let fingerprint = Fingerprint::of(self.live.kind(), result);
        ((cached.version(), cached.fingerprint) == (version, fingerprint)).then(|| {
            self.live.saw(Some(cached));
            Checked::Settled(Verified::InSync(fingerprint))
        })
    }

    async fn compare(
        mut self,
        desired: &Form,
        switches: Switches,
        answer: &RawValue,
    ) -> Result<Checked, Failure> {
        if let Some(checked) = self.compare_with_cache(desired, switches, self.decode(answer)?) {
            return Ok(checked);
        }
        let (owner, kind) = (&self.target.owner, self.live.kind().clone());
        let Some(live) = self.read().await? else { return Ok(self.creation(desired, None)) };
        if owner.switches(&live).ignored {
            return Ok(self.skipped());
        }
        let (mut result, mut body) = (self.decode(answer)?, desired.0.clone());
        let ignored = self.target.policy.ignore.differences(&result, &live);
        if !ignored.is_empty() {
            let mut spared = desired.tree();
            ignored.spare_in(&mut spared, owner.dialect.field_manager);
            ignored.hide_in(&mut result);
            body = Form::of(&spared).0;
        }
        self.target.policy.hide_stamps(&mut result, &live);
        let wanted = Fingerprint::of(&kind, result.clone());
        let first = self.needs_cleanup(desired, switches, &live).then_some(Preparation::CleanUp);
        // Some other change led here, and it must not release the brakes.
        let spares_brakes = self.is_repair && self.target.policy.drift != DriftMode::Strict;
        let is_equal =
            |live: Fingerprint| live == wanted || (spares_brakes && live.equals_but_for_brakes(wanted));
        if first.is_none() && self.fingerprint().is_some_and(is_equal) {
            return Ok(Checked::Settled(Verified::InSync(wanted)));
        }
        if self.yields_to_another_owner(&live) {
            return Ok(Checked::Settled(Verified::PutOff));
        }
        let drift =
            self.was_in_sync.then(|| Drift::between(&kind, &live, &result, owner.dialect.field_manager));
        self.notes.compared = self.target.cluster.client.is_rehearsal().then(|| Box::new([live, result]));
        Ok(Checked::Needs(Write { action: Action::Configured, first, body, drift }))
    }

    /// It may be moving to the other owner. Taking it back at once would start a fight, or undo the move.
    fn yields_to_another_owner(&mut self, live: &Value) -> bool {
        let rival = self.target.owner.rival_named_by(live);
        self.notes.met_another_owner |= rival.is_some();
        let defers =
            if self.target.policy.defers_to_owners { !self.notes.is_inherited } else { self.is_repair };
        self.notes.yielded_to = rival.filter(|_| defers).map(Box::new);
        self.notes.yielded_to.is_some()
    }

    /// A rejection is no failure if the object is to be left alone, or may be recreated.
    async fn explain(
        mut self,
        desired: &Form,
        switches: Switches,
        mut error: Error,
    ) -> Result<Checked, Failure> {
        if error.is_unserved_path() {
            self.target.cluster.discovery.invalidate();
        }
        // Its Namespace or CRD is being deleted, or has been. That is not ours to undo at once.
        let has_lost_its_place = error.has_code(404)
            || error.has_cause("NamespaceTerminating")
            || error.to_string().contains("custom resource definition is terminating");
        if has_lost_its_place && self.is_repair {
            return Ok(Checked::Settled(Verified::PutOff));
        }
        if has_lost_its_place && self.was_in_sync && self.target.policy.drift == DriftMode::Report {
            return Ok(self.creation(desired, None));
        }
        let read = if error.status().is_some() { self.read().await.unwrap_or_default() } else { None };
        let Some(live) = read else { return Err(Failure::of_dry_run(&self.id(), &error)) };
        redact::learn_from_live(&desired.tree(), &live);
        let live_switches = self.target.owner.switches(&live);
        if live_switches.ignored {
            return Ok(self.skipped());
        }
        if self.yields_to_another_owner(&live) {
            return Ok(Checked::Settled(Verified::PutOff));
        }
        if let Some(second_try) = self.remedy(desired, &live, &error).await? {
            match self.dry_run(&second_try).await {
                Ok(result) => return self.compare(&second_try, switches, &result).await,
                Err(again) => error = again,
            }
        }
        if !recreate::names_immutable_field(&error)
            || !recreate::is_allowed(&self.id(), self.target.policy.force, switches, live_switches)
        {
            return Err(Failure::of_dry_run(&self.id(), &error));
        }
        self.validate_replacement(desired).await?;
        self.notes.compared =
            self.target.cluster.client.is_rehearsal().then(|| Box::new([live.clone(), desired.tree()]));
        Ok(self.creation(desired, Some(Preparation::Delete(Preconditions::of(&live)))))
    }

    /// What to try instead, if the cause may be an old API version or the value of an ignored field.
    async fn remedy(&self, desired: &Form, live: &Value, error: &Error) -> Result<Option<Form>, Failure> {
        let has_migrated = error.has_code(500)
            && migrate(self.target, self.live.kind(), self.live.key(), live)
                .await
                .map_err(|error| Failure::at_step(&self.id(), "API version migration", &error))?;
        let mut spared = desired.tree();
        let ignored = self.target.policy.ignore.differences(&spared, live);
        Ok((has_migrated || !ignored.is_empty()).then(|| {
            ignored.spare_in(&mut spared, self.target.owner.dialect.field_manager);
            Form::of(&spared)
        }))
    }

    /// The server validates and admits a new object before it finds that the name is taken.
    async fn validate_replacement(&self, desired: &Form) -> Result<(), Failure> {
        let (kind, key) = (self.live.kind(), self.live.key());
        match self.target.cluster.client.create(kind, &key.namespace, desired.0.clone(), true).await {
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

    fn creation(&self, desired: &Form, first: Option<Preparation>) -> Checked {
        let drift = self.was_in_sync.then(|| Drift { was_deleted: first.is_none(), ..Drift::default() });
        Checked::Needs(Write { action: Action::Created, first, body: desired.0.clone(), drift })
    }
}

impl Target<'_> {
    pub(super) fn cleanup(&self) -> Cleanup<'_> {
        Cleanup { dialect: self.owner.dialect, overridden_managers: &self.options.overridden_managers }
    }
}
