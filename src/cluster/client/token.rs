//! The TokenRequest API.

use http::Request;
use http::header::CONTENT_TYPE;
use k8s_openapi::api::core::v1::ServiceAccount;
use serde_json::{Value, json};

use super::{Client, JSON};
use crate::cluster::{Error, Key, Kind};

impl Client {
    pub async fn service_account_token(&self, account: &Key, audiences: &[&str]) -> Result<String, Error> {
        let path = Kind::namespaced::<ServiceAccount>().object_path(account)? + "/token";
        let body = json!({"spec": {"audiences": audiences}}).to_string();
        let answer = self.send(Request::post(path).header(CONTENT_TYPE, JSON), body.into()).await?;
        Ok(serde_json::from_value(serde_json::from_slice::<Value>(&answer)?["status"]["token"].take())?)
    }
}
