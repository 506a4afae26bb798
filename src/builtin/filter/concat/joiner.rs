//! Joins the lines of a pending record into one event.

use crate::builtin::joining::PendingRecord;
use crate::event::{Entries, Event, EventTime, Raw, Record, Text, encode, same_bytes};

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

    /// Adds the pending record to `out` as one event. Without a `time`, the event gets the time of its first line.
    pub fn write(
        &mut self,
        pending: &PendingRecord,
        last: Option<Record<'_>>,
        time: Option<EventTime>,
        out: &mut Entries,
    ) {
        self.joined.clear();
        for (index, line) in pending.lines().enumerate() {
            if index > 0 {
                self.joined.extend_from_slice(self.separator.as_bytes());
            }
            self.joined.extend_from_slice(line);
        }
        let (mut fields, first_time) = pending.first();
        if let Some(last) = last.filter(|&last| last != fields) {
            self.merged.clear();
            last.write_merged(fields, &mut self.merged);
            fields = Record::new(&self.merged);
        }
        self.write_event(fields, &self.joined, last, time.unwrap_or(first_time), out);
    }

    /// Like `write`, for a record that has only this line.
    pub fn write_single(&self, event: Event<'_>, line: &[u8], out: &mut Entries) {
        self.write_event(event.record, line, Some(event.record), event.time, out);
    }

    /// As `write_single` in one pass, if the line is a string and `is_last` accepts the `from_last` field.
    #[inline]
    pub fn copy_if(&self, event: Event<'_>, is_last: impl Fn(Raw<'_>) -> bool, out: &mut Entries) -> bool {
        let Some(marker) = &self.from_last else { return false };
        let copy = |out: &mut Vec<u8>| {
            let header = encode::OpenHeader::new(out);
            let (mut count, mut lines, mut markers) = (0, 0, 0);
            for (key, value) in event.record.fields() {
                let name = key.as_text().ok_or(())?;
                if same_bytes(name, self.key.as_bytes()) {
                    lines += 1;
                    matches!(value.bytes().first(), Some(0xa0..=0xbf | 0xd9..=0xdb)).then_some(()).ok_or(())?;
                }
                if same_bytes(name, marker.as_bytes()) {
                    markers += 1;
                    is_last(value).then_some(()).ok_or(())?;
                }
                if !self.removed.iter().any(|removed| same_bytes(name, removed.as_bytes())) {
                    out.extend_from_slice(key.bytes());
                    out.extend_from_slice(value.bytes());
                    count += 1;
                }
            }
            header.close_map(out, count);
            ((lines, markers) == (1, 1)).then_some(event.time).ok_or(())
        };
        out.try_push(copy).is_ok()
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
