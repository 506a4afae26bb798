//! The parameters that say how a formatted event ends, and the formatter that adds that line end.

use schemars::JsonSchema;
use serde::Deserialize;
use smart_default::SmartDefault;

use crate::config::{self, SectionReader};
use crate::event::Event;
use crate::plugin::Formatter;

/// Chooses how an output writes events, with `@type` and a formatter's name. The parameters here are shared by the
/// formatters that end lines or write times.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default)]
pub struct Params {
    /// End each event with a line end.
    #[default(true)]
    add_newline: bool,
    /// The line end: `lf`, which is the default, or `crlf`.
    newline: Option<Newline>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Newline {
    Lf,
    Crlf,
}

#[derive(Clone, Copy)]
pub struct LineEnd(&'static [u8]);

impl LineEnd {
    pub fn read(section: SectionReader<'_>) -> Result<Self, config::Error> {
        if section.parse::<Params>()?.add_newline { Self::read_required(section) } else { Ok(Self(b"")) }
    }

    /// Like `read`, but ignores `add_newline`, for a format that always ends its lines.
    pub fn read_required(section: SectionReader<'_>) -> Result<Self, config::Error> {
        Ok(Self(if let Some(Newline::Crlf) = section.parse::<Params>()?.newline { b"\r\n" } else { b"\n" }))
    }

    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        self.0.iter().for_each(|&byte| out.push(byte));
    }

    /// Returns a formatter that calls `write` with each event and its tag, and then ends the line.
    pub fn after(self, write: impl FnMut(&str, Event<'_>, &mut Vec<u8>) + Send + 'static) -> Box<dyn Formatter> {
        Box::new(LineFormatter { write, end: self })
    }
}

struct LineFormatter<F> {
    write: F,
    end: LineEnd,
}

impl<F: FnMut(&str, Event<'_>, &mut Vec<u8>) + Send> Formatter for LineFormatter<F> {
    fn format(&mut self, tag: &str, event: Event<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        (self.write)(tag, event, out);
        self.end.write(out);
        Ok(())
    }
}
