//! Turns a configuration into a pipeline, and starts and stops it.

mod build;
pub mod builtins;
mod flat;
mod identity;
mod metered;
mod outline;
mod outputs;
pub mod own_log;
pub mod plugin_folders;
pub mod reference;
mod rehearsal;
mod rejects;
mod retired;
mod routes;
mod running;
mod source;
mod state_folder;
pub mod system;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::task::JoinSet;

use crate::buffer::{Buffer, Layout};
use crate::config::{self, Section};
use crate::metrics::Meter;
use crate::plugin::{Purpose, Registry, Service};
use crate::router::Router;
use own_log::OwnLog;
pub use rehearsal::Candidate;
pub use routes::Node;
pub use running::{Inheritance, Running};
use source::Source;
use state_folder::StateFolder;

/// All plugins of a configuration, built and connected, with nothing opened.
pub struct Pipeline {
    sources: Vec<Source>,
    /// Of all but the sources.
    meters: Vec<Arc<Meter>>,
    routers: Vec<Arc<Router>>,
    services: Vec<Arc<dyn Service>>,
    buffers: Vec<Arc<Buffer>>,
    state_folder: StateFolder,
    own_log: Option<OwnLog>,
    /// What has no effect.
    pub warnings: Vec<config::Error>,
    plans: routes::Plans,
}

impl Pipeline {
    /// Reports every section that is wrong, not only the first.
    pub fn build(
        root: &Section,
        config_path: &Path,
        registry: Registry,
        purpose: Purpose,
    ) -> Result<Self, Vec<config::Error>> {
        build::pipeline(root, config_path, registry, purpose)
    }

    /// The outputs that write chunks.
    pub fn buffers(&self) -> &[Arc<Buffer>] {
        &self.buffers
    }

    pub fn state_folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.state_folder.folders()
    }

    fn has_layout(&self, layout: &Layout) -> bool {
        self.buffers.iter().any(|buffer| buffer.layouts().contains(layout))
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
