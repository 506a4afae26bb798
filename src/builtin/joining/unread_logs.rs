//! Tells the plugins that join lines which tailed logs have lines that were written but not yet read.
//!
//! A record's next line may be among them, so the record must not time out while backpressure pauses its log.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::plugin::Setup;

/// For the receipts' origin of each such log, how many bytes have been read from it.
#[derive(Default)]
pub struct UnreadLogs(Mutex<HashMap<u64, u64>>);

impl UnreadLogs {
    /// All plugins of the agent get the same value.
    pub fn of(setup: &Setup<'_>) -> Arc<Self> {
        setup.shared("", Arc::default)
    }

    /// `None` if the log has been read to its end.
    pub fn bytes_read(&self, origin: u64) -> Option<u64> {
        self.0.lock().get(&origin).copied()
    }

    pub fn entry(self: &Arc<Self>, origin: u64) -> UnreadEntry {
        UnreadEntry { logs: self.clone(), origin, is_listed: false }
    }
}

/// One log's entry, which is removed when this is dropped.
pub struct UnreadEntry {
    logs: Arc<UnreadLogs>,
    origin: u64,
    is_listed: bool,
}

impl UnreadEntry {
    /// `bytes_read` is `None` if the log has been read to its end.
    pub fn set(&mut self, bytes_read: Option<u64>) {
        let was_listed = std::mem::replace(&mut self.is_listed, bytes_read.is_some());
        if let Some(bytes) = bytes_read {
            self.logs.0.lock().insert(self.origin, bytes);
        } else if was_listed {
            self.logs.0.lock().remove(&self.origin);
        }
    }
}

impl Drop for UnreadEntry {
    fn drop(&mut self) {
        self.set(None);
    }
}
