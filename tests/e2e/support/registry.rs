//! The real registry of the Distribution project, on loopback.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use lockstep::sandbox::{Process, find_program};
use lockstep::source::Algorithm;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::controller::unused_address;
use super::eventually;

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar+gzip";

pub struct Registry {
    pub address: SocketAddr,
    _process: Process,
    program: PathBuf,
    folder: Arc<TempDir>,
}

impl Registry {
    pub const USERNAME: &str = "puller";
    pub const PASSWORD: &str = "open sesame";

    /// Open to all, over plain HTTP. Without the program, the test should return.
    pub async fn start() -> Option<Self> {
        let Ok(program) = find_program("docker-registry") else {
            eprintln!("skipped: docker-registry is not installed");
            return None;
        };
        lockstep::http_client::install_tls_provider();
        Some(Self::spawn(program, tempfile::tempdir().unwrap().into(), json!({})).await)
    }

    /// Another server for the same content, with these sections in its configuration.
    pub async fn twin(&self, sections: Value) -> Self {
        Self::spawn(self.program.clone(), self.folder.clone(), sections).await
    }

    /// A twin with TLS that asks for the password above. Also returns the PEM certificate to trust.
    pub async fn secured(&self) -> (Self, String) {
        let (tls, certificate) = self.tls();
        (self.twin(json!({"http": {"tls": tls}, "auth": self.asking_for_password()})).await, certificate)
    }

    /// A value for `auth`.
    pub fn asking_for_password(&self) -> Value {
        let bcrypt = "$2y$04$abcdefghijklmnopqrstuu/LVz6MZlItEy42I2juLihZ66HnQx/cy";
        json!({"htpasswd": {"realm": "test", "path": self.write(&format!("{}:{bcrypt}\n", Self::USERNAME))}})
    }

    /// A value for `http.tls`, and the PEM certificate to trust.
    pub fn tls(&self) -> (Value, String) {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let [certificate, key] =
            [issued.cert.pem(), issued.signing_key.serialize_pem()].map(|it| self.write(&it));
        (json!({"certificate": certificate, "key": key}), issued.cert.pem())
    }

    async fn spawn(program: PathBuf, folder: Arc<TempDir>, mut configuration: Value) -> Self {
        let address = unused_address();
        configuration["version"] = "0.1".into();
        configuration["storage"] = json!({"filesystem": {"rootdirectory": folder.path()}});
        configuration["http"]["addr"] = address.to_string().into();
        let file = folder.path().join(format!("{}.json", address.port()));
        std::fs::write(&file, configuration.to_string()).unwrap();
        let mut command = Command::new(&program);
        command.arg("serve").arg(&file).env_clear();
        let mut process = Process::spawn(command, &file.with_extension("log")).unwrap();
        eventually("the registry to listen", async || {
            process.ensure_running().unwrap();
            tokio::net::TcpStream::connect(address).await
        })
        .await;
        Self { address, _process: process, program, folder }
    }

    /// Where the content is stored.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Makes a new file that lasts as long as the registry.
    pub fn write(&self, content: &str) -> PathBuf {
        let path = self.folder().join(fastrand::u64(..).to_string());
        std::fs::write(&path, content).unwrap();
        path
    }

    /// The file that holds a layer or a manifest.
    pub fn stored(&self, digest: &str) -> PathBuf {
        let digits = digest.strip_prefix("sha256:").unwrap();
        self.folder().join(format!("docker/registry/v2/blobs/sha256/{}/{digits}/data", &digits[..2]))
    }

    pub fn manifest(&self, digest: &str) -> Value {
        serde_json::from_slice(&std::fs::read(self.stored(digest)).unwrap()).unwrap()
    }

    /// Pushes an image with a layer for each list of paths and contents, and returns its digest.
    pub async fn push(&self, repository: &str, tag: &str, layers: &[&[(&str, &str)]]) -> String {
        let mut descriptors = Vec::new();
        for files in layers {
            descriptors.push(self.push_blob(repository, LAYER, Self::tarball(files)).await);
        }
        self.push_image(repository, tag, json!({"layers": descriptors})).await
    }

    /// `fields` has the layers, and whatever else the manifest is to have.
    pub async fn push_image(&self, repository: &str, tag: &str, mut fields: Value) -> String {
        fields["config"] =
            self.push_blob(repository, "application/vnd.oci.image.config.v1+json", b"{}".into()).await;
        (fields["schemaVersion"], fields["mediaType"]) = (2.into(), MANIFEST.into());
        self.push_manifest(repository, tag, &fields).await
    }

    pub async fn push_manifest(&self, repository: &str, tag: &str, manifest: &Value) -> String {
        let request = reqwest::Client::new().put(self.url(&format!("{repository}/manifests/{tag}")));
        let request = request.header("content-type", manifest["mediaType"].as_str().unwrap());
        succeed(request.body(manifest.to_string())).await.headers()["docker-content-digest"]
            .to_str()
            .unwrap()
            .into()
    }

    /// Returns its descriptor.
    pub async fn push_blob(&self, repository: &str, media_type: &str, content: Vec<u8>) -> Value {
        let (client, digest) =
            (reqwest::Client::new(), Algorithm::Sha256.digest(&content[..]).unwrap().to_string());
        let upload = succeed(client.post(self.url(&format!("{repository}/blobs/uploads/")))).await;
        let descriptor = json!({"mediaType": media_type, "digest": digest, "size": content.len()});
        let location = upload.headers()["location"].to_str().unwrap();
        succeed(client.put(format!("{location}&digest={digest}")).body(content)).await;
        descriptor
    }

    /// For a path below `/v2/`, over plain HTTP.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}/v2/{path}", self.address)
    }

    pub fn tarball(files: &[(&str, &str)]) -> Vec<u8> {
        let mut tar =
            tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
        for (path, content) in files {
            let mut header = tar::Header::new_gnu();
            header.set_mode(0o644);
            header.set_size(content.len() as u64);
            tar.append_data(&mut header, path, content.as_bytes()).unwrap();
        }
        tar.into_inner().unwrap().finish().unwrap()
    }
}

async fn succeed(request: reqwest::RequestBuilder) -> reqwest::Response {
    let response = request.send().await.unwrap();
    assert!(response.status().is_success(), "{}", response.text().await.unwrap());
    response
}
