//! The `kafka2` output, and the older ones that differ from it only in their parameters.

mod failing;
mod message;
pub mod old;
mod params;
mod partition;
mod producer;
#[cfg(test)]
mod tests;
mod window;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::Mutex;

use crate::metrics;
use crate::plugin::{Chunk, ChunkReadError, Output, SendOrder, StartError, WriteError};
pub use params::Params;
use producer::DeliveryReports;
use writer::Writer;

struct Kafka {
    /// The thread of a write holds the lock, even after a shutdown has cancelled that write.
    writer: Arc<Mutex<Writer>>,
    reports: Arc<DeliveryReports>,
}

/// Tells the thread of a write to stop when a shutdown cancels that write.
struct CancelOnDrop<'a>(Option<&'a DeliveryReports>);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.0.into_iter().for_each(DeliveryReports::cancel);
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
        let mut guard = CancelOnDrop(Some(&self.reports));
        let chunk = chunk.clone();
        let written = metrics::spawn_waiting("kafka-write", move || writer.write(&chunk)).await;
        guard.0 = None;
        written.map_err(ChunkReadError)?
    }

    /// The chunks share one producer, and their messages must keep their order.
    fn send_order(&self) -> SendOrder {
        SendOrder::Sequential
    }

    async fn stop(&self) {
        // Closing waits for any DNS lookup of a broker, which cannot be cancelled.
        let writer = self.writer.clone();
        if let Err(error) = metrics::spawn_thread("kafka-close", move || writer.blocking_lock().disconnect()) {
            tracing::warn!(%error, "cannot start the thread that closes the connections to Kafka");
        }
    }
}
