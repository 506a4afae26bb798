//! Records where a write began, and finds that file again after a crash, even if it has been rotated since.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::disk::{self, Access, folder_of};

/// The resume point of a chunk. It is stored, so a field may be added but not changed.
#[derive(Deserialize, Serialize)]
pub struct WriteStart {
    #[serde(with = "serde_bytes")]
    path: Vec<u8>,
    inode: u64,
    pub offset: u64,
    /// Distinguishes the file from a later one that reuses its inode.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    created: Option<SystemTime>,
}

impl WriteStart {
    pub fn at_end_of(path: &Path, file: &Metadata) -> Self {
        let path = path.as_os_str().as_bytes().into();
        let created = file.created().ok().filter(|&time| time >= SystemTime::UNIX_EPOCH);
        Self { path, inode: file.ino(), offset: file.len(), created }
    }

    /// Opens the file to read and append, and returns its current path too. `None` if it is gone or has been truncated.
    pub fn reopen(&self) -> io::Result<Option<(PathBuf, File)>> {
        let path = Path::new(OsStr::from_bytes(&self.path));
        let is_in_place = match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => false,
            found => found?.ino() == self.inode,
        };
        let Some(path) = is_in_place.then(|| path.to_owned()).or_else(|| self.renamed(path)) else { return Ok(None) };
        let file = disk::append(&path, Access::Update)?;
        let metadata = file.metadata()?;
        Ok((metadata.ino() == self.inode && metadata.len() >= self.offset).then_some((path, file)))
    }

    /// Searches the file's folder and its direct subfolders for its new name. Skips a file that ends before the write.
    fn renamed(&self, old: &Path) -> Option<PathBuf> {
        let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        let subfolders = entries(folder_of(old)).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let mut candidates = entries(folder_of(old)).chain(subfolders.flat_map(|folder| entries(&folder.path())));
        let found = candidates.find(|entry| {
            let Ok(file) = entry.metadata() else { return false };
            let is_named_alike = || entry.path().file_prefix() == old.file_prefix();
            file.is_file()
                && file.ino() == self.inode
                && file.len() > self.offset
                && self.created.map_or_else(is_named_alike, |created| file.created().ok() == Some(created))
        });
        found.map(|entry| entry.path())
    }
}
