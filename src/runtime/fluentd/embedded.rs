//! Evaluates the `"#{…}"` of a configuration that needs real Ruby.

use std::sync::Arc;

use parking_lot::Mutex;

use super::command::Launch;
use super::protocol::{Evaluated, Request};
use super::settings::Settings;
use super::supervisor::Supervisor;
use crate::config::{EmbeddedRuby, Place, Snippet};

/// Starts Fluentd for the first snippet, and ends it when it is dropped.
pub struct Evaluator {
    supervisor: Arc<Supervisor>,
    command_output: Option<&'static str>,
    commands: Mutex<Vec<String>>,
}

impl Evaluator {
    /// With a `command_output`, commands in backticks are not run, and count as having printed that.
    pub fn new(launch: Launch, command_output: Option<&'static str>) -> Self {
        Self { supervisor: Supervisor::new(launch, Settings::default()), command_output, commands: Mutex::default() }
    }

    /// The commands in backticks so far.
    pub fn commands(&self) -> Vec<String> {
        self.commands.lock().clone()
    }
}

impl EmbeddedRuby for Evaluator {
    fn evaluate(&self, code: &str, worker: usize, place: &Place) -> Result<(Option<String>, Snippet), String> {
        let command_output = self.command_output;
        let request = Request::Evaluate { code, worker, command_output };
        let answer = self.supervisor.request_at_load(|connection| connection.call::<Evaluated>(&request, &[]))?;
        // The further lines of a syntax error quote the code, which may hold a secret.
        let answer = answer.map_err(|exception| exception.message.lines().next().unwrap_or_default().to_owned())?;
        self.commands.lock().extend(answer.value.commands);
        Ok((answer.value.text, Snippet { code: code.into(), worker, command_output, place: place.clone() }))
    }
}

impl Drop for Evaluator {
    fn drop(&mut self) {
        self.supervisor.close();
    }
}
