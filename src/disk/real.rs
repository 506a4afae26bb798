//! The host's file system.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use rustix::fs::OFlags;

use super::{Access, Disk, File, Kind, Stat, folder_of};

pub struct RealDisk;

impl Disk for RealDisk {
    fn open(&self, path: &Path, access: Access) -> io::Result<Arc<dyn File>> {
        let mut options = fs::File::options();
        // Without NONBLOCK, a named pipe that took a log's place would hang the open.
        options.read(true).write(access != Access::Read).custom_flags(OFlags::NONBLOCK.bits() as i32);
        if let Access::Create(mode) = access {
            options.create(true).mode(mode);
        }
        Ok(Arc::new(options.open(path)?))
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        fs::metadata(path).map(stat_of)
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        fs::canonicalize(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn create_folder(&self, folder: &Path, mode: u32) -> io::Result<()> {
        let is_missing = |path: &&Path| !path.as_os_str().is_empty() && !path.is_dir();
        let missing: Vec<&Path> = folder.ancestors().take_while(is_missing).collect();
        if !missing.is_empty() {
            fs::DirBuilder::new().recursive(true).mode(mode).create(folder)?;
        }
        missing.into_iter().try_for_each(|made| self.sync_folder(folder_of(made)))
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        fs::File::open(folder)?.sync_all()
    }

    fn size(&self, folder: &Path) -> Option<u64> {
        let folder = std::path::absolute(folder).ok()?;
        let system = folder.ancestors().find_map(|existing| rustix::fs::statvfs(existing).ok())?;
        Some(system.f_blocks.saturating_mul(system.f_frsize)).filter(|&bytes| bytes > 0)
    }

    fn other_writer(&self, path: &Path) -> Option<String> {
        let (file, real_path) = (fs::metadata(path).ok()?, fs::canonicalize(path).ok()?);
        // The name comes first, since a look at every open file would hang on a dead network disk.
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
