//! The agent's own metrics: its event counters, and the state of its files, buffers and servers.

use std::time::{SystemTime, UNIX_EPOCH};

use super::labels::joined;
use super::{Kind, Page};
use crate::metrics::Count;
use crate::metrics::dead_letters::DeadLetterReason;
use crate::metrics::report::{Category, ConfigurationReport, Report, RubyReport};

pub fn collect(reports: &[Report], page: &mut Page) {
    let version = joined("", &[("version", env!("CARGO_PKG_VERSION"))]);
    page.family("tailfwd_build_info", Kind::Gauge, "The version.").add("", &version, 1.0);
    if let Some(ruby) = reports.iter().find_map(|report| report.ruby.as_ref()) {
        collect_ruby(ruby, page);
    }
    // The port of a further worker has no reports, and must not repeat the series of the first.
    if !reports.is_empty() {
        collect_dead_letters(reports, page);
    }
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    for report in reports {
        if let Some(configuration) = &report.configuration {
            collect_configuration(configuration, page);
        }
        if let Some(limit) = report.memory_limit_bytes {
            let help = "The budget for the events that all plugins hold in memory.";
            page.family("tailfwd_memory_limit_bytes", Kind::Gauge, help).add("", "", limit as f64);
        }
        let about = &report.about;
        let own =
            joined("", &[("plugin_id", &about.id), ("plugin_category", about.category.name()), ("type", &about.kind)]);
        let mut add = |name: &str, help: &str, more: &[(&str, &str)], value: u64| {
            let kind = if name.ends_with("_total") { Kind::Counter } else { Kind::Gauge };
            page.family(&format!("tailfwd_{name}"), kind, help).add("", &joined(&own, more), value as f64);
        };
        // Zeros are included, because `rate()` misses the increase in a series' first sample.
        for (step, &count) in report.events.iter().filter(|(step, _)| **step != Count::Buffered) {
            add("events_total", "Events, by what became of them.", &[("step", &step.name())], count);
        }
        let is_filter = about.category == Category::Filter;
        for (reason, &count) in report.dropped.iter().filter(|(_, count)| !is_filter || **count > 0) {
            add("dropped_events_total", "Events that were dropped.", &[("reason", &reason.name())], count);
        }
        if about.category != Category::Internal {
            let help = "Values that `types` could not convert, and made null.";
            add("invalid_values_total", help, &[], report.get(Count::InvalidValues));
        }
        if about.kind == "tail" {
            let help = "Bytes of logs that vanished before they were read.";
            add("lost_bytes_total", help, &[], report.get(Count::LostBytes));
            add("gaps_total", "Parts of logs that vanished before they were read.", &[], report.get(Count::Gaps));
            let help = "Gaps whose size is not known, and that may be empty.";
            add("gaps_of_unknown_size_total", help, &[], report.get(Count::GapsOfUnknownSize));
        }
        if let Some(bytes) = report.memory_bytes {
            add("memory_bytes", "Bytes of the memory budget that a plugin holds.", &[], bytes);
        }
        if let Some(bytes) = report.script_memory_bytes {
            add("script_memory_bytes", "The memory of a plugin's Lua scripts.", &[], bytes);
        }
        for ruby in &report.ruby_plugins {
            let labels = [("ruby_kind", &*ruby.kind), ("ruby_type", &*ruby.name)];
            add("ruby_plugin_up", "1 if a plugin that needs Ruby is running.", &labels, ruby.is_up.into());
        }
        for file in &report.files {
            let path = [("path", &*file.path)];
            add("file_lag_bytes", "Bytes of a log that are not safe yet.", &path, file.lag_bytes);
            add("file_deleted_bytes", "Bytes that are held in a log's deleted files.", &path, file.deleted_bytes);
            add("file_lost_bytes_total", "Bytes of a log that vanished before they were read.", &path, file.lost_bytes);
            add("file_unreadable", "1 if a log cannot be read.", &path, file.error.is_some().into());
        }
        for (partition, lag) in report.partitions.iter().filter_map(|partition| Some((partition, partition.lag?))) {
            let labels = [("topic", &*partition.topic), ("partition", &*partition.partition.to_string())];
            add("partition_lag", "Messages of a Kafka partition that are not safe yet.", &labels, lag);
        }
        for sender in &report.senders {
            // The host name is no label: a sender chooses it, and could make a new series with each connection.
            let address = sender.address.map_or_else(|| "other".into(), |address| address.to_string());
            let labels = [("sender", &*address)];
            add("sender_events_total", "Events that a sender has sent.", &labels, sender.events);
            let heard_at = now.saturating_sub(sender.silent_seconds);
            add("sender_last_event_timestamp_seconds", "When a sender's last event arrived.", &labels, heard_at);
        }
        if let Some(buffer) = &report.buffer {
            add("buffer_events", "Events in a buffer.", &[], report.get(Count::Buffered));
            add("buffer_bytes", "Bytes in a buffer.", &[], buffer.bytes);
            add("buffer_limit_bytes", "The size at which a buffer is full.", &[], buffer.limit_bytes);
            add("buffer_age_seconds", "The age of a buffer's oldest chunk.", &[], buffer.age_seconds);
            let help = "For how long a chunk has been due with no delivery.";
            add("output_stuck_seconds", help, &[], buffer.stuck_seconds);
        }
        for (server, is_up) in report.servers.iter().filter_map(|server| Some((server, server.is_up?))) {
            let help = "1 if a server took the last chunk or heartbeat.";
            add("server_up", help, &[("server", &server.name)], is_up.into());
        }
    }
}

/// Every reason has its series, so that an alert can tell no dead letters from no agent.
fn collect_dead_letters(reports: &[Report], page: &mut Page) {
    for reason in DeadLetterReason::ALL {
        let groups = reports.iter().flat_map(|report| &report.dead_letters).filter(|group| group.reason == reason);
        let events: u64 = groups.clone().map(|group| group.events).sum();
        let bytes: u64 = groups.clone().map(|group| group.bytes).sum();
        let age = groups.map(|group| group.age_seconds).max().unwrap_or(0);
        let labels = joined("", &[("reason", reason.name())]);
        let metrics = [
            ("events", "Events that are kept as dead letters.", events),
            ("bytes", "The size of the dead letters.", bytes),
            ("age_seconds", "The age of the oldest dead letter.", age),
        ];
        for (name, help, value) in metrics {
            page.family(&format!("tailfwd_dead_letter_{name}"), Kind::Gauge, help).add("", &labels, value as f64);
        }
    }
}

fn collect_configuration(configuration: &ConfigurationReport, page: &mut Page) {
    let &ConfigurationReport { loaded_at, reload_failures, .. } = configuration;
    let hash = joined("", &[("hash", &configuration.hash)]);
    let is_successful = configuration.failed_reload.is_none().into();
    let metrics = [
        ("info", Kind::Gauge, "The hash of the configuration in use.", &*hash, 1),
        ("loaded_timestamp_seconds", Kind::Gauge, "When the configuration in use was loaded.", "", loaded_at),
        ("last_reload_successful", Kind::Gauge, "0 from a failed reload until one succeeds.", "", is_successful),
        ("reload_failures_total", Kind::Counter, "Reloads that have failed.", "", reload_failures),
    ];
    for (name, kind, help, labels, value) in metrics {
        page.family(&format!("tailfwd_config_{name}"), kind, help).add("", labels, value as f64);
    }
}

/// The one Fluentd process that runs all Ruby plugins.
fn collect_ruby(ruby: &RubyReport, page: &mut Page) {
    let versions = joined("", &[("fluentd_version", &ruby.fluentd_version), ("ruby_version", &ruby.ruby_version)]);
    let metrics = [
        ("info", Kind::Gauge, "The versions of Fluentd and Ruby.", &*versions, 1),
        ("up", Kind::Gauge, "1 if the process of the Ruby plugins is running.", "", ruby.pid.is_some().into()),
        ("restarts_total", Kind::Counter, "How often the process of the Ruby plugins has ended.", "", ruby.restarts),
        ("memory_bytes", Kind::Gauge, "The resident size of the process of the Ruby plugins.", "", ruby.memory_bytes),
    ];
    for (name, kind, help, labels, value) in metrics {
        page.family(&format!("tailfwd_ruby_{name}"), kind, help).add("", labels, value as f64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::Meter;
    use crate::metrics::dead_letters::DeadLetterReport;
    use crate::metrics::report::{About, RubyPluginReport};

    const ALERTS: &str = include_str!("../../../packaging/prometheus/alerts.yml");

    #[test]
    fn dead_letters_are_summed_by_reason_and_every_reason_has_a_series() {
        let mut report = Meter::new(About::internal("rejected"), None, Default::default()).report();
        for (origin, events, age_seconds) in [("a", 3, 60), ("b", 4, 20)] {
            let reason = DeadLetterReason::Refused;
            let origin = origin.into();
            report.dead_letters.push(DeadLetterReport {
                reason,
                origin,
                chunks: 1,
                events,
                bytes: 100,
                age_seconds,
                cause: None,
            });
        }
        let mut page = Page::default();
        collect(&[report], &mut page);
        let text = page.into_text();
        let series = text.lines().filter_map(|line| line.strip_prefix("tailfwd_dead_letter_"));
        let (zeros, others): (Vec<_>, Vec<_>) = series.partition(|line| line.ends_with(" 0.0"));
        let expected = [
            r#"age_seconds{reason="refused"} 60.0"#,
            r#"bytes{reason="refused"} 200.0"#,
            r#"events{reason="refused"} 7.0"#,
        ];
        assert_eq!(others, expected);
        assert_eq!(zeros.len(), 3 * (DeadLetterReason::ALL.len() - 1));
    }

    #[test]
    fn the_alert_and_the_dashboard_name_the_reasons_of_undelivered_events() {
        let undelivered = DeadLetterReason::ALL.into_iter().filter(|reason| reason.is_undelivered());
        let reasons = Vec::from_iter(undelivered.map(DeadLetterReason::name)).join("|");
        assert!(ALERTS.contains(&format!("tailfwd_dead_letter_events{{reason=~\"{reasons}\"}}")));
        assert!(include_str!("../../../packaging/prometheus/dashboard.json").contains(&format!("\"{reasons}\\")));
    }

    #[test]
    fn the_ruby_process_has_one_series_and_each_of_its_plugins_another() {
        let scrape = |has_ruby: bool| {
            let reports = ["a", "b"].map(|name| {
                let mut report = Meter::new(About::internal(name), None, Default::default()).report();
                let [fluentd_version, ruby_version] = ["1.16", "3.1"].map(String::from);
                let ruby = RubyReport { pid: None, fluentd_version, ruby_version, restarts: 2, memory_bytes: 0 };
                report.ruby = has_ruby.then_some(ruby);
                let plugin = RubyPluginReport { kind: "parser".into(), name: "own".into(), is_up: name == "a" };
                report.ruby_plugins.extend(has_ruby.then_some(plugin));
                report
            });
            let mut page = Page::default();
            collect(&reports, &mut page);
            page.into_text()
        };
        let expected = [
            r#"info{fluentd_version="1.16",ruby_version="3.1"} 1.0"#,
            "memory_bytes 0.0",
            r#"plugin_up{plugin_id="a",plugin_category="internal",type="a",ruby_kind="parser",ruby_type="own"} 1.0"#,
            r#"plugin_up{plugin_id="b",plugin_category="internal",type="b",ruby_kind="parser",ruby_type="own"} 0.0"#,
            "restarts_total 2.0",
            "up 0.0",
        ];
        assert_eq!(
            Vec::from_iter(scrape(true).lines().filter_map(|line| line.strip_prefix("tailfwd_ruby_"))),
            expected
        );
        let words = ALERTS.split([' ', '(', '[']);
        let mut in_alerts = words.filter(|word| word.starts_with("tailfwd_ruby_"));
        assert_eq!(in_alerts.find(|name| !scrape(true).contains(&format!("# TYPE {name} "))), None);
        assert!(!scrape(false).contains("ruby"));
    }
}
