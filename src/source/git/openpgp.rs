//! OpenPGP signatures. The library checks the mathematics, and leaves revocation and expiry to us.

use pgp::composed::{Deserializable, DetachedSignature, SignedPublicKey, SignedPublicSubKey};
use pgp::crypto::hash::HashAlgorithm;
use pgp::packet::{Signature, SignatureType};
use pgp::types::{ExpirationDuration, KeyDetails, Tag, Timestamp};

use super::BadSignature;

const REVOKED: &str = "which is revoked";
const EXPIRED: &str = "which has expired";
const NOT_FOR_SIGNING: &str = "which is not meant for signing";

/// From any number of armored blocks.
pub(super) fn read_keys(file: &[u8]) -> Vec<SignedPublicKey> {
    let starts = memchr::memmem::find_iter(file, b"-----BEGIN PGP PUBLIC KEY");
    let blocks = starts.filter_map(|start| SignedPublicKey::from_armor_many(&file[start..]).ok());
    blocks.flat_map(|(keys, _)| keys.map_while(Result::ok)).collect()
}

/// The id of the key that made the signature, if it is one of these.
pub(super) fn signer(
    keys: &[SignedPublicKey],
    armored: &[u8],
    signed: &[u8],
) -> Result<Option<String>, BadSignature> {
    let parsed = DetachedSignature::from_armor_single(armored).map_err(|_| BadSignature::Malformed)?;
    let signature = parsed.0.signature;
    let mut signer = None;
    // Every copy of the key has a say, so that an older export does not undo a revocation.
    let mut verdicts = Vec::new();
    for key in keys {
        let subkey = key.public_subkeys.iter().find(|subkey| signature.verify(&subkey.key, signed).is_ok());
        if subkey.is_some() || signature.verify(&key.primary_key, signed).is_ok() {
            signer = Some(hex::encode_upper(key.legacy_key_id()));
            let mut copies = keys.iter().filter(|copy| copy.fingerprint() == key.fingerprint());
            verdicts.push(if copies.any(is_revoked) { Err(REVOKED) } else { check(key, subkey, &signature) });
        }
    }
    let Some(key) = signer else { return Ok(None) };
    let fault = match verdicts.iter().find_map(|verdict| verdict.err()) {
        _ if verdicts.contains(&Err(REVOKED)) => REVOKED,
        Some(fault) if !verdicts.contains(&Ok(())) => fault,
        _ => return Ok(Some(key)),
    };
    Err(BadSignature::UnfitKey { key, fault })
}

fn is_revoked(key: &SignedPublicKey) -> bool {
    key.details.revocation_signatures.iter().any(|revocation| revocation.verify_key(&key.primary_key).is_ok())
}

fn check(
    key: &SignedPublicKey,
    subkey: Option<&SignedPublicSubKey>,
    signature: &Signature,
) -> Result<(), &'static str> {
    let primary = &key.primary_key;
    let own = self_signature(key).ok_or("which has no valid user id")?;
    let (binding, created) = match subkey {
        None => (own, primary.created_at()),
        Some(subkey)
            if subkey.signatures.iter().any(|it| it.typ() == Some(SignatureType::SubkeyRevocation)) =>
        {
            return Err(REVOKED);
        }
        Some(subkey) => {
            let newest = subkey.signatures.iter().max_by_key(|binding| binding.created());
            (
                newest.filter(|_| subkey.verify_bindings(primary).is_ok()).ok_or(NOT_FOR_SIGNING)?,
                subkey.key.created_at(),
            )
        }
    };
    if has_ended(primary.created_at(), own.key_expiration_time())
        || has_ended(created, binding.key_expiration_time())
    {
        Err(EXPIRED)
    } else if !binding.key_flags().sign() {
        Err(NOT_FOR_SIGNING)
    } else if has_ended(signature.created().unwrap_or_default(), signature.signature_expiration_time()) {
        Err("but the signature has expired")
    } else if signature.hash_alg() == Some(HashAlgorithm::Md5) {
        Err("but with MD5")
    } else {
        Ok(())
    }
}

/// What the primary key last said of itself: on its main user id, or else directly.
fn self_signature(key: &SignedPublicKey) -> Option<&Signature> {
    let primary = &key.primary_key;
    let of_users = key.details.users.iter().filter_map(|user| {
        let valid = user
            .signatures
            .iter()
            .filter(|it| it.verify_certification(primary, Tag::UserId, &user.id).is_ok());
        valid.max_by_key(|it| it.created()).filter(|it| it.typ() != Some(SignatureType::CertRevocation))
    });
    let of_user = of_users.max_by_key(|it| (it.is_primary(), it.created()));
    let direct = key.details.direct_signatures.iter().filter(|it| it.verify_key(primary).is_ok());
    let direct = direct.filter(|it| it.key_flags().certify()).max_by_key(|it| it.created());
    of_user.filter(|it| it.key_flags().certify()).or(direct).or(of_user)
}

fn has_ended(start: Timestamp, lifetime: Option<ExpirationDuration>) -> bool {
    let seconds = lifetime.and_then(ExpirationDuration::as_secs);
    seconds.is_some_and(|seconds| start.as_secs().saturating_add(seconds) < Timestamp::now().as_secs())
}
