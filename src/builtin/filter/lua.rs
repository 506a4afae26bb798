//! The `lua` filter.
//!
//! What a script holds back cannot be seen from outside. So a batch that meets a `state` with anything in it is safe only
//! once that is saved, and without one, tailed lines of which nothing came are safe only once `tick` has run.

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
use crate::runtime::lua::{Options, Role, Script};

/// Gives each event to the function `filter` of a Lua script. `docs/lua.md` is the guide.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The script.
    path: Option<PathBuf>,
    /// How often the script's `tick` is called. The default is a minute.
    interval: Option<Seconds>,
}

impl Plugin for Params {
    type Kind = Box<dyn Filter>;
    const NAME: &'static str = "lua";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let script = Script::new(setup, Options { role: Role::Filter, path: self.path, http: None })?;
        Ok(Box::new(LuaFilter {
            interval: script.interval(self.interval, setup.section)?,
            script,
            own: Arc::new(OwnEvents { router: setup.emitter()?, on_their_way: Mutex::default() }),
            has_news: false,
            has_received: false,
            swallowed: Vec::new(),
        }))
    }
}

struct LuaFilter {
    script: Script,
    interval: Duration,
    own: Arc<OwnEvents>,
    /// Whether events have come since the last `tick`.
    has_news: bool,
    /// Whether any of those cannot be read again.
    has_received: bool,
    /// For events that may be held in variables that are not saved.
    swallowed: Vec<Receipt>,
}

/// Routes what the script emits, and knows it again by the very allocation of its tag.
struct OwnEvents {
    router: Emitter,
    on_their_way: Mutex<Vec<Tag>>,
}

impl Sink for OwnEvents {
    fn take(&self, batch: Batch, pressure: &mut Pressure) {
        let tag = batch.tag.clone();
        self.on_their_way.lock().push(tag.clone());
        self.router.take(batch, pressure);
        self.on_their_way.lock().retain(|other| !Arc::ptr_eq(other, &tag));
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
        if self.own.on_their_way.lock().iter().any(|own| Arc::ptr_eq(own, tag)) {
            return entries.iter().for_each(|event| out.entries.push_event(event));
        }
        self.has_news = true;
        let (mut retagged, mut held) = (Retagged::default(), out.entries.bytes().len());
        let (guarantee, mut of_retagged) = (out.receipt.guarantee(), vec![out.hold()]);
        self.has_received |= guarantee == Guarantee::Buffered;
        self.script.hold(|script| {
            let (had_state, mut has_swallowed) = (script.machine().has_state(), false);
            for event in entries.iter() {
                let (machine, before) = (script.machine(), held);
                match machine.filter(tag, event, held) {
                    Ok(()) => machine.each_emitted(|emitted| {
                        held += emitted.add_to(match emitted.tag {
                            Some(new) if *new != **tag => retagged.group(0, new),
                            _ => &mut out.entries,
                        });
                    }),
                    Err(reason) => out.reject(event, reason),
                }
                has_swallowed |= held == before;
            }
            if had_state || script.machine().has_state() {
                let checkpoint = script.checkpoint();
                let released = checkpoint.release(guarantee);
                of_retagged.push(released.split());
                out.answer_for(vec![released]);
                if checkpoint.is_running() {
                    checkpoint.hold(out.hold(), has_swallowed);
                }
            } else if has_swallowed && guarantee == Guarantee::Durable && script.machine().has_function("tick") {
                self.swallowed.push(out.hold().past_watchers());
            }
        });
        self.route(retagged, Receipt::join(of_retagged), out);
    }

    fn period(&self) -> Option<Duration> {
        Some(self.interval)
    }

    fn tick(&mut self, out: &mut Filtered) {
        self.has_news = false;
        let guarantee = if std::mem::take(&mut self.has_received) { Guarantee::Buffered } else { Guarantee::Durable };
        let (mut retagged, mut receipts) = (Retagged::default(), Vec::new());
        let result = self.script.hold(|script| {
            let checkpoint = script.checkpoint();
            receipts.push(checkpoint.release(guarantee));
            if checkpoint.is_failing() {
                receipts.append(&mut checkpoint.take_all());
            }
            let machine = script.machine();
            let result = machine.prompt("tick", false);
            // Even after an error, since `state` may already count them as gone.
            machine.each_emitted(|emitted| {
                emitted.add_to(retagged.group(0, emitted.tag.unwrap_or_default()));
            });
            result
        });
        match result {
            Ok(_) => receipts.append(&mut self.swallowed),
            // What it has swallowed may still be in its variables.
            Err(cause) => warn_throttled!(self.script.path(); cause, "a script's `tick` has failed"),
        }
        self.route(retagged, Receipt::join_as(guarantee, receipts), out);
    }

    fn finish(&mut self, out: &mut Filtered) {
        if self.has_news {
            self.tick(out);
        }
    }
}
