//! What a process costs from start to exit, as the kernel counts it.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::Result;

#[derive(Clone, Copy, Default)]
pub struct Cost {
    /// In user and kernel mode, of all threads.
    pub cpu_ms: f64,
    /// Linux counts this benchmark's own few MiB as the least.
    pub peak_mib: f64,
    pub output: [u8; 32],
}

/// Each is a program and the directory for it to build. They take turns.
pub fn best_of_three(builds: [(&str, &Path); 2], flags: &[&str]) -> Result<[Cost; 2]> {
    let mut best = [Cost { cpu_ms: f64::INFINITY, ..Cost::default() }; 2];
    for _ in 0..3 {
        for (best, (program, dir)) in best.iter_mut().zip(builds) {
            let cost = build(program, dir, flags)
                .map_err(|error| format!("{program} on {}: {error}", dir.display()))?;
            if cost.cpu_ms < best.cpu_ms {
                *best = cost;
            }
        }
    }
    Ok(best)
}

fn build(program: &str, dir: &Path, flags: &[&str]) -> Result<Cost> {
    let mut command = Command::new(program);
    // Cargo sets a library path that the loader would search on every start.
    command.arg("build").arg(dir).args(flags).env_remove("LD_LIBRARY_PATH");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut output = blake3::Hasher::new();
    output.update_reader(child.stdout.take().ok_or("no output")?)?;
    let (status, usage) = wait(child.id())?;
    if status != 0 {
        return Err("the build failed".into());
    }
    let milliseconds = |time: libc::timeval| time.tv_sec as f64 * 1e3 + time.tv_usec as f64 / 1e3;
    Ok(Cost {
        cpu_ms: milliseconds(usage.ru_utime) + milliseconds(usage.ru_stime),
        peak_mib: usage.ru_maxrss as f64 / 1024.0,
        output: output.finalize().into(),
    })
}

#[expect(unsafe_code, reason = "the standard library does not tell what a child used")]
pub fn wait(process: u32) -> io::Result<(i32, libc::rusage)> {
    // SAFETY: `rusage` holds only integers, and both pointers are to live locals.
    unsafe {
        let (mut status, mut usage) = (0, std::mem::zeroed());
        match libc::wait4(process.cast_signed(), &raw mut status, 0, &raw mut usage) {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok((status, usage)),
        }
    }
}
