//! Bounds the memory that all of a listener's connections hold in unfinished messages.
//!
//! Past the bound, large messages are finished one at a time. Making all of them wait would be a deadlock.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A connection may always hold this much, so that small messages never wait for large ones.
const FREE_BYTES: usize = 128 << 10;

pub struct Allowance {
    limit: usize,
    held: AtomicUsize,
    overdraft: Arc<Semaphore>,
}

/// One connection's part of an allowance.
pub struct Share {
    allowance: Arc<Allowance>,
    held: usize,
    overdraft: Option<OwnedSemaphorePermit>,
}

impl Allowance {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, held: AtomicUsize::new(0), overdraft: Arc::new(Semaphore::new(1)) })
    }

    pub fn share(self: &Arc<Self>) -> Share {
        Share { allowance: Arc::clone(self), held: 0, overdraft: None }
    }
}

impl Share {
    /// Notes what the connection holds now.
    pub fn hold(&mut self, bytes: usize) {
        if bytes < self.held {
            self.overdraft = None;
        }
        self.allowance.held.fetch_add(bytes.wrapping_sub(self.held), Ordering::Relaxed);
        self.held = bytes;
    }

    /// Waits until the connection may read more. May be cancelled and called again.
    pub async fn wait(&mut self) {
        let is_over = |allowance: &Allowance| allowance.held.load(Ordering::Relaxed) > allowance.limit;
        if self.held > FREE_BYTES && self.overdraft.is_none() && is_over(&self.allowance) {
            self.overdraft = Arc::clone(&self.allowance.overdraft).acquire_owned().await.ok();
        }
        if self.overdraft.is_some() && !is_over(&self.allowance) {
            self.overdraft = None;
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.hold(0);
    }
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Waker};

    use super::*;

    fn may_read(share: &mut Share, held: usize) -> bool {
        share.hold(held);
        std::pin::pin!(share.wait()).poll(&mut Context::from_waker(Waker::noop())).is_ready()
    }

    #[test]
    fn past_the_limit_one_large_message_and_all_small_ones_go_on() {
        let allowance = Allowance::new(10 * FREE_BYTES);
        let [mut first, mut second, mut small] = std::array::from_fn(|_| allowance.share());
        assert!(may_read(&mut first, 5 * FREE_BYTES) && may_read(&mut second, 5 * FREE_BYTES));
        assert!(may_read(&mut first, 6 * FREE_BYTES));
        assert!(!may_read(&mut second, 11 * FREE_BYTES));
        assert!(may_read(&mut small, FREE_BYTES) && may_read(&mut first, 7 * FREE_BYTES));
        drop(first);
        assert!(may_read(&mut second, 11 * FREE_BYTES));
    }
}
