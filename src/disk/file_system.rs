//! Syncs a whole file system of the host with one call, where that call reports a failed write.

use std::path::Path;
use std::{fs, io};

use super::{FileSystem, host};

/// `syncfs` also writes the unsynced data of other programs, so it pays only for many files.
pub const MIN_FILES: usize = 64;
/// Before this version of Linux, `syncfs` reports success even if a write has failed.
const FIRST_RELIABLE_KERNEL: [u32; 2] = [5, 8];
/// The `statfs` types of ext4, XFS, Btrfs and tmpfs. Others, such as FUSE and overlayfs, may not report an error.
const RELIABLE_TYPES: [u32; 4] = [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994];

struct HostFileSystem(fs::File);

pub fn open(folder: &Path) -> Option<Box<dyn FileSystem>> {
    let folder = host::open_folder(folder).ok()?;
    let is_reliable = RELIABLE_TYPES.contains(&(rustix::fs::fstatfs(&folder).ok()?.f_type as u32))
        && is_reliable_kernel(&fs::read_to_string("/proc/sys/kernel/osrelease").ok()?);
    is_reliable.then(|| Box::new(HostFileSystem(folder)) as _)
}

fn is_reliable_kernel(release: &str) -> bool {
    release.split(['.', '-']).map_while(|number| number.parse::<u32>().ok()).ge(FIRST_RELIABLE_KERNEL)
}

impl FileSystem for HostFileSystem {
    fn sync(&self) -> io::Result<()> {
        rustix::fs::syncfs(&self.0)?;
        // Before Linux 5.17, only this call reports a failure of the journal.
        self.0.sync_all()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn kernel_versions_are_compared_as_numbers() {
        let releases = ["3.10.0-1160.el7.x86_64\n", "5.4.0-42\n", "5.8.0\n", "5.15.0-91-generic\n", "6.1-rc1\n", "?"];
        assert_eq!(releases.map(super::is_reliable_kernel), [false, false, true, true, true, false]);
    }
}
