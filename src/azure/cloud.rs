//! Where Azure is, and how much it lets one identity ask. Nothing here comes from an object.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::{Certificate, ClientBuilder, Method};
use url::Url;

use super::Subscription;
use crate::bucket::Bucket;
use crate::cause::root_cause;
use crate::credentials::{self, Environment};
use crate::source::http::{Clients, Redirects, is_this_machine};

/// ARM gives a provider a minute, and then answers by itself.
const DEADLINE: Duration = Duration::from_secs(75);
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);

pub struct Endpoints {
    pub(super) resource_manager: Url,
    pub(super) authority: Url,
    pub(super) audience: String,
    extra_roots: Vec<Certificate>,
}

impl Endpoints {
    pub fn from_environment(environment: &Environment) -> Result<Self, String> {
        let endpoint = |name: &str, default| {
            secure_url(environment.get(name).unwrap_or(default)).map_err(|fault| format!("{name}: {fault}"))
        };
        let roots = environment.read_file("AZURE_CA_FILE").map(|bundle| {
            let roots = Certificate::from_pem_bundle(bundle.map_err(|error| error.0)?.as_bytes());
            roots
                .ok()
                .filter(|roots| !roots.is_empty())
                .ok_or_else(|| "it holds no certificate in PEM".to_owned())
        });
        let audience = environment.get("AZURE_RESOURCE_MANAGER_AUDIENCE");
        Ok(Self {
            resource_manager: endpoint("AZURE_RESOURCE_MANAGER_ENDPOINT", "https://management.azure.com")?,
            authority: endpoint("AZURE_AUTHORITY_HOST", "https://login.microsoftonline.com/")?,
            audience: audience.unwrap_or("https://management.core.windows.net/").into(),
            extra_roots: roots
                .transpose()
                .map_err(|fault| format!("AZURE_CA_FILE: {fault}"))?
                .unwrap_or_default(),
        })
    }
}

fn secure_url(text: &str) -> Result<Url, String> {
    let url = credentials::url(text, &[]).map_err(|error| error.0)?;
    if url.scheme() == "https" || is_this_machine(&url) {
        Ok(url)
    } else {
        Err("it must use HTTPS, except on loopback".into())
    }
}

pub struct Cloud {
    pub(super) endpoints: Endpoints,
    pub(super) to_resource_manager: reqwest::Client,
    pub(super) to_authority: reqwest::Client,
    /// By subscription and application, as ARM counts.
    allowances: Mutex<HashMap<(String, String), Weak<Allowance>>>,
}

impl Cloud {
    /// Sends nothing.
    pub async fn new(endpoints: Endpoints) -> Result<Arc<Self>, String> {
        let clients = Clients::new(Redirects::Return);
        let adjust = |builder: ClientBuilder| {
            builder
                .timeout(DEADLINE)
                .connect_timeout(CONNECT_DEADLINE)
                .tls_certs_merge(endpoints.extra_roots.clone())
        };
        let built = tokio::try_join!(
            clients.custom(&endpoints.resource_manager, adjust),
            clients.custom(&endpoints.authority, adjust)
        );
        let (to_resource_manager, to_authority) = built.map_err(|error| root_cause(&error))?;
        Ok(Arc::new(Self { endpoints, to_resource_manager, to_authority, allowances: Mutex::default() }))
    }

    pub(super) fn allowance(&self, subscription: &Subscription, application: &str) -> Arc<Allowance> {
        let mut allowances = self.allowances.lock();
        allowances.retain(|_, allowance| allowance.strong_count() > 0);
        let key = (subscription.to_string().to_lowercase(), application.to_lowercase());
        let known = allowances.entry(key).or_default();
        let allowance = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&allowance);
        allowance
    }
}

/// Our copy of ARM's token buckets.
pub(super) struct Allowance {
    reads: Bucket,
    writes: Bucket,
    deletes: Bucket,
}

impl Default for Allowance {
    /// ARM's hold 250, 200 and 200. Ours hold a second's worth less, since requests are not
    /// equally long on their way.
    fn default() -> Self {
        let bucket = |size, per_second| Bucket::new(size - per_second, Duration::from_secs(1) / per_second);
        Self { reads: bucket(250, 25), writes: bucket(200, 10), deletes: bucket(200, 10) }
    }
}

impl Allowance {
    pub fn bucket(&self, method: &Method) -> &Bucket {
        match *method {
            Method::GET => &self.reads,
            Method::DELETE => &self.deletes,
            _ => &self.writes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_travels_in_the_clear_only_on_loopback() {
        for (url, want) in [
            ("https://arm.example", true),
            ("http://127.0.0.1:1", true),
            ("http://[::1]:1", true),
            ("http://localhost:1", true),
            ("http://arm.example", false),
            ("http://localhost.example", false),
            ("https://user:password@arm.example", false),
        ] {
            assert_eq!(secure_url(url).is_ok(), want, "{url}");
        }
    }
}
