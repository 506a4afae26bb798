//! Keeps track of which files make up the history of one path, however they are renamed, copied or compressed.

mod locate;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::context::{Context, FileId};
use super::copies::{Opened, drop_copies, first_held_by, open_again, open_sibling, report_unreadable};
use super::generation::{Generation, Role};
use super::gzip::Gunzipped;
use super::paths::is_absent;
use super::position::{Digest, Mark, Position, WINDOW};
use super::siblings::{Sibling, is_compressed, is_unreadable, possible_originals, unless_hidden};
use crate::disk::{self, Access, File, Kind, Stat};
use crate::metrics::{self, Count, warn_throttled};

/// Some tools keep only the seconds of a file's time when they compress it.
const TIME_ROUNDING: Duration = Duration::from_secs(2);
/// How long before it takes a log's name a file may have been made.
const PREPARATION: Duration = Duration::from_secs(60);
/// A file with a rotated name that is younger than the first and changed within the second may be a copy in the making.
const COPYING: (Duration, Duration) = (Duration::from_secs(30), Duration::from_secs(2));

/// Where to start in a file of which nothing is known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Head,
    /// At the head, once the file cannot be the copy of a log that is about to be truncated.
    HeadUnlessCopy,
    End,
}

pub struct Lineage {
    pub path: PathBuf,
    /// Oldest first. Only the last can be current.
    pub generations: Vec<Generation>,
    /// The path had time directives, which now give another.
    pub is_expired: bool,
    /// The path without symbolic links, beside which its rotated files lie.
    real_path: PathBuf,
    /// Every generation that last changed before this time is known. It goes back when the log's time does.
    horizon: Option<SystemTime>,
    /// Missed generations have been looked for since the path last led to a file.
    has_searched: bool,
    /// The path has led to a file that could not be taken in, and that may have been rotated since.
    has_seen_newcomer: bool,
    /// When the folder had last changed at the last search that found the path vacant.
    searched_folder: Option<SystemTime>,
    /// Where the last retired generation ended.
    previous: Option<Position>,
}

impl Lineage {
    pub fn new(path: PathBuf, saved: &[Position], context: &mut Context) -> Self {
        let generations = saved.iter().map(|&position| Generation::new(position, &path, context)).collect();
        let horizon = saved.iter().filter_map(|position| position.modified).max();
        let real_path = path.clone();
        Self {
            path,
            generations,
            is_expired: false,
            real_path,
            horizon,
            has_searched: false,
            has_seen_newcomer: false,
            searched_folder: None,
            previous: None,
        }
    }

    pub fn current(&self) -> Option<&Generation> {
        self.generations.last().filter(|last| last.role == Role::Current)
    }

    /// Whether the newest generation may be read only just after a check.
    pub fn needs_check(&self) -> bool {
        !self.has_searched && self.generations.last().is_some_and(Generation::is_vague)
    }

    /// Whether no rotation is under way.
    pub fn is_steady(&self) -> bool {
        self.current().is_some() && self.generations.iter().rev().skip(1).all(|older| older.is_finished)
    }

    pub fn positions(&self) -> impl Iterator<Item = Position> {
        self.generations.iter().enumerate().map(|(index, generation)| {
            let position = generation.position(generation.settled);
            let horizon = self.horizon.filter(|_| index + 1 == self.generations.len());
            Position { modified: position.modified.max(horizon), ..position }
        })
    }

    /// Compares what the path leads to with the generations.
    pub fn check(&mut self, start: Start, context: &mut Context) -> io::Result<()> {
        self.restore(context)?;
        // What comes after the start is not part of the job.
        if context.settings.is_once && start == Start::HeadUnlessCopy {
            return Ok(());
        }
        let stat = match context.disk.stat(&self.path) {
            Err(error) if is_absent(&error) => None,
            stat => Some(stat?).filter(|stat| stat.kind == Kind::File && !self.is_expired),
        };
        if let Some(stat) = &stat
            && let Some(index) = self.generations.iter().position(|known| known.id == FileId::of(stat))
            && self.confirm(index, stat, context)?
        {
            return Ok(());
        }
        if let Some(last) = self.generations.last_mut().filter(|last| last.role == Role::Current) {
            metrics::count(Count::Rotated, 1);
            tracing::info!("detected rotation of {}", self.path.display());
            (last.role, last.active_at, last.is_at_end) = (Role::Rotated, context.now.uptime, false);
        }
        // It is opened first, so that the search finds all that came before it.
        let newcomer = stat.map_or(Ok(None), |_| self.open_newcomer(start, context));
        let is_there = !matches!(newcomer, Ok(None));
        // While the path is vacant, a file may come and go between two checks.
        let folder =
            stat.map_or_else(|| unless_hidden(context.disk.stat(disk::folder_of(&self.real_path))), |_| Ok(None))?;
        let folder = folder.map(|folder| folder.modified);
        self.has_seen_newcomer |= is_there || std::mem::replace(&mut self.searched_folder, folder) != folder;
        let newcomer = match newcomer {
            // A search without it would take its copy for a generation. Only a forbidden file is not waited for.
            Err(error) if error.kind() != io::ErrorKind::PermissionDenied => return Err(error),
            newcomer => newcomer,
        };
        if !self.has_searched || matches!(newcomer, Ok(Some(_))) || (self.has_seen_newcomer && !is_there) {
            let current = newcomer.as_ref().ok().and_then(Option::as_ref).map(|opened| &*opened.file);
            self.add_missed(self.generations.len(), current, context)?;
            (self.has_searched, self.has_seen_newcomer) = (true, is_there);
        }
        newcomer?.map_or(Ok(()), |opened| self.adopt(opened, start, context))
    }

    /// Whether the file at the path, which has a generation's inode, still has its content. If so it is current.
    fn confirm(&mut self, index: usize, stat: &Stat, context: &mut Context) -> io::Result<bool> {
        let generation = &mut self.generations[index];
        let was_current = generation.role == Role::Current;
        if was_current && (stat.length, Some(stat.modified)) == (generation.length, generation.modified) {
            return Ok(true);
        }
        let file = match generation.file() {
            Some(file) => file,
            None => open_again(&self.path, stat, context)?,
        };
        if !generation.position(generation.read).is_in(&*file)? {
            self.displace(index, context)?;
            return Ok(false);
        }
        let head = if generation.head.length < WINDOW { Digest::of_head(&*file)? } else { generation.head };
        let is_vague = generation.is_vague();
        let has_gone_back = self.horizon.is_some_and(|horizon| is_ahead(horizon, stat.modified.max(context.now.wall)));
        self.generations[index..].rotate_left(1);
        if is_vague
            && Some(stat.modified) > self.horizon
            && Some(context.disk.stat(disk::folder_of(&self.real_path))?.modified) >= self.horizon
        {
            self.add_missed(self.generations.len() - 1, Some(&*file), context)?;
        }
        let last = self.generations.len() - 1;
        let generation = &mut self.generations[last];
        if stat.length < generation.examined {
            generation.examined = generation.read.offset;
        }
        context.has_moved |= head != generation.head || !was_current;
        context.claim(stat, generation.serial, head);
        generation.handle.get_or_insert_with(|| context.descriptors.hold(file));
        (generation.head, generation.length, generation.modified) = (head, stat.length, Some(stat.modified));
        (generation.role, generation.is_at_end, generation.is_finished) = (Role::Current, false, false);
        self.horizon = self.horizon.filter(|_| !has_gone_back).max(Some(stat.modified));
        (self.has_searched, context.has_moved) = (false, context.has_moved || has_gone_back);
        Ok(true)
    }

    fn open_newcomer(&self, start: Start, context: &mut Context) -> io::Result<Option<Opened>> {
        let file = match context.disk.open(&self.path, Access::Read) {
            Err(error) if is_absent(&error) => return Ok(None),
            file => file?,
        };
        let stat = file.stat()?;
        if stat.kind != Kind::File {
            return Ok(None);
        }
        let is_packed = is_compressed(&self.path) && Digest::of(b"\x1f\x8b").is_head_of(&*file)?;
        let file = if is_packed && context.settings.is_once {
            Arc::new(Gunzipped::new(file, self.path.clone()))
        } else {
            file
        };
        if context.is_claimed(&stat, &*file)? {
            return Ok(None);
        }
        if is_unreadable(&self.path) && context.settings.is_once {
            return Err(io::Error::new(io::ErrorKind::Unsupported, "only gzip can be unpacked"));
        }
        if is_packed && !context.settings.is_once {
            warn_throttled!((); "{} is compressed, and is not followed; add it to exclude_path", self.path.display());
            return Ok(None);
        }
        if start == Start::HeadUnlessCopy
            && !context.parked.contains_key(&stat.inode)
            && stat.created.is_some_and(|created| context.now.distance_to(created) < COPYING.0)
            && context.now.distance_to(stat.modified) < COPYING.1
            && possible_originals(&self.path).any(|original| context.followed.contains(&original))
        {
            context.wants_scan = true;
            return Ok(None);
        }
        Ok(Some(Opened { path: self.path.clone(), file, stat }))
    }

    fn adopt(&mut self, opened: Opened, start: Start, context: &mut Context) -> io::Result<()> {
        let file = &*opened.file;
        let parked = context.parked.get(&opened.stat.inode).map(|parked| parked.position);
        let resumed = match parked {
            Some(position) if position.is_in(file)? => Some(position.mark.offset),
            _ => None,
        };
        let end = (start == Start::End).then(|| context.settings.encoding.aligned(opened.stat.length));
        let mark = Mark::take(file, resumed.or(end).unwrap_or(0))?.unwrap_or_default();
        let mut generation = generation_of(&opened, mark, context)?;
        if generation.role != Role::Sealed || !context.settings.is_once {
            generation.role = Role::Current;
        }
        context.parked.remove(&opened.stat.inode);
        metrics::count(Count::Opened, 1);
        tracing::info!("following tail of {}", self.path.display());
        self.real_path = context.disk.resolve(&self.path).unwrap_or(opened.path);
        (self.horizon, self.has_searched) = (self.horizon.max(generation.modified), false);
        self.generations.push(generation);
        Ok(())
    }

    /// Takes in the generations that came and went unseen, placing them at `index`.
    fn add_missed(&mut self, mut index: usize, current: Option<&dyn File>, context: &mut Context) -> io::Result<()> {
        // A known file may have become a copy, which must not pass for a generation of its own.
        for older in 0..index {
            let generation = &self.generations[older];
            let is_in_place = match (generation.role, generation.file()) {
                (Role::Lost, _) | (Role::Sealed, Some(_)) => true,
                (_, Some(file)) => generation.position(generation.read).is_in(&*file)?,
                (_, None) => false,
            };
            if !is_in_place {
                self.displace(older, context)?;
            }
            // The horizon is about to pass it, so from now on only its head can lead to a copy of it.
            let generation = &mut self.generations[older];
            if let Some(file) = generation.file().filter(|_| generation.is_vague() && generation.role != Role::Sealed) {
                (generation.head, context.has_moved) = (Digest::of_head(&*file)?, true);
            }
        }
        let Some(horizon) = self.horizon else { return Ok(()) };
        let siblings = self.siblings(context)?;
        let is_known = |sibling: &Sibling| self.generations.iter().any(|g| g.id == FileId::of(&sibling.stat));
        let sibling_of = |known: &Generation| siblings.iter().find(|sibling| known.id == FileId::of(&sibling.stat));
        let mut anchor = self.generations.iter().rev().find_map(sibling_of);
        let mut unknown: Vec<&Sibling> = siblings.iter().filter(|sibling| !is_known(sibling)).collect();
        let known_files: Vec<_> = self.generations[..index].iter().filter_map(Generation::file).collect();
        let mut deleted = Vec::new();
        for known in self.generations.iter().filter(|known| !known.head.is_empty()) {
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
        report_unreadable(&self.path, &unknown, &known_files, horizon);

        let mut missed = Vec::new();
        for sibling in unknown {
            let Some(opened) = open_sibling(sibling, context)? else { continue };
            if current.map_or(Ok(false), |current| opened.is_image_of(current))? {
                continue;
            }
            if let Some(twin) = first_held_by(&deleted, &*opened.file)? {
                // The original is still open, and is read to its end.
                deleted.remove(twin);
                (anchor, newest) = (Some(sibling), newest.max(just_after(&sibling.stat)));
            } else {
                missed.push((sibling, opened));
            }
        }
        missed.retain(|(sibling, _)| {
            sibling.naming.may_follow(anchor.map(|anchor| &anchor.naming))
                && (sibling.stat.modified > horizon || anchor.is_some_and(|old| sibling.is_newer_by_name(old)))
        });
        drop_copies(&mut missed)?;
        for (sibling, opened) in missed {
            // A successor by name is a generation even if it repeats the text of the one before.
            let predecessor = anchor.filter(|old| sibling.is_newer_by_name(old));
            let is_successor = predecessor.is_some_and(|old| old.naming == sibling.naming);
            if (is_successor || !opened.is_start_of_any(&known_files)?)
                && let Some(mark) = self.start_of_missed(&opened, horizon, predecessor.is_some())?
            {
                tracing::info!("reading {}, a generation of {}", opened.path.display(), self.path.display());
                self.generations.insert(index, generation_of(&opened, mark, context)?);
                (index, newest) = (index + 1, newest.max(just_after(&sibling.stat)));
            }
        }
        self.horizon = Some(newest);
        Ok(())
    }

    /// The rotated files beside the log, and in any subfolder where a generation was found. Oldest first.
    fn siblings(&self, context: &mut Context) -> io::Result<Vec<Sibling>> {
        let mut siblings = context.folders.siblings(&self.real_path)?;
        let folder = disk::folder_of(&self.real_path);
        let mut places = self.generations.iter().map(|known| disk::folder_of(&known.location));
        if let Some(archive) =
            places.rfind(|&place| place != disk::folder_of(&self.path) && place.parent() == Some(folder))
        {
            siblings.extend(context.folders.siblings(&archive.join(self.real_path.file_name().unwrap_or_default()))?);
            siblings.sort_by_key(Sibling::age);
        }
        Ok(siblings)
    }

    /// An old generation looks new when it is written to or compressed late. It must not be sent again.
    fn start_of_missed(
        &self,
        opened: &Opened,
        horizon: SystemTime,
        is_newer_by_name: bool,
    ) -> io::Result<Option<Mark>> {
        if let Some(previous) = self.previous.filter(|previous| previous.mark.offset > 0)
            && (previous.inode == opened.stat.inode || is_compressed(&opened.path))
            && previous.is_in(&*opened.file)?
        {
            return Ok(Some(previous.mark));
        }
        // A file that was truncated and then renamed was made long before its lines.
        let is_new = is_newer_by_name || opened.stat.created.is_none_or(|created| created + PREPARATION >= horizon);
        Ok(is_new.then(Mark::default))
    }

    /// Lets go of the generations that are finished and safe. Must follow a check that succeeded.
    pub fn retire(&mut self, context: &mut Context) {
        // A file that has been read once keeps its position, so that it is not read again.
        let may_go = |old: &Generation| !context.settings.is_once || old.role == Role::Lost;
        let is_done =
            |old: &mut Generation| may_go(old) && old.is_finished && old.settled == old.read && old.held.is_empty();
        for generation in Vec::from_iter(self.generations.extract_if(.., is_done)) {
            let position = generation.position(generation.settled);
            let stat = match generation.file() {
                Some(file) => file.stat().ok(),
                None => context.disk.stat(&generation.location).ok().filter(|stat| FileId::of(stat) == generation.id),
            };
            if generation.role == Role::Lost || position.mark.offset < position.length {
                let (offset, cause) = (
                    position.mark.offset,
                    "the file was truncated, moved or removed, and no readable copy goes further",
                );
                context.report_gap(&self.path, offset, position.length.saturating_sub(offset), cause);
            } else if stat.is_none_or(|stat| stat.links > 0) {
                context.park(&self.path, position);
            }
            metrics::count(Count::Closed, 1);
            context.release(generation.id, generation.serial);
            self.horizon = self.horizon.max(stat.as_ref().map(just_after));
            (self.previous, context.has_moved) = (Some(position), true);
        }
    }
}

fn generation_of(opened: &Opened, mark: Mark, context: &mut Context) -> io::Result<Generation> {
    let Opened { path, file, stat } = opened;
    let head = Digest::of_head(&**file)?;
    let is_packed = is_compressed(path);
    let length = if is_packed { mark.offset } else { stat.length };
    let position = Position { inode: stat.inode, head, mark, length, modified: Some(stat.modified) };
    let mut generation = Generation::new(position, path, context);
    (generation.id, generation.role) = (FileId::of(stat), if is_packed { Role::Sealed } else { Role::Rotated });
    generation.handle = Some(context.descriptors.hold(Arc::clone(file)));
    context.claim(stat, generation.serial, head);
    context.has_moved = true;
    Ok(generation)
}

/// The earliest horizon that leaves a file behind.
fn just_after(stat: &Stat) -> SystemTime {
    stat.modified + Duration::from_nanos(1)
}

/// Whether `time` is later than `other` by more than rounding explains.
fn is_ahead(time: SystemTime, other: SystemTime) -> bool {
    time.duration_since(other).is_ok_and(|lead| lead > TIME_ROUNDING)
}
