//! What a buffer holds and why, for `tailfwd status` and the metrics.

use std::time::{Duration, Instant};

use super::{BufferedChunk, Ledger, Phase};
use crate::metrics::Count;
use crate::metrics::report::{BufferReport, Report, RetryReport, span};
use crate::pipeline::buffer::clock::{NEVER, Now};

impl Ledger {
    pub fn report(&self, now: Now, report: &mut Report) {
        let staged = self.chunks.values().filter(|chunk| chunk.phase == Phase::Staged).count();
        let age =
            |chunk: &BufferedChunk| now.wall.duration_since(chunk.info.id.created()).unwrap_or_default().as_secs();
        let mut timekeys = Vec::from_iter(self.chunks.values().filter_map(|chunk| chunk.info.key.timekey));
        timekeys.sort_unstable();
        timekeys.dedup();
        // A chunk that is being sent again counts as a dead letter until it is delivered.
        let own =
            || self.chunks.iter().filter(|(serial, _)| !self.resends.contains_key(serial)).map(|(_, chunk)| chunk);
        report.add(Count::Buffered, own().map(BufferedChunk::uncounted_events).sum::<usize>() as u64);
        report.buffer = Some(BufferReport {
            is_on_disk: self.settings.is_persistent(),
            bytes: self.totals.bytes,
            limit_bytes: self.settings.total_bytes,
            staged_bytes: self.totals.staged_bytes,
            staged_chunks: staged as u64,
            queued_chunks: (self.chunks.len() - staged) as u64,
            age_seconds: own().map(age).max().unwrap_or(0),
            stuck_seconds: self.stuck_for(now.instant).as_secs(),
            timekeys,
            retry: self.retry.as_ref().map(|retry| RetryReport {
                since_seconds: (now.instant - retry.since).as_secs_f64(),
                next_in_seconds: (retry.next - now.instant).as_secs_f64(),
                steps: retry.failed_retries,
            }),
            waiting: self.reason_to_wait(now.instant),
        });
        if let Some(error) = self.write_error.as_ref().filter(|_| !self.chunks.is_empty()) {
            report.troubles.push(format!("the last write failed: {error}"));
        }
        let blocked = self.blocked.len();
        report.troubles.extend((blocked > 0).then(|| format!("the chunks of {blocked} chunk keys cannot be written")));
        let save_error = self.save_error.iter().filter(|_| !self.by_save_due.is_empty());
        report.troubles.extend(save_error.map(|error| format!("the buffer cannot be saved: {error}")));
        let limit = self.reached_limit();
        report.troubles.extend(limit.map(|state| format!("the buffer {state}, so its sources wait (backpressure)")));
    }

    /// How long the buffer has been stuck on writes that fail or hang. This is carried over a reload.
    pub fn failing_for(&self, now: Instant) -> Duration {
        if self.failing_since.is_some() || self.totals.in_flight > 0 { self.stuck_for(now) } else { Duration::ZERO }
    }

    pub fn resume_stuck(&mut self, stuck: Duration, now: Instant) {
        self.failing_since = now.checked_sub(stuck).filter(|_| !stuck.is_zero() && !self.chunks.is_empty());
    }

    fn stuck_for(&self, now: Instant) -> Duration {
        let Some(due) = self.chunks.values().map(|chunk| chunk.due).min().filter(|_| !self.is_held) else {
            return Duration::ZERO;
        };
        let since = self.failing_since.map_or(due, |failing| failing.min(due));
        now - since.max(self.last_delivery.unwrap_or(since))
    }

    fn reason_to_wait(&self, now: Instant) -> Option<String> {
        let next = self.chunks.values().min_by_key(|chunk| chunk.due)?;
        let wait = |until: Instant| span((until - now).as_secs_f64().ceil() as u64);
        let is_by_slice = next.info.key.timekey.is_some()
            && self.settings.flush_after.is_none_or(|interval| next.due - now > interval);
        Some(match &self.retry {
            _ if self.is_held => "with_source_only holds them until the agent gets the signal WINCH".into(),
            _ if self.totals.in_flight > 0 => "a write is under way".into(),
            Some(retry) => format!("the next retry is in {}", wait(retry.next)),
            None if next.phase == Phase::BackingOff => {
                format!("a chunk that keeps failing is retried in {}", wait(next.due))
            }
            None if next.due - now > NEVER / 2 => {
                "flush_mode is lazy, so a chunk is written only once it is full".into()
            }
            None if is_by_slice => format!(
                "the time slice is not due for {}: it is written once it has ended and timekey_wait has passed",
                wait(next.due)
            ),
            None => format!("flush_interval ends in {}", wait(next.due)),
        })
    }
}
