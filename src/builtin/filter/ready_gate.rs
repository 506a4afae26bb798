//! A gate that pauses sources until a filter opens it.

use std::task::{Poll, Waker};

use parking_lot::Mutex;

use crate::plugin::Gate;

/// The wakers of the paused sources, or `None` once the gate is open. It never closes again.
pub struct ReadyGate(Mutex<Option<Vec<Waker>>>);

impl ReadyGate {
    pub fn closed() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }

    pub fn open(&self) {
        let waiting = self.0.lock().take();
        waiting.into_iter().flatten().for_each(Waker::wake);
    }
}

impl Gate for ReadyGate {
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
