//! Finds the event data in a request: decompresses the body, and reads the query string and forms.

use std::borrow::Cow;

use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::{BodyExt, Full};
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};
use hyper::http::request::Parts;

use super::error::HttpError;
use crate::event::Compression;

#[derive(Clone, Copy)]
pub enum ContentEncoding {
    Gzip,
    Deflate,
}

impl ContentEncoding {
    /// Senders put other values into `Content-Encoding` too, such as `utf-8`. Those mean no compression.
    pub fn of(head: &Parts) -> Option<Self> {
        match head.headers.get(CONTENT_ENCODING)?.as_bytes().to_ascii_lowercase().as_slice() {
            b"gzip" | b"x-gzip" => Some(Self::Gzip),
            b"deflate" => Some(Self::Deflate),
            _ => None,
        }
    }

    /// Returns `None` if the result is longer than `limit` bytes.
    pub fn decompress(self, compressed: &[u8], limit: u64) -> Result<Option<Bytes>, HttpError> {
        let result = match self {
            Self::Gzip => Compression::Gzip.decompress(compressed, limit),
            Self::Deflate => Compression::decompress_deflate(compressed, limit),
        };
        let invalid =
            |error| HttpError::bad_request(format_args!("the body cannot be decompressed: {error}")).closing();
        Ok(result.map_err(invalid)?.map(|mut block| std::mem::take(&mut *block).into()))
    }
}

/// The request parameters that this input reads, from the query string, from a form or as the whole body.
#[derive(Default)]
pub struct Payload {
    pub msgpack: Option<Bytes>,
    pub json: Option<Bytes>,
    pub ndjson: Option<Bytes>,
    pub time: Option<Bytes>,
    /// Whether `msgpack`, `json` or `ndjson` occurred twice, in which case the first value would be lost.
    has_duplicate: bool,
}

impl Payload {
    pub fn of_query(head: &Parts) -> Self {
        let mut payload = Self::default();
        payload.add_form(head.uri.query().unwrap_or_default().as_bytes());
        payload
    }

    pub fn has_events(&self) -> bool {
        self.msgpack.is_some() || self.json.is_some() || self.ndjson.is_some()
    }

    /// A body with an unknown `Content-Type` is ignored.
    pub fn add_body(&mut self, head: &Parts, body: Bytes) -> Result<(), HttpError> {
        let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let is = |name: &str| content_type.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name));
        if is("application/json") || is("application/csp-report") {
            self.json = Some(body);
        } else if is("application/msgpack") {
            self.msgpack = Some(body);
        } else if is("application/x-ndjson") {
            self.ndjson = Some(body);
        } else if is("application/x-www-form-urlencoded") {
            self.add_form(&body);
        } else if is("multipart/form-data") {
            // The whole body is in memory, so the future is ready at the first poll.
            let added =
                self.add_parts(content_type, body).now_or_never().unwrap_or(Err(multer::Error::IncompleteStream));
            added.map_err(|error| HttpError::bad_request(format_args!("the multipart form is invalid: {error}")))?;
        }
        if self.has_duplicate {
            return Err(HttpError::bad_request("a request may have `json`, `ndjson` or `msgpack` only once"));
        }
        Ok(())
    }

    fn add_form(&mut self, form: &[u8]) {
        for (name, value) in form_fields(form) {
            if let Some(slot) = self.slot(&name) {
                *slot = Some(unescaped(value).into_owned().into());
            }
        }
    }

    async fn add_parts(&mut self, content_type: &str, body: Bytes) -> multer::Result<()> {
        let boundary = multer::parse_boundary(content_type)?;
        let mut parts = multer::Multipart::new(Full::new(body).into_data_stream(), boundary);
        while let Some(part) = parts.next_field().await? {
            if let Some(slot) = self.slot(part.name().unwrap_or_default().as_bytes()) {
                *slot = Some(part.bytes().await?);
            }
        }
        Ok(())
    }

    fn slot(&mut self, name: &[u8]) -> Option<&mut Option<Bytes>> {
        let slot = match name {
            b"msgpack" => &mut self.msgpack,
            b"json" => &mut self.json,
            b"ndjson" => &mut self.ndjson,
            b"time" => return Some(&mut self.time),
            _ => return None,
        };
        self.has_duplicate |= slot.is_some();
        Some(slot)
    }
}

/// The fields of a form or query string, with their values still escaped. The crate `form_urlencoded` yields only
/// UTF-8, and so would corrupt MessagePack.
pub fn form_fields(form: &[u8]) -> impl Iterator<Item = (Cow<'_, [u8]>, &[u8])> {
    form.split(|&byte| byte == b'&').filter(|field| !field.is_empty()).map(|field| {
        let equals = memchr::memchr(b'=', field).unwrap_or(field.len());
        (unescaped(&field[..equals]), field.get(equals + 1..).unwrap_or_default())
    })
}

pub fn unescaped(escaped: &[u8]) -> Cow<'_, [u8]> {
    if !escaped.contains(&b'+') {
        return percent_encoding::percent_decode(escaped).into();
    }
    let spaced: Vec<u8> = escaped.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    percent_encoding::percent_decode(&spaced).collect()
}
