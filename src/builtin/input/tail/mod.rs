//! The `tail` input, which follows log files through rotations and restarts without losing a line.
//!
//! A *stream* is all that is ever written under one path, and a *generation* is one file that has had that path. The
//! `Tailer` drives the parts below. It is synchronous, and takes the time and a `Disk` as arguments, so tests run it
//! with no thread or clock. `runner` provides the thread and the clock. Each part imports only those after it:
//!
//! - `reading` visits the streams, reads blocks of lines and tracks their delivery.
//! - `lineage` knows which files make up a log, through rotations, copies and compression.
//! - `framing` turns bytes into lines and records.
//! - `positions` has the pos file, and the history of the patterns.
//! - `discovery` finds the paths that match.
//!
//! These rules hold everywhere:
//!
//! - A file is identified by its inode and its content. Every read checks the hash of the bytes before its offset.
//! - The log is the write-ahead log: a saved position passes only lines whose batches are settled.
//! - A file is new unless it was seen, and a generation is remembered until its file is gone.
//! - An unfinished line stays in its file, and is read again.
//! - Polling alone is correct. A notification only makes a *visit* (one check and read of a stream) happen sooner.

mod descriptors;
mod discovery;
mod env;
mod framing;
mod inotify;
mod lineage;
mod params;
mod plugin;
mod positions;
mod problems;
mod reading;
mod reparse;
mod runner;
mod sample_reader;
mod tailer;
#[cfg(test)]
mod tests;
mod wakeups;

pub use params::Params;
#[cfg(test)]
pub use {descriptors::Descriptors, env::Now, tailer::Tailer};
