//! The `lua` input.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::MissedTickBehavior;

use crate::config::{self, Seconds};
use crate::event::{Batch, Guarantee, Retagged};
use crate::metrics::{inherit, warn_throttled};
use crate::plugin::{Emitter, Flat, Input, Plugin, Pressure, Setup, StartError};
use crate::runtime::lua::{Http, Script, ScriptKind, ScriptOptions};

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
        Ok(Box::new(LuaInput { poller: Poller { script, tag, interval, emitter: setup.emitter()? }, http, task: None }))
    }
}

struct LuaInput {
    poller: Poller,
    http: Arc<Http>,
    /// Dropping the sender ends the task.
    task: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

#[derive(Clone)]
struct Poller {
    script: Script,
    tag: Option<String>,
    interval: Duration,
    emitter: Emitter,
}

#[async_trait]
impl Input for LuaInput {
    async fn start(&mut self) -> Result<(), StartError> {
        let (stop, stopped) = oneshot::channel();
        self.task = Some((stop, tokio::spawn(inherit(self.poller.clone().run(stopped)))));
        Ok(())
    }

    async fn stop(&mut self) {
        self.http.stop();
        if let Some((stop, task)) = self.task.take() {
            drop(stop);
            let _ = task.await;
        }
    }
}

impl Poller {
    async fn run(self, mut stopped: oneshot::Receiver<()>) {
        let mut timer = tokio::time::interval(self.interval);
        let mut pressure = Pressure::default();
        timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                _ = &mut stopped => return,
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
