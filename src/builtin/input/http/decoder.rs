//! Decodes the events of one request, from the built-in formats or with the `<parse>` section's parser.
//!
//! A request without any valid record is refused, so that its sender notices. If only some lines or items are invalid,
//! the valid ones are accepted, and the others go to `@ERROR` or become dead letters.

use bytes::Bytes;
use hyper::StatusCode;
use hyper::http::request::Parts;

use super::error::HttpError;
use super::payload::Payload;
use crate::config::{self, SectionReader};
use crate::event::encode::{self, OpenHeader};
use crate::event::{Entries, EventTime, Number, Raw, Record, Tag, Text, Value, decode, json};
use crate::plugin::helpers::time::{ReadAs, TimeParser, invalid_time};
use crate::plugin::{Parsed, Parser, Setup};
use crate::text;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// A time in seconds must be less than this to be valid.
const MAX_SECONDS: f64 = 1e15;

pub struct RequestDecoder {
    format: Format,
    /// Reads the `time` parameter.
    seconds: TimeParser,
    /// The size limit for the events of one request. An event can be far larger than its text in the request.
    size_limit: usize,
}

enum Format {
    BuiltIn(TimeField),
    Parser(Box<dyn Parser>),
}

/// The events of one request.
pub struct RequestEvents {
    pub parsed: Parsed,
    /// The input that is not a valid record, as events with the field `unmatched_line`.
    pub invalid: Entries,
    /// The error of the first item in `invalid`.
    pub first_error: Option<String>,
}

impl RequestDecoder {
    pub fn new(setup: &Setup<'_>, size_limit: usize) -> Result<Self, config::Error> {
        let parse = setup.child_or_empty("parse");
        let parse = setup.section().reading(&parse);
        let format = match parse.type_param().map(|name| name.value.as_str()) {
            None | Some("in_http" | "default") => Format::BuiltIn(TimeField::read(parse)?),
            Some(_) => Format::Parser(setup.parser(None)?),
        };
        Ok(Self { format, seconds: TimeParser::for_seconds(), size_limit })
    }

    /// `added` is an encoded map of fields for every record.
    pub fn decode(
        &mut self,
        tag: Tag,
        head: &Parts,
        body: Bytes,
        added: Option<&[u8]>,
    ) -> Result<RequestEvents, HttpError> {
        let mut parsed = Parsed::with_capacity(tag, EventTime::now(), body.len());
        parsed.limit = self.size_limit;
        let mut events = RequestEvents { parsed, invalid: Entries::default(), first_error: None };
        let mut payload = Payload::of_query(head);
        if let Format::BuiltIn(_) = self.format {
            payload.add_body(head, body.clone())?;
        }
        let time = payload.time.as_ref().map(|text| self.parse_time_parameter(text, events.parsed.now)).transpose()?;
        match &mut self.format {
            // With a `time` parameter, the time field of each record is neither parsed nor removed.
            Format::BuiltIn(field) => {
                let time_field = time.is_none().then_some(field);
                BuiltInReader { events: &mut events, time_field }.add_payload(&payload)?;
            }
            Format::Parser(parser) => {
                if !parser.is_ready_or_panics() {
                    return Err(HttpError::new(StatusCode::SERVICE_UNAVAILABLE, "the parser is not ready"));
                }
                let outcome = parser.parse(Text::new(&body), &mut events.parsed);
                events.check_room(0)?;
                if let Err(error) = outcome {
                    events.add_invalid(&body, error);
                }
            }
        }
        let count: usize = events.parsed.entries_of_all_tags().map(|entries| entries.count()).sum();
        if let (0, Some(flaw)) = (count, &events.first_error) {
            return Err(HttpError::bad_request(flaw));
        }
        if added.is_some_and(|added| added.len().saturating_mul(count) > self.size_limit) {
            return Err(HttpError::too_many_events(self.size_limit));
        }
        if time.is_some() || added.is_some() {
            events.parsed.entries_of_all_tags().for_each(|entries| *entries = amended(entries, time, added));
        }
        Ok(events)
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

fn amended(entries: &Entries, time: Option<EventTime>, added: Option<&[u8]>) -> Entries {
    let mut amended = Entries::with_capacity(entries.bytes().len() + added.map_or(0, <[u8]>::len) * entries.count());
    for event in entries.iter() {
        amended.push(time.unwrap_or(event.time), |out| match added {
            Some(added) => event.record.write_merged(Record::new(added), out),
            None => out.extend_from_slice(event.record.raw().bytes()),
        });
    }
    amended
}

impl RequestEvents {
    fn check_room(&self, more: usize) -> Result<(), HttpError> {
        let size = self.parsed.entries.footprint() + self.invalid.footprint() + more;
        if size > self.parsed.limit { Err(HttpError::too_many_events(self.parsed.limit)) } else { Ok(()) }
    }

    #[cold]
    fn add_invalid(&mut self, text: &[u8], flaw: impl ToString) {
        self.first_error.get_or_insert_with(|| flaw.to_string());
        self.invalid.push(self.parsed.now, |out| {
            encode::map_header(out, 1);
            encode::str(out, "unmatched_line");
            encode::text(out, Text::new(text));
        });
    }
}

/// Reads the built-in formats.
struct BuiltInReader<'a> {
    events: &'a mut RequestEvents,
    time_field: Option<&'a mut TimeField>,
}

impl BuiltInReader<'_> {
    fn add_payload(&mut self, payload: &Payload) -> Result<(), HttpError> {
        let mut msgpack = Vec::new();
        match payload {
            Payload { msgpack: Some(values), .. } => self.add_msgpack(values),
            Payload { json: Some(text), .. } => self.add_json(text, &mut msgpack),
            Payload { ndjson: Some(lines), .. } => lines
                .split(|&byte| byte == b'\n')
                .filter(|line| !without_bom(line).trim_ascii().is_empty())
                .try_for_each(|line| self.add_json(line.strip_suffix(b"\r").unwrap_or(line), &mut msgpack)),
            _ => Err(HttpError::bad_request("'json', 'ndjson' or 'msgpack' parameter is required")),
        }
    }

    fn add_msgpack(&mut self, mut values: &[u8]) -> Result<(), HttpError> {
        while !values.is_empty() {
            let value;
            (value, values) = values.split_at(decode::value_length(values).map_err(HttpError::bad_request)?);
            self.add_value(Raw::new(value))?;
        }
        Ok(())
    }

    fn add_json(&mut self, text: &[u8], msgpack: &mut Vec<u8>) -> Result<(), HttpError> {
        msgpack.clear();
        match json::read(Text::new(without_bom(text)), msgpack) {
            Ok(()) => self.add_value(Raw::new(msgpack)),
            Err(error) => {
                self.events.check_room(text.len())?;
                self.events.add_invalid(text, error);
                Ok(())
            }
        }
    }

    fn add_value(&mut self, value: Raw<'_>) -> Result<(), HttpError> {
        match value.value() {
            Value::Array(items) => items.iter().try_for_each(|item| self.add_item(item)),
            _ => self.add_item(value),
        }
    }

    fn add_item(&mut self, item: Raw<'_>) -> Result<(), HttpError> {
        let Parsed { entries, now, .. } = &mut self.events.parsed;
        match (item.value(), &mut self.time_field) {
            (Value::Map(record), Some(field)) => entries.try_push(|out| field.take(record, *now, out))?,
            (Value::Map(_), None) => entries.push(*now, |out| out.extend_from_slice(item.bytes())),
            _ => {
                // JSON escaping can expand one byte to six, and the JSON text is then copied once.
                self.events.check_room(item.bytes().len() * 6 * 2)?;
                let mut text = Vec::new();
                json::write(item, &mut text);
                self.events.add_invalid(&text, "a record must be an object");
            }
        }
        self.events.check_room(0)
    }
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text)
}

/// The field from which the built-in formats take a record's time.
struct TimeField {
    key: String,
    is_kept: bool,
    /// Without a parser, the time is a number of seconds.
    parser: Option<TimeParser>,
}

impl TimeField {
    fn read(parse: SectionReader<'_>) -> Result<Self, config::Error> {
        let has_format = parse.get("time_type").or(parse.get("time_format")).is_some();
        Ok(Self {
            key: parse.get("time_key").unwrap_or("time").into(),
            is_kept: parse.value("keep_time_key")?.unwrap_or(false),
            parser: has_format.then(|| TimeParser::read(parse, ReadAs::String)).transpose()?,
        })
    }

    /// Appends the record and returns its time. The time field is removed unless `keep_time_key` is set.
    fn take(&mut self, record: Record<'_>, now: EventTime, out: &mut Vec<u8>) -> Result<EventTime, HttpError> {
        let header = OpenHeader::new(out);
        let mut count = 0;
        let mut time = Value::Nil;
        for (key, value) in record.fields() {
            if key.as_text() == Some(self.key.as_bytes()) {
                time = value.value();
                if !self.is_kept {
                    continue;
                }
            }
            out.extend_from_slice(key.bytes());
            out.extend_from_slice(value.bytes());
            count += 1;
        }
        header.close_map(out, count);
        let parsed = match (time, &mut self.parser) {
            (Value::Nil | Value::Bool(false), _) => Some(now),
            (_, Some(parser)) => parser.parse(time, now),
            (Value::Float(seconds), None) if seconds.abs() >= MAX_SECONDS => None,
            (_, None) => EventTime::from_value(time),
        };
        parsed.ok_or_else(|| HttpError::bad_request(invalid_time(time)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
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
            let mut decoder = RequestDecoder::new(&Setup::new(section.untracked(), &rig), 1000).unwrap();
            let refusal = decoder.decode("t".into(), &head, Bytes::copy_from_slice(body), None).err();
            assert_eq!(refusal.map(|refusal| refusal.status), Some(StatusCode::PAYLOAD_TOO_LARGE), "{parser}");
            if let Format::Parser(parser) = &mut decoder.format {
                let mut parsed = Parsed::new("t".into(), EventTime::now());
                parsed.limit = 1000;
                parser.parse(Text::new(body), &mut parsed).unwrap();
                assert!(parsed.entries.count() < 60);
            }
        }
    }
}
