//! The `msgpack` formatter.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config;
use crate::event::Event;
use crate::plugin::{Formatter, Plugin, Setup};

/// Writes each record as MessagePack, without its tag and time.
#[derive(Deserialize, JsonSchema)]
pub struct Params {}

impl Plugin for Params {
    type Kind = Box<dyn Formatter>;
    const NAME: &'static str = "msgpack";

    fn build(self, _: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        Ok(Box::new(self))
    }
}

impl Formatter for Params {
    fn format(&mut self, _: &str, event: Event<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        out.extend_from_slice(event.record.raw().bytes());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::{entries, format};

    #[test]
    fn writes_records_with_nothing_between_them() {
        assert_eq!(format("@type msgpack", &entries(&[json!({"a": 1}), json!({})])).unwrap(), b"\x81\xa1a\x01\x80");
    }
}
