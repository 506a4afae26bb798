//! Finds new files by notification where there are so many names that scans are rare.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::Tailer;
use crate::builtin::input::tail::discovery::siblings::possible_originals;
use crate::builtin::input::tail::lineage::Start;

/// Fewer names are scanned every second.
const LARGE_SCAN: usize = 2000;
/// Leaves most of the user's inotify watches to others. Between two scans, new folders may take as many again.
const MOST_FOLDERS: usize = 2048;

#[derive(Default)]
pub struct FolderWatches {
    /// The id of each watch, and the inode that it is on.
    by_path: HashMap<PathBuf, (u64, u64)>,
    by_id: HashMap<u64, PathBuf>,
}

impl Tailer {
    /// Watches the folders of the last scan if that was large, and first those that changed last. Returns whether it
    /// watches all.
    pub(super) fn watch_folders(&mut self, effort: usize) -> bool {
        let mut folders =
            Vec::from_iter(self.folders.iter().filter(|(_, time)| time.is_some() && effort > LARGE_SCAN).cloned());
        folders.sort_by_key(|(_, time)| std::cmp::Reverse(*time));
        let is_all = !folders.is_empty() && folders.len() <= MOST_FOLDERS;
        let wanted: HashMap<_, _> = folders.into_iter().take(MOST_FOLDERS).collect();
        let FolderWatches { by_path, by_id } = &mut self.folder_watches;
        for (folder, (id, _)) in by_path.extract_if(|folder, _| !wanted.contains_key(folder)) {
            by_id.remove(&id);
            self.watcher.iter_mut().for_each(|watcher| watcher.unwatch_folder(&folder));
        }
        wanted.keys().for_each(|folder| _ = self.watch_folder(folder));
        is_all && self.folder_watches.by_path.len() == wanted.len()
    }

    /// Returns whether the watch is new.
    fn watch_folder(&mut self, folder: &Path) -> bool {
        let (Some(watcher), Ok(stat)) = (&mut self.watcher, self.context.disk.stat(folder)) else { return false };
        let FolderWatches { by_path, by_id } = &mut self.folder_watches;
        if by_path.get(folder).is_some_and(|(_, inode)| *inode == stat.inode) || by_path.len() >= 2 * MOST_FOLDERS {
            return false;
        }
        if let Some((old, _)) = by_path.remove(folder) {
            by_id.remove(&old);
            watcher.unwatch_folder(folder);
        }
        let id = self.context.next_serial();
        let is_watched = watcher.watch_folder(folder, id);
        if is_watched {
            by_path.insert(folder.into(), (id, stat.inode));
            by_id.insert(id, folder.into());
        }
        is_watched
    }

    pub(super) fn take_new_names(&mut self) {
        let new = self.bell.take_new_names();
        if new.has_gaps {
            self.context.wants_scan = true;
            self.survey_at = self.context.now.uptime;
            self.slots.values_mut().for_each(|slot| slot.stream.lineage.is_search_due = true);
        }
        for (folder, name) in new.names {
            let Some(folder) = self.folder_watches.by_id.get(&folder) else { continue };
            // A scan gives a name in the working folder without a dot before it, unless its pattern has one.
            let bare = (folder == Path::new(".")).then(|| PathBuf::from(&name));
            bare.into_iter().chain([folder.join(name)]).for_each(|path| self.take_new_name(&path));
        }
    }

    fn take_new_name(&mut self, path: &Path) {
        for original in possible_originals(path) {
            if let Some(&id) = self.context.followed.get(&original) {
                self.slots.get_mut(&id).into_iter().for_each(|slot| slot.stream.lineage.is_search_due = true);
                self.call(id, false);
            }
        }
        let mut scan = self.selection.scan_below(path, &*self.context.disk);
        // A file may have come into a new folder just before its watch.
        if scan.folders.iter().filter(|(folder, _)| self.watch_folder(folder)).count() > 0 {
            scan = self.selection.scan_below(path, &*self.context.disk);
        }
        for found in scan.paths {
            match self.context.followed.get(&found) {
                Some(&id) => self.call(id, false),
                None if found == path => self.take_up(found, Start::Notified),
                None => self.take_up(found, Start::HeadUnlessCopy),
            }
        }
    }
}
