//! Reads the journal in batches. The saved cursor never passes an unsettled batch.

use std::ffi::CString;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::entry::RecordBuilder;
use super::journal::Journal;
use crate::builtin::input::pending::{Failures, Pending};
use crate::builtin::input::storage::Storage;
use crate::builtin::input::thread::BlockingSource;
use crate::disk::{self, Access, Refusal};
use crate::event::{Batch, Entries, EventTime, Guarantee, Receipt, Tag, thread_waker};
use crate::metrics::{Count, Counters, warn_throttled};
use crate::plugin::{Emitter, Pressure, StartError};

const BATCH_BYTES: usize = 256 << 10;
/// The longest time that a step waits, and so the longest that it delays a shutdown.
const PERIOD: Duration = Duration::from_millis(250);
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
const REOPEN_INTERVAL: Duration = Duration::from_secs(1);

pub struct JournalSettings {
    pub tag: Tag,
    pub folder: PathBuf,
    pub matches: Vec<Vec<String>>,
    pub read_from_head: bool,
    pub builder: RecordBuilder,
    pub storage: Storage,
    pub emitter: Emitter,
    pub rejects: Emitter,
    pub counters: Counters,
    /// The current read error, for `tailfwd status`.
    pub trouble: Arc<Mutex<Option<String>>>,
}

#[derive(Default, Deserialize, Serialize)]
struct CursorFile {
    /// The cursor of the last settled entry, under the key that fluent-plugin-systemd uses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    journal: Option<String>,
    /// The time, in seconds, of a first start that found no entry. Older entries are skipped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    since: Option<i64>,
}

/// The cursor of the entry after which reading continues. `None` is the journal's start.
type Cursor = Option<CString>;

pub struct JournalReader {
    settings: JournalSettings,
    waker: Waker,
    /// The open journal, and the cursor of an entry that was read already and is skipped if it comes first.
    journal: Option<(Journal, Cursor)>,
    /// Whether reading must start after the last entry, whose cursor is not known yet.
    awaits_end: bool,
    /// See `CursorFile::since`. It applies only while there is no cursor.
    since: Option<i64>,
    read: Cursor,
    settled: Cursor,
    /// The batches between `settled` and `read`, each with the cursor of its last entry.
    pending: Pending<CString>,
    pressure: Pressure,
    failures: Failures,
    paused_until: Instant,
    save_due: Option<Instant>,
}

impl JournalReader {
    pub fn start(settings: JournalSettings) -> Result<Self, StartError> {
        let CursorFile { journal, since } = settings.storage.load()?.unwrap_or_default();
        let settled = journal.and_then(|cursor| CString::new(cursor).ok());
        let mut reader = Self {
            awaits_end: settled.is_none() && since.is_none() && !settings.read_from_head,
            settings,
            waker: thread_waker(),
            journal: None,
            since,
            read: settled.clone(),
            settled,
            pending: Pending::default(),
            pressure: Pressure::default(),
            failures: Failures::default(),
            paused_until: Instant::now(),
            save_due: None,
        };
        match reader.open() {
            Ok(journal) => reader.journal = Some(journal),
            Err(error) => reader.pause_after(&error),
        }
        reader.save();
        Ok(reader)
    }

    fn open(&mut self) -> io::Result<(Journal, Cursor)> {
        let JournalSettings { folder, matches, .. } = &self.settings;
        let journal = Journal::open(folder, matches).and_then(|journal| check_access(folder).map(|()| journal));
        if self.awaits_end && journal.is_err() {
            self.begin_after(None);
        }
        let journal = journal?;
        if let Err(error) = journal.seek(self.read.as_deref()) {
            tracing::warn!(%error, "the saved cursor of the journal is invalid, so reading starts at the oldest entry");
            self.read = None;
        }
        if self.awaits_end {
            self.begin_after(journal.last_cursor()?);
        }
        journal.seek(self.read.as_deref())?;
        Ok((journal, self.read.clone()))
    }

    fn begin_after(&mut self, place: Cursor) {
        self.since = place.is_none().then(|| EventTime::now().seconds());
        self.read = place.clone();
        self.settled = place;
        self.awaits_end = false;
        self.save_due = Some(Instant::now());
    }

    fn pause_after(&mut self, error: &io::Error) {
        let trouble = format!("cannot read the journal in {}: {error}", self.settings.folder.display());
        warn_throttled!(self.settings.folder; "{trouble}");
        *self.settings.trouble.lock() = Some(trouble);
        self.paused_until = Instant::now() + REOPEN_INTERVAL;
    }

    fn collect(&mut self) {
        while let Some(cursor) = self.pending.pop_settled(Waker::noop()) {
            self.settled = Some(cursor);
            self.failures = Failures::default();
            self.save_due.get_or_insert_with(|| Instant::now() + SAVE_INTERVAL);
        }
        if self.pending.pop_failed().is_some() {
            warn_throttled!(self.settings.folder; "entries of the journal were not delivered, and will be read again");
            self.journal = None;
            self.read = self.settled.clone();
            self.paused_until = Instant::now() + self.failures.add();
        }
    }

    fn save(&mut self) {
        if self.save_due.take().is_some() {
            let journal = self.settled.as_ref().map(|cursor| cursor.to_string_lossy().into_owned());
            let stored = CursorFile { since: self.since.filter(|_| journal.is_none()), journal };
            if let Err(error) = self.settings.storage.save(&stored) {
                let path = &self.settings.storage.path;
                warn_throttled!(path; "cannot save {}, so a restart may duplicate entries: {error}", path.display());
                self.save_due = Some(Instant::now() + SAVE_INTERVAL);
            }
        }
    }

    /// Reads a batch, or waits for one. After an error the journal is reopened.
    fn read(&mut self) -> io::Result<()> {
        let (mut journal, mut skipped) = self.journal.take().map_or_else(|| self.open(), Ok)?;
        let mut entries = Entries::default();
        let builder = &mut self.settings.builder;
        let mut stepped = journal.step();
        let mut cursor = None;
        while let Ok(true) = stepped {
            let is_old = |since| {
                self.read.is_none() && cursor.is_none() && journal.time().is_ok_and(|time| time.seconds() < since)
            };
            if !self.since.is_some_and(is_old) && !skipped.take().map_or(Ok(false), |cursor| journal.is_at(&cursor))? {
                builder.clear();
                match journal.each_field(|field| builder.add(field)).and_then(|()| journal.time()) {
                    Ok(time) => entries.push(time, |record| builder.write(record)),
                    Err(error) => {
                        self.settings.counters.add(Count::Damaged, 1);
                        warn_throttled!(self.settings.folder; %error, "an entry of the journal cannot be read, and is skipped");
                    }
                }
                cursor = Some(journal.cursor()?);
            }
            if entries.bytes().len() >= BATCH_BYTES {
                break;
            }
            stepped = journal.step();
        }
        cursor.into_iter().for_each(|cursor| self.emit(std::mem::take(&mut entries), cursor));
        *self.settings.trouble.lock() = None;
        journal.wait(if stepped? { Duration::ZERO } else { PERIOD })?;
        self.journal = Some((journal, skipped));
        Ok(())
    }

    fn emit(&mut self, entries: Entries, cursor: CString) {
        let (receipt, claim) = Receipt::issue(Guarantee::Durable);
        let JournalSettings { tag, emitter, rejects, .. } = &self.settings;
        let batch = Batch { tag: tag.clone(), entries, receipt };
        // A panic drops the receipt, so the batch fails and is read again.
        let _ = catch_unwind(AssertUnwindSafe(|| match self.failures.are_too_many() && self.pending.is_empty() {
            _ if batch.entries.is_empty() => batch.receipt.settle(),
            true => rejects.reject(batch, "the entries have failed three times", &mut self.pressure),
            false => emitter.take(batch, &mut self.pressure),
        }));
        self.read = Some(cursor.clone());
        self.pending.push(cursor, claim);
    }
}

/// Reports journal files that cannot be read, since libsystemd skips them silently.
fn check_access(folder: &Path) -> io::Result<()> {
    let inside = |folder: &Path| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let paths = inside(folder).flat_map(|path| inside(&path).chain([path]));
    let files = Vec::from_iter(paths.filter(|path| path.extension().is_some_and(|end| end == "journal")));
    // libsystemd also follows any symbolic link, so the links are checked here.
    let is_refused = |error: &io::Error| matches!(Refusal::of(error), Some(Refusal::Link { .. }));
    disk::resolve(folder).err().filter(is_refused).map_or(Ok(()), Err)?;
    let mut forbidden = Vec::new();
    for path in &files {
        match disk::open(path, Access::Read) {
            Err(error) if is_refused(&error) => return Err(error),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => forbidden.push(path),
            _ => {}
        }
    }
    let Some(path) = forbidden.first() else { return Ok(()) };
    let cause = format!("no permission to read {}; add the agent's user to the group systemd-journal", path.display());
    if forbidden.len() == files.len() {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, cause));
    }
    warn_throttled!(folder; "a part of the journal is skipped: {cause}");
    Ok(())
}

impl BlockingSource for JournalReader {
    fn step(&mut self) {
        self.collect();
        if self.save_due.is_some_and(|due| due <= Instant::now()) {
            self.save();
        }
        if Instant::now() < self.paused_until || self.pressure.poll(&self.waker).is_pending() {
            std::thread::park_timeout(PERIOD);
        } else if let Err(error) = self.read() {
            self.pause_after(&error);
        }
    }

    fn close(mut self) {
        self.collect();
        self.save();
    }
}
