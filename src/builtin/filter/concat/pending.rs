//! A record whose lines are still coming, and how it is written once they are all there.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::event::{Entries, Event, EventTime, Raw, Record, Text, Value, decode, encode};

/// Keeps its memory from one record to the next.
#[derive(Clone, Default)]
pub struct Draft {
    /// The record of the first line.
    first: Vec<u8>,
    first_time: Option<EventTime>,
    text: Vec<u8>,
    /// Each line's ordinal, and its place in `text`.
    lines: Vec<(i64, Range<usize>)>,
    /// What counts towards `buffer_limit_size`.
    pub weight: usize,
}

/// A draft in the state folder. A field may be added but not changed.
#[derive(Deserialize, Serialize)]
pub struct StoredDraft {
    first: ByteBuf,
    seconds: i64,
    nanos: u32,
    /// Each with its ordinal.
    lines: Vec<(i64, ByteBuf)>,
    weight: usize,
}

impl Draft {
    pub fn stored(&self) -> StoredDraft {
        let time = self.first_time.unwrap_or_default();
        let lines = self.lines.iter().map(|(ordinal, range)| (*ordinal, ByteBuf::from(&self.text[range.clone()])));
        let (first, lines, weight) = (ByteBuf::from(&self.first[..]), lines.collect(), self.weight);
        StoredDraft { first, seconds: time.seconds(), nanos: time.nanos(), lines, weight }
    }

    /// `None` if it is damaged.
    pub fn restore(StoredDraft { first, seconds, nanos, lines, weight }: StoredDraft) -> Option<Self> {
        if decode::value_length(&first) != Ok(first.len()) || !matches!(Raw::new(&first).value(), Value::Map(_)) {
            return None;
        }
        let mut draft = Self { weight, ..Self::default() };
        let event = Event { time: EventTime::new(seconds, nanos), record: Record::new(&first), bytes: &[] };
        lines.iter().for_each(|(ordinal, line)| draft.add(event, line, *ordinal));
        Some(draft)
    }

    pub fn add(&mut self, event: Event<'_>, line: &[u8], ordinal: i64) {
        if self.is_empty() {
            self.first.extend_from_slice(event.record.raw().bytes());
            self.first_time = Some(event.time);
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

    /// Gives back spare memory, if there is more of it than `spare` and than growth would leave.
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

/// Makes events of drafts.
#[derive(Default)]
pub struct Joiner {
    key: String,
    separator: String,
    /// The fields that a record loses once its last line has come.
    removed: Vec<String>,
    /// The field that keeps the last line's value, where all others keep the first line's.
    from_last: Option<String>,
    joined: Vec<u8>,
    merged: Vec<u8>,
}

impl Joiner {
    pub fn new(key: &str, separator: &str, removed: Vec<String>, from_last: Option<String>) -> Self {
        Self { key: key.into(), separator: separator.into(), removed, from_last, ..Self::default() }
    }

    /// Empties the draft into `out`. Without a `time` the event has that of its first line.
    pub fn write(&mut self, draft: &mut Draft, last: Option<Record<'_>>, time: Option<EventTime>, out: &mut Entries) {
        let Some(first_time) = draft.first_time.filter(|_| !draft.is_empty()) else { return };
        draft.lines.sort_unstable_by_key(|(ordinal, range)| (*ordinal, range.start, range.end));
        self.joined.clear();
        for (index, (_, range)) in draft.lines.iter().enumerate() {
            if index > 0 {
                self.joined.extend_from_slice(self.separator.as_bytes());
            }
            self.joined.extend_from_slice(&draft.text[range.clone()]);
        }
        let mut fields = Record::new(&draft.first);
        if let Some(last) = last.filter(|&last| last != fields) {
            self.merged.clear();
            last.write_merged(fields, &mut self.merged);
            fields = Record::new(&self.merged);
        }
        let is = |key: Raw<'_>, name: &String| key.as_text() == Some(name.as_bytes());
        out.push(time.unwrap_or(first_time), |out| {
            let (header, mut count) = (encode::OpenHeader::new(out), 0);
            for (key, value) in fields.fields() {
                if last.is_some() && self.removed.iter().any(|name| is(key, name)) {
                    continue;
                }
                out.extend_from_slice(key.bytes());
                if is(key, &self.key) {
                    encode::text(out, Text::new(&self.joined));
                } else {
                    let name = self.from_last.as_ref().filter(|name| is(key, name));
                    let latest = name.zip(last).and_then(|(name, last)| last.get(name.as_bytes()));
                    out.extend_from_slice(latest.unwrap_or(value).bytes());
                }
                count += 1;
            }
            header.close_map(out, count);
        });
        draft.clear();
    }
}
