//! Fluentd's forward protocol, free of I/O.
//!
//! A connection carries msgpack values (or JSON texts) one after another. A message is an array whose second
//! element tells its mode:
//!
//! | mode | shape |
//! | --- | --- |
//! | Message | `[tag, time, record, options?]` |
//! | Forward | `[tag, [entry, …], options?]` |
//! | PackedForward | `[tag, entries as one string, options?]`, gzip or zstd if the option `compressed` says so |
//!
//! The option `chunk` asks for the reply `{"ack": chunk}`.

mod decoder;
mod decompress;
mod envelope;
#[cfg(test)]
mod fuzz;
pub mod handshake;
mod message;
mod scan;
#[cfg(test)]
mod tests;

pub use decoder::{Decoder, Frame};
pub use envelope::{Envelope, Reply};
pub use message::{Collector, Message};

pub const DEFAULT_PORT: u16 = 24224;
/// A UDP heartbeat, and the answer to it.
pub const HEARTBEAT: &[u8] = b"\0";

/// Why a connection cannot go on.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the data is not the forward protocol")]
    NotForward,
    #[error("the peer speaks TLS, and this port does not")]
    Tls,
    #[error("the data is not valid JSON: {0}")]
    Json(String),
    #[error("a message is larger than {0} bytes")]
    TooLarge(usize),
    #[error("a message decompresses to more than decompression_size_limit, {0} bytes")]
    DecompressedTooLarge(u64),
    #[error("a message is not valid {0}: {1}")]
    Decompress(String, String),
    #[error("a message is compressed as {0:?}, and only gzip and zstd are supported")]
    UnknownCompression(String),
}

impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        Self::new(std::io::ErrorKind::InvalidData, error)
    }
}
