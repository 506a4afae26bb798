//! Formats events for standard output, which is also the agent's log and may be a terminal.

use crate::config;
use crate::event::{Event, escape_controls};
use crate::plugin::{Formatter, Setup};

/// The formatter of the `<format>` section, by default `stdout`. It ends each line and escapes control characters.
pub fn for_stdout(setup: &Setup<'_>) -> Result<Box<dyn Formatter>, config::Error> {
    let is_binary = setup.nested_type("format").is_some_and(|name| config::same_name(name, "msgpack"));
    Ok(Box::new(Printing { inner: setup.formatter(Some("stdout"))?, is_binary, text: Vec::new() }))
}

struct Printing {
    inner: Box<dyn Formatter>,
    is_binary: bool,
    text: Vec<u8>,
}

impl Formatter for Printing {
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
        if !self.text.ends_with(b"\n") {
            self.text.push(b'\n');
        }
        if self.is_binary {
            out.extend_from_slice(&self.text)
        } else {
            escape_controls(&self.text, out)
        }
        Ok(())
    }
}
