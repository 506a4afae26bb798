//! The parts of a message, and how its events become valid entries.

use super::scan::MsgpackScan;
use crate::event::decode::{self, Malformed};
use crate::event::repeated::{self, Checked};
use crate::event::{Block, Entries, EventTime, Raw, Record, Value};

pub(super) const MAX_TAG_LENGTH: usize = 64 << 10;
const MAX_SKIPPED_ITEMS: usize = 10_000;
/// The lower of the two times that `is_group_marker` accepts.
const GROUP_END_SECONDS: i64 = 0xffff_fffe;

pub struct Message<'a> {
    pub tag: &'a [u8],
    /// The whole message as it was sent.
    pub wire: &'a [u8],
    /// Present if the sender waits for an ack.
    pub chunk: Option<Raw<'a>>,
    pub id_kind: IdKind,
    compressed: Option<&'a [u8]>,
    body: Body<'a>,
}

/// A message without its body.
pub struct Header {
    pub tag: Vec<u8>,
    /// The encoded id, if the sender waits for an ack.
    pub chunk: Option<Vec<u8>>,
    pub id_kind: IdKind,
    pub compression: Option<Vec<u8>>,
    /// The bytes to put before the body, so that it is a sequence of entries.
    pub body_prefix: &'static [u8],
    pub zero_is_now: bool,
}

/// What the id in the option `chunk` says about its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdKind {
    /// No other chunk of the sender has it, as the protocol demands.
    Unique,
    /// It is a hash of the entries, as Fluent Bit sends it. Different chunks with equal entries share it.
    ContentHash,
}

impl IdKind {
    /// Fluent Bit has the option `fluent_signal` from version 2.0 on. Before that, its ids were 32 hexadecimal digits.
    fn of(id: Raw<'_>, options: Record<'_>) -> Self {
        let is_hex = id.as_text().is_some_and(|id| id.len() == 32 && id.iter().all(u8::is_ascii_hexdigit));
        if is_hex || options.get(b"fluent_signal").is_some() { Self::ContentHash } else { Self::Unique }
    }
}

enum Body<'a> {
    Single { time: &'a [u8], record: &'a [u8] },
    Listed(&'a [u8]),
    Packed(&'a [u8]),
}

impl<'a> Message<'a> {
    /// `bytes` is the whole value that `scan` has scanned.
    #[inline]
    pub(super) fn parse(bytes: &'a [u8], scan: &MsgpackScan, wire: &'a [u8]) -> Option<Self> {
        let [tag, second, third, fourth] = array_fields(bytes, scan)?;
        let tag = Raw::new(tag).as_text().filter(|tag| tag.len() <= MAX_TAG_LENGTH && !second.is_empty())?;
        let (body, options) = match Raw::new(second).value() {
            Value::Text(entries) => (Body::Packed(entries), third),
            Value::Array(_) => (Body::Listed(&second[decode::head(second).ok()?.size..]), third),
            _ => (Body::Single { time: second, record: third }, fourth),
        };
        let mut message = Self { tag, wire, chunk: None, id_kind: IdKind::Unique, compressed: None, body };
        if let Value::Map(options) = Raw::new(options).value() {
            message.chunk = options.get(b"chunk").filter(|id| id.value() != Value::Nil);
            message.id_kind = message.chunk.map_or(IdKind::Unique, |id| IdKind::of(id, options));
            message.compressed = options.get(b"compressed").and_then(Raw::as_text);
        }
        Some(message)
    }

    /// Parses a whole msgpack value.
    pub(super) fn of(bytes: &'a [u8]) -> Option<Self> {
        Self::parse(bytes, &MsgpackScan::of(bytes)?, bytes)
    }

    /// The option `compressed`, if the entries are compressed.
    #[inline]
    pub fn compression(&self) -> Option<&'a [u8]> {
        self.compressed.filter(|name| matches!(self.body, Body::Packed(_)) && name != b"text")
    }

    /// The entries, or the time and the record of a single event.
    pub fn body(&self) -> [&'a [u8]; 2] {
        match self.body {
            Body::Single { time, record } => [time, record],
            Body::Listed(entries) | Body::Packed(entries) => [entries, &[]],
        }
    }

    pub fn header(&self) -> Header {
        Header {
            tag: self.tag.into(),
            chunk: self.chunk.map(|id| id.bytes().into()),
            id_kind: self.id_kind,
            compression: self.compression().map(Into::into),
            body_prefix: if matches!(self.body, Body::Single { .. }) { &[0x92] } else { &[] },
            zero_is_now: !matches!(self.body, Body::Packed(_)),
        }
    }
}

#[inline]
fn array_fields<'a>(bytes: &'a [u8], scan: &MsgpackScan) -> Option<[&'a [u8]; 4]> {
    matches!(bytes.first()?, 0x90..=0x9f | 0xdc | 0xdd).then(|| scan.fields(bytes))
}

/// Gathers the events of several messages. Valid entries are copied once, a whole run at a time.
pub struct Collector {
    /// Replaces a time of nil or zero.
    now: EventTime,
    bytes: Block,
    count: usize,
    /// The number of events that arrived without a time.
    pub timeless: usize,
    /// The entries that were left out, each with the reason.
    pub skipped: Vec<(Vec<u8>, Malformed)>,
    pub skipped_count: usize,
}

impl Collector {
    pub fn new(now: EventTime) -> Self {
        Self { now, bytes: Block::default(), count: 0, timeless: 0, skipped: Vec::new(), skipped_count: 0 }
    }

    /// The message must not be compressed.
    #[inline]
    pub fn add(&mut self, message: &Message<'_>) {
        match message.body {
            Body::Single { time, record } => self.add_event(time, record, true),
            Body::Listed(entries) => self.add_entries(entries, true),
            Body::Packed(entries) => self.add_entries(entries, false),
        }
    }

    /// Moves up to `max_count` whole entries from the start of `bytes` into a new collector. Returns `None` if the
    /// first value is incomplete or invalid.
    pub(super) fn take_from(bytes: &mut Block, now: EventTime, zero_is_now: bool, max_count: usize) -> Option<Self> {
        let mut collector = Self::new(now);
        let (mut end, mut count) = valid_run(bytes, zero_is_now, max_count);
        if end > bytes.len() / 2 {
            // Copying what follows the entries is less work than copying them.
            let rest = Block::copy_of(&bytes[end..]);
            bytes.truncate(end);
            return Some(Self { bytes: std::mem::replace(bytes, rest), count, ..collector });
        }
        while count < max_count
            && let Some(scan) = MsgpackScan::of(&bytes[end..])
        {
            end += scan.scanned();
            count += 1;
        }
        collector.add_entries(&bytes[..end], zero_is_now);
        bytes.drain(..end);
        (end > 0).then_some(collector)
    }

    /// The memory that it holds.
    pub fn capacity(&self) -> usize {
        self.bytes.capacity() + self.skipped.iter().map(|(entry, _)| entry.capacity()).sum::<usize>()
    }

    /// The number of bytes gathered so far.
    pub fn length(&self) -> usize {
        self.bytes.len()
    }

    pub fn into_entries(self) -> Entries {
        Entries::from_valid(self.bytes, self.count)
    }

    fn add_entries(&mut self, mut rest: &[u8], zero_is_now: bool) {
        self.bytes.make_room(rest.len());
        loop {
            let (run, count) = valid_run(rest, zero_is_now, usize::MAX);
            self.count += count;
            self.bytes.extend_from_slice(&rest[..run]);
            rest = &rest[run..];
            if rest.is_empty() {
                return;
            }
            // After an incomplete or invalid entry, the next entry cannot be located.
            let Some(scan) = MsgpackScan::of(rest) else { return self.skip(&[rest], Malformed::NotMsgpack) };
            match array_fields(rest, &scan) {
                Some([time, record, ..]) => self.add_event(time, record, zero_is_now),
                None => self.skip(&[&rest[..scan.scanned()]], Malformed::NotAnEntry),
            }
            rest = &rest[scan.scanned()..];
        }
    }

    /// Each of `time` and `record` is one whole value, or empty.
    #[inline]
    fn add_event(&mut self, mut time: &[u8], record: &[u8], zero_is_now: bool) {
        // Fluent Bit sends `[time, metadata]`.
        if let Value::Array(items) = Raw::new(time).value() {
            time = items.iter().next().map_or(&[], Raw::bytes);
        }
        if is_group_marker(time) {
            return;
        }
        let moment = EventTime::from_value(Raw::new(time).value());
        let is_timeless = zero_is_now && moment.map_or(time == [0xc0], |moment| moment.seconds() == 0);
        self.timeless += usize::from(is_timeless);
        let replacement = match moment {
            _ if is_timeless => Some(self.now),
            None => return self.skip(&[&[0x92], time, record], Malformed::NotAnEntry),
            Some(_) => moment.filter(|_| is_float(time)),
        };
        if !matches!(Raw::new(record).value(), Value::Map(_)) {
            return self.skip(&[&[0x92], time, record], Malformed::NotAnEntry);
        }
        let has_repeats = match repeated::check(record) {
            Ok(checked) => checked.has_repeats,
            Err(reason) => return self.skip(&[&[0x92], time, record], reason),
        };
        self.bytes.make_room(1 + time.len() + record.len());
        self.bytes.push(0x92);
        match replacement {
            Some(moment) => moment.encode(&mut self.bytes),
            None => self.bytes.extend_from_slice(time),
        }
        if has_repeats {
            repeated::write_merged(record, &mut self.bytes);
        } else {
            self.bytes.extend_from_slice(record);
        }
        self.count += 1;
    }

    #[cold]
    fn skip(&mut self, entry: &[&[u8]], reason: Malformed) {
        self.skipped_count += 1;
        // A separate item costs memory even for an entry of one byte, so past the limit entries are joined.
        let is_full = self.skipped.len() >= MAX_SKIPPED_ITEMS;
        match self.skipped.last_mut().filter(|_| is_full) {
            Some((last, _)) => entry.iter().for_each(|part| last.extend_from_slice(part)),
            None => self.skipped.push((entry.concat(), reason)),
        }
    }
}

/// The length and the number of the entries at the start of `bytes` that need no change.
#[inline]
fn valid_run(bytes: &[u8], zero_is_now: bool, max_count: usize) -> (usize, usize) {
    let mut length = 0;
    let mut count = 0;
    while count < max_count
        && let Ok((time, start)) = decode::entry_start(&bytes[length..])
        && !is_float(&bytes[length + 1..])
        && !(zero_is_now && time.seconds() == 0)
        && time.seconds() < GROUP_END_SECONDS
        && let record @ [0x80..=0x8f | 0xde | 0xdf, ..] = &bytes[length + start..]
        && let Ok(Checked { length: record_length, has_repeats: false }) = repeated::check(record)
    {
        length += start + record_length;
        count += 1;
    }
    (length, count)
}

/// Fluent Bit puts an entry before and after each group of OpenTelemetry logs. They are not events.
#[inline]
fn is_group_marker(time: &[u8]) -> bool {
    matches!(time, [0xd7, 0, 0xff, 0xff, 0xff, 0xfe | 0xff, 0, 0, 0, 0])
}

/// A float time is rewritten, because a Fluentd downstream would drop the event.
#[inline]
fn is_float(value: &[u8]) -> bool {
    matches!(value, [0xca | 0xcb, ..])
}
