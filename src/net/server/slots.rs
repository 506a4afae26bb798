//! Counts a listener's connections, and decides when it accepts another and when waiting ones are evicted.
//!
//! A connection is active, or waiting because of backpressure, or parked: its socket is closed, and its task still has
//! data to emit. Only active ones count against `max_connections`, so that a blocked route does not shut out the others.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::net::read_budget::ReadBudget;
use crate::resources::CountedDescriptor;

/// The most open connections beyond `max_connections`.
const MAX_WAITING: usize = 10_000;
/// Eviction begins before that limit is reached, so that accepting does not have to stop.
const MANY_WAITING: usize = MAX_WAITING / 4 * 3;
/// One connection may be parked for each so many bytes of the memory limit.
const MEMORY_PER_PARKED: usize = 4 << 10;
/// Nothing more is read ahead once the listener's spool is this large, since a shutdown has to save all of it.
const MAX_SPOOLED: usize = 512 << 20;

pub struct Slots {
    pub max_connections: usize,
    pub budget: Arc<ReadBudget>,
    state: Mutex<SlotCounts>,
    /// Wakes the listener when a connection begins to wait or is parked.
    pub changed: Notify,
    eviction: Notify,
}

#[derive(Default)]
struct SlotCounts {
    /// Includes the waiting connections.
    open: usize,
    waiting: usize,
    parked: usize,
    /// When a connection last went on to emit events during the shutdown.
    progressed_at: Option<Instant>,
}

/// One connection's place in the counts.
pub struct Slot {
    pub slots: Arc<Slots>,
    /// `None` once the connection is parked.
    descriptor: Option<CountedDescriptor>,
    is_waiting: bool,
}

impl Slots {
    pub fn new(max_connections: usize, budget: Arc<ReadBudget>) -> Arc<Self> {
        Arc::new(Self {
            max_connections,
            budget,
            state: Mutex::default(),
            changed: Notify::new(),
            eviction: Notify::new(),
        })
    }

    pub fn occupy(self: &Arc<Self>) -> Slot {
        self.state.lock().open += 1;
        Slot { slots: self.clone(), descriptor: Some(self.budget.descriptors.count_network()), is_waiting: false }
    }

    pub fn is_at_max_connections(&self) -> bool {
        let state = self.state.lock();
        state.open - state.waiting >= self.max_connections
            || state.open.saturating_sub(MAX_WAITING) >= self.max_connections
    }

    pub fn has_descriptor(&self) -> bool {
        self.budget.descriptors.has_room_for_connection(self.state.lock().open)
    }

    /// The time until the next `evict_if_crowded`, or `None` if nothing can change without waking the listener. It
    /// grows with the number of waiting connections, since each of them makes a system call.
    pub fn check_interval(&self) -> Option<Duration> {
        let waiting = self.state.lock().waiting;
        (waiting > 0 || !self.has_descriptor()).then(|| Duration::from_micros(50_000 + 50 * waiting as u64))
    }

    pub fn evict_if_crowded(&self) {
        if self.state.lock().waiting >= MANY_WAITING || self.budget.descriptors.are_scarce() {
            self.eviction.notify_waiters();
        }
    }

    pub fn can_park(&self) -> bool {
        let account = &self.budget.account;
        self.state.lock().parked < account.budget.limit() / MEMORY_PER_PARKED
            && self.budget.spool.used_bytes() < MAX_SPOOLED
            && !account.is_exceeded()
    }

    pub fn note_progress(&self) {
        self.state.lock().progressed_at = Some(Instant::now());
    }

    pub fn has_progressed_within(&self, period: Duration) -> bool {
        self.state.lock().progressed_at.is_some_and(|at| at.elapsed() < period)
    }
}

impl Slot {
    pub fn is_waiting(&self) -> bool {
        self.is_waiting
    }

    pub fn is_parked(&self) -> bool {
        self.descriptor.is_none()
    }

    pub fn set_waiting(&mut self, is_waiting: bool) {
        if is_waiting == self.is_waiting || self.is_parked() {
            return;
        }
        self.is_waiting = is_waiting;
        if is_waiting {
            self.slots.state.lock().waiting += 1;
            self.slots.changed.notify_one();
        } else {
            self.slots.state.lock().waiting -= 1;
        }
    }

    /// Called when the socket has been closed.
    pub fn release_socket(&mut self) {
        self.set_waiting(false);
        if self.descriptor.take().is_some() {
            let state = &mut *self.slots.state.lock();
            state.open -= 1;
            state.parked += 1;
            self.slots.changed.notify_one();
        }
    }

    pub async fn eviction(&self) {
        self.slots.eviction.notified().await;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let state = &mut *self.slots.state.lock();
        state.waiting -= usize::from(self.is_waiting);
        *if self.is_parked() { &mut state.parked } else { &mut state.open } -= 1;
    }
}
