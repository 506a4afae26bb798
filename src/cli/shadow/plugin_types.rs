//! What `shadow` knows about types of plugins. Whatever is not known to be harmless is not run.

use crate::config::same_name;

/// Outputs that only route or drop events.
pub const ROUTING_OUTPUTS: &[&str] = &[
    "copy",
    "relabel",
    "rewrite_tag_filter",
    "record_modifier",
    "record_reformer",
    "route",
    "detect_exceptions",
    "null",
];

/// Outputs that send or store events, and emit none.
pub const FINAL_OUTPUTS: &[&str] = &[
    "elasticsearch",
    "elasticsearch_data_stream",
    "exec",
    "forward",
    "loki",
    "opensearch",
    "opensearch_data_stream",
    "opentelemetry",
    "prometheus",
    "splunk_hec",
    "tdlog",
];

/// The outputs that have a formatter, each with its default and whether it takes flat parameters for it.
const FORMATTING_OUTPUTS: &[(&str, &str, bool)] = &[
    ("file", "out_file", true),
    ("s3", "out_file", true),
    ("stdout", "stdout", true),
    ("http", "json", false),
    ("kafka", "json", false),
    ("kafka2", "json", false),
    ("kafka_buffered", "json", false),
    ("rdkafka", "json", false),
    ("rdkafka2", "json", false),
    ("remote_syslog", "ltsv", false),
];

/// The flat parameters that stand for `<format>` and `<inject>`.
pub const FLAT_FORMAT_PARAMETERS: &[&str] = &[
    "add_newline",
    "delimiter",
    "escape_formulas",
    "fields",
    "force_quotes",
    "format",
    "include_tag_key",
    "include_time_key",
    "json_parser",
    "keys",
    "label_delimiter",
    "localtime",
    "message_key",
    "newline",
    "output_tag",
    "output_time",
    "output_type",
    "replacement",
    "tag_key",
    "time_as_epoch",
    "time_format",
    "time_key",
    "time_type",
    "timezone",
    "utc",
];

/// Filters whose result depends only on the events, and that store and send nothing.
pub const PURE_FILTERS: &[&str] = &[
    "concat",
    "dedot",
    "elasticsearch_genid",
    "geoip",
    "grep",
    "parser",
    "record_modifier",
    "record_transformer",
    "typecast",
];

/// Plugins that never copy an event's time into its record or tag.
pub const IGNORE_TIME: &[&str] = &["concat", "grep", "parser", "relabel", "null", "rewrite_tag_filter"];

/// Filters that pass each event on unchanged, so leaving them out hides nothing.
pub const OBSERVING_FILTERS: &[&str] = &["stdout", "prometheus"];

/// Inputs that only report on the agent itself.
pub const MONITORING_INPUTS: &[&str] = &[
    "debug_agent",
    "monitor_agent",
    "prometheus",
    "prometheus_monitor",
    "prometheus_output_monitor",
    "prometheus_tail_monitor",
];

pub fn is_among(kind: &str, kinds: &[&str]) -> bool {
    kinds.iter().any(|known| same_name(known, kind))
}

/// An output's default formatter, and whether it takes flat parameters for it.
pub fn default_format(kind: &str) -> Option<(&'static str, bool)> {
    FORMATTING_OUTPUTS.iter().find(|(known, ..)| same_name(known, kind)).map(|&(_, format, is_flat)| (format, is_flat))
}

/// Why a built-in filter or parser is not run, even on a sample.
pub fn obstacle(kind: &str) -> Option<&'static str> {
    let obstacles = [
        ("kubernetes_metadata", "it talks to the Kubernetes API"),
        ("throttle", "its result depends on when each event is read"),
    ];
    obstacles.into_iter().find(|(known, _)| same_name(known, kind)).map(|(_, reason)| reason)
}
