//! Serves one connection: reads messages, emits one batch for each tag in a read, and acknowledges settled ones.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use indexmap::IndexMap;

use super::params::Params;
use super::resends::{Arrival, Original, ResendDetector, Resends};
use super::security::{Security, reply};
use crate::builtin::input::congestion::Congestion;
use crate::builtin::input::socket::{SenderFields, SenderLookup};
use crate::config::{self, Size};
use crate::event::{Batch, Block, Claim, EventTime, Guarantee, Outcome, Raw, Receipt, Tag};
use crate::metrics::{Count, Counters, excerpt, warn_throttled};
use crate::net::Connection;
use crate::net::forward::{Collector, Decoder, Frame, Message};
use crate::plugin::{BadInput, BadInputKind, DeadLetters, Emitter, Pressure, Setup};

/// Reading pauses while this many reads wait for their acks.
const MAX_PENDING_ACKS: usize = 64;
/// A read can decompress to a thousand times its size, so backpressure is checked after this many bytes.
const MAX_DECODED: usize = 4 << 20;
/// The most bytes that the sender's address and host name may add to one message. A larger `decompression_size_limit`
/// raises this limit.
const MAX_ADDED: Size = Size::mib(256);
/// The tag for dead letters whose own tag is unknown.
const UNTAGGED: &str = "tailfwd.untagged";

/// The state that the connections of one input share.
pub struct ForwardReceiver {
    pub params: Params,
    pub emitter: Emitter,
    counters: Counters,
    senders: SenderLookup,
    dead_letters: DeadLetters,
    pub security: Option<Security>,
    congestion: Congestion,
    resends: Resends,
}

impl ForwardReceiver {
    pub fn new(params: Params, security: Option<Security>, setup: &Setup<'_>) -> Result<Self, config::Error> {
        Ok(Self {
            emitter: setup.emitter()?,
            counters: setup.counters(),
            senders: SenderLookup::new(params.source_address_key.clone(), params.source_hostname_key.clone()),
            dead_letters: setup.dead_letters(),
            congestion: Congestion::default(),
            resends: Resends::default(),
            params,
            security,
        })
    }

    /// The tag under which a sender's events are routed.
    fn tag_for(&self, sent: &[u8]) -> Tag {
        let tag = self.params.tag.as_deref().map_or_else(|| String::from_utf8_lossy(sent), Into::into);
        match &self.params.add_tag_prefix {
            Some(prefix) => format!("{prefix}.{tag}").into(),
            None => tag.into(),
        }
    }
}

pub(super) async fn serve(receiver: Arc<ForwardReceiver>, connection: Connection) -> io::Result<()> {
    let Some(mut session) = Session::open(receiver, connection).await? else { return Ok(()) };
    let mut pending_acks = VecDeque::new();
    // After reading has ended, for whatever reason, the messages that were accepted are still acknowledged.
    let mut end = None;
    while end.is_none() || !pending_acks.is_empty() {
        tokio::select! {
            biased;
            Some(outcome) = first_outcome(&mut pending_acks) => {
                let Some(read) = pending_acks.pop_front().filter(|_| outcome == Outcome::Settled) else {
                    return Err(io::Error::other("its events could not be buffered, so they are not acknowledged"));
                };
                reply(&mut session.connection, &read.acks).await?;
            }
            received = session.receive(), if end.is_none() && pending_acks.len() < MAX_PENDING_ACKS => {
                let continues = received.and_then(|has_more| Ok(has_more && session.decode(&mut pending_acks)?));
                end = (!matches!(continues, Ok(true))).then_some(continues);
                end.iter().for_each(|end| session.keep_undecoded(end.as_ref().err()));
            }
        }
    }
    end.transpose().map(drop)
}

/// The acks for one read, and the claims that must be settled before they are sent.
struct PendingAcks {
    stored: Claim,
    originals: Vec<Original>,
    /// The claim on the originals of the resends in this read. It is separate from `stored`, so that two connections
    /// which each have a resend of the other's message do not deadlock.
    stored_before: Claim,
    acks: Vec<u8>,
}

/// Waits for the outcome of the oldest read. May be cancelled and called again.
async fn first_outcome(pending_acks: &mut VecDeque<PendingAcks>) -> Option<Outcome> {
    let oldest = pending_acks.front_mut()?;
    if oldest.stored.wait().await == Outcome::Failed {
        return Some(Outcome::Failed);
    }
    oldest.originals.drain(..).for_each(Original::confirm);
    Some(oldest.stored_before.wait().await)
}

struct Session {
    receiver: Arc<ForwardReceiver>,
    connection: Connection,
    decoder: Decoder,
    detector: ResendDetector,
    /// Looked up when the first bytes arrive, so that heartbeats, which send none, cause no lookup.
    source_fields: Option<SenderFields>,
    has_undecoded: bool,
    /// A sender that asks for acks resends whatever is not acknowledged.
    has_asked_for_ack: bool,
    /// The tags whose buffers this connection found full.
    congested: Vec<Tag>,
}

impl Session {
    /// Returns `None` if the client closed the connection before its handshake.
    async fn open(receiver: Arc<ForwardReceiver>, mut connection: Connection) -> io::Result<Option<Self>> {
        let params = &receiver.params;
        let mut received = Block::default();
        let keepalive = !params.deny_keepalive;
        let timeout = params.stall_timeout.0;
        let name = match &receiver.security {
            Some(security) => security.authenticate(&mut connection, &mut received, keepalive, timeout).await?,
            None => Some(Vec::new()),
        };
        let Some(name) = name else { return Ok(None) };
        let detector = receiver.resends.connect(connection.peer.ip(), &name);
        let mut decoder = Decoder::new(params.chunk_size_limit.0 as usize);
        let has_undecoded = !received.is_empty();
        *decoder.buffer() = received;
        Ok(Some(Self {
            receiver,
            connection,
            decoder,
            detector,
            source_fields: None,
            has_undecoded,
            has_asked_for_ack: false,
            congested: Vec::new(),
        }))
    }

    /// Returns true once there are new bytes and room for their events. May be cancelled and called again.
    async fn receive(&mut self) -> io::Result<bool> {
        while let Some(tag) = self.congested.last() {
            if !self.has_undecoded {
                // The wait may be long, so the read buffer is returned to the pool.
                let buffer = self.decoder.buffer();
                *buffer = Block::copy_of(buffer);
            }
            self.connection.pause(self.receiver.congestion.wait(tag)).await;
            self.congested.pop();
        }
        if !self.has_undecoded && !self.connection.read(self.decoder.buffer()).await? {
            return Ok(false);
        }
        self.has_undecoded = true;
        if self.source_fields.is_none() {
            self.source_fields = Some(self.receiver.senders.find_uncached(self.connection.peer.ip()).await);
        }
        if let Some(sent) = self.decoder.next_tag() {
            self.connection.pause(self.receiver.congestion.wait(&self.receiver.tag_for(sent))).await;
        }
        Ok(true)
    }

    /// Emits the complete messages, including those before an error. Returns whether to continue reading.
    fn decode(&mut self, pending_acks: &mut VecDeque<PendingAcks>) -> io::Result<bool> {
        let added = self.source_fields.as_ref().map_or(0, SenderFields::encoded_length);
        let mut decoded = DecodedMessages { now: EventTime::now(), added, ..DecodedMessages::default() };
        let (resent, stored_before) = Receipt::issue(Guarantee::Buffered);
        let gathered = self.gather(&mut decoded, &resent);
        resent.settle();
        let (receipt, stored) = Receipt::issue(Guarantee::Buffered);
        // Keeping the claim makes the buffers sync at once, so it is kept only if an ack is wanted.
        let stored = (!decoded.ids.is_empty()).then_some(stored);
        if !decoded.invalid.is_empty() {
            self.keep(&mut decoded.invalid, &UNTAGGED.into(), &receipt);
        }
        let has_messages = !(decoded.by_tag.is_empty() && decoded.ids.is_empty());
        for (sent, collector) in decoded.by_tag {
            self.emit(self.receiver.tag_for(&sent), collector, &receipt);
        }
        receipt.settle();
        if let Some(stored) = stored {
            self.has_asked_for_ack = true;
            let mut acks = Vec::new();
            decoded.ids.iter().for_each(|id| self.decoder.write_ack(Raw::new(id), &mut acks));
            pending_acks.push_back(PendingAcks { stored, originals: decoded.originals, stored_before, acks });
        }
        gathered.map(|()| !(has_messages && self.receiver.params.deny_keepalive))
    }

    fn gather(&mut self, decoded: &mut DecodedMessages, resent: &Receipt) -> io::Result<()> {
        let params = &self.receiver.params;
        let peer = self.connection.peer.ip();
        let now = Instant::now();
        while decoded.length < MAX_DECODED {
            let Some(frame) = self.decoder.next_frame()? else {
                self.has_undecoded = false;
                break;
            };
            match frame {
                Frame::Message(message) => {
                    if let Some(limit) = params.chunk_size_warn_limit.filter(|limit| message.size as u64 > limit.0) {
                        let tag = excerpt(message.tag);
                        warn_throttled!(peer; tag, %peer, %limit, size = message.size, "a message is over chunk_size_warn_limit");
                    }
                    // Events that get the same tag must stay in order.
                    let tag = if params.tag.is_some() { &[] } else { message.tag };
                    let limit = params.decompression_size_limit;
                    let arrival = message.chunk.map(|_| self.detector.classify(message.bytes, resent, now));
                    match arrival.unwrap_or(Arrival::New(None)) {
                        Arrival::New(original) => decoded.add(tag, &message, original, limit)?,
                        Arrival::Resend => tracing::debug!(tag = excerpt(message.tag), %peer, "recognised a resend"),
                    }
                    decoded.ids.extend(message.chunk.map(|id| id.bytes().into()));
                }
                Frame::Stray(value) => {
                    let flaw = "the value is not a forward message, or its tag is over 64 KiB";
                    decoded.invalid.add_value(decoded.now, value, flaw);
                    self.receiver.counters.add(Count::Invalid, 1);
                    warn_throttled!(peer; %peer, "skipped an invalid value: {flaw}");
                }
                Frame::Oversize(size) => {
                    let limit = params.chunk_size_limit;
                    self.receiver.counters.add(Count::TooLong, 1);
                    warn_throttled!(peer; %peer, %limit, size, "dropped a message that is over chunk_size_limit");
                }
            }
        }
        Ok(())
    }

    /// Keeps undecoded bytes as a dead letter, since a truncated or corrupt stream may still contain whole events.
    fn keep_undecoded(&mut self, error: Option<&io::Error>) {
        let mut undecoded = BadInput::default();
        let buffer = self.decoder.buffer();
        if self.has_asked_for_ack || buffer.trim_ascii().is_empty() {
            return;
        }
        let cause = error.map_or_else(|| "the connection ended inside a message".into(), ToString::to_string);
        undecoded.add(BadInputKind::Unfinished, EventTime::now(), buffer, cause);
        self.receiver.counters.add(Count::Invalid, 1);
        self.keep(&mut undecoded, &UNTAGGED.into(), &Receipt::issue(Guarantee::Buffered).0);
    }

    /// Invalid input causes no backpressure: when the dead letters reach their limit, the oldest are deleted.
    fn keep(&self, invalid: &mut BadInput, tag: &Tag, receipt: &Receipt) {
        let peer = self.connection.peer.ip();
        self.receiver.dead_letters.keep(invalid, (tag, Some(("peer", &peer))), receipt, &mut Pressure::default());
    }

    fn emit(&mut self, tag: Tag, collector: Collector, receipt: &Receipt) {
        if let Some((_, flaw)) = collector.skipped.first() {
            let peer = self.connection.peer.ip();
            let count = collector.skipped_count;
            self.receiver.counters.add(Count::Invalid, count);
            warn_throttled!(peer, count = count; tag = excerpt(tag.as_bytes()), %peer, "skipped an invalid event: {flaw}");
            let mut invalid = BadInput::default();
            let now = EventTime::now();
            collector.skipped.iter().for_each(|(entry, flaw)| invalid.add_value(now, entry, flaw));
            self.keep(&mut invalid, &tag, receipt);
        }
        let mut entries = collector.into_entries();
        if entries.is_empty() {
            return;
        }
        if let Some(sender) = self.source_fields.as_ref().filter(|sender| !sender.is_empty()) {
            entries = entries.with_fields(&Vec::from_iter(sender.fields()));
        }
        let batch = Batch { tag: Arc::clone(&tag), entries, receipt: receipt.split() };
        if self.receiver.congestion.note(&tag, self.receiver.emitter.emit(batch)) {
            self.congested.push(tag);
        }
    }
}

/// The messages of one read.
#[derive(Default)]
struct DecodedMessages {
    now: EventTime,
    /// The bytes that the source fields will add to each event.
    added: usize,
    /// The size of all entries, including the source fields.
    length: usize,
    /// The entries of each tag, in the order in which the tags first occurred.
    by_tag: IndexMap<Vec<u8>, Collector>,
    /// The index in `by_tag` of the last message's tag, which the next message most likely has too.
    last: usize,
    /// The encoded chunk ids to acknowledge.
    ids: Vec<Vec<u8>>,
    originals: Vec<Original>,
    invalid: BadInput,
}

impl DecodedMessages {
    #[inline]
    fn add(&mut self, tag: &[u8], message: &Message<'_>, original: Option<Original>, limit: Size) -> io::Result<()> {
        if self.by_tag.get_index(self.last).is_none_or(|(last, _)| last != tag) {
            let known = self.by_tag.get_index_of(tag);
            self.last = known.unwrap_or_else(|| self.by_tag.insert_full(tag.into(), Collector::new(self.now)).0);
        }
        let collector = &mut self.by_tag[self.last];
        let length = collector.length();
        let count = collector.count();
        let timeless = collector.timeless;
        collector.add(message, limit.0)?;
        let added = (collector.count() - count) * self.added;
        let max_added = Size(limit.0.max(MAX_ADDED.0));
        if added as u64 > max_added.0 {
            collector.truncate(length, count);
            let message = format!("the sender's address or name would add over {max_added} to a message");
            return Err(io::Error::other(message));
        }
        self.length += collector.length() - length + added;
        // If an event has no time, identical bytes may be a new event, so the message is not remembered.
        self.originals.extend(original.filter(|_| collector.timeless == timeless));
        Ok(())
    }
}
