//! The `csv` formatter.

use schemars::JsonSchema;
use serde::Deserialize;

use super::newline::LineEnd;
use crate::builtin::defaults;
use crate::event::{Accessor, Event, Number, Raw, Value};
use crate::plugin::{Formatter, Plugin, Setup};
use crate::{config, ruby};

/// Writes the values of some fields with commas between them.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The fields to write, as names or as record accessors such as `$.user.name`.
    fields: Vec<Accessor>,
    /// The text between values. `TAB` and `\t` mean a tab.
    #[serde(default = "defaults::comma")]
    delimiter: String,
    /// Put every value in quotes, and not only those that need them.
    #[serde(default = "defaults::yes")]
    force_quotes: bool,
    /// Put `'` before text that a spreadsheet would run as a formula: text that starts with `=`, `+`, `-` or `@`,
    /// except for numbers and a sign alone. Turn this off for files that programs read.
    #[serde(default = "defaults::yes")]
    escape_formulas: bool,
}

impl Plugin for Params {
    type Kind = Box<dyn Formatter>;
    const NAME: &'static str = "csv";

    fn build(mut self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        setup.describe(|plugin| plugin.writes_raw_text = true);
        self.fields.retain(|field| !field.source().is_empty());
        if self.fields.is_empty() {
            return Err(setup.error_at("fields", "`fields` names no field"));
        }
        if matches!(&*self.delimiter, "TAB" | r"\t") {
            self.delimiter = "\t".into();
        }
        let special = Vec::from_iter(self.delimiter.chars().chain(['"', '\r', '\n']).map(String::from));
        let mut scratch = Vec::new();
        Ok(LineEnd::read(setup.section())?.after(move |_, event, out| self.write(event, &special, &mut scratch, out)))
    }
}

impl Params {
    /// A value needs quotes if it has any of the `special` characters. `scratch` is a buffer for each value's text.
    fn write(&self, event: Event<'_>, special: &[String], scratch: &mut Vec<u8>, out: &mut Vec<u8>) {
        for (index, field) in self.fields.iter().enumerate() {
            if index > 0 {
                out.extend_from_slice(self.delimiter.as_bytes());
            }
            let value = field.get(event.record).map_or(Value::Nil, Raw::value);
            scratch.clear();
            ruby::write_to_s(value, scratch);
            if self.escape_formulas && matches!(value, Value::Text(text) if is_formula(text)) {
                scratch.insert(0, b'\'');
            }
            let holds = |character: &String| match character.as_bytes() {
                &[byte] => memchr::memchr(byte, scratch).is_some(),
                bytes => memchr::memmem::find(scratch, bytes).is_some(),
            };
            // An empty string is always quoted, to distinguish it from null.
            if self.force_quotes || value == Value::Text(b"") || special.iter().any(holds) {
                write_quoted(scratch, out);
            } else {
                out.extend_from_slice(scratch);
            }
        }
    }
}

fn is_formula(text: &[u8]) -> bool {
    // East Asian spreadsheets also start a formula at the full-width signs.
    const SIGNS: [&str; 8] = ["=", "+", "-", "@", "＝", "＋", "－", "＠"];
    let text = text.trim_ascii();
    let after_sign = SIGNS.iter().find_map(|sign| text.strip_prefix(sign.as_bytes()));
    after_sign.is_some_and(|rest| !rest.is_empty()) && Number::parse(text).is_none()
}

fn write_quoted(mut text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    while let Some(at) = memchr::memchr(b'"', text) {
        out.extend_from_slice(&text[..=at]);
        out.push(b'"');
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
    out.push(b'"');
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::builtin::formatter::tests::formatted;
    use crate::testing::Rig;

    #[test]
    fn quotes_all_values_or_those_that_need_it() {
        let records = [json!({"a": "", "c": {"d": "x\"y"}, "e": "1,2"})];
        assert_eq!(formatted("csv\nfields a,b,$.c.d,e,", &records), "\"\",\"\",\"x\"\"y\",\"1,2\"\n");
        let body = "csv\nfields a,b,$.c.d,e\nforce_quotes false\ndelimiter TAB\nadd_newline false";
        assert_eq!(formatted(body, &records), "\"\"\t\t\"x\"\"y\"\t1,2");
    }

    #[test]
    fn needs_a_field() {
        assert!(Rig::new().refusal::<Box<dyn Formatter>>("@type csv\nfields ,").contains("no field"));
    }

    #[test]
    fn text_that_a_spreadsheet_would_evaluate_gets_an_apostrophe() {
        let cell = |value: serde_json::Value, more| {
            formatted(&format!("csv\nfields a\nforce_quotes false\n{more}"), &[json!({"a": value})])
        };
        for text in ["=1+1", "+A1", "-2+3", "@SUM(1)", "\t=1", " =1", "＝1", "-inf"] {
            assert_eq!(cell(text.into(), ""), format!("'{text}\n"));
            assert_eq!(cell(text.into(), "escape_formulas false"), format!("{text}\n"));
        }
        for text in ["-", "-5", "+3.5", "-1e3", "a=1"] {
            assert_eq!(cell(text.into(), ""), format!("{text}\n"));
        }
        assert_eq!(cell(json!(-1e20), ""), "-1.0e+20\n");
    }
}
