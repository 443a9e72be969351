//! The master keys of one Kustomization, and the data keys that key services have opened for it.

use std::collections::HashMap;
use std::fmt;

use parking_lot::Mutex;
use zeroize::Zeroizing;

use super::local::LocalKeys;
use super::metadata::{KeyGroups, MasterKey, Wrapped};
use super::{Error, services, shamir};
use crate::credentials::{Credentials, Entries};

type Secret = Zeroizing<Vec<u8>>;

/// The text of a value that cannot be decrypted, from its document's kind, its path and its SOPS type.
pub type Fallback = Box<dyn Fn(&str, &[String], &str) -> String + Send + Sync>;

/// A keyring never changes: other keys make another keyring, which asks the key services anew.
pub struct Keyring {
    local: LocalKeys,
    /// Without them, no key service is asked.
    credentials: Option<Credentials>,
    fallback: Option<Fallback>,
    data_keys: Mutex<HashMap<KeyGroups, Remembered>>,
}

struct Remembered {
    data_key: Secret,
    is_used: bool,
}

/// A data key that only a key service can open, and how far the local keys got.
#[derive(Clone)]
pub struct Locked {
    keys: KeyGroups,
    /// One for each group.
    shares: Vec<Option<Secret>>,
    failures: Vec<String>,
}

impl Keyring {
    /// `entries` are those of the decryption Secret.
    pub fn new(entries: &Entries, credentials: Credentials) -> Result<Self, Error> {
        let mut local = LocalKeys::default();
        let failed = |entry: &str, cause| Error::Import { entry: entry.into(), cause };
        for (name, content) in entries {
            if name.ends_with(".agekey") {
                local.import_age(content).map_err(|cause| failed(name, cause))?;
            } else if name.ends_with(".asc") {
                local.import_pgp(content).map_err(|cause| failed(name, cause))?;
            }
        }
        if !local.has_age() {
            let environment = credentials.environment();
            if let Some(keys) = environment.get("SOPS_AGE_KEY") {
                local.import_age(keys.as_bytes()).map_err(|cause| failed("SOPS_AGE_KEY", cause))?;
            }
            if let Some(keys) = environment.read_file("SOPS_AGE_KEY_FILE") {
                let imported =
                    keys.map_err(|error| error.0).and_then(|keys| local.import_age(keys.as_bytes()));
                imported.map_err(|cause| failed("SOPS_AGE_KEY_FILE", cause))?;
            }
        }
        Ok(Self { local, credentials: Some(credentials), fallback: None, data_keys: Mutex::default() })
    }

    /// Has only these age identities, and asks no key service. `fallback` gives the values of files that
    /// no age key can open or, with no identity, of all files.
    pub fn offline(age_identities: &[u8], fallback: Fallback) -> Result<Self, String> {
        let mut local = LocalKeys::default();
        local.import_age(age_identities)?;
        Ok(Self { local, credentials: None, fallback: Some(fallback), data_keys: Mutex::default() })
    }

    pub(super) fn fallback_for(&self, keys: &KeyGroups) -> Option<&Fallback> {
        let is_for_age = keys.groups.iter().flatten().any(|key| matches!(key.master, MasterKey::Age { .. }));
        self.fallback.as_ref().filter(|_| !(is_for_age && self.local.has_age()))
    }

    /// Makes no request: it gives [`Error::Locked`] where one is needed.
    pub(super) fn data_key(&self, keys: &KeyGroups) -> Result<Secret, Error> {
        if let Some(remembered) = self.data_keys.lock().get_mut(keys) {
            remembered.is_used = true;
            return Ok(remembered.data_key.clone());
        }
        let mut failures = Vec::new();
        let shares = keys.groups.iter().map(|group| self.open_locally(group, &mut failures)).collect();
        let locked = Locked { keys: keys.clone(), shares, failures };
        let has_service = keys.groups.iter().flatten().any(|key| matches!(key.master, MasterKey::Service(_)));
        if has_service && self.credentials.is_some() && !locked.has_enough() {
            return Err(Error::Locked(Box::new(locked)));
        }
        locked.data_key()
    }

    fn open_locally(&self, group: &[Wrapped], failures: &mut Vec<String>) -> Option<Secret> {
        group.iter().find_map(|Wrapped { master, ciphertext }| {
            let opened = match master {
                MasterKey::Age { .. } => self.local.open_age(ciphertext),
                MasterKey::Pgp { .. } => self.local.open_pgp(ciphertext),
                MasterKey::Service(_) => return None,
            };
            opened.map_err(|cause| failures.push(format!("{master}: {cause}"))).ok()
        })
    }

    /// Asks key services, and no more of them than it takes.
    pub async fn unlock(&self, mut locked: Locked) -> Result<(), Error> {
        let Some(credentials) = &self.credentials else { return locked.data_key().map(drop) };
        for (position, group) in locked.keys.groups.iter().enumerate() {
            for Wrapped { master, ciphertext } in group {
                let MasterKey::Service(key) = master else { continue };
                if locked.shares[position].is_some() || locked.has_enough() {
                    break;
                }
                match services::decrypt(key, ciphertext, credentials).await {
                    Ok(share) => locked.shares[position] = Some(share),
                    Err(error) => locked.failures.push(format!("{master}: {error}")),
                }
            }
        }
        // A token may have been revoked, or the ServiceAccount given another role.
        let data_key = locked.data_key().inspect_err(|_| credentials.forget_tokens())?;
        self.data_keys.lock().insert(locked.keys, Remembered { data_key, is_used: true });
        Ok(())
    }

    /// Drops the data keys that nothing has asked for since the last call.
    pub fn forget_unused(&self) {
        self.data_keys.lock().retain(|_, remembered| std::mem::take(&mut remembered.is_used));
    }
}

impl Locked {
    fn has_enough(&self) -> bool {
        self.shares.iter().flatten().count() >= self.keys.threshold
    }

    fn data_key(&self) -> Result<Secret, Error> {
        let (groups, threshold) = (self.keys.groups.len(), self.keys.threshold);
        let mut shares: Vec<_> = self.shares.iter().flatten().cloned().collect();
        if !self.has_enough() {
            let count =
                (groups > 1).then(|| format!("it takes {threshold} key groups, and {} opened", shares.len()));
            return Err(Error::NoDataKey(count.into_iter().chain(self.failures.clone()).collect()));
        }
        let data_key = if groups > 1 { shamir::combine(&shares) } else { shares.pop() };
        data_key.ok_or_else(|| Error::NoDataKey(vec!["the shares do not fit together".into()]))
    }

    /// Equal for the documents of one file, which share their data key.
    pub fn id(&self) -> impl Eq + std::hash::Hash + use<> {
        self.keys.clone()
    }
}

impl fmt::Debug for Locked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Locked").finish_non_exhaustive()
    }
}

impl fmt::Debug for Keyring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyring").finish_non_exhaustive()
    }
}

/// Only the same keyring is equal, so that what one decrypted never stands in for another's work.
impl PartialEq for Keyring {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Keyring {}
