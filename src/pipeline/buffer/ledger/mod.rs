//! What a buffer holds, and what is to happen to it next. It does no I/O, and takes the time as an argument.
//!
//! A chunk consists of a part saved on disk and then a tail in memory. A receipt stays with the tail that holds its
//! events, and is settled when that is saved or the chunk is delivered.

mod blocked;
mod chunk;
mod delivery;
mod limits;
mod memory;
mod report;
mod resend;
mod saving;
#[cfg(test)]
mod tests;
mod wait;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use tokio::sync::{Notify, oneshot};

pub use chunk::{Attempt, Serial, Snapshot, Target};
use chunk::{BufferedChunk, DeliveryState, Phase};
pub use memory::BufferMemory;
pub use wait::Wait;

use super::clock::{NEVER, Now};
use super::retry::Retry;
use super::settings::{Overflow, Settings};
use super::store::{ChunkInfo, Found, Saved};
use crate::event::{Guarantee, Receipt};
use crate::metrics::{Count, Counters, warn_throttled};
use crate::plugin::{ChunkId, ChunkKey, Piece};

/// If chunks may be written early, the staged chunks of all keys together hold at most this many bytes, or one full
/// chunk if that is more, but no more than an eighth of the memory budget.
const MAX_STAGED_BYTES: u64 = 4 << 20;
/// A chunk smaller than this is not written early.
const MIN_EARLY_BYTES: u64 = 32 << 10;

/// The reasons of dead letters that the agent tells apart later. They are stored, and must not change.
pub const OUT_OF_RETRIES: &str = "the retries are used up";
pub const OUTPUT_REMOVED: &str = "its output is no longer configured";
pub const OTHER_KIND_OF_OUTPUT: &str = "it was buffered for another kind of output";

/// Why a dead letter that was sent again is not delivered.
#[derive(Debug, PartialEq, Eq)]
pub enum ResendFailure {
    Failed(String),
    /// It must not be sent again by itself.
    Refused(String),
}

type ResendReply = oneshot::Sender<Result<(), ResendFailure>>;

/// Sums over the chunks. Only `enter` and `leave` change them, so they cannot drift.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub bytes: u64,
    pub overhead: u64,
    pub events: usize,
    pub unsaved_bytes: u64,
    pub unsaved_memory: u64,
    pub pinned_memory: u64,
    /// The unsaved and the pinned memory of the chunks in flight.
    pub in_flight_memory: u64,
    pub staged_bytes: u64,
    pub queued_bytes: u64,
    pub queued_chunks: usize,
    pub in_flight: usize,
}

pub struct Ledger {
    name: Arc<str>,
    settings: Arc<Settings>,
    counters: Counters,
    memory: BufferMemory,
    has_secondary: bool,
    chunks: BTreeMap<Serial, BufferedChunk>,
    next_serial: Serial,
    /// The time in the newest id. A restart orders chunks by id, so each id needs a different time.
    last_created: SystemTime,
    staged: HashMap<ChunkKey, Serial>,
    /// The chunks that are not in flight and are bound for an output.
    by_due: BTreeSet<(Instant, Serial)>,
    /// The chunks that are to become dead letters. They do not wait for a retry.
    dead_letters_by_due: BTreeSet<(Instant, Serial)>,
    by_save_due: BTreeSet<(Instant, Serial)>,
    totals: Totals,
    /// The files of chunks that are gone.
    trash: Vec<PathBuf>,
    /// When to try again to delete these files from `trash`.
    undeleted: Option<(Instant, Vec<PathBuf>)>,
    /// After a failed save, the earliest time of the next attempt.
    next_save_retry: Option<Instant>,
    retry: Option<Retry>,
    /// The retries of chunk keys whose destination fails. Other keys may still be delivered.
    blocked: HashMap<ChunkKey, Retry>,
    /// Counts the steps of `retry`, so that concurrent writes that all fail advance it by one step only.
    round: u64,
    deliveries: u64,
    /// When the queue became a backlog, and the time of the latest delivery since then.
    backlog: Option<(Instant, Instant)>,
    last_begun: Option<Instant>,
    is_halted: bool,
    /// No write begins until `release_writes`.
    is_held: bool,
    /// A write has failed since the last `flush`, and a retry is scheduled.
    has_failed: bool,
    /// The error of the last write, unless a chunk has been delivered since.
    write_error: Option<String>,
    failing_since: Option<Instant>,
    last_delivery: Option<Instant>,
    save_error: Option<String>,
    /// Whether the buffer has reached its limit, and not been half empty since.
    was_full: bool,
    /// The chunks that are dead letters, and are being sent again.
    resends: HashMap<Serial, ResendReply>,
    /// The output may have dead letters, so its next delivery notifies `recovery`.
    awaits_recovery: bool,
    recovery: Arc<Notify>,
}

impl Ledger {
    pub fn new(
        name: Arc<str>,
        settings: Arc<Settings>,
        counters: Counters,
        memory: BufferMemory,
        has_secondary: bool,
    ) -> Self {
        Self {
            memory,
            counters,
            name,
            settings,
            has_secondary,
            chunks: BTreeMap::new(),
            next_serial: 0,
            last_created: UNIX_EPOCH,
            staged: HashMap::new(),
            by_due: BTreeSet::new(),
            dead_letters_by_due: BTreeSet::new(),
            by_save_due: BTreeSet::new(),
            totals: Totals::default(),
            trash: Vec::new(),
            undeleted: None,
            next_save_retry: None,
            retry: None,
            blocked: HashMap::new(),
            round: 0,
            deliveries: 0,
            backlog: None,
            last_begun: None,
            is_halted: false,
            is_held: false,
            has_failed: false,
            write_error: None,
            failing_since: None,
            last_delivery: None,
            save_error: None,
            was_full: false,
            resends: HashMap::new(),
            awaits_recovery: true,
            recovery: Arc::default(),
        }
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    pub fn infos(&self) -> Vec<ChunkInfo> {
        self.chunks.values().map(|chunk| chunk.info.clone()).collect()
    }

    pub fn append(&mut self, pieces: Vec<Piece>, receipt: Receipt, now: Now) {
        let must_wait = receipt.guarantee() == Guarantee::Durable || self.saves_promptly(&receipt);
        let save_due = now.instant + self.save_delay_for(&receipt);
        let must_send_now = self.save_error.is_some() && must_wait && receipt.has_waiting_sender();
        for piece in pieces {
            let serial = self.chunk_for(&piece, now);
            let full_bytes = self.settings.chunk_full_bytes;
            let full_events = self.settings.chunk_events;
            let is_full = self.edit(serial, |chunk| {
                chunk.info.length += piece.bytes.len() as u64;
                chunk.info.count += piece.count;
                chunk.push(piece.bytes);
                chunk.receipts.extend(must_wait.then(|| receipt.split()));
                chunk.save_due = Some(chunk.save_due.map_or(save_due, |due| due.min(save_due)));
                chunk.info.length >= full_bytes || chunk.info.count >= full_events
            });
            if is_full == Some(true) || must_send_now {
                self.seal(serial, now.instant);
            } else if self.has_too_much_staged() && self.is_worth_a_write(serial) {
                let large =
                    Vec::from_iter(self.staged.values().copied().filter(|&serial| self.is_worth_a_write(serial)));
                large.into_iter().for_each(|serial| self.seal(serial, now.instant));
            }
        }
        receipt.settle();
        self.note_change(now.instant);
        self.was_full |= self.is_at_limit();
        if (self.is_at_limit() && self.drops_oldest()) || self.must_drop_unsaved() {
            self.seal_all(now.instant);
            self.drop_oldest(now.instant);
        } else if self.is_at_limit() || (self.save_error.is_some() && self.must_free_memory()) {
            self.make_staged_due(now.instant);
        }
    }

    /// Whether chunks should be written before they are full, so that a backlog under many tags takes no more memory
    /// than under one.
    fn has_too_much_staged(&self) -> bool {
        self.settings.may_end_chunks_early
            && self.retry.is_none()
            && self.totals.staged_bytes
                > self.settings.chunk_full_bytes.max(MAX_STAGED_BYTES).min(self.memory.limit() / 8)
    }

    fn is_worth_a_write(&self, serial: Serial) -> bool {
        self.chunks[&serial].info.length >= MIN_EARLY_BYTES
    }

    /// The staged chunk that has room for the piece.
    fn chunk_for(&mut self, piece: &Piece, now: Now) -> Serial {
        if let Some(&serial) = self.staged.get(&piece.key) {
            let info = &self.chunks[&serial].info;
            if info.length + piece.bytes.len() as u64 <= self.settings.chunk_bytes
                && info.count + piece.count <= self.settings.chunk_events
            {
                return serial;
            }
            self.seal(serial, now.instant);
        }
        self.last_created = now.wall.max(self.last_created + Duration::from_micros(1));
        let mut info = ChunkInfo::new(ChunkId::new(self.last_created), piece.key.clone());
        info.compression = self.settings.compression;
        info.is_formatted = self.settings.is_formatted;
        self.add(info, None, true, now)
    }

    /// Adds a chunk that was found on disk. It takes more events only if its contents have been checked.
    pub fn adopt(&mut self, Found { mut info, saved }: Found, is_checked: bool, now: Now) {
        if let Some(&older) = self.staged.get(&info.key) {
            self.seal(older, now.instant);
        }
        info.is_queued |= !is_checked || self.settings.names_by_chunk_id;
        let is_wrong_kind = info.is_formatted != self.settings.is_formatted;
        let serial = self.add(info, Some(saved), is_checked, now);
        if is_wrong_kind {
            self.redirect(serial, Target::DeadLetters(OTHER_KIND_OF_OUTPUT.into()), now.instant);
        }
    }

    fn add(&mut self, info: ChunkInfo, saved: Option<Saved>, is_checked: bool, now: Now) -> Serial {
        let serial = self.next_serial;
        self.next_serial += 1;
        let (phase, due) =
            if info.is_queued { (Phase::Queued, now.instant) } else { (Phase::Staged, self.due(&info, now)) };
        if phase == Phase::Staged {
            self.staged.insert(info.key.clone(), serial);
        }
        let chunk = BufferedChunk {
            info,
            phase,
            due,
            saved,
            is_checked,
            tail: Vec::new(),
            unsaved_memory: 0,
            pinned_memory: 0,
            receipts: Vec::new(),
            save_due: None,
            delivery: DeliveryState::default(),
            progress: [None, None],
        };
        self.enter(serial, chunk);
        serial
    }

    fn due(&self, info: &ChunkInfo, now: Now) -> Instant {
        let age = now.wall.duration_since(info.id.created()).unwrap_or_default();
        let by_interval = self.settings.flush_after.map_or(NEVER, |interval| interval.saturating_sub(age));
        let by_slice = self.settings.chunking.by_time.as_ref().zip(info.key.timekey).map(|(slicing, start)| {
            let end = Duration::from_secs(slicing.end(start).max(0) as u64);
            let wait = self.settings.timekey_wait;
            let left = end.saturating_add(wait).saturating_sub(now.wall.duration_since(UNIX_EPOCH).unwrap_or_default());
            // Late events share a chunk for the interval at which Fluentd checks its buffer, instead of each getting
            // one.
            let gathering = (wait.min(Duration::from_secs(slicing.seconds as u64)) / 11).max(Duration::from_secs(1));
            if left.is_zero() { gathering.saturating_sub(age) } else { left }
        });
        now.instant + by_interval.min(by_slice.unwrap_or(NEVER)).min(NEVER)
    }

    /// Queues a staged chunk, so that it takes no more events and is due now.
    fn seal(&mut self, serial: Serial, now: Instant) {
        let Some(chunk) = self.chunks.get(&serial).filter(|chunk| chunk.phase == Phase::Staged) else { return };
        self.staged.remove(&chunk.info.key);
        let rename_due = now + self.longest_save_delay();
        self.edit(serial, |chunk| {
            chunk.phase = Phase::Queued;
            chunk.info.is_queued = true;
            chunk.due = chunk.due.min(now);
            chunk.save_due.get_or_insert(rename_due);
        });
    }

    pub fn seal_all(&mut self, now: Instant) {
        for serial in self.staged.values().copied().collect::<Vec<_>>() {
            self.seal(serial, now);
        }
    }

    fn drop_oldest(&mut self, now: Instant) {
        loop {
            self.note_change(now);
            let is_over = self.totals.bytes > self.settings.total_bytes || self.totals.overhead > self.max_overhead();
            if !is_over && !self.must_drop_unsaved() {
                return;
            }
            let frees_room =
                |chunk: &BufferedChunk| chunk.phase != Phase::InFlight && (is_over || chunk.saved.is_none());
            let mut waiting =
                self.chunks.iter().filter(|(serial, chunk)| frees_room(chunk) && !self.resends.contains_key(serial));
            // The newest chunk is never dropped, since an empty buffer takes a batch of any size.
            let (Some((&oldest, _)), Some(_)) = (waiting.next(), waiting.next()) else { return };
            let events = self.release(oldest);
            self.counters.add(Count::Overflow, events);
            warn_throttled!(self.name, count = events; output = &*self.name, "the buffer is full, so its oldest events are dropped");
        }
    }

    /// Removes a chunk and settles its receipts. Returns the number of events that the caller must count.
    fn release(&mut self, serial: Serial) -> usize {
        let Some(chunk) = self.leave(serial) else { return 0 };
        if chunk.phase == Phase::Staged {
            self.staged.remove(&chunk.info.key);
        }
        let events = chunk.uncounted_events();
        chunk.receipts.into_iter().for_each(Receipt::settle);
        self.trash.extend(chunk.saved.map(|saved| saved.path));
        events
    }

    /// Fails the receipts of all unsaved events, and returns the number of those events.
    pub fn abandon(&mut self) -> usize {
        self.staged.clear();
        let serials: Vec<Serial> = self.chunks.keys().copied().collect();
        let chunks = serials.into_iter().filter_map(|serial| self.leave(serial));
        chunks.map(|chunk| chunk.info.count - chunk.saved.map_or(0, |saved| saved.count)).sum()
    }

    /// Changes a chunk, and keeps the totals and the indexes in step.
    fn edit<T>(&mut self, serial: Serial, change: impl FnOnce(&mut BufferedChunk) -> T) -> Option<T> {
        let mut chunk = self.leave(serial)?;
        let result = change(&mut chunk);
        self.enter(serial, chunk);
        Some(result)
    }

    fn enter(&mut self, serial: Serial, chunk: BufferedChunk) {
        self.totals.bytes += chunk.info.length;
        self.totals.overhead += chunk.overhead();
        self.totals.events += chunk.info.count;
        self.totals.unsaved_bytes += chunk.unsaved_bytes();
        self.totals.unsaved_memory += chunk.unsaved_memory;
        self.totals.pinned_memory += chunk.pinned_memory;
        if chunk.phase == Phase::Staged {
            self.totals.staged_bytes += chunk.info.length;
        }
        if chunk.phase == Phase::Queued {
            self.totals.queued_bytes += chunk.info.length;
            self.totals.queued_chunks += 1;
        }
        if chunk.phase == Phase::InFlight {
            self.totals.in_flight += 1;
            self.totals.in_flight_memory += chunk.unsaved_memory + chunk.pinned_memory;
        } else {
            self.queue_of(&chunk).insert((chunk.due, serial));
        }
        self.by_save_due.extend(chunk.save_due.map(|due| (due, serial)));
        self.chunks.insert(serial, chunk);
    }

    fn leave(&mut self, serial: Serial) -> Option<BufferedChunk> {
        let chunk = self.chunks.remove(&serial)?;
        self.totals.bytes -= chunk.info.length;
        self.totals.overhead -= chunk.overhead();
        self.totals.events -= chunk.info.count;
        self.totals.unsaved_bytes -= chunk.unsaved_bytes();
        self.totals.unsaved_memory -= chunk.unsaved_memory;
        self.totals.pinned_memory -= chunk.pinned_memory;
        if chunk.phase == Phase::Staged {
            self.totals.staged_bytes -= chunk.info.length;
        }
        if chunk.phase == Phase::Queued {
            self.totals.queued_bytes -= chunk.info.length;
            self.totals.queued_chunks -= 1;
        }
        if chunk.phase == Phase::InFlight {
            self.totals.in_flight -= 1;
            self.totals.in_flight_memory -= chunk.unsaved_memory + chunk.pinned_memory;
        } else {
            self.queue_of(&chunk).remove(&(chunk.due, serial));
        }
        if let Some(due) = chunk.save_due {
            self.by_save_due.remove(&(due, serial));
        }
        Some(chunk)
    }

    fn queue_of(&mut self, chunk: &BufferedChunk) -> &mut BTreeSet<(Instant, Serial)> {
        let is_dead_letter = matches!(chunk.delivery.target, Target::DeadLetters(_));
        if is_dead_letter { &mut self.dead_letters_by_due } else { &mut self.by_due }
    }
}
