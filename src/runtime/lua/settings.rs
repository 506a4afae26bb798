//! How a section configures its script: the kind of plugin, the limits, and where modules are found.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use smart_default::SmartDefault;

use super::Http;
use super::files::Files;
use super::lookup_files::LookupFiles;
use crate::config::{Section, Size, Usage};

/// Parameters of every Lua plugin. Set them in the plugin's own section.
#[derive(Clone, Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct CommonParams {
    /// The number of Lua instructions that one call may run, plus 32 for each byte of its event.
    #[default(10_000_000)]
    pub instruction_limit: u64,
    /// The memory that the script may use, including `state`.
    #[default(Size::mib(64))]
    pub memory_limit: Size,
    /// The files that the script may read with `lookup_file`. Together they may have a quarter of `memory_limit`. The
    /// script is reloaded when one of them changes.
    pub lookup_files: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScriptKind {
    Input,
    Parser,
    Filter,
    Formatter,
    Output,
    /// The script is loaded only to read its parameter declarations.
    Unknown,
}

impl ScriptKind {
    /// The function that a script must define.
    pub fn function(self) -> &'static str {
        match self {
            Self::Input => "poll",
            Self::Parser => "parse",
            Self::Filter => "filter",
            Self::Formatter => "format",
            Self::Output => "write",
            Self::Unknown => "type",
        }
    }
}

/// The settings of a script, which stay the same when it is reloaded.
pub struct ScriptSettings {
    pub path: PathBuf,
    pub kind: ScriptKind,
    pub memory_limit: usize,
    pub http: Option<Arc<Http>>,
    pub instruction_limit: u64,
    pub module_folders: Vec<PathBuf>,
    pub lookup_files: Vec<PathBuf>,
    pub section: Option<(Section, Usage)>,
}

impl ScriptSettings {
    /// Reads the lookup files, for a new load of the script.
    pub fn fresh_files(&self) -> Arc<Mutex<Files>> {
        Arc::new(Mutex::new(Files::new(LookupFiles::read(&self.lookup_files, self.memory_limit / 4))))
    }

    pub fn new(
        path: &Path,
        plugin_folders: &[PathBuf],
        kind: ScriptKind,
        CommonParams { instruction_limit, memory_limit, lookup_files }: CommonParams,
        section: Option<(Section, Usage)>,
        http: Option<Arc<Http>>,
    ) -> Self {
        let module_folders = path.parent().into_iter().map(PathBuf::from).chain(plugin_folders.to_vec()).collect();
        let memory_limit = memory_limit.0.min(isize::MAX as u64 / 4) as usize;
        Self { path: path.into(), kind, memory_limit, http, instruction_limit, module_folders, lookup_files, section }
    }
}
