//! Opens rotated files, and compares their content to find out which are copies of which.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::compressed::{Compression, Decompressed, SUPPORTED};
use super::file_table::{FileId, FileTable};
use crate::builtin::input::tail::discovery::{Sibling, has_compressed_name};
use crate::builtin::input::tail::env::TailEnv;
use crate::builtin::input::tail::positions::{Digest, Mark, Position};
use crate::builtin::input::tail::problems::{if_accessible, is_absent};
use crate::disk::{Access, File, Reader, Stat};
use crate::metrics::warn_throttled;

pub struct OpenedFile {
    pub path: PathBuf,
    pub file: Arc<dyn File>,
    pub stat: Stat,
    /// `file` gives the decompressed text, while `stat` describes the compressed file.
    pub is_compressed: bool,
}

impl OpenedFile {
    pub fn decompressed(self, format: Compression) -> Self {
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

    /// Whether this is the current file under a new name, or a copy of the current file as it is now.
    pub fn is_snapshot_of(&self, current: &dyn File) -> io::Result<bool> {
        // An empty file that is older than the current one is not a copy of it, and its writer may still have it open.
        let is_older_and_empty = self.stat.length == 0 && self.stat.created < current.stat()?.created;
        Ok(!is_older_and_empty && !self.is_compressed && self.is_start_of(current)?)
    }

    /// Whether any of `others` starts with all of this file's text. Always false for an empty file.
    pub fn is_start_of_any<'a>(&self, others: impl IntoIterator<Item = &'a Arc<dyn File>>) -> io::Result<bool> {
        for other in others {
            if self.stat.length > 0 && self.is_start_of(&**other)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The longest copy that contains `wanted`. Files with the same naming are separate generations even if they start
/// alike, so only the first match of each naming counts.
pub fn longest_copy(
    wanted: &Position,
    siblings: &[Sibling],
    env: &TailEnv,
    files: &FileTable,
) -> io::Result<Option<OpenedFile>> {
    let mut best: Option<(&Sibling, OpenedFile)> = None;
    for sibling in siblings {
        if best.as_ref().is_some_and(|(other, _)| other.naming == sibling.naming) {
            continue;
        }
        let Ok(opened) = open_sibling(sibling, env, files)? else { continue };
        let is_better = wanted.is_in(&*opened.file)?
            && match &best {
                Some((other, copy)) => {
                    copy.is_start_of(&*opened.file)?
                        && !(other.naming.is_counter() && opened.is_start_of(&*copy.file)?)
                }
                None => true,
            };
        if is_better {
            best = Some((sibling, opened));
        }
    }
    Ok(best.map(|(_, opened)| opened))
}

/// Removes each file whose text is also in a file with another naming. The candidates come with their first bytes, so
/// that only two files are open at a time.
pub fn drop_copies(candidates: &mut Vec<(&Sibling, Vec<u8>)>, env: &TailEnv, files: &FileTable) -> io::Result<()> {
    for index in (0..candidates.len()).rev() {
        let (sibling, start) = &candidates[index];
        let others =
            candidates.iter().filter(|(other, text)| other.naming != sibling.naming && text.starts_with(start));
        for other in Vec::from_iter(others.map(|(other, _)| *other)) {
            if let (Ok(opened), Ok(other)) = (open_sibling(sibling, env, files)?, open_sibling(other, env, files)?)
                && opened.is_start_of_any([&other.file])?
            {
                candidates.remove(index);
                break;
            }
        }
    }
    Ok(())
}

pub fn first_position_in(positions: &[Position], file: &dyn File) -> io::Result<Option<usize>> {
    for (index, position) in positions.iter().enumerate() {
        if position.is_in(file)? {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

fn rotated_meanwhile() -> io::Error {
    io::Error::new(io::ErrorKind::Interrupted, "it was rotated while it was being opened")
}

pub fn open_plain(path: &Path, env: &TailEnv) -> io::Result<OpenedFile> {
    let opened = env.disk.open(path, Access::Read);
    let file = opened.map_err(|error| if is_absent(&error) { rotated_meanwhile() } else { error })?;
    Ok(OpenedFile { path: path.into(), stat: file.stat()?, file, is_compressed: false })
}

/// Opens the file that was just seen at `path`.
pub fn open_again(path: &Path, seen: &Stat, env: &TailEnv) -> io::Result<Arc<dyn File>> {
    let opened = open_plain(path, env)?;
    if FileId::of(&opened.stat) == FileId::of(seen) { Ok(opened.file) } else { Err(rotated_meanwhile()) }
}

/// Whether opening the file currently fails with a permission error.
pub fn is_forbidden(path: &Path, env: &TailEnv) -> bool {
    env.disk.open(path, Access::Read).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

/// Why a rotated file is not read. Unlike an I/O error, this must not hold up the later generations.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Skipped {
    Forbidden,
    UnsupportedCompression,
    /// A generation already reads the file.
    Claimed,
}

/// Opens a file that may be compressed. It logs nothing, since a skipped file need not have unread lines.
pub fn open_quietly(path: &Path, env: &TailEnv) -> io::Result<Result<OpenedFile, Skipped>> {
    let Some(opened) = if_accessible(open_plain(path, env))? else { return Ok(Err(Skipped::Forbidden)) };
    // A file with a compressed name whose first bytes are destroyed is reported as damaged.
    let by_name = (has_compressed_name(path) && opened.stat.length > 0).then_some(Compression::Gzip);
    Ok(match Compression::of_file(&*opened.file)?.or(by_name) {
        None => Ok(opened),
        Some(Compression::Unsupported) => Err(Skipped::UnsupportedCompression),
        Some(format) => Ok(opened.decompressed(format)),
    })
}

/// Opens a file that may be compressed, and warns if it has to be skipped.
pub fn open_rotated(path: &Path, env: &TailEnv) -> io::Result<Result<OpenedFile, Skipped>> {
    Ok(open_quietly(path, env)?.inspect_err(|&why| {
        if why == Skipped::Forbidden {
            warn_throttled!(path; "the rotated file {} is not read: permission denied", path.display());
        } else {
            warn_throttled!(path; "the rotated file {} may hold lines that were not sent: {SUPPORTED}", path.display());
        }
    }))
}

/// Like `open_rotated`, but also skips a file that a generation already reads.
pub fn open_sibling(sibling: &Sibling, env: &TailEnv, files: &FileTable) -> io::Result<Result<OpenedFile, Skipped>> {
    match open_rotated(&sibling.path, env)? {
        Ok(opened) if FileId::of(&opened.stat) != FileId::of(&sibling.stat) => Err(rotated_meanwhile()),
        Ok(opened) if files.is_claimed(&opened.stat, &*opened.file)? => Ok(Err(Skipped::Claimed)),
        result => Ok(result),
    }
}
