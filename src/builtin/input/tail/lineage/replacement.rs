//! Recognises a log that was replaced by a copy of itself, as rsync and editors do it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::{Lineage, is_ahead};
use crate::builtin::input::tail::context::{Context, FileId};
use crate::builtin::input::tail::discovery::siblings::unless_hidden;
use crate::builtin::input::tail::lineage::copies::{Opened, open_sibling};
use crate::builtin::input::tail::lineage::generation::{Generation, Role};
use crate::disk::{self, File};

/// A new file that has changed within this time, and so far only repeats the old one, may still be filling up.
const FILLING: Duration = Duration::from_secs(1);

impl Lineage {
    /// Goes on with the newest generation in the file that has taken its name, if that has its text. Returns whether it
    /// does.
    pub(super) fn continue_in(&mut self, newcomer: &Opened, context: &mut Context) -> io::Result<bool> {
        let Some(last) = self.generations.len().checked_sub(1).filter(|_| !newcomer.is_compressed) else {
            return Ok(false);
        };
        self.relocate(last, context)?;
        let old = &self.generations[last];
        let opened = |file: Arc<dyn File>| {
            io::Result::Ok(Opened {
                path: old.location.clone(),
                stat: file.stat()?,
                file,
                is_compressed: old.is_compressed,
            })
        };
        let old_file = old.file().map(opened).transpose()?;
        // The old file was closed, and its text was then found in a copy of the new one.
        let is_in_copy = old_file.as_ref().map_or(Ok(false), |file| is_copy_of(file, newcomer))?;
        if old.head.is_empty() || !(is_in_copy || self.is_gone(old, context)?) {
            return Ok(false);
        }
        let has_text = old.position(old.read).is_in(&*newcomer.file)?;
        let is_filling = !has_text && may_be_filling(newcomer, old, context)?;
        if !(has_text || is_filling) || self.has_rotated_form(old, newcomer, context)? {
            return Ok(false);
        }
        if is_filling {
            return Err(io::Error::new(io::ErrorKind::Interrupted, "it may be the start of a copy"));
        }

        if old.read.offset == 0 {
            // Nothing shows that the old file was not filled, copied and truncated before it was replaced.
            self.add_missed(last, Some(&*newcomer.file), context)?;
        }
        let last = self.generations.len() - 1;
        let old = &self.generations[last];

        // A program may still be writing to the old file.
        let mut remainder = None;
        if let Some(opened) = old_file.filter(|_| !is_in_copy) {
            let end = opened.end()?.unwrap_or(old.read);
            let start = if end.is_in(&*newcomer.file)? { end } else { old.read };
            remainder.insert(Generation::of(&opened, start, context)?).is_replaced = true;
        }
        tracing::info!("{} was replaced by a copy, which is read on from the same place", self.path.display());
        let generation = &mut self.generations[last];
        context.parked.remove(&generation.id.inode);
        generation.take_file(newcomer, context);
        generation.read_again_from(generation.read);
        generation.role = Role::Current;
        generation.to_remember = None;
        generation.length = newcomer.stat.length;
        generation.modified = Some(newcomer.stat.modified);
        self.horizon = self.horizon.max(generation.modified);
        self.has_searched = false;
        self.generations.splice(last..last, remainder);
        context.has_moved = true;
        Ok(true)
    }

    /// Whether its file is deleted, or has become an editor's backup.
    fn is_gone(&self, generation: &Generation, context: &Context) -> io::Result<bool> {
        let backup = || unless_hidden(context.disk.stat(&disk::with_suffix(&self.real_path, "~")));
        Ok(match generation.role {
            Role::Lost => generation.to_remember.is_none(),
            Role::Rotated => {
                generation.is_deleted()? || backup()?.is_some_and(|stat| FileId::of(&stat) == generation.id)
            }
            Role::Current | Role::Sealed => false,
        })
    }

    /// After a rotation, a new file is a new generation even if it starts with the same text. A copy of that new file
    /// shows no rotation.
    fn has_rotated_form(&self, generation: &Generation, newcomer: &Opened, context: &mut Context) -> io::Result<bool> {
        for sibling in self.siblings(context)? {
            if !generation.modified.is_some_and(|seen| is_ahead(seen, sibling.stat.modified))
                && let Some(opened) = open_sibling(&sibling, context)?
                && generation.head.is_head_of(&*opened.file)?
                && !is_copy_of(&opened, newcomer)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Whether `file` was copied from `original`, as copytruncate does before it truncates.
fn is_copy_of(file: &Opened, original: &Opened) -> io::Result<bool> {
    Ok(file.stat.created > original.stat.created && file.is_image_of(&*original.file)?)
}

fn may_be_filling(newcomer: &Opened, old: &Generation, context: &Context) -> io::Result<bool> {
    if newcomer.stat.length >= old.read.offset || context.now.distance_to(newcomer.stat.modified) >= FILLING {
        return Ok(false);
    }
    match old.file() {
        Some(file) => newcomer.is_start_of(&*file),
        None => Ok(newcomer.stat.length == 0 || old.head.is_head_of(&*newcomer.file)?),
    }
}
