//! Copies a field of a live object into another object, just before that is applied.

use std::sync::LazyLock;

use jsonpath_rust::JsonPath;
use regex::{Captures, Regex};
use serde_json::Value;
use tokio::time::Instant;

use super::Target;
use crate::manifest::ObjectId;
use crate::redact;

const LONGEST_PATH: usize = 512;
/// The parser's time doubles with each level of these.
const MOST_FILTERS_AND_PARENTHESES: usize = 6;
/// Each token may be replaced by a text that is full of tokens. The server takes no larger request.
const LONGEST_RESULT: usize = 3 << 20;

/// A quoted string, or a name after a dot.
static WORDS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\.([A-Za-z_][\w-]*)"#).expect("the pattern is valid")
});

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mutation {
    pub source: ObjectId,
    /// Empty for the preferred one.
    pub source_version: String,
    pub source_path: String,
    pub target_path: String,
    /// The text to replace in the target field. If empty, the whole field is.
    pub token: String,
}

impl Mutation {
    /// Reads the source as the target's identity.
    pub(super) async fn apply(&self, target: &Target<'_>, object: &mut Value) -> Result<(), String> {
        let (id, cluster) = (&self.source, &target.cluster);
        let version = Some(&*self.source_version).filter(|version| !version.is_empty());
        let read = async {
            let kind = cluster.discovery.find(&id.group, &id.kind, version, Instant::now()).await?;
            cluster.client.get::<Value>(&kind, &kind.key(&id.namespace, &id.name)).await
        };
        let source = read.await.map_err(|error| format!("cannot read {id}: {error}"))?;
        let source = source.ok_or_else(|| format!("{id} does not exist"))?;
        if id.is("", "Secret") {
            redact::learn_from_live(&Value::Null, &source);
        }
        self.substitute(&source, object)
    }

    fn substitute(&self, source: &Value, object: &mut Value) -> Result<(), String> {
        let value = select(source, &self.source_path)
            .map_err(|why| format!("sourcePath {:?} in {}: {why}", self.source_path, self.source))?;
        let bad_target = |why: &str| format!("targetPath {:?}: {why}", self.target_path);
        let field = select(object, &self.target_path).map_err(|why| bad_target(&why))?;
        if ["", "/apiVersion", "/kind", "/metadata", "/metadata/name", "/metadata/namespace"]
            .iter()
            .any(|pointer| object.pointer(pointer).is_some_and(|it| std::ptr::eq(it, field)))
        {
            return Err(bad_target("it would make this another object"));
        }
        let new = match field {
            _ if self.token.is_empty() => value.clone(),
            Value::String(text) => {
                let value = value.as_str().map_or_else(|| value.to_string(), String::from);
                if text.matches(&self.token).count().saturating_mul(value.len()) > LONGEST_RESULT {
                    return Err(bad_target("the result would be larger than 3 MiB"));
                }
                text.replace(&self.token, &value).into()
            }
            _ => return Err(bad_target("a token needs a field that is a string")),
        };
        let address = std::ptr::from_ref(field);
        if let Some(field) = at_address(object, address) {
            *field = new;
        }
        Ok(())
    }
}

/// The one value that a JSONPath selects.
fn select<'a>(object: &'a Value, path: &str) -> Result<&'a Value, String> {
    let syntax = WORDS.replace_all(path, "_");
    if path.len() > LONGEST_PATH || syntax.matches(['?', '(']).count() > MOST_FILTERS_AND_PARENTHESES {
        return Err("it is too long, or has too many filters".into());
    }
    // These can visit a value any number of times.
    if syntax.contains(',')
        || syntax.contains("._")
        || syntax.contains("..")
        || syntax.matches('$').count() > 1
    {
        return Err("`..`, `,` and a second `$` are not supported".into());
    }
    // Config Sync takes a hyphen in a name after a dot, and the standard does not.
    let standard = WORDS.replace_all(path, |word: &Captures| {
        word.get(1).map_or_else(|| word[0].to_owned(), |name| format!("['{}']", name.as_str()))
    });
    match object.query(&standard).map_err(|_| "it is not a JSONPath")?[..] {
        [only] => Ok(only),
        ref found => Err(format!("it selects {} fields, not one", found.len())),
    }
}

/// The library's own paths lose keys that hold a `/`, as most annotations do.
fn at_address(value: &mut Value, address: *const Value) -> Option<&mut Value> {
    if std::ptr::eq(value, address) {
        return Some(value);
    }
    match value {
        Value::Object(fields) => fields.values_mut().find_map(|field| at_address(field, address)),
        Value::Array(items) => items.iter_mut().find_map(|item| at_address(item, address)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn mutated(source_path: &str, target_path: &str, token: &str) -> Result<Value, String> {
        let source =
            json!({"data": {"a-b": "x"}, "ports": [{"name": "a", "port": 1}, {"name": "b.c", "port": 2}]});
        let mut object = json!({"metadata": {"name": "n", "annotations": {"a/b": "${v}:${v}"}}, "list": [0]});
        let [source_path, target_path, token] = [source_path, target_path, token].map(String::from);
        let id = ObjectId::new("", "Service", "apps", "web");
        let mutation =
            Mutation { source: id, source_version: String::new(), source_path, target_path, token };
        mutation.substitute(&source, &mut object).map(|()| object)
    }

    #[test]
    fn a_value_replaces_the_field_or_each_token_in_it() {
        let port = r#"$.ports[?(@.name=="b.c")].port"#;
        assert_eq!(mutated(port, "$.list[0]", "").unwrap()["list"], json!([2]));
        for (source_path, want) in
            [(port, "2:2"), ("$.data.a-b", "x:x"), ("$.data", r#"{"a-b":"x"}:{"a-b":"x"}"#)]
        {
            let object = mutated(source_path, "$.metadata.annotations['a/b']", "${v}").unwrap();
            assert_eq!(object["metadata"]["annotations"]["a/b"], want);
        }
    }

    #[test]
    fn a_path_must_select_one_field_cheaply() {
        let nested = format!("$[?{}@.a{}]", "(".repeat(50), ")".repeat(50));
        for (source_path, target_path, token, want) in [
            ("$.ports[*].port", "$.list[0]", "", "selects 2 fields"),
            ("$.data", "$.absent", "", "selects 0 fields"),
            ("$.data", "$.list", "t", "needs a field that is a string"),
            ("$.data.a-b", "$.metadata.name", "", "another object"),
            ("$..port", "$.list", "", "not supported"),
            ("$[*,*]", "$.list", "", "not supported"),
            (&nested, "$.list", "", "too many filters"),
            ("data[", "$.list", "", "not a JSONPath"),
        ] {
            let error = mutated(source_path, target_path, token).unwrap_err();
            assert!(error.contains(want), "{source_path}: {error}");
        }
    }
}
