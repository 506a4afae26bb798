//! Reads the generations of one path in their order, and hands their records on.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Waker;
use std::time::Duration;

use twox_hash::XxHash3_64;

use crate::builtin::input::tail::context::Context;
use crate::builtin::input::tail::framing::records::{Held, Records, keep_long_line};
use crate::builtin::input::tail::lineage::Lineage;
use crate::builtin::input::tail::lineage::generation::{Content, Generation, Lines, Request, Role};
use crate::builtin::input::tail::positions::position::Mark;
use crate::builtin::input::tail::reading::delivery::{Delivery, News};
use crate::builtin::input::tail::reading::throttle::Throttle;
use crate::event::{Batch, Entries, Guarantee, Raw, Receipt, Tag, Value, encode};
use crate::metrics::{self, Count, warn_throttled};
use crate::plugin::{DeadLetters, Emitter, Parsed, Pressure};

/// The pause after a parser was not ready, or a check that had to come first failed.
const SHORT_WAIT: Duration = Duration::from_millis(100);
/// A read takes in at least this much, so that it gets past a code unit.
const MIN_READ: u64 = 64;

/// What the streams of a source read with, and where their events go.
pub struct Outlet {
    pub buffer: Vec<u8>,
    pub records: Records,
    pub emitter: Emitter,
    pub rejects: Emitter,
    pub dead_letters: DeadLetters,
}

/// How a turn at reading ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// All that has been written has been read.
    CaughtUp,
    More,
    /// The stream's waker is woken when it can go on.
    Blocked,
    PausedUntil(Duration),
}

pub struct Stream {
    pub lineage: Lineage,
    pub pressure: Pressure,
    /// How many bytes have been taken in, over all generations.
    pub progress: u64,
    /// The last check succeeded, so no generation can have gone unnoticed.
    pub is_checked: bool,
    /// For a log that has appeared since the start, when it did.
    pub found_at: Option<Duration>,
    /// With `--once`, the length that the current file had at first.
    end: Option<u64>,
    delivery: Delivery,
    throttle: Throttle,
    tag: Tag,
    /// The encoded `path_key` and path.
    path_field: Option<(Vec<u8>, Vec<u8>)>,
}

impl Stream {
    pub fn new(lineage: Lineage, throttle: Throttle, context: &Context) -> Self {
        let (settings, path) = (&context.settings, lineage.path.to_string_lossy());
        Self {
            tag: settings.tag_for(&path),
            path_field: settings.path_key.as_ref().map(|key| (encode::encoded_str(key), encode::encoded_str(&path))),
            lineage,
            pressure: Pressure::default(),
            progress: 0,
            is_checked: false,
            found_at: None,
            end: None,
            delivery: Delivery::default(),
            throttle,
        }
    }

    /// Takes note of the receipts that have their outcome. Returns whether that changes what the next turn will do.
    pub fn collect(&mut self, waker: &Waker, context: &mut Context) -> bool {
        let awaited_retry = self.delivery.awaits_retry();
        let news = self.delivery.collect(&mut self.lineage.generations, waker, context.now.uptime);
        context.has_moved |= news != News::None;
        if news == News::Failed {
            let path = &self.lineage.path;
            warn_throttled!(path; "lines of {} were not delivered, and will be read again", path.display());
        }
        news == News::Failed || awaited_retry != self.delivery.awaits_retry()
    }

    /// Has the next turn read the current file, if it is open, although no check has seen it change.
    pub fn expect_more(&mut self) {
        if let Some(last) = self.lineage.generations.last_mut().filter(|last| last.handle.is_some()) {
            last.is_at_end = false;
        }
    }

    /// Reads about `quota` bytes. A generation gets its turn only when all before it are at their ends.
    pub fn read(
        &mut self,
        quota: usize,
        waker: &Waker,
        outlet: &mut Outlet,
        context: &mut Context,
    ) -> io::Result<Turn> {
        let now = context.now.uptime;
        let is_growing = |last: &&mut Generation| last.role == Role::Current;
        if let Some(last) =
            self.lineage.generations.last_mut().filter(|last| context.settings.is_once && is_growing(last))
        {
            let end = *self.end.get_or_insert(last.length);
            last.is_finished |= last.length > end && last.read.offset >= end;
        }
        for index in 0..self.lineage.generations.len() {
            if self.pressure.poll(waker).is_pending() || self.delivery.awaits_retry() {
                return Ok(Turn::Blocked);
            }
            if let Some(until) = self.delivery.backs_off_until(now) {
                return Ok(Turn::PausedUntil(until));
            }
            let generation = &self.lineage.generations[index];
            let fence = self.delivery.condemned(generation);
            if generation.is_finished
                || (generation.role == Role::Current && generation.is_at_end && !context.settings.is_once)
                || fence.is_some_and(|fence| generation.read.offset >= fence)
            {
                continue;
            }
            let is_newest = index + 1 == self.lineage.generations.len();
            if !outlet.records.is_ready() || (is_newest && !self.is_checked && self.lineage.needs_check()) {
                return Ok(Turn::PausedUntil(now + SHORT_WAIT));
            }
            let (bytes, lines) = match self.throttle.allowance(now) {
                Ok(allowance) => allowance,
                Err(until) => {
                    metrics::count(Count::Throttled, 1);
                    return Ok(Turn::PausedUntil(until));
                }
            };
            let bytes = bytes.map_or(quota, |bytes| bytes.max(MIN_READ).min(quota as u64) as usize);
            self.read_generation(
                index,
                Request { bytes, lines, fence, ..self.request(index, context) },
                outlet,
                context,
            )?;
            let generation = &self.lineage.generations[index];
            if !generation.is_finished && (!generation.is_at_end || generation.role == Role::Sealed) {
                return Ok(Turn::More);
            }
            if !is_newest {
                self.close_file(index, context);
            }
        }
        if !self.delivery.awaits_retry() && self.delivery.acquit() {
            return Ok(Turn::More);
        }
        if self.flush_due(outlet, context).is_some_and(|due| due <= now) {
            self.flush_where(outlet, context, |held, interval| interval.is_some_and(|i| held.extended_at + i <= now));
        }
        Ok(Turn::CaughtUp)
    }

    /// When `multiline_flush_interval` ends the next held record.
    pub fn flush_due(&self, outlet: &Outlet, context: &Context) -> Option<Duration> {
        let interval = context.settings.multiline_flush_interval.filter(|_| outlet.records.holds_whole_records())?;
        let held = self.lineage.generations.iter().map(|generation| &generation.held).filter(|held| !held.is_empty());
        held.map(|held| held.extended_at + interval).min()
    }

    /// Sends the held records, except those that a later run can read again and may find to be longer.
    pub fn flush_at_stop(&mut self, outlet: &mut Outlet, context: &mut Context) {
        let generations = &self.lineage.generations;
        let is_over = generations.iter().all(|generation| generation.read.offset >= generation.length);
        let can_read_again = context.settings.pos_file.is_some()
            && generations.iter().all(|generation| generation.held.is_empty() || generation.deleted_file().is_none());
        if (is_over && outlet.records.holds_whole_records()) || !can_read_again {
            self.flush_where(outlet, context, |_, _| true);
        }
    }

    /// Reads what is left of deleted files whatever the pressure, since it is gone once they are closed. Takes what it
    /// reads off `budget`.
    pub fn rescue_deleted(&mut self, budget: &mut u64, quota: usize, outlet: &mut Outlet, context: &mut Context) {
        for index in 0..self.lineage.generations.len() {
            let Some(file) = self.lineage.generations[index].deleted_file() else { continue };
            self.lineage.generations[index].resume_if_grown();
            while *budget > 0 && !self.lineage.generations[index].is_finished && outlet.records.is_ready() {
                let request = Request { bytes: quota, may_finish: true, ..self.request(index, context) };
                let before = self.progress;
                if let Err(error) = self.read_generation(index, request, outlet, context) {
                    context.report(&self.lineage.path, &error);
                    break;
                }
                *budget = budget.saturating_sub((self.progress - before).max(MIN_READ));
            }
            let Generation { read: Mark { offset, .. }, is_finished, .. } = self.lineage.generations[index];
            let unread = file.stat().ok().map(|stat| stat.length.saturating_sub(offset));
            if let Some(unread) = unread.filter(|&bytes| bytes > 0 && !is_finished) {
                context.report_gap(&self.lineage.path, offset, unread, "the file is deleted, and the agent stops");
            }
        }
    }

    /// Gives back the descriptors that can be spared. A deleted file cannot be opened again.
    pub fn close_files(&mut self, context: &Context) {
        (0..self.lineage.generations.len()).for_each(|index| self.close_file(index, context));
    }

    fn close_file(&mut self, index: usize, Context { settings, descriptors, now, .. }: &Context) {
        const IDLE: Duration = Duration::from_secs(10);
        let is_new_log = self.found_at.is_some_and(|found_at| now.uptime < found_at + IDLE);
        let generation = &mut self.lineage.generations[index];
        let is_idle = generation.is_finished || (generation.is_at_end && now.uptime >= generation.active_at + IDLE);
        let should_close = settings.open_on_every_update
            || descriptors.are_exhausted(is_new_log)
            || (is_idle && descriptors.are_scarce());
        // A compressed file would have to be decompressed from its start again.
        let is_cheap = !generation.is_compressed || generation.is_finished || generation.examined == 0;
        if should_close && is_cheap && generation.is_deleted().is_ok_and(|is_deleted| !is_deleted) {
            generation.handle = None;
        }
    }

    fn request(&self, index: usize, context: &Context) -> Request {
        let (generation, settings) = (&self.lineage.generations[index], &context.settings);
        let may_finish = match generation.role {
            Role::Current | Role::Rotated if settings.is_once => true,
            Role::Current => false,
            Role::Rotated => context.now.uptime >= generation.active_at + settings.rotate_wait && generation.is_at_end,
            Role::Sealed | Role::Lost => true,
        };
        let (encoding, max_line_size) = (settings.encoding, settings.max_line_size);
        Request { bytes: 0, lines: None, fence: None, may_finish, encoding, max_line_size }
    }

    fn read_generation(
        &mut self,
        index: usize,
        request: Request,
        outlet: &mut Outlet,
        context: &mut Context,
    ) -> io::Result<()> {
        let generation = &self.lineage.generations[index];
        if generation.handle.is_none() && generation.role != Role::Lost {
            self.lineage.locate(index, context)?;
        }
        let generation = &mut self.lineage.generations[index];
        let (from, examined, length) = (generation.read, generation.examined, generation.length);
        let lines = match generation.file() {
            Some(file) => generation.read_lines(&*file, &mut outlet.buffer, request),
            None => {
                generation.is_finished = true;
                Ok(Some(Lines::default()))
            }
        };
        let lines = match lines {
            Ok(Some(lines)) => lines,
            Ok(None) => {
                self.is_checked = false;
                return self.lineage.displace(index, context);
            }
            Err(error) => {
                generation.handle.take_if(|_| error.kind() == io::ErrorKind::StaleNetworkFileHandle);
                return Err(error);
            }
        };
        if let Content::PieceOfLine { start, size } = lines.content {
            let mut out = Parsed::new(self.tag.clone(), context.now.event_time());
            keep_long_line(&outlet.buffer[lines.range.clone()], (start, size), &self.lineage.path, &mut out);
            self.progress += lines.range.len() as u64;
            self.send(Some(out), &outlet.emitter, &outlet.dead_letters);
            return Ok(());
        }
        let encoding = generation.encoding.unwrap_or(request.encoding);
        let may_continue = generation.resumed_at == Some(from.offset) && generation.held.is_empty();
        if let Some(file) = generation.file().filter(|_| may_continue && request.fence.is_none()) {
            let text = &outlet.buffer[lines.range.clone()];
            let rejoin = || outlet.records.rejoin(text, encoding, (&*file, from.offset), &self.lineage.path);
            // A parser that panics here does so on the lines too, which fails their batch.
            let held = catch_unwind(AssertUnwindSafe(rejoin)).unwrap_or_else(|_| Ok(Held::default()));
            generation.held = held.inspect_err(|_| generation.read_again_from(from))?;
        }
        let (has_moved, is_finished) = (generation.read != from, generation.is_finished);
        if has_moved || generation.length > length {
            generation.active_at = context.now.uptime;
            self.progress +=
                (generation.read.offset - from.offset).max(generation.length - length).min(request.bytes as u64);
        }
        let count_lines = || encoding.line_ends(&outlet.buffer[lines.range.clone()]).count();
        self.throttle.spend(generation.examined.saturating_sub(examined), count_lines);
        if has_moved || is_finished {
            self.hand_on(
                index,
                from,
                &lines,
                request.fence.is_some() || lines.content == Content::TornLine,
                outlet,
                context,
            );
        }
        Ok(())
    }

    /// Sends the lines that were just read from `from` on.
    fn hand_on(
        &mut self,
        index: usize,
        from: Mark,
        lines: &Lines,
        is_raw: bool,
        outlet: &mut Outlet,
        context: &Context,
    ) {
        let text = &outlet.buffer[lines.range.clone()];
        let (path, generations) = (&self.lineage.path, &mut self.lineage.generations);
        let (older, rest) = generations.split_at_mut(index);
        let Some((generation, newer)) = rest.split_first_mut() else { return };
        let mut out =
            Parsed::with_capacity(self.tag.clone(), context.now.event_time(), text.len() + text.len() / 4 + 32);
        let records = &mut outlet.records;
        let encoding = generation.encoding.unwrap_or(context.settings.encoding);
        let parse = || {
            if is_raw {
                return records.take_raw(text, encoding, path, &mut out);
            }
            // A record that a rotation cut goes on in the next file.
            if let Some(older) = older.iter_mut().rfind(|older| !older.held.is_empty()).filter(|_| from.offset == 0)
                && generation.held.is_empty()
            {
                generation.held = std::mem::take(&mut older.held);
            }
            let (serial, held) = (generation.serial, &mut generation.held);
            if let Some(start) = records.take(text, encoding, path, held, &mut out) {
                held.pins = vec![(serial, Mark::after(&outlet.buffer[..lines.range.start + start], lines.origin))];
            } else if !held.is_empty() && held.pins.iter().all(|(pinned, _)| *pinned != serial) {
                held.pins.push((serial, from));
            }
            if !text.is_empty() {
                held.extended_at = context.now.uptime;
            }
            if generation.is_finished {
                match newer.first_mut().filter(|next| next.read.offset == 0 && next.held.is_empty()) {
                    Some(next) if !next.head.is_empty() && !next.is_finished => next.held = std::mem::take(held),
                    _ => records.flush(held, &mut out),
                }
            }
        };
        let parsed = catch_unwind(AssertUnwindSafe(parse)).ok().map(|()| out);
        if is_raw && lines.content == Content::WholeLines && !text.is_empty() {
            warn_throttled!(path; "lines of {} failed three times, and are set aside", path.display());
        }
        self.send(parsed, if is_raw { &outlet.rejects } else { &outlet.emitter }, &outlet.dead_letters);
    }

    fn flush_where(
        &mut self,
        outlet: &mut Outlet,
        context: &Context,
        is_due: impl Fn(&Held, Option<Duration>) -> bool,
    ) {
        let mut out = Parsed::new(self.tag.clone(), context.now.event_time());
        let held = self.lineage.generations.iter_mut().map(|generation| &mut generation.held);
        let due = held.filter(|held| !held.is_empty() && is_due(held, context.settings.multiline_flush_interval));
        let due: Vec<&mut Held> = due.collect();
        if !due.is_empty() {
            let flush = || due.into_iter().for_each(|held| outlet.records.flush(held, &mut out));
            let parsed = catch_unwind(AssertUnwindSafe(flush)).ok().map(|()| out);
            self.send(parsed, &outlet.emitter, &outlet.dead_letters);
        }
    }

    /// `None` stands for a parser that panicked, which fails the batch.
    fn send(&mut self, parsed: Option<Parsed>, sink: &Emitter, dead_letters: &DeadLetters) {
        let origin = XxHash3_64::oneshot(self.lineage.path.as_os_str().as_encoded_bytes());
        let (receipt, claim) = Receipt::issue_for(Some(origin), Guarantee::Durable);
        let mut is_empty = parsed.as_ref().is_some_and(|parsed| parsed.unusable.is_empty());
        if let Some(mut parsed) = parsed {
            // After a panic the receipt has been dropped, and its claim shows that.
            let _ = catch_unwind(AssertUnwindSafe(|| {
                let path = self.lineage.path.display();
                dead_letters.keep(
                    &mut parsed.unusable,
                    (&self.tag, Some(("path", &path))),
                    &receipt,
                    &mut self.pressure,
                );
                for (tag, entries) in parsed.into_parts() {
                    is_empty = false;
                    let entries = match &self.path_field {
                        Some((key, path)) => with_default(&entries, Raw::new(key), Raw::new(path)),
                        None => entries,
                    };
                    sink.take(Batch { tag, entries, receipt: receipt.split() }, &mut self.pressure);
                }
                receipt.settle();
            }));
        } else {
            self.lineage.generations.iter_mut().for_each(|generation| generation.held = Held::default());
        }
        self.delivery.add((!is_empty).then_some(claim), &mut self.lineage.generations);
    }
}

/// The events with `key` set where it is missing, nil or false.
pub fn with_default(entries: &Entries, key: Raw<'_>, value: Raw<'_>) -> Entries {
    let added = key.bytes().len() + value.bytes().len();
    let mut extended = Entries::with_capacity(entries.bytes().len() + added * entries.count());
    for event in entries.iter() {
        match key.as_text().and_then(|key| event.record.get(key)).map(Raw::value) {
            None | Some(Value::Nil | Value::Bool(false)) => {
                extended.push(event.time, |out| event.record.write_with(std::iter::once((key, value)), out));
            }
            Some(_) => extended.push_event(event),
        }
    }
    extended
}
