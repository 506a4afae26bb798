//! Outputs, and what they ask of the buffer in front of them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;

use super::{Chunk, ChunkId, ChunkKey, Compression, Emitter, Formatter, Inject, StartError};

/// What an output plugin builds.
#[non_exhaustive]
pub enum Destination {
    /// It writes chunks. The host buffers, formats and retries for it.
    Buffered(Profile, Box<dyn Output>),
    /// It takes batches as they come, to drop them or to pass them on.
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

    /// `Ok` means delivered: the chunk is deleted and positions move past it. Several calls may run at once; each
    /// runs up to its first wait before the next chunk's begins. A stop may cancel one at any `await`.
    async fn write(&self, chunk: &Chunk) -> Result<(), WriteError>;

    /// A chunk that still takes events has got its file in a file buffer. May block.
    #[doc(hidden)]
    fn chunk_file_created(&self, _key: &ChunkKey, _id: ChunkId, _path: &Path) {}

    /// Follows each flush of a stop. An output that makes new events of its chunks emits those that it still holds,
    /// within a few seconds, and returns whether there may have been any. More writes may follow.
    #[doc(hidden)]
    async fn emit_held(&self) -> bool {
        false
    }

    /// Follows the last `write`.
    async fn stop(&self) {}
}

/// Why a chunk is not delivered, which decides what becomes of it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WriteError {
    /// The destination takes no chunk at present. All of them wait for the retry.
    #[error("{0}")]
    Unreachable(String),
    /// The chunk itself may be the cause. It is retried, but does not hold up the others for ever.
    #[error("{0}")]
    Failed(String),
    /// The place that the chunk's key names, such as a folder, takes nothing at present. The chunks of that key wait for
    /// the retry, and others go on.
    #[error("{0}")]
    Blocked(String),
    /// No retry can help. The chunk goes to the secondary output, or is set aside.
    #[error("{0}")]
    Rejected(String),
}

/// An output's defaults for its `<buffer>` section, and the form in which it wants its chunks. Start from the
/// default, and set fields.
#[derive(Default)]
pub struct Profile {
    /// The default chunk keys: `tag`, `time`, or names of fields.
    pub chunk_keys: &'static [&'static str],
    /// The default `timekey`.
    pub timekey: Option<Duration>,
    /// Time is sliced by UTC, unless the buffer names a zone.
    pub(crate) slices_by_utc: bool,
    /// The default `chunk_limit_size`.
    pub chunk_limit_size: Option<u64>,
    /// The `total_limit_size` of a memory buffer that pauses its sources when it is full.
    pub(crate) memory_limit: Option<u64>,
    /// The default `flush_interval`. Also makes `interval` the default `flush_mode`.
    pub flush_interval: Option<Duration>,
    /// Makes a file buffer at this path the default.
    pub(crate) buffer_path: Option<PathBuf>,
    /// People read the buffer's chunk files, so these get the mode of output files.
    pub(crate) shows_chunks: bool,
    /// Without a `<buffer>` section, each batch is written at once.
    pub(crate) is_immediate: bool,
    /// The destination does not show where a chunk ends, as an object in a bucket would.
    pub is_a_stream: bool,
    /// The destination knows a chunk by its id alone, so an id must never come to stand for other events.
    pub(crate) names_by_chunk_id: bool,
    pub(crate) compression: Compression,
    /// The chunks that one flush thread may have in flight, where that is more than one.
    pub(crate) pipeline_depth: usize,
    /// How long a write must have lasted before the next joins it on the same flush thread.
    pub(crate) pipeline_delay: Duration,
    /// For an output whose `<inject>` has defaults of its own.
    pub(crate) inject: Option<Box<Inject>>,
    /// With one, chunks hold what it writes. Without, they hold msgpack entries.
    pub formatter: Option<Box<dyn Formatter>>,
    /// Entries get whole seconds as their time.
    pub(crate) time_as_integer: bool,
}
