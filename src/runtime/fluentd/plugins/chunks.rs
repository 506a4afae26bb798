//! Hands chunks to a Ruby output's `write` or `try_write`.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use super::emitting::{Emitting, write_error};
use crate::metrics::spawn_waiting;
use crate::plugin::{Chunk, ChunkReadError, Compression, Output, SendOrder, StartError, WriteError, async_trait};
use crate::runtime::fluentd::connection::{Connection, RequestError};
use crate::runtime::fluentd::events::Emitted;
use crate::runtime::fluentd::instance::Instance;
use crate::runtime::fluentd::protocol::{BufferFacts, Request};

const FRAME_BYTES: u64 = 256 << 10;

pub struct ChunkWriter {
    instance: Arc<Instance>,
    /// The `compress` of the plugin's buffer. It may ask for the chunk in that form.
    compression: String,
    emitting: Emitting,
}

impl ChunkWriter {
    pub fn new(instance: Arc<Instance>, facts: &BufferFacts) -> Self {
        let compression = facts.params.iter().find(|(key, _)| key == "compress").map(|(_, value)| value.clone());
        Self { instance, compression: compression.unwrap_or_default(), emitting: Emitting::default() }
    }
}

#[async_trait]
impl Output for ChunkWriter {
    async fn start(&self) -> Result<(), StartError> {
        self.instance.start();
        Ok(())
    }

    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError> {
        self.emitting.wait_for_room().await;
        let compression =
            if chunk.compression.name() == self.compression { chunk.compression } else { Compression::Text };
        let instance = self.instance.clone();
        let chunk = chunk.clone();
        let write = move || {
            let timeout = instance.supervisor.settings.limits.write_timeout.into();
            instance.call_with(&[], &timeout, 0, |connection| send(connection, &instance, &chunk, compression))
        };
        let result =
            spawn_waiting("fluentd-write", write).await.map_err(|error| WriteError::Failed(error.to_string()))?;
        match result {
            Ok(emitted) => self.emitting.emit(&self.instance, emitted.map_err(ChunkReadError)?).await,
            Err(mut error) => {
                self.emitting.emit(&self.instance, error.take_emitted()).await.and(Err(write_error(error)))
            }
        }
    }

    fn send_order(&self) -> SendOrder {
        SendOrder::Pipelined
    }
}

/// The inner error is one of reading the chunk, for which the child is not to blame.
fn send(
    connection: &mut Connection,
    instance: &Instance,
    chunk: &Chunk,
    compression: Compression,
) -> Result<io::Result<Vec<Emitted>>, RequestError> {
    let request = Request::Write {
        id: instance.id(),
        chunk_id: chunk.id.to_string(),
        key: (&chunk.key).into(),
        count: chunk.count,
        created: chunk.id.created().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
        compression: compression.name(),
    };
    connection.send(&request, &[])?;
    let as_stored = Chunk { compression: Compression::Text, ..chunk.clone() };
    let mut reader = if compression == chunk.compression { as_stored.reader() } else { chunk.reader() };
    let mut bytes = Vec::new();
    loop {
        bytes.clear();
        let read = reader.by_ref().take(FRAME_BYTES).read_to_end(&mut bytes);
        connection.send(&Request::Data { is_damaged: read.is_err() }, if read.is_ok() { &bytes } else { &[] })?;
        match read {
            Ok(0) => return Ok(Ok(connection.answer::<()>(|| chunk.mark_sent())?.emitted)),
            Ok(_) => {}
            Err(error) => {
                return match connection.answer::<()>(|| {}) {
                    Err(broken @ RequestError::Io(_)) => Err(broken),
                    _ => Ok(Err(error)),
                };
            }
        }
    }
}
