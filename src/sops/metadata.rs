//! The `sops` block: which values are encrypted, and the data key under each master key.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use regex::Regex;
use serde_json::Value;

use super::Error;
use crate::kustomize::go_regex;

pub const KEY: &str = "sops";

/// Each key may cost a request, so a file cannot name any number of them.
const MAX_MASTER_KEYS: usize = 1000;

pub struct Metadata {
    pub rule: Rule,
    pub keys: KeyGroups,
}

pub struct Rule {
    pub marker: Marker,
    /// Whether what the marker matches is encrypted, or everything else is.
    pub marks_encrypted: bool,
}

pub enum Marker {
    Suffix(String),
    Key(Arc<Regex>),
    Comment(Arc<Regex>),
}

/// One group holds the data key. Several hold a share each.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct KeyGroups {
    pub groups: Vec<Vec<Wrapped>>,
    pub threshold: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Wrapped {
    pub master: MasterKey,
    pub ciphertext: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum MasterKey {
    Age { recipient: String },
    Pgp { fingerprint: String },
    Service(ServiceKey),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ServiceKey {
    Vault { address: String, engine: String, name: String },
    Aws { arn: String, role: String, profile: String, context: BTreeMap<String, String> },
    Azure { vault: String, name: String, version: String },
    Gcp { resource: String },
    Huawei { id: String },
}

impl Metadata {
    pub fn parse(block: &Value) -> Result<Self, Error> {
        if !block.is_object() {
            return Err(Error::Metadata("is missing".into()));
        }
        Ok(Self { rule: rule(block)?, keys: key_groups(block)? })
    }
}

impl Marker {
    pub fn matches_key(&self, key: &str) -> bool {
        match self {
            Self::Suffix(suffix) => key.ends_with(suffix),
            Self::Key(regex) => regex.is_match(key),
            Self::Comment(_) => false,
        }
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        _ => String::new(),
    }
}

fn rule(block: &Value) -> Result<Rule, Error> {
    let mut rules = Vec::new();
    for (prefix, marks_encrypted) in [("encrypted", true), ("unencrypted", false)] {
        for kind in ["suffix", "regex", "comment_regex"] {
            let field = format!("{prefix}_{kind}");
            let pattern = text(&block[&field]);
            let regex =
                || compiled(&pattern).ok_or_else(|| Error::Metadata(format!("has an invalid {field}")));
            let marker = match kind {
                _ if pattern.is_empty() => continue,
                "suffix" => Marker::Suffix(pattern),
                "regex" => Marker::Key(regex()?),
                _ => Marker::Comment(regex()?),
            };
            rules.push(Rule { marker, marks_encrypted });
        }
    }
    if rules.len() > 1 {
        return Err(Error::Metadata("has more than one rule for which values are encrypted".into()));
    }
    Ok(rules.pop().unwrap_or(Rule { marker: Marker::Suffix("_unencrypted".into()), marks_encrypted: false }))
}

/// A repository's files mostly share one pattern, so the last is kept.
fn compiled(pattern: &str) -> Option<Arc<Regex>> {
    static LAST: Mutex<Option<(String, Arc<Regex>)>> = Mutex::new(None);
    if let Some((_, regex)) = LAST.lock().as_ref().filter(|(known, _)| known == pattern) {
        return Some(regex.clone());
    }
    let regex = Arc::new(go_regex(pattern, "", "").ok()?);
    *LAST.lock() = Some((pattern.into(), regex.clone()));
    Some(regex)
}

fn key_groups(block: &Value) -> Result<KeyGroups, Error> {
    let ungrouped = group(block);
    let groups: Vec<_> = match ungrouped.is_empty() {
        true => block["key_groups"].as_array().into_iter().flatten().map(group).collect(),
        false => vec![ungrouped],
    };
    if !(1..=MAX_MASTER_KEYS).contains(&groups.iter().map(Vec::len).sum()) {
        return Err(Error::Metadata(format!("must name between 1 and {MAX_MASTER_KEYS} keys")));
    }
    let stated = text(&block["shamir_threshold"]).parse().ok().filter(|&threshold| threshold > 1);
    let threshold = if groups.len() > 1 { stated.unwrap_or(groups.len()) } else { 1 };
    Ok(KeyGroups { groups, threshold })
}

/// In the order in which they are tried.
fn group(lists: &Value) -> Vec<Wrapped> {
    let kinds = ["age", "pgp", "kms", "gcp_kms", "azure_kv", "hc_vault", "hckms"].into_iter();
    let entries =
        kinds.flat_map(|kind| lists[kind].as_array().into_iter().flatten().map(move |it| (kind, it)));
    entries
        .map(|(kind, entry)| Wrapped { master: master_key(kind, entry), ciphertext: text(&entry["enc"]) })
        .collect()
}

fn master_key(kind: &str, entry: &Value) -> MasterKey {
    let field = |name: &str| text(&entry[name]);
    MasterKey::Service(match kind {
        "age" => return MasterKey::Age { recipient: field("recipient") },
        "pgp" => return MasterKey::Pgp { fingerprint: field("fp") },
        "kms" => {
            let context = entry["context"].as_object().into_iter().flatten();
            let context = context.map(|(key, value)| (key.clone(), text(value))).collect();
            ServiceKey::Aws { arn: field("arn"), role: field("role"), profile: field("aws_profile"), context }
        }
        "gcp_kms" => ServiceKey::Gcp { resource: field("resource_id") },
        "azure_kv" => {
            ServiceKey::Azure { vault: field("vault_url"), name: field("name"), version: field("version") }
        }
        "hc_vault" => ServiceKey::Vault {
            address: field("vault_address"),
            engine: field("engine_path"),
            name: field("key_name"),
        },
        _ => ServiceKey::Huawei { id: field("key_id") },
    })
}

impl fmt::Display for MasterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // A post-quantum recipient has 2,000 characters.
            Self::Age { recipient } => write!(f, "age recipient {recipient:.62}"),
            Self::Pgp { fingerprint } => write!(f, "OpenPGP key {fingerprint}"),
            Self::Service(ServiceKey::Vault { engine, name, .. }) => write!(f, "Vault key {engine}/{name}"),
            Self::Service(ServiceKey::Aws { arn, .. }) => write!(f, "AWS KMS key {arn}"),
            Self::Service(ServiceKey::Azure { name, .. }) => write!(f, "Azure Key Vault key {name}"),
            Self::Service(ServiceKey::Gcp { resource }) => write!(f, "GCP KMS key {resource}"),
            Self::Service(ServiceKey::Huawei { id }) => write!(f, "HuaweiCloud KMS key {id}"),
        }
    }
}
