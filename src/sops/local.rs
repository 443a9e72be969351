//! Master keys that are held in memory: age and OpenPGP.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::sync::{Arc, Weak};

use age::armor::ArmoredReader;
use parking_lot::Mutex;
use pgp::composed::{Deserializable, Message, SignedSecretKey};
use pgp::types::Password;
use zeroize::Zeroizing;

/// A data key has 32 bytes and a share 33. A compressed message could hold gigabytes.
const LONGEST_PLAINTEXT: u64 = 64;
/// For each key file, at about 150 bytes each.
const MOST_REMEMBERED: usize = 14_000;
const DAMAGED: &str = "the encrypted data key is damaged";

type Opened = Result<Zeroizing<Vec<u8>>, &'static str>;
type AgeIdentities = Vec<Box<dyn age::Identity + Send + Sync>>;

#[derive(Default)]
pub struct LocalKeys {
    age: Vec<Arc<KeyFile<AgeIdentities>>>,
    pgp: Vec<Arc<KeyFile<Vec<SignedSecretKey>>>>,
}

/// Shared by all who hold the same bytes, since they can open the same. Many Kustomizations name one
/// Secret and build the same encrypted files, and opening a data key with RSA takes milliseconds.
struct KeyFile<K> {
    keys: K,
    /// By the hash of the encrypted data key.
    opened: Mutex<HashMap<blake3::Hash, Opened>>,
}

/// The key files that someone holds, by the hash of their content.
struct InUse<K>(Mutex<BTreeMap<[u8; 32], Weak<KeyFile<K>>>>);

impl LocalKeys {
    pub fn has_age(&self) -> bool {
        self.age.iter().any(|file| !file.keys.is_empty())
    }

    pub fn import_age(&mut self, file: &[u8]) -> Result<(), String> {
        static IN_USE: InUse<AgeIdentities> = InUse(Mutex::new(BTreeMap::new()));
        IN_USE.share(file, parse_age).map(|file| self.age.push(file))
    }

    pub fn import_pgp(&mut self, file: &[u8]) -> Result<(), String> {
        static IN_USE: InUse<Vec<SignedSecretKey>> = InUse(Mutex::new(BTreeMap::new()));
        IN_USE.share(file, parse_pgp).map(|file| self.pgp.push(file))
    }

    pub fn open_age(&self, armored: &str) -> Opened {
        const NO_MATCH: &str = "no identity matches";
        let open = |identities: &AgeIdentities| {
            let decryptor =
                age::Decryptor::new(ArmoredReader::new(armored.as_bytes())).map_err(|_| DAMAGED)?;
            let identities = identities.iter().map(|identity| &**identity as &dyn age::Identity);
            read(decryptor.decrypt(identities).map_err(|_| NO_MATCH)?)
        };
        self.age
            .iter()
            .map(|file| file.open(armored, open))
            .find(|it| *it != Err(NO_MATCH))
            .unwrap_or(Err(NO_MATCH))
    }

    pub fn open_pgp(&self, armored: &str) -> Opened {
        const NO_MATCH: &str = "no private key without a passphrase matches";
        let open = |keys: &Vec<SignedSecretKey>| {
            let (message, _) = Message::from_armor(armored.as_bytes()).map_err(|_| DAMAGED)?;
            let opened = message.decrypt_with_keys(vec![&Password::empty()], keys.iter().collect());
            read(opened.map_err(|_| NO_MATCH)?.decompress().map_err(|_| DAMAGED)?)
        };
        self.pgp
            .iter()
            .map(|file| file.open(armored, open))
            .find(|it| *it != Err(NO_MATCH))
            .unwrap_or(Err(NO_MATCH))
    }
}

impl<K> InUse<K> {
    fn share(
        &self,
        content: &[u8],
        parse: fn(&[u8]) -> Result<K, String>,
    ) -> Result<Arc<KeyFile<K>>, String> {
        let hash = blake3::hash(content).into();
        if let Some(file) = self.0.lock().get::<[u8; 32]>(&hash).and_then(Weak::upgrade) {
            return Ok(file);
        }
        let file = Arc::new(KeyFile { keys: parse(content)?, opened: Mutex::default() });
        let mut files = self.0.lock();
        files.retain(|_, file| file.strong_count() > 0);
        files.insert(hash, Arc::downgrade(&file));
        Ok(file)
    }
}

impl<K> KeyFile<K> {
    /// A failure is remembered too: most files also name the keys of people.
    fn open(&self, armored: &str, open: impl Fn(&K) -> Opened) -> Opened {
        let hash = blake3::hash(armored.as_bytes());
        if let Some(known) = self.opened.lock().get(&hash) {
            return known.clone();
        }
        let outcome = open(&self.keys);
        let mut opened = self.opened.lock();
        if opened.len() >= MOST_REMEMBERED {
            opened.clear();
        }
        opened.insert(hash, outcome.clone());
        outcome
    }
}

fn parse_age(file: &[u8]) -> Result<AgeIdentities, String> {
    let mut identities = AgeIdentities::new();
    for (line, number) in String::from_utf8_lossy(file).lines().map(str::trim).zip(1..) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        if line.starts_with("AGE-PLUGIN-") {
            return Err(format!("line {number} needs an age plugin, and Lockstep runs no plugins"));
        }
        match (line.parse::<age::x25519::Identity>(), line.parse::<age::pq::Identity>()) {
            (Ok(identity), _) => identities.push(Box::new(identity)),
            (_, Ok(identity)) => identities.push(Box::new(identity)),
            _ => return Err(format!("line {number} is not an age identity")),
        }
    }
    Ok(identities)
}

/// Takes a binary key ring, or any number of armored blocks. Public keys are of no use here.
fn parse_pgp(file: &[u8]) -> Result<Vec<SignedSecretKey>, String> {
    let mut starts: Vec<_> = memchr::memmem::find_iter(file, b"-----BEGIN PGP ").collect();
    if starts.is_empty() {
        starts.push(0);
    }
    let mut all = Vec::new();
    for block in starts.into_iter().map(|start| &file[start..]) {
        if block.starts_with(b"-----BEGIN PGP PUBLIC KEY") {
            continue;
        }
        let keys = SignedSecretKey::from_reader_many(block).and_then(|(keys, _)| keys.collect());
        let keys = keys.ok().filter(|keys: &Vec<_>| !keys.is_empty());
        all.extend(keys.ok_or("it is not an OpenPGP private key")?);
    }
    Ok(all)
}

fn read(plaintext: impl Read) -> Opened {
    let mut bytes = Zeroizing::new(Vec::with_capacity(LONGEST_PLAINTEXT as usize));
    plaintext.take(LONGEST_PLAINTEXT).read_to_end(&mut bytes).map_err(|_| DAMAGED)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_key_has_opened_serves_only_holders_of_that_key_and_goes_with_the_last() {
        let in_use = InUse(Mutex::default());
        let file = |content: &str| in_use.share(content.as_bytes(), |key| Ok(key.to_vec())).unwrap();
        let (open, refuse) = (|key: &Vec<u8>| Ok(key.clone().into()), |_: &Vec<u8>| Err(DAMAGED));
        let first = file("a");
        assert_eq!(*first.open("sealed", open).unwrap(), b"a");
        assert_eq!(*file("a").open("sealed", refuse).unwrap(), b"a");
        assert!(file("a").open("other", refuse).is_err() && file("b").open("sealed", refuse).is_err());
        drop(first);
        assert!(file("a").open("sealed", refuse).is_err());
    }
}
