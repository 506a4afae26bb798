//! One plugin's event counters.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::{Count, Gap};

/// Further gaps between two records of the history are only counted.
const MAX_UNRECORDED_GAPS: usize = 64;

/// A plugin's counters, which `tailfwd status` and the metrics show. Clones add to the same counters.
#[derive(Clone)]
pub struct Counters(Arc<Shared>);

struct Shared {
    counts: [AtomicU64; Count::ALL.len()],
    /// The part of each count that is in the history.
    recorded: [AtomicU64; Count::ALL.len()],
    unrecorded_gaps: Mutex<Vec<Gap>>,
}

impl Default for Counters {
    fn default() -> Self {
        let zeros = || std::array::from_fn(|_| AtomicU64::new(0));
        Self(Arc::new(Shared { counts: zeros(), recorded: zeros(), unrecorded_gaps: Mutex::default() }))
    }
}

impl Counters {
    /// Adds to one counter.
    pub fn add(&self, what: Count, amount: usize) {
        self.0.counts[what as usize].fetch_add(amount as u64, Ordering::Relaxed);
    }

    /// Only the dead-letter folder subtracts: its `Delivered` counts the events that it has stored and not deleted.
    pub(crate) fn subtract(&self, what: Count, amount: usize) {
        let subtract = |count: u64| Some(count.saturating_sub(amount as u64));
        let _ = self.0.counts[what as usize].fetch_update(Ordering::Relaxed, Ordering::Relaxed, subtract);
    }

    /// The value of one counter.
    pub fn get(&self, what: Count) -> u64 {
        self.0.counts[what as usize].load(Ordering::Relaxed)
    }

    /// By how much a counter has grown since the last call.
    pub(crate) fn take_unrecorded(&self, what: Count) -> u64 {
        let count = self.get(what);
        count.saturating_sub(self.0.recorded[what as usize].swap(count, Ordering::Relaxed))
    }

    pub(crate) fn add_gap(&self, gap: Gap) {
        self.add(Count::Gaps, 1);
        match gap.bytes {
            Some(bytes) => self.add(Count::LostBytes, bytes as usize),
            None => self.add(Count::GapsOfUnknownSize, 1),
        }
        let mut gaps = self.0.unrecorded_gaps.lock();
        if gaps.len() < MAX_UNRECORDED_GAPS {
            gaps.push(gap);
        }
    }

    /// The gaps since the last call.
    pub(crate) fn take_gaps(&self) -> Vec<Gap> {
        std::mem::take(&mut self.0.unrecorded_gaps.lock())
    }
}
