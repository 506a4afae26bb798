//! The one owner of a source's streams: finds files, gives each stream its turns, and saves the positions.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, SystemTime};

use parking_lot::{Condvar, Mutex};

use super::context::{Context, Now};
use super::once;
use super::pace::{Pace, Pacer, next_on_grid};
use super::paths::{Paths, Scan, Selection, is_absent, last_change};
use super::pos_file::{self, PosFile, Saved};
use super::position::Position;
use super::report::Progress;
use super::rotation::{Lineage, Start};
use super::stream::{Outlet, Stream, Turn};
use super::throttle::{Groups, Throttle};
use crate::disk;
use crate::metrics::warn_throttled;
use crate::net::Handover;
use crate::plugin::StartError;

/// What a file may give in one turn.
const QUOTA: usize = 256 << 10;
/// A stream learns of a full buffer only by sending to it. While one is full, all turns together take about this much.
const OVERSHOOT: usize = 8 << 20;
/// A buffer that is being emptied has room again within this time, so it is cheaper for all streams to wait with the
/// first that met it than for each to find out.
const SHARED_WAIT: Duration = Duration::from_millis(20);
/// A stream that has waited so long for its turn shares no wait: it may feed another buffer.
const OVERDUE: Duration = Duration::from_millis(500);
/// A step ends after this many bytes, so that a backlog holds up neither discovery nor a stop.
const STEP_BYTES: u64 = 8 << 20;
/// How much of deleted files is taken into full buffers at a stop.
const RESCUE_BYTES: u64 = 64 << 20;
const SECOND: Duration = Duration::from_secs(1);

/// The positions that sources had when a reload replaced them, for those whose pos file is another or none.
static HANDED_ON: Mutex<BTreeMap<PathBuf, Vec<Position>>> = Mutex::new(BTreeMap::new());

pub type StreamId = u64;

/// Tells of changes to files by ringing the `Bell`.
pub trait Watcher: Send {
    fn watch(&mut self, path: &Path, stream: StreamId) -> bool;
    fn unwatch(&mut self, path: &Path);
}

/// How other threads ask for a step.
#[derive(Default)]
pub struct Bell {
    /// `Some` once it has rung, with the streams to visit.
    calls: Mutex<Option<BTreeSet<StreamId>>>,
    rung: Condvar,
}

impl Bell {
    pub fn ring(&self, stream: Option<StreamId>) {
        self.calls.lock().get_or_insert_default().extend(stream);
        self.rung.notify_one();
    }

    pub fn wait(&self, timeout: Duration) {
        let mut calls = self.calls.lock();
        if calls.is_none() && !timeout.is_zero() {
            self.rung.wait_for(&mut calls, timeout);
        }
    }
}

struct Call(Arc<Bell>, StreamId);

impl Wake for Call {
    fn wake(self: Arc<Self>) {
        self.0.ring(Some(self.1));
    }
}

struct Slot {
    stream: Stream,
    pace: Pace,
    waker: Waker,
    /// The slot's key in the queue.
    due: (Duration, u64),
    /// The generation that the path led to when a watch was tried, and whether that worked.
    watch: Option<(u64, bool)>,
    is_called: bool,
}

pub struct Tailer {
    pub bell: Arc<Bell>,
    pub context: Context,
    pub outlet: Outlet,
    pub paths: Paths,
    groups: Option<Groups>,
    watcher: Option<Box<dyn Watcher>>,
    pos_file: Option<PosFile>,
    slots: BTreeMap<StreamId, Slot>,
    /// By time, and then by order of arrival.
    queue: BTreeMap<(Duration, u64), StreamId>,
    pacer: Pacer,
    /// The stream that last met a full buffer, for as long as it waits.
    blocked: Option<StreamId>,
    /// When a stream met a full buffer while none was waiting.
    blocked_at: Duration,
    selection: Selection,
    /// The folders of the last scan.
    folders: Vec<(PathBuf, Option<SystemTime>)>,
    /// Why it could not look into others.
    closed_folders: Vec<String>,
    survey_at: Duration,
    scan_at: Duration,
    save_at: Duration,
    is_stopped: bool,
}

impl Tailer {
    pub fn new(context: Context, outlet: Outlet, paths: Paths, groups: Option<Groups>) -> Self {
        Self {
            bell: Arc::default(),
            context,
            outlet,
            paths,
            groups,
            watcher: None,
            pos_file: None,
            slots: BTreeMap::new(),
            queue: BTreeMap::new(),
            pacer: Pacer::default(),
            blocked: None,
            blocked_at: Duration::ZERO,
            selection: Selection::default(),
            folders: Vec::new(),
            closed_folders: Vec::new(),
            survey_at: Duration::ZERO,
            scan_at: Duration::ZERO,
            save_at: Duration::ZERO,
            is_stopped: false,
        }
    }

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

    /// Does what is due, and returns when to call again unless the bell rings first.
    pub fn step(&mut self, now: Now) -> Duration {
        self.context.now = now;
        let (now, calls) = (now.uptime, self.bell.calls.lock().take());
        for id in calls.into_iter().flatten() {
            self.call(id, true);
        }
        if now >= self.survey_at && self.is_surveying() {
            self.survey();
        }
        let (last_ticket, mut bytes) = (self.context.next_serial(), 0);
        while self.shared_wait().is_none()
            && let Some(first) = self.queue.first_entry().filter(|first| *first.key() < (now, last_ticket))
        {
            let id = first.remove();
            bytes += self.visit(id);
            if bytes >= STEP_BYTES {
                break;
            }
        }
        self.context.folders.forget();
        if self.outlet.buffer.len() > 2 * QUOTA {
            self.outlet.buffer = Vec::new();
        }
        if self.context.has_moved && now >= self.save_at {
            self.save(false);
        }
        let next_visit = self.shared_wait().or(self.queue.first_key_value().map(|((due, _), _)| *due));
        let next_survey = if self.is_surveying() { self.survey_at } else { now + SECOND };
        next_visit.into_iter().chain(self.context.has_moved.then_some(self.save_at)).fold(next_survey, Duration::min)
    }

    /// Until when the streams that are due wait with the blocked one, whose waker rings the bell if that ends sooner.
    fn shared_wait(&mut self) -> Option<Duration> {
        let (now, &(due, _)) = (self.context.now.uptime, self.queue.first_key_value()?.0);
        let until =
            Some((self.blocked_at + SHARED_WAIT).min(due + OVERDUE)).filter(|&until| due <= now && now < until)?;
        let Slot { stream, waker, .. } = self.slots.get_mut(&self.blocked?)?;
        if stream.pressure.poll(waker).is_ready() {
            self.blocked = None;
        }
        self.blocked.and(Some(until))
    }

    /// Gives each file a last turn. Later steps only take note of receipts.
    pub fn stop(&mut self, now: Now) {
        (self.context.now, self.watcher) = (now, None);
        let (mut budget, mut bytes) = (RESCUE_BYTES, 0);
        for id in self.slots.keys().copied().collect::<Vec<_>>() {
            let Some(slot) = self.slots.get_mut(&id).filter(|_| bytes < STEP_BYTES) else { break };
            (slot.is_called, slot.stream.is_checked) = (true, false);
            bytes += self.visit(id);
        }
        for Slot { stream, waker, .. } in self.slots.values_mut() {
            stream.rescue_deleted(&mut budget, QUOTA, &mut self.outlet, &mut self.context);
            stream.flush_at_stop(&mut self.outlet, &mut self.context);
            stream.collect(waker, &mut self.context);
        }
        self.queue.clear();
        self.is_stopped = true;
    }

    fn is_surveying(&self) -> bool {
        !self.is_stopped && !self.context.settings.is_once
    }

    pub fn progress(&mut self) -> Progress {
        let mut progress = Progress::of(self.slots.values().map(|slot| &slot.stream), &self.context);
        progress.troubles = self.selection.complaints(&*self.context.disk, !progress.files.is_empty());
        progress.troubles.extend(self.closed_folders.clone());
        progress.troubles.extend((!self.outlet.records.is_ready()).then(|| "the parser is not ready".into()));
        progress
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

    fn new_stream(&mut self, path: PathBuf, saved: &[Position]) -> Stream {
        let throttle = Throttle::new(&path, self.context.settings.bytes_per_second, self.groups.as_mut());
        Stream::new(Lineage::new(path, saved, &mut self.context), throttle, &self.context)
    }

    fn insert(&mut self, mut stream: Stream) {
        stream.close_files(&self.context);
        self.context.followed.insert(stream.lineage.path.clone());
        let id = self.context.next_serial();
        let (waker, due) = (Arc::new(Call(Arc::clone(&self.bell), id)).into(), (self.context.now.uptime, id));
        self.slots.insert(id, Slot { stream, pace: Pace::default(), waker, due, watch: None, is_called: false });
        self.queue.insert(due, id);
        self.pacer.streams = self.slots.len();
    }

    /// Brings a stream's visit forward to now.
    fn call(&mut self, id: StreamId, has_news: bool) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        slot.is_called |= has_news;
        if slot.due.0 > self.context.now.uptime || !self.queue.contains_key(&slot.due) {
            self.queue.remove(&slot.due);
            slot.due = (self.context.now.uptime, self.context.next_serial());
            self.queue.insert(slot.due, id);
        }
    }

    /// Scans if there is a reason to, which a look at the folders' times shows at little cost.
    fn survey(&mut self) {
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

    fn scan(&mut self, start_of: impl Fn(&Path) -> Start) {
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

    /// Returns how many bytes were taken in.
    fn visit(&mut self, id: StreamId) -> u64 {
        let quota =
            if self.blocked.is_some() { (OVERSHOOT / self.slots.len().max(1)).clamp(1 << 10, QUOTA) } else { QUOTA };
        let (Some(slot), context) = (self.slots.get_mut(&id), &mut self.context) else { return 0 };
        let Slot { stream, pace, waker, .. } = slot;
        let (now, progress) = (context.now.uptime, stream.progress);
        // A busy stream is back soon enough without being woken for each receipt.
        stream.collect(if pace.is_busy() && !self.is_stopped { Waker::noop() } else { waker }, context);
        if self.is_stopped {
            return 0;
        }
        if pace.takes_check(!stream.is_checked || stream.lineage.needs_check() || !stream.lineage.is_steady(), now) {
            check(stream, Start::HeadUnlessCopy, context);
        }
        if std::mem::take(&mut slot.is_called) || pace.is_busy() {
            stream.expect_more();
        }
        let turn = stream.read(quota, waker, &mut self.outlet, context);
        if stream.is_checked && matches!(turn, Ok(Turn::CaughtUp | Turn::More)) {
            context.report_success(&stream.lineage.path);
        }
        let mut turn = turn.unwrap_or_else(|error| {
            report(stream, &error, context);
            Turn::PausedUntil(now + self.pacer.unwatched_interval())
        });
        let bytes = stream.progress - progress;
        self.pacer.observe(pace, bytes > 0, now);
        if stream.collect(if pace.is_busy() && turn != Turn::Blocked { Waker::noop() } else { waker }, context) {
            turn = Turn::More;
        }
        if stream.is_checked {
            stream.lineage.retire(context);
        }
        stream.close_files(context);
        if stream.pressure.poll(waker).is_pending() {
            if self.blocked.replace(id).is_none() {
                self.blocked_at = now;
            }
        } else {
            self.blocked.take_if(|blocked| *blocked == id);
        }
        self.plan(id, turn);
        bytes
    }

    /// Queues the next visit, and adds or removes the stream's watch.
    fn plan(&mut self, id: StreamId, turn: Turn) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        let (now, pacer, lineage) = (self.context.now.uptime, &mut self.pacer, &slot.stream.lineage);
        let is_quiet = turn == Turn::CaughtUp && !slot.pace.is_busy() && lineage.is_steady();
        let to_watch = lineage.current().filter(|_| is_quiet).map(|current| current.serial);
        let mut is_newly_watched = false;
        if let Some(watcher) = self.watcher.as_mut().filter(|_| slot.watch.map(|(serial, _)| serial) != to_watch) {
            if let Some((_, true)) = slot.watch {
                watcher.unwatch(&lineage.path);
                pacer.watches -= 1;
            }
            is_newly_watched = to_watch.is_some() && pacer.may_watch() && watcher.watch(&lineage.path, id);
            pacer.watches += usize::from(is_newly_watched);
            slot.watch = to_watch.map(|serial| (serial, is_newly_watched));
        }
        self.queue.remove(&slot.due);
        if lineage.generations.is_empty() {
            pacer.set_busy(&mut slot.pace, false);
            self.context.followed.remove(&lineage.path);
            self.blocked.take_if(|blocked| *blocked == id);
            self.slots.remove(&id);
            (pacer.streams, self.context.wants_scan) = (self.slots.len(), true);
            return;
        }
        let after = |interval| next_on_grid(now, interval);
        let due = match turn {
            Turn::More => now,
            // A write may have come just before the watch.
            Turn::CaughtUp if is_newly_watched => now,
            Turn::CaughtUp if slot.pace.is_busy() => after(pacer.busy_interval()),
            Turn::CaughtUp if !lineage.is_steady() => after(pacer.rotating_interval()),
            Turn::CaughtUp if slot.stream.is_checked && matches!(slot.watch, Some((_, true))) => {
                after(pacer.watched_interval())
            }
            Turn::CaughtUp | Turn::Blocked => after(pacer.unwatched_interval()),
            Turn::PausedUntil(until) => until.min(after(pacer.unwatched_interval())),
        };
        let flush_due = slot.stream.flush_due(&self.outlet, &self.context).filter(|_| turn == Turn::CaughtUp);
        slot.due = (flush_due.map_or(due, |flush| due.min(flush.max(now))), self.context.next_serial());
        self.queue.insert(slot.due, id);
    }

    /// With `for_good`, not even a power cut brings earlier positions back.
    fn save(&mut self, for_good: bool) {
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

/// Keeps the looking for new files to a small share of the time.
fn survey_pause(names: usize) -> Duration {
    Duration::from_micros(500 * names as u64)
}

fn check(stream: &mut Stream, start: Start, context: &mut Context) {
    let outcome = stream.lineage.check(start, context);
    stream.is_checked = outcome.is_ok();
    if let Err(error) = outcome {
        report(stream, &error, context);
        context.wants_scan |= stream.lineage.generations.is_empty() && error.kind() != io::ErrorKind::PermissionDenied;
    }
}

fn report(stream: &Stream, error: &io::Error, context: &mut Context) {
    // An interruption is a rotation that came between two calls, which the next visit sorts out.
    if error.kind() != io::ErrorKind::Interrupted {
        context.report(&stream.lineage.path, error);
    }
}
