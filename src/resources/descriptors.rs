//! Divides the process's file descriptors among open logs, accepted connections and spools.
//!
//! A reserve is left to everything that is not counted: buffers, outputs, state files and the monitoring ports. Without
//! it, connections that wait for a full buffer could take the descriptors that its output needs to empty it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{Resource, getrlimit};

const MIN_RESERVE: usize = 64;

pub struct Descriptors {
    limit: usize,
    logs: AtomicUsize,
    /// Connections and spools.
    network: AtomicUsize,
}

/// Counts one descriptor until it is dropped.
pub struct CountedDescriptor {
    descriptors: Arc<Descriptors>,
    is_log: bool,
}

impl Default for Descriptors {
    fn default() -> Self {
        Self::new(getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize))
    }
}

impl Descriptors {
    pub fn new(limit: usize) -> Self {
        Self { limit, logs: 0.into(), network: 0.into() }
    }

    pub fn count_log(self: &Arc<Self>) -> CountedDescriptor {
        self.logs.fetch_add(1, Relaxed);
        CountedDescriptor { descriptors: self.clone(), is_log: true }
    }

    /// Counts a connection or a spool.
    pub fn count_network(self: &Arc<Self>) -> CountedDescriptor {
        self.network.fetch_add(1, Relaxed);
        CountedDescriptor { descriptors: self.clone(), is_log: false }
    }

    pub fn open_logs(&self) -> usize {
        self.logs.load(Relaxed)
    }

    /// How many logs may be open. It leaves room for new logs to exceed it by a quarter.
    pub fn log_limit(&self) -> usize {
        (self.limit / 2).min(self.shared().saturating_sub(self.network.load(Relaxed)) / 5 * 4)
    }

    pub fn has_room_for_spool(&self) -> bool {
        self.free_for_network() > 0
    }

    /// Whether a listener that has `open` connections may accept another. The last descriptors are kept for spools and
    /// for listeners with few connections, so that one listener cannot shut out the others.
    pub fn has_room_for_connection(&self, open: usize) -> bool {
        self.free_for_network() > open.min(self.margin())
    }

    /// Whether busy listeners are about to stop accepting.
    pub fn are_scarce(&self) -> bool {
        self.free_for_network() <= 2 * self.margin()
    }

    /// Logs always keep a margin, even while none is open.
    fn free_for_network(&self) -> usize {
        self.shared().saturating_sub(self.open_logs().max(self.margin()) + self.network.load(Relaxed))
    }

    fn shared(&self) -> usize {
        self.limit - (self.limit / 8).max(MIN_RESERVE).min(self.limit / 2)
    }

    fn margin(&self) -> usize {
        self.limit / 16
    }
}

impl Drop for CountedDescriptor {
    fn drop(&mut self) {
        let count = if self.is_log { &self.descriptors.logs } else { &self.descriptors.network };
        count.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill_listener(descriptors: &Arc<Descriptors>) -> Vec<CountedDescriptor> {
        (0..).map_while(|open| descriptors.has_room_for_connection(open).then(|| descriptors.count_network())).collect()
    }

    #[test]
    fn a_full_listener_leaves_descriptors_to_outputs_logs_spools_and_other_listeners() {
        let descriptors = Arc::new(Descriptors::new(1024));
        assert_eq!(descriptors.log_limit(), 512);
        let first = fill_listener(&descriptors);
        let second = fill_listener(&descriptors);
        assert_eq!([first.len(), second.len(), descriptors.log_limit()], [768, 32, 76]);
        assert!(descriptors.are_scarce() && descriptors.has_room_for_spool());
        drop(first);
        assert!(!descriptors.are_scarce());
    }

    #[test]
    fn open_logs_count_against_listeners() {
        let descriptors = Arc::new(Descriptors::new(1024));
        let _logs = Vec::from_iter((0..500).map(|_| descriptors.count_log()));
        assert_eq!(fill_listener(&descriptors).len(), 332);
    }
}
