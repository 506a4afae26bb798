//! The unit of work: a tag, a buffer of entries and a receipt.

use std::sync::Arc;

use super::{Block, EventTime, Raw, Receipt, Record, decode, encode};

/// The name by which events are routed, such as `app.access`.
pub type Tag = Arc<str>;

/// The unit of work: some events under one tag, and the receipt that tells their source when they are safe.
#[derive(Debug)]
#[non_exhaustive]
pub struct Batch {
    /// The tag that all events of the batch share.
    pub tag: Tag,
    /// The events.
    pub entries: Entries,
    /// The owner of the batch must settle this receipt once the events are safe, or pass it on with them.
    pub receipt: Receipt,
}

impl Batch {
    /// An input [issues](Receipt::issue) a new `receipt`. A filter must get it from
    /// [`Filtered::hold`](crate::plugin::Filtered::hold), or the source would consider the events safe too early.
    pub fn new(tag: Tag, entries: Entries, receipt: Receipt) -> Self {
        Self { tag, entries, receipt }
    }
}

/// A list of events, stored as the msgpack `[time, record]` entries that forward messages and chunks hold.
#[derive(Debug, Default)]
pub struct Entries {
    /// Exactly `count` entries that `decode::entry` accepts.
    bytes: Block,
    count: usize,
    /// Each entry's length, if all were added one by one. With it, a filter need not parse a record to find its end.
    lengths: Vec<usize>,
}

impl PartialEq for Entries {
    fn eq(&self, other: &Self) -> bool {
        self.bytes() == other.bytes()
    }
}

impl Eq for Entries {}

impl Entries {
    pub(crate) fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Block::with_capacity(bytes), count: 0, lengths: Vec::with_capacity(bytes / 128) }
    }

    /// Reserves space for `more` bytes of entries.
    pub(crate) fn make_room(&mut self, more: usize) {
        self.bytes.make_room(more);
    }

    /// Wraps bytes that are known to be `count` valid entries.
    pub(crate) fn from_valid(bytes: Block, count: usize) -> Self {
        debug_assert_eq!(decode::valid_prefix(&bytes), decode::Prefix { length: bytes.len(), count, flaw: None });
        Self { bytes, count, lengths: Vec::new() }
    }

    /// As `from_valid`, with the length of each entry, so that `iter` need not walk the records again.
    pub(crate) fn from_measured(bytes: Block, lengths: Vec<usize>) -> Self {
        Self { count: lengths.len(), bytes, lengths }
    }

    /// Adds an event. `write_record` must append exactly one map.
    #[inline]
    pub(crate) fn push(&mut self, time: EventTime, write_record: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        self.bytes.push(0x92);
        time.encode(&mut self.bytes);
        write_record(&mut self.bytes);
        self.finish_entry(start);
    }

    #[inline(always)]
    fn finish_entry(&mut self, start: usize) {
        self.lengths.push(self.bytes.len() - start);
        self.count += 1;
    }

    /// Adds an event whose time is found while its record is written. `write_record` must append exactly one map
    /// and return the time. If it fails, what it wrote is removed.
    #[inline]
    pub(crate) fn try_push<E>(
        &mut self,
        write_record: impl FnOnce(&mut Vec<u8>) -> Result<EventTime, E>,
    ) -> Result<(), E> {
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
        self.finish_entry(start);
        Ok(())
    }

    /// Copies an event's original bytes. Changes to its `time` or `record` are ignored.
    #[inline]
    pub(crate) fn push_event(&mut self, event: Event<'_>) {
        self.bytes.extend_from_slice(event.bytes);
        self.finish_entry(self.bytes.len() - event.bytes.len());
    }

    pub(crate) fn append(&mut self, other: Self) {
        if self.is_empty() { *self = other } else { other.iter().for_each(|event| self.push_event(event)) }
    }

    /// The same events with the given fields set in each record, as by `Record::write_with`.
    pub(crate) fn with_fields(&self, fields: &[(Raw<'_>, Raw<'_>)]) -> Self {
        let added: usize = fields.iter().map(|(key, value)| key.bytes().len() + value.bytes().len()).sum();
        let mut entries = Self::with_capacity(self.bytes.len() + added * self.count);
        for event in self.iter() {
            entries.push(event.time, |out| event.record.write_with(fields.iter().copied(), out));
        }
        entries
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.lengths.clear();
        self.count = 0;
    }

    /// The number of events.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Whether there is no event.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The memory that the entries use, which for tiny events is much more than their encoded size.
    pub(crate) fn footprint(&self) -> usize {
        self.bytes.len() + size_of_val(&self.lengths[..])
    }

    pub(crate) fn into_block(self) -> Block {
        self.bytes
    }

    /// Iterates over the events in the order in which they were added.
    pub fn iter(&self) -> Events<'_> {
        Events { bytes: &self.bytes, lengths: if self.lengths.len() == self.count { &self.lengths } else { &[] } }
    }
}

impl Clone for Entries {
    fn clone(&self) -> Self {
        Self { bytes: Block::copy_of(&self.bytes), count: self.count, lengths: self.lengths.clone() }
    }
}

/// One event, borrowed from the [`Entries`] that hold it.
#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    /// When the event happened.
    pub time: EventTime,
    /// The event's fields.
    pub record: Record<'a>,
    /// The whole entry.
    pub(crate) bytes: &'a [u8],
}

impl Event<'_> {
    /// Appends the entry with its time in whole seconds, which is all that Fluentd 0.12 reads.
    #[inline]
    pub(crate) fn write_with_integer_time(self, out: &mut Vec<u8>) {
        encode::array_header(out, 2);
        encode::int(out, self.time.seconds());
        out.extend_from_slice(self.record.raw().bytes());
    }

    /// An event of the same time with another record, whose bytes replace those of `entry`.
    pub(crate) fn with_record<'a>(self, record: Record<'_>, entry: &'a mut Vec<u8>) -> Event<'a> {
        entry.clear();
        entry.push(0x92);
        self.time.encode(entry);
        let start = entry.len();
        entry.extend_from_slice(record.raw().bytes());
        Event { time: self.time, record: Record::new(&entry[start..]), bytes: entry }
    }
}

/// The iterator that [`Entries::iter`] returns.
#[derive(Clone, Debug)]
pub struct Events<'a> {
    bytes: &'a [u8],
    /// The length of each remaining entry, or empty if the lengths are not known.
    lengths: &'a [usize],
}

impl<'a> Events<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, lengths: &[] }
    }
}

impl<'a> Iterator for Events<'a> {
    type Item = Event<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Event<'a>> {
        #[inline(never)]
        fn measure(bytes: &[u8]) -> Option<(EventTime, std::ops::Range<usize>)> {
            decode::entry(bytes).ok()
        }
        let (time, record) = match self.lengths.split_off_first() {
            Some(&length) => decode::entry_start(self.bytes).ok().map(|(time, start)| (time, start..length))?,
            None => measure(self.bytes)?,
        };
        let bytes = self.bytes.split_off(..record.end)?;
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

    #[test]
    fn noted_lengths_give_the_events_that_a_walk_gives() {
        let (mut random, mut entries) = (fastrand::Rng::with_seed(2), Entries::default());
        for step in 0..500 {
            let (time, record) =
                (EventTime::new(random.i64(-9..1 << 33), 0), serde_json::json!({"a": "x".repeat(step)}));
            let write = |out: &mut Vec<u8>| rmp_serde::encode::write(out, &record).unwrap();
            match random.usize(..40) {
                0 => entries.clear(),
                1 => entries = Entries::from_valid(Block::copy_of(entries.bytes()), entries.count()),
                2..20 => entries.push(time, write),
                fate => {
                    let _ = entries.try_push(|out| {
                        write(out);
                        if fate < 30 { Ok(time) } else { Err(()) }
                    });
                }
            }
            let seen =
                |events: Events<'_>| Vec::from_iter(events.map(|event| (event.time, event.record.raw().bytes().len())));
            assert_eq!(seen(entries.clone().iter()), seen(Events::new(entries.bytes())));
        }
    }
}
