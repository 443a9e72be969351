//! Faults that wait for a request, so that they land where they hurt, and random ones between them.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use fastrand::Rng;
use tokio::sync::oneshot;

use crate::support::Fault;
use crate::support::proxy::Request;

/// While a seed plays, one in this many of its requests, and of those that belong to no seed, fails.
const NOISE: u32 = 40;

#[derive(Clone, Debug)]
pub struct Trap {
    pub window: Window,
    /// Matching requests that pass first.
    pub skip: u32,
    pub mishap: Mishap,
}

#[derive(Clone, Debug)]
pub enum Window {
    /// The apply or delete of this object.
    WriteOf(String),
    /// Any apply, delete or change of a finalizer.
    Write,
    /// The write of a status, and so of an inventory.
    Status,
    /// A read or a dry-run.
    Read,
}

#[derive(Clone, Debug)]
pub enum Mishap {
    Request(Fault),
    /// SIGKILL with the request in flight.
    Kill {
        server_acts: bool,
    },
    RestartApiServer,
    ExpireWatches,
    CutConnections,
    /// The watches of this resource fall behind for this long.
    StallWatches(&'static str, Duration),
}

impl Window {
    fn holds(&self, request: &Request) -> bool {
        let is_status = request.subresource == "status";
        match self {
            _ if request.resource == "events" => false,
            Self::WriteOf(name) => request.writes() && !is_status && request.name == *name,
            Self::Write => request.writes() && !is_status,
            Self::Status => is_status,
            Self::Read => !request.writes(),
        }
    }
}

/// Decides the fate of each request.
pub struct Traps {
    rng: Rng,
    /// By the home of each seed that still plays.
    armed: HashMap<String, Option<(Trap, oneshot::Sender<Mishap>)>>,
    /// How often each kind of fault has landed.
    pub landed: BTreeMap<String, u32>,
}

impl Traps {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), armed: HashMap::new(), landed: BTreeMap::new() }
    }

    /// Replaces the seed's trap. The receiver hears when it springs.
    pub fn arm(&mut self, home: &str, trap: Option<Trap>) -> oneshot::Receiver<Mishap> {
        let (sender, sprung) = oneshot::channel();
        self.armed.insert(home.into(), trap.map(|trap| (trap, sender)));
        sprung
    }

    pub fn retire(&mut self, home: &str) {
        self.armed.remove(home);
    }

    pub fn judge(&mut self, request: &Request) -> Option<Mishap> {
        let mishap = self.spring(request).or_else(|| self.noise(request).map(Mishap::Request))?;
        *self.landed.entry(label(&mishap)).or_default() += 1;
        Some(mishap)
    }

    fn spring(&mut self, request: &Request) -> Option<Mishap> {
        let armed = self.armed.get_mut(home_of(request)?)?;
        let (trap, _) = armed.as_mut().filter(|(trap, _)| trap.window.holds(request))?;
        if trap.skip > 0 {
            trap.skip -= 1;
            return None;
        }
        let (Trap { mishap, .. }, sprung) = armed.take()?;
        sprung.send(mishap.clone()).ok().map(|()| mishap)
    }

    fn noise(&mut self, request: &Request) -> Option<Fault> {
        let is_playing =
            home_of(request).map_or(!self.armed.is_empty(), |home| self.armed.contains_key(home));
        (is_playing && self.rng.u32(..NOISE) == 0).then(|| match self.rng.usize(..8) {
            at @ 0..4 => Fault::Refuse([409, 410, 429, 500][at]),
            4 => Fault::DropRequest,
            5 => Fault::DropAnswer,
            6 => Fault::DelayRequest(Duration::from_millis(self.rng.u64(..500))),
            _ => Fault::DelayAnswer(Duration::from_millis(self.rng.u64(..500))),
        })
    }
}

/// The seed's namespace that a name starts with, such as `s7` for `s7-claim1`.
pub fn home_in(name: &str) -> Option<&str> {
    name.split('-')
        .next()
        .filter(|home| home.strip_prefix('s').is_some_and(|seed| seed.parse::<u64>().is_ok()))
}

pub fn home_of(request: &Request) -> Option<&str> {
    home_in(&request.namespace).or(home_in(&request.name))
}

fn label(mishap: &Mishap) -> String {
    let text = match mishap {
        Mishap::Request(Fault::Refuse(code)) => return code.to_string(),
        Mishap::Request(fault) => format!("{fault:?}"),
        other => format!("{other:?}"),
    };
    text.chars().take_while(char::is_ascii_alphabetic).collect()
}
