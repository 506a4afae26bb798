//! The `hostname_and_message` formatter.

use schemars::JsonSchema;
use serde::Deserialize;

use super::cell::write_escaped_field;
use super::newline::LineEnd;
use crate::builtin::defaults;
use crate::config;
use crate::event::Event;
use crate::plugin::{Formatter, Plugin, Setup, text_of};

/// Writes the field `hostname`, a space and the message. Each line of a multiline message starts with the host name. A
/// missing field is written as empty text.
#[derive(Deserialize, JsonSchema)]
pub struct Params {
    /// The field that holds the message.
    #[serde(default = "defaults::message")]
    message_key: String,
}

impl Plugin for Params {
    type Kind = Box<dyn Formatter>;
    const NAME: &'static str = "hostname_and_message";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let end = LineEnd::read(setup.section())?;
        Ok(Box::new(HostnameAndMessage { key: self.message_key, end, scratch: Vec::new() }))
    }
}

struct HostnameAndMessage {
    key: String,
    end: LineEnd,
    scratch: Vec<u8>,
}

impl Formatter for HostnameAndMessage {
    fn format(&mut self, _: &str, event: Event<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        let start = out.len();
        write_escaped_field(text_of(event.record.get(b"hostname"), &mut self.scratch), out);
        out.push(b' ');
        let host = start..out.len();
        let mut rest = text_of(event.record.get(self.key.as_bytes()), &mut self.scratch);
        while let Some(at) = memchr::memchr2(b'\n', b'\r', rest) {
            let line;
            (line, rest) = rest.split_at(at + if rest[at..].starts_with(b"\r\n") { 2 } else { 1 });
            out.extend_from_slice(line);
            if rest.is_empty() && line.ends_with(b"\n") {
                return Ok(());
            } else if !rest.is_empty() {
                out.extend_from_within(host.clone());
            }
        }
        out.extend_from_slice(rest);
        self.end.write(out);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::builtin::formatter::tests::formatted;

    #[test]
    fn puts_the_host_in_front() {
        let records = [json!({"message": "one", "hostname": "a"}), json!({"log": 2})];
        assert_eq!(formatted("hostname_and_message", &records), "a one\n \n");
        assert_eq!(formatted("hostname_and_message\nmessage_key log\nadd_newline false", &records), "a  2");
    }

    #[test]
    fn every_line_of_a_message_has_the_host() {
        let records =
            [json!({"hostname": "h\n", "message": "a\nb\r\nc\rd"}), json!({"hostname": "h", "message": "e\n\n"})];
        assert_eq!(formatted("hostname_and_message", &records), "h\\n a\nh\\n b\r\nh\\n c\rh\\n d\nh e\nh \n");
    }
}
