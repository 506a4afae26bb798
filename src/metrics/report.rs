//! The status of a plugin. `tailfwd status --json` prints these, so a field may be added but never changed.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::dead_letters::DeadLetterReport;

macro_rules! counts {
    ($($name:ident,)*) => {
        /// One of a plugin's counters. `docs/monitoring.md` defines each, and says how they add up.
        #[allow(missing_docs)]
        #[non_exhaustive]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Count { $($name,)* }

        impl Count {
            pub(crate) const ALL: &[Self] = &[$(Self::$name,)*];
        }
    };
}

counts! {
    Received, Resumed, Added, Passed, Filtered, Rejected, Delivered, Buffered, SetAside,
    // Why events were dropped.
    Unparsed, TooLong, Invalid, Unmatched, Overflow, Refused, Damaged, Unsaved,
    // Counters of things other than events.
    Bytes, Batches, Writes, FailedWrites, SlowWrites, WriteMilliseconds, LostBytes, Opened, Closed, Rotated, Throttled,
    InvalidValues, Gaps, GapsOfUnknownSize, Resent, Truncated,
}

impl Count {
    pub(crate) fn name(self) -> String {
        serde_json::to_value(self).ok().and_then(|name| Some(name.as_str()?.into())).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Category {
    Input,
    Filter,
    Output,
    /// The agent itself, and the dead-letter buffer.
    Internal,
}

impl Category {
    pub fn name(self) -> &'static str {
        ["input", "filter", "output", "internal"][self as usize]
    }
}

#[derive(Clone, Deserialize, Serialize)]
pub struct About {
    /// The `@id`, or else a hash of the section's identity.
    pub id: String,
    pub category: Category,
    #[serde(rename = "type")]
    pub kind: String,
    /// Such as `<match app.**>`.
    pub section: String,
    pub place: String,
    pub label: String,
    /// Whether `id` is an `@id`.
    #[serde(default)]
    pub has_own_id: bool,
    /// The section's own parameters, without secrets.
    #[serde(skip)]
    pub config: Vec<(String, String)>,
}

impl About {
    pub fn internal(name: &str) -> Self {
        let (place, label, config) = Default::default();
        let [id, kind, section] = [name; 3].map(String::from);
        Self { id, category: Category::Internal, kind, section, place, label, has_own_id: false, config }
    }

    /// The plugin's name in the output of subcommands.
    pub fn title(&self) -> String {
        match self.category {
            _ if self.place.is_empty() => self.id.clone(),
            _ if self.has_own_id => format!("{} {} [{}]", self.section, self.kind, self.id),
            _ => self.by_place(),
        }
    }

    /// Its `@id`, or else its title.
    pub fn name(&self) -> String {
        if self.has_own_id { self.id.clone() } else { self.title() }
    }

    /// The plugin's name in `tailfwd status`, which starts with the `@id`, as its log lines and metrics do.
    pub fn heading(&self) -> String {
        if self.has_own_id { format!("{}: {}", self.id, self.by_place()) } else { self.title() }
    }

    fn by_place(&self) -> String {
        format!("{} {} ({})", self.section, self.kind, self.place.rsplit('/').next().unwrap_or_default())
    }
}

#[derive(Deserialize, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub about: About,
    pub events: BTreeMap<Count, u64>,
    pub dropped: BTreeMap<Count, u64>,
    pub work: BTreeMap<Count, u64>,
    pub files: Vec<FileReport>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<PartitionReport>,
    /// The senders of a listening input, the longest silent first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub senders: Vec<SenderReport>,
    /// The multiline records that wait for more lines.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_records: Vec<HeldRecordReport>,
    pub buffer: Option<BufferReport>,
    pub servers: Vec<ServerReport>,
    /// Its part of the memory budget, if it holds events.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
    /// The whole budget, in the report of the agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_limit_bytes: Option<u64>,
    /// The configuration in use, in the report of the agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub configuration: Option<ConfigurationReport>,
    /// The memory of its Lua scripts, which have limits of their own and are not part of the budget.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script_memory_bytes: Option<u64>,
    /// The Fluentd process, if the plugin or its parser or formatter runs in Ruby.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ruby: Option<RubyReport>,
    /// The plugin and its parts, as far as they run in Ruby.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ruby_plugins: Vec<RubyPluginReport>,
    /// All dead letters on disk, in the report of the dead-letter buffer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dead_letters: Vec<DeadLetterReport>,
    /// The problems that block the plugin now.
    pub troubles: Vec<String>,
    /// Its most recent warnings, the newest first.
    pub warnings: Vec<Problem>,
    /// The plugin has not read all its files to the end, or does not know whether it has.
    #[serde(skip)]
    pub is_behind: bool,
}

/// All Ruby plugins share one process, so their reports have the same figures.
#[derive(Clone, Deserialize, Serialize)]
pub struct RubyReport {
    /// `None` while it is being started again.
    pub pid: Option<u32>,
    pub fluentd_version: String,
    pub ruby_version: String,
    /// Since the last start or reload of the agent.
    pub restarts: u64,
    pub memory_bytes: u64,
}

#[derive(Deserialize, Serialize)]
pub struct RubyPluginReport {
    /// Such as `parser`, or `secondary`.
    pub kind: String,
    #[serde(rename = "type")]
    pub name: String,
    /// False while it or its process is being started.
    pub is_up: bool,
}

impl Report {
    pub(super) fn new(about: About) -> Self {
        Self {
            about,
            events: BTreeMap::new(),
            dropped: BTreeMap::new(),
            work: BTreeMap::new(),
            files: Vec::new(),
            partitions: Vec::new(),
            senders: Vec::new(),
            held_records: Vec::new(),
            buffer: None,
            servers: Vec::new(),
            memory_bytes: None,
            memory_limit_bytes: None,
            configuration: None,
            script_memory_bytes: None,
            ruby: None,
            ruby_plugins: Vec::new(),
            dead_letters: Vec::new(),
            troubles: Vec::new(),
            warnings: Vec::new(),
            is_behind: false,
        }
    }

    /// The report of the same plugin, had it seen no events.
    pub fn without_events(self) -> Self {
        let empty = |buffer: BufferReport| BufferReport {
            is_on_disk: buffer.is_on_disk,
            limit_bytes: buffer.limit_bytes,
            ..BufferReport::default()
        };
        Self {
            buffer: self.buffer.map(empty),
            servers: self.servers,
            memory_bytes: self.memory_bytes.and(Some(0)),
            ..Self::new(self.about)
        }
    }

    pub fn get(&self, what: Count) -> u64 {
        [&self.events, &self.dropped, &self.work].iter().find_map(|counts| counts.get(&what).copied()).unwrap_or(0)
    }

    pub fn add(&mut self, what: Count, amount: u64) {
        let counts = match what {
            _ if what < Count::Unparsed => &mut self.events,
            _ if what < Count::Bytes => &mut self.dropped,
            _ => &mut self.work,
        };
        *counts.entry(what).or_default() += amount;
    }

    /// Paths, ids and server names are not redacted, since they are the labels of metrics.
    pub(super) fn redact(&mut self) {
        let of_files = self.files.iter_mut().filter_map(|file| file.error.as_mut());
        let of_servers = self.servers.iter_mut().filter_map(|server| server.error.as_mut());
        let waiting = self.buffer.iter_mut().filter_map(|buffer| buffer.waiting.as_mut());
        for text in of_files.chain(of_servers).chain(waiting).chain(&mut self.troubles) {
            *text = super::redact(text);
        }
    }

    /// An input counts the events that it emits as received. This adds the events that it dropped before emitting.
    pub(super) fn add_dropped_to_received(&mut self) {
        if self.about.category == Category::Input {
            let never_emitted = self.dropped.values().sum::<u64>() - self.get(Count::Unmatched);
            self.add(Count::Received, never_emitted);
        }
    }
}

/// How much of the memory budget is in use.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct MemoryTotal {
    pub memory_bytes: u64,
    pub memory_limit_bytes: u64,
}

impl MemoryTotal {
    pub fn of(reports: &[Report]) -> Self {
        Self {
            memory_bytes: reports.iter().filter_map(|report| report.memory_bytes).sum(),
            memory_limit_bytes: reports.iter().find_map(|report| report.memory_limit_bytes).unwrap_or(0),
        }
    }
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct FileReport {
    pub path: String,
    pub inode: u64,
    /// The offset up to which the current file's lines are delivered or saved.
    pub position: u64,
    /// The bytes that are not yet delivered or saved, in this file and its rotated files.
    pub lag_bytes: u64,
    pub unread_bytes: u64,
    /// How many rotated files are still being read.
    pub rotated_files: u64,
    /// The size of deleted files that are still open.
    pub deleted_bytes: u64,
    pub lost_bytes: u64,
    /// Why it cannot be read.
    pub error: Option<String>,
}

#[derive(Deserialize, Serialize)]
pub struct PartitionReport {
    pub topic: String,
    pub partition: i32,
    /// All messages before this offset are delivered or saved. `None` before the first message.
    pub position: Option<i64>,
    /// The number of messages not yet delivered or saved. `None` until a broker has reported the end offset.
    pub lag: Option<u64>,
    pub is_paused: bool,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct SenderReport {
    /// `None` for the sum of the senders beyond the limit.
    pub address: Option<IpAddr>,
    /// The name in its last handshake, which is not verified.
    pub hostname: Option<String>,
    pub events: u64,
    /// The average of the last four to five minutes.
    pub events_per_second: f64,
    /// The time since its last event.
    pub silent_seconds: u64,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct HeldRecordReport {
    /// The log's path in a source, and the tag in a filter.
    pub origin: String,
    pub lines: u64,
    pub bytes: u64,
    /// The time since its last line.
    pub idle_seconds: u64,
    /// What will release it, such as `the next record starts`.
    pub until: String,
}

#[derive(Deserialize, Serialize)]
pub struct ConfigurationReport {
    pub hash: String,
    /// In seconds since 1970.
    pub loaded_at: u64,
    pub age_seconds: u64,
    pub reload_failures: u64,
    /// The last reload, if it failed.
    pub failed_reload: Option<Problem>,
}

#[derive(Default, Deserialize, Serialize)]
pub struct BufferReport {
    pub is_on_disk: bool,
    pub bytes: u64,
    pub limit_bytes: u64,
    pub staged_bytes: u64,
    pub staged_chunks: u64,
    pub queued_chunks: u64,
    /// The age of the oldest chunk.
    pub age_seconds: u64,
    /// How long a chunk has been due without any delivery.
    pub stuck_seconds: u64,
    pub timekeys: Vec<i64>,
    pub retry: Option<RetryReport>,
    /// Why its events are not delivered yet.
    pub waiting: Option<String>,
}

#[derive(Deserialize, Serialize)]
pub struct RetryReport {
    pub since_seconds: f64,
    pub next_in_seconds: f64,
    pub steps: u32,
}

#[derive(Deserialize, Serialize)]
pub struct ServerReport {
    pub name: String,
    pub is_standby: bool,
    /// `None` before the first delivery or heartbeat.
    pub is_up: Option<bool>,
    pub error: Option<String>,
}

#[derive(Deserialize, Serialize)]
pub struct Problem {
    pub seconds_ago: u64,
    pub text: String,
}

/// Formats a duration, such as `45s`, `12m` or `3h20m`.
pub fn span(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d", seconds / 86_400),
    }
}
