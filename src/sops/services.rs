//! Asks a key service to decrypt a data key.

use base64::Engine;
use base64::engine::GeneralPurpose;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use url::Url;
use zeroize::Zeroizing;

use super::metadata::ServiceKey;
use crate::credentials::{Answer, Credentials, Error, Region, Result, url};

/// The file names the vault, and the token that goes there opens every vault of its identity.
const AZURE_DOMAINS: [&str; 6] = [
    "vault.azure.net",
    "vault.azure.cn",
    "vault.usgovcloudapi.net",
    "managedhsm.azure.net",
    "managedhsm.azure.cn",
    "managedhsm.usgovcloudapi.net",
];

pub async fn decrypt(
    key: &ServiceKey,
    ciphertext: &str,
    credentials: &Credentials,
) -> Result<Zeroizing<Vec<u8>>> {
    let http = credentials.http();
    match key {
        ServiceKey::Vault { address, engine, name } => {
            let request = http.post_to_vault(url(address, &["v1", engine, "decrypt", name])?)?;
            let request = request.header("X-Vault-Token", credentials.vault_token(address).await?.as_str());
            let answer = Answer::to(request.json(&json!({"ciphertext": ciphertext}))).await?;
            decode(&answer.json()["data"]["plaintext"], &STANDARD)
        }
        ServiceKey::Aws { profile, .. } if !profile.is_empty() => {
            Err(Error("Lockstep does not support aws_profile".into()))
        }
        ServiceKey::Aws { arn, role, context, .. } => {
            let body = json!({"KeyId": arn, "CiphertextBlob": ciphertext, "EncryptionContext": context});
            let answer = credentials
                .call_aws("kms", &Region::of_arn(arn)?, role, "TrentService.Decrypt", &body)
                .await?;
            decode(&answer["Plaintext"], &STANDARD)
        }
        ServiceKey::Azure { vault, name, version } => {
            let mut address = url(vault, &["keys", name, version, "decrypt"])?;
            address.set_query(Some("api-version=7.4"));
            let token = credentials.azure_token(&azure_resource(&address)?).await?;
            let request = http.post(address)?.bearer_auth(&*token);
            let answer =
                Answer::to(request.json(&json!({"alg": "RSA-OAEP-256", "value": ciphertext}))).await?;
            decode(&answer.json()["value"], &URL_SAFE_NO_PAD)
        }
        ServiceKey::Gcp { resource } => {
            let ["projects", _, "locations", _, "keyRings", _, "cryptoKeys", _] =
                resource.split('/').collect::<Vec<_>>()[..]
            else {
                return Err(Error("it is not the resource ID of a key".into()));
            };
            let request =
                http.post(url("https://cloudkms.googleapis.com/v1", &[&format!("{resource}:decrypt")])?)?;
            let request = request.bearer_auth(&*credentials.gcp_token().await?);
            let answer = Answer::to(request.json(&json!({"ciphertext": ciphertext}))).await?;
            decode(&answer.json()["plaintext"], &STANDARD)
        }
        ServiceKey::Huawei { .. } => Err(Error("Lockstep does not support HuaweiCloud KMS".into())),
    }
}

fn azure_resource(address: &Url) -> Result<String> {
    let domain = address.domain().and_then(|host| host.split_once('.')).map(|(_, domain)| domain);
    match domain.filter(|domain| address.scheme() == "https" && AZURE_DOMAINS.contains(domain)) {
        Some(domain) => Ok(format!("https://{domain}")),
        None => Err(Error(format!(
            "{} is not an Azure vault, so it gets no token",
            address.origin().ascii_serialization()
        ))),
    }
}

fn decode(field: &Value, alphabet: &GeneralPurpose) -> Result<Zeroizing<Vec<u8>>> {
    let bytes = field.as_str().and_then(|text| alphabet.decode(text).ok());
    bytes.map(Zeroizing::new).ok_or_else(|| Error("the answer holds no data key".into()))
}
