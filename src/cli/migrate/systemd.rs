//! The calls of `systemctl` that `migrate` makes.

use std::os::unix::process::CommandExt;
use std::process::{Command, Output, Stdio};

use crate::cli::console::Failure;

#[derive(Clone)]
pub struct Unit(pub String);

/// The output of `systemctl show`. A name may occur more than once.
pub struct Properties(pub String);

impl Properties {
    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0
            .lines()
            .filter_map(move |line| line.strip_prefix(name)?.strip_prefix('='))
            .filter(|value| !value.is_empty())
    }

    pub fn get<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.all(name).next()
    }
}

fn systemctl(arguments: &[&str]) -> Result<Output, Failure> {
    // It gets its own process group, so that the terminal's signals do not reach it.
    let output = Command::new("systemctl").args(arguments).stdin(Stdio::null()).process_group(0).output();
    output.map_err(|error| format!("`migrate` needs systemd, and cannot run systemctl: {error}").into())
}

fn checked(arguments: &[&str]) -> Result<String, Failure> {
    let Output { status, stdout, stderr } = systemctl(arguments)?;
    let problem = || format!("`systemctl {}` failed: {}", arguments.join(" "), String::from_utf8_lossy(&stderr).trim());
    if status.success() { Ok(String::from_utf8_lossy(&stdout).into()) } else { Err(problem().into()) }
}

pub fn reload_units() -> Result<(), Failure> {
    checked(&["daemon-reload"]).map(drop)
}

impl Unit {
    pub fn show(&self) -> Result<Properties, Failure> {
        checked(&["show", &self.0]).map(Properties)
    }

    /// Also true while it starts, stops or waits to restart.
    pub fn is_running(&self) -> Result<bool, Failure> {
        Ok(!matches!(self.show()?.get("ActiveState"), None | Some("inactive" | "failed")))
    }

    pub fn is_enabled(&self) -> Result<bool, Failure> {
        Ok(systemctl(&["is-enabled", &self.0])?.status.success())
    }

    pub fn pid(&self) -> Result<Option<u32>, Failure> {
        Ok(self.show()?.get("MainPID").and_then(|pid| pid.parse().ok()).filter(|&pid| pid != 0))
    }

    /// Runs a verb such as `start` or `disable`.
    pub fn run(&self, verb: &str) -> Result<(), Failure> {
        checked(&[verb, &self.0]).map(drop)
    }

    /// Both agents flush on USR1.
    pub fn flush(&self) -> Result<(), Failure> {
        let pid = self.pid()?.and_then(|pid| rustix::process::Pid::from_raw(pid as i32));
        Ok(rustix::process::kill_process(pid.ok_or("the service has no main process")?, rustix::process::Signal::USR1)?)
    }
}
