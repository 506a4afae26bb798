//! Wrappers that book what outputs, services and rejections do to the right meter.

use std::sync::Arc;

use async_trait::async_trait;

use crate::event::Batch;
use crate::metrics::{self, Count, Entered, Meter};
use crate::pipeline::watch::{self, Step};
use crate::plugin::{Emitter, Pressure, Service, Sink};

pub struct Metered<T>(pub Arc<Meter>, pub T);

impl Sink for Metered<Emitter> {
    fn take(&self, batch: Batch, pressure: &mut Pressure) {
        let (Self(meter, output), _entered) = (self, self.0.enter());
        meter.add(Count::Received, batch.entries.count());
        meter.add(Count::Bytes, batch.entries.bytes().len());
        meter.add(Count::Batches, 1);
        watch::show(&batch.tag, Step::Taken(&batch.entries));
        output.take(batch, pressure);
    }
}

#[async_trait]
impl Service for Metered<Arc<dyn Service>> {
    async fn start(&self) {
        self.0.over(self.1.start()).await;
    }

    async fn run(&self) {
        self.0.over(self.1.run()).await;
    }

    fn emit_held(&self) -> bool {
        let _entered = self.0.enter();
        self.1.emit_held()
    }

    async fn close(&self) {
        self.0.over(self.1.close()).await;
    }
}

/// Where the account of a rejected event ends for the plugin that sent it.
pub struct Rejects(pub Emitter);

impl Sink for Rejects {
    fn take(&self, batch: Batch, pressure: &mut Pressure) {
        metrics::count(Count::Rejected, batch.entries.count());
        let _entered = Entered::none();
        self.0.take(batch, pressure);
    }
}
