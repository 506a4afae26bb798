//! A record that is waiting for more lines.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::event::{Event, EventTime, Raw, Record, Value, decode};

/// The lines of an unfinished record. The buffers are reused for the next record.
#[derive(Clone, Default)]
pub struct PendingRecord {
    /// The record of the first line.
    first: Vec<u8>,
    first_time: EventTime,
    text: Vec<u8>,
    /// Each line's ordinal, and its range in `text`.
    lines: Vec<(i64, Range<usize>)>,
    /// The size that the plugin compares with its own limit.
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

    /// The record of the first line, and that line's time.
    pub fn first(&self) -> (Record<'_>, EventTime) {
        (Record::new(&self.first), self.first_time)
    }

    pub fn lines(&self) -> impl Iterator<Item = &[u8]> {
        self.lines.iter().map(|(_, range)| &self.text[range.clone()])
    }

    /// Puts the lines in the order of their ordinals.
    pub fn sort(&mut self) {
        self.lines.sort_unstable_by_key(|(ordinal, range)| (*ordinal, range.start, range.end));
    }

    pub fn line_count(&self) -> usize {
        self.lines.len()
    }

    pub fn text_length(&self) -> usize {
        self.text.len()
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
