//! Converts between entries and the form in which events travel to and from the child.

use std::io;

use super::protocol::{Emit, Times};
use crate::event::decode::{self, Malformed};
use crate::event::{Entries, Event, EventTime, MAX_TAG_BYTES, TAG_TOO_LONG, Tag, Text, encode};

const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// Events for a request.
pub struct Packed {
    pub times: Times,
    pub records: Vec<u8>,
}

impl Packed {
    pub fn new<'a>(events: impl Iterator<Item = Event<'a>>, capacity: usize) -> Self {
        let mut times = Times::new();
        let mut records = Vec::with_capacity(capacity);
        let header = encode::OpenHeader::new(&mut records);
        let mut count = 0;
        for event in events {
            let time = [event.time.seconds(), event.time.nanos().into()];
            match &mut times[..] {
                [.., seconds, nanos, run] if [*seconds, *nanos] == time => *run += 1,
                _ => times.extend([time[0], time[1], 1]),
            }
            records.extend_from_slice(event.record.raw().bytes());
            count += 1;
        }
        header.close_array(&mut records, count);
        Self { times, records }
    }

    pub fn of(entries: &Entries) -> Self {
        Self::new(entries.iter(), entries.bytes().len())
    }
}

/// The events of a reply.
pub struct Unpacker<'a> {
    runs: &'a [i64],
    /// How many events of the first run have been read.
    used: i64,
    records: &'a [u8],
}

impl<'a> Unpacker<'a> {
    pub fn new(runs: &'a [i64], records: &'a [u8]) -> Self {
        Self { runs, used: 0, records }
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// Adds the next event to `entries`. If it is nested too deeply for them, its time and bytes are returned instead.
    pub fn move_to(&mut self, entries: &mut Entries) -> io::Result<Option<(EventTime, &'a [u8])>> {
        let &[seconds, nanos, count, ref later @ ..] = self.runs else { return Err(invalid("an event has no time")) };
        let seconds = seconds.saturating_add(nanos.div_euclid(NANOS_PER_SECOND));
        let time = EventTime::from_count(seconds, nanos.rem_euclid(NANOS_PER_SECOND) as u32);
        self.used += 1;
        if self.used >= count {
            self.runs = later;
            self.used = 0;
        }
        if !matches!(self.records.first(), Some(0x80..=0x8f | 0xde | 0xdf)) {
            return Err(invalid("a record is not a map"));
        }
        let length = decode::value_length(self.records);
        let (record, rest) = match length {
            Err(Malformed::TooDeep) => self.records.split_at(length_at_any_depth(self.records).map_err(invalid)?),
            length => self.records.split_at(length.map_err(invalid)?),
        };
        self.records = rest;
        if length.is_err() {
            return Ok(Some((time, record)));
        }
        entries.push(time, |out| out.extend_from_slice(record));
        Ok(None)
    }

    /// Returns the events, and those that are nested too deeply, each with its record's bytes as `message`.
    pub fn into_entries(mut self) -> io::Result<(Entries, Entries)> {
        let mut entries = Entries::with_capacity(self.records.len() + self.records.len() / 8);
        let mut too_deep = Entries::default();
        while !self.is_empty() {
            if let Some((time, bytes)) = self.move_to(&mut entries)? {
                too_deep.push(time, |out| {
                    encode::map_header(out, 1);
                    encode::str(out, "message");
                    encode::text(out, Text::new(bytes));
                });
            }
        }
        Ok((entries, too_deep))
    }
}

fn length_at_any_depth(bytes: &[u8]) -> Result<usize, Malformed> {
    let mut length = 0;
    let mut open = 1;
    while open > 0 {
        let head = decode::head(bytes.get(length..).ok_or(Malformed::Incomplete)?)?;
        length += head.size + head.payload;
        open += head.children;
        open -= 1;
    }
    if length <= bytes.len() { Ok(length) } else { Err(Malformed::Incomplete) }
}

pub fn invalid(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

/// Where a plugin has sent events.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Label(String),
    /// `@ERROR`, with the reason.
    Error(String),
}

/// Events that a plugin has emitted.
#[derive(Debug)]
pub struct Emitted {
    pub step: usize,
    pub target: Target,
    pub tag: Tag,
    pub entries: Entries,
}

impl Emitted {
    pub fn read(
        Emit { step, label, error, tag, times, .. }: Emit,
        body: &[u8],
    ) -> io::Result<impl Iterator<Item = Self>> {
        let (entries, too_deep) = Unpacker::new(&times, body).into_entries()?;
        let target = match label {
            _ if tag.len() > MAX_TAG_BYTES => Target::Error(TAG_TOO_LONG.into()),
            Some(label) => Target::Label(label),
            None => Target::Error(error.unwrap_or_default()),
        };
        let tag: Tag = tag[..tag.floor_char_boundary(MAX_TAG_BYTES)].into();
        let parts = [(target, entries), (Target::Error(Malformed::TooDeep.to_string()), too_deep)];
        let parts = parts.into_iter().filter(|(_, entries)| !entries.is_empty());
        Ok(parts.map(move |(target, entries)| Self { step, target, tag: tag.clone(), entries }))
    }
}

/// How many of the events are for `@ERROR`.
pub fn rejected(emitted: &[Emitted]) -> usize {
    let errors = emitted.iter().filter(|emitted| matches!(emitted.target, Target::Error(_)));
    errors.map(|emitted| emitted.entries.count()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::MAX_DEPTH;

    #[test]
    fn events_come_back_as_they_went_and_equal_times_share_a_run() {
        let mut entries = Entries::default();
        for (seconds, nanos) in [(5, 1), (5, 1), (5, 2), (-3, 0), (5, 1)] {
            entries.push(EventTime::new(seconds, nanos), |out| out.extend([0x81, 0xa1, b'n', nanos as u8]));
        }
        let Packed { times, records } = Packed::of(&entries);
        assert_eq!(times, [5, 1, 2, 5, 2, 1, -3, 0, 1, 5, 1, 1]);
        let header = decode::head(&records).unwrap();
        assert_eq!(header.children, 5);
        assert_eq!(Unpacker::new(&times, &records[header.size..]).into_entries().unwrap().0, entries);
    }

    #[test]
    fn a_record_that_is_too_deep_is_kept_apart_from_its_neighbours() {
        let deep = [&[0x81, 0][..], &[0x91; MAX_DEPTH + 1], &[0]].concat();
        let records = [&[0x80][..], &deep, &[0x80]].concat();
        let (entries, too_deep) = Unpacker::new(&[7, 0, 3], &records).into_entries().unwrap();
        assert_eq!(entries.count(), 2);
        assert_eq!(too_deep.iter().next().unwrap().record.get(b"message").unwrap().as_text(), Some(&deep[..]));
    }

    #[test]
    fn malformed_events_are_errors() {
        let cases: [(&[i64], &[u8]); 5] = [
            (&[], &[0x80]),
            (&[1, 0, 1], &[0x80, 0x80]),
            (&[1, 0], &[0x80]),
            (&[1, 0, 1], &[1]),
            (&[1, 0, 1], &[0x81]),
        ];
        for (times, records) in cases {
            assert!(Unpacker::new(times, records).into_entries().is_err(), "{times:?} {records:?}");
        }
    }
}
