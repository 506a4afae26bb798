//! Refreshes the schemas, at an interval and early when a line fits no schema. This runs on a thread of its own, because
//! a parser that waits for an early refresh may be blocking the runtime's threads.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc as blocking;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::Builder;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use twox_hash::{XxHash3_64, XxHash3_128};

use super::file::{Rules, Schemas};
use super::origin::SchemaSource;
use crate::config;
use crate::metrics::{spawn_thread, warn_throttled};
use crate::plugin::{Service, Setup, StoredState};
use crate::resources;

/// How long a line, or the agent's start, waits for a refresh.
const WAIT_TIMEOUT: Duration = Duration::from_secs(2);
/// A wait that is too short to be worth moving the runtime's other tasks to another thread.
const BRIEF_WAIT: Duration = Duration::from_millis(1);
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
/// The usual time between early refreshes, and the longest between any two while no schemas are loaded.
const PAUSE: Duration = Duration::from_secs(1);
/// The burst allowance: a new id may cause a refresh this long before the rate limit would allow it.
const BURST: Duration = Duration::from_secs(2);
const MAX_MISSED_IDS: usize = 1024;

/// The schemas that were loaded last. The parser and each of its forks work with a copy, which holds their caches.
#[derive(Default)]
struct LatestSchemas {
    schemas: Mutex<Option<Schemas>>,
    /// Counts the loads. It changes only while `schemas` is locked.
    version: AtomicU64,
}

/// The refresh thread drops this sender when the requested refresh has finished.
type RefreshRequest = blocking::Sender<()>;

/// The parser's handle on the refresh thread. Dropping the last clone ends the thread.
#[derive(Clone)]
pub struct RefreshHandle {
    latest: Arc<LatestSchemas>,
    version_taken: u64,
    early: Arc<Mutex<EarlyRefresh>>,
}

impl RefreshHandle {
    /// Reads a local file immediately, and registers the service that refreshes the schemas.
    pub fn new(
        origin: SchemaSource,
        rules: Rules,
        interval: Duration,
        setup: &Setup<'_>,
    ) -> Result<Self, config::Error> {
        let store = origin.address.as_ref().map(|address| {
            setup.stored_state(&format!("schemas-{:016x}.json", XxHash3_64::oneshot(address.as_bytes())))
        });
        let mut loader = SchemaLoader { name: origin.name.clone(), rules, store, ..SchemaLoader::default() };
        let fault = |cause: String| setup.error_at("schema_path", format!("{}: {cause}", origin.name));
        match origin.read_now() {
            Some(Ok(bytes)) => drop(loader.load(&bytes).map_err(fault)?),
            Some(Err(error)) if error.kind() == io::ErrorKind::InvalidInput => return Err(fault(error.to_string())),
            Some(Err(error)) => setup.warn(fault(error.to_string()).with_help("lines wait until it can be read")),
            None => {}
        }
        let latest = loader.latest.clone();
        let (requests, request_queue) = mpsc::channel(1);
        let refresher = Refresher { origin, loader, interval, request_queue };
        setup.add_service(Arc::new(RefreshService(Mutex::new(Some(refresher)))));
        let limit = RefreshLimiter::new(interval, Instant::now());
        let early = EarlyRefresh { latest: latest.clone(), version: 0, requests, limit };
        Ok(Self { latest, version_taken: 0, early: Arc::new(Mutex::new(early)) })
    }

    /// Whether schemas were loaded since the last `take_update`.
    #[inline]
    pub fn has_update(&self) -> bool {
        self.latest.version.load(Relaxed) != self.version_taken
    }

    #[cold]
    pub fn take_update(&mut self) -> Option<Schemas> {
        let schemas = self.latest.schemas.lock();
        self.version_taken = self.latest.version.load(Relaxed);
        schemas.clone()
    }

    /// Waits for an early refresh that another fork has asked for, since it may bring the schema that this one lacks.
    pub fn early(&self) -> MutexGuard<'_, EarlyRefresh> {
        self.early.try_lock_for(BRIEF_WAIT).unwrap_or_else(|| resources::blocking(|| self.early.lock()))
    }
}

/// Asks the refresh thread for early refreshes.
pub struct EarlyRefresh {
    latest: Arc<LatestSchemas>,
    /// The version of the schemas that lacked the ids in `limit`.
    version: u64,
    requests: mpsc::Sender<RefreshRequest>,
    limit: RefreshLimiter,
}

impl EarlyRefresh {
    /// Asks for an early refresh because of this id, if the limit allows one, and waits for it.
    pub fn refresh_for(&mut self, id: &[u8]) {
        let version = self.latest.version.load(Relaxed);
        if std::mem::replace(&mut self.version, version) != version {
            self.limit.missed.clear();
        }
        let start = Instant::now();
        let (request, outcome) = blocking::channel();
        if self.limit.admits(id, start) && self.requests.try_send(request).is_ok() {
            let _ = resources::blocking(|| outcome.recv_timeout(WAIT_TIMEOUT));
            self.limit.charge(start, start.elapsed());
        }
    }
}

/// Limits the rate of early refreshes. An id that stays unknown backs off exponentially, so it cannot starve a new id.
struct RefreshLimiter {
    /// For the hash of each unknown id, when it may next cause a refresh, and its current backoff.
    missed: HashMap<u64, (Instant, Duration)>,
    /// The earliest time of the next refresh, which each refresh advances by `PAUSE`.
    next: Instant,
    longest_pause: Duration,
}

impl RefreshLimiter {
    fn new(interval: Duration, now: Instant) -> Self {
        Self { missed: HashMap::new(), next: now, longest_pause: interval.max(PAUSE) }
    }

    fn admits(&mut self, id: &[u8], now: Instant) -> bool {
        let id = XxHash3_64::oneshot(id);
        let pause = match self.missed.get(&id) {
            Some(&(own, pause)) if now >= own.max(self.next) => self.longest_pause.min(2 * pause),
            None if now + BURST >= self.next => PAUSE,
            _ => return false,
        };
        if self.missed.len() == MAX_MISSED_IDS {
            self.missed.clear();
        }
        self.missed.insert(id, (now + pause, pause));
        self.next = self.next.max(now) + PAUSE;
        true
    }

    /// Delays the next early refresh, so that the source spends at most a tenth of its time waiting for a slow store.
    fn charge(&mut self, start: Instant, wait: Duration) {
        if 10 * wait > PAUSE {
            self.next = self.next.max(start + 10 * wait + BURST);
        }
    }
}

struct RefreshService(Mutex<Option<Refresher>>);

#[async_trait]
impl Service for RefreshService {
    async fn start(&self) {
        let Some(refresher) = self.0.lock().take() else { return };
        let (started, has_started) = oneshot::channel();
        let runtime = Builder::new_current_thread().enable_all().build();
        let spawned =
            runtime.and_then(|runtime| spawn_thread("schemas", move || runtime.block_on(refresher.run(started))));
        match spawned {
            Ok(()) => drop(timeout(2 * WAIT_TIMEOUT, has_started).await),
            Err(error) => tracing::error!(%error, "the schemas cannot be refreshed"),
        }
    }
}

struct Refresher {
    origin: SchemaSource,
    loader: SchemaLoader,
    interval: Duration,
    request_queue: mpsc::Receiver<RefreshRequest>,
}

impl Refresher {
    async fn run(mut self, started: oneshot::Sender<()>) {
        // The stored copy may be out of date, so the origin is tried first.
        let mut first = Box::pin(fetch(&mut self.origin));
        let prompt = timeout(WAIT_TIMEOUT, &mut first).await.map(|fetched| self.loader.take(fetched));
        self.loader.fall_back();
        drop(started);
        match prompt {
            Ok(()) => drop(first),
            Err(_) => self.loader.take(first.await),
        }
        loop {
            let pause = if self.loader.in_use.is_some() { self.interval } else { self.interval.min(PAUSE) };
            let _request = match timeout(pause, self.request_queue.recv()).await {
                Ok(None) => return,
                request => request,
            };
            self.loader.take(fetch(&mut self.origin).await);
        }
    }
}

async fn fetch(origin: &mut SchemaSource) -> Result<Option<Vec<u8>>, String> {
    timeout(FETCH_TIMEOUT, origin.fetch()).await.unwrap_or_else(|_| Err(format!("no answer within {FETCH_TIMEOUT:?}")))
}

/// Validates a fetched file, and passes only a valid one to the parser and to the state folder.
#[derive(Default)]
struct SchemaLoader {
    name: String,
    rules: Rules,
    latest: Arc<LatestSchemas>,
    store: Option<StoredState>,
    /// The hash of the file in use.
    in_use: Option<u128>,
    /// The file in use, until it has been saved in the state folder.
    unsaved: Option<Vec<u8>>,
    /// What is wrong with the file that was fetched last.
    file_error: Option<String>,
    is_failing: bool,
}

impl SchemaLoader {
    /// Returns whether the file differs from the one in use.
    fn load(&mut self, bytes: &[u8]) -> Result<bool, String> {
        let hash = Some(XxHash3_128::oneshot(bytes));
        if hash == self.in_use {
            return Ok(false);
        }
        let schemas = Schemas::read(bytes, &self.rules)?;
        let mut latest = self.latest.schemas.lock();
        *latest = Some(schemas);
        self.latest.version.fetch_add(1, Relaxed);
        self.in_use = hash;
        Ok(true)
    }

    fn take(&mut self, fetched: Result<Option<Vec<u8>>, String>) {
        let problem = match fetched {
            Ok(Some(bytes)) => {
                let loaded = self.load(&bytes);
                if loaded == Ok(true) {
                    tracing::info!(file = self.name, "new schemas are in use");
                    self.unsaved = Some(bytes);
                }
                self.file_error = loaded.err().map(|file_error| format!("is invalid: {file_error}"));
                self.file_error.clone()
            }
            Ok(None) => self.file_error.clone(),
            Err(cause) => Some(format!("cannot be read: {cause}")),
        };
        self.save();
        self.report(problem);
    }

    fn save(&mut self) {
        if let (Some(bytes), Some(store)) = (self.unsaved.take(), &self.store)
            && let Err(error) = store.save(&bytes)
        {
            warn_throttled!(self.name; file = self.name, %error, "no copy of the schemas can be kept for a restart");
            self.unsaved = Some(bytes);
        }
    }

    fn report(&mut self, problem: Option<String>) {
        if problem.is_some() {
            self.fall_back();
        }
        let file = self.name.as_str();
        let has_copy = self.in_use.is_some();
        let consequence = if has_copy { "the last good one stays in use" } else { "lines wait for it" };
        match &problem {
            Some(problem) => {
                let cause = (file, has_copy, self.file_error.as_ref().filter(|&file_error| file_error == problem));
                warn_throttled!(cause; file, "the schema file {problem}; {consequence}");
            }
            None if self.is_failing => tracing::info!(file, "the schema file is valid again"),
            None => {}
        }
        self.is_failing = problem.is_some();
    }

    /// Loads the stored copy, if no schemas are in use.
    fn fall_back(&mut self) {
        let Some(store) = self.store.clone().filter(|_| self.in_use.is_none()) else { return };
        let stored = store.load().map_err(|error| error.to_string());
        match stored.and_then(|bytes| bytes.map(|bytes| self.load(&bytes)).transpose()) {
            Ok(Some(_)) => tracing::info!(file = self.name, "the stored copy of the schemas is in use"),
            Ok(None) => {}
            Err(cause) => {
                warn_throttled!(self.name; file = self.name, cause, "the stored copy of the schemas is invalid")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tenths of a second, of 600, at which a line gets a refresh.
    fn refreshes(id_at: impl Fn(u32) -> u32, wait: Duration) -> Vec<u32> {
        let start = Instant::now();
        let mut limit = RefreshLimiter::new(Duration::from_secs(20), start);
        let gets_refresh = |&tenth: &u32| {
            let now = start + tenth * Duration::from_millis(100);
            limit.admits(&id_at(tenth).to_be_bytes(), now).then(|| limit.charge(now, wait)).is_some()
        };
        (0..600).filter(gets_refresh).collect()
    }

    #[test]
    fn early_refreshes_are_rate_limited() {
        assert_eq!(refreshes(|_| 0, Duration::ZERO), [0, 10, 30, 70, 150, 310, 510]);
        assert!(refreshes(|tenth| u32::from(tenth == 311), Duration::ZERO).contains(&311));
        assert_eq!(refreshes(|tenth| tenth, Duration::ZERO).len(), 62);
        assert_eq!(refreshes(|tenth| tenth.min(3), Duration::ZERO)[..4], [0, 1, 2, 10]);
        assert!(refreshes(|tenth| u32::from(tenth == 0 || tenth == 200), Duration::ZERO).contains(&200));
        assert_eq!(refreshes(|tenth| tenth, WAIT_TIMEOUT), [0, 200, 400]);
    }
}
