//! Stores input that gives no event as dead letters. None of it goes to `@ERROR`.

use std::fmt::Display;

use super::{Emitter, Pressure};
use crate::event::{Batch, Entries, EventTime, Raw, Receipt, Tag, Text, encode};
use crate::metrics::{Count, Counters};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadInputKind {
    Unparsed,
    TooLong,
    Invalid,
    Unfinished,
}

impl BadInputKind {
    /// In the order of the variants.
    const REASONS: [&str; 4] =
        ["it did not parse", "it is too long", "it is not a valid event", "its sender did not finish it"];

    pub fn of_reason(reason: &str) -> Option<Self> {
        let kinds = [Self::Unparsed, Self::TooLong, Self::Invalid, Self::Unfinished];
        kinds.into_iter().find(|&kind| Self::REASONS[kind as usize] == reason)
    }
}

/// The reason for events whose sender cannot be made to wait.
pub const OVERFLOW: &str = "its buffer was full";

pub const HELD_TAG: &str = "tailfwd.held";

/// A plugin's snapshot as one event with the field `held`.
pub fn held_event(snapshot: &[u8]) -> Entries {
    let mut entries = Entries::default();
    entries.push(EventTime::now(), |record| {
        encode::map_header(record, 1);
        encode::str(record, "held");
        encode::value_or_text(record, snapshot);
    });
    entries
}

/// The input of one read that gave no event, as records with a `message` and an `error`.
#[derive(Default)]
pub struct BadInput(Vec<(BadInputKind, Entries)>);

impl BadInput {
    /// Empty text is left out, as there is nothing to lose.
    #[cold]
    pub fn add(&mut self, kind: BadInputKind, now: EventTime, text: &[u8], error: impl Display) {
        if !text.is_empty() {
            self.push(kind, now, error, |out| encode::text(out, Text::new(text)));
        }
    }

    /// Adds bytes that should be one msgpack value. They are stored as that value if valid, and otherwise as text.
    #[cold]
    pub fn add_value(&mut self, now: EventTime, bytes: &[u8], error: impl Display) {
        if !bytes.is_empty() {
            self.push(BadInputKind::Invalid, now, error, |out| encode::value_or_text(out, bytes));
        }
    }

    fn push(
        &mut self,
        kind: BadInputKind,
        now: EventTime,
        error: impl Display,
        write_message: impl FnOnce(&mut Vec<u8>),
    ) {
        self.entries(kind).push(now, |record| {
            encode::map_header(record, 2);
            encode::str(record, "message");
            write_message(record);
            encode::str(record, "error");
            encode::str(record, &error.to_string());
        });
    }

    fn entries(&mut self, kind: BadInputKind) -> &mut Entries {
        let place = self.0.iter().position(|(known, _)| *known == kind).unwrap_or_else(|| {
            self.0.push((kind, Entries::default()));
            self.0.len() - 1
        });
        &mut self.0[place].1
    }

    #[inline]
    pub fn append(&mut self, other: &mut Self) {
        for (kind, entries) in other.0.drain(..) {
            let own = self.entries(kind);
            entries.iter().for_each(|event| own.push_event(event));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes the records out as batches, each with a part of `receipt`. `origin` is an added field, such as `path`.
    fn drain(
        &mut self,
        tag: &Tag,
        origin: Option<(&str, &dyn Display)>,
        receipt: &Receipt,
    ) -> Vec<(BadInputKind, Batch)> {
        let origin = origin.map(|(key, value)| (encode::encoded_str(key), encode::encoded_str(&value.to_string())));
        let batch = |(kind, mut entries): (BadInputKind, Entries)| {
            if let Some((key, value)) = &origin {
                entries = entries.with_fields(&[(Raw::new(key), Raw::new(value))]);
            }
            (kind, Batch { tag: tag.clone(), entries, receipt: receipt.split() })
        };
        self.0.drain(..).map(batch).collect()
    }
}

/// Stores one plugin's unusable input as dead letters.
#[derive(Clone)]
pub struct DeadLetters {
    by_kind: [Emitter; BadInputKind::REASONS.len()],
    counters: Counters,
}

impl DeadLetters {
    pub fn new(counters: Counters, for_reason: impl FnMut(&'static str) -> Emitter) -> Self {
        Self { by_kind: BadInputKind::REASONS.map(for_reason), counters }
    }

    /// Counts the input that did not parse, for a plugin that is configured to drop it.
    pub fn discard(&self, bad_input: BadInput) {
        let unparsed = bad_input.0.iter().filter(|(kind, _)| *kind == BadInputKind::Unparsed);
        unparsed.for_each(|(_, entries)| self.counters.add(Count::Unparsed, entries.count()));
    }

    /// Empties `bad_input`. `receipt` is not settled before all of it is safe. `origin` is added to each record.
    pub fn keep(
        &self,
        bad_input: &mut BadInput,
        (tag, origin): (&Tag, Option<(&str, &dyn Display)>),
        receipt: &Receipt,
        pressure: &mut Pressure,
    ) {
        if !bad_input.is_empty() {
            for (kind, batch) in bad_input.drain(tag, origin, receipt) {
                // The plugin counts the other kinds, since one message may then be kept in several parts.
                if kind == BadInputKind::Unparsed {
                    self.counters.add(Count::Unparsed, batch.entries.count());
                }
                self.by_kind[kind as usize].take(batch, pressure);
            }
        }
    }
}
