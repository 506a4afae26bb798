//! The `tail` input, which follows log files through rotations and restarts without losing a line.
//!
//! A *stream* is all that is ever written under one path, and a *generation* is one file that bore that name. A
//! `Tailer` owns the streams of a source. It is synchronous, and is handed the time and a `Disk`, so tests drive it
//! with no thread or clock. `runner` gives it both.
//!
//! - A file is its inode and its content. Every read takes in the bytes before the offset and checks their hash.
//! - The log is the write-ahead log: a saved position passes only lines whose batches are settled.
//! - A file is new unless it was seen, and a generation is remembered until its file is gone.
//! - An unfinished line stays in its file, and is read again.
//! - Polling alone is correct. A notification only brings a visit forward.

mod context;
mod discovery;
mod framing;
mod lineage;
mod params;
mod positions;
mod reading;
mod rehearsal;
mod runner;
mod tailer;
#[cfg(test)]
mod tests;

pub use params::Params;
#[cfg(test)]
pub use {context::Descriptors, context::Now, tailer::Tailer};
