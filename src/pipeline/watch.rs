//! Shows `tailfwd tap` and `tailfwd try` the events on their way. With nobody watching, it costs one load for a batch.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::event::Entries;

static WATCHERS: Mutex<Vec<Weak<dyn Watcher>>> = Mutex::new(Vec::new());
static IS_WATCHED: AtomicBool = AtomicBool::new(false);
static IS_REHEARSAL: AtomicBool = AtomicBool::new(false);

/// It happens at the current meter's plugin.
#[derive(Clone, Copy)]
pub enum Step<'a> {
    Read(&'a Entries),
    /// What a filter passes on.
    Filtered(&'a Entries),
    /// What an output is given.
    Taken(&'a Entries),
    Unmatched(&'a Entries),
    /// Only in a rehearsal: what a chunk would hold, as text or as entries.
    Chunked {
        bytes: &'a [u8],
        is_formatted: bool,
    },
    /// Only in a rehearsal.
    Note(&'a str),
}

pub trait Watcher: Send + Sync {
    /// Called on the events' own thread, so it must not wait.
    fn see(&self, tag: &str, step: Step<'_>);
}

/// It watches for as long as it lives.
pub fn add(watcher: Weak<dyn Watcher>) {
    let mut watchers = WATCHERS.lock();
    watchers.push(watcher);
    IS_WATCHED.store(true, Ordering::Relaxed);
}

#[inline]
pub fn show(tag: &str, step: Step<'_>) {
    if IS_WATCHED.load(Ordering::Relaxed) {
        show_to_all(tag, step);
    }
}

#[cold]
fn show_to_all(tag: &str, step: Step<'_>) {
    let mut watchers = WATCHERS.lock();
    watchers.retain(|watcher| watcher.strong_count() > 0);
    IS_WATCHED.store(!watchers.is_empty(), Ordering::Relaxed);
    let alive: Vec<Arc<dyn Watcher>> = watchers.iter().filter_map(Weak::upgrade).collect();
    drop(watchers);
    alive.iter().for_each(|watcher| watcher.see(tag, step));
}

/// From now on no warning is held back, and plugins explain themselves whatever that costs.
pub fn begin_rehearsal() {
    IS_REHEARSAL.store(true, Ordering::Relaxed);
    crate::metrics::show_all_warnings();
}

pub fn is_rehearsal() -> bool {
    IS_REHEARSAL.load(Ordering::Relaxed)
}
