//! Recognises a log that was replaced by a copy of itself, as rsync and editors do.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::copies::{OpenedFile, open_sibling};
use super::file_table::{FileId, FileTable};
use super::generation::{Generation, GenerationState};
use super::state::{Lineage, is_clearly_later};
use crate::builtin::input::tail::env::TailEnv;
use crate::builtin::input::tail::problems::{Problems, if_accessible};
use crate::disk::{self, File};

/// A new file that only repeats the start of the old one, and has changed within this time, may be a copy in progress.
const COPY_PAUSE: Duration = Duration::from_secs(1);

impl Lineage {
    /// If the new file at the path contains the text of the newest generation, continues that generation in the new
    /// file. Returns whether it has done so.
    pub(super) fn continue_in(
        &mut self,
        new_file: &OpenedFile,
        env: &TailEnv,
        files: &mut FileTable,
        problems: &mut Problems,
    ) -> io::Result<bool> {
        let Some(last) = self.generations.len().checked_sub(1).filter(|_| !new_file.is_compressed) else {
            return Ok(false);
        };
        self.relocate(last, env, files)?;
        let old = &self.generations[last];
        let opened = |file: Arc<dyn File>| {
            let path = old.location.clone();
            file.stat().map(|stat| OpenedFile { path, file, stat, is_compressed: old.is_compressed })
        };
        let old_file = old.file().map(opened).transpose()?;
        // The old file was closed, and its text was then found in a copy of the new one.
        let is_in_copy = old_file.as_ref().map_or(Ok(false), |file| is_copy_of(file, new_file))?;
        if old.head.is_empty() || !(is_in_copy || self.is_gone(old, env)?) {
            return Ok(false);
        }
        let has_text = old.position(old.read).is_in(&*new_file.file)?;
        let is_partial_copy = !has_text && may_be_partial_copy(new_file, old, env)?;
        if !(has_text || is_partial_copy) || self.has_rotated_form(old, new_file, env, files)? {
            return Ok(false);
        }
        if is_partial_copy {
            return Err(io::Error::new(io::ErrorKind::Interrupted, "the file may be an unfinished copy"));
        }

        if old.read.offset == 0 {
            // The old file may have been filled, copied and truncated before it was replaced.
            self.add_missed(last, Some(&*new_file.file), env, files, problems)?;
        }
        let last = self.generations.len() - 1;
        let old = &self.generations[last];

        // A program may still be writing to the old file.
        let mut remainder = None;
        if let Some(opened) = old_file.filter(|_| !is_in_copy) {
            let end = opened.end()?.unwrap_or(old.read);
            let start = if end.is_in(&*new_file.file)? { end } else { old.read };
            remainder.insert(Generation::of(&opened, start, env, files)?).is_replaced = true;
        }
        tracing::info!("{} was replaced by a copy, and reading continues at the same offset", self.path.display());
        let generation = &mut self.generations[last];
        files.remove_unclaimed(generation.id.inode);
        generation.take_file(new_file, env, files);
        generation.read_again_from(generation.read);
        generation.state = GenerationState::Current;
        generation.substitute = None;
        generation.length = new_file.stat.length;
        generation.modified = Some(new_file.stat.modified);
        self.known_until = self.known_until.max(generation.modified);
        self.has_searched = false;
        self.generations.splice(last..last, remainder);
        files.needs_save = true;
        Ok(true)
    }

    /// Whether the generation's file is deleted, or has become an editor's backup.
    fn is_gone(&self, generation: &Generation, env: &TailEnv) -> io::Result<bool> {
        let backup = || if_accessible(env.disk.stat(&disk::with_suffix(&self.real_path, "~")));
        Ok(match generation.state {
            GenerationState::Lost => generation.substitute.is_none(),
            GenerationState::Rotated => {
                generation.is_deleted()? || backup()?.is_some_and(|stat| FileId::of(&stat) == generation.id)
            }
            GenerationState::Current | GenerationState::Archived => false,
        })
    }

    /// Whether a rotated file has the generation's text. The new file is then a new generation, even if it starts with
    /// the same text. A copy of the new file itself does not count.
    fn has_rotated_form(
        &self,
        generation: &Generation,
        new_file: &OpenedFile,
        env: &TailEnv,
        files: &mut FileTable,
    ) -> io::Result<bool> {
        for sibling in self.siblings(files)? {
            if !generation.modified.is_some_and(|seen| is_clearly_later(seen, sibling.stat.modified))
                && let Ok(opened) = open_sibling(&sibling, env, files)?
                && generation.head.is_head_of(&*opened.file)?
                && !is_copy_of(&opened, new_file)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Whether `file` was copied from `original`, as copytruncate does before it truncates.
fn is_copy_of(file: &OpenedFile, original: &OpenedFile) -> io::Result<bool> {
    Ok(file.stat.created > original.stat.created && file.is_snapshot_of(&*original.file)?)
}

fn may_be_partial_copy(new_file: &OpenedFile, old: &Generation, env: &TailEnv) -> io::Result<bool> {
    if new_file.stat.length >= old.read.offset || env.now.distance_to(new_file.stat.modified) >= COPY_PAUSE {
        return Ok(false);
    }
    match old.file() {
        Some(file) => new_file.is_start_of(&*file),
        None => Ok(new_file.stat.length == 0 || old.head.is_head_of(&*new_file.file)?),
    }
}
