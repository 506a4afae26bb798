//! Wraps a filter that is not ready at startup. Until it is ready, batches are held and their sources get backpressure.

use std::sync::Arc;
use std::time::Duration;

use super::ready_gate::ReadyGate;
use crate::event::{Batch, Entries, Guarantee, Tag};
use crate::metrics::warn_throttled;
use crate::plugin::{Emitter, Filter, Filtered, READY_POLL_INTERVAL};

/// A filter that may not be ready at first. It must not hold events back itself, and must stay ready once it is ready.
pub trait Readiness: Filter + Sized + 'static {
    fn is_ready(&mut self) -> bool;

    /// As `Filter::fork`, for a filter that is ready.
    fn ready_fork(&self) -> Option<Self>;
}

pub struct UntilReady<F> {
    inner: F,
    /// False if the filter was ready when it was built, in which case no timer is needed.
    may_wait: bool,
    was_ready: bool,
    is_shutting_down: bool,
    held: Vec<Batch>,
    gate: Arc<ReadyGate>,
    rejects: Emitter,
}

impl<F: Readiness> UntilReady<F> {
    pub fn around(mut inner: F, rejects: Emitter) -> Box<dyn Filter> {
        Box::new(Self {
            may_wait: !inner.is_ready(),
            inner,
            was_ready: false,
            is_shutting_down: false,
            held: Vec::new(),
            gate: Arc::new(ReadyGate::closed()),
            rejects,
        })
    }

    /// Filters the held batches if the inner filter is ready. Returns whether it is ready.
    fn filter_held(&mut self, out: &mut Filtered) -> bool {
        if !self.inner.is_ready() {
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

    /// At shutdown, drops tailed batches, which the next run reads again, and rejects the batches that cannot be read
    /// again.
    fn abandon_held(&mut self, out: &mut Filtered) {
        for batch in std::mem::take(&mut self.held) {
            if batch.receipt.guarantee() == Guarantee::Buffered {
                self.reject(batch, "the agent is shutting down, and the parser is still not ready", out);
            }
        }
    }
}

impl<F: Readiness> Filter for UntilReady<F> {
    fn filter(&mut self, tag: &Tag, entries: &Entries, out: &mut Filtered) {
        if self.filter_held(out) {
            return self.inner.filter(tag, entries, out);
        }
        self.held.push(Batch { tag: tag.clone(), entries: entries.clone(), receipt: out.hold() });
        if self.is_shutting_down { self.abandon_held(out) } else { out.pause_source(self.gate.clone()) }
    }

    /// Held batches are kept in order by one instance, so a filter that may wait has no forks.
    fn fork(&self) -> Option<Box<dyn Filter>> {
        if self.may_wait { None } else { Some(Self::around(self.inner.ready_fork()?, self.rejects.clone())) }
    }

    fn period(&self) -> Option<Duration> {
        self.may_wait.then_some(READY_POLL_INTERVAL)
    }

    fn tick(&mut self, out: &mut Filtered) {
        // The sources resume one tick later, so that new events cannot overtake the held ones.
        if self.was_ready {
            self.gate.open();
        }
        self.was_ready = self.filter_held(out);
    }

    fn finish(&mut self, out: &mut Filtered) {
        self.is_shutting_down = true;
        if !self.filter_held(out) {
            self.abandon_held(out);
        }
        self.gate.open();
    }
}
