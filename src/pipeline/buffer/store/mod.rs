//! Chunks on disk.

mod dead_letters;
mod files;
mod info;
mod inspect;
mod layout;
mod meta;
mod recover;
mod repair;
#[cfg(test)]
mod tests;

pub use dead_letters::{DAMAGED_PREFIX, DeadLetterFolder, ORIGIN_KEY, REASON_KEY, REPLAY_KEY, UNFINISHED_SUFFIX};
pub use files::{ChunkStore, ChunkUpdate};
pub use info::{ChunkInfo, Found, Saved};
pub use inspect::{ChunkFile, chunk_files};
pub use layout::{Layout, Style};
