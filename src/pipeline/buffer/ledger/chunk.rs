//! One chunk as the ledger sees it.

use std::sync::Arc;
use std::time::Instant;

use crate::event::{Block, Receipt};
use crate::pipeline::buffer::retry::Retry;
use crate::pipeline::buffer::store::{ChunkInfo, Saved};
use crate::plugin::{ChunkKey, ChunkProgress};

/// Smaller pieces are copied into one block, so that a chunk does not pin many blocks that are mostly empty.
const SMALL_PIECE: usize = 32 << 10;
const JOINED_BLOCK: usize = 256 << 10;
const OVERHEAD_OF_CHUNK: usize = 1 << 10;

/// Numbers the chunks of a buffer, oldest first.
pub type Serial = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The chunk still takes events.
    Staged,
    Queued,
    /// The chunk fails while others succeed, and waits for a retry of its own or of its key.
    BackingOff,
    InFlight,
}

pub struct BufferedChunk {
    pub info: ChunkInfo,
    pub phase: Phase,
    /// When it may be written.
    pub due: Instant,
    pub saved: Option<Saved>,
    /// False for a chunk that was found on disk and has not been read since.
    pub is_checked: bool,
    pub tail: Vec<Arc<Block>>,
    /// The capacity of the blocks in `tail`.
    pub unsaved_memory: u64,
    /// The capacity of the blocks that were saved during the write in flight, which still holds them.
    pub pinned_memory: u64,
    pub receipts: Vec<Receipt>,
    pub save_due: Option<Instant>,
    pub delivery: DeliveryState,
    /// The progress of the primary and of the secondary output, each set at its first write of the chunk.
    pub progress: [Option<Arc<ChunkProgress>>; 2],
}

impl BufferedChunk {
    /// The number of its events, without those that an output has rejected. These are counted as rejected already.
    pub fn uncounted_events(&self) -> usize {
        self.info.count.saturating_sub(self.progress.iter().flatten().map(|progress| progress.rejected()).sum())
    }

    pub fn unsaved_bytes(&self) -> u64 {
        self.info.length - self.saved.as_ref().map_or(0, |saved| saved.length)
    }

    /// The chunk's memory besides its events. The key's fields count twice, since the staged index has a copy.
    pub fn overhead(&self) -> u64 {
        let ChunkKey { tag, variables, .. } = &self.info.key;
        let fields: usize = variables.iter().map(|(name, value)| name.len() + value.len()).sum();
        (OVERHEAD_OF_CHUNK + tag.as_deref().map_or(0, str::len) + 2 * fields) as u64
    }

    pub fn push(&mut self, bytes: Block) {
        if bytes.len() >= SMALL_PIECE && bytes.len() >= bytes.capacity() / 3 {
            return self.push_block(bytes);
        }
        // A block that is being saved is shared, so it is never changed here.
        match self.tail.last_mut().and_then(Arc::get_mut) {
            Some(last) if last.len() + bytes.len() <= JOINED_BLOCK => {
                let before = last.capacity();
                last.make_room(bytes.len());
                self.unsaved_memory += (last.capacity() - before) as u64;
                last.extend_from_slice(&bytes);
            }
            _ => self.push_block(Block::copy_of(&bytes)),
        }
    }

    fn push_block(&mut self, block: Block) {
        self.unsaved_memory += block.capacity() as u64;
        self.tail.push(Arc::new(block));
    }

    /// Removes the first blocks of the tail, which have been saved.
    pub fn drop_saved(&mut self, blocks: usize) {
        let freed: u64 = self.tail.drain(..blocks).map(|block| block.capacity() as u64).sum();
        self.unsaved_memory -= freed;
        self.pinned_memory += if self.phase == Phase::InFlight { freed } else { 0 };
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Target {
    #[default]
    Primary,
    Secondary,
    /// The dead-letter folder, with the reason.
    DeadLetters(String),
}

/// One write of one chunk.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub serial: Serial,
    pub target: Target,
    pub round: u64,
}

#[derive(Default)]
pub struct DeliveryState {
    pub target: Target,
    pub failures: u32,
    /// The buffer's count of deliveries at this chunk's last failure.
    pub deliveries_at_failure: u64,
    pub own_retry: Option<Retry>,
}

/// A chunk as it was at one moment.
pub struct Snapshot {
    pub serial: Serial,
    pub info: ChunkInfo,
    pub saved: Option<Saved>,
    pub is_checked: bool,
    pub tail: Vec<Arc<Block>>,
    pub receipts: usize,
}
