//! The meters of the running pipeline, for `tailfwd status` and the monitoring inputs.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Meter;
use super::report::Report;

#[derive(Default)]
pub struct MeterRegistry(Mutex<Vec<Arc<Meter>>>);

impl MeterRegistry {
    /// Replaces the meters, once a pipeline has started.
    pub fn publish(&self, meters: Vec<Arc<Meter>>) {
        *self.0.lock() = meters;
    }

    /// One report for each plugin, and one for the agent. Blocks while each plugin answers.
    pub fn reports(&self) -> Vec<Report> {
        let meters = self.0.lock().clone();
        meters.iter().chain([Meter::agent()]).map(|meter| meter.report()).collect()
    }

    /// Calls `reports` on the runtime's blocking thread pool.
    pub async fn gather(self: &Arc<Self>) -> Vec<Report> {
        let registry = self.clone();
        super::spawn_blocking(move || registry.reports()).await.unwrap_or_default()
    }
}
