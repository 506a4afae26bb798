//! Turns a configuration into a pipeline, and starts and stops it.

mod build;
pub mod builtins;
mod flat;
mod outline;
mod outputs;
pub mod own_log;
pub mod plugin_folders;
pub mod reference;
mod rejects;
mod retired;
mod routes;
mod state_folder;
mod system;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, timeout_at};

use crate::buffer::Buffer;
use crate::config::{self, Section};
use crate::event::Block;
use crate::plugin::{Input, Registry, Service, StartError};
use crate::router::Router;
use own_log::OwnLog;
pub use routes::Node;
use state_folder::StateFolder;

/// How long a stop waits for outputs, before and after the listeners close. Saving what is left comes on top.
/// The second flush has time of its own, so that an output that hangs does not use up that of the others.
const STOP_DEADLINES: [Duration; 2] = [Duration::from_secs(7), Duration::from_secs(10)];

/// How long after a burst its buffers are kept for the next.
const SPARE_MEMORY_LASTS: Duration = Duration::from_secs(30);

/// All plugins of a configuration, built and connected, with nothing opened.
pub struct Pipeline {
    inputs: Vec<Box<dyn Input>>,
    routers: Vec<Arc<Router>>,
    services: Vec<Arc<dyn Service>>,
    buffers: Vec<Arc<Buffer>>,
    state_folder: StateFolder,
    own_log: Option<OwnLog>,
    /// What has no effect.
    pub warnings: Vec<config::Error>,
    /// What works as it is written, but may not be meant: rules that no event reaches, and ways to lose data.
    pub advice: Vec<config::Error>,
    pub routes: Vec<Node>,
}

impl Pipeline {
    /// Reports every section that is wrong, not only the first.
    pub fn build(root: &Section, config_path: &Path, registry: Registry) -> Result<Self, Vec<config::Error>> {
        build::pipeline(root, config_path, registry)
    }

    /// The outputs that write chunks.
    pub fn buffers(&self) -> &[Arc<Buffer>] {
        &self.buffers
    }

    pub fn state_folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.state_folder.folders()
    }

    /// Outputs start first and sources last. If one cannot, the others are stopped again.
    pub async fn start(mut self) -> Result<Running, StartError> {
        let mut waiting = std::mem::take(&mut self.inputs);
        for input in &mut waiting {
            input.check_free().await?;
        }
        for buffer in &self.buffers {
            buffer.open().await?;
        }
        self.state_folder.set_orphans_aside();
        let services = self.services.iter().cloned();
        JoinSet::from_iter(services.map(|service| async move { service.start().await })).join_all().await;
        let mut running = Running { pipeline: self, timers: JoinSet::new() };
        // Listeners come before the first write, since an output may be sending to one of them.
        let (listeners, readers): (Vec<_>, Vec<_>) = waiting.into_iter().partition(|input| input.is_listener());
        let mut started = running.start_inputs(listeners).await;
        if started.is_ok() {
            running.pipeline.buffers.iter().for_each(|buffer| buffer.run());
            running.start_timers();
            started = running.start_inputs(readers).await;
        }
        match started {
            Ok(()) => Ok(running),
            Err(error) => {
                running.stop_by([Instant::now(); 2]).await;
                Err(error)
            }
        }
    }
}

pub struct Running {
    /// Its inputs are those that have started.
    pipeline: Pipeline,
    timers: JoinSet<()>,
}

impl Running {
    async fn start_inputs(&mut self, inputs: Vec<Box<dyn Input>>) -> Result<(), StartError> {
        for mut input in inputs {
            input.start().await?;
            self.pipeline.inputs.push(input);
        }
        Ok(())
    }

    fn start_timers(&mut self) {
        if let Some(own_log) = self.pipeline.own_log.take() {
            self.timers.spawn(own_log.listen());
        }
        self.timers.spawn(async {
            loop {
                tokio::time::sleep(SPARE_MEMORY_LASTS).await;
                Block::release_spare();
            }
        });
        for service in self.pipeline.services.clone() {
            self.timers.spawn(async move { service.run().await });
        }
        for router in &self.pipeline.routers {
            for (rule, period) in router.timers() {
                let router = router.clone();
                self.timers.spawn(async move {
                    let mut timer = tokio::time::interval(period.max(Duration::from_millis(1)));
                    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
                    timer.reset();
                    loop {
                        timer.tick().await;
                        router.tick(rule);
                    }
                });
            }
        }
    }

    pub fn flush(&self) {
        self.pipeline.buffers.iter().for_each(|buffer| buffer.flush());
    }

    /// Delivers what it can, and saves the rest.
    pub async fn stop(self) {
        self.stop_by(STOP_DEADLINES.map(|wait| Instant::now() + wait)).await;
    }

    /// What one plugin gives up may reach another that holds it. After one round for each, only a loop is left.
    fn release_held(&self) {
        let Pipeline { routers, services, .. } = &self.pipeline;
        for _ in 0..=services.len() {
            Router::finish(routers);
            if services.iter().filter(|service| service.emit_held()).count() == 0 {
                break;
            }
        }
    }

    async fn drain(&mut self, deadline: Instant) {
        self.release_held();
        self.pipeline.buffers.iter().for_each(|buffer| buffer.begin_drain());
        for buffer in &self.pipeline.buffers {
            let _ = timeout_at(deadline.into(), buffer.drained()).await;
        }
    }

    /// Returns whether any output may have emitted events.
    async fn emit_held(&mut self) -> bool {
        let buffers = self.pipeline.buffers.iter().cloned();
        let mut outputs: JoinSet<_> = buffers.map(|buffer| async move { buffer.emit_held().await }).collect();
        let mut has_emitted = false;
        while let Some(result) = outputs.join_next().await {
            has_emitted |= result.unwrap_or(false);
        }
        if has_emitted {
            self.release_held();
        }
        has_emitted
    }

    async fn stop_by(mut self, [first, last]: [Instant; 2]) {
        self.timers.shutdown().await;
        for (listeners, deadline) in [(false, first), (true, last)] {
            for input in self.pipeline.inputs.iter_mut().filter(|input| input.is_listener() == listeners) {
                input.stop().await;
            }
            // What one output emits may reach another that emits. After one round for each, only a loop is left.
            for _ in 0..self.pipeline.buffers.len() {
                self.drain(deadline).await;
                if Instant::now() >= last || !self.emit_held().await || Instant::now() >= deadline {
                    break;
                }
            }
        }
        // No program may start after this, since what it printed would find the buffers closed.
        self.pipeline.buffers.iter().for_each(|buffer| buffer.halt());
        self.emit_held().await;
        for buffer in &self.pipeline.buffers {
            buffer.close(last).await;
        }
        for input in &mut self.pipeline.inputs {
            input.close().await;
        }
        for service in &self.pipeline.services {
            service.close().await;
        }
    }
}
