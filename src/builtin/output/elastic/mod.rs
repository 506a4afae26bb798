//! The outputs for Elasticsearch and OpenSearch: a chunk becomes bulk requests, and each event gets its own result.

mod bulk;
pub mod cluster;
pub mod data_stream;
mod document;
mod endpoint;
mod params;
mod preparation;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::event::Tag;
use crate::metrics::warn_throttled;
use crate::plugin::{Chunk, Emitter, Output, Template, WriteError};
use bulk::{Bulk, Mismatch};
use cluster::Cluster;
use document::{Composer, DocumentTarget, Shape};
pub use params::Params;
use preparation::{Preparation, rendered};

const MAX_INDEXES_WITHOUT_IDS: usize = 4096;

struct Elastic {
    cluster: Cluster,
    preparation: Preparation,
    shape: Arc<Shape>,
    index: Template,
    kind: Template,
    pipeline: Option<Template>,
    tag_key: Option<String>,
    chunk_id_key: Option<String>,
    generates_ids: bool,
    /// The values of `index` for which the server has refused generated ids.
    indexes_without_ids: Mutex<HashSet<String>>,
    /// Where the documents go that would otherwise be retried.
    retry_route: Option<(Tag, Emitter)>,
}

#[async_trait]
impl Output for Elastic {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let mut corrected = Vec::new();
        loop {
            let target = self.target(chunk).await?;
            let index = target.index.clone();
            let mut bulk = Bulk::new(&self.cluster, &target);
            let mut composer = Composer::new(self.shape.clone(), target);
            let sending = self
                .cluster
                .sender
                .offer_events(chunk, &mut bulk, |at, event, item, _| composer.write(at, event, item));
            let result = sending.await;
            match bulk.mismatch.filter(|mismatch| !corrected.contains(mismatch)) {
                Some(mismatch) => {
                    self.correct(mismatch, index).await;
                    corrected.push(mismatch);
                }
                None => return self.finish(chunk, &bulk, result).await,
            }
        }
    }
}

impl Elastic {
    async fn target(&self, chunk: &Chunk) -> Result<DocumentTarget, WriteError> {
        let index = rendered(&self.index, chunk).to_lowercase();
        let has_types = self.preparation.prepare(&self.cluster, chunk, &index).await?;
        let tag = self.tag_key.clone().zip(chunk.key.tag.as_deref().map(String::from));
        Ok(DocumentTarget {
            id: chunk.id,
            generates_ids: self.generates_ids && !self.indexes_without_ids.lock().contains(&index),
            index,
            kind: has_types.then(|| rendered(&self.kind, chunk)),
            pipeline: self.pipeline.as_ref().map(|pipeline| rendered(pipeline, chunk)),
            added: tag.into_iter().chain(self.chunk_id_key.clone().map(|key| (key, chunk.id.to_string()))).collect(),
        })
    }

    async fn correct(&self, mismatch: Mismatch, index: String) {
        match mismatch {
            Mismatch::NeedsTypes => self.preparation.use_types().await,
            Mismatch::RefusesIds => {
                let mut indexes = self.indexes_without_ids.lock();
                if indexes.len() >= MAX_INDEXES_WITHOUT_IDS {
                    indexes.clear();
                }
                tracing::info!(
                    index,
                    "the server chooses the ids for this index, so a retry can store a document twice"
                );
                indexes.insert(index);
            }
        }
    }

    async fn finish(
        &self,
        chunk: &Chunk,
        bulk: &Bulk<'_>,
        result: Result<Option<String>, WriteError>,
    ) -> Result<(), WriteError> {
        if bulk.was_bad_request {
            self.preparation.forget().await;
        }
        match (result?, &self.retry_route) {
            (None, _) => Ok(()),
            // Events that have come back with that tag are retried in the buffer, where the wait grows and has an end.
            (Some(reason), Some((tag, emitter))) if chunk.key.tag.as_ref() != Some(tag) => {
                warn_throttled!((); reason, "events are routed again with the tag `{tag}`");
                chunk.emit_pending(tag.clone(), emitter).await
            }
            (Some(reason), _) => Err(WriteError::Failed(reason)),
        }
    }
}
