//! An output, and which events it is for.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Emitter, Host, Pressure};
use crate::config::matcher::MessageMatcher;
use crate::config::{self, Section};
use crate::event::{Batch, Entries, Receipt, Tag};
use crate::metrics::Meter;
use crate::text::GaveUp;

pub struct Store {
    pub output: Emitter,
    /// Without one, all events are for it.
    pub selector: Option<Selector>,
}

/// An output's `message_matcher`.
pub struct Selector {
    pub matcher: Mutex<MessageMatcher>,
    /// Takes the events on which a regex gives up, with a warning that is booked to `meter`.
    pub rejects: Emitter,
    pub meter: Arc<Meter>,
}

impl Selector {
    pub fn read(section: &Section, meter: &Arc<Meter>, host: &dyn Host) -> Result<Option<Self>, config::Error> {
        let selector = |matcher| Self { matcher: Mutex::new(matcher), rejects: host.rejects(), meter: meter.clone() };
        Ok(MessageMatcher::read(section)?.map(selector))
    }
}

impl Store {
    /// Takes out the events that are for this output.
    pub fn select(&self, tag: &Tag, entries: &mut Entries, receipt: &Receipt, pressure: &mut Pressure) -> Entries {
        let Some(Selector { matcher, rejects, meter }) = &self.selector else { return std::mem::take(entries) };
        let mut undecided = Entries::default();
        let selected = matcher.lock().extract(tag, entries, &mut undecided);
        if !undecided.is_empty() {
            let batch = Batch { tag: tag.clone(), entries: undecided, receipt: receipt.split() };
            rejects.reject_for(meter, batch, GaveUp::REASON, pressure);
        }
        selected
    }

    /// Gives the output its part of a batch, and leaves the rest. Returns how many events that were.
    pub fn take_from(&self, Batch { tag, entries, receipt }: &mut Batch, pressure: &mut Pressure) -> usize {
        let entries = self.select(tag, entries, receipt, pressure);
        let count = entries.count();
        if count > 0 {
            self.output.take(Batch { tag: tag.clone(), entries, receipt: receipt.split() }, pressure);
        }
        count
    }
}
