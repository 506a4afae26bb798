//! The `prometheus` filter.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::builtin::prometheus::instrument::{Instruments, MetricParams};
use crate::config;
use crate::event::{Entries, Tag};
use crate::plugin::{Filter, Filtered, Plugin, Setup};

/// Updates Prometheus metrics from events, and passes the events on unchanged. A `<labels>` section adds labels to all
/// of the metrics. See `docs/monitoring.md`.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The metrics.
    #[serde(default)]
    metric: Vec<MetricParams>,
}

impl Plugin for Params {
    type Kind = Box<dyn Filter>;
    const NAME: &'static str = "prometheus";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        Ok(Box::new(Instruments::new(self.metric, setup)?))
    }
}

impl Filter for Instruments {
    fn filter(&mut self, tag: &Tag, entries: &Entries, out: &mut Filtered) {
        self.observe(tag, entries);
        entries.iter().for_each(|event| out.entries.push_event(event));
    }
}
