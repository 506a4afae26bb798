//! The memory budget: one limit on the event data that all plugins hold together.
//!
//! Each plugin that holds events has an `Account`. Past half the limit, the largest holders spill: they move their data
//! to disk. Past the limit, which takes a disk that is slow or fails, their sources get backpressure. A holder may
//! always have its floor, so that one route whose data cannot go anywhere does not stop the others.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::cgroup;
use crate::event::Block;
use crate::metrics::Meter;

const DEFAULT_LIMIT: usize = 64 << 20;
const FLOORS: std::ops::RangeInclusive<usize> = 4 << 10..=4 << 20;
/// An event is never split, so even a small budget has to admit a large one.
const MIN_LARGEST_EVENT: usize = 32 << 20;

pub struct MemoryBudget {
    limit: AtomicUsize,
    used: AtomicUsize,
    accounts: AtomicUsize,
    /// The accounts that can be asked to spill.
    spillers: Mutex<Vec<Weak<Account>>>,
    oversize_permit: Arc<Semaphore>,
}

impl Default for MemoryBudget {
    fn default() -> Self {
        Self::new(DEFAULT_LIMIT)
    }
}

impl MemoryBudget {
    pub const MIN_LIMIT: usize = 4 << 20;

    pub fn new(limit: usize) -> Self {
        Self {
            limit: limit.into(),
            used: AtomicUsize::new(0),
            accounts: AtomicUsize::new(0),
            spillers: Mutex::default(),
            oversize_permit: Arc::new(Semaphore::new(1)),
        }
    }

    /// The limit if the configuration sets none.
    pub fn default_limit() -> usize {
        let quarter = cgroup::memory_limit().map_or(u64::MAX, |limit| limit / 4);
        quarter.clamp(Self::MIN_LIMIT as u64, DEFAULT_LIMIT as u64) as usize
    }

    pub fn set_limit(&self, limit: usize) {
        self.limit.store(limit, Relaxed);
        Block::limit_spare(limit / 4);
    }

    pub fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// The size of the largest single event that a network input accepts.
    pub fn largest_event(&self) -> usize {
        (self.limit() / 2).max(MIN_LARGEST_EVENT)
    }

    /// Waits for the only permit to hold something that is too large for the budget and cannot be split or spilled.
    pub async fn oversize_permit(&self) -> Option<OwnedSemaphorePermit> {
        self.oversize_permit.clone().acquire_owned().await.ok()
    }

    /// Opens an account, whose usage appears in the reports of `meter`.
    pub fn account(self: &Arc<Self>, meter: &Meter) -> Arc<Account> {
        self.accounts.fetch_add(1, Relaxed);
        let account = Arc::new(Account {
            budget: self.clone(),
            held: AtomicUsize::new(0),
            spill_waker: OnceLock::new(),
            is_asked_to_spill: AtomicBool::new(false),
        });
        let probed = Arc::downgrade(&account);
        meter.add_probe(move |report| {
            *report.memory_bytes.get_or_insert(0) += probed.upgrade().map_or(0, |account| account.held() as u64);
        });
        account
    }

    /// All floors together are at most a quarter of the limit, unless there are thousands of accounts.
    fn floor(&self) -> usize {
        (self.limit() / 4 / self.accounts.load(Relaxed).max(1)).clamp(*FLOORS.start(), *FLOORS.end())
    }

    fn is_scarce(&self) -> bool {
        self.used() > self.limit() / 2
    }

    /// Asks the largest holder to spill, unless those that were asked already will free enough.
    fn ask_largest_to_spill(&self) {
        let spillers = Vec::from_iter(self.spillers.lock().iter().filter_map(Weak::upgrade));
        let (asked, others): (Vec<_>, Vec<_>) = spillers.into_iter().partition(|account| account.is_asked_to_spill());
        let being_freed: usize = asked.iter().map(|account| account.held()).sum();
        if self.used().saturating_sub(being_freed) > self.limit() / 2
            && let Some(largest) = others.iter().max_by_key(|account| account.held())
            && largest.held() > self.floor()
        {
            largest.is_asked_to_spill.store(true, Relaxed);
            largest.spill_waker.get().into_iter().for_each(Waker::wake_by_ref);
        }
    }
}

/// One plugin's part of the budget.
pub struct Account {
    pub budget: Arc<MemoryBudget>,
    held: AtomicUsize,
    spill_waker: OnceLock<Waker>,
    is_asked_to_spill: AtomicBool,
}

impl Account {
    /// A handle with which one buffer, connection or request records what it holds.
    pub fn share(self: &Arc<Self>) -> MemoryShare {
        MemoryShare { account: self.clone(), bytes: 0 }
    }

    pub fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    /// For a holder that spills when it is asked to. Any holder's growth may call `waker`, so it must take no lock that
    /// is held while a share changes.
    pub fn wake_to_spill(self: &Arc<Self>, waker: Waker) {
        self.spill_waker.get_or_init(|| waker);
        let mut spillers = self.budget.spillers.lock();
        spillers.retain(|account| account.strong_count() > 0);
        spillers.push(Arc::downgrade(self));
    }

    /// True from the call of the waker until enough has been freed.
    pub fn is_asked_to_spill(&self) -> bool {
        self.is_asked_to_spill.load(Relaxed)
    }

    /// For a holder that checks each time it grows: whether further data should go to disk.
    pub fn should_spill(&self) -> bool {
        self.is_over_floor() && (self.budget.is_scarce() || self.held() > self.budget.limit() / 4)
    }

    /// Whether the holder must take no more data into memory.
    pub fn is_exceeded(&self) -> bool {
        self.budget.used() > self.budget.limit() && self.is_over_floor()
    }

    fn is_over_floor(&self) -> bool {
        self.held() > self.budget.floor()
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.budget.accounts.fetch_sub(1, Relaxed);
    }
}

/// Bytes that count against an account until this is dropped.
pub struct MemoryShare {
    pub account: Arc<Account>,
    bytes: usize,
}

impl MemoryShare {
    pub fn set(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes == before {
            return;
        }
        let account = &self.account;
        account.held.fetch_add(bytes.wrapping_sub(before), Relaxed);
        account.budget.used.fetch_add(bytes.wrapping_sub(before), Relaxed);
        if bytes > before && account.budget.is_scarce() {
            account.budget.ask_largest_to_spill();
        } else if bytes < before && !(account.budget.is_scarce() && account.is_over_floor()) {
            account.is_asked_to_spill.store(false, Relaxed);
        }
    }
}

impl Drop for MemoryShare {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::Counters;
    use crate::metrics::report::About;

    const MIB: usize = 1 << 20;

    fn spiller(budget: &Arc<MemoryBudget>) -> (MemoryShare, Arc<Meter>) {
        let meter = Meter::new(About::internal("test"), None, Counters::default());
        let account = budget.account(&meter);
        account.wake_to_spill(Waker::noop().clone());
        (account.share(), meter)
    }

    #[test]
    fn past_half_the_limit_only_the_largest_holder_is_asked_to_spill() {
        let budget = Arc::default();
        let (mut large, meter) = spiller(&budget);
        let (mut small, _) = spiller(&budget);
        large.set(24 * MIB);
        small.set(8 * MIB);
        assert!(!large.account.is_asked_to_spill());
        small.set(9 * MIB);
        small.set(10 * MIB);
        assert!(large.account.is_asked_to_spill() && !small.account.is_asked_to_spill());
        assert_eq!(meter.report().memory_bytes, Some(24 << 20));
        large.set(MIB);
        assert!(!large.account.is_asked_to_spill());
        drop((large, small));
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn a_holder_that_cannot_spill_leaves_the_others_their_floor() {
        let budget = Arc::default();
        let (mut stuck, _) = spiller(&budget);
        let (mut healthy, _) = spiller(&budget);
        stuck.set(65 * MIB);
        healthy.set(4 * MIB);
        assert!(stuck.account.is_exceeded());
        assert!(!healthy.account.is_exceeded() && !healthy.account.should_spill());
        healthy.set(5 * MIB);
        assert!(healthy.account.is_exceeded());
    }
}
