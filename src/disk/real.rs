//! The host's file system as a `Disk`.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use rustix::fs::{OFlags, fcntl_setfl};

use super::{Access, Disk, File, FileSystem, Kind, Refusal, Stat, file_system, host};
use crate::metrics::warn_throttled;

pub struct RealDisk;

/// Logs a refusal, since many callers silently skip a file that they may not use.
fn reported<T>(result: io::Result<T>) -> io::Result<T> {
    if let Some(refusal) = result.as_ref().err().and_then(Refusal::of).map(Refusal::to_string) {
        warn_throttled!(&refusal; "{refusal}");
    }
    result
}

impl Disk for RealDisk {
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>> {
        let file = reported(host::open(path, access))?;
        if access == Access::Read {
            // Otherwise each read of a growing log writes its inode. Only the file's owner and root may ask for this.
            let _ = fcntl_setfl(&file, OFlags::NONBLOCK | OFlags::NOATIME);
        }
        Ok(Arc::new(file))
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        fs::metadata(path).map(stat_of)
    }

    fn stat_entry(&self, path: &Path) -> io::Result<Stat> {
        match fs::symlink_metadata(path)? {
            link if link.is_symlink() => self.resolve(path).and_then(|_| self.stat(path)),
            other => Ok(stat_of(other)),
        }
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        reported(host::resolve(path))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        reported(host::list(folder))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        reported(host::rename(from, to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        reported(host::remove(path))
    }

    fn create_folder(&self, folder: &Path, mode: u32) -> io::Result<()> {
        reported(host::create_folder(folder, mode))
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        reported(host::sync_folder(folder))
    }

    fn prefers_one_sync(&self, files: usize) -> bool {
        files >= file_system::MIN_FILES
    }

    fn open_file_system(&self, folder: &Path) -> Option<Box<dyn FileSystem>> {
        file_system::open(folder)
    }

    fn make_private(&self, path: &Path) -> io::Result<()> {
        reported(host::make_private(path))
    }

    fn size(&self, folder: &Path) -> Option<u64> {
        let folder = std::path::absolute(folder).ok()?;
        let system = folder.ancestors().find_map(|existing| rustix::fs::statvfs(existing).ok())?;
        Some(system.f_blocks.saturating_mul(system.f_frsize)).filter(|&bytes| bytes > 0)
    }

    fn other_writer(&self, path: &Path) -> Option<String> {
        let file = fs::metadata(path).ok()?;
        let real_path = fs::canonicalize(path).ok()?;
        // The name is compared first, since a `stat` of every open file would hang on a dead network disk.
        let writes_to_it = |link: PathBuf| {
            fs::read_link(&link).is_ok_and(|target| target.file_name() == real_path.file_name())
                && fs::metadata(&link).is_ok_and(|other| (other.dev(), other.ino()) == (file.dev(), file.ino()))
                && fs::symlink_metadata(&link).is_ok_and(|link| !link.permissions().readonly())
        };
        let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        let own = fs::read_link("/proc/self").ok()?;
        let process = entries("/proc".into()).find(|process| {
            process.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit)
                && process.file_name() != own
                && entries(process.path().join("fd")).any(|link| writes_to_it(link.path()))
        })?;
        let name = fs::read_to_string(process.path().join("comm")).unwrap_or_default();
        Some(format!("process {} ({})", process.file_name().display(), name.trim_end().escape_debug()))
    }
}

impl File for fs::File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self, buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn set_length(&self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn stat(&self) -> io::Result<Stat> {
        self.metadata().map(stat_of)
    }

    fn try_lock(&self) -> io::Result<bool> {
        match fs::File::try_lock(self) {
            Ok(()) => Ok(true),
            Err(fs::TryLockError::WouldBlock) => Ok(false),
            Err(fs::TryLockError::Error(error)) => Err(error),
        }
    }

    fn copy_owner_and_mode(&self, from: &Stat) -> io::Result<()> {
        fchown(self, Some(from.user), Some(from.group))?;
        self.set_permissions(fs::Permissions::from_mode(from.mode))
    }
}

fn stat_of(metadata: fs::Metadata) -> Stat {
    Stat {
        kind: match metadata.file_type() {
            kind if kind.is_file() => Kind::File,
            kind if kind.is_dir() => Kind::Folder,
            _ => Kind::Other,
        },
        device: metadata.dev(),
        inode: metadata.ino(),
        length: metadata.len(),
        links: metadata.nlink(),
        modified: metadata.modified().unwrap_or(UNIX_EPOCH),
        created: metadata.created().ok(),
        user: metadata.uid(),
        group: metadata.gid(),
        mode: metadata.mode() & 0o7777,
    }
}
