//! A Ruby input.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::metrics::spawn_waiting;
use crate::plugin::{Input, StartError, async_trait};
use crate::runtime::fluentd::instance::Instance;
use crate::runtime::fluentd::protocol::Stage;

/// After this, the agent goes on while the input is still starting.
const START_WAIT: Duration = Duration::from_secs(30);
/// Less than the time for which the pipeline waits for a source.
const STOP_WAIT: Duration = Duration::from_secs(10);

pub struct RubyInput(pub Arc<Instance>);

#[async_trait]
impl Input for RubyInput {
    async fn start(&mut self) -> Result<(), StartError> {
        let instance = self.0.clone();
        instance.start();
        let started =
            spawn_waiting("fluentd-start", move || instance.wait_for_start(Instant::now() + START_WAIT)).await;
        started.unwrap_or_else(|error| Err(error.to_string())).map_err(|problem| {
            self.0.retire();
            StartError(format!("{}: {problem}", self.0.meter.about.lock().title()))
        })
    }

    /// It may be one that this agent's own outputs send to.
    fn is_listener(&self) -> bool {
        true
    }

    async fn stop(&mut self) {
        let instance = self.0.clone();
        instance.retire();
        let _ = spawn_waiting("fluentd-stop", move || instance.stop(Stage::Shutdown, STOP_WAIT)).await;
    }
}
