//! Keeps track of which files make up the history of one path, however they are renamed, copied or compressed.

pub mod compressed;
pub mod copies;
pub mod generation;
mod locate;
mod missed;
pub mod once;
mod past;
mod replacement;

use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use self::past::Remembered;
use super::context::{Context, FileId};
use super::discovery::paths::is_absent;
use super::discovery::siblings::{has_compressed_name, possible_originals, unless_hidden};
use super::framing::padding::MIN_NULS;
use super::lineage::compressed::{Format, MAGIC_LENGTH, SUPPORTED};
use super::lineage::copies::{Opened, open_again};
use super::lineage::generation::{Generation, Role};
use super::positions::position::{Digest, Mark, Position, Status, WINDOW};
use crate::disk::{self, Access, Kind, Stat};
use crate::metrics::{self, Count, warn_throttled};

/// Some tools keep only the seconds of a file's time when they compress it.
const TIME_ROUNDING: Duration = Duration::from_secs(2);
/// A file with a rotated name that is younger than the first and changed within the second may be a copy in the making.
const COPYING: (Duration, Duration) = (Duration::from_secs(30), Duration::from_secs(2));

/// Where to start in a file of which nothing is known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Head,
    /// At the head, once the file cannot be the copy of a log that is about to be truncated.
    HeadUnlessCopy,
    /// The same, for a name that a notification has just brought. Its large folder is not searched for rotated files.
    Notified,
    /// At the head of a file that gets no more lines: its period is over, or it was compressed.
    ElapsedPeriod,
    End,
}

pub struct Lineage {
    pub path: PathBuf,
    /// Oldest first. Only the last can be current.
    pub generations: Vec<Generation>,
    /// The path had time directives, which now give another.
    pub is_expired: bool,
    /// The path without symbolic links, beside which its rotated files lie.
    real_path: PathBuf,
    /// Every generation that last changed before this time is known. It goes back when the log's time does.
    horizon: Option<SystemTime>,
    /// Missed generations have been looked for since the path last led to a file.
    has_searched: bool,
    /// The path has led to a file that could not be taken in, and that may have been rotated since.
    has_seen_newcomer: bool,
    /// The last check has failed, perhaps before it could find a lost generation in a new file.
    was_interrupted: bool,
    /// When the folder had last changed at the last search that found the path vacant.
    searched_folder: Option<SystemTime>,
    /// The generations that are finished and whose files are still there, oldest first.
    past: Vec<Remembered>,
    /// One of those is not where it was, or not as it was.
    pub is_review_due: bool,
    /// For a log that was taken up with `Start::Notified`, the horizon of the search that was left out.
    unsearched_since: Option<SystemTime>,
    /// A notification has shown that this search may find something.
    pub is_search_due: bool,
}

impl Lineage {
    /// `since` is for a log whose positions tell nothing, as a torn line does: what was rotated from that time on has
    /// not been read.
    pub fn new(path: PathBuf, saved: &[Position], since: Option<SystemTime>, context: &mut Context) -> Self {
        let (reading, remembered): (Vec<&Position>, _) =
            saved.iter().partition(|saved| saved.status == Status::Reading);
        let resume = |position: &&Position| {
            let mut generation = Generation::new(**position, &path, context);
            generation.resumed_at = Some(position.mark.offset);
            generation
        };
        let generations = reading.iter().map(resume).collect();
        let telling = if reading.is_empty() { &remembered } else { &reading };
        Self {
            generations,
            is_expired: false,
            real_path: path.clone(),
            horizon: if saved.iter().all(|position| position.mark.offset == 0 && position.modified.is_none()) {
                since
            } else {
                telling.iter().filter_map(|position| position.modified).max()
            },
            has_searched: false,
            has_seen_newcomer: false,
            was_interrupted: false,
            searched_folder: None,
            is_review_due: !remembered.is_empty(),
            past: remembered.iter().map(|position| Remembered::new(**position, path.clone(), context)).collect(),
            unsearched_since: None,
            is_search_due: false,
            path,
        }
    }

    /// For one that has had no stream for a while.
    pub fn forget_search(&mut self) {
        self.has_searched = false;
    }

    /// Gives a file that cannot be opened a position by its inode alone, as Fluentd's are.
    pub fn note_unreadable(&mut self, start: Start, context: &mut Context) {
        if let Ok(Stat { kind: Kind::File, inode, length, .. }) = context.disk.stat(&self.path) {
            let mark = Mark { offset: if start == Start::End { length } else { 0 }, ..Mark::default() };
            let position = Position { inode, mark, length, ..Position::default() };
            self.generations.push(Generation::new(position, &self.path, context));
            self.horizon = None;
            context.has_moved = true;
        }
    }

    pub fn current(&self) -> Option<&Generation> {
        self.generations.last().filter(|last| last.role == Role::Current)
    }

    /// Whether the newest generation may be read only just after a check.
    pub fn needs_check(&self) -> bool {
        !self.has_searched && self.generations.last().is_some_and(Generation::is_vague)
    }

    /// Whether no rotation is under way.
    pub fn is_steady(&self) -> bool {
        self.current().is_some() && self.generations.iter().rev().skip(1).all(|older| older.is_finished)
    }

    /// The last one carries the horizon.
    pub fn positions(&self) -> impl Iterator<Item = Position> {
        let saved = self.generations.iter().filter(|generation| !generation.is_replaced);
        let count = self.past.len() + saved.clone().count();
        let reading = saved.map(|generation| generation.position(generation.settled));
        self.past.iter().map(Remembered::position).chain(reading).enumerate().map(move |(index, position)| {
            // Without a time it has no hashes, and is saved as Fluentd would.
            let horizon = self.horizon.filter(|_| index + 1 == count && position.modified.is_some());
            Position { modified: position.modified.max(horizon), ..position }
        })
    }

    /// Brings the generations up to date with the disk.
    pub fn check(&mut self, start: Start, context: &mut Context) -> io::Result<()> {
        if std::mem::take(&mut self.was_interrupted) {
            self.generations.iter_mut().for_each(Generation::look_again);
        }
        self.restore(context)?;
        let checked = self.check_path(start, context);
        self.was_interrupted = checked.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::PermissionDenied);
        checked?;
        if let Some(since) = self.unsearched_since.filter(|_| self.is_search_due) {
            let horizon = self.horizon.replace(since);
            let current = self.current().and_then(Generation::file);
            let searched = self.add_missed(0, current.as_deref(), context);
            self.horizon = self.horizon.max(horizon);
            searched?;
            self.unsearched_since = None;
        }
        if self.is_review_due {
            self.review(context)?;
        }
        Ok(())
    }

    /// Compares what the path leads to with the generations.
    fn check_path(&mut self, start: Start, context: &mut Context) -> io::Result<()> {
        // What comes after the start is not part of the job.
        if context.settings.is_once && start == Start::HeadUnlessCopy {
            return Ok(());
        }
        let stat = match context.disk.stat(&self.path) {
            Err(error) if is_absent(&error) => None,
            stat => Some(stat?).filter(|stat| stat.kind == Kind::File && !self.is_expired),
        };
        if let Some(stat) = &stat
            && let Some(index) = self.generations.iter().position(|known| known.id == FileId::of(stat))
            && self.confirm(index, stat, context)?
        {
            return Ok(());
        }
        if let Some(last) = self.generations.last_mut().filter(|last| last.role == Role::Current) {
            metrics::count(Count::Rotated, 1);
            tracing::info!("detected rotation of {}", self.path.display());
            (last.role, last.active_at, last.is_at_end) = (Role::Rotated, context.now.uptime, false);
        }
        // It is opened first, so that the search finds all that came before it.
        let newcomer = stat.map_or(Ok(None), |_| self.open_newcomer(start, context));
        let is_there = !matches!(newcomer, Ok(None));
        // While the path is vacant, a file may come and go between two checks.
        let folder =
            stat.map_or_else(|| unless_hidden(context.disk.stat(disk::folder_of(&self.real_path))), |_| Ok(None))?;
        let folder = folder.map(|folder| folder.modified);
        self.has_seen_newcomer |= is_there || std::mem::replace(&mut self.searched_folder, folder) != folder;
        let newcomer = match newcomer {
            // A search without it would take its copy for a generation. Only a forbidden file is not waited for.
            Err(error) if error.kind() != io::ErrorKind::PermissionDenied => return Err(error),
            newcomer => newcomer,
        };
        let opened = newcomer.as_ref().ok().and_then(Option::as_ref);
        let is_new_log = self.generations.is_empty() && self.past.is_empty();
        if let Some(opened) = opened {
            if self.continue_in(opened, context)? {
                return Ok(());
            }
            if self.generations.is_empty() {
                self.real_path = context.disk.resolve(&self.path)?;
            }
        }
        let is_link = || context.disk.resolve(disk::folder_of(&self.path)).ok().as_deref() != self.real_path.parent();
        if start == Start::Notified && is_new_log && !is_link() {
            self.unsearched_since = self.horizon;
        } else if is_new_log
            && opened.is_none()
            && start != Start::ElapsedPeriod
            && !self.has_numbered_files(stat, context)?
        {
            // Other files that are named after a log that has never been seen may be logs of their own.
        } else if !self.has_searched || opened.is_some() || (self.has_seen_newcomer && !is_there) {
            self.add_missed(self.generations.len(), opened.map(|opened| &*opened.file), context)?;
            (self.has_searched, self.has_seen_newcomer) = (true, is_there);
        }
        newcomer?.map_or(Ok(()), |opened| self.adopt(opened, start, context))
    }

    /// Whether the file at the path, which has a generation's inode, still has its content. If so it is current.
    fn confirm(&mut self, index: usize, stat: &Stat, context: &mut Context) -> io::Result<bool> {
        let generation = &mut self.generations[index];
        let was_current = generation.role == Role::Current;
        if was_current && (stat.length, Some(stat.modified)) == (generation.length, generation.modified) {
            return Ok(true);
        }
        let file = match generation.file() {
            Some(file) => file,
            None => open_again(&self.path, stat, context)?,
        };
        if !generation.position(generation.read).is_in(&*file)? {
            self.displace(index, context)?;
            return Ok(false);
        }
        let head = if generation.head.length < WINDOW { Digest::of_head(&*file)? } else { generation.head };
        let is_vague = generation.is_vague();
        let has_gone_back = self.horizon.is_some_and(|horizon| is_ahead(horizon, stat.modified.max(context.now.wall)));
        self.generations[index..].rotate_left(1);
        if is_vague
            && Some(stat.modified) > self.horizon
            && Some(context.disk.stat(disk::folder_of(&self.real_path))?.modified) >= self.horizon
        {
            self.add_missed(self.generations.len() - 1, Some(&*file), context)?;
        }
        let last = self.generations.len() - 1;
        let generation = &mut self.generations[last];
        if stat.length < generation.examined {
            generation.read_again_from(generation.read);
        }
        let old_head = generation.head;
        generation.set_head(head);
        context.has_moved |= old_head != generation.head || !was_current;
        context.claim(stat, generation.serial, generation.head);
        generation.handle.get_or_insert_with(|| context.descriptors.hold(file));
        (generation.length, generation.modified) = (stat.length, Some(stat.modified));
        (generation.role, generation.is_at_end, generation.is_finished) = (Role::Current, false, false);
        self.horizon = self.horizon.filter(|_| !has_gone_back).max(Some(stat.modified));
        (self.has_searched, context.has_moved) = (false, context.has_moved || has_gone_back);
        Ok(true)
    }

    fn open_newcomer(&self, start: Start, context: &mut Context) -> io::Result<Option<Opened>> {
        let file = match context.disk.open(&self.path, Access::Read) {
            Err(error) if is_absent(&error) => return Ok(None),
            file => file?,
        };
        let stat = file.stat()?;
        if stat.kind != Kind::File {
            return Ok(None);
        }
        let format = Format::of_file(&*file)?;
        let opened = Opened { path: self.path.clone(), file, stat, is_compressed: false };
        let opened = match format {
            Some(Format::Unsupported) if context.settings.is_once => {
                return Err(io::Error::new(io::ErrorKind::Unsupported, SUPPORTED));
            }
            Some(format) if context.settings.is_once => opened.decompressed(format),
            Some(_) => {
                warn_throttled!((); "{} is compressed, and is not followed; add it to exclude_path", self.path.display());
                return Ok(None);
            }
            // Its compression has only begun.
            None if has_compressed_name(&self.path) && stat.length < MAGIC_LENGTH as u64 => return Ok(None),
            None => opened,
        };
        if context.is_claimed(&stat, &*opened.file)? {
            return Ok(None);
        }
        if matches!(start, Start::HeadUnlessCopy | Start::Notified)
            && !context.parked.contains_key(&stat.inode)
            && stat.created.is_some_and(|created| context.now.distance_to(created) < COPYING.0)
            && context.now.distance_to(stat.modified) < COPYING.1
            && possible_originals(&self.path).any(|original| context.followed.contains_key(&original))
        {
            context.wants_scan = true;
            return Ok(None);
        }
        Ok(Some(opened))
    }

    fn adopt(&mut self, opened: Opened, start: Start, context: &mut Context) -> io::Result<()> {
        let file = &*opened.file;
        let parked = context.parked.get(&opened.stat.inode).map(|parked| parked.position);
        let resumed = match parked.or(self.finished_position(opened.stat.inode)) {
            Some(position) if position.is_in(file)? => Some(position.mark.offset),
            _ => None,
        };
        let end =
            (start == Start::End).then(|| disk::length_without_nuls(file, opened.stat.length, MIN_NULS)).transpose()?;
        let mark = Mark::take(file, resumed.or(end).unwrap_or(0))?.unwrap_or_default();
        let mut generation = Generation::of(&opened, mark, context)?;
        generation.resumed_at = resumed;
        if !opened.is_compressed {
            generation.role = Role::Current;
        }
        context.parked.remove(&opened.stat.inode);
        self.is_review_due |= resumed.is_some();
        metrics::count(Count::Opened, 1);
        tracing::info!("following tail of {}", self.path.display());
        self.real_path = context.disk.resolve(&self.path).unwrap_or(opened.path);
        (self.horizon, self.has_searched) = (self.horizon.max(generation.modified), false);
        self.generations.push(generation);
        Ok(())
    }
}

/// The earliest horizon that leaves a file behind.
fn just_after(stat: &Stat) -> SystemTime {
    stat.modified + Duration::from_nanos(1)
}

/// Whether `time` is later than `other` by more than rounding explains.
fn is_ahead(time: SystemTime, other: SystemTime) -> bool {
    time.duration_since(other).is_ok_and(|lead| lead > TIME_ROUNDING)
}
