//! How an output can take over what its buffer does with an arriving batch.

use super::{ChunkKey, Pressure};
use crate::event::{Batch, Block};

/// Whole events with the same chunk key. They fit into an empty chunk, unless the piece is one oversized event.
pub struct Piece {
    pub key: ChunkKey,
    pub bytes: Block,
    pub count: usize,
}

/// Chooses the chunk keys and the bytes for the events of a batch.
pub trait ChunkFormatter: Send + Sync {
    /// It deals with the events that it does not return, and settles the batch's receipt for them.
    fn format(&self, batch: Batch, chunk_bytes: u64, chunk_events: usize, pressure: &mut Pressure) -> Vec<Piece>;
}

/// Is offered each batch while the buffer is empty.
pub trait Bypass: Send + Sync {
    /// Returns the batch if it is to be buffered.
    fn offer(&self, batch: Batch, pressure: &mut Pressure) -> Option<Batch>;
}
