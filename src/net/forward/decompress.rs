//! Decompresses the entries of a CompressedPackedForward message.

use super::error::Error;
use crate::event::{Block, Compression};
use crate::metrics::excerpt;

/// `format` is the value of the message's option `compressed`.
pub fn decompress(format: &[u8], compressed: &[u8], limit: u64) -> Result<Block, Error> {
    let compression = match format {
        b"gzip" | b"zstd" if compressed.is_empty() => return Ok(Block::default()),
        b"gzip" => Compression::Gzip,
        b"zstd" => Compression::Zstd,
        _ => return Err(Error::UnknownCompression(excerpt(format))),
    };
    let entries = compression.decompress(compressed, limit);
    entries
        .map_err(|error| Error::Decompress(excerpt(format), error.to_string()))?
        .ok_or(Error::DecompressedTooLarge(limit))
}
