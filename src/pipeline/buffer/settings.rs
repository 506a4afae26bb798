//! The `<buffer>` section.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::retry::RetryParams;
use crate::config::{self, Mode, Seconds, Section, SectionReader, Size};
use crate::disk::Modes;
use crate::plugin::{Chunking, Compression, Profile, Slicing};
use crate::text::Zone;

/// Holds an output's events in chunks until they are delivered. The section's argument lists the chunk keys: `tag`,
/// `time` and fields of the record.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct Params {
    /// Where chunks are kept. The default is `file` for the file output. Other outputs default to `memory`, except that
    /// events which cannot be read again are synced to the state folder before their sender is answered.
    #[serde(rename = "@type", alias = "type")]
    storage: Option<Storage>,
    /// The folder of a file buffer, or a pattern such as `/var/log/buffer/app.*.buf`.
    path: Option<PathBuf>,
    /// The end of a chunk's file name.
    #[default(".log")]
    path_suffix: String,
    /// The mode of chunk files, by default that of `<system>`, or else 0600.
    file_permission: Option<Mode>,
    /// The mode of the buffer's folder, by default that of `<system>`.
    dir_permission: Option<Mode>,
    /// The length of a time slice, if `time` is a chunk key.
    timekey: Option<Seconds>,
    /// How long a slice waits for late events.
    #[default(Seconds::new(600))]
    timekey_wait: Seconds,
    /// Cut slices by UTC.
    timekey_use_utc: bool,
    /// The zone by which slices are cut, by default the local one.
    timekey_zone: Option<Zone>,
    /// The most bytes in a chunk: 8m in memory, 256m in a file. A larger event gets a chunk of its own.
    chunk_limit_size: Option<Size>,
    /// The most events in a chunk.
    chunk_limit_records: Option<usize>,
    /// The fraction of `chunk_limit_size` at which a chunk is full.
    #[default(0.95)]
    chunk_full_threshold: f64,
    /// The most bytes in the buffer: 512m in memory, or 64m for Kafka, and 64g in files.
    total_limit_size: Option<Size>,
    /// Sets `total_limit_size` to this many chunks.
    queue_limit_length: Option<u64>,
    /// What a full buffer does.
    #[default(Overflow::ThrowException)]
    overflow_action: Overflow,
    /// How chunks are stored.
    compress: Option<Compression>,
    /// When a chunk that is not full is written. The default is `lazy` if `time` is a chunk key, else `interval`.
    #[default(FlushMode::Default)]
    flush_mode: FlushMode,
    /// How long a chunk collects events under `flush_mode interval`.
    #[default(Seconds::new(60))]
    flush_interval: Seconds,
    /// Write all chunks at shutdown. The default is true for a memory buffer.
    flush_at_shutdown: Option<bool>,
    /// How many chunks are written at once.
    #[default(1)]
    flush_thread_count: usize,
}

/// Fluentd's parameters for mechanisms that this buffer does not have.
const IGNORED: [&str; 8] = [
    "flush_thread_interval",
    "flush_thread_burst_interval",
    "queued_chunks_limit_size",
    "delayed_commit_timeout",
    "disable_chunk_backup",
    "decompression_size_limit",
    "calc_num_records",
    "chunk_format",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Storage {
    Memory,
    File,
    FileSingle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FlushMode {
    Default,
    Lazy,
    Interval,
    Immediate,
}

/// `throw_exception` and `block` both pause the sources that feed the buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Overflow {
    #[serde(alias = "exception")]
    ThrowException,
    Block,
    DropOldestChunk,
}

/// A `<buffer>` section with the output's defaults filled in.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Names the output across restarts. The engine fills it in.
    pub identity: String,
    pub storage: Storage,
    /// Events that cannot be read again go to disk without delay. Only an explicit `@type memory` turns this off.
    pub saves_received: bool,
    /// The agent creates this buffer for itself, and starts even if the buffer's folder cannot be read.
    pub is_internal: bool,
    /// With `None`, the engine chooses the path of a file buffer.
    pub path: Option<PathBuf>,
    pub path_suffix: String,
    pub modes: Modes,
    pub chunking: Chunking,
    pub compression: Compression,
    pub is_formatted: bool,
    pub chunk_bytes: u64,
    pub chunk_full_bytes: u64,
    pub chunk_events: usize,
    /// A chunk may be written before it is full or due, to save memory.
    pub may_end_chunks_early: bool,
    /// A chunk that is found on disk may have been delivered with more events than were saved, so nothing is appended.
    pub names_by_chunk_id: bool,
    /// As in `Profile`.
    pub emits_events: bool,
    pub total_bytes: u64,
    pub overflow: Overflow,
    /// How long after its first event a chunk is due, unless its time slice ends first. `None` in `lazy` mode.
    pub flush_after: Option<Duration>,
    pub timekey_wait: Duration,
    pub flush_at_shutdown: bool,
    pub max_in_flight: usize,
    /// With this many writes in flight, the next begins only `pipeline_delay` after the previous write began.
    pub flush_threads: usize,
    pub pipeline_delay: Duration,
    /// A write that takes longer is counted and logged as slow.
    pub slow_write: Duration,
    pub retry: RetryParams,
}

/// An output's `<buffer>` section, or an empty one. It is parsed once, though an output may ask for its chunk keys
/// before its `Profile` is complete.
pub struct BufferSection {
    section: Section,
    params: Params,
}

impl Settings {
    pub fn is_persistent(&self) -> bool {
        self.storage != Storage::Memory
    }
}

impl BufferSection {
    pub fn read(output: SectionReader<'_>) -> Result<Self, config::Error> {
        let absent = || Section::new("buffer", "", output.place.clone());
        let section = output.child("buffer").map_or_else(absent, |written| written.raw.clone());
        output.reading(&section).ignore(&IGNORED);
        Ok(Self { params: output.reading(&section).parse()?, section })
    }

    fn storage(&self, profile: &Profile) -> Storage {
        self.params.storage.unwrap_or(if profile.buffer_path.is_some() { Storage::File } else { Storage::Memory })
    }

    pub fn settings(
        self,
        output: SectionReader<'_>,
        profile: &Profile,
        modes: Modes,
    ) -> Result<Settings, config::Error> {
        let storage = self.storage(profile);
        let chunking = self.chunking(profile)?;
        let section = output.reading(&self.section);
        let params = self.params;
        let (chunk_default, total_default) = match storage {
            Storage::Memory if params.overflow_action != Overflow::DropOldestChunk => {
                (Size::mib(8), profile.memory_limit.map_or(Size::mib(512), Size))
            }
            Storage::Memory => (Size::mib(8), Size::mib(512)),
            Storage::File | Storage::FileSingle => (Size::mib(256), Size::gib(64)),
        };
        let chunk_bytes = params.chunk_limit_size.map(|size| size.0).or(profile.chunk_limit_size);
        let chunk_bytes = chunk_bytes.unwrap_or(chunk_default.0).max(1);
        let by_chunks = params.queue_limit_length.map(|chunks| chunks.saturating_mul(chunk_bytes));

        let mode = match params.flush_mode {
            FlushMode::Default if profile.is_immediate && output.child("buffer").is_none() => FlushMode::Immediate,
            FlushMode::Default if profile.flush_interval.is_some() => FlushMode::Interval,
            FlushMode::Default if chunking.by_time.is_some() && !output.has("flush_interval") => FlushMode::Lazy,
            FlushMode::Default => FlushMode::Interval,
            chosen => chosen,
        };
        if mode != FlushMode::Interval && section.has("flush_interval") {
            let conflict = section.error_at("flush_interval", "`flush_interval` has no effect in this `flush_mode`");
            let conflict = conflict.with_help("set `flush_mode interval`");
            if params.flush_mode != FlushMode::Default {
                return Err(conflict);
            }
            section.warn(conflict);
        }

        let slow_write = output.value("slow_flush_log_threshold")?.or(section.value("slow_flush_log_threshold")?);
        let flush_threads = if profile.keeps_order { 1 } else { params.flush_thread_count.max(1) };
        Ok(Settings {
            identity: String::new(),
            storage,
            is_internal: false,
            saves_received: params.storage != Some(Storage::Memory),
            path: params.path,
            path_suffix: params.path_suffix,
            modes: Modes {
                file: params.file_permission.map_or(modes.file, |mode| mode.0),
                folder: params.dir_permission.map_or(modes.folder, |mode| mode.0),
            },
            chunking,
            compression: params.compress.unwrap_or(profile.compression),
            is_formatted: profile.formatter.is_some() || profile.chunk_formatter.is_some(),
            chunk_bytes,
            chunk_full_bytes: (chunk_bytes as f64 * params.chunk_full_threshold) as u64,
            chunk_events: params.chunk_limit_records.unwrap_or(usize::MAX).max(1),
            may_end_chunks_early: profile.is_a_stream && storage == Storage::Memory && mode != FlushMode::Lazy,
            names_by_chunk_id: profile.names_by_chunk_id,
            emits_events: profile.emits_events,
            total_bytes: by_chunks.unwrap_or(params.total_limit_size.unwrap_or(total_default).0).max(1),
            overflow: params.overflow_action,
            flush_after: match mode {
                FlushMode::Immediate => Some(Duration::ZERO),
                FlushMode::Interval => {
                    profile.flush_interval.filter(|_| !section.has("flush_interval")).or(Some(params.flush_interval.0))
                }
                FlushMode::Lazy | FlushMode::Default => None,
            },
            timekey_wait: params.timekey_wait.0,
            flush_at_shutdown: params.flush_at_shutdown.unwrap_or(storage == Storage::Memory),
            flush_threads,
            slow_write: slow_write.unwrap_or(Seconds::new(20)).0,
            pipeline_delay: profile.pipeline_delay,
            max_in_flight: flush_threads.saturating_mul(profile.pipeline_depth.max(1)),
            retry: RetryParams::read(section)?,
        })
    }

    pub fn chunking(&self, profile: &Profile) -> Result<Chunking, config::Error> {
        let Self { section, params } = self;
        let listed =
            section.arg.trim().strip_prefix('[').and_then(|list| list.strip_suffix(']')).unwrap_or(&section.arg);
        let listed = listed.split(',').map(|key| key.trim().trim_matches('"')).filter(|key| !key.is_empty());
        let keys: Vec<&str> =
            if section.arg.trim().is_empty() { profile.chunk_keys.to_vec() } else { listed.collect() };

        let mut chunking = Chunking::default();
        for key in keys {
            match key {
                "tag" => chunking.by_tag = true,
                "time" => {
                    let timekey = params.timekey.map(|timekey| timekey.0).or(profile.timekey);
                    let seconds = timekey.and_then(|timekey| i32::try_from(timekey.as_secs()).ok()).filter(|&s| s > 0);
                    let refusal =
                        || section.error_at("timekey", "the chunk key `time` needs a `timekey` of 1 s or more");
                    let is_utc =
                        profile.slices_by_utc && params.timekey_zone.is_none() && !section.has("timekey_use_utc");
                    let zone =
                        if params.timekey_use_utc || is_utc { Some(Zone::utc()) } else { params.timekey_zone.clone() };
                    let seconds = seconds.ok_or_else(refusal)?.into();
                    chunking.by_time = Some(Slicing { seconds, zone: zone.unwrap_or_else(Zone::local) });
                }
                _ if let Err(cause) = config::Names::Fields.check(key) => return Err(section.error(cause)),
                _ if key.contains(char::is_whitespace) && !key.starts_with('$') => {
                    return Err(section
                        .error(format!("`{key}` is not a chunk key"))
                        .with_help("separate keys with commas"));
                }
                field => chunking.by_fields.push(field.parse().map_err(|error: String| section.error(error))?),
            }
        }
        if self.storage(profile) == Storage::FileSingle {
            chunking.by_tag |= chunking.by_fields.is_empty();
            if usize::from(chunking.by_tag) + chunking.by_fields.len() > 1 {
                return Err(section.error("a `file_single` buffer takes the tag or one field as its chunk key"));
            }
        }
        Ok(chunking)
    }
}
