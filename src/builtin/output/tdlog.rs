//! A stub of the `tdlog` output, so that td-agent's packaged configuration loads.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{self, Secret};
use crate::plugin::{Destination, Flat, Plugin, Setup};

const PLACEHOLDER: &str = "YOUR_API_KEY";

/// A stub for the Treasure Data section of td-agent's packaged configuration. It sends nothing, and events that
/// reach it become dead letters. Its other parameters and its sections have no effect.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// Must be the placeholder, `YOUR_API_KEY`.
    apikey: Secret<String>,
}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "tdlog";
    const FLAT: &'static [Flat] = &[Flat::NoSections];

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        if self.apikey.expose() != PLACEHOLDER {
            let error = setup.section().error("`tdlog` has a real `apikey`, and tailfwd cannot send to Treasure Data");
            return Err(error.with_help("use `@type forward`, to a Fluentd that has the plugin"));
        }
        setup.section().ignore_all();
        let warning =
            setup.section().error("`tdlog` has only the placeholder key, so events that reach it become dead letters");
        setup.warn(warning.with_help("remove this section"));
        Ok(Destination::Direct(setup.dead_letters_for("`tdlog` has no key")))
    }
}
