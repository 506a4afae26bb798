//! The list of built-in plugins.

use super::{filter, formatter, input, output, parser, retired};
use crate::plugin::Registry;

pub fn registry() -> Registry {
    let mut registry = Registry::empty();

    // Inputs
    registry.add::<input::lua::Params>();
    registry.add::<input::monitor::agent::Params>();
    registry.add::<input::monitor::prometheus::Params>();
    registry.add::<input::monitor::gauges::OfPlugins>();
    registry.add::<input::monitor::gauges::OfOutputs>();
    registry.add::<input::monitor::gauges::OfFiles>();
    registry.add::<input::debug_agent::Params>();
    registry.add::<input::exec::Params>();
    registry.add::<input::http::Params>();
    registry.add::<input::sample::Params>();
    registry.add::<input::syslog::Params>();
    registry.add::<input::systemd::Params>();
    registry.add::<input::tail::Params>();
    registry.add::<input::tcp::Params>();
    registry.add::<input::udp::Params>();
    registry.add::<input::forward::unix::Params>();
    registry.add::<input::forward::Params>();

    // Parsers
    registry.add::<parser::lua::Params>();
    registry.add::<parser::csv::Params>();
    registry.add::<parser::grok::Params>();
    registry.add::<parser::grok::MultilineParams>();
    registry.add::<parser::json::Params>();
    registry.add::<parser::ltsv::Params>();
    registry.add::<parser::msgpack::Params>();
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
    registry.add::<filter::lua::Params>();
    registry.add::<filter::prometheus::Params>();
    registry.add::<filter::concat::Params>();
    registry.add::<filter::grep::Params>();
    registry.add::<filter::stdout::Params>();
    registry.add::<filter::parser::Params>();
    registry.add::<filter::record::modifier::Params>();
    registry.add::<filter::record::transformer::Params>();

    // Formatters
    registry.add::<formatter::lua::Params>();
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
    registry.add::<output::lua::Params>();
    registry.add::<output::prometheus::Params>();
    registry.add::<output::aggregate::Params>();
    registry.add::<output::copy::Params>();
    registry.add::<output::elastic::Params>();
    registry.add::<output::elastic::data_stream::Params>();
    registry.add::<output::forward::Params>();
    registry.add::<output::file::Params>();
    registry.add::<output::exec::Params>();
    registry.add::<output::exec_filter::Params>();
    registry.add::<output::http::Params>();
    registry.add::<output::null::Params>();
    registry.add::<output::record_modifier::Params>();
    registry.add::<output::relabel::Params>();
    registry.add::<output::rewrite_tag_filter::Params>();
    registry.add::<output::roundrobin::Params>();
    registry.add::<output::s3::Params>();
    registry.add::<output::secondary_file::Params>();
    registry.add::<output::stdout::Params>();
    registry.add::<output::tdlog::Params>();

    #[cfg(feature = "kafka")]
    {
        registry.add::<input::kafka::fixed::Params>();
        registry.add::<input::kafka::group::Params>();
        registry.add::<output::kafka::Params>();
        registry.add::<output::kafka::old::Params>();
    }

    registry.replacement = retired::replacement;
    registry.into_built_in()
}
