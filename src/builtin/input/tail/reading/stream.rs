//! Reads the generations of one path in their order, and sends their records.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::batcher::Batcher;
use super::block::{BLOCK_SIZE, Block, BlockContent, ReadRequest};
use super::delivery::{Delivery, DeliveryChange};
use super::origin::Origin;
use super::throttle::{GroupLimits, Throttle};
use crate::builtin::input::tail::env::TailEnv;
use crate::builtin::input::tail::framing::PartialRecord;
use crate::builtin::input::tail::lineage::{FileTable, FollowedPaths, Generation, GenerationState, Lineage, StartAt};
use crate::builtin::input::tail::positions::Mark;
use crate::builtin::input::tail::problems::Problems;
use crate::builtin::joining::UnreadEntry;
use crate::event::Guarantee;
use crate::metrics::{Count, warn_throttled};
use crate::plugin::{Parsed, Pressure};
use crate::resources::MemoryShare;

/// The pause before a retry if the parser is not ready, or if the check that must precede a read has failed.
const SHORT_WAIT: Duration = Duration::from_millis(100);
/// A read asks for at least this many bytes, so that it always covers a whole code unit.
const MIN_READ: u64 = 64;
/// A log counts as new for this long, and a file as idle after this long without new bytes.
const IDLE: Duration = Duration::from_secs(10);
/// How many bytes of deleted files are read at shutdown despite backpressure.
pub const DRAIN_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadOutcome {
    /// All that has been written has been read.
    CaughtUp,
    More,
    /// The stream waits for backpressure or a retry to end, and its waker is woken then.
    Blocked,
    PausedUntil(Duration),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Destination {
    Router,
    Rejects,
}

/// How much one visit may read.
#[derive(Clone, Copy)]
pub struct Quota {
    /// The bytes to read if it cannot be known beforehand that the stream's buffers have room.
    pub unprobed: usize,
    /// At a shutdown, a stream that has met no backpressure yet reads even if its buffers are full.
    pub ignores_probe: bool,
}

pub struct Stream {
    pub lineage: Lineage,
    pub pressure: Pressure,
    /// The total for all generations.
    pub bytes_read: u64,
    /// The last check succeeded, so no generation can have gone unnoticed.
    pub is_checked: bool,
    /// When the log appeared, if that was after the start.
    pub found_at: Option<Duration>,
    /// With `--once`, the length that the current file had at first.
    end: Option<u64>,
    delivery: Delivery,
    throttle: Throttle,
    origin: Arc<Origin>,
    unread: UnreadEntry,
    /// The memory of the partial records.
    memory: MemoryShare,
}

impl Stream {
    pub fn new(lineage: Lineage, groups: Option<&mut GroupLimits>, env: &TailEnv) -> Self {
        let origin = Arc::new(Origin::new(&lineage.path, env));
        Self {
            unread: env.unread_logs.entry(origin.id),
            origin,
            memory: env.memory.share(),
            throttle: Throttle::new(&lineage.path, env.bytes_per_second, groups),
            lineage,
            pressure: Pressure::default(),
            bytes_read: 0,
            is_checked: false,
            found_at: None,
            end: None,
            delivery: Delivery::default(),
        }
    }

    /// Brings the generations up to date with the disk, and reports a failure.
    pub fn check(
        &mut self,
        start: StartAt,
        followed: &FollowedPaths,
        env: &TailEnv,
        files: &mut FileTable,
        problems: &mut Problems,
    ) {
        let outcome = self.lineage.check(start, followed, env, files, problems);
        self.is_checked = outcome.is_ok();
        if self.lineage.is_linked() {
            self.origin.track_unsaved();
        }
        if let Err(error) = outcome {
            self.report(&error, problems);
            files.needs_scan |= self.lineage.generations.is_empty() && error.kind() != io::ErrorKind::PermissionDenied;
        }
    }

    pub fn report(&self, error: &io::Error, problems: &mut Problems) {
        // `Interrupted` means that a rotation came between two calls, which the next visit handles.
        if error.kind() != io::ErrorKind::Interrupted {
            problems.report(&self.lineage.path, error);
        }
    }

    /// Handles the receipts that have their outcome. Returns whether that changes what the next read will do.
    pub fn collect_receipts(&mut self, waker: &Waker, env: &TailEnv, files: &mut FileTable) -> bool {
        let awaited_retry = self.delivery.awaits_retry();
        let change = self.delivery.collect(&mut self.lineage.generations, waker, env.now.uptime);
        files.needs_save |= change != DeliveryChange::None;
        if change == DeliveryChange::Failed {
            let path = &self.lineage.path;
            warn_throttled!(path; "lines of {} were not delivered, and will be read again", path.display());
        }
        change == DeliveryChange::Failed || awaited_retry != self.delivery.awaits_retry()
    }

    /// Makes the next read try the current file, if it is open, although no check has seen it change.
    pub fn expect_more(&mut self) {
        if let Some(last) = self.lineage.generations.last_mut().filter(|last| last.handle.is_some()) {
            last.is_at_end = false;
        }
    }

    /// Tells the plugins that join lines whether the log has unread lines. They must not wait for lines that cannot be
    /// read, nor for those behind a retried batch, which they may be holding themselves.
    pub fn note_progress(&mut self, outcome: ReadOutcome, has_failed: bool) {
        let has_unread = |file: &Generation| {
            !file.is_finished && !file.is_at_end && (!file.is_current() || file.examined < file.length)
        };
        let will_read = outcome != ReadOutcome::CaughtUp && !has_failed && !self.delivery.awaits_retry();
        let is_behind = will_read && self.lineage.generations.iter().any(has_unread);
        self.unread.set(is_behind.then_some(self.bytes_read));
    }

    /// A container's log, which is behind a link, is deleted with its pod. A buffer in memory then has the only copy of
    /// its undelivered lines.
    pub fn save_lines_of_deleted_files(&self) {
        let is_at_risk =
            |file: &Generation| !file.is_current() && file.settled != file.sent && file.deleted_file().is_some();
        if self.lineage.is_linked() && self.lineage.generations.iter().any(is_at_risk) {
            self.origin.save_now();
        }
    }

    /// Reads about one block. A generation is read only when all older ones are at their ends.
    pub fn read(
        &mut self,
        quota: Quota,
        waker: &Waker,
        batcher: &mut Batcher,
        env: &TailEnv,
        files: &mut FileTable,
    ) -> io::Result<ReadOutcome> {
        let now = env.now.uptime;
        if let Some(last) = self.lineage.generations.last_mut().filter(|last| env.is_once && last.is_current()) {
            let end = *self.end.get_or_insert(last.length);
            last.is_finished |= last.length > end && last.read.offset >= end;
        }
        for index in 0..self.lineage.generations.len() {
            if self.pressure.poll(waker).is_pending() || self.delivery.awaits_retry() {
                return Ok(ReadOutcome::Blocked);
            }
            if let Some(until) = self.delivery.backs_off_until(now) {
                return Ok(ReadOutcome::PausedUntil(until));
            }
            let generation = &self.lineage.generations[index];
            let stop_at = self.delivery.dead_letter_end(generation);
            if generation.is_finished
                || (generation.is_current() && generation.is_at_end && !env.is_once)
                || stop_at.is_some_and(|stop_at| generation.read.offset >= stop_at)
                || (self.is_checked && self.lineage.is_writer_on_older_file(index))
            {
                continue;
            }
            let is_newest = index + 1 == self.lineage.generations.len();
            if !batcher.framer.is_ready() || (is_newest && !self.is_checked && self.lineage.needs_check()) {
                return Ok(ReadOutcome::PausedUntil(now + SHORT_WAIT));
            }
            let mut size = quota.unprobed;
            if batcher.has_other_tags == Some(false) && !quota.ignores_probe {
                let mut route = batcher.emitter.probe_route(&self.origin.tag, Guarantee::Durable);
                self.pressure.absorb(&mut route.pressure);
                if self.pressure.poll(waker).is_pending() {
                    return Ok(ReadOutcome::Blocked);
                }
                size = if route.is_unpredictable { size } else { BLOCK_SIZE };
            }
            let (bytes, lines) = match self.throttle.allowance(now) {
                Ok(allowance) => allowance,
                Err(until) => {
                    env.counters.add(Count::Throttled, 1);
                    return Ok(ReadOutcome::PausedUntil(until));
                }
            };
            let bytes = bytes.map_or(size, |bytes| bytes.max(MIN_READ).min(size as u64) as usize);
            let request = ReadRequest { lines, stop_at, ..ReadRequest::new(bytes, generation, env) };
            self.read_generation(index, request, batcher, env, files)?;
            let generation = &self.lineage.generations[index];
            if !generation.is_finished && (!generation.is_at_end || generation.state == GenerationState::Archived) {
                return Ok(ReadOutcome::More);
            }
            if !is_newest {
                self.close_file(index, env);
            }
        }
        if !self.delivery.awaits_retry() && self.delivery.end_dead_lettering() {
            return Ok(ReadOutcome::More);
        }
        if self.flush_due(batcher, env).is_some_and(|due| due <= now) && !batcher.framer.is_ready() {
            return Ok(ReadOutcome::PausedUntil(now + SHORT_WAIT));
        }
        if let Some(interval) = flush_interval(batcher, env) {
            self.flush_partials(batcher, env, |partial| partial.extended_at + interval <= now);
        }
        Ok(ReadOutcome::CaughtUp)
    }

    /// When `multiline_flush_interval` ends the next partial record.
    pub fn flush_due(&self, batcher: &Batcher, env: &TailEnv) -> Option<Duration> {
        let interval = flush_interval(batcher, env)?;
        let partials = self.lineage.generations.iter().map(|generation| &generation.partial);
        partials.filter(|partial| !partial.is_empty()).map(|partial| partial.extended_at + interval).min()
    }

    /// Sends the partial records, except those that a later run can read again and may find to be longer.
    pub fn flush_at_shutdown(&mut self, saves_positions: bool, batcher: &mut Batcher, env: &TailEnv) {
        let generations = &self.lineage.generations;
        let is_all_read = generations.iter().all(|generation| generation.read.offset >= generation.length);
        let is_in_deleted = |holder: &Generation| !holder.partial.is_empty() && holder.deleted_file().is_some();
        let can_read_again = saves_positions && !generations.iter().any(is_in_deleted);
        if (is_all_read && batcher.framer.is_partial_parsable() && batcher.framer.is_ready()) || !can_read_again {
            self.flush_partials(batcher, env, |_| true);
        }
    }

    /// Reads the rest of the deleted files despite backpressure, since they are gone once they are closed. Subtracts
    /// the bytes from `budget`.
    pub fn drain_deleted(
        &mut self,
        budget: &mut u64,
        batcher: &mut Batcher,
        env: &TailEnv,
        files: &mut FileTable,
        problems: &mut Problems,
    ) {
        let Some(last) = self.lineage.generations.iter().rposition(|file| file.deleted_file().is_some()) else {
            return;
        };
        for index in 0..=last {
            let Some(file) = self.lineage.generations[index].deleted_file() else {
                // The next start reads this file again, and reports the error if it lasts.
                let _ = self.drain(index, false, budget, batcher, env, files);
                continue;
            };
            self.lineage.generations[index].resume_if_grown();
            if let Err(error) = self.drain(index, true, budget, batcher, env, files) {
                problems.report(&self.lineage.path, &error);
            }
            let Generation { read: Mark { offset, .. }, is_finished, .. } = self.lineage.generations[index];
            let unread = file.stat().ok().map(|stat| stat.length.saturating_sub(offset));
            if let Some(unread) = unread.filter(|&bytes| bytes > 0 && !is_finished) {
                problems.report_gap(&self.lineage.path, offset, unread, "the file was deleted before the shutdown");
            }
        }
    }

    /// Reads the rest of one file. A file that is not deleted is read only so that the lines stay in order. The next start
    /// can read it too, so it leaves half of the budget to deleted files.
    fn drain(
        &mut self,
        index: usize,
        is_deleted: bool,
        budget: &mut u64,
        batcher: &mut Batcher,
        env: &TailEnv,
        files: &mut FileTable,
    ) -> io::Result<()> {
        let reserved = if is_deleted { 0 } else { DRAIN_BYTES / 2 };
        while *budget > reserved && batcher.framer.is_ready() {
            let generation = &self.lineage.generations[index];
            let is_caught_up = generation.is_at_end && generation.state != GenerationState::Archived;
            if generation.is_finished || (is_caught_up && !is_deleted) {
                break;
            }
            let mut request = ReadRequest::new(BLOCK_SIZE, generation, env);
            request.may_finish |= is_deleted;
            let before = self.bytes_read;
            self.read_generation(index, request, batcher, env, files)?;
            *budget = budget.saturating_sub((self.bytes_read - before).max(MIN_READ));
        }
        Ok(())
    }

    /// Closes the files that need not or cannot stay open.
    pub fn close_files(&mut self, env: &TailEnv) {
        (0..self.lineage.generations.len()).for_each(|index| self.close_file(index, env));
    }

    fn close_file(&mut self, index: usize, TailEnv { params, descriptors, now, .. }: &TailEnv) {
        let is_new_log = self.found_at.is_some_and(|found_at| now.uptime < found_at + IDLE);
        let generation = &mut self.lineage.generations[index];
        let is_idle = generation.is_finished || (generation.is_at_end && now.uptime >= generation.active_at + IDLE);
        let should_close = params.open_on_every_update
            || descriptors.are_exhausted(is_new_log)
            || (is_idle && descriptors.are_scarce());
        // A compressed file would have to be decompressed from its start again.
        if should_close && (!generation.is_compressed || generation.is_finished || generation.examined == 0) {
            generation.close();
        }
    }

    /// Reads one block of a generation, and sends it.
    fn read_generation(
        &mut self,
        index: usize,
        request: ReadRequest,
        batcher: &mut Batcher,
        env: &TailEnv,
        files: &mut FileTable,
    ) -> io::Result<()> {
        let generation = &self.lineage.generations[index];
        if generation.handle.is_none() && !generation.is_lost() {
            self.lineage.locate(index, env, files)?;
        }
        let generation = &mut self.lineage.generations[index];
        let Generation { examined, length, .. } = *generation;
        let Some(block) = generation.read_block(&mut batcher.buffer, request)? else {
            self.is_checked = false;
            return self.lineage.handle_changed_content(index, env, files);
        };
        let lines = block.lines(&batcher.buffer, &self.lineage.path);
        if let BlockContent::PieceOfLine { start, size } = block.content {
            let mut out = Parsed::new(self.origin.tag.clone(), env.now.event_time());
            batcher.framer.keep_long_line(lines.bytes, start, size, lines.path, &mut out);
            self.bytes_read += lines.bytes.len() as u64;
            self.send(Some(out), Destination::Router, batcher);
            return Ok(());
        }
        let may_continue = generation.resumed_at == Some(block.start.offset) && generation.partial.is_empty();
        if let Some(file) = generation.file().filter(|_| may_continue && request.stop_at.is_none()) {
            let recover = || batcher.framer.recover_partial(lines, &*file, block.start.offset);
            // A parser that panics here also panics on the block's lines, which fails their batch.
            let partial = catch_unwind(AssertUnwindSafe(recover)).unwrap_or_else(|_| Ok(PartialRecord::default()));
            generation.partial = partial.inspect_err(|_| generation.read_again_from(block.start))?;
        }
        let has_moved = generation.read != block.start;
        if has_moved || generation.length > length {
            generation.active_at = env.now.uptime;
            let bytes = (generation.read.offset - block.start.offset).max(generation.length - length);
            self.bytes_read += bytes.min(request.bytes as u64);
        }
        let count_lines = || lines.encoding.line_ends(lines.bytes).count();
        self.throttle.spend(generation.examined.saturating_sub(examined), count_lines);
        if !has_moved && !generation.is_finished {
            return Ok(());
        }
        if request.stop_at.is_some() || block.content == BlockContent::TornLine {
            self.reject_block(&block, batcher, env);
        } else {
            self.send_block(block, index, batcher, env);
        }
        Ok(())
    }

    fn send_block(&mut self, block: Block, index: usize, batcher: &mut Batcher, env: &TailEnv) {
        let is_queued = batcher.backlog.wants(&block, !self.lineage.generations[index].is_at_end);
        let new_output = self.output_for(&block, env);
        if is_queued && batcher.backlog.can_parse() {
            let claim = batcher.backlog.parse_and_send(&self.origin, block, &mut batcher.buffer, new_output);
            return self.delivery.add(Some(claim), &mut self.lineage.generations);
        }
        let parse = |out: &mut Parsed| batcher.parse_block(&block, &mut self.lineage, index, env.now.uptime, out);
        let begun = Instant::now();
        let parsed = unless_panicked(new_output(), parse);
        let can_read_again = || self.lineage.generations[index].deleted_file().is_none();
        let parsed = parsed.filter(|parsed| !(parsed.may_retry && can_read_again()));
        if let Some(parsed) = parsed.as_ref().filter(|parsed| parsed.has_other_tags() || !parsed.entries.is_empty()) {
            *batcher.has_other_tags.get_or_insert(false) |= parsed.has_other_tags();
        }
        match parsed {
            Some(parsed) if is_queued => {
                let claim = batcher.backlog.send(&self.origin, &block, parsed);
                self.delivery.add(Some(claim), &mut self.lineage.generations);
            }
            parsed => {
                let events = parsed.as_ref().map_or(0, |parsed| parsed.entries.count());
                self.send(parsed, Destination::Router, batcher);
                batcher.backlog.note_sent(&block, events, begun);
            }
        }
    }

    /// Sends the lines unparsed, as rejected events.
    fn reject_block(&mut self, block: &Block, batcher: &mut Batcher, env: &TailEnv) {
        let path = &self.lineage.path;
        let lines = block.lines(&batcher.buffer, path);
        let parsed = unless_panicked(self.output_for(block, env)(), |out| batcher.framer.wrap_unparsed(lines, out));
        if block.content == BlockContent::WholeLines && !lines.bytes.is_empty() {
            warn_throttled!(path; "lines of {} failed three times, and become dead letters", path.display());
        }
        self.send(parsed, Destination::Rejects, batcher);
    }

    /// The result allocates the memory for the block's events, on the thread that fills it.
    fn output_for(&self, block: &Block, env: &TailEnv) -> impl FnOnce() -> Parsed + Send + use<> {
        let tag = self.origin.tag.clone();
        let now = env.now.event_time();
        let capacity = block.range.len() * 5 / 4 + 32;
        move || Parsed::with_capacity(tag, now, capacity)
    }

    fn flush_partials(&mut self, batcher: &mut Batcher, env: &TailEnv, is_due: impl Fn(&PartialRecord) -> bool) {
        let partials = self.lineage.generations.iter_mut().map(|generation| &mut generation.partial);
        let due = Vec::from_iter(partials.filter(|partial| !partial.is_empty() && is_due(partial)));
        if !due.is_empty() {
            let out = Parsed::new(self.origin.tag.clone(), env.now.event_time());
            let parsed = unless_panicked(out, |out| due.into_iter().for_each(|due| batcher.framer.flush(due, out)));
            self.send(parsed, Destination::Router, batcher);
        }
    }

    /// Sends the events as a batch. `parsed` is `None` if the parser panicked, which fails the batch.
    fn send(&mut self, parsed: Option<Parsed>, destination: Destination, batcher: &mut Batcher) {
        batcher.backlog.finish();
        let (receipt, claim) = self.origin.issue_receipt();
        let is_empty = parsed.as_ref().is_some_and(Parsed::is_empty);
        if let Some(parsed) = parsed {
            let sink = if destination == Destination::Router { &batcher.emitter } else { &batcher.rejects };
            let send = || self.origin.send(parsed, (sink, &batcher.dead_letters), receipt, &mut self.pressure);
            // After a panic the receipt has been dropped, and its claim shows that.
            let _ = catch_unwind(AssertUnwindSafe(send));
        } else {
            self.lineage.generations.iter_mut().for_each(|generation| generation.partial = PartialRecord::default());
        }
        self.memory.set(self.lineage.generations.iter().map(|generation| generation.partial.memory()).sum());
        self.delivery.add((!is_empty).then_some(claim), &mut self.lineage.generations);
    }
}

/// `multiline_flush_interval`, if the parser can parse a partial record.
fn flush_interval(batcher: &Batcher, env: &TailEnv) -> Option<Duration> {
    env.params.multiline_flush_interval.filter(|_| batcher.framer.is_partial_parsable()).map(|interval| interval.0)
}

/// Runs a parser on `out`. `None` if the parser panics.
fn unless_panicked(mut out: Parsed, parse: impl FnOnce(&mut Parsed)) -> Option<Parsed> {
    catch_unwind(AssertUnwindSafe(|| parse(&mut out))).ok().map(|()| out)
}
