//! The `<system>` section.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{self, Mode, Section, Size};
use crate::disk::Modes;

/// Settings for the whole agent. `log_level` is `trace`, `debug`, `info`, `warn` or `error`.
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
    /// The threads for connections and outputs, where that is more than half the host's cores. There is one process
    /// all the same, and each source runs once.
    workers: usize,
}

/// Fluentd's settings for its processes, its Ruby and its repeated messages. There is one process here, and
/// repeated warnings are always limited.
const NEEDLESS: [&str; 14] = [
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
            workers: 1,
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

    /// Not one for each core: threads that are mostly idle pass tasks, and with them buffers, from cache to cache.
    /// That cost a relay on two cores half as much CPU again.
    pub fn threads(&self) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        self.workers.max(cores / 2).clamp(1, cores)
    }

    pub fn modes(&self) -> Modes {
        Modes { file: self.file_permission.0, folder: self.dir_permission.0 }
    }
}
