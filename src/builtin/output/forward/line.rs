//! The line in which chunks wait to be sent.
//!
//! Each chunk in flight has a connection of its own, and a server may read those in any order. So a chunk holds its
//! turn until it is delivered, unless the server has all of it and is slow to acknowledge.

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::plugin::WriteError;

pub struct Line {
    turns: Semaphore,
    /// How often no server took a chunk, and the last error.
    outages: Mutex<(u64, String)>,
}

pub struct Turn<'a>(Option<SemaphorePermit<'a>>);

impl Line {
    /// `width` chunks have their turn at once.
    pub fn new(width: usize) -> Self {
        Self { turns: Semaphore::new(width.clamp(1, Semaphore::MAX_PERMITS)), outages: Mutex::default() }
    }

    /// Fails if a chunk found no server in the meantime. This one would only overtake it, or wait as long again.
    pub async fn wait(&self) -> Result<Turn<'_>, WriteError> {
        let before = self.outages.lock().0;
        let turn = Turn(self.turns.acquire().await.ok());
        let (outages, error) = &*self.outages.lock();
        if *outages == before { Ok(turn) } else { Err(WriteError::Unreachable(error.clone())) }
    }

    pub fn note_outage(&self, error: &str) {
        let mut outages = self.outages.lock();
        *outages = (outages.0 + 1, error.into());
    }
}

impl Turn<'_> {
    pub fn is_held(&self) -> bool {
        self.0.is_some()
    }

    pub fn pass_on(&mut self) {
        self.0 = None;
    }
}
