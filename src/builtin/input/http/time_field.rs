//! Takes a record's time from one of its fields, for the built-in formats.

use super::error::HttpError;
use crate::config::{self, SectionReader};
use crate::event::encode::OpenHeader;
use crate::event::{EventTime, Record, Value};
use crate::plugin::helpers::time::{ReadAs, TimeParser, invalid_time};

/// A time in seconds must be less than this to be valid.
const MAX_SECONDS: f64 = 1e15;

#[derive(Clone)]
pub struct TimeField {
    key: String,
    is_kept: bool,
    /// Without a parser, the time is a number of seconds.
    parser: Option<TimeParser>,
}

impl TimeField {
    pub fn read(parse: SectionReader<'_>) -> Result<Self, config::Error> {
        let has_format = parse.get("time_type").or(parse.get("time_format")).is_some();
        Ok(Self {
            key: parse.get("time_key").unwrap_or("time").into(),
            is_kept: parse.value("keep_time_key")?.unwrap_or(false),
            parser: has_format.then(|| TimeParser::read(parse, ReadAs::String)).transpose()?,
        })
    }

    /// Appends the record and returns its time. The time field is removed unless `keep_time_key` is set.
    pub fn take(&mut self, record: Record<'_>, now: EventTime, out: &mut Vec<u8>) -> Result<EventTime, HttpError> {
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
