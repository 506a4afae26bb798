//! The one owner of a source's streams, which gives each its turns.

mod bell;
mod discovery;
mod new_names;
mod positions;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, SystemTime};

pub use bell::{Bell, StreamId, Watcher};
use new_names::FolderWatches;
use positions::LastPositions;

use super::context::{Context, Now};
use super::discovery::paths::{Paths, Selection};
use super::lineage::{Lineage, Start};
use super::positions::history::History;
use super::positions::pos_file::PosFile;
use super::reading::pace::{Pace, Pacer, next_on_grid};
use super::reading::report::Progress;
use super::reading::stream::{Outlet, Stream, Turn};
use super::reading::throttle::{Groups, Throttle};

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
    last_positions: Arc<LastPositions>,
    /// Whether `last_pos_file` names this pos file.
    is_pos_file_noted: bool,
    history: History,
    slots: BTreeMap<StreamId, Slot>,
    /// The logs that have nothing to read, and whose rotated files are remembered.
    dormant: BTreeMap<PathBuf, Lineage>,
    folder_watches: FolderWatches,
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
    call_all_at: Duration,
    review_at: Duration,
    save_at: Duration,
    is_stopped: bool,
}

impl Tailer {
    pub fn new(
        context: Context,
        outlet: Outlet,
        paths: Paths,
        groups: Option<Groups>,
        last_positions: Arc<LastPositions>,
    ) -> Self {
        Self {
            bell: Arc::default(),
            context,
            outlet,
            paths,
            groups,
            watcher: None,
            pos_file: None,
            last_positions,
            is_pos_file_noted: false,
            history: History::default(),
            slots: BTreeMap::new(),
            dormant: BTreeMap::new(),
            folder_watches: FolderWatches::default(),
            queue: BTreeMap::new(),
            pacer: Pacer::default(),
            blocked: None,
            blocked_at: Duration::ZERO,
            selection: Selection::default(),
            folders: Vec::new(),
            closed_folders: Vec::new(),
            survey_at: Duration::ZERO,
            scan_at: Duration::ZERO,
            call_all_at: Duration::ZERO,
            review_at: Duration::ZERO,
            save_at: Duration::ZERO,
            is_stopped: false,
        }
    }

    /// Does what is due, and returns when to call again unless the bell rings first.
    pub fn step(&mut self, now: Now) -> Duration {
        self.context.now = now;
        let now = now.uptime;
        for id in self.bell.take_calls() {
            self.call(id, true);
        }
        if self.is_surveying() {
            self.take_new_names();
            if now >= self.survey_at {
                self.survey();
            }
            if now >= self.review_at {
                self.review();
            }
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
        let next_survey = if self.is_surveying() { self.survey_at.min(self.review_at) } else { now + SECOND };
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
        self.context.now = now;
        if self.is_surveying() {
            // A log that has just appeared may be gone by the next start.
            self.take_new_names();
            self.survey();
            self.review();
        }
        self.watcher = None;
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

    fn new_stream(&mut self, lineage: Lineage) -> Stream {
        let throttle = Throttle::new(&lineage.path, self.context.settings.bytes_per_second, self.groups.as_mut());
        Stream::new(lineage, throttle, &self.context)
    }

    /// For a log that has no generation to read.
    fn put_to_rest(&mut self, lineage: Lineage) {
        if lineage.remembered_files() > 0 {
            self.dormant.insert(lineage.path.clone(), lineage);
        }
    }

    fn insert(&mut self, mut stream: Stream) {
        stream.close_files(&self.context);
        let id = self.context.next_serial();
        self.context.followed.insert(stream.lineage.path.clone(), id);
        let (waker, due) = (self.bell.waker(id), (self.context.now.uptime, id));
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
        if pace.takes_check(
            !stream.is_checked
                || stream.lineage.needs_check()
                || !stream.lineage.is_steady()
                || stream.lineage.is_review_due,
            now,
        ) {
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
            self.slots.remove(&id).into_iter().for_each(|slot| self.put_to_rest(slot.stream.lineage));
            self.pacer.streams = self.slots.len();
            self.context.wants_scan = true;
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
