//! Dead letters that are given to their output again. Until one is delivered its file is still a dead letter, so after
//! a failure it simply leaves the ledger, and its retries delay no other chunk.

use std::sync::Arc;

use tokio::sync::Notify;

use super::{Ledger, OTHER_KIND_OF_OUTPUT, OUT_OF_RETRIES, Phase, ResendFailure, ResendReply, Serial, Target};
use crate::metrics::Count;
use crate::pipeline::buffer::clock::Now;
use crate::pipeline::buffer::store::Found;

impl Ledger {
    /// Why the output is being retried, if it is.
    pub fn failure(&self) -> Option<String> {
        self.write_error.clone().filter(|_| self.retry.is_some())
    }

    /// Notified at the first delivery after a start, or after a chunk has become a dead letter.
    pub fn recovery(&self) -> Arc<Notify> {
        self.recovery.clone()
    }

    /// Has the next delivery reported as a recovery.
    pub fn await_recovery(&mut self) {
        self.awaits_recovery = true;
    }

    pub fn resend(&mut self, Found { mut info, mut saved }: Found, reply: ResendReply, now: Now) {
        let has_room = self.totals.bytes == 0 || self.totals.bytes + info.length <= self.settings.total_bytes;
        let refusal = match self.failure() {
            _ if info.is_formatted != self.settings.is_formatted => OTHER_KIND_OF_OUTPUT.into(),
            _ if !self.may_write() => "its output is stopping, or is held by with_source_only".into(),
            Some(error) => error,
            None if !has_room => "its output's buffer is full".into(),
            None => {
                info.is_queued = true;
                // Its own folder was synced when it was stored, and the buffer's folder may not exist.
                saved.is_named_durably = true;
                let serial = self.add(info, Some(saved), false, now);
                return drop(self.resends.insert(serial, reply));
            }
        };
        let _ = reply.send(Err(ResendFailure::Failed(refusal)));
    }

    /// Called before a delivered chunk is released.
    pub(super) fn end_resend(&mut self, serial: Serial) {
        let Some(reply) = self.resends.remove(&serial) else { return };
        let events = self.chunks.get(&serial).map_or(0, |chunk| chunk.info.count);
        self.counters.add(Count::Resumed, events);
        self.counters.add(Count::Resent, events);
        let _ = reply.send(Ok(()));
    }

    /// The output has refused the chunk, or has delivered only a part, which each further attempt would duplicate.
    pub(super) fn give_up_resend(&mut self, serial: Serial, reason: &str) {
        let prefix = if reason.starts_with(OUT_OF_RETRIES) { "it has failed a second time, and " } else { "" };
        self.withdraw(serial, ResendFailure::Refused(format!("{prefix}{reason}")));
    }

    /// Removes the dead letters that are not in flight. One that is partly delivered stays, and is retried like any
    /// chunk, since only the ledger knows which of its events are pending.
    pub(super) fn withdraw_resends(&mut self, cause: &str) {
        let is_untouched = |serial: &Serial| {
            self.chunks.get(serial).is_none_or(|chunk| {
                chunk.phase != Phase::InFlight
                    && chunk.delivery.target == Target::Primary
                    && !chunk.progress.iter().flatten().any(|progress| progress.has_finished_any())
            })
        };
        for serial in Vec::from_iter(self.resends.keys().copied().filter(is_untouched)) {
            self.withdraw(serial, ResendFailure::Failed(cause.into()));
        }
    }

    pub fn withdraw_all_resends(&mut self) {
        for serial in Vec::from_iter(self.resends.keys().copied()) {
            self.withdraw(serial, ResendFailure::Failed("the agent is reloading or stopping".into()));
        }
    }

    fn withdraw(&mut self, serial: Serial, failure: ResendFailure) {
        self.leave(serial);
        let _ = self.resends.remove(&serial).map(|reply| reply.send(Err(failure)));
    }
}
