//! Health by a Kustomization's own expressions, in place of kstatus.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::cel::{self, Expression};
use super::{Status, Verdict, judge_generation};
use crate::api::kustomization::HealthExpressions;
use crate::manifest::split_api_version;

/// By group and kind. An empty kind stands for the whole group.
#[derive(Debug, Default)]
pub struct CustomRules(HashMap<(String, String), Arc<CustomRule>>);

/// Expressions in the order of testing, each with its field and what it means.
#[derive(Debug)]
pub struct CustomRule(Vec<(&'static str, Expression, Status)>);

#[derive(Debug, thiserror::Error)]
pub enum InvalidRule {
    #[error("spec.healthCheckExprs[{0}] is a duplicate: an earlier entry has the same group and kind")]
    Duplicate(usize),
    #[error("spec.healthCheckExprs[{0}].{1}: {2}")]
    Expression(usize, &'static str, cel::Error),
}

impl CustomRules {
    pub fn new(entries: &[HealthExpressions], cost_limit: u64) -> Result<Self, InvalidRule> {
        let mut rules = HashMap::new();
        for (index, entry) in entries.iter().enumerate() {
            let given = [
                ("inProgress", entry.in_progress.as_ref().filter(|it| !it.is_empty()), Status::InProgress),
                ("failed", entry.failed.as_ref().filter(|it| !it.is_empty()), Status::Failed),
                ("current", Some(&entry.current), Status::Current),
            ];
            let tests = given.into_iter().filter_map(|(field, text, status)| {
                let parsed = Expression::parse(text?, cost_limit).map(|it| (field, it, status));
                Some(parsed.map_err(|error| InvalidRule::Expression(index, field, error)))
            });
            let rule = Arc::new(CustomRule(tests.collect::<Result<_, _>>()?));
            let group = split_api_version(&entry.api_version).0;
            if rules.insert((group.into(), entry.kind.clone().unwrap_or_default()), rule).is_some() {
                return Err(InvalidRule::Duplicate(index));
            }
        }
        Ok(Self(rules))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn for_kind(&self, group: &str, kind: &str) -> Option<&Arc<CustomRule>> {
        let kinds = if self.is_empty() { &[][..] } else { &[kind, ""] };
        kinds.iter().find_map(|kind| self.0.get(&(group.into(), (*kind).into())))
    }
}

impl CustomRule {
    /// Belongs on a thread that may block.
    pub fn assess(&self, object: &Value) -> Verdict {
        let lagging = judge_generation("", object).filter(|verdict| verdict.status == Status::InProgress);
        let decide =
            |(field, expression, status): &(_, Expression, _)| match expression.holds(object.as_object()?) {
                Ok(true) if *status == Status::Current => Some(Verdict::CURRENT),
                Ok(true) => Some(Verdict::new(*status, format!("its `{field}` expression is true"))),
                Ok(false) => None,
                Err(error) => Some(Verdict::new(Status::Unknown, error.to_string())),
            };
        let decided = lagging.or_else(|| self.0.iter().find_map(decide));
        decided.unwrap_or_else(|| Verdict::in_progress("its `current` expression is false"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rules(entries: Value) -> Result<CustomRules, InvalidRule> {
        CustomRules::new(&serde_json::from_value::<Vec<_>>(entries).unwrap(), cel::DEFAULT_COST_LIMIT)
    }

    #[test]
    fn the_first_true_expression_decides_once_the_generation_is_observed() {
        let entry = json!({
            "apiVersion": "a.io/v1", "kind": "A",
            "inProgress": "'p' in status.is", "failed": "'f' in status.is", "current": "'c' in status.is",
        });
        let rules = rules(json!([entry])).unwrap();
        for (status, want) in [
            (json!({"is": ["c", "f", "p"]}), Status::InProgress),
            (json!({"is": ["c", "f"]}), Status::Failed),
            (json!({"is": ["c"], "observedGeneration": "text"}), Status::Current),
            (json!({"is": ["c"], "observedGeneration": 1}), Status::InProgress),
            (json!({"is": []}), Status::InProgress),
            (json!({}), Status::Unknown),
        ] {
            let object = json!({"metadata": {"generation": 2}, "status": status});
            assert_eq!(rules.for_kind("a.io", "A").unwrap().assess(&object).status, want, "{status}");
        }
    }

    #[test]
    fn an_exact_kind_beats_its_group_and_a_duplicate_is_refused() {
        let group = json!({"apiVersion": "a.io/v1", "current": "false"});
        let exact = |version| json!({"apiVersion": version, "kind": "A", "current": "true"});
        let both = rules(json!([group, exact("a.io/v2")])).unwrap();
        let status = |group, kind| both.for_kind(group, kind).map(|rule| rule.assess(&json!({})).status);
        assert_eq!(
            [status("a.io", "A"), status("a.io", "B"), status("b.io", "A")],
            [Some(Status::Current), Some(Status::InProgress), None]
        );
        assert!(matches!(rules(json!([exact("a.io/v1"), exact("a.io/v2")])), Err(InvalidRule::Duplicate(1))));
    }
}
