use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use lockstep::sandbox::find_program;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

/// OpenSSH's sshd on loopback, started for each connection as inetd would. It lets in whoever runs the
/// tests, with any key made by [`Self::new_identity`].
///
/// Its host keys are `ed25519`, `ecdsa` and `rsa`, and `authority` has certified the first.
pub struct SshServer {
    folder: TempDir,
    pub port: u16,
    children: Arc<Mutex<Vec<tokio::process::Child>>>,
    _task: AbortOnDropHandle<()>,
}

/// Runs `ssh-keygen` in a folder, with arguments that are split at spaces.
pub fn ssh_keygen(folder: &Path, arguments: &str, passphrase: &str) {
    let mut command = Command::new("ssh-keygen");
    let output = command
        .args(["-q", "-N", passphrase])
        .args(arguments.split(' '))
        .current_dir(folder)
        .output()
        .unwrap();
    assert!(output.status.success(), "ssh-keygen {arguments}: {}", String::from_utf8_lossy(&output.stderr));
}

impl SshServer {
    /// Without an sshd that can run here, the test should return.
    pub async fn start(speaks_version_2: bool) -> Option<Self> {
        let folder = tempfile::tempdir().unwrap();
        let program = find_program("sshd").unwrap_or("/usr/sbin/sshd".into());
        let config =
            if program.exists() { configure(folder.path(), speaks_version_2) } else { PathBuf::new() };
        let log = folder.path().join("log");
        let sshd = move |mode: &str| {
            let mut command = tokio::process::Command::new(&program);
            command.args([mode, "-f"]).arg(&config).arg("-E").arg(&log).kill_on_drop(true);
            command
        };
        if !sshd("-t").status().await.is_ok_and(|status| status.success()) {
            eprintln!(
                "skipped: no sshd runs here. {}",
                fs::read_to_string(folder.path().join("log")).unwrap_or_default()
            );
            return None;
        }
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let children = Arc::<Mutex<Vec<_>>>::default();
        let started = children.clone();
        let task = tokio::spawn(async move {
            loop {
                let stream = listener.accept().await.unwrap().0.into_std().unwrap();
                stream.set_nonblocking(false).unwrap();
                let (input, output) = (OwnedFd::from(stream.try_clone().unwrap()), OwnedFd::from(stream));
                started.lock().push(sshd("-i").stdin(input).stdout(output).spawn().unwrap());
            }
        });
        Some(Self { folder, port, children, _task: AbortOnDropHandle::new(task) })
    }

    pub fn url(&self, repository: &Path) -> String {
        let user = String::from_utf8(Command::new("id").arg("-un").output().unwrap().stdout).unwrap();
        format!("ssh://{}@127.0.0.1:{}{}", user.trim(), self.port, repository.display())
    }

    pub fn connections(&self) -> usize {
        self.children.lock().len()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    /// The line of `known_hosts` for the key of that name.
    pub fn known_host(&self, key: &str) -> String {
        format!("[127.0.0.1]:{} {}", self.port, self.read(&format!("{key}.pub")))
    }

    pub fn hashed_known_host(&self, key: &str) -> String {
        fs::write(self.folder.path().join("known_hosts"), self.known_host(key)).unwrap();
        ssh_keygen(self.folder.path(), "-H -f known_hosts", "");
        self.read("known_hosts")
    }

    /// Returns the private key.
    pub fn new_identity(&self, options: &str, passphrase: &str) -> String {
        let name = format!("identity-{}", fastrand::u64(..));
        ssh_keygen(self.folder.path(), &format!("{options} -f {name}"), passphrase);
        let authorized = self.read("authorized_keys") + &self.read(&format!("{name}.pub"));
        fs::write(self.folder.path().join("authorized_keys"), authorized).unwrap();
        self.read(&name)
    }

    pub fn unauthorized_identity(&self) -> String {
        self.read("authority")
    }
}

impl Drop for SshServer {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "--- sshd's log ---\n{}",
                fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
            );
        }
    }
}

fn configure(folder: &Path, speaks_version_2: bool) -> PathBuf {
    for key in ["ed25519 -f ed25519", "ecdsa -f ecdsa", "rsa -b 2048 -f rsa", "ed25519 -f authority"] {
        ssh_keygen(folder, &format!("-t {key}"), "");
    }
    ssh_keygen(folder, "-s authority -h -I host -n 127.0.0.1 ed25519.pub", "");
    fs::write(folder.join("authorized_keys"), "").unwrap();
    let (at, path) = (folder.display(), std::env::var("PATH").unwrap());
    let accepted = if speaks_version_2 { "AcceptEnv GIT_PROTOCOL" } else { "" };
    let config = format!(
        "HostKey {at}/ed25519\nHostKey {at}/ecdsa\nHostKey {at}/rsa\nHostCertificate {at}/ed25519-cert.pub\n\
         AuthorizedKeysFile {at}/authorized_keys\nStrictModes no\nPasswordAuthentication no\nPermitUserRC no\n\
         DisableForwarding yes\nSetEnv \"PATH={path}\" HOME={at}\n{accepted}\n"
    );
    fs::write(folder.join("config"), config).unwrap();
    folder.join("config")
}
