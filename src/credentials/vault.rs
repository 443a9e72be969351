//! Which token goes to a Vault or OpenBao server. The encrypted file names the server, so whoever
//! can commit a file chooses it: the controller's own tokens go only where its operator said.

use serde_json::json;
use zeroize::Zeroizing;

use super::cache::Token;
use super::{Answer, Credentials, Error, Result, document, optional, url};

const ALLOWLIST: &str = "SOPS_HC_VAULT_ALLOWLIST";

impl Credentials {
    pub async fn vault_token(&self, address: &str) -> Result<Zeroizing<String>> {
        let environment = self.environment();
        let server = url(address, &[])?;
        let allowlist = environment.get(ALLOWLIST);
        if allowlist.is_some_and(|list| !allows(list, server.as_str())) {
            return Err(Error(format!("{server} is not in the controller's {ALLOWLIST}")));
        }
        if let Some(token) = &self.vault_token {
            return Ok(token.clone());
        }
        Ok(self.cached(format!("vault {address}"), self.issue_vault_token(address)).await?.secret)
    }

    async fn issue_vault_token(&self, address: &str) -> Result<Token> {
        if let Some(config) = self.context.kubernetes.vault_config().await? {
            return self.log_in_to_vault(address, &login_path(&config, address)?).await;
        }
        let environment = self.environment();
        let no_token = "the decryption Secret has no sops.vault-token, and --sops-vault-configmap is not set";
        let token = environment.get("VAULT_TOKEN").ok_or_else(|| Error(no_token.into()))?;
        let trusted = environment.get(ALLOWLIST).or(environment.get("VAULT_ADDR"));
        if !trusted.is_some_and(|list| allows(list, address)) {
            return Err(Error(format!(
                "the controller's VAULT_TOKEN goes only to its VAULT_ADDR or {ALLOWLIST}"
            )));
        }
        Token::of_oauth(&json!({"access_token": token}))
    }

    async fn log_in_to_vault(&self, address: &str, path: &str) -> Result<Token> {
        let account = self.account_or_own()?;
        let jwt = self.account_token(&account, address).await?;
        let role = format!("{}_{}", account.namespace, account.name);
        let request = self.http().post_to_vault(url(address, &["v1", path])?)?;
        let answer = Answer::to(request.json(&json!({"role": role, "jwt": jwt}))).await;
        let answer = answer.map_err(|cause| Error(format!("cannot log in as role {role}: {cause}")))?;
        Token::new(&answer.json()["auth"], "client_token", "lease_duration")
    }
}

/// `list` is `all`, `none`, or URLs with commas between them, each of which covers the paths below it.
fn allows(list: &str, address: &str) -> bool {
    let folder = |address: &str| {
        url(address.trim(), &[]).ok().map(|url| format!("{}/", url.as_str().trim_end_matches('/')))
    };
    let covers =
        |address: String| list.split(',').filter_map(folder).any(|allowed| address.starts_with(&allowed));
    list == "all" || folder(address).is_some_and(covers)
}

fn login_path(config: &[u8], address: &str) -> Result<String> {
    let config = document(config).map_err(|cause| Error(format!("--sops-vault-configmap: {cause}")))?;
    let instance = config["instances"].as_array().into_iter().flatten().rfind(|it| it["address"] == address);
    let unlisted =
        || Error(format!("the ConfigMap of --sops-vault-configmap has no loginPath for {address}"));
    instance.and_then(|instance| optional(instance, "loginPath")).ok_or_else(unlisted)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allowed_address_covers_no_other_host_port_scheme_or_path() {
        let list = "https://vault.example, https://gate.example/vault/";
        for address in ["https://vault.example", "https://vault.example:443/", "https://gate.example/vault"] {
            assert!(allows(list, address), "{address}");
        }
        for address in [
            "https://vault.example.other.example",
            "https://vault.example@other.example",
            "https://vault.example:8200",
            "http://vault.example",
            "https://gate.example/vault/../echo",
        ] {
            assert!(!allows(list, address), "{address}");
        }
        assert!(allows("all", "http://any.example") && !allows("none", "http://any.example"));
    }
}
