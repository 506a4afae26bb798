//! Routes the events of a chunk that its destination has not taken: rejected ones to `@ERROR`, and others as asked.

use std::time::Duration;

use super::chunk::Chunk;
use super::emitter::{Emitter, Pressure};
use super::output::WriteError;
use crate::event::{Batch, Claim, Entries, Guarantee, Outcome, Receipt, Tag};
use crate::resources::blocking;

/// How long the next output may take to store the events.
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

    /// Routes the pending events again with `tag`. The chunk is done with once this has succeeded.
    pub(crate) async fn emit_pending(&self, tag: Tag, emitter: &Emitter) -> Result<(), WriteError> {
        let entries = self.gather(|chunk, index| chunk.progress.is_pending(index)).await?;
        let (receipt, claim) = Receipt::issue_from_buffer();
        // No wait for backpressure: the route may lead back to this buffer, which only the end of this write relieves.
        _ = blocking(|| emitter.emit(Batch { tag: tag.clone(), entries, receipt }));
        wait_until_safe(claim, || format!("the route for `{tag}` has not taken the events")).await
    }

    /// `indexes` is sorted.
    async fn emit_events(&self, indexes: Vec<usize>, reason: &str, rejects: &Emitter) -> Result<(), WriteError> {
        let entries = self.gather(move |_, index| indexes.binary_search(&index).is_ok()).await?;
        let (receipt, claim) = Receipt::issue(Guarantee::Buffered);
        rejects.reject(Batch { tag: self.tag_for_rejects(), entries, receipt }, reason, &mut Pressure::default());
        wait_until_safe(claim, || format!("cannot keep the events that were rejected: {reason}")).await
    }

    pub(crate) fn tag_for_rejects(&self) -> Tag {
        self.key.tag.clone().unwrap_or_else(|| UNKNOWN_TAG.into())
    }

    async fn gather(&self, is_wanted: impl Fn(&Self, usize) -> bool + Send + 'static) -> Result<Entries, WriteError> {
        let gather = move |chunk: &Self| {
            let mut entries = Entries::default();
            chunk.each_event(|index, event| {
                if is_wanted(chunk, index) {
                    entries.push_event(event);
                }
                true
            })?;
            Ok(entries)
        };
        Ok(self.read_with(gather).await?)
    }
}

pub async fn wait_until_safe(claim: Claim, failure: impl FnOnce() -> String) -> Result<(), WriteError> {
    match tokio::time::timeout(TIMEOUT, claim.wait()).await {
        Ok(Outcome::Settled) => Ok(()),
        _ => Err(WriteError::Failed(failure())),
    }
}
