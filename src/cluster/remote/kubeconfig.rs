//! Takes from a tenant's kubeconfig only what cannot reach into the controller's Pod.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::exec::Plugin;
use super::link::{Login, Server};
use super::{Error, Options};
use crate::credentials::{document, server_url};
use crate::http_client;

pub fn read(text: &[u8], options: &Options) -> Result<(Server, Login), Error> {
    let file = document(text).map_err(|cause| invalid(&format!("is not YAML: {cause}")))?;
    let context = entry(&file, "context", &file["current-context"]);
    let context = context.ok_or_else(|| invalid("has no context that current-context names"))?;
    let cluster = entry(&file, "cluster", &context["cluster"]);
    let cluster = cluster.ok_or_else(|| invalid("lacks the cluster of its current context"))?;
    let user = match text_of(context, "user") {
        Some(_) => entry(&file, "user", &context["user"]),
        None => Some(&Value::Null),
    };
    let user = user.ok_or_else(|| invalid("lacks the user of its current context"))?;

    let address = text_of(cluster, "server").ok_or_else(|| invalid("names no server"))?;
    let mut server = Server {
        name: text_of(cluster, "tls-server-name").map(String::from),
        proxy: text_of(cluster, "proxy-url").map(String::from),
        skips_verification: options.allow_insecure_tls && cluster["insecure-skip-tls-verify"] == true,
        authority: embedded(cluster, "certificate-authority")?,
        ..Server::at(server_url(address)?)
    };
    // As kubectl does, send no credential in the clear.
    if !server.uses_tls() {
        return Ok((server, Login::None));
    }
    server.client_certificate = match (embedded(user, "client-certificate")?, embedded(user, "client-key")?) {
        (certificate, key) if certificate.is_empty() != key.is_empty() => {
            return Err(invalid("needs both client-certificate-data and client-key-data"));
        }
        (certificate, key) => Some([certificate, key]).filter(|[certificate, _]| !certificate.is_empty()),
    };
    let login = login(user, cluster, server.client_certificate.is_some(), options)?;
    Ok((server, login))
}

/// What is not allowed is passed over if another credential can serve, and is otherwise named.
fn login(user: &Value, cluster: &Value, has_certificate: bool, options: &Options) -> Result<Login, Error> {
    if let Some(token) = text_of(user, "token") {
        Ok(Login::Fixed(format!("Bearer {}", token.trim())))
    } else if let Some(name) = text_of(user, "username") {
        let password = text_of(user, "password").unwrap_or_default();
        Ok(Login::Fixed(http_client::basic(name.as_bytes(), password.as_bytes())))
    } else if has_certificate {
        Ok(Login::None)
    } else if !user["exec"].is_null() {
        if !options.allow_exec {
            return Err(invalid("may use exec only under --insecure-kubeconfig-exec"));
        }
        Plugin::new(&user["exec"], cluster).map(Login::Plugin)
    } else {
        match ["tokenFile", "auth-provider"].into_iter().find(|field| !user[field].is_null()) {
            Some(field) => Err(invalid(&format!("may not use {field}"))),
            None => Ok(Login::None),
        }
    }
}

/// The content of `<field>-data`. `field` itself would name one of the controller's files.
fn embedded(fields: &Value, field: &str) -> Result<Vec<u8>, Error> {
    match text_of(fields, &format!("{field}-data")) {
        Some(data) => STANDARD
            .decode(data.replace(['\r', '\n'], ""))
            .map_err(|_| invalid(&format!("has {field}-data that is not base64"))),
        None if text_of(fields, field).is_some() => {
            Err(invalid(&format!("may not name a file in {field}: use {field}-data")))
        }
        None => Ok(Vec::new()),
    }
}

fn entry<'a>(file: &'a Value, kind: &str, name: &Value) -> Option<&'a Value> {
    let entries = file[format!("{kind}s")].as_array()?;
    Some(&entries.iter().rfind(|entry| !name.is_null() && entry["name"] == *name)?[kind])
}

fn text_of<'a>(fields: &'a Value, name: &str) -> Option<&'a str> {
    fields[name].as_str().filter(|text| !text.is_empty())
}

pub(super) fn invalid(complaint: &str) -> Error {
    Error::Invalid(format!("the kubeconfig {complaint}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn file(cluster: Value, user: Value) -> String {
        let file = json!({
            "current-context": "b",
            "contexts": [{"name": "a", "context": {}}, {"name": "b", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": user}],
        });
        file.to_string()
    }

    fn kept(cluster: Value, user: Value, options: &Options) -> Result<Value, String> {
        let read = read(file(cluster, user).as_bytes(), options);
        read.map(|kept| json!(kept)).map_err(|error| error.to_string())
    }

    #[test]
    fn paths_programs_impersonation_and_insecure_tls_are_not_carried_over() {
        let plain = kept(json!({"server": "c.example"}), json!({"token": "t"}), &Options::default());
        let cluster = json!({"server": "https://u:p@C.example:443/", "insecure-skip-tls-verify": true});
        let user = json!({
            "token": "t", "tokenFile": "token", "as": "admin", "as-groups": ["system:masters"],
            "exec": {"command": "false"}, "auth-provider": {"name": "gcp", "config": {"cmd-path": "false"}},
        });
        assert_eq!(kept(cluster.clone(), user.clone(), &Options::default()), plain);
        assert_eq!(plain.unwrap()[0]["address"], "https://c.example");
        let insecure = Options { allow_insecure_tls: true, ..Options::default() };
        assert_eq!(kept(cluster, user, &insecure).unwrap()[0]["skips_verification"], true);
    }

    #[test]
    fn a_forbidden_field_that_nothing_replaces_is_named() {
        for (user, named) in [
            (json!({"exec": {"command": "false"}}), "--insecure-kubeconfig-exec"),
            (json!({"tokenFile": "token"}), "tokenFile"),
            (json!({"auth-provider": {"name": "oidc"}}), "auth-provider"),
            (json!({"client-certificate": "tls.crt", "client-key": "tls.key"}), "client-certificate-data"),
            (json!({"client-certificate-data": "YQ==", "client-key": "tls.key"}), "client-key-data"),
        ] {
            let error = kept(json!({"server": "c.example"}), user, &Options::default()).unwrap_err();
            assert!(error.contains(named), "{error}");
        }
    }

    #[test]
    fn no_credential_goes_over_plain_http() {
        let kept =
            kept(json!({"server": "http://c.example"}), json!({"token": "canary"}), &Options::default());
        assert!(!kept.unwrap().to_string().contains("canary"));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_damaged_kubeconfig_is_refused_without_quoting_it(at in 0..400_usize, damage in "[\\]\\[{}:,\"*&!@%\n-]{0,3}") {
            let cluster = json!({"server": "https://u:canary@c.example"});
            let mut text = file(cluster, json!({"token": "canary", "password": "canary"}));
            let at = at % text.len();
            text.replace_range(at..=at, &damage);
            if let Err(error) = read(text.as_bytes(), &Options::default()) {
                prop_assert!(!error.to_string().contains("anar"), "{error}");
            }
        }
    }
}
