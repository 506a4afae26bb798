//! The list of built-in plugins.

use schemars::{Schema, schema_for};

use crate::plugin::{Registry, time};

pub fn registry() -> Registry {
    let mut registry = Registry::empty();

    // Inputs
    registry.add::<crate::input::lua::Params>();
    registry.add::<crate::input::monitor::agent::Params>();
    registry.add::<crate::input::monitor::prometheus::Params>();
    registry.add::<crate::input::monitor::gauges::OfPlugins>();
    registry.add::<crate::input::monitor::gauges::OfOutputs>();
    registry.add::<crate::input::monitor::gauges::OfFiles>();
    registry.add::<crate::input::debug_agent::Params>();
    registry.add::<crate::input::exec::Params>();
    registry.add::<crate::input::http::Params>();
    registry.add::<crate::input::sample::Params>();
    registry.add::<crate::input::syslog::Params>();
    registry.add::<crate::input::systemd::Params>();
    registry.add::<crate::input::tail::Params>();
    registry.add::<crate::input::tcp::Params>();
    registry.add::<crate::input::udp::Params>();
    registry.add::<crate::input::forward::unix::Params>();
    registry.add::<crate::input::forward::Params>();

    // Parsers
    registry.add::<crate::parser::lua::Params>();
    registry.add::<crate::parser::csv::Params>();
    registry.add::<crate::parser::grok::Params>();
    registry.add::<crate::parser::grok::MultilineParams>();
    registry.add::<crate::parser::json::Params>();
    registry.add::<crate::parser::ltsv::Params>();
    registry.add::<crate::parser::msgpack::Params>();
    registry.add::<crate::parser::none::Params>();
    registry.add::<crate::parser::none_with_hostname::Params>();
    registry.add::<crate::parser::psv_schema::Params>();
    registry.add::<crate::parser::tsv::Params>();
    registry.add::<crate::parser::apache::Params>();
    registry.add::<crate::parser::apache2::Params>();
    registry.add::<crate::parser::apache_error::Params>();
    registry.add::<crate::parser::multiline::Params>();
    registry.add::<crate::parser::nginx::Params>();
    registry.add::<crate::parser::regexp::Params>();
    registry.add::<crate::parser::syslog::Params>();

    // Filters
    registry.add::<crate::filter::lua::Params>();
    registry.add::<crate::filter::prometheus::Params>();
    registry.add::<crate::filter::concat::Params>();
    registry.add::<crate::filter::grep::Params>();
    registry.add::<crate::filter::stdout::Params>();
    registry.add::<crate::filter::parser::Params>();
    registry.add::<crate::filter::record::modifier::Params>();
    registry.add::<crate::filter::record::transformer::Params>();

    // Formatters
    registry.add::<crate::formatter::lua::Params>();
    registry.add::<crate::formatter::csv::Params>();
    registry.add::<crate::formatter::hash::Params>();
    registry.add::<crate::formatter::hostname_and_message::Params>();
    registry.add::<crate::formatter::json::Params>();
    registry.add::<crate::formatter::ltsv::Params>();
    registry.add::<crate::formatter::msgpack::Params>();
    registry.add::<crate::formatter::out_file::Params>();
    registry.add::<crate::formatter::single_value::Params>();
    registry.add::<crate::formatter::stdout::Params>();
    registry.add::<crate::formatter::tsv::Params>();

    // Outputs
    registry.add::<crate::output::lua::Params>();
    registry.add::<crate::output::prometheus::Params>();
    registry.add::<crate::output::aggregate::Params>();
    registry.add::<crate::output::copy::Params>();
    registry.add::<crate::output::elastic::Params>();
    registry.add::<crate::output::elastic::data_stream::Params>();
    registry.add::<crate::output::forward::Params>();
    registry.add::<crate::output::file::Params>();
    registry.add::<crate::output::exec::Params>();
    registry.add::<crate::output::exec_filter::Params>();
    registry.add::<crate::output::http::Params>();
    registry.add::<crate::output::null::Params>();
    registry.add::<crate::output::record_modifier::Params>();
    registry.add::<crate::output::relabel::Params>();
    registry.add::<crate::output::rewrite_tag_filter::Params>();
    registry.add::<crate::output::roundrobin::Params>();
    registry.add::<crate::output::s3::Params>();
    registry.add::<crate::output::secondary_file::Params>();
    registry.add::<crate::output::stdout::Params>();
    registry.add::<crate::output::tdlog::Params>();

    #[cfg(feature = "kafka")]
    {
        registry.add::<crate::input::kafka::fixed::Params>();
        registry.add::<crate::input::kafka::group::Params>();
        registry.add::<crate::output::kafka::Params>();
        registry.add::<crate::output::kafka::old::Params>();
    }

    registry.into_built_in()
}

/// The sections that are no one plugin's, each with the structs that read it. The first describes the section.
pub fn shared_sections() -> Vec<(&'static str, Vec<Schema>)> {
    let (zone, written_time) = (schema_for!(time::ZoneParams), schema_for!(time::FormatParams));
    vec![
        ("buffer", vec![schema_for!(crate::buffer::Params), schema_for!(crate::buffer::RetryParams)]),
        ("elastic_cluster", vec![schema_for!(crate::output::elastic::cluster::Params)]),
        ("format", vec![schema_for!(crate::formatter::newline::Params), written_time.clone(), zone.clone()]),
        (
            "extract",
            vec![
                schema_for!(crate::plugin::extract::Params),
                schema_for!(crate::plugin::time::ParseParams),
                zone.clone(),
            ],
        ),
        ("inject", vec![schema_for!(crate::plugin::inject::Params), written_time, zone.clone()]),
        #[cfg(feature = "kafka")]
        ("kafka_client", vec![schema_for!(crate::kafka::Params)]),
        #[cfg(feature = "kafka")]
        ("kafka_source", vec![schema_for!(crate::input::kafka::Params)]),
        ("lua", vec![schema_for!(crate::lua::Limits), crate::lua::Http::schema()]),
        ("parse", vec![schema_for!(crate::parser::fields::Params), schema_for!(time::ParseParams), zone]),
        ("system", vec![schema_for!(super::system::System)]),
        ("transport", vec![schema_for!(crate::net::tls::TransportParams)]),
    ]
}
