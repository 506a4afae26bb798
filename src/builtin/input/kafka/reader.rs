//! Takes messages from the consumer in runs of one partition, and hands each run on as a batch.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Waker;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::message::{BorrowedMessage, Message};

use super::decoder::{Decoder, add_raw};
use super::lanes::{Consumer, Name};
use crate::config;
use crate::event::{Batch, Entries, Guarantee, Receipt};
use crate::plugin::{DeadLetters, Emitter, Parsed, Pressure, Setup};

const RUN_BYTES: usize = 256 << 10;
/// Pausing a partition throws away what was fetched of it, and a buffer that is being emptied has room again sooner.
const WAIT_BEFORE_PAUSE: Duration = Duration::from_millis(500);

pub struct Reader {
    decoder: Decoder,
    emitter: Emitter,
    rejects: Emitter,
    dead_letters: DeadLetters,
    most_pending: usize,
    /// The size of what is not safe, as of the last look and with what was added since.
    pending: usize,
}

struct Run {
    name: Name,
    /// Tells topics apart without a look at their names, for as long as the first message's topic is assigned.
    topic_address: usize,
    offsets: Range<i64>,
    bytes: usize,
    condemned_until: i64,
    events: Parsed,
    rejected: Option<(Entries, String)>,
    has_panicked: bool,
}

impl Reader {
    pub fn new(decoder: Decoder, setup: &Setup<'_>, most_pending: usize) -> Result<Self, config::Error> {
        let (emitter, rejects, dead_letters) = (setup.emitter()?, setup.rejects(), setup.dead_letters());
        Ok(Self { decoder, emitter, rejects, dead_letters, most_pending, pending: 0 })
    }

    pub fn can_read(&mut self, consumer: &Consumer) -> bool {
        if self.pending >= self.most_pending {
            self.pending = consumer.context().pending_size();
        }
        self.pending < self.most_pending.max(1) && self.decoder.is_ready()
    }

    /// Reads what comes before `deadline`. No run is left open. `waker` unparks this thread.
    pub fn read(&mut self, consumer: &Consumer, deadline: Instant, waker: &Waker) {
        let mut run: Option<Run> = None;
        loop {
            let wait = if run.is_some() { Duration::ZERO } else { deadline.saturating_duration_since(Instant::now()) };
            // An error has been noted by the consumer's context, and a rebalance ends a poll.
            let message = consumer.poll(wait).and_then(Result::ok);
            if let Some(ended) = run.take_if(|run| !message.as_ref().is_some_and(|message| run.takes(message))) {
                self.hand_on(ended, consumer, waker);
            } else if let (Some(run), Some(message)) = (&mut run, &message) {
                self.add(message, run);
                continue;
            }
            run = message.and_then(|message| self.begin(&message, consumer));
            if Instant::now() >= deadline {
                return run.into_iter().for_each(|run| self.hand_on(run, consumer, waker));
            }
        }
    }

    fn begin(&mut self, message: &BorrowedMessage<'_>, consumer: &Consumer) -> Option<Run> {
        let (name, offset) = ((message.topic().to_owned(), message.partition()), message.offset());
        let condemned_until = consumer.context().admit(&name, offset)?;
        if !self.can_read(consumer) {
            consumer.context().pause(&name, consumer, Pressure::default());
            return None;
        }
        let mut run = Run {
            events: self.decoder.begin(&name.0, RUN_BYTES + RUN_BYTES / 4),
            name,
            topic_address: message.topic_ptr().addr(),
            offsets: offset..offset,
            bytes: 0,
            condemned_until,
            rejected: None,
            has_panicked: false,
        };
        self.add(message, &mut run);
        Some(run)
    }

    #[inline]
    fn add(&mut self, message: &BorrowedMessage<'_>, run: &mut Run) {
        /// Even an empty message makes an event.
        const LEAST_BYTES: usize = 32;
        (run.offsets.end, run.bytes) = (message.offset() + 1, run.bytes + message.payload_len() + LEAST_BYTES);
        let reason = if message.offset() < run.condemned_until {
            "the messages have failed three times".into()
        } else {
            match catch_unwind(AssertUnwindSafe(|| self.decoder.decode(message, &mut run.events))) {
                Ok(Ok(())) => return,
                Ok(Err(error)) => format!("{}/{} at offset {}: {error}", run.name.0, run.name.1, message.offset()),
                Err(_) => return run.has_panicked = true,
            }
        };
        add_raw(message, run.events.now, &mut run.rejected.get_or_insert_with(|| (Entries::default(), reason)).0);
    }

    fn hand_on(&mut self, mut run: Run, consumer: &Consumer, waker: &Waker) {
        let ((receipt, claim), mut pressure) = (Receipt::issue(Guarantee::Durable), Pressure::default());
        if !consumer.context().add(&run.name, run.offsets, run.bytes, claim) || run.has_panicked {
            return;
        }
        self.pending += run.bytes;
        // After a panic the receipt has been dropped, and its claim shows that.
        let _ = catch_unwind(AssertUnwindSafe(|| {
            if let Some((entries, reason)) = run.rejected {
                let batch = Batch { tag: run.events.tag.clone(), entries, receipt: receipt.split() };
                self.rejects.reject(batch, &reason, &mut pressure);
            }
            self.dead_letters.keep(&mut run.events.unusable, (&run.events.tag, None), &receipt, &mut pressure);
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

impl Run {
    #[inline]
    fn takes(&self, message: &BorrowedMessage<'_>) -> bool {
        let is_same_partition = message.partition() == self.name.1 && message.topic_ptr().addr() == self.topic_address;
        is_same_partition && message.offset() >= self.offsets.end && self.bytes < RUN_BYTES
    }
}
