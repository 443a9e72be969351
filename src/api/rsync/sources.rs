//! Where an RSync's objects come from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The source when `sourceType` is `git`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Git {
    pub repo: String,
    pub auth: GitAuth,
    /// Defaults to `master`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// A commit, tag or reference. Unless it is `HEAD`, it wins over the branch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// The folder to sync. Defaults to the root.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dir: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy: Option<String>,
    #[serde(rename = "noSSLVerify")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_ssl_verify: Option<bool>,
    #[serde(flatten)]
    pub access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum GitAuth {
    Ssh,
    CookieFile,
    GceNode,
    GcpServiceAccount,
    Token,
    GithubApp,
    None,
}

/// The source when `sourceType` is `oci`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Oci {
    pub image: String,
    pub auth: RegistryAuth,
    /// The folder to sync. Defaults to the root.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dir: Option<String>,
    #[serde(flatten)]
    pub access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum RegistryAuth {
    GceNode,
    GcpServiceAccount,
    K8sServiceAccount,
    Token,
    None,
}

/// The source when `sourceType` is `helm`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Helm {
    pub repo: String,
    pub chart: String,
    pub auth: RegistryAuth,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release_name: Option<String>,
    #[serde(rename = "includeCRDs")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub include_crds: Option<bool>,
    #[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub values: Option<Value>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values_file_refs: Vec<ValuesFile>,
    #[serde(flatten)]
    pub access: Access,
}

/// The source when `sourceType` is `helm`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RootHelm {
    #[serde(flatten)]
    pub helm: Helm,
    /// The namespace of the release. Defaults to `default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The namespace to put the chart's objects in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deploy_namespace: Option<String>,
}

/// An immutable ConfigMap that holds values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ValuesFile {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Defaults to `values.yaml`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_key: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Access {
    /// The time between checks of the source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub period: Option<String>,
    /// The Secret that holds credentials.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretReference>,
    /// The Secret whose key `cert` holds the authority to trust.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_cert_secret_ref: Option<SecretReference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gcp_service_account_email: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretReference {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}
