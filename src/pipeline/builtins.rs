//! The list of built-in plugins.

use schemars::{Schema, schema_for};

use crate::plugin::Registry;
use crate::plugin::helpers::time;

pub fn registry() -> Registry {
    let mut registry = Registry::empty();

    // Inputs
    registry.add::<crate::builtin::input::lua::Params>();
    registry.add::<crate::builtin::input::monitor::agent::Params>();
    registry.add::<crate::builtin::input::monitor::prometheus::Params>();
    registry.add::<crate::builtin::input::monitor::gauges::OfPlugins>();
    registry.add::<crate::builtin::input::monitor::gauges::OfOutputs>();
    registry.add::<crate::builtin::input::monitor::gauges::OfFiles>();
    registry.add::<crate::builtin::input::debug_agent::Params>();
    registry.add::<crate::builtin::input::exec::Params>();
    registry.add::<crate::builtin::input::http::Params>();
    registry.add::<crate::builtin::input::sample::Params>();
    registry.add::<crate::builtin::input::syslog::Params>();
    registry.add::<crate::builtin::input::systemd::Params>();
    registry.add::<crate::builtin::input::tail::Params>();
    registry.add::<crate::builtin::input::tcp::Params>();
    registry.add::<crate::builtin::input::udp::Params>();
    registry.add::<crate::builtin::input::forward::unix::Params>();
    registry.add::<crate::builtin::input::forward::Params>();

    // Parsers
    registry.add::<crate::builtin::parser::lua::Params>();
    registry.add::<crate::builtin::parser::csv::Params>();
    registry.add::<crate::builtin::parser::grok::Params>();
    registry.add::<crate::builtin::parser::grok::MultilineParams>();
    registry.add::<crate::builtin::parser::json::Params>();
    registry.add::<crate::builtin::parser::ltsv::Params>();
    registry.add::<crate::builtin::parser::msgpack::Params>();
    registry.add::<crate::builtin::parser::none::Params>();
    registry.add::<crate::builtin::parser::none_with_hostname::Params>();
    registry.add::<crate::builtin::parser::psv_schema::Params>();
    registry.add::<crate::builtin::parser::tsv::Params>();
    registry.add::<crate::builtin::parser::apache::Params>();
    registry.add::<crate::builtin::parser::apache2::Params>();
    registry.add::<crate::builtin::parser::apache_error::Params>();
    registry.add::<crate::builtin::parser::multiline::Params>();
    registry.add::<crate::builtin::parser::nginx::Params>();
    registry.add::<crate::builtin::parser::regexp::Params>();
    registry.add::<crate::builtin::parser::syslog::Params>();

    // Filters
    registry.add::<crate::builtin::filter::lua::Params>();
    registry.add::<crate::builtin::filter::prometheus::Params>();
    registry.add::<crate::builtin::filter::concat::Params>();
    registry.add::<crate::builtin::filter::grep::Params>();
    registry.add::<crate::builtin::filter::stdout::Params>();
    registry.add::<crate::builtin::filter::parser::Params>();
    registry.add::<crate::builtin::filter::record::modifier::Params>();
    registry.add::<crate::builtin::filter::record::transformer::Params>();

    // Formatters
    registry.add::<crate::builtin::formatter::lua::Params>();
    registry.add::<crate::builtin::formatter::csv::Params>();
    registry.add::<crate::builtin::formatter::hash::Params>();
    registry.add::<crate::builtin::formatter::hostname_and_message::Params>();
    registry.add::<crate::builtin::formatter::json::Params>();
    registry.add::<crate::builtin::formatter::ltsv::Params>();
    registry.add::<crate::builtin::formatter::msgpack::Params>();
    registry.add::<crate::builtin::formatter::out_file::Params>();
    registry.add::<crate::builtin::formatter::single_value::Params>();
    registry.add::<crate::builtin::formatter::stdout::Params>();
    registry.add::<crate::builtin::formatter::tsv::Params>();

    // Outputs
    registry.add::<crate::builtin::output::lua::Params>();
    registry.add::<crate::builtin::output::prometheus::Params>();
    registry.add::<crate::builtin::output::aggregate::Params>();
    registry.add::<crate::builtin::output::copy::Params>();
    registry.add::<crate::builtin::output::elastic::Params>();
    registry.add::<crate::builtin::output::elastic::data_stream::Params>();
    registry.add::<crate::builtin::output::forward::Params>();
    registry.add::<crate::builtin::output::file::Params>();
    registry.add::<crate::builtin::output::exec::Params>();
    registry.add::<crate::builtin::output::exec_filter::Params>();
    registry.add::<crate::builtin::output::http::Params>();
    registry.add::<crate::builtin::output::null::Params>();
    registry.add::<crate::builtin::output::record_modifier::Params>();
    registry.add::<crate::builtin::output::relabel::Params>();
    registry.add::<crate::builtin::output::rewrite_tag_filter::Params>();
    registry.add::<crate::builtin::output::roundrobin::Params>();
    registry.add::<crate::builtin::output::s3::Params>();
    registry.add::<crate::builtin::output::secondary_file::Params>();
    registry.add::<crate::builtin::output::stdout::Params>();
    registry.add::<crate::builtin::output::tdlog::Params>();

    #[cfg(feature = "kafka")]
    {
        registry.add::<crate::builtin::input::kafka::fixed::Params>();
        registry.add::<crate::builtin::input::kafka::group::Params>();
        registry.add::<crate::builtin::output::kafka::Params>();
        registry.add::<crate::builtin::output::kafka::old::Params>();
    }

    registry.into_built_in()
}

/// The sections that are no one plugin's, each with the structs that read it. The first describes the section.
pub fn shared_sections() -> Vec<(&'static str, Vec<Schema>)> {
    let (zone, written_time) = (schema_for!(time::ZoneParams), schema_for!(time::FormatParams));
    vec![
        (
            "buffer",
            vec![schema_for!(crate::pipeline::buffer::Params), schema_for!(crate::pipeline::buffer::RetryParams)],
        ),
        ("elastic_cluster", vec![schema_for!(crate::builtin::output::elastic::cluster::Params)]),
        ("format", vec![schema_for!(crate::builtin::formatter::newline::Params), written_time.clone(), zone.clone()]),
        (
            "extract",
            vec![
                schema_for!(crate::plugin::helpers::extract::Params),
                schema_for!(crate::plugin::helpers::time::ParseParams),
                zone.clone(),
            ],
        ),
        ("inject", vec![schema_for!(crate::plugin::helpers::inject::Params), written_time, zone.clone()]),
        #[cfg(feature = "kafka")]
        ("kafka_client", vec![schema_for!(crate::net::kafka::Params)]),
        #[cfg(feature = "kafka")]
        ("kafka_source", vec![schema_for!(crate::builtin::input::kafka::Params)]),
        ("lua", vec![schema_for!(crate::runtime::lua::Limits), crate::runtime::lua::Http::schema()]),
        ("parse", vec![schema_for!(crate::builtin::parser::fields::Params), schema_for!(time::ParseParams), zone]),
        ("system", vec![schema_for!(super::system::System)]),
        ("transport", vec![schema_for!(crate::net::tls::TransportParams)]),
    ]
}
