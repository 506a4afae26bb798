//! Counts the open logs of all sources against their part of the agent's file descriptors.

use std::sync::Arc;

use crate::disk::File;
use crate::resources::{self, CountedDescriptor};

pub struct Descriptors {
    agent: Arc<resources::Descriptors>,
    max_logs: usize,
}

impl Descriptors {
    /// A count of its own, with a fixed limit.
    #[cfg(test)]
    pub fn new(max_logs: usize) -> Arc<Self> {
        Arc::new(Self { agent: Arc::new(resources::Descriptors::new(usize::MAX)), max_logs })
    }

    pub fn within(agent: Arc<resources::Descriptors>) -> Arc<Self> {
        Arc::new(Self { agent, max_logs: usize::MAX })
    }

    /// New logs may exceed the limit by a quarter, since they are the most likely to be deleted soon.
    pub fn are_exhausted(&self, is_new_log: bool) -> bool {
        let limit = self.limit();
        self.agent.open_logs() > limit + if is_new_log { limit / 4 } else { 0 }
    }

    pub fn are_scarce(&self) -> bool {
        let limit = self.limit();
        self.agent.open_logs() > limit - limit / 4
    }

    pub fn hold(&self, file: Arc<dyn File>) -> CountedFile {
        CountedFile { file, _descriptor: self.agent.count_log() }
    }

    fn limit(&self) -> usize {
        self.agent.log_limit().min(self.max_logs)
    }
}

/// An open log, which counts against the limit.
pub struct CountedFile {
    pub file: Arc<dyn File>,
    _descriptor: CountedDescriptor,
}
