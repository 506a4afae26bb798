//! Holds the streams of a source, and visits each when it is due: checks its path, reads it and handles its receipts.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::batcher::Batcher;
use super::block::BLOCK_SIZE;
use super::polling::{PollIntervals, PollState};
use super::stream::{DRAIN_BYTES, Quota, ReadOutcome, Stream};
use super::throttle::GroupLimits;
use crate::builtin::input::tail::env::{TailEnv, next_multiple};
use crate::builtin::input::tail::lineage::{FileTable, FollowedPaths, Lineage, StartAt};
use crate::builtin::input::tail::problems::Problems;
use crate::builtin::input::tail::wakeups::{StreamId, Wakeups, Watcher};

/// If its route cannot be probed, a stream detects a full buffer only by sending to it. Under backpressure, one visit to
/// each such stream reads about this many bytes in total.
const OVERSHOOT: usize = 8 << 20;
/// A buffer that is being emptied has room again within this time. So when one stream gets backpressure, all streams
/// wait this long, which is cheaper than each stream probing the buffer with a batch.
const SHARED_WAIT: Duration = Duration::from_millis(20);
/// A stream whose visit is this late does not join the shared wait, since it may feed another buffer.
const OVERDUE: Duration = Duration::from_millis(500);
/// A step ends after this many bytes, so that a backlog holds up neither discovery nor a shutdown.
const STEP_BYTES: u64 = 8 << 20;

struct ScheduledStream {
    stream: Stream,
    poll: PollState,
    waker: Waker,
    /// The stream's key in the queue.
    due: (Duration, u64),
    /// The serial number of the generation that was current when a watch was tried, and whether that worked.
    watch: Option<(u64, bool)>,
    was_woken: bool,
}

pub struct Scheduler {
    pub wakeups: Arc<Wakeups>,
    pub watcher: Option<Box<dyn Watcher>>,
    pub batcher: Batcher,
    pub groups: Option<GroupLimits>,
    pub followed: FollowedPaths,
    /// The logs that have remembered files but nothing to read, and so have no stream.
    pub idle: BTreeMap<PathBuf, Lineage>,
    /// After the shutdown, a visit only handles receipts.
    pub is_stopped: bool,
    streams: BTreeMap<StreamId, ScheduledStream>,
    /// By time, and then by sequence number.
    queue: BTreeMap<(Duration, u64), StreamId>,
    /// The last sequence number that was given to a stream or a visit.
    sequence: u64,
    intervals: PollIntervals,
    /// The stream that last got backpressure, until that backpressure ends.
    blocked: Option<StreamId>,
    /// When a stream got backpressure while no other was blocked.
    blocked_at: Duration,
}

impl Scheduler {
    pub fn new(batcher: Batcher, groups: Option<GroupLimits>) -> Self {
        Self {
            wakeups: Arc::default(),
            watcher: None,
            batcher,
            groups,
            followed: HashMap::new(),
            idle: BTreeMap::new(),
            is_stopped: false,
            streams: BTreeMap::new(),
            queue: BTreeMap::new(),
            sequence: 0,
            intervals: PollIntervals::default(),
            blocked: None,
            blocked_at: Duration::ZERO,
        }
    }

    pub fn streams(&self) -> impl Iterator<Item = &Stream> {
        self.streams.values().map(|entry| &entry.stream)
    }

    pub fn streams_mut(&mut self) -> impl Iterator<Item = &mut Stream> {
        self.streams.values_mut().map(|entry| &mut entry.stream)
    }

    pub fn stream_at(&self, path: &Path) -> Option<&Stream> {
        self.streams.get(self.followed.get(path)?).map(|entry| &entry.stream)
    }

    /// Whether the path has a stream, or is idle.
    pub fn knows(&self, path: &Path) -> bool {
        self.followed.contains_key(path) || self.idle.contains_key(path)
    }

    pub fn insert(&mut self, mut stream: Stream, env: &TailEnv) {
        stream.close_files(env);
        self.sequence += 1;
        let id = self.sequence;
        self.followed.insert(stream.lineage.path.clone(), id);
        let waker = self.wakeups.waker(id);
        let due = (env.now.uptime, id);
        let poll = PollState::default();
        self.streams.insert(id, ScheduledStream { stream, poll, waker, due, watch: None, was_woken: false });
        self.queue.insert(due, id);
        self.intervals.streams = self.streams.len();
    }

    /// Keeps a log that has no generation to read, if it has remembered files or a postponed search.
    pub fn insert_idle(&mut self, lineage: Lineage) {
        if lineage.has_state() {
            self.idle.insert(lineage.path.clone(), lineage);
        }
    }

    fn enqueue(&mut self, id: StreamId, time: Duration) {
        let Some(entry) = self.streams.get_mut(&id) else { return };
        self.queue.remove(&entry.due);
        self.sequence += 1;
        entry.due = (time, self.sequence);
        self.queue.insert(entry.due, id);
    }

    /// Reschedules a stream's next visit for now.
    fn visit_soon(&mut self, id: StreamId, now: Duration) {
        if self.streams.get(&id).is_some_and(|entry| entry.due.0 > now || !self.queue.contains_key(&entry.due)) {
            self.enqueue(id, now);
        }
    }

    /// Returns the path's stream, if it has one.
    pub fn visit_path_soon(&mut self, path: &Path, now: Duration) -> Option<&mut Stream> {
        let id = *self.followed.get(path)?;
        self.visit_soon(id, now);
        self.streams.get_mut(&id).map(|entry| &mut entry.stream)
    }

    /// Returns how many streams were chosen.
    pub fn visit_soon_if(&mut self, now: Duration, mut is_chosen: impl FnMut(&mut Stream) -> bool) -> usize {
        let chosen = self.streams.iter_mut().filter_map(|(id, entry)| is_chosen(&mut entry.stream).then_some(*id));
        let chosen = Vec::from_iter(chosen);
        chosen.iter().for_each(|&id| self.visit_soon(id, now));
        chosen.len()
    }

    pub fn take_wakeups(&mut self, now: Duration) {
        for id in self.wakeups.take_streams() {
            self.streams.entry(id).and_modify(|entry| entry.was_woken = true);
            self.visit_soon(id, now);
        }
    }

    /// Checks the path of each stream that was restored from the pos file.
    pub fn check_restored(&mut self, env: &TailEnv, files: &mut FileTable, problems: &mut Problems) {
        for ScheduledStream { stream, .. } in self.streams.values_mut() {
            stream.check(StartAt::Head, &self.followed, env, files, problems);
            if stream.lineage.is_review_due {
                stream.lineage.release_remembered(files);
            }
            stream.close_files(env);
        }
    }

    /// Visits each stream that is due, at most once.
    pub fn visit_due(&mut self, env: &TailEnv, files: &mut FileTable, problems: &mut Problems) {
        let last = (env.now.uptime, self.sequence);
        let mut bytes = 0;
        while bytes < STEP_BYTES
            && self.shared_wait(env.now.uptime).is_none()
            && let Some(first) = self.queue.first_entry().filter(|first| *first.key() <= last)
        {
            let id = first.remove();
            bytes += self.visit(id, false, env, files, problems);
            self.take_backpressure(env.now.uptime);
        }
        // The thread may sleep next, and no other thread is sure to run the queued blocks.
        if self.next_visit(env.now.uptime).is_none_or(|due| due > env.now.uptime) {
            self.batcher.backlog.finish();
            self.take_backpressure(env.now.uptime);
        }
        if self.batcher.buffer.len() > 2 * BLOCK_SIZE {
            self.batcher.buffer = Vec::new();
        }
        self.batcher.memory.set(self.batcher.buffer.len() + self.batcher.backlog.memory());
    }

    /// Gives the streams the backpressure that their queued blocks have met.
    fn take_backpressure(&mut self, now: Duration) {
        for (origin, mut pressure) in self.batcher.backlog.take_backpressure() {
            let Some(&id) = self.followed.get(&origin.path) else { continue };
            self.streams.entry(id).and_modify(|entry| entry.stream.pressure.absorb(&mut pressure));
            self.note_backpressure(id, now);
        }
    }

    fn note_backpressure(&mut self, id: StreamId, now: Duration) {
        let Some(ScheduledStream { stream, waker, .. }) = self.streams.get_mut(&id) else { return };
        if stream.pressure.poll(waker).is_ready() {
            self.blocked.take_if(|blocked| *blocked == id);
        } else if self.blocked.replace(id).is_none() {
            self.blocked_at = now;
        }
    }

    pub fn next_visit(&mut self, now: Duration) -> Option<Duration> {
        self.shared_wait(now).or(self.queue.first_key_value().map(|((due, _), _)| *due))
    }

    /// Returns the time until which due streams wait for the blocked stream, whose waker may end the wait sooner.
    fn shared_wait(&mut self, now: Duration) -> Option<Duration> {
        let (&(due, _), _) = self.queue.first_key_value()?;
        let until =
            Some((self.blocked_at + SHARED_WAIT).min(due + OVERDUE)).filter(|&until| due <= now && now < until)?;
        let ScheduledStream { stream, waker, .. } = self.streams.get_mut(&self.blocked?)?;
        if stream.pressure.poll(waker).is_ready() {
            self.blocked = None;
        }
        self.blocked.and(Some(until))
    }

    /// Visits each stream a last time, and sends the lines that no later run could read.
    pub fn stop(&mut self, saves_positions: bool, env: &TailEnv, files: &mut FileTable, problems: &mut Problems) {
        self.watcher = None;
        let mut bytes = 0;
        for id in Vec::from_iter(self.streams.keys().copied()) {
            let Some(entry) = self.streams.get_mut(&id).filter(|_| bytes < STEP_BYTES) else { break };
            entry.was_woken = true;
            entry.stream.is_checked = false;
            bytes += self.visit(id, true, env, files, problems);
        }
        let mut budget = DRAIN_BYTES;
        for ScheduledStream { stream, waker, .. } in self.streams.values_mut() {
            stream.drain_deleted(&mut budget, &mut self.batcher, env, files, problems);
            stream.flush_at_shutdown(saves_positions, &mut self.batcher, env);
            stream.collect_receipts(waker, env, files);
        }
        self.batcher.backlog.finish();
        self.queue.clear();
        self.is_stopped = true;
    }

    /// Returns how many bytes were read.
    fn visit(
        &mut self,
        id: StreamId,
        is_last: bool,
        env: &TailEnv,
        files: &mut FileTable,
        problems: &mut Problems,
    ) -> u64 {
        let share = (OVERSHOOT / self.streams.len().max(1)).clamp(1 << 10, BLOCK_SIZE);
        let quota = Quota { unprobed: if self.blocked.is_some() { share } else { BLOCK_SIZE }, ignores_probe: is_last };
        let Some(ScheduledStream { stream, poll, waker, was_woken, .. }) = self.streams.get_mut(&id) else { return 0 };
        let now = env.now.uptime;
        // A busy stream is visited again soon enough without being woken for each receipt.
        stream.collect_receipts(if poll.is_busy() && !self.is_stopped { Waker::noop() } else { waker }, env, files);
        if self.is_stopped {
            return 0;
        }
        let lineage = &stream.lineage;
        let must_check = !stream.is_checked || lineage.needs_check() || !lineage.is_steady() || lineage.is_review_due;
        if poll.should_check(must_check, now) {
            stream.check(StartAt::HeadUnlessCopy, &self.followed, env, files, problems);
        }
        if std::mem::take(was_woken) || poll.is_busy() {
            stream.expect_more();
        }
        let before = stream.bytes_read;
        let outcome = stream.read(quota, waker, &mut self.batcher, env, files);
        if stream.is_checked && matches!(outcome, Ok(ReadOutcome::CaughtUp | ReadOutcome::More)) {
            problems.report_success(&stream.lineage.path);
        }
        let has_failed = outcome.is_err();
        let mut outcome = outcome.unwrap_or_else(|error| {
            stream.report(&error, problems);
            ReadOutcome::PausedUntil(now + self.intervals.unwatched_interval())
        });
        let bytes = stream.bytes_read - before;
        self.intervals.observe(poll, bytes > 0, now);
        let is_revisited_soon = poll.is_busy() && outcome != ReadOutcome::Blocked;
        if stream.collect_receipts(if is_revisited_soon { Waker::noop() } else { waker }, env, files) {
            outcome = ReadOutcome::More;
        }
        if stream.is_checked {
            stream.lineage.retire_finished(env, files, problems);
        }
        stream.note_progress(outcome, has_failed);
        stream.save_lines_of_deleted_files();
        stream.close_files(env);
        self.note_backpressure(id, now);
        self.plan_next_visit(id, outcome, env, files);
        bytes
    }

    /// Adds or removes the stream's watch, and queues its next visit. A stream without generations is removed.
    fn plan_next_visit(&mut self, id: StreamId, outcome: ReadOutcome, env: &TailEnv, files: &mut FileTable) {
        let Some(ScheduledStream { stream, poll, watch, due, .. }) = self.streams.get_mut(&id) else { return };
        let intervals = &mut self.intervals;
        let lineage = &stream.lineage;
        let is_quiet = outcome == ReadOutcome::CaughtUp && !poll.is_busy() && lineage.is_steady();
        let to_watch = lineage.current().filter(|_| is_quiet).map(|current| current.serial);
        let mut is_newly_watched = false;
        if let Some(watcher) = self.watcher.as_mut().filter(|_| watch.map(|(serial, _)| serial) != to_watch) {
            if let Some((_, true)) = watch {
                watcher.unwatch(&lineage.path);
                intervals.watches -= 1;
            }
            is_newly_watched = to_watch.is_some() && intervals.may_watch() && watcher.watch(&lineage.path, id);
            intervals.watches += usize::from(is_newly_watched);
            *watch = to_watch.map(|serial| (serial, is_newly_watched));
        }
        if lineage.generations.is_empty() {
            intervals.set_busy(poll, false);
            self.queue.remove(due);
            self.followed.remove(&lineage.path);
            self.blocked.take_if(|blocked| *blocked == id);
            self.streams.remove(&id).into_iter().for_each(|entry| self.insert_idle(entry.stream.lineage));
            self.intervals.streams = self.streams.len();
            files.needs_scan = true;
            return;
        }
        let now = env.now.uptime;
        let after = |interval| next_multiple(now, interval);
        let is_watched = stream.is_checked && matches!(watch, Some((_, true)));
        let time = match outcome {
            ReadOutcome::More => now,
            // A write may have happened just before the watch was added.
            ReadOutcome::CaughtUp if is_newly_watched => now,
            ReadOutcome::CaughtUp if poll.is_busy() => after(intervals.busy_interval()),
            ReadOutcome::CaughtUp if !lineage.is_steady() => after(intervals.unsteady_interval(lineage, now)),
            ReadOutcome::CaughtUp if is_watched => after(intervals.watched_interval()),
            ReadOutcome::CaughtUp | ReadOutcome::Blocked => after(intervals.unwatched_interval()),
            ReadOutcome::PausedUntil(until) => until.min(after(intervals.unwatched_interval())),
        };
        let flush_due = stream.flush_due(&self.batcher, env).filter(|_| outcome == ReadOutcome::CaughtUp);
        self.enqueue(id, flush_due.map_or(time, |flush| time.min(flush.max(now))));
    }
}
