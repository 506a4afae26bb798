//! Which chunk is written next, and how the result of a write is handled.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Attempt, DeliveryState, Ledger, OUT_OF_RETRIES, Phase, Serial, Target};
use crate::metrics::{Count, warn_throttled};
use crate::pipeline::buffer::retry::Retry;
use crate::plugin::{ChunkProgress, WriteError};

/// After this many failures that the chunk itself may have caused, it moves to the end of the queue.
const FAILURES_BEFORE_REQUEUE: u32 = 3;
/// How long a chunk that could not be stored as a dead letter waits before its output gets it again.
const WAIT_AFTER_FAILED_DEAD_LETTER: Duration = Duration::from_secs(60);

impl Ledger {
    /// The chunk to write next, and when its write can begin.
    fn next_to_write(&self) -> Option<(Instant, Serial)> {
        // While writes fail, one write at a time is enough to detect a recovery.
        let max_in_flight = if self.retry.is_some() { 1 } else { self.settings.max_in_flight };
        if !self.may_write() || self.totals.in_flight >= max_in_flight {
            return None;
        }
        // A chunk that would only wait inside the output stays queued, where it counts towards backpressure.
        let last_begun = self.last_begun.filter(|_| self.totals.in_flight >= self.settings.flush_threads);
        let delayed = last_begun.map(|begun| begun + self.settings.pipeline_delay);
        let not_before = delayed.max(self.retry.as_ref().map(|retry| retry.next));
        let for_output = self
            .by_due
            .first()
            .filter(|_| !self.must_save_next_write())
            .map(|&(due, serial)| (due.max(not_before.unwrap_or(due)), serial));
        self.dead_letters_by_due.first().copied().into_iter().chain(for_output).min()
    }

    pub fn next_write(&self) -> Option<Instant> {
        self.next_to_write().map(|(due, _)| due)
    }

    /// A staged chunk is sealed only here, when it can be written, so an outage does not produce many small chunks.
    pub fn begin_write(&mut self, now: Instant) -> Option<Attempt> {
        let serial = loop {
            let (_, serial) = self.next_to_write().filter(|&(due, _)| due <= now)?;
            if !self.wait_with_key(serial, now) {
                break serial;
            }
        };
        self.last_begun = Some(now);
        self.seal(serial, now);
        if self.retry.as_mut().is_some_and(|retry| retry.switches_to_secondary(now)) {
            for serial in self.overdue(now) {
                self.redirect(serial, Target::Secondary, now);
            }
        }
        let target = self.edit(serial, |chunk| {
            chunk.phase = Phase::InFlight;
            chunk.delivery.target.clone()
        })?;
        Some(Attempt { serial, target, round: self.round })
    }

    /// The slot for the chunk's progress with the output that the attempt targets.
    pub fn progress(&mut self, attempt: &Attempt) -> Option<&mut Option<Arc<ChunkProgress>>> {
        Some(&mut self.chunks.get_mut(&attempt.serial)?.progress[usize::from(attempt.target == Target::Secondary)])
    }

    pub fn end_write(&mut self, attempt: &Attempt, result: Result<(), WriteError>, now: Instant) {
        let serial = attempt.serial;
        let progress = self.progress(attempt).and_then(|progress| progress.as_ref());
        let dropped = progress.map_or(0, |progress| progress.take_dropped());
        let retry_delay = progress.and_then(|progress| progress.take_retry_delay());
        let Err(error) = result else {
            if let Some(chunk) = self.chunks.get(&serial).filter(|_| !self.blocked.is_empty()) {
                self.blocked.remove(&chunk.info.key);
            }
            self.end_resend(serial);
            let events = self.release(serial);
            if matches!(attempt.target, Target::DeadLetters(_)) {
                self.await_recovery();
                return self.counters.add(Count::SetAside, events);
            }
            self.counters.add(Count::Refused, dropped.min(events));
            self.counters.add(Count::Delivered, events.saturating_sub(dropped));
            return self.note_delivery(&attempt.target, now);
        };
        self.counters.add(Count::FailedWrites, 1);
        self.edit(serial, |chunk| {
            chunk.phase = Phase::Queued;
            chunk.pinned_memory = 0;
        });
        if attempt.target == Target::Primary && !matches!(error, WriteError::Rejected(_)) {
            self.withdraw_resends(&error.to_string());
            if !self.chunks.contains_key(&serial) {
                return;
            }
        }
        self.write_error = Some(error.to_string());
        self.failing_since.get_or_insert(now);
        let not_before = now + retry_delay.unwrap_or_default();
        match (&attempt.target, &error) {
            (Target::DeadLetters(_), _) => {
                warn_throttled!(self.name; output = &*self.name, %error, "a chunk cannot be stored as a dead letter, so it stays in the buffer");
                let is_formatted = self.settings.is_formatted;
                self.edit(serial, |chunk| {
                    chunk.phase = Phase::BackingOff;
                    chunk.due = now + WAIT_AFTER_FAILED_DEAD_LETTER;
                    // This output would garble a chunk that was buffered for another kind of output.
                    if chunk.info.is_formatted == is_formatted {
                        chunk.delivery = DeliveryState::default();
                    }
                });
            }
            (_, WriteError::Rejected(reason)) => self.give_up(serial, &attempt.target, reason, now),
            (Target::Primary, WriteError::Blocked(_)) => self.block_key(serial, &error, not_before, now),
            // The wait that one of an output's hosts asks for must not hold up the chunks for the others.
            (_, WriteError::Failed(_) | WriteError::Blocked(_))
                if self.note_chunk_failure(serial, now) || retry_delay.is_some() =>
            {
                self.retry_alone(attempt, &error, not_before, now)
            }
            _ => self.back_off(attempt, &error, not_before, now),
        }
    }

    fn note_delivery(&mut self, target: &Target, now: Instant) {
        self.deliveries += 1;
        if *target == Target::Primary && std::mem::take(&mut self.awaits_recovery) {
            self.recovery.notify_one();
        }
        self.write_error = None;
        self.failing_since = None;
        self.last_delivery = Some(now);
        if self.totals.bytes < self.settings.total_bytes / 2
            && self.totals.overhead < self.max_overhead() / 2
            && self.backlog.is_none()
            && std::mem::take(&mut self.was_full)
        {
            tracing::info!(output = &*self.name, "the buffer has room again");
        }
        self.backlog.iter_mut().for_each(|(_, last_delivery)| *last_delivery = now);
        if let Some(retry) = self.retry.take() {
            let by = if *target == Target::Secondary { " by secondary" } else { "" };
            tracing::info!(output = &*self.name, seconds = (now - retry.since).as_secs(), "retry succeeded{by}");
        }
    }

    /// Counts a failure against the chunk, and returns whether it keeps failing while others are delivered.
    fn note_chunk_failure(&mut self, serial: Serial, now: Instant) -> bool {
        let deliveries = self.deliveries;
        let is_alone = self.edit(serial, |chunk| {
            let delivery = &mut chunk.delivery;
            delivery.failures += 1;
            let others_succeed = std::mem::replace(&mut delivery.deliveries_at_failure, deliveries) < deliveries;
            if delivery.failures >= FAILURES_BEFORE_REQUEUE {
                chunk.due = now;
            }
            delivery.own_retry.is_some() || (delivery.failures > FAILURES_BEFORE_REQUEUE && others_succeed)
        });
        is_alone == Some(true)
    }

    /// Retries one chunk on a schedule of its own.
    fn retry_alone(&mut self, attempt: &Attempt, error: &WriteError, not_before: Instant, now: Instant) {
        warn_throttled!(self.name; output = &*self.name, %error, "one chunk keeps failing while others are delivered");
        let settings = self.settings.clone();
        let is_exhausted = self.edit(attempt.serial, |chunk| {
            let own_retry = &mut chunk.delivery.own_retry;
            own_retry.iter_mut().for_each(|retry| retry.fail_again(&settings.retry, now));
            let retry = own_retry.get_or_insert_with(|| Retry::begin(&settings.retry, false, now));
            retry.postpone(&settings.retry, not_before);
            chunk.phase = Phase::BackingOff;
            chunk.due = retry.next;
            retry.is_exhausted(&settings.retry, now)
        });
        if is_exhausted == Some(true) {
            self.give_up(attempt.serial, &attempt.target, &format!("{OUT_OF_RETRIES}: {error}"), now);
        }
    }

    /// Makes all chunks wait for the next retry, or gives up on those that are due if no retry is left.
    fn back_off(&mut self, attempt: &Attempt, error: &WriteError, not_before: Instant, now: Instant) {
        let params = &self.settings.retry;
        if attempt.round != self.round {
            return self.retry.iter_mut().for_each(|retry| retry.postpone(params, not_before));
        }
        self.round += 1;
        self.retry.iter_mut().for_each(|retry| retry.fail_again(params, now));
        let retry = self.retry.get_or_insert_with(|| Retry::begin(params, self.has_secondary, now));
        retry.postpone(params, not_before);
        if !retry.is_exhausted(params, now) {
            self.has_failed = true;
            let retry_times = retry.failed_retries;
            let next_retry_seconds = (retry.next - now).as_secs_f32().ceil();
            warn_throttled!(self.name; output = &*self.name, retry_times, next_retry_seconds, %error, "failed to flush the buffer");
            return;
        }
        self.retry = None;
        let reason = format!("{OUT_OF_RETRIES}: {error}");
        for serial in self.overdue(now) {
            let target = self.chunks[&serial].delivery.target.clone();
            self.give_up(serial, &target, &reason, now);
        }
    }

    fn overdue(&self, now: Instant) -> Vec<Serial> {
        self.by_due.iter().take_while(|(due, _)| *due <= now).map(|&(_, serial)| serial).collect()
    }

    /// Redirects a chunk from the target `failed` to the secondary output, or else to the dead letters.
    pub(super) fn give_up(&mut self, serial: Serial, failed: &Target, reason: &str, now: Instant) {
        if self.has_secondary && *failed == Target::Primary {
            warn_throttled!(self.name; output = &*self.name, reason, "a chunk goes to the secondary output");
            self.redirect(serial, Target::Secondary, now);
        } else if self.resends.contains_key(&serial) {
            self.give_up_resend(serial, reason);
        } else {
            self.redirect(serial, Target::DeadLetters(reason.into()), now);
        }
    }

    pub(super) fn redirect(&mut self, serial: Serial, target: Target, now: Instant) {
        self.seal(serial, now);
        self.edit(serial, |chunk| {
            if chunk.delivery.target != target {
                // A resume point belongs to one output, and would mislead another.
                chunk.info.resume_point = None;
                chunk.progress.iter().flatten().for_each(|progress| progress.forget_resume_point());
                chunk.phase = Phase::Queued;
                chunk.due = chunk.due.min(now);
                chunk.delivery = DeliveryState { target, ..DeliveryState::default() };
            }
        });
    }

    /// Makes every chunk due, and ends the wait for a retry.
    pub fn flush(&mut self, now: Instant) {
        self.seal_all(now);
        self.retry.iter_mut().for_each(|retry| retry.next = now);
        self.retry_blocked_keys(now);
        self.has_failed = false;
    }

    /// No further write begins.
    pub fn halt(&mut self) {
        self.is_halted = true;
    }

    pub fn hold_writes(&mut self) {
        self.is_held = true;
    }

    pub fn release_writes(&mut self, now: Instant) {
        if std::mem::take(&mut self.is_held) {
            // The time for which the chunks were held is not an outage.
            self.last_delivery = Some(now);
            self.backlog = None;
        }
    }

    pub(super) fn may_write(&self) -> bool {
        !self.is_halted && !self.is_held
    }

    /// Whether the last `flush` or `halt` has finished, or has been stopped by a failed write.
    pub fn is_drained(&self) -> bool {
        self.totals.in_flight == 0 && (!self.may_write() || self.has_failed || self.totals.queued_chunks == 0)
    }
}
