//! Real etcd and kube-apiserver, reachable from this machine only.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::json;
use tempfile::TempDir;

use super::credentials::Credentials;
use super::{Audit, AuditLog, Error, Objects, Process, audit, find_program};

const BOOT_DEADLINE: Duration = Duration::from_secs(180);
const PORT_ATTEMPTS: usize = 5;

/// A feature gate that many clusters turn on, and without which the server refuses their autoscalers.
pub(super) const SCALE_TO_ZERO: &str = "HPAScaleToZero";

const ADMIN_KUBECONFIG: &str = "kubeconfig";
const CONTROLLER_KUBECONFIG: &str = "controller.kubeconfig";
const AUDIT_LOG: &str = "audit.log";

// etcd has no authentication here, so it listens on Unix sockets inside the private folder. It
// insists on the form host:port, and takes that as a file name in its working directory.
const ETCD_CLIENT_URL: &str = "unix://etcd:2379";
const ETCD_PEER_URL: &str = "unix://etcd:2380";

#[derive(Clone, Copy, Debug, Default)]
pub struct ControlPlaneOptions {
    /// Also run kube-controller-manager, so that deleting an owner or a Namespace cascades, and
    /// aggregated ClusterRoles such as `admin` get their rules.
    pub controller_manager: bool,
    /// Record every request made with [`ControlPlane::controller_kubeconfig`].
    pub audit: Audit,
}

/// Encrypts all that etcd stores. It is in no file, so a folder that outlives a SIGKILL cannot be read.
#[derive(Clone, Copy)]
struct StorageKey([u8; 32]);

impl StorageKey {
    fn generate() -> Result<Self, Error> {
        let mut key = [0; 32];
        getrandom::fill(&mut key).map_err(Error::Random)?;
        Ok(Self(key))
    }

    /// The API server's configuration, in a pipe.
    fn piped(self) -> io::Result<Stdio> {
        let keys = [json!({"name": "sandbox", "secret": BASE64_STANDARD.encode(self.0)})];
        let configuration = json!({
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "EncryptionConfiguration",
            "resources": [{"resources": ["*.*"], "providers": [{"aesgcm": {"keys": keys}}]}],
        });
        let (reader, mut writer) = io::pipe()?;
        writer.write_all(configuration.to_string().as_bytes()).map(|()| reader.into())
    }
}

/// Dropping it ends its processes and removes its files.
pub struct ControlPlane {
    // Fields drop in this order: clients before their servers, and the folder last.
    controller_manager: Option<Process>,
    api_server: Process,
    etcd: Process,
    folder: TempDir,
    address: SocketAddr,
    options: ControlPlaneOptions,
    /// Only a sealed one has one.
    seal: Option<StorageKey>,
    objects: Objects,
}

/// A loopback address that was free a moment ago.
pub fn free_address() -> Result<SocketAddr, Error> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|socket| socket.local_addr()).map_err(Error::Listen)
}

impl ControlPlane {
    pub async fn start(options: ControlPlaneOptions) -> Result<Self, Error> {
        Self::start_anywhere(options, None).await
    }

    /// Its API server connects to nothing but etcd, whatever the objects in it say, and stores them encrypted.
    pub(super) async fn start_sealed(options: ControlPlaneOptions) -> Result<Self, Error> {
        Self::start_anywhere(options, Some(StorageKey::generate()?)).await
    }

    async fn start_anywhere(options: ControlPlaneOptions, seal: Option<StorageKey>) -> Result<Self, Error> {
        for _ in 1..PORT_ATTEMPTS {
            match Self::start_at(free_address()?, options, seal).await {
                Err(Error::Exited { log, .. }) if log.contains("address already in use") => {}
                outcome => return outcome,
            }
        }
        Self::start_at(free_address()?, options, seal).await
    }

    async fn start_at(
        address: SocketAddr,
        options: ControlPlaneOptions,
        seal: Option<StorageKey>,
    ) -> Result<Self, Error> {
        let folder = private_folder(address, options.audit)?;
        let objects = Objects::new(Client::try_from(load(&folder.path().join(ADMIN_KUBECONFIG)).await?)?);
        let etcd = spawn_etcd(folder.path())?;
        let api_server = spawn_api_server(folder.path(), address, options, seal)?;
        let mut plane =
            Self { controller_manager: None, api_server, etcd, folder, address, options, seal, objects };
        plane.wait_until_ready().await?;
        if options.controller_manager {
            plane.controller_manager = Some(spawn_controller_manager(plane.folder())?);
        }
        Ok(plane)
    }

    /// Readable by this user only.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// For the user `admin`.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder().join(ADMIN_KUBECONFIG)
    }

    /// For the user `controller`, who has the same rights as `admin` but may be audited.
    pub fn controller_kubeconfig(&self) -> PathBuf {
        self.folder().join(CONTROLLER_KUBECONFIG)
    }

    pub async fn controller_config(&self) -> Result<Config, Error> {
        load(&self.controller_kubeconfig()).await
    }

    /// Acts as `admin`.
    pub fn objects(&self) -> &Objects {
        &self.objects
    }

    /// Needs [`ControlPlaneOptions::audit`].
    pub fn audit_log(&self) -> Result<AuditLog, Error> {
        AuditLog::open(self.folder().join(AUDIT_LOG))
    }

    pub fn ensure_running(&mut self) -> Result<(), Error> {
        let mut processes =
            [&mut self.etcd, &mut self.api_server].into_iter().chain(&mut self.controller_manager);
        processes.try_for_each(Process::ensure_running)
    }

    /// Kills the API server and keeps its data.
    pub fn stop_api_server(&mut self) {
        self.api_server.kill();
    }

    /// Replaces the API server, running or stopped, with a new one at the same address.
    pub async fn restart_api_server(&mut self) -> Result<(), Error> {
        self.stop_api_server();
        self.api_server = spawn_api_server(self.folder(), self.address, self.options, self.seal)?;
        self.wait_until_ready().await
    }

    async fn wait_until_ready(&mut self) -> Result<(), Error> {
        let ready = async {
            // The default Namespace is created in the background, and readiness does not wait for it.
            for path in ["/readyz", "/api/v1/namespaces/default"] {
                while !self.objects.answers(path).await {
                    self.ensure_running()?;
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            }
            Ok(())
        };
        tokio::time::timeout(BOOT_DEADLINE, ready).await.unwrap_or_else(|_| {
            Err(Error::TimedOut(format!("kube-apiserver, whose log ends:\n{}", self.api_server.log_tail(15))))
        })
    }
}

async fn load(kubeconfig: &Path) -> Result<Config, Error> {
    let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    // A proxy from the environment cannot reach our loopback interface.
    config.proxy_url = None;
    Ok(config)
}

fn private_folder(address: SocketAddr, audit: Audit) -> Result<TempDir, Error> {
    let folder = tempfile::Builder::new()
        .prefix("lockstep-sandbox-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir()
        .map_err(Error::file(std::env::temp_dir()))?;
    let credentials = Credentials::generate()?;
    for (name, content) in [
        (ADMIN_KUBECONFIG, credentials.kubeconfig(&credentials.admin, address)),
        (CONTROLLER_KUBECONFIG, credentials.kubeconfig(&credentials.controller, address)),
        ("tokens.csv", credentials.token_file()),
        ("audit-policy.json", audit::policy(credentials.controller.name, audit)),
        ("egress.json", dead_end_egress()),
        ("server.crt", credentials.certificate),
        ("server.key", credentials.private_key),
        ("server.pub", credentials.public_key),
    ] {
        let path = folder.path().join(name);
        fs::write(&path, content).map_err(Error::file(path))?;
    }
    Ok(folder)
}

/// Sends the calls to webhooks and aggregated APIs to a socket that does not exist.
fn dead_end_egress() -> String {
    let connection = json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": "dead-end"}}});
    let selections = ["cluster", "controlplane"].map(|name| json!({"name": name, "connection": connection}));
    let api_version = "apiserver.k8s.io/v1beta1";
    json!({"apiVersion": api_version, "kind": "EgressSelectorConfiguration", "egressSelections": selections})
        .to_string()
}

fn spawn(program: &str, folder: &Path, arguments: &[&str], input: Stdio) -> Result<Process, Error> {
    let mut command = Command::new(find_program(program)?);
    command.args(arguments).current_dir(folder);
    // All three read settings from the environment, where some other cluster's may be.
    command.env_clear();
    let log = folder.join(format!("{program}.log"));
    let process = Process::spawn_with_input(command, input, &log)?;
    // The API server logs values that it refuses. A file with no name goes when the processes do.
    fs::remove_file(&log).map_err(Error::file(log)).map(|()| process)
}

fn spawn_etcd(folder: &Path) -> Result<Process, Error> {
    let arguments = [
        "--data-dir=etcd",
        "--unsafe-no-fsync",
        &format!("--listen-client-urls={ETCD_CLIENT_URL}"),
        &format!("--advertise-client-urls={ETCD_CLIENT_URL}"),
        &format!("--listen-peer-urls={ETCD_PEER_URL}"),
        // A lone member still waits for an election before it serves.
        "--heartbeat-interval=20",
        "--election-timeout=100",
    ];
    spawn("etcd", folder, &arguments, Stdio::null())
}

fn spawn_api_server(
    folder: &Path,
    address: SocketAddr,
    options: ControlPlaneOptions,
    seal: Option<StorageKey>,
) -> Result<Process, Error> {
    let always = [
        &format!("--etcd-servers={ETCD_CLIENT_URL}"),
        &format!("--bind-address={}", address.ip()),
        &format!("--advertise-address={}", address.ip()),
        &format!("--secure-port={}", address.port()),
        // The default reconciler refuses a loopback address.
        "--endpoint-reconciler-type=none",
        "--tls-cert-file=server.crt",
        "--tls-private-key-file=server.key",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=server.pub",
        "--service-account-signing-key-file=server.key",
        "--service-cluster-ip-range=10.96.0.0/12",
        "--allow-privileged",
        // These rely on controllers that do not run here: Pods would be refused, volumes never deleted.
        "--disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection",
        // etcd 3.4 cannot serve streaming lists.
        "--feature-gates=WatchList=false",
    ];
    let audit = [
        "--audit-policy-file=audit-policy.json",
        &format!("--audit-log-path={AUDIT_LOG}"),
        "--audit-log-mode=blocking",
        // In megabytes. A rotated log would lose its reader.
        "--audit-log-maxsize=100000",
    ];
    let sealed = [
        "--egress-selector-config-file=egress.json",
        "--encryption-provider-config=/dev/stdin",
        &format!("--feature-gates={SCALE_TO_ZERO}=true"),
        // The last needs a claim's StorageClass, which mostly comes from a chart.
        "--disable-admission-plugins=MutatingAdmissionWebhook,ValidatingAdmissionWebhook,PersistentVolumeClaimResize",
    ];
    let audit: &[&str] = if options.audit == Audit::Off { &[] } else { &audit };
    let arguments = [&always[..], audit, if seal.is_some() { &sealed } else { &[] }].concat();
    let input = seal.map_or(Ok(Stdio::null()), StorageKey::piped);
    let input = input.map_err(|source| Error::Spawn { program: "kube-apiserver".into(), source })?;
    spawn("kube-apiserver", folder, &arguments, input)
}

fn spawn_controller_manager(folder: &Path) -> Result<Process, Error> {
    let arguments = [
        &format!("--kubeconfig={ADMIN_KUBECONFIG}"),
        "--controllers=garbagecollector,namespace,clusterrole-aggregation",
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=200",
        "--kube-api-burst=400",
    ];
    spawn("kube-controller-manager", folder, &arguments, Stdio::null())
}
