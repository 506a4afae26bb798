//! The unit of work: a tag, a buffer of entries and a receipt.

use std::sync::Arc;

use super::{Block, EventTime, Raw, Receipt, Record, decode};

pub type Tag = Arc<str>;

#[derive(Debug)]
pub struct Batch {
    pub tag: Tag,
    pub entries: Entries,
    pub receipt: Receipt,
}

/// Msgpack `[time, record]` entries, one after another: the body of a PackedForward message and of a chunk.
///
/// Invariant: the bytes are exactly `count` entries that `decode::entry` accepts.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Entries {
    bytes: Block,
    count: usize,
}

impl Entries {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Block::with_capacity(bytes), count: 0 }
    }

    /// Takes bytes that are known to be `count` sound entries.
    pub fn from_valid(bytes: Block, count: usize) -> Self {
        debug_assert_eq!(decode::valid_prefix(&bytes), decode::Prefix { length: bytes.len(), count, flaw: None });
        Self { bytes, count }
    }

    /// Adds an event. `write_record` must append exactly one map.
    #[inline]
    pub fn push(&mut self, time: EventTime, write_record: impl FnOnce(&mut Vec<u8>)) {
        self.bytes.push(0x92);
        time.encode(&mut self.bytes);
        write_record(&mut self.bytes);
        self.count += 1;
    }

    /// Adds an event whose time is found while its record is written. `write_record` must append exactly one map
    /// and return the time. If it fails, what it wrote is taken back.
    #[inline]
    pub fn try_push<E>(&mut self, write_record: impl FnOnce(&mut Vec<u8>) -> Result<EventTime, E>) -> Result<(), E> {
        const BLANK: [u8; 11] = [0x92, 0xd7, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        let start = self.bytes.len();
        self.bytes.extend_from_slice(&BLANK);
        let time = write_record(&mut self.bytes).inspect_err(|_| self.bytes.truncate(start))?;
        if let Ok(seconds) = u32::try_from(time.seconds()) {
            let both = u64::from(seconds) << 32 | u64::from(time.nanos());
            self.bytes[start + 3..start + BLANK.len()].copy_from_slice(&both.to_be_bytes());
        } else {
            let mut encoded = Vec::new();
            time.encode(&mut encoded);
            self.bytes.splice(start + 1..start + BLANK.len(), encoded);
        }
        self.count += 1;
        Ok(())
    }

    /// Adds an event as it is.
    #[inline]
    pub fn push_event(&mut self, event: Event<'_>) {
        self.bytes.extend_from_slice(event.bytes);
        self.count += 1;
    }

    /// The same events with the given fields set in each record, as by `Record::write_with`.
    pub fn with_fields(&self, fields: &[(Raw<'_>, Raw<'_>)]) -> Self {
        let added: usize = fields.iter().map(|(key, value)| key.bytes().len() + value.bytes().len()).sum();
        let mut entries = Self::with_capacity(self.bytes.len() + added * self.count);
        for event in self.iter() {
            entries.push(event.time, |out| event.record.write_with(fields.iter().copied(), out));
        }
        entries
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.count = 0;
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn into_block(self) -> Block {
        self.bytes
    }

    pub fn iter(&self) -> Events<'_> {
        Events::new(&self.bytes)
    }
}

impl Clone for Entries {
    fn clone(&self) -> Self {
        Self { bytes: Block::copy_of(&self.bytes), count: self.count }
    }
}

/// A view of one entry.
#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    pub time: EventTime,
    pub record: Record<'a>,
    /// The whole entry.
    pub bytes: &'a [u8],
}

/// Walks over encoded entries, up to the first that is not sound.
#[derive(Clone, Debug)]
pub struct Events<'a>(&'a [u8]);

impl<'a> Events<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }
}

impl<'a> Iterator for Events<'a> {
    type Item = Event<'a>;

    #[inline]
    fn next(&mut self) -> Option<Event<'a>> {
        let (time, record) = decode::entry(self.0).ok()?;
        let bytes;
        (bytes, self.0) = self.0.split_at(record.end);
        Some(Event { time, record: Record::new(&bytes[record]), bytes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_record_leaves_no_trace_and_a_late_time_lands_in_its_entry() {
        let mut entries = Entries::default();
        let outcomes = [Ok(EventTime::new(7, 8)), Err(()), Ok(EventTime::new(-1, 0))];
        for outcome in outcomes {
            let pushed = entries.try_push(|out| {
                out.push(0x80);
                outcome
            });
            assert_eq!(pushed, outcome.map(drop));
        }
        assert_eq!(entries.count(), 2);
        assert_eq!(entries.bytes(), b"\x92\xd7\0\0\0\0\x07\0\0\0\x08\x80\x92\xff\x80");
    }
}
