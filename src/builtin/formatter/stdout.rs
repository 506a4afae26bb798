//! The `stdout` formatter.

use schemars::JsonSchema;
use serde::Deserialize;
use smart_default::SmartDefault;

use super::cell::{write_escaped_field, write_on_one_line};
use crate::config;
use crate::event::{Event, Text};
use crate::plugin::{Formatter, Plugin, Setup};
use crate::text::{Strftime, TimeWriter, Zone};

/// Writes the local time, the tag and the record, in the layout of the agent's own log.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct Params {
    /// The formatter for the record. It takes its parameters from the same section.
    #[default("json")]
    output_type: String,
    /// The `strftime` format of the time.
    #[default("%Y-%m-%d %H:%M:%S.%N %z")]
    time_format: String,
}

impl Plugin for Params {
    type Kind = Box<dyn Formatter>;
    const NAME: &'static str = "stdout";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        if config::same_name(&self.output_type, Self::NAME) {
            return Err(setup.error_at("output_type", "`output_type` must name another formatter"));
        }
        let mut section = setup.section().raw.clone();
        section.set("@type", self.output_type);
        let entry = setup.registry().find::<Self::Kind>(setup.section().reading(&section), None);
        let entry = entry
            .map_err(|error| config::Error { help: error.help, ..section.error_at("output_type", error.message) })?;
        let record = entry.build(&setup.with_section(&section))?;
        let time = TimeWriter::new(Strftime::new(&self.time_format), Zone::local());
        Ok(Box::new(Stdout { time, record, text: Vec::new() }))
    }
}

struct Stdout {
    time: TimeWriter,
    record: Box<dyn Formatter>,
    text: Vec<u8>,
}

impl Formatter for Stdout {
    fn begin_batch(&mut self) {
        self.record.begin_batch();
    }

    fn wants_prefetch(&self) -> bool {
        self.record.wants_prefetch()
    }

    fn prefetch(&mut self, tag: &str, events: &[Event<'_>]) {
        self.record.prefetch(tag, events);
    }

    fn format(&mut self, tag: &str, event: Event<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        self.time.write(event.time, out);
        out.push(b' ');
        write_escaped_field(tag.as_bytes(), out);
        out.extend_from_slice(b": ");
        self.text.clear();
        self.record.format(tag, event, &mut self.text)?;
        // Always write exactly one line, whichever line ends the inner formatter has written.
        write_on_one_line(Text::new(&self.text).chomp().bytes(), out);
        out.push(b'\n');
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::builtin::formatter::tests::formatted;
    use crate::testing::Rig;

    #[test]
    fn wraps_another_formatter() {
        let line = |body: &str| formatted(&format!("stdout\n{body}"), &[json!({"n": 1})]);
        assert!(line("").starts_with("2025-06-1") && line("").contains(":40.123456789 "), "{}", line(""));
        assert_eq!(line("time_format %s\nnewline crlf"), "1750000000 test.tag: {\"n\":1}\n");
        assert_eq!(
            line("time_format %L\noutput_type single_value\nmessage_key n\nadd_newline no"),
            "123 test.tag: 1\n"
        );
    }

    #[test]
    fn cannot_wrap_itself_or_what_is_unknown() {
        let refusal = |name| Rig::new().refusal::<Box<dyn Formatter>>(&format!("@type stdout\noutput_type {name}"));
        assert!(refusal("Stdout").contains("another formatter"));
        assert!(refusal("jsno").contains("`jsno`"));
    }
}
