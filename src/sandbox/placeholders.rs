//! Values in place of those that only the real cluster, or the owner of a key, has.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::Error;
use crate::sops::Keyring;

const WORD: &str = "placeholder-";

/// By the last word of a name, for fields that would refuse [`WORD`]. The addresses are reserved for examples.
const SHAPED: [(&[&str], &str); 4] = [
    (&["ip", "vip", "addr", "address"], "192.0.2.213"),
    (&["cidr", "subnet"], "198.51.100.0/24"),
    (&["port"], "31213"),
    (&["size", "capacity"], "31213Mi"),
];

/// Unless it has a shape, it is valid as a name, a label and a host, and differs from that of other names.
pub fn for_name(name: &str) -> String {
    let last_word = name.rsplit(['_', '-', '.']).next().unwrap_or_default().to_lowercase();
    let shaped = SHAPED.iter().find(|(words, _)| words.contains(&&*last_word));
    shaped.map_or_else(|| format!("{WORD}{:.6}", blake3::hash(name.as_bytes()).to_hex()), |it| it.1.into())
}

pub fn is_in(text: &str) -> bool {
    text.contains(WORD) || SHAPED.iter().any(|(_, value)| text.contains(value))
}

/// Sets `is_used` whenever it gives a placeholder.
pub fn keyring(age_identities: &[u8], is_used: Arc<AtomicBool>) -> Result<Arc<Keyring>, Error> {
    let fallback = move |kind: &str, path: &[String], value_type: &str| {
        is_used.store(true, Ordering::Relaxed);
        for_encrypted(kind, path, value_type)
    };
    Keyring::offline(age_identities, Box::new(fallback)).map(Arc::new).map_err(Error::AgeKey)
}

fn for_encrypted(kind: &str, path: &[String], value_type: &str) -> String {
    let key = path.last().map_or("", String::as_str);
    let text = match value_type {
        "int" | "float" => for_name("port"),
        "bool" => "false".into(),
        // The API server parses these.
        _ if [".dockerconfigjson", ".dockercfg"].contains(&key) => "{}".into(),
        _ => for_name(key),
    };
    let is_encoded =
        path.first().is_some_and(|field| field == "binaryData" || (kind == "Secret" && field == "data"));
    if is_encoded && ["str", "bytes"].contains(&value_type) { BASE64_STANDARD.encode(text) } else { text }
}
