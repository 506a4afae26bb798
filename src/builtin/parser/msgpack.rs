//! The `msgpack` parser.

use schemars::JsonSchema;
use serde::Deserialize;

use super::fields::FieldWriter;
use super::items;
use crate::config;
use crate::event::{Raw, Text, repeated};
use crate::plugin::helpers::time::ReadAs;
use crate::plugin::{ParseError, Parsed, Parser, Plugin, Setup};

/// Reads MessagePack values, one after another. A map is one event, and an array of maps several.
#[derive(Deserialize, JsonSchema)]
pub struct Params {}

impl Plugin for Params {
    type Kind = Box<dyn Parser>;
    const NAME: &'static str = "msgpack";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        Ok(Box::new(Msgpack(FieldWriter::read(setup, "", ReadAs::String)?)))
    }
}

#[derive(Clone)]
struct Msgpack(FieldWriter);

impl Parser for Msgpack {
    fn parse(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        let mut rest = text.bytes();
        let mut outcome = Ok(());
        while !rest.is_empty() && !out.is_over_limit() {
            let checked = repeated::check(rest).map_err(|flaw| ParseError::Invalid(flaw.to_string().into()))?;
            let value = &rest[..checked.length];
            let merged = checked.has_repeats.then(|| repeated::merged(value));
            outcome = outcome.and(items::push(Raw::new(merged.as_deref().unwrap_or(value)), &mut self.0, out));
            rest = &rest[checked.length..];
        }
        outcome
    }

    fn fork(&self) -> Option<Box<dyn Parser>> {
        Some(Box::new(self.clone()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::event::EventTime;
    use crate::testing::{NOW, Rig, entries, parse};

    #[test]
    fn reads_maps_and_arrays_of_them() {
        let events = parse("@type msgpack", b"\x81\xa4time\x01\x92\x80\x81\xa0\x02").unwrap();
        assert_eq!(events, [(NOW, json!({"time": 1})), (NOW, json!({})), (NOW, json!({"": 2}))]);
        let events = parse("@type msgpack\ntime_key t\ntime_type unixtime\ntypes n:string", b"\x82\xa1t\x05\xa1n\x07");
        assert_eq!(events.unwrap(), [(EventTime::new(5, 0), json!({"n": "7"}))]);
    }

    #[test]
    fn a_repeated_key_keeps_its_last_value() {
        let mut parser: Box<dyn Parser> = Rig::new().build("@type msgpack").unwrap();
        let mut parsed = Parsed::new("t".into(), NOW);
        parser.parse(Text::new(b"\x83\xa1a\x01\xa1b\x02\xa1a\x82\xa1c\x03\xa1c\x04\x80"), &mut parsed).unwrap();
        assert_eq!(parsed.entries, entries(&[json!({"a": {"c": 4}, "b": 2}), json!({})]));
    }

    #[test]
    fn anything_else_is_an_error() {
        for text in [&b"\x01"[..], b"\x81\xa1a", b"\xc1", b"\xdf\xff\xff\xff\xff", b"\x01\x80"] {
            assert!(parse("@type msgpack", text).is_err(), "{text:02x?}");
        }
    }
}
