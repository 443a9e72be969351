//! Follows a failure or a wait to its root: through dependencies, the source, the build, the apply, and the
//! objects down to a Pod.

use serde::Serialize;

use super::text::{kubectl, quoted, shell_name};
use super::{Depth, Error, Hold, Node, Origin, Reader, Role, State, Unit};
use crate::manifest::ObjectId;

/// Reasons with which a unit says that it has no files.
const LACKS_FILES: [&str; 2] = ["ArtifactFailed", "SourceNotReady"];

#[derive(Debug, Default, Serialize)]
pub struct Explanation {
    /// From the subject to the root cause. Only the subject, if all is well.
    pub steps: Vec<Step>,
    /// `None` if all is well.
    pub cause: Option<String>,
    pub next: Option<String>,
    /// What else is worth knowing.
    pub notes: Vec<String>,
    pub origin: Origin,
    #[serde(skip)]
    pub is_cycle: bool,
}

#[derive(Debug, Serialize)]
pub struct Step {
    #[serde(flatten)]
    pub id: ObjectId,
    pub state: State,
    pub reason: String,
    pub message: String,
}

impl From<&Unit> for Step {
    fn from(unit: &Unit) -> Self {
        Self {
            id: unit.id.clone(),
            state: unit.state,
            reason: unit.reason.clone(),
            message: unit.message.clone(),
        }
    }
}

impl From<&Node> for Step {
    fn from(node: &Node) -> Self {
        Self { id: node.id.clone(), state: node.state, reason: String::new(), message: node.message.clone() }
    }
}

enum Lead {
    Unit(Box<Unit>),
    Object(Node),
    Cycle(ObjectId),
    None,
}

impl Reader {
    pub async fn explain(&self, id: &ObjectId) -> Result<Explanation, Error> {
        let object = self.existing(id).await?;
        let mut explanation = Explanation::default();
        if Role::of(id).is_some() {
            explanation = self.explain_unit(Unit::of(id.clone(), &object), None).await;
        } else {
            self.explain_object(&self.tree(id, &object, Depth::Own).await, &mut explanation).await;
        }
        Ok(Explanation { origin: self.origin(id, &object).await, ..explanation })
    }

    /// `tree` is the unit's, if it has been read already.
    pub async fn explain_unit(&self, mut unit: Unit, mut tree: Option<&Node>) -> Explanation {
        let mut explanation = Explanation::default();
        loop {
            explanation.steps.push(Step::from(&unit));
            explanation.notes.extend(unit.notices.iter().map(|notice| format!("{}: {notice}", unit.id)));
            let lead = self.lead(&unit, tree.take(), &explanation.steps, &mut explanation.notes).await;
            let is_only_held = matches!((&lead, unit.state), (Lead::None, State::Ready | State::Terminating));
            if let Some(hold) = &unit.hold {
                let (cause, next) =
                    (describe_hold(&unit.id, hold), format!("lockstep approve {}", shell_name(&unit.id)));
                if is_only_held {
                    return explanation
                        .ending(cause, format!("Put them back in the source, or delete them: {next}"));
                }
                explanation.notes.push(format!("{cause}. To delete them: {next}"));
            }
            match lead {
                Lead::Unit(next) => unit = *next,
                Lead::Object(node) => {
                    // Helm's words are not about any one object, and may be the better lead.
                    let has_failed = unit.role == Some(Role::Release) && unit.state == State::Failed;
                    explanation.notes.extend(has_failed.then(|| format!("{}: {}", unit.id, unit.message)));
                    self.explain_object(&node, &mut explanation).await;
                    return explanation;
                }
                Lead::Cycle(other) => {
                    explanation.is_cycle = true;
                    let cause = format!("{} waits for {other} in a cycle", unit.id);
                    return explanation.ending(cause, "Take one of these out of a dependsOn".into());
                }
                Lead::None if unit.state == State::Ready => return explanation,
                Lead::None => {
                    return explanation.ending(format!("{}: {}", unit.id, unit.message), advise(&unit));
                }
            }
        }
    }

    /// Notes what it cannot see, since the cause may lie there.
    async fn lead(&self, unit: &Unit, tree: Option<&Node>, seen: &[Step], notes: &mut Vec<String>) -> Lead {
        let is_seen = |id: &ObjectId| seen.iter().any(|step| step.id == *id);
        match unit.state {
            State::Blocked => return self.blocker(unit, seen).await,
            State::Failed | State::Progressing | State::Ready => {}
            _ => return Lead::None,
        }
        let lacks_files = unit.role == Some(Role::Chart) && unit.state != State::Ready
            || (LACKS_FILES.contains(&&*unit.reason) && !unit.message.contains("path not found"));
        for source in unit.chart.iter().chain(&unit.source).filter(|source| !is_seen(source)) {
            let source = self.unit(source).await;
            // No new revision can arrive, though nothing else shows it.
            let is_cut_off = unit.state != State::Failed && source.state <= State::Missing;
            if is_cut_off || (lacks_files && source.state != State::Ready) {
                return Lead::Unit(source.into());
            }
            notes.extend((source.state == State::Unknown).then_some(source.message));
        }
        let awaits_objects = unit.state != State::Failed
            || unit.reason == "HealthCheckFailed"
            || (unit.role == Some(Role::Release) && !lacks_files);
        if !awaits_objects {
            return Lead::None;
        }
        let tree = match tree {
            Some(tree) => tree.clone(),
            None => match self.existing(&unit.id).await {
                Ok(object) => self.tree(&unit.id, &object, Depth::Own).await,
                Err(error) => {
                    notes.push(error.to_string());
                    return Lead::None;
                }
            },
        };
        // The only message of one that is Ready is why its objects are missing.
        if tree.state == State::Ready && !tree.message.is_empty() {
            notes.push(format!("Cannot find the objects of {}: {}", unit.id, tree.message));
        }
        let unseen = Vec::from_iter(tree.children.iter().filter(|child| child.state == State::Unknown));
        notes.extend(unseen.first().map(|first| {
            let (count, id) = (unseen.len(), &unit.id);
            format!("Cannot judge {count} of the objects of {id}, such as {}: {}", first.id, first.message)
        }));
        match culprit(unit, tree.children.into_iter().filter(|child| !is_seen(&child.id))) {
            Some(child) if child.role.is_some() => Lead::Unit(self.unit(&child.id).await.into()),
            Some(child) => Lead::Object(child),
            None => Lead::None,
        }
    }

    /// The dependency that its message names, unless that has become ready since.
    async fn blocker(&self, unit: &Unit, seen: &[Step]) -> Lead {
        let mut dependencies = unit.depends_on.clone();
        dependencies.sort_by_key(|id| {
            !unit.message.starts_with(&format!("dependency '{}/{}'", id.namespace, id.name))
        });
        for id in dependencies {
            // A parent that is only at work does not wait for the child that waits for it.
            let is_waiting = |step: &Step| step.state == State::Blocked || step.reason == "HealthCheckFailed";
            match (self.unit(&id).await, seen.iter().position(|step| step.id == id)) {
                (dependency, _) if dependency.state == State::Ready => {}
                (dependency, None) => return Lead::Unit(dependency.into()),
                (_, Some(start)) if seen[start..].iter().all(is_waiting) => return Lead::Cycle(id),
                (_, Some(_)) => {}
            }
        }
        Lead::None
    }

    async fn explain_object(&self, mut node: &Node, explanation: &mut Explanation) {
        explanation.steps.push(node.into());
        if node.state == State::Ready {
            return;
        }
        while let Some(child) =
            node.children.iter().filter(|it| it.state < State::Unknown).min_by_key(|it| it.state)
        {
            explanation.steps.push(child.into());
            node = child;
        }
        explanation.cause = Some(format!("{}: {}", node.id, node.message));
        explanation.next = Some(advise_on_object(node));
        // A volume that cannot be mounted or provisioned shows nowhere else.
        let warning =
            self.events(&node.id).await.ok().and_then(|all| all.into_iter().find(|it| it.is_warning));
        explanation
            .notes
            .extend(warning.map(|it| format!("Its last warning: {}: {}", it.reason, it.message)));
    }
}

impl Explanation {
    fn ending(self, cause: String, next: String) -> Self {
        Self { cause: Some(cause), next: Some(next), ..self }
    }
}

/// The object of a unit that is in the worst trouble.
fn culprit(unit: &Unit, children: impl Iterator<Item = Node>) -> Option<Node> {
    let counts = |child: &Node| match child.state {
        // Helm removes what it has failed to install, and a Job may remove itself.
        State::Missing => unit.role != Some(Role::Release) && !child.id.is("batch", "Job"),
        State::Suspended | State::Unknown | State::Ready => false,
        // A hold needs a person, and a rollout does not.
        _ => unit.hold.is_none() || unit.state != State::Ready || child.worst() == State::Failed,
    };
    children.filter(counts).min_by_key(|child| {
        (child.state == State::Blocked, !unit.message.contains(&child.id.to_string()), child.worst())
    })
}

fn describe_hold(id: &ObjectId, hold: &Hold) -> String {
    let groups = hold.groups.iter().map(|it| format!("{} because {}", it.objects.join(", "), it.because));
    format!("{id} holds the deletion of {}", Vec::from_iter(groups).join("; and of "))
}

fn advise(unit: &Unit) -> String {
    let (name, place) = (shell_name(&unit.id), if unit.path.is_empty() { "the source" } else { &unit.path });
    let is_rsync = unit.id.group == crate::api::rsync::GROUP;
    match (unit.state, unit.role, &*unit.reason) {
        (State::Suspended, ..) => format!("lockstep resume {name}"),
        (State::Missing, ..) => "Create it, or correct the reference to it".into(),
        (State::Unknown, ..) => "Ask again with the right to read it".into(),
        (State::Terminating, ..) => format!("See what it waits for: {}", kubectl("describe", &unit.id)),
        (State::Progressing, _, "") => "If this lasts, check that its controller is running".into(),
        (State::Progressing | State::Blocked, ..) => format!("Wait for it: lockstep status {name} --watch"),
        (_, _, "Source") if is_rsync => format!("Check {}, its credentials and its files", unit.url),
        _ if is_rsync => format!("Correct its spec or the files in {place}"),
        (_, Some(Role::Source), "AuthenticationFailed") => {
            format!("Check the Secret or the identity that it logs in with, then: lockstep reconcile {name}")
        }
        (
            _,
            Some(Role::Source),
            "VerificationError" | "InvalidCommitSignature" | "InvalidTagSignature" | "InvalidGitObject",
        ) => {
            format!("Sign the revision with a key that spec.verify trusts, then: lockstep reconcile {name}")
        }
        (_, Some(Role::Source), _) => {
            format!("Check that the cluster can reach and read {}, then: lockstep reconcile {name}", unit.url)
        }
        (_, Some(Role::Chart), _) => format!("Check that the source has the chart {place} at that version"),
        (_, Some(Role::Release), _) => {
            format!(
                "Correct its chart version or values. Its attempts are in: {}",
                kubectl("describe", &unit.id)
            )
        }
        (.., "BuildFailed") => {
            format!("Correct the build of {place}. To try that before a push: lockstep diff . {name}")
        }
        (.., "ArtifactFailed") => {
            format!("Check that the source holds {place}, and that its artifact can be downloaded")
        }
        (.., "HealthCheckFailed") => format!("If its objects have recovered: lockstep reconcile {name}"),
        (.., "ReconciliationFailed" | "PruneFailed") => {
            format!(
                "Correct the object in {place}, or the policy or rights that refuse it, then: lockstep reconcile {name}"
            )
        }
        _ => "Correct its spec".into(),
    }
}

fn advise_on_object(node: &Node) -> String {
    match node.state {
        State::Missing => "Create it, or reconcile what applies it".into(),
        _ if node.id.is("", "Pod") && node.message.contains("CrashLoopBackOff") => {
            let container = node.message.strip_prefix("container ").and_then(|rest| rest.split(' ').next());
            let container = container.map(|name| format!(" -c {}", quoted(name))).unwrap_or_default();
            format!("{}{container} --previous", kubectl("logs", &node.id))
        }
        _ => kubectl("describe", &node.id),
    }
}
