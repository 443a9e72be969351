//! Reaching another cluster by a kubeconfig, or by settings and a short-lived token.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode, Uri};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use futures::FutureExt;
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::ConfigMap;
use lockstep::cluster::remote::{Error, Options, Remotes};
use lockstep::cluster::{self, Key, Kind, Scope, Summary};
use lockstep::credentials::{self, Context, Environment, Kubernetes, ServiceAccount};
use parking_lot::Mutex;
use ring::hmac;
use rustls::pki_types::PrivateKeyDer;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::net::{TcpListener, TcpStream};

use crate::support::{Cluster, ControlPlaneOptions, eventually};

/// The controller's own cluster, which issues ServiceAccount tokens.
struct Local(Option<cluster::Client>);

impl Kubernetes for Local {
    fn annotations(&self, _: &ServiceAccount) -> BoxFuture<'_, credentials::Result<Value>> {
        unreachable!()
    }

    fn token<'a>(
        &'a self,
        account: &'a ServiceAccount,
        audiences: &'a [&'a str],
    ) -> BoxFuture<'a, credentials::Result<String>> {
        async move {
            let (client, key) = (self.0.as_ref().unwrap(), Key::new(&account.namespace, &account.name));
            client
                .service_account_token(&key, audiences)
                .await
                .map_err(|it| credentials::Error(it.to_string()))
        }
        .boxed()
    }

    fn vault_config(&self) -> BoxFuture<'_, credentials::Result<Option<Vec<u8>>>> {
        unreachable!()
    }
}

fn remotes(options: Options, local: Option<&Cluster>, environment: &[(&str, &str)]) -> Remotes {
    let local = Local(local.map(|local| cluster::Cluster::new(local.objects().client()).client));
    let environment = Environment::from_iter(settings(environment));
    Remotes::new(options, Context::new(environment, local, 100, Duration::from_secs(3600)))
}

fn settings(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

fn kubeconfig(path: std::path::PathBuf) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// Only an administrator may ask. A refusal names the user.
async fn read(cluster: &cluster::Cluster) -> Result<(), String> {
    let (kind, key) = (Kind::namespaced::<ConfigMap>(), Key::new("default", "a"));
    cluster.client.get::<Value>(&kind, &key).await.map(drop).map_err(|error| error.to_string())
}

#[tokio::test]
async fn a_kubeconfig_reaches_its_cluster_with_only_what_is_allowed() {
    let server = Cluster::start_without_crds(ControlPlaneOptions::default()).await;
    let admin = kubeconfig(server.plane.kubeconfig());
    let open =
        async |remotes: &Remotes, file: &Value| remotes.from_kubeconfig(file.to_string().as_bytes()).await;
    let strict = remotes(Options::default(), None, &[]);
    let lax =
        remotes(Options { allow_exec: true, allow_insecure_tls: true, ..Options::default() }, None, &[]);
    let first = open(&strict, &admin).await.unwrap();
    assert_eq!(first.address(), admin["clusters"][0]["cluster"]["server"]);
    assert_eq!(cluster::Cluster::new(server.objects().client()).address(), "local");
    assert_eq!(read(&first).await, Ok(()));
    assert!(read(&first.as_service_account("apps", "tenant")).await.unwrap_err().contains("apps:tenant"));

    // Equal credentials share their watches, and others do not.
    let mut impersonating = admin.clone();
    impersonating["users"][0]["user"]["as"] = "nobody".into();
    let same = open(&strict, &impersonating).await.unwrap();
    let other = open(&strict, &kubeconfig(server.plane.controller_kubeconfig())).await.unwrap();
    assert_eq!(read(&same).await, Ok(()));
    assert!(first.is_same_as(&same) && !first.is_same_as(&other));
    let kind = Arc::new(Kind::namespaced::<ConfigMap>());
    let [watch, shared, apart] =
        [&first, &same, &other].map(|it| it.watches.of::<Summary>(&kind, Scope::All));
    assert!(Arc::ptr_eq(&watch, &shared) && !Arc::ptr_eq(&watch, &apart));
    watch.started().await;
    server.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "default", "name": "a"}})).await;
    eventually("the remote's watch to show it", async || watch.last_shown(&Key::new("default", "a"))).await;

    let mut unverified = admin.clone();
    unverified["clusters"][0]["cluster"] =
        json!({"server": first.address(), "insecure-skip-tls-verify": true});
    assert!(read(&open(&strict, &unverified).await.unwrap()).await.unwrap_err().contains("certificate"));
    assert_eq!(read(&open(&lax, &unverified).await.unwrap()).await, Ok(()));

    let mut misnamed = admin.clone();
    misnamed["clusters"][0]["cluster"]["tls-server-name"] = "other.example".into();
    assert!(read(&open(&strict, &misnamed).await.unwrap()).await.unwrap_err().contains("other.example"));

    let with_user = |user: Value| {
        let mut file = admin.clone();
        file["users"][0]["user"] = user;
        file
    };
    let printing = |output: &str| with_user(json!({"exec": {"command": "echo", "args": [output]}}));
    let plugin = printing(&json!({"status": admin["users"][0]["user"]}).to_string());
    assert!(open(&strict, &plugin).await.err().unwrap().to_string().contains("--insecure-kubeconfig-exec"));
    assert_eq!(read(&open(&lax, &plugin).await.unwrap()).await, Ok(()));
    for (file, complaint) in [
        (printing("canary"), "no ExecCredential"),
        (with_user(json!({"token": "canary"})), "Unauthorized"),
        (with_user(json!({"token": "can\nary"})), "header"),
        (with_user(json!({})), "system:anonymous"),
    ] {
        let error = read(&open(&lax, &file).await.unwrap()).await.unwrap_err();
        assert!(error.contains(complaint) && !error.contains("canary"), "{error}");
    }
}

#[tokio::test]
async fn generic_settings_log_in_as_a_service_account_of_their_own_namespace() {
    let server = Cluster::start_without_crds(ControlPlaneOptions::default()).await;
    let file = kubeconfig(server.plane.kubeconfig());
    let address = file["clusters"][0]["cluster"]["server"].as_str().unwrap();
    let authority = std::fs::read_to_string(server.plane.folder().join("server.crt")).unwrap();
    for namespace in ["red", "blue"] {
        server.create_namespace(namespace).await;
        let metadata = json!({"namespace": namespace, "name": "deployer"});
        server.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})).await;
    }
    let mut data = settings(&[("provider", "generic"), ("address", address), ("ca.crt", &authority)]);
    let gated = Options { allow_service_accounts: true, ..Options::default() };
    let pool =
        remotes(Options { default_service_account: "deployer".into(), ..gated.clone() }, Some(&server), &[]);

    // The default audience is the address, which this server does not take.
    assert_eq!(read(&pool.from_settings("red", &data).await.unwrap()).await.unwrap_err(), "Unauthorized");
    data.insert("audiences".into(), "other\r\n\n https://kubernetes.default.svc\n".into());
    let (red, blue) =
        (pool.from_settings("red", &data).await.unwrap(), pool.from_settings("blue", &data).await.unwrap());
    assert!(read(&red).await.unwrap_err().contains("system:serviceaccount:red:deployer"));
    assert!(read(&blue).await.unwrap_err().contains("system:serviceaccount:blue:deployer"));
    assert!(red.is_same_as(&pool.from_settings("red", &data).await.unwrap()) && !red.is_same_as(&blue));

    let refusal = remotes(gated, None, &[]).from_settings("red", &data).await.err().unwrap();
    assert!(refusal.to_string().contains("controller's own identity"));
    data.insert("serviceAccountName".into(), "missing".into());
    assert!(
        read(&pool.from_settings("red", &data).await.unwrap())
            .await
            .unwrap_err()
            .contains("\"missing\" not found")
    );
    let refusal = remotes(Options::default(), None, &[]).from_settings("red", &data).await.err().unwrap();
    assert!(matches!(refusal, Error::GateDisabled));
    for (key, value, complaint) in
        [("address", "http://127.0.0.1:1", "HTTPS"), ("provider", "oci", "\"oci\"")]
    {
        data.insert(key.into(), value.into());
        assert!(pool.from_settings("red", &data).await.err().unwrap().to_string().contains(complaint));
    }
}

const AKS: &str = "/subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerService/managedClusters/c";
const AWS_SECRET: &str = "canary-aws";

/// The three clouds over plain HTTP, and behind TLS the cluster that they all describe.
#[derive(Clone)]
struct Clouds {
    url: String,
    cluster: String,
    authority: String,
    /// The tokens that the cluster was sent.
    seen: Arc<Mutex<Vec<String>>>,
    revoked: Arc<Mutex<Vec<String>>>,
}

impl Clouds {
    async fn start() -> Self {
        lockstep::source::http::install_tls_provider();
        let bind = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (plain, secure) = (bind().await, bind().await);
        let (address, cluster) = (plain.local_addr().unwrap(), secure.local_addr().unwrap().to_string());
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        #[allow(deprecated, reason = "ring is the only provider in the build")]
        let config = rustls::ServerConfig::builder().with_no_client_auth();
        let config = config.with_single_cert(vec![identity.cert.der().clone()], key);
        let tls = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
        tokio::spawn(async move {
            while let Ok((client, _)) = secure.accept().await {
                let (mut client, mut server) =
                    (tls.accept(client).await?, TcpStream::connect(address).await?);
                tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
            }
            std::io::Result::Ok(())
        });
        let (url, authority) = (format!("http://{address}"), STANDARD.encode(identity.cert.pem()));
        let clouds = Self { url, cluster, authority, seen: Arc::default(), revoked: Arc::default() };
        let mock = clouds.clone();
        let handle = async move |uri: Uri, headers: HeaderMap| {
            mock.answer(&uri, &headers).map(|answer| answer.to_string()).ok_or(StatusCode::UNAUTHORIZED)
        };
        tokio::spawn(axum::serve(plain, axum::Router::new().fallback(handle)).into_future());
        clouds
    }

    fn answer(&self, uri: &Uri, headers: &HeaderMap) -> Option<Value> {
        let header = |name: &str| headers.get(name).map_or("", |value| value.to_str().unwrap());
        let (token, query) = (header("authorization").trim_start_matches("Bearer "), fields(uri));
        let issue = |name: &str, seconds: u32| json!({"access_token": format!("{name} {}", self.seen.lock().len()), "expires_in": seconds});
        let server = format!("https://{}", self.cluster);
        Some(match uri.path() {
            "/version" => {
                self.seen.lock().push(token.into());
                (!self.revoked.lock().iter().any(|revoked| revoked == token)).then_some(json!({}))?
            }
            "/computeMetadata/v1/instance/service-accounts/default/token" => issue("gcp", 1),
            "/v1/projects/p/locations/l/clusters/c" if token.starts_with("gcp") => {
                json!({"endpoint": self.cluster, "masterAuth": {"clusterCaCertificate": self.authority}})
            }
            "/metadata/identity/oauth2/token" => issue(&query["resource"], 3600),
            AKS if token.starts_with("manager") => json!({"properties": {"aadProfile": {"managed": true}}}),
            path if path.strip_prefix(AKS) == Some("/listClusterUserCredential")
                && token.starts_with("manager") =>
            {
                let cluster = json!({"server": server, "certificate-authority-data": self.authority});
                let file = json!({"clusters": [{"name": "c", "cluster": cluster}]});
                json!({"kubeconfigs": [{"name": "clusterUser", "value": STANDARD.encode(file.to_string())}]})
            }
            "/clusters/c" => {
                let parts =
                    token.strip_prefix("AWS4-HMAC-SHA256 ")?.split(", ").filter_map(|it| it.split_once('='));
                let parts: HashMap<_, _> = parts.collect();
                let signed =
                    Vec::from_iter(parts["SignedHeaders"].split(';').map(|name| (name, header(name))));
                let signature = aws_signature("/clusters/c", "", &signed, header("x-amz-date"), "eks");
                let cluster = json!({"endpoint": server, "certificateAuthority": {"data": self.authority}});
                (signature == parts["Signature"]).then(|| json!({"cluster": cluster}))?
            }
            _ => return None,
        })
    }

    async fn token_of(&self, cluster: &cluster::Cluster) -> String {
        cluster.client.ping().await.unwrap();
        self.seen.lock().last().unwrap().clone()
    }
}

fn fields(uri: &Uri) -> BTreeMap<String, String> {
    url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect()
}

/// Signature Version 4 of a GET in eu-west-1.
fn aws_signature(path: &str, query: &str, headers: &[(&str, &str)], time: &str, service: &str) -> String {
    let hash = |text: &str| hex::encode(Sha256::digest(text));
    let lines: String = headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
    let names = Vec::from_iter(headers.iter().map(|(name, _)| *name)).join(";");
    let scope = format!("{}/eu-west-1/{service}/aws4_request", &time[..8]);
    let request = hash(&format!("GET\n{path}\n{query}\n{lines}\n{names}\n{}", hash("")));
    let text = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{request}");
    let mac = |key: Vec<u8>, part: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
    };
    hex::encode(scope.split('/').chain([text.as_str()]).fold(format!("AWS4{AWS_SECRET}").into(), mac))
}

#[tokio::test]
async fn each_cloud_says_where_its_cluster_is_and_gives_tokens_that_are_renewed() {
    let (clouds, azure) = (Clouds::start().await, tempfile::NamedTempFile::new().unwrap());
    let cloud = json!({"resourceManagerEndpoint": clouds.url, "tokenAudience": "manager"});
    std::fs::write(&azure, cloud.to_string()).unwrap();
    let environment = [
        ("AWS_ACCESS_KEY_ID", "id"),
        ("AWS_SECRET_ACCESS_KEY", AWS_SECRET),
        ("AWS_SESSION_TOKEN", "a+b/c="),
        ("AWS_ENDPOINT_URL", &clouds.url),
        ("AZURE_POD_IDENTITY_AUTHORITY_HOST", &clouds.url),
        ("AZURE_ENVIRONMENT_FILEPATH", azure.path().to_str().unwrap()),
        ("GCE_METADATA_HOST", clouds.url.trim_start_matches("http://")),
        ("CLOUDSDK_API_ENDPOINT_OVERRIDES_CONTAINER", &clouds.url),
    ];
    let pool = remotes(Options { allow_own_identity: true, ..Options::default() }, None, &environment);
    let open = async |provider: &str, name: &str| {
        pool.from_settings("apps", &settings(&[("provider", provider), ("cluster", name)])).await
    };

    let eks = open("aws", "arn:aws:eks:eu-west-1:1:cluster/c").await.unwrap();
    assert_eq!(eks.address(), format!("https://{}", clouds.cluster));
    let token = clouds.token_of(&eks).await;
    let request =
        Uri::try_from(URL_SAFE_NO_PAD.decode(token.strip_prefix("k8s-aws-v1.").unwrap()).unwrap()).unwrap();
    let mut query = fields(&request);
    let signature = query.remove("X-Amz-Signature").unwrap();
    assert_eq!([&query["Action"], &query["X-Amz-Security-Token"]], ["GetCallerIdentity", "a+b/c="]);
    let sorted = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(&query).finish();
    let signed = [("host", request.authority().unwrap().as_str()), ("x-k8s-aws-id", "c")];
    assert_eq!(signature, aws_signature("/", &sorted, &signed, &query["X-Amz-Date"], "sts"));

    let gke = open("gcp", "projects/p/locations/l/clusters/c").await.unwrap();
    let short_lived = clouds.token_of(&gke).await;
    assert!(short_lived.starts_with("gcp"));
    eventually("a new token", async || clouds.token_of(&gke).await != short_lived).await;

    let aks = open("azure", AKS).await.unwrap();
    let lasting = clouds.token_of(&aks).await;
    assert!(lasting.starts_with("6dae42f8-4368-4678-94ff-3960e28e3630"));
    assert_eq!(clouds.token_of(&aks).await, lasting);
    clouds.revoked.lock().push(lasting.clone());
    assert!(aks.client.ping().await.unwrap_err().has_code(401));
    assert_ne!(clouds.token_of(&aks).await, lasting);
    assert!(aks.is_same_as(&open("azure", AKS).await.unwrap()) && !aks.is_same_as(&gke));

    let unknown = open("gcp", "projects/p/locations/l/clusters/other").await.err().unwrap();
    assert!(matches!(&unknown, Error::Lookup(message) if message.contains("401")), "{unknown}");
}
