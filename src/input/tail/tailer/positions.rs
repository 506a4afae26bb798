//! Takes up the positions of an earlier run, and saves them for the next.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;

use super::{SECOND, Slot, Tailer, Watcher, check};
use crate::input::tail::context::{Context, Now};
use crate::input::tail::once;
use crate::input::tail::pos_file::{self, PosFile, Saved};
use crate::input::tail::position::Position;
use crate::input::tail::rotation::Start;
use crate::input::tail::stream::Stream;
use crate::metrics::warn_throttled;
use crate::net::Handover;
use crate::plugin::StartError;

/// The positions that sources had when a reload replaced them, for those whose pos file is another or none.
static HANDED_ON: Mutex<BTreeMap<PathBuf, Vec<Position>>> = Mutex::new(BTreeMap::new());

impl Tailer {
    /// Settles where reading starts in each file, and saves that. Reads no line.
    pub fn start(&mut self, now: Now, watcher: Option<Box<dyn Watcher>>) -> Result<(), StartError> {
        (self.context.now, self.watcher) = (now, watcher);
        let Context { disk, settings, .. } = &self.context;
        let mut saved = Saved::default();
        if let Some(path) = &settings.pos_file {
            let opened = PosFile::open(Arc::clone(disk), path, settings.modes, settings.follow_inodes);
            let cannot_use = |error| StartError::cannot(format_args!("use the pos_file {}", path.display()), error);
            (self.pos_file, saved) = opened.map(|(file, saved)| (Some(file), saved)).map_err(cannot_use)?;
        }
        self.selection = self.paths.at(now.event_time());
        for (path, positions) in HANDED_ON.lock().extract_if(.., |path, _| self.selection.includes(path)) {
            saved.positions.entry(path).or_insert(positions);
        }
        if settings.is_once {
            once::follow_contents(&mut saved.positions, &self.selection.scan(&**disk).paths, &self.context);
        }
        // Every saved file is claimed before any path is taken for a new one.
        for (path, positions) in saved.positions {
            if !self.selection.excludes(&path) && (self.selection.includes(&path) || self.paths.is_dated(&path)) {
                self.restore(path, &positions);
            } else {
                positions.into_iter().for_each(|position| self.context.park(&path, position));
            }
        }
        for slot in self.slots.values_mut() {
            check(&mut slot.stream, Start::Head, &mut self.context);
            slot.stream.close_files(&self.context);
        }
        let (disk, from_head) = (Arc::clone(&self.context.disk), self.context.settings.read_from_head);
        let is_new = |path: &Path, since| disk.stat(path).is_ok_and(|s| s.created.unwrap_or(s.modified) > since);
        self.scan(|path| match from_head || saved.written.is_some_and(|since| is_new(path, since)) {
            true => Start::Head,
            false => Start::End,
        });
        self.selection.complaints(&*disk, !self.slots.is_empty()).iter().for_each(|why| tracing::warn!("{why}"));
        self.context.folders.forget();
        if self.context.settings.is_once {
            // No later scan will look for them.
            self.context.parked.clear();
        }
        self.save(true);
        Ok(())
    }

    /// Saves the final positions.
    pub fn close(mut self) {
        for Slot { stream, .. } in self.slots.values_mut() {
            stream.collect(Waker::noop(), &mut self.context);
            if stream.is_checked {
                stream.lineage.retire(&mut self.context);
            }
        }
        self.save(true);
        if Handover::is_under_way() {
            let lineages = self.slots.values().map(|slot| &slot.stream.lineage);
            HANDED_ON.lock().extend(lineages.map(|lineage| (lineage.path.clone(), lineage.positions().collect())));
        }
        if self.context.lost_bytes > 0 {
            tracing::warn!("in this run at least {} bytes of logs vanished unread", self.context.lost_bytes);
        }
    }

    fn restore(&mut self, path: PathBuf, positions: &[Position]) {
        let mut stream = self.new_stream(path, positions);
        stream.lineage.is_expired = !self.selection.includes(&stream.lineage.path);
        if let Err(error) = stream.lineage.restore(&mut self.context) {
            self.context.report(&stream.lineage.path, &error);
        }
        self.insert(stream);
    }

    /// With `for_good`, not even a power cut brings earlier positions back.
    pub(super) fn save(&mut self, for_good: bool) {
        let Context { now, parked, has_moved, settings, .. } = &mut self.context;
        *has_moved = false;
        let (Some(file), Some(path)) = (&mut self.pos_file, &settings.pos_file) else { return };
        let mut contents = Vec::new();
        // Fluentd goes by a path's last line, so that must be the current file's.
        parked.values().for_each(|parked| pos_file::write_line(&mut contents, &parked.path, &parked.position));
        for Slot { stream: Stream { lineage, .. }, .. } in self.slots.values() {
            lineage.positions().for_each(|position| pos_file::write_line(&mut contents, &lineage.path, &position));
        }
        if let Err(error) = file.save(contents).and_then(|()| if for_good { file.sync() } else { Ok(()) }) {
            warn_throttled!(path; "cannot save {}, so a restart may repeat lines: {error}", path.display());
            *has_moved = true;
        }
        self.save_at = now.uptime + SECOND + Duration::from_micros(50) * self.slots.len() as u32;
    }
}
