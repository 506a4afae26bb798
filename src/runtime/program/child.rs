//! A child process in a process group of its own, so that a whole shell pipeline can be terminated.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{ChildStdin, ChildStdout, Command};

/// How long a program has between TERM and KILL.
pub const GRACE_PERIOD: Duration = Duration::from_secs(1);

/// These tell a process that it is systemd's service, so no child inherits them.
pub const SERVICE_VARIABLES: [&str; 3] = ["NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"];

/// A command that runs `line` with `/bin/sh`, with all three standard streams on `/dev/null`.
pub fn shell(line: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", line]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    SERVICE_VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
    command
}

/// Dropping a child before `wait` has returned kills its group. The tokio runtime then reaps it.
pub struct Child {
    process: tokio::process::Child,
}

impl Child {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        Ok(Self { process: command.process_group(0).spawn()? })
    }

    pub fn stdin(&mut self) -> io::Result<ChildStdin> {
        self.process.stdin.take().ok_or_else(|| io::Error::other("the command's input is not a pipe"))
    }

    pub fn stdout(&mut self) -> io::Result<ChildStdout> {
        self.process.stdout.take().ok_or_else(|| io::Error::other("the command's output is not a pipe"))
    }

    /// Signals the group. Has no effect once the child is reaped, since its id may then have been reused.
    pub fn signal(&self, signal: Signal) {
        if let Some(group) = self.group() {
            let _ = kill_process_group(group, signal);
        }
    }

    /// Reaps the child. Its background processes keep running. May be cancelled and called again.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.process.wait().await
    }

    /// Like `wait`, but kills what is left of the group.
    pub async fn wait_and_kill_group(&mut self) -> io::Result<ExitStatus> {
        let group = self.group();
        let status = self.process.wait().await;
        // A group's id stays reserved while it has members, and is reused only after all other ids.
        if let Some(group) = group {
            let _ = kill_process_group(group, Signal::KILL);
        }
        status
    }

    /// Sends TERM, and then KILL once the child has ended or `GRACE_PERIOD` has passed.
    pub async fn terminate(&mut self) -> io::Result<ExitStatus> {
        self.signal(Signal::TERM);
        match tokio::time::timeout(GRACE_PERIOD, self.wait_and_kill_group()).await {
            Ok(status) => status,
            Err(_) => self.kill().await,
        }
    }

    /// Sends KILL. The wait has a timeout, since a process that is stuck in the kernel survives even KILL.
    pub async fn kill(&mut self) -> io::Result<ExitStatus> {
        self.signal(Signal::KILL);
        tokio::time::timeout(GRACE_PERIOD, self.wait()).await?
    }

    fn group(&self) -> Option<Pid> {
        Pid::from_raw(self.process.id()?.try_into().ok()?)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}
