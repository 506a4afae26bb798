//! The meters of the running pipeline, for `tailfwd status` and the monitoring inputs.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::Meter;
use super::configuration::ConfigurationState;
use super::report::Report;

#[derive(Default)]
pub struct MeterRegistry {
    published: watch::Sender<Published>,
    pub configuration: Mutex<ConfigurationState>,
}

#[derive(Clone, Default)]
struct Published {
    meters: Vec<Arc<Meter>>,
    memory_limit: usize,
}

impl MeterRegistry {
    /// Replaces the meters, once a pipeline has started.
    pub fn publish(&self, meters: Vec<Arc<Meter>>, memory_limit: usize) {
        self.published.send_replace(Published { meters, memory_limit });
    }

    /// Waits until the whole pipeline of this meter's plugin has started.
    pub async fn wait_for(&self, meter: &Arc<Meter>) {
        let has_it = |published: &Published| published.meters.iter().any(|other| Arc::ptr_eq(other, meter));
        let _ = self.published.subscribe().wait_for(has_it).await;
    }

    pub fn meters(&self) -> Vec<Arc<Meter>> {
        self.published.borrow().meters.clone()
    }

    /// One report for each plugin, and one for the agent. Blocks while each plugin answers.
    pub fn reports(&self) -> Vec<Report> {
        let Published { meters, memory_limit } = self.published.borrow().clone();
        let mut reports = Vec::from_iter(meters.iter().map(|meter| meter.report()));
        let configuration = self.configuration.lock().report();
        reports.push(Report {
            memory_limit_bytes: Some(memory_limit as u64),
            configuration,
            ..Meter::agent().report()
        });
        reports
    }

    /// Calls `reports` on the runtime's blocking thread pool.
    pub async fn gather(self: &Arc<Self>) -> Vec<Report> {
        let registry = self.clone();
        super::spawn_blocking(move || registry.reports()).await.unwrap_or_default()
    }
}
