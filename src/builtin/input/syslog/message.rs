//! Turns a syslog message into events, whose tag and fields name the facility and the severity of its priority.

use std::sync::Arc;

use super::params::Params;
use crate::builtin::input::socket::{Interpret, Message, SenderFields};
use crate::config::{self, same_name};
use crate::event::{Accessor, Raw, Record, Text, Value, encode};
use crate::plugin::{ParseError, Parsed, Parser, Purpose, Reading, Setup};

const FACILITIES: [&str; 24] = [
    "kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv", "ftp", "ntp",
    "audit", "alert", "at", "local0", "local1", "local2", "local3", "local4", "local5", "local6", "local7",
];
const SEVERITIES: [&str; 8] = ["emerg", "alert", "crit", "err", "warn", "notice", "info", "debug"];

pub struct SyslogMessages {
    parser: Box<dyn Parser>,
    /// Whether the parser gets the whole message, and returns the priority in the field `pri`.
    parses_priority: bool,
    priority_field: Accessor,
    /// Indexed by priority. The last eight items serve all unknown facilities.
    labels_by_priority: Arc<[PriorityLabels]>,
    /// The text, such as `<13>`, to put before a message that has no priority.
    default_priority: Option<String>,
    unmatched_tag: Option<String>,
    completed: Vec<u8>,
    record: Vec<u8>,
}

/// The tag and the encoded fields for the events of one priority.
struct PriorityLabels {
    tag: String,
    fields: Vec<(Vec<u8>, Vec<u8>)>,
}

impl SyslogMessages {
    pub fn new(params: &Params, address_key: Option<&str>, setup: &Setup<'_>) -> Result<Self, config::Error> {
        let (parser, parses_priority) = parser(setup)?;
        // If two keys are equal, the sender's fields win over the facility, and the facility over the severity.
        let is_free = |key: &&str| ![address_key, params.source_hostname_key.as_deref()].contains(&Some(key));
        let facility_key = params.facility_key.as_deref().filter(is_free);
        let severity_key = params.severity_key.as_deref().filter(is_free).filter(|&key| Some(key) != facility_key);
        let labels = |priority: usize| {
            let facility = FACILITIES.get(priority / 8).copied();
            let severity = SEVERITIES[priority % 8];
            let field = |(key, name): (Option<&str>, Option<&str>)| {
                let mut value = Vec::new();
                match name {
                    Some(name) => encode::str(&mut value, name),
                    None => encode::nil(&mut value),
                }
                Some((encode::encoded_str(key?), value))
            };
            let fields = [(severity_key, Some(severity)), (facility_key, facility)].into_iter().filter_map(field);
            let tag = format!("{}.{}.{severity}", params.tag, facility.unwrap_or_default());
            PriorityLabels { tag, fields: fields.collect() }
        };
        Ok(Self {
            parser,
            parses_priority,
            priority_field: Accessor::of_name("pri"),
            labels_by_priority: (0..(FACILITIES.len() + 1) * 8).map(labels).collect(),
            // A sample for `try` is often taken from a file, whose lines have no priority.
            default_priority: (params.allow_without_priority || setup.environment().purpose == Purpose::Preview)
                .then(|| format!("<{}>", params.default_priority)),
            unmatched_tag: params.emit_unmatched_lines.then(|| format!("{}.unmatched", params.tag)),
            completed: Vec::new(),
            record: Vec::new(),
        })
    }

    /// Sets `priority` unless the parser reads it. Even after an error there may be events in `draft`.
    fn parse(&mut self, message: Text<'_>, draft: &mut Parsed, priority: &mut Option<u64>) -> Result<(), ParseError> {
        let message = with_priority(message, self.default_priority.as_deref(), &mut self.completed);
        if self.parses_priority {
            return self.parser.parse(message, draft);
        }
        let (number, rest) = split_priority(message).ok_or(ParseError::Invalid("no syslog priority".into()))?;
        *priority = Some(number);
        self.parser.parse(rest, draft)
    }
}

impl Interpret for SyslogMessages {
    fn interpret(&mut self, message: Text<'_>, sender: &SenderFields, draft: &mut Parsed, out: &mut Parsed) {
        let mut priority = None;
        if let Err(error) = self.parse(message, draft, &mut priority) {
            let earlier = self.unmatched_tag.is_some().then(|| std::mem::take(&mut out.bad_input));
            out.unmatched(message, &error, false);
            if let Some((tag, earlier)) = self.unmatched_tag.as_ref().zip(earlier) {
                // The message is emitted as `unmatched_line`, so it must not also become a dead letter.
                out.bad_input = earlier;
                self.record.clear();
                encode::map_header(&mut self.record, 1);
                encode::str(&mut self.record, "unmatched_line");
                encode::text(&mut self.record, message);
                let now = out.now;
                out.entries_under(tag).push(now, |entry| Record::new(&self.record).write_with(sender.fields(), entry));
            }
        }
        draft.drain(|own_tag, event| {
            let (priority, record) = match priority {
                Some(priority) => (priority, event.record),
                None => take_priority(&self.priority_field, event.record, &mut self.record),
            };
            let facility = (priority / 8).min(FACILITIES.len() as u64) as usize;
            let labels = &self.labels_by_priority[facility * 8 + (priority % 8) as usize];
            let fields =
                labels.fields.iter().map(|(key, value)| (Raw::new(key), Raw::new(value))).chain(sender.fields());
            out.entries_under(own_tag.unwrap_or(&labels.tag))
                .push(event.time, |entry| record.write_with(fields, entry));
        });
    }

    fn announce(&mut self, messages: &[Message<'_>]) {
        self.parser.announce(messages.iter().filter_map(|&(message, _)| {
            let message = with_priority(message, self.default_priority.as_deref(), &mut self.completed);
            let text = if self.parses_priority { message } else { split_priority(message)?.1 };
            Some(text.bytes().to_vec())
        }));
    }

    fn is_ready(&mut self) -> bool {
        self.parser.is_ready_or_panics()
    }

    fn fork(&self) -> Option<Box<dyn Interpret>> {
        Some(Box::new(Self {
            parser: self.parser.fork()?,
            parses_priority: self.parses_priority,
            priority_field: self.priority_field.clone(),
            labels_by_priority: self.labels_by_priority.clone(),
            default_priority: self.default_priority.clone(),
            unmatched_tag: self.unmatched_tag.clone(),
            completed: Vec::new(),
            record: Vec::new(),
        }))
    }

    fn chooses_tags(&self) -> bool {
        true
    }
}

/// Builds the parser, and returns whether it reads the priority. In this input `syslog` does so by default.
fn parser(setup: &Setup<'_>) -> Result<(Box<dyn Parser>, bool), config::Error> {
    let mut parse = setup.child_or_empty("parse");
    let with_priority = setup.section().reading(&parse).value("with_priority")?.unwrap_or(true);
    let parses_priority = with_priority && parse.written_type().is_none_or(|name| same_name(name, "syslog"));
    parse.set("with_priority", parses_priority.to_string());
    let mut parser: Box<dyn Parser> = setup.plugin_of(&parse, Some("syslog"))?;
    parser.adapt(Reading { by_byte: true, ..Reading::default() });
    Ok((parser, parses_priority))
}

/// The message, with `default` before it if it has no priority.
#[inline]
fn with_priority<'a>(message: Text<'a>, default: Option<&str>, scratch: &'a mut Vec<u8>) -> Text<'a> {
    let Some(default) = default.filter(|_| split_priority(message).is_none()) else { return message };
    default.as_bytes().clone_into(scratch);
    scratch.extend_from_slice(message.bytes());
    Text::new(scratch)
}

/// The number in a leading `<…>`, and the rest without its last line feed.
fn split_priority(message: Text<'_>) -> Option<(u64, Text<'_>)> {
    let bytes = message.bytes().strip_suffix(b"\n").unwrap_or(message.bytes());
    let end = 1 + bytes.strip_prefix(b"<")?.iter().position(|byte| !byte.is_ascii_digit())?;
    let priority = str::from_utf8(&bytes[1..end]).ok()?.parse().ok()?;
    (bytes[end] == b'>').then(|| (priority, message.slice(end + 1..bytes.len())))
}

/// Returns the value of the field `pri`, and a copy of the record without that field.
fn take_priority<'a>(field: &Accessor, record: Record<'_>, scratch: &'a mut Vec<u8>) -> (u64, Record<'a>) {
    scratch.clear();
    field.write_without(record, scratch);
    let priority = if let Some(Value::Int(number)) = record.get(b"pri").map(Raw::value) { number as u64 } else { 0 };
    (priority, Record::new(scratch))
}
