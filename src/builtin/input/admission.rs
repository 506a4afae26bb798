//! Decides when a network input may emit events: once their buffers have room, and their route has a free worker.
//!
//! Fluentd opens a new connection for each chunk, so pausing only the connection that filled a buffer would slow no
//! sender down. Pausing all connections would stall the routes whose buffers have room. So each tag's route is probed
//! before its events are emitted, and the connections of one route queue behind each other.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Wake, Waker};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::event::{Guarantee, Tag};
use crate::plugin::{Emitter, Pressure, RouteProbe, Setup};
use crate::resources::{CpuPermit, CpuPool, blocking};

/// Senders choose the tags, so the map is bounded. A tag that was evicted counts as new.
const MAX_TAGS: usize = 16_384;
const LONGEST_REMEMBERED_TAG: usize = 1 << 10;
/// Where a probe cannot tell the route, new tags may put this many bytes into full buffers before they all wait.
const MAX_OVERRUN: usize = 4 << 20;
/// Up to this many bytes are parsed and filtered sooner than the runtime could move its tasks to another thread.
const SMALL_WORK: usize = 16 << 10;

pub struct Admission {
    emitter: Emitter,
    cpu: Arc<CpuPool>,
    /// The input's parser takes one message at a time, and may be slow.
    has_serial_parser: bool,
    observed: Mutex<Observed>,
    /// Buffers keep this one waker instead of one for each connection, which would outlive the connections.
    room: Arc<RoomSignal>,
}

/// The backpressure that emitted batches have met, which may be more than a probe finds.
#[derive(Default)]
struct Observed {
    by_tag: HashMap<Tag, Pressure>,
    /// The full buffers that have taken batches of new tags, and the bytes of those batches.
    overrun: Pressure,
    overrun_bytes: usize,
}

#[derive(Default)]
struct RoomSignal(Notify);

impl Wake for RoomSignal {
    fn wake(self: Arc<Self>) {
        self.0.notify_waiters();
    }
}

/// The permission to parse and emit some events. The default is for a shutdown, which waits for nothing.
#[derive(Default)]
pub struct Admitted {
    _route: CpuPermit,
    /// `None` if the work is small enough for the runtime's own thread.
    thread: Option<CpuPermit>,
}

impl Admitted {
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        if self.thread.is_some() { blocking(work) } else { work() }
    }
}

impl Admission {
    pub fn new(emitter: Emitter, has_serial_parser: bool, setup: &Setup<'_>) -> Self {
        let cpu = setup.environment().resources.cpu.clone();
        Self { emitter, cpu, has_serial_parser, observed: Mutex::default(), room: Arc::default() }
    }

    /// Waits until about `bytes` of events may be emitted under the tag. May be cancelled and called again.
    pub async fn admit(&self, tag: &Tag, bytes: usize) -> Admitted {
        loop {
            // This wait holds no permit, since other tags of the same route may lead to other buffers.
            let route = self.probe(tag);
            self.wait(self.observed(tag, &route)).await;
            let route_permit = self.cpu.route_permit(route.id).await;
            let mut route = self.probe(tag);
            while !route.pressure.is_empty() {
                self.wait(route.pressure).await;
                route = self.probe(tag);
            }
            if self.observed(tag, &route).is_empty() {
                return Admitted { _route: route_permit, ..self.admit_on(&route, bytes).await };
            }
        }
    }

    /// Like `admit`, but ignores backpressure. It is for events whose sender cannot be made to wait.
    pub async fn admit_regardless(&self, tag: &Tag, bytes: usize) -> Admitted {
        self.admit_on(&self.probe(tag), bytes).await
    }

    /// Waits until about `bytes` may be parsed, but not emitted. It takes no permit of a route, so a slow parser delays
    /// only its own input.
    pub async fn admit_parser(&self, bytes: usize) -> Admitted {
        if bytes <= SMALL_WORK && !self.has_serial_parser {
            return Admitted::default();
        }
        let input_permit = self.cpu.route_permit(Arc::as_ptr(&self.room).addr() as u64).await;
        Admitted { _route: input_permit, thread: Some(self.cpu.thread_permit().await) }
    }

    async fn admit_on(&self, route: &RouteProbe, bytes: usize) -> Admitted {
        let is_small = bytes <= SMALL_WORK && !route.may_block;
        let thread = if is_small { None } else { Some(self.cpu.thread_permit().await) };
        Admitted { _route: CpuPermit::default(), thread }
    }

    /// Must be called with the backpressure that emitting `bytes` of events under the tag has returned.
    pub fn note(&self, tag: &Tag, bytes: usize, pressure: Pressure) {
        let observed = &mut *self.observed.lock();
        if let Some(known) = observed.by_tag.get_mut(tag) {
            return known.absorb(&mut { pressure });
        }
        let mut full = pressure.clone();
        if full.keep_only_full() {
            observed.overrun.absorb(&mut full);
            observed.overrun_bytes += bytes;
        }
        if observed.by_tag.len() >= MAX_TAGS {
            observed.by_tag.clear();
        }
        if tag.len() <= LONGEST_REMEMBERED_TAG {
            observed.by_tag.entry(tag.clone()).or_default().absorb(&mut { pressure });
        }
    }

    /// Whether a buffer of the tag is at its limit.
    pub fn is_full(&self, tag: &Tag) -> bool {
        let mut route = self.probe(tag);
        self.observed(tag, &route).keep_only_full() || route.pressure.keep_only_full()
    }

    fn probe(&self, tag: &Tag) -> RouteProbe {
        self.emitter.probe_route(tag, Guarantee::Buffered)
    }

    /// The observed backpressure that still holds for the tag, without what the probe has found too.
    fn observed(&self, tag: &Tag, route: &RouteProbe) -> Pressure {
        let waker = Waker::from(self.room.clone());
        let observed = &mut *self.observed.lock();
        if !observed.overrun.keep_only_full() {
            observed.overrun_bytes = 0;
        }
        let pressure = match observed.by_tag.get_mut(tag) {
            Some(known) => known,
            None if route.is_unpredictable && observed.overrun_bytes > MAX_OVERRUN => &mut observed.overrun,
            None => return Pressure::default(),
        };
        let _ = pressure.poll(&waker);
        pressure.without(&route.pressure)
    }

    async fn wait(&self, mut pressure: Pressure) {
        while !pressure.is_empty() {
            let signal = self.room.0.notified();
            if pressure.poll(&Waker::from(self.room.clone())).is_pending() {
                signal.await;
            }
        }
    }
}
