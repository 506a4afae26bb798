//! Gives streams to the new files that scans and notifications find, and to remembered files that have changed.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::state::Tailer;
use crate::builtin::input::tail::discovery::{possible_originals, scan_pause};
use crate::builtin::input::tail::env::{SECOND, TailEnv, next_multiple};
use crate::builtin::input::tail::lineage::{Lineage, StartAt};
use crate::builtin::input::tail::problems::is_absent;

/// The pause between two reviews grows by this much for each remembered file.
const REVIEW_PAUSE: Duration = Duration::from_millis(2);

impl Tailer {
    /// Scans if the paths, a folder or a log have changed, or `refresh_interval` has passed.
    pub(super) fn scan_if_needed(&mut self) {
        if self.scanner.update_selection(self.env.now) {
            for stream in self.scheduler.streams_mut() {
                stream.lineage.is_expired = !self.scanner.selection.includes(&stream.lineage.path);
                stream.is_checked = false;
            }
            self.visit_all_at = Duration::ZERO;
        } else if !self.files.needs_scan && !self.scanner.is_scan_due(&self.env) {
            return;
        }
        self.visit_after_folder_change();
        self.scan(|_, _| StartAt::HeadUnlessCopy);
        // A former pattern is needed until every log has a position, since it gives the time after which a log's lines
        // are new.
        let is_all_followed = self.problems.unreadable.keys().all(|path| self.scheduler.followed.contains_key(path));
        if self.scanner.last_scan.errors.is_empty() && is_all_followed {
            self.files.needs_save |= self.history.keep_only_configured();
        }
    }

    /// A watch does not notice when a symbolic link is pointed elsewhere or, which is much rarer, a folder is replaced.
    fn visit_after_folder_change(&mut self) {
        let now = self.env.now.uptime;
        if now >= self.visit_all_at {
            self.scheduler.visit_soon_if(now, |_| true);
            self.visit_all_at = now + 8 * scan_pause(self.scheduler.followed.len());
        } else if now >= self.visit_links_at {
            let count = self.scheduler.visit_soon_if(now, |stream| stream.lineage.is_linked());
            self.visit_links_at = now + scan_pause(count);
        }
    }

    /// Follows the matching paths that have no stream. `start_of` gets a path, and whether a pattern for it has run
    /// before.
    pub(super) fn scan(&mut self, start_of: impl Fn(&Path, bool) -> StartAt) {
        let TailEnv { disk, now, .. } = &self.env;
        let mut scan = self.scanner.selection.scan(&**disk);
        self.scanner.missing.clear();
        // A folder's modification time does not show a second change within the same clock tick.
        self.files.needs_scan = scan.folders.iter().any(|(_, time)| time.is_some_and(|t| now.distance_to(t) < SECOND));
        let is_gone = |path: &Path| disk.stat(path).is_err_and(|error| is_absent(&error));
        self.problems.unreadable.retain(|path, _| self.scheduler.followed.contains_key(path) || !is_gone(path));
        scan.folders.extend(self.scan_elapsed_periods());
        for path in std::mem::take(&mut scan.paths) {
            match self.scheduler.stream_at(&path) {
                None => {
                    let start = start_of(&path, self.history.since(&path).is_some());
                    self.follow(path, start);
                }
                // A deleted log is seldom polled, and its path may have a new file.
                Some(stream) if stream.lineage.is_deleted => {
                    _ = self.scheduler.visit_path_soon(&path, self.env.now.uptime)
                }
                Some(_) => {}
            }
        }
        self.files.expire_unclaimed();
        self.scanner.finish_scan(scan, self.scheduler.watcher.as_mut(), &self.env);
    }

    /// Follows the files of the periods that time directives have covered since the last scan, which may have been in
    /// an earlier run. Returns the folders in which such a file may still appear.
    fn scan_elapsed_periods(&mut self) -> Vec<(PathBuf, Option<SystemTime>)> {
        let mut folders = Vec::new();
        let mut is_complete = true;
        for elapsed in self.history.elapsed_periods(self.env.now) {
            let scan = elapsed.scan(&*self.env.disk);
            is_complete &= scan.errors.is_empty();
            folders.extend(scan.folders.into_iter().rev().take(2));
            for path in scan.paths {
                let selection = &self.scanner.selection;
                if !self.scheduler.knows(&path) && !selection.includes(&path) && !selection.excludes(&path) {
                    self.problems.unreadable.remove(&path);
                    self.follow(path.clone(), StartAt::ElapsedPeriod);
                    is_complete &= self.scheduler.knows(&path) || !self.problems.unreadable.contains_key(&path);
                }
            }
        }
        self.files.needs_save |= is_complete && self.history.note_search(self.env.now);
        folders
    }

    /// Handles the names that the folder watches have reported.
    pub(super) fn take_new_names(&mut self) {
        let new = self.scheduler.wakeups.take_new_names();
        if new.is_incomplete {
            self.files.needs_scan = true;
            self.scanner.check_at = self.env.now.uptime;
            self.scheduler.streams_mut().for_each(|stream| stream.lineage.is_search_due = true);
        }
        for (id, name) in new.names {
            self.scanner.watches.paths_of(id, &name).iter().for_each(|path| self.take_new_name(path));
        }
    }

    fn take_new_name(&mut self, path: &Path) {
        let now = self.env.now.uptime;
        for original in possible_originals(path) {
            if let Some(stream) = self.scheduler.visit_path_soon(&original, now) {
                stream.lineage.is_search_due = true;
            } else if let Some(idle) = self.scheduler.idle.get_mut(&original) {
                idle.is_search_due = true;
            }
        }
        let Some(watcher) = self.scheduler.watcher.as_deref_mut() else { return };
        for found in self.scanner.scan_below(path, watcher, &*self.env.disk) {
            if self.scheduler.visit_path_soon(&found, now).is_none() {
                let start = if found == path { StartAt::Notified } else { StartAt::HeadUnlessCopy };
                self.follow(found, start);
            }
        }
    }

    /// Schedules a review for each log whose remembered files have moved or changed, or whose postponed search is due.
    pub(super) fn schedule_reviews(&mut self) {
        let now = self.env.now.uptime;
        self.files.folders.expire_shared(now);
        let mut count = 0;
        let mut needs_review = |lineage: &mut Lineage| {
            let is_search_due = lineage.review_postponed_search(now, &mut self.files);
            let is_changed = !lineage.awaits_listing() && {
                count += lineage.remembered_files() as u32;
                lineage.needs_review(&self.env, &self.files)
            };
            lineage.is_review_due |= is_search_due || is_changed;
            is_search_due || is_changed
        };
        self.scheduler.visit_soon_if(now, |stream| needs_review(&mut stream.lineage));
        let changed = Vec::from_iter(self.scheduler.idle.extract_if(.., |_, idle| needs_review(idle)));
        self.scheduler.idle.retain(|_, idle| idle.has_state());
        for (_, mut lineage) in changed {
            lineage.is_expired = !self.scanner.selection.includes(&lineage.path);
            self.add_stream(lineage, StartAt::HeadUnlessCopy);
        }
        self.review_at = next_multiple(now + (REVIEW_PAUSE * count).min(60 * SECOND), SECOND);
    }
}
