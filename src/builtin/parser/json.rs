//! The `json` parser.

use schemars::JsonSchema;
use serde::Deserialize;

use super::fields::FieldWriter;
use super::items;
use crate::config;
use crate::event::json::{self, KeyPredictor};
use crate::event::{Raw, Text, Value};
use crate::plugin::helpers::time::ReadAs;
use crate::plugin::{ParseError, Parsed, Parser, Plugin, Setup};

/// Reads a JSON object as one event, and an array of objects as several. By default the field `time` holds the
/// time, as seconds since 1970.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// Has no effect: there is one JSON reader.
    #[serde(rename = "json_parser")]
    _json_parser: Option<String>,
    /// Has no effect.
    #[serde(rename = "stream_buffer_size")]
    _stream_buffer_size: Option<u64>,
}

impl Plugin for Params {
    type Kind = Box<dyn Parser>;
    const NAME: &'static str = "json";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let fields = FieldWriter::read(setup, "time", ReadAs::Float)?;
        let lines = KeyPredictor::new(&fields.time_key, fields.keep_time_key);
        Ok(Box::new(Json { lines, fields, decoded: Vec::new() }))
    }
}

#[derive(Clone)]
struct Json {
    fields: FieldWriter,
    lines: KeyPredictor,
    /// A buffer for a value that needs conversion or splitting before it goes into the batch.
    decoded: Vec<u8>,
}

impl Parser for Json {
    fn parse(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        if self.fields.converts() || text.bytes().first() != Some(&b'{') {
            return self.parse_in_two_steps(text, out);
        }
        out.entries.try_push(|record| {
            json::read_line(text, &mut self.lines, record).map_err(parse_error)?;
            match self.lines.picked().and_then(Raw::as_text) {
                // Apart, since a `Value` of unknown type is copied through memory, which stalls the CPU.
                Some(text) => self.fields.time(Some(Value::Text(text)), out.now),
                None => self.fields.time(self.lines.picked().map(Raw::value), out.now),
            }
        })
    }

    fn fork(&self) -> Option<Box<dyn Parser>> {
        Some(Box::new(self.clone()))
    }
}

impl Json {
    fn parse_in_two_steps(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        self.decoded.clear();
        json::read(text, &mut self.decoded).map_err(parse_error)?;
        items::push(Raw::new(&self.decoded), &mut self.fields, out)
    }
}

fn parse_error(error: json::Error) -> ParseError {
    match error {
        json::Error::TooDeep => ParseError::Invalid(error.to_string().into()),
        json::Error::Broken | json::Error::Incomplete => ParseError::NoMatch,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::event::{EventTime, decode};
    use crate::testing::{NOW, Rig, TAG, parse};

    const TEN_O_CLOCK: i64 = 1_709_632_800;

    fn records(body: &str, text: &str) -> Result<String, ParseError> {
        Ok(parse(&format!("@type json\n{body}"), text)?.iter().map(|(_, record)| record.to_string()).collect())
    }

    #[test]
    fn reads_each_spelling_of_a_time() {
        let mixed = "time_type mixed\ntime_format %iso8601\ntime_format_fallbacks unixtime, %d/%b/%Y:%T %z";
        for (body, value, nanos) in [
            ("", "1709632800", Some(0)),
            ("", "1709632800.123", Some(123_000_000)),
            ("", "1709632800.1234567", Some(123_456_700)),
            ("", r#""1709632800.0000000019""#, Some(1)),
            ("", r#""2024-03-05T19:00:00.25+09:00""#, Some(250_000_000)),
            ("", "null", None),
            ("", "NaN", None),
            ("time_type unixtime", "1709632800.9", Some(0)),
            ("time_type unixtime", r#""1709632800.9""#, Some(0)),
            ("time_type string", r#""Tue, 05 Mar 2024 10:00:00 GMT""#, Some(0)),
            ("time_format %F %T.%N\ntimezone +05:30", r#""2024-03-05 15:30:00.5""#, Some(500_000_000)),
            ("time_format %F %T\nutc", r#""2024-03-05 10:00:00""#, Some(0)),
            ("time_format %F %T", r#""2024-13-05 10:00:00""#, None),
            ("time_format %s", "1709632800", Some(0)),
            ("time_format %Q", "1709632800250", Some(250_000_000)),
            ("time_format %Q", "1.70963280025e12", Some(250_000_000)),
            ("time_format %s.%N", "1709632800.123", Some(123_000_000)),
            ("time_format %s.%L", "1709632800", Some(0)),
            ("time_format %s%6N", "1709632800000005", Some(5000)),
            ("time_format %Y%m%d%H%M%S\nutc", "20240305100000", Some(0)),
            ("time_format %Y%m%d", "1711111111", None),
            ("time_format %s", "true", None),
            ("time_type mixed\ntime_format %Q\ntime_format_fallbacks unixtime", "1709632800.25", Some(250_000_000)),
            ("time_type mixed\ntime_format unixtime", r#""1709632800.25""#, Some(250_000_000)),
            (mixed, r#""2024-03-05T10:00:00.5Z""#, Some(500_000_000)),
            (mixed, "1709632800", Some(0)),
            (mixed, r#""05/Mar/2024:19:00:00 +0900""#, Some(0)),
            (mixed, r#""soon""#, None),
        ] {
            let events = parse(&format!("@type json\n{body}"), format!(r#"{{"a":1,"time":{value},"z":2}}"#));
            let expected = nanos.map(|nanos| vec![(EventTime::new(TEN_O_CLOCK, nanos), json!({"a": 1, "z": 2}))]);
            assert_eq!(events.ok(), expected, "{body}: {value}");
        }
    }

    #[test]
    fn the_time_of_one_line_does_not_stick_to_the_next() {
        let mut parser: Box<dyn Parser> = Rig::new().build("@type json\ntime_key t\ntime_format %s").unwrap();
        let mut out = Parsed::new(TAG.into(), NOW);
        let lines = [r#"{"t":"1"}"#, r#"{"t":"1"}"#, r#"{"t":"x"}"#, r#"{"t":"x"}"#, r#"{"t":"2"}"#, r#"{"time":3}"#];
        let parsed = lines.map(|line| parser.parse(line.into(), &mut out).is_ok());
        assert_eq!(parsed, [true, true, false, false, true, true]);
        assert_eq!(out.entries.iter().map(|event| event.time.seconds()).collect::<Vec<_>>(), [1, 1, 2, NOW.seconds()]);
    }

    #[test]
    fn nulls_come_before_types_and_touch_only_the_top_level() {
        let body = "types a:integer,b:integer,c:string,time:string\nnull_value_pattern /^-$/\nnull_empty_string true";
        let text = r#"{"a":"-","b":"7","c":false,"d":"","e":["-"],"time":5}"#;
        assert_eq!(records(body, text).unwrap(), r#"{"a":null,"b":7,"c":false,"d":null,"e":["-"]}"#);
        assert!(records(&format!("{body}\nkeep_time_key true"), text).unwrap().ends_with(r#""time":"5"}"#));
    }

    #[test]
    fn only_objects_make_events() {
        assert_eq!(records("", r#" [{"n":1,"time":1},{"n":2}]"#).unwrap(), r#"{"n":1}{"n":2}"#);
        assert_eq!(records("", "[]").unwrap(), "");
        for text in ["", "42", "null", "\"a\"", "[1]", "{\"n\":1} x", "{\"n\":\"cut"] {
            assert_eq!(records("", text), Err(ParseError::NoMatch), "{text}");
        }
    }

    #[test]
    fn a_bad_item_is_reported_and_costs_no_neighbour() {
        let mut parser: Box<dyn Parser> = Rig::new().build("@type json").unwrap();
        let mut out = Parsed::new(TAG.into(), NOW);
        assert_eq!(parser.parse(r#"[{"n":1},7,{"time":[]},{"n":2}]"#.into(), &mut out), Err(ParseError::NoMatch));
        assert_eq!(crate::testing::records(&out.entries), [json!({"n": 1}), json!({"n": 2})]);
    }

    #[test]
    fn refuses_parameters_that_cannot_work() {
        for (body, expected) in [
            ("types n:int", "`int`"),
            ("time_type mixed", "time_format_fallbacks"),
            ("time_type string\ntimezone +09:00", "`timezone` needs"),
            ("timezone Europe/Atlantis", "Europe/Atlantis"),
            ("utc true\nlocaltime true", "localtime"),
        ] {
            let refusal = Rig::new().refusal::<Box<dyn Parser>>(&format!("@type json\n{body}"));
            assert!(refusal.contains(expected), "{refusal}");
        }
    }

    #[test]
    fn damaged_lines_give_sound_entries_and_the_same_by_either_path() {
        let sample = r#"{"a":"1,é","b":-2.5e3,"time":"1709632800.5","c":[{"\n":null}],"d":"2024-03-05","e":"y"}"#;
        let (rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(1));
        let mut runs = ["", "types absent:bool", "types a:array:,b:integer,c:float,d:time,e:bool"].map(|body| {
            (rig.build::<Box<dyn Parser>>(&format!("@type json\n{body}")).unwrap(), Parsed::new(TAG.into(), NOW))
        });
        for _ in 0..5000 {
            let mut line = sample.as_bytes().to_vec();
            for _ in 0..2 {
                let byte = if random.bool() { random.u8(..) } else { line[random.usize(..sample.len())] };
                line[random.usize(..sample.len())] = byte;
            }
            let outcomes = runs.each_mut().map(|(parser, out)| parser.parse(Text::new(&line), out));
            assert_eq!(outcomes[0], outcomes[1]);
        }
        assert_eq!(runs[0].1.entries, runs[1].1.entries);
        for (_, out) in &runs {
            let prefix = decode::valid_prefix(out.entries.bytes());
            assert_eq!((prefix.count, prefix.flaw), (out.entries.count(), None));
            assert!(prefix.count > 300);
        }
    }
}
