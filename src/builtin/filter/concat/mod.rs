//! The `concat` filter.
//!
//! When a `Durable` batch ends in an unfinished record, the stream keeps a receipt of that batch. The receipt is
//! settled with the batch that carries the finished record, so a file's position never advances past a pending line.
//! The sender of a `Buffered` batch may wait for the ack before it sends the record's next line, so its lines are saved
//! to disk instead.
//!
//! A shutdown saves all pending records, and the next start continues them. Tailed lines are saved only at shutdown:
//! after a crash they are read again, and would be added to a saved record a second time.

mod params;
mod pending;
mod saving;
mod stream;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::params::Params;
use self::params::{JoinMode, OverflowMethod, Patterns};
use self::pending::{Joiner, PendingRecord};
use self::stream::{LineAction, LineFate, LineStream};
use crate::config;
use crate::event::{Batch, Entries, EventTime, Guarantee, Raw, Receipt, Record, Tag};
use crate::metrics::warn_throttled;
use crate::plugin::{
    Checkpoint, Emitter, Filter, Filtered, Plugin, Purpose, SNAPSHOT_EXTENSION, Service, Setup, Snapshot, text_of,
};
use crate::resources::MemoryShare;
use crate::text::{self, BacktrackLimit, Matcher};

const MAX_STREAMS: usize = 10_000;

impl Plugin for Params {
    type Kind = Box<dyn Filter>;
    const NAME: &'static str = "concat";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let (mode, removed) = self.mode().map_err(|reason| setup.section().error(reason))?;
        let unfinished = match &self.timeout_label {
            Some(label) => {
                let unknown = || setup.error_at("timeout_label", format!("there is no <label {label}>"));
                Some(setup.label(label).ok_or_else(unknown)?)
            }
            None => setup.label("@ERROR").map(|_| setup.rejects()),
        };
        let from_last = match &mode {
            JoinMode::Partial { key, .. } | JoinMode::Cri { logtag: key, .. } => Some(key.clone()),
            _ => None,
        };
        let checkpoint = Checkpoint::new(setup.stored_state(SNAPSHOT_EXTENSION));
        let concat = Concat {
            checkpoint: checkpoint.clone(),
            joiner: Joiner::new(&self.key, &self.separator, removed, from_last),
            params: self,
            mode,
            unfinished,
            streams: HashMap::default(),
            held_bytes: 0,
            memory: setup.memory_account().share(),
            has_stale_records: false,
            identity: Vec::new(),
            scratch: Vec::new(),
        };
        let starts_over = setup.handover().starts_over.clone();
        let locked = LockedConcat { concat: Arc::new(Mutex::new(concat)), checkpoint, starts_over };
        if setup.environment().purpose == Purpose::Run {
            setup.add_service(Arc::new(locked.clone()));
        }
        Ok(Box::new(locked))
    }
}

/// The filter behind a lock, because the router calls it while the checkpoint takes snapshots of it.
#[derive(Clone)]
struct LockedConcat {
    concat: Arc<Mutex<Concat>>,
    checkpoint: Arc<Checkpoint>,
    starts_over: Arc<AtomicBool>,
}

impl Filter for LockedConcat {
    fn filter(&mut self, tag: &Tag, entries: &Entries, out: &mut Filtered) {
        self.concat.lock().filter(tag, entries, out);
    }

    fn period(&self) -> Option<Duration> {
        let wait = self.concat.lock().params.flush_interval.0;
        (!wait.is_zero()).then(|| (wait / 4).clamp(Duration::from_millis(10), Duration::from_secs(1)))
    }

    fn tick(&mut self, out: &mut Filtered) {
        let mut concat = self.concat.lock();
        let now = Instant::now();
        let wait = concat.params.flush_interval.0;
        let time = (!concat.params.use_first_timestamp).then(EventTime::now);
        concat.flush(|stream| now.duration_since(stream.last_line_at) >= wait, time, out);
    }

    fn finish(&mut self, out: &mut Filtered) {
        self.concat.lock().finish(out);
    }
}

#[async_trait]
impl Service for LockedConcat {
    async fn start(&self) {
        let streams = self.checkpoint.resume(self.concat.clone(), saving::restore).unwrap_or_default();
        let mut concat = self.concat.lock();
        concat.has_stale_records = self.starts_over.load(Ordering::Relaxed);
        let held_bytes = streams.iter().map(|stream| stream.size).sum();
        concat.held_bytes = held_bytes;
        concat.memory.set(held_bytes);
        concat.streams.extend(streams.into_iter().map(|stream| (stream.identity.clone(), stream)));
    }

    async fn close(&self) {
        self.checkpoint.close(self.concat.clone()).await;
    }
}

impl Snapshot for Mutex<Concat> {
    fn snapshot(&self, is_last: bool) -> Result<Vec<u8>, String> {
        let Concat { streams, checkpoint, .. } = &mut *self.lock();
        if is_last {
            let receipts = streams.values_mut().flat_map(|stream| stream.receipts.drain(..));
            receipts.for_each(|receipt| _ = checkpoint.hold(receipt, true));
        }
        saving::encode(streams.values(), is_last)
    }
}

struct Concat {
    params: Params,
    mode: JoinMode,
    joiner: Joiner,
    checkpoint: Arc<Checkpoint>,
    /// Receives the records whose last line never arrived. If `None`, they are passed on like finished records.
    unfinished: Option<Emitter>,
    streams: HashMap<Arc<[u8]>, LineStream>,
    /// The sum of the streams' `size`.
    held_bytes: usize,
    memory: MemoryShare,
    /// Whether files are read from their start again, so that the restored records must not be continued.
    has_stale_records: bool,
    identity: Vec<u8>,
    /// A buffer for the text of a value that is not a string.
    scratch: Vec<u8>,
}

impl Concat {
    fn filter(&mut self, tag: &Tag, entries: &Entries, out: &mut Filtered) {
        if matches!(tag.strip_prefix("fluent."), Some("trace" | "debug" | "info" | "warn" | "error" | "fatal")) {
            return entries.iter().for_each(|event| out.entries.push_event(event));
        }
        if std::mem::take(&mut self.has_stale_records) {
            self.flush(|stream| stream.guarantee == Guarantee::Durable, None, out);
        }
        let now = Instant::now();
        let guarantee = out.receipt.guarantee();
        let mut touched = Vec::new();
        let mut finished = Vec::new();
        let mut changes_snapshot = false;
        for event in entries.iter() {
            let value = event.record.get(self.params.key.as_bytes());
            if value.is_none() || !self.mode.applies_to(event.record) {
                out.entries.push_event(event);
                continue;
            }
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
            let line = text_of(value, &mut self.scratch);
            let Ok(action) = self.mode.classify(&self.params, &stream.pending, event.record, line) else {
                out.reject(event, BacktrackLimit);
                continue;
            };
            let time = (!self.params.use_first_timestamp).then_some(event.time);
            if stream.take(event, line, &action, time, &mut self.joiner, &mut out.entries) {
                changes_snapshot |= stream.restored.take().is_some();
                stream.take_receipts(&self.checkpoint, &mut finished);
            }
        }
        for identity in touched {
            let Some(stream) = self.streams.get_mut(&identity) else { continue };
            self.held_bytes -= stream.size;
            stream.end_batch(now);
            self.held_bytes += stream.size;
            match guarantee {
                _ if stream.pending.is_empty() => {}
                Guarantee::Durable => stream.receipts.push(out.hold()),
                Guarantee::Buffered => stream.tickets.push(self.checkpoint.hold(out.hold(), true)),
            }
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

    fn finish(&mut self, out: &mut Filtered) {
        if !self.checkpoint.is_running() || self.checkpoint.is_failing() {
            self.flush(|_| true, None, out);
        } else if matches!(&self.mode, JoinMode::Patterns(patterns) if patterns.end.is_none()) {
            // Without an end pattern, only the next record shows that this one is complete, and none may arrive.
            let mut streams = std::mem::take(&mut self.streams);
            let mut unsent = Vec::from_iter(streams.values_mut().filter(|stream| stream.has_unsent_lines()));
            unsent.sort_by_key(|stream| stream.last_line_at);
            unsent.into_iter().for_each(|stream| self.send_pending(stream, None, out));
            self.streams = streams;
        }
    }

    /// Sets `identity` to the key of the record's stream. Sources with different guarantees never share a stream,
    /// because their lines are protected in different ways. Files share a stream only if `stream_identity_key` is set.
    fn identify(&mut self, tag: &str, receipt: &Receipt, record: Record<'_>) {
        let mode_key = match &self.mode {
            JoinMode::Docker { id: key, .. } | JoinMode::Cri { stream: key, .. } => Some(key),
            _ => None,
        };
        self.identity.clear();
        let file = receipt.origin().filter(|_| self.params.stream_identity_key.is_none());
        self.identity.push(receipt.guarantee() as u8 | u8::from(file.is_some()) << 1);
        self.identity.extend(file.into_iter().flat_map(u64::to_le_bytes));
        for key in self.params.stream_identity_key.iter().chain(mode_key) {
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
            warn_throttled!((), count = count; "concat has reached its limit on streams or memory, and sends unfinished records");
        }
    }

    /// Removes the streams that are due, and sends their pending records, oldest first. Returns the number of records.
    fn flush(&mut self, is_due: impl Fn(&LineStream) -> bool, time: Option<EventTime>, out: &mut Filtered) -> usize {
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
    fn send_pending(&mut self, stream: &mut LineStream, time: Option<EventTime>, out: &mut Filtered) {
        let mut entries = Entries::default();
        let mut receipts = vec![self.checkpoint.release(stream.guarantee)];
        self.joiner.write(&mut stream.pending.clone(), None, time, &mut entries);
        stream.take_receipts(&self.checkpoint, &mut receipts);
        stream.is_sent = true;
        let batch = Batch { tag: stream.tag.clone(), entries, receipt: Receipt::join(receipts) };
        match &self.unfinished {
            Some(emitter) => out.emit(emitter, batch),
            None => out.release(batch),
        }
    }
}

impl JoinMode {
    /// Whether the record has the field that this mode reads.
    fn applies_to(&self, record: Record<'_>) -> bool {
        match self {
            Self::Count(_) | Self::Patterns(_) => true,
            Self::Partial { key, .. } | Self::Docker { marker: key, .. } | Self::Cri { logtag: key, .. } => {
                record.get(key.as_bytes()).is_some()
            }
        }
    }

    fn classify(
        &mut self,
        params: &Params,
        pending: &PendingRecord,
        record: Record<'_>,
        line: &[u8],
    ) -> Result<LineAction, BacktrackLimit> {
        let text = |key: &String| record.get(key.as_bytes()).and_then(Raw::as_text);
        let joins = |is_last| LineAction { is_last, ..LineAction::default() };
        Ok(match self {
            Self::Count(count) => joins(pending.line_count() + 1 >= *count),
            Self::Patterns(patterns) => patterns.classify(pending, line)?,
            Self::Partial { key, value } => limit(joins(text(key) != Some(value.as_bytes())), params, pending, record),
            Self::Docker { ordinal, last, .. } => {
                let ordinal = text::to_i(text_of(record.get(ordinal.as_bytes()), &mut Vec::new()));
                LineAction { ordinal, ..joins(text(last) == Some(b"true")) }
            }
            Self::Cri { logtag, .. } => joins(matches!(text(logtag), Some([b'F'] | [b'F', b':', ..]))),
        })
    }
}

impl Patterns {
    fn classify(&mut self, pending: &PendingRecord, line: &[u8]) -> Result<LineAction, BacktrackLimit> {
        let matches =
            |matcher: &mut Option<Matcher>| matcher.as_mut().map(|matcher| matcher.is_match(line)).transpose();
        let is_first = matches(&mut self.start)? == Some(true);
        let is_last = matches(&mut self.end)? == Some(true);
        let joins = is_first
            || is_last
            || if pending.is_empty() { self.start.is_none() } else { matches(&mut self.middle)? != Some(false) };
        let fate = if joins { LineFate::Joins } else { LineFate::PassesAlone };
        Ok(LineAction { ends_previous: is_first || !joins, fate, is_last, ..LineAction::default() })
    }
}

/// Applies `buffer_overflow_method`. A record's size is the length of the names and values of all its parts.
fn limit(mut action: LineAction, params: &Params, pending: &PendingRecord, record: Record<'_>) -> LineAction {
    let method = params.buffer_overflow_method;
    if method == OverflowMethod::Ignore {
        return action;
    }
    let mut scratch = Vec::new();
    let texts = record.fields().flat_map(|(key, value)| [key, value]);
    action.weight = texts.map(|value| text_of(Some(value), &mut scratch).len()).sum();
    if pending.is_empty() || (pending.weight + action.weight) as u64 <= params.buffer_limit_size.0 {
        return action;
    }
    action.discards_previous = method == OverflowMethod::Drop;
    action.ends_previous = !action.discards_previous;
    if method != OverflowMethod::New {
        let count = if action.discards_previous { pending.line_count() + 1 } else { 1 };
        warn_throttled!((), count = count; "concat drops lines, as `buffer_overflow_method` asks");
        action.fate = LineFate::Dropped;
    }
    action
}
