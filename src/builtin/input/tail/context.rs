//! What the streams of one source share: the time, the disk, and the table of who reads which file.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::discovery::siblings::Folders;
use super::params::Settings;
use super::positions::position::{Digest, Position};
use crate::disk::{Disk, File, Stat};
use crate::event::EventTime;
use crate::metrics::{self, Count, warn_throttled};

#[derive(Clone, Copy)]
pub struct Now {
    /// Since any fixed moment. All deadlines are on this clock, which never jumps.
    pub uptime: Duration,
    pub wall: SystemTime,
}

impl Now {
    pub fn event_time(self) -> EventTime {
        let elapsed = self.wall.duration_since(UNIX_EPOCH).unwrap_or_default();
        EventTime::new(elapsed.as_secs() as i64, elapsed.subsec_nanos())
    }

    /// How far `time` is from now, in either direction, since another host's clock may have set it.
    pub fn distance_to(self, time: SystemTime) -> Duration {
        self.wall.duration_since(time).unwrap_or_else(|ahead| ahead.duration())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    /// `None` until a saved file has been found, since a reboot can change it.
    pub device: Option<u64>,
    pub inode: u64,
}

impl FileId {
    pub fn of(stat: &Stat) -> Self {
        Self { device: Some(stat.device), inode: stat.inode }
    }
}

/// The descriptors that logs may take up, shared by all sources.
pub struct Descriptors {
    limit: usize,
    open: AtomicUsize,
}

impl Descriptors {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, open: AtomicUsize::new(0) })
    }

    /// New logs have a reserve, since they are the likeliest to be deleted soon.
    pub fn are_exhausted(&self, is_new_log: bool) -> bool {
        self.open.load(Ordering::Relaxed) > self.limit.saturating_add(if is_new_log { self.limit / 4 } else { 0 })
    }

    pub fn are_scarce(&self) -> bool {
        self.open.load(Ordering::Relaxed) > self.limit - self.limit / 4
    }

    pub fn hold(self: &Arc<Self>, file: Arc<dyn File>) -> Handle {
        self.open.fetch_add(1, Ordering::Relaxed);
        Handle { file, descriptors: Arc::clone(self) }
    }
}

/// An open log, which counts against the limit.
pub struct Handle {
    pub file: Arc<dyn File>,
    descriptors: Arc<Descriptors>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.descriptors.open.fetch_sub(1, Ordering::Relaxed);
    }
}

/// The position of a file that left its stream. The next scans may meet the file under another name.
pub struct Parked {
    pub path: PathBuf,
    pub position: Position,
    pub scans_left: u8,
}

pub struct Context {
    pub disk: Arc<dyn Disk>,
    pub settings: Settings,
    pub now: Now,
    pub descriptors: Arc<Descriptors>,
    pub folders: Folders,
    /// The paths that have a stream, with its id.
    pub followed: HashMap<PathBuf, u64>,
    /// By inode.
    pub parked: HashMap<u64, Parked>,
    pub wants_scan: bool,
    /// Whether the pos file is out of date.
    pub has_moved: bool,
    pub lost_bytes: u64,
    /// The same for each of the first paths that lost any.
    pub lost: HashMap<PathBuf, u64>,
    /// The paths whose last visit failed, with the cause.
    pub unreadable: HashMap<PathBuf, String>,
    /// The serial number and head of the generation that reads each file, and when that file was made.
    owners: HashMap<FileId, (u64, Digest, Option<SystemTime>)>,
    serials: u64,
    forbidden: HashSet<PathBuf>,
}

impl Context {
    pub fn new(disk: Arc<dyn Disk>, settings: Settings, descriptors: Arc<Descriptors>) -> Self {
        Self {
            folders: Folders::new(Arc::clone(&disk)),
            disk,
            settings,
            now: Now { uptime: Duration::ZERO, wall: UNIX_EPOCH },
            descriptors,
            followed: HashMap::new(),
            parked: HashMap::new(),
            wants_scan: false,
            has_moved: false,
            lost_bytes: 0,
            lost: HashMap::new(),
            unreadable: HashMap::new(),
            owners: HashMap::new(),
            serials: 0,
            forbidden: HashSet::new(),
        }
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serials += 1;
        self.serials
    }

    pub fn claim(&mut self, stat: &Stat, serial: u64, head: Digest) {
        self.owners.insert(FileId::of(stat), (serial, head, stat.created));
    }

    pub fn release(&mut self, id: FileId, serial: u64) {
        if self.owners.get(&id).is_some_and(|(owner, ..)| *owner == serial) {
            self.owners.remove(&id);
        }
    }

    /// Whether a generation reads this file. Its inode does not tell: a closed file may have been deleted.
    pub fn is_claimed(&self, stat: &Stat, file: &dyn File) -> io::Result<bool> {
        match self.owners.get(&FileId::of(stat)) {
            Some((_, head, created)) if head.is_empty() => Ok(*created == stat.created),
            Some((_, head, _)) => head.is_head_of(file),
            None => Ok(false),
        }
    }

    pub fn is_owner(&self, stat: &Stat, serial: u64) -> bool {
        self.owners.get(&FileId::of(stat)).is_some_and(|(owner, ..)| *owner == serial)
    }

    /// Whether a generation other than that with this serial number has claimed the file.
    pub fn is_taken_over(&self, stat: &Stat, serial: u64) -> bool {
        let owner = self.owners.get(&FileId::of(stat));
        owner.is_some_and(|(owner, _, created)| *owner != serial && *created == stat.created)
    }

    pub fn park(&mut self, path: &Path, position: Position) {
        if position.head.is_empty() && position.mark.offset == 0 {
            return;
        }
        // One scan can miss a file that is being renamed.
        self.parked.insert(position.inode, Parked { path: path.into(), position, scans_left: 2 });
        self.wants_scan = true;
    }

    pub fn report(&mut self, path: &Path, error: &io::Error) {
        self.unreadable.insert(path.into(), error.to_string());
        let is_muted =
            error.kind() == io::ErrorKind::PermissionDenied && self.settings.ignore_repeated_permission_error;
        if !is_muted || self.forbidden.insert(path.into()) {
            warn_throttled!((path, error.kind()); "cannot read {}, and will try again: {error}", path.display());
        }
    }

    pub fn report_success(&mut self, path: &Path) {
        if !self.unreadable.is_empty() && self.unreadable.remove(path).is_some() {
            tracing::info!("{} can be read again", path.display());
        }
    }

    pub fn report_gap(&mut self, path: &Path, offset: u64, bytes: u64, cause: &str) {
        const MOST_PATHS: usize = 1024;
        self.lost_bytes += bytes;
        metrics::count(Count::LostBytes, bytes as usize);
        if bytes > 0 && (self.lost.len() < MOST_PATHS || self.lost.contains_key(path)) {
            *self.lost.entry(path.into()).or_default() += bytes;
        }
        let path = path.display();
        if bytes > 0 {
            tracing::warn!("lost at least {bytes} bytes of {path}, from offset {offset}: {cause}");
        } else {
            tracing::warn!(
                "any lines of {path} after offset {offset}, its end when last seen, are missing, as may be whole files rotated since: {cause}"
            );
        }
    }
}
