//! Serves one connection: emits its messages in order, one admitted batch at a time, and acknowledges settled ones.

use std::collections::VecDeque;
use std::future::pending;
use std::io;
use std::sync::Arc;

use super::acks::{PendingAcks, first_outcome};
use super::batches::Batches;
use super::client::{Client, Retention};
use super::large::LargeMessage;
use super::reader::{MessageReader, Work};
use super::receiver::{ForwardReceiver, Peer};
use crate::event::{Block, Outcome, Raw};
use crate::metrics::senders::ClaimedHostname;
use crate::net::forward::{Outline, PIECE_SIZE};
use crate::net::{self, Connection, Eviction, Waited};

/// Reading pauses while this many reads wait for their acks.
const MAX_PENDING_ACKS: usize = 64;

pub(super) fn serve(receiver: Arc<ForwardReceiver>, connection: Connection) -> impl Future<Output = io::Result<()>> {
    // Thousands of sessions may wait at once, so the handshake's large future is not a part of theirs.
    let opening = Box::pin(Session::open(receiver, connection));
    async move {
        let Some(mut session) = opening.await? else { return Ok(()) };
        session.run().await
    }
}

struct Session {
    receiver: Arc<ForwardReceiver>,
    client: Client,
    work: VecDeque<Work>,
    /// Why reading has ended. The messages that are complete by then are still emitted and acknowledged.
    end: Option<io::Result<()>>,
}

impl Session {
    /// Returns `None` if the client closed the connection before its handshake.
    async fn open(receiver: Arc<ForwardReceiver>, mut connection: Connection) -> io::Result<Option<Box<Self>>> {
        let params = &receiver.params;
        let mut received = Block::default();
        let keepalive = !params.deny_keepalive;
        let timeout = params.stall_timeout.0;
        let name = match &receiver.security {
            Some(security) => security.authenticate(&mut connection, &mut received, keepalive, timeout).await?,
            None => Some(Vec::new()),
        };
        let Some(name) = name else { return Ok(None) };
        let address = connection.peer.ip();
        let peer = Peer {
            address,
            hostname: ClaimedHostname::new(&name),
            detector: receiver.resends.connect(address, &name),
            fields: None,
            has_closed_without_room: false,
        };
        let reader = MessageReader::new(params.chunk_size_limit.0 as usize, received);
        let client = Client { connection, reader, peer };
        Ok(Some(Box::new(Self { receiver, client, work: VecDeque::new(), end: None })))
    }

    async fn run(&mut self) -> io::Result<()> {
        let mut pending_acks = VecDeque::new();
        while self.end.is_none() || !self.work.is_empty() || !pending_acks.is_empty() {
            let may_read = self.end.is_none() && pending_acks.len() < MAX_PENDING_ACKS;
            let outcome = tokio::select! {
                biased;
                Some(outcome) = first_outcome(&mut pending_acks) => outcome,
                acks = self.step(may_read) => {
                    pending_acks.extend(acks);
                    continue;
                }
            };
            let acks = pending_acks.pop_front().filter(|_| outcome == Outcome::Settled);
            Box::pin(self.answer(acks)).await;
        }
        let end = self.end.take().unwrap_or(Ok(()));
        if end.is_err() && self.client.reader.has_asked_for_ack {
            Box::pin(self.client.connection.abort()).await;
        }
        end
    }

    /// Sends the acks, or closes the socket if their messages have failed.
    async fn answer(&mut self, acks: Option<PendingAcks>) {
        let mut bytes = Vec::new();
        let answered = match acks {
            Some(acks) => {
                acks.ids.iter().for_each(|id| self.client.reader.decoder.write_ack(Raw::new(id), &mut bytes));
                match self.client.connection.write(&bytes).await {
                    // The data that was already sent must still be read.
                    Err(error) if net::is_hang_up(&error) => return self.client.peer.detector.note_disconnected(),
                    written => written,
                }
            }
            None => Err(io::Error::other("its events could not be buffered, so they are not acknowledged")),
        };
        if answered.is_err() {
            self.end_reading(answered);
            self.client.connection.abort().await;
        }
    }

    fn end_reading(&mut self, end: io::Result<()>) {
        let Client { reader, peer, .. } = &mut self.client;
        if end.as_ref().is_err_and(net::is_hang_up) {
            peer.detector.note_disconnected();
        }
        self.work.extend(reader.take_undecoded(end.as_ref().err(), &self.receiver, peer));
        if !matches!(self.end, Some(Err(_))) {
            self.end = Some(end);
        }
    }

    /// Reads once, or emits one batch. Returns the acks of the messages that this has finished. May be cancelled and
    /// called again.
    async fn step(&mut self, may_read: bool) -> Option<PendingAcks> {
        if !self.work.is_empty() {
            return Box::pin(self.work_once()).await.unwrap_or_else(|error| {
                self.work.pop_front();
                // A later message must not overtake the resend of this one.
                self.work.retain(|later| !matches!(later, Work::Large(message) if message.receipts.has_ids()));
                self.end_reading(Err(error));
                None
            });
        }
        let Client { connection, reader, peer, .. } = &mut self.client;
        if may_read {
            match Box::pin(reader.receive(connection, &self.receiver, peer, &mut self.work)).await {
                Ok(true) => {}
                end => self.end_reading(end.map(drop)),
            }
            return None;
        }
        // Acks may wait for as long as a buffer is full, as those of a resend do for its original.
        connection.set_held(reader.shrink());
        let eviction = if self.end.is_some() { Eviction::Reset } else { Eviction::Park };
        if let Waited::Shutdown = Box::pin(connection.wait(pending::<()>(), eviction)).await {
            pending::<()>().await;
        }
        None
    }

    /// After an error the first item of `work` must be dropped.
    async fn work_once(&mut self) -> io::Result<Option<PendingAcks>> {
        let Self { receiver, client, work, .. } = self;
        let is_finished = match work.front_mut() {
            Some(Work::Batches(batches)) => emit_batch(batches, receiver, client).await?,
            Some(Work::Large(message)) => Box::pin(emit_piece(message, receiver, client)).await?,
            Some(Work::Unparsed(..)) => {
                Box::pin(parse_first(work, receiver, client)).await;
                false
            }
            Some(Work::Unusable(bytes)) => {
                let _turn = Box::pin(receiver.wait_for_memory()).await;
                client.connection.note_progress();
                Box::pin(receiver.budget.run_blocking(|| bytes.keep_next(receiver, &client.peer))).await?
            }
            None => false,
        };
        Ok(match work.pop_front_if(|_| is_finished) {
            Some(Work::Batches(batches)) => batches.receipts.finish(),
            Some(Work::Large(message)) => message.receipts.finish(),
            _ => None,
        })
    }
}

/// Returns whether it was the last batch.
async fn emit_batch(batches: &mut Batches, receiver: &ForwardReceiver, client: &mut Client) -> io::Result<bool> {
    if let Some((tag, bytes)) = batches.peek(receiver) {
        let retention = Retention::of(batches.will_be_resent(), batches.has_begun);
        let admitted = client.admit(receiver, (&tag, bytes), retention, || batches.capacity()).await?;
        admitted.run(|| batches.emit_next(&tag, receiver, &client.peer));
    }
    Ok(batches.is_finished())
}

/// Returns whether it was the last piece.
async fn emit_piece(message: &mut LargeMessage, receiver: &ForwardReceiver, client: &mut Client) -> io::Result<bool> {
    let tag = &message.tag.clone();
    let retention = Retention::of(message.receipts.has_ids(), message.has_begun());
    let capacity = message.capacity();
    let held = || capacity;
    client.reader.has_asked_for_ack |= message.receipts.has_ids();
    if retention == Retention::Drop && client.connection.is_shutting_down() && receiver.admission.is_full(tag) {
        return Err(io::Error::other("the agent stops while the buffer is full, so its sender must resend"));
    }
    if message.follows_invalid {
        drop(receiver.wait_for_memory().await);
    }
    if message.has_begun() {
        // Other tags of an unpredictable route may lead to buffers that have room, and need the permit.
        message
            .decompressor_permit
            .take_if(|_| receiver.has_unpredictable_route(tag) && receiver.admission.is_full(tag));
    } else if message.needs_decompressor(receiver) {
        message.decompressor_permit = match client.wait(receiver.decompressor_permit(tag), retention, held).await? {
            Some(permit) => permit,
            None => receiver.decompressor_permit(tag).await,
        };
    }
    let (admitted, _large_event_permit) = if !message.is_at_large_event {
        (client.admit(receiver, (tag, message.next_work()), retention, held).await?, None)
    } else if let Some(admitted) = client.wait(receiver.admit_large_event(tag, false), retention, held).await? {
        admitted
    } else {
        let _turn = receiver.wait_for_memory().await;
        receiver.admit_large_event(tag, true).await
    };
    admitted.run(|| message.emit_next(receiver, &client.peer))?;
    Ok(message.is_finished())
}

/// Replaces a `Work::Unparsed` by its message, or by dead letters.
async fn parse_first(work: &mut VecDeque<Work>, receiver: &ForwardReceiver, client: &mut Client) {
    client.connection.set_held(client.reader.shrink());
    let Some(Work::Unparsed(incoming, outline)) = work.front() else { return };
    let is_json = matches!(outline, Outline::Json);
    let blocks = is_json || incoming.bytes.is_spooled();
    // Any event of a JSON message may be large, and that shows only while it is converted.
    let may_have_large_event = is_json && incoming.bytes.length() > 2 * PIECE_SIZE;
    let _permit = if may_have_large_event { receiver.budget.account.budget.oversize_permit().await } else { None };
    let mut parse = || {
        if let Some(Work::Unparsed(incoming, outline)) = work.pop_front() {
            work.push_front(incoming.parse(outline, receiver, &client.peer).map_or_else(Work::Unusable, Work::Large));
        }
    };
    if blocks { receiver.budget.run_blocking(parse).await } else { parse() }
}
