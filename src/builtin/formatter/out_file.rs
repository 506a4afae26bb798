//! The `out_file` formatter.

use schemars::JsonSchema;
use serde::Deserialize;
use smart_default::SmartDefault;

use super::cell::write_escaped_field;
use super::newline::LineEnd;
use crate::config;
use crate::event::json;
use crate::plugin::helpers::time::{TimeFormatter, WrittenAs};
use crate::plugin::{Formatter, Plugin, Setup};

/// Writes the time, the tag and the record as JSON. A tab or line end in the tag is written as `\t`, `\n` or `\r`.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct Params {
    /// Write the time.
    #[default(true)]
    output_time: bool,
    /// Write the tag.
    #[default(true)]
    output_tag: bool,
    /// The separator between the parts: `SPACE`, `COMMA` or `TAB`. Any other value means a tab.
    #[default("TAB")]
    delimiter: String,
}

impl Plugin for Params {
    type Kind = Box<dyn Formatter>;
    const NAME: &'static str = "out_file";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let delimiter = match self.delimiter.to_ascii_uppercase() {
            name if name.contains("SPACE") => b' ',
            name if name.contains("COMMA") => b',',
            _ => b'\t',
        };
        let mut time = self.output_time.then_some(TimeFormatter::read(setup.section(), WrittenAs::String)?);
        Ok(LineEnd::read_required(setup.section())?.after(move |tag, event, out| {
            if let Some(time) = &mut time {
                time.write_text(event.time, out);
                out.push(delimiter);
            }
            if self.output_tag {
                write_escaped_field(tag.as_bytes(), out);
                out.push(delimiter);
            }
            json::write(event.record.raw(), out);
        }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::builtin::formatter::tests::formatted;
    use crate::testing::Rig;

    #[test]
    fn the_parts_before_the_record_can_be_chosen() {
        for (body, expected) in [
            ("utc", "2025-06-15T15:06:40Z\ttest.tag\t"),
            ("localtime false\noutput_tag false\ndelimiter space", "2025-06-15T15:06:40Z "),
            ("timezone Europe/Berlin\ndelimiter |", "2025-06-15T17:06:40+02:00\ttest.tag\t"),
            ("timezone +05:30\ntime_format %R.%L %z", "20:36.123 +0530\ttest.tag\t"),
            ("time_type unixtime", "1750000000\ttest.tag\t"),
            ("time_type float", "1750000000.123456789\ttest.tag\t"),
            ("output_time false\ndelimiter COMMA\nadd_newline false", "test.tag,"),
        ] {
            assert_eq!(formatted(&format!("out_file\n{body}"), &[json!({"n": 1})]), format!("{expected}{{\"n\":1}}\n"));
        }
    }

    #[test]
    fn utc_and_localtime_must_agree() {
        let refusal = Rig::new().refusal::<Box<dyn Formatter>>("@type out_file\nutc true\nlocaltime true");
        assert!(refusal.contains("localtime"), "{refusal}");
    }
}
