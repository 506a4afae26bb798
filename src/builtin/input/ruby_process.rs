//! The inputs that inspect Fluentd's Ruby process. There is none, so they only let a configuration load.

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config;
use crate::plugin::{Input, Plugin, Setup, StartError};

/// Accepts any parameters, does nothing and opens no port. In Fluentd it lets a debugger attach to the Ruby process.
#[derive(Deserialize, JsonSchema)]
pub struct DebugAgent {}

/// Accepts any parameters and emits no event. In Fluentd it reports on Ruby's garbage collector.
#[derive(Deserialize, JsonSchema)]
pub struct GcStat {}

/// Accepts any parameters and emits no event. In Fluentd it counts the objects of the Ruby process.
#[derive(Deserialize, JsonSchema)]
pub struct ObjectSpace {}

impl Plugin for DebugAgent {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "debug_agent";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        Ok(idle(setup, Self::NAME, "debug"))
    }
}

impl Plugin for GcStat {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "gc_stat";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        Ok(idle(setup, Self::NAME, "report on"))
    }
}

impl Plugin for ObjectSpace {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "object_space";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        Ok(idle(setup, Self::NAME, "report on"))
    }
}

fn idle(setup: &Setup<'_>, name: &str, job: &str) -> Box<dyn Input> {
    setup.section().ignore_all();
    let warning = setup.section().error(format!("`{name}` does nothing, since there is no Ruby process to {job}"));
    setup.warn(warning.with_help("remove this section"));
    Box::new(Idle)
}

struct Idle;

#[async_trait]
impl Input for Idle {
    async fn start(&mut self) -> Result<(), StartError> {
        Ok(())
    }

    async fn stop(&mut self) {}
}
