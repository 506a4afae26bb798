//! Turns the messages of one read into batches. All connections of an input share one parser.

use std::fmt::Display;
use std::io;
use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};

use parking_lot::Mutex;

use super::{SenderFields, SenderLookup};
use crate::builtin::input::congestion::Congestion;
use crate::config;
use crate::event::{Batch, Entries, EventTime, Guarantee, Receipt, Tag, Text};
use crate::metrics::Counters;
use crate::plugin::{BadInput, DeadLetters, Emitter, Parsed, Pressure, READY_POLL_INTERVAL, Setup};

/// Turns one message into events, in the way of a particular input.
pub trait Interpret: Send {
    /// Adds the message's events to `out`. `draft` is empty scratch space for events that still need changes.
    fn interpret(&mut self, message: Text<'_>, sender: &SenderFields, draft: &mut Parsed, out: &mut Parsed);

    /// See [`crate::plugin::Parser::is_ready`].
    fn is_ready(&mut self) -> bool;
}

pub struct MessageProcessor {
    pub(super) tag: Tag,
    pub(super) senders: SenderLookup,
    pub(super) congestion: Congestion,
    pub(super) counters: Counters,
    interpreter: Mutex<Box<dyn Interpret>>,
    emitter: Emitter,
    dead_letters: DeadLetters,
    /// Keeps events as dead letters when their buffer is full and their sender cannot be paused.
    pub(super) overflow: Emitter,
}

impl MessageProcessor {
    pub fn new(
        tag: &str,
        interpreter: impl Interpret + 'static,
        senders: SenderLookup,
        setup: &Setup<'_>,
    ) -> Result<Self, config::Error> {
        Ok(Self {
            tag: tag.into(),
            senders,
            congestion: Congestion::default(),
            counters: setup.counters(),
            interpreter: Mutex::new(Box::new(interpreter)),
            emitter: setup.emitter()?,
            dead_letters: setup.dead_letters(),
            overflow: setup.dead_letters_for("its buffer was full"),
        })
    }

    pub(super) async fn wait_until_ready(&self) {
        while !self.interpreter.lock().is_ready() {
            tokio::time::sleep(READY_POLL_INTERVAL).await;
        }
    }

    /// Parses the messages, whose total size is about `length` bytes.
    pub(super) fn interpret<'a>(
        &self,
        messages: impl Iterator<Item = (Text<'a>, &'a SenderFields)>,
        length: usize,
    ) -> io::Result<Parsed> {
        let now = EventTime::now();
        let mut draft = Parsed::new(self.tag.clone(), now);
        let mut out = Parsed::with_capacity(self.tag.clone(), now, length + length / 2);
        let mut interpreter = self.interpreter.lock();
        let all =
            || messages.for_each(|(message, sender)| interpreter.interpret(message, sender, &mut draft, &mut out));
        catch_unwind(AssertUnwindSafe(all)).map_err(|_| io::Error::other("the parser failed"))?;
        out.bad_input.append(&mut draft.bad_input);
        Ok(out)
    }

    /// Keeps unusable input as dead letters. Returns the backpressure to wait for before the next read.
    pub(super) fn keep_dead_letters(&self, bad_input: &mut BadInput, peer: Option<IpAddr>) -> Pressure {
        let mut pressure = Pressure::default();
        if !bad_input.is_empty() {
            let (receipt, _) = Receipt::issue(Guarantee::Buffered);
            let origin = peer.as_ref().map(|peer| ("peer", peer as &dyn Display));
            self.dead_letters.keep(bad_input, (&self.tag, origin), &receipt, &mut pressure);
        }
        pressure
    }

    /// These protocols have no acks, so the receipt's outcome is ignored.
    pub(super) fn emit(&self, tag: &Tag, entries: Entries) {
        let (receipt, _) = Receipt::issue(Guarantee::Buffered);
        self.congestion.note(tag, self.emitter.emit(Batch { tag: tag.clone(), entries, receipt }));
    }
}
