//! Outputs, and what they ask of the buffer in front of them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;

use super::{Bypass, Chunk, ChunkFormatter, ChunkId, ChunkKey, ChunkReadError, Emitter, Formatter, Inject, StartError};
use crate::event::Compression;

/// What an output plugin builds.
#[non_exhaustive]
pub enum Destination {
    /// The output writes chunks. The host buffers, formats and retries for it.
    Buffered(Profile, Box<dyn Output>),
    /// The output takes batches as they come, to drop them or to pass them on.
    #[doc(hidden)]
    Direct(Emitter),
}

/// Writes chunks to a destination.
#[async_trait]
pub trait Output: Send + Sync {
    /// Must not wait for the destination: one that is down does not prevent a start.
    async fn start(&self) -> Result<(), StartError> {
        Ok(())
    }

    /// `Ok` means delivered: the chunk is deleted and positions move past it. To report results for individual events,
    /// use [`Chunk::progress`]. Several calls may run at once, as [`Self::send_order`] allows. A shutdown may cancel a
    /// call at any `await`.
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError>;

    /// How far the calls of `write` may overlap. A `<secondary>` output is always [`SendOrder::Sequential`].
    fn send_order(&self) -> SendOrder {
        SendOrder::Concurrent
    }

    /// Called when a file buffer has created the file of a chunk that still takes events. May block.
    #[doc(hidden)]
    fn chunk_file_created(&self, _key: &ChunkKey, _id: ChunkId, _path: &Path) {}

    /// Called after the last `write`.
    async fn stop(&self) {}
}

/// When the write of a chunk may begin, if the buffer has several chunks in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SendOrder {
    /// Once the write of the previous chunk has run up to its first wait.
    Concurrent,
    /// Once the write of the previous chunk has ended.
    Sequential,
    /// Once fewer than `flush_thread_count` earlier chunks are still being sent. A chunk is sent when its write ends or
    /// calls [`Chunk::mark_sent`]. If a write fails with [`WriteError::Unreachable`], the waiting writes fail with it.
    /// See also [`Profile::pipeline_depth`].
    Pipelined,
}

/// Why a chunk is not delivered, which decides what becomes of it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WriteError {
    /// The destination takes no chunk at present. All of them wait for the retry.
    #[error("{0}")]
    Unreachable(String),
    /// The chunk itself may be the cause. It is retried, but does not block the other chunks forever.
    #[error("{0}")]
    Failed(String),
    /// The destination for the chunk's key, such as a folder, cannot be written at present. The chunks of that key wait
    /// for the retry, and other chunks are still written.
    #[error("{0}")]
    Blocked(String),
    /// No retry can help. The chunk goes to the secondary output, or becomes a dead letter.
    #[error("{0}")]
    Rejected(String),
}

impl From<ChunkReadError> for WriteError {
    fn from(error: ChunkReadError) -> Self {
        Self::Failed(error.to_string())
    }
}

/// An output's defaults for its `<buffer>` section, and the form in which it wants its chunks. Start from the
/// default, and set fields.
#[derive(Default)]
pub struct Profile {
    /// The default chunk keys: `tag`, `time`, or names of fields.
    pub chunk_keys: &'static [&'static str],
    /// The default `timekey`.
    pub timekey: Option<Duration>,
    /// Time slices follow UTC instead of local time, unless the `<buffer>` section says otherwise.
    pub slices_by_utc: bool,
    /// The default `chunk_limit_size`.
    pub chunk_limit_size: Option<u64>,
    /// The default `total_limit_size` of a memory buffer, unless its `overflow_action` is `drop_oldest_chunk`.
    pub memory_limit: Option<u64>,
    /// The default `flush_interval`. Also makes `interval` the default `flush_mode`.
    pub flush_interval: Option<Duration>,
    /// Makes a file buffer at this path the default.
    pub buffer_path: Option<PathBuf>,
    /// People read the buffer's chunk files, so these get the mode of output files.
    pub(crate) shows_chunks: bool,
    /// Without a `<buffer>` section, each batch is written at once.
    pub is_immediate: bool,
    /// The destination does not show where a chunk ends, as an object in a bucket would. A memory buffer may then write
    /// a chunk before it is full or due, to save memory.
    pub is_a_stream: bool,
    /// The destination identifies a chunk by its id alone, for example to detect duplicates. A chunk that is recovered
    /// from disk then takes no more events, since it may already have been delivered under that id.
    pub names_by_chunk_id: bool,
    /// The output routes its chunks' events again, which works only in a running pipeline.
    pub(crate) emits_events: bool,
    /// The default `compress`.
    pub(crate) compression: Compression,
    /// Only one chunk is in flight, whatever `flush_thread_count` says, so that no later chunk follows a failed write.
    pub(crate) keeps_order: bool,
    /// How many chunks may be in flight for each flush thread. Zero means one.
    pub pipeline_depth: usize,
    /// Once every flush thread has a chunk in flight, the minimum time between the starts of two writes.
    pub pipeline_delay: Duration,
    /// For an output whose `<inject>` has defaults of its own.
    pub(crate) inject: Option<Box<Inject>>,
    /// With a formatter, chunks hold the text that it writes. Without one, they hold msgpack entries.
    pub formatter: Option<Box<dyn Formatter>>,
    /// Takes the place of `formatter`, and of the chunk keys.
    pub(crate) chunk_formatter: Option<Box<dyn ChunkFormatter>>,
    pub(crate) bypass: Option<Box<dyn Bypass>>,
    /// The default `time_as_integer`: the entries of a chunk have whole seconds as their time.
    pub time_as_integer: bool,
}
