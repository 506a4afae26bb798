//! Turns the messages of one read into batches. Connections parse at the same time if the parser can be forked.

use std::fmt::Display;
use std::io;
use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::{SenderFields, SenderLookup};
use crate::builtin::input::admission::Admission;
use crate::builtin::input::senders::sender_table;
use crate::config;
use crate::event::{Batch, Entries, EventTime, Guarantee, Receipt, Tag, Text};
use crate::metrics::Counters;
use crate::metrics::senders::SenderTable;
use crate::plugin::{BadInput, DeadLetters, Emitter, OVERFLOW, Parsed, Pressure, READY_POLL_INTERVAL, Setup};
use crate::resources::{Account, Forks, blocking};

/// Turns one message into events, in the way of a particular input.
pub trait Interpret: Send {
    /// Adds the message's events to `out`. `draft` is empty scratch space for events that still need changes.
    fn interpret(&mut self, message: Text<'_>, sender: &SenderFields, draft: &mut Parsed, out: &mut Parsed);

    /// Announces to the parser what `interpret` will give it for these messages.
    fn announce(&mut self, messages: &[Message<'_>]);

    /// See [`crate::plugin::Parser::is_ready`].
    fn is_ready(&mut self) -> bool;

    /// See [`crate::plugin::Parser::fork`].
    fn fork(&self) -> Option<Box<dyn Interpret>>;

    /// Whether the tag of an event depends on its message, whatever the parser is.
    fn chooses_tags(&self) -> bool;
}

/// A message and the fields of its sender.
pub type Message<'a> = (Text<'a>, &'a SenderFields);

pub struct MessageProcessor {
    pub(super) tag: Tag,
    pub(super) senders: SenderLookup,
    pub(super) sender_table: Arc<SenderTable>,
    pub(super) admission: Admission,
    pub(super) memory: Arc<Account>,
    pub(super) counters: Counters,
    pub(super) interpreters: Forks<Box<dyn Interpret>>,
    /// Whether messages are parsed and emitted in one step. That needs their tag to be known beforehand, and a parser
    /// that does not keep the route's workers waiting for its lock.
    emits_at_once: AtomicBool,
    pub(super) emitter: Emitter,
    pub(super) dead_letters: DeadLetters,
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
        setup.describe(|plugin| plugin.has_sample_reader = true);
        let chooses_tags = interpreter.chooses_tags();
        let interpreters = Forks::<Box<dyn Interpret>>::new(Box::new(interpreter), |original| original.fork());
        let emitter = setup.emitter()?;
        Ok(Self {
            tag: tag.into(),
            senders,
            sender_table: sender_table(setup),
            admission: Admission::new(emitter.clone(), interpreters.is_serial(), setup),
            memory: setup.memory_account(),
            counters: setup.counters(),
            emits_at_once: AtomicBool::new(!chooses_tags && !interpreters.is_serial()),
            interpreters,
            emitter,
            dead_letters: setup.dead_letters(),
            overflow: setup.dead_letters_for(OVERFLOW),
        })
    }

    /// Waits for room and for the parser. Returns the events that have yet to be admitted and emitted. Nothing has
    /// happened if it is cancelled.
    pub(super) async fn parse_and_emit(&self, messages: &[Message<'_>], length: usize) -> io::Result<Parsed> {
        if !self.emits_at_once.load(Relaxed) {
            return self.parse(messages, length).await;
        }
        loop {
            let outcome = self.admission.admit(&self.tag, length).await.run(|| {
                let mut parsed = self.parse_if_ready(messages, length)?;
                if let Ok(parsed) = &mut parsed {
                    self.emit_own_tag(parsed);
                }
                Some(parsed)
            });
            match outcome {
                Some(parsed) => return parsed,
                None => tokio::time::sleep(READY_POLL_INTERVAL).await,
            }
        }
    }

    fn emit_own_tag(&self, parsed: &mut Parsed) {
        if !parsed.entries.is_empty() {
            self.emit(&self.tag, std::mem::take(&mut parsed.entries));
        }
        // The parser chooses tags, so later messages must not wait for the route of the input's own tag.
        if parsed.has_other_tags() {
            self.emits_at_once.store(false, Relaxed);
        }
    }

    /// Waits for the parser, and parses the messages, whose total size is about `length` bytes.
    pub(super) async fn parse(&self, messages: &[Message<'_>], length: usize) -> io::Result<Parsed> {
        loop {
            let admitted = self.admission.admit_parser(length).await;
            match admitted.run(|| self.parse_if_ready(messages, length)) {
                Some(parsed) => return parsed,
                None => tokio::time::sleep(READY_POLL_INTERVAL).await,
            }
        }
    }

    /// Like `parse`, for a shutdown, which does not wait for a parser that is not ready.
    pub(super) fn parse_now(&self, messages: &[Message<'_>], length: usize) -> io::Result<Parsed> {
        blocking(|| self.interpreters.with(|interpreter| self.interpret(&mut **interpreter, messages, length)))
    }

    fn parse_if_ready(&self, messages: &[Message<'_>], length: usize) -> Option<io::Result<Parsed>> {
        self.interpreters
            .with(|interpreter| interpreter.is_ready().then(|| self.interpret(&mut **interpreter, messages, length)))
    }

    fn interpret(
        &self,
        interpreter: &mut dyn Interpret,
        messages: &[Message<'_>],
        length: usize,
    ) -> io::Result<Parsed> {
        let now = EventTime::now();
        let mut draft = Parsed::new(self.tag.clone(), now);
        let mut out = Parsed::with_capacity(self.tag.clone(), now, length + length / 2);
        let all = || {
            interpreter.announce(messages);
            messages.iter().for_each(|&(message, sender)| interpreter.interpret(message, sender, &mut draft, &mut out))
        };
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
        let bytes = entries.bytes().len();
        self.admission.note(tag, bytes, self.emitter.emit(Batch { tag: tag.clone(), entries, receipt }));
    }
}
