//! Bounds the memory that all of a listener's connections hold in unfinished messages.
//!
//! Past an eighth of the bound, large messages are finished a few at a time, and past the bound one at a time. Making
//! all of them wait would be a deadlock. The bytes of a waiting connection stay in the kernel or with the sender.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A connection may always hold this much, so that small messages never wait for large ones.
const FREE_BYTES: usize = 32 << 10;
/// Enough that a few slow senders do not hold up the rest.
const READ_PERMITS: usize = 16;

pub struct ReadBudget {
    limit: usize,
    held: AtomicUsize,
    /// The permits to read a large message while memory is scarce.
    read_permits: Arc<Semaphore>,
    /// The single permit to continue reading while the limit is exceeded.
    excess_permit: Arc<Semaphore>,
}

/// One connection's part of a `ReadBudget`.
pub struct BudgetShare {
    read_budget: Arc<ReadBudget>,
    held: usize,
    read_permit: Option<OwnedSemaphorePermit>,
    /// To avoid a deadlock, a connection acquires this only while it holds a read permit, and never the other way
    /// round.
    excess_permit: Option<OwnedSemaphorePermit>,
}

impl ReadBudget {
    pub fn new(limit: usize) -> Arc<Self> {
        let read_permits = Arc::new(Semaphore::new(READ_PERMITS));
        let excess_permit = Arc::new(Semaphore::new(1));
        Arc::new(Self { limit, held: AtomicUsize::new(0), read_permits, excess_permit })
    }

    fn is_scarce(&self) -> bool {
        self.held.load(Ordering::Relaxed) > self.limit / 8
    }

    fn is_exceeded(&self) -> bool {
        self.held.load(Ordering::Relaxed) > self.limit
    }

    pub fn share(self: &Arc<Self>) -> BudgetShare {
        BudgetShare { read_budget: Arc::clone(self), held: 0, read_permit: None, excess_permit: None }
    }
}

impl BudgetShare {
    /// Records how many bytes the connection holds now.
    pub fn set_usage(&mut self, bytes: usize) {
        if bytes < self.held {
            self.release_permits();
        }
        self.read_budget.held.fetch_add(bytes.wrapping_sub(self.held), Ordering::Relaxed);
        self.held = bytes;
    }

    /// Waits until the connection may read more. May be cancelled and called again.
    pub async fn wait(&mut self) {
        let read_budget = &self.read_budget;
        if self.held >= FREE_BYTES
            && self.read_permit.is_none()
            && self.excess_permit.is_none()
            && read_budget.is_scarce()
        {
            self.read_permit = Arc::clone(&read_budget.read_permits).acquire_owned().await.ok();
        }
        if self.read_permit.is_some() && self.excess_permit.is_none() && read_budget.is_exceeded() {
            self.excess_permit = Arc::clone(&read_budget.excess_permit).acquire_owned().await.ok();
        }
        if !read_budget.is_scarce() {
            self.release_permits();
        } else if !read_budget.is_exceeded() {
            self.excess_permit = None;
        }
    }

    /// Called for a paused connection. It keeps `excess_permit`, or one connection after another would exceed the
    /// limit.
    pub fn release_read_permit(&mut self) {
        self.read_permit = None;
    }

    fn release_permits(&mut self) {
        self.read_permit = None;
        self.excess_permit = None;
    }

    /// How many more bytes the connection should make room for, if memory is too scarce for a large read.
    pub fn read_limit(&self) -> Option<usize> {
        let is_limited = self.held < FREE_BYTES && self.read_budget.is_scarce();
        is_limited.then(|| FREE_BYTES - self.held)
    }
}

impl Drop for BudgetShare {
    fn drop(&mut self) {
        self.set_usage(0);
    }
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Waker};

    use super::*;

    fn may_read(share: &mut BudgetShare, held: usize) -> bool {
        share.set_usage(held);
        std::pin::pin!(share.wait()).poll(&mut Context::from_waker(Waker::noop())).is_ready()
    }

    #[test]
    fn past_the_limit_one_large_message_and_all_small_ones_go_on() {
        let read_budget = ReadBudget::new(10 * FREE_BYTES);
        let [mut first, mut second, mut small] = std::array::from_fn(|_| read_budget.share());
        assert!(may_read(&mut first, 5 * FREE_BYTES) && may_read(&mut second, 5 * FREE_BYTES));
        assert!(may_read(&mut first, 6 * FREE_BYTES));
        assert!(!may_read(&mut second, 11 * FREE_BYTES));
        assert!(may_read(&mut small, FREE_BYTES - 1) && may_read(&mut first, 7 * FREE_BYTES));
        first.release_read_permit();
        assert!(!may_read(&mut second, 11 * FREE_BYTES) && may_read(&mut first, 8 * FREE_BYTES));
        drop(first);
        assert!(may_read(&mut second, 11 * FREE_BYTES));
    }

    #[test]
    fn when_memory_is_scarce_large_messages_need_a_permit_and_reads_are_small() {
        let read_budget = ReadBudget::new(800 * FREE_BYTES);
        let mut large: Vec<_> = (0..READ_PERMITS).map(|_| read_budget.share()).collect();
        let mut late = read_budget.share();
        assert!(may_read(&mut late, 1) && late.read_limit().is_none());
        large[0].set_usage(100 * FREE_BYTES);
        assert!(large.iter_mut().all(|share| may_read(share, share.held + 10 * FREE_BYTES)));
        assert!(may_read(&mut late, 1) && late.read_limit() == Some(FREE_BYTES - 1));
        assert!(!may_read(&mut late, FREE_BYTES));
        large[0].set_usage(0);
        assert!(may_read(&mut late, FREE_BYTES) && late.read_limit().is_none());
    }
}
