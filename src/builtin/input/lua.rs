//! The `lua` input.

use std::path::PathBuf;
use std::time::Duration;

use futures_util::FutureExt;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::MissedTickBehavior;

use super::task;
use crate::config::{self, Seconds};
use crate::event::{Batch, Guarantee, Retagged};
use crate::metrics::warn_throttled;
use crate::plugin::{Emitter, Flat, Input, Plugin, Pressure, Setup};
use crate::runtime::lua::{Http, Script, ScriptKind, ScriptOptions};
use crate::runtime::program::ShutdownSignal;

/// Calls the function `poll` of a Lua script, at startup and then on a timer. `docs/lua.md` is the guide.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The path of the script.
    path: Option<PathBuf>,
    /// The tag of events for which the script names none.
    tag: Option<String>,
    /// How often `poll` is called. The default is a minute.
    interval: Option<Seconds>,
}

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "lua";
    const FLAT: &'static [Flat] = &[];

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let http = Http::read(setup.section())?;
        let script =
            Script::new(setup, ScriptOptions { kind: ScriptKind::Input, path: self.path, http: Some(http.clone()) })?;
        let tag = script.tag(self.tag);
        let interval = script.interval(self.interval, setup.section())?;
        let poller = Poller { script, tag, interval, emitter: setup.emitter()? };
        Ok(task::input(|shutdown| {
            Ok(async move {
                // A request in progress must not delay the shutdown.
                let stop_requests = shutdown.wait().map(|()| http.stop());
                tokio::join!(stop_requests, poller.run(&shutdown));
            })
        }))
    }
}

struct Poller {
    script: Script,
    tag: Option<String>,
    interval: Duration,
    emitter: Emitter,
}

impl Poller {
    async fn run(self, shutdown: &ShutdownSignal) {
        let mut timer = tokio::time::interval(self.interval);
        let mut pressure = Pressure::default();
        timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                () = shutdown.wait() => return,
                _ = async { tokio::join!(pressure.wait(), timer.tick()) } => {}
            }
            let own_tag = self.tag.clone();
            let emitter = self.emitter.clone();
            let polled = self.script.locked_blocking(move |script| {
                let receipt = script.checkpoint().release(Guarantee::Buffered);
                let interpreter = script.interpreter();
                let mut retagged = Retagged::default();
                let mut pressure = Pressure::default();
                let result = interpreter.call_by_name("poll", own_tag.is_some());
                // The events are emitted even after an error, since the script's `state` may count them as read.
                interpreter.each_emitted(|emitted| {
                    emitted.add_to(retagged.group(0, emitted.tag.or(own_tag.as_deref()).unwrap_or_default()));
                });
                for (_, tag, entries) in retagged.groups {
                    emitter.take(Batch { tag, entries, receipt: receipt.split() }, &mut pressure);
                }
                receipt.settle();
                (pressure, result)
            });
            let result;
            (pressure, result) = polled.await.unwrap_or_else(|panic| (Pressure::default(), Err(panic)));
            if let Err(cause) = result {
                warn_throttled!(self.script.path(); cause, "a script's `poll` has failed");
            }
        }
    }
}
