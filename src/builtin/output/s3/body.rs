//! Compresses a chunk into the body of one `PutObject`, whose length and checksums must be known before it is sent.
//!
//! A multipart upload would need neither, but it needs more permissions than the gem does: `kms:Decrypt` in a bucket
//! that is encrypted with KMS, which the writer cannot know of, and `s3:AbortMultipartUpload`.

use std::io::{self, BufWriter, Write};
use std::sync::{Arc, Weak};

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::Md5;
use sha2::{Digest, Sha256};

use crate::metrics::warn_throttled;
use crate::net::bucket::Payload;
use crate::net::http::client::StreamedBody;
use crate::plugin::{Chunk, ChunkReadError, Compression, Effort};
use crate::resources::{Spool, Spooler};

const MAX_IN_MEMORY: usize = 5 << 20;
const WRITE_SIZE: usize = 64 << 10;

/// A bucket with Object Lock refuses an upload that has no checksum.
#[derive(Clone, Copy, PartialEq)]
pub enum Checksum {
    None,
    /// The only one that every S3-compatible store knows.
    Md5,
    Sha256,
}

#[derive(Clone)]
pub struct Encoder {
    pub compression: Compression,
    pub checksum: Checksum,
    pub spooler: Spooler,
}

pub struct Body {
    pub payload: Payload,
    /// The name and the value of a header.
    pub checksum: Option<(&'static str, String)>,
}

enum Storage {
    Memory(Vec<u8>),
    Spool(Spool),
    /// The body is made again from the chunk while it is sent, so a full disk can still be emptied.
    Nowhere,
}

struct BodyWriter<'a> {
    encoder: &'a Encoder,
    /// Dead once nobody waits for the body.
    caller: Weak<()>,
    storage: Storage,
    length: u64,
    sha256: Sha256,
    md5: Option<Md5>,
}

impl Encoder {
    pub async fn body(&self, chunk: &Chunk) -> Result<Body, ChunkReadError> {
        let waiting = Arc::new(());
        let caller = Arc::downgrade(&waiting);
        let encoder = self.clone();
        chunk.read_with(move |chunk| encoder.encode(chunk, caller)).await
    }

    fn encode(&self, chunk: &Chunk, caller: Weak<()>) -> io::Result<Body> {
        let md5 = (self.checksum == Checksum::Md5).then(Md5::new);
        let storage = Storage::Memory(Vec::new());
        let writer = BodyWriter { encoder: self, caller, storage, length: 0, sha256: Sha256::new(), md5 };
        let mut writer = BufWriter::with_capacity(WRITE_SIZE, writer);
        compress(chunk, self.compression, &mut writer)?;
        let BodyWriter { storage, length, sha256, md5, .. } =
            writer.into_inner().map_err(|error| error.into_error())?;

        let mut payload = Payload { bytes: Default::default(), stream: None, sha256: sha256.finalize().into() };
        match storage {
            // Only a stream has a `Content-Length` if it is empty, and S3 requires one.
            Storage::Memory(bytes) if length > 0 => payload.bytes = bytes.into(),
            Storage::Spool(spool) => {
                let spool = Arc::new(spool);
                let write = move |out: &mut dyn Write| io::copy(&mut spool.reader(0..length), out).map(drop);
                payload.stream = Some(StreamedBody { length, write: Arc::new(write) });
            }
            Storage::Memory(_) | Storage::Nowhere => {
                let chunk = chunk.clone();
                let compression = self.compression;
                let write = move |out: &mut dyn Write| compress(&chunk, compression, out);
                payload.stream = Some(StreamedBody { length, write: Arc::new(write) });
            }
        }
        let checksum = match self.checksum {
            Checksum::Sha256 => Some(("x-amz-checksum-sha256", BASE64_STANDARD.encode(payload.sha256))),
            _ => md5.map(|md5| ("content-md5", BASE64_STANDARD.encode(md5.finalize()))),
        };
        Ok(Body { payload, checksum })
    }
}

/// Gives the same bytes each time.
fn compress(chunk: &Chunk, compression: Compression, out: &mut dyn Write) -> io::Result<()> {
    compression.write_member(Effort::Usual, out, |out| io::copy(&mut chunk.reader(), out).map(drop))
}

impl BodyWriter<'_> {
    fn keep(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.storage {
            Storage::Memory(kept) if kept.len() + bytes.len() <= MAX_IN_MEMORY => kept.extend_from_slice(bytes),
            // The chunk is as quick to read as a copy of it.
            Storage::Memory(_) if self.encoder.compression == Compression::Text => self.storage = Storage::Nowhere,
            Storage::Memory(kept) => {
                let mut spool = self.encoder.spooler.create()?;
                spool.append(kept)?;
                spool.append(bytes)?;
                self.storage = Storage::Spool(spool);
            }
            Storage::Spool(spool) => spool.append(bytes)?,
            Storage::Nowhere => {}
        }
        Ok(())
    }
}

impl Write for BodyWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.caller.strong_count() == 0 {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        self.length += bytes.len() as u64;
        self.sha256.update(bytes);
        if let Some(md5) = &mut self.md5 {
            md5.update(bytes);
        }
        if let Err(error) = self.keep(bytes) {
            warn_throttled!(error.kind(); "cannot spool a large object, so it is compressed twice: {error}");
            self.storage = Storage::Nowhere;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
