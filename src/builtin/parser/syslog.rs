//! The `syslog` parser, for RFC 3164 and RFC 5424.
//!
//! Fluentd's two engines order the fields differently and disagree on malformed messages, so both are implemented.

use schemars::JsonSchema;
use serde::Deserialize;
use smart_default::SmartDefault;

use super::regexp::{built_in, with_time_format};
use super::types::write_to_i;
use crate::config::{self, SectionReader};
use crate::event::encode::{self, OpenHeader};
use crate::event::{EventTime, Text, Value};
use crate::plugin::helpers::time::{ReadAs, TimeParser, invalid_time};
use crate::plugin::{ParseError, Parsed, Parser, Plugin, Reading, Setup};
use crate::text::{Captures, Matcher};

const RFC3164_TIME: &str = "%b %d %H:%M:%S";
const RFC5424_WHOLE_SECONDS: &str = "%Y-%m-%dT%H:%M:%S%z";
/// The part of a message after the time.
const RFC3164_BODY: &str = r"(?<host>[^ ]*) (?<ident>[^ :\[]*)(?:\[(?<pid>[0-9]+)\])?(?:[^:]*:)? *(?<message>(?m:.*))";
const RFC5424_BODY: &str = concat!(
    r"(?m)(?<host>[!-~]{1,255}) (?<ident>[!-~]{1,48}) (?<pid>[!-~]{1,128}) (?<msgid>[!-~]{1,32}) ",
    r"(?<extradata>-|(?:\[.*?(?<!\\)\])+)(?: (?<message>.+))?\z",
);

/// Reads a syslog message into `host`, `ident`, `pid` and `message`, and for RFC 5424 also `msgid` and `extradata`.
#[derive(Clone, Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct Params {
    /// The format of the messages. `auto` detects the format by the version after the priority.
    #[default(MessageFormat::Rfc3164)]
    message_format: MessageFormat,
    /// Expect each message to start with a priority such as `<13>`, which becomes the field `pri`.
    with_priority: bool,
    /// The format of the time. The default is `%b %d %H:%M:%S`, or for `rfc5424` the `rfc5424_time_format`.
    time_format: Option<String>,
    /// The format of the time in RFC 5424 messages. A time in whole seconds is also accepted.
    #[default("%Y-%m-%dT%H:%M:%S.%L%z")]
    rfc5424_time_format: String,
    /// How to split a message. `string` splits it at spaces, and validates less than `regexp` does.
    #[serde(alias = "parser_type")]
    #[default(Engine::Regexp)]
    parser_engine: Engine,
    /// For the `string` engine: the word after the host is the `ident` even if no colon ends it.
    #[default(true)]
    support_colonless_ident: bool,
    /// Keep the message's time text in the field `time`.
    keep_time_key: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum MessageFormat {
    Rfc3164,
    Rfc5424,
    Auto,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Engine {
    Regexp,
    String,
}

impl Plugin for Params {
    type Kind = Box<dyn Parser>;
    const NAME: &'static str = "syslog";

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        let own_format = self.time_format.as_deref();
        let rfc5424_time = own_format.filter(|_| self.message_format == MessageFormat::Rfc5424);
        let rfc5424_times = [rfc5424_time.unwrap_or(&self.rfc5424_time_format), RFC5424_WHOLE_SECONDS];
        Ok(Box::new(Syslog {
            rfc3164: Dialect::new(setup.section(), RFC3164_BODY, &[own_format.unwrap_or(RFC3164_TIME)])?,
            rfc5424: Dialect::new(setup.section(), RFC5424_BODY, &rfc5424_times)?,
            params: self,
            time_text: Vec::new(),
        }))
    }
}

#[derive(Clone)]
struct Syslog {
    params: Params,
    rfc3164: Dialect,
    rfc5424: Dialect,
    /// A buffer for the time text with repeated spaces removed.
    time_text: Vec<u8>,
}

/// The parts of parsing that differ between the two RFCs.
#[derive(Clone)]
struct Dialect {
    body: Matcher,
    /// The time formats, which are tried in order.
    times: Vec<TimeParser>,
    time_words: usize,
    /// Whether the time starts as `Mmm dd hh:mm:ss`. The `string` engine cuts such a time off at a fixed width.
    has_classic_time: bool,
}

impl Dialect {
    fn new(section: SectionReader<'_>, body: &str, formats: &[&str]) -> Result<Self, config::Error> {
        let times = formats
            .iter()
            .map(|format| TimeParser::read(section.reading(&with_time_format(section, format)), ReadAs::String));
        Ok(Self {
            body: built_in(body).matcher(),
            times: times.collect::<Result<_, _>>()?,
            time_words: formats[0].split(' ').filter(|word| !word.is_empty()).count(),
            has_classic_time: matches!(formats[0].strip_prefix(RFC3164_TIME), Some("" | ".%N")),
        })
    }

    /// Splits off the time and the space after it.
    fn split_time<'a>(&self, text: Text<'a>, engine: Engine) -> Option<(Text<'a>, Text<'a>)> {
        const CLASSIC_WIDTH: usize = "Mmm dd hh:mm:ss".len();
        let bytes = text.bytes();
        let space_from = |start: usize| Some(start + memchr::memchr(b' ', &bytes[start..])?);
        let end = if engine == Engine::String && self.has_classic_time {
            matches!(bytes.get(CLASSIC_WIDTH)?, b' ' | b'.').then(|| space_from(CLASSIC_WIDTH))??
        } else {
            (0..self.time_words)
                .try_fold(0, |at, _| space_from(at + bytes[at..].iter().position(|&byte| byte != b' ')?))?
        };
        Some((text.slice(0..end), after(text, end + 1)?))
    }

    fn time(&mut self, text: &[u8], now: EventTime) -> Result<EventTime, ParseError> {
        let value = Value::Text(text);
        self.times.iter_mut().find_map(|parser| parser.parse(value, now)).ok_or_else(|| invalid_time(value))
    }
}

impl Parser for Syslog {
    fn parse(&mut self, text: Text<'_>, out: &mut Parsed) -> Result<(), ParseError> {
        let Params { message_format, with_priority, parser_engine: engine, keep_time_key, .. } = self.params;
        let is_rfc5424 = match message_format {
            MessageFormat::Auto => split_priority(text, Engine::Regexp, false)
                .is_some_and(|(_, rest)| matches!(rest.bytes(), [b'1'..=b'9', ..])),
            format => format == MessageFormat::Rfc5424,
        };
        let dialect = if is_rfc5424 { &mut self.rfc5424 } else { &mut self.rfc3164 };
        let (priority, rest) = if with_priority {
            split_priority(text, engine, is_rfc5424)
                .map(|(digits, rest)| (Some(digits), rest))
                .ok_or(ParseError::NoMatch)?
        } else {
            (None, text)
        };
        let (mut time, body) = dialect.split_time(rest, engine).ok_or(ParseError::NoMatch)?;
        if keep_time_key && !(engine == Engine::String && dialect.has_classic_time) {
            time.bytes().clone_into(&mut self.time_text);
            self.time_text.dedup_by(|next, last| (*last, *next) == (b' ', b' '));
            time = Text::new(&self.time_text);
        }
        let kept_time = keep_time_key.then_some(time);
        out.entries.try_push(|entry| {
            let header = OpenHeader::new(entry);
            let mut record = RecordWriter { out: entry, count: 0 };
            let matched = if engine == Engine::Regexp {
                record.priority(priority);
                record.optional("time", kept_time);
                dialect.body.captures(body.bytes())?.map(|captures| write_groups(captures, body, &mut record))
            } else {
                let matched = if is_rfc5424 {
                    write_rfc5424_words(body, priority, &mut record)
                } else {
                    write_rfc3164_words(body, priority, self.params.support_colonless_ident, &mut record)
                };
                record.optional("time", kept_time);
                matched
            };
            matched.ok_or(ParseError::NoMatch)?;
            header.close_map(record.out, record.count);
            // RFC 5424 has `-` for a sender that does not know the time.
            if is_rfc5424 && time.bytes() == b"-" { Ok(out.now) } else { dialect.time(time.bytes(), out.now) }
        })
    }

    fn adapt(&mut self, reading: Reading) {
        self.rfc3164.body.match_by_byte(reading.by_byte);
        self.rfc5424.body.match_by_byte(reading.by_byte);
    }

    fn fork(&self) -> Option<Box<dyn Parser>> {
        Some(Box::new(self.clone()))
    }
}

/// Splits off the priority between `<` and `>`, and skips the version after it.
fn split_priority(text: Text<'_>, engine: Engine, has_version: bool) -> Option<(Text<'_>, Text<'_>)> {
    let is_number = |text: Text<'_>| matches!(text.bytes().len(), 1..=3) && text.bytes().iter().all(u8::is_ascii_digit);
    let is_strict = engine == Engine::Regexp;
    let (priority, rest) = split_at(text.bytes().starts_with(b"<").then(|| after(text, 1))??, b'>')?;
    if priority.bytes().is_empty() || is_strict && !is_number(priority) {
        return None;
    } else if !has_version {
        return Some((priority, rest));
    }
    let end = rest.bytes().iter().position(|&byte| byte == b' ' || is_strict && matches!(byte, b'\t'..=b'\r'))?;
    (!is_strict || is_number(rest.slice(0..end))).then_some((priority, after(rest, end + 1)?))
}

fn write_groups(captures: Captures<'_>, body: Text<'_>, record: &mut RecordWriter<'_>) {
    for (index, name) in captures.names().iter().enumerate() {
        let text = captures.named(index).map(|range| body.slice(range));
        record.optional(name, if name == "message" { text.map(Text::chomp) } else { text });
    }
}

fn write_rfc3164_words(
    body: Text<'_>,
    priority: Option<Text<'_>>,
    takes_colonless_ident: bool,
    record: &mut RecordWriter<'_>,
) -> Option<()> {
    let (host, mut message) = split_at(body, b' ')?;
    record.text("host", host);
    record.priority(priority);
    if let Some((word, rest)) = split_at(message, b' ')
        && let Some(tag) = without_last(word, b':').or(takes_colonless_ident.then_some(word))
    {
        let with_pid = without_last(tag, b']').and_then(|tag| split_at(tag, b'['));
        record.text("ident", with_pid.map_or(tag, |(ident, _)| ident));
        record.optional("pid", with_pid.map(|(_, pid)| pid));
        message = rest;
    }
    record.text("message", message.chomp());
    Some(())
}

fn write_rfc5424_words(mut rest: Text<'_>, priority: Option<Text<'_>>, record: &mut RecordWriter<'_>) -> Option<()> {
    for name in ["host", "ident", "pid", "msgid"] {
        let word;
        (word, rest) = split_at(rest, b' ')?;
        record.text(name, word);
    }
    record.priority(priority);
    let bytes = rest.bytes();
    let end = match bytes {
        [b'-', ..] => 1,
        _ => memchr::memmem::find(bytes, b"] ").map_or(bytes.len(), |at| at + 1),
    };
    if bytes[..end].contains(&b'\\') {
        let unescaped: Vec<u8> = bytes[..end].iter().copied().filter(|&byte| byte != b'\\').collect();
        record.text("extradata", Text::new(&unescaped));
    } else {
        record.text("extradata", rest.slice(0..end));
    }
    record.optional("message", after(rest, end + 1).map(Text::chomp));
    Some(())
}

/// Appends fields to a record, and counts them.
struct RecordWriter<'a> {
    out: &'a mut Vec<u8>,
    count: usize,
}

impl RecordWriter<'_> {
    #[inline]
    fn text(&mut self, name: &str, text: Text<'_>) {
        encode::str(self.out, name);
        encode::text(self.out, text);
        self.count += 1;
    }

    #[inline]
    fn optional(&mut self, name: &str, text: Option<Text<'_>>) {
        if let Some(text) = text {
            self.text(name, text);
        }
    }

    fn priority(&mut self, digits: Option<Text<'_>>) {
        if let Some(digits) = digits {
            encode::str(self.out, "pri");
            write_to_i(digits.bytes(), self.out);
            self.count += 1;
        }
    }
}

fn after(text: Text<'_>, start: usize) -> Option<Text<'_>> {
    (start <= text.bytes().len()).then(|| text.slice(start..text.bytes().len()))
}

fn split_at(text: Text<'_>, delimiter: u8) -> Option<(Text<'_>, Text<'_>)> {
    let at = memchr::memchr(delimiter, text.bytes())?;
    Some((text.slice(0..at), after(text, at + 1)?))
}

fn without_last(text: Text<'_>, last: u8) -> Option<Text<'_>> {
    Some(text.slice(0..text.bytes().strip_suffix(&[last])?.len()))
}

#[cfg(test)]
mod tests {
    use crate::testing::parse;

    #[test]
    fn each_engine_has_its_own_order_and_leniency() {
        let old = "<13>Mar  5 10:00:00 h app[x]:  hi\r\n";
        let new = r#"<13>1 2024-03-05T10:00:00Z h app 7 - [a b="\]"] hi"#;
        for (engine, text, expected) in [
            ("regexp", old, r#"{"pri":13,"time":"Mar 5 10:00:00","host":"h","ident":"app","message":"hi"}"#),
            (
                "string",
                old,
                r#"{"host":"h","pri":13,"ident":"app","pid":"x","message":" hi","time":"Mar  5 10:00:00"}"#,
            ),
            (
                "regexp",
                new,
                r#""host":"h","ident":"app","pid":"7","msgid":"-","extradata":"[a b=\"\\]\"]","message":"hi"}"#,
            ),
            ("string", new, r#""pri":13,"extradata":"[a b=\"]\"]","message":"hi","time":"2024-03-05T10:00:00Z"}"#),
        ] {
            let body = format!("@type syslog\nmessage_format auto\nwith_priority\nkeep_time_key\nparser_type {engine}");
            let record = parse(&body, text).unwrap()[0].1.to_string();
            assert!(record.ends_with(expected), "{record}");
        }
    }

    #[test]
    fn a_message_keeps_all_of_its_lines() {
        let events = crate::testing::parse("@type syslog", "Mar  5 10:00:00 h app[1]: failed\n  at line 2\n").unwrap();
        assert_eq!(events[0].1["message"], "failed\n  at line 2");
    }
}
