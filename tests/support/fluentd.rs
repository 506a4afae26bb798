//! The real Fluentd that the environment names, for the tests that ask for one.

use std::process::Command;

use super::FLUENTD;

pub struct Fluentd {
    pub command: String,
}

impl Fluentd {
    pub fn from_env() -> Option<Self> {
        std::env::var(FLUENTD).ok().filter(|command| !command.trim().is_empty()).map(|command| Self { command })
    }

    pub fn program(&self) -> Command {
        let words = shlex::split(&self.command).unwrap();
        let mut program = Command::new(&words[0]);
        program.args(&words[1..]);
        program
    }

    /// A command that does not run fails the tests, so that a mistake in it cannot have them ignored.
    pub fn has_v1_api(&self) -> bool {
        let output = self.program().arg("--version").output();
        assert!(output.as_ref().is_ok_and(|output| output.status.success()), "{}: {output:?}", self.command);
        !String::from_utf8_lossy(&output.unwrap().stdout).contains(" 0.12.")
    }
}
