//! The controller's flags, named as kustomize-controller's.

use std::num::NonZero;

use crate::api::GoDuration;
use crate::sync;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "kustomization-options")]
pub struct Options {
    /// Kustomizations that may run at once. One that waits does not count
    #[arg(long, value_name = "COUNT", default_value = "16")]
    pub concurrent: NonZero<usize>,
    /// Requests in flight for one Kustomization
    #[arg(long, value_name = "COUNT", default_value = "16")]
    concurrent_ssa: NonZero<usize>,
    /// How often to look again at an unready dependency or source, besides watching it
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    pub requeue_dependency: GoDuration,
    /// How often to dry-run objects that have not changed. 0 turns this off
    #[arg(long, value_name = "DURATION", default_value = "1h")]
    pub verify_interval: GoDuration,
    /// The ServiceAccount to act as for a Kustomization that names none
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    pub default_service_account: String,
    /// Refuse a source in another namespace, and do not read a ResourceGroup's members there
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true", action = clap::ArgAction::Set)]
    pub no_cross_namespace_refs: bool,
    /// Also take over the fields of managers whose names start with this
    #[arg(long, value_name = "PREFIX", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    override_manager: Vec<String>,
    /// Kinds to apply in a stage of their own, before the last, as group/Kind
    #[arg(long, value_name = "KINDS", value_delimiter = ',')]
    custom_apply_stage_kinds: Vec<String>,
    /// ExternalArtifact, DisableFailFastBehavior or CancelHealthCheckOnNewRevision, as Name=true
    #[arg(long, value_name = "GATES", value_delimiter = ',', value_parser = parse_gate)]
    feature_gates: Vec<(Gate, bool)>,
    /// The controller's own namespace, where drift waits for the timer
    #[arg(long, value_name = "NAME", env = "RUNTIME_NAMESPACE")]
    runtime_namespace: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum Gate {
    ExternalArtifact,
    DisableFailFastBehavior,
    /// Has no effect: a new revision always ends a health wait.
    CancelHealthCheckOnNewRevision,
}

fn parse_gate(text: &str) -> Result<(Gate, bool), String> {
    let (name, value) = text.split_once('=').ok_or("expected Name=true or Name=false")?;
    let gate =
        clap::ValueEnum::from_str(name.trim(), false).map_err(|_| format!("gate {name} is not supported"))?;
    Ok((gate, value.trim().parse().map_err(|_| format!("gate {name} must be true or false"))?))
}

impl Options {
    pub fn is_on(&self, gate: Gate) -> bool {
        self.feature_gates.iter().rfind(|(named, _)| *named == gate).is_some_and(|(_, on)| *on)
    }

    pub fn for_sync(&self) -> sync::Options {
        let kinds =
            self.custom_apply_stage_kinds.iter().map(|kind| crate::manifest::split_api_version(kind.trim()));
        sync::Options {
            concurrency: self.concurrent_ssa.get(),
            own_namespace: self.runtime_namespace.clone().filter(|namespace| !namespace.is_empty()),
            early_kinds: kinds.map(|(group, kind)| (group.into(), kind.into())).collect(),
            overridden_managers: self.override_manager.clone(),
        }
    }
}
