//! The `single_value` formatter.

use schemars::JsonSchema;
use serde::Deserialize;

use super::newline::LineEnd;
use crate::builtin::defaults;
use crate::plugin::{Formatter, Plugin, Setup};
use crate::{config, ruby};

/// Writes one field of each record, with its bytes unchanged.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The field to write. A record without it gives an empty line.
    #[serde(default = "defaults::message")]
    message_key: String,
}

impl Plugin for Params {
    type Kind = Box<dyn Formatter>;
    const NAME: &'static str = "single_value";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        setup.describe(|plugin| plugin.writes_raw_text = true);
        Ok(LineEnd::read(setup.section())?.after(move |_, event, out| {
            if let Some(value) = event.record.get(self.message_key.as_bytes()) {
                ruby::write_to_s(value.value(), out);
            }
        }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::builtin::formatter::tests::formatted;

    #[test]
    fn writes_any_value_as_ruby_does() {
        let records =
            [json!({"message": "a\t\""}), json!({}), json!({"message": 1.0}), json!({"message": ["a", null]})];
        assert_eq!(formatted("SingleValue", &records), "a\t\"\n\n1.0\n[\"a\", nil]\n");
    }

    #[test]
    fn the_field_and_the_line_end_can_be_chosen() {
        let records = [json!({"message": "a", "log": "b"})];
        assert_eq!(formatted("single_value\nmessage_key log\nadd_newline false", &records), "b");
        assert_eq!(formatted("single_value\nnewline crlf", &records), "a\r\n");
    }
}
