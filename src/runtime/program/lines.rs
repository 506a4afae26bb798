//! Formats the events that are sent to a program.

use crate::config::{self, same_name};
use crate::event::Event;
use crate::plugin::helpers::inject::without_prefix;
use crate::plugin::{Formatter, Setup};

/// The formatter of `<format>`, by default `tsv`. Unless it writes msgpack, each event ends in exactly one LF.
pub fn formatter(setup: &Setup<'_>, tag_prefix: Option<String>) -> Result<Box<dyn Formatter>, config::Error> {
    let inner = setup.formatter(Some("tsv"))?;
    let is_text = !same_name(setup.nested_type("format").unwrap_or_default(), "msgpack");
    Ok(Box::new(ForProgram { inner, is_text, tag_prefix }))
}

struct ForProgram {
    inner: Box<dyn Formatter>,
    is_text: bool,
    tag_prefix: Option<String>,
}

impl Formatter for ForProgram {
    fn begin_batch(&mut self) {
        self.inner.begin_batch();
    }

    fn wants_prefetch(&self) -> bool {
        self.inner.wants_prefetch()
    }

    fn prefetch(&mut self, tag: &str, events: &[Event<'_>]) {
        self.inner.prefetch(without_prefix(tag, self.tag_prefix.as_deref()), events);
    }

    fn format(&mut self, tag: &str, event: Event<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        let start = out.len();
        self.inner.format(without_prefix(tag, self.tag_prefix.as_deref()), event, out)?;
        if self.is_text {
            let length = super::records::chomp(&out[start..]).len();
            out.truncate(start + length);
            out.push(b'\n');
        }
        Ok(())
    }
}
