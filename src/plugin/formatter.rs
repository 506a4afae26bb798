//! Formatters: the plugins of `<format>` sections.

use crate::event::Event;

/// Turns an event into the bytes that an output writes.
pub trait Formatter: Send {
    /// Appends to `out`. After an error what was appended is removed, and the event goes to `@ERROR`.
    fn format(&mut self, tag: &str, event: Event<'_>, out: &mut Vec<u8>) -> Result<(), String>;

    /// Called before the first event of each batch.
    fn begin_batch(&mut self) {}
}
