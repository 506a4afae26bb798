//! Prometheus metrics: the agent's own, and those that plugins add.

mod agent;
pub mod instrument;
pub mod labels;
mod page;
mod process;

use std::sync::{Arc, Weak};

pub use page::{Kind, Page};
use parking_lot::Mutex;

use crate::metrics::report::Report;
use crate::plugin::Setup;

/// Adds metrics to the response to a scrape.
pub trait Collector: Send + Sync {
    fn collect(&self, reports: &[Report], page: &mut Page);
}

/// The metrics that plugins add.
#[derive(Default)]
pub struct Collectors(Mutex<Vec<Weak<dyn Collector>>>);

impl Collectors {
    /// The one list that all plugins of the agent share.
    pub fn shared(setup: &Setup<'_>) -> Arc<Self> {
        setup.shared("", Arc::default)
    }

    /// The collector is called at each scrape until it is dropped.
    pub fn add(&self, collector: &Arc<impl Collector + 'static>) {
        let mut collectors = self.0.lock();
        collectors.retain(|collector| collector.strong_count() > 0);
        collectors.push(Arc::downgrade(collector) as _);
    }

    pub fn scrape(&self, reports: &[Report]) -> String {
        let mut page = Page::default();
        let collectors = Vec::from_iter(self.0.lock().iter().filter_map(Weak::upgrade));
        agent::collect(reports, &mut page);
        process::collect(&mut page);
        collectors.iter().for_each(|collector| collector.collect(reports, &mut page));
        page.into_text()
    }
}

/// A page that has only the version, and so adds nothing to a sum.
pub fn version_only() -> String {
    let mut page = Page::default();
    agent::collect(&[], &mut page);
    page.into_text()
}
