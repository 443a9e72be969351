//! Defaulting and validating admission webhooks, for any kind.

mod mode;
mod tls;

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;

use axum::extract::DefaultBodyLimit;
use axum::routing::post;
use axum::{Json, Router};

use kube::core::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use mode::Mode;

use super::server;

/// Room for an object and its old version, each of the API server's 3 MiB.
const LONGEST_REVIEW: usize = 7 << 20;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "webhook-options")]
pub struct Options {
    /// Where to serve admission webhooks, if a controller has any
    #[arg(long, value_name = "HOST:PORT", default_value = ":9443")]
    webhook_addr: String,
    /// Holds their tls.crt and tls.key, which may be replaced at any time
    #[arg(long, value_name = "DIR", default_value = "/tmp/k8s-webhook-server/serving-certs")]
    webhook_cert_dir: PathBuf,
}

/// What a kind supplies. Both are asked on create and on update.
pub trait Admission: kube::Resource<DynamicType = ()> + DeserializeOwned + 'static {
    /// The values to set, each under a JSON Pointer.
    fn defaults(&self) -> Vec<(&'static str, Value)>;

    /// `old` is the stored object, if this is an update.
    fn validate(&self, old: Option<&Self>) -> Result<(), String>;
}

#[derive(Default)]
pub struct Webhooks {
    router: Router,
    kinds: HashSet<String>,
    errors: Vec<String>,
}

type Review = AdmissionReview<DynamicObject>;
type Request = AdmissionRequest<DynamicObject>;

impl Webhooks {
    /// A failure is kept for [`Self::listen`], so that it hides no other.
    pub fn register<K: Admission>(&mut self) -> &mut Self {
        let kind = format!(
            "{}-{}-{}",
            K::group(&()).replace('.', "-"),
            K::version(&()),
            K::kind(&()).to_lowercase()
        );
        if self.kinds.insert(kind.clone()) {
            self.router = std::mem::take(&mut self.router)
                .route(
                    &format!("/mutate-{kind}"),
                    post(async |Json(review)| Json(answer(review, mutate::<K>))),
                )
                .route(
                    &format!("/validate-{kind}"),
                    post(async |Json(review)| Json(answer(review, validate::<K>))),
                );
        } else {
            self.errors.push(format!("{} already has webhooks", K::kind(&())));
        }
        self
    }

    /// Returns the server, which never ends by itself, or all that keeps it from starting.
    pub async fn listen(
        self,
        options: &Options,
    ) -> Result<impl Future<Output = io::Result<()>> + use<>, String> {
        let Self { router, mut errors, .. } = self;
        let certificate =
            tls::Certificate::load(&options.webhook_cert_dir).map_err(|error| errors.push(error));
        let socket =
            server::listen(&options.webhook_addr).await.map_err(|error| errors.push(error.to_string()));
        match (certificate, socket) {
            (Ok(certificate), Ok(socket)) if errors.is_empty() => {
                let router = router.layer(DefaultBodyLimit::max(LONGEST_REVIEW));
                Ok(axum::serve(tls::Listener::new(socket, certificate), router).into_future())
            }
            _ => Err(errors.join("; ")),
        }
    }
}

fn answer(review: Review, judge: fn(&Request) -> Result<AdmissionResponse, String>) -> Review {
    let response = match review.try_into() {
        Ok(request) => {
            judge(&request).unwrap_or_else(|reason| AdmissionResponse::from(&request).deny(reason))
        }
        Err(_) => AdmissionResponse::invalid("the review holds no request"),
    };
    response.into_review()
}

fn decode<K: Admission>(object: Option<&DynamicObject>) -> Result<K, String> {
    serde_json::from_value(json!(object)).map_err(|error| format!("cannot decode the object: {error}"))
}

fn mutate<K: Admission>(request: &Request) -> Result<AdmissionResponse, String> {
    let allowed = AdmissionResponse::from(request);
    // The schema is checked next, and explains such an object better.
    let defaults = decode::<K>(request.object.as_ref()).map(|object| object.defaults()).unwrap_or_default();
    if defaults.is_empty() {
        return Ok(allowed);
    }
    let additions =
        defaults.into_iter().map(|(path, value)| json!({"op": "add", "path": path, "value": value}));
    let patch = serde_json::from_value(additions.collect()).map_err(|error| error.to_string())?;
    allowed.with_patch(patch).map_err(|error| error.to_string())
}

fn validate<K: Admission>(request: &Request) -> Result<AdmissionResponse, String> {
    let old = decode::<K>(request.old_object.as_ref()).ok();
    decode::<K>(request.object.as_ref())?.validate(old.as_ref())?;
    Ok(request.into())
}
