//! Shows events to `tailfwd tap` and `tailfwd try` at each step. Unwatched, a batch costs one atomic load.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::event::Entries;
use crate::metrics::Meter;
use crate::metrics::dead_letters::DeadLetterReason;

#[derive(Clone, Copy)]
pub enum Step<'a> {
    /// A source emits these events.
    Read(&'a Entries),
    /// A source sends these to `@ERROR`, such as the lines on which its parser has failed.
    SourceRejected(&'a Entries),
    /// A filter passes them on.
    Filtered(&'a Entries),
    /// An output takes them. `is_last_match` is false for a `<store>`, and for a `<match>` that only passes them on.
    Taken { entries: &'a Entries, is_last_match: bool },
    /// No `<match>` takes them.
    Unmatched(&'a Entries),
    /// Only for `tailfwd try`: what a chunk would hold, as text or as entries.
    Chunked { bytes: &'a [u8], is_formatted: bool },
    /// Only for `tailfwd try`: they would be kept as dead letters.
    DeadLetters { entries: &'a Entries, reason: DeadLetterReason },
}

pub trait Watcher: Send + Sync {
    /// Called on the thread that routes the events, so it must not wait.
    fn see(&self, plugin: &Meter, tag: &str, step: Step<'_>);
}

#[derive(Default)]
pub struct Watchers {
    list: Mutex<Vec<Weak<dyn Watcher>>>,
    has_any: AtomicBool,
}

impl Watchers {
    /// The watcher sees events until it is dropped.
    pub fn add(&self, watcher: Weak<dyn Watcher>) {
        let mut list = self.list.lock();
        list.push(watcher);
        self.has_any.store(true, Ordering::Relaxed);
    }

    pub fn are_watching(&self) -> bool {
        self.has_any.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn show(&self, plugin: &Meter, tag: &str, step: Step<'_>) {
        if self.are_watching() {
            self.alive().iter().for_each(|watcher| watcher.see(plugin, tag, step));
        }
    }

    #[cold]
    fn alive(&self) -> Vec<Arc<dyn Watcher>> {
        let mut list = self.list.lock();
        list.retain(|watcher| watcher.strong_count() > 0);
        self.has_any.store(!list.is_empty(), Ordering::Relaxed);
        list.iter().filter_map(Weak::upgrade).collect()
    }
}
