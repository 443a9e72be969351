//! The controller's settings. They are environment variables, with Azure Service Operator's names
//! where it has the same one, and are read only if the controller is to run.

use std::fmt::Display;
use std::num::{NonZeroU16, NonZeroU32};
use std::str::FromStr;
use std::time::Duration;

use regex::{Regex, RegexBuilder};

use super::policy::Policy;
use crate::api::GoDuration;
use crate::azure::ResourceType;
use crate::credentials::Environment;
use crate::manager::mirror::Pacing;
use crate::manager::webhooks::Mode;

pub const ALLOWED_TYPES: &str = "AZURE_ALLOWED_TYPES";
pub const WORKLOAD_IDENTITY_NAMESPACES: &str = "AZURE_WORKLOAD_IDENTITY_NAMESPACES";

pub struct Settings {
    pub mode: Mode,
    pub own_namespace: String,
    /// Empty for all.
    target_namespaces: Vec<String>,
    pub allowed_types: Patterns,
    pub workload_identity_namespaces: Patterns,
    pub token_file: String,
    pub default_policy: Policy,
    pub workers: usize,
    pub pacing: Pacing,
}

/// Names in any case, in which `*` stands for any text.
pub struct Patterns(Vec<Regex>);

impl Patterns {
    fn new(patterns: &[String]) -> Result<Self, regex::Error> {
        let compile = |pattern: &String| {
            let literals = Vec::from_iter(pattern.split('*').map(regex::escape));
            RegexBuilder::new(&format!("^{}$", literals.join(".*"))).case_insensitive(true).build()
        };
        patterns.iter().map(compile).collect::<Result<_, _>>().map(Self)
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.is_match(name))
    }
}

impl Settings {
    pub fn from_environment(environment: &Environment) -> Result<Self, String> {
        let list = |name| {
            let items = environment.get(name).unwrap_or_default().split(',').map(str::trim);
            Vec::from_iter(items.filter(|item| !item.is_empty()).map(String::from))
        };
        let patterns = |name| Patterns::new(&list(name)).map_err(|error| format!("{name}: {error}"));
        let (mode, target_namespaces) =
            (parse::<Mode>(environment, "AZURE_OPERATOR_MODE", "both")?, list("AZURE_TARGET_NAMESPACES"));
        if !mode.has_watchers() && !target_namespaces.is_empty() {
            return Err("AZURE_TARGET_NAMESPACES is of no use when AZURE_OPERATOR_MODE is webhooks".into());
        }
        let token_file = environment.get("AZURE_FEDERATED_TOKEN_FILE");
        Ok(Self {
            mode,
            own_namespace: environment.get("POD_NAMESPACE").ok_or("POD_NAMESPACE is not set")?.into(),
            target_namespaces,
            allowed_types: patterns(ALLOWED_TYPES)?,
            workload_identity_namespaces: patterns(WORKLOAD_IDENTITY_NAMESPACES)?,
            token_file: token_file.unwrap_or("/var/run/secrets/tokens/azure-identity").into(),
            default_policy: parse(environment, "DEFAULT_RECONCILE_POLICY", "manage")?,
            workers: parse::<NonZeroU16>(environment, "MAX_CONCURRENT_RECONCILES", "1")?.get().into(),
            pacing: pacing(environment)?,
        })
    }

    pub fn targets(&self, namespace: &str) -> bool {
        self.target_namespaces.is_empty() || self.target_namespaces.iter().any(|target| target == namespace)
    }

    pub fn allows(&self, kind: &ResourceType) -> bool {
        self.allowed_types.matches(&kind.to_string())
    }
}

fn parse<T: FromStr<Err: Display>>(
    environment: &Environment,
    name: &str,
    default: &str,
) -> Result<T, String> {
    environment.get(name).unwrap_or(default).parse().map_err(|error| format!("{name}: {error}"))
}

fn pacing(environment: &Environment) -> Result<Pacing, String> {
    let duration = |name, default| parse::<GoDuration>(environment, name, default).map(|it| it.0);
    let sync_period = match environment.get("AZURE_SYNC_PERIOD") {
        Some("never") => None,
        _ => Some(duration("AZURE_SYNC_PERIOD", "1h")?),
    };
    if sync_period == Some(Duration::ZERO) {
        return Err("AZURE_SYNC_PERIOD: it cannot be zero; \"never\" turns syncing off".into());
    }
    let rate_limiter = match environment.get("RATE_LIMIT_MODE") {
        None | Some("disabled") => None,
        Some("bucket") => {
            let size: NonZeroU32 = parse(environment, "RATE_LIMIT_BUCKET_SIZE", "100")?;
            let limiter = Pacing::limiter(parse(environment, "RATE_LIMIT_QPS", "5")?, size);
            Some(limiter.ok_or("RATE_LIMIT_QPS: it must allow at least one an hour")?)
        }
        Some(other) => return Err(format!("RATE_LIMIT_MODE: {other:?} is neither disabled nor bucket")),
    };
    let requeue_override = Some(duration("REQUEUE_DELAY", "0")?).filter(|delay| !delay.is_zero());
    Ok(Pacing { sync_period, retries_fatal: true, rate_limiter, requeue_override })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names_and_only_its_stars_are_special() {
        let patterns = Patterns::new(&["Microsoft.Network/*".into(), "A.B/c".into()]).unwrap();
        for (name, want) in
            [("microsoft.network/a/b", true), ("a.b/C", true), ("A.B/c/d", false), ("AxB/c", false)]
        {
            assert_eq!(patterns.matches(name), want, "{name}");
        }
        assert!(!Patterns::new(&[]).unwrap().matches("A.B/c"));
    }
}
