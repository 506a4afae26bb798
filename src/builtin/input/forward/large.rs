//! Emits a large or compressed message in pieces, and stores a large invalid value as dead letters in pieces.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;
use twox_hash::XxHash3_128;

use super::acks::Receipts;
use super::receiver::{ForwardReceiver, NOT_A_MESSAGE, Peer, UNTAGGED};
use super::resends::{Arrival, Fingerprint};
use crate::event::decode::Malformed;
use crate::event::{Block, EventTime, Guarantee, Receipt, Tag};
use crate::metrics::{Count, excerpt, warn_throttled};
use crate::net::SpillBuffer;
use crate::net::forward::{self, EntryReader, Flaw, Header, Message, Outline, PIECE_SIZE, Piece, Pieces};
use crate::plugin::{BadInput, BadInputKind};

/// The part of a message that has been moved out of the decoder.
pub struct Incoming {
    pub bytes: SpillBuffer,
    hasher: XxHash3_128,
}

impl Incoming {
    pub fn new(receiver: &ForwardReceiver, peer: &Peer) -> Box<Self> {
        Box::new(Self { bytes: SpillBuffer::new(&receiver.budget), hasher: peer.detector.hasher() })
    }

    pub fn push(&mut self, block: Block) {
        self.hasher.write(&block);
        self.bytes.push(block);
    }

    /// Finds the header of the complete value. Blocks if it is spooled or is JSON.
    pub fn parse(
        self,
        outline: Outline,
        receiver: &ForwardReceiver,
        peer: &Peer,
    ) -> Result<Box<LargeMessage>, Unusable> {
        let fingerprint = self.hasher.finish_128();
        let size = self.bytes.length();
        let bytes = Arc::new(self.bytes);
        let parsed = match outline {
            Outline::Msgpack(fields) => forward::read_msgpack(fields, |range| bytes.read(range))
                .map(|parsed| parsed.map(|(header, range)| (header, bytes.clone(), range))),
            Outline::Json => {
                let mut converted = SpillBuffer::new(&receiver.budget);
                let largest_event = receiver.budget.account.budget.largest_event();
                let header = forward::read_json(bytes.reader(0..size), largest_event, |block| {
                    converted.push(block);
                    if converted.should_spill() {
                        converted.spill();
                    }
                });
                let range = 0..converted.length();
                header.map(|header| header.map(|header| (header, Arc::new(converted), range)))
            }
        };
        let cause = match parsed {
            Ok(Some((header, bytes, range))) => {
                receiver.warn_if_large(peer, &header.tag, size);
                return Ok(LargeMessage::new(header, Body { bytes, range }, fingerprint, receiver));
            }
            Ok(None) => format!("{NOT_A_MESSAGE}, or it is JSON with an event that is too large"),
            Err(error) => error.to_string(),
        };
        let peer = peer.address;
        warn_throttled!(peer; %peer, "skipped an invalid value: {cause}");
        Err(Unusable::new(bytes, BadInputKind::Invalid, cause, receiver))
    }
}

/// Received bytes that become dead letters.
pub struct Unusable {
    rest: Body,
    kind: BadInputKind,
    cause: String,
}

impl Unusable {
    pub fn new(bytes: Arc<SpillBuffer>, kind: BadInputKind, cause: String, receiver: &ForwardReceiver) -> Self {
        receiver.counters.add(Count::Invalid, 1);
        Self { rest: Body { range: 0..bytes.length(), bytes }, kind, cause }
    }

    /// Stores one piece, and returns whether it was the last. Blocks.
    pub fn keep_next(&mut self, receiver: &ForwardReceiver, peer: &Peer) -> io::Result<bool> {
        let range = &mut self.rest.range;
        let piece = self.rest.bytes.read(range.start..range.end.min(range.start + PIECE_SIZE))?;
        range.start += piece.len();
        let mut invalid = BadInput::default();
        invalid.add(self.kind, EventTime::now(), &piece, &self.cause);
        receiver.keep(peer, &mut invalid, &UNTAGGED.into(), &Receipt::issue(Guarantee::Buffered).0);
        Ok(range.start == range.end)
    }
}

struct Body {
    bytes: Arc<SpillBuffer>,
    range: Range<usize>,
}

impl Body {
    fn whole(bytes: SpillBuffer) -> Self {
        Self { range: 0..bytes.length(), bytes: Arc::new(bytes) }
    }

    /// Reads `prefix` and then the body, without the first `offset` bytes of the two.
    fn reader(&self, prefix: &'static [u8], offset: usize) -> EntryReader {
        let start = self.range.start + offset.saturating_sub(prefix.len());
        Box::new(prefix[offset.min(prefix.len())..].chain(self.bytes.reader(start..self.range.end)))
    }
}

pub struct LargeMessage {
    pub tag: Tag,
    header: Header,
    /// `None` once everything is emitted.
    body: Option<Body>,
    /// `None` once the message has been classified. That waits for its first admission, so that no resend depends on a
    /// message which may still be dropped.
    fingerprint: Option<Fingerprint>,
    /// `None` until the first piece is read.
    pieces: Option<Pieces>,
    pub decompressor_permit: Option<OwnedSemaphorePermit>,
    /// The next piece starts with an event that is larger than a piece.
    pub is_at_large_event: bool,
    /// The last piece was not all valid events, so the next may become dead letters, which cause no backpressure.
    pub follows_invalid: bool,
    pub receipts: Receipts,
}

impl LargeMessage {
    fn new(mut header: Header, body: Body, fingerprint: Fingerprint, receiver: &ForwardReceiver) -> Box<Self> {
        let mut receipts = Receipts::default();
        receipts.acks.ids.extend(header.chunk.take());
        receipts.seal();
        Box::new(Self {
            tag: receiver.tag_for(&std::mem::take(&mut header.tag)),
            header,
            body: Some(body),
            fingerprint: Some(fingerprint),
            pieces: None,
            decompressor_permit: None,
            is_at_large_event: false,
            follows_invalid: false,
            receipts,
        })
    }

    /// Copies a message that arrived whole, but gives too much for one batch.
    pub fn copy_of(message: &Message<'_>, receiver: &ForwardReceiver, peer: &Peer) -> Box<Self> {
        receiver.warn_if_large(peer, message.tag, message.wire.len());
        let mut bytes = SpillBuffer::new(&receiver.budget);
        message.body().into_iter().for_each(|part| bytes.push(Block::copy_of(part)));
        Self::new(message.header(), Body::whole(bytes), peer.detector.fingerprint(message.wire), receiver)
    }

    pub fn has_begun(&self) -> bool {
        self.pieces.as_ref().is_some_and(|pieces| pieces.position() > 0)
    }

    pub fn is_finished(&self) -> bool {
        self.body.is_none()
    }

    /// A compressed message usually waits for its permit before it is checked, so that there is room to keep its entries.
    /// On a route that may be blocked for some tags only, it waits only if they turn out not to fit.
    pub fn needs_decompressor(&self, receiver: &ForwardReceiver) -> bool {
        self.header.compression.is_some()
            && self.decompressor_permit.is_none()
            && self.pieces.is_none()
            && (self.fingerprint.is_none() || !receiver.has_unpredictable_route(&self.tag))
    }

    /// The memory that it holds between pieces, apart from its body.
    pub fn capacity(&self) -> usize {
        self.pieces.as_ref().map_or(0, Pieces::capacity)
    }

    /// The bytes that the next piece works on. Decompressing and reading the spool count as work of any size.
    pub fn next_work(&self) -> usize {
        let position = self.pieces.as_ref().map_or(0, Pieces::position);
        let in_memory = self.body.as_ref().filter(|body| self.header.compression.is_none() && !body.bytes.is_spooled());
        in_memory.map_or(usize::MAX, |body| body.range.len().saturating_sub(position).clamp(1, PIECE_SIZE))
    }

    /// Emits the next piece, unless that needs a permit first. Blocks.
    pub fn emit_next(&mut self, receiver: &ForwardReceiver, peer: &Peer) -> io::Result<()> {
        if let Some(fingerprint) = self.fingerprint.take() {
            self.classify(fingerprint, peer);
            self.check_compressed(receiver)?;
        }
        let Some(body) = self.body.as_ref().filter(|_| !self.needs_decompressor(receiver)) else { return Ok(()) };
        let header = &self.header;
        let open = |offset| body.reader(header.body_prefix, offset);
        let pieces = match (&mut self.pieces, &header.compression) {
            (Some(pieces), _) => pieces,
            (none, Some(format)) => none.insert(Pieces::new(forward::decompressor(format, open(0))?, false)),
            (none, None) => none.insert(Pieces::new(open(0), header.zero_is_now)),
        };
        let max_count = (PIECE_SIZE / peer.added_length().max(1)).max(1);
        let largest_event = self.is_at_large_event.then(|| receiver.budget.account.budget.largest_event());
        let piece = pieces.next(EventTime::now(), max_count, largest_event)?;
        if pieces.is_finished() {
            self.pieces = None;
            self.body = None;
        } else if header.compression.is_none() {
            pieces.rewind(open);
        }
        self.is_at_large_event = matches!(piece, Piece::LargeEvent);
        self.follows_invalid = !matches!(&piece, Piece::Events(collector) if collector.skipped_count == 0);
        match piece {
            Piece::Events(collector) => {
                // If an event has no time, identical bytes may be a new event, so the message is not remembered.
                if collector.timeless > 0 {
                    self.receipts.acks.originals.clear();
                }
                receiver.emit(peer, &self.tag, collector, &self.receipts.stored);
            }
            Piece::Unusable { bytes, flaw, is_first } => self.keep(&bytes, flaw, is_first, receiver, peer),
            Piece::LargeEvent => {}
        }
        Ok(())
    }

    fn classify(&mut self, fingerprint: Fingerprint, peer: &Peer) {
        match self.receipts.has_ids().then(|| self.receipts.classify(&peer.detector, fingerprint, self.header.id_kind))
        {
            Some(Arrival::New(original)) => self.receipts.acks.originals.extend(original),
            Some(Arrival::Resend) => {
                tracing::debug!(tag = excerpt(self.tag.as_bytes()), peer = %peer.address, "recognised a resend");
                self.body = None;
            }
            None => {}
        }
    }

    /// Refuses a corrupt or excessive message before any event is emitted. If the entries fit in memory they replace the
    /// body, which saves decompressing them again.
    fn check_compressed(&mut self, receiver: &ForwardReceiver) -> io::Result<()> {
        let (Some(format), Some(body)) = (&self.header.compression, &self.body) else { return Ok(()) };
        let account = &receiver.budget.account;
        let allowance = if self.decompressor_permit.is_some() { account.budget.limit() / 8 } else { 0 };
        let mut entries = Some(SpillBuffer::new(&receiver.budget));
        forward::check_compressed(format, body.reader(&[], 0), receiver.params.decompression_size_limit.0, |block| {
            entries
                .take_if(|entries| entries.should_spill() && (entries.memory() > allowance || account.is_exceeded()));
            if let Some(entries) = &mut entries {
                entries.push(block);
            }
        })?;
        if let Some(entries) = entries {
            self.header.compression = None;
            self.body = Some(Body::whole(entries));
        }
        Ok(())
    }

    fn keep(&self, bytes: &[u8], flaw: Flaw, is_first: bool, receiver: &ForwardReceiver, peer: &Peer) {
        let (kind, count, cause) = match flaw {
            Flaw::TooLarge => (BadInputKind::TooLong, Count::TooLong, "it is too large for memory_limit".into()),
            Flaw::NotMsgpack => (BadInputKind::Invalid, Count::Invalid, Malformed::NotMsgpack.to_string()),
        };
        if is_first {
            let peer = peer.address;
            receiver.counters.add(count, 1);
            warn_throttled!(peer; tag = excerpt(self.tag.as_bytes()), %peer, "skipped an invalid event: {cause}");
        }
        let mut invalid = BadInput::default();
        invalid.add(kind, EventTime::now(), bytes, cause);
        receiver.keep(peer, &mut invalid, &self.tag, &self.receipts.stored);
    }
}
