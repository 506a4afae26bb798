//! One plugin's event counters.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Count;

/// A plugin's counters, which `tailfwd status` and the metrics show. Clones add to the same counters.
#[derive(Clone)]
pub struct Counters(Arc<[AtomicU64; Count::ALL.len()]>);

impl Default for Counters {
    fn default() -> Self {
        Self(Arc::new(std::array::from_fn(|_| AtomicU64::new(0))))
    }
}

impl Counters {
    /// Adds to one counter.
    pub fn add(&self, what: Count, amount: usize) {
        self.0[what as usize].fetch_add(amount as u64, Ordering::Relaxed);
    }

    /// Only the dead-letter folder subtracts: its `Delivered` counts the events that it has stored and not deleted.
    pub(crate) fn subtract(&self, what: Count, amount: usize) {
        let subtract = |count: u64| Some(count.saturating_sub(amount as u64));
        let _ = self.0[what as usize].fetch_update(Ordering::Relaxed, Ordering::Relaxed, subtract);
    }

    /// The value of one counter.
    pub fn get(&self, what: Count) -> u64 {
        self.0[what as usize].load(Ordering::Relaxed)
    }
}
