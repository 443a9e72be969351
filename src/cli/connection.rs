//! The flags with which kubectl chooses a cluster and a namespace.

use std::path::{Path, PathBuf};

use kube::config::{KubeConfigOptions, Kubeconfig};

use super::Outcome;
use crate::cluster::{Cluster, connect};

#[derive(clap::Args)]
#[group(id = "connection")]
#[command(next_help_heading = "Cluster")]
pub struct Args {
    /// The cluster [default: KUBECONFIG, ~/.kube/config, or the Pod's ServiceAccount]
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    kubeconfig: Option<PathBuf>,
    /// The context of the kubeconfig to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Where to look [default: the context's namespace if that is not `default`, and else all]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Look in all namespaces
    #[arg(short = 'A', long)]
    all_namespaces: bool,
}

pub struct Connection {
    pub cluster: Cluster,
    /// Empty for all.
    pub namespace: String,
    /// The context, or else the server.
    pub name: String,
}

impl Args {
    pub async fn open(self) -> Outcome<Connection> {
        let config = kube_config(self.kubeconfig.as_deref(), self.context.as_deref()).await?;
        let namespace = match self.namespace {
            _ if self.all_namespaces => String::new(),
            Some(namespace) => namespace,
            // Hardly anyone keeps Kustomizations there.
            None if config.default_namespace == "default" => String::new(),
            None => config.default_namespace.clone(),
        };
        let current = || read(self.kubeconfig.as_deref()).ok()?.current_context;
        let name = self
            .context
            .or_else(current)
            .unwrap_or_else(|| config.cluster_url.host().unwrap_or_default().into());
        Ok(Connection { cluster: Cluster::new(connect(config)?), namespace, name })
    }
}

fn read(path: Option<&Path>) -> Result<Kubeconfig, kube::config::KubeconfigError> {
    path.map_or_else(Kubeconfig::read, Kubeconfig::read_from)
}

pub async fn kube_config(path: Option<&Path>, context: Option<&str>) -> Outcome<kube::Config> {
    if path.is_none() && context.is_none() {
        return Ok(kube::Config::infer().await?);
    }
    let options = KubeConfigOptions { context: context.map(String::from), ..KubeConfigOptions::default() };
    Ok(kube::Config::from_custom_kubeconfig(read(path)?, &options).await?)
}
