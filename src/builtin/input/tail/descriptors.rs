//! Counts the open logs of all sources against a limit on file descriptors.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::disk::File;

pub struct Descriptors {
    limit: usize,
    open: AtomicUsize,
}

impl Descriptors {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, open: AtomicUsize::new(0) })
    }

    /// New logs may exceed the limit by a quarter, since they are the most likely to be deleted soon.
    pub fn are_exhausted(&self, is_new_log: bool) -> bool {
        self.open.load(Ordering::Relaxed) > self.limit.saturating_add(if is_new_log { self.limit / 4 } else { 0 })
    }

    pub fn are_scarce(&self) -> bool {
        self.open.load(Ordering::Relaxed) > self.limit - self.limit / 4
    }

    pub fn hold(self: &Arc<Self>, file: Arc<dyn File>) -> CountedFile {
        self.open.fetch_add(1, Ordering::Relaxed);
        CountedFile { file, descriptors: Arc::clone(self) }
    }
}

/// An open log, which counts against the limit.
pub struct CountedFile {
    pub file: Arc<dyn File>,
    descriptors: Arc<Descriptors>,
}

impl Drop for CountedFile {
    fn drop(&mut self) {
        self.descriptors.open.fetch_sub(1, Ordering::Relaxed);
    }
}
