//! The part of type checking that decides whether a predicate is refused. The library has no checker.

use cel::common::ast::{CallExpr, Expr, LiteralValue, operators as op};
use cel::{Env, IdedExpr};

use super::tree::children;

/// Types, and the prefixes of qualified functions and types.
const BUILT_IN_NAMES: &str = "bool bytes double int list map null_type optional_type string type uint \
    base64 google optional sets strings";

const BOOLEAN_OPERATORS: [&str; 10] = [
    op::LOGICAL_AND,
    op::LOGICAL_OR,
    op::LOGICAL_NOT,
    op::EQUALS,
    op::NOT_EQUALS,
    op::LESS,
    op::LESS_EQUALS,
    op::GREATER,
    op::GREATER_EQUALS,
    op::IN,
];
const BOOLEAN_FUNCTIONS: [&str; 8] =
    ["bool", "contains", "endsWith", "equivalent", "hasValue", "intersects", "matches", "startsWith"];

pub fn check_predicate(tree: &mut IdedExpr, variables: &[&str], environment: &Env) -> Result<(), String> {
    let mut names = BUILT_IN_NAMES.split(' ').chain(variables.iter().copied()).map(String::from).collect();
    check_names(tree, &mut names, environment)?;
    if is_boolean(tree) {
        Ok(())
    } else {
        Err("its type is not bool: compare it, as in `… == true`".into())
    }
}

pub fn is_type_name(node: &IdedExpr) -> bool {
    matches!(&node.expr, Expr::Ident(name) if BUILT_IN_NAMES.split(' ').any(|it| it == name))
}

fn check_names(node: &mut IdedExpr, names: &mut Vec<String>, environment: &Env) -> Result<(), String> {
    let outer = names.len();
    match &node.expr {
        Expr::Ident(name) if !names.contains(name) => {
            return Err(format!("undeclared reference to '{name}'"));
        }
        Expr::Call(call) if !is_declared(call, environment) => {
            return Err(format!("undeclared reference to '{}'", call.func_name));
        }
        Expr::Comprehension(it) => names.extend([it.iter_var.clone(), it.accu_var.clone()]),
        _ => {}
    }
    children(node).into_iter().try_for_each(|child| check_names(child, names, environment))?;
    names.truncate(outer);
    Ok(())
}

fn is_declared(CallExpr { func_name, target, .. }: &CallExpr, environment: &Env) -> bool {
    let qualified = match target.as_deref().map(|target| &target.expr) {
        Some(Expr::Ident(prefix)) => format!("{prefix}.{func_name}"),
        _ => String::new(),
    };
    let is_operator = !func_name.starts_with(char::is_alphabetic);
    is_operator || [func_name, &qualified].iter().any(|name| environment.function(name).is_some())
}

fn is_boolean(node: &IdedExpr) -> bool {
    match &node.expr {
        Expr::Literal(literal) => matches!(literal, LiteralValue::Boolean(_)),
        Expr::Select(select) => select.test,
        Expr::Comprehension(it) => is_boolean(&it.accu_init) || is_boolean(&it.result),
        Expr::Call(call) if call.func_name == op::CONDITIONAL => call.args.iter().skip(1).all(is_boolean),
        Expr::Call(call) => {
            BOOLEAN_OPERATORS.iter().chain(&BOOLEAN_FUNCTIONS).any(|it| *it == call.func_name)
        }
        _ => false,
    }
}
