//! Masks secret values in text that is bound for a log, an event or a status.

mod origin;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

pub use origin::Secrets;

use crate::manifest::Object;

pub const MASK: &str = "***";

/// Shorter values are masked only where they stand alone, or little of the message would be left.
const SHORTEST_MASKED_INSIDE_WORDS: usize = 6;

/// The API server and its webhooks quote what they reject, which for a Secret is its values.
pub fn message_about(object: &Object, message: &str) -> String {
    if !object.id.is("", "Secret") {
        return message.into();
    }
    let (secret, mut values) = (object.to_value(), Secrets::default());
    values.add(&secret["data"]);
    values.add(&secret["stringData"]);
    values.mask(message)
}

fn spellings(written: &str) -> Vec<String> {
    let decoded = STANDARD.decode(written.replace('\n', "")).ok().and_then(|b| String::from_utf8(b).ok());
    let mut spellings = vec![STANDARD.encode(written)];
    for text in [Some(written), decoded.as_deref()].into_iter().flatten().filter(|it| !it.trim().is_empty()) {
        let quoted = Value::from(text).to_string();
        spellings.push(quoted[1..quoted.len() - 1].into());
        spellings.push(text.trim().into());
        let lines = text.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_MASKED_INSIDE_WORDS);
        spellings.extend(lines.map(String::from));
    }
    spellings
}

fn mask(text: &str, secret: &str) -> String {
    let mut masked = String::with_capacity(text.len());
    let mut copied = 0;
    for (start, _) in text.match_indices(secret) {
        let end = start + secret.len();
        let inside_word =
            text[..start].ends_with(char::is_alphanumeric) || text[end..].starts_with(char::is_alphanumeric);
        if secret.len() >= SHORTEST_MASKED_INSIDE_WORDS || !inside_word {
            masked.push_str(&text[copied..start]);
            masked.push_str(MASK);
            copied = end;
        }
    }
    masked + &text[copied..]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(kind: &str) -> Object {
        Object::new(&json!({
            "apiVersion": "v1", "kind": kind, "metadata": {"name": "db"},
            "data": {"password": STANDARD.encode("hunter2\n"), "short": STANDARD.encode("e")},
            "stringData": {"pin": 4711},
        }))
        .unwrap()
    }

    #[test]
    fn masks_a_secrets_values_plain_quoted_and_encoded() {
        let message = r#"pin: expected string, got &value{Value:4711}; "hunter2\n" aHVudGVyMgo= e"#;
        assert_eq!(
            message_about(&object("Secret"), message),
            r#"pin: expected string, got &value{Value:***}; "***" *** ***"#
        );
    }

    #[test]
    fn leaves_messages_about_other_kinds_alone() {
        assert_eq!(message_about(&object("ConfigMap"), "got 4711"), "got 4711");
    }
}
