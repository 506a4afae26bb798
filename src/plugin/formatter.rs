//! Formatters: the plugins of `<format>` sections.

use crate::event::{Entries, Event};

/// Turns an event into the bytes that an output writes.
pub trait Formatter: Send {
    /// Appends to `out`. After an error what was appended is removed, and the event goes to `@ERROR`.
    fn format(&mut self, tag: &str, event: Event<'_>, out: &mut Vec<u8>) -> Result<(), String>;

    /// Called before the first event of each batch.
    fn begin_batch(&mut self) {}

    /// Whether each call is a trip to another process, so that the caller should use `prefetch`.
    #[doc(hidden)]
    fn wants_prefetch(&self) -> bool {
        false
    }

    /// Announces the events of the next calls of `format`, in order, so that all are formatted in one trip. The caller
    /// may skip some. An event that was not announced with the same tag, time and record takes a trip of its own.
    #[doc(hidden)]
    fn prefetch(&mut self, _tag: &str, _events: &[Event<'_>]) {}
}

impl dyn Formatter {
    /// Begins a batch in which `entries` will be formatted as they are, and announces them if the formatter wants that.
    pub(crate) fn begin_batch_of(&mut self, tag: &str, entries: &Entries) {
        self.begin_batch();
        if self.wants_prefetch() {
            self.prefetch(tag, &Vec::from_iter(entries.iter()));
        }
    }
}
