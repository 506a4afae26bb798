//! The parts of a message, and how its events become valid entries.

use super::error::Error;
use super::scan::MsgpackScan;
use crate::event::decode::{self, Malformed};
use crate::event::{Block, Compression, Entries, EventTime, Raw, Value};
use crate::metrics::excerpt;

const MAX_TAG_LENGTH: usize = 64 << 10;
const MAX_SKIPPED_ITEMS: usize = 10_000;

pub struct Message<'a> {
    pub tag: &'a [u8],
    /// The whole message, as msgpack.
    pub bytes: &'a [u8],
    /// The message's size on the wire.
    pub size: usize,
    /// Present if the sender waits for an ack.
    pub chunk: Option<Raw<'a>>,
    compressed: Option<&'a [u8]>,
    body: Body<'a>,
}

enum Body<'a> {
    Single { time: &'a [u8], record: &'a [u8] },
    Listed(&'a [u8]),
    Packed(&'a [u8]),
}

impl<'a> Message<'a> {
    /// `bytes` is the whole value that `scan` has scanned.
    #[inline]
    pub(super) fn parse(bytes: &'a [u8], scan: &MsgpackScan, size: usize) -> Option<Self> {
        let [tag, second, third, fourth] = array_fields(bytes, scan)?;
        let tag = Raw::new(tag).as_text().filter(|tag| tag.len() <= MAX_TAG_LENGTH && !second.is_empty())?;
        let (body, options) = match Raw::new(second).value() {
            Value::Text(entries) => (Body::Packed(entries), third),
            Value::Array(_) => (Body::Listed(&second[decode::head(second).ok()?.size..]), third),
            _ => (Body::Single { time: second, record: third }, fourth),
        };
        let mut message = Self { tag, bytes, size, chunk: None, compressed: None, body };
        if let Value::Map(options) = Raw::new(options).value() {
            message.chunk = options.get(b"chunk").filter(|id| id.value() != Value::Nil);
            message.compressed = options.get(b"compressed").and_then(Raw::as_text);
        }
        Some(message)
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

    /// After an error nothing of the message has been added.
    #[inline]
    pub fn add(&mut self, message: &Message<'_>, decompressed_limit: u64) -> Result<(), Error> {
        match (&message.body, message.compressed) {
            (Body::Single { time, record }, _) => self.add_event(time, record, true),
            (Body::Listed(entries), _) => self.add_entries(entries, true),
            (Body::Packed(entries), None | Some(b"text")) => self.add_entries(entries, false),
            (Body::Packed(packed), Some(name)) => {
                self.add_entries(&decompress(name, packed, decompressed_limit)?, false)
            }
        }
        Ok(())
    }

    /// The number of bytes gathered so far.
    pub fn length(&self) -> usize {
        self.bytes.len()
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Restores an earlier `length` and `count`.
    pub fn truncate(&mut self, length: usize, count: usize) {
        self.bytes.truncate(length);
        self.count = count;
    }

    pub fn into_entries(self) -> Entries {
        Entries::from_valid(self.bytes, self.count)
    }

    fn add_entries(&mut self, mut rest: &[u8], zero_is_now: bool) {
        self.bytes.make_room(rest.len());
        loop {
            let mut run = 0;
            while let Ok((time, record)) = decode::entry(&rest[run..])
                && !is_float(&rest[run + 1..])
                && !(zero_is_now && time.seconds() == 0)
            {
                run += record.end;
                self.count += 1;
            }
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
        // Each level of nesting takes a byte, so a short record cannot be too deep.
        if record.len() > crate::event::MAX_DEPTH
            && let Err(reason) = decode::value_length(record)
        {
            return self.skip(&[&[0x92], time, record], reason);
        }
        self.bytes.make_room(1 + time.len() + record.len());
        self.bytes.push(0x92);
        match replacement {
            Some(moment) => moment.encode(&mut self.bytes),
            None => self.bytes.extend_from_slice(time),
        }
        self.bytes.extend_from_slice(record);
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

/// Decompresses a message's entries. `format` is the value of its option `compressed`.
pub fn decompress(format: &[u8], compressed: &[u8], limit: u64) -> Result<Block, Error> {
    let compression = match format {
        b"gzip" | b"zstd" if compressed.is_empty() => return Ok(Block::default()),
        b"gzip" => Compression::Gzip,
        b"zstd" => Compression::Zstd,
        _ => return Err(Error::UnknownCompression(excerpt(format))),
    };
    let entries = compression.decompress(compressed, limit);
    entries
        .map_err(|error| Error::Decompress(excerpt(format), error.to_string()))?
        .ok_or(Error::DecompressedTooLarge(limit))
}

/// A float time is rewritten, because a Fluentd downstream would drop the event.
#[inline]
fn is_float(value: &[u8]) -> bool {
    matches!(value, [0xca | 0xcb, ..])
}
