//! JSON as Go writes it, which name hashes and rewritten JSON strings depend on.

use serde_json::Value;

pub fn compact(value: &Value) -> String {
    let mut out = String::new();
    write(&mut out, value, None);
    out
}

pub fn indented(value: &Value) -> String {
    let mut out = String::new();
    write(&mut out, value, Some(0));
    out
}

fn write(out: &mut String, value: &Value, depth: Option<usize>) {
    let (brackets, mut children): (_, Vec<(Option<&str>, &Value)>) = match value {
        Value::Array(items) if !items.is_empty() => {
            (['[', ']'], items.iter().map(|item| (None, item)).collect())
        }
        Value::Object(fields) if !fields.is_empty() => {
            (['{', '}'], fields.iter().map(|(key, value)| (Some(key.as_str()), value)).collect())
        }
        Value::String(text) => return write_string(out, text),
        Value::Number(number) if number.is_f64() => {
            return write_float(out, number.as_f64().unwrap_or_default());
        }
        other => return out.push_str(&other.to_string()),
    };
    children.sort_by_key(|&(key, _)| key);
    let inner = depth.map(|depth| depth + 1);
    out.push(brackets[0]);
    for (index, (key, child)) in children.into_iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        new_line(out, inner);
        if let Some(key) = key {
            write_string(out, key);
            out.push_str(if depth.is_some() { ": " } else { ":" });
        }
        write(out, child, inner);
    }
    new_line(out, depth);
    out.push(brackets[1]);
}

fn new_line(out: &mut String, depth: Option<usize>) {
    if let Some(depth) = depth {
        out.push('\n');
        out.push_str(&"  ".repeat(depth));
    }
}

fn write_float(out: &mut String, float: f64) {
    out.push_str(&match float.abs() {
        1e21.. => format!("{float:e}").replace('e', "e+"),
        1e-6.. | 0.0 => float.to_string(),
        _ => format!("{float:e}"),
    });
}

fn write_string(out: &mut String, text: &str) {
    for c in Value::from(text).to_string().chars() {
        match c {
            '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => out.push_str(&format!("\\u{:04x}", u32::from(c))),
            _ => out.push(c),
        }
    }
}
