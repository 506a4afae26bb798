//! Asks Fluentd which plugins it has, and what parameters they take.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::command::Launch;
use super::protocol::Request;
use super::settings::Settings;
use super::supervisor::Supervisor;

/// A plugin that is written in Ruby.
#[derive(Debug, Deserialize)]
pub struct CatalogEntry {
    pub kind: String,
    pub name: String,
    /// The gem with its version, or a path.
    pub origin: String,
    /// Its file, if that is in a plugin folder.
    #[serde(skip)]
    pub file: Option<PathBuf>,
}

/// A `config_param`, or a `config_section` with its members.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Parameter {
    pub name: String,
    /// Its type or its choices. For a section, how often it may be given.
    pub shape: String,
    pub is_required: bool,
    pub default: Option<String>,
    /// It is a secret and has a default, which stays in the child.
    pub hides_default: bool,
    pub description: String,
    pub members: Vec<Self>,
}

/// Starts Fluentd for the first question, and ends it when it is dropped.
pub struct Catalog(Arc<Supervisor>);

impl Catalog {
    pub fn new(launch: Launch) -> Self {
        Self(Supervisor::new(launch, Settings::default()))
    }

    /// The plugins of Fluentd itself, of its gems and of its load path. None of them is loaded for this.
    pub fn list(&self) -> Result<Vec<CatalogEntry>, String> {
        self.ask(&Request::List {})
    }

    /// Loads the plugin. The parameters that it inherits unchanged from Fluentd's base class are left out.
    pub fn parameters(&self, CatalogEntry { kind, name, file, .. }: &CatalogEntry) -> Result<Vec<Parameter>, String> {
        self.ask(&Request::Parameters { kind, name, file: file.as_deref().and_then(Path::to_str) })
    }

    fn ask<T: DeserializeOwned>(&self, request: &Request<'_>) -> Result<T, String> {
        let answer = self.0.request_at_load(|connection| connection.call(request, &[]))?;
        answer.map(|answer| answer.value).map_err(|exception| exception.message)
    }
}

impl Drop for Catalog {
    fn drop(&mut self) {
        self.0.close();
    }
}
