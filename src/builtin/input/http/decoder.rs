//! Decodes the events of one request, from the built-in formats or with the `<parse>` section's parser.
//!
//! If only some lines or items are invalid, the valid ones are accepted, and the others go to `@ERROR` or become dead
//! letters.

use std::borrow::Cow;

use super::error::{DecodeError, HttpError};
use super::intake::{Decode, ReceivedRequest};
use super::items::{self, BYTE_ORDER_MARK, JsonAs};
use super::payload::{DataFormat, Payload};
use super::pieces::{Amendment, PieceWriter, RequestEvents};
use super::storage::{MAX_IN_MEMORY, Storage};
use super::time_field::TimeField;
use super::window::{Allowance, Window};
use crate::config;
use crate::event::{EventTime, Number, Raw, Tag, Text, Value, json};
use crate::plugin::helpers::time::{TimeParser, invalid_time};
use crate::plugin::{ParseError, Parser, Setup};
use crate::text;

pub struct RequestDecoder {
    format: Format,
    /// Reads the `time` parameter.
    seconds: TimeParser,
    /// The size limit for the events of one request.
    size_limit: usize,
}

enum Format {
    BuiltIn(TimeField),
    /// A parser, and the format by which a large body can be split for it.
    Parser(Box<dyn Parser>, Option<DataFormat>),
}

impl Decode for RequestDecoder {
    fn fork(&self) -> Option<Box<dyn Decode>> {
        let format = match &self.format {
            Format::BuiltIn(field) => Format::BuiltIn(field.clone()),
            Format::Parser(parser, split_as) => Format::Parser(parser.fork()?, *split_as),
        };
        Some(Box::new(Self { format, seconds: self.seconds.clone(), size_limit: self.size_limit }))
    }

    fn decode(
        &mut self,
        request: &ReceivedRequest<'_>,
        storage: &Storage,
        allowance: Allowance,
    ) -> Result<RequestEvents, DecodeError> {
        let outcome = self.decode_as_read(request, storage, allowance);
        // A body that is corrupt or too large after decompression is refused as such, whatever was found in it first.
        match &outcome {
            Err(DecodeError::Refused(error)) if !error.closes_connection => request.body.check(allowance)?,
            Err(DecodeError::NeedsMemory) if !allowance.is_oversize => request.body.check(allowance)?,
            _ => {}
        }
        outcome
    }
}

impl RequestDecoder {
    pub fn new(setup: &Setup<'_>, size_limit: usize) -> Result<Self, config::Error> {
        let parse = setup.child_or_empty("parse");
        let parse = setup.section().reading(&parse);
        let format = match parse.type_param().map(|name| name.value.as_str()) {
            None | Some("in_http" | "default") => Format::BuiltIn(TimeField::read(parse)?),
            Some("json") => Format::Parser(setup.parser(None)?, Some(DataFormat::Json)),
            Some("msgpack") => Format::Parser(setup.parser(None)?, Some(DataFormat::Msgpack)),
            Some(_) => Format::Parser(setup.parser(None)?, None),
        };
        Ok(Self { format, seconds: TimeParser::for_seconds(), size_limit })
    }

    fn decode_as_read(
        &mut self,
        ReceivedRequest { tag, head, body, added }: &ReceivedRequest<'_>,
        storage: &Storage,
        allowance: Allowance,
    ) -> Result<RequestEvents, DecodeError> {
        let now = EventTime::now();
        let mut payload = Payload::of_query(head);
        if let Format::BuiltIn(_) = self.format {
            payload.add_body(head, body, allowance)?;
        }
        let time = payload.time.as_ref().map(|text| self.parse_time_parameter(text, now)).transpose()?;
        let amendment = Amendment { time, added: added.clone() };
        let mut events = PieceWriter::new(Tag::clone(tag), now, amendment, storage, allowance, self.size_limit);
        events.is_body_spooled = body.is_spooled();
        events.reserve(body.likely_length());
        match &mut self.format {
            // With a `time` parameter, the time field of each record is neither parsed nor removed.
            Format::BuiltIn(field) => {
                let (format, window) = payload.open(head, body, allowance)?;
                BuiltInReader { events: &mut events, time_field: time.is_none().then_some(field) }
                    .add(format, window)?;
            }
            Format::Parser(parser, split_as) => {
                if !parser.is_ready_or_panics() {
                    return Err(DecodeError::NeedsParser);
                }
                // A parser in another process gets the body whole, in one trip.
                let split_as = split_as.filter(|_| !parser.wants_prefetch());
                ParserReader { events: &mut events, parser: &mut **parser }.add(split_as, body.open(allowance))?;
            }
        }
        events.finish()
    }

    /// Parses the `time` parameter. Zero means the current time, and so does text that is not a number.
    fn parse_time_parameter(&mut self, text: &[u8], now: EventTime) -> Result<EventTime, HttpError> {
        let seconds = text::to_f(text);
        let time = match Number::parse(text) {
            _ if seconds == 0.0 => Some(now),
            Some(_) => self.seconds.parse(Value::Float(seconds), now),
            None => self.seconds.parse(Value::Text(text), now),
        };
        time.ok_or_else(|| HttpError::bad_request(invalid_time(Value::Text(text))))
    }
}

/// Reads a body with the parser of a `<parse>` section.
struct ParserReader<'a, 'b> {
    events: &'a mut PieceWriter<'b>,
    parser: &'a mut dyn Parser,
}

impl ParserReader<'_, '_> {
    /// The parser gets the body whole, unless that is large and can be split.
    fn add(&mut self, split_as: Option<DataFormat>, mut window: Window<'_>) -> Result<(), DecodeError> {
        let allowance = self.events.allowance;
        let Some(format) = split_as else {
            let length = window.fill(usize::MAX)?.len();
            return if length > allowance.item {
                Err(DecodeError::NeedsMemory)
            } else {
                self.parse(window.take(length))
            };
        };
        let length = window.fill(MAX_IN_MEMORY + 1)?.len();
        if length <= MAX_IN_MEMORY && !allowance.is_oversize {
            return self.parse(window.take(length));
        }
        match format {
            DataFormat::Msgpack => {
                let take = |item: Cow<'_, [u8]>| self.add_item(matches!(item[0], 0x90..=0x9f | 0xdc | 0xdd), item);
                // The parser keeps the values before a flaw too.
                if let Err(flaw) = items::msgpack(&mut window, take)? {
                    self.events.add_invalid(window.fill(usize::MAX)?, flaw);
                }
                Ok(())
            }
            _ => {
                let take = |item: Cow<'_, [u8]>| self.add_item(item[0] == b'[', item);
                Ok(items::json(&mut window, JsonAs::Text, take)?.map_err(HttpError::bad_request)?)
            }
        }
    }

    /// The parser would split an item that is an array itself, which it does not do within the whole body.
    fn add_item(&mut self, is_array: bool, item: Cow<'_, [u8]>) -> Result<(), DecodeError> {
        if is_array {
            self.events.add_invalid(&item, ParseError::NoMatch);
            return self.events.end_item();
        }
        self.parse(item)
    }

    fn parse(&mut self, text: Cow<'_, [u8]>) -> Result<(), DecodeError> {
        self.events.begin_item(text.len())?;
        self.events.parsed.limit = self.events.parsed.entries.footprint() + self.events.room_for_parser();
        let outcome = self.parser.parse(Text::new(&text), &mut self.events.parsed);
        self.events.check_room(0)?;
        if self.events.parsed.is_over_limit() {
            return Err(DecodeError::NeedsMemory);
        }
        if let Err(error) = outcome {
            self.events.add_invalid(&text, error);
        }
        drop(text);
        self.events.end_item()
    }
}

/// Reads the built-in formats. Each form of an item is dropped once the next is made, so a large one is held only twice.
struct BuiltInReader<'a, 'b> {
    events: &'a mut PieceWriter<'b>,
    time_field: Option<&'a mut TimeField>,
}

impl BuiltInReader<'_, '_> {
    fn add(&mut self, format: DataFormat, mut window: Window<'_>) -> Result<(), DecodeError> {
        match format {
            DataFormat::Msgpack => Ok(items::msgpack(&mut window, |item: Cow<'_, [u8]>| self.add_item(item))?
                .map_err(HttpError::bad_request)?),
            DataFormat::Json => {
                if window.fill(BYTE_ORDER_MARK.len())?.starts_with(BYTE_ORDER_MARK) {
                    window.consume(BYTE_ORDER_MARK.len());
                }
                let split = items::json(&mut window, JsonAs::Msgpack, |item: Cow<'_, [u8]>| self.add_item(item))?;
                Ok(split.map_err(HttpError::bad_request)?)
            }
            DataFormat::Ndjson => {
                let mut msgpack = Vec::new();
                items::lines(&mut window, |line: Cow<'_, [u8]>| self.add_line(line, &mut msgpack))
            }
        }
    }

    fn add_line(&mut self, line: Cow<'_, [u8]>, msgpack: &mut Vec<u8>) -> Result<(), DecodeError> {
        let text = line.strip_suffix(b"\n").unwrap_or(&line);
        let text = text.strip_suffix(b"\r").unwrap_or(text);
        let without_bom = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
        if without_bom.trim_ascii().is_empty() {
            return Ok(());
        }
        msgpack.clear();
        if let Err(error) = json::read(Text::new(without_bom), msgpack) {
            msgpack.shrink_to(MAX_IN_MEMORY);
            self.events.add_invalid(text, error);
            drop(line);
            return self.events.end_item();
        }
        drop(line);
        if let Value::Array(items) = Raw::new(msgpack).value() {
            items.iter().try_for_each(|item| self.add_item(item.bytes().into()))
        } else if msgpack.len() > MAX_IN_MEMORY {
            self.add_item(std::mem::take(msgpack).into())
        } else {
            self.add_item(Cow::Borrowed(msgpack))
        }
    }

    fn add_item(&mut self, item: Cow<'_, [u8]>) -> Result<(), DecodeError> {
        self.events.begin_item(item.len())?;
        let now = self.events.parsed.now;
        let entries = &mut self.events.parsed.entries;
        match (Raw::new(&item).value(), &mut self.time_field) {
            (Value::Map(record), Some(field)) => entries.try_push(|out| field.take(record, now, out))?,
            (Value::Map(_), None) => entries.push(now, |out| out.extend_from_slice(&item)),
            _ => return self.add_non_record(item),
        }
        drop(item);
        self.events.end_item()
    }

    #[cold]
    fn add_non_record(&mut self, item: Cow<'_, [u8]>) -> Result<(), DecodeError> {
        // JSON can take six bytes for one, except for plain characters in a string.
        let is_plain = |byte: &&u8| matches!(byte, b' '..=b'~') && !b"\"\\".contains(byte);
        let plain = Raw::new(&item).as_text().map_or(0, |text| text.iter().filter(is_plain).count());
        let length = plain + 6 * (item.len() - plain);
        // The JSON text is then copied once.
        self.events.check_room(2 * length)?;
        if length > self.events.allowance.item {
            return Err(DecodeError::NeedsMemory);
        }
        let mut text = Vec::new();
        json::write(Raw::new(&item), &mut text);
        drop(item);
        self.events.add_invalid(&text, "a record must be an object");
        drop(text);
        self.events.end_item()
    }
}

#[cfg(test)]
mod tests {
    use hyper::StatusCode;

    use super::*;
    use crate::builtin::input::http::body::Body;
    use crate::plugin::Parsed;
    use crate::testing::Rig;

    #[test]
    fn a_request_is_refused_before_its_events_outgrow_the_limit() {
        let (rig, maps) = (Rig::new(), format!("[{}{{}}]", "{},".repeat(100)));
        for (parser, kind, body) in [
            ("default", "json", maps.as_bytes()),
            ("default", "msgpack", &[&[0xd9, 100][..], &[1; 100]].concat()),
            ("json", "json", maps.as_bytes()),
            ("msgpack", "msgpack", &[0x80; 100]),
            ("multiline\nformat1 /(?<a>.)/", "text", &[b'a'; 100]),
        ] {
            let section = &config::parse(&format!("<parse>\n@type {parser}\n</parse>"), "test.conf").unwrap();
            let request = hyper::Request::post("/t").header("Content-Type", format!("application/{kind}"));
            let (head, ()) = request.body(()).unwrap().into_parts();
            let setup = Setup::new(section.untracked(), &rig);
            let storage = Storage::new(&setup);
            let mut decoder = RequestDecoder::new(&setup, 1000).unwrap();
            let request =
                ReceivedRequest { tag: &"t".into(), head: &head, body: Body::of(body, &storage), added: None };
            let allowance = Allowance { work: usize::MAX, item: MAX_IN_MEMORY, is_oversize: false };
            let Err(DecodeError::Refused(refusal)) = decoder.decode(&request, &storage, allowance) else {
                panic!("{parser} has not refused the request");
            };
            assert_eq!(refusal.status, StatusCode::PAYLOAD_TOO_LARGE, "{parser}");
            if let Format::Parser(parser, _) = &mut decoder.format {
                let mut parsed = Parsed::new("t".into(), EventTime::now());
                parsed.limit = 1000;
                parser.parse(Text::new(body), &mut parsed).unwrap();
                assert!(parsed.entries.count() < 60);
            }
        }
    }
}
