//! A compressed generation, read as if it were the file that it was made from.

use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;
use std::sync::Arc;

use liblzma::stream::{CONCATENATED, Stream};
use parking_lot::Mutex;

use crate::builtin::input::tail::positions::WINDOW;
use crate::disk::{File, Reader, Stat};
use crate::metrics::warn_throttled;

/// The most bytes that are kept in memory while skipping the text before an offset.
const SKIP_STEP: u64 = 256 << 10;
/// Twice what `xz -9` needs.
const XZ_MEMORY: u64 = 130 << 20;
/// This many bytes at the start of a file identify its compression.
pub const MAGIC_LENGTH: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    /// Includes the older `.lzma` format.
    Xz,
    Zstd,
    Bzip2,
    /// lz4, zip or `compress`.
    Unsupported,
}

impl Compression {
    /// `None` for a file that starts with these bytes and is not compressed.
    pub fn of(start: &[u8]) -> Option<Self> {
        Some(match start {
            [0x1f, 0x8b, ..] => Self::Gzip,
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] | [0x5d, 0, 0, 0 | 0x80, ..] => Self::Xz,
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            [b'B', b'Z', b'h', b'1'..=b'9', rest @ ..]
                if rest.starts_with(b"1AY&SY") || rest.starts_with(b"\x17rE8P") =>
            {
                Self::Bzip2
            }
            [0x04, 0x22, 0x4d, 0x18, ..] | [b'P', b'K', 3, 4, ..] | [0x1f, 0x9d, ..] => Self::Unsupported,
            _ => return None,
        })
    }

    pub fn of_file(file: &dyn File) -> io::Result<Option<Self>> {
        let mut start = [0; MAGIC_LENGTH];
        let length = file.read_at(&mut start, 0)?;
        Ok(Self::of(&start[..length]))
    }
}

/// A decompressed view of a file. Reading is cheap as long as the offsets of successive reads never decrease. A
/// read of no bytes frees the text before its offset.
pub struct Decompressed {
    file: Arc<dyn File>,
    format: Compression,
    path: PathBuf,
    state: Mutex<Option<DecoderState>>,
}

struct DecoderState {
    /// `None` once the text has ended.
    decoder: Option<Box<dyn Read + Send>>,
    /// The text from the offset `origin` up to the decoder's position.
    text: Vec<u8>,
    origin: u64,
    is_damaged: bool,
}

/// Wraps the errors of the disk in `DiskError`, so that any other error is known to come from damaged data.
struct DiskReader(Reader);

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct DiskError(io::Error);

impl Read for DiskReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| io::Error::other(DiskError(error)))
    }
}

impl Decompressed {
    pub fn new(file: Arc<dyn File>, format: Compression, path: PathBuf) -> Self {
        Self { file, format, path, state: Mutex::default() }
    }

    fn start_decoder(&self) -> io::Result<DecoderState> {
        let source = DiskReader(Reader::new(Arc::clone(&self.file), 0));
        let decoder: Box<dyn Read + Send> = match self.format {
            Compression::Gzip => Box::new(flate2::read::MultiGzDecoder::new(source)),
            Compression::Xz => Box::new(liblzma::read::XzDecoder::new_stream(
                source,
                Stream::new_auto_decoder(XZ_MEMORY, CONCATENATED)?,
            )),
            Compression::Zstd => Box::new(zstd::Decoder::new(source)?),
            Compression::Bzip2 => Box::new(bzip2::read::MultiBzDecoder::new(source)),
            Compression::Unsupported => return Err(io::Error::new(ErrorKind::Unsupported, SUPPORTED)),
        };
        Ok(DecoderState { decoder: Some(decoder), text: Vec::new(), origin: 0, is_damaged: false })
    }
}

pub const SUPPORTED: &str = "only gzip, xz, zstd and bzip2 can be decompressed";

impl File for Decompressed {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut slot = self.state.lock();
        // After an error the slot stays empty, and the next read starts over.
        let mut state = slot.take().filter(|state| state.origin <= offset).map_or_else(|| self.start_decoder(), Ok)?;
        loop {
            let passed = (offset - state.origin).min(state.text.len() as u64);
            state.text.drain(..passed as usize);
            state.origin += passed;
            let missing = (offset + buffer.len() as u64).saturating_sub(state.origin + state.text.len() as u64);
            let Some(decoder) = state.decoder.as_mut().filter(|_| missing > 0) else { break };
            match decoder.take(missing.min(SKIP_STEP)).read_to_end(&mut state.text).map_err(io::Error::downcast) {
                Ok(0) => state.decoder = None,
                Ok(_) => {}
                Err(Ok(DiskError(error))) => return Err(error),
                Err(Err(error)) => {
                    warn_throttled!(self.path; "the rest of {} is damaged: {error}", self.path.display());
                    state.is_damaged = true;
                    state.decoder = None;
                }
            }
        }
        let count = state.text.as_slice().read(buffer);
        if buffer.is_empty() {
            state.text.shrink_to_fit();
        }
        // A decoder takes megabytes, so it is dropped after a read of only the head: the next read may come much later.
        *slot = Some(state).filter(|state| offset > 0 || buffer.len() > WINDOW || state.decoder.is_none());
        count
    }

    fn is_cut_short(&self) -> bool {
        self.state.lock().as_ref().is_some_and(|state| state.is_damaged)
    }

    fn stat(&self) -> io::Result<Stat> {
        self.file.stat()
    }

    fn write_at(&self, _: &[u8], _: u64) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn set_length(&self, _: u64) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn sync(&self) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn try_lock(&self) -> io::Result<bool> {
        Err(ErrorKind::Unsupported.into())
    }

    fn copy_owner_and_mode(&self, _: &Stat) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }
}
