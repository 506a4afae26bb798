//! Opens rotated files, and tells by their content which are copies of which.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::builtin::input::tail::context::{Context, FileId};
use crate::builtin::input::tail::discovery::paths::is_absent;
use crate::builtin::input::tail::discovery::siblings::{Sibling, has_compressed_name, unless_hidden};
use crate::builtin::input::tail::lineage::compressed::{Decompressed, Format, SUPPORTED};
use crate::builtin::input::tail::positions::position::{Digest, Mark, Position};
use crate::disk::{Access, File, Reader, Stat};
use crate::metrics::warn_throttled;

pub struct Opened {
    pub path: PathBuf,
    pub file: Arc<dyn File>,
    pub stat: Stat,
    /// `file` gives its text, and `stat` is of the compressed file.
    pub is_compressed: bool,
}

impl Opened {
    pub fn decompressed(self, format: Format) -> Self {
        Self { file: Arc::new(Decompressed::new(self.file, format, self.path.clone())), is_compressed: true, ..self }
    }

    /// The mark at the end of its text.
    pub fn end(&self) -> io::Result<Option<Mark>> {
        let length = match self.is_compressed {
            true => io::copy(&mut Reader::new(Arc::clone(&self.file), 0), &mut io::sink())?,
            false => self.stat.length,
        };
        Mark::take(&*self.file, length)
    }

    /// Whether `other` starts with all of this file's text.
    pub fn is_start_of(&self, other: &dyn File) -> io::Result<bool> {
        if !Digest::of_head(&*self.file)?.is_head_of(other)? {
            return Ok(false);
        }
        self.end()?.map_or(Ok(false), |end| end.is_in(other))
    }

    /// Whether it is the current file under a new name, or a copy of it that no truncation has followed yet.
    pub fn is_image_of(&self, current: &dyn File) -> io::Result<bool> {
        // An empty file that is older than the current one is no copy of it, and its writer may still have it open.
        let is_forerunner = self.stat.length == 0 && self.stat.created < current.stat()?.created;
        Ok(!is_forerunner && !self.is_compressed && self.is_start_of(current)?)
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

/// Takes out each file whose text another has too, under another naming. Each comes with its first bytes, so that only
/// two are open at a time.
pub fn drop_copies(files: &mut Vec<(&Sibling, Vec<u8>)>, context: &Context) -> io::Result<()> {
    for index in (0..files.len()).rev() {
        let (sibling, start) = &files[index];
        let mut is_copy = false;
        for (other, _) in files.iter().filter(|(other, text)| other.naming != sibling.naming && text.starts_with(start))
        {
            if let (Some(opened), Some(other)) = (open_sibling(sibling, context)?, open_sibling(other, context)?) {
                is_copy = opened.is_start_of_any([&other.file])?;
            }
            if is_copy {
                break;
            }
        }
        if is_copy {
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
    Ok(Opened { path: path.into(), stat: file.stat()?, file, is_compressed: false })
}

/// Opens the file that was just seen at `path`.
pub fn open_again(path: &Path, seen: &Stat, context: &Context) -> io::Result<Arc<dyn File>> {
    let opened = open_plain(path, context)?;
    if FileId::of(&opened.stat) == FileId::of(seen) { Ok(opened.file) } else { Err(moved()) }
}

pub fn is_forbidden(path: &Path, context: &Context) -> bool {
    context.disk.open(path, Access::Read).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

/// `None` if it is forbidden or unreadable, which must not hold up the generations after it.
pub fn open_rotated(path: &Path, context: &Context) -> io::Result<Option<Opened>> {
    let Some(opened) = unless_hidden(open_plain(path, context))? else {
        warn_throttled!(path; "the rotated file {} is not read: permission denied", path.display());
        return Ok(None);
    };
    // A file that is named so and has lost its first bytes is reported as damaged.
    let by_name = (has_compressed_name(path) && opened.stat.length > 0).then_some(Format::Gzip);
    Ok(match Format::of_file(&*opened.file)?.or(by_name) {
        None => Some(opened),
        Some(Format::Unsupported) => {
            warn_throttled!(path; "the rotated file {} may hold lines that were not sent: {SUPPORTED}", path.display());
            None
        }
        Some(format) => Some(opened.decompressed(format)),
    })
}

/// `None` also if a generation already reads it.
pub fn open_sibling(sibling: &Sibling, context: &Context) -> io::Result<Option<Opened>> {
    match open_rotated(&sibling.path, context)? {
        Some(opened) if FileId::of(&opened.stat) != FileId::of(&sibling.stat) => Err(moved()),
        Some(opened) if !context.is_claimed(&opened.stat, &*opened.file)? => Ok(Some(opened)),
        _ => Ok(None),
    }
}
