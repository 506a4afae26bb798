//! Fluentd's forward protocol, free of I/O.
//!
//! A connection carries msgpack values (or JSON texts) one after another. A message is an array whose second
//! element determines its mode:
//!
//! | mode | shape |
//! | --- | --- |
//! | Message | `[tag, time, record, options?]` |
//! | Forward | `[tag, [entry, …], options?]` |
//! | PackedForward | `[tag, entries as one string, options?]`, gzip or zstd if the option `compressed` says so |
//!
//! The option `chunk` asks for the reply `{"ack": chunk}`.

mod decoder;
mod envelope;
mod error;
#[cfg(test)]
mod fuzz;
pub mod handshake;
mod large;
mod message;
mod pieces;
mod scan;
#[cfg(test)]
mod tests;

pub use decoder::{Decoder, Frame, Outline};
pub use envelope::{Envelope, Reply};
pub use large::{read_json, read_msgpack};
pub use message::{Collector, Header, IdKind, Message};
pub use pieces::{EntryReader, Flaw, PIECE_SIZE, Piece, Pieces, check_compressed, decompressor};

pub const DEFAULT_PORT: u16 = 24224;
/// A UDP heartbeat, and the answer to it.
pub const HEARTBEAT: &[u8] = b"\0";
