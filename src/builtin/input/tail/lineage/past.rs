//! Remembers finished generations for as long as their files are there.
//!
//! A write to one of them is then read, however late it comes, and its compressed form is not taken for a new file.

use std::io;
use std::path::PathBuf;

use super::locate::{Copy, Sought};
use super::{Lineage, just_after};
use crate::builtin::input::tail::context::{Context, FileId};
use crate::builtin::input::tail::discovery::siblings::{
    Sibling, has_compressed_name, is_named_after, is_rotated_name, unless_hidden,
};
use crate::builtin::input::tail::framing::padding::MIN_NULS;
use crate::builtin::input::tail::lineage::copies::{Opened, is_forbidden, open_rotated};
use crate::builtin::input::tail::lineage::generation::{Generation, Role};
use crate::builtin::input::tail::positions::position::{Digest, Mark, Position, Status};
use crate::disk::Stat;
use crate::metrics::{self, Count};

/// Compressed files do not change, so for older ones of a log the horizon is enough.
const MOST_COMPRESSED: usize = 16;
/// Only the newest rotated files of a log are still to be compressed.
const MOST_EARLIER: usize = 4;

pub struct Remembered {
    /// Its length is that of the file on disk, compressed or not.
    position: Position,
    serial: u64,
    pub id: FileId,
    pub location: PathBuf,
    /// Only a copy can be left.
    is_deleted: bool,
    /// Where its file was last seen to be forbidden and to have unread text, and the least that this is.
    unread: Option<(PathBuf, u64)>,
}

impl Remembered {
    /// The next review looks for its file.
    pub fn new(position: Position, location: PathBuf, context: &mut Context) -> Self {
        let id = FileId { device: None, inode: position.inode };
        Self { position, serial: context.next_serial(), id, location, is_deleted: false, unread: None }
    }

    pub fn position(&self) -> Position {
        self.position
    }

    fn note_forbidden(&mut self, Sibling { path, stat, .. }: Sibling, context: &mut Context) {
        self.id = FileId::of(&stat);
        if self.position.status == Status::Finished {
            context.report(&path, &io::ErrorKind::PermissionDenied.into());
            self.unread = Some((path, stat.length.saturating_sub(self.position.mark.offset)));
        }
    }

    fn is_unchanged(&self, stat: &Stat) -> bool {
        let Position { inode, length, modified, .. } = self.position;
        !self.is_deleted && (stat.inode, stat.length) == (inode, length) && Some(stat.modified) <= modified
    }

    fn is_taken_over(&self, stat: &Stat, context: &Context) -> bool {
        self.position.status == Status::Finished && context.is_taken_over(stat, self.serial)
    }

    fn is_in_place(&self, context: &Context) -> bool {
        let is_same = |stat: Stat| {
            self.id == FileId::of(&stat) && self.is_unchanged(&stat) && !self.is_taken_over(&stat, context)
        };
        context.disk.stat(&self.location).is_ok_and(is_same)
    }
}

/// What a review has found out about a remembered file.
enum Finding {
    /// It is there, with no more text than that up to the mark.
    At(PathBuf, Stat, Mark),
    Grown(Opened),
    /// It may have unread text, and each review tries it again.
    Forbidden(Sibling),
    Gone,
}

impl Lineage {
    pub fn remembered_files(&self) -> usize {
        self.past.len()
    }

    /// The first bytes of each generation that still has a file.
    pub fn found_heads(&self) -> impl Iterator<Item = Digest> {
        let reading = self.generations.iter().filter(|known| known.role != Role::Lost).map(|known| known.head);
        reading.chain(self.past.iter().map(|remembered| remembered.position.head))
    }

    /// Whether a review would find anything. It costs a `stat` for each remembered file.
    pub fn has_past_changed(&self, context: &Context) -> bool {
        !self.past.iter().all(|remembered| remembered.is_in_place(context))
    }

    pub(super) fn finished_position(&self, inode: u64) -> Option<Position> {
        let mut positions = self.past.iter().filter(|remembered| !remembered.is_deleted).map(Remembered::position);
        positions.rfind(|position| position.inode == inode && position.status == Status::Finished)
    }

    /// Lets a stream of another name go on with the finished files, where a review has failed to claim them.
    pub fn park_past(&self, context: &mut Context) {
        let finished =
            self.past.iter().map(Remembered::position).filter(|position| position.status == Status::Finished);
        finished.for_each(|position| context.park(&self.path, position.resumed()));
    }

    /// Remembers the rotated files that are there when a log is first followed. Must follow a check that succeeded.
    pub fn remember_earlier(&mut self, context: &mut Context) -> io::Result<()> {
        let mut siblings = self.siblings(context)?;
        let is_known =
            |id| self.generations.iter().any(|known| known.id == id) || self.past.iter().any(|old| old.id == id);
        siblings.retain(|Sibling { path, stat, naming, .. }| {
            naming.is_plain() && !has_compressed_name(path) && stat.length > 0 && !is_known(FileId::of(stat))
        });
        for sibling in siblings.iter().rev().take(MOST_EARLIER) {
            let (head, mark, stat) = if is_forbidden(&sibling.path, context) {
                (Digest::default(), Mark { offset: sibling.stat.length, ..Mark::default() }, sibling.stat)
            } else if let Some(opened) = open_rotated(&sibling.path, context)?.filter(|opened| !opened.is_compressed)
                && let Some(mark) = opened.end()?
            {
                (Digest::of_head(&*opened.file)?, mark, opened.stat)
            } else {
                continue;
            };
            let position = Position { head, status: Status::Earlier, ..Position::default() };
            self.past.insert(0, Remembered::new(position, PathBuf::new(), context));
            self.place(0, sibling.path.clone(), &stat, mark, context);
        }
        Ok(())
    }

    /// Has a missed generation read from its start if it is forbidden now, once that changes.
    pub(super) fn remember_if_forbidden(&mut self, sibling: &Sibling, context: &mut Context) {
        let Sibling { path, stat: Stat { inode, length, modified, .. }, .. } = sibling;
        if !self.knows_inode(*inode) && *length > 0 && is_forbidden(path, context) {
            let position =
                Position { inode: *inode, modified: Some(*modified), status: Status::Finished, ..Position::default() };
            let mut remembered = Remembered::new(position, path.clone(), context);
            remembered.note_forbidden(sibling.clone(), context);
            self.past.push(remembered);
            context.has_moved = true;
        }
    }

    pub(super) fn knows_inode(&self, inode: u64) -> bool {
        let stands_in = |known: &Generation| known.to_remember.as_ref().is_some_and(|(copy, _)| copy.inode == inode);
        self.generations.iter().any(|known| known.id.inode == inode || stands_in(known))
            || self.past.iter().any(|old| !old.is_deleted && old.position.inode == inode)
    }

    /// Lets go of the generations that are finished and safe. Must follow a check that succeeded.
    pub fn retire(&mut self, context: &mut Context) {
        // A file that has been read once keeps its position, so that it is not read again.
        let is_once = context.settings.is_once;
        let is_done = |old: &mut Generation| {
            if is_once && old.role != Role::Lost {
                return false;
            }
            old.resume_if_grown();
            old.is_finished && old.settled == old.read && old.held.is_empty()
        };
        for generation in Vec::from_iter(self.generations.extract_if(.., is_done)) {
            let position = generation.position(generation.settled);
            let stat = match generation.file() {
                Some(file) => file.stat().ok(),
                None => context.disk.stat(&generation.location).ok().filter(|stat| FileId::of(stat) == generation.id),
            };
            metrics::count(Count::Closed, 1);
            context.release(generation.id, generation.serial);
            context.has_moved = true;
            self.horizon = self.horizon.max(stat.as_ref().map(just_after));
            let offset = position.mark.offset;
            let unread = if generation.is_padded { 0 } else { position.length.saturating_sub(offset) };
            let is_waited_for = generation
                .to_remember
                .as_ref()
                .is_some_and(|(copy, path)| copy.mark == position.mark && is_forbidden(path, context));
            if ((generation.role == Role::Lost && !generation.is_replaced) || unread > 0) && !is_waited_for {
                let cause = "the file was truncated, moved or removed, and no readable copy goes further";
                context.report_gap(&self.path, offset, unread, cause);
            }
            self.remember(generation, stat, context);
        }
    }

    fn remember(&mut self, generation: Generation, stat: Option<Stat>, context: &mut Context) {
        let is_deleted = stat.is_some_and(|stat| stat.links == 0);
        let mut own = (generation.position(generation.settled), generation.location);
        if let Some(stat) = stat.filter(|_| generation.is_compressed) {
            own.0 = Position { length: stat.length, modified: Some(stat.modified), ..own.0 };
        }
        // Of an empty file, only a write to that very file is to be waited for.
        let is_worth_it = !own.0.head.is_empty() || (!is_deleted && generation.role == Role::Rotated);
        let found = if generation.role == Role::Lost { generation.to_remember } else { is_worth_it.then_some(own) };
        let Some((position, location)) = found.filter(|_| !generation.is_replaced) else { return };
        if !is_deleted {
            // Until the review claims it.
            context.park(&self.path, position.resumed());
        }
        let position = Position { status: Status::Finished, ..position };
        let is_later = |old: &Remembered| old.unread.is_some() && old.position.modified > position.modified;
        let index = self.past.iter().position(is_later).unwrap_or(self.past.len());
        self.past.insert(index, Remembered { is_deleted, ..Remembered::new(position, location, context) });
        self.is_review_due = true;
    }

    /// Finds the remembered files that have moved or changed. Those with new text become generations again, ahead of
    /// the others. Returns how many do.
    pub(super) fn review(&mut self, context: &mut Context) -> io::Result<usize> {
        let mut siblings = None;
        let mut revived = 0;
        for index in (0..self.past.len()).rev() {
            if self.past[index].is_in_place(context) {
                continue;
            }
            let siblings = match &mut siblings {
                Some(siblings) => siblings,
                None => {
                    if self.real_path == self.path {
                        self.real_path = unless_hidden(context.disk.resolve(&self.path))?.unwrap_or(self.path.clone());
                    }
                    siblings.insert(self.siblings(context)?)
                }
            };
            let finding = self.look_for(index, siblings, context)?;
            let unread = self.past[index].unread.take();
            if let Some((path, _)) = &unread {
                context.unreadable.remove(path);
            }
            match finding {
                Finding::At(path, stat, mark) => self.place(index, path, &stat, mark, context),
                Finding::Gone => {
                    if let Some((_, bytes)) = unread {
                        let cause =
                            "a rotated file was removed or compressed while the agent was not allowed to read it";
                        context.report_gap(&self.path, self.past[index].position.mark.offset, bytes, cause);
                    }
                    self.forget(index, context);
                }
                Finding::Forbidden(sibling) => self.past[index].note_forbidden(sibling, context),
                Finding::Grown(opened) => {
                    let Position { mark, modified, .. } = self.past[index].position;
                    let mut generation = Generation::of(&opened, mark, context)?;
                    // The time of a late write says nothing of which generations are known.
                    generation.modified = modified;
                    generation.resumed_at = Some(mark.offset);
                    tracing::info!("reading late lines of {} from {}", self.path.display(), opened.path.display());
                    metrics::count(Count::Opened, 1);
                    context.parked.remove(&opened.stat.inode);
                    super::missed::spare_descriptor(&mut generation, context);
                    self.generations.insert(0, generation);
                    self.forget(index, context);
                    revived += 1;
                }
            }
        }
        let compressed = (0..self.past.len()).rev().filter(|&index| has_compressed_name(&self.past[index].location));
        Vec::from_iter(compressed.skip(MOST_COMPRESSED)).into_iter().for_each(|index| self.forget(index, context));
        self.is_review_due = false;
        Ok(revived)
    }

    fn look_for(&self, index: usize, siblings: &[Sibling], context: &mut Context) -> io::Result<Finding> {
        let remembered = &self.past[index];
        let wanted = remembered.position;
        let mut renamed = siblings.iter().find(|sibling| remembered.is_unchanged(&sibling.stat)).cloned();
        if renamed.is_none() && !remembered.is_deleted && !siblings.iter().any(|s| s.stat.inode == wanted.inode) {
            for log in context.folders.in_subfolders(&self.real_path)? {
                renamed =
                    renamed.or(context.folders.siblings(&log)?.into_iter().find(|s| remembered.is_unchanged(&s.stat)));
            }
        }
        if let Some(Sibling { path, stat, .. }) = renamed {
            return Ok(if remembered.is_taken_over(&stat, context) {
                Finding::Gone
            } else {
                Finding::At(path, stat, wanted.mark)
            });
        }

        let own = siblings.iter().find(|sibling| sibling.stat.inode == wanted.inode && !remembered.is_deleted);
        if let Some(own) = own.filter(|own| own.stat.length > wanted.mark.offset || has_compressed_name(&own.path)) {
            if is_forbidden(&own.path, context) {
                return Ok(Finding::Forbidden(own.clone()));
            }
            // None of it has been read, so only its time tells that it is the same file.
            if wanted.head.is_empty()
                && (wanted.status, wanted.mark.offset, wanted.modified)
                    == (Status::Finished, 0, Some(own.stat.modified))
                && let Some(opened) = open_rotated(&own.path, context)?.filter(|opened| opened.is_compressed)
            {
                return Ok(Finding::Grown(opened));
            }
        }
        let sought = Sought { position: wanted, serial: remembered.serial, location: &remembered.location };
        if !remembered.is_deleted
            && let Some(opened) = self.find_by_inode(&sought, context)?
            // Or it is a new file that has the inode and starts alike.
            && (opened.stat.created <= wanted.modified || remembered.is_unchanged(&opened.stat))
        {
            return Ok(match (has_more(&opened, &wanted)?, wanted.status) {
                (true, Status::Finished) => Finding::Grown(opened),
                (true, _) => opened.end()?.map_or(Finding::Gone, |end| Finding::At(opened.path, opened.stat, end)),
                (false, _) => Finding::At(opened.path, opened.stat, wanted.mark),
            });
        }
        if has_compressed_name(&remembered.location) {
            return Ok(Finding::Gone);
        }
        // A file that is named as newer than a later generation is no copy of this one, however it starts.
        let ids = self.generations.iter().map(|known| known.id).chain(self.past[index + 1..].iter().map(|old| old.id));
        let mut later = Vec::from_iter(
            ids.take(MOST_COMPRESSED).filter_map(|id| siblings.iter().find(|s| FileId::of(&s.stat) == id)),
        );
        // Generations do not always finish in their order.
        later.retain(|Sibling { stat, .. }| {
            stat.created.is_none_or(|made| Some(made.min(stat.modified)) >= wanted.modified)
        });
        let may_be_copy = |sibling: &Sibling| {
            is_named_after(&sibling.path, &remembered.location)
                || !later.iter().any(|later| later.naming == sibling.naming && sibling.is_newer_by_name(later))
        };
        Ok(match self.find_copy(&wanted, !remembered.is_deleted, may_be_copy, context)? {
            Some(Copy::Whole(opened)) if !has_more(&opened, &wanted)? => {
                Finding::At(opened.path, opened.stat, wanted.mark)
            }
            Some(Copy::Whole(opened)) if wanted.status == Status::Finished => Finding::Grown(opened),
            Some(Copy::Short(opened, end)) => Finding::At(opened.path, opened.stat, end),
            _ => Finding::Gone,
        })
    }

    /// A rotated file stays with this log. A file of any other name may become a log of its own.
    fn place(&mut self, index: usize, path: PathBuf, stat: &Stat, mark: Mark, context: &mut Context) {
        let remembered = &mut self.past[index];
        let position = Position {
            inode: stat.inode,
            mark,
            length: stat.length,
            modified: Some(stat.modified),
            ..remembered.position
        };
        context.release(remembered.id, remembered.serial);
        context.has_moved |= std::mem::replace(&mut remembered.position, position) != position;
        if position.status == Status::Finished && is_rotated_name(&self.real_path, &path) {
            context.claim(stat, remembered.serial, position.head);
            context.has_moved |= context.parked.remove(&stat.inode).is_some();
        } else if position.status == Status::Finished && path != self.path {
            context.park(&self.path, position.resumed());
        }
        remembered.id = FileId::of(stat);
        remembered.location = path;
        remembered.is_deleted = false;
    }

    fn forget(&mut self, index: usize, context: &mut Context) {
        let Remembered { id, serial, .. } = self.past.remove(index);
        context.release(id, serial);
        context.has_moved = true;
    }
}

/// Whether the file may have text after a position. NULs count only if there are more of them than before.
fn has_more(opened: &Opened, position: &Position) -> io::Result<bool> {
    let mut next = [0; MIN_NULS];
    let count = opened.file.read_at(&mut next, position.mark.offset)?;
    Ok(next != [0; MIN_NULS] || (count > 0 && opened.stat.length != position.length))
}
