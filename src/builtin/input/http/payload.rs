//! Finds the events' bytes in a request: unpacks the body, and looks into the query and into forms.

use std::borrow::Cow;
use std::io;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};
use hyper::http::request::Parts;

use super::refusal::Refusal;
use crate::event::Compression;

#[derive(Clone, Copy)]
pub enum Packing {
    Gzip,
    Deflate,
}

impl Packing {
    /// Senders put all sorts of things into `Content-Encoding`, such as `utf-8`. Those count as no packing.
    pub fn of(head: &Parts) -> Option<Self> {
        match head.headers.get(CONTENT_ENCODING)?.as_bytes().to_ascii_lowercase().as_slice() {
            b"gzip" | b"x-gzip" => Some(Self::Gzip),
            b"deflate" => Some(Self::Deflate),
            _ => None,
        }
    }

    /// `None` as soon as more than `limit` bytes have come out.
    pub fn unpack(self, packed: &[u8], limit: u64) -> Result<Option<Bytes>, Refusal> {
        let read = match self {
            Self::Gzip => Compression::Gzip.decompress(packed, limit),
            Self::Deflate => Compression::decompress_deflate(packed, limit),
        };
        let broken = |error: io::Error| Refusal::bad(format_args!("the body cannot be unpacked: {error}")).closing();
        Ok(read.map_err(broken)?.map(|mut block| std::mem::take(&mut *block).into()))
    }
}

/// The parameters that mean something, whether they come in the query, in a form or as the whole body.
#[derive(Default)]
pub struct Payload {
    pub msgpack: Option<Bytes>,
    pub json: Option<Bytes>,
    pub ndjson: Option<Bytes>,
    pub time: Option<Bytes>,
    /// One of the first three came twice, and only the last would be read.
    has_repeat: bool,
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

    /// A body of any other type is passed over.
    pub fn add_body(&mut self, head: &Parts, body: Bytes) -> Result<(), Refusal> {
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
            // All of the body is there, so nothing is ever waited for.
            let added = pin!(self.add_parts(content_type, body)).poll(&mut Context::from_waker(Waker::noop()));
            let added = if let Poll::Ready(added) = added { added } else { Err(multer::Error::IncompleteStream) };
            added.map_err(|error| Refusal::bad(format_args!("the multipart form is broken: {error}")))?;
        }
        if self.has_repeat {
            return Err(Refusal::bad("a request may have `json`, `ndjson` or `msgpack` only once"));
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
        self.has_repeat |= slot.is_some();
        Some(slot)
    }
}

/// The names of a form or query, each with its value still escaped. `form_urlencoded` would spoil MessagePack, since
/// it yields only UTF-8.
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
