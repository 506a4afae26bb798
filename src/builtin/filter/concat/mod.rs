//! The `concat` filter.
//!
//! A stream that has lines left over at the end of a `Durable` batch keeps a receipt of that batch, and the batch that
//! takes the finished record on answers for those receipts too. So no position passes a held line. The sender of a
//! `Buffered` batch may be waiting for the ack before it sends the record's next line, so its lines are saved instead.
//!
//! A stop saves all drafts, and the next start goes on with them. Only then are tailed lines saved: after a crash they
//! are read again, and would be added to a saved draft twice.

mod params;
mod pending;
mod saving;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::params::Params;
use self::params::{Mode, Overflow, Patterns};
use self::pending::{Draft, Joiner};
use self::saving::Shared;
use crate::config;
use crate::event::{Batch, Entries, Event, EventTime, Guarantee, Raw, Receipt, Record, Tag};
use crate::metrics::warn_throttled;
use crate::plugin::{Checkpoint, Emitter, Filter, Filtered, HELD, Plugin, Purpose, Setup, Ticket, text_of};
use crate::text::{self, GaveUp, Matcher};

const MAX_RECORD_BYTES: usize = 16 << 20;
/// For all streams together.
const MAX_HELD_BYTES: usize = 128 << 20;
const MAX_STREAMS: usize = 10_000;
/// The spare memory that a stream may keep between batches.
const MAX_IDLE_BYTES: usize = 8 << 10;

impl Plugin for Params {
    type Kind = Box<dyn Filter>;
    const NAME: &'static str = "concat";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let (mode, removed) = self.mode().map_err(|reason| setup.section.error(reason))?;
        let unfinished = match &self.timeout_label {
            Some(label) => {
                let unknown = || setup.section.error_at("timeout_label", format!("there is no <label {label}>"));
                Some(setup.host.router(Some(label)).ok_or_else(unknown)?)
            }
            None => setup.host.router(Some("@ERROR")).map(|_| setup.rejects()),
        };
        let from_last = match &mode {
            Mode::Partial { key, .. } | Mode::Cri { logtag: key, .. } => Some(key.clone()),
            _ => None,
        };
        let checkpoint = Checkpoint::new(setup.stored_state(HELD));
        let concat = Concat {
            checkpoint: checkpoint.clone(),
            joiner: Joiner::new(&self.key, &self.separator, removed, from_last),
            params: self,
            mode,
            unfinished,
            streams: HashMap::new(),
            held_bytes: 0,
            has_stale_drafts: false,
            identity: Vec::new(),
            printed: Vec::new(),
        };
        let starts_over = setup.host.handover().starts_over.clone();
        let shared = Shared { concat: Arc::new(Mutex::new(concat)), checkpoint, starts_over };
        if setup.host.environment().purpose == Purpose::Run {
            setup.host.add_service(Arc::new(shared.clone()));
        }
        Ok(Box::new(shared))
    }
}

struct Concat {
    params: Params,
    mode: Mode,
    joiner: Joiner,
    checkpoint: Arc<Checkpoint>,
    /// Takes records whose end never came. Without it they go on like the others.
    unfinished: Option<Emitter>,
    streams: HashMap<Arc<[u8]>, Stream>,
    /// The sum of the streams' `size`.
    held_bytes: usize,
    /// The next tailed lines may not be those that follow the restored drafts.
    has_stale_drafts: bool,
    identity: Vec<u8>,
    /// The text of a value that is no string.
    printed: Vec<u8>,
}

struct Stream {
    identity: Arc<[u8]>,
    tag: Tag,
    draft: Draft,
    guarantee: Guarantee,
    /// One for each earlier batch that has lines in the draft, if those are `Durable`.
    receipts: Vec<Receipt>,
    /// The same for `Buffered` ones, whose receipts the checkpoint holds.
    tickets: Vec<Ticket>,
    /// The start of the draft that an earlier run has saved. Positions have passed its lines.
    restored: Option<Draft>,
    /// A stop has sent the draft as it stands, in case it was whole. It is sent again only if it grows.
    is_sent: bool,
    /// The memory in use, as of the end of the last batch.
    size: usize,
    last_line: Instant,
    is_in_batch: bool,
}

/// What a line means for its stream's draft, in the order in which it is done.
#[derive(Default)]
struct Verdict {
    ends_previous: bool,
    discards_previous: bool,
    fate: Fate,
    ordinal: i64,
    /// What the line adds to the draft's `weight`.
    weight: usize,
    is_last: bool,
}

#[derive(Default, PartialEq, Eq)]
enum Fate {
    #[default]
    Joins,
    PassesAlone,
    Dropped,
}

impl Filter for Concat {
    fn filter(&mut self, tag: &Tag, entries: &Entries, out: &mut Filtered) {
        if matches!(tag.strip_prefix("fluent."), Some("trace" | "debug" | "info" | "warn" | "error" | "fatal")) {
            return entries.iter().for_each(|event| out.entries.push_event(event));
        }
        if std::mem::take(&mut self.has_stale_drafts) {
            self.give_up(|stream| stream.guarantee == Guarantee::Durable, None, out);
        }
        let (now, guarantee) = (Instant::now(), out.receipt.guarantee());
        let (mut touched, mut finished, mut changes_saved) = (Vec::new(), Vec::new(), false);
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
                    let stream = Stream::new(&self.identity, tag, guarantee, now);
                    self.streams.entry(stream.identity.clone()).or_insert(stream)
                }
            };
            if !std::mem::replace(&mut stream.is_in_batch, true) {
                touched.push(stream.identity.clone());
                changes_saved |= guarantee == Guarantee::Buffered && !stream.draft.is_empty();
            }
            let line = text_of(value, &mut self.printed);
            let Ok(verdict) = self.mode.judge(&self.params, &stream.draft, event.record, line) else {
                out.reject(event, GaveUp);
                continue;
            };
            let time = (!self.params.use_first_timestamp).then_some(event.time);
            if stream.take(event, line, &verdict, time, &mut self.joiner, &mut out.entries) {
                changes_saved |= stream.restored.take().is_some();
                stream.take_receipts(&self.checkpoint, &mut finished);
            }
        }
        for identity in touched {
            let Some(stream) = self.streams.get_mut(&identity) else { continue };
            self.held_bytes -= stream.size;
            stream.end_batch(now);
            self.held_bytes += stream.size;
            match guarantee {
                _ if stream.draft.is_empty() => {}
                Guarantee::Durable => stream.receipts.push(out.hold()),
                Guarantee::Buffered => stream.tickets.push(self.checkpoint.hold(out.hold(), true)),
            }
        }
        if changes_saved && self.checkpoint.is_running() {
            // If the batch were safe first, a crash would join the saved lines to those that follow it.
            self.checkpoint.hold(out.hold(), false);
            finished.push(self.checkpoint.release(guarantee));
        }
        self.shed(out);
        out.answer_for(finished);
    }

    fn period(&self) -> Option<Duration> {
        let wait = self.params.flush_interval.0;
        (!wait.is_zero()).then(|| (wait / 4).clamp(Duration::from_millis(10), Duration::from_secs(1)))
    }

    fn tick(&mut self, out: &mut Filtered) {
        let (now, wait) = (Instant::now(), self.params.flush_interval.0);
        let time = (!self.params.use_first_timestamp).then(EventTime::now);
        self.give_up(|stream| now.duration_since(stream.last_line) >= wait, time, out);
    }

    fn finish(&mut self, out: &mut Filtered) {
        if !self.checkpoint.is_running() || self.checkpoint.is_failing() {
            self.give_up(|_| true, None, out);
        } else if matches!(&self.mode, Mode::Patterns(patterns) if patterns.end.is_none()) {
            // Only the next record shows that this one is whole, and that may never come.
            let mut streams = std::mem::take(&mut self.streams);
            let mut unsent = Vec::from_iter(streams.values_mut().filter(|stream| stream.has_unsent_lines()));
            unsent.sort_by_key(|stream| stream.last_line);
            unsent.into_iter().for_each(|stream| self.send_draft(stream, None, out));
            self.streams = streams;
        }
    }
}

impl Concat {
    /// Sets `identity`. Sources with different guarantees never share a record, so neither waits as the other must.
    /// Nor do files, unless the user says what a stream is.
    fn identify(&mut self, tag: &str, receipt: &Receipt, record: Record<'_>) {
        let of_mode = match &self.mode {
            Mode::Docker { id: key, .. } | Mode::Cri { stream: key, .. } => Some(key),
            _ => None,
        };
        self.identity.clear();
        let file = receipt.origin().filter(|_| self.params.stream_identity_key.is_none());
        self.identity.push(receipt.guarantee() as u8 | u8::from(file.is_some()) << 1);
        self.identity.extend(file.into_iter().flat_map(u64::to_le_bytes));
        for key in self.params.stream_identity_key.iter().chain(of_mode) {
            let text = text_of(record.get(key.as_bytes()), &mut self.printed);
            self.identity.extend_from_slice(&text.len().to_ne_bytes());
            self.identity.extend_from_slice(text);
        }
        self.identity.extend_from_slice(tag.as_bytes());
    }

    /// Gets back under the caps, at the cost of the streams that have been silent longest.
    fn shed(&mut self, out: &mut Filtered) {
        let is_over = |this: &Self, streams| this.streams.len() > streams || this.held_bytes > MAX_HELD_BYTES;
        if !is_over(self, MAX_STREAMS) {
            return;
        }
        self.give_up(|stream| stream.draft.is_empty(), None, out);
        // Going well below the cap keeps these passes over all streams rare.
        while is_over(self, MAX_STREAMS * 3 / 4) {
            let mut times: Vec<_> = self.streams.values().map(|stream| stream.last_line).collect();
            let quarter = times.len() / 4;
            let cutoff = *times.select_nth_unstable(quarter).1;
            let count = self.give_up(|stream| stream.last_line <= cutoff, None, out);
            warn_throttled!((), count = count; "concat holds too much, and releases records before their end");
        }
    }

    /// Forgets some streams, and releases their drafts, oldest first. Returns the number of those.
    fn give_up(&mut self, is_due: impl Fn(&Stream) -> bool, time: Option<EventTime>, out: &mut Filtered) -> usize {
        let mut due: Vec<_> = self.streams.extract_if(|_, stream| is_due(stream)).map(|(_, stream)| stream).collect();
        self.held_bytes -= due.iter().map(|stream| stream.size).sum::<usize>();
        if due.iter().any(|stream| stream.is_sent) {
            self.checkpoint.note_change();
        }
        due.retain(Stream::has_unsent_lines);
        due.sort_by_key(|stream| stream.last_line);
        due.iter_mut().for_each(|stream| self.send_draft(stream, time, out));
        due.len()
    }

    /// Sends a record whose end has not come.
    fn send_draft(&mut self, stream: &mut Stream, time: Option<EventTime>, out: &mut Filtered) {
        let (mut entries, mut receipts) = (Entries::default(), vec![self.checkpoint.release(stream.guarantee)]);
        self.joiner.write(&mut stream.draft.clone(), None, time, &mut entries);
        stream.take_receipts(&self.checkpoint, &mut receipts);
        stream.is_sent = true;
        let batch = Batch { tag: stream.tag.clone(), entries, receipt: Receipt::join(receipts) };
        match &self.unfinished {
            Some(emitter) => out.emit(emitter, batch),
            None => out.release(batch),
        }
    }
}

impl Stream {
    fn new(identity: &[u8], tag: &Tag, guarantee: Guarantee, now: Instant) -> Self {
        Self {
            identity: identity.into(),
            tag: tag.clone(),
            draft: Draft::default(),
            guarantee,
            receipts: Vec::new(),
            tickets: Vec::new(),
            restored: None,
            is_sent: false,
            size: 0,
            last_line: now,
            is_in_batch: false,
        }
    }

    fn has_unsent_lines(&self) -> bool {
        !self.draft.is_empty() && !self.is_sent
    }

    fn take_receipts(&mut self, checkpoint: &Checkpoint, taken: &mut Vec<Receipt>) {
        taken.append(&mut self.receipts);
        taken.extend(self.tickets.drain(..).filter_map(|ticket| checkpoint.take(ticket)));
    }

    /// Acts on a verdict. Returns whether the lines of earlier batches have left the draft.
    fn take(
        &mut self,
        event: Event<'_>,
        line: &[u8],
        verdict: &Verdict,
        time: Option<EventTime>,
        joiner: &mut Joiner,
        out: &mut Entries,
    ) -> bool {
        if std::mem::take(&mut self.is_sent) && verdict.ends_previous {
            self.draft.clear();
        }
        if verdict.ends_previous {
            // Only a line that is cut off for its size is a part of the record that it ends.
            joiner.write(&mut self.draft, (verdict.weight > 0).then_some(event.record), time, out);
        }
        if verdict.discards_previous {
            self.draft.clear();
        }
        let was_empty = self.draft.is_empty();
        match verdict.fate {
            Fate::PassesAlone => out.push_event(event),
            Fate::Dropped => {}
            Fate::Joins => {
                self.draft.add(event, line, verdict.ordinal);
                self.draft.weight += verdict.weight;
            }
        }
        let is_full = self.draft.size() >= MAX_RECORD_BYTES;
        if is_full && !verdict.is_last {
            warn_throttled!(self.tag; tag = &*self.tag, "concat sends a record of 16 MiB as far as it has got");
        }
        if is_full || verdict.is_last {
            joiner.write(&mut self.draft, Some(event.record), time, out);
        }
        was_empty || self.draft.is_empty()
    }

    fn end_batch(&mut self, now: Instant) {
        self.draft.trim(MAX_IDLE_BYTES);
        (self.size, self.last_line, self.is_in_batch) = (self.identity.len() + self.draft.size(), now, false);
    }
}

impl Mode {
    /// Whether the record has the field that this mode goes by.
    fn applies_to(&self, record: Record<'_>) -> bool {
        match self {
            Self::Count(_) | Self::Patterns(_) => true,
            Self::Partial { key, .. } | Self::Docker { marker: key, .. } | Self::Cri { logtag: key, .. } => {
                record.get(key.as_bytes()).is_some()
            }
        }
    }

    fn judge(&mut self, params: &Params, draft: &Draft, record: Record<'_>, line: &[u8]) -> Result<Verdict, GaveUp> {
        let text = |key: &String| record.get(key.as_bytes()).and_then(Raw::as_text);
        let joins = |is_last| Verdict { is_last, ..Verdict::default() };
        Ok(match self {
            Self::Count(count) => joins(draft.line_count() + 1 >= *count),
            Self::Patterns(patterns) => patterns.judge(draft, line)?,
            Self::Partial { key, value } => limit(joins(text(key) != Some(value.as_bytes())), params, draft, record),
            Self::Docker { ordinal, last, .. } => {
                let ordinal = text::to_i(text_of(record.get(ordinal.as_bytes()), &mut Vec::new()));
                Verdict { ordinal, ..joins(text(last) == Some(b"true")) }
            }
            Self::Cri { logtag, .. } => joins(matches!(text(logtag), Some([b'F'] | [b'F', b':', ..]))),
        })
    }
}

impl Patterns {
    fn judge(&mut self, draft: &Draft, line: &[u8]) -> Result<Verdict, GaveUp> {
        let matches =
            |matcher: &mut Option<Matcher>| matcher.as_mut().map(|matcher| matcher.is_match(line)).transpose();
        let (is_first, is_last) = (matches(&mut self.start)? == Some(true), matches(&mut self.end)? == Some(true));
        let joins = is_first
            || is_last
            || if draft.is_empty() { self.start.is_none() } else { matches(&mut self.middle)? != Some(false) };
        let fate = if joins { Fate::Joins } else { Fate::PassesAlone };
        Ok(Verdict { ends_previous: is_first || !joins, fate, is_last, ..Verdict::default() })
    }
}

/// Applies `buffer_overflow_method`, which goes by the length of the names and values of all parts.
fn limit(mut verdict: Verdict, params: &Params, draft: &Draft, record: Record<'_>) -> Verdict {
    let method = params.buffer_overflow_method;
    if method == Overflow::Ignore {
        return verdict;
    }
    let mut printed = Vec::new();
    let texts = record.fields().flat_map(|(key, value)| [key, value]);
    verdict.weight = texts.map(|value| text_of(Some(value), &mut printed).len()).sum();
    if draft.is_empty() || (draft.weight + verdict.weight) as u64 <= params.buffer_limit_size.0 {
        return verdict;
    }
    verdict.discards_previous = method == Overflow::Drop;
    verdict.ends_previous = !verdict.discards_previous;
    if method != Overflow::New {
        let count = if verdict.discards_previous { draft.line_count() + 1 } else { 1 };
        warn_throttled!((), count = count; "concat drops lines, as `buffer_overflow_method` asks");
        verdict.fate = Fate::Dropped;
    }
    verdict
}
