//! A compressed generation, read as if it were the file that it was made from.

use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;
use std::sync::Arc;

use flate2::read::MultiGzDecoder;
use parking_lot::Mutex;

use crate::disk::{File, Reader, Stat};
use crate::metrics::warn_throttled;

/// The most that is held while passing over the text before an offset.
const SKIP_STEP: u64 = 256 << 10;

/// Reading is cheap as long as no read starts before the one before it.
pub struct Gunzipped {
    file: Arc<dyn File>,
    path: PathBuf,
    cursor: Mutex<Option<Cursor>>,
}

struct Cursor {
    decoder: MultiGzDecoder<Reader>,
    /// The text from `origin` up to where the decoder stands.
    text: Vec<u8>,
    origin: u64,
    has_ended: bool,
    is_damaged: bool,
}

impl Gunzipped {
    pub fn new(file: Arc<dyn File>, path: PathBuf) -> Self {
        Self { file, path, cursor: Mutex::default() }
    }

    fn rewound(&self) -> Cursor {
        let decoder = MultiGzDecoder::new(Reader::new(Arc::clone(&self.file), 0));
        Cursor { decoder, text: Vec::new(), origin: 0, has_ended: false, is_damaged: false }
    }
}

impl File for Gunzipped {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut slot = self.cursor.lock();
        // After an error the slot stays empty, and the next read starts over.
        let mut cursor = slot.take().filter(|cursor| cursor.origin <= offset).unwrap_or_else(|| self.rewound());
        loop {
            let passed = (offset - cursor.origin).min(cursor.text.len() as u64);
            cursor.text.drain(..passed as usize);
            cursor.origin += passed;
            let missing = (offset + buffer.len() as u64).saturating_sub(cursor.origin + cursor.text.len() as u64);
            if missing == 0 || cursor.has_ended {
                break;
            }
            cursor.has_ended = match (&mut cursor.decoder).take(missing.min(SKIP_STEP)).read_to_end(&mut cursor.text) {
                Ok(count) => count == 0,
                Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::UnexpectedEof) => {
                    warn_throttled!(self.path; "the rest of {} is damaged: {error}", self.path.display());
                    cursor.is_damaged = true;
                    true
                }
                Err(error) => return Err(error),
            };
        }
        let count = cursor.text.as_slice().read(buffer);
        *slot = Some(cursor);
        count
    }

    fn is_cut_short(&self) -> bool {
        self.cursor.lock().as_ref().is_some_and(|cursor| cursor.is_damaged)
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
