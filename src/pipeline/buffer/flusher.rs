//! The two tasks that run a buffer: one writes chunks to the output, and one keeps them on disk.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;

use super::chunks::Chunks;
use super::ledger::{Attempt, Target};
use crate::metrics::{self, Count, inherit, spawn_blocking};
use crate::plugin::{Output, WriteError};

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

/// Runs until it is aborted, which cancels the writes in flight. Tells `progress` of each write that ends.
pub async fn write_chunks(chunks: Arc<Chunks>, writers: Writers, progress: watch::Sender<()>) {
    let (mut writes, mut attempts) = (JoinSet::new(), HashMap::new());
    let mut last_begun = None;
    loop {
        let now = Instant::now();
        while let Some(attempt) = chunks.change(now, |ledger| ledger.begin_write(now)) {
            let (begun, has_begun) = oneshot::channel();
            let place = PlaceInLine { ahead: last_begun.replace(has_begun), _begun: begun };
            let task = writes.spawn(inherit(write(chunks.clone(), writers.clone(), attempt.clone(), place)));
            attempts.insert(task.id(), (attempt, now));
            metrics::count(Count::Writes, 1);
        }
        tokio::select! {
            () = chunks.write_alarm.wait() => {}
            Some(ended) = writes.join_next_with_id() => {
                let (task, result) = ended.unwrap_or_else(|panic| (panic.id(), Err(panicked(panic))));
                if let Some((attempt, begun)) = attempts.remove(&task) {
                    let now = Instant::now();
                    metrics::count(Count::WriteMilliseconds, (now - begun).as_millis() as usize);
                    metrics::count(Count::SlowWrites, usize::from(now - begun > chunks.settings.slow_write));
                    chunks.change(now, |ledger| ledger.end_write(&attempt, result, now));
                }
                progress.send_replace(());
            }
        }
    }
}

/// Tasks run in any order. This makes their calls of the output begin in the order of the chunks.
struct PlaceInLine {
    ahead: Option<oneshot::Receiver<()>>,
    /// Dropping it lets the next one go.
    _begun: oneshot::Sender<()>,
}

async fn write(
    chunks: Arc<Chunks>,
    writers: Writers,
    attempt: Attempt,
    mut place: PlaceInLine,
) -> Result<(), WriteError> {
    let chunk = match chunks.view_in_memory(&attempt) {
        Some(chunk) => chunk,
        None => {
            let (chunks, attempt) = (chunks.clone(), attempt.clone());
            spawn_blocking(move || chunks.open(&attempt, Instant::now())).await.map_err(panicked)??
        }
    };
    if let Some(ahead) = place.ahead.take() {
        let _ = ahead.await;
    }
    match (attempt.target.clone(), &writers.secondary) {
        _ if chunk.length() == 0 => Ok(()),
        (Target::Aside(reason), _) => {
            spawn_blocking(move || chunks.set_aside(&attempt, &chunk, &reason)).await.map_err(panicked)?
        }
        // It keeps its place to the end, since the number of chunks in flight was chosen for the primary.
        (Target::Secondary, Some(secondary)) => secondary.write(&chunk).await,
        (Target::Primary | Target::Secondary, _) => {
            let mut write = writers.primary.write(&chunk);
            let first_step = poll_fn(|context| Poll::Ready(write.as_mut().poll(context))).await;
            drop(place);
            match first_step {
                Poll::Ready(result) => result,
                Poll::Pending => write.await,
            }
        }
    }
}

fn panicked(panic: tokio::task::JoinError) -> WriteError {
    WriteError::Failed(panic.to_string())
}

/// Runs until it is aborted.
pub async fn keep_chunks(chunks: Arc<Chunks>) {
    loop {
        chunks.disk_alarm.wait().await;
        let now = Instant::now();
        // The alarm rings for the earliest chunk that was ever due, which has usually been delivered since.
        if chunks.change(now, |ledger| ledger.next_disk_work(now)).is_some_and(|due| due <= now) {
            let chunks = chunks.clone();
            let _ = spawn_blocking(move || chunks.keep(now)).await;
        }
    }
}
