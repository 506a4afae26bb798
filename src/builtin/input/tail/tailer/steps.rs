//! Drives a running source: its steps, the saving of its positions, and its shutdown.

use std::path::Path;
use std::task::Waker;
use std::time::Duration;

use super::state::Tailer;
use crate::builtin::input::tail::env::{Now, SECOND};
use crate::builtin::input::tail::positions::{Position, write_pattern, write_position};
use crate::builtin::input::tail::reading::SourceProgress;

impl Tailer {
    /// Does what is due, and returns when to call again unless a wake-up comes first.
    pub fn step(&mut self, now: Now) -> Duration {
        self.env.now = now;
        let now = now.uptime;
        self.scheduler.take_wakeups(now);
        if self.is_searching() {
            self.take_new_names();
            if now >= self.scanner.check_at {
                self.scan_if_needed();
            }
            if now >= self.review_at {
                self.schedule_reviews();
            }
        }
        self.scheduler.visit_due(&self.env, &mut self.files, &mut self.problems);
        self.files.folders.finish_step(now);
        if self.files.needs_save && now >= self.save_at {
            self.save(false);
        }
        let next_search = if self.is_searching() { self.scanner.check_at.min(self.review_at) } else { now + SECOND };
        let next_save = self.files.needs_save.then_some(self.save_at);
        self.scheduler.next_visit(now).into_iter().chain(next_save).fold(next_search, Duration::min)
    }

    fn is_searching(&self) -> bool {
        !self.scheduler.is_stopped && !self.env.is_once
    }

    pub fn progress(&mut self) -> SourceProgress {
        let mut progress = SourceProgress::of(self.scheduler.streams(), &*self.env.disk, &self.problems);
        self.scheduler
            .streams()
            .for_each(|stream| progress.add_held_records(stream, &self.scheduler.batcher, &self.env));
        progress.troubles = self.scanner.selection.warnings(&*self.env.disk, !progress.files.is_empty());
        progress.troubles.extend(self.scanner.last_scan.errors.clone());
        progress.troubles.extend((!self.scheduler.batcher.framer.is_ready()).then(|| "the parser is not ready".into()));
        progress
    }

    /// Reads each file a last time. Later steps only handle receipts.
    pub fn stop(&mut self, now: Now) {
        self.env.now = now;
        // Rotated files may be gone by the next start, so no search may rest on an older listing.
        self.files.folders.clear_shared();
        if self.is_searching() {
            // A log that has just appeared may be gone by the next start.
            self.take_new_names();
            self.scan_if_needed();
            self.schedule_reviews();
        }
        self.scheduler.stop(self.store.path.is_some(), &self.env, &mut self.files, &mut self.problems);
    }

    /// Saves the final positions.
    pub fn close(mut self) {
        for stream in self.scheduler.streams_mut() {
            stream.collect_receipts(Waker::noop(), &self.env, &mut self.files);
            if stream.is_checked {
                stream.lineage.retire_finished(&self.env, &mut self.files, &mut self.problems);
            }
        }
        self.save(true);
        let (contents, _) = self.pos_file_contents();
        self.store.hand_over(contents);
        if self.problems.lost_bytes > 0 {
            tracing::warn!("in this run at least {} bytes of logs vanished unread", self.problems.lost_bytes);
        }
    }

    /// Leaves `needs_save` set if the save fails.
    pub(super) fn save(&mut self, is_durable: bool) {
        self.files.needs_save = false;
        if self.store.path.is_some() {
            let (contents, count) = self.pos_file_contents();
            self.files.needs_save = !self.store.save(contents, is_durable, &self.env);
            self.save_at = self.env.now.uptime + SECOND + Duration::from_micros(50) * count;
        }
    }

    /// The text of the pos file, and the number of its positions.
    fn pos_file_contents(&self) -> (Vec<u8>, u32) {
        let mut contents = Vec::new();
        let mut count = 0;
        let mut write = |path: &Path, position: &Position, target: Option<&Path>| {
            write_position(&mut contents, path, position, target);
            count += 1;
        };
        // Fluentd uses a path's last line, so that line must describe the current file.
        self.files.unclaimed_positions().for_each(|(path, position)| write(path, position, None));
        for lineage in self.scheduler.idle.values().chain(self.scheduler.streams().map(|stream| &stream.lineage)) {
            lineage.positions().for_each(|position| write(&lineage.path, &position, lineage.link_target()));
        }
        // The patterns come last, so that a file that is cut short has no pattern without its positions.
        self.history.runs().for_each(|(name, run)| write_pattern(&mut contents, name, run));
        (contents, count)
    }
}
