//! Runs a parser inside another one, which then decides whether to keep the events.

use crate::event::{EventTime, Raw, Tag, Text};
use crate::plugin::{ParseError, Parsed, Parser};

/// The buffer for one text's events is freed after a text that is longer than this.
const MAX_RETAINED_BYTES: usize = 64 << 10;

/// What a parser has made of one text. One that fails may have added some events.
pub struct Attempt(Parsed);

impl Default for Attempt {
    fn default() -> Self {
        Self(Parsed::new("".into(), EventTime::default()))
    }
}

impl Attempt {
    /// Discards the last attempt, and parses `text` with the tag, time and limit of `out`.
    #[inline]
    pub fn run(&mut self, parser: &mut dyn Parser, text: Text<'_>, out: &Parsed) -> Result<(), ParseError> {
        let own = &mut self.0;
        if !own.is_empty() {
            own.drain(|_, _| {});
            own.bad_input = Default::default();
        }
        if !Tag::ptr_eq(&own.tag, &out.tag) {
            own.tag = out.tag.clone();
        }
        own.now = out.now;
        own.limit = out.limit;
        parser.parse(text, own)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Moves the events and dead letters to `out`, and sets `fields` in each event.
    pub fn hand_over(&mut self, fields: &[(Raw<'_>, Raw<'_>)], out: &mut Parsed) {
        self.0.drain(|tag, event| {
            let entries = match tag {
                Some(tag) => out.entries_under(tag),
                None => &mut out.entries,
            };
            match fields {
                [] => entries.push_event(event),
                _ => entries.push(event.time, |record| event.record.write_with(fields.iter().copied(), record)),
            }
        });
        if !self.0.bad_input.is_empty() {
            out.bad_input.append(&mut self.0.bad_input);
            out.may_retry |= std::mem::take(&mut self.0.may_retry);
        }
    }

    /// Frees the memory that an unusually long text took.
    #[inline]
    pub fn free_after(&mut self, text: Text<'_>) {
        if text.bytes().len() > MAX_RETAINED_BYTES {
            *self = Self::default();
        }
    }
}
