//! What a Kustomization's spec and annotations choose, parsed once for each edit.

use std::sync::Arc;

use super::problem::Problem;
use super::{Options, Pass, nonzero_delay};
use crate::api::kustomization::KustomizationSpec;
use crate::api::names::{APPLY_MODE, DRIFT_MODE};
use crate::health::CustomRules;
use crate::health::cel::Expression;
use crate::sync::{DriftMode, IgnoreRules, Policy};

pub struct Choices {
    spec: Arc<KustomizationSpec>,
    pub policy: Arc<Policy>,
    /// One for each entry of `dependsOn`.
    pub ready_expressions: Vec<Option<Arc<Expression>>>,
}

impl Choices {
    /// Gives `known` back if it still holds.
    pub async fn read(
        options: &Options,
        pass: &Pass,
        known: Option<&Arc<Self>>,
    ) -> Result<Arc<Self>, Problem> {
        let (spec, modes) = (pass.spec.clone(), modes(options, pass)?);
        let holds =
            |known: &&Arc<Self>| known.spec == spec && (known.policy.drift, known.policy.is_partial) == modes;
        if let Some(known) = known.filter(holds) {
            return Ok(known.clone());
        }
        let has_expressions =
            !spec.health_check_exprs.is_empty() || spec.depends_on.iter().any(|it| it.ready_expr.is_some());
        let cost_limit = options.max_cel_cost;
        let parse = move || Self::parse(spec, modes, cost_limit).map(Arc::new);
        if !has_expressions {
            return parse();
        }
        let parsed = tokio::task::spawn_blocking(parse).await;
        parsed.unwrap_or_else(|error| Err(Problem::InvalidExpression(error.to_string())))
    }

    /// Whether objects that were left as they are may now have to be written.
    pub fn judges_drift_unlike(&self, other: &Self) -> bool {
        self.spec.ignore != other.spec.ignore || self.policy.drift != other.policy.drift
    }

    fn parse(
        spec: Arc<KustomizationSpec>,
        (drift, is_partial): (DriftMode, bool),
        cost_limit: u64,
    ) -> Result<Self, Problem> {
        let health = CustomRules::new(&spec.health_check_exprs, cost_limit)
            .map_err(|error| Problem::InvalidExpression(error.to_string()))?;
        let ignore =
            IgnoreRules::new(&spec.ignore).map_err(|error| Problem::InvalidSpec(error.to_string()))?;
        let ready_expressions = spec.depends_on.iter().map(|dependency| {
            let text = dependency.ready_expr.as_ref().filter(|text| !text.is_empty());
            let parsed = text.map(|text| Expression::parse_predicate(text, &["self", "dep"], cost_limit));
            parsed.transpose().map(|it| it.map(Arc::new)).map_err(|error| {
                Problem::InvalidExpression(format!(
                    "failed to evaluate dependency {}: {error}",
                    dependency.name
                ))
            })
        });
        let ready_expressions = ready_expressions.collect::<Result<_, _>>()?;
        let longest_repair_delay = nonzero_delay(spec.interval.0);
        let policy = Policy {
            force: spec.force,
            is_partial,
            drift,
            longest_repair_delay,
            ignore,
            health,
            ..Policy::default()
        };
        Ok(Self { spec, policy: policy.into(), ready_expressions })
    }
}

/// A misspelt mode must not pass for the default: someone who asks for reports would get repairs.
fn modes(options: &Options, pass: &Pass) -> Result<(DriftMode, bool), Problem> {
    let invalid =
        |name, value, valid| Problem::InvalidSpec(format!("annotation {name} is {value:?}, not {valid}"));
    let drift = match pass.annotation(DRIFT_MODE) {
        None => options.drift,
        Some(mode) => clap::ValueEnum::from_str(mode, true)
            .map_err(|_| invalid(DRIFT_MODE, mode, "repair, interval or report"))?,
    };
    match pass.annotation(APPLY_MODE) {
        Some(mode) if !mode.eq_ignore_ascii_case("partial") => Err(invalid(APPLY_MODE, mode, "partial")),
        mode => Ok((drift, mode.is_some())),
    }
}
