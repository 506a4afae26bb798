//! Counts what a listener's connections hold against the memory budget, and slows their reads when it runs out.
//!
//! While memory is scarce, reads are small. Past the limit, large messages that stay in memory are finished one at a
//! time, since making all of them wait would be a deadlock. The bytes of a waiting connection stay in the kernel or
//! with the sender.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::shared_spool::SharedSpool;
use crate::metrics::report::About;
use crate::metrics::{Counters, Meter};
use crate::resources::{Account, CpuPool, Descriptors, MemoryShare, Resources, Spooler};

/// A connection may always hold this much, so that small messages never wait for large ones.
const FREE_BYTES: usize = 32 << 10;
pub const SMALLEST_READ: usize = 4 << 10;
/// The budget does not signal when memory has been freed.
const RECHECK_INTERVAL: Duration = Duration::from_millis(50);

/// What the connections of one listener share.
pub struct ReadBudget {
    pub account: Arc<Account>,
    pub(super) spool: Arc<SharedSpool>,
    pub(super) descriptors: Arc<Descriptors>,
    cpu: Arc<CpuPool>,
    /// The permit to continue reading while the limit is exceeded. Each listener has its own, so that a slow sender
    /// which holds it does not stop other inputs.
    excess_permit: Arc<Semaphore>,
}

/// One connection's part of a `ReadBudget`.
pub struct BudgetShare {
    pub budget: Arc<ReadBudget>,
    pub memory: MemoryShare,
    /// The bytes of the unfinished message that were in memory at the last read.
    pub message_length: usize,
    excess_permit: Option<OwnedSemaphorePermit>,
}

impl ReadBudget {
    pub fn new(account: Arc<Account>, spooler: Option<Spooler>, resources: &Resources) -> Arc<Self> {
        Arc::new(Self {
            account,
            spool: SharedSpool::new(spooler),
            descriptors: resources.descriptors.clone(),
            cpu: resources.cpu.clone(),
            excess_permit: Arc::new(Semaphore::new(1)),
        })
    }

    /// For a listener that must answer even when the agent's budget and descriptors are used up.
    pub fn separate() -> Arc<Self> {
        let resources = Resources::default();
        let meter = Meter::new(About::internal("listener"), None, Counters::default());
        Self::new(resources.memory.account(&meter), None, &resources)
    }

    pub fn share(self: &Arc<Self>) -> BudgetShare {
        BudgetShare { budget: self.clone(), memory: self.account.share(), message_length: 0, excess_permit: None }
    }

    /// Runs `work`, which reads or writes the spool, off the runtime's threads. If this is cancelled, it has not run.
    pub async fn run_blocking<T>(&self, work: impl FnOnce() -> T) -> T {
        self.cpu.run(work).await
    }

    /// How many bytes a connection should make room for, if memory is too scarce for a large read.
    pub fn read_limit(&self) -> Option<usize> {
        let account = &self.account;
        let is_very_scarce = || account.held() > account.budget.limit() / 8 * 3;
        account.should_spill().then(|| if is_very_scarce() { SMALLEST_READ } else { FREE_BYTES })
    }
}

impl BudgetShare {
    /// Waits until a connection that has this much of a message in memory may read more. May be cancelled and called
    /// again.
    pub async fn wait(&mut self, message_length: usize) {
        let account = &self.budget.account;
        let may_read = || message_length < FREE_BYTES || !account.is_exceeded();
        if message_length < std::mem::replace(&mut self.message_length, message_length) || may_read() {
            self.excess_permit = None;
        }
        if self.excess_permit.is_some() || may_read() {
            return;
        }
        let freed = async {
            while !may_read() {
                tokio::time::sleep(RECHECK_INTERVAL).await;
            }
        };
        tokio::select! {
            biased;
            permit = self.budget.excess_permit.clone().acquire_owned() => self.excess_permit = permit.ok(),
            () = freed => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const MIB: usize = 1 << 20;

    fn may_read(share: &mut BudgetShare, held: usize) -> bool {
        share.memory.set(held);
        share.wait(held).now_or_never().is_some()
    }

    #[tokio::test]
    async fn past_the_limit_one_large_message_and_all_small_ones_go_on() {
        let budget = ReadBudget::separate();
        let [mut first, mut second, mut small] = std::array::from_fn(|_| budget.share());
        assert!(may_read(&mut first, 30 * MIB) && may_read(&mut second, 30 * MIB));
        assert!(may_read(&mut first, 40 * MIB));
        assert!(!may_read(&mut second, 70 * MIB));
        assert!(may_read(&mut small, FREE_BYTES - 1) && may_read(&mut first, 50 * MIB));
        assert!(may_read(&mut first, 0));
        assert!(may_read(&mut second, 70 * MIB));
    }

    #[test]
    fn reads_get_smaller_as_memory_gets_scarce() {
        let budget = ReadBudget::separate();
        let mut share = budget.share();
        let limits = [16, 17, 25].map(|mib| {
            share.memory.set(mib * MIB);
            budget.read_limit()
        });
        assert_eq!(limits, [None, Some(FREE_BYTES), Some(SMALLEST_READ)]);
    }
}
