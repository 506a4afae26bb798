//! Wrappers that attribute counts and log lines to the right plugin.

use std::sync::Arc;

use async_trait::async_trait;

use super::router::Gates;
use super::watch::{Step, Watchers};
use crate::event::{Batch, Tag};
use crate::metrics::{Count, Meter};
use crate::plugin::{Emitter, Pressure, RouteProbe, Service, Sink};

/// Counts the batches that an output takes.
pub struct MeteredOutput {
    pub output: Emitter,
    pub gates: Gates,
    pub meter: Arc<Meter>,
    pub watchers: Arc<Watchers>,
    /// As in `Step::Taken`.
    pub is_last_match: bool,
}

impl Sink for MeteredOutput {
    fn take(&self, batch: Batch, pressure: &mut Pressure) {
        let Self { output, gates, meter, watchers, is_last_match } = self;
        let _entered = meter.enter();
        meter.add(Count::Received, batch.entries.count());
        meter.add(Count::Bytes, batch.entries.bytes().len());
        meter.add(Count::Batches, 1);
        watchers.show(meter, &batch.tag, Step::Taken { entries: &batch.entries, is_last_match: *is_last_match });
        pressure.send_as(meter, &**output, batch);
        pressure.add_full(gates);
    }

    fn probe(&self, tag: &Tag, route: &mut RouteProbe) {
        route.pressure.add_full(&self.gates);
        self.output.probe(tag, route);
    }
}

/// Makes a plugin the sender of the batches that it creates, but not of batches that it only passes on.
pub struct SentBy(pub Arc<Meter>, pub Emitter);

impl Sink for SentBy {
    fn take(&self, batch: Batch, pressure: &mut Pressure) {
        match pressure.route.sender {
            Some(_) => self.1.take(batch, pressure),
            None => pressure.send_as(&self.0, &*self.1, batch),
        }
    }

    fn probe(&self, tag: &Tag, route: &mut RouteProbe) {
        self.1.probe(tag, route);
    }
}

/// Routes events to `@ERROR`. The sender counts them as rejected, and does not count what happens to them afterwards.
pub struct Rejects(pub Emitter);

impl Sink for Rejects {
    fn take(&self, batch: Batch, pressure: &mut Pressure) {
        pressure.sender().add(Count::Rejected, batch.entries.count());
        let _entered = Meter::agent().enter();
        pressure.send_as(Meter::agent(), &*self.0, batch);
    }
}

pub struct MeteredService(pub Arc<Meter>, pub Arc<dyn Service>);

#[async_trait]
impl Service for MeteredService {
    async fn start(&self) {
        self.0.over(self.1.start()).await;
    }

    async fn run(&self) {
        self.0.over(self.1.run()).await;
    }

    async fn emit_held(&self) -> bool {
        self.0.over(self.1.emit_held()).await
    }

    fn emits_after_flush(&self) -> bool {
        self.1.emits_after_flush()
    }

    fn flush(&self) {
        self.1.flush();
    }

    async fn finish(&self) -> bool {
        self.0.over(self.1.finish()).await
    }

    async fn close(&self) {
        self.0.over(self.1.close()).await;
    }
}
