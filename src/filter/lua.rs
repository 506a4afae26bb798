//! The `lua` filter.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{self, Seconds};
use crate::event::{Batch, Entries, Retagged, Tag};
use crate::lua::{Options, Role, Script};
use crate::metrics::warn_throttled;
use crate::plugin::{Emitter, Filter, Filtered, Plugin, Pressure, Setup, Sink};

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
        }))
    }
}

struct LuaFilter {
    script: Script,
    interval: Duration,
    own: Arc<OwnEvents>,
    /// Whether events have come since the last `tick`.
    has_news: bool,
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
    fn route(&self, retagged: Retagged, out: &mut Filtered) {
        for (_, tag, entries) in retagged.groups {
            out.emit(&(self.own.clone() as Emitter), Batch { tag, entries, receipt: out.hold() });
        }
    }
}

impl Filter for LuaFilter {
    fn filter(&mut self, tag: &Tag, entries: &Entries, out: &mut Filtered) {
        if self.own.on_their_way.lock().iter().any(|own| Arc::ptr_eq(own, tag)) {
            return entries.iter().for_each(|event| out.entries.push_event(event));
        }
        self.has_news = true;
        let (mut retagged, mut held) = (Retagged::default(), out.entries.bytes().len());
        self.script.hold(|script| {
            for event in entries.iter() {
                let machine = script.machine();
                match machine.filter(tag, event, held) {
                    Ok(()) => machine.each_emitted(|emitted| {
                        held += emitted.add_to(match emitted.tag {
                            Some(new) if *new != **tag => retagged.group(0, new),
                            _ => &mut out.entries,
                        });
                    }),
                    Err(reason) => out.reject(event, reason),
                }
            }
        });
        self.route(retagged, out);
    }

    fn period(&self) -> Option<Duration> {
        Some(self.interval)
    }

    fn tick(&mut self, out: &mut Filtered) {
        self.has_news = false;
        let mut retagged = Retagged::default();
        let result = self.script.hold(|script| {
            let machine = script.machine();
            let result = machine.prompt("tick", false);
            // Even after an error, since `state` may already count them as gone.
            machine.each_emitted(|emitted| {
                emitted.add_to(retagged.group(0, emitted.tag.unwrap_or_default()));
            });
            result
        });
        if let Err(cause) = result {
            warn_throttled!(self.script.path(); cause, "a script's `tick` has failed");
        }
        self.route(retagged, out);
    }

    fn finish(&mut self, out: &mut Filtered) {
        if self.has_news {
            self.tick(out);
        }
    }
}
