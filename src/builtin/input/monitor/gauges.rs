//! The three inputs that add the agent metrics of fluent-plugin-prometheus. The values are read at each scrape.

use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::fields;
use crate::builtin::prometheus::labels::{Labels, joined};
use crate::builtin::prometheus::{Collector, Collectors, Kind, Page};
use crate::config;
use crate::metrics::Count;
use crate::metrics::report::{Category, Report};
use crate::plugin::{Input, Plugin, Setup, StartError};

/// Each row has the suffix of a metric's name, the `monitor_agent` field with its value, and its help text.
type Table = [(&'static str, &'static str, &'static str)];

const BUFFER: &Table = &[
    ("buffer_queue_length", "buffer_queue_length", "Chunks that wait to be written."),
    ("buffer_total_bytes", "buffer_total_queued_size", "Bytes in the buffer."),
    ("buffer_newest_timekey", "buffer_newest_timekey", "The start of the newest time slice."),
    ("buffer_oldest_timekey", "buffer_oldest_timekey", "The start of the oldest time slice."),
];
const RETRIES: (&str, &str, &str) = ("retry_count", "retry_count", "Writes that have failed.");
const OUTPUT_GAUGES: &Table = &[
    ("buffer_stage_length", "buffer_stage_length", "Chunks that still take events."),
    ("buffer_stage_byte_size", "buffer_stage_byte_size", "Bytes in chunks that still take events."),
    ("buffer_queue_byte_size", "buffer_queue_byte_size", "Bytes in chunks that wait to be written."),
    (
        "buffer_available_space_ratio",
        "buffer_available_buffer_space_ratios",
        "The percentage of the buffer that is free.",
    ),
    ("rollback_count", "rollback_count", "Chunks that went back to the queue."),
];
const OUTPUT_TOTALS: &Table = &[
    RETRIES,
    ("num_errors", "retry_count", "Writes that have failed."),
    ("emit_count", "emit_count", "Batches that were received."),
    ("emit_records", "emit_records", "Events that were received."),
    ("write_count", "write_count", "Writes that have begun."),
    ("flush_time_count", "flush_time_count", "Milliseconds that writes have taken."),
    ("slow_flush_count", "slow_flush_count", "Writes that took longer than slow_flush_log_threshold."),
];

/// Adds the `fluentd_status_*` metrics to the `prometheus` input. Accepts `<labels>`, and ignores `interval`.
#[derive(Deserialize, JsonSchema)]
pub struct OfPlugins {}

/// Adds the `fluentd_output_status_*` metrics to the `prometheus` input. Accepts `<labels>`, and ignores `interval`.
#[derive(Deserialize, JsonSchema)]
pub struct OfOutputs {
    /// Whether cumulative metrics are gauges. With `false` they are counters. The default is `true`.
    gauge_all: Option<bool>,
}

/// Adds the `fluentd_tail_file_*` metrics to the `prometheus` input. Accepts `<labels>`, and ignores `interval`.
#[derive(Deserialize, JsonSchema)]
pub struct OfFiles {}

impl Plugin for OfPlugins {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "prometheus_monitor";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        Gauges::input(MetricGroup::Plugins, setup)
    }
}

impl Plugin for OfOutputs {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "prometheus_output_monitor";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        Gauges::input(
            MetricGroup::Outputs(if self.gauge_all == Some(false) { Kind::Counter } else { Kind::Gauge }),
            setup,
        )
    }
}

impl Plugin for OfFiles {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "prometheus_tail_monitor";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        Gauges::input(MetricGroup::Files, setup)
    }
}

enum MetricGroup {
    Plugins,
    /// Holds the metric type of the cumulative metrics.
    Outputs(Kind),
    Files,
}

struct Gauges {
    group: MetricGroup,
    labels: String,
    collectors: Arc<Collectors>,
}

impl Gauges {
    fn input(group: MetricGroup, setup: &Setup<'_>) -> Result<Box<dyn Input>, config::Error> {
        setup.section().ignore(&["interval"]);
        let reserved = ["plugin_id", "plugin_category", "type", "path"];
        let labels = Labels::default().extended(setup.section(), &reserved)?.constant();
        let labels =
            labels.ok_or_else(|| setup.section().error("these labels can hold only ${hostname} and ${worker_id}"))?;
        Ok(Box::new(Arc::new(Self { group, labels, collectors: Collectors::shared(setup) })))
    }
}

#[async_trait]
impl Input for Arc<Gauges> {
    async fn start(&mut self) -> Result<(), StartError> {
        self.collectors.add(self);
        Ok(())
    }

    async fn stop(&mut self) {}
}

impl Collector for Gauges {
    fn collect(&self, reports: &[Report], page: &mut Page) {
        for report in fields::listed(reports) {
            let about = &report.about;
            let fields = fields::of(report, false, false);
            let own = joined(&self.labels, &[("plugin_id", &about.id), ("type", &about.kind)]);
            let mut add = |prefix: &str, table: &Table, kind, labels: &str| {
                for (name, field, help) in table {
                    let Some(value) = fields.get(*field).and_then(|value| value.as_f64()) else { continue };
                    page.family(&format!("fluentd_{prefix}_{name}"), kind, help).add("", labels, value);
                }
            };
            match self.group {
                MetricGroup::Plugins => {
                    let labels = joined(&own, &[("plugin_category", about.category.name())]);
                    add("status", &[BUFFER, &[RETRIES]].concat(), Kind::Gauge, &labels);
                }
                MetricGroup::Outputs(totals) if about.category == Category::Output => {
                    add("output_status", &[BUFFER, OUTPUT_GAUGES].concat(), Kind::Gauge, &own);
                    add("output_status", OUTPUT_TOTALS, totals, &own);
                    let retry = report.buffer.as_ref().and_then(|buffer| buffer.retry.as_ref());
                    let help = "Seconds from the first failure to the next retry.";
                    let wait = retry.map_or(0.0, |retry| retry.since_seconds + retry.next_in_seconds);
                    page.family("fluentd_output_status_retry_wait", Kind::Gauge, help).add("", &own, wait);
                }
                MetricGroup::Outputs(_) => {}
                MetricGroup::Files => add_file_metrics(report, &own, page),
            }
        }
    }
}

fn add_file_metrics(report: &Report, labels: &str, page: &mut Page) {
    for file in report.files.iter().filter(|file| file.inode != 0) {
        let labels = joined(labels, &[("path", &file.path)]);
        for (name, value, help) in [
            ("position", file.position, "The offset up to which the file's lines are safe."),
            ("inode", file.inode, "The file's inode."),
            ("opened", report.get(Count::Opened), "Files that its source has begun to follow."),
            ("closed", report.get(Count::Closed), "Files that its source has finished."),
            ("rotated", report.get(Count::Rotated), "Rotations that its source has seen."),
            ("throttled", report.get(Count::Throttled), "Times that its source was throttled."),
        ] {
            page.family(&format!("fluentd_tail_file_{name}"), Kind::Gauge, help).add("", &labels, value as f64);
        }
    }
}
