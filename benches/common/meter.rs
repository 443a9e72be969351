//! What a stretch of work costs the controller, as the kernel and the API server count it.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::time::{Duration, Instant};

use lockstep::sandbox::{AuditLog, AuditedRequest};

use super::Result;

/// `/proc` counts CPU time in hundredths of a second.
const TICK: Duration = Duration::from_millis(10);

pub struct Cost {
    pub time: Duration,
    pub cpu: Duration,
    pub peak_memory_kib: u64,
    pub requests: usize,
    /// Reads, lists and writes of the managed resources, by what they did.
    pub managed_requests: BTreeMap<String, usize>,
    /// How many different objects those requests named.
    pub managed_objects: usize,
}

pub struct Meter {
    process: u32,
    audit: AuditLog,
    managed_resources: &'static [&'static str],
    started: Instant,
    cpu_before: Duration,
}

impl Meter {
    /// For a process that was started just now.
    pub fn new(process: u32, audit: AuditLog, managed_resources: &'static [&'static str]) -> Self {
        Self { process, audit, managed_resources, started: Instant::now(), cpu_before: Duration::ZERO }
    }

    pub fn restart(&mut self) -> Result {
        self.audit.take()?;
        // Resets the peak to the memory in use now.
        fs::write(format!("/proc/{}/clear_refs", self.process), "5")?;
        self.cpu_before = self.cpu()?;
        self.started = Instant::now();
        Ok(())
    }

    /// The time ends at `done`. The rest also covers what trails it, such as events.
    pub async fn finish(&mut self, done: Instant) -> Result<Cost> {
        let requests = self.requests_until_quiet().await?;
        self.cost(done, &requests)
    }

    /// Gives up after ten seconds.
    pub async fn requests_until_quiet(&mut self) -> Result<Vec<AuditedRequest>> {
        let mut requests = self.audit.take()?;
        for _ in 0..20 {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let trailing = self.audit.take()?;
            if trailing.is_empty() {
                break;
            }
            requests.extend(trailing);
        }
        Ok(requests)
    }

    /// For work that never ends.
    pub fn cut_off(&mut self) -> Result<Cost> {
        let requests = self.audit.take()?;
        self.cost(Instant::now(), &requests)
    }

    fn cost(&self, done: Instant, requests: &[AuditedRequest]) -> Result<Cost> {
        let mut managed_requests = BTreeMap::new();
        let mut managed_objects = HashSet::new();
        for request in
            requests.iter().filter(|r| r.verb != "watch" && self.managed_resources.contains(&&*r.resource))
        {
            let verb = if request.dry_run { "dry-run" } else { &request.verb };
            *managed_requests.entry(verb.to_owned()).or_default() += 1;
            if !request.name.is_empty() {
                managed_objects.insert((&request.resource, &request.namespace, &request.name));
            }
        }
        Ok(Cost {
            time: done - self.started,
            cpu: self.cpu()? - self.cpu_before,
            peak_memory_kib: self.peak_memory_kib()?,
            requests: requests.len(),
            managed_requests,
            managed_objects: managed_objects.len(),
        })
    }

    /// In user and kernel mode, of all threads and of finished children.
    fn cpu(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.process))?;
        let (_, after_name) = stat.rsplit_once(") ").ok_or("unexpected /proc/PID/stat")?;
        let ticks = after_name.split(' ').skip(11).take(4).map(str::parse::<u32>);
        Ok(TICK * ticks.sum::<Result<u32, _>>()?)
    }

    fn peak_memory_kib(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process))?;
        let peak =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("the controller has exited")?;
        Ok(peak.trim_end_matches("kB").trim().parse()?)
    }
}
