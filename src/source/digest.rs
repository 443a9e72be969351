//! Digests of artifacts, written `<algorithm>:<hex>`.

use std::fmt;
use std::io::{self, BufReader, Read, Write};
use std::str::FromStr;

use sha2::Digest as _;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Algorithm {
    #[default]
    Sha256,
    Sha384,
    Sha512,
    Blake3,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidDigest {
    #[error("the digest is empty")]
    Empty,
    #[error("digest algorithm '{0}' is not one of sha256, sha384, sha512 and blake3")]
    Algorithm(String),
    #[error("digest '{digest}' does not have {length} hexadecimal digits")]
    Value { digest: String, length: usize },
}

impl Algorithm {
    fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "sha256",
            Self::Sha384 => "sha384",
            Self::Sha512 => "sha512",
            Self::Blake3 => "blake3",
        }
    }

    fn output_bytes(self) -> usize {
        match self {
            Self::Sha256 | Self::Blake3 => 32,
            Self::Sha384 => 48,
            Self::Sha512 => 64,
        }
    }

    pub fn digest(self, content: impl Read) -> io::Result<Digest> {
        let mut writer = DigestWriter::new(self, io::sink());
        io::copy(&mut BufReader::with_capacity(64 << 10, content), &mut writer)?;
        Ok(writer.finish().0)
    }
}

impl FromStr for Algorithm {
    type Err = InvalidDigest;

    fn from_str(name: &str) -> Result<Self, InvalidDigest> {
        [Self::Sha256, Self::Sha384, Self::Sha512, Self::Blake3]
            .into_iter()
            .find(|algorithm| algorithm.name() == name)
            .ok_or_else(|| InvalidDigest::Algorithm(name.to_owned()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Digest {
    algorithm: Algorithm,
    value: Vec<u8>,
}

impl Digest {
    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }
}

impl FromStr for Digest {
    type Err = InvalidDigest;

    /// Bare digits are SHA-256, as older Flux versions wrote them.
    fn from_str(text: &str) -> Result<Self, InvalidDigest> {
        let (algorithm, digits) = match text.split_once(':') {
            Some((name, digits)) => (name.parse()?, digits),
            None if text.is_empty() => return Err(InvalidDigest::Empty),
            None => (Algorithm::Sha256, text),
        };
        let mut value = vec![0; algorithm.output_bytes()];
        hex::decode_to_slice(digits, &mut value)
            .map_err(|_| InvalidDigest::Value { digest: text.to_owned(), length: value.len() * 2 })?;
        Ok(Self { algorithm, value })
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.algorithm.name(), hex::encode(&self.value))
    }
}

enum Hasher {
    Sha256(sha2::Sha256),
    Sha384(sha2::Sha384),
    Sha512(sha2::Sha512),
    Blake3(Box<blake3::Hasher>),
}

/// Hashes and counts what passes through it.
pub(super) struct DigestWriter<W> {
    hasher: Hasher,
    written: u64,
    inner: W,
}

impl<W> DigestWriter<W> {
    pub fn new(algorithm: Algorithm, inner: W) -> Self {
        let hasher = match algorithm {
            Algorithm::Sha256 => Hasher::Sha256(sha2::Sha256::new()),
            Algorithm::Sha384 => Hasher::Sha384(sha2::Sha384::new()),
            Algorithm::Sha512 => Hasher::Sha512(sha2::Sha512::new()),
            Algorithm::Blake3 => Hasher::Blake3(Box::default()),
        };
        Self { hasher, written: 0, inner }
    }

    /// The digest and size of what was written.
    pub fn finish(self) -> (Digest, u64) {
        let (algorithm, value) = match self.hasher {
            Hasher::Sha256(hasher) => (Algorithm::Sha256, hasher.finalize().to_vec()),
            Hasher::Sha384(hasher) => (Algorithm::Sha384, hasher.finalize().to_vec()),
            Hasher::Sha512(hasher) => (Algorithm::Sha512, hasher.finalize().to_vec()),
            Hasher::Blake3(hasher) => {
                (Algorithm::Blake3, blake3::Hasher::finalize(&hasher).as_bytes().to_vec())
            }
        };
        (Digest { algorithm, value }, self.written)
    }
}

impl<W: Write> Write for DigestWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..self.inner.write(bytes)?];
        match &mut self.hasher {
            Hasher::Sha256(hasher) => hasher.update(bytes),
            Hasher::Sha384(hasher) => hasher.update(bytes),
            Hasher::Sha512(hasher) => hasher.update(bytes),
            Hasher::Blake3(hasher) => _ = blake3::Hasher::update(hasher, bytes),
        }
        self.written += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_algorithm_gives_its_published_digest_of_abc() {
        for start in ["sha256:ba7816bf", "sha384:cb00753f", "sha512:ddaf35a1", "blake3:6437b3ac"] {
            let algorithm: Algorithm = start[..6].parse().unwrap();
            let digest = algorithm.digest(&b"abc"[..]).unwrap();
            assert!(digest.to_string().starts_with(start), "{digest}");
            assert_eq!(digest.to_string().parse(), Ok(digest));
        }
    }

    #[test]
    fn bare_digits_are_sha256() {
        let digits = "ab".repeat(32);
        assert_eq!(digits.parse::<Digest>().unwrap().to_string(), format!("sha256:{digits}"));
    }

    #[test]
    fn empty_short_and_weak_digests_are_refused() {
        assert_eq!("".parse::<Digest>(), Err(InvalidDigest::Empty));
        assert!(matches!("sha256:".parse::<Digest>(), Err(InvalidDigest::Value { length: 64, .. })));
        assert!(matches!("sha512:abcd".parse::<Digest>(), Err(InvalidDigest::Value { length: 128, .. })));
        assert_eq!("md5:abcd".parse::<Digest>(), Err(InvalidDigest::Algorithm("md5".into())));
    }
}
