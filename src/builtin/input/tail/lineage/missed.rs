//! Finds the generations that came and went between two looks at a path.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, SystemTime};

use super::{Lineage, is_ahead, just_after};
use crate::builtin::input::tail::context::{Context, FileId};
use crate::builtin::input::tail::discovery::siblings::{self, Sibling};
use crate::builtin::input::tail::lineage::copies::{drop_copies, first_held_by, open_sibling};
use crate::builtin::input::tail::lineage::generation::{Generation, Role};
use crate::builtin::input::tail::positions::position::{Digest, Mark, WINDOW};
use crate::disk::{self, File, Stat};

/// How long before it takes a log's name a file may have been made.
const PREPARATION: Duration = Duration::from_secs(60);

impl Lineage {
    /// Whether the path is vacant, with rotated files beside it that are numbered from 1.
    pub(super) fn has_numbered_files(&self, at_path: Option<Stat>, context: &mut Context) -> io::Result<bool> {
        if at_path.is_some() || self.horizon.is_none() {
            return Ok(false);
        }
        let siblings = self.siblings(context)?;
        Ok(siblings.iter().any(|sibling| sibling.naming.is_counter()) && !siblings.iter().any(Sibling::is_number_zero))
    }

    /// Makes sure that a generation that is no longer current is where it is thought to be. It may have become a copy,
    /// which must not pass for a generation of its own.
    pub(super) fn relocate(&mut self, index: usize, context: &mut Context) -> io::Result<()> {
        let generation = &self.generations[index];
        let is_in_place = match (generation.role, generation.file()) {
            (Role::Lost, _) | (Role::Sealed, Some(_)) => true,
            (_, Some(file)) => generation.position(generation.read).is_in(&*file)?,
            (_, None) => false,
        };
        if !is_in_place {
            self.displace(index, context)?;
        }
        // The horizon is about to pass it, so from now on only its head can lead to a copy of it.
        let generation = &mut self.generations[index];
        if let Some(file) = generation.file().filter(|_| generation.is_vague() && generation.role != Role::Sealed) {
            generation.set_head(Digest::of_head(&*file)?);
            context.has_moved = true;
        }
        Ok(())
    }

    /// Places them at `index`.
    pub(super) fn add_missed(
        &mut self,
        mut index: usize,
        current: Option<&dyn File>,
        context: &mut Context,
    ) -> io::Result<()> {
        for older in 0..index {
            self.relocate(older, context)?;
            if older + 1 < index {
                spare_descriptor(&mut self.generations[older], context);
            }
        }
        index += self.review(context)?;
        let Some(horizon) = self.horizon else { return Ok(()) };
        let siblings = self.siblings(context)?;
        let mut by_id: HashMap<FileId, &Sibling> = siblings.iter().map(|s| (FileId::of(&s.stat), s)).collect();
        let known = Vec::from_iter(self.generations.iter().filter_map(|known| by_id.remove(&known.id)));
        let mut anchor = known.last().copied();
        self.past.iter().for_each(|remembered| _ = by_id.remove(&remembered.id));
        let mut unknown =
            Vec::from_iter(siblings.iter().filter(|sibling| by_id.contains_key(&FileId::of(&sibling.stat))));
        let known_files: Vec<_> = self.generations[..index].iter().filter_map(Generation::file).collect();
        let mut deleted = Vec::new();
        for known in self.generations.iter().filter(|known| !known.head.is_empty() && !known.is_replaced) {
            deleted.extend(known.is_deleted()?.then(|| known.position(known.read)));
        }

        // Times in the future say nothing about order, so there the names decide.
        let written = current.map(File::stat).transpose()?.map(|stat| stat.modified);
        let is_future = |time| written.is_some_and(|written| is_ahead(time, written.max(context.now.wall)));
        let goes_by_name = is_future(horizon);
        unknown.retain(|sibling| match anchor {
            _ if !goes_by_name && !is_future(sibling.stat.modified) => sibling.stat.modified >= horizon,
            Some(anchor) => anchor.naming == sibling.naming && sibling.is_newer_by_name(anchor),
            None => !goes_by_name,
        });
        let (mut newest, horizon) = match written.filter(|_| goes_by_name) {
            Some(written) => (written, SystemTime::UNIX_EPOCH),
            None => (horizon, horizon),
        };

        let mut missed = Vec::new();
        for sibling in unknown {
            let Some(opened) = open_sibling(sibling, context)? else {
                if sibling.stat.modified > horizon && sibling.naming.may_follow(anchor.map(|anchor| &anchor.naming)) {
                    self.remember_if_forbidden(sibling, context);
                }
                continue;
            };
            if current.map_or(Ok(false), |current| opened.is_image_of(current))? {
                continue;
            }
            if let Some(twin) = first_held_by(&deleted, &*opened.file)? {
                // The original is still open, and is read to its end.
                deleted.remove(twin);
                (anchor, newest) = (Some(sibling), newest.max(just_after(&sibling.stat)));
            } else {
                let mut start = vec![0; WINDOW];
                let length = opened.file.read_at(&mut start, 0)?;
                start.truncate(length);
                missed.push((sibling, start));
            }
        }
        missed.retain(|(sibling, _)| {
            sibling.naming.may_follow(anchor.map(|anchor| &anchor.naming))
                && (sibling.stat.modified > horizon || anchor.is_some_and(|old| sibling.is_newer_by_name(old)))
        });
        drop_copies(&mut missed, context)?;
        for (sibling, _) in missed {
            let predecessor = anchor.filter(|old| sibling.is_newer_by_name(old));
            // An old file looks new when it is written to late. One that was truncated and then renamed was made long
            // before its lines.
            let is_new = predecessor.is_some() || sibling.stat.created.is_none_or(|made| made + PREPARATION >= horizon);
            let Some(opened) = open_sibling(sibling, context)?.filter(|_| is_new) else { continue };
            // A successor by name is a generation even if it repeats the text of the one before.
            let is_successor = predecessor.is_some_and(|old| old.naming == sibling.naming);
            if is_successor || !opened.is_start_of_any(&known_files)? {
                tracing::info!("reading {}, a generation of {}", opened.path.display(), self.path.display());
                let mut generation = Generation::of(&opened, Mark::default(), context)?;
                if opened.stat.length > 0
                    && context.now.distance_to(opened.stat.modified) > context.settings.rotate_wait
                {
                    generation.role = Role::Sealed;
                }
                spare_descriptor(&mut generation, context);
                self.generations.insert(index, generation);
                (index, newest) = (index + 1, newest.max(just_after(&sibling.stat)));
            }
        }
        self.horizon = Some(newest);
        Ok(())
    }

    /// The rotated files beside the log, and in any subfolder where a generation was found. Oldest first.
    pub(super) fn siblings(&self, context: &mut Context) -> io::Result<Vec<Sibling>> {
        let mut siblings = context.folders.siblings(&self.real_path)?;
        let folder = disk::folder_of(&self.real_path);
        let locations =
            self.past.iter().map(|old| &old.location).chain(self.generations.iter().map(|known| &known.location));
        let is_archive =
            |place: &&std::path::Path| *place != disk::folder_of(&self.path) && place.parent() == Some(folder);
        if let Some(archive) = locations.map(|location| disk::folder_of(location)).rfind(is_archive) {
            siblings.extend(context.folders.siblings(&archive.join(self.real_path.file_name().unwrap_or_default()))?);
            siblings::sort(&mut siblings);
        }
        Ok(siblings)
    }
}

/// There may be more generations than descriptors. One that is closed is found again when its turn comes.
pub(super) fn spare_descriptor(generation: &mut Generation, context: &Context) {
    let is_cheap = !generation.is_compressed || generation.examined == 0;
    if context.descriptors.are_scarce() && is_cheap && generation.is_deleted().is_ok_and(|is_deleted| !is_deleted) {
        generation.handle = None;
    }
}
