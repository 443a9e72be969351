//! Bounds the memory of an evaluation. The library counts only the steps of loops, and forty steps
//! that each double a string would take a terabyte. So whatever builds a value is wrapped in a
//! function that charges for its size.

use std::sync::atomic::{AtomicU64, Ordering};

use cel::common::ast::{CallExpr, Expr, operators};
use cel::{Context, ExecutionError, IdedExpr, Value};

use super::tree::children;
use super::types::is_type_name;

pub const EXCEEDED: &str = "it costs more than --max-cel-cost allows";

/// No expression can spell these names.
const CHARGE: &str = "@charge";
const SHORT: &str = "@short";

const GROWING_FUNCTIONS: [&str; 6] = ["encode", "format", "join", "quote", "replace", "split"];

/// `replace` and `join` repeat an argument for each part of their target, before the result can be charged.
const LONGEST_REPEATED: u64 = 100;

pub fn is_meter(function: &str) -> bool {
    [CHARGE, SHORT].contains(&function)
}

pub fn meter(node: &mut IdedExpr) {
    // The list that a loop appends to is charged by its parts, or it would count once for each step.
    let is_accumulator = |it: &IdedExpr| matches!(&it.expr, Expr::Ident(name) if name.starts_with('@'));
    children(node).into_iter().for_each(meter);
    match &mut node.expr {
        Expr::Call(call) if call.func_name == operators::ADD && !call.args.iter().any(is_accumulator) => {
            wrap(node, CHARGE);
        }
        Expr::Call(call) if GROWING_FUNCTIONS.contains(&&*call.func_name) => {
            let repeated = match &*call.func_name {
                "join" => call.args.get_mut(0),
                "replace" => call.args.get_mut(1),
                _ => None,
            };
            repeated.into_iter().for_each(|argument| wrap(argument, SHORT));
            wrap(node, CHARGE);
        }
        // A type would not survive the call.
        Expr::List(list) if !list.elements.iter().all(is_type_name) => wrap(node, CHARGE),
        Expr::Map(_) => wrap(node, CHARGE),
        _ => {}
    }
}

fn wrap(node: &mut IdedExpr, function: &str) {
    let (id, inner) = (node.id, std::mem::take(node));
    let call = CallExpr { func_name: function.into(), target: None, args: vec![inner] };
    *node = IdedExpr { id, expr: Expr::Call(call) };
}

pub fn install(context: &mut Context, limit: u64) -> Result<(), String> {
    let spent = AtomicU64::new(0);
    let charge = move |value: Value| {
        let cost = size(&value);
        let is_affordable = spent.fetch_add(cost, Ordering::Relaxed) + cost <= limit;
        if is_affordable { Ok(value) } else { Err(ExecutionError::function_error(CHARGE, EXCEEDED)) }
    };
    let short = |value: Value| match size(&value) {
        ..=LONGEST_REPEATED => Ok(value),
        _ => {
            let limit = format!("a replacement or separator must be under {LONGEST_REPEATED} bytes");
            Err(ExecutionError::function_error(SHORT, limit))
        }
    };
    context.add_function(CHARGE, charge).map_err(|error| error.to_string())?;
    context.add_function(SHORT, short).map_err(|error| error.to_string())
}

/// One for each value and each byte.
fn size(value: &Value) -> u64 {
    1 + match value {
        Value::String(text) => text.len() as u64,
        Value::Bytes(bytes) => bytes.len() as u64,
        Value::List(items) => items.iter().map(size).sum(),
        Value::Map(map) => map.map.iter().map(|(key, value)| size(&key.into()) + size(value)).sum(),
        Value::Opaque(opaque) => {
            opaque.downcast_ref::<cel::objects::OptionalValue>().and_then(|it| it.value()).map_or(0, size)
        }
        _ => 0,
    }
}
