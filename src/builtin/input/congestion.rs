//! Remembers which tags lead to a full buffer, so that backpressure applies to a tag on all connections.
//!
//! Fluentd opens a new connection for each chunk, so pausing only the connection that filled a buffer would slow no
//! sender down. Pausing all connections would stall the tags whose buffers have room.

use std::collections::HashMap;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use crate::event::Tag;
use crate::plugin::Pressure;

/// Senders choose the tags, so the map is bounded. After an eviction, one more message is accepted for the tag, which
/// records it again.
const MAX_TAGS: usize = 16_384;

#[derive(Default)]
pub struct Congestion(Mutex<HashMap<Tag, Pressure>>);

impl Congestion {
    /// Remembers the backpressure that emitting a batch returned. Returns false if there is no backpressure.
    pub fn note(&self, tag: &Tag, mut pressure: Pressure) -> bool {
        if pressure.poll(Waker::noop()).is_ready() {
            return false;
        }
        let mut tags = self.0.lock();
        if tags.len() >= MAX_TAGS {
            tags.clear();
        }
        tags.insert(tag.clone(), pressure);
        true
    }

    /// Whether backpressure is recorded for the tag, in which case `wait` may block.
    pub fn is_noted(&self, tag: &str) -> bool {
        self.0.lock().contains_key(tag)
    }

    /// Whether a buffer of the tag is still full. Sources that cannot wait call this instead of `wait`.
    pub fn is_full(&self, tag: &str) -> bool {
        let mut tags = self.0.lock();
        let is_full = tags.get_mut(tag).is_some_and(Pressure::keep_only_full);
        if !is_full {
            tags.remove(tag);
        }
        is_full
    }

    /// Waits until the tag's buffers have room. May be cancelled and called again.
    pub async fn wait(&self, tag: &str) {
        poll_fn(|context| {
            let mut tags = self.0.lock();
            if let Some(pressure) = tags.get_mut(tag) {
                std::task::ready!(pressure.poll(context.waker()));
                tags.remove(tag);
            }
            Poll::Ready(())
        })
        .await;
    }
}
