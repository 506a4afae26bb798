//! Decides when a network input may emit events: once their buffers have room, and their route has a free worker.
//!
//! Fluentd opens a new connection for each chunk, so pausing only the connection that filled a buffer would slow no
//! sender down. Pausing all connections would stall the routes whose buffers have room. So each tag's route is probed
//! before its events are emitted, and the connections of one route queue behind each other.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::observed::Observed;
use super::pace::Pace;
use crate::event::{Guarantee, Tag};
use crate::plugin::{Emitter, Pressure, RouteProbe, Setup};
use crate::resources::{Account, CpuPermit, CpuPool, blocking};

const MAX_PACES: usize = 16_384;
const SPILL_CHECK_INTERVAL: Duration = Duration::from_millis(5);
const SPILL_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Admission {
    emitter: Emitter,
    cpu: Arc<CpuPool>,
    /// The input's parser takes one message at a time, and may be slow.
    has_serial_parser: bool,
    observed: Mutex<Observed>,
    route_paces: Mutex<HashMap<u64, Arc<Pace>>>,
    parser_pace: Arc<Pace>,
    /// Buffers keep this one waker instead of one for each connection, which would outlive the connections.
    room: Arc<RoomSignal>,
    /// Memory was not freed in time, so waiting for it again would only delay what must be emitted anyway.
    is_spilling_stuck: tokio::sync::Mutex<bool>,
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
    _queue: CpuPermit,
    _filter: Option<CpuPermit>,
    /// `None` if the work is quick enough for the runtime's own thread.
    thread: Option<CpuPermit>,
    /// Learns how long the work on this many bytes takes.
    timed: Option<(Arc<Pace>, usize)>,
}

impl Admitted {
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        let timed_work = || {
            let begun = std::time::Instant::now();
            let result = work();
            self.timed.iter().for_each(|(pace, bytes)| pace.note_run(*bytes, begun.elapsed()));
            result
        };
        if self.thread.is_some() { blocking(timed_work) } else { timed_work() }
    }
}

impl Admission {
    pub fn new(emitter: Emitter, has_serial_parser: bool, setup: &Setup<'_>) -> Self {
        let cpu = setup.environment().resources.cpu.clone();
        Self {
            emitter,
            cpu,
            has_serial_parser,
            observed: Mutex::default(),
            route_paces: Mutex::default(),
            parser_pace: Arc::default(),
            room: Arc::default(),
            is_spilling_stuck: false.into(),
        }
    }

    /// Waits until about `bytes` of events may be emitted under the tag. With no bytes it waits only for room. May be
    /// cancelled and called again.
    pub async fn admit(&self, tag: &Tag, bytes: usize) -> Admitted {
        'routing: loop {
            // This wait holds no permit, since other tags of the same route may lead to other buffers.
            let route = self.probe(tag);
            self.wait(self.observed(tag, &route)).await;
            if let Some(delay) = self.delay_for_new_tag(tag, &route) {
                sleep(delay).await;
                continue;
            }
            let id = route.id;
            let route_permit = self.cpu.queue_permit(id).await;
            // All that queue for the permit lead to the same buffers, unless a reload has changed the tag's route.
            loop {
                let route = self.probe(tag);
                if route.id != id {
                    continue 'routing;
                } else if !route.pressure.is_empty() {
                    self.wait(route.pressure).await;
                } else if self.observed(tag, &route).is_empty() && self.delay_for_new_tag(tag, &route).is_none() {
                    return Admitted { _queue: route_permit, ..self.take_thread(&route, bytes).await };
                } else {
                    continue 'routing;
                }
            }
        }
    }

    /// Like `admit`, but ignores backpressure. It is for events whose sender cannot be made to wait.
    pub async fn admit_despite_backpressure(&self, tag: &Tag, bytes: usize) -> Admitted {
        self.take_thread(&self.probe(tag), bytes).await
    }

    /// Waits until about `bytes` may be parsed, but not emitted. It takes no permit of a route, so a slow parser delays
    /// only its own input.
    pub async fn admit_parser(&self, bytes: usize) -> Admitted {
        let timed = Some((self.parser_pace.clone(), bytes));
        if !self.has_serial_parser && self.parser_pace.is_quick(bytes) {
            return Admitted { timed, ..Admitted::default() };
        }
        let input_permit = self.cpu.queue_permit(Arc::as_ptr(&self.room).addr() as u64).await;
        Admitted { _queue: input_permit, _filter: None, timed, thread: Some(self.cpu.thread_permit().await) }
    }

    async fn take_thread(&self, route: &RouteProbe, bytes: usize) -> Admitted {
        if bytes == 0 {
            return Admitted::default();
        }
        let pace = self.pace_of(route);
        // Another source may hold a serial filter's lock for long, and the next event may take a slower way.
        let is_quick = pace.is_quick(bytes) && route.serial_filter.is_none() && !route.is_unpredictable;
        let timed = Some((pace, bytes));
        if is_quick {
            return Admitted { timed, ..Admitted::default() };
        }
        // Otherwise the many routes behind one slow filter would take every thread, only to wait for its lock.
        let filter = OptionFuture::from(route.serial_filter.map(|filter| self.cpu.queue_permit(filter))).await;
        Admitted { _queue: CpuPermit::default(), _filter: filter, timed, thread: Some(self.cpu.thread_permit().await) }
    }

    /// Gives the buffers time to spill, before something is emitted that no backpressure holds back. `own` is the
    /// input's account. Other connections wait until the result is dropped, or thousands would pass this check together.
    pub async fn wait_for_memory(&self, own: &Account) -> tokio::sync::MutexGuard<'_, bool> {
        let is_scarce = || own.budget.used().saturating_sub(own.held()) > own.budget.limit() / 4 * 3;
        let mut is_stuck = self.is_spilling_stuck.lock().await;
        let deadline = Instant::now() + SPILL_TIMEOUT;
        while !*is_stuck && is_scarce() {
            sleep(SPILL_CHECK_INTERVAL).await;
            *is_stuck = Instant::now() > deadline;
        }
        *is_stuck &= is_scarce();
        is_stuck
    }

    /// Must be called with the backpressure that emitting `bytes` of events under the tag has returned.
    pub fn note(&self, tag: &Tag, bytes: usize, pressure: Pressure) {
        self.observed.lock().note(tag, bytes, pressure, Instant::now());
    }

    /// Whether a buffer of the tag is at its limit.
    pub fn is_full(&self, tag: &Tag) -> bool {
        let mut route = self.probe(tag);
        self.observed(tag, &route).keep_only_full() || route.pressure.keep_only_full()
    }

    fn pace_of(&self, route: &RouteProbe) -> Arc<Pace> {
        let mut paces = self.route_paces.lock();
        // Each reload gives the routes new ids.
        if paces.len() >= MAX_PACES {
            paces.clear();
        }
        paces.entry(route.id).or_default().clone()
    }

    fn probe(&self, tag: &Tag) -> RouteProbe {
        self.emitter.probe_route(tag, Guarantee::Buffered)
    }

    /// The observed backpressure that still holds for the tag, without what the probe has found too.
    fn observed(&self, tag: &Tag, route: &RouteProbe) -> Pressure {
        let observed = &mut *self.observed.lock();
        let Some(pressure) = observed.of_tag(tag) else { return Pressure::default() };
        let _ = pressure.poll(&Waker::from(self.room.clone()));
        pressure.without(&route.pressure)
    }

    fn delay_for_new_tag(&self, tag: &Tag, route: &RouteProbe) -> Option<Duration> {
        route.is_unpredictable.then(|| self.observed.lock().delay_for(tag, Instant::now())).flatten()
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
