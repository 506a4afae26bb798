//! An agent's answer to `tailfwd status`, and asking for it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cli::console::Failure;
use crate::cli::control::client::AgentSelector;
use crate::cli::control::request::Request;
use crate::metrics::report::{ConfigurationReport, MemoryTotal, Report};

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Deserialize, Serialize)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    pub config: String,
    pub uptime_seconds: u64,
    #[serde(flatten)]
    pub memory: MemoryTotal,
    pub plugins: Vec<Report>,
}

impl Status {
    pub fn of(pid: u32) -> Result<Self, Failure> {
        Ok(serde_json::from_str(&ask(&AgentSelector { config: None, pid: Some(pid) })?)?)
    }

    /// An agent of an earlier release reports none.
    pub fn configuration(&self) -> Option<&ConfigurationReport> {
        self.plugins.iter().find_map(|report| report.configuration.as_ref())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoAnswer(String);

/// Returns a `Status` as JSON.
pub fn ask(target: &AgentSelector) -> Result<String, NoAnswer> {
    let mut lines = target.ask(&Request::Status, Some(TIMEOUT)).map_err(|failure| NoAnswer(failure.to_string()))?;
    let line = lines.next().ok_or_else(|| NoAnswer("the agent has stopped".into()))?;
    line.map_err(|error| NoAnswer(format!("the agent does not answer: {error}")))
}
