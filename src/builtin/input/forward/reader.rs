//! Reads one connection, and turns what has arrived into work for its session.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use futures_util::future::poll_immediate;

use super::batches::Batches;
use super::large::{Incoming, LargeMessage, Unusable};
use super::receiver::{ForwardReceiver, Peer};
use crate::event::Block;
use crate::metrics::{Count, warn_throttled};
use crate::net::forward::{Decoder, Frame, Message, Outline};
use crate::net::{Connection, Eviction};
use crate::plugin::BadInputKind;

/// The start of a message leaves the read buffer when it is this long, or `MIN_SPILLED` if memory is scarce.
const MIN_MOVED: usize = 192 << 10;
const MIN_SPILLED: usize = 2 << 10;
/// The most bytes that the sender's address and host name may add to the batches of one read.
const MAX_ADDED: usize = 2 << 20;
/// The size of the entry `[1, {}]`.
const SMALLEST_ENTRY: usize = 3;

/// Received data that is not emitted yet.
pub enum Work {
    Batches(Box<Batches>),
    /// A complete value that did not stay in the decoder.
    Unparsed(Box<Incoming>, Outline),
    Large(Box<LargeMessage>),
    Unusable(Unusable),
}

pub struct MessageReader {
    pub decoder: Decoder,
    incoming: Option<Box<Incoming>>,
    has_undecoded: bool,
    /// The next message has waited for its route, or may not wait any longer.
    has_waited: bool,
    has_had_message: bool,
    /// A sender that asks for acks resends whatever is not acknowledged.
    pub has_asked_for_ack: bool,
}

impl MessageReader {
    /// `received` is what followed the handshake.
    pub fn new(size_limit: usize, received: Block) -> Self {
        let mut decoder = Decoder::new(size_limit);
        let has_undecoded = !received.is_empty();
        *decoder.buffer() = received;
        Self {
            decoder,
            incoming: None,
            has_undecoded,
            has_waited: false,
            has_had_message: false,
            has_asked_for_ack: false,
        }
    }

    /// Adds the complete messages of one read to `work`, including those before an error. Returns whether to continue
    /// reading. May be cancelled and called again.
    pub async fn receive(
        &mut self,
        connection: &mut Connection,
        receiver: &ForwardReceiver,
        peer: &mut Peer,
        work: &mut VecDeque<Work>,
    ) -> io::Result<bool> {
        if !self.has_undecoded {
            if self.has_had_message && receiver.params.deny_keepalive {
                return Ok(false);
            }
            // A sender without acks feels backpressure only while its message is not read.
            self.wait_for_route(connection, receiver, peer, false).await;
            self.move_scanned(receiver, peer);
            if !self.read(connection, receiver).await? {
                return Ok(false);
            }
            self.has_undecoded = true;
        }
        if peer.fields.is_none() {
            peer.fields = Some(Box::pin(receiver.senders.find_uncached(peer.address)).await);
        }
        self.wait_for_route(connection, receiver, peer, true).await;
        let mut batches = Batches::new();
        let large = self.decode(&mut batches, receiver, peer);
        batches.seal(receiver, peer);
        self.has_asked_for_ack |= batches.receipts.has_ids();
        let earlier = work.len();
        if batches.has_messages() {
            work.push_back(Work::Batches(batches));
        } else {
            batches.receipts.finish();
        }
        work.extend(large?);
        if work.len() > earlier {
            self.has_had_message = true;
            self.has_waited = false;
        }
        Ok(true)
    }

    /// Waits until the route of the next message has room. An eviction ends the wait, since only the end of a message
    /// shows whether its sender would resend it.
    async fn wait_for_route(
        &mut self,
        connection: &mut Connection,
        receiver: &ForwardReceiver,
        peer: &Peer,
        only_if_full: bool,
    ) {
        let Some(sent) = self.decoder.next_tag().filter(|_| !self.has_waited && !peer.has_closed_without_room) else {
            return;
        };
        let tag = receiver.tag_for(sent);
        if only_if_full && !receiver.admission.is_full(&tag) {
            return;
        }
        let mut room = Box::pin(receiver.admission.admit(&tag, 0));
        if poll_immediate(&mut room).await.is_none() {
            connection.set_held(self.shrink());
            connection.wait(room, Eviction::Interrupt).await;
        }
        self.has_waited = true;
    }

    /// Returns the read buffer to the pool before a wait that may be long. Returns the capacity that is left.
    pub fn shrink(&mut self) -> usize {
        let buffer = self.decoder.buffer();
        if buffer.len() < buffer.capacity() / 2 {
            *buffer = Block::copy_of(buffer);
        }
        buffer.capacity()
    }

    async fn read(&mut self, connection: &mut Connection, receiver: &ForwardReceiver) -> io::Result<bool> {
        let Some(incoming) = &mut self.incoming else { return connection.read(self.decoder.buffer()).await };
        if incoming.bytes.should_spill() {
            connection.set_held(self.decoder.buffer().capacity());
            receiver.budget.run_blocking(|| spill(incoming, &mut self.decoder, connection)).await;
        }
        connection.read_rest(self.decoder.buffer(), &incoming.bytes).await
    }

    /// Decodes up to the first message that is emitted in pieces, and returns that.
    fn decode(&mut self, batches: &mut Batches, receiver: &ForwardReceiver, peer: &Peer) -> io::Result<Option<Work>> {
        let added_length = peer.added_length();
        let most_added = |message: &Message<'_>| (message.wire.len() / SMALLEST_ENTRY).saturating_mul(added_length);
        let mut added = 0;
        while added < MAX_ADDED {
            match self.decoder.next_frame()? {
                Some(Frame::Message(message))
                    if message.compression().is_some() || most_added(&message) > MAX_ADDED =>
                {
                    return Ok(Some(Work::Large(LargeMessage::copy_of(&message, receiver, peer))));
                }
                Some(Frame::Message(message)) => {
                    added += most_added(&message);
                    batches.add(&message, receiver, peer);
                }
                Some(Frame::End(bytes, outline)) => {
                    let mut incoming = self.incoming.take().unwrap_or_else(|| Incoming::new(receiver, peer));
                    incoming.push(Block::copy_of(bytes));
                    return Ok(Some(Work::Unparsed(incoming, outline)));
                }
                Some(Frame::Stray(value)) => batches.add_stray(value, receiver, peer),
                Some(Frame::Oversize(size)) => {
                    let limit = receiver.params.chunk_size_limit;
                    let peer = peer.address;
                    self.incoming = None;
                    receiver.counters.add(Count::TooLong, 1);
                    warn_throttled!(peer; %peer, %limit, size, "dropped a message that is over chunk_size_limit");
                }
                None => {
                    self.has_undecoded = false;
                    break;
                }
            }
        }
        Ok(None)
    }

    /// Moves the start of an unfinished message out of the read buffer, which therefore never grows.
    fn move_scanned(&mut self, receiver: &ForwardReceiver, peer: &Peer) {
        let length = self.decoder.buffer().len();
        if length >= MIN_MOVED || length >= MIN_SPILLED && receiver.budget.account.should_spill() {
            let scanned = self.decoder.take_scanned();
            if !scanned.is_empty() {
                self.incoming.get_or_insert_with(|| Incoming::new(receiver, peer)).push(scanned);
            }
        }
    }

    /// Returns the undecoded bytes for the dead letters, since a truncated or corrupt stream may still contain whole
    /// events.
    pub fn take_undecoded(
        &mut self,
        error: Option<&io::Error>,
        receiver: &ForwardReceiver,
        peer: &Peer,
    ) -> Option<Work> {
        let buffer = std::mem::take(self.decoder.buffer());
        let incoming = self.incoming.take();
        if self.has_asked_for_ack || incoming.is_none() && buffer.trim_ascii().is_empty() {
            return None;
        }
        let mut bytes = incoming.unwrap_or_else(|| Incoming::new(receiver, peer)).bytes;
        bytes.push(buffer);
        let cause = error.map_or_else(|| "the connection ended inside a message".into(), ToString::to_string);
        Some(Work::Unusable(Unusable::new(Arc::new(bytes), BadInputKind::Unfinished, cause, receiver)))
    }
}

/// Blocks. Reads are small while memory is scarce, so this also moves what has arrived since straight to the spool.
fn spill(incoming: &mut Incoming, decoder: &mut Decoder, connection: &mut Connection) {
    incoming.bytes.spill();
    if incoming.bytes.memory() == 0 {
        // The last byte is left for a read, after which the decoder notices the end of the message.
        let limit = decoder.declared_bytes().saturating_sub(1);
        connection.read_arrived(decoder.buffer(), limit);
        incoming.push(decoder.take_scanned());
        incoming.bytes.spill();
    }
}
