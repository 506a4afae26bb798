//! Splits the bytes of a connection into messages, in linear time however the bytes are fragmented.
//!
//! Memory grows only with the bytes received, never with a length that the peer declares.

use std::ops::Range;

use super::error::Error;
use super::message::Message;
use super::scan::{JsonScan, MsgpackScan};
use crate::event::{Block, Raw, Text, encode, json};

/// A message over the limit is skipped, so that later messages still arrive. A message that also exceeds this size is
/// treated as garbage, and closes the connection.
const MAX_SKIPPED_SIZE: usize = 1 << 30;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

pub enum Frame<'a> {
    Message(Message<'a>),
    /// A whole value that is not a message. What follows it can still be read.
    Stray(&'a [u8]),
    /// A message of at least this size is over the limit, and is dropped.
    Oversize(usize),
    /// The last bytes of a value whose start the caller has taken with `take_scanned`.
    End(&'a [u8], Outline),
}

/// What the scan has found of a value that the decoder has not kept.
pub enum Outline {
    /// Where the first elements of a msgpack value are.
    Msgpack([Range<usize>; 4]),
    Json,
}

#[derive(Clone, Copy, Default)]
enum Scan {
    /// The connection's first byte determines the encoding.
    #[default]
    Undecided,
    Msgpack(MsgpackScan),
    Json(JsonScan),
}

#[derive(Default)]
pub struct Decoder {
    size_limit: usize,
    buffer: Block,
    /// The offset in `buffer` of the current message, or of its part that has not been discarded.
    start: usize,
    scan: Scan,
    /// While an oversized message is being skipped, the number of its bytes discarded so far.
    discarded: Option<usize>,
    /// The number of bytes of the current message that the caller has taken.
    taken: usize,
    /// The current JSON message as msgpack.
    converted: Vec<u8>,
}

impl Decoder {
    pub fn new(size_limit: usize) -> Self {
        Self { size_limit, ..Self::default() }
    }

    /// Returns the bytes that are not decoded yet, for the caller to append to.
    pub fn buffer(&mut self) -> &mut Block {
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.converted = Vec::new();
        &mut self.buffer
    }

    /// The tag of the next message, as soon as it has arrived. A JSON tag with escapes is not found.
    pub fn next_tag(&self) -> Option<&[u8]> {
        match self.buffer[self.start..].trim_ascii_start() {
            _ if self.discarded.is_some() || self.taken > 0 => None,
            [0x92..=0x94, rest @ ..] => Raw::new(rest).as_text(),
            [b'[', rest @ ..] => {
                let text = rest.trim_ascii_start().strip_prefix(b"\"")?;
                memchr::memchr2(b'"', b'\\', text).filter(|&end| text[end] == b'"').map(|end| &text[..end])
            }
            _ => None,
        }
    }

    /// How many more bytes of a string the unfinished message has declared. They need no scan, so `take_scanned` returns
    /// them as soon as they are in the buffer.
    pub fn declared_bytes(&self) -> usize {
        match self.scan {
            Scan::Msgpack(scan) if self.discarded.is_none() => {
                scan.scanned().saturating_sub(self.taken + self.buffer.len() - self.start)
            }
            _ => 0,
        }
    }

    /// Removes the start of the unfinished message from the buffer, after `next_frame` has returned `None`. The message
    /// then ends with `Frame::End`, or with `Frame::Oversize`.
    pub fn take_scanned(&mut self) -> Block {
        let scanned = match self.scan {
            Scan::Msgpack(scan) if self.discarded.is_none() => scan.scanned(),
            Scan::Json(scan) if self.discarded.is_none() => scan.scanned(),
            _ => return Block::default(),
        };
        let count = (scanned - self.taken).min(self.buffer().len());
        self.taken += count;
        // Some capacity tells the reader that the connection is not idle.
        let mut rest = Block::with_capacity(1);
        rest.extend_from_slice(&self.buffer[count..]);
        self.buffer.truncate(count);
        std::mem::replace(&mut self.buffer, rest)
    }

    /// Returns `None` if more bytes are needed. An error is not recoverable.
    #[inline]
    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>, Error> {
        loop {
            let discarded = self.discarded.unwrap_or(self.taken);
            if self.discarded.is_none() && self.taken == 0 && !self.find_start()? {
                return Ok(None);
            }
            let bytes = &self.buffer[self.start..];
            let (is_complete, scanned, size) = match &mut self.scan {
                Scan::Msgpack(scan) => (scan.advance(bytes, discarded)?, scan.scanned(), scan.min_length()),
                Scan::Json(scan) => (scan.advance(bytes, discarded), scan.scanned(), scan.scanned()),
                Scan::Undecided => return Ok(None),
            };
            if size <= self.size_limit {
                return if is_complete { self.take(size).map(Some) } else { Ok(None) };
            }
            if size > self.size_limit.max(MAX_SKIPPED_SIZE) {
                return Err(Error::TooLarge(self.size_limit));
            }
            let dropped = (scanned - discarded).min(bytes.len());
            self.start += dropped;
            let is_first_report = self.discarded.replace(discarded + dropped).is_none();
            if is_complete {
                self.restart_scan();
            }
            if is_first_report || !is_complete {
                return Ok(is_first_report.then_some(Frame::Oversize(size)));
            }
        }
    }

    /// Moves past heartbeats and white space. Returns whether a value has begun.
    #[inline]
    fn find_start(&mut self) -> Result<bool, Error> {
        loop {
            let bytes = &self.buffer[self.start..];
            match (&self.scan, bytes) {
                (_, []) => return Ok(false),
                (Scan::Msgpack(_), [0x80..=0x9f | 0xdc..=0xdf, ..]) | (Scan::Json(_), [b'[' | b'{', ..]) => {
                    return Ok(true);
                }
                (Scan::Msgpack(_), [0xc0, ..]) | (Scan::Json(_), [b' ' | b'\t' | b'\r' | b'\n', ..]) => self.start += 1,
                (Scan::Undecided, [0x16, ..]) => return Err(Error::Tls),
                (Scan::Undecided, [0xef] | [0xef, 0xbb]) => return Ok(false),
                (Scan::Undecided, _) if bytes.starts_with(BYTE_ORDER_MARK) => self.start += BYTE_ORDER_MARK.len(),
                (Scan::Undecided, [0..=0x7f, ..]) => self.scan = Scan::Json(JsonScan::default()),
                (Scan::Undecided, _) => self.scan = Scan::Msgpack(MsgpackScan::START),
                _ => return Err(Error::NotForward),
            }
        }
    }

    #[inline]
    fn restart_scan(&mut self) -> Scan {
        self.discarded = None;
        self.taken = 0;
        let fresh = match self.scan {
            Scan::Json(_) => Scan::Json(JsonScan::default()),
            _ => Scan::Msgpack(MsgpackScan::START),
        };
        std::mem::replace(&mut self.scan, fresh)
    }

    #[inline]
    fn take(&mut self, size: usize) -> Result<Frame<'_>, Error> {
        let taken = self.taken;
        let scan = self.restart_scan();
        let bytes = &self.buffer[self.start..][..size - taken];
        self.start += bytes.len();
        let (message, value) = match scan {
            Scan::Msgpack(scan) if taken == 0 => (Message::parse(bytes, &scan, bytes), bytes),
            Scan::Msgpack(scan) => return Ok(Frame::End(bytes, Outline::Msgpack(scan.field_ranges()))),
            _ if taken > 0 => return Ok(Frame::End(bytes, Outline::Json)),
            _ => {
                self.converted.clear();
                json::read(Text::new(bytes), &mut self.converted).map_err(|error| Error::Json(error.to_string()))?;
                let value = &self.converted[..];
                (MsgpackScan::of(value).and_then(|scan| Message::parse(value, &scan, bytes)), value)
            }
        };
        Ok(message.map_or(Frame::Stray(value), Frame::Message))
    }

    /// Appends the reply to a message whose `chunk` option was `id`, in the connection's encoding.
    pub fn write_ack(&self, id: Raw<'_>, out: &mut Vec<u8>) {
        if let Scan::Json(_) = self.scan {
            out.extend_from_slice(br#"{"ack":"#);
            json::write(id, out);
            out.push(b'}');
        } else {
            encode::map_header(out, 1);
            encode::str(out, "ack");
            out.extend_from_slice(id.bytes());
        }
    }
}
