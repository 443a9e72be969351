//! The checks and rewrites that Secrets need. A problem names a key, never its value.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Map, Value};

use super::error::Problem;

const DECRYPT_ANNOTATION: &str = "kustomize.toolkit.fluxcd.io/decrypt";

/// How every value that SOPS encrypted starts. Other tools put handles and their own ciphertext in
/// `ENC[…]`, and expect to find them in the Secret.
const SOPS_PREFIX: &str = "ENC[AES256_GCM,";

pub fn is_decryption_disabled(object: &Value) -> bool {
    let switch = object["metadata"]["annotations"][DECRYPT_ANNOTATION].as_str().unwrap_or_default();
    switch.eq_ignore_ascii_case("disabled")
}

/// Applying ciphertext would replace working credentials with noise.
pub fn refuse_ciphertext(kind: &str, object: &mut Value) -> Result<(), Problem> {
    let allowed = is_decryption_disabled(object);
    let has_sops_key = object.as_object_mut().and_then(|fields| fields.remove("sops")).is_some();
    if !allowed && (has_sops_key || kind == "Secret" && has_encrypted_value(object)) {
        return Err(Problem::Encrypted);
    }
    Ok(())
}

fn has_encrypted_value(secret: &Value) -> bool {
    let values =
        |field| secret[field].as_object().into_iter().flat_map(Map::values).filter_map(Value::as_str);
    // The prefix fills whole base64 groups, so it always encodes the same way.
    let encoded_prefix = BASE64.encode(SOPS_PREFIX);
    let encodes_token = |text: &str| {
        text.starts_with(&encoded_prefix) && decode_base64(text).is_some_and(|bytes| is_sops_token(&bytes))
    };
    values("stringData").chain(values("data")).any(|text| is_sops_token(text.as_bytes()))
        || values("data").any(encodes_token)
}

fn is_sops_token(bytes: &[u8]) -> bool {
    let token = bytes.trim_ascii_end();
    token.starts_with(SOPS_PREFIX.as_bytes())
        && token.iter().position(|&byte| byte == b']') == Some(token.len() - 1)
}

/// The server never stores `stringData`, so a key sent there could not be removed by a later apply.
pub fn fold_string_data(secret: &mut Value) -> Result<(), Problem> {
    let mut data = Map::new();
    for field in ["data", "stringData"] {
        let entries = match secret.as_object_mut().and_then(|fields| fields.remove(field)) {
            None | Some(Value::Null) => continue,
            Some(Value::Object(entries)) => entries,
            Some(_) => return Err(Problem::NotAMap(field.into())),
        };
        for (key, value) in entries {
            let encoded = match value {
                Value::String(text) if field == "stringData" => BASE64.encode(text),
                Value::String(text) => without_line_breaks(&text),
                Value::Null => String::new(),
                // The server's own refusal would quote the value.
                _ => return Err(Problem::NotAString(format!("{field} entry {key:?}"))),
            };
            data.insert(key, encoded.into());
        }
    }
    secret["data"] = data.into();
    Ok(())
}

/// Line breaks are skipped, as in Go: kustomize wraps long base64.
pub fn decode_base64(text: &str) -> Option<Vec<u8>> {
    BASE64.decode(without_line_breaks(text)).ok()
}

fn without_line_breaks(text: &str) -> String {
    text.replace(['\r', '\n'], "")
}
