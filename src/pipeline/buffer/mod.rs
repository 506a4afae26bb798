//! The buffer in front of an output: chunks, their storage, flushing and retry.
//!
//! A batch goes through `intake` into the `ledger`, which decides what is saved and written, and when. `chunks` carries
//! out those decisions on the disk (`store`), and the tasks in `flusher` drive it and call the output.

mod alarm;
mod chunks;
mod clock;
mod flusher;
mod intake;
mod ledger;
mod retry;
mod settings;
mod store;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Weak};
use std::task::{Poll, Wake, Waker};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;

use chunks::FileWatcher;
pub use chunks::{Chunks, Leftover};
pub use clock::Now;
pub use flusher::Writers;
pub use intake::Intake;
use ledger::Ledger;
#[cfg(test)]
pub use ledger::{Attempt, Target};
pub use ledger::{BufferMemory, OTHER_KIND_OF_OUTPUT, OUT_OF_RETRIES, OUTPUT_REMOVED, ResendFailure, Wait};
pub use retry::RetryParams;
pub use settings::{BufferSection, Overflow, Params, Settings, Storage};
pub use store::{
    ChunkFile, ChunkInfo, ChunkStore, DAMAGED_PREFIX, DeadLetterFolder, Found, Layout, ORIGIN_KEY, REASON_KEY,
    REPLAY_KEY, Style, UNFINISHED_SUFFIX, chunk_files,
};

use crate::event::{Batch, Receipt, Tag};
use crate::metrics::{Count, Meter, spawn_blocking, warn_throttled};
use crate::plugin::{Chunk, Emitter, Gate, Output, Piece, Pressure, RouteProbe, Sink, StartError, WriteError};
use crate::resources::MemoryBudget;

/// Where a buffer's chunks are stored.
pub struct Places {
    /// The folder of a file buffer, or the one that a memory buffer spills to.
    pub own: ChunkStore,
    /// Where Fluentd or an earlier configuration may have left chunks for the same output.
    pub former: Vec<Layout>,
    pub undeliverable: Arc<DeadLetterFolder>,
    /// Shared with the output's buffers before and after a reload.
    pub leftover: Arc<Mutex<Leftover>>,
    pub memory: Arc<MemoryBudget>,
}

pub struct Buffer {
    meter: Arc<Meter>,
    chunks: Arc<Chunks>,
    intake: Intake,
    rejects: Emitter,
    writers: Writers,
    layouts: Vec<Layout>,
    leftover: Arc<Mutex<Leftover>>,
    gates: [Arc<dyn Gate>; Wait::ALL.len()],
    tasks: Mutex<JoinSet<()>>,
    write_ended: watch::Sender<()>,
}

impl Buffer {
    /// Opens no file.
    pub fn new(
        name: Arc<str>,
        meter: Arc<Meter>,
        settings: Settings,
        places: Places,
        intake: Intake,
        writers: Writers,
        rejects: Emitter,
    ) -> Self {
        let layouts = places.former.into_iter().chain([places.own.layout.clone()]).collect();
        let primary = writers.primary.clone();
        let watcher: FileWatcher = Box::new(move |info, path| primary.chunk_file_created(&info.key, info.id, path));
        let has_secondary = writers.secondary.is_some();
        let folders = (places.own, places.undeliverable);
        let memory = BufferMemory::new(&places.memory, &meter);
        let chunks = Arc::new(Chunks::new(
            name,
            settings.into(),
            meter.counters.clone(),
            memory,
            has_secondary,
            folders,
            watcher,
        ));
        let probed = Arc::downgrade(&chunks);
        meter.add_probe(move |report| probed.upgrade().iter().for_each(|chunks| chunks.report(report)));
        Self {
            meter,
            gates: Wait::ALL.map(|wait| Arc::new(BackpressureGate { chunks: chunks.clone(), wait }) as _),
            chunks,
            intake,
            rejects,
            writers,
            layouts,
            leftover: places.leftover,
            tasks: Mutex::default(),
            write_ended: watch::Sender::new(()),
        }
    }

    /// The output's name in the log.
    pub fn name(&self) -> &str {
        &self.chunks.name
    }

    pub fn settings(&self) -> &Settings {
        &self.chunks.settings
    }

    pub fn output(&self) -> &dyn Output {
        &*self.writers.primary
    }

    /// Writes a chunk that is not in this buffer to the primary output, once.
    pub async fn replay(&self, chunk: &Chunk) -> Result<(), WriteError> {
        if self.settings().emits_events {
            let reason = "its output routes events inside the running agent; choose another with --output or --to";
            return Err(WriteError::Rejected(reason.into()));
        }
        let result = self.output().write(chunk).await;
        result.and(chunk.emit_rejected(&self.rejects).await)
    }

    /// Has the running buffer write a dead letter in its turn. After a failure the file stays where it is.
    pub async fn resend(&self, file: &ChunkFile) -> Result<(), ResendFailure> {
        let (reply, outcome) = oneshot::channel();
        let now = Now::read();
        self.chunks.change(now.instant, |ledger| ledger.resend(file.found(), reply, now));
        outcome.await.unwrap_or_else(|_| Err(ResendFailure::Failed("its output has stopped".into())))
    }

    /// Returns when the output has delivered for the first time since the start, since it gave up on a chunk, or since
    /// `await_recovery`.
    pub async fn recovered(&self) {
        self.chunks.change(Instant::now(), |ledger| ledger.recovery()).notified().await;
    }

    pub fn await_recovery(&self) {
        self.chunks.change(Instant::now(), Ledger::await_recovery);
    }

    /// Why the output is being retried, if it is.
    pub fn failure(&self) -> Option<String> {
        self.chunks.change(Instant::now(), |ledger| ledger.failure())
    }

    pub fn chunk_infos(&self) -> Vec<ChunkInfo> {
        self.chunks.change(Instant::now(), |ledger| ledger.infos())
    }

    /// Its meter, which also is the log context of its tasks.
    pub fn meter(&self) -> &Arc<Meter> {
        &self.meter
    }

    /// Everywhere that its chunks may be stored.
    pub fn layouts(&self) -> &[Layout] {
        &self.layouts
    }

    /// Recovers the chunks on disk, including those in the `former` layouts of its output. Must be called before the
    /// first batch.
    pub async fn open(&self, former: Vec<Layout>) -> Result<(), StartError> {
        self.meter.over(self.recover([former, self.layouts.clone()].concat())).await
    }

    async fn recover(&self, former: Vec<Layout>) -> Result<(), StartError> {
        let chunks = self.chunks.clone();
        let name = &self.chunks.name;
        let recovered =
            spawn_blocking(move || chunks.recover(&former, Now::read())).await.map_err(std::io::Error::other);
        recovered.flatten().map_err(|error| StartError::cannot(format_args!("read the buffer of {name}"), error))?;
        let totals = self.chunks.totals();
        let Leftover { events, stuck_for } = std::mem::take(&mut *self.leftover.lock());
        self.chunks.counters.add(Count::Resumed, totals.events.saturating_sub(events));
        self.chunks.change(Instant::now(), |ledger| ledger.resume_stuck(stuck_for, Instant::now()));
        if totals.bytes > 0 {
            tracing::info!(output = &**name, events = totals.events, bytes = totals.bytes, "resuming buffered chunks");
        }
        for writer in self.writers.iter() {
            writer.start().await?;
        }
        Ok(())
    }

    /// Begins to write and to save chunks.
    pub fn run(&self) {
        let mut tasks = self.tasks.lock();
        tasks.spawn(self.meter.over(flusher::write_chunks(
            self.chunks.clone(),
            self.writers.clone(),
            self.rejects.clone(),
            self.write_ended.clone(),
        )));
        tasks.spawn(self.meter.over(flusher::save_chunks(self.chunks.clone())));
    }

    /// Makes every chunk due now.
    pub fn flush(&self) {
        let now = Instant::now();
        self.chunks.change(now, |ledger| ledger.flush(now));
    }

    /// As `flush`, but does not bring a scheduled retry forward.
    pub fn seal(&self) {
        let now = Instant::now();
        self.chunks.change(now, |ledger| ledger.seal_all(now));
    }

    /// Begins the flush at shutdown. Without `flush_at_shutdown`, only the writes in flight continue.
    pub fn begin_drain(&self) {
        if self.chunks.settings.flush_at_shutdown {
            self.flush();
        } else {
            self.halt();
        }
    }

    /// No write begins until `release_writes`. Events are still taken and saved.
    pub fn hold_writes(&self) {
        self.chunks.change(Instant::now(), Ledger::hold_writes);
    }

    pub fn release_writes(&self) {
        let now = Instant::now();
        self.chunks.change(now, |ledger| ledger.release_writes(now));
    }

    /// The number of chunks in flight, or `None` if there are other chunks too.
    pub fn only_in_flight(&self) -> Option<usize> {
        let totals = self.chunks.totals();
        (totals.staged_bytes + totals.queued_bytes == 0).then_some(totals.in_flight)
    }

    /// No further write begins.
    pub fn halt(&self) {
        self.chunks.change(Instant::now(), Ledger::halt);
    }

    /// Returns once no write is in flight, and either every chunk is delivered or a write has failed.
    pub async fn drained(&self) {
        let is_drained = |_: &()| self.chunks.change(Instant::now(), |ledger| ledger.is_drained());
        let _ = self.write_ended.subscribe().wait_for(is_drained).await;
    }

    /// Waits for the writes in flight until the deadline, and saves what is left. Every receipt then has its outcome.
    pub async fn close(&self, deadline: Instant) {
        self.halt();
        let _ = tokio::time::timeout_at(deadline.into(), self.drained()).await;
        let mut tasks = std::mem::take(&mut *self.tasks.lock());
        tasks.shutdown().await;
        let chunks = self.chunks.clone();
        let closed = self.meter.over(async { spawn_blocking(move || chunks.close(Instant::now())).await }).await;
        *self.leftover.lock() = closed.unwrap_or_default();
        for writer in self.writers.iter() {
            writer.stop().await;
        }
    }

    /// Returns the bytes that the chunks would get, for `tailfwd try`.
    pub fn preview(&self, batch: Batch, pressure: &mut Pressure) -> Vec<Piece> {
        let (pieces, receipt) = self.prepare(batch, pressure);
        // Otherwise a plugin that has emitted the batch would report it as lost.
        receipt.settle();
        pieces
    }

    fn prepare(&self, Batch { tag, entries, receipt }: Batch, pressure: &mut Pressure) -> (Vec<Piece>, Receipt) {
        let settings = &self.chunks.settings;
        if let Some(formatter) = &self.intake.chunk_formatter {
            let batch = Batch { tag, entries, receipt: receipt.split() };
            let mut pieces = formatter.format(batch, settings.chunk_bytes, settings.chunk_events, pressure);
            intake::compress(&mut pieces, settings);
            return (pieces, receipt);
        }
        let prepared = self.intake.prepare(&tag, entries, settings);
        if let Some((entries, reason)) = prepared.refused {
            if receipt.is_retried() && self.intake.gates.iter().any(|gate| gate.is_full()) {
                // The events are not at fault, so the batch fails and is sent again.
                let formatted: usize = prepared.pieces.iter().map(|piece| piece.count).sum();
                self.meter.add(Count::Filtered, entries.count() + formatted);
                drop(receipt.split());
                return (Vec::new(), receipt);
            }
            self.rejects.reject(Batch { tag, entries, receipt: receipt.split() }, &reason, pressure);
        }
        (prepared.pieces, receipt)
    }

    /// An emitter whose batches are buffered with extra chunk `keys`, each a name and a msgpack value.
    pub fn with_keys(self: &Arc<Self>, keys: Vec<(String, Vec<u8>)>) -> Emitter {
        Arc::new(KeyedBuffer { buffer: self.clone(), keys })
    }

    fn take_with_keys(&self, keys: &[(String, Vec<u8>)], batch: Batch, pressure: &mut Pressure) {
        // A formatter may keep state. Without one, batches are cut and compressed on several cores at once.
        if self.chunks.settings.is_formatted {
            pressure.route.wait_for_earlier_batches();
        }
        let (mut pieces, receipt) = self.prepare(batch, pressure);
        pieces.iter_mut().for_each(|piece| piece.key.variables.extend_from_slice(keys));
        pressure.route.wait_for_earlier_batches();
        let watchers = receipt.watchers();
        let waits = self.chunks.append(pieces, receipt, Now::read());
        for watcher in watchers {
            watcher.on_hurry(Waker::from(Arc::new(Saver(Arc::downgrade(&self.chunks)))));
        }
        for wait in waits {
            pressure.add(self.gates[wait.index()].clone());
            if let Some(state) = self.chunks.change(Instant::now(), |ledger| ledger.reached_limit()) {
                let output = self.name();
                let total_limit_size = self.settings().total_bytes;
                warn_throttled!((output, state); output, total_limit_size, "the buffer {state}, so its sources wait (backpressure)");
            }
        }
    }
}

impl Sink for Buffer {
    fn take(&self, batch: Batch, pressure: &mut Pressure) {
        let Some(bypass) = &self.intake.bypass else { return self.take_with_keys(&[], batch, pressure) };
        pressure.route.wait_for_earlier_batches();
        // A batch must not overtake those that wait for a retry.
        let left = if self.chunks.totals().events == 0 { bypass.offer(batch, pressure) } else { Some(batch) };
        left.into_iter().for_each(|batch| self.take_with_keys(&[], batch, pressure));
    }

    fn probe(&self, _: &Tag, route: &mut RouteProbe) {
        route.is_unpredictable |= self.intake.bypass.is_some();
        for wait in self.chunks.waits(route.guarantee, Instant::now()) {
            route.pressure.add(self.gates[wait.index()].clone());
        }
    }
}

struct KeyedBuffer {
    buffer: Arc<Buffer>,
    keys: Vec<(String, Vec<u8>)>,
}

impl Sink for KeyedBuffer {
    fn take(&self, batch: Batch, pressure: &mut Pressure) {
        self.buffer.take_with_keys(&self.keys, batch, pressure);
    }

    fn probe(&self, tag: &Tag, route: &mut RouteProbe) {
        self.buffer.probe(tag, route);
    }
}

/// Saves the buffer at once when a source asks for that. Weak, since the chunks own the receipts that own this waker.
struct Saver(Weak<Chunks>);

impl Wake for Saver {
    fn wake(self: Arc<Self>) {
        let now = Instant::now();
        self.0.upgrade().iter().for_each(|chunks| chunks.change(now, |ledger| ledger.save_now(now)));
    }
}

struct BackpressureGate {
    chunks: Arc<Chunks>,
    wait: Wait,
}

impl Gate for BackpressureGate {
    fn poll_open(&self, waker: &Waker) -> Poll<()> {
        self.chunks.poll_room(self.wait, waker, Instant::now())
    }

    fn is_full(&self) -> bool {
        self.wait != Wait::ForSave && self.chunks.change(Instant::now(), |ledger| ledger.is_full())
    }

    fn is_for_spill(&self) -> bool {
        self.wait == Wait::ForSave && !self.chunks.settings.is_persistent()
    }
}
