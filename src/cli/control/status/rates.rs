//! The rate of each plugin between the polls of `--watch`, as a sparkline.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use indicatif::HumanCount;

use crate::metrics::Count;
use crate::metrics::report::Report;

const RATES_KEPT: usize = 24;

#[derive(Default)]
pub struct Rates(HashMap<String, History>);

struct History {
    polled_at: Instant,
    events: u64,
    rates: VecDeque<f64>,
}

impl Rates {
    /// Notes the plugin's count. The first poll of a plugin gives no line.
    pub fn line(&mut self, report: &Report) -> Option<String> {
        let now = Instant::now();
        let events = report.get(if report.buffer.is_some() { Count::Delivered } else { Count::Received });
        let Some(history) = self.0.get_mut(&report.about.id) else {
            self.0.insert(report.about.id.clone(), History { polled_at: now, events, rates: VecDeque::new() });
            return None;
        };
        let rate = events.saturating_sub(history.events) as f64 / (now - history.polled_at).as_secs_f64();
        history.polled_at = now;
        history.events = events;
        history.rates.push_back(rate);
        history.rates.drain(..history.rates.len().saturating_sub(RATES_KEPT));
        Some(format!("{} {} a second", sparkline(history.rates.make_contiguous()), HumanCount(rate as u64)))
    }
}

fn sparkline(values: &[f64]) -> String {
    let highest = values.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    values
        .iter()
        .map(|value| ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][(value / highest * 7.0).ceil() as usize])
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_sparkline_tells_little_from_nothing() {
        assert_eq!([super::sparkline(&[0.0, 1.0, 50.0, 100.0]), super::sparkline(&[0.0])], ["▁▂▅█", "▁"]);
    }
}
