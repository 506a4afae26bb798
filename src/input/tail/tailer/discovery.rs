//! Looks for new files, and makes a stream of each.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{SECOND, Slot, Tailer, check};
use crate::disk;
use crate::input::tail::context::Context;
use crate::input::tail::pace::next_on_grid;
use crate::input::tail::paths::{Scan, is_absent, last_change};
use crate::input::tail::pos_file;
use crate::input::tail::rotation::Start;
use crate::input::tail::stream::Stream;

impl Tailer {
    /// Scans if there is a reason to, which a look at the folders' times shows at little cost.
    pub(super) fn survey(&mut self) {
        let Context { disk, now, wants_scan, .. } = &self.context;
        let selection = self.paths.has_directives().then(|| self.paths.at(now.event_time()));
        let selection = selection.filter(|selection| *selection != self.selection);
        let has_changed = || self.folders.iter().any(|(folder, time)| last_change(&**disk, folder) != *time);
        if selection.is_none() && !wants_scan && now.uptime < self.scan_at && !has_changed() {
            self.survey_at = next_on_grid(now.uptime + survey_pause(self.folders.len()), SECOND);
            return;
        }
        if let Some(selection) = selection {
            for Slot { stream: Stream { lineage, is_checked, .. }, .. } in self.slots.values_mut() {
                (lineage.is_expired, *is_checked) = (!selection.includes(&lineage.path), false);
            }
            self.selection = selection;
        }
        // A watch does not see a symbolic link being pointed elsewhere.
        self.slots.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.call(id, false));
        self.scan(|_| Start::HeadUnlessCopy);
    }

    pub(super) fn scan(&mut self, start_of: impl Fn(&Path) -> Start) {
        let Scan { paths, folders, effort, closed } = self.selection.scan(&*self.context.disk);
        let now = self.context.now;
        // A folder's time does not show a second change within the same tick of its clock.
        self.context.wants_scan = folders.iter().any(|(_, time)| time.is_some_and(|t| now.distance_to(t) < SECOND));
        let Context { unreadable, followed, disk, .. } = &mut self.context;
        unreadable.retain(|path, _| followed.contains(path) || !disk.stat(path).is_err_and(|error| is_absent(&error)));
        for path in paths {
            if !self.context.followed.contains(&path) && self.is_wanted(&path) {
                let start = start_of(&path);
                let mut stream = self.new_stream(path, &[]);
                check(&mut stream, start, &mut self.context);
                if !stream.lineage.generations.is_empty() {
                    self.insert(stream);
                }
            }
        }
        let Context { parked, has_moved, wants_scan, settings, .. } = &mut self.context;
        parked.retain(|_, parked| {
            parked.scans_left -= 1;
            *has_moved |= parked.scans_left == 0;
            parked.scans_left > 0
        });
        *wants_scan |= !parked.is_empty();
        (self.folders, self.closed_folders) = (folders, closed);
        self.scan_at = now.uptime + settings.refresh_interval;
        self.survey_at = next_on_grid(now.uptime + survey_pause(effort).min(settings.refresh_interval), SECOND);
    }

    fn is_wanted(&self, path: &Path) -> bool {
        let Context { disk, settings, now, parked, .. } = &self.context;
        let is_own =
            |pos_file: &PathBuf| path == pos_file || path == disk::with_suffix(pos_file, pos_file::DRAFT_SUFFIX);
        let is_stale = |limit| {
            let is_old = |stat: disk::Stat| stat.modified + limit < now.wall && !parked.contains_key(&stat.inode);
            !self.selection.names_literally(path) && disk.stat(path).is_ok_and(is_old)
        };
        !settings.pos_file.as_ref().is_some_and(is_own) && !settings.limit_recently_modified.is_some_and(is_stale)
    }
}

/// Keeps the looking for new files to a small share of the time.
fn survey_pause(names: usize) -> Duration {
    Duration::from_micros(500 * names as u64)
}
