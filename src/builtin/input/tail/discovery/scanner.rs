//! Decides when to scan the folders for new files.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::folder_watches::FolderWatches;
use super::paths::{PathPatterns, Scan, Selection, last_change};
use crate::builtin::input::tail::env::{Now, SECOND, TailEnv, next_multiple};
use crate::builtin::input::tail::wakeups::Watcher;
use crate::disk::Disk;

pub struct Scanner {
    pub patterns: Arc<PathPatterns>,
    pub selection: Selection,
    pub watches: FolderWatches,
    /// The folders and errors of the last scan.
    pub last_scan: Scan,
    /// The matching paths that have led to no file since the last scan began. A link's target can appear without any
    /// change to the link's folder.
    pub missing: HashSet<PathBuf>,
    /// When to check next whether a scan is needed.
    pub check_at: Duration,
    /// When `refresh_interval` requires the next scan.
    refresh_at: Duration,
}

impl Scanner {
    pub fn new(patterns: Arc<PathPatterns>) -> Self {
        Self {
            patterns,
            selection: Selection::default(),
            watches: FolderWatches::default(),
            last_scan: Scan::default(),
            missing: HashSet::new(),
            check_at: Duration::ZERO,
            refresh_at: Duration::ZERO,
        }
    }

    /// Expands the time directives again. Returns whether the resulting paths have changed.
    pub fn update_selection(&mut self, now: Now) -> bool {
        let selection = self.patterns.has_directives().then(|| self.patterns.at(now.event_time()));
        selection.filter(|selection| *selection != self.selection).map(|selection| self.selection = selection).is_some()
    }

    /// Whether `refresh_interval` has passed, a folder has changed or a missing file exists. Also plans the next check.
    pub fn is_scan_due(&mut self, TailEnv { disk, now, .. }: &TailEnv) -> bool {
        let folders = &self.last_scan.folders;
        self.check_at = next_multiple(now.uptime + scan_pause(folders.len() + self.missing.len()), SECOND);
        now.uptime >= self.refresh_at
            || folders.iter().any(|(folder, time)| last_change(&**disk, folder) != *time)
            || self.missing.iter().any(|path| disk.stat(path).is_ok())
    }

    /// Watches the folders of a scan, and plans the next check.
    pub fn finish_scan(&mut self, scan: Scan, watcher: Option<&mut Box<dyn Watcher>>, env: &TailEnv) {
        let is_watched = watcher.is_some_and(|watcher| self.watches.update(&scan, &mut **watcher, &*env.disk));
        // Without notifications, only a scan finds a log before it is deleted.
        let pause = scan_pause(scan.names_seen) / if is_watched { 1 } else { 10 };
        self.refresh_at = env.now.uptime + env.params.refresh_interval.0;
        self.check_at = next_multiple(self.refresh_at.min(env.now.uptime + pause), SECOND);
        self.last_scan = scan;
    }

    /// The matching paths at and below a new name. New folders among them are watched too.
    pub fn scan_below(&mut self, path: &Path, watcher: &mut dyn Watcher, disk: &dyn Disk) -> Vec<PathBuf> {
        let scan = self.selection.scan_below(path, disk);
        let new_watches = scan.folders.iter().filter(|(folder, _)| self.watches.add(folder, watcher, disk)).count();
        // A file may have appeared in a new folder just before the watch was added.
        if new_watches > 0 { self.selection.scan_below(path, disk).paths } else { scan.paths }
    }
}

/// Returns a pause that is long enough for scans of this many names to use little CPU time.
pub fn scan_pause(names: usize) -> Duration {
    Duration::from_micros(500 * names as u64)
}
