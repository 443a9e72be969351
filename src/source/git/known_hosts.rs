//! Which keys a `known_hosts` file accepts for one server.

use ring::hmac;
use russh::keys::ssh_key::known_hosts::{Entry, HostPatterns, Marker};
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Algorithm, Certificate, HashAlg};
use url::Url;

use super::InvalidRemote;
use crate::source::glob::Glob;

const DEFAULT_PORT: u16 = 22;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum UntrustedHost {
    #[error("known_hosts has no key for {0}, whose key is {1}")]
    Unknown(String, String),
    #[error("the host key of {0} is {1}, which is not the one in known_hosts")]
    Changed(String, String),
    #[error("the host key of {0} is {1}, which known_hosts revokes")]
    Revoked(String, String),
}

#[derive(Default)]
pub(super) struct KnownHosts {
    pub host: String,
    pub port: u16,
    keys: Vec<KeyData>,
    authorities: Vec<KeyData>,
    /// Whichever hosts their lines name.
    revoked: Vec<KeyData>,
}

impl KnownHosts {
    /// As OpenSSH does, it skips lines that it cannot read, which can only make it accept less.
    pub fn parse(file: &[u8], url: &Url) -> Result<Self, InvalidRemote> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_ascii_lowercase();
        let mut known = Self { host, port: url.port().unwrap_or(DEFAULT_PORT), ..Self::default() };
        let text = String::from_utf8_lossy(file);
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
        for (line, number) in lines.filter(|(line, _)| !line.starts_with('#')) {
            let entry = match line.parse::<Entry>() {
                Ok(entry) => entry,
                Err(_) if line.starts_with("@revoked") => return Err(InvalidRemote::Revocation(number)),
                Err(_) => continue,
            };
            let list = match entry.marker() {
                Some(Marker::Revoked) => &mut known.revoked,
                _ if !known.is_named_by(entry.host_patterns()) => continue,
                Some(Marker::CertAuthority) => &mut known.authorities,
                None => &mut known.keys,
            };
            list.push(entry.public_key().key_data().clone());
        }
        Ok(known)
    }

    /// As the file spells it.
    fn name(&self) -> String {
        if self.port == DEFAULT_PORT { self.host.clone() } else { self.name_with_port() }
    }

    fn name_with_port(&self) -> String {
        format!("[{}]:{}", self.host, self.port)
    }

    fn is_named_by(&self, patterns: &HostPatterns) -> bool {
        let names = [self.name(), self.name_with_port()];
        match patterns {
            HostPatterns::HashedName { salt, hash } => {
                let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt);
                names.iter().any(|name| hmac::verify(&key, name.as_bytes(), hash).is_ok())
            }
            HostPatterns::Patterns(patterns) => {
                let fits = |pattern: &str| {
                    // Flux also takes a port after a name without brackets.
                    let pattern = match pattern.split_once(':') {
                        Some((host, port)) if !host.starts_with('[') && !port.contains(':') => {
                            format!("[{host}]:{port}")
                        }
                        _ => pattern.to_owned(),
                    };
                    // Only `*` and `?` are special.
                    let glob =
                        Glob::parse(&pattern.to_ascii_lowercase().replace('\\', "\\\\").replace('[', "\\["));
                    glob.is_some_and(|glob| names.iter().any(|name| glob.matches(name)))
                };
                patterns.iter().any(|pattern| fits(pattern))
                    && !patterns.iter().filter_map(|pattern| pattern.strip_prefix('!')).any(fits)
            }
        }
    }

    /// A server has keys of several types, and must be asked for one that we know.
    pub fn has_key_for(&self, algorithm: &Algorithm) -> bool {
        let is_rsa = matches!(algorithm, Algorithm::Rsa { .. });
        self.keys.iter().any(|key| key.algorithm() == *algorithm || (is_rsa && key.is_rsa()))
    }

    pub fn has_authority(&self) -> bool {
        !self.authorities.is_empty()
    }

    pub fn check(&self, key: &KeyData, certificate: Option<&Certificate>) -> Result<(), UntrustedHost> {
        let (name, fingerprint) =
            (self.name(), format!("{} {}", key.algorithm(), key.fingerprint(HashAlg::Sha256)));
        if self.revoked.contains(key)
            || certificate.is_some_and(|it| self.revoked.contains(it.signature_key()))
        {
            Err(UntrustedHost::Revoked(name, fingerprint))
        } else if self.keys.contains(key) || certificate.is_some_and(|it| self.is_certified(it)) {
            Ok(())
        } else if self.keys.is_empty() {
            Err(UntrustedHost::Unknown(name, fingerprint))
        } else {
            Err(UntrustedHost::Changed(name, fingerprint))
        }
    }

    fn is_certified(&self, certificate: &Certificate) -> bool {
        let authorities = Vec::from_iter(self.authorities.iter().map(|key| key.fingerprint(HashAlg::Sha256)));
        certificate.cert_type().is_host()
            && certificate.critical_options().is_empty()
            && certificate.valid_principals().contains(&self.host)
            && certificate.validate(&authorities).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use russh::keys::ssh_key::certificate::{Builder, CertType};
    use russh::keys::ssh_key::private::Ed25519Keypair;
    use russh::keys::ssh_key::public::Ed25519PublicKey;
    use russh::keys::{PrivateKey, PublicKey};

    use super::*;

    fn key(seed: u8) -> KeyData {
        Ed25519PublicKey([seed; 32]).into()
    }

    fn check(file: &str, url: &str) -> Result<(), UntrustedHost> {
        let text = |seed| PublicKey::from(key(seed)).to_openssh().unwrap();
        let file = file.replace("KEY", &text(1)).replace("OTHER", &text(2));
        KnownHosts::parse(file.as_bytes(), &url.parse().unwrap()).unwrap().check(&key(1), None)
    }

    #[test]
    fn a_key_counts_only_for_the_hosts_and_port_of_its_line() {
        for (file, url, is_accepted) in [
            ("a.test,Git.test KEY comment", "ssh://git.TEST/r", true),
            ("\u{feff}git.test KEY\r\nnonsense\r\n", "ssh://git.test:22/r", true),
            ("git.test OTHER\n[git.test]:22 KEY", "ssh://git.test/r", true),
            ("[git.test]:2222 KEY", "ssh://git.test:2222/r", true),
            ("git.test:2222 KEY", "ssh://git.test:2222/r", true),
            ("git.test:2222 KEY", "ssh://git.test/r", false),
            ("::1 KEY", "ssh://[::1]/r", true),
            ("[::1]:2222 KEY", "ssh://[::1]:2222/r", true),
            ("*.test,!a.test KEY", "ssh://git.test/r", true),
            ("[g?t.*]:22?? KEY", "ssh://git.test:2222/r", true),
            ("git.test KEY", "ssh://git.test:2222/r", false),
            ("[git.test]:2222 KEY", "ssh://git.test/r", false),
            ("*.test,!git.test KEY", "ssh://git.test/r", false),
            ("#a,git.test KEY", "ssh://git.test/r", false),
            ("@cert-authority git.test KEY", "ssh://git.test/r", false),
        ] {
            assert_eq!(check(file, url).is_ok(), is_accepted, "{file} for {url}");
        }
    }

    #[test]
    fn an_unknown_a_changed_and_a_revoked_key_are_told_apart() {
        let url = "ssh://git.test/r";
        assert!(matches!(check("a.test KEY", url), Err(UntrustedHost::Unknown(..))));
        assert!(matches!(check("git.test OTHER", url), Err(UntrustedHost::Changed(..))));
        assert!(matches!(check("git.test KEY\n@revoked a.test KEY", url), Err(UntrustedHost::Revoked(..))));
        let unreadable = KnownHosts::parse(b"\n@revoked * ssh-ed25519 !", &url.parse().unwrap());
        assert_eq!(unreadable.err(), Some(InvalidRemote::Revocation(2)));
    }

    #[test]
    fn a_certificate_must_be_current_and_for_this_host() {
        let authority = PrivateKey::from(Ed25519Keypair::from_seed(&[7; 32]));
        let file = format!("@cert-authority *.test {}", authority.public_key().to_openssh().unwrap());
        let known = KnownHosts::parse(file.as_bytes(), &"ssh://git.test/r".parse().unwrap()).unwrap();
        for (kind, principal, end, is_accepted) in [
            (CertType::Host, "git.test", 1 << 33, true),
            (CertType::User, "git.test", 1 << 33, false),
            (CertType::Host, "other.test", 1 << 33, false),
            (CertType::Host, "git.test", 1, false),
        ] {
            let mut builder = Builder::new([0; 16], key(1), 0, end).unwrap();
            builder.cert_type(kind).unwrap().valid_principal(principal).unwrap();
            let checked = known.check(&key(1), Some(&builder.sign(&authority).unwrap()));
            assert_eq!(checked.is_ok(), is_accepted, "{kind:?} {principal} {end}");
        }
    }
}
