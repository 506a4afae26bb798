//! The outputs for Elasticsearch and OpenSearch: a chunk becomes bulk requests, and each event gets its own result.

pub mod cluster;
pub mod data_stream;
mod document;
mod params;
mod preparation;
mod reply;
#[cfg(test)]
mod tests;

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use hyper::{Method, StatusCode};
use tokio::sync::mpsc;

use crate::event::{Compression, Effort};
use crate::metrics;
use crate::plugin::{Chunk, ChunkProgress, ChunkReadError, Output, Template, WriteError};
use cluster::{Answer, Cluster};
use document::{Composer, DocumentTarget, Shape};
pub use params::Params;
use preparation::{Preparation, rendered};
use reply::ItemResult;

/// Limits the size of the reply, which for small documents is larger than the request.
const MAX_DOCUMENTS: usize = 10_000;
/// One huge document must not make all later requests tiny.
const MIN_REQUEST_BYTES: usize = 64 << 10;

struct Elastic {
    cluster: Cluster,
    preparation: Preparation,
    shape: Arc<Shape>,
    index: Template,
    kind: Template,
    pipeline: Option<Template>,
    tag_key: Option<String>,
    chunk_id_key: Option<String>,
    gzip: Option<Effort>,
    /// It shrinks when the server refuses a request as too large.
    request_bytes: AtomicUsize,
}

#[derive(Default)]
struct Bulk {
    body: Vec<u8>,
    /// The index of each document's event in the chunk, and where its lines are in `body`.
    documents: Vec<(usize, Range<usize>)>,
    /// The events that could not be written.
    rejected: Vec<(usize, String)>,
}

#[async_trait]
impl Output for Elastic {
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let target = self.target(chunk).await?;
        self.send_chunk(chunk, Composer::new(self.shape.clone(), target)).await
    }
}

impl Elastic {
    async fn target(&self, chunk: &Chunk) -> Result<DocumentTarget, WriteError> {
        let index = rendered(&self.index, chunk).to_lowercase();
        let has_types = self.preparation.prepare(&self.cluster, chunk, &index).await?;
        let tag = self.tag_key.clone().zip(chunk.key.tag.as_deref().map(String::from));
        Ok(DocumentTarget {
            id: chunk.id,
            index,
            kind: has_types.then(|| rendered(&self.kind, chunk)),
            pipeline: self.pipeline.as_ref().map(|pipeline| rendered(pipeline, chunk)),
            added: tag.into_iter().chain(self.chunk_id_key.clone().map(|key| (key, chunk.id.to_string()))).collect(),
        })
    }

    async fn send_chunk(&self, chunk: &Chunk, composer: Composer) -> Result<(), WriteError> {
        let (sender, mut bulks) = mpsc::channel(1);
        let size = self.request_bytes.load(Ordering::Relaxed);
        let progress = chunk.progress();
        let own = chunk.clone();
        let composing = metrics::spawn_waiting("bulk", move || compose(&own, composer, size, &sender));
        let mut result = Ok(());
        while let Some(Bulk { body, documents, rejected }) = bulks.recv().await {
            rejected.into_iter().for_each(|(event_index, reason)| progress.reject(event_index, reason));
            let body = Bytes::from(body);
            let mut parts = vec![&documents[..]];
            while let Some(documents) = parts.pop() {
                let (Some((_, first)), Some((_, last))) = (documents.first(), documents.last()) else { continue };
                let answer = self.post(body.slice(first.start..last.end)).await?;
                if answer.status == StatusCode::PAYLOAD_TOO_LARGE && documents.len() > 1 {
                    self.request_bytes
                        .fetch_min(((last.end - first.start) / 2).max(MIN_REQUEST_BYTES), Ordering::Relaxed);
                    let (front, back) = documents.split_at(documents.len() / 2);
                    parts.extend([back, front]);
                } else {
                    result = result.and(self.record_results(&answer, documents, progress).await?);
                }
            }
        }
        composing.await.flatten().map_err(ChunkReadError)?;
        result
    }

    async fn post(&self, mut body: Bytes) -> Result<Answer, WriteError> {
        if let Some(effort) = self.gzip {
            let compress = move || {
                let mut compressed = Vec::new();
                Compression::Gzip.compress_into(effort, &body, &mut compressed);
                compressed.into()
            };
            body = metrics::spawn_blocking(compress).await.map_err(|panic| WriteError::Failed(panic.to_string()))?;
        }
        self.cluster.send(Method::POST, "/_bulk", ("application/x-ndjson", self.gzip.is_some()), body).await
    }

    /// Records each document's result. The outer error ends the write; the inner error leaves documents for a retry.
    async fn record_results(
        &self,
        answer: &Answer,
        documents: &[(usize, Range<usize>)],
        progress: &ChunkProgress,
    ) -> Result<Result<(), WriteError>, WriteError> {
        let verdicts = match answer.status {
            StatusCode::PAYLOAD_TOO_LARGE => Some(vec![ItemResult::Rejected("the document is too large".into())]),
            status => status.is_success().then(|| reply::verdicts(&answer.body, documents.len())).flatten(),
        };
        let Some(verdicts) = verdicts else {
            if answer.status == StatusCode::BAD_REQUEST {
                self.preparation.forget().await;
            }
            return Err(answer.failure());
        };
        let mut result = Ok(());
        for (&(event_index, _), verdict) in documents.iter().zip(verdicts) {
            match verdict {
                ItemResult::Stored => progress.mark_delivered(event_index),
                ItemResult::Rejected(reason) => {
                    progress.reject(event_index, format_args!("the server rejects the document: {reason}"))
                }
                ItemResult::Retry(reason) => {
                    result = Err(WriteError::Failed(format!("the server has not taken every document: {reason}")))
                }
            }
        }
        Ok(result)
    }
}

/// Puts the pending events into requests of about `size` bytes, until the receiver of `bulks` is dropped. Blocks.
fn compose(chunk: &Chunk, mut composer: Composer, size: usize, bulks: &mpsc::Sender<Bulk>) -> io::Result<()> {
    let progress = chunk.progress();
    let mut bulk = Bulk::default();
    chunk.each_event(|event_index, event| {
        if !progress.is_pending(event_index) {
            return true;
        }
        if bulk.body.capacity() == 0 {
            bulk.body.reserve((size + size / 8).min(2 * chunk.length() as usize));
        }
        let start = bulk.body.len();
        match composer.write(event_index, event, &mut bulk.body) {
            Ok(()) => bulk.documents.push((event_index, start..bulk.body.len())),
            Err(reason) => {
                bulk.body.truncate(start);
                bulk.rejected.push((event_index, reason));
            }
        }
        let is_full = bulk.body.len() >= size || bulk.documents.len() == MAX_DOCUMENTS;
        !is_full || bulks.blocking_send(std::mem::take(&mut bulk)).is_ok()
    })?;
    let _ = bulks.blocking_send(bulk);
    Ok(())
}
