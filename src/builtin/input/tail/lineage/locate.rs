//! Finds the file that holds a known generation now.

use std::io;
use std::path::Path;

use super::missed::spare_descriptor;
use super::{Lineage, is_ahead, just_after};
use crate::builtin::input::tail::context::Context;
use crate::builtin::input::tail::discovery::paths::is_absent;
use crate::builtin::input::tail::discovery::siblings::{Sibling, has_compressed_name, unless_hidden};
use crate::builtin::input::tail::lineage::copies::{
    Opened, fullest_copy, is_forbidden, open_plain, open_rotated, open_sibling,
};
use crate::builtin::input::tail::lineage::generation::Role;
use crate::builtin::input::tail::positions::position::{Digest, Mark, Position};
use crate::disk::{self, Stat};

/// A generation whose file is looked for.
pub struct Sought<'a> {
    pub position: Position,
    pub serial: u64,
    /// Where it was last seen.
    pub location: &'a Path,
}

pub enum Copy {
    Whole(Opened),
    /// It ends at this mark, before the position.
    Short(Opened, Mark),
}

impl Lineage {
    /// Finds the files of the saved positions.
    pub fn restore(&mut self, context: &mut Context) -> io::Result<()> {
        for index in 0..self.generations.len() {
            if self.generations[index].id.device.is_none() && self.generations[index].role != Role::Lost {
                self.real_path = unless_hidden(context.disk.resolve(&self.path))?.unwrap_or_else(|| self.path.clone());
                self.mend(index, context)?;
                self.locate(index, context)?;
                if index + 1 < self.generations.len() {
                    spare_descriptor(&mut self.generations[index], context);
                }
            }
        }
        Ok(())
    }

    /// Replaces a position whose line a power cut tore by one that its file bears out.
    fn mend(&mut self, index: usize, context: &mut Context) -> io::Result<()> {
        let saved = self.generations[index].position(self.generations[index].read);
        if saved.is_torn()
            && let Some(opened) = self.find(index, &Position { mark: Mark::default(), ..saved }, context)?
        {
            let (mark, generation) = (saved.mended_mark(&*opened.file)?, &mut self.generations[index]);
            (generation.settled, generation.length) = (mark, saved.length.max(mark.offset));
            generation.rewind();
        }
        Ok(())
    }

    /// For a generation whose file no longer holds what was read from it.
    pub fn displace(&mut self, index: usize, context: &mut Context) -> io::Result<()> {
        let generation = &mut self.generations[index];
        if generation.role == Role::Current {
            tracing::info!("detected truncation or replacement of {}", self.path.display());
            (generation.role, generation.active_at) = (Role::Rotated, context.now.uptime);
        }
        (generation.handle, generation.is_at_end) = (None, false);
        self.locate(index, context)
    }

    /// Opens a closed generation wherever its content is now, or finds that it is lost.
    pub fn locate(&mut self, index: usize, context: &mut Context) -> io::Result<()> {
        let generation = &self.generations[index];
        let (wanted, old_id) = (generation.position(generation.read), generation.id);
        let found = self.find(index, &wanted, context)?;
        let generation = &mut self.generations[index];
        let Some(opened) = found else {
            context.release(old_id, generation.serial);
            if context.disk.stat(&self.path).ok().is_none_or(|stat| stat.inode != wanted.inode) {
                // It may have moved to another folder that the source follows.
                context.park(&self.path, generation.position(generation.settled));
            }
            (generation.role, generation.id.device) = (Role::Lost, None);
            return Ok(());
        };
        let Opened { path, file, stat, .. } = &opened;
        if wanted.modified.is_none() {
            // Fluentd saved the position, and from now on it has hashes.
            let (head, mark) =
                (Digest::of_head(&**file)?, Mark::take(&**file, wanted.mark.offset)?.unwrap_or_default());
            (generation.read, generation.sent, generation.settled) = (mark, mark, mark);
            generation.set_head(head);
            context.has_moved = true;
            (generation.examined, generation.modified) = (mark.offset, Some(stat.modified));
            self.horizon = self.horizon.max(generation.modified);
        }
        if stat.length > wanted.length && wanted.modified.is_some_and(|seen| is_ahead(seen, stat.modified)) {
            // It was written to since, and yet its time is earlier.
            (generation.modified, self.horizon) = (Some(stat.modified), Some(stat.modified));
        }
        if stat.inode != wanted.inode || opened.is_compressed {
            if stat.inode != wanted.inode {
                tracing::info!("reading the rest of {} from {}", self.path.display(), path.display());
                context.has_moved = true;
            }
            generation.role = Role::Sealed;
            generation.is_at_end = false;
            generation.is_finished = false;
        }
        generation.to_remember = None;
        generation.take_file(&opened, context);
        Ok(())
    }

    fn find(&mut self, index: usize, wanted: &Position, context: &mut Context) -> io::Result<Option<Opened>> {
        let generation = &self.generations[index];
        let sought = Sought { position: *wanted, serial: generation.serial, location: &generation.location };
        if let Some(opened) = self.find_by_inode(&sought, context)? {
            return Ok(Some(opened));
        }
        if generation.is_replaced {
            return Ok(None);
        }
        Ok(match self.find_copy(wanted, true, |_| true, context)? {
            Some(Copy::Whole(opened)) => Some(opened),
            // Lines were read between the copying and the truncation. The copy has nothing new, and is no later generation.
            Some(Copy::Short(Opened { path, stat, .. }, mark)) => {
                let position =
                    Position { inode: stat.inode, mark, length: stat.length, modified: Some(stat.modified), ..*wanted };
                context.park(&self.path, position.resumed());
                self.generations[index].to_remember = Some((position, path));
                self.horizon = self.horizon.max(Some(just_after(&stat)));
                None
            }
            None => {
                if let Some(Sibling { path, stat, .. }) = self.find_forbidden(wanted, context)? {
                    let position = Position { inode: stat.inode, modified: Some(stat.modified), ..wanted.resumed() };
                    self.generations[index].to_remember = Some((position, path));
                }
                None
            }
        })
    }

    /// A file that may hold the generation and cannot be opened: its own, or else the first that may be a copy of it.
    fn find_forbidden(&self, wanted: &Position, context: &mut Context) -> io::Result<Option<Sibling>> {
        let mut siblings = context.folders.siblings(&self.real_path)?;
        for log in context.folders.in_subfolders(&self.real_path)? {
            siblings.extend(context.folders.siblings(&log)?);
        }
        let may_be_copy = |stat: &Stat| {
            !wanted.head.is_empty() && wanted.modified <= Some(stat.modified) && !self.knows_inode(stat.inode)
        };
        siblings.retain(|Sibling { stat, .. }| stat.inode == wanted.inode || may_be_copy(stat));
        siblings.sort_by_key(|Sibling { stat, .. }| (stat.inode != wanted.inode, stat.modified));
        Ok(siblings.into_iter().find(|sibling| is_forbidden(&sibling.path, context)))
    }

    pub(super) fn find_by_inode(&self, sought: &Sought<'_>, context: &mut Context) -> io::Result<Option<Opened>> {
        let wanted = &sought.position;
        let try_path = |path: &Path, context: &mut Context| {
            if unless_hidden(context.disk.stat_entry(path))?.is_none_or(|stat| stat.inode != wanted.inode) {
                return Ok(None);
            }
            // With `--once`, the path itself may be compressed.
            let is_log = path == self.path && !context.settings.is_once;
            let opened = if is_log { Some(open_plain(path, context)?) } else { open_rotated(path, context)? };
            let Some(opened) = opened else { return Ok(None) };
            // Where there is no content to go by, the time of its creation may show that the inode was used again.
            let is_younger = wanted.modified.zip(opened.stat.created).is_some_and(|(seen, created)| created > seen);
            if wanted.head.is_empty() && (is_younger || has_compressed_name(path)) {
                return Ok(None);
            }
            let is_free =
                context.is_owner(&opened.stat, sought.serial) || !context.is_claimed(&opened.stat, &*opened.file)?;
            io::Result::Ok(
                (is_free && opened.stat.inode == wanted.inode && wanted.is_in(&*opened.file)?).then_some(opened),
            )
        };
        // A log that is forbidden for the moment is not lost.
        if let Err(error) = context.disk.stat(&self.path)
            && !is_absent(&error)
        {
            return Err(error);
        }
        for path in [sought.location, &self.path] {
            if let Some(opened) = try_path(path, context)? {
                return Ok(Some(opened));
            }
        }
        if let Some(path) = context.folders.sibling_with_inode(&self.real_path, wanted.inode)? {
            return try_path(&path, context);
        }
        // Without content to go by, a file of any other name may just have been given the inode.
        for log in [&self.real_path, &self.path].into_iter().filter(|_| !wanted.head.is_empty()) {
            if let Some(path) = context.folders.with_inode(disk::folder_of(log), wanted.inode)? {
                return try_path(&path, context);
            }
        }
        Ok(None)
    }

    /// A search `in_subfolders` costs a `stat` of every file in the log's folder.
    pub(super) fn find_copy(
        &self,
        wanted: &Position,
        in_subfolders: bool,
        may_be_copy: impl Fn(&Sibling) -> bool,
        context: &mut Context,
    ) -> io::Result<Option<Copy>> {
        let Some(modified) = wanted.modified.filter(|_| !wanted.head.is_empty()) else { return Ok(None) };
        let is_future = is_ahead(modified, context.now.wall);
        let candidates = |log: &Path, context: &mut Context| {
            let mut siblings = context.folders.siblings(log)?;
            siblings
                .retain(|sibling| may_be_copy(sibling) && (is_future || !is_ahead(modified, sibling.stat.modified)));
            // Generations may start alike. The first that is not older than the original is the likeliest.
            siblings.sort_by_key(|sibling| sibling.stat.modified < modified);
            io::Result::Ok(siblings)
        };
        let siblings = candidates(&self.real_path, context)?;
        if let Some(copy) = fullest_copy(wanted, &siblings, context)? {
            return Ok(Some(Copy::Whole(copy)));
        }
        for log in if in_subfolders { context.folders.in_subfolders(&self.real_path)? } else { Vec::new() } {
            if let Some(copy) = fullest_copy(wanted, &candidates(&log, context)?, context)? {
                return Ok(Some(Copy::Whole(copy)));
            }
        }
        for sibling in &siblings {
            let Some(opened) = open_sibling(sibling, context)? else { continue };
            if wanted.head.is_head_of(&*opened.file)? && Mark::take(&*opened.file, wanted.mark.offset)?.is_none() {
                return Ok(opened.end()?.map(|end| Copy::Short(opened, end)));
            }
        }
        Ok(None)
    }
}
