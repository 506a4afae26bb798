//! Wakes a source's thread when a file has changed, a receipt has its outcome or a buffer has room.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

pub type StreamId = u64;

/// If more new names than this are queued, a scan is cheaper.
const MAX_NEW_NAMES: usize = 16_384;

/// The names that have appeared in watched folders, each with its folder's id.
#[derive(Default)]
pub struct NewNames {
    pub names: Vec<(u64, OsString)>,
    pub is_incomplete: bool,
}

/// Watches files and folders, and reports their changes to `Wakeups`.
pub trait Watcher: Send {
    fn watch(&mut self, path: &Path, stream: StreamId) -> bool;
    fn unwatch(&mut self, path: &Path);
    /// Watches the folder, and reports each new name in it together with `id`.
    fn watch_folder(&mut self, folder: &Path, id: u64) -> bool;
    fn unwatch_folder(&mut self, folder: &Path);
}

/// Lets other threads request a step of the `Tailer`.
#[derive(Default)]
pub struct Wakeups {
    /// `Some` if a wake-up is pending, with the streams to visit.
    streams: Mutex<Option<BTreeSet<StreamId>>>,
    woken: Condvar,
    new_names: Mutex<NewNames>,
}

impl Wakeups {
    pub fn wake(&self, stream: Option<StreamId>) {
        self.streams.lock().get_or_insert_default().extend(stream);
        self.woken.notify_one();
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
        self.streams.lock().take().unwrap_or_default()
    }

    pub fn waker(self: &Arc<Self>, stream: StreamId) -> Waker {
        Arc::new(StreamWaker(Arc::clone(self), stream)).into()
    }

    pub fn wait(&self, timeout: Duration) {
        let mut streams = self.streams.lock();
        if streams.is_none() && !timeout.is_zero() {
            self.woken.wait_for(&mut streams, timeout);
        }
    }
}

struct StreamWaker(Arc<Wakeups>, StreamId);

impl Wake for StreamWaker {
    fn wake(self: Arc<Self>) {
        self.0.wake(Some(self.1));
    }
}
