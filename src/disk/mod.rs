//! The file system, as far as positions and buffers use it.
//!
//! The promise that no line is lost rests on the order of these calls. They go through a trait so that tests can put
//! a disk in its place that fails, fills up, and forgets in a crash what was not synced.

mod real;
#[cfg(test)]
mod simulated;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

pub use real::RealDisk;
#[cfg(test)]
pub use simulated::SimulatedDisk;

pub trait Disk: Send + Sync {
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>>;
    /// Follows symbolic links.
    fn stat(&self, path: &Path) -> io::Result<Stat>;
    /// The absolute path, free of symbolic links, of something that exists.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf>;
    /// The names in a folder, in no order.
    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Makes the folder and its parents where they are missing, durably.
    fn create_folder(&self, folder: &Path, mode: u32) -> io::Result<()>;
    /// Makes the files that were created, renamed or removed in the folder stay so after a power cut.
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;

    /// The size of the file system that holds a folder, where that is known.
    fn size(&self, _folder: &Path) -> Option<u64> {
        None
    }

    /// A process besides this one that has the file open for writing, as far as that can be seen.
    fn other_writer(&self, _path: &Path) -> Option<String> {
        None
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        io::Read::read_to_end(&mut Reader::new(self.open(path, Access::Read)?, 0), &mut bytes)?;
        Ok(bytes)
    }

    /// Gives a file new contents, so that after a crash it has either the old or the new.
    fn replace(&self, path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
        let draft = with_suffix(path, ".new");
        let file = self.open(&draft, Access::Create(mode))?;
        file.write_at(bytes, 0)?;
        file.set_length(bytes.len() as u64)?;
        file.sync()?;
        self.rename(&draft, path)?;
        self.sync_folder(folder_of(path))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// Read and write a file that exists.
    Update,
    /// Read and write, and create the file with this mode if it is missing. Never truncates.
    Create(u32),
}

pub trait File: Send + Sync {
    /// Reads fewer bytes than fit only at the end of the file.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    /// Whether the end that a read has met is damage, as in a truncated archive.
    fn is_cut_short(&self) -> bool {
        false
    }
    /// A failure may leave a part written.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn set_length(&self, length: u64) -> io::Result<()>;
    /// Makes the contents stay after a power cut.
    fn sync(&self) -> io::Result<()>;
    fn stat(&self) -> io::Result<Stat>;
    /// Takes an advisory lock that lasts until the file is closed. `false` means that someone else has it.
    fn try_lock(&self) -> io::Result<bool>;
    fn copy_owner_and_mode(&self, from: &Stat) -> io::Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub kind: Kind,
    pub device: u64,
    pub inode: u64,
    pub length: u64,
    /// Zero once the file has been deleted.
    pub links: u64,
    pub modified: SystemTime,
    /// Not every file system records it.
    pub created: Option<SystemTime>,
    pub user: u32,
    pub group: u32,
    pub mode: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Folder,
    /// A pipe, socket or device.
    Other,
}

/// The modes of the files and folders that the agent creates, before the umask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Modes {
    pub file: u32,
    pub folder: u32,
}

impl Default for Modes {
    fn default() -> Self {
        Self { file: 0o644, folder: 0o755 }
    }
}

/// Reads a file in sequence.
pub struct Reader {
    file: Arc<dyn File>,
    offset: u64,
}

impl Reader {
    pub fn new(file: Arc<dyn File>, offset: u64) -> Self {
        Self { file, offset }
    }
}

impl io::Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

/// Where the run of NULs starts with which the first `length` bytes of a file end, if it has at least `shortest`.
/// Otherwise `length`.
pub fn length_without_nuls(file: &dyn File, length: u64, shortest: usize) -> io::Result<u64> {
    let mut end = length;
    let mut block = vec![0; shortest];
    while end > 0 {
        let start = end.saturating_sub(block.len() as u64);
        let count = file.read_at(&mut block[..(end - start) as usize], start)?;
        if let Some(last) = block[..count].iter().rposition(|&byte| byte != 0) {
            end = start + last as u64 + 1;
            break;
        }
        end = start;
        block.resize(64 << 10, 0);
    }
    Ok(if length - end < shortest as u64 { length } else { end })
}

/// The folder that holds `path`. For a bare name that is `.`.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// `path` with text added to its last part.
pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Whether a write has failed because it is not allowed there, which waiting does not change.
pub fn is_forbidden(error: &io::Error) -> bool {
    use io::ErrorKind::{AlreadyExists, NotADirectory, PermissionDenied, ReadOnlyFilesystem};
    matches!(error.kind(), AlreadyExists | NotADirectory | PermissionDenied | ReadOnlyFilesystem)
}
