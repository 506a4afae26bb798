//! The `json` formatter.

use schemars::JsonSchema;
use serde::Deserialize;

use super::newline::LineEnd;
use crate::config;
use crate::event::json;
use crate::plugin::{Formatter, Plugin, Setup};

/// Writes each record as JSON, without its tag and time.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// Has no effect: there is one JSON writer.
    #[serde(rename = "json_parser")]
    _json_parser: Option<String>,
}

impl Plugin for Params {
    type Kind = Box<dyn Formatter>;
    const NAME: &'static str = "json";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        Ok(LineEnd::read(setup.section())?.after(|_, event, out| json::write(event.record.raw(), out)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::builtin::formatter::tests::formatted;

    #[test]
    fn writes_a_record_a_line() {
        let records = [json!({"z": [1e20, null], "a": "é\n"}), json!({})];
        assert_eq!(formatted("json", &records), "{\"z\":[1.0e+20,null],\"a\":\"é\\n\"}\n{}\n");
        assert_eq!(formatted("json\nadd_newline false", &records[1..]), "{}");
    }
}
