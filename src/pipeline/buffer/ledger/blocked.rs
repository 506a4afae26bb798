//! Retries the chunks of one key in their order, on a schedule that delays no other key.

use std::time::Instant;

use super::{Ledger, OUT_OF_RETRIES, Phase, Serial, Target};
use crate::metrics::warn_throttled;
use crate::pipeline::buffer::retry::Retry;
use crate::plugin::{ChunkKey, WriteError};

impl Ledger {
    /// Schedules a retry for the key of a chunk whose write has failed with `WriteError::Blocked`.
    pub(super) fn block_key(&mut self, serial: Serial, error: &WriteError, not_before: Instant, now: Instant) {
        let Some(key) = self.chunks.get(&serial).map(|chunk| chunk.info.key.clone()) else { return };
        let params = &self.settings.retry;
        let mut retry = match self.blocked.remove(&key) {
            Some(mut retry) => {
                // Concurrent writes that all fail advance the retry by one step only.
                if retry.next <= now {
                    retry.fail_again(params, now);
                }
                retry
            }
            None => Retry::begin(params, self.has_secondary, now),
        };
        retry.postpone(params, not_before);
        if retry.is_exhausted(params, now) || retry.switches_to_secondary(now) {
            let reason = format!("{OUT_OF_RETRIES}: {error}");
            for serial in self.waiting_under(&key) {
                self.give_up(serial, &Target::Primary, &reason, now);
            }
            return;
        }
        let retry_times = retry.failed_retries;
        let next_retry_seconds = (retry.next - now).as_secs_f32().ceil();
        warn_throttled!(self.name; output = &*self.name, retry_times, next_retry_seconds, %error, "failed to flush the buffer");
        self.blocked.insert(key, retry);
        self.wait_with_key(serial, now);
    }

    /// Makes a chunk wait for the retry of its key. Returns false if no such retry is pending.
    pub(super) fn wait_with_key(&mut self, serial: Serial, now: Instant) -> bool {
        let chunk = self.chunks.get(&serial).filter(|chunk| chunk.delivery.target == Target::Primary);
        let retry = chunk.filter(|_| !self.blocked.is_empty()).and_then(|chunk| self.blocked.get(&chunk.info.key));
        // A chunk that fell due before the retry would be written ahead of the chunk that has failed.
        let must_wait = |&next: &Instant| next > now || chunk.is_some_and(|chunk| chunk.due < next);
        let Some(next) = retry.map(|retry| retry.next).filter(must_wait) else { return false };
        self.edit(serial, |chunk| {
            // A staged chunk keeps taking events, so that the wait does not produce many small chunks.
            chunk.phase = if chunk.phase == Phase::Staged { Phase::Staged } else { Phase::BackingOff };
            chunk.due = next;
        });
        true
    }

    pub(super) fn retry_blocked_keys(&mut self, now: Instant) {
        self.blocked.values_mut().for_each(|retry| retry.next = now);
        let waiting = self
            .chunks
            .iter()
            .filter(|(_, chunk)| chunk.phase != Phase::InFlight && self.blocked.contains_key(&chunk.info.key));
        for serial in Vec::from_iter(waiting.map(|(&serial, _)| serial)) {
            self.edit(serial, |chunk| {
                chunk.phase = Phase::Queued;
                chunk.due = now;
            });
        }
    }

    fn waiting_under(&self, key: &ChunkKey) -> Vec<Serial> {
        let waiting = self.chunks.iter().filter(|(_, chunk)| {
            matches!(chunk.phase, Phase::Queued | Phase::BackingOff)
                && chunk.delivery.target == Target::Primary
                && chunk.info.key == *key
        });
        waiting.map(|(&serial, _)| serial).collect()
    }
}
