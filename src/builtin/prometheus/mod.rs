//! Metrics for Prometheus: those that the agent always has, and those that plugins add.

mod account;
pub mod instrument;
pub mod labels;
mod page;

use std::sync::{Arc, Weak};

pub use page::{Kind, Page};
use parking_lot::Mutex;

use crate::metrics::Meter;
use crate::metrics::report::Report;

static COLLECTORS: Mutex<Vec<Weak<dyn Collector>>> = Mutex::new(Vec::new());

pub trait Collector: Send + Sync {
    fn collect(&self, reports: &[Report], page: &mut Page);
}

/// It is asked at each scrape, for as long as it lives.
pub fn publish(collector: &Arc<impl Collector + 'static>) {
    let mut collectors = COLLECTORS.lock();
    collectors.retain(|collector| collector.strong_count() > 0);
    collectors.push(Arc::downgrade(collector) as _);
}

/// Blocks.
pub fn scrape() -> String {
    let (reports, mut page) = (Meter::reports(), Page::default());
    let collectors = Vec::from_iter(COLLECTORS.lock().iter().filter_map(Weak::upgrade));
    account::collect(&reports, &mut page);
    collectors.iter().for_each(|collector| collector.collect(&reports, &mut page));
    page.to_string()
}
