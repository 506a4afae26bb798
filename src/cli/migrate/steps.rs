//! What `migrate` does to the host: printed as it happens, or kept for the JSON object.

use super::systemd::Unit;
use crate::cli::console::{Failure, say};

#[derive(Default)]
pub struct Steps {
    pub is_quiet: bool,
    pub lines: Vec<String>,
    /// The commands that send the chunks which a rollback has left behind.
    pub replay_commands: Vec<String>,
}

impl Steps {
    pub fn note(&mut self, line: &str) {
        if !self.is_quiet {
            say(line);
        }
        self.lines.push(line.into());
    }

    /// Runs a verb such as `start` or `disable`.
    pub fn run(&mut self, verb: &str, unit: &Unit) -> Result<(), Failure> {
        self.note(&format!("{verb} {}", unit.0));
        unit.run(verb)
    }

    pub fn flush(&mut self, unit: &Unit) -> Result<(), Failure> {
        self.note(&format!("flush {}", unit.0));
        unit.flush()
    }
}
