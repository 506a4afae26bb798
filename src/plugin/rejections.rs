//! Sends the events that an output has rejected from a chunk to `@ERROR`.

use std::time::Duration;

use super::chunk::Chunk;
use super::emitter::{Emitter, Pressure};
use super::output::WriteError;
use crate::event::{Batch, Entries, Guarantee, Outcome, Receipt};

/// How long `@ERROR` may take to store the events.
const TIMEOUT: Duration = Duration::from_secs(10);
/// The tag for the events of a chunk whose keys do not include the tag.
const UNKNOWN_TAG: &str = "tailfwd.rejected";

impl Chunk {
    /// Must follow every `Output::write`, whatever its result. After an error the chunk must be kept for a retry.
    pub(crate) async fn emit_rejected(&self, rejects: &Emitter) -> Result<(), WriteError> {
        let rejections = self.progress.rejections();
        let Some(reason) = rejections.values().next() else { return Ok(()) };
        let result = self.emit_events(rejections.keys().copied().collect(), reason, rejects).await;
        self.progress.resolve_rejections(rejections.into_keys(), result.is_ok());
        result
    }

    /// `indexes` is sorted.
    async fn emit_events(&self, indexes: Vec<usize>, reason: &str, rejects: &Emitter) -> Result<(), WriteError> {
        let gather = move |chunk: &Self| {
            let mut entries = Entries::default();
            chunk.each_event(|index, event| {
                if index == indexes[entries.count()] {
                    entries.push_event(event);
                }
                entries.count() < indexes.len()
            })?;
            Ok(entries)
        };
        let entries = self.read_with(gather).await?;
        let (receipt, claim) = Receipt::issue(Guarantee::Buffered);
        let tag = self.key.tag.clone().unwrap_or_else(|| UNKNOWN_TAG.into());
        rejects.reject(Batch { tag, entries, receipt }, reason, &mut Pressure::default());
        match tokio::time::timeout(TIMEOUT, claim.wait()).await {
            Ok(Outcome::Settled) => Ok(()),
            _ => Err(WriteError::Failed(format!("cannot keep the events that were rejected: {reason}"))),
        }
    }
}
