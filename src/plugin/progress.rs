//! For an output whose destination answers for each event: what is left of a chunk after a write.
//!
//! It is kept in memory only, so after a restart a chunk is sent whole.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Chunk, ChunkId, Emitter, Pressure, WriteError};
use crate::event::{Batch, Entries, Event, Guarantee, Outcome, Receipt};
use crate::metrics::{self, Count};

/// Chunks that went to a `<secondary>` never come back, so the oldest are forgotten.
const MOST_CHUNKS: usize = 4096;
const REJECTION_PATIENCE: Duration = Duration::from_secs(10);
/// For events of a chunk whose keys do not include the tag.
const UNKNOWN_TAG: &str = "tailfwd.rejected";

pub struct Remainders {
    finished: Mutex<BTreeMap<ChunkId, Vec<bool>>>,
    rejects: Emitter,
}

/// What has become of a chunk's events, each by its place in the chunk.
#[derive(Clone, Default)]
pub struct Progress {
    finished: Vec<bool>,
    rejected: HashMap<usize, String>,
}

impl Progress {
    pub fn finish(&mut self, place: usize) {
        self.finished.resize(self.finished.len().max(place + 1), false);
        self.finished[place] = true;
    }

    /// No retry can help this event, and it is to go to `@ERROR`.
    pub fn reject(&mut self, place: usize, reason: impl ToString) {
        self.rejected.insert(place, reason.to_string());
    }

    pub fn is_open(&self, place: usize) -> bool {
        self.finished.get(place) != Some(&true) && (self.rejected.is_empty() || !self.rejected.contains_key(&place))
    }
}

impl Chunk {
    /// Visits the events with their places for as long as `visit` returns true. Blocks.
    pub(crate) fn each_event(&self, mut visit: impl FnMut(usize, Event<'_>) -> bool) -> Result<(), WriteError> {
        let mut places = 0..;
        for entries in self.entries() {
            let entries = entries.map_err(unreadable)?;
            if !entries.iter().zip(&mut places).all(|(event, place)| visit(place, event)) {
                break;
            }
        }
        Ok(())
    }
}

fn unreadable(error: io::Error) -> WriteError {
    WriteError::Failed(format!("cannot read the chunk: {error}"))
}

impl Remainders {
    pub fn new(rejects: Emitter) -> Self {
        Self { finished: Mutex::default(), rejects }
    }

    pub fn begin(&self, chunk: &Chunk) -> Progress {
        Progress { finished: self.finished.lock().remove(&chunk.id).unwrap_or_default(), rejected: HashMap::new() }
    }

    /// Hands the rejected events on, and remembers the progress for a retry. Returns the result of the write.
    pub async fn end(
        &self,
        chunk: &Chunk,
        mut progress: Progress,
        result: Result<(), WriteError>,
    ) -> Result<(), WriteError> {
        let result = result.and(self.hand_on(chunk, &mut progress).await);
        if result.is_err() && !progress.finished.is_empty() {
            let mut finished = self.finished.lock();
            if finished.len() == MOST_CHUNKS {
                finished.pop_first();
            }
            finished.insert(chunk.id, progress.finished);
        }
        result
    }

    async fn hand_on(&self, chunk: &Chunk, progress: &mut Progress) -> Result<(), WriteError> {
        let rejected = std::mem::take(&mut progress.rejected);
        let Some((_, reason)) = rejected.iter().min() else { return Ok(()) };
        let (reason, copy) = (reason.clone(), chunk.clone());
        let gather = move || {
            let mut entries = Entries::default();
            copy.each_event(|place, event| {
                rejected.contains_key(&place).then(|| entries.push_event(event));
                entries.count() < rejected.len()
            })?;
            Ok((entries, rejected))
        };
        let (entries, rejected) = metrics::spawn_blocking(gather).await.map_err(|panic| unreadable(panic.into()))??;
        let (receipt, claim) = Receipt::issue(Guarantee::Buffered);
        let tag = chunk.key.tag.clone().unwrap_or_else(|| UNKNOWN_TAG.into());
        self.rejects.reject(Batch { tag, entries, receipt }, &reason, &mut Pressure::default());
        if tokio::time::timeout(REJECTION_PATIENCE, claim.wait()).await != Ok(Outcome::Settled) {
            return Err(WriteError::Failed(format!("cannot keep the events that were rejected: {reason}")));
        }
        metrics::count(Count::Withdrawn, rejected.len());
        rejected.into_keys().for_each(|place| progress.finish(place));
        Ok(())
    }
}
