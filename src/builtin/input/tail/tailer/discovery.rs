//! Looks for new files, and makes a stream of each.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::{SECOND, Slot, Tailer, check};
use crate::builtin::input::tail::context::Context;
use crate::builtin::input::tail::discovery::paths::{Scan, is_absent, last_change};
use crate::builtin::input::tail::discovery::siblings::is_named_after;
use crate::builtin::input::tail::lineage::copies::{first_held_by, open_sibling};
use crate::builtin::input::tail::lineage::{Lineage, Start};
use crate::builtin::input::tail::positions::pos_file;
use crate::builtin::input::tail::positions::position::{Digest, Position, Status};
use crate::builtin::input::tail::reading::pace::next_on_grid;
use crate::builtin::input::tail::reading::stream::Stream;
use crate::disk;

/// For each remembered file, on top of a second between two looks at them all.
const REVIEW_PAUSE: Duration = Duration::from_millis(2);
/// How much older than the pos file a log may be that a crash has kept out of it.
const UNSAVED: Duration = Duration::from_secs(2);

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
            self.call_all_at = Duration::ZERO;
        }
        // A watch does not see a symbolic link being pointed elsewhere.
        let now = self.context.now.uptime;
        if now >= self.call_all_at {
            self.slots.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.call(id, false));
            self.call_all_at = now + survey_pause(self.slots.len());
        }
        self.scan(|_, _| Start::HeadUnlessCopy);
        let Context { unreadable, followed, has_moved, .. } = &mut self.context;
        // An earlier pattern says since when a log without a position is new.
        if self.closed_folders.is_empty() && unreadable.keys().all(|path| followed.contains_key(path)) {
            *has_moved |= self.history.keep_only_configured();
        }
    }

    /// Has the streams look at their remembered files, if one of those has changed.
    pub(super) fn review(&mut self) {
        let context = &self.context;
        let mut files = 0;
        let mut has_changed = |lineage: &Lineage| {
            files += lineage.remembered_files() as u32;
            lineage.has_past_changed(context)
        };
        let changed =
            Vec::from_iter(self.slots.iter().filter(|(_, slot)| has_changed(&slot.stream.lineage)).map(|(id, _)| *id));
        let woken = Vec::from_iter(self.dormant.extract_if(.., |_, lineage| has_changed(lineage)));
        self.review_at = next_on_grid(context.now.uptime + (REVIEW_PAUSE * files).min(60 * SECOND), SECOND);
        for id in changed {
            self.slots.get_mut(&id).into_iter().for_each(|slot| slot.stream.lineage.is_review_due = true);
            self.call(id, false);
        }
        for (_, mut lineage) in woken {
            lineage.is_review_due = true;
            lineage.is_expired = !self.selection.includes(&lineage.path);
            self.admit(lineage, Start::HeadUnlessCopy);
        }
    }

    /// `start_of` is told whether a pattern for the path has run before.
    pub(super) fn scan(&mut self, start_of: impl Fn(&Path, bool) -> Start) {
        let Scan { paths, mut folders, effort, closed } = self.selection.scan(&*self.context.disk);
        let now = self.context.now;
        // A folder's time does not show a second change within the same tick of its clock.
        self.context.wants_scan = folders.iter().any(|(_, time)| time.is_some_and(|t| now.distance_to(t) < SECOND));
        let Context { unreadable, followed, disk, .. } = &mut self.context;
        unreadable
            .retain(|path, _| followed.contains_key(path) || !disk.stat(path).is_err_and(|error| is_absent(&error)));
        folders.extend(self.scan_elapsed_periods());
        for path in paths {
            if !self.context.followed.contains_key(&path) {
                let start = start_of(&path, self.history.since(&path).is_some());
                self.take_up(path, start);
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
        let refresh_interval = settings.refresh_interval;
        self.scan_at = now.uptime + refresh_interval;
        // Without notifications, only a scan finds a log before it is deleted.
        let pause = if self.watch_folders(effort) { survey_pause(effort) } else { survey_pause(effort) / 10 };
        self.survey_at = next_on_grid(now.uptime + pause.min(refresh_interval), SECOND);
    }

    /// Takes up the files of the periods that time directives have given since the last scan, which may be a whole
    /// shutdown ago. Returns the folders in which one may yet appear.
    fn scan_elapsed_periods(&mut self) -> Vec<(PathBuf, Option<SystemTime>)> {
        let now = self.context.now;
        let mut folders = Vec::new();
        let mut is_complete = true;
        for elapsed in self.history.elapsed_periods(now) {
            let scan = elapsed.scan(&*self.context.disk);
            is_complete &= scan.closed.is_empty();
            folders.extend(scan.folders.into_iter().rev().take(2));
            for path in scan.paths {
                let is_known =
                    |tailer: &Self| tailer.context.followed.contains_key(&path) || tailer.dormant.contains_key(&path);
                if !is_known(self) && !self.selection.includes(&path) && !self.selection.excludes(&path) {
                    self.context.unreadable.remove(&path);
                    self.take_up(path.clone(), Start::ElapsedPeriod);
                    is_complete &= is_known(self) || !self.context.unreadable.contains_key(&path);
                }
            }
        }
        self.context.has_moved |= is_complete && self.history.note_search(now);
        folders
    }

    /// The logs that were compressed after the pos file was written, each with the time from which its lines are new.
    pub(super) fn compressed_since(&self, written: SystemTime) -> Vec<(PathBuf, SystemTime)> {
        let Context { disk, now, settings, .. } = &self.context;
        let since = written - UNSAVED;
        let elapsed = self.history.elapsed_periods(*now);
        let selections = elapsed.iter().chain([&self.selection]).filter(|_| !settings.is_once);
        let logs = selections.flat_map(|selection| selection.scan_compressed(&**disk, since));
        let logs = logs.filter(|log| !self.selection.excludes(log));
        logs.filter_map(|log| self.history.since(&log).map(|first_run| (log, first_run.max(since)))).collect()
    }

    /// The first bytes of the generations whose files have been found.
    pub(super) fn found_heads(&self) -> impl Iterator<Item = Digest> {
        self.slots.values().flat_map(|slot| slot.stream.lineage.found_heads())
    }

    /// The file may be one of the `missing` generations of other logs, which was given a name of its own.
    pub(super) fn take_up_compressed(
        &mut self,
        path: &Path,
        since: SystemTime,
        missing: &[Position],
    ) -> io::Result<()> {
        if self.context.followed.contains_key(path) || self.dormant.contains_key(path) {
            return Ok(());
        }
        let mut saved = Vec::new();
        for sibling in self.context.folders.siblings(path)?.iter().filter(|file| is_named_after(&file.path, path)) {
            let Some(opened) = open_sibling(sibling, &self.context)? else { return Ok(()) };
            let held = first_held_by(missing, &*opened.file)?;
            saved.extend(held.map(|index| Position { status: Status::Reading, ..missing[index] }));
        }
        let lineage = Lineage::new(path.into(), &saved, Some(since), &mut self.context);
        self.admit(lineage, Start::ElapsedPeriod);
        Ok(())
    }

    /// For a path that has no stream.
    pub(super) fn take_up(&mut self, path: PathBuf, start: Start) {
        if !self.is_wanted(&path) {
            return;
        }
        let since = self.history.since(&path).filter(|_| !self.context.settings.is_once);
        let mut lineage =
            self.dormant.remove(&path).unwrap_or_else(|| Lineage::new(path, &[], since, &mut self.context));
        lineage.is_expired = false;
        self.admit(lineage, start);
    }

    /// Gives a log a stream if it has anything to read.
    fn admit(&mut self, mut lineage: Lineage, start: Start) {
        lineage.forget_search();
        let mut stream = self.new_stream(lineage);
        check(&mut stream, start, &mut self.context);
        let lineage = &mut stream.lineage;
        if !stream.is_checked && lineage.generations.is_empty() && matches!(start, Start::End | Start::ElapsedPeriod) {
            lineage.note_unreadable(start, &mut self.context);
        }
        if start == Start::ElapsedPeriod {
            lineage.is_expired = true;
            stream.is_checked = false;
        }
        if lineage.generations.is_empty() {
            self.put_to_rest(stream.lineage);
        } else {
            stream.found_at =
                matches!(start, Start::HeadUnlessCopy | Start::Notified).then_some(self.context.now.uptime);
            self.insert(stream);
        }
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
