//! Which chunks go to disk, and when.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::{Ledger, Serial, Snapshot};
use crate::event::{Guarantee, Receipt};
use crate::metrics::Count;
use crate::pipeline::buffer::store::{Found, Saved};

/// A file buffer batches appends for this long into one sync. A chunk that is delivered sooner never reaches the disk.
const SYNC_DELAY: Duration = Duration::from_millis(500);
/// A memory buffer spills events to disk after this long, so that positions can advance.
const SPILL_AFTER: Duration = Duration::from_secs(120);
/// A chunk that is written at once is likely to be delivered within this time, which is cheaper than a sync.
const PROMPT_WRITE: Duration = Duration::from_millis(20);
const WAIT_AFTER_DISK_FAILURE: Duration = Duration::from_secs(1);

impl Ledger {
    pub(super) fn longest_save_delay(&self) -> Duration {
        if self.settings.is_persistent() { SYNC_DELAY } else { SPILL_AFTER }
    }

    /// Whether events that cannot be read again go to disk without delay.
    pub(super) fn saves_promptly(&self, receipt: &Receipt) -> bool {
        self.settings.saves_received || receipt.is_from_buffer()
    }

    pub(super) fn save_delay_for(&self, receipt: &Receipt) -> Duration {
        if receipt.guarantee() == Guarantee::Durable || !self.saves_promptly(receipt) {
            self.longest_save_delay()
        } else if !receipt.has_waiting_sender() {
            SYNC_DELAY
        } else if self.settings.flush_after == Some(Duration::ZERO) && self.retry.is_none() {
            PROMPT_WRITE
        } else {
            Duration::ZERO
        }
    }

    /// A file buffer, or any buffer in an outage, saves at once when this many bytes are unsaved.
    pub(super) fn urgent_bytes(&self) -> u64 {
        self.memory.limit() / 8
    }

    pub(super) fn is_saving_urgent(&self) -> bool {
        let saves_early = self.settings.is_persistent() || self.retry.is_some();
        (saves_early && self.totals.unsaved_bytes >= self.urgent_bytes())
            || self.must_free_memory()
            || self.must_save_next_write()
    }

    /// When the next save or deletion is due.
    pub fn next_disk_work(&self, now: Instant) -> Option<Instant> {
        if !self.trash.is_empty() {
            return Some(now);
        }
        let next_save = self
            .by_save_due
            .first()
            .map(|&(due, _)| self.next_save_retry.unwrap_or(now).max(if self.is_saving_urgent() { now } else { due }));
        next_save.into_iter().chain(self.undeleted.as_ref().map(|(again, _)| *again)).min()
    }

    pub fn chunks_due_for_saving(&self, now: Instant) -> Vec<Serial> {
        if self.next_save_retry.is_some_and(|until| now < until) {
            return Vec::new();
        }
        let is_urgent = self.is_saving_urgent();
        self.by_save_due.iter().take_while(|(due, _)| is_urgent || *due <= now).map(|&(_, serial)| serial).collect()
    }

    /// Brings forward the saving of every chunk for which a source waits.
    pub fn save_now(&mut self, now: Instant) {
        let later = self.by_save_due.iter().rev().take_while(|(due, _)| *due > now);
        for serial in Vec::from_iter(later.map(|&(_, serial)| serial)) {
            if !self.chunks[&serial].receipts.is_empty() {
                self.edit(serial, |chunk| chunk.save_due = Some(now));
            }
        }
    }

    pub fn unsaved_chunks(&self) -> Vec<Serial> {
        self.chunks.iter().filter(|(_, chunk)| chunk.save_due.is_some()).map(|(&serial, _)| serial).collect()
    }

    pub fn snapshot(&self, serial: Serial) -> Option<Snapshot> {
        self.chunks.get(&serial).map(|chunk| Snapshot {
            serial,
            info: chunk.info.clone(),
            saved: chunk.saved.clone(),
            is_checked: chunk.is_checked,
            tail: chunk.tail.clone(),
            receipts: chunk.receipts.len(),
        })
    }

    /// Records that the snapshot is in the chunk's file. Its receipts are settled once the file's name is durable too.
    pub fn note_saved(&mut self, snapshot: Snapshot, saved: Saved, now: Instant) {
        let path = saved.path.clone();
        let is_durable = saved.is_named_durably;
        // Events that arrived during the save start a new delay. Otherwise a busy source would cause one sync after
        // another.
        let newer =
            self.chunks.get(&snapshot.serial).into_iter().flat_map(|chunk| &chunk.receipts[snapshot.receipts..]);
        let delay = newer.map(|receipt| self.save_delay_for(receipt)).fold(self.longest_save_delay(), Duration::min);
        let is_in_buffer = self.edit(snapshot.serial, |chunk| {
            chunk.saved = Some(saved);
            chunk.drop_saved(snapshot.tail.len());
            if is_durable {
                chunk.receipts.drain(..snapshot.receipts).for_each(Receipt::settle);
                let delay = if chunk.info.resume_point == snapshot.info.resume_point { delay } else { Duration::ZERO };
                chunk.save_due = (chunk.info != snapshot.info).then_some(now + delay);
            }
        });
        if is_in_buffer.is_none() {
            self.trash.push(path);
        }
    }

    /// Queues the chunks that are at risk: they may still be delivered, and that also frees disk space.
    pub fn note_save_failed(&mut self, error: String, now: Instant) {
        self.save_error = Some(error);
        self.next_save_retry = Some(now + WAIT_AFTER_DISK_FAILURE);
        if self.settings.is_persistent() && self.totals.unsaved_bytes > 0 {
            return self.seal_all(now);
        }
        if self.must_free_memory() {
            self.make_staged_due(now);
        }
        // A receipt with watchers may have a network sender waiting behind it.
        let is_received =
            |receipt: &Receipt| receipt.guarantee() == Guarantee::Buffered || !receipt.watchers().is_empty();
        let at_risk =
            self.staged.values().copied().filter(|serial| self.chunks[serial].receipts.iter().any(is_received));
        Vec::from_iter(at_risk).into_iter().for_each(|serial| self.seal(serial, now));
    }

    pub fn note_save_succeeded(&mut self) {
        if self.save_error.take().is_some() {
            tracing::info!(output = &*self.name, "the buffer can be saved again");
        }
    }

    /// Records that a recovered chunk, which has no tail, has been truncated to its valid part.
    pub fn note_checked(&mut self, serial: Serial, Found { info, saved }: Found) {
        let supposed = self.chunks.get(&serial).map_or(info.count, |chunk| chunk.info.count);
        self.counters.add(Count::Damaged, supposed.saturating_sub(info.count));
        self.counters.add(Count::Resumed, info.count.saturating_sub(supposed));
        self.edit(serial, |chunk| {
            chunk.info = info;
            chunk.saved = Some(saved);
            chunk.is_checked = true;
        });
    }

    /// Records that another process has deleted the chunk's file. Returns the number of events that it held.
    pub fn note_file_deleted(&mut self, serial: Serial) -> usize {
        let lost = self.edit(serial, |chunk| {
            let saved = chunk.saved.take()?;
            chunk.info.length -= saved.length;
            chunk.info.count -= saved.count;
            // The remaining events have other indexes now.
            chunk.progress = [None, None];
            Some(saved.count)
        });
        lost.flatten().inspect(|&events| self.counters.add(Count::Damaged, events)).unwrap_or(0)
    }

    /// Returns whether the chunk would survive a crash, so that the resume point has to be saved too.
    pub fn set_resume_point(&mut self, serial: Serial, bytes: Vec<u8>) -> bool {
        let Some(chunk) = self.chunks.get_mut(&serial) else { return false };
        chunk.info.resume_point = Some(bytes);
        self.settings.is_persistent() || chunk.saved.is_some()
    }

    pub fn take_trash(&mut self) -> Vec<PathBuf> {
        self.trash.extend(self.undeleted.take().into_iter().flat_map(|(_, chunks)| chunks));
        std::mem::take(&mut self.trash)
    }

    pub fn note_undeleted(&mut self, chunks: Vec<PathBuf>, now: Instant) {
        self.undeleted = Some((now + WAIT_AFTER_DISK_FAILURE, chunks));
    }
}
