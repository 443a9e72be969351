//! Makes Azure resources match `ResourceGroup` and `ArmResource` objects, with one engine for both.

mod admission;
mod blueprint;
mod body;
mod failure;
mod family;
mod identity;
mod kinds;
mod operation;
mod outputs;
mod plan;
mod policy;
mod reader;
mod settings;
mod unanswered;
mod write;

use std::marker::PhantomData;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::api::arm::{
    ArmResource, CREDENTIAL_FROM, FINALIZER, OPERATOR_NAMESPACE, Operation, RECONCILE_POLICY, ResourceGroup,
};
use crate::api::names::REQUESTED_AT;
use crate::api::readiness::Readiness;
use crate::azure::{Client, Cloud, Endpoints};
use crate::cluster::{Cluster, Key};
use crate::credentials::Environment;
use crate::manager::mirror::{Failure, Mirror, Mirrored, Progress, Retry, Step, Work};
use crate::manager::webhooks::{self, Webhooks};
use crate::manager::{self, Claim, Manager, Pass, Upstream};

use failure::Reason;
use family::{Families, Place, Turn};
use identity::{Identities, Identity};
use kinds::Azure;
use operation::Followed;
use plan::Plan;
use policy::Policy;
use reader::{Reader, Subscriptions};
use settings::Settings;

const FIELD_MANAGER: &str = "lockstep-arm";
const TRIGGERS: &[&str] = &[RECONCILE_POLICY, CREDENTIAL_FROM, REQUESTED_AT];

/// Registers the two controllers, their webhooks, or both, as the environment says.
pub async fn register(manager: &mut Manager, options: &webhooks::Options) {
    let operator = match Operator::new(manager.cluster().clone(), &Environment::of_process()).await {
        Ok(operator) => Arc::new(operator),
        Err(error) => return manager.register(Err::<Mirrored<Steps<ArmResource>>, _>(error)),
    };
    if operator.settings.mode.has_watchers() {
        register_kind::<ResourceGroup>(manager, &operator);
        register_kind::<ArmResource>(manager, &operator);
    }
    if operator.settings.mode.has_webhooks() {
        let mut webhooks = Webhooks::default();
        webhooks.register::<ResourceGroup>().register::<ArmResource>();
        let server = webhooks.listen(options).await;
        manager.add_task(
            "webhooks",
            server.map_err(|error| format!("{error} (AZURE_OPERATOR_MODE=watchers does without them)")),
        );
    }
}

fn register_kind<K: Azure>(manager: &mut Manager, operator: &Arc<Operator>) {
    let mirror = Steps::<K> { operator: operator.clone(), kind: PhantomData };
    manager.register(Ok::<_, String>(Mirrored { mirror, pacing: operator.settings.pacing.clone() }));
}

/// What the two controllers share.
struct Operator {
    cluster: Cluster,
    settings: Settings,
    identities: Identities,
    families: Families,
}

#[derive(Default)]
struct Memory {
    subscriptions: Subscriptions,
    /// Keeps the credential's token cached.
    client: Option<Arc<Client>>,
    appointment: Option<Instant>,
    place: Option<Place>,
    turn: Turn,
    /// An operation that ARM has accepted and the API server has yet to store.
    unsaved: Option<Operation>,
    /// Whether this process has started or polled the stored operation.
    is_following: bool,
    /// Azure has answered the last write, if only with a failure, so repeating it needs no wait.
    may_repeat: bool,
    written: outputs::Written,
}

impl Operator {
    async fn new(cluster: Cluster, environment: &Environment) -> Result<Self, String> {
        let settings = Settings::from_environment(environment)?;
        let cloud = Cloud::new(Endpoints::from_environment(environment)?).await?;
        let identities = Identities::new(cloud, environment, &settings);
        Ok(Self { cluster, settings, identities, families: Families::default() })
    }

    fn reader<'a, K: Azure>(&'a self, pass: &'a Pass<K>, subscriptions: &'a mut Subscriptions) -> Reader<'a> {
        let (namespace, generation) = (&pass.key().namespace, pass.metadata().generation);
        Reader { cluster: &self.cluster, namespace, generation, waker: pass.waker(), subscriptions }
    }

    async fn policy<K: Azure>(&self, pass: &Pass<K>, memory: &mut Memory) -> Result<Policy, Failure> {
        let reader = &mut self.reader(pass, &mut memory.subscriptions);
        policy::resolve(pass.annotation(RECONCILE_POLICY), reader, self.settings.default_policy).await
    }

    async fn identity<K: Azure>(&self, pass: &Pass<K>, memory: &mut Memory) -> Result<Identity, Failure> {
        let reader = &mut self.reader(pass, &mut memory.subscriptions);
        let identity =
            self.identities.resolve(pass.annotation(CREDENTIAL_FROM), reader, &self.settings).await?;
        memory.client = Some(identity.client.clone());
        Ok(identity)
    }
}

struct Steps<K> {
    operator: Arc<Operator>,
    kind: PhantomData<fn(K)>,
}

impl<K: Azure> Mirror for Steps<K> {
    type Resource = K;
    type Memory = Memory;
    type Plan = Plan;

    // Azure Service Operator's. In one namespace the two would make the same claim, so only one may run.
    const UPSTREAM: Upstream = Upstream::WithLease("controllers-leader-election-azinfra-generated");
    const WAITING_REASONS: &[&str] = failure::WAITING;
    // Azure Service Operator's CRD of the same name lacks it.
    const OWN_STATUS_FIELD: Option<&str> = Some("managedId");

    fn settings(&self) -> manager::Settings {
        let settings = &self.operator.settings;
        manager::Settings {
            name: K::CONTROLLER,
            component: FIELD_MANAGER,
            field_manager: FIELD_MANAGER,
            finalizer: Some(FINALIZER),
            claim: Some(Claim { annotation: OPERATOR_NAMESPACE, operator: settings.own_namespace.clone() }),
            trigger_annotations: TRIGGERS,
            workers: settings.workers,
        }
    }

    fn manages(&self, key: &Key) -> bool {
        self.operator.settings.targets(&key.namespace)
    }

    fn readiness(pass: &mut Pass<K>) -> &mut Readiness {
        &mut K::tracking(&mut pass.status).readiness
    }

    async fn follow_up(&self, pass: &mut Pass<K>, memory: &mut Memory) -> Step<Option<Work>> {
        Ok(match self.operator.follow(pass, memory).await? {
            Some(Followed::Running(delay)) => Some(Work::Running(delay)),
            Some(Followed::Ended(Operation { revision, .. }, Some(result))) => {
                let result = result.map_err(Failure::from);
                Some(Work::Ended { revision, result })
            }
            Some(Followed::Ended(_, None)) | None => None,
        })
    }

    async fn resolve(&self, pass: &mut Pass<K>, memory: &mut Memory) -> Step<Plan> {
        Ok(self.operator.plan(pass, memory).await?)
    }

    fn claim(&self, pass: &Pass<K>, plan: &Plan) -> Option<Value> {
        plan.missing_metadata(pass)
    }

    async fn create_or_update(&self, pass: &mut Pass<K>, memory: &mut Memory, plan: &Plan) -> Step<Progress> {
        memory.written.clear();
        if plan.policy == Policy::Skip {
            Ok(Progress::Done)
        } else {
            self.operator.put(pass, memory, plan).await
        }
    }

    async fn refresh_status(&self, pass: &mut Pass<K>, memory: &mut Memory, plan: &Plan) -> Step<()> {
        memory.written.clear();
        let (id, live) = (&plan.target.id, plan.client.get(&plan.target).await?);
        K::observe(&mut pass.status, live.as_ref().unwrap_or(&Value::Null));
        K::tracking(&mut pass.status).id = live.as_ref().map(|_| id.to_string());
        let Some(live) = live else {
            let message = format!("{id} does not exist");
            return Err(match plan.policy {
                Policy::Skip => Reason::AzureResourceNotFound.because(message).into(),
                _ => Failure { undoes_write: true, ..Failure::new(Retry::Slow, "ResourceNotFound", message) }
                    .into(),
            });
        };
        let wanted = outputs::gather(plan, &live).await?;
        let (kind, uid) = (kinds::served(K::KIND), &pass.metadata().uid);
        let owner = json!({
            "apiVersion": kind.api_version(), "kind": kind.name, "name": pass.key().name, "uid": uid, "controller": true,
        });
        let reader = &mut self.operator.reader(pass, &mut memory.subscriptions);
        outputs::write(wanted, &owner, reader, &mut memory.written).await
    }

    async fn is_detached(&self, pass: &mut Pass<K>, memory: &mut Memory) -> Step<bool> {
        let manages_nothing = K::tracking(&mut pass.status).managed_id.is_none();
        Ok(manages_nothing || self.operator.policy(pass, memory).await? != Policy::Manage)
    }

    async fn delete(&self, pass: &mut Pass<K>, memory: &mut Memory) -> Step<Progress> {
        self.operator.delete(pass, memory).await
    }

    fn stand_down(&self, pass: &mut Pass<K>, memory: &mut Memory) {
        memory.appointment = None;
        let is_busy = memory.turn == Turn::Held || K::tracking(&mut pass.status).operation.is_some();
        memory.turn.set_held(false);
        memory.place.take_if(|_| !is_busy);
    }
}
