//! One stream of lines: its pending record, and the receipts of the batches that those lines came in.

use std::sync::Arc;

use tokio::time::Instant;

use super::grouping::{Grouping, LineAction, LineFate};
use super::pending::PendingRecord;
use super::unread_logs::UnreadLogs;
use crate::event::{Entries, Event, EventTime, Guarantee, Receipt, Record, Tag};
use crate::metrics::warn_throttled;
use crate::plugin::{Checkpoint, Ticket};

pub const MAX_RECORD_BYTES: usize = 16 << 20;
/// The spare memory that a stream may keep between batches.
const MAX_IDLE_BYTES: usize = 8 << 10;
/// Once this much of a log has been read without a line for a record, that record's timeout runs.
pub const MAX_BYTES_BETWEEN_LINES: u64 = 4 << 20;

pub struct LineStream<S> {
    pub identity: Arc<[u8]>,
    pub tag: Tag,
    pub pending: PendingRecord,
    pub state: S,
    pub guarantee: Guarantee,
    /// One receipt for each earlier `Durable` batch that has lines in the pending record.
    pub receipts: Vec<Receipt>,
    /// One ticket for each such `Buffered` batch. The checkpoint holds their receipts.
    pub tickets: Vec<Ticket>,
    /// The part of the pending record that an earlier run saved. File positions have already passed its lines.
    pub restored: Option<PendingRecord>,
    /// Whether a shutdown sent the pending record in case it was complete. It is sent again only if it grows.
    pub is_sent: bool,
    /// The memory in use, as of the end of the last batch.
    pub size: usize,
    pub last_line_at: Instant,
    pub is_in_batch: bool,
    /// The origin of the last line's receipt, which identifies a tailed log.
    pub origin: Option<u64>,
    /// How much of that log had been read when the pending record began to wait for its unread lines.
    pub waits_from: Option<u64>,
}

impl<S: Default> LineStream<S> {
    pub fn new(identity: &[u8], tag: &Tag, guarantee: Guarantee, now: Instant) -> Self {
        Self {
            identity: identity.into(),
            tag: tag.clone(),
            pending: PendingRecord::default(),
            state: S::default(),
            guarantee,
            receipts: Vec::new(),
            tickets: Vec::new(),
            restored: None,
            is_sent: false,
            size: 0,
            last_line_at: now,
            is_in_batch: false,
            origin: None,
            waits_from: None,
        }
    }

    pub fn has_unsent_lines(&self) -> bool {
        !self.pending.is_empty() && !self.is_sent
    }

    pub fn take_receipts(&mut self, checkpoint: &Checkpoint, taken: &mut Vec<Receipt>) {
        taken.append(&mut self.receipts);
        taken.extend(self.tickets.drain(..).filter_map(|ticket| checkpoint.take(ticket)));
    }

    /// Applies a line to the pending record. Returns whether that record no longer has lines of earlier batches.
    pub fn take<G: Grouping>(
        &mut self,
        event: Event<'_>,
        line: &[u8],
        action: &LineAction,
        time: Option<EventTime>,
        grouping: &mut G,
        out: &mut Entries,
    ) -> bool {
        if std::mem::take(&mut self.is_sent) && action.ends_previous {
            self.pending.clear();
        }
        if action.ends_previous {
            // A line that ends the record by exceeding the plugin's limit counts as that record's last line.
            self.write(grouping, (action.weight > 0).then_some(event.record), time, out);
        }
        if action.discards_previous {
            self.pending.clear();
        }
        let was_empty = self.pending.is_empty();
        match action.fate {
            LineFate::PassesAlone => out.push_event(event),
            LineFate::Dropped => {}
            LineFate::Joins if was_empty && action.is_last => grouping.write_single(event, line, out),
            LineFate::Joins => {
                self.pending.add(event, line, action.ordinal);
                self.pending.weight += action.weight;
            }
        }
        let is_full = self.pending.size() >= MAX_RECORD_BYTES;
        if is_full && !action.is_last {
            warn_throttled!(self.tag; tag = &*self.tag, "a record in {} has reached 16 MiB, and is sent unfinished", G::NAME);
        }
        if is_full || action.is_last {
            self.write(grouping, Some(event.record), time, out);
        }
        was_empty || self.pending.is_empty()
    }

    /// Moves the pending record, if there is one, into `out`.
    fn write(
        &mut self,
        grouping: &mut impl Grouping,
        last: Option<Record<'_>>,
        time: Option<EventTime>,
        out: &mut Entries,
    ) {
        if !self.pending.is_empty() {
            self.pending.sort();
            grouping.write(&self.pending, last, time, out);
            self.pending.clear();
        }
    }

    /// Restarts the timeout if the record's next line may already be in its log.
    pub fn wait_for_unread_lines(&mut self, logs: &UnreadLogs, now: Instant) {
        if self.has_unsent_lines()
            && let Some(read) = self.origin.and_then(|origin| logs.bytes_read(origin))
            && read.saturating_sub(*self.waits_from.get_or_insert(read)) < MAX_BYTES_BETWEEN_LINES
        {
            self.last_line_at = now;
        }
    }

    pub fn end_batch(&mut self, origin: Option<u64>, now: Instant) {
        self.origin = origin;
        self.waits_from = None;
        self.pending.trim(MAX_IDLE_BYTES);
        self.size = self.identity.len() + self.pending.size();
        self.last_line_at = now;
        self.is_in_batch = false;
    }
}
