//! Remembers finished generations for as long as their files are there.
//!
//! A write to such a file is then read, however late it comes, and its compressed form is not mistaken for a new file.
//! A *review* locates the remembered files that have moved or changed, and checks them for new text.

use std::io;
use std::path::PathBuf;

use super::copies::{OpenedFile, Skipped, is_forbidden, open_quietly};
use super::file_table::{FileId, FileTable};
use super::generation::{Generation, GenerationState};
use super::locate::{FoundCopy, WantedFile};
use super::state::{Lineage, RememberedFile, just_after};
use crate::builtin::input::tail::discovery::{
    Freshness, Sibling, has_compressed_name, is_named_after, is_rotated_name,
};
use crate::builtin::input::tail::env::TailEnv;
use crate::builtin::input::tail::framing::MIN_NULS;
use crate::builtin::input::tail::positions::{Digest, Mark, Position, PositionStatus};
use crate::builtin::input::tail::problems::Problems;
use crate::disk::Stat;
use crate::metrics::Count;

/// Compressed files do not change, so `known_until` is enough to keep the older ones from being read again.
const MAX_COMPRESSED: usize = 16;
/// Only the newest rotated files of a log are still to be compressed.
const MAX_EARLIER: usize = 4;

impl RememberedFile {
    fn note_forbidden(&mut self, Sibling { path, stat, .. }: Sibling, problems: &mut Problems) {
        self.id = FileId::of(&stat);
        if self.position.status == PositionStatus::Finished {
            problems.report(&path, &io::ErrorKind::PermissionDenied.into());
            self.unread = Some((path, stat.length.saturating_sub(self.position.mark.offset)));
        }
    }

    fn is_unchanged(&self, stat: &Stat) -> bool {
        let Position { inode, length, modified, .. } = self.position;
        !self.is_deleted && (stat.inode, stat.length) == (inode, length) && Some(stat.modified) <= modified
    }

    fn is_taken_over(&self, stat: &Stat, files: &FileTable) -> bool {
        self.position.status == PositionStatus::Finished && files.is_taken_over(stat, self.serial)
    }

    fn is_in_place(&self, env: &TailEnv, files: &FileTable) -> bool {
        let is_same =
            |stat: Stat| self.id == FileId::of(&stat) && self.is_unchanged(&stat) && !self.is_taken_over(&stat, files);
        env.disk.stat(&self.location).is_ok_and(is_same)
    }
}

/// What a review has found out about a remembered file.
enum Reviewed {
    /// The file is at this path, and has no text after the mark.
    At(PathBuf, Stat, Mark),
    Grown(OpenedFile),
    /// The file may have unread text, but read permission is denied. Each review tries it again.
    Forbidden(Sibling),
    Gone,
}

impl Lineage {
    pub fn remembered_files(&self) -> usize {
        self.remembered.len()
    }

    /// The first bytes of each generation that still has a file.
    pub fn found_heads(&self) -> impl Iterator<Item = Digest> {
        let reading = self.generations.iter().filter(|known| !known.is_lost()).map(|known| known.head);
        reading.chain(self.remembered.iter().map(|remembered| remembered.position.head))
    }

    /// Whether any remembered file has moved or changed. This costs a `stat` for each remembered file.
    pub fn needs_review(&self, env: &TailEnv, files: &FileTable) -> bool {
        !self.remembered.iter().all(|remembered| remembered.is_in_place(env, files))
    }

    pub(super) fn finished_position(&self, inode: u64) -> Option<Position> {
        let mut positions = self.remembered.iter().filter(|remembered| !remembered.is_deleted).map(|old| old.position);
        positions.rfind(|position| position.inode == inode && position.status == PositionStatus::Finished)
    }

    /// Lets a log with another path resume the finished files. Call this after a review has failed to claim them.
    pub fn release_remembered(&self, files: &mut FileTable) {
        for old in self.remembered.iter().filter(|old| old.position.status == PositionStatus::Finished) {
            files.add_unclaimed(&self.path, old.position.resumed());
        }
    }

    /// Remembers the rotated files that are there when a log is first followed. Must follow a check that succeeded.
    pub fn remember_earlier(&mut self, env: &TailEnv, files: &mut FileTable) -> io::Result<()> {
        if files.folders.is_alone_among_many(&self.real_path, Freshness::ThisStep, env.now.uptime) {
            return Ok(());
        }
        let mut siblings = self.siblings(files)?;
        let is_known =
            |id| self.generations.iter().any(|known| known.id == id) || self.remembered.iter().any(|old| old.id == id);
        siblings.retain(|Sibling { path, stat, naming, .. }| {
            naming.implies_rotation() && !has_compressed_name(path) && stat.length > 0 && !is_known(FileId::of(stat))
        });
        for sibling in siblings.iter().rev().take(MAX_EARLIER) {
            let (head, mark, stat) = match open_quietly(&sibling.path, env)? {
                Err(Skipped::Forbidden) => (Digest::default(), Mark::unhashed(sibling.stat.length), sibling.stat),
                Ok(opened) if !opened.is_compressed => {
                    let Some(mark) = opened.end()? else { continue };
                    (Digest::of_head(&*opened.file)?, mark, opened.stat)
                }
                _ => continue,
            };
            let position = Position { head, status: PositionStatus::Earlier, ..Position::default() };
            self.remembered.insert(0, RememberedFile::new(position, PathBuf::new(), files));
            self.place(0, sibling.path.clone(), &stat, mark, files);
        }
        Ok(())
    }

    /// Remembers a missed generation without read permission, so that it is read from its start once it is readable.
    pub(super) fn remember_forbidden(&mut self, sibling: &Sibling, files: &mut FileTable, problems: &mut Problems) {
        let Sibling { path, stat: Stat { inode, length, modified, .. }, .. } = sibling;
        if !self.knows_inode(*inode) && *length > 0 {
            let status = PositionStatus::Finished;
            let position = Position { inode: *inode, modified: Some(*modified), status, ..Position::default() };
            let mut remembered = RememberedFile::new(position, path.clone(), files);
            remembered.note_forbidden(sibling.clone(), problems);
            self.remembered.push(remembered);
            files.needs_save = true;
        }
    }

    /// Removes the generations that are finished and settled, and remembers them. Must follow a check that succeeded.
    pub fn retire_finished(&mut self, env: &TailEnv, files: &mut FileTable, problems: &mut Problems) {
        // With `--once` a finished file keeps its position, so that the next run does not read it again.
        let is_done = |old: &mut Generation| {
            if env.is_once && !old.is_lost() {
                return false;
            }
            old.resume_if_grown();
            old.is_finished && old.settled == old.read && old.partial.is_empty()
        };
        for generation in Vec::from_iter(self.generations.extract_if(.., is_done)) {
            let position = generation.position(generation.settled);
            let stat = match generation.file() {
                Some(file) => file.stat().ok(),
                None => env.disk.stat(&generation.location).ok().filter(|stat| FileId::of(stat) == generation.id),
            };
            env.counters.add(Count::Closed, 1);
            files.release(generation.id, generation.serial);
            files.needs_save = true;
            self.known_until = self.known_until.max(stat.as_ref().map(just_after));
            let offset = position.mark.offset;
            let unread = if generation.is_padded { 0 } else { position.length.saturating_sub(offset) };
            // Permissions are checked now, since the substitute may have changed while the last lines were delivered.
            let substitute = generation.substitute.as_ref().filter(|(copy, _)| copy.mark == position.mark);
            let is_waited_for = substitute.is_some_and(|(_, path)| is_forbidden(path, env));
            if ((generation.is_lost() && !generation.is_replaced) || unread > 0) && !is_waited_for {
                let cause = "the file was truncated, moved or removed, and no readable copy goes further";
                problems.report_gap(&self.path, offset, unread, cause);
            }
            self.remember(generation, stat, files);
        }
    }

    fn remember(&mut self, generation: Generation, stat: Option<Stat>, files: &mut FileTable) {
        let is_deleted = stat.is_some_and(|stat| stat.links == 0);
        let mut own = generation.position(generation.settled);
        if let Some(stat) = stat.filter(|_| generation.is_compressed) {
            own = Position { length: stat.length, modified: Some(stat.modified), ..own };
        }
        // An empty file has no copies to recognise, so it is remembered only if it can still be written to.
        let found = match generation.state {
            GenerationState::Lost => generation.substitute,
            state if own.head.is_empty() && (is_deleted || state != GenerationState::Rotated) => None,
            _ => Some((own, generation.location)),
        };
        let Some((position, location)) = found.filter(|_| !generation.is_replaced) else { return };
        if !is_deleted {
            // The position is unclaimed until the next review.
            files.add_unclaimed(&self.path, position.resumed());
        }
        let position = Position { status: PositionStatus::Finished, ..position };
        let is_later = |old: &RememberedFile| old.unread.is_some() && old.position.modified > position.modified;
        let index = self.remembered.iter().position(is_later).unwrap_or(self.remembered.len());
        self.remembered.insert(index, RememberedFile { is_deleted, ..RememberedFile::new(position, location, files) });
        self.is_review_due = true;
    }

    /// Finds the remembered files that have moved or changed. Files with new text become generations again, ahead of
    /// the other generations. Returns the number of such files.
    pub(super) fn review(
        &mut self,
        env: &TailEnv,
        files: &mut FileTable,
        problems: &mut Problems,
    ) -> io::Result<usize> {
        let mut siblings = None;
        let mut reopened = 0;
        for index in (0..self.remembered.len()).rev() {
            if self.remembered[index].is_in_place(env, files) {
                continue;
            }
            if siblings.is_none() && self.real_path == self.path {
                self.resolve_path(env)?;
            }
            let siblings = match &mut siblings {
                Some(siblings) => siblings,
                None => siblings.insert(self.siblings(files)?),
            };
            let result = self.look_for(index, siblings, env, files)?;
            let unread = self.remembered[index].unread.take();
            if let Some((path, _)) = &unread {
                problems.unreadable.remove(path);
            }
            match result {
                Reviewed::At(path, stat, mark) => self.place(index, path, &stat, mark, files),
                Reviewed::Gone => {
                    if let Some((_, bytes)) = unread {
                        let cause =
                            "a rotated file was removed or compressed while the agent was not allowed to read it";
                        problems.report_gap(&self.path, self.remembered[index].position.mark.offset, bytes, cause);
                    }
                    self.forget(index, files);
                }
                Reviewed::Forbidden(sibling) => self.remembered[index].note_forbidden(sibling, problems),
                Reviewed::Grown(opened) => {
                    let Position { mark, modified, .. } = self.remembered[index].position;
                    let mut generation = Generation::of(&opened, mark, env, files)?;
                    // The time of a late write does not show which generations are known.
                    generation.modified = modified;
                    generation.resumed_at = Some(mark.offset);
                    tracing::info!("reading late lines of {} from {}", self.path.display(), opened.path.display());
                    env.counters.add(Count::Opened, 1);
                    files.remove_unclaimed(opened.stat.inode);
                    generation.close_if_scarce(env);
                    self.generations.insert(0, generation);
                    self.forget(index, files);
                    reopened += 1;
                }
            }
        }
        let compressed =
            (0..self.remembered.len()).rev().filter(|&index| has_compressed_name(&self.remembered[index].location));
        Vec::from_iter(compressed.skip(MAX_COMPRESSED)).into_iter().for_each(|index| self.forget(index, files));
        self.is_review_due = false;
        Ok(reopened)
    }

    fn look_for(
        &self,
        index: usize,
        siblings: &[Sibling],
        env: &TailEnv,
        files: &mut FileTable,
    ) -> io::Result<Reviewed> {
        let remembered = &self.remembered[index];
        let wanted = remembered.position;
        let mut renamed = siblings.iter().find(|sibling| remembered.is_unchanged(&sibling.stat)).cloned();
        if renamed.is_none() && !remembered.is_deleted && !siblings.iter().any(|s| s.stat.inode == wanted.inode) {
            for log in files.folders.in_subfolders(&self.real_path)? {
                renamed =
                    renamed.or(files.folders.siblings(&log)?.into_iter().find(|s| remembered.is_unchanged(&s.stat)));
            }
        }
        if let Some(Sibling { path, stat, .. }) = renamed {
            let is_gone = remembered.is_taken_over(&stat, files);
            return Ok(if is_gone { Reviewed::Gone } else { Reviewed::At(path, stat, wanted.mark) });
        }

        let own = siblings.iter().find(|sibling| sibling.stat.inode == wanted.inode && !remembered.is_deleted);
        if let Some(own) = own.filter(|own| own.stat.length > wanted.mark.offset || has_compressed_name(&own.path)) {
            let opened = open_quietly(&own.path, env);
            if matches!(opened, Ok(Err(Skipped::Forbidden))) {
                return Ok(Reviewed::Forbidden(own.clone()));
            }
            // None of the file has been read, so only its modification time shows that it is the same file.
            if wanted.head.is_empty()
                && (wanted.status, wanted.mark.offset, wanted.modified)
                    == (PositionStatus::Finished, 0, Some(own.stat.modified))
                && let Some(opened) = opened?.ok().filter(|opened| opened.is_compressed)
            {
                return Ok(Reviewed::Grown(opened));
            }
        }
        let target = WantedFile { position: wanted, serial: remembered.serial, location: &remembered.location };
        if !remembered.is_deleted
            && let Some(opened) = self.find_by_inode(&target, env, files)?
            // Otherwise it is a new file that has reused the inode and starts alike.
            && (opened.stat.created <= wanted.modified || remembered.is_unchanged(&opened.stat))
        {
            return Ok(match (has_more(&opened, &wanted)?, wanted.status) {
                (true, PositionStatus::Finished) => Reviewed::Grown(opened),
                (true, _) => opened.end()?.map_or(Reviewed::Gone, |end| Reviewed::At(opened.path, opened.stat, end)),
                (false, _) => Reviewed::At(opened.path, opened.stat, wanted.mark),
            });
        }
        if has_compressed_name(&remembered.location) {
            return Ok(Reviewed::Gone);
        }
        // A file that is newer by name than a later generation is not a copy of this file, whatever its content.
        let ids =
            self.generations.iter().map(|known| known.id).chain(self.remembered[index + 1..].iter().map(|old| old.id));
        let mut later = Vec::from_iter(
            ids.take(MAX_COMPRESSED).filter_map(|id| siblings.iter().find(|s| FileId::of(&s.stat) == id)),
        );
        // Generations do not always finish in order.
        later.retain(|Sibling { stat, .. }| {
            stat.created.is_none_or(|made| Some(made.min(stat.modified)) >= wanted.modified)
        });
        let may_be_copy = |sibling: &Sibling| {
            is_named_after(&sibling.path, &remembered.location)
                || !later.iter().any(|later| later.naming == sibling.naming && sibling.is_newer_by_name(later))
        };
        Ok(match self.find_copy(&wanted, !remembered.is_deleted, may_be_copy, env, files)? {
            Some(FoundCopy::Whole(opened)) if !has_more(&opened, &wanted)? => {
                Reviewed::At(opened.path, opened.stat, wanted.mark)
            }
            Some(FoundCopy::Whole(opened)) if wanted.status == PositionStatus::Finished => Reviewed::Grown(opened),
            Some(FoundCopy::Short(opened, end)) => Reviewed::At(opened.path, opened.stat, end),
            _ => Reviewed::Gone,
        })
    }

    /// Records where a remembered file is. A rotated name stays with this log; any other may become a log of its own.
    fn place(&mut self, index: usize, path: PathBuf, stat: &Stat, mark: Mark, files: &mut FileTable) {
        let remembered = &mut self.remembered[index];
        let position = remembered.position.moved_to(stat, mark);
        files.release(remembered.id, remembered.serial);
        files.needs_save |= std::mem::replace(&mut remembered.position, position) != position;
        if position.status == PositionStatus::Finished && is_rotated_name(&self.real_path, &path) {
            files.claim(stat, remembered.serial, position.head);
            files.needs_save |= files.remove_unclaimed(stat.inode);
        } else if position.status == PositionStatus::Finished && path != self.path {
            files.add_unclaimed(&self.path, position.resumed());
        }
        remembered.id = FileId::of(stat);
        remembered.location = path;
        remembered.is_deleted = false;
    }

    fn forget(&mut self, index: usize, files: &mut FileTable) {
        let RememberedFile { id, serial, .. } = self.remembered.remove(index);
        files.release(id, serial);
        files.needs_save = true;
    }
}

/// Whether the file may have text after a position. NULs count only if there are more of them than before.
fn has_more(opened: &OpenedFile, position: &Position) -> io::Result<bool> {
    let mut next = [0; MIN_NULS];
    let count = opened.file.read_at(&mut next, position.mark.offset)?;
    Ok(next != [0; MIN_NULS] || (count > 0 && opened.stat.length != position.length))
}
