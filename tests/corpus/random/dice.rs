//! Random choices, and YAML in a random style.

use serde_json::Value;

/// Spellings that YAML's dialects and kustomize's steps treat differently.
const SCALARS: [&str; 34] = [
    "a",
    "b",
    "'a'",
    "\"b\"",
    "1",
    "\"1\"",
    "'2'",
    "1.50",
    "0755",
    "0x1F",
    "1e3",
    "true",
    "\"true\"",
    "yes",
    "\"no\"",
    "on",
    "null",
    "~",
    "",
    "\"\"",
    "2001-01-02",
    "\"1:30\"",
    "a b",
    "'a: b'",
    "\"a\\nb\\n\"",
    "\"<é&>\"",
    "$(VAR)",
    "x-$(VAR)-$$",
    "a/b/c",
    "settings",
    "web",
    "12345678901",
    "!!str 3",
    "a long line of words that goes on and on and on until it has to be folded somewhere near its end",
];

/// Strings for the kustomization file.
const TEXTS: [&str; 12] = ["a", "b", "c", "1", "1.0", "true", "yes", "null", "", "a b", "a/b", "2001-01-02"];

pub const COMMENT: &str = " # a comment";

pub struct Dice(fastrand::Rng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.0.usize(..end)
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    /// From one to `most` values.
    pub fn several(&mut self, most: usize, mut make: impl FnMut(&mut Self) -> Value) -> Value {
        (0..=self.below(most)).map(|_| make(self)).collect()
    }

    pub fn scalar(&mut self) -> &'static str {
        self.pick(&SCALARS)
    }

    pub fn text(&mut self) -> &'static str {
        self.pick(&TEXTS)
    }

    pub fn key(&mut self) -> &'static str {
        self.pick(&["app", "tier", "team", "example.com/Key"])
    }

    pub fn pairs(&mut self, value: fn(&mut Self) -> &'static str) -> Value {
        (0..=self.below(3)).map(|_| (self.key(), value(self))).collect()
    }

    /// Drops each of these keys of a map, half of the time.
    pub fn thin(&mut self, mut map: Value, keys: &[&str]) -> Value {
        for key in keys {
            if self.one_in(2) {
                map.as_object_mut().unwrap().remove(*key);
            }
        }
        map
    }

    /// Each string of `value` is YAML already, with its quotes if it has any.
    pub fn yaml(&mut self, value: &Value) -> String {
        self.block(value, 0).trim_start().to_owned()
    }

    /// What follows a `key:` or `-`, up to the end of its last line.
    fn block(&mut self, value: &Value, depth: usize) -> String {
        let children: Vec<_> = match value {
            Value::Object(fields) => fields.iter().map(|(key, child)| (format!("{key}:"), child)).collect(),
            Value::Array(items) => items.iter().map(|item| ("-".into(), item)).collect(),
            _ => Vec::new(),
        };
        if children.is_empty() || (depth > 0 && self.one_in(8)) {
            return format!(" {}\n", flow(value));
        }
        let mut text = [if depth > 0 && self.one_in(30) { COMMENT } else { "" }, "\n"].concat();
        for (start, child) in children {
            text.extend(["  ".repeat(depth), start, self.block(child, depth + 1)]);
        }
        text
    }
}

fn flow(value: &Value) -> String {
    let join = |parts: Vec<String>| parts.join(", ");
    match value {
        Value::Object(fields) => format!(
            "{{{}}}",
            join(fields.iter().map(|(key, child)| format!("{key}: {}", flow(child))).collect())
        ),
        Value::Array(items) => {
            format!("[{}]", join(items.iter().map(flow).filter(|item| !item.is_empty()).collect()))
        }
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
