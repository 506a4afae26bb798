//! How many messages librdkafka may hold at once.
//!
//! librdkafka sends a partition's next batch even if the one before has failed, also with `max.in.flight=1`, since it
//! has built that request by then. Its idempotent mode prevents this only for some errors, and needs a permission and a
//! broker version that the gem does not. So the writer gives it one window of messages, which fits into a single batch,
//! and waits for all answers. Each partition's part of a window is then stored or refused as a whole.

use std::time::Duration;

use crate::net::kafka::Properties;

/// The most that librdkafka adds to a message's key, value and headers when it fills a batch.
const MESSAGE_OVERHEAD: usize = 48;
/// The most that a request takes besides its messages and the client's id.
const REQUEST_OVERHEAD: usize = 512;
/// The factor by which windows shrink after a broker has refused a batch for what it holds.
const SHRINK_FACTOR: usize = 8;

#[derive(Clone, Copy)]
pub struct Limits {
    bytes: usize,
    messages: usize,
    /// How long a window may go unanswered.
    pub timeout: Duration,
}

impl Limits {
    /// Reads the limits from the properties, and sets those properties that would split a window.
    pub fn impose(properties: &mut Properties, default_timeout: Duration) -> Self {
        let limit = |name| properties.number(name).filter(|&number| number > 0).unwrap_or(usize::MAX);
        let overhead = REQUEST_OVERHEAD + properties.0.get("client.id").map_or(0, str::len);
        let millis = properties.number("message.timeout.ms").filter(|&millis| millis > 0);
        let limits = Self {
            bytes: limit("batch.size").min(limit("message.max.bytes")).saturating_sub(overhead),
            messages: limit("batch.num.messages").min(limit("queue.buffering.max.messages")),
            timeout: millis.map_or(default_timeout, |millis| Duration::from_millis(millis as u64)),
        };
        // Only a request that times out makes librdkafka replace a connection that hangs.
        let request_millis = limit("socket.timeout.ms").min(limits.timeout.as_millis() as usize);
        properties.set("socket.timeout.ms", request_millis.clamp(10, 300_000));
        // Messages time out one by one, so the first of a batch could fail while the rest is sent.
        properties.set("message.timeout.ms", 0);
        // Nothing is sent until the window is flushed.
        properties.set("queue.buffering.max.ms", 900_000);
        properties.set("queue.buffering.max.kbytes", i32::MAX);
        properties.set("delivery.report.only.error", false);
        limits
    }
}

/// The messages that librdkafka has been given since the last flush.
pub struct Window {
    limits: Limits,
    /// Below the limit while the writer looks for the message for which a batch was refused.
    max_messages: usize,
    messages: usize,
    bytes: usize,
}

impl Window {
    pub fn new(limits: Limits) -> Self {
        Self { limits, max_messages: limits.messages, messages: 0, bytes: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.messages == 0
    }

    /// An empty window takes a message of any size.
    pub fn has_room(&self, bytes: usize) -> bool {
        self.is_empty()
            || self.messages < self.max_messages && self.bytes + bytes + MESSAGE_OVERHEAD <= self.limits.bytes
    }

    pub fn add(&mut self, bytes: usize) {
        self.messages += 1;
        self.bytes += bytes + MESSAGE_OVERHEAD;
    }

    /// Begins the next window. `suspects` messages of this one were in batches that were refused for what they held.
    pub fn advance(&mut self, suspects: usize) {
        self.max_messages = match suspects {
            0 => self.max_messages.saturating_mul(2).min(self.limits.messages),
            1 => self.max_messages,
            _ => (suspects / SHRINK_FACTOR).max(1),
        };
        self.messages = 0;
        self.bytes = 0;
    }
}
