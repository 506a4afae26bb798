//! The `ltsv` formatter.

use memchr::memmem::Finder;
use schemars::JsonSchema;
use serde::Deserialize;
use smart_default::SmartDefault;

use super::cell::write_on_one_line;
use super::newline::LineEnd;
use crate::plugin::{Formatter, Plugin, Setup};
use crate::{config, ruby};

/// Writes each field as `label:value`, with tabs between them. A line end in a label or value is written as `\n` or `\r`.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct Params {
    /// The text between pairs.
    #[default("\t")]
    delimiter: String,
    /// The text between a label and its value.
    #[default(":")]
    label_delimiter: String,
    /// Replaces a delimiter inside a label or value. `\0` inserts the delimiter, and `\\` a backslash.
    #[default(" ")]
    replacement: String,
}

impl Plugin for Params {
    type Kind = Box<dyn Formatter>;
    const NAME: &'static str = "ltsv";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        setup.describe(|plugin| plugin.writes_raw_text = true);
        if self.delimiter.is_empty() {
            return Err(setup.error_at("delimiter", "`delimiter` is empty; white space and `#` need quotes"));
        }
        let parts = self.replacement.split(r"\\");
        let parts = parts.map(|part| part.replace(r"\&", r"\0").replace(r"\0", &self.delimiter));
        let replacement = parts.collect::<Vec<_>>().join(r"\");
        let delimiter = Finder::new(&self.delimiter).into_owned();
        let mut scratch = Vec::new();
        Ok(LineEnd::read(setup.section())?.after(move |_, event, out| {
            let start = out.len();
            for (label, value) in event.record.fields() {
                if out.len() > start {
                    out.extend_from_slice(delimiter.needle());
                }
                write_replacing(ruby::to_s(label.value(), &mut scratch), &delimiter, &replacement, out);
                out.extend_from_slice(self.label_delimiter.as_bytes());
                write_replacing(ruby::to_s(value.value(), &mut scratch), &delimiter, &replacement, out);
            }
        }))
    }
}

#[inline]
fn write_replacing(mut text: &[u8], delimiter: &Finder<'_>, replacement: &str, out: &mut Vec<u8>) {
    while let Some(at) = delimiter.find(text) {
        write_on_one_line(&text[..at], out);
        out.extend_from_slice(replacement.as_bytes());
        text = &text[at + delimiter.needle().len()..];
    }
    write_on_one_line(text, out);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::builtin::formatter::tests::formatted;

    #[test]
    fn replaces_the_delimiter_in_values() {
        let records = [json!({"a": "x\ty", "b": null, "c": [1, 2]})];
        assert_eq!(formatted("ltsv", &records), "a:x y\tb:\tc:[1, 2]\n");
        let body = "ltsv\ndelimiter ,\nlabel_delimiter =\nreplacement \\\\\\0\nadd_newline false";
        assert_eq!(formatted(body, &records), "a=x\ty,b=,c=[1\\, 2]");
    }

    #[test]
    fn neither_a_label_nor_a_value_starts_a_row_or_a_column() {
        assert_eq!(formatted("ltsv", &[json!({"a\tb\n": "c\r\nd\te"})]), "a b\\n:c\\r\\nd e\n");
    }
}
