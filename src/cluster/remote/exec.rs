//! A kubeconfig's credential plugin. kube's own runner blocks without a deadline, and puts the
//! program's output, which holds credentials, in its errors.

use std::process::Stdio;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::sync::Mutex;
use zeroize::Zeroizing;

use super::Error;
use super::kubeconfig::invalid;

const RENEW_BEFORE: SignedDuration = SignedDuration::from_secs(30);

#[derive(Serialize)]
pub struct Plugin {
    program: String,
    arguments: Vec<String>,
    variables: Vec<(String, String)>,
    #[serde(skip)]
    issued: Mutex<Option<Issued>>,
}

struct Issued {
    token: Zeroizing<String>,
    expires: Option<Timestamp>,
}

impl Plugin {
    pub fn new(exec: &Value, cluster: &Value) -> Result<Self, Error> {
        let text = |value: &Value| {
            value
                .as_str()
                .map(String::from)
                .ok_or_else(|| invalid("needs strings in exec's command, args and env"))
        };
        let list = |field: &str| exec[field].as_array().into_iter().flatten();
        let mut variables = list("env")
            .map(|variable| Ok((text(&variable["name"])?, text(&variable["value"])?)))
            .collect::<Result<Vec<_>, Error>>()?;
        let mut request = json!({"apiVersion": exec["apiVersion"], "kind": "ExecCredential", "spec": {"interactive": false}});
        if exec["provideClusterInfo"] == true {
            request["spec"]["cluster"] = cluster_info(cluster);
        }
        variables.push(("KUBERNETES_EXEC_INFO".into(), request.to_string()));
        let arguments = list("args").map(text).collect::<Result<_, _>>()?;
        Ok(Self { program: text(&exec["command"])?, arguments, variables, issued: Mutex::default() })
    }

    pub async fn token(&self) -> Result<Zeroizing<String>, String> {
        let mut issued = self.issued.lock().await;
        let is_good =
            |it: &Issued| it.expires.is_none_or(|at| Timestamp::now().duration_until(at) > RENEW_BEFORE);
        let good = match issued.take().filter(is_good) {
            Some(good) => good,
            None => self.run().await.map_err(|cause| format!("{:?} {cause}", self.program))?,
        };
        Ok(issued.insert(good).token.clone())
    }

    pub async fn forget_token(&self) {
        self.issued.lock().await.take();
    }

    async fn run(&self) -> Result<Issued, String> {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).envs(self.variables.iter().cloned()).stdin(Stdio::null());
        let output = command.kill_on_drop(true).output().await;
        let output = output.map_err(|error| format!("cannot be run: {error}"))?;
        if !output.status.success() {
            return Err(format!("ended with {}", output.status));
        }
        let answer: Value = serde_json::from_slice(&Zeroizing::new(output.stdout)).unwrap_or_default();
        let status = &answer["status"];
        match status["token"].as_str() {
            Some(token) => Ok(Issued {
                token: token.to_owned().into(),
                expires: status["expirationTimestamp"].as_str().and_then(|time| time.parse().ok()),
            }),
            None if status["clientCertificateData"].is_string() => {
                Err("gave clientCertificateData, and Lockstep supports only a token".into())
            }
            None => Err("printed no ExecCredential with a token".into()),
        }
    }
}

fn cluster_info(cluster: &Value) -> Value {
    let fields =
        ["server", "tls-server-name", "insecure-skip-tls-verify", "certificate-authority-data", "proxy-url"];
    let mut extensions = cluster["extensions"].as_array().into_iter().flatten();
    let config = extensions.find(|extension| extension["name"] == "client.authentication.k8s.io/exec");
    let given = fields.into_iter().filter_map(|field| Some((field, cluster.get(field)?.clone())));
    given.chain(config.map(|config| ("config", config["extension"].clone()))).collect()
}
