//! Records which generation reads which file, so that no two logs of a source read the same one.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use crate::builtin::input::tail::discovery::FolderCache;
use crate::builtin::input::tail::positions::{Digest, Position};
use crate::disk::{Disk, File, Stat};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileId {
    /// `None` until the file of a saved position has been found, since a reboot can change device numbers.
    pub device: Option<u64>,
    pub inode: u64,
}

impl FileId {
    pub fn of(stat: &Stat) -> Self {
        Self { device: Some(stat.device), inode: stat.inode }
    }
}

/// The generation that reads a file.
struct FileOwner {
    serial: u64,
    head: Digest,
    created: Option<SystemTime>,
}

/// The position of a file that no longer belongs to its log. The next scans may find the file under another path.
struct UnclaimedPosition {
    path: PathBuf,
    position: Position,
    scans_left: u8,
}

pub struct FileTable {
    pub folders: FolderCache,
    /// A scan may find a file that no log reads yet.
    pub needs_scan: bool,
    /// A position has changed since the pos file was saved.
    pub needs_save: bool,
    owners: HashMap<FileId, FileOwner>,
    /// By inode.
    unclaimed: HashMap<u64, UnclaimedPosition>,
    serials: u64,
}

impl FileTable {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self {
            folders: FolderCache::new(disk),
            needs_scan: false,
            needs_save: false,
            owners: HashMap::new(),
            unclaimed: HashMap::new(),
            serials: 0,
        }
    }

    pub(super) fn next_serial(&mut self) -> u64 {
        self.serials += 1;
        self.serials
    }

    pub(super) fn claim(&mut self, stat: &Stat, serial: u64, head: Digest) {
        self.owners.insert(FileId::of(stat), FileOwner { serial, head, created: stat.created });
    }

    pub(super) fn release(&mut self, id: FileId, serial: u64) {
        if self.owners.get(&id).is_some_and(|owner| owner.serial == serial) {
            self.owners.remove(&id);
        }
    }

    /// Whether a generation reads this file. The inode is not enough, since inodes of closed files can be reused.
    pub(super) fn is_claimed(&self, stat: &Stat, file: &dyn File) -> io::Result<bool> {
        match self.owners.get(&FileId::of(stat)) {
            Some(owner) if owner.head.is_empty() => Ok(owner.created == stat.created),
            Some(owner) => owner.head.is_head_of(file),
            None => Ok(false),
        }
    }

    pub(super) fn is_owner(&self, stat: &Stat, serial: u64) -> bool {
        self.owners.get(&FileId::of(stat)).is_some_and(|owner| owner.serial == serial)
    }

    /// Whether a generation with another serial number has claimed the file.
    pub(super) fn is_taken_over(&self, stat: &Stat, serial: u64) -> bool {
        self.owners.get(&FileId::of(stat)).is_some_and(|owner| owner.serial != serial && owner.created == stat.created)
    }

    pub fn add_unclaimed(&mut self, path: &Path, position: Position) {
        if !position.head.is_empty() || position.mark.offset > 0 {
            // One scan can miss a file that is being renamed.
            self.unclaimed.insert(position.inode, UnclaimedPosition { path: path.into(), position, scans_left: 2 });
            self.needs_scan = true;
        }
    }

    pub(super) fn remove_unclaimed(&mut self, inode: u64) -> bool {
        self.unclaimed.remove(&inode).is_some()
    }

    pub fn unclaimed_position(&self, inode: u64) -> Option<Position> {
        self.unclaimed.get(&inode).map(|unclaimed| unclaimed.position)
    }

    pub fn unclaimed_positions(&self) -> impl Iterator<Item = (&Path, &Position)> {
        self.unclaimed.values().map(|unclaimed| (&*unclaimed.path, &unclaimed.position))
    }

    /// Counts a scan, and drops the unclaimed positions that have no scans left.
    pub fn expire_unclaimed(&mut self) {
        self.unclaimed.values_mut().for_each(|unclaimed| unclaimed.scans_left -= 1);
        self.needs_save |= self.unclaimed.extract_if(|_, unclaimed| unclaimed.scans_left == 0).count() > 0;
        self.needs_scan |= !self.unclaimed.is_empty();
    }

    pub fn clear_unclaimed(&mut self) {
        self.unclaimed.clear();
    }
}
