//! How an event becomes one line of a chunk, and how a line becomes a syslog message.
//!
//! For RFC 3164 a chunk holds only the formatted lines, as the gem's chunks do, so either agent can send the other's.
//! For RFC 5424 each line begins with its event's time and a space.

use std::io::Write;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::header::Header;
use crate::event::{Event, EventTime};
use crate::plugin::Formatter;
use crate::text::{Strftime, TimeWriter, Zone};

/// The time at the start of a line, where `0` stands for any digit.
const TIME_SHAPE: &[u8] = b"0000-00-00T00:00:00.000000Z ";

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum MessageFormat {
    #[default]
    Rfc3164,
    Rfc5424,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FrameType {
    Traditional,
    OctetCount,
}

#[derive(Clone, Copy)]
pub struct Layout {
    pub format: MessageFormat,
    /// `None` for datagrams.
    pub frame_type: Option<FrameType>,
    pub packet_size: usize,
}

impl MessageFormat {
    fn time_writer(self) -> TimeWriter {
        match self {
            Self::Rfc3164 => TimeWriter::new(Strftime::new("%b %e %H:%M:%S "), Zone::local()),
            Self::Rfc5424 => TimeWriter::new(Strftime::new("%Y-%m-%dT%H:%M:%S.%6NZ "), Zone::utc()),
        }
    }
}

/// Makes exactly one line of whatever another formatter writes.
pub struct OneLine {
    inner: Box<dyn Formatter>,
    time: Option<TimeWriter>,
    text: Vec<u8>,
}

impl OneLine {
    pub fn new(inner: Box<dyn Formatter>, format: MessageFormat) -> Self {
        Self { inner, time: (format == MessageFormat::Rfc5424).then(|| format.time_writer()), text: Vec::new() }
    }
}

impl Formatter for OneLine {
    fn begin_batch(&mut self) {
        self.inner.begin_batch();
    }

    fn wants_prefetch(&self) -> bool {
        self.inner.wants_prefetch()
    }

    fn prefetch(&mut self, tag: &str, events: &[Event<'_>]) {
        self.inner.prefetch(tag, events);
    }

    fn format(&mut self, tag: &str, event: Event<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        self.text.clear();
        self.inner.format(tag, event, &mut self.text)?;
        if let Some(time) = &mut self.time {
            time.write(event.time, out);
        }
        write_escaped(without_line_ends(&self.text), out);
        out.push(b'\n');
        Ok(())
    }
}

/// Writes the messages of one chunk.
pub struct Composer {
    layout: Layout,
    before_time: Vec<u8>,
    after_time: Vec<u8>,
    time: TimeWriter,
    message: Vec<u8>,
}

impl Composer {
    pub fn new(layout: Layout, header: Header) -> Self {
        // The three dashes are the process id, the message id and the structured data, which a text then cannot supply.
        let (version, end) = match layout.format {
            MessageFormat::Rfc3164 => ("", ": "),
            MessageFormat::Rfc5424 => ("1 ", " - - - "),
        };
        Self {
            layout,
            before_time: format!("<{}>{version}", header.priority).into(),
            after_time: [&header.hostname[..], b" ", &header.program, end.as_bytes()].concat(),
            time: layout.format.time_writer(),
            message: Vec::new(),
        }
    }

    /// Appends the framed message for a line. Returns the line's text if the message has only a part of it.
    pub fn write<'a>(&mut self, line: &'a [u8], now: EventTime, out: &mut Vec<u8>) -> Option<&'a [u8]> {
        let own_time = split_time(line).filter(|_| self.layout.format == MessageFormat::Rfc5424);
        let text = without_line_ends(own_time.map_or(line, |(_, text)| text));
        let message = &mut self.message;
        message.clone_from(&self.before_time);
        message.extend_from_slice(own_time.map_or_else(|| self.time.text(now), |(time, _)| time));
        message.extend_from_slice(&self.after_time);
        let limit = self.layout.packet_size.max(message.len());
        // The gem leaves CR and NUL in its chunks.
        write_escaped(text, message);
        let is_cut = message.len() > limit;
        if is_cut {
            let starts_character = |at: &usize| message[*at] & 0xc0 != 0x80;
            message.truncate((limit - 3..=limit).rev().find(starts_character).unwrap_or(limit));
        }
        if self.layout.frame_type == Some(FrameType::OctetCount) {
            let _ = write!(out, "{} ", message.len());
        }
        out.extend_from_slice(message);
        if self.layout.frame_type == Some(FrameType::Traditional) {
            out.push(b'\n');
        }
        is_cut.then_some(text)
    }
}

fn split_time(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let fits = |(byte, shape): (&u8, &u8)| if *shape == b'0' { byte.is_ascii_digit() } else { byte == shape };
    line.split_at_checked(TIME_SHAPE.len()).filter(|(time, _)| time.iter().zip(TIME_SHAPE).all(fits))
}

fn without_line_ends(mut text: &[u8]) -> &[u8] {
    while let [rest @ .., b'\n' | b'\r'] = text {
        text = rest;
    }
    text
}

/// Servers end a message at LF, and some also at CR or NUL.
fn write_escaped(text: &[u8], out: &mut Vec<u8>) {
    let mut done = 0;
    for at in memchr::memchr3_iter(b'\n', b'\r', 0, text) {
        out.extend_from_slice(&text[done..at]);
        out.extend(text[at].escape_ascii());
        done = at + 1;
    }
    out.extend_from_slice(&text[done..]);
}
