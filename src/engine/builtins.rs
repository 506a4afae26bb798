//! The list of built-in plugins.

use crate::plugin::Registry;

pub fn registry() -> Registry {
    let mut registry = Registry::default();

    // Inputs

    // Parsers

    // Filters

    // Formatters

    // Outputs
    registry.add::<crate::output::null::Params>();

    registry
}
