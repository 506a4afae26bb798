//! Turns a configuration into a pipeline, and starts and stops it.

pub mod buffer;
mod build;
mod dead_letters;
mod identity;
mod manifest;
mod metered;
pub mod outline;
mod outputs;
pub mod own_log;
pub mod plugin_folders;
mod preview;
pub mod router;
mod running;
mod source;
mod state_folder;
pub mod system;
mod takeover;
pub mod watch;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::task::JoinSet;

use crate::config::{self, Section};
use crate::metrics::Meter;
use crate::metrics::report::Category;
use crate::pipeline::buffer::{Buffer, Layout};
use crate::pipeline::router::Router;
use crate::plugin::{Handover, Purpose, Registry, Service};
use manifest::{OutputRecord, SectionRecord};
use own_log::OwnLog;
pub use preview::Candidate;
pub use running::Running;
use source::Source;
use takeover::Takeover;

pub type Plans = std::collections::HashMap<String, buffer::Settings>;

/// All plugins of a configuration, built and connected, with nothing opened.
pub struct Pipeline {
    sources: Vec<Source>,
    /// Of all but the sources.
    meters: Vec<Arc<Meter>>,
    routers: Vec<Arc<Router>>,
    services: Vec<Arc<dyn Service>>,
    buffers: Vec<Arc<Buffer>>,
    /// One for each buffer.
    output_records: Vec<OutputRecord>,
    section_records: Vec<SectionRecord>,
    takeover: Arc<Takeover>,
    handover: Arc<Handover>,
    own_log: Option<OwnLog>,
    /// What has no effect.
    pub warnings: Vec<config::Error>,
    pub plans: Plans,
}

impl Pipeline {
    /// Reports every section that is wrong, not only the first.
    pub fn build(
        root: &Section,
        config_path: &Path,
        registry: Registry,
        purpose: Purpose,
        handover: Handover,
    ) -> Result<Self, Vec<config::Error>> {
        build::pipeline(root, config_path, registry, purpose, handover)
    }

    /// What the pipeline that follows this one is to be built with.
    pub fn successor(&self) -> Handover {
        self.handover.successor()
    }

    /// The outputs that write chunks.
    pub fn buffers(&self) -> &[Arc<Buffer>] {
        &self.buffers
    }

    pub fn has_output(&self, kind: &str) -> bool {
        self.meters.iter().any(|meter| meter.is_a(Category::Output) && meter.about.lock().kind == kind)
    }

    /// The state folder, and those that earlier forms of the configuration may have had.
    pub fn state_folders(&self) -> Vec<PathBuf> {
        self.takeover.folders()
    }

    /// The manifest, which belongs to the user that the agent runs as.
    pub fn manifest_path(&self) -> PathBuf {
        self.takeover.state.environment.state_folder.join(manifest::FILE)
    }

    /// Wherever chunks may lie, of this configuration or of the last run.
    pub fn layouts(&self) -> Vec<Layout> {
        let own = self.buffers.iter().flat_map(|buffer| buffer.layouts());
        own.chain(self.takeover.earlier_layouts()).cloned().collect()
    }

    async fn start_services(&self) {
        let services = self.sources.iter().flat_map(|source| &source.services).chain(&self.services).cloned();
        JoinSet::from_iter(services.map(|service| async move { service.start().await })).join_all().await;
    }

    /// What one plugin gives up may reach another that holds it. After one round for each, only a loop is left.
    pub fn release_held(&self) {
        for _ in 0..=self.services.len() {
            Router::finish(&self.routers);
            if self.services.iter().filter(|service| service.emit_held()).count() == 0 {
                break;
            }
        }
    }
}

/// For the simulation, which has no use for a pipeline's threads and tasks.
#[cfg(test)]
pub mod parts {
    pub use super::identity::{Identities, Names, output_keys, source_keys};
    pub use super::manifest::OutputRecord;
    pub use super::state_folder::StateFolder;
    pub use super::takeover::Takeover;
}
