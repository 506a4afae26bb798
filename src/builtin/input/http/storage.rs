//! Decides where a request keeps its body and its events: in memory while the budget allows, and otherwise in a spool.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::error::HttpError;
use crate::metrics::{spawn_blocking, warn_throttled};
use crate::plugin::Setup;
use crate::resources::{Account, CpuPool, Spool, Spooler};

/// The most bytes that one request holds in memory as its body, as its events or as one record, unless it has the
/// oversize permit.
pub const MAX_IN_MEMORY: usize = 4 << 20;

/// What the requests of one input share.
pub struct Storage {
    pub account: Arc<Account>,
    pub cpu: Arc<CpuPool>,
    spooler: Spooler,
    oversize_permit: Arc<Semaphore>,
}

impl Storage {
    pub fn new(setup: &Setup<'_>) -> Self {
        let environment = setup.environment();
        Self {
            account: setup.memory_account(),
            cpu: environment.resources.cpu.clone(),
            spooler: environment.spooler(),
            oversize_permit: Arc::new(Semaphore::new(1)),
        }
    }

    /// The permit to hold more than `MAX_IN_MEMORY`. Without a spool, a slow client or a full buffer can keep it for
    /// long, so it is the input's own and not that of the agent.
    pub async fn oversize_permit(&self) -> Option<OwnedSemaphorePermit> {
        self.oversize_permit.clone().acquire_owned().await.ok()
    }

    /// Calls `spill` on the blocking pool, and returns its arguments and its success. Few calls run at once, since a
    /// thousand senders would otherwise start all the threads that the pool may have.
    pub async fn spill_in_background(
        self: &Arc<Self>,
        mut spool: Option<Spool>,
        bytes: Vec<u8>,
    ) -> Result<(Option<Spool>, Vec<u8>, bool), HttpError> {
        let _turn = self.cpu.queue_permit(Arc::as_ptr(self).addr() as u64).await;
        let storage = Arc::clone(self);
        let spill = move || {
            let is_written = storage.spill(&mut spool, &bytes).is_some();
            (spool, bytes, is_written)
        };
        spawn_blocking(spill).await.map_err(HttpError::internal)
    }

    /// Appends to `spool`, which is created first if need be. Returns the bytes' place, or `None` after a failure. Blocks.
    pub fn spill(&self, spool: &mut Option<Spool>, bytes: &[u8]) -> Option<Range<u64>> {
        let mut append = || -> io::Result<_> {
            let spool = match spool {
                Some(spool) => spool,
                None => spool.insert(self.spooler.create()?),
            };
            let start = spool.length();
            spool.append(bytes)?;
            Ok(start..spool.length())
        };
        let warn = |error: &io::Error| {
            let folder = self.spooler.folder.display();
            warn_throttled!((); %folder, "large requests are taken one at a time, since no spool can be written: {error}");
        };
        append().inspect_err(warn).ok()
    }
}
