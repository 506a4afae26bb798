//! Turns the messages of one read into batches. All connections of an input share one parser.

use std::fmt::Display;
use std::io;
use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Waker;

use parking_lot::Mutex;

use super::{Sender, Senders};
use crate::builtin::input::congestion::Congestion;
use crate::config;
use crate::event::{Batch, Entries, EventTime, Guarantee, Receipt, Tag, Text};
use crate::plugin::{DeadLetters, Emitter, Parsed, Pressure, READY_CHECK, Setup, Unusable};

/// What an input makes of a message.
pub trait Interpret: Send {
    /// Adds the message's events to `out`. `draft` is empty room for events that are still to be changed.
    fn interpret(&mut self, message: Text<'_>, sender: &Sender, draft: &mut Parsed, out: &mut Parsed);

    /// As `Parser::is_ready`.
    fn is_ready(&mut self) -> bool;
}

pub struct Intake {
    pub(super) tag: Tag,
    pub(super) senders: Senders,
    pub(super) congestion: Congestion,
    interpreter: Mutex<Box<dyn Interpret>>,
    emitter: Emitter,
    dead_letters: DeadLetters,
    /// Takes the events that find their buffer full, from senders that cannot be paused.
    pub(super) overflow: Emitter,
}

impl Intake {
    pub fn new(
        tag: &str,
        interpreter: impl Interpret + 'static,
        senders: Senders,
        setup: &Setup<'_>,
    ) -> Result<Self, config::Error> {
        Ok(Self {
            tag: tag.into(),
            senders,
            congestion: Congestion::default(),
            interpreter: Mutex::new(Box::new(interpreter)),
            emitter: setup.emitter()?,
            dead_letters: setup.dead_letters(),
            overflow: setup.host.dead_letters("its buffer was full"),
        })
    }

    pub(super) async fn wait_until_ready(&self) {
        while !self.interpreter.lock().is_ready() {
            tokio::time::sleep(READY_CHECK).await;
        }
    }

    /// The events of some messages, which have about `length` bytes together.
    pub(super) fn interpret<'a>(
        &self,
        messages: impl Iterator<Item = (Text<'a>, &'a Sender)>,
        length: usize,
    ) -> io::Result<Parsed> {
        let now = EventTime::now();
        let [mut draft, mut out] =
            [0, length + length / 2].map(|room| Parsed::with_capacity(self.tag.clone(), now, room));
        let mut interpreter = self.interpreter.lock();
        let all =
            || messages.for_each(|(message, sender)| interpreter.interpret(message, sender, &mut draft, &mut out));
        catch_unwind(AssertUnwindSafe(all)).map_err(|_| io::Error::other("the parser failed"))?;
        out.unusable.append(&mut draft.unusable);
        Ok(out)
    }

    /// Returns what to wait for before the next read.
    pub(super) fn keep(&self, unusable: &mut Unusable, peer: Option<IpAddr>) -> Pressure {
        let mut pressure = Pressure::default();
        if !unusable.is_empty() {
            let (receipt, _) = Receipt::issue(Guarantee::Buffered);
            let origin = peer.as_ref().map(|peer| ("peer", peer as &dyn Display));
            self.dead_letters.keep(unusable, (&self.tag, origin), &receipt, &mut pressure);
        }
        pressure
    }

    /// These protocols have no acks, so nobody waits for the receipt.
    pub(super) fn emit(&self, tag: Tag, entries: Entries) {
        let (receipt, _) = Receipt::issue(Guarantee::Buffered);
        let mut pressure = self.emitter.emit(Batch { tag: tag.clone(), entries, receipt });
        if pressure.poll(Waker::noop()).is_pending() {
            self.congestion.note(tag, pressure);
        }
    }
}
