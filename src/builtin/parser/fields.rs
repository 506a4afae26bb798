//! Writes the fields that a parser has found: takes the event's time from one field, and converts the others.

use std::ops::Range;

use schemars::JsonSchema;
use serde::Deserialize;

use super::types::Conversion;
use crate::config::{self, Pairs, Seconds};
use crate::event::encode::{self, OpenHeader};
use crate::event::{EventTime, Raw, Record, ShortRecord, Text, Value};
use crate::plugin::helpers::time::{ReadAs, TimeParser, ZoneParams, invalid_time};
use crate::plugin::{ParseError, Setup};
use crate::text::{BacktrackLimit, Matcher, Regex};

/// Chooses how a source reads text, with `@type` and a parser's name. The parameters here are shared by the parsers
/// that find fields.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Params {
    /// The field that holds the event's time. An event without it gets the time at which it was read.
    time_key: Option<String>,
    /// Keep the `time_key` field in the record.
    keep_time_key: bool,
    /// Type conversions, such as `code:integer,tags:array`. The types are `string`, `integer`, `float`, `bool`,
    /// `array[:DELIMITER]` and `time[:ZONE][:FORMAT]`. An invalid value becomes null, with a warning: a time that does
    /// not parse, a number that does not start with digits, or a number with a comma or a space between its digits. As
    /// a number, `-` and empty text are 0.
    types: Option<Pairs<String>>,
    /// A value that matches this expression becomes null.
    null_value_pattern: Option<String>,
    /// An empty value becomes null.
    null_empty_string: bool,
    /// In the `parser` filter, `false` keeps the event's time if the text has none. It has no effect on an input.
    #[serde(rename = "estimate_current_event")]
    _estimate_current_event: Option<bool>,
    /// Has no effect: the work on each line is limited by a step count instead of a timeout.
    #[serde(rename = "timeout")]
    _timeout: Option<Seconds>,
}

#[derive(Clone)]
pub struct FieldWriter {
    pub time_key: String,
    pub keep_time_key: bool,
    time: TimeParser,
    conversions: Vec<Conversion>,
    null_pattern: Option<Matcher>,
    null_empty_string: bool,
    scratch: Vec<u8>,
    room: Box<[u8; ShortRecord::ROOM]>,
}

/// A field whose name is known at load, so that its conversion is looked up only once.
#[derive(Clone)]
pub struct KnownField {
    key: Key,
    is_time: bool,
    conversion: Option<usize>,
}

/// A field's name in its encoded form.
#[derive(Clone)]
pub struct Key {
    /// Padded to at least `Key::BLOCK` bytes.
    bytes: Vec<u8>,
    length: usize,
}

impl Key {
    /// Copying a fixed size takes two instructions, while copying a variable size takes a function call.
    const BLOCK: usize = ShortRecord::BLOCK;

    pub fn new(name: &str) -> Self {
        let mut bytes = encode::encoded_str(name);
        let length = bytes.len();
        bytes.resize(length.max(Self::BLOCK), 0);
        Self { bytes, length }
    }

    pub fn raw(&self) -> Raw<'_> {
        Raw::new(&self.bytes[..self.length])
    }

    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        let end = out.len() + self.length;
        match <&[u8; Self::BLOCK]>::try_from(&self.bytes[..]) {
            Ok(block) => out.extend_from_slice(block),
            Err(_) => out.extend_from_slice(&self.bytes),
        }
        out.truncate(end);
    }
}

impl FieldWriter {
    /// Reads `Params` and the time's parameters, with the parser's own defaults.
    pub fn read(setup: &Setup<'_>, time_key: &str, time_type: ReadAs) -> Result<Self, config::Error> {
        let section = setup.section();
        let params: Params = section.parse()?;
        let zone = ZoneParams::read(section)?;
        let conversions = params.types.unwrap_or_default().into_iter().map(|(key, definition)| {
            Conversion::new(&key, &definition, zone.as_ref(), setup.counters())
                .map_err(|error| section.error_at("types", format!("invalid type for `{key}`: {error}")))
        });
        let null_pattern = params.null_value_pattern.as_deref().map(Regex::from_config).transpose();
        let null_pattern = null_pattern.map_err(|error| section.error_at("null_value_pattern", error))?;
        Ok(Self {
            time_key: params.time_key.unwrap_or_else(|| time_key.into()),
            keep_time_key: params.keep_time_key,
            time: TimeParser::read(section, time_type)?,
            conversions: conversions.collect::<Result<_, _>>()?,
            null_pattern: null_pattern.map(|pattern| pattern.matcher()),
            null_empty_string: params.null_empty_string,
            scratch: Vec::new(),
            room: Box::new([0; ShortRecord::ROOM]),
        })
    }

    /// Whether any type conversion or null rule is configured.
    pub fn converts(&self) -> bool {
        !self.conversions.is_empty() || self.null_pattern.is_some() || self.null_empty_string
    }

    /// The event's time, from the value of its time field if it has one.
    #[inline(always)]
    pub fn time(&mut self, value: Option<Value<'_>>, now: EventTime) -> Result<EventTime, ParseError> {
        let Some(value) = value else { return Ok(now) };
        self.time.parse(value, now).ok_or_else(|| invalid_time(value))
    }

    /// A parser that takes no time by default has an empty `time_key`.
    #[inline]
    pub fn is_time_key(&self, name: &[u8]) -> bool {
        name == self.time_key.as_bytes() && !name.is_empty()
    }

    /// Appends the converted value of a field that was found as text. `None` is null.
    #[inline]
    pub fn write_named(
        &mut self,
        name: Option<&[u8]>,
        text: Option<Text<'_>>,
        now: EventTime,
        out: &mut Vec<u8>,
    ) -> Result<(), BacktrackLimit> {
        match text {
            Some(text) if !self.is_null(text.bytes())? => {
                match self.conversions.iter_mut().find(|conversion| conversion.is_for(name)) {
                    Some(conversion) => conversion.write(Value::Text(text.bytes()), now, &mut self.scratch, out),
                    None => encode::text(out, text),
                }
            }
            _ => encode::nil(out),
        }
        Ok(())
    }

    /// Appends a record with its values converted, and returns its time.
    pub fn write_record(
        &mut self,
        record: Record<'_>,
        now: EventTime,
        out: &mut Vec<u8>,
    ) -> Result<EventTime, ParseError> {
        let header = OpenHeader::new(out);
        let mut count = 0;
        let mut time = None;
        for (key, value) in record.fields() {
            let name = key.as_text();
            if name.is_some_and(|name| self.is_time_key(name)) {
                time = Some(value.value());
                if !self.keep_time_key {
                    continue;
                }
            }
            out.extend_from_slice(key.bytes());
            self.write_value(name, value, now, out)?;
            count += 1;
        }
        header.close_map(out, count);
        self.time(time, now)
    }

    pub fn column(&self, name: &str) -> KnownField {
        let conversion = self.conversions.iter().position(|conversion| conversion.is_for(Some(name.as_bytes())));
        KnownField { key: Key::new(name), is_time: name == self.time_key, conversion }
    }

    /// Appends a record of these parts of a line, converted, and returns its time.
    #[inline]
    pub fn write_parts<'a>(
        &mut self,
        line: Text<'_>,
        parts: impl Iterator<Item = (&'a KnownField, Range<usize>)> + Clone,
        now: EventTime,
        out: &mut Vec<u8>,
    ) -> Result<EventTime, ParseError> {
        let mut time = None;
        match self.write_short(line, parts.clone(), &mut time, out) {
            Some(()) => self.time(time.map(|time| Value::Text(&line.bytes()[time])), now),
            None => self.write_converted(parts.map(|(column, part)| (column, line.slice(part))), now, out),
        }
    }

    #[inline(always)]
    fn write_short<'a>(
        &mut self,
        line: Text<'_>,
        parts: impl Iterator<Item = (&'a KnownField, Range<usize>)>,
        time: &mut Option<Range<usize>>,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        (!self.converts() && line.bytes().len() < ShortRecord::ROOM).then_some(())?;
        let mut record = ShortRecord::new(&mut self.room);
        let mut count = 0;
        for (column, part) in parts {
            if column.is_time {
                *time = Some(part.clone());
                if !self.keep_time_key {
                    continue;
                }
            }
            record.field((&column.key.bytes, column.key.length), line, part)?;
            count += 1;
        }
        record.finish(count, out)
    }

    #[inline(never)]
    fn write_converted<'a, 'b>(
        &mut self,
        texts: impl Iterator<Item = (&'a KnownField, Text<'b>)>,
        now: EventTime,
        out: &mut Vec<u8>,
    ) -> Result<EventTime, ParseError> {
        let header = OpenHeader::new(out);
        let mut count = 0;
        let mut time = None;
        for (column, text) in texts {
            let value = Value::Text(text.bytes());
            if column.is_time {
                time = Some(value);
                if !self.keep_time_key {
                    continue;
                }
            }
            column.key.write(out);
            match column.conversion {
                _ if self.is_null(text.bytes())? => encode::nil(out),
                Some(index) => self.conversions[index].write(value, now, &mut self.scratch, out),
                None => encode::text(out, text),
            }
            count += 1;
        }
        header.close_map(out, count);
        self.time(time, now)
    }

    #[inline]
    fn write_value(
        &mut self,
        name: Option<&[u8]>,
        raw: Raw<'_>,
        now: EventTime,
        out: &mut Vec<u8>,
    ) -> Result<(), BacktrackLimit> {
        match raw.value() {
            Value::Text(text) if self.is_null(text)? => encode::nil(out),
            Value::Nil | Value::Bool(false) => out.extend_from_slice(raw.bytes()),
            value => match self.conversions.iter_mut().find(|conversion| conversion.is_for(name)) {
                Some(conversion) => conversion.write(value, now, &mut self.scratch, out),
                None => out.extend_from_slice(raw.bytes()),
            },
        }
        Ok(())
    }

    #[inline]
    fn is_null(&mut self, text: &[u8]) -> Result<bool, BacktrackLimit> {
        match &mut self.null_pattern {
            _ if self.null_empty_string && text.is_empty() => Ok(true),
            Some(pattern) => pattern.is_match(text),
            None => Ok(false),
        }
    }
}
