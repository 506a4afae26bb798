//! The list of built-in plugins.

use crate::plugin::Registry;

pub fn registry() -> Registry {
    let mut registry = Registry::default();

    // Inputs
    registry.add::<crate::input::tail::Params>();
    registry.add::<crate::input::forward::Params>();

    // Parsers
    registry.add::<crate::parser::json::Params>();
    registry.add::<crate::parser::none::Params>();
    registry.add::<crate::parser::none_with_hostname::Params>();

    // Filters
    registry.add::<crate::filter::parser::Params>();

    // Formatters
    registry.add::<crate::formatter::hash::Params>();
    registry.add::<crate::formatter::hostname_and_message::Params>();
    registry.add::<crate::formatter::json::Params>();
    registry.add::<crate::formatter::out_file::Params>();
    registry.add::<crate::formatter::single_value::Params>();
    registry.add::<crate::formatter::stdout::Params>();

    // Outputs
    registry.add::<crate::output::forward::Params>();
    registry.add::<crate::output::file::Params>();
    registry.add::<crate::output::null::Params>();
    registry.add::<crate::output::secondary_file::Params>();
    registry.add::<crate::output::stdout::Params>();

    registry
}
