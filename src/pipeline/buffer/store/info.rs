//! Describes a chunk, and the part of it that is on disk.

use std::path::PathBuf;

use crate::event::Compression;
use crate::plugin::{Chunk, ChunkId, ChunkKey};

/// Everything that is known of a chunk, except its bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChunkInfo {
    pub id: ChunkId,
    pub key: ChunkKey,
    pub count: usize,
    pub length: u64,
    pub compression: Compression,
    pub is_formatted: bool,
    /// The chunk takes no more events.
    pub is_queued: bool,
    /// See `ChunkProgress::resume_point`.
    pub resume_point: Option<Vec<u8>>,
    /// For a dead letter: the reason, and the identity of the output that it was meant for.
    pub reason: Option<String>,
    pub output: Option<String>,
}

impl ChunkInfo {
    pub fn new(id: ChunkId, key: ChunkKey) -> Self {
        Self {
            id,
            key,
            count: 0,
            length: 0,
            compression: Compression::Text,
            is_formatted: false,
            is_queued: false,
            resume_point: None,
            reason: None,
            output: None,
        }
    }

    /// Returns a `Chunk` with this description and no bytes.
    pub fn view(&self) -> Chunk {
        Chunk::new(self.id, self.key.clone(), self.count, self.compression)
    }
}

/// The part of a chunk that is on disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Saved {
    pub path: PathBuf,
    pub length: u64,
    pub count: usize,
    /// The file's name marks the chunk as queued.
    pub is_queued: bool,
    /// The folder has been synced since the file was made.
    pub is_named_durably: bool,
}

impl Saved {
    pub(super) fn whole(info: &ChunkInfo, path: PathBuf) -> Self {
        Self { path, length: info.length, count: info.count, is_queued: info.is_queued, is_named_durably: false }
    }
}

/// A chunk that was found on disk.
pub struct Found {
    pub info: ChunkInfo,
    pub saved: Saved,
}
