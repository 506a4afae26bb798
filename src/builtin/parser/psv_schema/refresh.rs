//! Keeps the schemas fresh, on a thread of its own: a parser that waits for an early look may hold up the runtime's.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::mpsc as blocking;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, RuntimeFlavor};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use twox_hash::{XxHash3_64, XxHash3_128};

use super::file::{Rules, Schemas};
use super::origin::Origin;
use crate::config;
use crate::metrics::{inherit, warn_throttled};
use crate::plugin::{Service, Setup, StoredState};

/// How long a line, or the agent's start, waits for a look.
const PATIENCE: Duration = Duration::from_secs(2);
const LOOK_TIMEOUT: Duration = Duration::from_secs(30);
/// The usual time between early looks, and the most between any two while there is no copy.
const PAUSE: Duration = Duration::from_secs(1);
const BURST: Duration = Duration::from_secs(2);
const MAX_MISSED_IDS: usize = 1024;

type Mailbox = Arc<Mutex<Option<Schemas>>>;
/// Dropped when the look that it asked for is over.
type Plea = blocking::Sender<()>;

/// The parser's end. Dropping it ends the thread.
pub struct Feed {
    mailbox: Mailbox,
    pleas: mpsc::Sender<Plea>,
    limit: LookLimit,
}

impl Feed {
    /// Reads a local file at once, and has the host start the refreshing.
    pub fn new(origin: Origin, rules: Rules, interval: Duration, setup: &Setup<'_>) -> Result<Self, config::Error> {
        let store = origin.address.as_ref().map(|address| {
            setup.stored_state(&format!("schemas-{:016x}.json", XxHash3_64::oneshot(address.as_bytes())))
        });
        let mut keeper = Keeper { name: origin.name.clone(), rules, store, ..Keeper::default() };
        let fault = |cause: String| setup.section.error_at("schema_path", format!("{}: {cause}", origin.name));
        match origin.read_now() {
            Some(Ok(bytes)) => drop(keeper.adopt(&bytes).map_err(fault)?),
            Some(Err(error)) if error.kind() == io::ErrorKind::InvalidInput => return Err(fault(error.to_string())),
            Some(Err(error)) => setup.warn(fault(error.to_string()).with_help("lines wait until it can be read")),
            None => {}
        }
        let (mailbox, (pleas, inbox)) = (keeper.mailbox.clone(), mpsc::channel(1));
        setup.host.add_service(Arc::new(Launcher(Mutex::new(Some(Refresher { origin, keeper, interval, inbox })))));
        Ok(Self { mailbox, pleas, limit: LookLimit::new(interval, Instant::now()) })
    }

    /// The schemas that have come since the last call.
    pub fn news(&mut self) -> Option<Schemas> {
        self.mailbox.lock().take().inspect(|_| self.limit.missed.clear())
    }

    /// Asks for an early look for the sake of this id, if the limit allows one, and waits for it.
    pub fn look_for(&mut self, id: &[u8]) -> Option<Schemas> {
        let (start, (plea, outcome)) = (Instant::now(), blocking::channel());
        if self.limit.admits(id, start) && self.pleas.try_send(plea).is_ok() {
            let wait = || outcome.recv_timeout(PATIENCE);
            let is_worker = Handle::try_current().is_ok_and(|own| own.runtime_flavor() == RuntimeFlavor::MultiThread);
            let _ = if is_worker { tokio::task::block_in_place(wait) } else { wait() };
            self.limit.charge(start, start.elapsed());
        }
        self.news()
    }
}

/// An id that keeps missing gets ever fewer looks, and does not use up those of a new one.
struct LookLimit {
    /// When each may have its next look, and the pause before that.
    missed: HashMap<u64, (Instant, Duration)>,
    /// Each look moves it on by a pause. An id that has not missed before may run `BURST` ahead of it.
    next: Instant,
    longest_pause: Duration,
}

impl LookLimit {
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

    /// A slow store may cost the source a tenth of its time, and no more.
    fn charge(&mut self, start: Instant, wait: Duration) {
        if 10 * wait > PAUSE {
            self.next = self.next.max(start + 10 * wait + BURST);
        }
    }
}

struct Launcher(Mutex<Option<Refresher>>);

#[async_trait]
impl Service for Launcher {
    async fn start(&self) {
        let Some(refresher) = self.0.lock().take() else { return };
        let (started, has_started) = oneshot::channel();
        let work = inherit(refresher.run(started));
        let spawned = Builder::new_current_thread().enable_all().build().and_then(|runtime| {
            std::thread::Builder::new().name("schemas".into()).spawn(move || runtime.block_on(work))
        });
        match spawned {
            Ok(_) => drop(timeout(2 * PATIENCE, has_started).await),
            Err(error) => tracing::error!(%error, "the schemas cannot be refreshed"),
        }
    }
}

struct Refresher {
    origin: Origin,
    keeper: Keeper,
    interval: Duration,
    inbox: mpsc::Receiver<Plea>,
}

impl Refresher {
    async fn run(mut self, started: oneshot::Sender<()>) {
        // The stored copy may be out of date, so the store gets its chance first.
        let mut first = Box::pin(fetch(&mut self.origin));
        let prompt = timeout(PATIENCE, &mut first).await.map(|fetched| self.keeper.take(fetched));
        self.keeper.fall_back();
        drop(started);
        match prompt {
            Ok(()) => drop(first),
            Err(_) => self.keeper.take(first.await),
        }
        loop {
            let pause = if self.keeper.in_use.is_some() { self.interval } else { self.interval.min(PAUSE) };
            let _plea = match timeout(pause, self.inbox.recv()).await {
                Ok(None) => return,
                plea => plea,
            };
            self.keeper.take(fetch(&mut self.origin).await);
        }
    }
}

async fn fetch(origin: &mut Origin) -> Result<Option<Vec<u8>>, String> {
    timeout(LOOK_TIMEOUT, origin.fetch()).await.unwrap_or_else(|_| Err(format!("no answer within {LOOK_TIMEOUT:?}")))
}

/// Lets only a sound file through to the parser, and to the state folder.
#[derive(Default)]
struct Keeper {
    name: String,
    rules: Rules,
    mailbox: Mailbox,
    store: Option<StoredState>,
    /// The hash of the file in use.
    in_use: Option<u128>,
    /// The file in use, until the state folder has it.
    unsaved: Option<Vec<u8>>,
    /// What is wrong with the file that was fetched last.
    flaw: Option<String>,
    is_troubled: bool,
}

impl Keeper {
    /// Returns whether the file differs from the one in use.
    fn adopt(&mut self, bytes: &[u8]) -> Result<bool, String> {
        let hash = Some(XxHash3_128::oneshot(bytes));
        if hash == self.in_use {
            return Ok(false);
        }
        let schemas = Schemas::read(bytes, &self.rules)?;
        (*self.mailbox.lock(), self.in_use) = (Some(schemas), hash);
        Ok(true)
    }

    fn take(&mut self, fetched: Result<Option<Vec<u8>>, String>) {
        let trouble = match fetched {
            Ok(Some(bytes)) => {
                let adopted = self.adopt(&bytes);
                if adopted == Ok(true) {
                    tracing::info!(file = self.name, "new schemas are in use");
                    self.unsaved = Some(bytes);
                }
                self.flaw = adopted.err().map(|flaw| format!("is invalid: {flaw}"));
                self.flaw.clone()
            }
            Ok(None) => self.flaw.clone(),
            Err(cause) => Some(format!("cannot be read: {cause}")),
        };
        self.save();
        self.report(trouble);
    }

    fn save(&mut self) {
        if let (Some(bytes), Some(store)) = (self.unsaved.take(), &self.store)
            && let Err(error) = store.save(&bytes)
        {
            warn_throttled!(self.name; file = self.name, %error, "no copy of the schemas can be kept for a restart");
            self.unsaved = Some(bytes);
        }
    }

    fn report(&mut self, trouble: Option<String>) {
        if trouble.is_some() {
            self.fall_back();
        }
        let (file, has_copy) = (self.name.as_str(), self.in_use.is_some());
        let outlook = if has_copy { "the last good one stays in use" } else { "lines wait for it" };
        match &trouble {
            Some(trouble) => {
                let cause = (file, has_copy, self.flaw.as_ref().filter(|&flaw| flaw == trouble));
                warn_throttled!(cause; file, "the schema file {trouble}; {outlook}");
            }
            None if self.is_troubled => tracing::info!(file, "the schema file is sound again"),
            None => {}
        }
        self.is_troubled = trouble.is_some();
    }

    /// Turns to the stored copy, if there is no other.
    fn fall_back(&mut self) {
        let Some(store) = self.store.clone().filter(|_| self.in_use.is_none()) else { return };
        let stored = store.load().map_err(|error| error.to_string());
        match stored.and_then(|bytes| bytes.map(|bytes| self.adopt(&bytes)).transpose()) {
            Ok(Some(_)) => tracing::info!(file = self.name, "the stored copy of the schemas is in use"),
            Ok(None) => {}
            Err(cause) => {
                warn_throttled!(self.name; file = self.name, cause, "the stored copy of the schemas is unfit")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tenths of a second, of 600, at which a line gets a look.
    fn looks(id_at: impl Fn(u32) -> u32, wait: Duration) -> Vec<u32> {
        let start = Instant::now();
        let mut limit = LookLimit::new(Duration::from_secs(20), start);
        let gets_look = |&tenth: &u32| {
            let now = start + tenth * Duration::from_millis(100);
            limit.admits(&id_at(tenth).to_be_bytes(), now).then(|| limit.charge(now, wait)).is_some()
        };
        (0..600).filter(gets_look).collect()
    }

    #[test]
    fn early_looks_are_rationed() {
        assert_eq!(looks(|_| 0, Duration::ZERO), [0, 10, 30, 70, 150, 310, 510]);
        assert!(looks(|tenth| u32::from(tenth == 311), Duration::ZERO).contains(&311));
        assert_eq!(looks(|tenth| tenth, Duration::ZERO).len(), 62);
        assert_eq!(looks(|tenth| tenth.min(3), Duration::ZERO)[..4], [0, 1, 2, 10]);
        assert!(looks(|tenth| u32::from(tenth == 0 || tenth == 200), Duration::ZERO).contains(&200));
        assert_eq!(looks(|tenth| tenth, PATIENCE), [0, 200, 400]);
    }
}
