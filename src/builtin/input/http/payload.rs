//! Finds the event data in a request: in the query string, in a form or as the whole body.

use std::ops::Range;

use hyper::header::CONTENT_TYPE;
use hyper::http::request::Parts;

use super::body::Body;
use super::error::{DecodeError, HttpError};
use super::forms::{self, FIELD_START, Multipart};
use super::window::{Allowance, Window};

/// The built-in formats. If a request has several, the first of them is read.
#[derive(Clone, Copy)]
pub enum DataFormat {
    Msgpack,
    Json,
    Ndjson,
}

impl DataFormat {
    const ALL: [Self; 3] = [Self::Msgpack, Self::Json, Self::Ndjson];

    fn of_parameter(name: &[u8]) -> Option<Self> {
        match name {
            b"msgpack" => Some(Self::Msgpack),
            b"json" => Some(Self::Json),
            b"ndjson" => Some(Self::Ndjson),
            _ => None,
        }
    }
}

enum Place {
    Query(Vec<u8>),
    Body,
    FormValue(Range<usize>),
    /// The index of a part of a multipart form.
    Part(usize),
}

/// The request parameters that this input reads. A form is read twice, since its `time` may follow its events.
#[derive(Default)]
pub struct Payload {
    /// Indexed by `DataFormat`.
    places: [Option<Place>; DataFormat::ALL.len()],
    pub time: Option<Vec<u8>>,
    /// Whether `msgpack`, `json` or `ndjson` occurred twice, in which case the first value would be lost.
    has_duplicate: bool,
}

impl Payload {
    pub fn of_query(head: &Parts) -> Self {
        let mut payload = Self::default();
        for (name, value) in forms::form_fields(head.uri.query().unwrap_or_default().as_bytes()) {
            payload.add_field(&name, value, || Place::Query(forms::unescaped(value).into()));
        }
        payload
    }

    pub fn has_events(&self) -> bool {
        self.places.iter().any(Option::is_some)
    }

    /// A body with an unknown `Content-Type` is ignored.
    pub fn add_body(&mut self, head: &Parts, body: &Body, allowance: Allowance) -> Result<(), DecodeError> {
        let content_type = content_type(head);
        let is = |name: &str| content_type.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name));
        if is("application/json") || is("application/csp-report") {
            self.places[DataFormat::Json as usize] = Some(Place::Body);
        } else if is("application/msgpack") {
            self.places[DataFormat::Msgpack as usize] = Some(Place::Body);
        } else if is("application/x-ndjson") {
            self.places[DataFormat::Ndjson as usize] = Some(Place::Body);
        } else if is("application/x-www-form-urlencoded") {
            let add = |name: &[u8], value: &[u8], range| self.add_field(name, value, || Place::FormValue(range));
            forms::scan_form(body.open(allowance), add)?;
        } else if is("multipart/form-data") {
            self.add_parts(Multipart::new(body.open(allowance), content_type)?)?;
        }
        if self.has_duplicate {
            return Err(HttpError::bad_request("a request may have `json`, `ndjson` or `msgpack` only once").into());
        }
        Ok(())
    }

    /// Reads the event data.
    pub fn open<'a>(
        &'a self,
        head: &Parts,
        body: &'a Body,
        allowance: Allowance,
    ) -> Result<(DataFormat, Window<'a>), DecodeError> {
        let found =
            DataFormat::ALL.into_iter().zip(&self.places).find_map(|(format, place)| Some(format).zip(place.as_ref()));
        let missing = || HttpError::bad_request("'json', 'ndjson' or 'msgpack' parameter is required");
        let (format, place) = found.ok_or_else(missing)?;
        let window = match place {
            Place::Query(value) => body.check(allowance).map(|()| Window::whole(value))?,
            Place::Body => body.open(allowance),
            Place::FormValue(range) => forms::form_value(body.open(allowance), range.clone(), allowance)?,
            Place::Part(index) => {
                Multipart::new(body.open(allowance), content_type(head))?.into_part(*index, allowance)?
            }
        };
        Ok((format, window))
    }

    fn add_field(&mut self, name: &[u8], escaped: &[u8], place: impl FnOnce() -> Place) {
        if name == b"time" {
            self.time = Some(forms::unescaped(escaped).into());
        } else if let Some(format) = DataFormat::of_parameter(name) {
            self.has_duplicate |= self.places[format as usize].replace(place()).is_some();
        }
    }

    fn add_parts(&mut self, mut parts: Multipart<'_>) -> Result<(), DecodeError> {
        let mut index = 0;
        while let Some(name) = parts.next_part()? {
            if name == "time" {
                let time = self.time.insert(Vec::new());
                while let Some(chunk) = parts.next_chunk()? {
                    time.extend(chunk.iter().take(FIELD_START - time.len()));
                }
            } else {
                self.add_field(name.as_bytes(), b"", || Place::Part(index));
            }
            index += 1;
        }
        parts.finish()
    }
}

fn content_type(head: &Parts) -> &str {
    head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default()
}
