//! The `none` parser.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::builtin::defaults;
use crate::config;
use crate::event::{Text, encode};
use crate::plugin::{ParseError, Parsed, Parser, Plugin, Setup};

/// Stores each line unparsed in one field.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The field for the line.
    #[serde(default = "defaults::message")]
    message_key: String,
}

impl Plugin for Params {
    type Kind = Box<dyn Parser>;
    const NAME: &'static str = "none";

    fn build(self, _: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        Ok(Box::new(WholeLine::new(&self.message_key, &[])))
    }
}

/// Makes records that differ only in the line, so the bytes before and after the line are encoded only once.
#[derive(Clone)]
pub(super) struct WholeLine {
    before: Vec<u8>,
    after: Vec<u8>,
}

impl WholeLine {
    /// The `fixed` fields follow the line. All keys must be distinct.
    pub(super) fn new(key: &str, fixed: &[(&str, &str)]) -> Self {
        let mut before = Vec::new();
        encode::map_header(&mut before, 1 + fixed.len());
        encode::str(&mut before, key);
        let after = fixed.iter().flat_map(|&(key, value)| [key, value]).flat_map(encode::encoded_str).collect();
        Self { before, after }
    }
}

impl Parser for WholeLine {
    fn parse(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        out.entries.push(out.now, |record| {
            record.extend_from_slice(&self.before);
            encode::text(record, text);
            if !self.after.is_empty() {
                record.extend_from_slice(&self.after);
            }
        });
        Ok(())
    }

    fn fork(&self) -> Option<Box<dyn Parser>> {
        Some(Box::new(self.clone()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::{NOW, parse};

    #[test]
    fn keeps_every_byte() {
        assert_eq!(parse("@type none", " a\t"), Ok(vec![(NOW, json!({"message": " a\t"}))]));
        assert_eq!(parse("@type none\nmessage_key log", b"\x82\xa0"), Ok(vec![(NOW, json!({"log": {"hex": "82a0"}}))]));
    }
}
