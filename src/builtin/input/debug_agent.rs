//! A stub of the `debug_agent` input, so that td-agent's packaged configuration loads.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config;
use crate::plugin::{Input, Plugin, Setup, StartError};

/// Accepts any parameters, does nothing and opens no port. In Fluentd it lets a debugger attach to the Ruby process.
#[derive(Deserialize, JsonSchema)]
pub struct Params {}

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "debug_agent";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        setup.section().ignore_all();
        let warning = setup.section().error("`debug_agent` does nothing, since there is no Ruby process to debug");
        setup.warn(warning.with_help("remove this section"));
        Ok(Box::new(self))
    }
}

#[async_trait]
impl Input for Params {
    async fn start(&mut self) -> Result<(), StartError> {
        Ok(())
    }

    async fn stop(&mut self) {}
}
