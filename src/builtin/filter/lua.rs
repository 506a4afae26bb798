//! The `lua` filter.
//!
//! The agent cannot detect which events a script holds back. So if the script's `state` table is not empty, a batch is
//! safe only once `state` has been saved. If `state` is empty, tailed lines that produced no event are safe only once
//! `tick` has run.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{self, Seconds};
use crate::event::{Batch, Entries, Guarantee, Receipt, Retagged, Tag};
use crate::metrics::warn_throttled;
use crate::plugin::{Emitter, Filter, Filtered, Plugin, Pressure, Setup, Sink};
use crate::runtime::lua::{FilterProgress, Script, ScriptKind, ScriptOptions};

/// Passes each event to the function `filter` of a Lua script. See `docs/lua.md`.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The path of the script.
    path: Option<PathBuf>,
    /// How often the script's `tick` is called. The default is a minute.
    interval: Option<Seconds>,
}

impl Plugin for Params {
    type Kind = Box<dyn Filter>;
    const NAME: &'static str = "lua";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let script = Script::new(setup, ScriptOptions { kind: ScriptKind::Filter, path: self.path, http: None })?;
        Ok(Box::new(LuaFilter {
            interval: script.interval(self.interval, setup.section())?,
            script,
            own: Arc::new(OwnEvents { router: setup.emitter()?, in_flight: Mutex::default() }),
            has_new_events: false,
            has_buffered_events: false,
            absorbed: Vec::new(),
        }))
    }
}

struct LuaFilter {
    script: Script,
    interval: Duration,
    own: Arc<OwnEvents>,
    /// Whether events have arrived since the last `tick`.
    has_new_events: bool,
    /// Whether any of those events came from a source that cannot read them again.
    has_buffered_events: bool,
    /// The receipts of events that produced no output, and that the script may hold in variables that are not saved.
    absorbed: Vec<Receipt>,
}

/// Routes the events that the script emits under a new tag. If they come back to this filter, it recognises them by the
/// address of their tag, and does not filter them twice.
struct OwnEvents {
    router: Emitter,
    in_flight: Mutex<Vec<Tag>>,
}

impl Sink for OwnEvents {
    fn take(&self, batch: Batch, pressure: &mut Pressure) {
        let tag = batch.tag.clone();
        self.in_flight.lock().push(tag.clone());
        self.router.take(batch, pressure);
        self.in_flight.lock().retain(|other| !Arc::ptr_eq(other, &tag));
    }
}

impl LuaFilter {
    fn route(&self, retagged: Retagged, receipt: Receipt, out: &mut Filtered) {
        for (_, tag, entries) in retagged.groups {
            out.emit(&(self.own.clone() as Emitter), Batch { tag, entries, receipt: receipt.split() });
        }
        receipt.settle();
    }
}

impl Filter for LuaFilter {
    fn filter(&mut self, tag: &Tag, entries: &Entries, out: &mut Filtered) {
        if self.own.in_flight.lock().iter().any(|own| Arc::ptr_eq(own, tag)) {
            return entries.iter().for_each(|event| out.entries.push_event(event));
        }
        self.has_new_events = true;
        let mut retagged = Retagged::default();
        let mut progress = FilterProgress { rest: entries.iter(), held: out.entries.bytes().len() };
        let guarantee = out.receipt.guarantee();
        let mut retagged_receipts = vec![out.hold()];
        self.has_buffered_events |= guarantee == Guarantee::Buffered;
        self.script.locked(|script| {
            let had_state = script.interpreter().has_state();
            let mut has_absorbed = false;
            while let Some(event) = progress.rest.next() {
                let interpreter = script.interpreter();
                let (last, result) = interpreter.filter(tag, event, &mut progress, &mut out.entries);
                let held_before = progress.held;
                match result {
                    Ok(()) => interpreter.each_emitted(|emitted| {
                        progress.held += emitted.add_to(match emitted.tag {
                            Some(new) if *new != **tag => retagged.group(0, new),
                            _ => &mut out.entries,
                        });
                    }),
                    Err(reason) => out.reject(last, reason),
                }
                has_absorbed |= progress.held == held_before;
            }
            if had_state || script.interpreter().has_state() {
                let checkpoint = script.checkpoint();
                let released = checkpoint.release(guarantee);
                retagged_receipts.push(released.split());
                out.answer_for(vec![released]);
                if checkpoint.is_running() {
                    checkpoint.hold(out.hold(), has_absorbed);
                }
            } else if has_absorbed && guarantee == Guarantee::Durable && script.interpreter().has_function("tick") {
                self.absorbed.push(out.hold().past_watchers());
            }
        });
        self.route(retagged, Receipt::join(retagged_receipts), out);
    }

    fn period(&self) -> Option<Duration> {
        Some(self.interval)
    }

    fn tick(&mut self, out: &mut Filtered) {
        self.has_new_events = false;
        let guarantee =
            if std::mem::take(&mut self.has_buffered_events) { Guarantee::Buffered } else { Guarantee::Durable };
        let mut retagged = Retagged::default();
        let mut receipts = Vec::new();
        let result = self.script.locked(|script| {
            let checkpoint = script.checkpoint();
            receipts.push(checkpoint.release(guarantee));
            if checkpoint.is_failing() {
                receipts.append(&mut checkpoint.take_all());
            }
            let interpreter = script.interpreter();
            let result = interpreter.call_by_name("tick", false);
            // Take the events even after an error, because `state` may already record them as sent.
            interpreter.each_emitted(|emitted| {
                emitted.add_to(retagged.group(0, emitted.tag.unwrap_or_default()));
            });
            result
        });
        match result {
            Ok(_) => receipts.append(&mut self.absorbed),
            // The receipts stay here, because the script may still hold their events in its variables.
            Err(cause) => warn_throttled!(self.script.path(); cause, "a script's `tick` has failed"),
        }
        self.route(retagged, Receipt::join_as(guarantee, receipts), out);
    }

    fn finish(&mut self, out: &mut Filtered) {
        if self.has_new_events {
            self.tick(out);
        }
    }
}
