//! Restores the positions of an earlier run, and decides where reading starts in each file.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::state::Tailer;
use crate::builtin::input::tail::discovery::{Scanner, is_named_after};
use crate::builtin::input::tail::env::Now;
use crate::builtin::input::tail::lineage::{Lineage, StartAt, first_position_in, follow_contents, open_sibling};
use crate::builtin::input::tail::positions::{Digest, History, Position, PositionStatus};
use crate::builtin::input::tail::reading::Stream;
use crate::builtin::input::tail::wakeups::Watcher;
use crate::plugin::StartError;

/// A log that is this much older than the pos file may still be missing from it after a crash.
const SAVE_DELAY: Duration = Duration::from_secs(2);

impl Tailer {
    /// Decides where reading starts in each file, and saves that. Reads no line.
    pub fn start(&mut self, now: Now, watcher: Option<Box<dyn Watcher>>) -> Result<(), StartError> {
        self.env.now = now;
        self.scheduler.watcher = watcher;
        let disk = Arc::clone(&self.env.disk);
        let mut saved = self.store.load(&self.env)?;
        self.scanner.selection = self.scanner.patterns.at(now.event_time());
        self.history = History::restore(&saved, &self.scanner.patterns, now);
        if self.env.is_once {
            follow_contents(&mut saved.positions, &self.scanner.selection.scan(&*disk).paths, &self.env);
        }
        let compressed = saved.written.map(|written| self.compressed_since(written)).unwrap_or_default();
        let mut missing =
            Vec::from_iter(saved.positions.values().flatten().copied().filter(|_| !compressed.is_empty()));
        // Every saved file is claimed before any path is treated as a new file.
        for (path, positions) in saved.positions {
            let target = saved.targets.remove(&path);
            self.restore(path, &positions, target, saved.written);
        }
        self.scheduler.check_restored(&self.env, &mut self.files, &mut self.problems);

        let from_head = self.env.params.read_from_head || self.env.is_once;
        // If the pos file lists no patterns, only a file's time shows that it appeared after the last run.
        let written = saved.written.filter(|_| saved.patterns.is_empty());
        let is_new = |path: &Path, since| disk.stat(path).is_ok_and(|s| s.created.unwrap_or(s.modified) > since);
        self.scan(|path, has_run| match has_run || from_head || written.is_some_and(|since| is_new(path, since)) {
            true => StartAt::Head,
            false => StartAt::End,
        });

        // Compressed logs come after the scan, so that the generations of other logs are claimed.
        let found: HashSet<Digest> = self.scheduler.streams().flat_map(|stream| stream.lineage.found_heads()).collect();
        missing.retain(|position| !position.head.is_empty() && !found.contains(&position.head));
        for (path, since) in compressed {
            if let Err(error) = self.follow_compressed(&path, since, &missing) {
                self.problems.report(&path, &error);
            }
        }

        let is_first_run = self.history.begin(&self.scanner.patterns, now) || saved.patterns.is_empty();
        if is_first_run && !self.env.is_once {
            for stream in self.scheduler.streams_mut().filter(|stream| stream.is_checked) {
                // If this fails, at worst an old rotated file is sent.
                let _ = stream.lineage.remember_earlier(&self.env, &mut self.files);
            }
        }
        let warnings = self.scanner.selection.warnings(&*disk, !self.scheduler.followed.is_empty());
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        self.files.folders.finish_step(now.uptime);
        if self.env.is_once {
            // No later scan will look for these files.
            self.files.clear_unclaimed();
        }
        self.save(true);
        if is_first_run && self.files.needs_save {
            self.store.mark_as_used();
        }
        Ok(())
    }

    /// Gives a saved path its stream. If the path no longer matches, its files may be found under other paths.
    fn restore(
        &mut self,
        path: PathBuf,
        positions: &[Position],
        target: Option<PathBuf>,
        saved_at: Option<SystemTime>,
    ) {
        let Scanner { selection, patterns, .. } = &self.scanner;
        let is_included = selection.includes(&path);
        if selection.excludes(&path) || !(is_included || patterns.is_dated(&path)) {
            let read = positions.iter().filter(|position| position.status != PositionStatus::Earlier);
            return read.for_each(|position| self.files.add_unclaimed(&path, position.resumed()));
        }
        let mut stream = Stream::new(self.new_lineage(path, positions), self.scheduler.groups.as_mut(), &self.env);
        stream.lineage.is_expired = !is_included;
        stream.lineage.resume(target, saved_at, &self.env);
        if let Err(error) = stream.lineage.restore(&self.env, &mut self.files) {
            self.problems.report(&stream.lineage.path, &error);
        }
        self.scheduler.insert(stream, &self.env);
    }

    /// The logs that were compressed after the pos file was written, each with the time from which its lines are new.
    fn compressed_since(&self, written: SystemTime) -> Vec<(PathBuf, SystemTime)> {
        let since = written - SAVE_DELAY;
        let elapsed = self.history.elapsed_periods(self.env.now);
        let selections = elapsed.iter().chain([&self.scanner.selection]).filter(|_| !self.env.is_once);
        let logs = selections.flat_map(|selection| selection.scan_compressed(&*self.env.disk, since));
        let logs = logs.filter(|log| !self.scanner.selection.excludes(log));
        logs.filter_map(|log| self.history.since(&log).map(|first_run| (log, first_run.max(since)))).collect()
    }

    /// Follows a log that exists only in compressed form. If it is a renamed generation of another log, it is resumed
    /// from that generation's position in `missing`.
    fn follow_compressed(&mut self, path: &Path, since: SystemTime, missing: &[Position]) -> io::Result<()> {
        if self.scheduler.knows(path) {
            return Ok(());
        }
        let mut saved = Vec::new();
        for sibling in self.files.folders.siblings(path)?.iter().filter(|file| is_named_after(&file.path, path)) {
            let Ok(opened) = open_sibling(sibling, &self.env, &self.files)? else { return Ok(()) };
            let index = first_position_in(missing, &*opened.file)?;
            saved.extend(index.map(|index| Position { status: PositionStatus::Reading, ..missing[index] }));
        }
        let lineage = Lineage::new(path.into(), &saved, Some(since), &self.env, &mut self.files);
        self.add_stream(lineage, StartAt::ElapsedPeriod);
        Ok(())
    }
}
