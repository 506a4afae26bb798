//! Bounds the memory that all of a listener's connections hold in unfinished messages.
//!
//! Past an eighth of the bound, large messages are finished a few at a time, and past the bound one at a time. Making
//! all of them wait would be a deadlock. What waits stays in the kernel, or with its sender.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A connection may always hold this much, so that small messages never wait for large ones.
const FREE_BYTES: usize = 32 << 10;
/// Enough that a few slow senders do not hold up the rest.
const TURNS: usize = 16;

pub struct Allowance {
    limit: usize,
    held: AtomicUsize,
    turns: Arc<Semaphore>,
    overdraft: Arc<Semaphore>,
}

/// One connection's part of an allowance.
pub struct Share {
    allowance: Arc<Allowance>,
    held: usize,
    turn: Option<OwnedSemaphorePermit>,
    /// Asked for only with a turn. Its holder asks for no turn, or the two could wait for each other.
    overdraft: Option<OwnedSemaphorePermit>,
}

impl Allowance {
    pub fn new(limit: usize) -> Arc<Self> {
        let [turns, overdraft] = [TURNS, 1].map(|permits| Arc::new(Semaphore::new(permits)));
        Arc::new(Self { limit, held: AtomicUsize::new(0), turns, overdraft })
    }

    fn is_crowded(&self) -> bool {
        self.held.load(Ordering::Relaxed) > self.limit / 8
    }

    fn is_over(&self) -> bool {
        self.held.load(Ordering::Relaxed) > self.limit
    }

    pub fn share(self: &Arc<Self>) -> Share {
        Share { allowance: Arc::clone(self), held: 0, turn: None, overdraft: None }
    }
}

impl Share {
    /// Notes what the connection holds now.
    pub fn hold(&mut self, bytes: usize) {
        if bytes < self.held {
            self.give_way();
        }
        self.allowance.held.fetch_add(bytes.wrapping_sub(self.held), Ordering::Relaxed);
        self.held = bytes;
    }

    /// Waits until the connection may read more. May be cancelled and called again.
    pub async fn wait(&mut self) {
        let allowance = &self.allowance;
        if self.held >= FREE_BYTES && self.turn.is_none() && self.overdraft.is_none() && allowance.is_crowded() {
            self.turn = Arc::clone(&allowance.turns).acquire_owned().await.ok();
        }
        if self.turn.is_some() && self.overdraft.is_none() && allowance.is_over() {
            self.overdraft = Arc::clone(&allowance.overdraft).acquire_owned().await.ok();
        }
        if !allowance.is_crowded() {
            self.give_way();
        } else if !allowance.is_over() {
            self.overdraft = None;
        }
    }

    /// For a connection that is paused. It keeps an overdraft, or one connection after another would go over the limit.
    pub fn give_up_turn(&mut self) {
        self.turn = None;
    }

    fn give_way(&mut self) {
        (self.turn, self.overdraft) = (None, None);
    }

    /// How many more bytes the connection should make room for, if memory is too scarce for a large read.
    pub fn ration(&self) -> Option<usize> {
        let is_rationed = self.held < FREE_BYTES && self.allowance.is_crowded();
        is_rationed.then(|| FREE_BYTES - self.held)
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
        assert!(may_read(&mut small, FREE_BYTES - 1) && may_read(&mut first, 7 * FREE_BYTES));
        first.give_up_turn();
        assert!(!may_read(&mut second, 11 * FREE_BYTES) && may_read(&mut first, 8 * FREE_BYTES));
        drop(first);
        assert!(may_read(&mut second, 11 * FREE_BYTES));
    }

    #[test]
    fn in_a_crowd_large_messages_take_turns_and_reads_are_small() {
        let allowance = Allowance::new(800 * FREE_BYTES);
        let mut large: Vec<_> = (0..TURNS).map(|_| allowance.share()).collect();
        let mut late = allowance.share();
        assert!(may_read(&mut late, 1) && late.ration().is_none());
        large[0].hold(100 * FREE_BYTES);
        assert!(large.iter_mut().all(|share| may_read(share, share.held + 10 * FREE_BYTES)));
        assert!(may_read(&mut late, 1) && late.ration() == Some(FREE_BYTES - 1));
        assert!(!may_read(&mut late, FREE_BYTES));
        large[0].hold(0);
        assert!(may_read(&mut late, FREE_BYTES) && late.ration().is_none());
    }
}
