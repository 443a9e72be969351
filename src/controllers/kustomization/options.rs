//! The controller's flags, named as kustomize-controller's.

use std::num::NonZero;

use crate::api::GoDuration;
use crate::cluster::Key;
use crate::manager::flags::{self, GoFlag, Selector};
use crate::sync;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "kustomization-options")]
pub struct Options {
    /// Kustomizations that may run at once. One that waits does not count
    #[arg(long, value_name = "COUNT", default_value = "16", value_parser = flags::at_least_one)]
    pub concurrent: NonZero<usize>,
    /// Requests in flight for one Kustomization
    #[arg(long, value_name = "COUNT", default_value = "16", value_parser = flags::at_least_one)]
    concurrent_ssa: NonZero<usize>,
    /// How often to look again at an unready dependency or source, besides watching it
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    pub requeue_dependency: GoDuration,
    /// How often to dry-run objects that have not changed. 0 turns this off
    #[arg(long, value_name = "DURATION", default_value = "1h")]
    pub verify_interval: GoDuration,
    /// When to undo changes to managed objects, for a Kustomization with no annotation lockstep.dev/drift
    #[arg(long, value_name = "MODE", default_value = "repair")]
    pub drift: sync::DriftMode,
    /// Hold deletes that look like a mistake, or that would take other objects along
    #[arg(long, go_switch = true)]
    prune_holds: bool,
    /// What one CEL expression may cost: the steps of its loops, and the values and bytes that it builds
    #[arg(long, value_name = "COUNT", default_value_t = crate::health::cel::DEFAULT_COST_LIMIT)]
    pub max_cel_cost: u64,
    /// The ServiceAccount to act as for a Kustomization that names none
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    pub default_service_account: String,
    /// Refuse a source in another namespace, and do not read a ResourceGroup's members there
    #[arg(long, go_switch = false)]
    pub no_cross_namespace_refs: bool,
    /// Fail a build that names a remote base or a URL
    #[arg(long, go_switch = false)]
    pub no_remote_bases: bool,
    /// Let a kubeConfig Secret name a program to run. Whoever may write one can then run it as the controller
    #[arg(long, go_switch = false)]
    pub insecure_kubeconfig_exec: bool,
    /// Let a kubeConfig Secret turn certificate checks off
    #[arg(long, go_switch = false)]
    pub insecure_kubeconfig_tls: bool,
    /// The ServiceAccount to present to a remote cluster for a kubeConfig ConfigMap that names none
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    pub default_kubeconfig_service_account: String,
    /// The ConfigMaps and Secrets whose changes start a run. Empty means all
    #[arg(long, value_name = "SELECTOR", default_value = "reconcile.fluxcd.io/watch=Enabled")]
    pub watch_configs_label_selector: Selector,
    /// Also take over the fields of managers whose names start with this
    #[arg(long, value_name = "PREFIX", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    override_manager: Vec<String>,
    /// Kinds to apply in a stage of their own, before the last, as group/Kind
    #[arg(long, value_name = "KINDS", value_delimiter = ',', action = clap::ArgAction::Set)]
    custom_apply_stage_kinds: Vec<String>,
    /// The ServiceAccount to present to key services for a Kustomization that names none
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    pub default_decryption_service_account: String,
    /// A Secret in the controller's namespace, with age keys for Kustomizations that name no Secret
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    pub sops_age_secret: String,
    /// A ConfigMap in the controller's namespace that lists the Vault servers to log in to
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    pub sops_vault_configmap: String,
    /// Tokens of key services to keep. 0 keeps none
    #[arg(long, value_name = "COUNT", default_value = "100")]
    pub token_cache_max_size: usize,
    /// How long to keep one at most
    #[arg(long, value_name = "DURATION", default_value = "1h")]
    pub token_cache_max_duration: GoDuration,
    /// kustomize-controller's gates, as Name=true,Other=false
    #[arg(long, value_name = "GATES", value_parser = parse_gates)]
    feature_gates: Vec<Gates>,
    /// Has no effect: a failed download is retried with back-off, up to retryInterval
    #[arg(long, value_name = "COUNT")]
    http_retry: Option<i64>,
    /// The controller's own namespace, where drift waits for the timer
    #[arg(long, value_name = "NAME", env = "RUNTIME_NAMESPACE")]
    pub runtime_namespace: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum Gate {
    AdditiveCELDependencyCheck,
    DirectSourceFetch,
    DisableConfigWatchers,
    DisableFailFastBehavior,
    ExternalArtifact,
    GroupChangeLog,
    /// Has no effect: managed fields are migrated whenever an old version makes a dry-run fail.
    MigrateAPIVersion,
    ObjectLevelWorkloadIdentity,
    StrictPostBuildSubstitutions,
    /// Has no effect: each is read once for a run, and Secrets are never cached.
    CacheSecretsAndConfigMaps,
    /// Has no effect: a new revision always ends a health wait.
    CancelHealthCheckOnNewRevision,
    /// Has no effect: health is watched, not polled.
    DisableStatusPollerCache,
}

/// What one `--feature-gates` says.
#[derive(Clone, Debug)]
struct Gates(Vec<(Gate, bool)>);

fn parse_gates(text: &str) -> Result<Gates, String> {
    let gate = |pair: &str| {
        let (name, value) = pair.split_once('=').ok_or("expected Name=true or Name=false")?;
        let gate = clap::ValueEnum::from_str(name.trim(), false)
            .map_err(|_| format!("gate {name} is not supported"))?;
        Ok((gate, flags::go_bool(value.trim()).map_err(|rule| format!("gate {name} {rule}"))?))
    };
    text.split(',').filter(|pair| !pair.is_empty()).map(gate).collect::<Result<_, _>>().map(Gates)
}

impl Options {
    pub fn is_on(&self, gate: Gate) -> bool {
        let given = self.feature_gates.iter().flat_map(|gates| &gates.0).rfind(|(named, _)| *named == gate);
        let by_default = matches!(gate, Gate::StrictPostBuildSubstitutions | Gate::DisableStatusPollerCache);
        given.map_or(by_default, |(_, on)| *on)
    }

    /// Refuses flags that would have no effect without another.
    pub fn check(&self) -> Result<(), &'static str> {
        let accounts = [&self.default_decryption_service_account, &self.default_kubeconfig_service_account];
        if accounts.iter().any(|name| !name.is_empty()) && !self.is_on(Gate::ObjectLevelWorkloadIdentity) {
            return Err(
                "--default-decryption-service-account and --default-kubeconfig-service-account need \
                        --feature-gates=ObjectLevelWorkloadIdentity=true",
            );
        }
        let names = [&self.sops_age_secret, &self.sops_vault_configmap];
        if names.iter().any(|name| !name.is_empty() && self.own_object(name).is_none()) {
            return Err("--sops-age-secret and --sops-vault-configmap need RUNTIME_NAMESPACE");
        }
        Ok(())
    }

    /// An object in the controller's namespace, if a flag names one.
    pub(super) fn own_object(&self, name: &str) -> Option<Key> {
        let namespace = self.runtime_namespace.as_deref()?;
        (!namespace.is_empty() && !name.is_empty()).then(|| Key::new(namespace, name))
    }

    pub fn for_sync(&self) -> sync::Options {
        let kinds =
            self.custom_apply_stage_kinds.iter().map(|kind| crate::manifest::split_api_version(kind.trim()));
        sync::Options {
            concurrency: self.concurrent_ssa.get(),
            own_namespace: self.runtime_namespace.clone().filter(|namespace| !namespace.is_empty()),
            early_kinds: kinds.map(|(group, kind)| (group.into(), kind.into())).collect(),
            overridden_managers: self.override_manager.clone(),
            skips_holds: !self.prune_holds,
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    #[test]
    fn a_flag_that_could_not_be_honoured_stops_the_start() {
        for (flag, needed) in [
            ("--default-decryption-service-account=a", "--feature-gates=ObjectLevelWorkloadIdentity=true"),
            ("--default-kubeconfig-service-account=a", "--feature-gates=ObjectLevelWorkloadIdentity=true"),
            ("--sops-age-secret=a", "--runtime-namespace=a"),
        ] {
            let check = |other| {
                crate::controllers::Options::parse_from(["lockstep", flag, other]).kustomization.check()
            };
            assert!(check("--runtime-namespace=").is_err() && check(needed).is_ok());
        }
    }

    #[test]
    fn flags_are_read_as_go_reads_them() {
        use super::Gate;
        let line = "lockstep --concurrent=2 --concurrent 0 --no-remote-bases --no-remote-bases=F \
                    --no-cross-namespace-refs=1 --insecure-kubeconfig-tls --feature-gates= \
                    --feature-gates=GroupChangeLog=True,ExternalArtifact=true, \
                    --feature-gates=ExternalArtifact=0 --watch-configs-label-selector= \
                    --custom-apply-stage-kinds=A --custom-apply-stage-kinds=b/B,C";
        let options = crate::controllers::Options::parse_from(line.split(' ')).kustomization;
        assert_eq!(options.concurrent.get(), 1);
        assert!(!options.no_remote_bases && options.no_cross_namespace_refs);
        assert!(options.insecure_kubeconfig_tls && !options.insecure_kubeconfig_exec);
        assert!(options.is_on(Gate::GroupChangeLog) && options.is_on(Gate::StrictPostBuildSubstitutions));
        assert!(!options.is_on(Gate::ExternalArtifact));
        assert!(options.watch_configs_label_selector.parsed.is_empty());
        assert_eq!(options.custom_apply_stage_kinds, ["b/B", "C"]);
    }
}
