//! The `Disk` and `File` traits, with the types and helpers that their callers share.
//!
//! The promise that no line is lost rests on the order of the calls that positions and buffers make. Those go through a
//! trait so that tests can substitute a disk that fails, fills up, and loses in a crash what was not synced.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

pub trait Disk: Send + Sync {
    /// Opens a regular file.
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>>;
    /// Follows any symbolic link, so that a poll costs one call. What it finds may still be refused by `open`.
    fn stat(&self, path: &Path) -> io::Result<Stat>;
    /// Like `stat`, but fails if the last component is a link that `open` would refuse.
    fn stat_entry(&self, path: &Path) -> io::Result<Stat> {
        self.stat(path)
    }
    /// The absolute path, free of symbolic links, of something that exists.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf>;
    /// The names in a folder, in no order.
    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Makes the folder and its parents where they are missing, durably.
    fn create_folder(&self, folder: &Path, mode: u32) -> io::Result<()>;
    /// Like `create_folder`, with other modes for the parents, since those may hold the files of other programs.
    fn create_private_folder(&self, folder: &Path, parents: Modes, private: Modes) -> io::Result<()> {
        self.create_folder(folder_of(folder), parents.folder)?;
        self.create_folder(folder, private.folder)
    }

    /// Makes the creations, renames and removals in the folder survive a power cut.
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;

    /// Whether one sync of a whole file system is likely to be cheaper than a sync of each of this many files.
    fn prefers_one_sync(&self, _files: usize) -> bool {
        false
    }

    /// The file system that holds a folder, if a sync of all of it is as reliable as a sync of each file. It must be
    /// opened before those files are written, so that it learns of every write that fails.
    fn open_file_system(&self, _folder: &Path) -> Option<Box<dyn FileSystem>> {
        None
    }

    /// Makes a world-readable file or folder private to its owner, if the disk has permissions.
    fn make_private(&self, _path: &Path) -> io::Result<()> {
        Ok(())
    }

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

    /// Creates a new file, first removing whatever has its name: a leftover from a crash, or an attacker's link.
    fn create_draft(&self, path: &Path, mode: u32) -> io::Result<Arc<dyn File>> {
        match self.open(path, Access::New(mode)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                self.remove(path)?;
                self.open(path, Access::New(mode))
            }
            created => created,
        }
    }

    /// Replaces a file's contents atomically: after a crash it has either the old or the new contents.
    fn replace(&self, path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
        let draft = with_suffix(path, ".new");
        let file = self.create_draft(&draft, mode)?;
        file.write_at(bytes, 0)?;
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
    /// Read and write a new file with this mode. Fails if anything has its name, even a dangling link.
    New(u32),
}

pub trait FileSystem {
    /// Makes all contents and names survive a power cut.
    fn sync(&self) -> io::Result<()>;
}

pub trait File: Send + Sync {
    /// Reads fewer bytes than fit only at the end of the file.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    /// Whether the end of file that a read reached is due to damage, as in a truncated archive.
    fn is_cut_short(&self) -> bool {
        false
    }
    /// A failure may leave a partial write.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn set_length(&self, length: u64) -> io::Result<()>;
    /// Makes the contents survive a power cut.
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

impl Modes {
    /// For copies of log lines, which may come from a file that few can read.
    pub const PRIVATE: Self = Self { file: 0o600, folder: 0o700 };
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

/// The length of the file's first `length` bytes without trailing NULs. A run of fewer than `shortest` NULs is kept.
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

/// Whether a write has failed because the path does not allow it, so that a retry cannot succeed.
pub fn is_forbidden(error: &io::Error) -> bool {
    use io::ErrorKind::{AlreadyExists, NotADirectory, PermissionDenied, ReadOnlyFilesystem};
    matches!(error.kind(), AlreadyExists | NotADirectory | PermissionDenied | ReadOnlyFilesystem)
}
