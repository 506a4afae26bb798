//! The `kafka2` output, and the older ones that differ from it only in their parameters.

mod message;
pub mod old;
mod params;
mod partition;
mod producer;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::Mutex;

use crate::metrics;
use crate::plugin::{Chunk, Output, Remainders, StartError, WriteError};
pub use params::Params;
use producer::Reports;
use writer::Writer;

struct Kafka {
    /// One chunk at a time, since librdkafka keeps many requests in flight for it.
    writer: Arc<Mutex<Writer>>,
    reports: Arc<Reports>,
    remainders: Remainders,
}

/// A stop cancels a write, but not the thread that works for it.
struct CancelOnDrop<'a>(Option<&'a Reports>);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.0.into_iter().for_each(Reports::cancel);
    }
}

#[async_trait]
impl Output for Kafka {
    async fn start(&self) -> Result<(), StartError> {
        self.writer.lock().await.connect().map(drop).map_err(|error| StartError::cannot("set up Kafka's client", error))
    }

    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        let mut writer = self.writer.clone().lock_owned().await;
        self.reports.reset();
        let (mut progress, copy) = (self.remainders.begin(chunk), chunk.clone());
        let mut guard = CancelOnDrop(Some(&self.reports));
        let written = metrics::spawn_blocking(move || (writer.write(&copy, &mut progress), progress, writer)).await;
        guard.0 = None;
        let (result, progress, _) = written.map_err(|panic| WriteError::Failed(panic.to_string()))?;
        self.remainders.end(chunk, progress, result).await
    }

    async fn stop(&self) {
        // Closing waits for a lookup of a broker's name, which nothing can cut short.
        let writer = self.writer.clone();
        std::thread::spawn(move || writer.blocking_lock().disconnect());
    }
}
