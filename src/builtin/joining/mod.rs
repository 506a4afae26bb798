//! Holds the lines of unfinished records, for `concat` and `detect_exceptions`.
//!
//! When a `Durable` batch ends in an unfinished record, the stream keeps a receipt of that batch. The receipt is
//! settled with the batch that carries the finished record, so a file's position never advances past a pending line.
//! The sender of a `Buffered` batch may wait for the ack before it sends the record's next line, so its lines are saved
//! to disk instead.
//!
//! A shutdown saves all pending records, and the next start continues them. Tailed lines are saved only at shutdown:
//! after a crash they are read again, and would be added to a saved record a second time.

mod grouping;
mod pending;
mod saving;
mod stream;
mod unread_logs;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::grouping::{Grouping, LineAction, LineFate};
pub use self::pending::PendingRecord;
use self::stream::LineStream;
#[cfg(test)]
pub use self::stream::{MAX_BYTES_BETWEEN_LINES, MAX_RECORD_BYTES};
pub use self::unread_logs::{UnreadEntry, UnreadLogs};
use crate::event::{Batch, Entries, EventTime, Guarantee, Receipt, Record, Tag};
use crate::metrics::report::{HeldRecordReport, span};
use crate::metrics::warn_throttled;
use crate::plugin::{
    Checkpoint, Emitter, Filter, Filtered, Purpose, SNAPSHOT_EXTENSION, Service, Setup, Snapshot, text_of,
};
use crate::resources::MemoryShare;
use crate::text::BacktrackLimit;

pub const MAX_STREAMS: usize = 10_000;
/// The most receipts that wait for a point between records. Without a limit, a position might never advance.
pub const MAX_LINKED_RECEIPTS: usize = 256;

pub struct JoinSettings {
    /// The timeout for a record's next line. Zero means none.
    pub timeout: Duration,
    pub uses_first_time: bool,
    /// Whether each tailed file has streams of its own.
    pub separates_files: bool,
    /// Whether only the next record shows that a pending one is complete.
    pub has_open_end: bool,
    /// Receives the records whose last line never arrived. If `None`, they are passed on like finished records.
    pub unfinished: Option<Emitter>,
}

/// The filter that joins lines. Its streams are behind a lock, because the checkpoint takes snapshots while it runs.
pub struct Joining<G: Grouping> {
    streams: Arc<Mutex<Streams<G>>>,
    checkpoint: Arc<Checkpoint>,
    starts_over: Arc<AtomicBool>,
}

impl<G: Grouping> Joining<G> {
    pub fn new(grouping: G, settings: JoinSettings, setup: &Setup<'_>) -> Self {
        let checkpoint = Checkpoint::new(setup.stored_state(SNAPSHOT_EXTENSION));
        let streams = Streams {
            grouping,
            settings,
            checkpoint: checkpoint.clone(),
            streams: HashMap::default(),
            unread_logs: UnreadLogs::of(setup),
            held_bytes: 0,
            memory: setup.memory_account().share(),
            has_stale_records: false,
            identity: Vec::new(),
            scratch: Vec::new(),
        };
        let starts_over = setup.handover().starts_over.clone();
        let joining = Self { streams: Arc::new(Mutex::new(streams)), checkpoint, starts_over };
        let probed = Arc::downgrade(&joining.streams);
        setup.meter().add_probe(move |report| {
            report.held_records = probed.upgrade().map(|streams| streams.lock().held_records()).unwrap_or_default();
        });
        if setup.environment().purpose == Purpose::Run {
            setup.add_service(Arc::new(joining.clone()));
        }
        joining
    }
}

/// A clone has the same streams.
impl<G: Grouping> Clone for Joining<G> {
    fn clone(&self) -> Self {
        Self {
            streams: self.streams.clone(),
            checkpoint: self.checkpoint.clone(),
            starts_over: self.starts_over.clone(),
        }
    }
}

impl<G: Grouping> Filter for Joining<G> {
    fn filter(&mut self, tag: &Tag, entries: &Entries, out: &mut Filtered) {
        self.streams.lock().filter(tag, entries, out);
    }

    fn period(&self) -> Option<Duration> {
        let wait = self.streams.lock().settings.timeout;
        (!wait.is_zero()).then(|| (wait / 4).clamp(Duration::from_millis(10), Duration::from_secs(1)))
    }

    fn tick(&mut self, out: &mut Filtered) {
        let mut locked = self.streams.lock();
        let now = Instant::now();
        let wait = locked.settings.timeout;
        let time = (!locked.settings.uses_first_time).then(EventTime::now);
        let Streams { streams, unread_logs, .. } = &mut *locked;
        streams.values_mut().for_each(|stream| stream.wait_for_unread_lines(unread_logs, now));
        locked.flush(|stream| now.duration_since(stream.last_line_at) >= wait, time, out);
    }

    fn finish(&mut self, out: &mut Filtered) {
        self.streams.lock().finish(out);
    }
}

#[async_trait]
impl<G: Grouping> Service for Joining<G> {
    async fn start(&self) {
        let streams = self.checkpoint.resume(self.streams.clone(), saving::restore).unwrap_or_default();
        let mut locked = self.streams.lock();
        locked.has_stale_records = self.starts_over.load(Ordering::Relaxed);
        let held_bytes = streams.iter().map(|stream| stream.size).sum();
        locked.held_bytes = held_bytes;
        locked.memory.set(held_bytes);
        locked.streams.extend(streams.into_iter().map(|stream| (stream.identity.clone(), stream)));
    }

    async fn close(&self) {
        self.checkpoint.close(self.streams.clone()).await;
    }
}

impl<G: Grouping> Snapshot for Mutex<Streams<G>> {
    fn snapshot(&self, is_last: bool) -> Result<Vec<u8>, String> {
        let Streams { streams, checkpoint, .. } = &mut *self.lock();
        if is_last {
            let receipts = streams.values_mut().flat_map(|stream| stream.receipts.drain(..));
            receipts.for_each(|receipt| _ = checkpoint.hold(receipt, true));
        }
        saving::encode(streams.values(), is_last)
    }
}

struct Streams<G: Grouping> {
    grouping: G,
    settings: JoinSettings,
    checkpoint: Arc<Checkpoint>,
    streams: HashMap<Arc<[u8]>, LineStream<G::State>>,
    unread_logs: Arc<UnreadLogs>,
    /// The sum of the streams' `size`.
    held_bytes: usize,
    memory: MemoryShare,
    /// Whether files are read from their start again, so that the restored records must not be continued.
    has_stale_records: bool,
    identity: Vec<u8>,
    /// A buffer for the text of a value that is not a string.
    scratch: Vec<u8>,
}

impl<G: Grouping> Streams<G> {
    fn filter(&mut self, tag: &Tag, entries: &Entries, out: &mut Filtered) {
        if self.grouping.ignores(tag) {
            return entries.iter().for_each(|event| out.entries.push_event(event));
        }
        if std::mem::take(&mut self.has_stale_records) {
            self.flush(|stream| stream.guarantee == Guarantee::Durable, None, out);
        }
        let now = Instant::now();
        let guarantee = out.receipt.guarantee();
        let origin = out.receipt.origin();
        let mut touched = Vec::new();
        let mut finished = Vec::new();
        let mut changes_snapshot = false;
        let expects_whole_lines = self.grouping.expects_whole_lines();
        for event in entries.iter() {
            if expects_whole_lines && self.streams.is_empty() && self.grouping.pass_whole(event, &mut out.entries) {
                continue;
            }
            let Some(selected) = self.grouping.select(event.record) else {
                out.entries.push_event(event);
                continue;
            };
            self.identify(tag, &out.receipt, event.record);
            let stream = match self.streams.get_mut(self.identity.as_slice()) {
                Some(stream) => stream,
                None => {
                    let stream = LineStream::new(&self.identity, tag, guarantee, now);
                    self.streams.entry(stream.identity.clone()).or_insert(stream)
                }
            };
            if !std::mem::replace(&mut stream.is_in_batch, true) {
                touched.push(stream.identity.clone());
                changes_snapshot |= guarantee == Guarantee::Buffered && !stream.pending.is_empty();
            }
            let classified =
                self.grouping.classify(&mut stream.state, &stream.pending, event.record, selected, &mut self.scratch);
            let Ok((line, action)) = classified else {
                out.reject(event, BacktrackLimit);
                continue;
            };
            let time = (!self.settings.uses_first_time).then_some(event.time);
            if stream.take(event, line, &action, time, &mut self.grouping, &mut out.entries) {
                changes_snapshot |= stream.restored.take().is_some();
                stream.take_receipts(&self.checkpoint, &mut finished);
            }
        }
        for identity in touched {
            let Some(stream) = self.streams.get_mut(&identity) else { continue };
            self.held_bytes -= stream.size;
            if expects_whole_lines && stream.pending.is_empty() {
                self.streams.remove(&identity);
                continue;
            }
            stream.end_batch(origin, now);
            self.held_bytes += stream.size;
            match guarantee {
                _ if stream.pending.is_empty() => {}
                Guarantee::Durable => stream.receipts.push(out.hold()),
                Guarantee::Buffered => stream.tickets.push(self.checkpoint.hold(out.hold(), true)),
            }
        }
        if let Some(origin) = origin.filter(|_| guarantee == Guarantee::Durable && !self.settings.has_open_end) {
            self.hold_until_between_records(origin, &finished);
        }
        if changes_snapshot && self.checkpoint.is_running() {
            // The batch must not count as safe before the new snapshot is saved. Otherwise, after a crash, the old
            // saved lines would be joined to the lines that follow this batch.
            self.checkpoint.hold(out.hold(), false);
            finished.push(self.checkpoint.release(guarantee));
        }
        self.evict(out);
        self.memory.set(self.held_bytes);
        out.answer_for(finished);
    }

    fn held_records(&self) -> Vec<HeldRecordReport> {
        let now = Instant::now();
        let JoinSettings { timeout, has_open_end, .. } = self.settings;
        let end = if has_open_end { "the next record starts" } else { "its last line arrives" };
        let report = |stream: &LineStream<G::State>| {
            let idle = now.duration_since(stream.last_line_at);
            let until = if timeout.is_zero() {
                format!("{end}, since there is no timeout")
            } else {
                format!(
                    "{end} or its timeout ends in {}",
                    span(timeout.saturating_sub(idle).as_secs_f64().ceil() as u64)
                )
            };
            HeldRecordReport {
                origin: stream.tag.to_string(),
                lines: stream.pending.line_count() as u64,
                bytes: stream.pending.text_length() as u64,
                idle_seconds: idle.as_secs(),
                until,
            }
        };
        self.streams.values().filter(|stream| stream.has_unsent_lines()).map(report).collect()
    }

    /// The `finished` batches end inside a record. If the current batch ends inside another, the log's position would
    /// stop where they end, and after a crash the rest of the first record would be sent as a record of its own.
    fn hold_until_between_records(&mut self, origin: u64, finished: &[Receipt]) {
        if finished.is_empty() {
            return;
        }
        // One stream is enough, since it passes the receipts on when its own record is finished.
        let is_holding =
            |stream: &&mut LineStream<G::State>| stream.origin == Some(origin) && !stream.receipts.is_empty();
        if let Some(stream) = self.streams.values_mut().find(is_holding)
            && stream.receipts.len() + finished.len() <= MAX_LINKED_RECEIPTS
        {
            stream.receipts.extend(finished.iter().map(Receipt::split));
        }
    }

    fn finish(&mut self, out: &mut Filtered) {
        if !self.checkpoint.is_running() || self.checkpoint.is_failing() {
            self.flush(|_| true, None, out);
        } else if self.settings.has_open_end {
            // The next record may never arrive.
            let mut streams = std::mem::take(&mut self.streams);
            let mut unsent = Vec::from_iter(streams.values_mut().filter(|stream| stream.has_unsent_lines()));
            unsent.sort_by_key(|stream| stream.last_line_at);
            unsent.into_iter().for_each(|stream| self.send_pending(stream, None, out));
            self.streams = streams;
        }
    }

    /// Sets `identity` to the key of the record's stream. Sources with different guarantees never share a stream,
    /// because their lines are protected in different ways.
    fn identify(&mut self, tag: &str, receipt: &Receipt, record: Record<'_>) {
        self.identity.clear();
        let file = receipt.origin().filter(|_| self.settings.separates_files);
        self.identity.push(receipt.guarantee() as u8 | u8::from(file.is_some()) << 1);
        self.identity.extend(file.into_iter().flat_map(u64::to_le_bytes));
        for key in self.grouping.stream_keys() {
            let text = text_of(record.get(key.as_bytes()), &mut self.scratch);
            self.identity.extend_from_slice(&text.len().to_ne_bytes());
            self.identity.extend_from_slice(text);
        }
        self.identity.extend_from_slice(tag.as_bytes());
    }

    /// Enforces the limits on streams and memory by flushing the streams that have been idle longest.
    fn evict(&mut self, out: &mut Filtered) {
        let max_bytes = self.memory.account.budget.largest_event();
        let is_over = |this: &Self, streams| this.streams.len() > streams || this.held_bytes > max_bytes;
        if !is_over(self, MAX_STREAMS) {
            return;
        }
        self.flush(|stream| stream.pending.is_empty(), None, out);
        // Evicting well below the limit keeps these passes over all streams rare.
        while is_over(self, MAX_STREAMS * 3 / 4) {
            let mut times: Vec<_> = self.streams.values().map(|stream| stream.last_line_at).collect();
            let quarter = times.len() / 4;
            let cutoff = *times.select_nth_unstable(quarter).1;
            let count = self.flush(|stream| stream.last_line_at <= cutoff, None, out);
            warn_throttled!((), count = count; "{} has reached its limit on streams or memory, and sends unfinished records", G::NAME);
        }
    }

    /// Removes the streams that are due, and sends their pending records, oldest first. Returns the number of records.
    fn flush(
        &mut self,
        is_due: impl Fn(&LineStream<G::State>) -> bool,
        time: Option<EventTime>,
        out: &mut Filtered,
    ) -> usize {
        let mut due: Vec<_> = self.streams.extract_if(|_, stream| is_due(stream)).map(|(_, stream)| stream).collect();
        self.held_bytes -= due.iter().map(|stream| stream.size).sum::<usize>();
        self.memory.set(self.held_bytes);
        if due.iter().any(|stream| stream.is_sent) {
            self.checkpoint.note_change();
        }
        due.retain(LineStream::has_unsent_lines);
        due.sort_by_key(|stream| stream.last_line_at);
        due.iter_mut().for_each(|stream| self.send_pending(stream, time, out));
        due.len()
    }

    /// Sends a record whose last line has not arrived.
    fn send_pending(&mut self, stream: &mut LineStream<G::State>, time: Option<EventTime>, out: &mut Filtered) {
        let mut entries = Entries::default();
        let mut receipts = vec![self.checkpoint.release(stream.guarantee)];
        stream.pending.sort();
        self.grouping.write(&stream.pending, None, time, &mut entries);
        stream.take_receipts(&self.checkpoint, &mut receipts);
        stream.is_sent = true;
        let batch = Batch { tag: stream.tag.clone(), entries, receipt: Receipt::join(receipts) };
        match &self.settings.unfinished {
            Some(emitter) => out.emit(emitter, batch),
            None => out.release(batch),
        }
    }
}
