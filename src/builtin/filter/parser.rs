//! The `parser` filter.

use schemars::JsonSchema;
use serde::Deserialize;

use super::until_ready::{Readiness, UntilReady};
use crate::builtin::defaults;
use crate::config;
use crate::event::{Accessor, Entries, Event, Raw, Record, Tag, Text, Value, decode, encode, repair_utf8};
use crate::metrics::{excerpt, warn_throttled};
use crate::plugin::{Clock, DeadLetters, Filter, Filtered, Flat, ParseError, Parsed, Parser, Plugin, Reading, Setup};

const NO_FIELDS: &[u8] = &[0x80];

/// Parses the text in one field with the parser of its `<parse>` section, and replaces the record with the result.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Params {
    /// The field that holds the text: a name, or a path such as `$.event.payload`.
    key_name: Accessor,
    /// Add the parsed fields to the record instead of replacing it, and pass on records that do not parse.
    #[serde(default)]
    reserve_data: bool,
    /// Keep the event's time, even if the parser finds another.
    #[serde(default)]
    reserve_time: bool,
    /// With `reserve_data`, remove the `key_name` field once it has parsed.
    #[serde(default)]
    remove_key_name_field: bool,
    /// Replace bytes that are not UTF-8 with `?` before parsing.
    #[serde(default)]
    replace_invalid_sequence: bool,
    /// Text to put before the name of each parsed field.
    inject_key_prefix: Option<String>,
    /// The field under which the parsed fields are nested.
    hash_value_field: Option<String>,
    /// Send a record that lacks the field or does not parse to `@ERROR`.
    #[serde(default = "defaults::yes")]
    emit_invalid_record_to_error: bool,
}

impl Plugin for Params {
    type Kind = Box<dyn Filter>;
    const NAME: &'static str = "parser";
    const FLAT: &'static [Flat] = &[Flat::Parse];

    fn build(mut self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        // `suppress_parse_error_log` is the old, inverted form of `emit_invalid_record_to_error`.
        if setup.section().value("suppress_parse_error_log")? == Some(true)
            && !setup.section().has("emit_invalid_record_to_error")
        {
            self.emit_invalid_record_to_error = false;
        }
        let estimate = setup.section().child("parse").map(|parse| parse.value("estimate_current_event"));
        let mut parser = setup.parser(None)?;
        parser.adapt(Reading { keeps_tag: true, ..Reading::default() });
        let filter = ParserFilter {
            parser,
            estimates_time: estimate.transpose()?.flatten().unwrap_or(true),
            // With `reserve_data` the record is passed on, so it must not also become a dead letter.
            rejects: self.emit_invalid_record_to_error && (!self.reserve_data || setup.has_error_label()),
            dead_letters: setup.dead_letters(),
            clock: setup.clock(),
            params: self,
            scrubbed: String::new(),
            remainder: Vec::new(),
            shaped: Vec::new(),
        };
        Ok(UntilReady::around(filter, setup.rejects()))
    }
}

struct ParserFilter {
    params: Params,
    parser: Box<dyn Parser>,
    /// Whether text without a time gets the current time. Otherwise the event keeps its time.
    estimates_time: bool,
    /// Whether a record that fails goes to `@ERROR`.
    rejects: bool,
    dead_letters: DeadLetters,
    clock: Clock,
    /// The text with its invalid bytes replaced.
    scrubbed: String,
    /// The record without its `key_name` field.
    remainder: Vec<u8>,
    /// The parsed fields, prefixed and nested.
    shaped: Vec<u8>,
}

enum Failure<'a> {
    Absent,
    NotText,
    Unparsed(ParseError, &'a [u8]),
    TooDeep,
}

impl Filter for ParserFilter {
    fn filter(&mut self, tag: &Tag, entries: &Entries, out: &mut Filtered) {
        let now = self.clock.now();
        let mut parsed = Parsed::new(tag.clone(), now);
        self.parser.announce(entries.iter().filter_map(|event| {
            let bytes = self.params.text_in(event.record).ok()?;
            Some(self.params.scrub(bytes, &mut self.scrubbed).bytes().to_vec())
        }));
        let Params { reserve_data, reserve_time, inject_key_prefix, hash_value_field, .. } = &self.params;
        // Then the parser's events need no change, and it can add them to the result itself.
        let is_direct = !reserve_data && !reserve_time && inject_key_prefix.is_none() && hash_value_field.is_none();
        let swap = |parsed: &mut Parsed, out: &mut Filtered| {
            if is_direct {
                std::mem::swap(&mut parsed.entries, &mut out.entries);
            }
        };
        swap(&mut parsed, out);
        for event in entries.iter() {
            parsed.now = if self.estimates_time { now } else { event.time };
            let count_before = out.entries.count();
            let mut outcome = self.parse(event.record, &mut parsed);
            if !is_direct || parsed.has_other_tags() {
                swap(&mut parsed, out);
                // A parser may fail on one item of an array and still produce events for the others.
                outcome = outcome.and(self.pass_on(event, &mut parsed, out));
                parsed.entries_of_all_tags().for_each(Entries::clear);
                swap(&mut parsed, out);
            }
            if let Err(Failure::Unparsed(ParseError::Interrupted { reason, may_retry }, _)) = &outcome {
                // Dropping a part of the receipt fails the batch.
                if *may_retry && out.receipt.is_retried() {
                    drop(out.hold())
                } else {
                    out.reject(event, reason)
                }
                continue;
            }
            if self.params.reserve_data && out.entries.count() == count_before {
                match outcome {
                    // In Fluentd the parser raises here, which leaves the record as it is.
                    Err(Failure::Unparsed(ParseError::Invalid(_), _)) => out.entries.push_event(event),
                    _ => self.keep(event, &mut out.entries),
                }
            }
            if let Err(failure) = outcome {
                let reason = std::fmt::from_fn(|f| failure.describe(self.params.key_name.source(), f));
                if self.rejects {
                    out.reject(event, reason);
                } else if self.params.emit_invalid_record_to_error {
                    warn_throttled!(tag; tag = &**tag, %reason, "a record is passed on unparsed");
                }
            }
        }
        swap(&mut parsed, out);
        if self.params.emit_invalid_record_to_error && !self.params.reserve_data {
            self.dead_letters.keep(&mut parsed.bad_input, (tag, None), &out.receipt, &mut out.pressure);
        } else if !self.params.reserve_data {
            self.dead_letters.discard(parsed.bad_input);
        }
    }
}

impl Readiness for ParserFilter {
    fn is_ready(&mut self) -> bool {
        self.parser.is_ready_or_panics()
    }

    fn ready_fork(&self) -> Option<Self> {
        Some(Self {
            parser: self.parser.fork()?,
            params: self.params.clone(),
            dead_letters: self.dead_letters.clone(),
            scrubbed: String::new(),
            remainder: Vec::new(),
            shaped: Vec::new(),
            ..*self
        })
    }
}

impl ParserFilter {
    fn parse<'a>(&mut self, record: Record<'a>, parsed: &mut Parsed) -> Result<(), Failure<'a>> {
        let bytes = self.params.text_in(record)?;
        let text = self.params.scrub(bytes, &mut self.scrubbed);
        match self.parser.parse(text, parsed) {
            // Blank text is not an error, unless dropping the record would lose other fields.
            Err(_) if text.is_blank() && (self.params.reserve_data || record.fields().count() == 1) => Ok(()),
            result => result.map_err(|error| Failure::Unparsed(error, bytes)),
        }
    }

    /// Emits each event that the parser found. They all keep the tag of the batch.
    fn pass_on(&mut self, event: Event<'_>, parsed: &mut Parsed, out: &mut Filtered) -> Result<(), Failure<'static>> {
        let params = &self.params;
        let mut original = event.record;
        let mut outcome = Ok(());
        if params.reserve_data && params.remove_key_name_field {
            self.remainder.clear();
            params.key_name.write_without(original, &mut self.remainder);
            original = Record::new(&self.remainder);
        }
        for found in parsed.entries_of_all_tags().flat_map(|entries| entries.iter()) {
            let fields = params.shape(found.record, &mut self.shaped);
            if params.hash_value_field.is_some() && decode::value_length(fields.raw().bytes()).is_err() {
                outcome = Err(Failure::TooDeep);
                continue;
            }
            out.entries.push(if params.reserve_time { event.time } else { found.time }, |out| {
                if params.reserve_data {
                    original.write_merged(fields, out);
                } else {
                    out.extend_from_slice(fields.raw().bytes());
                }
            });
        }
        outcome
    }

    /// Passes on an event that produced no fields. As in Fluentd, it still gets its `hash_value_field`.
    fn keep(&mut self, event: Event<'_>, out: &mut Entries) {
        if self.params.hash_value_field.is_none() {
            return out.push_event(event);
        }
        let fields = self.params.shape(Record::new(NO_FIELDS), &mut self.shaped);
        out.push(event.time, |out| event.record.write_merged(fields, out));
    }
}

impl Params {
    #[inline]
    fn text_in<'a>(&self, record: Record<'a>) -> Result<&'a [u8], Failure<'a>> {
        match self.key_name.get(record).map(Raw::value) {
            Some(Value::Text(bytes)) => Ok(bytes),
            None | Some(Value::Nil) => Err(Failure::Absent),
            Some(_) => Err(Failure::NotText),
        }
    }

    /// Applies `replace_invalid_sequence`.
    #[inline]
    fn scrub<'a>(&self, bytes: &'a [u8], scrubbed: &'a mut String) -> Text<'a> {
        let text = Text::new(bytes);
        if !self.replace_invalid_sequence || text.is_utf8() {
            return text;
        }
        scrubbed.clear();
        scrubbed.extend(repair_utf8(bytes, |_| "?"));
        scrubbed.as_str().into()
    }

    /// Applies `inject_key_prefix` and `hash_value_field`.
    fn shape<'a>(&self, fields: Record<'a>, out: &'a mut Vec<u8>) -> Record<'a> {
        if self.inject_key_prefix.is_none() && self.hash_value_field.is_none() {
            return fields;
        }
        out.clear();
        if let Some(name) = &self.hash_value_field {
            encode::map_header(out, 1);
            encode::str(out, name);
        }
        match &self.inject_key_prefix {
            Some(prefix) => write_prefixed(prefix, fields, out),
            None => out.extend_from_slice(fields.raw().bytes()),
        }
        Record::new(out)
    }
}

fn write_prefixed(prefix: &str, fields: Record<'_>, out: &mut Vec<u8>) {
    let header = encode::OpenHeader::new(out);
    let mut count = 0;
    for (key, value) in fields.fields() {
        match key.as_text() {
            Some(name) => encode::joined_text(out, prefix, Text::new(name)),
            None => out.extend_from_slice(key.bytes()),
        }
        out.extend_from_slice(value.bytes());
        count += 1;
    }
    header.close_map(out, count);
}

impl Failure<'_> {
    fn describe(&self, key: &str, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Absent => write!(f, "{key} does not exist"),
            Self::NotText => write!(f, "{key} is not a string"),
            Self::Unparsed(error, text) => write!(f, "{error}: {:?}", excerpt(text)),
            Self::TooDeep => write!(f, "{key} is too deeply nested to be put under `hash_value_field`"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;
    use crate::event::{Guarantee, MAX_DEPTH, Receipt};
    use crate::testing::remote::{REMOTE_PARSE, messages};
    use crate::testing::{NOW, Rig, TAG, entries, filter, records};

    fn section(params: &str, parse: &str) -> String {
        format!("@type parser\nkey_name log\n{params}\n<parse>\n@type json\n{parse}\n</parse>")
    }

    fn run(body: &str, input: &Entries) -> Entries {
        let mut out = Filtered::new(Receipt::issue(Guarantee::Durable).0, 0);
        Rig::new().build::<Box<dyn Filter>>(body).unwrap().filter(&TAG.into(), input, &mut out);
        out.entries
    }

    #[test]
    fn shapes_the_record() {
        let input = [json!({"a": 0, "log": r#"[{"b":1,"a":2},{"log":3}]"#})];
        let merge = "reserve_data true\nremove_key_name_field true";
        for (params, expected) in [
            ("", r#"[{"b":1,"a":2},{"log":3}]"#),
            (merge, r#"[{"a":2,"b":1},{"a":0,"log":3}]"#),
            ("inject_key_prefix p.\nhash_value_field h", r#"[{"h":{"p.b":1,"p.a":2}},{"h":{"p.log":3}}]"#),
            (&format!("{merge}\nhash_value_field a"), r#"[{"a":{"b":1,"a":2}},{"a":{"log":3}}]"#),
        ] {
            assert_eq!(Json::from(filter(&section(params, ""), &input).0).to_string(), expected);
        }
    }

    #[test]
    fn wide_records_merge_like_narrow_ones() {
        for width in [4, 100] {
            let fields = |from: usize, value: u8| (from..from + width).map(move |n| (format!("k{n}"), value));
            let log = Json::from_iter(fields(2, 1)).to_string();
            let mut record = Json::from_iter(fields(0, 0));
            record["log"] = log.into();
            let (passed, _) = filter(&section("reserve_data true\nremove_key_name_field true", ""), &[record]);
            assert_eq!(passed[0].to_string(), Json::from_iter(fields(0, 0).chain(fields(2, 1))).to_string());
        }
    }

    #[test]
    fn a_bad_record_is_rejected_and_under_reserve_data_also_kept() {
        let bad = vec![json!({}), json!({"log": null}), json!({"log": 7}), json!({"log": "x"})];
        let bad = [bad, vec![json!({"log": r#"{"time":[]}"#})]].concat();
        assert_eq!(filter(&section("", ""), &bad), (vec![], bad.clone()));
        let keep = "reserve_data true\nremove_key_name_field true";
        assert_eq!(filter(&section(keep, ""), &bad), (bad.clone(), bad.clone()));
        assert_eq!(filter(&section("emit_invalid_record_to_error false", ""), &bad), (vec![], vec![]));
        let partly = vec![json!({"log": r#"[{"n":1},7]"#})];
        assert_eq!(filter(&section("", ""), &partly), (vec![json!({"n": 1})], partly));
        let empty = vec![json!({"log": "[]"})];
        assert_eq!(filter(&section(keep, ""), &empty), (empty, vec![]));
    }

    #[test]
    fn the_time_is_the_parsed_one_or_the_present_or_the_events_own() {
        let input = entries(&[json!({"log": r#"{"time":5}"#}), json!({"log": "{}"})]);
        let times = |params, parse| run(&section(params, parse), &input).iter().map(|e| e.time).collect::<Vec<_>>();
        assert_eq!(times("reserve_time true", ""), [NOW, NOW]);
        assert_eq!(times("", "estimate_current_event false"), [crate::event::EventTime::new(5, 0), NOW]);
        assert_ne!(times("", "")[1], NOW);
    }

    #[test]
    fn replaces_invalid_bytes_only_when_asked() {
        let mut input = Entries::default();
        input.push(NOW, |out| out.extend_from_slice(b"\x81\xa3log\xc4\x05\xe3\x81a\xff\xff"));
        let message = |params| records(&run(&section(params, "").replace("json", "none"), &input)).remove(0);
        assert_eq!(message("replace_invalid_sequence true"), json!({"message": "?a??"}));
        assert_eq!(message(""), json!({"message": {"hex": "e38161ffff"}}));
    }

    #[test]
    fn nesting_never_takes_a_record_past_the_limit() {
        for depth in MAX_DEPTH - 3..=MAX_DEPTH {
            let text = format!("{{\"a\":{}1{}}}", "[".repeat(depth), "]".repeat(depth));
            let input = entries(&[json!({"log": text})]);
            let out = run(&section("hash_value_field h\nreserve_data true", ""), &input);
            assert_eq!((out.count(), out.iter().count()), (1, 1));
        }
    }

    #[test]
    fn blank_text_is_an_error_only_where_other_fields_would_be_lost() {
        let input = [json!({"log": " \n"}), json!({"log": "", "other": 1})];
        assert_eq!(filter(&section("", ""), &input), (vec![], input[1..].to_vec()));
        assert_eq!(filter(&section("reserve_data true", ""), &input), (input.to_vec(), vec![]));
    }

    #[test]
    fn suppressing_parse_errors_keeps_records_from_the_error_label() {
        for (params, rejected) in [
            ("suppress_parse_error_log true", 0),
            ("suppress_parse_error_log false", 1),
            ("suppress_parse_error_log\nemit_invalid_record_to_error true", 1),
        ] {
            assert_eq!(filter(&section(params, ""), &[json!({"log": "text"})]).1.len(), rejected, "{params}");
        }
    }

    #[test]
    fn a_batch_takes_one_trip_to_a_remote_parser() {
        let mut input = entries(&[json!({"log": "a"}), json!({}), json!({"log": 7}), json!({"log": "bad"})]);
        input.push(NOW, |out| out.extend_from_slice(b"\x81\xa3log\xc4\x02b\xff"));
        let body = format!("@type parser\nkey_name log\nreplace_invalid_sequence true\n{REMOTE_PARSE}");
        let mut out = Filtered::new(Receipt::issue(Guarantee::Durable).0, 0);
        Rig::with_remote().build::<Box<dyn Filter>>(&body).unwrap().filter(&TAG.into(), &input, &mut out);
        assert_eq!(messages(&records(&out.entries)), ["1 a", "1 b?"]);
        assert_eq!(out.rejected.unwrap().0.count(), 3);
    }
}
