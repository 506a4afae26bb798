//! Takes the events of a request into the pipeline: receives the body, decodes all of it, and then emits it in pieces.
//!
//! A request that is refused emits nothing. Once its first piece is emitted, it waits for room however long that takes,
//! since an error would make the client send that piece again.

use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use hyper::body::{Body as _, Incoming};
use hyper::http::request::Parts;
use tokio::sync::{OwnedSemaphorePermit, watch};

use super::body::{Body, BodyLimits, SMALL_BODY};
use super::error::{DecodeError, HttpError};
use super::pieces::{Piece, RequestEvents, SMALL_EVENTS};
use super::storage::{MAX_IN_MEMORY, Storage};
use super::window::Allowance;
use crate::builtin::input::admission::{Admission, Admitted};
use crate::builtin::input::senders::sender_table;
use crate::config::{self, Size};
use crate::event::{Batch, Block, Claim, Guarantee, Outcome, Receipt, Tag};
use crate::metrics::senders::SenderTable;
use crate::plugin::{DeadLetters, Emitter, Pressure, READY_POLL_INTERVAL, Setup};
use crate::resources::Forks;

/// Requests of more than this size are decoded in a queue of their own, so that they do not delay smaller ones.
const LARGE_REQUEST: usize = 1 << 20;

pub struct ReceivedRequest<'a> {
    pub tag: &'a Tag,
    pub head: &'a Parts,
    pub body: Body,
    /// An encoded map of fields for every record.
    pub added: Option<Vec<u8>>,
}

/// Makes the events of a request.
pub trait Decode: Send {
    /// `None` if the decoder keeps state, and so must see one request at a time.
    fn fork(&self) -> Option<Box<dyn Decode>>;

    /// Emits nothing, so it can be called again with a larger allowance.
    fn decode(
        &mut self,
        request: &ReceivedRequest<'_>,
        storage: &Storage,
        allowance: Allowance,
    ) -> Result<RequestEvents, DecodeError>;
}

pub struct Intake {
    pub storage: Arc<Storage>,
    limits: BodyLimits,
    timeout: Duration,
    decoders: Forks<Box<dyn Decode>>,
    admission: Admission,
    emitter: Emitter,
    rejects: Emitter,
    dead_letters: DeadLetters,
    sender_table: Arc<SenderTable>,
    is_stopping: watch::Sender<bool>,
}

impl Intake {
    /// A request waits for room in a buffer for at most `timeout`.
    pub fn new(
        decoder: Box<dyn Decode>,
        limits: BodyLimits,
        timeout: Duration,
        setup: &Setup<'_>,
    ) -> Result<Self, config::Error> {
        let decoders = Forks::new(decoder, |decoder| decoder.fork());
        let emitter = setup.emitter()?;
        Ok(Self {
            storage: Arc::new(Storage::new(setup)),
            limits,
            timeout,
            admission: Admission::new(emitter.clone(), decoders.is_serial(), setup),
            decoders,
            emitter,
            rejects: setup.rejects(),
            dead_letters: setup.dead_letters(),
            sender_table: sender_table(setup),
            is_stopping: watch::Sender::default(),
        })
    }

    pub fn stop_waiting_for_room(&self) {
        self.is_stopping.send_replace(true);
    }

    /// Succeeds only once the events are safe. `added` is an encoded map of fields for every record.
    pub async fn take(
        &self,
        peer: IpAddr,
        tag: &Tag,
        head: &Parts,
        body: Incoming,
        added: Option<Vec<u8>>,
    ) -> Result<(), HttpError> {
        let claim = self.receive_and_emit(peer, tag, head, body, added).await?;
        let failed = || HttpError::internal("the events could not be buffered");
        if claim.wait().await == Outcome::Settled { Ok(()) } else { Err(failed()) }
    }

    async fn receive_and_emit(
        &self,
        peer: IpAddr,
        tag: &Tag,
        head: &Parts,
        body: Incoming,
        added: Option<Vec<u8>>,
    ) -> Result<Claim, HttpError> {
        if body.size_hint().upper().is_none_or(|length| length > SMALL_BODY as u64) {
            self.wait_for_room(tag).await?;
        }
        let (body, mut permit) = Body::receive(body, head, self.limits, &self.storage).await?;
        let events = self.decode(ReceivedRequest { tag, head, body, added }, &mut permit).await;
        if permit.is_some() {
            Block::release_spare();
        }
        let events = events?;
        let _permit = permit.filter(|_| events.is_oversize);
        let count = events.count;
        self.emit(tag, events).await.inspect(|_| self.sender_table.add(peer, None, count))
    }

    /// How much time and memory a request needs shows only while it is decoded. So an attempt that outgrows its
    /// allowance is abandoned, and the next one waits for a larger allowance.
    async fn decode(
        &self,
        request: ReceivedRequest<'_>,
        permit: &mut Option<OwnedSemaphorePermit>,
    ) -> Result<RequestEvents, HttpError> {
        let budget = &self.storage.account.budget;
        let mut size = request.body.likely_length();
        let mut waited = Duration::ZERO;
        loop {
            let is_oversize = permit.is_some();
            let item = if is_oversize { budget.largest_event() } else { MAX_IN_MEMORY };
            let attempt = |work| {
                let allowance = Allowance { work, item, is_oversize };
                let decode = || self.decoders.with(|decoder| decoder.decode(&request, &self.storage, allowance));
                catch_unwind(AssertUnwindSafe(decode)).map_err(|_| HttpError::internal("the parser failed"))
            };
            // Decoding takes several copies of a record, so the whole agent decodes one huge record at a time.
            let decoding = if is_oversize { budget.oversize_permit().await } else { None };
            let outcome = if size <= LARGE_REQUEST {
                // A parser that keeps state must not see the body again after an abandoned attempt.
                let work = if self.decoders.is_serial() { usize::MAX } else { SMALL_EVENTS.max(4 * size) };
                self.admission.admit_parser(size).await.run(|| attempt(work))?
            } else {
                let _turn = self.storage.cpu.queue_permit(std::ptr::from_ref(&self.decoders).addr() as u64).await;
                self.storage.cpu.run(|| attempt(usize::MAX)).await?
            };
            drop(decoding);
            match outcome {
                Ok(events) => return Ok(events),
                Err(DecodeError::Refused(error)) => return Err(error),
                Err(DecodeError::NeedsParser) if waited >= self.timeout || *self.is_stopping.borrow() => {
                    return Err(HttpError::new(StatusCode::SERVICE_UNAVAILABLE, "the parser is not ready"));
                }
                Err(DecodeError::NeedsParser) => {
                    tokio::time::sleep(READY_POLL_INTERVAL).await;
                    waited += READY_POLL_INTERVAL;
                }
                Err(DecodeError::NeedsTime) => size = 8 * size.max(SMALL_BODY),
                Err(DecodeError::NeedsMemory) if is_oversize => {
                    let reason =
                        format!("a record, or a text that cannot be split, takes more than {}", Size(item as u64));
                    return Err(HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, reason));
                }
                Err(DecodeError::NeedsMemory) => *permit = self.storage.oversize_permit().await,
            }
        }
    }

    async fn emit(&self, tag: &Tag, mut events: RequestEvents) -> Result<Claim, HttpError> {
        let pieces = std::mem::take(&mut events.pieces);
        // The tags that a parser has chosen need room too, before it is too late to refuse the request.
        for pair in pieces.windows(2).filter(|pair| pair[0].tag != pair[1].tag) {
            self.wait_for_room(&pair[1].tag).await?;
        }
        let (receipt, claim) = Receipt::issue(Guarantee::Buffered);
        for (index, piece) in pieces.into_iter().enumerate() {
            let may_refuse = index == 0;
            if piece.bytes > MAX_IN_MEMORY && !events.is_oversize {
                let _permit = self.oversize_permit_with_room(&piece.tag, may_refuse).await?;
                let admitted = self.admission.admit_despite_backpressure(&piece.tag, piece.bytes).await;
                admitted.run(|| self.emit_piece(tag, piece, &events, &receipt).inspect(|()| Block::release_spare()))?;
            } else {
                // Reading a spool may be slow, and so may the route of `@ERROR`, which is not probed.
                let bytes = if events.has_spool() || piece.has_invalid { usize::MAX } else { piece.bytes };
                let admitted = self.admit(&piece.tag, bytes, may_refuse).await?;
                admitted.run(|| self.emit_piece(tag, piece, &events, &receipt))?;
            }
        }
        if !events.bad_input.is_empty() {
            let mut pressure = Pressure::default();
            self.dead_letters.keep(&mut events.bad_input, (tag, None), &receipt, &mut pressure);
            self.admission.note(tag, 0, pressure);
        }
        receipt.settle();
        Ok(claim)
    }

    fn emit_piece(
        &self,
        request_tag: &Tag,
        piece: Piece,
        events: &RequestEvents,
        receipt: &Receipt,
    ) -> Result<(), HttpError> {
        let tag = piece.tag.clone();
        let bytes = piece.bytes;
        let unreadable = |error| HttpError::internal(format_args!("the spool cannot be read: {error}"));
        let (entries, invalid) = events.load(piece).map_err(unreadable)?;
        let mut pressure = Pressure::default();
        if let Some(flaw) = events.first_error.as_ref().filter(|_| !invalid.is_empty()) {
            // A failure to keep the invalid input must not make the client send the valid events again.
            let batch = Batch { tag: request_tag.clone(), entries: invalid, receipt: receipt.split_forgiving().0 };
            self.rejects.reject(batch, flaw, &mut pressure);
        }
        if !entries.is_empty() {
            self.emitter.take(Batch { tag: tag.clone(), entries, receipt: receipt.split() }, &mut pressure);
        }
        self.admission.note(&tag, bytes, pressure);
        Ok(())
    }

    /// The permit is not held while waiting for room, since other routes need it too.
    async fn oversize_permit_with_room(
        &self,
        tag: &Tag,
        may_refuse: bool,
    ) -> Result<Option<OwnedSemaphorePermit>, HttpError> {
        loop {
            self.admit(tag, 0, may_refuse).await?;
            let permit = self.storage.account.budget.oversize_permit().await;
            if *self.is_stopping.borrow() || !self.admission.is_full(tag) {
                return Ok(permit);
            }
        }
    }

    async fn wait_for_room(&self, tag: &Tag) -> Result<(), HttpError> {
        if self.admission.is_full(tag) {
            self.admit(tag, 0, true).await?;
        }
        Ok(())
    }

    /// The wait for a full buffer has a timeout, because otherwise the requests of clients that give up and retry would
    /// pile up. A shutdown waits only for memory.
    async fn admit(&self, tag: &Tag, bytes: usize, may_refuse: bool) -> Result<Admitted, HttpError> {
        let mut admitted = Box::pin(self.admission.admit(tag, bytes));
        loop {
            let stop = async { drop(self.is_stopping.subscribe().wait_for(|&is_stopping| is_stopping).await) };
            tokio::select! {
                biased;
                admitted = &mut admitted => return Ok(admitted),
                () = stop => break,
                () = async { tokio::time::sleep(self.timeout).await }, if may_refuse => {}
            }
            if self.admission.is_full(tag) {
                return Err(
                    HttpError::new(StatusCode::SERVICE_UNAVAILABLE, "the buffer for this tag is full").closing()
                );
            }
        }
        drop(admitted);
        let _turn = self.admission.wait_for_memory(&self.storage.account).await;
        Ok(self.admission.admit_despite_backpressure(tag, bytes).await)
    }
}
