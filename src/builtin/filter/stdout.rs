//! The `stdout` filter.

use std::io::{self, Write};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config;
use crate::event::{Block, Entries, Tag};
use crate::metrics::warn_throttled;
use crate::plugin::helpers::printing;
use crate::plugin::{Filter, Filtered, Flat, Formatter, Inject, Plugin, Setup};

/// Prints events on standard output and passes them on unchanged. Takes a `<format>`, by default `stdout`, and an
/// `<inject>`, which changes only what is printed.
#[derive(Deserialize, JsonSchema)]
pub struct Params {}

impl Plugin for Params {
    type Kind = Box<dyn Filter>;
    const NAME: &'static str = "stdout";
    const FLAT: &'static [Flat] = &[Flat::Inject, Flat::Format];

    fn build(self, setup: &Setup<'_>) -> Result<Self::Kind, config::Error> {
        Ok(Box::new(Printer { inject: Inject::read(setup.section())?, formatter: printing::for_stdout(setup)? }))
    }
}

struct Printer {
    inject: Option<Inject>,
    formatter: Box<dyn Formatter>,
}

impl Filter for Printer {
    fn filter(&mut self, tag: &Tag, entries: &Entries, out: &mut Filtered) {
        let injected = self.inject.as_mut().map(|inject| inject.apply(tag, entries));
        let printed = injected.as_ref().unwrap_or(entries);
        self.formatter.begin_batch_of(tag, printed);
        let mut lines = Block::with_capacity(entries.bytes().len());
        for (event, shown) in entries.iter().zip(printed.iter()) {
            if let Err(reason) = self.formatter.format(tag, shown, &mut lines) {
                out.reject(event, reason);
            }
            out.entries.push_event(event);
        }
        if let Err(error) = io::stdout().write_all(&lines) {
            warn_throttled!((), count = entries.count(); %error, "the stdout filter cannot print events");
        }
    }
}
