//! The two tasks that run a buffer: one writes chunks to the output, and one saves them to disk.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::JoinSet;

use super::chunks::Chunks;
use super::ledger::{Attempt, Target};
use crate::metrics::{Count, inherit, spawn_blocking, warn_throttled};
use crate::plugin::{Emitter, Output, SendOrder, SendQueue, Turn, WriteError};

#[derive(Clone)]
pub struct Writers {
    pub primary: Arc<dyn Output>,
    pub secondary: Option<Arc<dyn Output>>,
}

impl Writers {
    pub fn iter(&self) -> impl Iterator<Item = &Arc<dyn Output>> {
        std::iter::once(&self.primary).chain(&self.secondary)
    }
}

/// Runs until it is aborted, which cancels the writes in flight. Notifies `write_ended` of each write that ends.
pub async fn write_chunks(chunks: Arc<Chunks>, writers: Writers, rejects: Emitter, write_ended: watch::Sender<()>) {
    let mut writes = JoinSet::new();
    let mut attempts = HashMap::new();
    let primary_queue = SendQueue::new(writers.primary.send_order(), chunks.settings.flush_threads);
    // The in-flight limit is meant for the primary output. The secondary and the dead letters take one chunk at a time.
    let fallback_queue = SendQueue::new(SendOrder::Sequential, 1);
    loop {
        let now = Instant::now();
        while let Some(attempt) = chunks.change(now, |ledger| ledger.begin_write(now)) {
            let turn = if attempt.target == Target::Primary { primary_queue.join() } else { fallback_queue.join() };
            let write = write(chunks.clone(), writers.clone(), rejects.clone(), attempt.clone(), turn);
            attempts.insert(writes.spawn(inherit(write)).id(), (attempt, now));
            chunks.counters.add(Count::Writes, 1);
        }
        tokio::select! {
            () = chunks.write_alarm.wait() => {}
            Some(ended) = writes.join_next_with_id() => {
                let (task, result) = ended.unwrap_or_else(|panic| (panic.id(), Err(panicked(panic))));
                if let Some((attempt, begun)) = attempts.remove(&task) {
                    let now = Instant::now();
                    chunks.counters.add(Count::WriteMilliseconds, (now - begun).as_millis() as usize);
                    note_if_slow(&chunks, now - begun, result.is_ok());
                    chunks.change(now, |ledger| ledger.end_write(&attempt, result, now));
                }
                write_ended.send_replace(());
            }
        }
    }
}

fn note_if_slow(chunks: &Chunks, took: Duration, has_succeeded: bool) {
    if took <= chunks.settings.slow_write {
        return;
    }
    chunks.counters.add(Count::SlowWrites, 1);
    // A failed write has a warning of its own.
    if has_succeeded {
        let output = &*chunks.name;
        warn_throttled!(output; output, seconds = took.as_secs_f32(), "a write took longer than slow_flush_log_threshold");
    }
}

async fn write(
    chunks: Arc<Chunks>,
    writers: Writers,
    rejects: Emitter,
    attempt: Attempt,
    turn: Turn,
) -> Result<(), WriteError> {
    let chunk = match chunks.view_in_memory(&attempt) {
        Some(chunk) => chunk,
        None => {
            let chunks = chunks.clone();
            let attempt = attempt.clone();
            spawn_blocking(move || chunks.open(&attempt, Instant::now())).await.map_err(panicked)??
        }
    };
    let output = match (attempt.target.clone(), &writers.secondary) {
        _ if chunk.length() == 0 => return Ok(()),
        (Target::DeadLetters(reason), _) => {
            turn.wait().await;
            return spawn_blocking(move || chunks.store_dead_letter(&attempt, &chunk, &reason))
                .await
                .map_err(panicked)?;
        }
        (Target::Secondary, Some(secondary)) => secondary,
        (Target::Primary | Target::Secondary, _) => &writers.primary,
    };
    let result = turn.write(&**output, &chunk).await;
    result.and(chunk.emit_rejected(&rejects).await)
}

fn panicked(panic: tokio::task::JoinError) -> WriteError {
    WriteError::Failed(panic.to_string())
}

/// Runs until it is aborted.
pub async fn save_chunks(chunks: Arc<Chunks>) {
    loop {
        chunks.disk_alarm.wait().await;
        let now = Instant::now();
        // The alarm is never postponed, so the chunk that it was set for has usually been delivered by now.
        if chunks.change(now, |ledger| ledger.next_disk_work(now)).is_some_and(|due| due <= now) {
            let chunks = chunks.clone();
            let _ = spawn_blocking(move || chunks.sync_disk(now)).await;
        }
    }
}
