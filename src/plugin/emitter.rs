//! How batches are handed on, and how a full buffer makes their source wait.

use std::sync::Arc;
use std::task::{Poll, Waker};

use crate::event::Batch;
use crate::metrics::{Meter, warn_throttled};

/// Whatever takes batches: a router, a buffer, or an output that passes them on.
pub trait Sink: Send + Sync {
    /// Takes the batch whatever its size, never blocks, and adds the buffers that are now full to `pressure`.
    fn take(&self, batch: Batch, pressure: &mut Pressure);
}

/// Where a plugin sends its events.
pub type Emitter = Arc<dyn Sink>;

impl dyn Sink {
    /// Hands a batch on. The source should wait for the result before it reads more.
    pub fn emit(&self, batch: Batch) -> Pressure {
        let mut pressure = Pressure::default();
        self.take(batch, &mut pressure);
        pressure
    }

    /// Hands events to the host's `rejects`, and logs why.
    #[cold]
    pub(crate) fn reject(&self, batch: Batch, reason: &str, pressure: &mut Pressure) {
        self.reject_for(&Meter::current(), batch, reason, pressure);
    }

    /// The warning is booked to `plugin`, and the count to the current one, on whose way the events were.
    #[cold]
    pub(crate) fn reject_for(&self, plugin: &Arc<Meter>, batch: Batch, reason: &str, pressure: &mut Pressure) {
        let entered = plugin.enter();
        warn_throttled!(batch.tag, count = batch.entries.count(); tag = &*batch.tag, reason, "events go to @ERROR");
        drop(entered);
        self.take(batch, pressure);
    }
}

/// A buffer that was full, or a filter that can take no more.
pub trait Gate: Send + Sync {
    /// Ready once it has room again. Until then `waker` is woken when that may have changed.
    fn poll_open(&self, waker: &Waker) -> Poll<()>;

    /// Whether it has reached a limit, as against asking its sources not to run far ahead.
    fn is_full(&self) -> bool;
}

/// The buffers that a file or connection must wait for before its next read.
#[derive(Clone, Default)]
#[must_use = "a source that ignores pressure fills the memory"]
pub struct Pressure(Vec<Arc<dyn Gate>>);

impl Pressure {
    pub(crate) fn add(&mut self, gate: Arc<dyn Gate>) {
        if !self.0.iter().any(|known| Arc::ptr_eq(known, &gate)) {
            self.0.push(gate);
        }
    }

    pub(crate) fn absorb(&mut self, other: &mut Self) {
        other.0.drain(..).for_each(|gate| self.add(gate));
    }

    pub(crate) fn poll(&mut self, waker: &Waker) -> Poll<()> {
        self.0.retain(|gate| gate.poll_open(waker).is_pending());
        if self.0.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Returns whether any is left.
    pub(crate) fn keep_only_full(&mut self) -> bool {
        self.0.retain(|gate| gate.is_full());
        !self.0.is_empty()
    }

    /// Waits until they have room. May be cancelled and called again.
    pub async fn wait(&mut self) {
        std::future::poll_fn(|context| self.poll(context.waker())).await;
    }
}
