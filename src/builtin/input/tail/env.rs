//! The inputs that every part of a source reads and only the `Tailer` changes: settings, disk, time and counters.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::descriptors::Descriptors;
use super::params::Params;
use crate::builtin::joining::UnreadLogs;
use crate::disk::Disk;
use crate::event::{EventTime, Tag};
use crate::metrics::Counters;
use crate::resources::Account;
use crate::text::Encoding;

pub const SECOND: Duration = Duration::from_secs(1);

pub struct TailEnv {
    pub params: Params,
    pub disk: Arc<dyn Disk>,
    /// The time of the current step.
    pub now: Now,
    pub counters: Counters,
    pub memory: Arc<Account>,
    pub descriptors: Arc<Descriptors>,
    pub unread_logs: Arc<UnreadLogs>,
    pub tag: Tag,
    /// The encoding of the files without a byte order mark.
    pub encoding: Encoding,
    pub bytes_per_second: Option<u64>,
    /// With `--once`, each file is read only up to the length that it had at first, and compressed files are read too.
    pub is_once: bool,
}

impl TailEnv {
    /// Returns the tag with its `*` replaced by the path, with dots for slashes.
    pub fn tag_for(&self, path: &str) -> Tag {
        let mut pieces = self.tag.split('*');
        let (Some(prefix), Some(suffix)) = (pieces.next(), pieces.next()) else { return self.tag.clone() };
        let mut dotted: Vec<char> = path.replace('/', ".").trim_start_matches('.').chars().collect();
        dotted.dedup_by(|one, other| *one == '.' && one == other);
        format!("{prefix}{}{suffix}", String::from_iter(dotted)).into()
    }
}

#[derive(Clone, Copy)]
pub struct Now {
    /// The time since an arbitrary moment. All deadlines use this clock, which never jumps.
    pub uptime: Duration,
    pub wall: SystemTime,
}

impl Now {
    pub fn event_time(self) -> EventTime {
        EventTime::of_clock(self.wall)
    }

    /// How far `time` is from now, in either direction, since another host's clock may have set it.
    pub fn distance_to(self, time: SystemTime) -> Duration {
        self.wall.duration_since(time).unwrap_or_else(|ahead| ahead.duration())
    }
}

/// The first multiple of `interval` after `now`.
pub fn next_multiple(now: Duration, interval: Duration) -> Duration {
    let step = interval.as_micros() as u64;
    Duration::from_micros((now.as_micros() as u64 / step + 1) * step)
}
