//! Makes the one event of an export request.

use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};

use crate::builtin::input::http::body::Body;
use crate::builtin::input::http::error::{DecodeError, HttpError};
use crate::builtin::input::http::intake::{Decode, ReceivedRequest};
use crate::builtin::input::http::pieces::{Amendment, PieceWriter, RequestEvents};
use crate::builtin::input::http::storage::Storage;
use crate::builtin::input::http::window::Allowance;
use crate::config::Size;
use crate::event::{EventTime, Text, encode};
use crate::net::otlp::{self, Encoding, Signal};

/// At least the size of an event without its message.
const EVENT_OVERHEAD: usize = 64;

pub fn encoding_of(head: &Parts) -> Option<Encoding> {
    Encoding::of_content_type(head.headers.get(CONTENT_TYPE)?.as_bytes())
}

/// What the body holds. Fails if the head is not that of an export request.
pub fn content_of(head: &Parts) -> Result<(Signal, Encoding), HttpError> {
    let refuse = |status, reason: &str| Err(HttpError::new(status, reason).closing());
    let Some(signal) = Signal::of_path(head.uri.path().trim_end_matches('/')) else {
        return refuse(StatusCode::NOT_FOUND, "the path must be /v1/logs, /v1/metrics or /v1/traces");
    };
    if head.method != Method::POST {
        return refuse(StatusCode::METHOD_NOT_ALLOWED, "the method must be POST");
    }
    let Some(encoding) = encoding_of(head) else {
        let reason = "`Content-Type` must be application/x-protobuf or application/json";
        return refuse(StatusCode::UNSUPPORTED_MEDIA_TYPE, reason);
    };
    let compression = head.headers.get(CONTENT_ENCODING).map(|name| name.as_bytes().to_ascii_lowercase());
    match compression.as_deref() {
        None | Some(b"" | b"identity" | b"gzip" | b"x-gzip" | b"deflate") => Ok((signal, encoding)),
        Some(_) => refuse(StatusCode::BAD_REQUEST, "`Content-Encoding` must be gzip or deflate"),
    }
}

pub struct OtlpDecoder;

impl Decode for OtlpDecoder {
    fn fork(&self) -> Option<Box<dyn Decode>> {
        Some(Box::new(Self))
    }

    fn decode(
        &mut self,
        ReceivedRequest { tag, head, body, .. }: &ReceivedRequest<'_>,
        storage: &Storage,
        allowance: Allowance,
    ) -> Result<RequestEvents, DecodeError> {
        let (signal, encoding) = content_of(head)?;
        let message = read_message(signal, encoding, body, allowance);
        if matches!(message, Err(DecodeError::NeedsMemory)) && !allowance.is_oversize {
            check_length(body, storage.account.budget.largest_event(), allowance)?;
        }
        let message = message?;
        let now = EventTime::now();
        let mut events = PieceWriter::new((*tag).clone(), now, Amendment::default(), storage, allowance, usize::MAX);
        events.reserve(message.len() + EVENT_OVERHEAD);
        events.begin_item(message.len() + EVENT_OVERHEAD)?;
        events.parsed.entries.push(now, |out| {
            encode::map_header(out, 2);
            ["type", signal.record_type(), "message"].into_iter().for_each(|text| encode::str(out, text));
            encode::text(out, Text::new(&message));
        });
        events.finish()
    }
}

fn read_message(signal: Signal, encoding: Encoding, body: &Body, allowance: Allowance) -> Result<Vec<u8>, DecodeError> {
    let mut window = body.open(allowance);
    let mut message = Vec::new();
    let limit = allowance.item.min(allowance.work);
    match otlp::to_record_message(signal, encoding, window.fill(usize::MAX)?, limit, &mut message) {
        Ok(()) => Ok(message),
        Err(otlp::Error::TooLarge) if limit < allowance.item => Err(DecodeError::NeedsTime),
        Err(otlp::Error::TooLarge) => Err(DecodeError::NeedsMemory),
        Err(error) => Err(HttpError::bad_request(error).into()),
    }
}

/// Measures the body without keeping it, so that a decompression bomb takes neither memory nor the oversize permit.
fn check_length(body: &Body, limit: usize, allowance: Allowance) -> Result<(), DecodeError> {
    let mut window = body.open(allowance);
    window.skip(limit)?;
    if window.fill(1)?.is_empty() {
        return Ok(());
    }
    let reason = format!("the request is over the size limit of one event ({})", Size(limit as u64));
    Err(HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, reason).into())
}
