//! What all plugins of an agent compete for: memory, CPU cores, and disk space for messages that do not fit in memory.

mod cgroup;
mod cpu;
mod forks;
mod jobs;
mod memory;
mod sequence;
mod spool;

use std::sync::Arc;

pub use cpu::{CpuPermit, CpuPool, blocking};
pub use forks::Forks;
pub use jobs::JobQueue;
pub use memory::{Account, MemoryBudget, MemoryShare};
pub use sequence::{Sequence, SequencePlace};
pub use spool::{Spool, SpoolSpace, Spooler};

/// There is one for each agent, and it is kept across a reload.
#[derive(Clone, Default)]
pub struct Resources {
    pub memory: Arc<MemoryBudget>,
    pub cpu: Arc<CpuPool>,
    pub spool_space: Arc<SpoolSpace>,
}
