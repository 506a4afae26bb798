//! How batches are passed on, and backpressure: how a full buffer makes their source wait.

use std::sync::Arc;
use std::task::{Poll, Waker};

use super::replay_point::ReplayPoint;
use crate::event::{Batch, Guarantee, Tag};
use crate::metrics::{Meter, warn_throttled};
use crate::resources::SequencePlace;

/// Anything that takes batches: a router, a buffer, or an output that passes them on.
pub trait Sink: Send + Sync {
    /// Takes the batch whatever its size, never blocks, and adds the buffers that are now full to `pressure`.
    fn take(&self, batch: Batch, pressure: &mut Pressure);

    /// Notes what a batch with this tag would meet here and further on. By default nothing is known of that.
    #[doc(hidden)]
    fn probe(&self, _tag: &Tag, route: &mut RouteProbe) {
        route.is_unpredictable = true;
    }
}

/// What is known of a tag's route before a batch is sent along it.
pub struct RouteProbe {
    pub guarantee: Guarantee,
    /// The backpressure that a batch would meet.
    pub pressure: Pressure,
    /// The same for all tags that pass the same filters and outputs.
    pub id: u64,
    /// Identifies the route's first filter that takes one batch at a time.
    pub serial_filter: Option<u64>,
    /// The route depends on the records, so a batch may meet more than the probe has found.
    pub is_unpredictable: bool,
}

/// Where a plugin sends its events.
pub type Emitter = Arc<dyn Sink>;

impl dyn Sink {
    /// Passes a batch on. A source should wait for the returned backpressure before it reads more.
    pub fn emit(&self, batch: Batch) -> Pressure {
        let mut pressure = Pressure::default();
        self.take(batch, &mut pressure);
        pressure
    }

    /// Follows the route of a tag without sending anything.
    pub(crate) fn probe_route(&self, tag: &Tag, guarantee: Guarantee) -> RouteProbe {
        let pressure = Pressure::default();
        let mut route = RouteProbe { guarantee, pressure, id: 0, serial_filter: None, is_unpredictable: false };
        self.probe(tag, &mut route);
        route
    }

    /// Sends events to this sink, which leads to `@ERROR`, and logs the reason.
    #[cold]
    pub(crate) fn reject(&self, batch: Batch, reason: &str, pressure: &mut Pressure) {
        self.reject_for(&Meter::current(), batch, reason, pressure);
    }

    /// As `reject`, but the warning appears in the log of `plugin`.
    #[cold]
    pub(crate) fn reject_for(&self, plugin: &Arc<Meter>, batch: Batch, reason: &str, pressure: &mut Pressure) {
        let entered = plugin.enter();
        warn_throttled!(batch.tag, count = batch.entries.count(); tag = &*batch.tag, reason, "events go to @ERROR");
        drop(entered);
        pressure.route.wait_for_earlier_batches();
        self.take(batch, pressure);
    }
}

/// A cause of backpressure: a buffer that was full, or a filter that can take no more.
pub trait Gate: Send + Sync {
    /// Returns `Ready` once there is room again. Otherwise `waker` is woken when there may be room.
    fn poll_open(&self, waker: &Waker) -> Poll<()>;

    /// True if it has reached a limit. False if it only keeps its sources from reading far ahead.
    fn is_full(&self) -> bool;

    /// True if it waits only for a memory buffer to spill, which does not depend on the destination.
    /// Even `<store ignore_error>` waits for that.
    fn is_for_spill(&self) -> bool {
        false
    }
}

/// Backpressure: the buffers that a file or connection must wait for before its next read.
#[derive(Clone, Default)]
#[must_use = "a source that ignores pressure fills the memory"]
pub struct Pressure {
    gates: Vec<Arc<dyn Gate>>,
    /// It is here because every call of `Sink::take` passes the same `Pressure` on.
    pub(crate) route: Route,
}

/// What is known of the batch that is being routed.
#[derive(Clone, Default)]
pub struct Route {
    /// The plugin that emitted it, whose counters show what the router does with it.
    pub sender: Option<Arc<Meter>>,
    /// The number of the `<worker>` that it belongs to.
    pub worker: Option<u32>,
    /// The addresses of the routers that it has entered and not yet left.
    pub routers: Vec<usize>,
    /// The addresses of the outputs that hold events, and that are passing this batch on.
    pub holders: Vec<usize>,
    /// How many more of its events may reach the limit of hops. `None` once a loop has been seen to multiply them.
    pub loop_allowance: Option<usize>,
    /// Present while earlier batches of its file may still be on their way, on other threads.
    pub place: Option<SequencePlace>,
    /// Set while a router hands the batch to `@ERROR` or to the dead letters.
    pub replay_point: Option<Box<ReplayPoint>>,
    /// How many events have become dead letters.
    pub dead_letters: usize,
}

impl Route {
    /// Runs a step that all batches of the file take, once the earlier ones have taken it.
    pub fn in_order<T>(&self, step: impl FnOnce() -> T) -> T {
        match &self.place {
            Some(place) => place.in_order(step),
            None => step(),
        }
    }

    /// Must be called before a batch reaches an output, or leaves the way that the other batches take. Later batches
    /// then wait at their next step until this one is finished.
    pub fn wait_for_earlier_batches(&mut self) {
        self.place.take().iter().for_each(SequencePlace::wait_for_earlier);
    }
}

impl Pressure {
    pub(crate) fn add(&mut self, gate: Arc<dyn Gate>) {
        if !self.gates.iter().any(|known| Arc::ptr_eq(known, &gate)) {
            self.gates.push(gate);
        }
    }

    pub(crate) fn add_full(&mut self, gates: &[Arc<dyn Gate>]) {
        gates.iter().filter(|gate| gate.is_full()).for_each(|gate| self.add(gate.clone()));
    }

    pub(crate) fn absorb(&mut self, other: &mut Self) {
        other.gates.drain(..).for_each(|gate| self.add(gate));
        self.route.dead_letters += std::mem::take(&mut other.route.dead_letters);
    }

    /// Passes a batch on along the same route, and returns the backpressure of its destination instead of adding that to
    /// `self`.
    pub(crate) fn send_isolated(&mut self, sink: &dyn Sink, batch: Batch) -> Self {
        let earlier = std::mem::take(&mut self.gates);
        sink.take(batch, self);
        let mut gates = std::mem::replace(&mut self.gates, earlier);
        gates.extract_if(.., |gate| gate.is_for_spill()).for_each(|gate| self.add(gate));
        Self { gates, route: Route::default() }
    }

    /// Passes a batch on as one that `sender` has emitted.
    pub(crate) fn send_as(&mut self, sender: &Arc<Meter>, sink: &dyn Sink, batch: Batch) {
        let outer = self.route.sender.replace(sender.clone());
        sink.take(batch, self);
        self.route.sender = outer;
    }

    /// The plugin that emitted the batch, or else the agent.
    pub(crate) fn sender(&self) -> &Arc<Meter> {
        self.route.sender.as_ref().unwrap_or_else(|| Meter::agent())
    }

    pub(crate) fn poll(&mut self, waker: &Waker) -> Poll<()> {
        self.gates.retain(|gate| gate.poll_open(waker).is_pending());
        if self.gates.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// The backpressure that is not in `other` too.
    pub(crate) fn without(&self, other: &Self) -> Self {
        let gates = self.gates.iter().filter(|gate| !other.gates.iter().any(|known| Arc::ptr_eq(known, gate)));
        Self { gates: gates.cloned().collect(), route: Route::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.gates.is_empty()
    }

    /// Forgets the buffers that are not at a limit. Returns whether any buffer is left.
    pub(crate) fn keep_only_full(&mut self) -> bool {
        self.gates.retain(|gate| gate.is_full());
        !self.gates.is_empty()
    }

    /// Waits until all the buffers have room. May be cancelled and called again.
    pub async fn wait(&mut self) {
        std::future::poll_fn(|context| self.poll(context.waker())).await;
    }
}
