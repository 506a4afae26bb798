//! Opens rotated files, and tells by their content which are copies of which.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::context::{Context, FileId};
use super::gzip::Gunzipped;
use super::paths::is_absent;
use super::position::{Digest, Mark, Position};
use super::siblings::{Sibling, is_compressed, is_unreadable, unless_hidden};
use crate::disk::{Access, File, Reader, Stat};
use crate::metrics::warn_throttled;

pub struct Opened {
    pub path: PathBuf,
    pub file: Arc<dyn File>,
    pub stat: Stat,
}

impl Opened {
    /// Whether `other` starts with all of this file's text.
    pub fn is_start_of(&self, other: &dyn File) -> io::Result<bool> {
        if !Digest::of_head(&*self.file)?.is_head_of(other)? {
            return Ok(false);
        }
        let length = match is_compressed(&self.path) {
            true => io::copy(&mut Reader::new(Arc::clone(&self.file), 0), &mut io::sink())?,
            false => self.stat.length,
        };
        Mark::take(&*self.file, length)?.map_or(Ok(false), |end| end.is_in(other))
    }

    /// Whether it is the current file under a new name, or a copy of it that no truncation has followed yet.
    pub fn is_image_of(&self, current: &dyn File) -> io::Result<bool> {
        // An empty file that is older than the current one is no copy of it, and its writer may still have it open.
        let is_forerunner = self.stat.length == 0 && self.stat.created < current.stat()?.created;
        Ok(!is_forerunner && !is_compressed(&self.path) && self.is_start_of(current)?)
    }

    /// An empty file counts as no copy.
    pub fn is_start_of_any<'a>(&self, others: impl IntoIterator<Item = &'a Arc<dyn File>>) -> io::Result<bool> {
        for other in others {
            if self.stat.length > 0 && self.is_start_of(&**other)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The copy that holds `wanted` and goes furthest. Files of one naming are generations, even if they start alike, so
/// of those the first counts.
pub fn fullest_copy(wanted: &Position, siblings: &[Sibling], context: &Context) -> io::Result<Option<Opened>> {
    let mut best: Option<(&Sibling, Opened)> = None;
    for sibling in siblings {
        if best.as_ref().is_some_and(|(rival, _)| rival.naming == sibling.naming) {
            continue;
        }
        let Some(opened) = open_sibling(sibling, context)? else { continue };
        let is_better = wanted.is_in(&*opened.file)?
            && match &best {
                Some((rival, copy)) => {
                    copy.is_start_of(&*opened.file)?
                        && !(rival.naming.is_counter() && opened.is_start_of(&*copy.file)?)
                }
                None => true,
            };
        if is_better {
            best = Some((sibling, opened));
        }
    }
    Ok(best.map(|(_, opened)| opened))
}

/// Names the files in a foreign format that changed after all that can be read.
pub fn report_unreadable(log: &Path, siblings: &[&Sibling], known: &[Arc<dyn File>], horizon: SystemTime) {
    let known_until = known.iter().filter_map(|file| Some(file.stat().ok()?.modified)).fold(horizon, Ord::max);
    for Sibling { path, .. } in siblings.iter().filter(|s| is_unreadable(&s.path) && s.stat.modified > known_until) {
        let (path, log) = (path.display(), log.display());
        tracing::warn!("{path} may hold lines of {log} that were not sent: only gzip can be unpacked");
    }
}

/// Takes out each file whose text another has too, under another naming.
pub fn drop_copies(files: &mut Vec<(&Sibling, Opened)>) -> io::Result<()> {
    for index in (0..files.len()).rev() {
        let (sibling, opened) = &files[index];
        let others = files.iter().filter(|(other, _)| other.naming != sibling.naming);
        if opened.is_start_of_any(others.map(|(_, other)| &other.file))? {
            files.remove(index);
        }
    }
    Ok(())
}

pub fn first_held_by(positions: &[Position], file: &dyn File) -> io::Result<Option<usize>> {
    for (index, position) in positions.iter().enumerate() {
        if position.is_in(file)? {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

fn moved() -> io::Error {
    io::Error::new(io::ErrorKind::Interrupted, "it was rotated while it was being opened")
}

pub fn open_plain(path: &Path, context: &Context) -> io::Result<Opened> {
    let file =
        context.disk.open(path, Access::Read).map_err(|error| if is_absent(&error) { moved() } else { error })?;
    Ok(Opened { path: path.into(), stat: file.stat()?, file })
}

/// Opens the file that was just seen at `path`.
pub fn open_again(path: &Path, seen: &Stat, context: &Context) -> io::Result<Arc<dyn File>> {
    let opened = open_plain(path, context)?;
    if FileId::of(&opened.stat) == FileId::of(seen) { Ok(opened.file) } else { Err(moved()) }
}

/// `None` if it is forbidden or unreadable, which must not hold up the generations after it.
pub fn open_rotated(path: &Path, context: &Context) -> io::Result<Option<Opened>> {
    if is_unreadable(path) {
        return Ok(None);
    }
    let Some(opened) = unless_hidden(open_plain(path, context))? else {
        warn_throttled!(path; "the rotated file {} is passed over: permission denied", path.display());
        return Ok(None);
    };
    let file = if is_compressed(path) { Arc::new(Gunzipped::new(opened.file, path.into())) } else { opened.file };
    Ok(Some(Opened { file, ..opened }))
}

/// `None` also if a generation already reads it.
pub fn open_sibling(sibling: &Sibling, context: &Context) -> io::Result<Option<Opened>> {
    match open_rotated(&sibling.path, context)? {
        Some(opened) if FileId::of(&opened.stat) != FileId::of(&sibling.stat) => Err(moved()),
        Some(opened) if !context.is_claimed(&opened.stat, &*opened.file)? => Ok(Some(opened)),
        _ => Ok(None),
    }
}
