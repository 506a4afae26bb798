//! The `<system>` section.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{Mode, Size};
use crate::disk::Modes;

/// Settings for the whole agent.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct System {
    /// The state folder, and the place of file buffers whose output has an `@id` and no buffer path.
    pub root_dir: Option<PathBuf>,
    /// The mode of the files that the agent creates.
    file_permission: Mode,
    /// The mode of the folders that the agent creates.
    dir_permission: Mode,
    /// The most bytes of undeliverable chunks in the state folder. Rejected records may take a quarter as much again.
    pub set_aside_limit_size: Size,
}

impl Default for System {
    fn default() -> Self {
        let Modes { file, folder } = Modes::default();
        Self {
            root_dir: None,
            file_permission: Mode(file),
            dir_permission: Mode(folder),
            set_aside_limit_size: Size::gib(4),
        }
    }
}

impl System {
    pub fn modes(&self) -> Modes {
        Modes { file: self.file_permission.0, folder: self.dir_permission.0 }
    }
}
