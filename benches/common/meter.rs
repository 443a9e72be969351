//! What a stretch of work costs the controller, as the kernel and the API server count it.

use std::time::{Duration, Instant};
use std::{fs, mem};

use lockstep::sandbox::{AuditLog, AuditedRequest};

use super::Result;

/// `/proc` counts CPU time in hundredths of a second.
const TICK: Duration = Duration::from_millis(10);
/// Work has ended when no request has come for this long.
const QUIET: Duration = Duration::from_millis(300);

pub struct Cost {
    pub time: Duration,
    pub cpu: Duration,
    pub peak_memory_kib: u64,
    /// Reads, lists and writes of the managed resources.
    pub managed_requests: Vec<AuditedRequest>,
    pub other_requests: Vec<AuditedRequest>,
}

impl Cost {
    pub fn requests(&self) -> usize {
        self.managed_requests.len() + self.other_requests.len()
    }
}

pub struct Meter {
    process: u32,
    audits: Vec<AuditLog>,
    managed_resources: Vec<String>,
    requests: Vec<AuditedRequest>,
    started: Instant,
    cpu_before: Duration,
}

impl Meter {
    /// For a process that was started just now. It has a log for each cluster that the process uses.
    pub fn new(process: u32, audits: Vec<AuditLog>, managed_resources: Vec<String>) -> Self {
        let (requests, started) = (Vec::new(), Instant::now());
        Self { process, audits, managed_resources, requests, started, cpu_before: Duration::ZERO }
    }

    pub fn restart(&mut self) -> Result {
        self.new_requests()?;
        self.requests.clear();
        // Resets the peak to the memory in use now.
        fs::write(format!("/proc/{}/clear_refs", self.process), "5")?;
        self.cpu_before = self.cpu()?;
        self.started = Instant::now();
        Ok(())
    }

    /// Those since the last call. They still count in the cost.
    pub fn new_requests(&mut self) -> Result<&[AuditedRequest]> {
        let known = self.requests.len();
        for audit in &mut self.audits {
            self.requests.extend(audit.take()?);
        }
        Ok(&self.requests[known..])
    }

    /// The time ends at `done`. The rest also covers what trails it, such as events.
    pub async fn finish(&mut self, done: Instant) -> Result<Cost> {
        self.until_quiet(Duration::from_secs(10)).await?;
        self.cut_off(done)
    }

    pub async fn until_quiet(&mut self, limit: Duration) -> Result {
        self.new_requests()?;
        let end = Instant::now() + limit;
        loop {
            tokio::time::sleep(QUIET).await;
            if self.new_requests()?.is_empty() || Instant::now() > end {
                return Ok(());
            }
        }
    }

    /// For work that never ends.
    pub fn cut_off(&mut self, done: Instant) -> Result<Cost> {
        let (cpu, peak_memory_kib) = (self.cpu()? - self.cpu_before, self.peak_memory_kib()?);
        self.new_requests()?;
        let (managed_requests, other_requests) = mem::take(&mut self.requests)
            .into_iter()
            .partition(|it| it.verb != "watch" && self.managed_resources.contains(&it.resource));
        Ok(Cost { time: done - self.started, cpu, peak_memory_kib, managed_requests, other_requests })
    }

    /// In user and kernel mode, of all threads and of finished children.
    fn cpu(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.process))?;
        let (_, after_name) = stat.rsplit_once(") ").ok_or("unexpected /proc/PID/stat")?;
        let of_children = after_name.split(' ').skip(13).take(2).map(str::parse::<u32>);
        Ok(cpu_clock(self.process.try_into()?)? + TICK * of_children.sum::<Result<u32, _>>()?)
    }

    fn peak_memory_kib(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process))?;
        let peak =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("the controller has exited")?;
        Ok(peak.trim_end_matches("kB").trim().parse()?)
    }
}

#[expect(unsafe_code, reason = "the standard library cannot read the CPU clock of another process")]
fn cpu_clock(process: libc::pid_t) -> Result<Duration> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call only writes through its pointer, which is to a local of the right type.
    let is_read = unsafe {
        libc::clock_getcpuclockid(process, &mut clock) == 0 && libc::clock_gettime(clock, &mut time) == 0
    };
    if !is_read {
        return Err("cannot read the controller's CPU clock".into());
    }
    Ok(Duration::new(time.tv_sec.try_into()?, time.tv_nsec.try_into()?))
}
