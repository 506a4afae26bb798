//! The parameters of `tail`, and their checks.

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use schemars::JsonSchema;
use serde::Deserialize;

use super::context::{Context, Descriptors};
use super::discovery::paths::{GlobPolicy, Paths, has_braces};
use super::framing::records::{MAX_RECORD_SIZE, Records};
use super::reading::stream::Outlet;
use super::reading::throttle::{GroupParams, Groups};
use super::runner::Runner;
use super::tailer::Tailer;
use crate::config::{self, Seconds, Section, Size};
use crate::disk::Modes;
use crate::event::Tag;
use crate::plugin::{Flat, Input, Parser, Plugin, Purpose, Reading, Setup, StoredState};
use crate::text::Encoding;
use crate::text::Zone;

const MIN_BYTES_PER_SECOND: u64 = 8192;

/// Logs get half of the process's descriptors. The rest is for buffers and connections.
static DESCRIPTORS: LazyLock<Arc<Descriptors>> =
    LazyLock::new(|| Descriptors::new(getrlimit(Resource::Nofile).current.map_or(usize::MAX, |all| all as usize / 2)));

/// Follows log files through rotations and restarts, and parses their lines as `<parse>` says.
#[derive(Deserialize, JsonSchema)]
#[expect(dead_code, reason = "some of Fluentd's parameters are accepted and have no effect")]
pub struct Params {
    /// The files to follow, separated by commas. A path may have wildcards, and time directives such as `%Y`.
    path: String,
    /// What separates the paths in `path`.
    #[serde(default = "comma")]
    path_delimiter: String,
    /// What makes a path a pattern: a `*`, with `extended` also `?` or `[…]`, and with `always` also `{a,b}`.
    #[serde(default)]
    glob_policy: GlobPolicy,
    /// Paths and patterns of files to leave out.
    #[serde(default)]
    exclude_path: Vec<String>,
    /// The zone of the time directives in paths. The default is the host's.
    path_timezone: Option<Zone>,
    /// The tag of the events. A `*` stands for the file's path, with dots for slashes.
    tag: String,
    /// A field that gets the file's path, unless the record has it.
    path_key: Option<String>,
    /// Where to save how far each file has been delivered. Each source needs its own. Without it positions are saved in
    /// the state folder, unless `read_from_head` asks to start over at each start.
    pos_file: Option<PathBuf>,
    /// Read the files that are there at the first start from their beginning. Later files always are.
    #[serde(default)]
    read_from_head: bool,
    /// The longest time between searches for new files. A change to a folder starts one sooner.
    #[serde(default = "seconds::<60>")]
    refresh_interval: Seconds,
    /// Take up a file that a pattern matches only if it has changed within this time.
    limit_recently_modified: Option<Seconds>,
    /// How long a rotated file stays open after its last write. Later writes are read too, unless the file is deleted.
    #[serde(default = "seconds::<5>")]
    rotate_wait: Seconds,
    /// The encoding of the files, unless `from_encoding` or a byte order mark gives it. Events are in UTF-8.
    encoding: Option<String>,
    /// The encoding of the files that have no byte order mark. Needs `encoding`.
    from_encoding: Option<String>,
    /// A longer line, counted with its line end, gives no event. It is kept as a dead letter.
    #[serde(default = "max_line_size")]
    max_line_size: Size,
    /// How many bytes are read from each file in a second, such as `1m`. At least `8k`; -1 is no limit.
    read_bytes_limit_per_second: Option<String>,
    /// Send text that does not parse as the field `unmatched_line`.
    #[serde(default)]
    emit_unmatched_lines: bool,
    /// Send a multiline record once no line has followed for this long. Otherwise it waits for the next record.
    multiline_flush_interval: Option<Seconds>,
    /// Keep no file open between reads. Lines are then lost if a file is deleted before they are read.
    #[serde(default)]
    open_on_every_update: bool,
    /// Warn only once of each file that may not be read, and not once a minute.
    #[serde(default)]
    ignore_repeated_permission_error: bool,
    /// Have the kernel tell of writes to quiet files. Without that they are polled.
    #[serde(default = "yes")]
    enable_stat_watcher: bool,
    /// Files are always followed by inode and content. This only says how to read a pos file that Fluentd left.
    #[serde(default)]
    follow_inodes: bool,
    /// Limits on the lines that are read from groups of files.
    group: Option<GroupParams>,
    /// Has no effect: files are always polled too.
    enable_watch_timer: Option<bool>,
    /// Has no effect: batches are limited by their bytes.
    read_lines_limit: Option<i64>,
    /// Has no effect: the pos file never holds dead entries.
    pos_file_compaction_interval: Option<Seconds>,
    /// Has no effect: the start does not wait for files to be read.
    skip_refresh_on_startup: Option<bool>,
}

fn comma() -> String {
    ",".into()
}

fn seconds<const COUNT: u64>() -> Seconds {
    Seconds::new(COUNT)
}

fn max_line_size() -> Size {
    Size(MAX_RECORD_SIZE)
}

fn yes() -> bool {
    true
}

/// The parameters that matter while running, checked.
pub struct Settings {
    tag: Tag,
    pub path_key: Option<String>,
    pub pos_file: Option<PathBuf>,
    /// In the state folder. It is the `pos_file` of a source that names none.
    pub default_pos_file: PathBuf,
    /// The absolute path of the pos file that the source has saved last.
    pub last_pos_file: StoredState,
    pub modes: Modes,
    pub read_from_head: bool,
    /// Each file ends where it first seems to, and one that is compressed is read too.
    pub is_once: bool,
    pub refresh_interval: Duration,
    pub limit_recently_modified: Option<Duration>,
    pub rotate_wait: Duration,
    pub encoding: Encoding,
    pub max_line_size: u64,
    pub bytes_per_second: Option<u64>,
    pub emit_unmatched_lines: bool,
    pub multiline_flush_interval: Option<Duration>,
    pub open_on_every_update: bool,
    pub ignore_repeated_permission_error: bool,
    pub enable_stat_watcher: bool,
    pub follow_inodes: bool,
}

impl Settings {
    /// The `pos_file` that the configuration names.
    pub fn own_pos_file(&self) -> Option<&PathBuf> {
        self.pos_file.as_ref().filter(|path| **path != self.default_pos_file)
    }

    pub fn tag_for(&self, path: &str) -> Tag {
        let mut pieces = self.tag.split('*');
        let (Some(prefix), Some(suffix)) = (pieces.next(), pieces.next()) else { return self.tag.clone() };
        let mut dotted: Vec<char> = path.replace('/', ".").trim_start_matches('.').chars().collect();
        dotted.dedup_by(|one, other| *one == '.' && one == other);
        format!("{prefix}{}{suffix}", String::from_iter(dotted)).into()
    }
}

impl Plugin for Params {
    type Kind = Box<dyn Input>;
    const NAME: &'static str = "tail";
    const FLAT: &'static [Flat] = &[Flat::Parse, Flat::NumberedFormats];

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        Ok(Box::new(Runner::new(self.tailer(setup, setup.parser(None)?, Arc::clone(&DESCRIPTORS))?)))
    }
}

impl Params {
    /// The input without its thread.
    pub fn tailer(
        mut self,
        setup: &Setup<'_>,
        mut parser: Box<dyn Parser>,
        descriptors: Arc<Descriptors>,
    ) -> Result<Tailer, config::Error> {
        let (section, environment) = (setup.section, setup.host.environment());
        let paths = self.paths(section)?;
        let groups = self.group.take().map(Groups::new).transpose();
        let groups =
            groups.map_err(|why| section.child("group").unwrap_or(section).error(format!("<group>: {why}")))?;
        let default_pos_file = setup.host.state_path("pos");
        let starts_over = self.read_from_head || environment.purpose != Purpose::Run;
        let modes = environment.modes_for(self.pos_file.as_ref().unwrap_or(&default_pos_file));
        let settings = Settings {
            encoding: self.encoding(section)?,
            bytes_per_second: self.bytes_per_second(section)?,
            tag: self.tag.into(),
            path_key: self.path_key,
            pos_file: self.pos_file.or_else(|| (!starts_over).then(|| default_pos_file.clone())),
            default_pos_file,
            last_pos_file: setup.stored_state("pos_path"),
            modes,
            read_from_head: self.read_from_head || environment.purpose == Purpose::Once,
            is_once: environment.purpose == Purpose::Once,
            refresh_interval: self.refresh_interval.0,
            limit_recently_modified: self.limit_recently_modified.map(|limit| limit.0),
            rotate_wait: self.rotate_wait.0,
            max_line_size: self.max_line_size.0,
            emit_unmatched_lines: self.emit_unmatched_lines,
            multiline_flush_interval: self.multiline_flush_interval.map(|interval| interval.0),
            open_on_every_update: self.open_on_every_update,
            ignore_repeated_permission_error: self.ignore_repeated_permission_error,
            enable_stat_watcher: self.enable_stat_watcher,
            follow_inodes: self.follow_inodes,
        };
        let (by_byte, keeps_unmatched) = (self.encoding.is_none(), settings.emit_unmatched_lines);
        parser.adapt(Reading { by_byte, keeps_unmatched, ..Reading::default() });
        let records = Records::new(parser, &settings);
        let outlet = Outlet {
            buffer: Vec::new(),
            records,
            emitter: setup.emitter()?,
            rejects: setup.rejects(),
            dead_letters: setup.dead_letters(),
        };
        let context = Context::new(Arc::clone(&environment.disk), settings, descriptors);
        let handover = setup.host.handover();
        let last_positions = handover.share(setup.host.identity(), || {
            handover.starts_over.fetch_or(context.settings.pos_file.is_none(), Ordering::Relaxed);
            Arc::default()
        });
        Ok(Tailer::new(context, outlet, paths, groups, last_positions))
    }

    fn paths(&self, section: &Section) -> Result<Paths, config::Error> {
        let (delimiter, policy) = (self.path_delimiter.as_str(), self.glob_policy);
        if ["", "/", "*", "%"].contains(&delimiter) {
            return Err(section.error_at("path_delimiter", format!("`{delimiter}` cannot be the path_delimiter")));
        }
        if policy == GlobPolicy::Always && delimiter == "," {
            let error = section.error_at("glob_policy", "glob_policy always needs the comma for `{a,b}`");
            return Err(error.with_help("set another path_delimiter, such as |"));
        }
        if policy == GlobPolicy::Extended && has_braces(&self.path) && policy.is_pattern(&self.path) {
            return Err(section.error_at("path", "a path with `{a,b}` needs glob_policy always"));
        }
        let included: Vec<&str> = self.path.split(delimiter).map(str::trim).filter(|path| !path.is_empty()).collect();
        if included.is_empty() {
            return Err(section.error_at("path", "`path` names no file"));
        }
        let zone = self.path_timezone.clone().unwrap_or_else(Zone::local);
        Paths::new(&included, &self.exclude_path, policy, zone).map_err(|why| section.error_at("path", why))
    }

    fn encoding(&self, section: &Section) -> Result<Encoding, config::Error> {
        let named = |key, name: &Option<String>| {
            name.as_deref().map(Encoding::named).transpose().map_err(|why| section.error_at(key, why))
        };
        match (named("from_encoding", &self.from_encoding)?, named("encoding", &self.encoding)?) {
            (Some(_), None) => {
                Err(section.error_at("from_encoding", "from_encoding needs encoding").with_help("add `encoding UTF-8`"))
            }
            (from, to) => Ok(from.or(to).unwrap_or(Encoding::Unchanged)),
        }
    }

    fn bytes_per_second(&self, section: &Section) -> Result<Option<u64>, config::Error> {
        let Some(text) = self.read_bytes_limit_per_second.as_ref().filter(|text| !text.starts_with('-')) else {
            return Ok(None);
        };
        let invalid = |why| format!("invalid `read_bytes_limit_per_second`: {why}");
        let Size(bytes) = text.parse().map_err(|why| section.error_at("read_bytes_limit_per_second", invalid(why)))?;
        Ok((bytes > 0).then_some(bytes.max(MIN_BYTES_PER_SECOND)))
    }
}
