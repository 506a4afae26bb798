//! The state of one log: the generations that are being read, and the finished ones that are remembered.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::file_table::{FileId, FileTable};
use super::generation::{Generation, GenerationState};
use crate::builtin::input::tail::discovery::{Sibling, sort_siblings};
use crate::builtin::input::tail::env::TailEnv;
use crate::builtin::input::tail::positions::{Position, PositionStatus};
use crate::builtin::input::tail::problems::if_accessible;
use crate::disk::{self, Stat};

/// Some tools keep only the seconds of a file's time when they compress it.
const TIME_ROUNDING: Duration = Duration::from_secs(2);

/// A finished generation whose file still exists.
pub struct RememberedFile {
    /// The `length` in this position is the file's size on disk, even if the file is compressed.
    pub position: Position,
    pub serial: u64,
    pub id: FileId,
    pub location: PathBuf,
    /// The file was deleted, so only a copy of it can still exist.
    pub is_deleted: bool,
    /// If the file has unread text but no read permission: its path, and the minimum number of unread bytes.
    pub unread: Option<(PathBuf, u64)>,
}

impl RememberedFile {
    /// The next review locates the file.
    pub fn new(position: Position, location: PathBuf, files: &mut FileTable) -> Self {
        let id = FileId { device: None, inode: position.inode };
        Self { position, serial: files.next_serial(), id, location, is_deleted: false, unread: None }
    }
}

/// A search for missed generations that has yet to be run.
#[derive(Clone, Copy)]
pub struct PostponedSearch {
    /// The earliest `known_until` at which a search was postponed.
    pub since: SystemTime,
    /// The time of the last step that postponed it.
    pub postponed_at: Duration,
}

/// The files that have had one path.
#[derive(Default)]
pub struct Lineage {
    pub path: PathBuf,
    /// Oldest first. Only the last can be current.
    pub generations: Vec<Generation>,
    /// The path came from time directives, which now expand to another path.
    pub is_expired: bool,
    /// The path with symbolic links resolved. Rotated files are searched for in its folder.
    pub(super) real_path: PathBuf,
    /// Every generation that was last modified before this time is known. It moves backwards if the log's modification
    /// time does.
    pub(super) known_until: Option<SystemTime>,
    /// Missed generations have been looked for since the path last led to a file.
    pub(super) has_searched: bool,
    /// The path has led to a file that did not become a generation, and that may have been rotated since.
    pub(super) has_seen_new_file: bool,
    /// The last check has failed, perhaps before it could find a lost generation in a new file.
    pub(super) was_interrupted: bool,
    /// The folder's modification time at the last search that found no file at the path.
    pub(super) searched_folder: Option<SystemTime>,
    /// The generations that are finished and whose files are still there, oldest first.
    pub(super) remembered: Vec<RememberedFile>,
    /// A remembered file has moved or changed.
    pub is_review_due: bool,
    pub(super) postponed: Option<PostponedSearch>,
    /// A rotated name of the log has been seen, so a postponed search is run, and no further search is postponed.
    pub is_search_due: bool,
    /// The last check found no file at the path, and only deleted generations.
    pub is_deleted: bool,
    /// The last check found nothing at the path, or a link whose target does not exist.
    pub is_missing: bool,
    /// When the pos file with this log's positions was written. Fluentd's positions have no time of their own.
    pub(super) saved_at: Option<SystemTime>,
}

impl Lineage {
    /// `since` applies if the saved positions have no offsets and times, as after a damaged line in the pos file. Files
    /// that were rotated from that time on then count as unread.
    pub fn new(
        path: PathBuf,
        saved: &[Position],
        since: Option<SystemTime>,
        env: &TailEnv,
        files: &mut FileTable,
    ) -> Self {
        let (reading, remembered): (Vec<&Position>, _) =
            saved.iter().partition(|saved| saved.status == PositionStatus::Reading);
        let resume = |position: &&Position| {
            let mut generation = Generation::new(**position, &path, env, files);
            generation.resumed_at = Some(position.mark.offset);
            generation
        };
        let generations = reading.iter().map(resume).collect();
        let dated = if reading.is_empty() { &remembered } else { &reading };
        let is_blank = saved.iter().all(|position| position.mark.offset == 0 && position.modified.is_none());
        let remember = |position: &&Position| RememberedFile::new(**position, path.clone(), files);
        Self {
            generations,
            real_path: path.clone(),
            known_until: if is_blank { since } else { dated.iter().filter_map(|position| position.modified).max() },
            is_review_due: !remembered.is_empty(),
            remembered: remembered.iter().map(remember).collect(),
            path,
            ..Self::default()
        }
    }

    /// Makes the next check search for missed generations. A log that has had no stream for a while needs this.
    pub fn reset_search(&mut self) {
        self.has_searched = false;
    }

    pub fn current(&self) -> Option<&Generation> {
        self.generations.last().filter(|last| last.is_current())
    }

    /// Whether a log without generations has to be kept.
    pub fn has_state(&self) -> bool {
        !self.remembered.is_empty() || (self.is_deleted && self.postponed.is_some())
    }

    /// Whether the path leads through a symbolic link.
    pub fn is_linked(&self) -> bool {
        !self.real_path.as_os_str().as_encoded_bytes().ends_with(self.path.as_os_str().as_encoded_bytes())
    }

    /// Where the path led when it last led to a file, if that was through a symbolic link.
    pub fn link_target(&self) -> Option<&Path> {
        self.is_linked().then_some(&self.real_path)
    }

    /// Takes what the pos file knows besides the positions. The saved target applies while the link leads nowhere.
    pub fn resume(&mut self, target: Option<PathBuf>, saved_at: Option<SystemTime>, env: &TailEnv) {
        self.saved_at = saved_at;
        if let Some(target) = target {
            self.real_path = env.disk.resolve(&self.path).unwrap_or(target);
        }
    }

    /// Whether this generation was empty at the last check, and follows a file that may still be written to. Reading it
    /// could overtake the lines that the older file has got since it was read.
    pub fn is_writer_on_older_file(&self, index: usize) -> bool {
        let [.., older, newer] = &self.generations[..=index] else { return false };
        newer.is_current() && newer.length == 0 && older.state == GenerationState::Rotated && !older.is_finished
    }

    /// Whether the newest generation may be read only just after a check.
    pub fn needs_check(&self) -> bool {
        !self.has_searched && self.generations.last().is_some_and(Generation::is_unidentified)
    }

    /// Whether no rotation is in progress.
    pub fn is_steady(&self) -> bool {
        self.current().is_some() && self.generations.iter().rev().skip(1).all(|older| older.is_finished)
    }

    /// The positions to save. The modification time of the last position also stores `known_until`.
    pub fn positions(&self) -> impl Iterator<Item = Position> {
        let saved = self.generations.iter().filter(|generation| !generation.is_replaced);
        let count = self.remembered.len() + saved.clone().count();
        let reading = saved.map(|generation| generation.position(generation.settled));
        self.remembered.iter().map(|old| old.position).chain(reading).enumerate().map(move |(index, position)| {
            // A position without a time has no hashes, and is saved in Fluentd's format.
            let known_until = self.known_until.filter(|_| index + 1 == count && position.modified.is_some());
            let modified = position.modified.max(known_until);
            // After a crash, the next start must search as far back as the postponed search would have.
            let cap = self.postponed.filter(|_| index >= self.remembered.len()).map(|search| search.since);
            Position { modified: modified.min(cap.or(modified)), ..position }
        })
    }

    pub(super) fn resolve_path(&mut self, env: &TailEnv) -> io::Result<()> {
        if let Some(real_path) = if_accessible(env.disk.resolve(&self.path))? {
            self.real_path = real_path;
        }
        Ok(())
    }

    pub(super) fn knows_inode(&self, inode: u64) -> bool {
        let has_substitute =
            |known: &Generation| known.substitute.as_ref().is_some_and(|(copy, _)| copy.inode == inode);
        self.generations.iter().any(|known| known.id.inode == inode || has_substitute(known))
            || self.remembered.iter().any(|old| !old.is_deleted && old.position.inode == inode)
    }

    /// The rotated files beside the log, and in any subfolder where a generation was found. Oldest first.
    pub(super) fn siblings(&self, files: &mut FileTable) -> io::Result<Vec<Sibling>> {
        let mut siblings = files.folders.siblings(&self.real_path)?;
        let folder = disk::folder_of(&self.real_path);
        let locations =
            self.remembered.iter().map(|old| &old.location).chain(self.generations.iter().map(|known| &known.location));
        let is_archive = |place: &&Path| *place != disk::folder_of(&self.path) && place.parent() == Some(folder);
        if let Some(archive) = locations.map(|location| disk::folder_of(location)).rfind(is_archive) {
            siblings.extend(files.folders.siblings(&archive.join(self.real_path.file_name().unwrap_or_default()))?);
            sort_siblings(&mut siblings);
        }
        Ok(siblings)
    }
}

/// The earliest `known_until` that makes this file count as known.
pub fn just_after(stat: &Stat) -> SystemTime {
    stat.modified + Duration::from_nanos(1)
}

/// Whether `time` is later than `other` by more than rounding explains.
pub fn is_clearly_later(time: SystemTime, other: SystemTime) -> bool {
    time.duration_since(other).is_ok_and(|lead| lead > TIME_ROUNDING)
}
