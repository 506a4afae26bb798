//! Finds missed generations: files that had a log's path and were rotated between two checks.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, SystemTime};

use super::copies::{Skipped, drop_copies, first_position_in, open_sibling};
use super::file_table::{FileId, FileTable};
use super::generation::{Generation, GenerationState};
use super::state::{Lineage, is_clearly_later, just_after};
use crate::builtin::input::tail::discovery::Sibling;
use crate::builtin::input::tail::env::TailEnv;
use crate::builtin::input::tail::positions::{Digest, Mark, WINDOW};
use crate::builtin::input::tail::problems::Problems;
use crate::disk::{File, Stat};

/// The maximum time between a file's creation and its rename to the log's path.
const MAX_AGE_AT_RENAME: Duration = Duration::from_secs(60);

impl Lineage {
    /// Whether no file has the path, but there are rotated files beside it that are numbered from 1.
    pub(super) fn has_numbered_files(&self, at_path: Option<Stat>, files: &mut FileTable) -> io::Result<bool> {
        if at_path.is_some() || self.known_until.is_none() {
            return Ok(false);
        }
        let siblings = self.siblings(files)?;
        Ok(siblings.iter().any(|sibling| sibling.naming.is_counter()) && !siblings.iter().any(Sibling::is_number_zero))
    }

    /// Confirms where the file of a rotated generation is. Its content may now be in a copy, which must not be mistaken
    /// for a missed generation.
    pub(super) fn relocate(&mut self, index: usize, env: &TailEnv, files: &mut FileTable) -> io::Result<()> {
        let generation = &self.generations[index];
        let is_in_place = match (generation.state, generation.file()) {
            (GenerationState::Lost, _) | (GenerationState::Archived, Some(_)) => true,
            (_, Some(file)) => generation.position(generation.read).is_in(&*file)?,
            (_, None) => false,
        };
        if !is_in_place {
            self.handle_changed_content(index, env, files)?;
        }
        // `known_until` is about to pass this file, and from then on only its head can identify a copy of it.
        let generation = &mut self.generations[index];
        if let Some(file) =
            generation.file().filter(|_| generation.is_unidentified() && generation.state != GenerationState::Archived)
        {
            generation.set_head(Digest::of_head(&*file)?);
            files.needs_save = true;
        }
        Ok(())
    }

    /// Searches for missed generations, and inserts them at `index`. `current` is the file at the path.
    pub(super) fn add_missed(
        &mut self,
        mut index: usize,
        current: Option<&dyn File>,
        env: &TailEnv,
        files: &mut FileTable,
        problems: &mut Problems,
    ) -> io::Result<()> {
        for older in 0..index {
            self.relocate(older, env, files)?;
            if older + 1 < index {
                self.generations[older].close_if_scarce(env);
            }
        }
        index += self.review(env, files, problems)?;
        let Some(known_until) = self.known_until else { return Ok(()) };
        let siblings = self.siblings(files)?;
        let mut by_id: HashMap<FileId, &Sibling> = siblings.iter().map(|s| (FileId::of(&s.stat), s)).collect();
        let known = Vec::from_iter(self.generations.iter().filter_map(|known| by_id.remove(&known.id)));
        let mut newest_known = known.last().copied();
        self.remembered.iter().for_each(|remembered| _ = by_id.remove(&remembered.id));
        let substitutes = self.generations.iter().filter_map(|known| known.substitute.as_ref());
        substitutes.for_each(|(copy, _)| by_id.retain(|id, _| id.inode != copy.inode));
        let mut unknown =
            Vec::from_iter(siblings.iter().filter(|sibling| by_id.contains_key(&FileId::of(&sibling.stat))));
        let known_files: Vec<_> = self.generations[..index].iter().filter_map(Generation::file).collect();
        let mut deleted = Vec::new();
        for known in self.generations.iter().filter(|known| !known.head.is_empty() && !known.is_replaced) {
            deleted.extend(known.is_deleted()?.then(|| known.position(known.read)));
        }

        // Modification times in the future say nothing about order, so for those files the names decide.
        let written = current.map(File::stat).transpose()?.map(|stat| stat.modified);
        let is_future = |time| written.is_some_and(|written| is_clearly_later(time, written.max(env.now.wall)));
        let orders_by_name = is_future(known_until);
        unknown.retain(|sibling| match newest_known {
            _ if !orders_by_name && !is_future(sibling.stat.modified) => sibling.stat.modified >= known_until,
            Some(newest_known) => newest_known.naming == sibling.naming && sibling.is_newer_by_name(newest_known),
            None => !orders_by_name,
        });
        let mut latest_time = written.filter(|_| orders_by_name).unwrap_or(known_until);
        let known_until = if orders_by_name { SystemTime::UNIX_EPOCH } else { known_until };

        let mut missed = Vec::new();
        for sibling in unknown {
            let opened = match open_sibling(sibling, env, files)? {
                Ok(opened) => opened,
                Err(Skipped::Forbidden) if sibling.stat.modified > known_until && sibling.may_follow(newest_known) => {
                    self.remember_forbidden(sibling, files, problems);
                    continue;
                }
                Err(_) => continue,
            };
            if current.map_or(Ok(false), |current| opened.is_snapshot_of(current))? {
                continue;
            }
            if let Some(original) = first_position_in(&deleted, &*opened.file)? {
                // The original is still open, and is read to its end.
                deleted.remove(original);
                newest_known = Some(sibling);
                latest_time = latest_time.max(just_after(&sibling.stat));
            } else {
                let mut start = vec![0; WINDOW];
                let length = opened.file.read_at(&mut start, 0)?;
                start.truncate(length);
                missed.push((sibling, start));
            }
        }
        missed.retain(|(sibling, _)| {
            sibling.may_follow(newest_known)
                && (sibling.stat.modified > known_until
                    || newest_known.is_some_and(|old| sibling.is_newer_by_name(old)))
        });
        drop_copies(&mut missed, env, files)?;
        for (sibling, _) in missed {
            let predecessor = newest_known.filter(|old| sibling.is_newer_by_name(old));
            // A late write gives an old file a new time, so its creation time is checked too. A file that was truncated
            // and then renamed was also created long before its lines, but its name shows that it is newer.
            let is_new = predecessor.is_some()
                || sibling.stat.created.is_none_or(|made| made + MAX_AGE_AT_RENAME >= known_until);
            let Some(opened) = open_sibling(sibling, env, files)?.ok().filter(|_| is_new) else { continue };
            // The next file by name is a generation even if it repeats the previous file's text.
            let is_successor = predecessor.is_some_and(|old| old.naming == sibling.naming);
            if is_successor || !opened.is_start_of_any(&known_files)? {
                tracing::info!("reading {}, a generation of {}", opened.path.display(), self.path.display());
                let mut generation = Generation::of(&opened, Mark::default(), env, files)?;
                if opened.stat.length > 0 && env.now.distance_to(opened.stat.modified) > env.params.rotate_wait.0 {
                    generation.state = GenerationState::Archived;
                }
                generation.close_if_scarce(env);
                self.generations.insert(index, generation);
                index += 1;
                latest_time = latest_time.max(just_after(&sibling.stat));
            }
        }
        self.known_until = Some(latest_time);
        Ok(())
    }
}
