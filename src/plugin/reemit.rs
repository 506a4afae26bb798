//! Routes the events of a chunk again. The chunk counts as delivered only once they are safe further on.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::timeout;

use super::chunk::{Chunk, ChunkKey, ChunkReadError};
use super::emitter::Emitter;
use super::output::WriteError;
use crate::event::{Batch, Claim, Entries, Outcome, Receipt, Tag};
use crate::resources::blocking;

/// The default `chunk_limit_size` for such chunks. It bounds the events that a crash duplicates.
pub const REEMITTED_CHUNK_SIZE: u64 = 8 << 20;
/// After this much backpressure the place in the chunk is saved, since a shutdown may cancel the write.
const LONG_WAIT: Duration = Duration::from_millis(500);

/// Events that have been emitted, and may not be safe yet.
#[derive(Default)]
#[must_use = "the chunk must be kept until its events are safe"]
pub struct Reemitted(Vec<Claim>);

impl Reemitted {
    pub async fn wait_until_safe(&mut self) -> Result<(), WriteError> {
        for claim in self.0.drain(..) {
            if claim.wait().await == Outcome::Failed {
                return Err(WriteError::Failed("the next output has not taken the events".into()));
            }
        }
        Ok(())
    }
}

impl Chunk {
    /// Emits the events that no earlier attempt has made safe, and obeys backpressure.
    pub(crate) async fn reemit(&self, emitter: &Emitter) -> Result<Reemitted, WriteError> {
        let tag: Tag = self.key.tag.clone().unwrap_or_else(|| ChunkKey::RECOVERED_TAG.into());
        let resume_point = self.progress.resume_point().and_then(|bytes| bytes.try_into().ok());
        let mut done = resume_point.map_or(0, u64::from_be_bytes) as usize;
        let (sender, mut runs) = mpsc::channel(1);
        let reading = self.read_with(move |chunk| chunk.send_entries(done, &sender));
        let mut emitted = Reemitted::default();
        while let Some(entries) = runs.recv().await {
            done += entries.count();
            let (receipt, claim) = Receipt::issue_from_buffer();
            emitted.0.push(claim);
            let mut pressure = blocking(|| emitter.emit(Batch { tag: tag.clone(), entries, receipt }));
            if timeout(LONG_WAIT, pressure.wait()).await.is_err() {
                emitted.wait_until_safe().await?;
                self.read_with(move |chunk| chunk.progress.save_resume_point((done as u64).to_be_bytes().into()))
                    .await?;
                pressure.wait().await;
            }
        }
        match reading.await {
            Err(ChunkReadError(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                Err(WriteError::Rejected(format!("the chunk holds something other than events: {error}")))
            }
            read => Ok(read.map(|()| emitted)?),
        }
    }

    /// Sends the events after the first `skipped`, until the receiver is gone. Blocks.
    fn send_entries(&self, mut skipped: usize, sender: &mpsc::Sender<Entries>) -> std::io::Result<()> {
        for entries in self.entries() {
            let mut entries = entries?;
            if skipped > 0 {
                let whole = std::mem::take(&mut entries);
                whole.iter().skip(skipped).for_each(|event| entries.push_event(event));
                skipped = skipped.saturating_sub(whole.count());
            }
            if !entries.is_empty() && sender.blocking_send(entries).is_err() {
                break;
            }
        }
        Ok(())
    }
}
