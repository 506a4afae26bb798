//! The list of built-in plugins.

use super::{filter, formatter, input, output, parser};
use crate::plugin::Registry;

/// The plugins that a build may lack: their cargo feature, their kind, and all their names.
const OPTIONAL: [(&str, &str, &[&str]); 10] = [
    ("elasticsearch", "output", &["elasticsearch", "opensearch"]),
    ("elasticsearch", "output", &["elasticsearch_data_stream", "opensearch_data_stream"]),
    ("kafka", "input", &["kafka", "kafka_group", "rdkafka_group"]),
    ("kafka", "output", &["kafka", "kafka2", "kafka_buffered", "rdkafka", "rdkafka2"]),
    ("lua", "input", &["lua"]),
    ("lua", "parser", &["lua"]),
    ("lua", "filter", &["lua"]),
    ("lua", "formatter", &["lua"]),
    ("lua", "output", &["lua"]),
    ("s3", "output", &["s3"]),
];

pub fn registry() -> Registry {
    let mut registry = Registry::empty();

    // Inputs
    registry.add::<input::monitor::agent::Params>();
    registry.add::<input::monitor::prometheus::Params>();
    registry.add::<input::monitor::gauges::OfPlugins>();
    registry.add::<input::monitor::gauges::OfOutputs>();
    registry.add::<input::monitor::gauges::OfFiles>();
    registry.add::<input::ruby_process::DebugAgent>();
    registry.add::<input::ruby_process::GcStat>();
    registry.add::<input::ruby_process::ObjectSpace>();
    registry.add::<input::exec::Params>();
    registry.add::<input::http::Params>();
    registry.add::<input::opentelemetry::Params>();
    registry.add::<input::sample::Params>();
    registry.add::<input::syslog::Params>();
    registry.add::<input::systemd::Params>();
    registry.add::<input::tail::Params>();
    registry.add::<input::tcp::Params>();
    registry.add::<input::udp::Params>();
    registry.add::<input::forward::unix::Params>();
    registry.add::<input::forward::Params>();

    // Parsers
    registry.add::<parser::cri::Params>();
    registry.add::<parser::csv::Params>();
    registry.add::<parser::grok::Params>();
    registry.add::<parser::grok::MultilineParams>();
    registry.add::<parser::json::Params>();
    registry.add::<parser::klog::Params>();
    registry.add::<parser::klog::MultilineParams>();
    registry.add::<parser::ltsv::Params>();
    registry.add::<parser::msgpack::Params>();
    registry.add::<parser::multi_format::Params>();
    registry.add::<parser::none::Params>();
    registry.add::<parser::none_with_hostname::Params>();
    registry.add::<parser::psv_schema::Params>();
    registry.add::<parser::tsv::Params>();
    registry.add::<parser::apache::Params>();
    registry.add::<parser::apache2::Params>();
    registry.add::<parser::apache_error::Params>();
    registry.add::<parser::multiline::Params>();
    registry.add::<parser::nginx::Params>();
    registry.add::<parser::regexp::Params>();
    registry.add::<parser::syslog::Params>();

    // Filters
    registry.add::<filter::prometheus::Params>();
    registry.add::<filter::concat::Params>();
    registry.add::<filter::grep::Params>();
    registry.add::<filter::kubernetes::Params>();
    registry.add::<filter::stdout::Params>();
    registry.add::<filter::parser::Params>();
    registry.add::<filter::record::modifier::Params>();
    registry.add::<filter::record::transformer::Params>();
    registry.add::<filter::throttle::Params>();

    // Formatters
    registry.add::<formatter::csv::Params>();
    registry.add::<formatter::hash::Params>();
    registry.add::<formatter::hostname_and_message::Params>();
    registry.add::<formatter::json::Params>();
    registry.add::<formatter::ltsv::Params>();
    registry.add::<formatter::msgpack::Params>();
    registry.add::<formatter::out_file::Params>();
    registry.add::<formatter::single_value::Params>();
    registry.add::<formatter::stdout::Params>();
    registry.add::<formatter::tsv::Params>();

    // Outputs
    registry.add::<output::prometheus::Params>();
    registry.add::<output::aggregate::Params>();
    registry.add::<output::buffer::Params>();
    registry.add::<output::copy::Params>();
    registry.add::<output::detect_exceptions::Params>();
    registry.add::<output::forward::Params>();
    registry.add::<output::file::Params>();
    registry.add::<output::exec::Params>();
    registry.add::<output::exec_filter::Params>();
    registry.add::<output::http::Params>();
    registry.add::<output::loki::Params>();
    registry.add::<output::null::Params>();
    registry.add::<output::opentelemetry::Params>();
    registry.add::<output::record_modifier::Params>();
    registry.add::<output::record_reformer::Params>();
    registry.add::<output::relabel::Params>();
    registry.add::<output::remote_syslog::Params>();
    registry.add::<output::rewrite_tag_filter::Params>();
    registry.add::<output::roundrobin::Params>();
    registry.add::<output::route::Params>();
    registry.add::<output::secondary_file::Params>();
    registry.add::<output::splunk_hec::Params>();
    registry.add::<output::stdout::Params>();
    registry.add::<output::tdlog::Params>();

    // The plugins of cargo features. Each counts as left out until it is added.
    for (feature, kind, names) in OPTIONAL {
        names.iter().for_each(|name| registry.leave_out(kind, name, feature));
    }
    #[cfg(feature = "elasticsearch")]
    {
        registry.add::<output::elastic::Params>();
        registry.add::<output::elastic::data_stream::Params>();
    }
    #[cfg(feature = "kafka")]
    {
        registry.add::<input::kafka::fixed::Params>();
        registry.add::<input::kafka::group::Params>();
        registry.add::<output::kafka::Params>();
        registry.add::<output::kafka::old::Params>();
    }
    #[cfg(feature = "lua")]
    {
        registry.add::<input::lua::Params>();
        registry.add::<parser::lua::Params>();
        registry.add::<filter::lua::Params>();
        registry.add::<formatter::lua::Params>();
        registry.add::<output::lua::Params>();
    }
    #[cfg(feature = "s3")]
    registry.add::<output::s3::Params>();

    registry.into_built_in()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plugin::Filter;
    use crate::testing::Rig;

    #[test]
    fn an_optional_plugin_is_listed_under_all_its_names() {
        let registry = registry();
        for entry in registry.entries() {
            let names = Vec::from_iter([&*entry.name].into_iter().chain(entry.aliases.iter().copied()));
            let mut rows = OPTIONAL.iter().filter(|(_, kind, _)| *kind == entry.kind);
            if let Some((.., listed)) = rows.find(|(.., listed)| listed.contains(&names[0])) {
                assert!(names.iter().all(|name| listed.contains(name)), "{names:?}");
            }
        }
    }

    #[test]
    fn a_plugin_that_was_left_out_names_its_feature_and_hides_a_built_in() {
        let rig = Rig::with(|registry| registry.leave_out("filter", "grep", "lua"));
        let error = rig.build::<Box<dyn Filter>>("@type grep").err().unwrap().one_line();
        assert!(error.contains("this build cannot run the filter plugin `grep`"), "{error}");
        assert!(error.contains("`--features lua`"), "{error}");
    }
}
