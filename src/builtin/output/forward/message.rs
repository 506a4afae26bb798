//! Turns a chunk into messages: one that carries its stored bytes or, if those are too many or have the wrong
//! compression or form of time, several that are cut between events.

use std::io;
use std::sync::Arc;

use twox_hash::XxHash3_128;

use super::params::Params;
use crate::event::{Block, Compression, Entries, Event, Events, Raw, Value};
use crate::metrics::warn_throttled;
use crate::net::forward::Envelope;
use crate::plugin::{Chunk, ChunkReadError, WriteError};
use crate::resources::blocking;

/// For a chunk that was found on disk without its `.meta` file.
const FALLBACK_TAG: &str = "tailfwd.untagged";
/// An upper bound for the size of a message without its tag and its entries.
const ENVELOPE_SIZE: u64 = 96;
/// Compression adds less than this, plus 1/256 of their size, to bytes that do not shrink.
const COMPRESSION_OVERHEAD: u64 = 64;

/// A message that is cut from a chunk is put together in memory, so it has at most this many bytes of entries.
const MAX_PIECE: usize = 4 << 20;

/// One message of the forward protocol.
pub struct Message<'a> {
    pub envelope: Envelope<'a>,
    pub chunk: &'a Chunk,
    /// The index in the chunk of the message's first event.
    pub first_event: usize,
    /// No other message of the chunk follows.
    pub is_last: bool,
    /// `None` if the message carries the chunk's stored bytes.
    body: Option<Arc<Block>>,
}

impl Message<'_> {
    /// A message without events, which only shows how a server answers.
    pub fn probe(&self) -> Self {
        let id = fastrand::u128(..).to_be_bytes();
        let envelope =
            Envelope { tag: self.envelope.tag, length: 0, count: 0, compressed: Compression::Text.name(), id };
        Self { envelope, body: Some(Arc::default()), ..*self }
    }

    /// Whether `blocks` reads a file.
    pub fn is_on_disk(&self) -> bool {
        self.body.is_none() && self.chunk.saved.is_some()
    }

    pub fn blocks(&self) -> Box<dyn Iterator<Item = io::Result<Arc<Block>>> + Send + '_> {
        match &self.body {
            None => Box::new(self.chunk.blocks()),
            Some(block) => Box::new(std::iter::once(Ok(block.clone()))),
        }
    }
}

/// The messages of a chunk. The same chunk and parameters always give the same bytes and ids.
pub fn messages<'a>(
    chunk: &'a Chunk,
    params: &Params,
) -> Box<dyn Iterator<Item = Result<Message<'a>, WriteError>> + Send + 'a> {
    let room = params.max_message_size.0.saturating_sub(ENVELOPE_SIZE + tag_of(chunk).len() as u64);
    let is_sent_as_stored = chunk.length() <= room
        && [Compression::Text, params.compress].contains(&chunk.compression)
        && (!params.time_as_integer || blocking(|| has_integer_times(chunk)));
    if is_sent_as_stored {
        let whole = |envelope| Message { envelope, chunk, first_event: 0, is_last: true, body: None };
        return Box::new(std::iter::once(envelope(chunk, chunk.length(), chunk.compression).map(whole)));
    }
    let growth = if params.compress == Compression::Text { 0 } else { COMPRESSION_OVERHEAD + room / 256 };
    let mut splitter = Splitter {
        chunk,
        compression: params.compress,
        time_as_integer: params.time_as_integer,
        room: room.saturating_sub(growth) as usize,
        runs: chunk.entries(),
        run: Entries::default(),
        taken: 0,
        events_before: 0,
    };
    Box::new(std::iter::from_fn(move || blocking(|| splitter.next()).transpose()))
}

struct Splitter<'a, Runs> {
    chunk: &'a Chunk,
    compression: Compression,
    time_as_integer: bool,
    /// The most bytes of uncompressed entries in one message.
    room: usize,
    runs: Runs,
    run: Entries,
    /// The bytes of `run` that earlier messages have taken.
    taken: usize,
    events_before: usize,
}

impl<'a, Runs: Iterator<Item = io::Result<Entries>>> Splitter<'a, Runs> {
    fn next(&mut self) -> Result<Option<Message<'a>>, WriteError> {
        let (entries, is_last) = self.fill().map_err(ChunkReadError)?;
        if entries.is_empty() {
            return Ok(None);
        }
        let tag = tag_of(self.chunk);
        let count = entries.count();
        if entries.bytes().len() > self.room {
            warn_throttled!(tag; tag, "an event is too large for max_message_size, and is sent in a message of its own");
        }
        let body = self.compression.compress(entries.into_block());
        let mut envelope = Envelope { count, ..envelope(self.chunk, body.len() as u64, self.compression)? };
        if self.events_before > 0 || !is_last {
            let place = [self.events_before, count].map(|number| (number as u64).to_be_bytes());
            envelope.id = XxHash3_128::oneshot(&[&self.chunk.id.0, place.as_flattened()].concat()).to_be_bytes();
        }
        let first_event = self.events_before;
        self.events_before += count;
        Ok(Some(Message { envelope, chunk: self.chunk, first_event, is_last, body: Some(Arc::new(body)) }))
    }

    /// The next events that fit, but at least one, and whether they are the last of the chunk.
    fn fill(&mut self) -> io::Result<(Entries, bool)> {
        let mut entries = Entries::default();
        let mut converted = Vec::new();
        loop {
            for stored in Events::new(&self.run.bytes()[self.taken..]) {
                let event = if self.time_as_integer { with_integer_time(stored, &mut converted) } else { stored };
                if !entries.is_empty() && entries.bytes().len() + event.bytes.len() > self.room.min(MAX_PIECE) {
                    return Ok((entries, false));
                }
                entries.push_event(event);
                self.taken += stored.bytes.len();
            }
            let Some(run) = self.runs.next() else { return Ok((entries, true)) };
            self.run = run?;
            self.taken = 0;
        }
    }
}

/// The buffer converts times as it takes events, but a chunk may be older than `time_as_integer`, or be replayed from
/// another buffer. False for a chunk that cannot be read, whose error the splitter reports. Blocks.
fn has_integer_times(chunk: &Chunk) -> bool {
    let is_integer = |event: Event<'_>| match event.bytes {
        [0x92, time @ ..] => Raw::new(time).value() == Value::Int(event.time.seconds()),
        _ => false,
    };
    chunk.entries().all(|run| run.is_ok_and(|run| run.iter().all(is_integer)))
}

/// The new event's bytes replace those of `entry`.
fn with_integer_time<'a>(event: Event<'a>, entry: &'a mut Vec<u8>) -> Event<'a> {
    entry.clear();
    event.write_with_integer_time(entry);
    Event { bytes: entry, ..event }
}

fn tag_of(chunk: &Chunk) -> &str {
    chunk.key.tag.as_deref().unwrap_or(FALLBACK_TAG)
}

fn envelope(chunk: &Chunk, length: u64, compression: Compression) -> Result<Envelope<'_>, WriteError> {
    let too_large = |_| WriteError::Rejected("the forward protocol cannot carry a message of 4 GiB".into());
    let length = length.try_into().map_err(too_large)?;
    Ok(Envelope { tag: tag_of(chunk), length, count: chunk.count, compressed: compression.name(), id: chunk.id.0 })
}
