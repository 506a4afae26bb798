//! Compares the file at a log's path with its generations, and so detects rotation, truncation and replacement.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use super::compressed::{Compression, MAGIC_LENGTH, SUPPORTED};
use super::copies::{OpenedFile, open_again};
use super::file_table::{FileId, FileTable};
use super::generation::{Generation, GenerationState};
use super::state::{Lineage, is_clearly_later};
use crate::builtin::input::tail::discovery::{Freshness, has_compressed_name, possible_originals};
use crate::builtin::input::tail::env::TailEnv;
use crate::builtin::input::tail::framing::MIN_NULS;
use crate::builtin::input::tail::positions::{Digest, Mark, Position, WINDOW};
use crate::builtin::input::tail::problems::{Problems, if_accessible, is_absent};
use crate::builtin::input::tail::wakeups::StreamId;
use crate::disk::{self, Access, Kind, Stat};
use crate::metrics::{Count, warn_throttled};

/// A file with a rotated name may be a copy in progress if it is younger than this, and changed within `COPY_IDLE`.
const COPY_AGE: Duration = Duration::from_secs(30);
const COPY_IDLE: Duration = Duration::from_secs(2);
/// A log is often found while it is still empty. Within this time, its first lines do not require a search at once.
const YOUNG_LOG: Duration = Duration::from_secs(10);

/// The paths that have a stream.
pub type FollowedPaths = HashMap<PathBuf, StreamId>;

/// Where reading starts in a file that has no position.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StartAt {
    Head,
    /// At the head, but not while the file may be copytruncate's unfinished copy of another log.
    HeadUnlessCopy,
    /// Like `HeadUnlessCopy`, for a name from a notification. Its folder is large, so the search for rotated
    /// files is postponed.
    Notified,
    /// At the head of a file that gets no more lines: its period is over, or it was compressed.
    ElapsedPeriod,
    End,
}

impl Lineage {
    /// Gives a file that cannot be opened a position without hashes, like the positions that Fluentd saves.
    pub fn note_unreadable(&mut self, start: StartAt, env: &TailEnv, files: &mut FileTable) {
        if let Ok(Stat { kind: Kind::File, inode, length, .. }) = env.disk.stat(&self.path) {
            let mark = Mark::unhashed(if start == StartAt::End { length } else { 0 });
            let position = Position { inode, mark, length, ..Position::default() };
            self.generations.push(Generation::new(position, &self.path, env, files));
            self.known_until = None;
            files.needs_save = true;
        }
    }

    /// Brings the generations up to date with the disk.
    pub fn check(
        &mut self,
        start: StartAt,
        followed: &FollowedPaths,
        env: &TailEnv,
        files: &mut FileTable,
        problems: &mut Problems,
    ) -> io::Result<()> {
        if std::mem::take(&mut self.was_interrupted) {
            self.generations.iter_mut().for_each(Generation::retry_if_lost);
        }
        self.restore(env, files)?;
        let checked = self.check_path(start, followed, env, files, problems);
        self.was_interrupted = checked.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::PermissionDenied);
        checked?;
        self.run_postponed_search(env, files, problems)?;
        if self.is_review_due {
            self.review(env, files, problems)?;
        }
        Ok(())
    }

    /// Compares the file at the path with the generations.
    fn check_path(
        &mut self,
        start: StartAt,
        followed: &FollowedPaths,
        env: &TailEnv,
        files: &mut FileTable,
        problems: &mut Problems,
    ) -> io::Result<()> {
        // `--once` ignores files that appear after the start.
        if env.is_once && start == StartAt::HeadUnlessCopy {
            return Ok(());
        }
        let stat = match env.disk.stat(&self.path) {
            Err(error) if is_absent(&error) => None,
            stat => Some(stat?),
        };
        self.is_missing = stat.is_none();
        let stat = stat.filter(|stat| stat.kind == Kind::File && !self.is_expired);
        self.is_deleted = false;
        if let Some(stat) = &stat
            && let Some(index) = self.generations.iter().position(|known| known.id == FileId::of(stat))
            && self.confirm(index, stat, env, files, problems)?
        {
            return Ok(());
        }
        if let Some(last) = self.generations.last_mut().filter(|last| last.is_current()) {
            env.counters.add(Count::Rotated, 1);
            tracing::info!("detected rotation of {}", self.path.display());
            last.state = GenerationState::Rotated;
            last.active_at = env.now.uptime;
            last.is_at_end = false;
        }
        self.is_deleted = stat.is_none() && self.has_only_deleted_files();
        // The new file is opened before the search, so that the search finds every older generation.
        let new_file = stat.map_or(Ok(None), |_| self.open_new_file(start, followed, env, files));
        let has_new_file = !matches!(new_file, Ok(None));
        // A file may be created and removed between two checks. The folder's modification time shows that.
        let folder =
            stat.map_or_else(|| if_accessible(env.disk.stat(disk::folder_of(&self.real_path))), |_| Ok(None))?;
        let folder = folder.map(|folder| folder.modified);
        self.has_seen_new_file |= has_new_file || std::mem::replace(&mut self.searched_folder, folder) != folder;
        let new_file = match new_file {
            // Without the new file, the search would mistake a copy of it for a generation. So any error except a
            // permission error postpones the search.
            Err(error) if error.kind() != io::ErrorKind::PermissionDenied => return Err(error),
            new_file => new_file,
        };
        let opened = new_file.as_ref().ok().and_then(Option::as_ref);
        let is_new_log = self.generations.is_empty() && self.remembered.is_empty();
        let is_first_file = self.generations.is_empty();
        if let Some(opened) = opened {
            if self.continue_in(opened, env, files, problems)? {
                return Ok(());
            }
            if is_first_file {
                self.real_path = env.disk.resolve(&self.path)?;
            }
        }
        let is_link = || env.disk.resolve(disk::folder_of(&self.path)).ok().as_deref() != self.real_path.parent();
        if start == StartAt::Notified && is_new_log && !is_link() {
            self.postpone_search(env.now.uptime);
        } else if is_new_log && opened.is_some() && self.try_postpone_search(Freshness::ThisStep, env, files) {
            // The listing is no older than the scan that found the log, so it has any rotated file that was there then.
        } else if self.is_deleted && self.try_postpone_search(Freshness::Recent, env, files) {
            self.has_searched = false;
        } else if is_new_log
            && opened.is_none()
            && start != StartAt::ElapsedPeriod
            && !self.has_numbered_files(stat, files)?
        {
            // No search: files that are named after a log that has never been seen may be logs of their own.
        } else if !self.has_searched || opened.is_some() || (self.has_seen_new_file && !has_new_file) {
            self.add_missed(self.generations.len(), opened.map(|opened| &*opened.file), env, files, problems)?;
            self.has_searched = true;
            self.has_seen_new_file = has_new_file;
        }
        let Some(opened) = new_file? else { return Ok(()) };
        self.adopt(&opened, start, env, files)?;
        // Until here, the older generations were searched for where the path led before.
        if !is_first_file {
            self.real_path = env.disk.resolve(&self.path).unwrap_or(opened.path);
        }
        Ok(())
    }

    /// Whether the file at the path, which has a generation's inode, still has its content. If so, it becomes current.
    fn confirm(
        &mut self,
        index: usize,
        stat: &Stat,
        env: &TailEnv,
        files: &mut FileTable,
        problems: &mut Problems,
    ) -> io::Result<bool> {
        let generation = &mut self.generations[index];
        let was_current = generation.is_current();
        if was_current && (stat.length, Some(stat.modified)) == (generation.length, generation.modified) {
            return Ok(true);
        }
        let file = match generation.file() {
            Some(file) => file,
            None => open_again(&self.path, stat, env)?,
        };
        if !generation.position(generation.read).is_in(&*file)? {
            self.handle_changed_content(index, env, files)?;
            return Ok(false);
        }
        let head = if generation.head.length < WINDOW { Digest::of_head(&*file)? } else { generation.head };
        let is_unidentified = generation.is_unidentified();
        let is_young = stat.created.is_some_and(|created| env.now.distance_to(created) < YOUNG_LOG);
        let has_time_regressed =
            self.known_until.is_some_and(|known_until| is_clearly_later(known_until, stat.modified.max(env.now.wall)));
        self.generations[index..].rotate_left(1);
        if is_unidentified
            && Some(stat.modified) > self.known_until
            && Some(env.disk.stat(disk::folder_of(&self.real_path))?.modified) >= self.known_until
            && !(is_young && self.try_postpone_search(Freshness::Recent, env, files))
        {
            self.add_missed(self.generations.len() - 1, Some(&*file), env, files, problems)?;
        }
        let last = self.generations.len() - 1;
        let generation = &mut self.generations[last];
        if stat.length < generation.examined {
            generation.read_again_from(generation.read);
        }
        let old_head = generation.head;
        generation.set_head(head);
        files.needs_save |= old_head != generation.head || !was_current || has_time_regressed;
        files.claim(stat, generation.serial, generation.head);
        generation.handle.get_or_insert_with(|| env.descriptors.hold(file));
        generation.length = stat.length;
        generation.modified = Some(stat.modified);
        generation.state = GenerationState::Current;
        generation.is_at_end = false;
        generation.is_finished = false;
        self.known_until = self.known_until.filter(|_| !has_time_regressed).max(Some(stat.modified));
        self.has_searched = false;
        Ok(true)
    }

    fn open_new_file(
        &self,
        start: StartAt,
        followed: &FollowedPaths,
        env: &TailEnv,
        files: &mut FileTable,
    ) -> io::Result<Option<OpenedFile>> {
        let file = match env.disk.open(&self.path, Access::Read) {
            Err(error) if is_absent(&error) => {
                files.needs_scan = true;
                return Ok(None);
            }
            file => file?,
        };
        let stat = file.stat()?;
        if stat.kind != Kind::File {
            return Ok(None);
        }
        let format = Compression::of_file(&*file)?;
        let opened = OpenedFile { path: self.path.clone(), file, stat, is_compressed: false };
        let opened = match format {
            Some(Compression::Unsupported) if env.is_once => {
                return Err(io::Error::new(io::ErrorKind::Unsupported, SUPPORTED));
            }
            Some(format) if env.is_once => opened.decompressed(format),
            Some(_) => {
                warn_throttled!((); "{} is compressed, and is not followed; add it to exclude_path", self.path.display());
                return Ok(None);
            }
            // The file is being compressed, and is still too short to identify its format.
            None if has_compressed_name(&self.path) && stat.length < MAGIC_LENGTH as u64 => return Ok(None),
            None => opened,
        };
        if files.is_claimed(&stat, &*opened.file)? {
            return Ok(None);
        }
        if matches!(start, StartAt::HeadUnlessCopy | StartAt::Notified)
            && files.unclaimed_position(stat.inode).is_none()
            && stat.created.is_some_and(|created| env.now.distance_to(created) < COPY_AGE)
            && env.now.distance_to(stat.modified) < COPY_IDLE
            && possible_originals(&self.path).any(|original| followed.contains_key(&original))
        {
            files.needs_scan = true;
            return Ok(None);
        }
        Ok(Some(opened))
    }

    fn adopt(&mut self, opened: &OpenedFile, start: StartAt, env: &TailEnv, files: &mut FileTable) -> io::Result<()> {
        let file = &*opened.file;
        let resumed = match files.unclaimed_position(opened.stat.inode).or(self.finished_position(opened.stat.inode)) {
            Some(position) if position.is_in(file)? => Some(position.mark.offset),
            _ => None,
        };
        let end = (start == StartAt::End)
            .then(|| disk::length_without_nuls(file, opened.stat.length, MIN_NULS))
            .transpose()?;
        let mark = Mark::take(file, resumed.or(end).unwrap_or(0))?.unwrap_or_default();
        let mut generation = Generation::of(opened, mark, env, files)?;
        generation.resumed_at = resumed;
        if !opened.is_compressed {
            generation.state = GenerationState::Current;
        }
        files.remove_unclaimed(opened.stat.inode);
        self.is_review_due |= resumed.is_some();
        env.counters.add(Count::Opened, 1);
        tracing::info!("following tail of {}", self.path.display());
        self.known_until = self.known_until.max(generation.modified);
        self.has_searched = false;
        // Most logs have one generation, and room for four would be a third of an idle agent's heap.
        self.generations.reserve_exact(1);
        self.generations.push(generation);
        Ok(())
    }
}
