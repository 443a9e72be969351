//! Where a remote cluster is, and the short-lived token that it takes.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use zeroize::Zeroizing;

use super::cache::{SHORT_LIFETIME, Token};
use super::{
    Answer, Context, Credentials, Entries, Error, Region, Result, ServiceAccount, document, jwt, required,
    url,
};

/// The application id of the AKS API server, the same in every Azure cloud.
const AKS_RESOURCE: &str = "6dae42f8-4368-4678-94ff-3960e28e3630";
const AKS_API_VERSION: &str = "api-version=2022-04-01";

/// Clouds change a cluster's address and CA when they rotate its credentials.
const ENDPOINT_LIFETIME: Duration = Duration::from_secs(15 * 60);

pub enum Provider {
    /// Takes a ServiceAccount's token. `address` is its audience, unless others are named.
    Generic {
        address: String,
    },
    Aws {
        region: Region,
        name: String,
    },
    Azure {
        id: String,
    },
    Gcp {
        name: String,
    },
}

#[derive(Debug, PartialEq)]
pub struct Endpoint {
    pub address: String,
    /// In PEM. Empty for the system's roots.
    pub authority: Vec<u8>,
}

/// One identity at one cluster.
pub struct ClusterLogin {
    credentials: Credentials,
    provider: Provider,
    address: String,
    authority: String,
}

impl Provider {
    pub fn new(name: &str, cluster: &str, address: &str) -> Result<Self> {
        match name {
            "generic" if address.is_empty() => Err(Error("provider generic needs an address".into())),
            "generic" => Ok(Self::Generic { address: address.into() }),
            "aws" => Self::eks(cluster).ok_or_else(|| misshapen("arn:aws:eks:REGION:ACCOUNT:cluster/NAME")),
            "azure" => Ok(Self::Azure { id: cluster.into() }),
            "gcp" => Ok(Self::Gcp { name: cluster.into() }),
            _ => Err(Error(format!("provider {name:.40?} is not one of aws, azure, gcp and generic"))),
        }
    }

    fn eks(arn: &str) -> Option<Self> {
        let [_, _, "eks", _, _, resource] = arn.split(':').collect::<Vec<_>>()[..] else { return None };
        let name =
            resource.strip_prefix("cluster/").filter(|name| !name.is_empty() && !name.contains('/'))?;
        Some(Self::Aws { region: Region::of_arn(arn).ok()?, name: name.into() })
    }
}

fn misshapen(shape: &str) -> Error {
    Error(format!("cluster must be of the form {shape}"))
}

/// The path goes to the cloud with our token, so it may name nothing but a cluster. Steps of `shape`
/// in capitals stand for any.
fn require_shape(path: &str, shape: &str) -> Result<()> {
    let fits = |(step, wanted): (&str, &str)| {
        let is_free = !wanted.is_empty() && wanted.chars().all(|c| c.is_ascii_uppercase());
        if is_free { !step.is_empty() && !step.contains(':') } else { step.eq_ignore_ascii_case(wanted) }
    };
    let is_right = path.split('/').count() == shape.split('/').count()
        && path.split('/').zip(shape.split('/')).all(fits);
    is_right.then_some(()).ok_or_else(|| misshapen(shape))
}

impl ClusterLogin {
    /// An empty `address` or `authority` is asked of the cloud. `audiences` replace the provider's own.
    pub fn new(
        context: &Arc<Context>,
        provider: Provider,
        account: Option<ServiceAccount>,
        audiences: Vec<String>,
        address: &str,
        authority: &str,
    ) -> Result<Self> {
        let mut credentials = Credentials::new(context, &Entries::new(), account)?;
        credentials.audiences = audiences;
        credentials.operation = Some("fetch_kubeconfig");
        Ok(Self { credentials, provider, address: address.into(), authority: authority.into() })
    }

    pub async fn token(&self) -> Result<Zeroizing<String>> {
        let credentials = &self.credentials;
        let issued = match &self.provider {
            Provider::Azure { .. } => return credentials.azure_token(AKS_RESOURCE).await,
            Provider::Gcp { .. } => return credentials.gcp_token().await,
            Provider::Generic { address } => {
                credentials.cached("cluster".into(), self.account_token(address)).await
            }
            Provider::Aws { region, name } => {
                credentials.cached("cluster".into(), self.eks_token(region, name)).await
            }
        };
        Ok(issued?.secret)
    }

    pub fn forget_tokens(&self) {
        self.credentials.forget_tokens();
    }

    pub async fn endpoint(&self) -> Result<Endpoint> {
        let mut endpoint =
            Endpoint { address: self.address.clone(), authority: self.authority.clone().into() };
        let is_whole = !self.address.is_empty() && !self.authority.is_empty();
        if is_whole || matches!(self.provider, Provider::Generic { .. }) {
            return Ok(endpoint);
        }
        let describe = async {
            let secret = self.describe().await?.to_string().into();
            Ok(Token { secret, aws: None, lifetime: ENDPOINT_LIFETIME })
        };
        let described = self.credentials.cached("endpoint".into(), describe).await;
        let described = described.map_err(|cause| Error(format!("cannot look the cluster up: {cause}")))?;
        let described: Value = serde_json::from_str(&described.secret).unwrap_or_default();
        let field = |name| required(&described, name).map_err(|_| Error(format!("the cloud gave no {name}")));
        if endpoint.address.is_empty() {
            endpoint.address = field("server")?;
        }
        if endpoint.authority.is_empty() {
            let decoded = STANDARD.decode(field("certificate-authority-data")?);
            endpoint.authority = decoded.map_err(|_| Error("the cloud's CA is not base64".into()))?;
        }
        Ok(endpoint)
    }

    /// In the form of a kubeconfig's `cluster`.
    async fn describe(&self) -> Result<Value> {
        let credentials = &self.credentials;
        let (server, authority) = match &self.provider {
            Provider::Generic { .. } => Default::default(),
            Provider::Azure { id } => return self.describe_aks(id).await,
            Provider::Aws { region, name } => {
                let mut cluster = credentials.get_from_aws("eks", region, &["clusters", name]).await?;
                (
                    cluster["cluster"]["endpoint"].clone(),
                    cluster["cluster"]["certificateAuthority"]["data"].take(),
                )
            }
            Provider::Gcp { name } => {
                require_shape(name, "projects/PROJECT/locations/LOCATION/clusters/NAME")?;
                let base = credentials.environment().get("CLOUDSDK_API_ENDPOINT_OVERRIDES_CONTAINER");
                let address = url(base.unwrap_or("https://container.googleapis.com"), &["v1", name])?;
                let request = credentials.http().get(address)?.bearer_auth(&*credentials.gcp_token().await?);
                let cluster = Answer::to(request).await?.json();
                (cluster["endpoint"].clone(), cluster["masterAuth"]["clusterCaCertificate"].clone())
            }
        };
        Ok(json!({"server": server, "certificate-authority-data": authority}))
    }

    async fn describe_aks(&self, id: &str) -> Result<Value> {
        let shape = "/subscriptions/ID/resourceGroups/GROUP/providers/Microsoft.ContainerService/managedClusters/NAME";
        require_shape(id, shape)?;
        let (http, (manager, audience)) = (self.credentials.http(), self.azure_resource_manager()?);
        let token = self.credentials.azure_token(&audience).await?;
        let address = |action| {
            url(&manager, &[id, action]).map(|mut address| {
                address.set_query(Some(AKS_API_VERSION));
                address
            })
        };
        let cluster = Answer::to(http.get(address("")?)?.bearer_auth(&*token)).await?.json();
        if cluster["properties"]["aadProfile"].is_null() {
            return Err(Error("it does not have Microsoft Entra ID integration".into()));
        }
        let request = http.post(address("listClusterUserCredential")?)?.header("Content-Length", "0");
        let listed = Answer::to(request.bearer_auth(&*token)).await?.json();
        let mut clusters = listed["kubeconfigs"].as_array().into_iter().flatten().filter_map(|entry| {
            let kubeconfig = document(&STANDARD.decode(entry["value"].as_str()?).ok()?).ok()?;
            Some(kubeconfig["clusters"][0]["cluster"].clone())
        });
        let origin = |address: &str| Some(server_url(address).ok()?.origin());
        let is_wanted = |cluster: &Value| {
            self.address.is_empty() || cluster["server"].as_str().and_then(origin) == origin(&self.address)
        };
        clusters.find(is_wanted).ok_or_else(|| Error("it has no kubeconfig for that address".into()))
    }

    /// Its address, and the resource that its tokens are for.
    fn azure_resource_manager(&self) -> Result<(String, String)> {
        let environment = self.credentials.environment();
        if let Some(file) = environment.read_file("AZURE_ENVIRONMENT_FILEPATH") {
            let cloud = document(file?.as_bytes())?;
            return Ok((required(&cloud, "resourceManagerEndpoint")?, required(&cloud, "tokenAudience")?));
        }
        let address = match environment.get("AZURE_AUTHORITY_HOST").unwrap_or_default() {
            host if host.contains("chinacloudapi.cn") => "https://management.chinacloudapi.cn",
            host if host.contains("microsoftonline.us") => "https://management.usgovcloudapi.net",
            _ => "https://management.azure.com",
        };
        Ok((address.into(), address.into()))
    }

    async fn account_token(&self, audience: &str) -> Result<Token> {
        let secret = self.credentials.account_token(&self.credentials.account_or_own()?, audience).await?;
        let claims = jwt::claims(&secret).unwrap_or_default();
        let seconds =
            claims["exp"].as_u64().zip(claims["iat"].as_u64()).map(|(to, from)| to.saturating_sub(from));
        Ok(Token {
            secret: secret.into(),
            aws: None,
            lifetime: seconds.map_or(SHORT_LIFETIME, Duration::from_secs),
        })
    }

    /// The cluster learns who we are by sending a request that we have signed to STS.
    async fn eks_token(&self, region: &Region, name: &str) -> Result<Token> {
        let request = self.credentials.presign_caller_identity(region, ("x-k8s-aws-id", name)).await?;
        let secret = format!("k8s-aws-v1.{}", URL_SAFE_NO_PAD.encode(request.as_str())).into();
        Ok(Token { secret, aws: None, lifetime: SHORT_LIFETIME })
    }
}

/// An API server's address in one spelling, and without credentials. HTTPS if it names no scheme.
pub fn server_url(address: &str) -> Result<url::Url> {
    let address = address.trim();
    let parsed = if address.contains("://") {
        address.parse()
    } else {
        format!("https://{address}").parse::<url::Url>()
    };
    let bare = parsed.ok().and_then(|mut url| {
        url.set_username("").and(url.set_password(None)).ok()?;
        Some(String::from(url))
    });
    url(&bare.unwrap_or_default(), &[])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_name_cannot_lead_to_another_resource() {
        let shape = "projects/PROJECT/clusters/NAME";
        assert!(require_shape("Projects/p/clusters/c", shape).is_ok());
        for path in ["projects/p/clusters/c/nodePools", "projects/p/secrets/c", "projects//clusters/c", ""] {
            assert!(require_shape(path, shape).is_err(), "{path}");
        }
        assert!(Provider::eks("arn:aws:eks:eu-west-1:1:cluster/c").is_some());
        for arn in ["arn:aws:eks:eu-west-1:1:cluster/c/addons", "arn:aws:kms:eu-west-1:1:cluster/c", "c"] {
            assert!(Provider::eks(arn).is_none(), "{arn}");
        }
    }
}
