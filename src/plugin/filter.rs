//! Filters: the plugins of `<filter>` sections, and their results.

use std::sync::Arc;
use std::time::Duration;

use super::{Emitter, Gate, Pressure};
use crate::event::{Batch, Entries, Event, Raw, Receipt, Tag, Value};
use crate::ruby;

/// Decides what becomes of the events on their way to a `<match>`. Its calls must not block.
pub trait Filter: Send {
    /// Adds the events that pass to `out.entries`. One batch may come in several calls, with the same `out`.
    fn filter(&mut self, tag: &Tag, entries: &Entries, out: &mut Filtered);

    /// Returns a filter that gives the same results as this one, so that several cores can filter batches at once. Only
    /// a filter that keeps nothing from one event to the next, and has no `period`, may return one. The calls of a
    /// filter without forks never overlap, and the batches of one file or connection reach it in order.
    fn fork(&self) -> Option<Box<dyn Filter>> {
        None
    }

    /// How often `tick` is called, if at all.
    fn period(&self) -> Option<Duration> {
        None
    }

    /// Called once in each period.
    fn tick(&mut self, _out: &mut Filtered) {}

    /// Releases the events that the filter holds, at a shutdown or a reload. It may be called several times, with more
    /// batches in between.
    fn finish(&mut self, _out: &mut Filtered) {}

    /// Filters that have a link can run each other. The router gives the first of them on a route the links of those
    /// that follow it directly.
    #[doc(hidden)]
    fn link(&self) -> Option<u32> {
        None
    }

    /// Called once, with the way on for the batches that the filter passes on later. See `Filtered::defer`.
    #[doc(hidden)]
    fn set_downstream(&mut self, _downstream: Emitter) {}
}

/// The result of one call of a filter. The router acts on it afterwards, so that a route may lead back to the filter.
pub struct Filtered {
    /// The events that replace the batch. `tick` and `finish` have no batch, and so no tag: they must `release`, and
    /// what they leave here goes to `@ERROR` as `tailfwd.untagged`.
    pub entries: Entries,
    pub(crate) receipt: Receipt,
    answered: Vec<Receipt>,
    pub(crate) pressure: Pressure,
    /// Batches for the next filter, or for the emitter that is named.
    pub(crate) released: Vec<(Option<Emitter>, Batch)>,
    /// A batch that counts as passed, and the queue that takes it.
    pub(crate) deferred: Option<(Emitter, Batch)>,
    /// Events for `@ERROR`, with the reason for the first.
    pub(crate) rejected: Option<(Entries, String)>,
    /// The links of the next filters, which this call may run too.
    pub(crate) followers: Vec<u32>,
    /// The results of those that it has run.
    pub(crate) following: Vec<Filtered>,
    /// How many events went straight to the next filter, and so are not in `entries`.
    pub(crate) handed_on: usize,
}

impl Filtered {
    pub(crate) fn new(receipt: Receipt, capacity: usize) -> Self {
        let (answered, pressure, released, rejected, followers, following) = Default::default();
        let entries = Entries::with_capacity(capacity);
        Self {
            entries,
            receipt,
            answered,
            pressure,
            released,
            deferred: None,
            rejected,
            followers,
            following,
            handed_on: 0,
        }
    }

    /// Adds an empty result for each follower that has been run. `received` has how many events each was given.
    pub(crate) fn add_followers(&mut self, received: &[usize]) {
        for (index, &count) in received.iter().enumerate() {
            self.step(index).handed_on = count;
            self.following.push(Self::new(self.hold(), 0));
        }
    }

    /// This result for index 0, and after that those of the followers.
    pub(crate) fn step(&mut self, index: usize) -> &mut Self {
        if index == 0 { self } else { &mut self.following[index - 1] }
    }

    /// A receipt for events that are held back or emitted separately. The batch is not safe until it is settled too.
    pub fn hold(&self) -> Receipt {
        self.receipt.split()
    }

    /// Gives receipts that were held from earlier batches the same outcome as `entries`.
    pub(crate) fn answer_for(&mut self, mut held: Vec<Receipt>) {
        self.answered.append(&mut held);
    }

    /// Call it after the filter's last call for a batch. A later receipt from `hold` would delay the joined receipts.
    pub(crate) fn join_receipts(&mut self) {
        if !self.answered.is_empty() {
            self.answered.push(self.hold());
            std::mem::replace(&mut self.receipt, Receipt::join(std::mem::take(&mut self.answered))).settle();
        }
    }

    /// Applies backpressure: the batch's source waits for `gate` before its next read.
    pub(crate) fn pause_source(&mut self, gate: Arc<dyn Gate>) {
        self.pressure.add(gate);
    }

    /// Passes a batch to the next filter, ahead of `entries`.
    pub fn release(&mut self, batch: Batch) {
        self.released.push((None, batch));
    }

    /// Sends a batch to an emitter, which routes it from the start.
    pub fn emit(&mut self, emitter: &Emitter, batch: Batch) {
        self.released.push((Some(Arc::clone(emitter)), batch));
    }

    /// Gives the whole batch to `queue`, once the earlier batches of its file have reached their outputs. The queue
    /// filters the events later, and emits them to the filter's downstream.
    pub(crate) fn defer(&mut self, queue: Emitter, tag: &Tag, entries: &Entries) {
        self.deferred = Some((queue, Batch { tag: tag.clone(), entries: entries.clone(), receipt: self.hold() }));
    }

    /// Sends one event of the batch to `@ERROR`. `tick` and `finish` should `emit` to
    /// [`Setup::rejects`](super::Setup::rejects), which keeps the tag.
    #[cold]
    pub fn reject(&mut self, event: Event<'_>, reason: impl ToString) {
        self.rejected.get_or_insert_with(|| (Entries::default(), reason.to_string())).0.push_event(event);
    }
}

/// A field's text as Ruby's `to_s` gives it. A missing field is empty, and a non-string is written to `scratch`.
#[inline]
pub fn text_of<'a>(field: Option<Raw<'a>>, scratch: &'a mut Vec<u8>) -> &'a [u8] {
    ruby::to_s(field.map_or(Value::Nil, Raw::value), scratch)
}
