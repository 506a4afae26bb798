//! The `<system>` section.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{self, Mode, Section, Size};
use crate::disk::Modes;

/// Settings for the whole agent. `log_level` is `trace`, `debug`, `info`, `warn` or `error`. `workers` has no effect,
/// since one process uses all cores: each source runs once.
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
    /// Start no source, so that only what is already buffered is delivered.
    pub without_source: bool,
}

/// Fluentd's settings for its processes, its Ruby and its repeated messages. One process uses all cores here, and
/// repeated warnings are always limited.
const NEEDLESS: [&str; 15] = [
    "workers",
    "restart_worker_interval",
    "process_name",
    "suppress_repeated_stacktrace",
    "suppress_config_dump",
    "emit_error_log_interval",
    "ignore_repeated_log_interval",
    "ignore_same_log_interval",
    "log_event_verbose",
    "enable_get_dump",
    "enable_jit",
    "enable_input_metrics",
    "enable_size_metrics",
    "enable_msgpack_time_support",
    "disable_shared_socket",
];

impl Default for System {
    fn default() -> Self {
        let Modes { file, folder } = Modes::default();
        Self {
            root_dir: None,
            file_permission: Mode(file),
            dir_permission: Mode(folder),
            set_aside_limit_size: Size::gib(4),
            without_source: false,
        }
    }
}

impl System {
    pub fn read(section: &Section) -> Result<Self, config::Error> {
        for key in NEEDLESS {
            section.get(key);
        }
        section.parse()
    }

    pub fn modes(&self) -> Modes {
        Modes { file: self.file_permission.0, folder: self.dir_permission.0 }
    }
}
