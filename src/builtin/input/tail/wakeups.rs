//! Wakes a source's thread when a file has changed, a receipt has its outcome or a buffer has room.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

pub type StreamId = u64;

/// If more new names than this are queued, a scan is cheaper.
const MAX_NEW_NAMES: usize = 16_384;

/// The names that have appeared in watched folders, each with its folder's id.
#[derive(Default)]
pub struct NewNames {
    pub names: Vec<(u64, OsString)>,
    pub is_incomplete: bool,
}

/// Watches files and folders, for changes.
pub trait Watcher: Send {
    fn watch(&mut self, path: &Path, stream: StreamId) -> bool;
    fn unwatch(&mut self, path: &Path);
    /// Watches the folder, and reports each new name in it together with `id`.
    fn watch_folder(&mut self, folder: &Path, id: u64) -> bool;
    fn unwatch_folder(&mut self, folder: &Path);
    /// Becomes readable when there are changes to report.
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
    fn report_changes(&self, _: &Wakeups) {}
}

/// Lets other threads request a step of the `Tailer`.
#[derive(Default)]
pub struct Wakeups {
    pending: Mutex<PendingWakeup>,
    /// Ends a `wait` when it is written to.
    eventfd: OnceLock<OwnedFd>,
    new_names: Mutex<NewNames>,
}

#[derive(Default)]
struct PendingWakeup {
    /// `Some` if a wake-up is pending, with the streams to visit.
    streams: Option<BTreeSet<StreamId>>,
    is_awaited: bool,
}

impl Wakeups {
    pub fn wake(&self, stream: Option<StreamId>) {
        let mut pending = self.pending.lock();
        pending.streams.get_or_insert_default().extend(stream);
        let is_awaited = std::mem::take(&mut pending.is_awaited);
        drop(pending);
        if let Some(eventfd) = self.eventfd.get().filter(|_| is_awaited) {
            // Only a counter that is full refuses a write, and that ends the wait too.
            let _ = rustix::io::write(eventfd, &1u64.to_ne_bytes());
        }
    }

    /// `None` means that notifications were lost.
    pub fn add_new_name(&self, name: Option<(u64, OsString)>) {
        let mut waiting = self.new_names.lock();
        match name.filter(|_| waiting.names.len() < MAX_NEW_NAMES) {
            Some(name) => waiting.names.push(name),
            None => waiting.is_incomplete = true,
        }
        drop(waiting);
        self.wake(None);
    }

    pub fn take_new_names(&self) -> NewNames {
        std::mem::take(&mut self.new_names.lock())
    }

    /// The streams that were woken since the last call.
    pub fn take_streams(&self) -> BTreeSet<StreamId> {
        self.pending.lock().streams.take().unwrap_or_default()
    }

    pub fn waker(self: &Arc<Self>, stream: StreamId) -> Waker {
        Arc::new(StreamWaker(Arc::clone(self), stream)).into()
    }

    /// Must be called before the first `wait`.
    pub fn allow_waiting(&self) -> io::Result<()> {
        let _ = self.eventfd.set(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        Ok(())
    }

    /// Waits for a wake-up or a change, and takes the watcher's changes in any case. A signal may end the wait early.
    pub fn wait(&self, timeout: Duration, watcher: Option<&dyn Watcher>) {
        let Some(eventfd) = self.eventfd.get().map(AsFd::as_fd) else { return };
        let mut pending = self.pending.lock();
        let timeout = if pending.streams.is_some() { Duration::ZERO } else { timeout };
        pending.is_awaited = !timeout.is_zero();
        drop(pending);
        let changes = watcher.and_then(Watcher::descriptor).unwrap_or(eventfd);
        let mut polled = [eventfd, changes].map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN));
        let _ = poll(&mut polled, timeout.try_into().ok().as_ref());
        self.pending.lock().is_awaited = false;
        let [was_woken, has_changes] = polled.map(|polled| !polled.revents().is_empty());
        if was_woken {
            let _ = rustix::io::read(eventfd, &mut [0; 8]);
        }
        if let Some(watcher) = watcher.filter(|_| has_changes) {
            watcher.report_changes(self);
        }
    }
}

struct StreamWaker(Arc<Wakeups>, StreamId);

impl Wake for StreamWaker {
    fn wake(self: Arc<Self>) {
        self.0.wake(Some(self.1));
    }
}
