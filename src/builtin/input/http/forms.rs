//! Reads the fields of query strings, URL-encoded forms and multipart forms as streams.

use std::borrow::Cow;
use std::convert::Infallible;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use parking_lot::Mutex;

use super::error::{DecodeError, HttpError};
use super::window::{Allowance, CHUNK_SIZE, Window};

/// How much of a field `scan_form` shows.
pub const FIELD_START: usize = 1 << 10;
/// The size limit for the headers of a part, and for the text before the first part.
const MAX_PART_HEADERS: usize = 1 << 20;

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

/// Passes on each field's name, the start of its escaped value, and where in the form the whole value is.
pub fn scan_form(mut form: Window<'_>, mut take: impl FnMut(&[u8], &[u8], Range<usize>)) -> Result<(), DecodeError> {
    let mut start = 0;
    let mut field = Vec::new();
    while !form.fill(1)?.is_empty() {
        let mut end = start;
        field.clear();
        while let bytes @ [_, ..] = form.fill(1)? {
            let separator = memchr::memchr(b'&', bytes);
            let length = separator.unwrap_or(bytes.len());
            field.extend_from_slice(&bytes[..length.min(FIELD_START - field.len())]);
            end += length;
            form.consume(length);
            if separator.is_some() {
                form.consume(1);
                break;
            }
        }
        if let Some((name, value)) = form_fields(&field).next() {
            take(&name, value, start + field.len() - value.len()..end);
        }
        start = end + 1;
    }
    Ok(())
}

/// The unescaped value that `scan_form` has found at `range`.
pub fn form_value(mut form: Window<'_>, range: Range<usize>, allowance: Allowance) -> Result<Window<'_>, DecodeError> {
    const ESCAPE_LENGTH: usize = 3;
    form.skip(range.start)?;
    let mut left = range.len();
    Ok(Window::new(allowance, move |out| {
        let bytes = form.fill(ESCAPE_LENGTH)?;
        let mut length = bytes.len().min(left).min(CHUNK_SIZE);
        if (ESCAPE_LENGTH..left).contains(&length) {
            // An escape must not be cut.
            let last_two = length - 2;
            length = memchr::memchr(b'%', &bytes[last_two..length]).map_or(length, |at| last_two + at);
        }
        out.extend_from_slice(&unescaped(&bytes[..length]));
        form.consume(length);
        left -= length;
        Ok(left > 0 && length > 0)
    }))
}

/// A multipart form. multer buffers all that its stream has ready, so it gets a chunk only when it waits for one.
pub struct Multipart<'a> {
    parts: multer::Multipart<'static>,
    part: Option<multer::Field<'static>>,
    feeder: Feeder<'a>,
}

struct Feeder<'a> {
    form: Window<'a>,
    /// What the stream returns when it is polled next.
    next: Arc<Mutex<Poll<Option<Bytes>>>>,
    /// A line end, two dashes and the boundary.
    delimiter: Vec<u8>,
    /// The last bytes that the stream has returned, enough for the delimiter and a line end.
    last_bytes: Vec<u8>,
    has_ended: bool,
}

impl<'a> Multipart<'a> {
    pub fn new(form: Window<'a>, content_type: &str) -> Result<Self, DecodeError> {
        let boundary = multer::parse_boundary(content_type).map_err(invalid_form)?;
        let next = Arc::new(Mutex::new(Poll::Pending));
        let feeder = Feeder {
            form,
            next: Arc::clone(&next),
            delimiter: format!("\r\n--{boundary}").into(),
            last_bytes: Vec::new(),
            has_ended: false,
        };
        let stream = futures_util::stream::poll_fn(move |_| {
            std::mem::replace(&mut *next.lock(), Poll::Pending).map(|chunk| chunk.map(Ok::<_, Infallible>))
        });
        Ok(Self { parts: multer::Multipart::new(stream, boundary), part: None, feeder })
    }

    /// Moves to the next part, and returns its name.
    pub fn next_part(&mut self) -> Result<Option<&str>, DecodeError> {
        while self.next_chunk()?.is_some() {}
        self.part = self.feeder.drive(self.parts.next_field())?.or_else(|error| match error {
            // Some clients leave out the two dashes that close the last boundary. Every part is complete all the same.
            multer::Error::IncompleteStream if self.feeder.ends_with_boundary() => Ok(None),
            error => Err(invalid_form(error)),
        })?;
        Ok(self.part.as_ref().map(|part| part.name().unwrap_or_default()))
    }

    /// The next bytes of the current part.
    pub fn next_chunk(&mut self) -> Result<Option<Bytes>, DecodeError> {
        let Some(part) = &mut self.part else { return Ok(None) };
        let chunk = self.feeder.drive(part.chunk())?.map_err(invalid_form)?;
        if chunk.is_none() {
            self.part = None;
        }
        Ok(chunk)
    }

    /// The contents of the part with this index.
    pub fn into_part(mut self, index: usize, allowance: Allowance) -> Result<Window<'a>, DecodeError> {
        for _ in 0..=index {
            self.next_part()?;
        }
        Ok(Window::new(allowance, move |out| {
            Ok(self.next_chunk()?.inspect(|chunk| out.extend_from_slice(chunk)).is_some())
        }))
    }

    /// Reads what follows the last part, so that the whole body has been checked.
    pub fn finish(mut self) -> Result<(), DecodeError> {
        self.feeder.form.skip(usize::MAX)
    }
}

impl Feeder<'_> {
    fn ends_with_boundary(&self) -> bool {
        self.has_ended && self.last_bytes.trim_ascii_end().ends_with(&self.delimiter)
    }

    fn drive<T>(&mut self, step: impl Future<Output = T>) -> Result<T, DecodeError> {
        let mut step = pin!(step);
        for _ in 0..MAX_PART_HEADERS / CHUNK_SIZE {
            if let Poll::Ready(outcome) = step.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                return Ok(outcome);
            }
            let length = self.form.fill(CHUNK_SIZE)?.len().min(CHUNK_SIZE);
            let chunk = Bytes::copy_from_slice(&self.form.take(length));
            self.has_ended = length == 0;
            let kept = self.delimiter.len() + 2;
            self.last_bytes.extend_from_slice(&chunk[length.saturating_sub(kept)..]);
            self.last_bytes.drain(..self.last_bytes.len().saturating_sub(kept));
            *self.next.lock() = Poll::Ready((length > 0).then_some(chunk));
        }
        Err(invalid_form("the headers of a part do not end"))
    }
}

fn invalid_form(error: impl std::fmt::Display) -> DecodeError {
    HttpError::bad_request(format_args!("the multipart form is invalid: {error}")).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_form_gives_the_same_fields_wherever_it_is_cut() {
        let allowance = Allowance { work: usize::MAX, item: usize::MAX, is_oversize: false };
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let form = Vec::from_iter((0..random.usize(..60)).map(|_| *random.choice(b"%%%4411a+=&").unwrap()));
            let step = random.usize(1..9);
            let open = || {
                let mut parts = form.chunks(step);
                Window::new(allowance, move |out| Ok(parts.next().inspect(|part| out.extend(*part)).is_some()))
            };
            let mut found = Vec::new();
            let scanned = scan_form(open(), |name, _, range| {
                let mut value = form_value(open(), range, allowance).ok().unwrap();
                found.push((name.to_vec(), value.fill(usize::MAX).ok().unwrap().to_vec()));
            });
            assert!(scanned.is_ok());
            let expected = form_fields(&form).map(|(name, value)| (name.to_vec(), unescaped(value).to_vec()));
            assert_eq!(found, Vec::from_iter(expected));
        }
    }
}
