//! The output of a `<match>` or `<store>`, together with its `message_matcher`.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Emitter, Pressure, RouteProbe};
use crate::config::matcher::MessageMatcher;
use crate::event::{Batch, Entries, Receipt, Tag};
use crate::metrics::Meter;
use crate::text::BacktrackLimit;

pub struct Store {
    pub output: Emitter,
    /// Without a selector, the output takes all events.
    pub selector: Option<Selector>,
}

/// An output's `message_matcher`.
pub struct Selector {
    pub matcher: Mutex<MessageMatcher>,
    /// Takes the events on which a regex exceeds its backtracking limit. The warning is attributed to `meter`.
    pub rejects: Emitter,
    pub meter: Arc<Meter>,
}

impl Store {
    /// Removes the events that this output selects from `entries`, and returns them.
    pub fn select(&self, tag: &Tag, entries: &mut Entries, receipt: &Receipt, pressure: &mut Pressure) -> Entries {
        let Some(Selector { matcher, rejects, meter }) = &self.selector else { return std::mem::take(entries) };
        let mut undecided = Entries::default();
        let selected = matcher.lock().extract(tag, entries, &mut undecided);
        if !undecided.is_empty() {
            let batch = Batch { tag: tag.clone(), entries: undecided, receipt: receipt.split() };
            rejects.reject_for(meter, batch, BacktrackLimit::REASON, pressure);
        }
        selected
    }

    /// Like `Sink::probe`.
    pub fn probe(&self, tag: &Tag, route: &mut RouteProbe) {
        if self.selector.is_none() {
            return self.output.probe(tag, route);
        }
        route.is_unpredictable = true;
    }

    /// Gives the output its part of a batch, and leaves the rest. Returns how many events it took.
    pub fn take_from(&self, Batch { tag, entries, receipt }: &mut Batch, pressure: &mut Pressure) -> usize {
        let entries = self.select(tag, entries, receipt, pressure);
        let count = entries.count();
        if count > 0 {
            self.output.take(Batch { tag: tag.clone(), entries, receipt: receipt.split() }, pressure);
        }
        count
    }
}
