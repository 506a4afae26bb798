//! Gives whole chunks back to the output that they were meant for.
//!
//! A chunk's file stays among the dead letters until it is delivered, so a crash at any point loses nothing.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::group::Group;
use super::index::DeadLetterIndex;
use crate::disk::{Access, Disk, File, RealDisk};
use crate::metrics::dead_letters::DeadLetterReason;
use crate::metrics::{spawn_blocking, warn_throttled};
use crate::pipeline::buffer::{Buffer, ChunkFile, ResendFailure};

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The wait after a failure doubles from the first to the second, since one chunk may fail for ever.
const RETRY_WAITS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(600));

/// A chunk that no other replay, in any process, sends until this is dropped.
pub struct LockedChunk {
    pub file: ChunkFile,
    _lock: Arc<dyn File>,
}

impl LockedChunk {
    pub async fn remove(self) -> Result<(), String> {
        let removed = spawn_blocking(move || self.file.remove().map(|()| self)).await.map_err(io::Error::other);
        removed.flatten().map(drop).map_err(|error| format!("it was sent, but cannot be deleted: {error}"))
    }
}

/// Waits for the chunk's lock. Returns `None` if the chunk is gone by then.
pub async fn lock(path: &Path) -> io::Result<Option<LockedChunk>> {
    loop {
        let path = path.to_owned();
        let try_lock = move || {
            let lock = RealDisk.open(&path, Access::Read)?;
            if !lock.try_lock()? {
                return Ok(None);
            }
            let file = ChunkFile::open(&path)?.ok_or_else(|| io::Error::other("it is not a chunk"))?;
            Ok(Some(LockedChunk { file, _lock: lock }))
        };
        match spawn_blocking(try_lock).await.map_err(io::Error::other).flatten() {
            Ok(None) => tokio::time::sleep(LOCK_POLL_INTERVAL).await,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            locked => return locked,
        }
    }
}

/// Returns once the output has delivered the chunk, or has failed to.
pub async fn resend(chunk: LockedChunk, buffer: &Buffer, index: &Arc<DeadLetterIndex>) -> Result<(), String> {
    match buffer.resend(&chunk.file).await {
        Ok(()) => chunk.remove().await,
        Err(ResendFailure::Failed(cause)) => Err(cause),
        Err(ResendFailure::Refused(reason)) => {
            let index = index.clone();
            let record = move || {
                let LockedChunk { file, .. } = &chunk;
                if let Err(error) = file.set_reason(&reason) {
                    tracing::warn!(chunk = %file.path().display(), %error, "cannot record that a dead letter was refused");
                }
                index.forget(file.path());
                reason
            };
            Err(spawn_blocking(record).await.unwrap_or_else(|panic| panic.to_string()))
        }
    }
}

/// Sends the chunks that ran out of retries whenever their output has delivered again. Runs until it is aborted.
pub async fn resend_after_recovery(buffer: Arc<Buffer>, index: Arc<DeadLetterIndex>) {
    let mut failures = HashMap::<PathBuf, u32>::new();
    let mut wait = RETRY_WAITS.0;
    loop {
        buffer.recovered().await;
        let identity = Some(buffer.settings().identity.clone());
        let is_own = move |group: &Group| group.reason == DeadLetterReason::OutOfRetries && group.output == identity;
        let searched = index.clone();
        let Ok(Ok(mut waiting)) = spawn_blocking(move || searched.find(is_own)).await else { continue };
        // A chunk that always fails must not keep the others back.
        waiting.sort_by_key(|(path, _)| failures.get(path).copied());
        let mut events = 0;
        let mut failure = None;
        for (path, entry) in waiting {
            let sent = match lock(&path).await {
                Ok(None) => continue,
                Ok(Some(chunk)) => resend(chunk, &buffer, &index).await,
                Err(error) => Err(error.to_string()),
            };
            if let Err(error) = sent {
                *failures.entry(path).or_default() += 1;
                failure = Some(error);
                break;
            }
            events += entry.events;
            wait = RETRY_WAITS.0;
        }
        if events > 0 {
            tracing::info!(output = buffer.name(), events, "delivered dead letters that had run out of retries");
        }
        let Some(error) = failure else {
            failures.clear();
            continue;
        };
        warn_throttled!(buffer.name(); output = buffer.name(), error, "dead letters cannot be sent again yet");
        tokio::time::sleep(wait).await;
        wait = (wait * 2).min(RETRY_WAITS.1);
        buffer.await_recovery();
    }
}
