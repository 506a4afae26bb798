//! The `hostname_and_message` formatter.

use schemars::JsonSchema;
use serde::Deserialize;

use super::newline::LineEnd;
use super::single_value::write_field;
use crate::config;
use crate::event::Event;
use crate::plugin::{Formatter, Plugin, Setup};

/// Writes the field `hostname`, a space and the message. A missing field is written as nothing.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct Params {
    /// The field that holds the message.
    message_key: String,
}

impl Default for Params {
    fn default() -> Self {
        Self { message_key: "message".into() }
    }
}

impl Plugin for Params {
    type Kind = Box<dyn Formatter>;
    const NAME: &'static str = "hostname_and_message";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        Ok(Box::new(HostnameAndMessage { key: self.message_key, end: LineEnd::read(setup.section)? }))
    }
}

struct HostnameAndMessage {
    key: String,
    end: LineEnd,
}

impl Formatter for HostnameAndMessage {
    fn format(&mut self, _: &str, event: Event<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        write_field(event.record, "hostname", out);
        out.push(b' ');
        write_field(event.record, &self.key, out);
        self.end.write(out);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::formatter::tests::formatted;

    #[test]
    fn puts_the_host_in_front() {
        let records = [json!({"message": "one", "hostname": "a"}), json!({"log": 2})];
        assert_eq!(formatted("hostname_and_message", &records), "a one\n \n");
        assert_eq!(formatted("hostname_and_message\nmessage_key log\nadd_newline false", &records), "a  2");
    }
}
