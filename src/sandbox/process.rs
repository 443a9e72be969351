//! Child processes that never outlive this one.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;
use std::{env, io, thread};

use rustix::process::{Pid, Signal};

use super::Error;

const LOG_TAIL_LINES: usize = 15;

/// Looks in `KUBEBUILDER_ASSETS`, then in `PATH`.
pub fn find_program(name: &str) -> Result<PathBuf, Error> {
    let assets = env::var_os("KUBEBUILDER_ASSETS").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let path = env::var_os("PATH").unwrap_or_default();
    let found = assets.into_iter().chain(env::split_paths(&path)).map(|d| d.join(name)).find(|p| p.is_file());
    found.and_then(|path| std::path::absolute(path).ok()).ok_or_else(|| Error::ProgramMissing(name.into()))
}

/// Killed when dropped and, on Linux, when this process dies in any way.
pub struct Process {
    child: Child,
    program: String,
    /// Open, so that it can be read after it has lost its name.
    log: File,
}

impl Process {
    /// Both output streams replace the file `log`.
    pub fn spawn(command: Command, log: &Path) -> Result<Self, Error> {
        Self::spawn_with_input(command, Stdio::null(), log)
    }

    pub(super) fn spawn_with_input(mut command: Command, input: Stdio, log: &Path) -> Result<Self, Error> {
        use std::os::unix::process::CommandExt;

        let program = Path::new(command.get_program()).display().to_string();
        let stdout = File::create(log).map_err(Error::file(log))?;
        let stderr = stdout.try_clone().map_err(Error::file(log))?;
        let log = File::open(log).map_err(Error::file(log))?;
        // In its own group the child does not get the terminal's Ctrl-C: its owner picks the moment.
        command.stdin(input).stdout(stdout).stderr(stderr).process_group(0);
        #[cfg(target_os = "linux")]
        die_with_parent(&mut command);
        match spawn_from_lasting_thread(command) {
            Ok(child) => Ok(Self { child, program, log }),
            Err(source) => Err(Error::Spawn { program, source }),
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Does nothing once the process has ended, since its id may then be another's.
    pub fn signal(&mut self, signal: Signal) {
        if self.exit_status().is_none() {
            let _ = rustix::process::kill_process(Pid::from_child(&self.child), signal);
        }
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    pub async fn wait(&mut self) -> ExitStatus {
        loop {
            if let Some(status) = self.exit_status() {
                return status;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    pub fn ensure_running(&mut self) -> Result<(), Error> {
        match self.exit_status() {
            None => Ok(()),
            Some(_) => {
                Err(Error::Exited { program: self.program.clone(), log: self.log_tail(LOG_TAIL_LINES) })
            }
        }
    }

    pub fn log(&self) -> String {
        let mut bytes = vec![0; self.log.metadata().map_or(0, |it| it.len() as usize)];
        let read = self.log.read_exact_at(&mut bytes, 0);
        read.map(|()| String::from_utf8_lossy(&bytes).into_owned()).unwrap_or_default()
    }

    pub fn log_tail(&self, count: usize) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(count)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "the standard library has no safe way to set the parent-death signal")]
fn die_with_parent(command: &mut Command) {
    use std::os::unix::process::CommandExt;

    let parent = rustix::process::getpid();
    let arm = move || {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        // A parent that died since the fork will send nothing.
        if rustix::process::getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::Other.into()) }
    };
    // SAFETY: between fork and exec, `arm` makes two system calls and neither allocates nor locks.
    unsafe { command.pre_exec(arm) };
}

/// The parent-death signal fires when the spawning *thread* ends, and a runtime's threads come and go.
fn spawn_from_lasting_thread(command: Command) -> io::Result<Child> {
    type Job = (Command, mpsc::Sender<io::Result<Child>>);
    static SPAWNER: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
        let (sender, jobs) = mpsc::channel::<Job>();
        thread::spawn(move || {
            for (mut command, reply) in jobs {
                let _ = reply.send(command.spawn());
            }
        });
        sender
    });
    let (reply, child) = mpsc::channel();
    let _ = SPAWNER.send((command, reply));
    child.recv().map_err(io::Error::other)?
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    fn sleeper(folder: &Path) -> Process {
        let mut command = Command::new("sleep");
        command.arg("60");
        Process::spawn(command, &folder.join("log")).unwrap()
    }

    #[tokio::test]
    async fn a_child_outlives_the_thread_that_asked_for_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().to_owned();
        let mut process = thread::spawn(move || sleeper(&path)).join().unwrap();
        process.signal(Signal::TERM);
        assert_eq!(process.wait().await.signal(), Some(Signal::TERM.as_raw()));
    }

    #[test]
    fn dropping_a_child_ends_it() {
        let folder = tempfile::tempdir().unwrap();
        let process = sleeper(folder.path());
        let pid = Pid::from_child(&process.child);
        drop(process);
        assert!(rustix::process::test_kill_process(pid).is_err());
    }

    #[tokio::test]
    async fn an_early_exit_is_reported_with_the_end_of_the_log() {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new("echo");
        command.arg("last words");
        let mut process = Process::spawn(command, &folder.path().join("log")).unwrap();
        process.wait().await;
        let error = process.ensure_running().unwrap_err();
        assert_eq!(error.to_string(), "echo stopped unexpectedly; its log ends:\nlast words");
    }
}
