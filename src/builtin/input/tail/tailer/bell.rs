//! How a tailer hears that a file has changed, a receipt has ended or a buffer has room.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

pub type StreamId = u64;

/// With more new names waiting, a scan is cheaper.
const MOST_NEW_NAMES: usize = 16_384;

/// The names that have appeared in watched folders, each with its folder's id.
#[derive(Default)]
pub struct NewNames {
    pub names: Vec<(u64, OsString)>,
    pub has_gaps: bool,
}

/// Tells of changes to files by ringing the `Bell`.
pub trait Watcher: Send {
    fn watch(&mut self, path: &Path, stream: StreamId) -> bool;
    fn unwatch(&mut self, path: &Path);
    /// Has each new name in the folder announced under this id.
    fn watch_folder(&mut self, folder: &Path, id: u64) -> bool;
    fn unwatch_folder(&mut self, folder: &Path);
}

/// How other threads ask for a step.
#[derive(Default)]
pub struct Bell {
    /// `Some` once it has rung, with the streams to visit.
    calls: Mutex<Option<BTreeSet<StreamId>>>,
    rung: Condvar,
    new_names: Mutex<NewNames>,
}

impl Bell {
    pub fn ring(&self, stream: Option<StreamId>) {
        self.calls.lock().get_or_insert_default().extend(stream);
        self.rung.notify_one();
    }

    /// `None` says that names were missed.
    pub fn announce(&self, name: Option<(u64, OsString)>) {
        let mut waiting = self.new_names.lock();
        match name.filter(|_| waiting.names.len() < MOST_NEW_NAMES) {
            Some(name) => waiting.names.push(name),
            None => waiting.has_gaps = true,
        }
        drop(waiting);
        self.ring(None);
    }

    pub(super) fn take_new_names(&self) -> NewNames {
        std::mem::take(&mut self.new_names.lock())
    }

    /// The streams that it has rung for since the last time.
    pub(super) fn take_calls(&self) -> BTreeSet<StreamId> {
        self.calls.lock().take().unwrap_or_default()
    }

    pub(super) fn waker(self: &Arc<Self>, stream: StreamId) -> Waker {
        Arc::new(Call(Arc::clone(self), stream)).into()
    }

    pub fn wait(&self, timeout: Duration) {
        let mut calls = self.calls.lock();
        if calls.is_none() && !timeout.is_zero() {
            self.rung.wait_for(&mut calls, timeout);
        }
    }
}

struct Call(Arc<Bell>, StreamId);

impl Wake for Call {
    fn wake(self: Arc<Self>) {
        self.0.ring(Some(self.1));
    }
}
