//! A record that is waiting for more lines, and the joining of those lines into one event.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::event::{Entries, Event, EventTime, Raw, Record, Text, Value, decode, encode};

/// The lines of an unfinished record. The buffers are reused for the next record.
#[derive(Clone, Default)]
pub struct PendingRecord {
    /// The record of the first line.
    first: Vec<u8>,
    first_time: EventTime,
    text: Vec<u8>,
    /// Each line's ordinal, and its range in `text`.
    lines: Vec<(i64, Range<usize>)>,
    /// The size that is compared with `buffer_limit_size`.
    pub weight: usize,
}

/// A pending record as it is saved in the state folder. Fields may be added, but not changed.
#[derive(Deserialize, Serialize)]
pub struct StoredRecord {
    first: ByteBuf,
    seconds: i64,
    nanos: u32,
    /// Each line with its ordinal.
    lines: Vec<(i64, ByteBuf)>,
    weight: usize,
}

impl PendingRecord {
    pub fn stored(&self) -> StoredRecord {
        let lines = self.lines.iter().map(|(ordinal, range)| (*ordinal, ByteBuf::from(&self.text[range.clone()])));
        StoredRecord {
            first: ByteBuf::from(&self.first[..]),
            seconds: self.first_time.seconds(),
            nanos: self.first_time.nanos(),
            lines: lines.collect(),
            weight: self.weight,
        }
    }

    /// Returns `None` if the stored record is damaged.
    pub fn restore(StoredRecord { first, seconds, nanos, lines, weight }: StoredRecord) -> Option<Self> {
        if decode::value_length(&first) != Ok(first.len()) || !matches!(Raw::new(&first).value(), Value::Map(_)) {
            return None;
        }
        let mut pending = Self { weight, ..Self::default() };
        let event = Event { time: EventTime::new(seconds, nanos), record: Record::new(&first), bytes: &[] };
        lines.iter().for_each(|(ordinal, line)| pending.add(event, line, *ordinal));
        Some(pending)
    }

    pub fn add(&mut self, event: Event<'_>, line: &[u8], ordinal: i64) {
        if self.is_empty() {
            self.first.extend_from_slice(event.record.raw().bytes());
            self.first_time = event.time;
        }
        self.lines.push((ordinal, self.text.len()..self.text.len() + line.len()));
        self.text.extend_from_slice(line);
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn line_count(&self) -> usize {
        self.lines.len()
    }

    /// The memory in use, which grows with empty lines too.
    pub fn size(&self) -> usize {
        self.first.len() + self.text.len() + size_of_val(self.lines.as_slice())
    }

    /// Frees unused memory if the capacity exceeds twice the size by more than `spare` bytes.
    pub fn trim(&mut self, spare: usize) {
        let lines = self.lines.capacity() * size_of::<(i64, Range<usize>)>();
        if self.first.capacity() + self.text.capacity() + lines > 2 * self.size() + spare {
            self.first.shrink_to_fit();
            self.text.shrink_to_fit();
            self.lines.shrink_to_fit();
        }
    }

    pub fn clear(&mut self) {
        self.first.clear();
        self.text.clear();
        self.lines.clear();
        self.weight = 0;
    }
}

/// Turns pending records into events.
#[derive(Default)]
pub struct Joiner {
    key: String,
    separator: String,
    /// The fields to remove from a record once its last line has arrived.
    removed: Vec<String>,
    /// The field that takes its value from the last line. All other fields take theirs from the first line.
    from_last: Option<String>,
    joined: Vec<u8>,
    merged: Vec<u8>,
}

impl Joiner {
    pub fn new(key: &str, separator: &str, removed: Vec<String>, from_last: Option<String>) -> Self {
        Self { key: key.into(), separator: separator.into(), removed, from_last, ..Self::default() }
    }

    /// Moves the pending record into `out` as one event. Without a `time`, the event gets the time of its first line.
    pub fn write(
        &mut self,
        pending: &mut PendingRecord,
        last: Option<Record<'_>>,
        time: Option<EventTime>,
        out: &mut Entries,
    ) {
        let Some(first_time) = (!pending.is_empty()).then_some(pending.first_time) else { return };
        pending.lines.sort_unstable_by_key(|(ordinal, range)| (*ordinal, range.start, range.end));
        self.joined.clear();
        for (index, (_, range)) in pending.lines.iter().enumerate() {
            if index > 0 {
                self.joined.extend_from_slice(self.separator.as_bytes());
            }
            self.joined.extend_from_slice(&pending.text[range.clone()]);
        }
        let mut fields = Record::new(&pending.first);
        if let Some(last) = last.filter(|&last| last != fields) {
            self.merged.clear();
            last.write_merged(fields, &mut self.merged);
            fields = Record::new(&self.merged);
        }
        self.write_event(fields, &self.joined, last, time.unwrap_or(first_time), out);
        pending.clear();
    }

    /// Like `write`, for a record that has only this line.
    pub fn write_single(&self, event: Event<'_>, line: &[u8], out: &mut Entries) {
        self.write_event(event.record, line, Some(event.record), event.time, out);
    }

    fn write_event(
        &self,
        fields: Record<'_>,
        text: &[u8],
        last: Option<Record<'_>>,
        time: EventTime,
        out: &mut Entries,
    ) {
        let is = |key: Raw<'_>, name: &String| key.as_text() == Some(name.as_bytes());
        out.push(time, |out| {
            let header = encode::OpenHeader::new(out);
            let mut count = 0;
            for (key, value) in fields.fields() {
                if last.is_some() && self.removed.iter().any(|name| is(key, name)) {
                    continue;
                }
                out.extend_from_slice(key.bytes());
                if is(key, &self.key) {
                    encode::text(out, Text::new(text));
                } else {
                    let name = self.from_last.as_ref().filter(|name| is(key, name));
                    let latest = name.zip(last).and_then(|(name, last)| last.get(name.as_bytes()));
                    out.extend_from_slice(latest.unwrap_or(value).bytes());
                }
                count += 1;
            }
            header.close_map(out, count);
        });
    }
}
