//! A buffer's chunks: the ledger's decisions, carried out on the disk.
//!
//! All calls are synchronous and take the time as an argument, so a simulation can drive them. The store's lock is
//! taken before the ledger's, and the ledger's is never held across I/O.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use parking_lot::Mutex;

use super::alarm::Alarm;
use super::clock::Now;
use super::ledger::{Attempt, BufferMemory, Ledger, Serial, Snapshot, Totals, Wait};
use super::settings::Settings;
use super::store::{ChunkInfo, ChunkStore, ChunkUpdate, DeadLetterFolder, Found, Layout};
use crate::disk::{Access, FileSystem};
use crate::event::{Guarantee, Receipt};
use crate::metrics::report::Report;
use crate::metrics::{Count, Counters, warn_throttled};
use crate::plugin::{Chunk, ChunkProgress, Piece, WriteError};

/// How many chunks share one sync of the folder. A write that needs the disk waits for at most one such group.
const SAVE_GROUP: usize = 32;
/// How many chunks share one sync of the whole file system.
const LARGE_SAVE_GROUP: usize = 1024;

/// Called for each new file of a chunk that still takes events.
pub type FileWatcher = Box<dyn Fn(&ChunkInfo, &Path) + Send + Sync>;

pub struct Chunks {
    pub name: Arc<str>,
    pub settings: Arc<Settings>,
    pub counters: Counters,
    state: Mutex<State>,
    store: Mutex<ChunkStore>,
    undeliverable: Arc<DeadLetterFolder>,
    on_new_file: FileWatcher,
    /// Rings when a write can begin, or a source's pause ends.
    pub write_alarm: Alarm,
    /// Rings when `sync_disk` has something to do.
    pub disk_alarm: Arc<Alarm>,
}

/// What a buffer passes to its successor at a reload.
#[derive(Clone, Copy, Default)]
pub struct Leftover {
    /// The number of events left on disk. They are counted already, so the successor must not count them as resumed.
    pub events: usize,
    pub stuck_for: Duration,
}

struct State {
    ledger: Ledger,
    /// For each kind of `Wait`, the wakers by their addresses, in the order in which they began to wait.
    paused: [IndexMap<usize, Waker>; Wait::ALL.len()],
    is_closed: bool,
}

impl Chunks {
    pub fn new(
        name: Arc<str>,
        settings: Arc<Settings>,
        counters: Counters,
        memory: BufferMemory,
        has_secondary: bool,
        (store, undeliverable): (ChunkStore, Arc<DeadLetterFolder>),
        on_new_file: FileWatcher,
    ) -> Self {
        let disk_alarm = Arc::<Alarm>::default();
        memory.unsaved().wake_to_spill(disk_alarm.clone().into());
        let ledger = Ledger::new(name.clone(), settings.clone(), counters.clone(), memory, has_secondary);
        Self {
            name,
            settings,
            counters,
            state: Mutex::new(State { ledger, paused: Default::default(), is_closed: false }),
            store: Mutex::new(store),
            undeliverable,
            on_new_file,
            write_alarm: Alarm::default(),
            disk_alarm,
        }
    }

    /// Changes the ledger, then wakes the paused sources that can continue, and sets the alarms.
    pub fn change<T>(&self, now: Instant, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let State { ledger, paused, .. } = &mut *self.state.lock();
        let result = change(ledger);
        ledger.note_change(now);
        for (wait, wakers) in Wait::ALL.into_iter().zip(paused).filter(|(_, wakers)| !wakers.is_empty()) {
            match ledger.pause(wait, now) {
                None => wakers.drain(..).for_each(|(_, waker)| waker.wake()),
                until => self.write_alarm.ring_by(until),
            }
        }
        self.write_alarm.ring_by(ledger.next_write());
        self.disk_alarm.ring_by(ledger.next_disk_work(now));
        result
    }

    pub fn totals(&self) -> Totals {
        self.state.lock().ledger.totals()
    }

    pub fn report(&self, report: &mut Report) {
        self.state.lock().ledger.report(Now::read(), report);
    }

    /// Recovers the chunks in this buffer's own folder and in the `others`.
    pub fn recover(&self, others: &[Layout], now: Now) -> io::Result<()> {
        let own = self.store.lock();
        let mut found = Vec::new();
        for layout in others.iter().filter(|layout| **layout != own.layout).chain([&own.layout]) {
            let store = ChunkStore { layout: layout.clone(), ..own.clone() };
            let folder = layout.folder.display();
            let chunks = match store.recover(&self.settings.chunking, self.settings.is_formatted) {
                Ok(chunks) => chunks,
                // This happens with root's home folder if the agent was started as root and has changed its user.
                Err(error) if *layout != own.layout && error.kind() == io::ErrorKind::PermissionDenied => {
                    tracing::debug!(%folder, %error, "cannot look for chunks of an earlier configuration");
                    continue;
                }
                Err(error) if *layout != own.layout || !self.settings.is_persistent() || self.settings.is_internal => {
                    tracing::warn!(%folder, %error, "cannot look for chunks that an earlier run may have left");
                    continue;
                }
                Err(error) => return Err(io::Error::new(error.kind(), format!("{folder}: {error}"))),
            };
            for mut chunk in chunks {
                chunk.info.is_queued |= *layout != own.layout || chunk.info.compression != self.settings.compression;
                chunk.saved.is_queued |= *layout != own.layout;
                found.push(chunk);
            }
        }
        found.sort_by_key(|chunk| chunk.info.id);
        for mut chunk in found {
            // A queued chunk is checked just before it is written, so that a large backlog does not delay the start.
            let is_checked = !chunk.info.is_queued && own.repair(&mut chunk, &self.undeliverable).is_ok();
            self.change(now.instant, |ledger| ledger.adopt(chunk, is_checked, now));
        }
        Ok(())
    }

    /// Returns what the source should wait for with `poll_room` before it continues.
    pub fn append(&self, pieces: Vec<Piece>, receipt: Receipt, now: Now) -> impl Iterator<Item = Wait> + use<> {
        let source = receipt.guarantee();
        if !self.state.lock().is_closed {
            self.change(now.instant, |ledger| ledger.append(pieces, receipt, now));
        }
        self.waits(source, now.instant)
    }

    /// What a source has to wait for now.
    pub fn waits(&self, source: Guarantee, now: Instant) -> impl Iterator<Item = Wait> + use<> {
        let ledger = &self.state.lock().ledger;
        [Wait::ForOutput(source), Wait::ForSave]
            .map(|wait| ledger.pause(wait, now).and(Some(wait)))
            .into_iter()
            .flatten()
    }

    pub fn poll_room(&self, wait: Wait, waker: &Waker, now: Instant) -> Poll<()> {
        let mut state = self.state.lock();
        let Some(until) = state.ledger.pause(wait, now) else { return Poll::Ready(()) };
        state.paused[wait.index()].entry(waker.data().addr()).or_insert_with(|| waker.clone());
        self.write_alarm.ring_by(Some(until));
        self.disk_alarm.ring_by(state.ledger.next_disk_work(now));
        Poll::Pending
    }

    /// Saves what is due, and deletes the files of chunks that are gone. Blocks.
    pub fn sync_disk(&self, now: Instant) {
        self.empty_trash(now);
        let due = self.change(now, |ledger| ledger.chunks_due_for_saving(now));
        let _ = self.save_in_groups(&due, now).try_for_each(|saved| saved);
    }

    /// Saves every chunk, and accepts no more events. The receipts of events that cannot be saved fail. Blocks.
    pub fn close(&self, now: Instant) -> Leftover {
        self.state.lock().is_closed = true;
        self.change(now, Ledger::withdraw_all_resends);
        self.empty_trash(now);
        let unsaved = self.change(now, |ledger| ledger.unsaved_chunks());
        self.save_in_groups(&unsaved, now).for_each(drop);
        let stuck_for = self.change(now, |ledger| ledger.failing_for(now));
        let kept = self.totals().events;
        let events = self.change(now, Ledger::abandon);
        self.counters.add(Count::Unsaved, events);
        if events > 0 {
            let outlook = "tailed lines among them will be read again";
            tracing::error!(output = &*self.name, events, "events could be neither delivered nor saved; {outlook}");
        } else if kept > 0 {
            let folder = self.store.lock().layout.folder.clone();
            tracing::info!(output = &*self.name, events = kept, folder = %folder.display(), "undelivered events are kept for the next start");
        }
        Leftover { events: kept - events, stuck_for }
    }

    fn empty_trash(&self, now: Instant) {
        let store = self.store.lock();
        let mut trash = self.change(now, Ledger::take_trash);
        if let Err(error) = store.remove(&trash) {
            warn_throttled!(self.name; output = &*self.name, %error, "cannot delete a delivered chunk yet, so a restart may send it again");
            trash.retain(|chunk| store.remove(std::slice::from_ref(chunk)).is_err());
            self.change(now, |ledger| ledger.note_undeleted(trash, now));
        }
    }

    /// Each step of the iterator saves one group.
    fn save_in_groups(&self, serials: &[Serial], now: Instant) -> impl Iterator<Item = io::Result<()>> {
        let file_system = self.store.lock().open_file_system(serials.len());
        let size = if file_system.is_some() { LARGE_SAVE_GROUP } else { SAVE_GROUP };
        serials.chunks(size).map(move |group| self.save(group, file_system.as_deref(), now))
    }

    fn save(&self, serials: &[Serial], file_system: Option<&dyn FileSystem>, now: Instant) -> io::Result<()> {
        let store = self.store.lock();
        let snapshots = Vec::from_iter(serials.iter().filter_map(|&serial| self.state.lock().ledger.snapshot(serial)));
        let updates = snapshots.iter().map(|Snapshot { info, saved, tail, .. }| ChunkUpdate {
            info,
            saved: saved.as_ref(),
            tail,
        });
        let results = store.save_all(&Vec::from_iter(updates), file_system);
        let mut done = Vec::new();
        let mut result = Ok(());
        for (snapshot, saved) in snapshots.into_iter().zip(results) {
            match saved {
                Ok(saved) => done.push((snapshot, saved)),
                Err(error) => {
                    if error.kind() == io::ErrorKind::NotFound {
                        self.check_file_deleted(&store, &snapshot, now);
                    }
                    result = Err(error);
                }
            }
        }
        let has_new_names =
            done.iter().any(|(snapshot, _)| snapshot.saved.as_ref().is_none_or(|old| !old.is_named_durably));
        let synced = if has_new_names { store.sync_folder() } else { Ok(()) };
        for (snapshot, mut saved) in done {
            if snapshot.saved.is_none() && !snapshot.info.is_queued && self.settings.is_persistent() {
                (self.on_new_file)(&snapshot.info, &saved.path);
            }
            saved.is_named_durably = synced.is_ok();
            self.change(now, |ledger| ledger.note_saved(snapshot, saved, now));
        }
        result.and(synced).inspect(|()| self.change(now, Ledger::note_save_succeeded)).inspect_err(|error| {
            let folder = store.layout.folder.display();
            warn_throttled!(self.name; output = &*self.name, %folder, %error, "cannot save the buffer; its events wait in memory");
            self.change(now, |ledger| ledger.note_save_failed(format!("{folder}: {error}"), now));
        })
    }

    fn check_file_deleted(&self, store: &ChunkStore, snapshot: &Snapshot, now: Instant) -> bool {
        let is_missing =
            |path: &Path| store.disk.stat(path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
        let Some(saved) = snapshot.saved.as_ref().filter(|saved| is_missing(&saved.path)) else { return false };
        let events = self.change(now, |ledger| ledger.note_file_deleted(snapshot.serial));
        tracing::warn!(output = &*self.name, chunk = %saved.path.display(), events, "another process has deleted a chunk's file");
        true
    }

    /// Returns the chunk of an attempt if all of it is in memory.
    pub fn view_in_memory(self: &Arc<Self>, attempt: &Attempt) -> Option<Chunk> {
        let snapshot = self.state.lock().ledger.snapshot(attempt.serial)?;
        snapshot.saved.is_none().then(|| self.view(attempt, snapshot))
    }

    /// Opens the chunk of an attempt. Its length is zero if none of its bytes are valid. Blocks.
    pub fn open(self: &Arc<Self>, attempt: &Attempt, now: Instant) -> Result<Chunk, WriteError> {
        let store = self.store.lock();
        loop {
            let snapshot = self.state.lock().ledger.snapshot(attempt.serial);
            let snapshot = snapshot.ok_or_else(|| WriteError::Unreachable(closed().to_string()))?;
            let Some(saved) = snapshot.saved.clone() else { return Ok(self.view(attempt, snapshot)) };
            let path = saved.path.clone();
            let length = saved.length;
            let step = if snapshot.is_checked {
                match store.disk.open(&path, Access::Read) {
                    Ok(file) => return Ok(Chunk { saved: Some((file, length)), ..self.view(attempt, snapshot) }),
                    Err(error) => Err(error),
                }
            } else {
                let mut found = Found { info: snapshot.info.clone(), saved };
                let repaired = store.repair(&mut found, &self.undeliverable);
                repaired.map(|()| self.change(now, |ledger| ledger.note_checked(attempt.serial, found)))
            };
            match step {
                Err(error) if !self.check_file_deleted(&store, &snapshot, now) => {
                    return Err(WriteError::Failed(format!("cannot read {}: {error}", path.display())));
                }
                _ => {}
            }
        }
    }

    fn view(self: &Arc<Self>, attempt: &Attempt, Snapshot { serial, info, tail, .. }: Snapshot) -> Chunk {
        let new_progress = || {
            // Weak, since the ledger owns the progress.
            let chunks = Arc::downgrade(self);
            let save = move |bytes| chunks.upgrade().ok_or_else(closed)?.save_resume_point(serial, bytes);
            Arc::new(ChunkProgress::new(info.resume_point.clone(), Box::new(save)))
        };
        let progress = match self.state.lock().ledger.progress(attempt) {
            Some(progress) => progress.get_or_insert_with(new_progress).clone(),
            None => new_progress(),
        };
        Chunk { unsaved: tail, progress, ..info.view() }
    }

    /// Returns whether the chunk and its resume point would now survive a crash. Blocks.
    fn save_resume_point(&self, serial: Serial, bytes: Vec<u8>) -> io::Result<bool> {
        let mut state = self.state.lock();
        if state.is_closed {
            // The chunk is saved without this resume point, so the next start would duplicate what is written now.
            return Err(closed());
        }
        let must_be_saved = state.ledger.set_resume_point(serial, bytes);
        drop(state);
        // A failure is logged, and must not stop the write: only deliveries make room on a full buffer disk.
        Ok(must_be_saved && self.save(&[serial], None, Instant::now()).is_ok())
    }

    /// Blocks.
    pub fn store_dead_letter(&self, attempt: &Attempt, chunk: &Chunk, reason: &str) -> Result<(), WriteError> {
        let snapshot = self.state.lock().ledger.snapshot(attempt.serial);
        let is_formatted = snapshot.is_some_and(|snapshot| snapshot.info.is_formatted);
        let kept = self
            .undeliverable
            .keep(chunk, is_formatted, reason, Some(&self.settings.identity))
            .map_err(|error| WriteError::Failed(error.to_string()))?;
        warn_throttled!(self.name, count = chunk.count; output = &*self.name, reason, chunk = %kept.display(), "undeliverable events are stored as dead letters");
        Ok(())
    }
}

fn closed() -> io::Error {
    io::Error::other("the buffer is closed")
}
