//! source-controller's flags for the artifact storage.

use std::io;
use std::path::PathBuf;

use tokio::net::TcpListener;

use crate::api::GoDuration;
use crate::manager::server;
use crate::source::{Algorithm, Retention, Storage};

#[derive(Clone, Debug, clap::Args)]
pub struct StorageArgs {
    /// Where the sources' artifacts are served
    #[arg(long, value_name = "HOST:PORT", default_value = ":9090")]
    pub storage_addr: String,
    /// The address in their URLs [default: from --storage-addr]
    #[arg(long, value_name = "HOST:PORT", default_value = "", hide_default_value = true)]
    pub storage_adv_addr: String,
    /// Where they are kept [default: a new folder under TMPDIR]
    #[arg(long, value_name = "FOLDER")]
    pub storage_path: Option<PathBuf>,
    /// The most artifacts kept per source, the current one included
    #[arg(long, value_name = "COUNT", default_value_t = Retention::default().records)]
    pub artifact_retention_records: usize,
    /// The age at which a superseded artifact is removed
    #[arg(long, value_name = "DURATION", default_value_t = GoDuration(Retention::default().ttl))]
    pub artifact_retention_ttl: GoDuration,
    /// sha256, sha384, sha512 or blake3
    #[arg(long, value_name = "NAME", default_value = "sha256")]
    pub artifact_digest_algo: Algorithm,
}

impl StorageArgs {
    pub(super) async fn open(&self) -> io::Result<(Storage, TcpListener)> {
        let listener = server::listen(&self.storage_addr).await?;
        let advertised = match self.storage_adv_addr.as_str() {
            "" => reachable_address(&self.storage_addr, listener.local_addr()?.port()),
            given => given.to_owned(),
        };
        let retention =
            Retention { records: self.artifact_retention_records, ttl: self.artifact_retention_ttl.0 };
        let storage =
            Storage::new(self.storage_path.as_deref(), &advertised, retention).map_err(|error| {
                let folder = self.storage_path.clone().unwrap_or_else(std::env::temp_dir);
                io::Error::new(
                    error.kind(),
                    format!("cannot keep artifacts in {}: {error}", folder.display()),
                )
            })?;
        url::Url::parse(&storage.url("")).map_err(|error| {
            io::Error::other(format!("cannot advertise artifacts at {advertised}: {error}"))
        })?;
        Ok((storage, listener))
    }
}

/// The port is the bound one, so that port 0 works.
fn reachable_address(listening_on: &str, port: u16) -> String {
    match listening_on.rsplit_once(':').map_or("", |(host, _)| host) {
        "" => format!("localhost:{port}"),
        "0.0.0.0" => format!("{}:{port}", rustix::system::uname().nodename().to_string_lossy()),
        host => format!("{host}:{port}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advertised_address_names_a_host() {
        assert_eq!(reachable_address(":9090", 9090), "localhost:9090");
        assert_eq!(reachable_address("[::1]:0", 4000), "[::1]:4000");
        assert!(!reachable_address("0.0.0.0:9090", 9090).starts_with("0.0.0.0"));
    }
}
