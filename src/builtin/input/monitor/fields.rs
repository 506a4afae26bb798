//! Converts a plugin's report into the fields that Fluentd's `monitor_agent` shows.

use serde_json::{Map, Value as Json, json};

use crate::event::EventTime;
use crate::metrics::Count;
use crate::metrics::report::{BufferReport, Category, Report};
use crate::text::{Strftime, Zone};

pub type Fields = Map<String, Json>;

/// The plugins that Fluentd would list, in its order: the inputs, and then each label's outputs and filters.
pub fn listed(reports: &[Report]) -> Vec<&Report> {
    let mut listed = Vec::from_iter(reports.iter().filter(|report| report.about.category != Category::Internal));
    let labels = Vec::from_iter(listed.iter().map(|report| &report.about.label));
    listed.sort_by_cached_key(|Report { about, .. }| {
        let label = labels.iter().position(|&label| *label == about.label);
        (about.category != Category::Input, label, about.category == Category::Filter)
    });
    listed
}

pub fn of(report: &Report, with_config: bool, with_retry: bool) -> Fields {
    let about = &report.about;
    let count = |what| json!(report.get(what));
    // Fluentd does not count a plugin as an output if it only passes events on to its stores.
    let is_output = about.category == Category::Output && !matches!(&*about.kind, "copy" | "roundrobin");
    let mut fields = Fields::new();
    let mut set = |name: &str, value: Json| drop(fields.insert(name.into(), value));
    set("plugin_id", json!(about.id));
    set("plugin_category", json!(about.category));
    set("type", json!(about.kind));
    if with_config {
        set("config", about.config.iter().cloned().collect());
    }
    set("output_plugin", json!(is_output));
    if let Some(buffer) = &report.buffer {
        set("buffer_queue_length", json!(buffer.queued_chunks));
        set("buffer_timekeys", json!(buffer.timekeys));
        set("buffer_total_queued_size", json!(buffer.bytes));
    }
    set("retry_count", if about.category == Category::Output { count(Count::FailedWrites) } else { Json::Null });
    if is_output || about.category != Category::Output {
        set("emit_records", count(if about.category == Category::Filter { Count::Passed } else { Count::Received }));
        set("emit_size", count(Count::Bytes));
    }
    if about.kind == "tail" {
        set("opened_file_count", count(Count::Opened));
        set("closed_file_count", count(Count::Closed));
        set("rotated_file_count", count(Count::Rotated));
        set("throttled_log_count", count(Count::Throttled));
        set("tracked_file_count", json!(report.files.len()));
    }
    if is_output {
        set("emit_count", count(Count::Batches));
        set("write_count", count(Count::Writes));
        set("rollback_count", count(Count::FailedWrites));
        set("slow_flush_count", count(Count::SlowWrites));
        set("flush_time_count", count(Count::WriteMilliseconds));
    }
    if let Some(buffer) = &report.buffer {
        let free = 1.0 - buffer.bytes as f64 / buffer.limit_bytes.max(1) as f64;
        set("buffer_stage_length", json!(buffer.staged_chunks));
        set("buffer_stage_byte_size", json!(buffer.staged_bytes));
        set("buffer_queue_byte_size", json!(buffer.bytes - buffer.staged_bytes));
        set("buffer_available_buffer_space_ratios", json!((free.max(0.0) * 1000.0).round() / 10.0));
        if let (Some(oldest), Some(newest)) = (buffer.timekeys.first(), buffer.timekeys.last()) {
            set("buffer_oldest_timekey", json!(oldest));
            set("buffer_newest_timekey", json!(newest));
        }
    }
    if about.kind == "forward" && is_output {
        set("healthy_nodes_count", json!(report.servers.iter().filter(|server| server.is_up != Some(false)).count()));
        set("registered_nodes_count", json!(report.servers.len()));
    }
    if is_output && with_retry {
        set("retry", report.buffer.as_ref().and_then(retry).unwrap_or(json!({})));
    }
    fields
}

fn retry(buffer: &BufferReport) -> Option<Json> {
    let time = |from_now: f64| {
        let time = EventTime::new(EventTime::now().seconds() + from_now.round() as i64, 0);
        let mut text = Vec::new();
        Strftime::new("%Y-%m-%d %H:%M:%S %z").write(time, &Zone::local(), &mut text);
        String::from_utf8_lossy(&text).into_owned()
    };
    let retry = buffer.retry.as_ref()?;
    Some(json!({"start": time(-retry.since_seconds), "steps": retry.steps, "next_time": time(retry.next_in_seconds)}))
}
