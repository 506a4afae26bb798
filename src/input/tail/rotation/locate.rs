//! Finds the file that holds a known generation now.

use std::io;
use std::path::Path;

use super::{Lineage, is_ahead, just_after};
use crate::disk;
use crate::input::tail::context::{Context, FileId};
use crate::input::tail::copies::{Opened, fullest_copy, open_plain, open_rotated, open_sibling};
use crate::input::tail::generation::{Generation, Role};
use crate::input::tail::paths::is_absent;
use crate::input::tail::position::{Digest, Mark, Position};
use crate::input::tail::siblings::{is_compressed, unless_hidden};

impl Lineage {
    /// Finds the files of the saved positions.
    pub fn restore(&mut self, context: &mut Context) -> io::Result<()> {
        for index in 0..self.generations.len() {
            if self.generations[index].id.device.is_none() && self.generations[index].role != Role::Lost {
                self.real_path = unless_hidden(context.disk.resolve(&self.path))?.unwrap_or_else(|| self.path.clone());
                self.mend(index, context)?;
                self.locate(index, context)?;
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
        let Some(Opened { path, file, stat }) = found else {
            context.release(old_id, generation.serial);
            if context.disk.stat(&self.path).ok().is_none_or(|stat| stat.inode != wanted.inode) {
                // It may have moved to another folder that the source follows.
                context.park(&self.path, generation.position(generation.settled));
            }
            (generation.role, generation.id.device) = (Role::Lost, None);
            return Ok(());
        };
        if wanted.modified.is_none() {
            // Fluentd saved the position, and from now on it has hashes.
            let (head, mark) = (Digest::of_head(&*file)?, Mark::take(&*file, wanted.mark.offset)?.unwrap_or_default());
            (generation.head, generation.read, generation.settled) = (head, mark, mark);
            (generation.examined, generation.modified) = (mark.offset, Some(stat.modified));
            self.horizon = self.horizon.max(generation.modified);
        }
        if stat.length > wanted.length && wanted.modified.is_some_and(|seen| is_ahead(seen, stat.modified)) {
            // It was written to since, and yet its time is earlier.
            (generation.modified, self.horizon) = (Some(stat.modified), Some(stat.modified));
        }
        if stat.inode != wanted.inode || (is_compressed(&path) && path != self.path) {
            tracing::info!("reading the rest of {} from {}", self.path.display(), path.display());
            (generation.role, generation.is_at_end, context.has_moved) = (Role::Sealed, false, true);
        }
        context.release(old_id, generation.serial);
        context.claim(&stat, generation.serial, generation.head);
        (generation.id, generation.location) = (FileId::of(&stat), path);
        generation.handle = Some(context.descriptors.hold(file));
        Ok(())
    }

    fn find(&mut self, index: usize, wanted: &Position, context: &mut Context) -> io::Result<Option<Opened>> {
        match self.find_by_inode(&self.generations[index], wanted, context)? {
            Some(opened) => Ok(Some(opened)),
            None => self.find_copy(wanted, context),
        }
    }

    fn find_by_inode(
        &self,
        generation: &Generation,
        wanted: &Position,
        context: &mut Context,
    ) -> io::Result<Option<Opened>> {
        let try_path = |path: &Path, context: &mut Context| {
            if unless_hidden(context.disk.stat(path))?.is_none_or(|stat| stat.inode != wanted.inode) {
                return Ok(None);
            }
            let opened =
                if path == self.path { Some(open_plain(path, context)?) } else { open_rotated(path, context)? };
            let Some(opened) = opened else { return Ok(None) };
            // Where there is no content to go by, the time of its creation may show that the inode was used again.
            let is_younger = wanted.modified.zip(opened.stat.created).is_some_and(|(seen, created)| created > seen);
            if wanted.head.is_empty() && (is_younger || is_compressed(path)) {
                return Ok(None);
            }
            let is_own = FileId::of(&opened.stat) == generation.id;
            let is_free = is_own || !context.is_claimed(&opened.stat, &*opened.file)?;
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
        for path in [&generation.location, &self.path] {
            if let Some(opened) = try_path(path, context)? {
                return Ok(Some(opened));
            }
        }
        let siblings = context.folders.siblings(&self.real_path)?;
        if let Some(sibling) = siblings.iter().find(|sibling| sibling.stat.inode == wanted.inode) {
            return try_path(&sibling.path, context);
        }
        // Without content to go by, a file of any other name may just have been given the inode.
        for log in [&self.real_path, &self.path].into_iter().filter(|_| !wanted.head.is_empty()) {
            if let Some(path) = context.folders.with_inode(disk::folder_of(log), wanted.inode)? {
                return try_path(&path, context);
            }
        }
        Ok(None)
    }

    fn find_copy(&mut self, wanted: &Position, context: &mut Context) -> io::Result<Option<Opened>> {
        let Some(modified) = wanted.modified.filter(|_| !wanted.head.is_empty()) else { return Ok(None) };
        let is_future = is_ahead(modified, context.now.wall);
        let candidates = |log: &Path, context: &mut Context| {
            let mut siblings = context.folders.siblings(log)?;
            siblings.retain(|sibling| is_future || !is_ahead(modified, sibling.stat.modified));
            // Generations may start alike. The first that is not older than the original is the likeliest.
            siblings.sort_by_key(|sibling| sibling.stat.modified < modified);
            io::Result::Ok(siblings)
        };
        let siblings = candidates(&self.real_path, context)?;
        if let Some(copy) = fullest_copy(wanted, &siblings, context)? {
            return Ok(Some(copy));
        }
        for log in context.folders.in_subfolders(&self.real_path)? {
            if let Some(copy) = fullest_copy(wanted, &candidates(&log, context)?, context)? {
                return Ok(Some(copy));
            }
        }
        let mut short_copy = None;
        for sibling in &siblings {
            let Some(opened) = open_sibling(sibling, context)? else { continue };
            if wanted.head.is_head_of(&*opened.file)? && Mark::take(&*opened.file, wanted.mark.offset)?.is_none() {
                short_copy = Some(opened);
                break;
            }
        }
        // Lines were read between the copying and the truncation. The copy has nothing new, and is no later generation.
        if let Some(Opened { file, stat, .. }) = short_copy {
            if let Some(mark) = Mark::take(&*file, stat.length)? {
                context.park(&self.path, Position { inode: stat.inode, mark, length: stat.length, ..*wanted });
            }
            self.horizon = self.horizon.max(Some(just_after(&stat)));
        }
        Ok(None)
    }
}
