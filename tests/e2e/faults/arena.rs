//! One control plane, proxy and controller for several seeds, each of which suffers the others' faults too.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use lockstep::sandbox::{Audit, Objects};
use parking_lot::Mutex;
use serde_json::Value;

use super::trap::{Mishap, Traps, home_in, home_of};
use crate::support::proxy::Request;
use crate::support::{Cluster, ControlPlaneOptions, Controller, Fault, Proxy};

pub struct Arena {
    pub shared: Arc<Mutex<Shared>>,
    proxy: Proxy,
    pub objects: Objects,
    pub cluster: tokio::sync::Mutex<Cluster>,
}

/// What the proxy's rule works on.
pub struct Shared {
    pub traps: Traps,
    controller: Option<Controller>,
    diary: Vec<Note>,
}

struct Note {
    time: String,
    /// The seed that it concerns, if not all.
    home: Option<String>,
    text: String,
}

impl Arena {
    pub async fn start(seed: u64) -> Self {
        let options = ControlPlaneOptions { audit: Audit::Off, controller_manager: true };
        let cluster = Cluster::start_with(options).await;
        let (proxy, objects) = (Proxy::start(&cluster.plane).await, cluster.objects().clone());
        let shared =
            Arc::new(Mutex::new(Shared { traps: Traps::new(seed), controller: None, diary: Vec::new() }));
        let for_rule = shared.clone();
        proxy.set_rule(move |request| for_rule.lock().intercept(request));
        let arena = Self { shared, proxy, objects, cluster: cluster.into() };
        arena.revive_controller().await;
        arena
    }

    pub fn note(&self, home: &str, text: String) {
        self.shared.lock().note(Some(home), text);
    }

    /// Does what the proxy's rule could not do on the spot.
    pub async fn inflict(&self, mishap: &Mishap) {
        match mishap {
            Mishap::Request(_) | Mishap::Kill { .. } => {}
            Mishap::RestartApiServer => self.cluster.lock().await.plane.restart_api_server().await.unwrap(),
            Mishap::ExpireWatches => _ = self.proxy.expire_watches(|_| true),
            Mishap::CutConnections => self.proxy.cut_connections(),
            Mishap::StallWatches(resource, _) => {
                _ = self.proxy.silence_watches(|it| it.resource == *resource)
            }
        }
    }

    pub async fn recover_from(&self, mishap: Mishap) {
        match mishap {
            Mishap::Kill { .. } => self.revive_controller().await,
            Mishap::StallWatches(_, time) => {
                tokio::time::sleep(time).await;
                self.proxy.cut_connections();
            }
            _ => {}
        }
    }

    async fn revive_controller(&self) {
        let cluster = self.cluster.lock().await;
        let mut shared = self.shared.lock();
        if shared.controller.is_none() {
            shared.note(None, "the controller starts".into());
            shared.controller = Some(Controller::start_with(&cluster, |command| {
                command.arg("--controllers=kustomization").env("KUBECONFIG", self.proxy.kubeconfig())
            }));
        }
    }

    /// Ends the controller, and returns how often each kind of fault has landed.
    pub fn finish(&self) -> BTreeMap<String, u32> {
        let mut shared = self.shared.lock();
        shared.kill_controller();
        std::mem::take(&mut shared.traps.landed)
    }

    /// A seed's commits, writes and faults, and what the controller logged about it, in order.
    pub fn diary(&self, home: &str) -> String {
        let diary = &mut self.shared.lock().diary;
        diary.sort_by(|a, b| a.time.cmp(&b.time));
        let own = diary.iter().filter(|note| note.home.as_ref().is_none_or(|of| of == home));
        own.map(|note| format!("{} {}\n", note.time, note.text)).collect()
    }

    pub fn panics(&self) -> Vec<String> {
        let diary = &self.shared.lock().diary;
        diary.iter().filter(|note| note.text.contains("panicked")).map(|note| note.text.clone()).collect()
    }
}

impl Shared {
    fn intercept(&mut self, request: &Request) -> Option<Fault> {
        // A request that outlives its controller springs no trap.
        self.controller.as_ref()?;
        let mishap = self.traps.judge(request);
        let line =
            format!("{} {}{}", request.verb, request.path, if request.dry_run { " (dry-run)" } else { "" });
        match &mishap {
            Some(mishap @ Mishap::Request(_)) => self.note(home_of(request), format!("{line}: {mishap:?}")),
            Some(mishap) => self.note(None, format!("{line}: {mishap:?}")),
            None if request.writes() && request.resource != "events" => self.note(home_of(request), line),
            None => {}
        }
        match mishap? {
            Mishap::Request(fault) => Some(fault),
            Mishap::Kill { server_acts } => {
                self.kill_controller();
                Some(if server_acts { Fault::DropAnswer } else { Fault::DropRequest })
            }
            _ => None,
        }
    }

    fn note(&mut self, home: Option<&str>, text: String) {
        self.diary.push(Note { time: format!("{:.3}", Timestamp::now()), home: home.map(Into::into), text });
    }

    fn kill_controller(&mut self) {
        let Some(mut controller) = self.controller.take() else { return };
        controller.kill();
        for line in controller.log().lines() {
            let Ok(entry) = serde_json::from_str::<Value>(line) else {
                self.note(None, line.into());
                continue;
            };
            let field = |name| entry[name].as_str().unwrap_or_default();
            if let Some(home) = home_in(field("namespace")) {
                let text = format!("  log: {}", ["name", "msg", "changes", "error"].map(field).join(" "));
                self.diary.push(Note { time: field("ts").into(), home: Some(home.into()), text });
            }
        }
    }
}
