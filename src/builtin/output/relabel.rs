//! The `relabel` output.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config;
use crate::plugin::{Destination, Flat, Plugin, Setup, Tags};

/// Routes events to the label in `@label`, without changing their tag. `@ROOT` is the top level.
#[derive(Deserialize, JsonSchema)]
pub struct Params {}

impl Plugin for Params {
    type Kind = Destination;
    const NAME: &'static str = "relabel";
    const FLAT: &'static [Flat] = &[];

    fn build(self, setup: &Setup<'_>) -> Result<Destination, config::Error> {
        if !setup.section().has("@label") {
            setup.warn(setup.section().error("`relabel` has no `@label`, so its events are routed in a loop"));
        }
        setup.describe(|plugin| plugin.tags = Some(Tags::Unchanged));
        setup.emitter().map(Destination::Direct)
    }
}
