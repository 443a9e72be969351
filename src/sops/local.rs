//! Master keys that are held in memory: age and OpenPGP.

use std::io::Read;

use age::armor::ArmoredReader;
use pgp::composed::{Deserializable, Message, SignedSecretKey};
use pgp::types::Password;
use zeroize::Zeroizing;

/// A data key has 32 bytes and a share 33. A compressed message could hold gigabytes.
const LONGEST_PLAINTEXT: u64 = 64;

#[derive(Default)]
pub struct LocalKeys {
    age: Vec<Box<dyn age::Identity + Send + Sync>>,
    pgp: Vec<SignedSecretKey>,
}

impl LocalKeys {
    pub fn has_age(&self) -> bool {
        !self.age.is_empty()
    }

    pub fn import_age(&mut self, file: &[u8]) -> Result<(), String> {
        for (line, number) in String::from_utf8_lossy(file).lines().map(str::trim).zip(1..) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            if line.starts_with("AGE-PLUGIN-") {
                return Err(format!("line {number} needs an age plugin, and Lockstep runs no plugins"));
            }
            match (line.parse::<age::x25519::Identity>(), line.parse::<age::pq::Identity>()) {
                (Ok(identity), _) => self.age.push(Box::new(identity)),
                (_, Ok(identity)) => self.age.push(Box::new(identity)),
                _ => return Err(format!("line {number} is not an age identity")),
            }
        }
        Ok(())
    }

    /// Takes a binary key ring, or any number of armored blocks. Public keys are of no use here.
    pub fn import_pgp(&mut self, file: &[u8]) -> Result<(), String> {
        let mut starts: Vec<_> = memchr::memmem::find_iter(file, b"-----BEGIN PGP ").collect();
        if starts.is_empty() {
            starts.push(0);
        }
        for block in starts.into_iter().map(|start| &file[start..]) {
            if block.starts_with(b"-----BEGIN PGP PUBLIC KEY") {
                continue;
            }
            let keys = SignedSecretKey::from_reader_many(block).and_then(|(keys, _)| keys.collect());
            let keys = keys.ok().filter(|keys: &Vec<_>| !keys.is_empty());
            self.pgp.extend(keys.ok_or("it is not an OpenPGP private key")?);
        }
        Ok(())
    }

    pub fn open_age(&self, armored: &str) -> Result<Zeroizing<Vec<u8>>, &'static str> {
        let decryptor = age::Decryptor::new(ArmoredReader::new(armored.as_bytes())).map_err(|_| DAMAGED)?;
        let identities = self.age.iter().map(|identity| &**identity as &dyn age::Identity);
        read(decryptor.decrypt(identities).map_err(|_| "no identity matches")?)
    }

    pub fn open_pgp(&self, armored: &str) -> Result<Zeroizing<Vec<u8>>, &'static str> {
        let (message, _) = Message::from_armor(armored.as_bytes()).map_err(|_| DAMAGED)?;
        let opened = message.decrypt_with_keys(vec![&Password::empty()], self.pgp.iter().collect());
        let opened = opened.map_err(|_| "no private key without a passphrase matches")?;
        read(opened.decompress().map_err(|_| DAMAGED)?)
    }
}

const DAMAGED: &str = "the encrypted data key is damaged";

fn read(plaintext: impl Read) -> Result<Zeroizing<Vec<u8>>, &'static str> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(LONGEST_PLAINTEXT as usize));
    plaintext.take(LONGEST_PLAINTEXT).read_to_end(&mut bytes).map_err(|_| DAMAGED)?;
    Ok(bytes)
}
