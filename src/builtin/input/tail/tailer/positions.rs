//! Takes up the positions of an earlier run, and saves them for the next.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;

use super::{SECOND, Slot, Tailer, Watcher, check};
use crate::builtin::input::tail::context::{Context, Now};
use crate::builtin::input::tail::discovery::paths::is_absent;
use crate::builtin::input::tail::lineage::once;
use crate::builtin::input::tail::lineage::{Lineage, Start};
use crate::builtin::input::tail::positions::history::History;
use crate::builtin::input::tail::positions::pos_file::{self, PosFile, Saved};
use crate::builtin::input::tail::positions::position::{Digest, Position, Status};
use crate::disk;
use crate::metrics::warn_throttled;
use crate::plugin::StartError;

/// What a source has saved last, or has tried to. It is handed to the source that takes its place at a reload, whose pos
/// file may be another or none.
#[derive(Default)]
pub struct LastPositions(Mutex<Option<Vec<u8>>>);

impl Tailer {
    fn open_pos_file(&mut self) -> Result<Saved, StartError> {
        let Context { disk, settings, .. } = &mut self.context;
        let Some(path) = &settings.pos_file else { return Ok(Saved::default()) };
        match PosFile::open(Arc::clone(disk), path, settings.modes, settings.follow_inodes) {
            Ok((file, saved)) => {
                self.pos_file = Some(file);
                Ok(saved)
            }
            Err(error) if settings.own_pos_file().is_none() && is_not_ours(&error) => {
                tracing::warn!(
                    "cannot save positions in {}, so a restart loses lines; set a pos_file: {error}",
                    path.display()
                );
                settings.pos_file = None;
                Ok(Saved::default())
            }
            // There are no positions to miss, and each save tries again.
            Err(_) if settings.own_pos_file().is_none() && disk.stat(path).is_err_and(|error| is_absent(&error)) => {
                Ok(Saved::default())
            }
            Err(error) => Err(StartError::cannot(format_args!("use the pos_file {}", path.display()), error)),
        }
    }

    /// The pos file that the source had in its last run, if that was another.
    fn former_pos_file(&self) -> Option<PathBuf> {
        let settings = &self.context.settings;
        let own = std::path::absolute(settings.pos_file.as_ref().filter(|_| !settings.is_once)?).ok()?;
        let noted = settings.last_pos_file.load().ok()??;
        let former =
            if noted.is_empty() { settings.default_pos_file.clone() } else { OsString::from_vec(noted).into() };
        Some(former).filter(|former| *former != own)
    }

    /// Follows a save that no power cut takes back. The note has no bytes for the pos file in the state folder, which
    /// moves with that.
    fn note_pos_file(&mut self) -> io::Result<()> {
        let Context { disk, settings, .. } = &self.context;
        let path = settings.own_pos_file().map(std::path::absolute).transpose()?.unwrap_or_default();
        let path = path.into_os_string().into_vec();
        if settings.last_pos_file.load()?.as_ref() != Some(&path) {
            settings.last_pos_file.save(&path)?;
        }
        if settings.own_pos_file().is_some() {
            // If it stays, nothing leads to it.
            let _ = disk.remove(&settings.default_pos_file);
        }
        self.is_pos_file_noted = true;
        Ok(())
    }

    /// What the source had before a reload, or before its `pos_file` was added, renamed or removed.
    fn inherited(&self) -> Option<Saved> {
        let Context { disk, settings, now, .. } = &self.context;
        if let Some(contents) = self.last_positions.0.lock().take() {
            return Some(Saved {
                written: Some(now.wall),
                ..pos_file::parse(&contents, &settings.default_pos_file, true)
            });
        }
        let path = self.former_pos_file()?;
        let read = || io::Result::Ok((disk.read(&path)?, disk.stat(&path)?.modified));
        let (contents, written) = read()
            .inspect_err(|error| {
                tracing::warn!("cannot take the positions from the former pos_file {}: {error}", path.display());
            })
            .ok()?;
        Some(Saved { written: Some(written), ..pos_file::parse(&contents, &path, true) })
    }

    /// Settles where reading starts in each file, and saves that. Reads no line.
    pub fn start(&mut self, now: Now, watcher: Option<Box<dyn Watcher>>) -> Result<(), StartError> {
        self.context.now = now;
        self.watcher = watcher;
        let mut saved = self.open_pos_file()?;
        if let Some(inherited) = self.inherited() {
            saved = saved.merge(inherited);
        }
        self.selection = self.paths.at(now.event_time());
        self.history = History::recall(&saved, &self.paths, now);
        let Context { disk, settings, .. } = &self.context;
        if settings.is_once {
            once::follow_contents(&mut saved.positions, &self.selection.scan(&**disk).paths, &self.context);
        }
        let compressed = saved.written.map(|written| self.compressed_since(written)).unwrap_or_default();
        let mut known = Vec::from_iter(saved.positions.values().flatten().copied().filter(|_| !compressed.is_empty()));
        // Every saved file is claimed before any path is taken for a new one.
        for (path, positions) in saved.positions {
            if !self.selection.excludes(&path) && (self.selection.includes(&path) || self.paths.is_dated(&path)) {
                self.restore(path, &positions);
            } else {
                let read = positions.into_iter().filter(|position| position.status != Status::Earlier);
                read.for_each(|position| self.context.park(&path, position.resumed()));
            }
        }
        for Slot { stream, .. } in self.slots.values_mut() {
            check(stream, Start::Head, &mut self.context);
            if stream.lineage.is_review_due {
                stream.lineage.park_past(&mut self.context);
            }
            stream.close_files(&self.context);
        }
        let (disk, from_head) = (Arc::clone(&self.context.disk), self.context.settings.read_from_head);
        // Where a pos file names no patterns, one that had matched nothing is told only by the times of its files.
        let written = saved.written.filter(|_| saved.patterns.is_empty());
        let is_new = |path: &Path, since| disk.stat(path).is_ok_and(|s| s.created.unwrap_or(s.modified) > since);
        self.scan(|path, has_run| match has_run || from_head || written.is_some_and(|since| is_new(path, since)) {
            true => Start::Head,
            false => Start::End,
        });
        // After the scan, so that the generations of other logs are claimed.
        let found = HashSet::<Digest>::from_iter(self.found_heads());
        known.retain(|position| !position.head.is_empty() && !found.contains(&position.head));
        for (path, since) in compressed {
            if let Err(error) = self.take_up_compressed(&path, since, &known) {
                self.context.report(&path, &error);
            }
        }
        let is_first_run = self.history.begin(&self.paths, now) || saved.patterns.is_empty();
        if is_first_run && !self.context.settings.is_once {
            for Slot { stream, .. } in self.slots.values_mut().filter(|slot| slot.stream.is_checked) {
                // Without it, at worst an old file is sent.
                let _ = stream.lineage.remember_earlier(&mut self.context);
            }
        }
        self.selection.complaints(&*disk, !self.slots.is_empty()).iter().for_each(|why| tracing::warn!("{why}"));
        self.context.folders.forget();
        if self.context.settings.is_once {
            // No later scan will look for them.
            self.context.parked.clear();
        }
        let is_saved = self.save(true);
        if let Some(file) = self.pos_file.as_ref().filter(|_| is_first_run && !is_saved) {
            let _ = file.mark_as_used();
        }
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
        *self.last_positions.0.lock() = Some(self.contents().0);
        if self.context.lost_bytes > 0 {
            tracing::warn!("in this run at least {} bytes of logs vanished unread", self.context.lost_bytes);
        }
    }

    fn restore(&mut self, path: PathBuf, positions: &[Position]) {
        let since = self.history.since(&path).filter(|_| !self.context.settings.is_once);
        let lineage = Lineage::new(path, positions, since, &mut self.context);
        let mut stream = self.new_stream(lineage);
        stream.lineage.is_expired = !self.selection.includes(&stream.lineage.path);
        if let Err(error) = stream.lineage.restore(&mut self.context) {
            self.context.report(&stream.lineage.path, &error);
        }
        self.insert(stream);
    }

    /// The text of the pos file, and the number of its positions.
    fn contents(&self) -> (Vec<u8>, u32) {
        let mut contents = Vec::new();
        let mut count = 0;
        let mut write = |path: &Path, position: &Position| {
            pos_file::write_line(&mut contents, path, position);
            count += 1;
        };
        // Fluentd goes by a path's last line, so that must be the current file's.
        self.context.parked.values().for_each(|parked| write(&parked.path, &parked.position));
        for lineage in self.dormant.values().chain(self.slots.values().map(|slot| &slot.stream.lineage)) {
            lineage.positions().for_each(|position| write(&lineage.path, &position));
        }
        // These come last, so that a file that is cut short has no pattern without its positions.
        self.history.runs().for_each(|(name, run)| pos_file::write_pattern(&mut contents, name, run));
        (contents, count)
    }

    fn write_pos_file(&mut self, path: &Path, contents: Vec<u8>, for_good: bool) -> io::Result<()> {
        let Context { disk, settings, .. } = &self.context;
        let file = match &mut self.pos_file {
            Some(file) => file,
            None => self.pos_file.insert(PosFile::open(Arc::clone(disk), path, settings.modes, false)?.0),
        };
        file.save(contents)?;
        if for_good { file.sync() } else { Ok(()) }
    }

    /// With `for_good`, not even a power cut brings earlier positions back. Returns whether it has succeeded.
    pub(super) fn save(&mut self, for_good: bool) -> bool {
        self.context.has_moved = false;
        let Some(path) = self.context.settings.pos_file.clone() else { return true };
        let (contents, count) = self.contents();
        let saved = self.write_pos_file(&path, contents, for_good);
        let Context { now, has_moved, settings, .. } = &mut self.context;
        if let Err(error) = saved {
            warn_throttled!(path; "cannot save {}, so a restart may repeat lines: {error}", path.display());
            *has_moved = true;
        }
        self.save_at = now.uptime + SECOND + Duration::from_micros(50) * count;
        let is_saved = !*has_moved;
        if is_saved && for_good && !self.is_pos_file_noted && !settings.is_once {
            // The manifest is in the same folder, and its warning covers this.
            let _ = self.note_pos_file();
        }
        is_saved
    }
}

/// Whether the agent may not use a file, or another agent does.
fn is_not_ours(error: &io::Error) -> bool {
    disk::is_forbidden(error) || error.kind() == io::ErrorKind::ResourceBusy
}
