//! How dead letters get back into the pipeline.

use async_trait::async_trait;

use super::emitter::Pressure;
use crate::event::{Entries, Event, Raw, Receipt};

/// Parses a source's dead letters again, with the source's current parser.
#[doc(hidden)]
#[async_trait]
pub trait Reparser: Send + Sync {
    /// Emits the events of `lines` as the source would, and keeps those that still do not parse as new dead letters.
    /// After an error nothing has been emitted.
    async fn reparse(&self, lines: Vec<Entries>, receipt: Receipt) -> Result<Pressure, &'static str>;
}

/// A field of a dead letter that did not parse: its `message`, or the `path` or `peer` that it came from.
pub fn kept_field<'a>(line: Event<'a>, name: &str) -> &'a [u8] {
    line.record.get(name.as_bytes()).and_then(Raw::as_text).unwrap_or_default()
}
