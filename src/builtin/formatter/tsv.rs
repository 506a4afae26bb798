//! The `tsv` formatter.

use schemars::JsonSchema;
use serde::Deserialize;

use super::cell::write_escaped_field;
use super::newline::LineEnd;
use crate::builtin::defaults;
use crate::config;
use crate::plugin::{Formatter, Plugin, Setup, text_of};

/// Writes the values of some fields with tabs between them. A tab or line end in a value is written as `\t`,
/// `\n` or `\r`. Nothing else is escaped, so a backslash stays as it is. If `delimiter` is not a tab and values may
/// contain it, use `csv`.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The fields to write. A missing field is written as empty text.
    keys: Vec<String>,
    /// The text between values.
    #[serde(default = "defaults::tab")]
    delimiter: String,
}

impl Plugin for Params {
    type Kind = Box<dyn Formatter>;
    const NAME: &'static str = "tsv";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        setup.describe(|plugin| plugin.writes_raw_text = true);
        let mut scratch = Vec::new();
        Ok(LineEnd::read(setup.section())?.after(move |_, event, out| {
            for (index, key) in self.keys.iter().enumerate() {
                if index > 0 {
                    out.extend_from_slice(self.delimiter.as_bytes());
                }
                write_escaped_field(text_of(event.record.get(key.as_bytes()), &mut scratch), out);
            }
        }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::builtin::formatter::tests::formatted;

    #[test]
    fn writes_the_keys_in_their_order() {
        let records = [json!({"c": "x\ty\r\nz\\", "a": [1, null]})];
        assert_eq!(formatted("tsv\nkeys a,b,c", &records), "[1, nil]\t\tx\\ty\\r\\nz\\\n");
        assert_eq!(formatted("tsv\nkeys b,c\ndelimiter ::\nnewline crlf", &records), "::x\\ty\\r\\nz\\\r\n");
    }
}
