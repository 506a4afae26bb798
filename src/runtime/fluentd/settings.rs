//! What a configuration says about its Fluentd.

use std::time::Duration;

use crate::config::{Size, Snippet};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How long the process, or a parser, filter or formatter, may make no progress.
    pub timeout: Duration,
    /// The same for an output.
    pub write_timeout: Duration,
    /// The most resident memory. The default depends on whether Fluentd keeps buffers.
    pub memory: Option<Size>,
}

impl Default for Limits {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(30), write_timeout: Duration::from_secs(300), memory: None }
    }
}

/// What a pipeline tells its Fluentd.
#[derive(Default)]
pub struct Settings {
    pub limits: Limits,
    /// The body of Fluentd's `<system>` section.
    pub system: String,
    pub labels: Vec<String>,
    /// The configuration's embedded Ruby. Each process evaluates it again, since plugins may use what it defines.
    pub snippets: Vec<Snippet>,
}
