//! The emitters of a source, which a reload can point at a new pipeline.
//!
//! A source keeps running through a reload if its section is unchanged. Its batches are queued here while the old
//! pipeline stops and the new one starts, so its connections, child processes and open files are not interrupted.

use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::{Mutex, RwLock};

use super::watch::{Step, Watchers};
use crate::event::{Batch, Entries, Tag};
use crate::metrics::{Count, Meter};
use crate::plugin::{Emitter, Gate, Pressure, RouteProbe, Sink};

#[derive(Default)]
pub struct SourceRoutes(RwLock<Targets>);

#[derive(Default)]
struct Targets {
    emitters: Vec<Emitter>,
    /// Present during a reload.
    queue: Option<Mutex<Queue>>,
}

#[derive(Default)]
struct Queue {
    /// Each with the index of its emitter.
    batches: Vec<(usize, Batch)>,
    wakers: Vec<Waker>,
}

/// The step as which the watchers see an emitter's batches.
pub type ShownAs = for<'a> fn(&'a Entries) -> Step<'a>;

impl SourceRoutes {
    /// Returns an emitter that leads to `target` until the next reload. An emitter of events has `watchers`, and counts
    /// its batches as read. An emitter of dead letters has none, because the source counts dead letters itself.
    pub fn add(
        self: &Arc<Self>,
        target: Emitter,
        meter: Arc<Meter>,
        watchers: Option<(Arc<Watchers>, ShownAs)>,
    ) -> Emitter {
        let emitters = &mut self.0.write().emitters;
        emitters.push(target);
        Arc::new(SourceEmitter { routes: self.clone(), index: emitters.len() - 1, meter, watchers })
    }

    /// Queues all further batches. Blocks until the calls of `take` that are in progress have returned.
    pub fn pause(&self) {
        self.0.write().queue.get_or_insert_default();
    }

    /// Takes over the targets of `new`, and sends the queued batches there. Two sources that are built from the same
    /// section ask for the same emitters in the same order, so the indexes agree.
    pub fn resume_with(&self, new: &Self) {
        let mut targets = self.0.write();
        targets.emitters = std::mem::take(&mut new.0.write().emitters);
        let Queue { batches, wakers } = targets.queue.take().unwrap_or_default().into_inner();
        for (index, batch) in batches {
            // The backpressure can be ignored, since the source's next batch meets the same full buffers.
            let _ = targets.emitters[index].emit(batch);
        }
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl Gate for SourceRoutes {
    fn poll_open(&self, waker: &Waker) -> Poll<()> {
        let Some(queue) = &self.0.read().queue else { return Poll::Ready(()) };
        let wakers = &mut queue.lock().wakers;
        if !wakers.last().is_some_and(|last| last.will_wake(waker)) {
            wakers.push(waker.clone());
        }
        Poll::Pending
    }

    /// The source is paused for a reload, and not by a size limit.
    fn is_full(&self) -> bool {
        false
    }
}

struct SourceEmitter {
    routes: Arc<SourceRoutes>,
    index: usize,
    meter: Arc<Meter>,
    watchers: Option<(Arc<Watchers>, ShownAs)>,
}

impl Sink for SourceEmitter {
    fn take(&self, batch: Batch, pressure: &mut Pressure) {
        let _entered = self.meter.enter();
        if let Some((watchers, step)) = &self.watchers {
            self.meter.add(Count::Received, batch.entries.count());
            self.meter.add(Count::Bytes, batch.entries.bytes().len());
            watchers.show(&self.meter, &batch.tag, step(&batch.entries));
        }
        // Batches lock in their order. Otherwise one could hold the lock and wait for an earlier one that a reload blocks.
        match &*pressure.route.in_order(|| self.routes.0.read()) {
            Targets { emitters, queue: None } => emitters[self.index].take(batch, pressure),
            Targets { queue: Some(queue), .. } => {
                pressure.route.wait_for_earlier_batches();
                queue.lock().batches.push((self.index, batch));
                pressure.add(self.routes.clone());
            }
        }
    }

    fn probe(&self, tag: &Tag, route: &mut RouteProbe) {
        match &*self.routes.0.read() {
            Targets { emitters, queue: None } => emitters[self.index].probe(tag, route),
            Targets { queue: Some(_), .. } => route.pressure.add(self.routes.clone()),
        }
    }
}
