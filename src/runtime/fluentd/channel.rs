//! Routes the events that a plugin emits on its own: from a thread, a timer, `start` or `stop`.

use std::io;
use std::task::{Poll, Waker};
use std::thread;

use indexmap::IndexMap;

use super::connection::{Connection, TICK};
use super::events::{Emitted, Target, invalid};
use super::protocol::{Exception, Reply, Request};
use super::routes::Routes;
use crate::event::{Entries, Guarantee, Outcome, Receipt, Tag, thread_waker};
use crate::metrics::warn_throttled;
use crate::plugin::Pressure;

/// Events that have arrived together are routed as one batch, up to this size.
const BATCH_BYTES: usize = 256 << 10;

pub struct Channel<'a> {
    connection: Connection,
    routes: &'a Routes,
    /// Only an input gets backpressure: another plugin may hold a lock that its own next batch needs. For the same
    /// reason, the events of another plugin wait until it has started.
    is_input: bool,
    has_started: bool,
    /// False while the pipeline starts or stops.
    may_wait: &'a dyn Fn() -> bool,
    pending: IndexMap<(Target, Tag), Entries, foldhash::fast::RandomState>,
    pending_bytes: usize,
    waker: Waker,
}

impl<'a> Channel<'a> {
    pub fn new(connection: Connection, routes: &'a Routes, is_input: bool, may_wait: &'a dyn Fn() -> bool) -> Self {
        let waker = thread_waker();
        Self {
            connection,
            routes,
            is_input,
            has_started: false,
            may_wait,
            pending: IndexMap::default(),
            pending_bytes: 0,
            waker,
        }
    }

    /// Returns the exception of a plugin that fails to start, or else the error with which the connection has ended.
    pub fn run(mut self, mut on_started: impl FnMut(), on_events: impl Fn()) -> io::Result<Exception> {
        let result = self.serve(&mut on_started, &on_events);
        self.route_unconfirmed();
        result
    }

    fn serve(&mut self, on_started: &mut dyn FnMut(), on_events: &dyn Fn()) -> io::Result<Exception> {
        self.connection.wait_without_timeout()?;
        loop {
            match self.connection.receive()? {
                (Reply::Emit(emit), body) => {
                    on_events();
                    let is_confirmed = emit.is_confirmed;
                    if is_confirmed {
                        self.route_unconfirmed();
                    }
                    self.pending_bytes += body.len();
                    Emitted::read(emit, &body)?.for_each(|emitted| self.add(emitted));
                    if is_confirmed {
                        let is_safe = self.route_until_safe();
                        self.connection.send(&Request::Confirmed { is_safe }, &[])?;
                    } else if self.is_due() {
                        self.route_unconfirmed();
                    }
                }
                (Reply::Confirm, _) => {
                    self.route_unconfirmed();
                    self.connection.send(&Request::Confirmed { is_safe: true }, &[])?;
                }
                (Reply::Done(()), _) => {
                    self.has_started = true;
                    on_started();
                    self.route_unconfirmed();
                }
                (Reply::Failed(exception), _) => return Ok(exception),
                _ => return Err(invalid("an unexpected message")),
            }
        }
    }

    fn is_due(&self) -> bool {
        (self.is_input || self.has_started) && (!self.connection.has_more() || self.pending_bytes >= BATCH_BYTES)
    }

    fn add(&mut self, Emitted { target, tag, entries, .. }: Emitted) {
        self.pending.entry((target, tag)).or_default().append(entries);
    }

    fn route(&mut self, receipt: Receipt) -> Pressure {
        let mut pressure = Pressure::default();
        self.pending_bytes = 0;
        let all = self.pending.drain(..).map(|((target, tag), entries)| Emitted { step: 0, target, tag, entries });
        self.routes.emit_all(all, &receipt, &mut pressure);
        receipt.settle();
        pressure
    }

    /// The plugin has already gone on, so nothing would send these events again.
    fn route_unconfirmed(&mut self) {
        let count: usize = self.pending.values().map(Entries::count).sum();
        let (receipt, claim) = Receipt::watcher(Guarantee::Buffered);
        let mut pressure = self.route(receipt);
        if claim.outcome() == Some(Outcome::Failed) {
            warn_throttled!((), count = count; "events that the plugin has emitted could not be stored");
        }
        self.wait_until(|waker| pressure.poll(waker));
    }

    fn route_until_safe(&mut self) -> bool {
        let (receipt, claim) = Receipt::issue(Guarantee::Buffered);
        let mut pressure = self.route(receipt);
        self.wait_until(|waker| claim.poll(waker).map(drop));
        self.wait_until(|waker| pressure.poll(waker));
        claim.outcome() != Some(Outcome::Failed)
    }

    fn wait_until(&self, mut poll: impl FnMut(&Waker) -> Poll<()>) {
        while self.is_input && (self.may_wait)() && poll(&self.waker).is_pending() {
            thread::park_timeout(TICK / 2);
        }
    }
}
