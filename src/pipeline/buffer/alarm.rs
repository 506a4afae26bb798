//! Wakes a task at the earliest of the times that were requested, and not before.

use std::sync::Arc;
use std::task::Wake;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub struct Alarm {
    at: Mutex<Option<Instant>>,
    moved: Notify,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.ring_by(Some(Instant::now()));
    }
}

impl Alarm {
    /// Does not wake the task if the alarm is already set for that time or an earlier one.
    pub fn ring_by(&self, time: Option<Instant>) {
        let mut at = self.at.lock();
        if time.is_some_and(|time| at.is_none_or(|at| time < at)) {
            *at = time;
            self.moved.notify_one();
        }
    }

    /// Only one task may wait. The wait is safe to cancel.
    pub async fn wait(&self) {
        loop {
            let at = *self.at.lock();
            match at {
                Some(at) if at <= Instant::now() => return *self.at.lock() = None,
                Some(at) => drop(tokio::time::timeout_at(at.into(), self.moved.notified()).await),
                None => self.moved.notified().await,
            }
        }
    }
}
