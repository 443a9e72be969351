//! Labels, annotations, finalizers and field managers. They are Flux's, so that a cluster can move
//! between the two controllers in either direction.

pub const FINALIZER: &str = "finalizers.fluxcd.io";

/// A new value asks for a run now.
pub const REQUESTED_AT: &str = "reconcile.fluxcd.io/requestedAt";

/// Owns the fields of applied objects. Under any other name, fields that leave Git would stay
/// owned by the old name after a take-over.
pub const APPLY_MANAGER: &str = "kustomize-controller";

/// Owns a Kustomization's status and finalizer. It must not start with [`APPLY_MANAGER`]: a parent
/// Kustomization would absorb its entry and strip the child's finalizer.
pub const STATUS_MANAGER: &str = "gotk-kustomize-controller";

pub const KUSTOMIZE_GROUP: &str = "kustomize.toolkit.fluxcd.io";
pub const SOURCE_GROUP: &str = "source.toolkit.fluxcd.io";

pub const OWNER_NAME_LABEL: &str = "kustomize.toolkit.fluxcd.io/name";
pub const OWNER_NAMESPACE_LABEL: &str = "kustomize.toolkit.fluxcd.io/namespace";

/// `confirm` on an object holds its deletion until it is approved.
pub const CONFIRM_PRUNE: &str = "lockstep.dev/prune";

/// On a Kustomization, the token that releases the deletions it holds.
pub const APPROVE_PRUNE: &str = "lockstep.dev/approve-prune";

/// On a Kustomization: `repair`, `interval` or `report`.
pub const DRIFT_MODE: &str = "lockstep.dev/drift";

/// `partial` on a Kustomization applies the objects that pass their dry-run when others do not.
pub const APPLY_MODE: &str = "lockstep.dev/apply";

/// On a Kustomization, the cluster that its inventory describes. Without it, that is the local one.
pub const CLUSTER: &str = "lockstep.dev/cluster";

/// Annotations with this prefix are copied to an object's events.
pub const EVENT_METADATA_PREFIX: &str = "event.toolkit.fluxcd.io/";

/// The key of artifact metadata that names the commit an artifact was built from.
pub const ORIGIN_REVISION: &str = "org.opencontainers.image.revision";
