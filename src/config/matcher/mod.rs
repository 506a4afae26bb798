//! `message_matcher`: selects events by their content, which it reads in place. `docs/routing.md` has the language.

mod condition;
mod grammar;
#[cfg(test)]
mod tests;

use self::condition::Condition;
use crate::config::{self, SectionReader};
use crate::event::{Entries, Event};
use crate::text::BacktrackLimit;

const PARAMETER: &str = "message_matcher";

#[derive(Clone)]
pub struct MessageMatcher {
    condition: Condition,
    /// A buffer for the text of a value that is not a string.
    scratch: Vec<u8>,
}

impl MessageMatcher {
    /// `None` if the section takes every event.
    pub fn read(section: SectionReader<'_>) -> Result<Option<Self>, config::Error> {
        let Some(source) = section.get(PARAMETER) else { return Ok(None) };
        let condition = grammar::parse(source).map_err(|error| {
            section.error_at(PARAMETER, format!("invalid `{PARAMETER}`: {error}")).pointing_at(source, error.rest)
        })?;
        Ok(Some(Self { condition, scratch: Vec::new() }))
    }

    #[inline]
    pub fn matches(&mut self, tag: &str, event: Event<'_>) -> Result<bool, BacktrackLimit> {
        self.condition.holds(tag, event, &mut self.scratch)
    }

    /// Removes and returns the events that match. An event on which a regex exceeds its backtracking limit moves to
    /// `undecided`. The order is kept, and nothing is copied if all events match or none does.
    pub fn extract(&mut self, tag: &str, entries: &mut Entries, undecided: &mut Entries) -> Entries {
        let mut events = entries.iter().map(|event| (self.matches(tag, event), event)).peekable();
        let first_matches = events.peek().is_some_and(|(verdict, _)| *verdict == Ok(true));
        let leading_run = std::iter::from_fn(|| events.next_if(|(verdict, _)| *verdict == Ok(first_matches))).count();
        if events.peek().is_none() {
            drop(events);
            return if first_matches { std::mem::take(entries) } else { Entries::default() };
        }
        let mut parts = [(); 2].map(|()| Entries::with_capacity(entries.bytes().len()));
        entries.iter().take(leading_run).for_each(|event| parts[usize::from(first_matches)].push_event(event));
        for (verdict, event) in events {
            verdict.map_or(&mut *undecided, |matches| &mut parts[usize::from(matches)]).push_event(event);
        }
        let [rest, taken] = parts;
        *entries = rest;
        taken
    }
}
