//! Finds the file that contains a known generation now: by its inode, or else as a copy.

use std::io;
use std::path::Path;

use super::copies::{OpenedFile, is_forbidden, longest_copy, open_plain, open_rotated, open_sibling};
use super::file_table::FileTable;
use super::generation::GenerationState;
use super::state::{Lineage, is_clearly_later, just_after};
use crate::builtin::input::tail::discovery::{Sibling, has_compressed_name};
use crate::builtin::input::tail::env::TailEnv;
use crate::builtin::input::tail::positions::{Digest, Mark, Position};
use crate::builtin::input::tail::problems::{if_accessible, is_absent};
use crate::disk::{self, Stat};
use crate::metrics::Count;

/// A generation whose file is looked for.
pub struct WantedFile<'a> {
    pub position: Position,
    pub serial: u64,
    /// Where it was last seen.
    pub location: &'a Path,
}

pub enum FoundCopy {
    Whole(OpenedFile),
    /// The copy ends at this mark, before the position.
    Short(OpenedFile, Mark),
}

impl Lineage {
    /// Finds the files of the saved positions.
    pub fn restore(&mut self, env: &TailEnv, files: &mut FileTable) -> io::Result<()> {
        for index in 0..self.generations.len() {
            if self.generations[index].id.device.is_none() && !self.generations[index].is_lost() {
                self.resolve_path(env)?;
                self.repair_torn_position(index, env, files)?;
                self.locate(index, env, files)?;
                if index + 1 < self.generations.len() {
                    self.generations[index].close_if_scarce(env);
                }
            }
        }
        Ok(())
    }

    /// If a power cut left the generation's line in the pos file half written, takes a position that matches the file.
    fn repair_torn_position(&mut self, index: usize, env: &TailEnv, files: &mut FileTable) -> io::Result<()> {
        let saved = self.generations[index].position(self.generations[index].read);
        if saved.is_torn()
            && let Some(opened) = self.find(index, &Position { mark: Mark::default(), ..saved }, env, files)?
        {
            let generation = &mut self.generations[index];
            generation.settled = saved.repaired_mark(&*opened.file)?;
            generation.length = saved.length.max(generation.settled.offset);
            generation.rewind();
        }
        Ok(())
    }

    /// Searches for a generation whose file no longer contains what was read from it.
    pub fn handle_changed_content(&mut self, index: usize, env: &TailEnv, files: &mut FileTable) -> io::Result<()> {
        let generation = &mut self.generations[index];
        if generation.is_current() {
            env.counters.add(Count::Truncated, 1);
            tracing::info!("detected truncation or replacement of {}", self.path.display());
            generation.state = GenerationState::Rotated;
            generation.active_at = env.now.uptime;
        }
        generation.handle = None;
        generation.is_at_end = false;
        self.locate(index, env, files)
    }

    /// Opens the file that now has a closed generation's content, or marks the generation as lost.
    pub fn locate(&mut self, index: usize, env: &TailEnv, files: &mut FileTable) -> io::Result<()> {
        let generation = &self.generations[index];
        let wanted = generation.position(generation.read);
        let found = self.find(index, &wanted, env, files)?;
        let generation = &mut self.generations[index];
        let Some(opened) = found else {
            files.release(generation.id, generation.serial);
            if env.disk.stat(&self.path).ok().is_none_or(|stat| stat.inode != wanted.inode) {
                // The file may have moved to another folder that the source follows.
                files.add_unclaimed(&self.path, generation.position(generation.settled));
            }
            generation.state = GenerationState::Lost;
            generation.id.device = None;
            if wanted.modified.is_none() && self.is_linked() {
                // Without hashes, the file's compressed form is unknown. A container's files are small, so all that
                // have changed since are read, which may cause duplicates but loses nothing.
                self.known_until = self.known_until.or(self.saved_at);
            }
            return Ok(());
        };
        let OpenedFile { path, file, stat, .. } = &opened;
        if wanted.modified.is_none() {
            // Fluentd saved the position without hashes, so they are added now.
            let head = Digest::of_head(&**file)?;
            let mark = Mark::take(&**file, wanted.mark.offset)?.unwrap_or_default();
            generation.read = mark;
            generation.sent = mark;
            generation.settled = mark;
            generation.set_head(head);
            files.needs_save = true;
            generation.examined = mark.offset;
            generation.modified = Some(stat.modified);
            self.known_until = self.known_until.max(generation.modified);
        }
        if stat.length > wanted.length && wanted.modified.is_some_and(|seen| is_clearly_later(seen, stat.modified)) {
            // The file has grown, but its modification time has moved backwards.
            generation.modified = Some(stat.modified);
            self.known_until = Some(stat.modified);
        }
        if stat.inode != wanted.inode || opened.is_compressed {
            if stat.inode != wanted.inode {
                tracing::info!("reading the rest of {} from {}", self.path.display(), path.display());
                files.needs_save = true;
            }
            generation.state = GenerationState::Archived;
            generation.is_at_end = false;
            generation.is_finished = false;
        }
        generation.substitute = None;
        generation.take_file(&opened, env, files);
        Ok(())
    }

    fn find(
        &mut self,
        index: usize,
        wanted: &Position,
        env: &TailEnv,
        files: &mut FileTable,
    ) -> io::Result<Option<OpenedFile>> {
        let generation = &self.generations[index];
        let target = WantedFile { position: *wanted, serial: generation.serial, location: &generation.location };
        if let Some(opened) = self.find_by_inode(&target, env, files)? {
            return Ok(Some(opened));
        }
        if generation.is_replaced {
            return Ok(None);
        }
        Ok(match self.find_copy(wanted, true, |_| true, env, files)? {
            Some(FoundCopy::Whole(opened)) => Some(opened),
            // Lines were read between the copy and the truncation, so the copy has nothing new. The copy is remembered,
            // so that it is not mistaken for a later generation.
            Some(FoundCopy::Short(OpenedFile { path, stat, .. }, mark)) => {
                let position = wanted.moved_to(&stat, mark);
                files.add_unclaimed(&self.path, position.resumed());
                self.generations[index].substitute = Some((position, path));
                self.known_until = self.known_until.max(Some(just_after(&stat)));
                None
            }
            None => {
                if let Some(Sibling { path, stat, .. }) = self.find_forbidden(wanted, env, files)? {
                    let position = Position { inode: stat.inode, modified: Some(stat.modified), ..wanted.resumed() };
                    self.generations[index].substitute = Some((position, path));
                }
                None
            }
        })
    }

    /// Finds a file without read permission that may contain the generation: the file with its inode, or else the
    /// oldest possible copy. The earlier searches do not open all of these files.
    fn find_forbidden(&self, wanted: &Position, env: &TailEnv, files: &mut FileTable) -> io::Result<Option<Sibling>> {
        let mut siblings = files.folders.siblings(&self.real_path)?;
        for log in files.folders.in_subfolders(&self.real_path)? {
            siblings.extend(files.folders.siblings(&log)?);
        }
        let may_be_copy = |stat: &Stat| {
            !wanted.head.is_empty() && wanted.modified <= Some(stat.modified) && !self.knows_inode(stat.inode)
        };
        siblings.retain(|Sibling { stat, .. }| stat.inode == wanted.inode || may_be_copy(stat));
        siblings.sort_by_key(|Sibling { stat, .. }| (stat.inode != wanted.inode, stat.modified));
        Ok(siblings.into_iter().find(|sibling| is_forbidden(&sibling.path, env)))
    }

    pub(super) fn find_by_inode(
        &self,
        target: &WantedFile<'_>,
        env: &TailEnv,
        files: &mut FileTable,
    ) -> io::Result<Option<OpenedFile>> {
        let wanted = &target.position;
        let try_path = |path: &Path, files: &mut FileTable| {
            if if_accessible(env.disk.stat_entry(path))?.is_none_or(|stat| stat.inode != wanted.inode) {
                return Ok(None);
            }
            // With `--once`, the path itself may be compressed.
            let is_log = path == self.path && !env.is_once;
            let opened = if is_log { Some(open_plain(path, env)?) } else { open_rotated(path, env)?.ok() };
            let Some(opened) = opened else { return Ok(None) };
            // An empty head identifies nothing, but the creation time may show that the inode was reused.
            let is_younger = opened.stat.created.is_some_and(|created| match wanted.modified {
                Some(seen) => created > seen,
                None => self.saved_at.is_some_and(|saved_at| is_clearly_later(created, saved_at)),
            });
            if wanted.head.is_empty() && (is_younger || has_compressed_name(path)) {
                return Ok(None);
            }
            let is_free =
                files.is_owner(&opened.stat, target.serial) || !files.is_claimed(&opened.stat, &*opened.file)?;
            io::Result::Ok(
                (is_free && opened.stat.inode == wanted.inode && wanted.is_in(&*opened.file)?).then_some(opened),
            )
        };
        // A temporary permission error does not make a log lost.
        if let Err(error) = env.disk.stat(&self.path)
            && !is_absent(&error)
        {
            return Err(error);
        }
        for path in [target.location, &self.path] {
            if let Some(opened) = try_path(path, files)? {
                return Ok(Some(opened));
            }
        }
        if let Some(path) = files.folders.sibling_with_inode(&self.real_path, wanted.inode)? {
            return try_path(&path, files);
        }
        // With an empty head, a file of any other name may only have reused the inode.
        for log in [&self.real_path, &self.path].into_iter().filter(|_| !wanted.head.is_empty()) {
            if let Some(path) = files.folders.with_inode(disk::folder_of(log), wanted.inode)? {
                return try_path(&path, files);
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
        env: &TailEnv,
        files: &mut FileTable,
    ) -> io::Result<Option<FoundCopy>> {
        let Some(modified) = wanted.modified.filter(|_| !wanted.head.is_empty()) else { return Ok(None) };
        let is_future = is_clearly_later(modified, env.now.wall);
        let candidates = |log: &Path, files: &mut FileTable| {
            let mut siblings = files.folders.siblings(log)?;
            siblings.retain(|sibling| {
                may_be_copy(sibling) && (is_future || !is_clearly_later(modified, sibling.stat.modified))
            });
            // Generations may start alike. The first that is not older than the original is the likeliest.
            siblings.sort_by_key(|sibling| sibling.stat.modified < modified);
            io::Result::Ok(siblings)
        };
        let siblings = candidates(&self.real_path, files)?;
        if let Some(copy) = longest_copy(wanted, &siblings, env, files)? {
            return Ok(Some(FoundCopy::Whole(copy)));
        }
        for log in if in_subfolders { files.folders.in_subfolders(&self.real_path)? } else { Vec::new() } {
            if let Some(copy) = longest_copy(wanted, &candidates(&log, files)?, env, files)? {
                return Ok(Some(FoundCopy::Whole(copy)));
            }
        }
        for sibling in &siblings {
            let Ok(opened) = open_sibling(sibling, env, files)? else { continue };
            if wanted.head.is_head_of(&*opened.file)? && Mark::take(&*opened.file, wanted.mark.offset)?.is_none() {
                return Ok(opened.end()?.map(|end| FoundCopy::Short(opened, end)));
            }
        }
        Ok(None)
    }
}
