//! Polls the consumer, groups consecutive messages of one partition into a run, and emits each run as a batch.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Waker;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::message::{BorrowedMessage, Message, OwnedMessage};

use super::decoder::{MessageDecoder, add_raw};
use super::partitions::{Consumer, PartitionId};
use crate::config;
use crate::event::{Batch, Entries, Guarantee, Receipt};
use crate::plugin::{DeadLetters, Emitter, ParseError, Parsed, Pressure, Setup};

const RUN_BYTES: usize = 256 << 10;
/// Pausing a partition discards its prefetched messages, so the reader first waits this long for a full buffer to
/// drain.
const WAIT_BEFORE_PAUSE: Duration = Duration::from_millis(500);

pub struct MessageReader {
    decoder: MessageDecoder,
    emitter: Emitter,
    rejects: Emitter,
    dead_letters: DeadLetters,
    max_pending: usize,
    /// The size of the unsettled messages when it was last measured, plus what was emitted since.
    pending: usize,
}

struct MessageRun {
    name: PartitionId,
    /// Identifies the topic without comparing names. It is valid as long as the topic is assigned.
    topic_address: usize,
    offsets: Range<i64>,
    bytes: usize,
    dead_letters_until: i64,
    /// The messages that are parsed together when the run ends. `None` if each is parsed at once.
    queued: Option<Vec<OwnedMessage>>,
    events: Parsed,
    rejected: Option<(Entries, String)>,
    /// The parser has panicked or was not available, so the messages are read again.
    has_failed: bool,
}

impl MessageReader {
    pub fn new(decoder: MessageDecoder, setup: &Setup<'_>, max_pending: usize) -> Result<Self, config::Error> {
        let emitter = setup.emitter()?;
        let dead_letters = setup.dead_letters();
        Ok(Self { decoder, emitter, rejects: setup.rejects(), dead_letters, max_pending, pending: 0 })
    }

    pub fn can_read(&mut self, consumer: &Consumer) -> bool {
        if self.pending >= self.max_pending {
            self.pending = consumer.context().pending_size();
        }
        self.pending < self.max_pending.max(1) && self.decoder.is_ready()
    }

    /// Reads and emits the messages that arrive before `deadline`. `waker` must unpark this thread.
    pub fn read(&mut self, consumer: &Consumer, deadline: Instant, waker: &Waker) {
        let mut run: Option<MessageRun> = None;
        loop {
            let wait = if run.is_some() { Duration::ZERO } else { deadline.saturating_duration_since(Instant::now()) };
            // The consumer's context has already logged any error. A rebalance also ends a poll without a message.
            let message = consumer.poll(wait).and_then(Result::ok);
            if let Some(ended) = run.take_if(|run| !message.as_ref().is_some_and(|message| run.takes(message))) {
                self.emit(ended, consumer, waker);
            } else if let (Some(run), Some(message)) = (&mut run, &message) {
                self.add(message, run);
                continue;
            }
            run = message.and_then(|message| self.begin(&message, consumer));
            if Instant::now() >= deadline {
                return run.into_iter().for_each(|run| self.emit(run, consumer, waker));
            }
        }
    }

    fn begin(&mut self, message: &BorrowedMessage<'_>, consumer: &Consumer) -> Option<MessageRun> {
        let name = (message.topic().to_owned(), message.partition());
        let offset = message.offset();
        let dead_letters_until = consumer.context().begin_run(&name, offset)?;
        if !self.can_read(consumer) {
            consumer.context().pause(&name, consumer, Pressure::default());
            return None;
        }
        let mut run = MessageRun {
            events: self.decoder.begin(&name.0, RUN_BYTES + RUN_BYTES / 4),
            name,
            topic_address: message.topic_ptr().addr(),
            offsets: offset..offset,
            bytes: 0,
            dead_letters_until,
            queued: self.decoder.wants_prefetch().then(Vec::new),
            rejected: None,
            has_failed: false,
        };
        self.add(message, &mut run);
        Some(run)
    }

    #[inline]
    fn add(&mut self, message: &BorrowedMessage<'_>, run: &mut MessageRun) {
        /// The bytes that are counted for each message, since even an empty message produces an event.
        const EVENT_OVERHEAD: usize = 32;
        run.offsets.end = message.offset() + 1;
        run.bytes += message.payload_len() + EVENT_OVERHEAD;
        match &mut run.queued {
            Some(queued) if message.offset() >= run.dead_letters_until => queued.push(message.detach()),
            _ => self.decode(message, run),
        }
    }

    fn decode_queued(&mut self, run: &mut MessageRun) {
        let Some(messages) = run.queued.take() else { return };
        run.has_failed = catch_unwind(AssertUnwindSafe(|| self.decoder.announce(&messages))).is_err();
        for message in &messages {
            if !run.has_failed {
                self.decode(message, run);
            }
        }
    }

    #[inline]
    fn decode(&mut self, message: &impl Message, run: &mut MessageRun) {
        let reason = if message.offset() < run.dead_letters_until {
            "the messages have failed three times".into()
        } else {
            match catch_unwind(AssertUnwindSafe(|| self.decoder.decode(message, &mut run.events))) {
                Ok(Ok(())) => return,
                Ok(Err(ParseError::Interrupted { may_retry: true, .. })) | Err(_) => return run.has_failed = true,
                Ok(Err(error)) => format!("{}/{} at offset {}: {error}", run.name.0, run.name.1, message.offset()),
            }
        };
        add_raw(message, run.events.now, &mut run.rejected.get_or_insert_with(|| (Entries::default(), reason)).0);
    }

    fn emit(&mut self, mut run: MessageRun, consumer: &Consumer, waker: &Waker) {
        self.decode_queued(&mut run);
        let (receipt, claim) = Receipt::issue(Guarantee::Durable);
        let mut pressure = Pressure::default();
        if !consumer.context().add(&run.name, run.offsets, run.bytes, claim) || run.has_failed {
            return;
        }
        self.pending += run.bytes;
        // A panic drops the receipt, so the batch fails and is read again.
        let _ = catch_unwind(AssertUnwindSafe(|| {
            if let Some((entries, reason)) = run.rejected {
                let batch = Batch { tag: run.events.tag.clone(), entries, receipt: receipt.split() };
                self.rejects.reject(batch, &reason, &mut pressure);
            }
            self.dead_letters.keep(&mut run.events.bad_input, (&run.events.tag, None), &receipt, &mut pressure);
            run.events.emit(&*self.emitter, receipt, &mut pressure);
        }));
        let deadline = Instant::now() + WAIT_BEFORE_PAUSE;
        while pressure.poll(waker).is_pending() {
            match deadline.checked_duration_since(Instant::now()) {
                Some(left) => std::thread::park_timeout(left),
                None => return consumer.context().pause(&run.name, consumer, pressure),
            }
        }
    }
}

impl MessageRun {
    #[inline]
    fn takes(&self, message: &BorrowedMessage<'_>) -> bool {
        let is_same_partition = message.partition() == self.name.1 && message.topic_ptr().addr() == self.topic_address;
        is_same_partition && message.offset() >= self.offsets.end && self.bytes < RUN_BYTES
    }
}
