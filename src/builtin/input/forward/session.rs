//! One sender's connection: reads, emits a batch for each tag of a read, and acknowledges what is safe.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use super::params::Params;
use super::resends::{Arrival, Original, Resends, Sender};
use super::security::{Security, reply};
use crate::builtin::input::congestion::Congestion;
use crate::config::Size;
use crate::event::{Batch, Block, Claim, EventTime, Guarantee, Outcome, Raw, Receipt, Tag, encode};
use crate::metrics::{self, Count, excerpt, warn_throttled};
use crate::net::forward::{Collector, Decoder, Frame, Message};
use crate::net::{self, Connection};
use crate::plugin::{DeadLetters, Emitter, Flaw, Pressure, Unusable};

/// Reading pauses while this many reads wait for their acks.
const MAX_UNANSWERED: usize = 64;
/// One read can unpack to a thousand times its size, so past this many bytes the buffers get their say first.
const MAX_HAUL: usize = 4 << 20;
/// What the fields that name the sender may add to one message, unless `decompression_size_limit` is more.
const MAX_ADDED: Size = Size::mib(256);
/// The tag of dead letters that have none.
const UNTAGGED: &str = "tailfwd.untagged";

/// What the connections of one input share.
pub struct Receiver {
    pub params: Params,
    emitter: Emitter,
    dead_letters: DeadLetters,
    pub security: Option<Security>,
    congestion: Congestion,
    resends: Resends,
}

impl Receiver {
    pub fn new(params: Params, security: Option<Security>, emitter: Emitter, dead_letters: DeadLetters) -> Self {
        Self { params, emitter, dead_letters, security, congestion: Congestion::default(), resends: Resends::default() }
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

pub(super) async fn serve(receiver: Arc<Receiver>, connection: Connection) -> io::Result<()> {
    let Some(mut session) = Session::open(receiver, connection).await? else { return Ok(()) };
    let mut unanswered = VecDeque::new();
    // Once reading is over, for whatever reason, what was taken is still acknowledged.
    let mut end = None;
    while end.is_none() || !unanswered.is_empty() {
        tokio::select! {
            biased;
            Some(outcome) = first_outcome(&mut unanswered) => {
                let Some(Answer { acks, .. }) = unanswered.pop_front().filter(|_| outcome == Outcome::Settled) else {
                    return Err(io::Error::other("its events could not be buffered, so they are not acknowledged"));
                };
                reply(&mut session.connection, &acks).await?;
            }
            received = session.receive(), if end.is_none() && unanswered.len() < MAX_UNANSWERED => {
                let goes_on = received.and_then(|has_more| Ok(has_more && session.decode(&mut unanswered)?));
                end = (!matches!(goes_on, Ok(true))).then_some(goes_on);
                end.iter().for_each(|end| session.keep_remains(end.as_ref().err()));
            }
        }
    }
    end.transpose().map(drop)
}

/// The acks for one read, and what they wait for.
struct Answer {
    stored: Claim,
    originals: Vec<Original>,
    /// On the originals of the resends in this read. It is apart from `stored`, so that two connections which each
    /// have a resend of the other's message do not wait for each other.
    stored_before: Claim,
    acks: Vec<u8>,
}

/// May be cancelled and called again.
async fn first_outcome(unanswered: &mut VecDeque<Answer>) -> Option<Outcome> {
    let answer = unanswered.front_mut()?;
    if answer.stored.wait().await == Outcome::Failed {
        return Some(Outcome::Failed);
    }
    answer.originals.drain(..).for_each(Original::confirm);
    Some(answer.stored_before.wait().await)
}

struct Session {
    receiver: Arc<Receiver>,
    connection: Connection,
    decoder: Decoder,
    sender: Sender,
    /// The encoded keys and values that name the sender. Found with the first bytes, since heartbeats send none.
    source_fields: Option<Vec<(Vec<u8>, Vec<u8>)>>,
    has_undecoded: bool,
    /// Then it sends again what is not acknowledged.
    has_asked_for_ack: bool,
    /// The tags whose buffers this connection found full.
    congested: Vec<Tag>,
}

impl Session {
    /// `None` if the client left before its handshake.
    async fn open(receiver: Arc<Receiver>, mut connection: Connection) -> io::Result<Option<Self>> {
        let (params, mut received) = (&receiver.params, Block::default());
        let name = match &receiver.security {
            Some(security) => {
                security.admit(&mut connection, &mut received, !params.deny_keepalive, params.stall_timeout.0).await?
            }
            None => Some(Vec::new()),
        };
        let Some(name) = name else { return Ok(None) };
        let sender = receiver.resends.connect(connection.peer.ip(), &name);
        let (mut decoder, has_undecoded) = (Decoder::new(params.chunk_size_limit.0 as usize), !received.is_empty());
        *decoder.buffer() = received;
        let congested = Vec::new();
        Ok(Some(Self {
            receiver,
            connection,
            decoder,
            sender,
            source_fields: None,
            has_undecoded,
            has_asked_for_ack: false,
            congested,
        }))
    }

    /// Returns true once there are new bytes and room for their events. May be cancelled and called again.
    async fn receive(&mut self) -> io::Result<bool> {
        while let Some(tag) = self.congested.last() {
            if !self.has_undecoded {
                // The wait may be long, so the read buffer goes back to the pool.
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
            self.source_fields = Some(self.find_source_fields().await);
        }
        if let Some(sent) = self.decoder.next_tag() {
            self.connection.pause(self.receiver.congestion.wait(&self.receiver.tag_for(sent))).await;
        }
        Ok(true)
    }

    async fn find_source_fields(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let (params, address, mut fields) = (&self.receiver.params, self.connection.peer.ip(), Vec::new());
        if let Some(key) = &params.source_address_key
            && params.source_hostname_key.as_ref() != Some(key)
        {
            fields.push((encode::encoded_str(key), encode::encoded_str(&address.to_string())));
        }
        if let Some(key) = &params.source_hostname_key {
            fields.push((encode::encoded_str(key), encode::encoded_str(&net::host_name_of(address).await)));
        }
        fields
    }

    /// Emits the messages that are whole, also those before an error. Returns whether to read on.
    fn decode(&mut self, unanswered: &mut VecDeque<Answer>) -> io::Result<bool> {
        let added = self.source_fields.iter().flatten().map(|(key, value)| key.len() + value.len()).sum();
        let mut haul = Haul { now: EventTime::now(), added, ..Haul::default() };
        let (resent, stored_before) = Receipt::issue(Guarantee::Buffered);
        let gathered = self.gather(&mut haul, &resent);
        resent.settle();
        let (receipt, stored) = Receipt::issue(Guarantee::Buffered);
        // A claim that is kept has the buffers sync at once.
        let stored = (!haul.ids.is_empty()).then_some(stored);
        if !haul.strays.is_empty() {
            self.keep(&mut haul.strays, &UNTAGGED.into(), &receipt);
        }
        let has_messages = !(haul.by_tag.is_empty() && haul.ids.is_empty());
        for (sent, collector) in haul.by_tag {
            self.emit(self.receiver.tag_for(&sent), collector, &receipt);
        }
        receipt.settle();
        if let Some(stored) = stored {
            self.has_asked_for_ack = true;
            let mut acks = Vec::new();
            haul.ids.iter().for_each(|id| self.decoder.write_ack(Raw::new(id), &mut acks));
            unanswered.push_back(Answer { stored, originals: haul.originals, stored_before, acks });
        }
        gathered.map(|()| !(has_messages && self.receiver.params.deny_keepalive))
    }

    fn gather(&mut self, haul: &mut Haul, resent: &Receipt) -> io::Result<()> {
        let (params, peer, now) = (&self.receiver.params, self.connection.peer.ip(), Instant::now());
        while haul.length < MAX_HAUL {
            let Some(frame) = self.decoder.next_frame()? else {
                self.has_undecoded = false;
                break;
            };
            match frame {
                Frame::Message(message) => {
                    if let Some(limit) = params.chunk_size_warn_limit.filter(|limit| message.size as u64 > limit.0) {
                        let (tag, size) = (excerpt(message.tag), message.size);
                        warn_throttled!(peer; tag, %peer, %limit, size, "a message is over chunk_size_warn_limit");
                    }
                    // Events that get the same tag must stay in order.
                    let tag = if params.tag.is_some() { &[] } else { message.tag };
                    let arrival = message.chunk.map(|_| self.sender.classify(message.bytes, resent, now));
                    match arrival.unwrap_or(Arrival::New(None)) {
                        Arrival::New(original) => haul.add(tag, &message, original, params.decompression_size_limit)?,
                        Arrival::Resend => tracing::debug!(tag = excerpt(message.tag), %peer, "recognised a resend"),
                    }
                    haul.ids.extend(message.chunk.map(|id| id.bytes().into()));
                }
                Frame::Stray(value) => {
                    haul.strays.add_value(
                        haul.now,
                        value,
                        "it is no message of tag and events, or its tag is over 64 KiB",
                    );
                    metrics::count(Count::Invalid, 1);
                    warn_throttled!(peer; %peer, "skipped a value that is no message of tag and events, or whose tag is over 64 KiB");
                }
                Frame::Oversize(size) => {
                    let limit = params.chunk_size_limit;
                    metrics::count(Count::TooLong, 1);
                    warn_throttled!(peer; %peer, %limit, size, "dropped a message that is over chunk_size_limit");
                }
            }
        }
        Ok(())
    }

    /// A message that breaks off may hold whole events, and valid messages may follow a bad byte.
    fn keep_remains(&mut self, error: Option<&io::Error>) {
        let (mut remains, buffer) = (Unusable::default(), self.decoder.buffer());
        if self.has_asked_for_ack || buffer.trim_ascii().is_empty() {
            return;
        }
        let cause = error.map_or_else(|| "the connection ended inside a message".into(), ToString::to_string);
        remains.add(Flaw::Unfinished, EventTime::now(), buffer, cause);
        metrics::count(Count::Invalid, 1);
        self.keep(&mut remains, &UNTAGGED.into(), &Receipt::issue(Guarantee::Buffered).0);
    }

    /// Invalid input never pauses a connection: past their limit, the oldest dead letters go.
    fn keep(&self, invalid: &mut Unusable, tag: &Tag, receipt: &Receipt) {
        let peer = self.connection.peer.ip();
        self.receiver.dead_letters.keep(invalid, (tag, Some(("peer", &peer))), receipt, &mut Pressure::default());
    }

    fn emit(&mut self, tag: Tag, collector: Collector, receipt: &Receipt) {
        if let Some((_, flaw)) = collector.skipped.first() {
            let (shown, peer, count) = (excerpt(tag.as_bytes()), self.connection.peer.ip(), collector.skipped_count);
            metrics::count(Count::Invalid, count);
            warn_throttled!(peer, count = count; tag = shown, %peer, "skipped an invalid event: {flaw}");
            let (mut invalid, now) = (Unusable::default(), EventTime::now());
            collector.skipped.iter().for_each(|(entry, flaw)| invalid.add_value(now, entry, flaw));
            self.keep(&mut invalid, &tag, receipt);
        }
        let mut entries = collector.into_entries();
        if entries.is_empty() {
            return;
        }
        if let Some(fields @ [_, ..]) = self.source_fields.as_deref() {
            let fields: Vec<_> = fields.iter().map(|(key, value)| (Raw::new(key), Raw::new(value))).collect();
            entries = entries.with_fields(&fields);
        }
        let batch = Batch { tag: Arc::clone(&tag), entries, receipt: receipt.split() };
        let mut pressure = self.receiver.emitter.emit(batch);
        if pressure.poll(Waker::noop()).is_pending() {
            self.receiver.congestion.note(Arc::clone(&tag), pressure);
            self.congested.push(tag);
        }
    }
}

/// The messages of one read.
#[derive(Default)]
struct Haul {
    now: EventTime,
    /// The bytes that the source fields will add to each event.
    added: usize,
    /// The bytes of the entries, with those.
    length: usize,
    /// In the order in which the tags first came.
    by_tag: Vec<(Vec<u8>, Collector)>,
    places: HashMap<Vec<u8>, usize>,
    /// The place of the last message's tag, which the next one most likely has too.
    last: usize,
    /// The encoded ids that want an ack.
    ids: Vec<Vec<u8>>,
    originals: Vec<Original>,
    strays: Unusable,
}

impl Haul {
    #[inline]
    fn add(&mut self, tag: &[u8], message: &Message<'_>, original: Option<Original>, limit: Size) -> io::Result<()> {
        if self.by_tag.get(self.last).is_none_or(|(last, _)| last != tag) {
            self.last = self.places.get(tag).copied().unwrap_or_else(|| {
                self.places.insert(tag.into(), self.by_tag.len());
                self.by_tag.push((tag.into(), Collector::new(self.now)));
                self.by_tag.len() - 1
            });
        }
        let collector = &mut self.by_tag[self.last].1;
        let (length, count, timeless) = (collector.length(), collector.count(), collector.timeless);
        collector.add(message, limit.0)?;
        let (added, most_added) = ((collector.count() - count) * self.added, Size(limit.0.max(MAX_ADDED.0)));
        if added as u64 > most_added.0 {
            collector.take_back(length, count);
            return Err(io::Error::other(format!(
                "the sender's address or name would add over {most_added} to a message"
            )));
        }
        self.length += collector.length() - length + added;
        // Without a time, the same bytes may well be another event.
        self.originals.extend(original.filter(|_| collector.timeless == timeless));
        Ok(())
    }
}
