//! Holds batches back, and pauses their sources, until a filter is ready for them.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;

use crate::event::{Batch, Entries, Guarantee, Tag};
use crate::metrics::warn_throttled;
use crate::plugin::{Emitter, Filter, Filtered, Gate, READY_CHECK};

pub struct Patient<F> {
    inner: F,
    is_ready: fn(&mut F) -> bool,
    /// One that is ready when it is built needs no timer.
    may_wait: bool,
    was_ready: bool,
    is_stopping: bool,
    held: Vec<Batch>,
    door: Arc<Door>,
    rejects: Emitter,
}

impl<F: Filter + 'static> Patient<F> {
    /// `inner` must hold nothing back itself, and stay ready once it is.
    pub fn around(mut inner: F, is_ready: fn(&mut F) -> bool, rejects: Emitter) -> Box<dyn Filter> {
        let (may_wait, door) = (!is_ready(&mut inner), Arc::new(Door(Mutex::new(Some(Vec::new())))));
        Box::new(Self {
            inner,
            is_ready,
            may_wait,
            was_ready: false,
            is_stopping: false,
            held: Vec::new(),
            door,
            rejects,
        })
    }

    /// Filters what is held, if it can. Returns whether it could.
    fn catch_up(&mut self, out: &mut Filtered) -> bool {
        if !(self.is_ready)(&mut self.inner) {
            return false;
        }
        for Batch { tag, entries, receipt } in std::mem::take(&mut self.held) {
            let mut own = Filtered::new(receipt, entries.bytes().len());
            self.inner.filter(&tag, &entries, &mut own);
            if let Some((entries, reason)) = own.rejected.take() {
                self.reject(Batch { tag: tag.clone(), entries, receipt: own.hold() }, &reason, out);
            }
            out.release(Batch { tag, entries: own.entries, receipt: own.receipt });
        }
        true
    }

    fn reject(&self, batch: Batch, reason: &str, out: &mut Filtered) {
        warn_throttled!(batch.tag, count = batch.entries.count(); tag = &*batch.tag, reason, "events go to @ERROR");
        out.emit(&self.rejects, batch);
    }

    /// A batch whose receipt fails is read again by the next run. Others have no second chance.
    fn give_up(&mut self, out: &mut Filtered) {
        for batch in std::mem::take(&mut self.held) {
            if batch.receipt.guarantee() == Guarantee::Buffered {
                self.reject(batch, "the agent stops, and the parser is still not ready", out);
            }
        }
    }
}

impl<F: Filter + 'static> Filter for Patient<F> {
    fn filter(&mut self, tag: &Tag, entries: &Entries, out: &mut Filtered) {
        if self.catch_up(out) {
            return self.inner.filter(tag, entries, out);
        }
        self.held.push(Batch { tag: tag.clone(), entries: entries.clone(), receipt: out.hold() });
        if self.is_stopping { self.give_up(out) } else { out.pause_source(self.door.clone()) }
    }

    fn period(&self) -> Option<Duration> {
        self.may_wait.then_some(READY_CHECK)
    }

    fn tick(&mut self, out: &mut Filtered) {
        // The sources go on one tick later, so that they cannot overtake what was held.
        if self.was_ready {
            self.door.open();
        }
        self.was_ready = self.catch_up(out);
    }

    fn finish(&mut self, out: &mut Filtered) {
        self.is_stopping = true;
        if !self.catch_up(out) {
            self.give_up(out);
        }
        self.door.open();
    }
}

/// Holds the wakers of those who wait, until it opens for good.
struct Door(Mutex<Option<Vec<Waker>>>);

impl Door {
    fn open(&self) {
        let waiting = self.0.lock().take();
        waiting.into_iter().flatten().for_each(Waker::wake);
    }
}

impl Gate for Door {
    fn poll_open(&self, waker: &Waker) -> Poll<()> {
        let Some(waiting) = &mut *self.0.lock() else { return Poll::Ready(()) };
        if !waiting.iter().any(|known| known.will_wake(waker)) {
            waiting.push(waker.clone());
        }
        Poll::Pending
    }

    fn is_full(&self) -> bool {
        self.0.lock().is_some()
    }
}
