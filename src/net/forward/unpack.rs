//! Unpacks the entries of a compressed message. One that is over the limit takes little memory to find out.

use std::io::{self, Read};

use flate2::bufread::MultiGzDecoder;

use super::Error;
use crate::event::Block;
use crate::metrics::excerpt;

/// What unpacks to more is measured first, and unpacked a second time if it is within the limit.
const UNMEASURED_BYTES: u64 = 16 << 20;
/// A zstd frame declares the memory that its decoder needs. 8 MiB serves every level up to 19.
const ZSTD_WINDOW_LOG: u32 = 23;

pub fn unpack(compression: &[u8], packed: &[u8], limit: u64) -> Result<Block, Error> {
    let unpacked = match compression {
        b"gzip" | b"zstd" if packed.is_empty() => Ok(Some(Block::default())),
        b"gzip" => read_within(|| Ok(MultiGzDecoder::new(packed)), packed.len(), limit),
        b"zstd" => read_within(|| zstd_decoder(packed), packed.len(), limit),
        _ => return Err(Error::UnknownCompression(excerpt(compression))),
    };
    let unpacked = unpacked.map_err(|error| Error::Unpack(excerpt(compression), error.to_string()))?;
    unpacked.ok_or(Error::UnpacksTooLarge(limit))
}

fn zstd_decoder(packed: &[u8]) -> io::Result<impl Read> {
    let mut decoder = zstd::Decoder::with_buffer(packed)?;
    decoder.window_log_max(ZSTD_WINDOW_LOG)?;
    Ok(decoder)
}

/// `None` if there is more than `limit`.
fn read_within<R: Read>(open: impl Fn() -> io::Result<R>, packed: usize, limit: u64) -> io::Result<Option<Block>> {
    let mut reader = open()?.take(limit.saturating_add(1));
    let mut unpacked = Block::with_capacity(packed.saturating_mul(4).min(1 << 20));
    let kept = reader.by_ref().take(UNMEASURED_BYTES).read_to_end(&mut unpacked)? as u64;
    let length = kept + io::copy(&mut reader, &mut io::sink())?;
    if length > limit {
        return Ok(None);
    }
    if length > kept {
        unpacked = Block::with_capacity(length as usize);
        open()?.read_to_end(&mut unpacked)?;
    }
    Ok(Some(unpacked))
}
