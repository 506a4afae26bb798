//! The `cri` parser, for the log lines of containerd and CRI-O: `TIME STREAM LOGTAG MESSAGE`.

use schemars::JsonSchema;
use serde::Deserialize;
use smart_default::SmartDefault;

use super::attempt::Attempt;
use super::fields::Key;
use crate::config;
use crate::event::{EventTime, Raw, Text, Value, encode, scan};
use crate::plugin::helpers::time::{ReadAs, TimeParser, invalid_time};
use crate::plugin::{ParseError, Parsed, Parser, Plugin, Reading, Setup};
use crate::text::Rfc3339;

/// Reads the container logs of containerd and CRI-O into `stream`, `logtag`, `message` and `time`. The time is read by
/// `time_format` if there is one that fits, and otherwise as RFC 3339. A line that the runtime has split gives an event
/// for each part, which `concat` joins. A `<parse>` section inside this one parses the message, and gives the event its
/// time. A message that it cannot parse is kept as if there were no such section.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct Params {
    /// Add `stream` and `logtag` to the records of the inner `<parse>` section.
    #[default = true]
    merge_cri_fields: bool,
    /// The field for the text of the time.
    #[default = "time"]
    time_key: String,
    /// Add the `time_key` field.
    #[default = true]
    keep_time_key: bool,
}

impl Plugin for Params {
    type Kind = Box<dyn Parser>;
    const NAME: &'static str = "cri";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let section = setup.section();
        if self.keep_time_key && FIELDS.contains(&self.time_key.as_str()) {
            return Err(setup.error_at("time_key", format!("the time would overwrite the field `{}`", self.time_key)));
        }
        let has_format = section.has("time_format") || section.has("time_type");
        let line = LineWriter {
            keys: FIELDS.map(Key::new),
            time_key: self.keep_time_key.then(|| Key::new(&self.time_key)),
            format: has_format.then(|| TimeParser::read(section, ReadAs::String)).transpose()?,
            rfc3339: Rfc3339::default(),
        };
        if section.child("parse").is_none() {
            return Ok(Box::new(line));
        }
        Ok(Box::new(Nested::new(line, setup.parser(None)?, self.merge_cri_fields)))
    }
}

const FIELDS: [&str; 3] = ["stream", "logtag", "message"];

struct CriLine<'a> {
    time: Text<'a>,
    stream: Text<'a>,
    logtag: Text<'a>,
    message: Text<'a>,
}

impl<'a> CriLine<'a> {
    /// Each white-space character ends a field, so a message keeps its indentation.
    #[inline]
    fn split(text: Text<'a>) -> Option<Self> {
        let bytes = text.bytes();
        let end_from = |mut start: usize| loop {
            let end = scan::find(bytes, start, scan::space_or_control);
            match bytes.get(end)? {
                b' ' | b'\t'..=b'\r' => return Some(end),
                _ => start = end + 1,
            }
        };
        let time_end = end_from(0)?;
        let stream_end = end_from(time_end + 1)?;
        let logtag_end = end_from(stream_end + 1)?;
        Some(Self {
            time: text.slice(0..time_end),
            stream: text.slice(time_end + 1..stream_end),
            logtag: text.slice(stream_end + 1..logtag_end),
            message: text.slice(logtag_end + 1..bytes.len()),
        })
    }
}

/// Makes an event of a line's four parts.
#[derive(Clone)]
struct LineWriter {
    keys: [Key; 3],
    time_key: Option<Key>,
    format: Option<TimeParser>,
    rfc3339: Rfc3339,
}

impl LineWriter {
    #[inline]
    fn push(&mut self, line: &CriLine<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        let time = self.time(line.time.bytes(), out.now)?;
        out.entries.push(time, |record| {
            encode::map_header(record, FIELDS.len() + usize::from(self.time_key.is_some()));
            let fields = self.keys.iter().zip([line.stream, line.logtag, line.message]);
            for (key, text) in fields.chain(self.time_key.iter().map(|key| (key, line.time))) {
                key.write(record);
                encode::text(record, text);
            }
        });
        Ok(())
    }

    /// No one format fits every line: containerd leaves out a fraction that is zero, and CRI-O writes an offset.
    #[inline]
    fn time(&mut self, text: &[u8], now: EventTime) -> Result<EventTime, ParseError> {
        let formatted = self.format.as_mut().and_then(|format| format.parse(Value::Text(text), now));
        formatted.or_else(|| self.rfc3339.parse(text)).ok_or_else(|| invalid_time(Value::Text(text)))
    }
}

impl Parser for LineWriter {
    fn parse(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        self.push(&CriLine::split(text).ok_or(ParseError::NoMatch)?, out)
    }

    fn fork(&self) -> Option<Box<dyn Parser>> {
        Some(Box::new(self.clone()))
    }
}

/// Gives each line's message to another parser.
struct Nested {
    plain: LineWriter,
    inner: Box<dyn Parser>,
    merges_fields: bool,
    /// Whether the caller has a use of its own for a line whose message does not parse.
    reports_misses: bool,
    attempt: Attempt,
    /// A buffer for the encoded stream and logtag.
    values: [Vec<u8>; 2],
}

impl Nested {
    fn new(plain: LineWriter, inner: Box<dyn Parser>, merges_fields: bool) -> Self {
        let attempt = Attempt::default();
        Self { plain, inner, merges_fields, reports_misses: false, attempt, values: Default::default() }
    }

    fn hand_over(&mut self, line: &CriLine<'_>, out: &mut Parsed) {
        if !self.merges_fields {
            return self.attempt.hand_over(&[], out);
        }
        for (value, text) in self.values.iter_mut().zip([line.stream, line.logtag]) {
            value.clear();
            encode::text(value, text);
        }
        let fields = [0, 1].map(|index| (self.plain.keys[index].raw(), Raw::new(&self.values[index])));
        self.attempt.hand_over(&fields, out);
    }
}

impl Parser for Nested {
    fn parse(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        let line = CriLine::split(text).ok_or(ParseError::NoMatch)?;
        let outcome = match self.attempt.run(&mut *self.inner, line.message, out) {
            Ok(()) if !self.attempt.is_empty() => {
                self.hand_over(&line, out);
                Ok(())
            }
            Err(error) if self.reports_misses || matches!(error, ParseError::Interrupted { .. }) => Err(error),
            _ => self.plain.push(&line, out),
        };
        self.attempt.free_after(text);
        outcome
    }

    fn adapt(&mut self, reading: Reading) {
        self.reports_misses = reading.keeps_unmatched || reading.expects_misses;
        self.inner.adapt(Reading { keeps_unmatched: false, expects_misses: true, ..reading });
    }

    fn fork(&self) -> Option<Box<dyn Parser>> {
        let fork = Self::new(self.plain.clone(), self.inner.fork()?, self.merges_fields);
        Some(Box::new(Self { reports_misses: self.reports_misses, ..fork }))
    }

    fn is_ready(&mut self) -> bool {
        self.inner.is_ready()
    }

    fn wants_prefetch(&self) -> bool {
        self.inner.wants_prefetch()
    }

    fn prefetch(&mut self, texts: &[Text<'_>]) {
        self.inner.prefetch(&Vec::from_iter(texts.iter().filter_map(|&text| Some(CriLine::split(text)?.message))));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{NOW, Rig, TAG, parse};

    const NINE: i64 = 1_709_283_600;
    const JSON: &str = "@type cri\n<parse>\n@type json\n</parse>";

    #[test]
    fn every_runtimes_time_is_read_whatever_the_format() {
        for format in ["", "time_format %Y-%m-%dT%H:%M:%S.%NZ\nutc", "time_format %Y-%m-%dT%H:%M:%S.%L%z"] {
            for (text, nanos) in [("09:00:00Z", 0), ("09:00:00.25Z", 250_000_000), ("10:00:00.000000007+01:00", 7)] {
                let events = parse(&format!("@type cri\n{format}"), format!("2024-03-01T{text} stdout F a")).unwrap();
                assert_eq!(events[0].0, EventTime::new(NINE, nanos), "{format} {text}");
            }
        }
        assert!(matches!(parse("@type cri", "not a container's line"), Err(ParseError::Invalid(_))));
    }

    #[test]
    fn a_character_that_the_runtime_has_split_keeps_its_bytes() {
        let events = parse("@type cri\nkeep_time_key false", b"2024-03-01T09:00:00Z stdout P \xe6\x97").unwrap();
        assert_eq!(events[0].1, json!({"stream": "stdout", "logtag": "P", "message": {"hex": "e697"}}));
    }

    #[test]
    fn a_message_that_the_inner_parser_misses_is_kept() {
        for message in ["panic: no JSON", "", "[]", r#"{"time":"never"}"#, r#"[{"a":1},2]"#] {
            let record = json!({"stream": "stderr", "logtag": "F", "message": message, "time": "2024-03-01T09:00:00Z"});
            let events = parse(JSON, format!("2024-03-01T09:00:00Z stderr F {message}"));
            assert_eq!(events, Ok(vec![(EventTime::new(NINE, 0), record)]), "{message}");
        }
    }

    #[test]
    fn a_source_that_emits_unmatched_lines_gets_the_miss() {
        let mut parser: Box<dyn Parser> = Rig::new().build(JSON).unwrap();
        parser.adapt(Reading { keeps_unmatched: true, ..Reading::default() });
        let mut out = Parsed::new(TAG.into(), NOW);
        let outcome = parser.fork().unwrap().parse("2024-03-01T09:00:00Z stderr F plain".into(), &mut out);
        assert_eq!((outcome, out.entries.count()), (Err(ParseError::NoMatch), 0));
    }

    #[test]
    fn the_runtimes_fields_replace_those_of_the_message_unless_they_are_not_merged() {
        let records = |body: &str| {
            let events = parse(body, r#"2024-03-01T09:00:00Z stdout F [{"stream":1},{"b":2}]"#).unwrap();
            String::from_iter(events.iter().map(|(_, record)| record.to_string()))
        };
        assert_eq!(records(JSON), r#"{"stream":"stdout","logtag":"F"}{"b":2,"stream":"stdout","logtag":"F"}"#);
        assert_eq!(records(&format!("{JSON}\nmerge_cri_fields false")), r#"{"stream":1}{"b":2}"#);
    }

    #[test]
    fn the_time_cannot_replace_the_message() {
        assert!(Rig::new().refusal::<Box<dyn Parser>>("@type cri\ntime_key message").contains("overwrite"));
    }
}
