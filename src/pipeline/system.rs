//! The `<system>` section.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use smart_default::SmartDefault;
use tracing::level_filters::LevelFilter;

use super::buffer::Overflow;
use crate::config::{self, Mode, Seconds, SectionReader, Size};
use crate::disk::Modes;
use crate::event::Compression;
use crate::resources::{CpuPool, MemoryBudget};
use crate::runtime::fluentd::Limits;

/// Settings for the whole agent.
#[derive(Clone, Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct System {
    /// The state folder, and the place of file buffers whose output has an `@id` and no buffer path.
    pub root_dir: Option<PathBuf>,
    /// The mode of the files that the agent creates. The default is 0644 for output and pos files, and 0600 for
    /// buffers, the state folder and the agent's own log.
    file_permission: Option<Mode>,
    /// The mode of the folders that the agent creates. The default is 0755, and 0700 for the state folder.
    dir_permission: Option<Mode>,
    /// The most bytes of undeliverable chunks in the state folder. Other dead letters have a separate limit: a quarter
    /// of this, or a tenth of the disk if that is less.
    #[default(Size::gib(4))]
    pub set_aside_limit_size: Size,
    /// The most memory for the events that all buffers, listeners and filters hold. Beyond half of it, events move to
    /// the state folder. The default is 64m, or a quarter of the cgroup's memory limit if that is less. The least
    /// is 4m.
    memory_limit: Option<Size>,
    /// The most cores that work on one source or route at once. The default is the number of cores, up to 4. Unlike in
    /// Fluentd, the workers are threads of one process, and each source runs once.
    pub workers: Option<u32>,
    /// How long the Fluentd child, or a Ruby parser, filter or formatter in it, may make no progress. The child is then
    /// started again.
    #[default(Seconds(Limits::default().timeout))]
    ruby_timeout: Seconds,
    /// The same for one write of a Ruby output.
    #[default(Seconds(Limits::default().write_timeout))]
    ruby_write_timeout: Seconds,
    /// The most resident memory of the Fluentd child, which is otherwise started again. The default is 1g, or 4g if a
    /// plugin keeps events in a buffer of Fluentd's.
    ruby_memory_limit: Option<Size>,
    /// Start no source, so that only what is already buffered is delivered.
    pub without_source: bool,
    /// Start the sources, but hold their events in a file buffer and write to no output until the signal WINCH.
    pub with_source_only: bool,
    /// The buffer for `with_source_only`.
    pub source_only_buffer: SourceOnlyBuffer,
    /// A folder whose `.conf`, `.yaml` and `.yml` files, also in subfolders, are read after the configuration. The
    /// default is the variable `FLUENT_CONF_INCLUDE_DIR`, or else `/etc/fluent/conf.d` for a configuration in
    /// `/etc/fluent`. `""` reads no folder.
    #[serde(rename = "config_include_dir")]
    _config_include_dir: Option<String>,
    /// The lowest level that the agent's own log shows. The default is `info`. A plugin's `@log_level` overrides it.
    pub log_level: Option<Level>,
    /// The format and file of that log. Command-line flags take precedence.
    pub log: Option<Log>,
    /// `HOST:PORT` at which HTTP requests flush, reload and stop the agent. It has no authentication.
    pub rpc_endpoint: Option<String>,
    /// Enable `/api/config.getDump` at the `rpc_endpoint`, which returns the configuration without its secrets.
    pub enable_get_dump: bool,
    /// The process's umask.
    pub umask: Option<Mode>,
}

/// The parameters other than `path` are read by the buffer itself, and are here for the checks and the reference.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SourceOnlyBuffer {
    /// Its folder. The default is in the state folder.
    pub path: Option<PathBuf>,
    /// What happens when it is full. By default the sources wait, whereas Fluentd drops the oldest chunk.
    #[serde(rename = "overflow_action")]
    _overflow_action: Option<Overflow>,
    /// The most bytes in a chunk, by default 8m.
    #[serde(rename = "chunk_limit_size")]
    _chunk_limit_size: Option<Size>,
    /// The most bytes in the buffer, by default 64g.
    #[serde(rename = "total_limit_size")]
    _total_limit_size: Option<Size>,
    /// How chunks are stored.
    #[serde(rename = "compress")]
    _compress: Option<Compression>,
    /// Has no effect: after WINCH the events are routed without delay.
    #[serde(rename = "flush_interval")]
    _flush_interval: Option<Seconds>,
    /// Has no effect: chunks are routed one at a time, to keep their order.
    #[serde(rename = "flush_thread_count")]
    _flush_thread_count: Option<usize>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Trace,
    Debug,
    Info,
    Warn,
    #[serde(alias = "fatal")]
    Error,
}

impl Level {
    pub fn filter(self) -> LevelFilter {
        [LevelFilter::TRACE, LevelFilter::DEBUG, LevelFilter::INFO, LevelFilter::WARN, LevelFilter::ERROR]
            [self as usize]
    }
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Log {
    /// The default is `text`.
    pub format: Option<LogFormat>,
    /// The default is `%Y-%m-%d %H:%M:%S %z`.
    pub time_format: Option<String>,
    /// The file. The default is standard output.
    pub path: Option<PathBuf>,
    /// How many files to keep, or `daily`, `weekly` or `monthly`.
    pub rotate_age: Option<RotateAge>,
    /// The size at which the file is rotated.
    pub rotate_size: Option<Size>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Deserialize, JsonSchema, PartialEq)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub enum RotateAge {
    Files(u16),
    Daily,
    Weekly,
    Monthly,
}

impl TryFrom<String> for RotateAge {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.to_ascii_lowercase().as_str() {
            "daily" => Ok(Self::Daily),
            "weekly" => Ok(Self::Weekly),
            "monthly" => Ok(Self::Monthly),
            count => count.parse().map(Self::Files).map_err(|_| "expected a number of files, daily, weekly or monthly"),
        }
    }
}

/// Fluentd's settings for its processes, its Ruby and its repeated messages. One process uses all cores here, and
/// repeated warnings are always limited.
const IGNORED: [&str; 14] = [
    "strict_config_value",
    "restart_worker_interval",
    "process_name",
    "suppress_repeated_stacktrace",
    "suppress_config_dump",
    "emit_error_log_interval",
    "ignore_repeated_log_interval",
    "ignore_same_log_interval",
    "log_event_verbose",
    "enable_jit",
    "enable_input_metrics",
    "enable_size_metrics",
    "enable_msgpack_time_support",
    "disable_shared_socket",
];

/// The settings that Ruby plugins depend on.
const FOR_FLUENTD: [&str; 7] = [
    "root_dir",
    "file_permission",
    "dir_permission",
    "enable_msgpack_time_support",
    "strict_config_value",
    "ignore_repeated_log_interval",
    "ignore_same_log_interval",
];

impl System {
    /// The body of a `<system>` section for the Fluentd child.
    pub fn for_fluentd(root: SectionReader<'_>) -> String {
        let mut system =
            root.child("system").map_or_else(|| root.implied_child("system"), |written| written.raw.clone());
        system.params.retain(|param| FOR_FLUENTD.contains(&&*param.key));
        system.children.clear();
        system.text()
    }

    pub fn ruby_limits(&self) -> Limits {
        Limits {
            timeout: self.ruby_timeout.0,
            write_timeout: self.ruby_write_timeout.0,
            memory: self.ruby_memory_limit,
        }
    }

    pub fn of(root: SectionReader<'_>) -> Result<Self, config::Error> {
        let Some(section) = root.child("system") else { return Ok(Self::default()) };
        for key in IGNORED {
            section.get(key);
        }
        section.child("log").iter().for_each(|log| log.ignore(&["forced_stacktrace_level"]));
        // The agent's counters are always kept in its memory, which is what `local` asks for.
        let is_local = |metrics: &SectionReader<'_>| metrics.written_type().is_none_or(|kind| kind == "local");
        let metrics =
            section.children.iter().filter(|child| child.name == "metrics").map(|child| section.reading(child));
        metrics.filter(is_local).for_each(SectionReader::ignore_all);
        let system: Self = section.parse()?;
        let least = Size(MemoryBudget::MIN_LIMIT as u64);
        if system.memory_limit.is_some_and(|limit| limit.0 < least.0) {
            let error = section.error_at("memory_limit", format!("`memory_limit` must be at least {least}"));
            return Err(error.with_help("write a size with its unit, such as 64m"));
        }
        if system.ruby_memory_limit.is_some_and(|limit| limit.0 < Size::mib(64).0) {
            let error = section.error_at("ruby_memory_limit", "`ruby_memory_limit` must be at least 64m");
            return Err(error.with_help("write a size with its unit, such as 1g"));
        }
        for (key, timeout) in [("ruby_timeout", system.ruby_timeout), ("ruby_write_timeout", system.ruby_write_timeout)]
        {
            if timeout.0.as_secs() == 0 {
                return Err(section.error_at(key, format!("`{key}` must be at least 1s")));
            }
        }
        if system.workers == Some(0) {
            return Err(section.error_at("workers", "`workers` must be at least 1"));
        }
        Ok(system)
    }

    pub fn memory_limit(&self) -> usize {
        self.memory_limit.map_or_else(MemoryBudget::default_limit, |limit| limit.0 as usize)
    }

    pub fn workers(&self) -> usize {
        CpuPool::workers_for(self.workers.map(|workers| workers as usize))
    }

    pub fn modes(&self) -> Modes {
        self.modes_or(Modes::default())
    }

    /// The permissions of files and folders that hold copies of log lines.
    pub fn private_modes(&self) -> Modes {
        self.modes_or(Modes::PRIVATE)
    }

    fn modes_or(&self, default: Modes) -> Modes {
        Modes {
            file: self.file_permission.map_or(default.file, |mode| mode.0),
            folder: self.dir_permission.map_or(default.folder, |mode| mode.0),
        }
    }
}
