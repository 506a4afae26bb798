//! A record whose lines are still coming, and how it is written once they are all there.

use std::ops::Range;

use crate::event::{Entries, Event, EventTime, Raw, Record, Text, encode};

/// Keeps its memory from one record to the next.
#[derive(Default)]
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

impl Draft {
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
