//! When a buffer is full, and when its sources wait for its output or for the disk.

use std::time::{Duration, Instant};

use super::{Ledger, NEVER, Overflow, Phase, Wait};
use crate::event::Guarantee;

/// Sources get backpressure once this many bytes are queued for a working output: a backlog is cheaper at its source.
const READ_AHEAD: u64 = 2 << 20;
/// An output that has delivered nothing for this long is in an outage, and the backpressure for a backlog ends.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest backpressure that a backlog puts on a network source. Its senders cannot wait long, so the buffer must
/// absorb a burst.
const SENDERS_PAUSE: Duration = Duration::from_millis(250);
/// A file buffer whose saves lag by less than this does not count as full, so `<store ignore_error>` does not skip it.
const MIN_LAG_OF_FULL_BUFFER: u64 = 12 << 20;

impl Ledger {
    /// Must be called after each change.
    pub fn note_change(&mut self, now: Instant) {
        self.backlog = (self.totals.queued_bytes >= READ_AHEAD).then(|| self.backlog.unwrap_or((now, now)));
        self.memory.unsaved.set(self.totals.unsaved_memory as usize);
        self.memory.unspillable.set((self.totals.overhead + self.totals.pinned_memory) as usize);
    }

    /// The memory that a buffer may use to keep track of its chunks. Their keys come from the events, and may all differ.
    pub(super) fn max_overhead(&self) -> u64 {
        self.memory.limit() / 2
    }

    pub(super) fn is_at_limit(&self) -> bool {
        self.totals.bytes >= self.settings.total_bytes || self.totals.overhead >= self.max_overhead()
    }

    /// The dead-letter buffer applies backpressure instead of dropping, until its writes fail or it holds twice its
    /// limit.
    pub(super) fn drops_oldest(&self) -> bool {
        let can_catch_up = self.retry.is_none() && self.totals.bytes < 2 * self.settings.total_bytes;
        self.settings.overflow == Overflow::DropOldestChunk && !(self.settings.is_internal && can_catch_up)
    }

    pub(super) fn must_free_memory(&self) -> bool {
        self.memory.unsaved().is_asked_to_spill() || self.memory.unsaved().is_exceeded()
    }

    /// The threshold is above `urgent_bytes`, so that sources continue during a short save.
    fn is_far_ahead_of_disk(&self) -> bool {
        self.totals.unsaved_bytes >= self.urgent_bytes() * 3 / 2
    }

    /// Memory is used up, and a save cannot be expected to free it soon.
    fn is_out_of_memory(&self) -> bool {
        self.memory.unsaved().is_exceeded()
            && (self.save_error.is_some() || self.totals.unsaved_memory > self.memory.limit())
    }

    pub fn is_full(&self) -> bool {
        let lags_behind = self.settings.is_persistent()
            && self.is_far_ahead_of_disk()
            && (self.save_error.is_some() || self.totals.unsaved_bytes >= MIN_LAG_OF_FULL_BUFFER);
        ((lags_behind || self.is_out_of_memory()) && !self.may_drop_unsaved())
            || (self.is_at_limit() && !self.drops_oldest())
    }

    /// Whether `drop_oldest_chunk` applies to the chunks in memory, because they can be neither delivered nor saved. A
    /// user's file buffer waits for its disk instead.
    fn may_drop_unsaved(&self) -> bool {
        self.settings.overflow == Overflow::DropOldestChunk
            && (self.settings.is_internal || !self.settings.is_persistent())
            && self.save_error.is_some()
            && self.retry.is_some()
    }

    /// A buffer keeps a quarter of the budget, so that it does not lose everything to another one that holds the rest.
    pub(super) fn must_drop_unsaved(&self) -> bool {
        self.may_drop_unsaved()
            && self.totals.unsaved_memory > self.memory.limit() / 4
            && (self.settings.is_internal || self.memory.unsaved().is_exceeded())
    }

    /// Says which limit the buffer has reached, if that needs an operator's attention.
    pub fn reached_limit(&self) -> Option<&'static str> {
        match () {
            () if !self.is_full() => None,
            () if self.totals.bytes >= self.settings.total_bytes => Some("is full"),
            () if self.totals.overhead >= self.max_overhead() => Some("has more chunks than memory_limit allows"),
            () if self.save_error.is_some() => Some("can neither save its events nor keep more in memory"),
            () => None,
        }
    }

    /// The time at which a source's pause ends if nothing else changes. `None` if it need not pause.
    pub fn pause(&self, wait: Wait, now: Instant) -> Option<Instant> {
        let Wait::ForOutput(source) = wait else {
            let lags = self.memory.unsaved().is_exceeded() || (self.is_saving_urgent() && self.is_far_ahead_of_disk());
            return (lags && self.save_error.is_none() && !self.settings.is_internal).then(|| now + NEVER);
        };
        if self.is_full() {
            return Some(now + NEVER);
        }
        let (since, last_delivery) = self.backlog.filter(|_| self.retry.is_none() && self.may_write())?;
        let until = match source {
            Guarantee::Durable => last_delivery + STALL_TIMEOUT,
            Guarantee::Buffered => since + SENDERS_PAUSE,
        };
        (now < until).then_some(until)
    }

    /// Whether the next chunk has to be saved before it is written, since a write keeps its chunk's memory in use for
    /// as long as the destination hangs.
    pub(super) fn must_save_next_write(&self) -> bool {
        self.totals.in_flight_memory >= self.memory.limit() / 4
            && self.totals.in_flight < self.settings.max_in_flight
            && self.save_error.is_none()
            && self.by_due.first().is_some_and(|(_, serial)| {
                let chunk = &self.chunks[serial];
                chunk.phase == Phase::Queued && chunk.unsaved_memory > 0
            })
    }

    /// Makes the staged chunks due. They take events until they are written, so a full buffer makes no small chunks.
    pub(super) fn make_staged_due(&mut self, now: Instant) {
        let later = self.by_due.iter().rev().take_while(|(due, _)| *due > now).map(|&(_, serial)| serial);
        for serial in Vec::from_iter(later.filter(|serial| self.chunks[serial].phase == Phase::Staged)) {
            self.edit(serial, |chunk| chunk.due = now);
        }
    }
}
