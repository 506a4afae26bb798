//! A source with its services, and the switchboard through which it emits.
//!
//! A source whose section a reload leaves as it was does not stop. Its switchboard holds its batches while one pipeline
//! gives way to the next, so its connections, programs and positions all go on.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use tokio::task::JoinSet;

use crate::event::Batch;
use crate::metrics::{Count, Meter};
use crate::pipeline::watch::{self, Step};
use crate::plugin::{Emitter, Gate, Input, Pressure, Rehearsal, Service, Sink, StartError};

/// A source that hangs, as on a dead disk, must not keep the buffers from being saved.
pub const PATIENCE: Duration = Duration::from_secs(15);

pub struct Source {
    /// All that went into building it.
    pub recipe: String,
    pub meter: Arc<Meter>,
    pub input: Box<dyn Input>,
    pub services: Vec<Arc<dyn Service>>,
    pub switchboard: Arc<Switchboard>,
    /// Only in a rehearsal, for an input that has no way of its own to take sample lines.
    pub stand_in: Option<Box<dyn Rehearsal>>,
    pub timers: JoinSet<()>,
}

impl Source {
    pub async fn check_free(&mut self) -> Result<(), StartError> {
        contained(self.input.check_free()).await.unwrap_or_else(|| Err(panicked()))
    }

    pub async fn start(&mut self) -> Result<(), StartError> {
        for service in self.services.clone() {
            self.timers.spawn(async move { service.run().await });
        }
        self.meter.over(contained(self.input.start())).await.unwrap_or_else(|| Err(panicked()))
    }

    /// Returns whether it has stopped in time.
    pub async fn stop(&mut self) -> bool {
        self.timers.shutdown().await;
        self.meter.over(in_time(self.input.stop(), "stopped reading")).await
    }

    pub async fn close(mut self) {
        self.meter.over(in_time(self.input.close(), "closed")).await;
        for service in &self.services {
            service.close().await;
        }
    }

    /// Returns once no batch of it is on its way through the routers.
    pub fn hold(&self) {
        self.switchboard.lines.write().held.get_or_insert_default();
    }

    /// Goes on in the place of `twin`, which was built from the same recipe and never started.
    pub fn take_place_of(self, twin: Self) -> Self {
        *self.meter.about.lock() = twin.meter.about.lock().clone();
        let (mut lines, entered) = (self.switchboard.lines.write(), self.meter.enter());
        lines.targets = std::mem::take(&mut twin.switchboard.lines.write().targets);
        let Held { batches, waiting } = lines.held.take().unwrap_or_default().into_inner();
        for (line, batch) in batches {
            // The next batch meets the same full buffers.
            let _ = lines.targets[line].emit(batch);
        }
        waiting.into_iter().for_each(Waker::wake);
        drop((lines, entered));
        self
    }
}

async fn in_time(call: impl Future<Output = ()>, done: &str) -> bool {
    let outcome = tokio::time::timeout(PATIENCE, contained(call)).await;
    outcome.inspect_err(|_| tracing::warn!("the source has not {done} within {PATIENCE:?}, and is left behind")).is_ok()
}

fn panicked() -> StartError {
    StartError::cannot("start a source", "it panicked")
}

/// `None` after a panic, which must not keep the buffers from being saved.
async fn contained<T>(call: impl Future<Output = T>) -> Option<T> {
    let mut call = std::pin::pin!(call);
    std::future::poll_fn(|context| match catch_unwind(AssertUnwindSafe(|| call.as_mut().poll(context))) {
        Ok(progress) => progress.map(Some),
        Err(_) => Poll::Ready(None),
    })
    .await
}

#[derive(Default)]
pub struct Switchboard {
    lines: RwLock<Lines>,
}

#[derive(Default)]
struct Lines {
    targets: Vec<Emitter>,
    held: Option<Mutex<Held>>,
}

#[derive(Default)]
struct Held {
    batches: Vec<(usize, Batch)>,
    waiting: Vec<Waker>,
}

impl Switchboard {
    /// Twins ask for the same lines in the same order. What `is_counted` is among the source's events.
    pub fn line(self: &Arc<Self>, target: Emitter, meter: &Arc<Meter>, is_counted: bool) -> Emitter {
        let targets = &mut self.lines.write().targets;
        targets.push(target);
        Arc::new(Line { switchboard: self.clone(), number: targets.len() - 1, meter: meter.clone(), is_counted })
    }
}

impl Gate for Switchboard {
    fn poll_open(&self, waker: &Waker) -> Poll<()> {
        let Some(held) = &self.lines.read().held else { return Poll::Ready(()) };
        let waiting = &mut held.lock().waiting;
        if !waiting.last().is_some_and(|last| last.will_wake(waker)) {
            waiting.push(waker.clone());
        }
        Poll::Pending
    }

    fn is_full(&self) -> bool {
        false
    }
}

struct Line {
    switchboard: Arc<Switchboard>,
    number: usize,
    meter: Arc<Meter>,
    is_counted: bool,
}

impl Sink for Line {
    fn take(&self, batch: Batch, pressure: &mut Pressure) {
        let _entered = self.meter.enter();
        if self.is_counted {
            self.meter.add(Count::Received, batch.entries.count());
            self.meter.add(Count::Bytes, batch.entries.bytes().len());
            watch::show(&batch.tag, Step::Read(&batch.entries));
        }
        match &*self.switchboard.lines.read() {
            Lines { targets, held: None } => targets[self.number].take(batch, pressure),
            Lines { held: Some(held), .. } => {
                held.lock().batches.push((self.number, batch));
                pressure.add(self.switchboard.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Panics after a wait, and never stops.
    struct Faulty;

    #[async_trait::async_trait]
    impl Input for Faulty {
        async fn check_free(&mut self) -> Result<(), StartError> {
            self.start().await
        }

        async fn start(&mut self) -> Result<(), StartError> {
            tokio::task::yield_now().await;
            panic!("in a plugin")
        }

        async fn stop(&mut self) {
            std::future::pending().await
        }

        async fn close(&mut self) {
            self.stop().await
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_source_that_panics_or_hangs_ends_only_its_own_call() {
        let (recipe, services, switchboard, stand_in, timers) = Default::default();
        let mut source = Source {
            recipe,
            meter: Meter::current(),
            input: Box::new(Faulty),
            services,
            switchboard,
            stand_in,
            timers,
        };
        for outcome in [source.check_free().await, source.start().await] {
            assert_eq!(outcome.unwrap_err().to_string(), panicked().to_string());
        }
        assert_eq!(tokio::time::timeout(2 * PATIENCE, source.stop()).await, Ok(false));
        assert!(tokio::time::timeout(2 * PATIENCE, source.close()).await.is_ok());
    }
}
