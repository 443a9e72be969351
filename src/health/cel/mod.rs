//! CEL expressions in Flux's environment, under a limit on what one may cost.

mod cost;
mod tree;
mod types;
mod zones;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use cel::{Context, Deadline, Env, ExecutionError, IdedExpr, RuntimeOptions, extensions};
use parking_lot::Mutex;
use serde_json::{Map, Value};

pub const DEFAULT_COST_LIMIT: u64 = 1_000_000;

const LONGEST_TEXT: usize = 16 << 10;
const DEEPEST_TREE: usize = 200;
/// The parser and the evaluator recurse. Only the pages that they touch take memory.
const STACK_BYTES: usize = 256 << 20;
/// One step of a loop can scan a large value, which no count of steps would show.
const TIME_LIMIT: Duration = Duration::from_secs(2);

/// The limit is part of an environment. It comes from a flag, so a process has few.
fn environment(cost_limit: u64) -> Arc<Env> {
    static BY_LIMIT: Mutex<BTreeMap<u64, Arc<Env>>> = Mutex::new(BTreeMap::new());
    BY_LIMIT.lock().entry(cost_limit).or_insert_with(|| new_environment(cost_limit).into()).clone()
}

fn new_environment(cost_limit: u64) -> Env {
    let mut environment = Env::stdlib();
    for extension in [extensions::strings, extensions::sets, extensions::encoders] {
        environment.add_extension(extension).expect("the extensions declare distinct functions");
    }
    environment.set_options(RuntimeOptions::default().with_max_iterations(cost_limit.max(1)));
    environment
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("failed to parse the CEL expression '{text}': {cause}")]
    Invalid { text: String, cause: String },
    #[error("failed to evaluate the CEL expression '{text}': {cause}")]
    Evaluation { text: String, cause: String },
}

#[derive(Debug)]
pub struct Expression {
    text: String,
    tree: IdedExpr,
    cost_limit: u64,
}

impl Expression {
    /// Checks the syntax alone.
    pub fn parse(text: &str, cost_limit: u64) -> Result<Self, Error> {
        Self::compile(text, cost_limit, |_| Ok(()))
    }

    /// Also checks that it names nothing but `variables`, and that it gives a boolean whatever they hold.
    pub fn parse_predicate(text: &str, variables: &[&str], cost_limit: u64) -> Result<Self, Error> {
        Self::compile(text, cost_limit, |tree| {
            types::check_predicate(tree, variables, &environment(cost_limit))
        })
    }

    fn compile(
        text: &str,
        cost_limit: u64,
        check: impl FnOnce(&mut IdedExpr) -> Result<(), String> + Send,
    ) -> Result<Self, Error> {
        let tree = on_deep_stack(|| {
            if text.len() > LONGEST_TEXT {
                return Err(format!("it is longer than the limit of {LONGEST_TEXT} bytes"));
            }
            let mut tree =
                environment(cost_limit).parser().parse(text).map_err(|errors| errors.to_string())?;
            if tree::depth(&mut tree) > DEEPEST_TREE {
                return Err(format!("it is nested deeper than the limit of {DEEPEST_TREE} levels"));
            }
            check(&mut tree)?;
            zones::rewrite(&mut tree);
            cost::meter(&mut tree);
            Ok(tree)
        });
        let tree = tree.map_err(|cause| Error::Invalid { text: text.into(), cause })?;
        Ok(Self { text: text.into(), tree, cost_limit })
    }

    /// May take as long as the time limit, so it belongs on a thread that may block.
    pub fn holds(&self, variables: &Map<String, Value>) -> Result<bool, Error> {
        let result = on_deep_stack(|| {
            let deadline = Deadline::after(TIME_LIMIT);
            let mut context = Context::with_env(environment(self.cost_limit));
            context.set_interrupt(&deadline);
            cost::install(&mut context, self.cost_limit)?;
            zones::install(&mut context)?;
            // Most expressions read only `status`, which is the smallest part of an object.
            for (name, value) in variables.iter().filter(|(name, _)| self.text.contains(*name)) {
                context.add_variable_from_value(name, to_cel(value));
            }
            match context.resolve(&self.tree).map_err(describe)? {
                cel::Value::Bool(holds) => Ok(holds),
                _ => Err("the result is not a boolean".into()),
            }
        });
        result.map_err(|cause| Error::Evaluation { text: self.text.clone(), cause })
    }
}

fn on_deep_stack<T: Send>(task: impl FnOnce() -> Result<T, String> + Send) -> Result<T, String> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, task);
        let thread = thread.map_err(|error| format!("cannot start a thread: {error}"))?;
        thread.join().unwrap_or_else(|_| Err("the CEL library crashed".into()))
    })
}

/// Whole numbers become `int`, so that `spec.replicas - 1` works.
fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(value) => cel::Value::Bool(*value),
        Value::Number(number) => number
            .as_i64()
            .map_or_else(|| cel::Value::Float(number.as_f64().unwrap_or_default()), cel::Value::Int),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => Vec::from_iter(items.iter().map(to_cel)).into(),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| (key.clone(), to_cel(value))).collect::<HashMap<_, _>>().into()
        }
    }
}

/// The library's other messages print the operands, which may be a Secret's values.
fn describe(error: ExecutionError) -> String {
    match error {
        ExecutionError::NoSuchKey(key) => format!("no such key: {key}"),
        ExecutionError::UndeclaredReference(name) => format!("no such attribute: {name}"),
        ExecutionError::NoSuchOverload(overload) => overload.to_string(),
        ExecutionError::IndexOutOfBounds(_) => "an index is out of bounds".into(),
        ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => "division by zero".into(),
        ExecutionError::Interrupted => format!("it took longer than the limit of {TIME_LIMIT:?}"),
        ExecutionError::IterationBudgetExceeded { .. } => cost::EXCEEDED.into(),
        ExecutionError::FunctionError { function, message } if cost::is_meter(&function) => message,
        ExecutionError::FunctionError { function, .. } => format!("{function} cannot take its arguments"),
        _ => "an operation cannot take its operands".into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn evaluate(text: &str) -> Result<bool, String> {
        let object = json!({
            "spec": {"replicas": 3, "ratio": 0.5, "password": "canary"},
            "status": {"conditions": [{"type": "Ready", "status": "True"}], "at": "2024-01-02T03:04:05Z"},
        });
        let expression = Expression::parse(text, DEFAULT_COST_LIMIT).map_err(|error| error.to_string())?;
        expression.holds(object.as_object().unwrap()).map_err(|error| error.to_string())
    }

    #[test]
    fn the_environment_is_that_of_flux() {
        for text in [
            "status.conditions.filter(e, e.type == 'Ready').all(e, e.status == 'True')",
            "status.conditions.map(e, e.type + '=' + e.status) == ['Ready=True']",
            "has(status.conditions) && !has(status.phase) && status.?phase.orValue('none') == 'none'",
            "spec.replicas - 1 == 2 && spec.ratio < 1 && spec.replicas > 2.5",
            "'A-b'.lowerAscii().replace('-', '.').split('.').join('/') == 'a/b' && '%d'.format([1]) == '1'",
            "sets.contains([1, 2], [1]) && base64.encode(b'a') == 'YQ==' && {'a': 1}.a == 1",
            "timestamp(status.at) + duration('1h') > timestamp(status.at) && timestamp(status.at).getHours() == 3",
            "timestamp(status.at).getHours('Europe/Paris') == 4 && timestamp(status.at).getDate('US/Pacific') == 1",
            "(timestamp(status.at) + duration('4800h')).getHours('Europe/Paris') == 5",
            "timestamp(status.at).getMinutes('-00:30') == 34 && timestamp(status.at).getHours('02:00') == 5",
            "[?status.?phase].size() == 0 && [optional.of(1)].size() == 1 && type(spec.replicas) in [int, uint]",
            "status.phase == 'a' || true",
        ] {
            assert_eq!(evaluate(text), Ok(true), "{text}");
        }
    }

    #[test]
    fn an_error_says_why_and_shows_no_value() {
        for (text, want) in [
            ("status.phase == 'a'", "no such key: phase"),
            ("spec.replicas", "not a boolean"),
            ("spec.replicas ==", "failed to parse"),
            ("spec.password + 1 == 2", "failed to evaluate"),
            ("timestamp(status.at).getHours(spec.password) == 2", "timezone cannot take its arguments"),
            ("int(spec.password) == 2", "failed to evaluate"),
        ] {
            let error = evaluate(text).unwrap_err();
            assert!(error.contains(want) && !error.contains("canary"), "{text}: {error}");
        }
    }

    #[test]
    fn an_expression_that_would_take_the_process_down_is_stopped() {
        let ten = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]";
        let long = format!("'{}'", "a".repeat(5000));
        for text in [
            format!("['a']{}.size() == 1", ".map(s, s + s)".repeat(45)),
            format!("[1]{}.size() == 1", ".map(s, [s, s])".repeat(45)),
            format!("'aaaa'{} == ''", ".replace('a', 'aaaaaaaaaa')".repeat(20)),
            format!("{long}.replace('a', {long}) == ''"),
            format!("{}true{}", format!("{ten}.all(x, ").repeat(12), ")".repeat(12)),
            format!("1{} == 1", "+1".repeat(8000)),
            format!("{}true{}", "(".repeat(8000), ")".repeat(8000)),
            format!("spec{} == 1", ".a".repeat(8000)),
            "'%.999999999f'.format([1.0]) == ''".into(),
        ] {
            assert!(evaluate(&text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_predicate_must_be_boolean_and_name_only_its_variables() {
        for (text, is_valid) in [
            ("dep.spec.prune == true && has(self.spec)", true),
            ("dep.status.conditions.exists(c, c.type.startsWith('R'))", true),
            ("dep.list.exists_one(c, type(c) == string)", true),
            ("dep.a ? sets.contains(dep.b, [1]) : dep.?c.hasValue()", true),
            ("dep.spec.prune", false),
            ("dep.list.map(c, c == 1)", false),
            ("size(dep.list)", false),
            ("other.spec.prune == true", false),
            ("nosuch(1) == 1", false),
            ("dep.list.all(c, true) && c", false),
        ] {
            let parsed = Expression::parse_predicate(text, &["self", "dep"], DEFAULT_COST_LIMIT);
            assert_eq!(parsed.is_ok(), is_valid, "{text}: {parsed:?}");
        }
    }
}
