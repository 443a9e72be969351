//! Masks secret values in text that is bound for a log, an event or a status.

mod origin;
mod scope;

use std::collections::HashSet;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use regex::{Captures, Regex};
use serde_json::Value;

pub use origin::Secrets;
pub use scope::{forget_all_but, learn, learn_from_live, outgoing, quoted, scope};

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

/// A text with every run of a few bytes in it. A search of a long text for each of many values would take
/// quadratic time, and nearly every value has a run that the text lacks.
struct Indexed<'a> {
    text: &'a str,
    runs: HashSet<&'a [u8]>,
}

impl<'a> Indexed<'a> {
    const RUN: usize = 4;

    fn new(text: &'a str) -> Self {
        // Collecting would reserve room for every run, and most are repeats.
        let mut runs = HashSet::new();
        text.as_bytes().windows(Self::RUN).for_each(|run| _ = runs.insert(run));
        Self { text, runs }
    }

    fn may_contain(&self, part: &str) -> bool {
        part.as_bytes().windows(Self::RUN).all(|run| self.runs.contains(run))
    }

    fn contains(&self, part: &str) -> bool {
        self.may_contain(part) && self.text.contains(part)
    }
}

/// The ways to write a value that `message` holds.
fn spellings(written: &str, message: &Indexed<'_>) -> Vec<String> {
    let decoded = STANDARD.decode(written.replace('\n', "")).ok().and_then(|b| String::from_utf8(b).ok());
    let mut spellings = vec![STANDARD.encode(written)];
    for text in [Some(written), decoded.as_deref()].into_iter().flatten().filter(|it| !it.trim().is_empty()) {
        let lines = text.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_MASKED_INSIDE_WORDS);
        let mut parts = Vec::from_iter([text, text.trim()].into_iter().chain(lines));
        parts.dedup();
        // No escape touches letters and digits, so this spares nearly all of the work.
        parts.retain(|part| {
            part.split(|c: char| !c.is_ascii_alphanumeric()).all(|word| message.may_contain(word))
        });
        spellings.extend(parts.into_iter().flat_map(escapes));
    }
    spellings.retain(|spelling| !spelling.is_empty() && message.contains(spelling.as_str()));
    spellings
}

/// `text` as it stands between quotes: in JSON, in Go's JSON, in Go's `%q` and in YAML's single quotes.
fn escapes(text: &str) -> [String; 5] {
    let quoted = Value::from(text).to_string();
    let json = &quoted[1..quoted.len() - 1];
    let go_json = ['&', '<', '>', '\u{2028}', '\u{2029}']
        .into_iter()
        .fold(json.to_owned(), |json, c| json.replace(c, &format!("\\u{:04x}", u32::from(c))));
    [text.trim().into(), json.into(), go_json, go_quoted(text), text.trim().replace('\'', "''")]
}

fn go_quoted(text: &str) -> String {
    static ESCAPED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"["\\]|[^\pL\pM\pN\pP\pS ]"#).expect("the pattern is valid"));
    let escape = |c: char| match u32::from(c) {
        _ if matches!(c, '"' | '\\') => format!("\\{c}"),
        code @ 7..=13 => format!("\\{}", char::from(b"abtnvfr"[code as usize - 7])),
        code @ ..0x80 => format!("\\x{code:02x}"),
        code @ ..0x1_0000 => format!("\\u{code:04x}"),
        code => format!("\\U{code:08x}"),
    };
    ESCAPED.replace_all(text, |found: &Captures| found[0].chars().map(escape).collect::<String>()).into()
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
    fn masks_a_value_as_go_and_yaml_escape_it() {
        for (secret, spelling) in [
            ("canary&<\"x>", r#"canary\u0026\u003c\"x\u003e"#),
            ("first line\nsecond&line", r"second\u0026line"),
            ("canary&é\"\u{1}\u{b}\u{7f}\u{a0}\u{e0001}", r#"canary&é\"\x01\v\x7f\u00a0\U000e0001"#),
            ("#canary'x", "#canary''x"),
        ] {
            let mut secrets = Secrets::default();
            secrets.add(&secret.into());
            assert_eq!(secrets.mask(&format!("got ({spelling})")), "got (***)");
        }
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
