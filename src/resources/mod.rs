//! What all plugins of an agent compete for: memory, CPU cores, file descriptors, and disk space for large messages.

mod cgroup;
mod cpu;
mod descriptors;
mod forks;
mod jobs;
mod memory;
mod process_stat;
mod sequence;
mod spool;

use std::sync::Arc;

pub use cpu::{CpuPermit, CpuPool, blocking};
pub use descriptors::{CountedDescriptor, Descriptors};
pub use forks::Forks;
pub use jobs::JobQueue;
pub use memory::{Account, MemoryBudget, MemoryShare};
pub use process_stat::{ProcessStat, StatField};
pub use sequence::{Sequence, SequencePlace};
pub use spool::{Spool, SpoolSpace, Spooler};

/// There is one for each agent, and it is kept across a reload.
#[derive(Clone, Default)]
pub struct Resources {
    pub memory: Arc<MemoryBudget>,
    pub cpu: Arc<CpuPool>,
    pub descriptors: Arc<Descriptors>,
    pub spool_space: Arc<SpoolSpace>,
}
