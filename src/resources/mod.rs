//! What all plugins of an agent compete for: memory, CPU cores, and disk space for messages that do not fit in memory.

mod cgroup;
mod cpu;
mod forks;
mod memory;
mod spool;

use std::sync::Arc;

pub use cpu::{CpuPermit, CpuPool, blocking};
pub use forks::Forks;
pub use memory::{Account, MemoryBudget, MemoryShare};
pub use spool::{Spool, SpoolSpace, Spooler};

/// There is one for each agent, and it is kept across a reload.
#[derive(Clone, Default)]
pub struct Resources {
    pub memory: Arc<MemoryBudget>,
    pub cpu: Arc<CpuPool>,
    pub spool_space: Arc<SpoolSpace>,
}
