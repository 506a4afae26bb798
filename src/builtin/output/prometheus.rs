//! The `prometheus` output.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::builtin::prometheus::instrument::{Instruments, MetricParams};
use crate::config;
use crate::event::Batch;
use crate::plugin::{Destination, Flat, Plugin, Pressure, Setup, Sink};

/// Updates Prometheus metrics from events, and then discards the events. A `<labels>` section applies to all metrics.
/// `docs/monitoring.md` is the guide.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The metrics.
    #[serde(default)]
    metric: Vec<MetricParams>,
}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "prometheus";
    const FLAT: &'static [Flat] = &[];

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        Ok(Destination::Direct(Arc::new(Instruments::new(self.metric, setup)?)))
    }
}

impl Sink for Instruments {
    fn take(&self, batch: Batch, _: &mut Pressure) {
        self.observe(&batch.tag, &batch.entries);
        batch.receipt.settle();
    }
}
