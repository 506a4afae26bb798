//! The parameters of `tail`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::builtin::defaults;
use crate::config::{Pairs, Seconds, Size};
use crate::text::Zone;

/// Follows log files through rotations and restarts, and parses their lines as `<parse>` says.
#[derive(Deserialize, JsonSchema)]
#[expect(dead_code, reason = "some of Fluentd's parameters are accepted and have no effect")]
pub struct Params {
    /// The files to follow, separated by commas. A path may have wildcards, and time directives such as `%Y`.
    pub path: String,
    /// The separator between the paths in `path`.
    #[serde(default = "defaults::comma")]
    pub path_delimiter: String,
    /// Which characters make a path a glob pattern: `*` always does, `extended` adds `?` and `[…]`, and `always` also
    /// adds `{a,b}`.
    #[serde(default)]
    pub glob_policy: GlobPolicy,
    /// Paths and patterns of files to exclude.
    #[serde(default)]
    pub exclude_path: Vec<String>,
    /// The time zone of the time directives in paths. The default is the host's time zone.
    pub path_timezone: Option<Zone>,
    /// The tag of the events. A `*` is replaced by the file's path, with dots for slashes.
    pub tag: String,
    /// The name of a field to set to the file's path, unless the record already has that field.
    pub path_key: Option<String>,
    /// The file that stores how far each log has been delivered. Each source needs its own. Without it, positions are
    /// saved in the state folder; but if `read_from_head` is set, none are saved and each start reads the files again.
    pub pos_file: Option<PathBuf>,
    /// Read the files that exist at the first start from their beginning. Files that appear later are always read from
    /// their beginning.
    #[serde(default)]
    pub read_from_head: bool,
    /// The longest time between searches for new files. A change to a folder starts a search sooner.
    #[serde(default = "seconds::<60>")]
    pub refresh_interval: Seconds,
    /// Start to follow a file that matches a pattern only if it was modified within this time.
    pub limit_recently_modified: Option<Seconds>,
    /// How long a rotated file stays open after its last write. Later writes are read too, unless the file is deleted.
    #[serde(default = "seconds::<5>")]
    pub rotate_wait: Seconds,
    /// The encoding of the files, unless `from_encoding` or a byte order mark gives it. Events are in UTF-8.
    pub encoding: Option<String>,
    /// The encoding of the files that have no byte order mark. Needs `encoding`.
    pub from_encoding: Option<String>,
    /// The size limit of a line, including its line end. A longer line is kept as a dead letter and gives no event.
    #[serde(default = "max_line_size")]
    pub max_line_size: Size,
    /// The most bytes to read from each file in a second, such as `1m`. The minimum is `8k`, and -1 means no limit.
    pub read_bytes_limit_per_second: Option<String>,
    /// Send text that does not parse as the field `unmatched_line`.
    #[serde(default)]
    pub emit_unmatched_lines: bool,
    /// Send a multiline record once no line has followed for this long. Otherwise it waits for the next record.
    pub multiline_flush_interval: Option<Seconds>,
    /// Keep no file open between reads. Lines are then lost if a file is deleted before they are read.
    #[serde(default)]
    pub open_on_every_update: bool,
    /// Warn only once, instead of once a minute, about each file that the agent has no permission to read.
    #[serde(default)]
    pub ignore_repeated_permission_error: bool,
    /// Use inotify to detect writes to files that rarely change. Without it, all files are polled.
    #[serde(default = "defaults::yes")]
    pub enable_stat_watcher: bool,
    /// Only affects how a pos file written by Fluentd is read. Files are always identified by inode and content.
    #[serde(default)]
    pub follow_inodes: bool,
    /// Rate limits for groups of files.
    pub group: Option<GroupParams>,
    /// Has no effect: files are always polled too.
    enable_watch_timer: Option<bool>,
    /// Has no effect: batches are limited by their bytes.
    read_lines_limit: Option<i64>,
    /// Has no effect: the pos file never holds dead entries.
    pos_file_compaction_interval: Option<Seconds>,
    /// Has no effect: the start does not wait for files to be read.
    skip_refresh_on_startup: Option<bool>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GlobPolicy {
    #[default]
    BackwardCompatible,
    Extended,
    Always,
}

/// Limits the rate at which lines are read from groups of files. Reading pauses at the limit, and no line is dropped.
#[derive(Deserialize, JsonSchema)]
pub struct GroupParams {
    /// A regular expression whose named groups take values from a file's path. The default takes `podname`,
    /// `namespace`, `container` and `docker_id` from the names in `/var/log/containers`.
    pub pattern: Option<String>,
    /// The period to which a limit applies.
    #[serde(default = "seconds::<5>")]
    pub rate_period: Seconds,
    /// The rules. A file gets the matching rule with the most `match` keys, or the first such rule in a tie.
    pub rule: Vec<RuleParams>,
}

#[derive(Deserialize, JsonSchema)]
pub struct RuleParams {
    /// Maps named groups of `pattern` to regular expressions that their values must match. If empty, every file
    /// matches.
    #[serde(default, rename = "match")]
    pub conditions: Pairs<String>,
    /// The most lines to read in each period, shared equally among the files of this rule. -1 means no limit.
    #[serde(default = "unlimited")]
    pub limit: i64,
}

fn seconds<const COUNT: u64>() -> Seconds {
    Seconds::new(COUNT)
}

fn max_line_size() -> Size {
    Size(16 << 20)
}

fn unlimited() -> i64 {
    -1
}
