//! Chunks on disk.

mod dead_letters;
mod files;
mod inspect;
mod label;
mod layout;
mod meta;
mod recover;
mod repair;
#[cfg(test)]
mod tests;

pub use dead_letters::{DeadLetterFolder, ORIGIN_KEY, REASON_KEY};
pub use files::ChunkStore;
pub use inspect::{ChunkFile, chunk_files};
pub use label::{ChunkInfo, Found, Saved};
pub use layout::{Layout, Style};
