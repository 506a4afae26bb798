//! Receives the body of a request into memory or a spool, and reads it back, decompressed, as often as needed.

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body as _, Incoming};
use hyper::header::CONTENT_ENCODING;
use hyper::http::request::Parts;
use tokio::sync::OwnedSemaphorePermit;

use super::error::{DecodeError, HttpError};
use super::storage::{MAX_IN_MEMORY, Storage};
use super::window::{Allowance, CHUNK_SIZE, Window};
use crate::config::Size;
use crate::event::Compression;
use crate::resources::{MemoryShare, Spool};

/// A body of up to this size stays in memory even if memory is scarce.
pub const SMALL_BODY: usize = 16 << 10;
/// The size of the writes to a spool, unless memory is scarce.
const WRITE_SIZE: usize = 256 << 10;
/// How much logs usually grow when they are decompressed.
const USUAL_RATIO: usize = 8;

#[derive(Clone, Copy)]
enum ContentEncoding {
    Gzip,
    Deflate,
}

impl ContentEncoding {
    /// Senders put other values into `Content-Encoding` too, such as `utf-8`. Those mean no compression.
    fn of(head: &Parts) -> Option<Self> {
        match head.headers.get(CONTENT_ENCODING)?.as_bytes().to_ascii_lowercase().as_slice() {
            b"gzip" | b"x-gzip" => Some(Self::Gzip),
            b"deflate" => Some(Self::Deflate),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub struct BodyLimits {
    pub received: Size,
    pub decompressed: Size,
    /// The status for a body that is over `decompressed`.
    pub over_decompressed: StatusCode,
}

pub struct Body {
    /// The start of the body. `tail` has the rest.
    spool: Option<Arc<Spool>>,
    tail: Vec<u8>,
    encoding: Option<ContentEncoding>,
    limits: BodyLimits,
    _share: MemoryShare,
}

impl Body {
    /// A declared length over the limit fails at once, and no memory is reserved for a declared length. Also returns the
    /// oversize permit if the body needed a spool and got none.
    pub async fn receive(
        mut incoming: Incoming,
        head: &Parts,
        limits: BodyLimits,
        storage: &Arc<Storage>,
    ) -> Result<(Self, Option<OwnedSemaphorePermit>), HttpError> {
        let limit = limits.received;
        let is_large = incoming.size_hint().lower() > MAX_IN_MEMORY as u64;
        let mut share = storage.account.share();
        let mut spool = None;
        let mut permit = None;
        let mut tail = Vec::new();
        let mut length = 0;
        loop {
            if incoming.size_hint().lower().saturating_add(length) > limit.0 {
                let reason = format!("the body is over body_size_limit ({limit})");
                return Err(HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, reason).closing());
            }
            let Some(frame) = incoming.frame().await else { break };
            let broken = |_| HttpError::bad_request("the body is truncated, or its chunks are malformed").closing();
            if let Ok(data) = frame.map_err(broken)?.into_data() {
                length += data.len() as u64;
                if storage.account.should_spill() {
                    tail.reserve_exact(data.len());
                }
                tail.extend_from_slice(&data);
            }
            share.set(tail.capacity());
            let most = if is_large || spool.is_some() { WRITE_SIZE } else { MAX_IN_MEMORY };
            let is_too_much = tail.len() > most || (tail.len() > SMALL_BODY && storage.account.should_spill());
            if is_too_much && permit.is_none() {
                let is_written;
                (spool, tail, is_written) = storage.spill_in_background(spool, tail).await?;
                match is_written {
                    true => tail = Vec::new(),
                    false => permit = storage.oversize_permit().await,
                }
                share.set(tail.capacity());
            }
        }
        let body =
            Self { spool: spool.map(Arc::new), tail, encoding: ContentEncoding::of(head), limits, _share: share };
        Ok((body, permit))
    }

    #[cfg(test)]
    pub fn of(bytes: &[u8], storage: &Storage) -> Self {
        Self {
            spool: None,
            tail: bytes.into(),
            encoding: None,
            limits: BodyLimits { received: Size(0), decompressed: Size(0), over_decompressed: StatusCode::BAD_REQUEST },
            _share: storage.account.share(),
        }
    }

    pub fn is_spooled(&self) -> bool {
        self.spool.is_some()
    }

    /// The length after decompression, which can only be guessed.
    pub fn likely_length(&self) -> usize {
        let length = self.spool.as_ref().map_or(0, |spool| spool.length() as usize) + self.tail.len();
        if self.encoding.is_some() { length.saturating_mul(USUAL_RATIO) } else { length }
    }

    /// Reads the decompressed body from its start.
    pub fn open(&self, allowance: Allowance) -> Window<'_> {
        let stored: Box<dyn BufRead + Send> = match (&self.spool, self.encoding) {
            (None, None) => return Window::whole(&self.tail),
            (None, Some(_)) => Box::new(&self.tail[..]),
            (Some(spool), _) => Box::new(spool.reader(0..spool.length()).chain(&self.tail[..])),
        };
        let mut reader = match self.encoding {
            None => stored,
            Some(ContentEncoding::Gzip) => Compression::Gzip.reader(stored),
            Some(ContentEncoding::Deflate) => Compression::deflate_reader(stored),
        };
        let mut length = 0;
        Window::new(allowance, move |out| {
            let count = reader.by_ref().take(CHUNK_SIZE as u64).read_to_end(out).map_err(read_error)?;
            length += count;
            let limit = self.limits.decompressed;
            if self.encoding.is_some() && length as u64 > limit.0 {
                let reason = format!("the decompressed body is over decompression_size_limit ({limit})");
                return Err(HttpError::new(self.limits.over_decompressed, reason).closing().into());
            }
            if length > allowance.work { Err(DecodeError::NeedsTime) } else { Ok(count == CHUNK_SIZE) }
        })
    }

    /// Fails if the body cannot be decompressed, or is then too large.
    pub fn check(&self, allowance: Allowance) -> Result<(), DecodeError> {
        if self.encoding.is_some() { self.open(allowance).skip(usize::MAX) } else { Ok(()) }
    }
}

fn read_error(error: io::Error) -> HttpError {
    match error.raw_os_error() {
        Some(_) => HttpError::internal(format_args!("the spool cannot be read: {error}")),
        None => HttpError::bad_request(format_args!("the body cannot be decompressed: {error}")).closing(),
    }
}
