//! Turns a configuration into a pipeline, and starts and stops it.

pub mod buffer;
mod build;
pub mod dead_letters;
pub mod history;
mod identity;
mod manifest;
mod metered;
pub mod outline;
mod outputs;
pub mod own_log;
#[cfg(test)]
mod parameter_tests;
pub mod plugin_folders;
mod preview;
mod raw_text;
pub mod router;
mod running;
mod scope;
mod source;
mod source_only;
mod source_routes;
mod state_folder;
pub mod system;
mod takeover;
pub mod watch;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::join_all;
use tokio::task::JoinSet;

use crate::config;
use crate::metrics::{Meter, MeterRegistry};
use crate::plugin::{Description, Emitter, Handover, Service};
use buffer::{Buffer, Layout, Settings};
use dead_letters::{ChunkFolders, Replayer};
use history::History;
use manifest::{OutputRecord, SectionRecord};
use own_log::OwnLog;
pub use preview::Candidate;
use router::Router;
pub use running::Running;
use source::{Source, catch_panic};
use takeover::Takeover;
pub use takeover::wait_for_previous_agent;
use watch::Watchers;

/// All plugins of a configuration, built and connected, with nothing opened.
pub struct Pipeline {
    sources: Vec<Source>,
    /// The meters of all plugins but the sources.
    meters: Vec<Arc<Meter>>,
    routers: Vec<Arc<Router>>,
    /// By their identities.
    outputs: HashMap<String, Emitter>,
    services: Vec<Arc<dyn Service>>,
    buffers: Vec<Arc<Buffer>>,
    /// One for each buffer.
    output_records: Vec<OutputRecord>,
    section_records: Vec<SectionRecord>,
    system: system::System,
    source_only: Option<Arc<source_only::SourceOnly>>,
    takeover: Arc<Takeover>,
    handover: Arc<Handover>,
    own_log: Option<OwnLog>,
    /// Has the meters of whichever pipeline is running, also after a reload.
    pub meter_registry: Arc<MeterRegistry>,
    /// The watchers are kept across a reload.
    pub watchers: Arc<Watchers>,
    /// The replayer and the history are kept too.
    pub replayer: Arc<Replayer>,
    pub history: Arc<History>,
    pub warnings: Vec<config::Error>,
    /// Keyed by the place of each plugin's section, as `file:line`.
    pub plugins: HashMap<String, PluginFacts>,
}

#[derive(Default)]
pub struct PluginFacts {
    pub description: Description,
    pub buffer: Option<Settings>,
}

impl Pipeline {
    /// The handover with which to build the next pipeline.
    pub fn successor(&self) -> Handover {
        self.handover.successor()
    }

    /// One buffer for each output that writes chunks, followed by the dead-letter buffer.
    pub fn buffers(&self) -> &[Arc<Buffer>] {
        &self.buffers
    }

    /// The state folder, and those that earlier versions of the configuration may have used.
    pub fn state_folders(&self) -> Vec<PathBuf> {
        self.takeover.folders()
    }

    /// The manifest, which belongs to the user that the agent runs as.
    pub fn manifest_path(&self) -> PathBuf {
        self.takeover.state.environment.state_folder.join(manifest::FILE)
    }

    /// Every place where chunks may be, of this configuration or of the last run.
    pub fn layouts(&self) -> Vec<Layout> {
        let own = self.buffers.iter().flat_map(|buffer| buffer.layouts());
        own.chain(self.takeover.earlier_layouts()).cloned().collect()
    }

    pub fn chunk_folders(&self) -> ChunkFolders {
        let absolute = |layout: Layout| layout.moved_to(std::path::absolute(&layout.folder).unwrap_or_default());
        let name = |buffer: &Arc<Buffer>| (buffer.settings().identity.clone(), buffer.meter().about.lock().name());
        ChunkFolders {
            layouts: self.layouts().into_iter().map(absolute).collect(),
            state_folders: self.state_folders(),
            outputs: self.buffers.iter().map(name).collect(),
        }
    }

    async fn start_services(&self) {
        let services = self.sources.iter().flat_map(|source| &source.services).chain(&self.services).cloned();
        JoinSet::from_iter(services.map(|service| async move { service.start().await })).join_all().await;
    }

    /// Makes the plugins whose `emits_after_flush` is `is_after_flush` emit their held events. Returns whether any did.
    async fn emit_held(&self, is_after_flush: bool) -> bool {
        let services = self.services.iter().filter(|service| service.emits_after_flush() == is_after_flush);
        join_all(services.map(|service| catch_panic(service.emit_held()))).await.contains(&Some(true))
    }

    /// The events that one plugin emits may reach another that holds them, so this takes up to one round for each
    /// plugin. Events that are still held after that are in a loop.
    pub async fn release_held(&self) {
        for _ in 0..self.services.len() {
            if !self.emit_held(false).await {
                break;
            }
        }
    }
}

/// The parts that the simulation uses without a pipeline's threads and tasks.
#[cfg(test)]
pub mod parts {
    pub use super::identity::{Identities, SectionNames, output_keys, source_keys};
    pub use super::manifest::OutputRecord;
    pub use super::state_folder::StateFolder;
    pub use super::takeover::Takeover;
}
