//! Watches folders for new entries when there are so many entries that scans must be rare.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::paths::Scan;
use crate::builtin::input::tail::wakeups::Watcher;
use crate::disk::{Disk, Stat};

/// If a scan sees no more names than this, it runs every second and no folder is watched.
const LARGE_SCAN: usize = 2000;
/// This limit leaves most of the user's inotify watches free. Between two scans, new folders may double the count.
const MAX_FOLDERS: usize = 2048;

#[derive(Default)]
pub struct FolderWatches {
    /// The id of each watch, and the inode that it is on.
    by_path: HashMap<PathBuf, (u64, u64)>,
    by_id: HashMap<u64, PathBuf>,
    last_id: u64,
}

impl FolderWatches {
    /// Watches the folders of a large scan, preferring those that changed last. Returns whether all are watched.
    pub fn update(&mut self, scan: &Scan, watcher: &mut dyn Watcher, disk: &dyn Disk) -> bool {
        let is_large = scan.names_seen > LARGE_SCAN;
        let mut folders = Vec::from_iter(scan.folders.iter().filter(|(_, time)| time.is_some() && is_large).cloned());
        folders.sort_by_key(|(_, time)| std::cmp::Reverse(*time));
        let is_all = !folders.is_empty() && folders.len() <= MAX_FOLDERS;
        let wanted: HashMap<_, _> = folders.into_iter().take(MAX_FOLDERS).collect();
        for (folder, (id, _)) in self.by_path.extract_if(|folder, _| !wanted.contains_key(folder)) {
            self.by_id.remove(&id);
            watcher.unwatch_folder(&folder);
        }
        wanted.keys().for_each(|folder| _ = self.add(folder, watcher, disk));
        is_all && self.by_path.len() == wanted.len()
    }

    /// Returns whether the watch is new.
    pub fn add(&mut self, folder: &Path, watcher: &mut dyn Watcher, disk: &dyn Disk) -> bool {
        let Ok(Stat { inode, .. }) = disk.stat(folder) else { return false };
        if self.by_path.get(folder).is_some_and(|(_, old)| *old == inode) || self.by_path.len() >= 2 * MAX_FOLDERS {
            return false;
        }
        if let Some((old, _)) = self.by_path.remove(folder) {
            self.by_id.remove(&old);
            watcher.unwatch_folder(folder);
        }
        self.last_id += 1;
        let is_watched = watcher.watch_folder(folder, self.last_id);
        if is_watched {
            self.by_path.insert(folder.into(), (self.last_id, inode));
            self.by_id.insert(self.last_id, folder.into());
        }
        is_watched
    }

    /// The paths under which a scan could find a name that the watch with this id has reported.
    pub fn paths_of(&self, id: u64, name: &OsStr) -> Vec<PathBuf> {
        let Some(folder) = self.by_id.get(&id) else { return Vec::new() };
        // A scan returns a name in the working folder without a leading `./`, unless the pattern starts with `./`.
        let bare = (folder == Path::new(".")).then(|| PathBuf::from(name));
        bare.into_iter().chain([folder.join(name)]).collect()
    }
}
