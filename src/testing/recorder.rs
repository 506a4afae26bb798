//! A sink for tests, which keeps events and lets the test decide about receipts and backpressure.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value as Json;
use tokio::sync::Notify;

use super::to_json;
use crate::event::{Batch, EventTime, Receipt};
use crate::plugin::{Gate, Pressure, Sink};

/// Keeps the events that it is given, and settles their receipts at once unless it is told to hold them.
#[derive(Default)]
pub struct Recorder {
    events: Mutex<Vec<(String, EventTime, Json)>>,
    /// `None` while receipts are settled at once.
    held: Mutex<Option<Vec<Receipt>>>,
    valve: Arc<Valve>,
    arrival: Notify,
}

/// Holds the wakers of those who wait, for as long as it is shut.
#[derive(Default)]
struct Valve(Mutex<Option<Vec<Waker>>>);

impl Recorder {
    /// Each event so far: its tag, time and record.
    pub fn events(&self) -> Vec<(String, EventTime, Json)> {
        self.events.lock().clone()
    }

    /// Each record so far.
    pub fn records(&self) -> Vec<Json> {
        self.events().into_iter().map(|(_, _, record)| record).collect()
    }

    /// All records so far, once there are at least `count`. It panics after 30 seconds without an event.
    pub async fn wait_for(&self, count: usize) -> Vec<Json> {
        loop {
            let arrival = self.arrival.notified();
            if self.events.lock().len() >= count {
                return self.records();
            }
            let waited = tokio::time::timeout(Duration::from_secs(30), arrival).await;
            assert!(waited.is_ok(), "fewer than {count} events arrived: {:?}", self.records());
        }
    }

    /// From now on receipts are kept for `take_receipts`, not settled.
    pub fn hold_receipts(&self) {
        self.held.lock().get_or_insert_default();
    }

    /// The receipts that were held, for the test to settle or drop.
    pub fn take_receipts(&self) -> Vec<Receipt> {
        self.held.lock().as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Acts as a full buffer, or stops doing so.
    pub fn set_full(&self, is_full: bool) {
        let waiting = std::mem::replace(&mut *self.valve.0.lock(), is_full.then(Vec::new));
        waiting.into_iter().flatten().for_each(Waker::wake);
    }
}

impl Sink for Recorder {
    fn take(&self, Batch { tag, entries, receipt }: Batch, pressure: &mut Pressure) {
        match &mut *self.held.lock() {
            Some(held) => held.push(receipt),
            None => receipt.settle(),
        }
        self.events.lock().extend(entries.iter().map(|event| (tag.to_string(), event.time, to_json(event.record))));
        pressure.add(self.valve.clone());
        self.arrival.notify_waiters();
    }
}

impl Gate for Valve {
    fn poll_open(&self, waker: &Waker) -> Poll<()> {
        let mut waiting = self.0.lock();
        let Some(waiting) = &mut *waiting else { return Poll::Ready(()) };
        waiting.push(waker.clone());
        Poll::Pending
    }

    fn is_full(&self) -> bool {
        self.0.lock().is_some()
    }
}
